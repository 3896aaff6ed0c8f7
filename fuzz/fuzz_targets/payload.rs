//! Any file as a payload. A refusal is one printable line.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Err(problem) = bootseal::payload::inspect(file).into_payload() {
        assert!(!problem.to_string().contains(char::is_control));
    }
});
