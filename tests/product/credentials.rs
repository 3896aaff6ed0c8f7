//! Which credentials a payload carries.

use base64::prelude::*;
use bootseal::payload::Credential::{self, *};
use bootseal::payload::inspect;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use crate::payloads::{gzip, mime};

fn found(payload: impl AsRef<[u8]>) -> Vec<(Credential, usize)> {
    inspect(payload.as_ref()).credentials.into_iter().collect()
}

/// A certificate and its key.
fn pair(is_ca: bool) -> (String, String) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca =
        if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

fn files(encoding: &str, entries: &[(&str, &str)]) -> String {
    let entries = entries.iter().map(|(path, content)| {
        let content = match encoding {
            "b64" => BASE64_STANDARD.encode(content),
            "gz+b64" => BASE64_STANDARD.encode(gzip(content)),
            _ => content.to_string(),
        };
        json!({"path": path, "encoding": encoding, "content": content})
    });
    format!("#cloud-config\nwrite_files: {}\n", json!(entries.collect::<Vec<_>>()))
}

#[test]
fn a_control_plane_shows_the_same_credentials_however_it_is_wrapped() {
    let payload = bootseal::cli::demo::control_plane().unwrap();
    let in_a_script =
        format!("#!/bin/sh\necho {} | base64 -d\n", BASE64_STANDARD.encode(gzip(&payload)));
    let all = [(CaKey, 3), (ServiceAccountKey, 1), (JoinToken, 1), (ClientSecret, 1)];
    assert_eq!(found(&payload), all);
    assert_eq!(found(gzip(&payload)), all);
    assert_eq!(found(mime(&[("text/jinja2", &payload)])), all);
    assert_eq!(found(in_a_script)[0], (CaKey, 3));
    assert_eq!(found(BASE64_STANDARD.encode(&payload))[0], (CaKey, 3));
}

#[test]
fn a_ca_key_is_known_by_its_path_or_its_certificate_in_any_encoding() {
    let ((ca, ca_key), (leaf, leaf_key)) = (pair(true), pair(false));
    for encoding in ["text/plain", "b64", "gz+b64"] {
        for (entries, expected) in [
            (vec![("/pki/ca.key", &*ca_key)], vec![(CaKey, 1)]),
            (vec![("/a.pem", &ca), ("/innocent.txt", &ca_key)], vec![(CaKey, 1)]),
            (vec![("/pki/ca.crt", &ca), ("/pki/ca.key", &leaf_key)], vec![(DummyCaKey, 1)]),
            (vec![("/pki/ca.crt", &ca), ("/pki/ca.key", "dummy")], vec![(DummyCaKey, 1)]),
            (
                vec![("/pki/ca.crt", &ca), ("/tls.crt", &leaf), ("/tls.key", &leaf_key)],
                vec![(PrivateKey, 1)],
            ),
            (vec![("/pki/sa.key", &leaf_key)], vec![(ServiceAccountKey, 1)]),
            (
                vec![("/azure.json", r#"{"aadClientSecret": "abc~123", "x": 1}"#)],
                vec![(ClientSecret, 1)],
            ),
            (
                vec![("/azure.json", r#"{"aadClientSecret": "", "useManagedIdentity": true}"#)],
                vec![],
            ),
            (vec![("/join.yaml", "token: abcdef.0123456789abcdef")], vec![(JoinToken, 1)]),
        ] {
            assert_eq!(
                found(files(encoding, &entries)),
                expected,
                "{encoding} {}",
                entries.last().unwrap().0
            );
        }
    }
    assert_eq!(found(format!("#!/bin/sh\ncat >/pki/ca.key <<EOF\n{ca_key}EOF\n")), [(CaKey, 1)]);
}

#[test]
fn a_payload_that_unpacks_past_the_limit_is_refused_rather_than_half_searched() {
    let bomb = BASE64_STANDARD.encode(gzip(vec![0; 17 << 20]));
    let problem =
        inspect(format!("#!/bin/sh\n{}", format!("echo {bomb};\n").repeat(5)).as_bytes()).problem;
    assert!(problem.unwrap().to_string().contains("64 MiB"));
}
