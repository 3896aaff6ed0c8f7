//! Any file as a stub. A ticket that is found must give a stub that is recognised.

#![no_main]

use bootseal::{Stub, Ticket};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let found = Ticket::find(file);
    assert!(found.is_ok() || !Stub::recognise(file));
    if let Some(stub) = found.ok().and_then(|ticket| Stub::new(&ticket).ok()) {
        assert!(stub.expose().is_ascii() && Stub::recognise(stub.expose().as_bytes()));
    }
});
