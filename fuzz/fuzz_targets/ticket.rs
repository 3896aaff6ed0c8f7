//! A ticket's JSON. What is read must come back the same when it is written and read again.

#![no_main]

use base64::prelude::*;
use bootseal::Ticket;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let line = format!("bootseal-ticket:{}", BASE64_URL_SAFE_NO_PAD.encode(json));
    if let Ok(ticket) = Ticket::find(line.as_bytes()) {
        let written = ticket.expose();
        assert!(Ticket::find(written.as_bytes()).unwrap().expose() == written);
    }
});
