//! A head secret's bytes. Nothing opens without the key.

#![no_main]

use base64::prelude::*;
use bootseal::envelope::{self, Claim, Head, Key, Mode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let value = BASE64_STANDARD.encode(bytes);
    let Ok(head) = Head::parse(&value) else { return };
    let name = String::from_utf8_lossy(&bytes[12..][..bytes[11].into()]).parse().unwrap();
    let pin = (head.mode() == Mode::OneMachine).then(|| head.pin());
    let claim = Claim::new(name, Key::random(), pin);
    assert_eq!(head.pin().secrets(&claim.name).len(), head.pin().chunks);
    assert!(envelope::open(&claim, &[&value]).is_err());
    assert!(envelope::open(&claim, &[&value, &value]).is_err());
});
