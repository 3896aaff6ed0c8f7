//! The fuzzers' way to the parsers that are private. Each function panics if a rule is broken.

use crate::controller::{kubeadm, signer::x509};
use crate::format::fill::Fill;
use crate::format::report::Line;
use crate::terraform::protocol::Value;

/// An Ignition payload that can be read has the same pieces when it is written again.
pub fn fill(payload: &[u8]) {
    let Some(fill) = Fill::read(payload) else { return };
    let pieces: Vec<_> = fill.pieces.iter().map(|(target, bytes)| (target, *bytes)).collect();
    let written = Fill::write(&fill.clear, &pieces).expect("it is under the limit");
    assert!(Fill::read(written.expose()).expect("it was just written").pieces == fill.pieces);
}

/// What the sealer makes of an Ignition config is a payload that the agent can read.
pub fn ignition(config: &[u8]) {
    let inspection = crate::payload::inspect(config);
    let is_ignition = inspection.format == crate::payload::Format::Ignition;
    match inspection.into_payload() {
        Ok(payload) => assert_eq!(Fill::digest_of(&payload).is_some(), is_ignition),
        Err(problem) => assert!(!problem.to_string().contains(char::is_control)),
    }
}

/// Nothing that a machine prints on its console reaches a terminal as a control character.
pub fn console(log: &[u8]) {
    let Some(line) = Line::last_in(&String::from_utf8_lossy(log)) else { return };
    let texts = [line.state, line.secrets].into_iter().chain(line.causes).chain(line.detail);
    assert!(!texts.collect::<String>().contains(char::is_control));
}

/// A control plane's payload that is fitted to an external CA lists no CA key file.
pub fn kubeadm(payload: &[u8]) {
    let Some(stripped) = kubeadm::strip(payload) else { return };
    assert!(!stripped.lines().any(|line| line == "-   path: /etc/kubernetes/pki/ca.key"));
}

/// A CA's chain that was put in order stays as it is when that is done again.
pub fn chain(file: &[u8]) {
    let text = String::from_utf8_lossy(file);
    for (certificate, _) in x509::read_pem(&text).unwrap_or_default() {
        let Ok(key) = x509::Public::of(&certificate) else { continue };
        if let Ok(ordered) = x509::order_chain(&text, &key) {
            assert!(x509::order_chain(&ordered, &key).is_ok_and(|again| again == ordered));
        }
    }
}

/// A value from Terraform comes back the same when it is written and read again.
pub fn terraform(packed: &[u8]) {
    if let Some(value) = Value::from_msgpack(packed) {
        assert!(Value::from_msgpack(&value.to_msgpack()) == Some(value));
    }
}
