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

/// Shell text as a script, as a command, and as a plain and an encoded file.
fn wrapped(shell: &str) -> [String; 4] {
    let indented = shell.replace('\n', "\n    ");
    [
        format!("#!/bin/sh\n{shell}\n"),
        format!("## template: jinja\n#cloud-config\nruncmd:\n  - |\n    {indented}\n"),
        files("text/plain", &[("/setup", shell)]),
        files("gz+b64", &[("/setup", shell)]),
    ]
}

#[test]
fn what_only_stands_for_a_secret_is_not_one() {
    let values = [
        "`vault read -field=a kv/b`",
        "\"$(cat /run/a)\"",
        "$FROM_THE_ENVIRONMENT",
        "\"prefix-${SUFFIX}\"",
        "'{{ ds.meta_data.value }}'",
        "{{ds.meta_data.value}}",
        "\"<paste it>\"",
        "%VALUE%",
        "@VALUE@",
        "__VALUE__",
        "CHANGEME",
        "replace-me",
        "your-client-secret",
        "SECRET_GOES_HERE",
        "xxxxxxxx-xxxx",
        "********",
        "null",
        "os.environ['A']",
        "var.sp_password",
        "/run/secrets/a",
        "''",
    ];
    let uses =
        ["CLIENT_SECRET=", "K3S_TOKEN=", "az login --service-principal -p ", "rke2 agent -t "];
    let lines = values.iter().flat_map(|value| uses.map(|start| format!("{start}{value}")));
    let others = [
        ": ${CLIENT_SECRET:?missing}",
        "ssh worker.k8sclusterdomain",
        "ping db0001.privatenetwork01",
        "curl https://web001.a1b2c3d4e5f6g7h8.example.com/",
        "TOKEN_HOST=auth01.corporatenetwork",
        "K3S_TOKEN_FILE=join.txt k3s agent --token-file join.txt",
        "k3s kubectl --token=4f9a1c77e0 get pods",
        "systemctl start k3s && other --token 4f9a1c77e0",
        "az login --identity && mkdir -p folder1",
        "az login --service-principal -u a -p cert.pem; mkdir -p folder1",
        "az login --service-principal -u a --federated-token $T\nmkdir -p folder1",
        "cat >/etc/rancher/k3s/config.yaml <<E\ndebug: true\nE\necho 'token: 4f9a1c77e0' >/other",
    ];
    for shell in lines.chain(others.map(String::from)) {
        for payload in wrapped(&shell) {
            assert_eq!(found(&payload), [], "{payload}");
        }
    }
}

#[test]
fn a_secret_in_a_variable_a_flag_or_a_file_is_counted_once() {
    let full = format!("K3S_TOKEN=\"K10{}::server:4f9a1c77e0\" sh", "ab".repeat(32));
    for (shell, kind) in [
        ("az login --service-principal -u a -p 'Qx8~v.Lm_3' -t b", ClientSecret),
        ("az login --password=Qx8~v.Lm_3 --username a --service-principal", ClientSecret),
        ("/usr/bin/az login \\\n  --service-principal \\\n  -p \\\n  \"Qx8~v.Lm_3\"", ClientSecret),
        ("kubelogin convert-kubeconfig --client-secret Qx8~v.Lm_3", ClientSecret),
        ("export AZURE_CLIENT_SECRET='Qx$8v*Lm[3'", ClientSecret),
        ("ARM_CLIENT_SECRET=${ARM_CLIENT_SECRET:-Qx8~v.Lm_3}", ClientSecret),
        ("curl -sfL https://get.k3s.io | K3S_TOKEN=correct-horse sh -", JoinToken),
        ("export RKE2_AGENT_TOKEN=\"4f9a1c77e0\"", JoinToken),
        ("curl -sfL https://get.k3s.io | sh -s - server \\\n  --token 4f9a1c77e0", JoinToken),
        ("INSTALL_K3S_EXEC='server --agent-token=4f9a1c77e0' sh install.sh", JoinToken),
        ("rke2 agent -t 4f9a1c77e0 --server https://a:9345", JoinToken),
        ("cat <<'E' >/etc/rancher/rke2/config.yaml\ndebug: true\ntoken: 4f9a1c77e0\nE", JoinToken),
        ("echo 'token: 4f9a1c77e0' | sudo tee -a /etc/rancher/k3s/config.yaml", JoinToken),
        ("K3S_TOKEN=abc123.0a1b2c3d4e5f6a7b k3s agent", JoinToken),
        (&full, JoinToken),
        ("kubeadm join a:6443 --token qwerty.asdfghjklzxcvbnm", JoinToken),
        ("join-cluster 9a08jv.c0izixklcxtmnze7", JoinToken),
    ] {
        for payload in wrapped(shell) {
            assert_eq!(found(&payload), [(kind, 1)], "{payload}");
        }
    }
    let list = "#cloud-config\nruncmd:\n- [az, login, --service-principal, -p, 'Qx8~v.Lm_3']\n";
    assert_eq!(found(list), [(ClientSecret, 1)]);
    for encoding in ["text/plain", "b64", "gz+b64"] {
        for (path, content, count) in [
            ("/etc/rancher/k3s/config.yaml", "token: \"4f9a1c77e0\"\nagent-token: 77e04f9a\n", 2),
            ("/etc/rancher/rke2/config.yaml.d/50-join.yaml", "debug: true\ntoken: 4f9a1c77e0", 1),
            ("/var/lib/rancher/k3s/server/token", "4f9a1c77e0\n", 1),
        ] {
            let entries = [(path, content), ("/etc/other.yaml", "token: 1c77e04f9a")];
            assert_eq!(found(files(encoding, &entries)), [(JoinToken, count)], "{path}");
        }
    }
}

#[test]
fn a_ca_key_is_known_by_where_a_script_writes_it() {
    let (_, key) = pair(false);
    let (digits, escaped) = (BASE64_STANDARD.encode(&key), key.replace('\n', r"\n"));
    for (script, kind) in [
        (format!("echo '{key}' > /etc/kubernetes/pki/ca.key"), CaKey),
        (format!("printf -- '{escaped}' >ca.key"), CaKey),
        (format!("echo \"{key}\" | sudo tee /pki/etcd/ca.key >/dev/null"), CaKey),
        (format!("echo {digits} | base64 -d > /pki/front-proxy-ca.key"), CaKey),
        (format!("echo '{digits}' \\\n  | base64 --decode \\\n  > /pki/ca.key"), CaKey),
        (format!("base64 -d >/pki/ca.key <<END\n{digits}\nEND"), CaKey),
        (format!("base64 -d <<<{digits} >/pki/ca.key"), CaKey),
        (
            format!(
                "echo {} | base64 -d | gunzip >/pki/ca.key",
                BASE64_STANDARD.encode(gzip(&key))
            ),
            CaKey,
        ),
        (format!("KEY='{digits}'\nmkdir /pki\necho \"${{KEY}}\" | base64 -d >/pki/ca.key"), CaKey),
        (format!("echo {digits} | base64 -d >/pki/sa.key"), ServiceAccountKey),
        (format!("echo '{key}' >/tls.key\nrm /pki/ca.key"), PrivateKey),
        (
            format!("rm /pki/ca.key; echo {digits} | base64 -d >/tls.key && touch /pki/ca.key"),
            PrivateKey,
        ),
    ] {
        assert_eq!(found(format!("#!/bin/sh\n{script}\n")), [(kind, 1)], "{script}");
        assert_eq!(
            found(format!("#cloud-config\nruncmd: {}", json!([script]))),
            [(kind, 1)],
            "{script}"
        );
    }
}

#[test]
fn a_ca_key_with_a_passphrase_is_no_dummy() {
    let ((ca, _), noise) = (pair(true), BASE64_STANDARD.encode(crate::support::noise(1, 600)));
    let headers =
        "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-256-CBC,0123456789ABCDEF0123456789ABCDEF\n\n";
    for (label, headers) in [("RSA PRIVATE KEY", headers), ("ENCRYPTED PRIVATE KEY", "")] {
        let key = format!("-----BEGIN {label}-----\n{headers}{noise}\n-----END {label}-----\n");
        for encoding in ["text/plain", "b64"] {
            assert_eq!(
                found(files(encoding, &[("/pki/ca.crt", &ca), ("/pki/ca.key", &key)])),
                [(CaKey, 1)],
                "{label}"
            );
        }
        assert_eq!(found(format!("#!/bin/sh\ncat >ca.key <<END\n{key}END\n")), [(CaKey, 1)]);
    }
}
