//! Fitting a control plane's payload, as the kubeadm provider writes it, to an external CA.
//!
//! That provider starts each file and each top-level key in the first column, and indents all else.

use zeroize::Zeroizing;

use super::api::PLACEHOLDER;
use crate::format::leaves::Ca;

const FILE: &str = "-   path: ";
const CERTIFICATE: &str = "      -----BEGIN CERTIFICATE-----";
/// `runcmd` is one script, so nothing after a failure of this runs.
const WAIT: &str =
    "  - 'PATH=$PATH:/usr/bin:/usr/local/bin:/opt/bin bootseal-agent certificates || exit 1'\n";

/// Such a payload cannot boot as it is, and has the key of the gate to etcd.
pub fn lacks_ca_keys(payload: &[u8]) -> bool {
    payload.windows(PLACEHOLDER.len()).any(|text| text == PLACEHOLDER.as_bytes())
}

/// Takes out the three key files, puts the etcd CA before the gate, and has `runcmd` wait for the
/// certificates. `None` unless the payload is laid out as expected.
pub fn strip(payload: &[u8]) -> Option<Zeroizing<String>> {
    let text = str::from_utf8(payload).ok()?;
    let starts = text.match_indices('\n').map(|(at, _)| at + 1);
    let starts = starts.filter(|&at| text[at..].starts_with(|c: char| !c.is_whitespace()));
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([text.len()]).collect();

    let (keys, etcd) = (Ca::ALL.map(|ca| ca.path("key")), Ca::Etcd.path("crt"));
    let mut stripped = Zeroizing::new(String::with_capacity(text.len() + WAIT.len()));
    let (mut dropped, mut reordered, mut waits) = (Vec::new(), 0, 0);
    for block in bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]) {
        let path = block.strip_prefix(FILE).and_then(|rest| rest.lines().next());
        if let Some(index) = keys.iter().position(|key| Some(&**key) == path) {
            dropped.push(index);
        } else if path == Some(&etcd) {
            let [head, gate, ca] = block.split(CERTIFICATE).collect::<Vec<_>>()[..] else {
                return None;
            };
            stripped.extend([head, CERTIFICATE, ca, CERTIFICATE, gate]);
            reordered += 1;
        } else if let Some(commands) = block.strip_prefix("runcmd:\n") {
            stripped.extend(["runcmd:\n", WAIT, commands]);
            waits += 1;
        } else {
            stripped.push_str(block);
        }
    }
    dropped.sort();
    let is_whole = dropped == [0, 1, 2] && reordered == 1 && waits == 1;
    (is_whole && !lacks_ca_keys(stripped.as_bytes())).then_some(stripped)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, lines: &[&str]) -> String {
        let content: String = lines.iter().map(|line| format!("      {line}\n")).collect();
        format!("{FILE}{path}\n    content: |\n{content}")
    }

    fn payload(etcd: [&str; 2], keys: &[(Ca, &str)], first: &str) -> String {
        let begin = CERTIFICATE.trim();
        let keys: String = keys.iter().map(|(ca, key)| file(&ca.path("key"), &[key])).collect();
        let etcd = file(&Ca::Etcd.path("crt"), &[begin, etcd[0], begin, etcd[1]]);
        // A user's file may hold lines that look like the provider's own.
        let own = file("/etc/notes", &["runcmd:", "-   path: /etc/kubernetes/pki/ca.key"]);
        format!("#cloud-config\nwrite_files:\n{keys}{etcd}{own}runcmd:\n{first}  - kubeadm init\n")
    }

    const KEYS: [(Ca, &str); 3] =
        [(Ca::Cluster, PLACEHOLDER), (Ca::Etcd, "the gate's key"), (Ca::FrontProxy, PLACEHOLDER)];

    #[test]
    fn the_key_files_go_and_the_wait_comes_first() {
        let stripped = strip(payload(["gate", "etcd"], &KEYS, "").as_bytes()).unwrap();
        assert_eq!(*stripped, payload(["etcd", "gate"], &[], WAIT));
    }

    #[test]
    fn another_layout_is_refused_so_that_no_key_slips_through() {
        let usual = payload(["gate", "etcd"], &KEYS, "");
        for other in [
            usual.replace("pki/etcd/ca.key", "gate.key"),
            usual.replace("\nruncmd:", "\nbootcmd:"),
            usual.replacen(CERTIFICATE, "", 1),
            usual.replace("/etc/notes", &Ca::Etcd.path("key")),
            usual.replace("kubeadm init", PLACEHOLDER),
        ] {
            assert!(strip(other.as_bytes()).is_none(), "{other}");
        }
    }
}
