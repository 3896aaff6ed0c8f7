//! Counts the credentials in a payload, under any base64 and gzip.
//!
//! This catches mistakes. It cannot stop an author who sets out to hide a key.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use zeroize::Zeroizing;

use super::input::{GZIP, gunzip, unbase64};
use super::problem::Flaw;
use super::tokens;
use crate::text::words;

/// The most that is unpacked from one payload.
pub const MAX_UNPACKED: usize = 64 << 20;
const MAX_LAYERS: usize = 4;
/// Each key is compared with each CA, so there is a bound on the CAs.
const MAX_AUTHORITIES: usize = 1024;

words! {
    /// A kind of secret that bootstrap data carries.
    pub enum Credential {
        /// The private key of a certificate authority.
        CaKey = "ca-key",
        /// A stand-in where a CA's key belongs, as used with an external CA.
        DummyCaKey = "dummy-ca-key",
        /// The key that signs Kubernetes service-account tokens.
        ServiceAccountKey = "service-account-key",
        /// Any other private key.
        PrivateKey = "private-key",
        /// A kubeadm, k3s or RKE2 join token.
        JoinToken = "join-token",
        /// The secret of an Entra application.
        ClientSecret = "client-secret",
    }
}

/// Compiles a pattern of this module's, over ASCII.
pub fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).unicode(false).build().expect("the pattern is valid")
}

static PEM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"-----BEGIN [A-Z ]*(PRIVATE KEY|CERTIFICATE)-----([A-Za-z0-9+/=\s\\]+)-----END")
});
static BASE64: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"[A-Za-z0-9+/]{28,}(?:\r?\n[ \t]*[A-Za-z0-9+/]{28,})*(?:\r?\n[ \t]*[A-Za-z0-9+/]+)?")
});
static KEY_PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|[/\-_\s])(ca|sa|service)(?:\.key|-key\.pem)\b"));

type Der = Zeroizing<Vec<u8>>;

#[derive(Default)]
pub struct Scanner {
    /// Each private key, and what its file's name makes it.
    keys: HashMap<Vec<u8>, Option<Credential>>,
    /// A piece of the public key of each CA certificate.
    authorities: BTreeSet<Vec<u8>>,
    /// By path without extension: the keys at a CA key's path, and the certificates beside them.
    ca_files: BTreeMap<String, Option<Der>>,
    certificates: HashMap<String, Vec<u8>>,
    others: HashSet<(Credential, Vec<u8>)>,
    unpacked: usize,
}

impl Scanner {
    pub fn text(&mut self, text: &[u8]) {
        self.layer(text, 0);
    }

    /// A YAML scalar, whose escapes and folds the raw text did not show through.
    pub fn scalar(&mut self, text: &str) {
        if text.len() >= 23 {
            self.layer(text.as_bytes(), 0);
        }
    }

    /// A file that the payload writes. Its name tells what a key or token in it is for.
    pub fn file(&mut self, path: &str, content: impl FnOnce() -> Option<Der>) {
        let is_pem = [".key", ".crt", ".pem"].iter().any(|ending| path.ends_with(ending));
        let has_tokens = tokens::is_rancher_file(path);
        if !(is_pem || has_tokens) || self.unpacked > MAX_UNPACKED {
            return;
        }
        let content = content().unwrap_or_default();
        self.unpacked += content.len();
        if has_tokens {
            let found = tokens::in_rancher_file(path, &content);
            return self.others.extend(found.iter().map(|t| (Credential::JoinToken, t.to_vec())));
        }
        let first = |kind: &[u8]| blocks(&content).find(|b| b.0 == kind).map(|b| b.1);
        let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem).trim_end_matches("-key");
        match role_of(path.as_bytes()) {
            Some(Credential::CaKey) => {
                drop(self.ca_files.insert(stem.into(), first(b"PRIVATE KEY")))
            }
            Some(role) => {
                self.keys.extend(first(b"PRIVATE KEY").map(|key| (key.to_vec(), Some(role))))
            }
            None => {
                let public = first(b"CERTIFICATE").and_then(|der| public_piece(&der));
                self.certificates.extend(public.map(|piece| (stem.into(), piece)));
            }
        }
    }

    fn layer(&mut self, text: &[u8], depth: usize) {
        if self.unpacked > MAX_UNPACKED {
            return;
        }
        for (kind, der, start) in blocks(text) {
            if kind == b"PRIVATE KEY" {
                // A script names the file just before the key: `cat >ca.key <<EOF`.
                let before = text[start.saturating_sub(200)..start].trim_ascii_end();
                let line = before.rsplit(|&b| b == b'\n').next().unwrap_or_default();
                let role = self.keys.entry(der.to_vec()).or_default();
                *role = role.or(role_of(line));
            } else if is_authority(&der) && self.authorities.len() < MAX_AUTHORITIES {
                self.authorities.extend(public_piece(&der));
            }
        }
        self.others.extend(tokens::find(text).map(|(kind, secret)| (kind, secret.to_vec())));

        if depth < MAX_LAYERS {
            for run in BASE64.find_iter(text) {
                self.encoded(run.as_bytes(), depth);
            }
        }
    }

    fn encoded(&mut self, run: &[u8], depth: usize) {
        // The run may have swallowed the first word of the next line.
        let without_last = run.iter().rposition(|&b| b == b'\n').map(|end| &run[..end]);
        for digits in std::iter::once(run).chain(without_last) {
            let Some(bytes) = unbase64(digits) else { continue };
            let inner = match bytes.starts_with(GZIP).then(|| gunzip(&bytes)) {
                None => bytes,
                Some(Ok(plain)) => plain,
                Some(Err(Flaw::TooLarge)) => {
                    return self.unpacked += crate::format::payload::MAX_PAYLOAD;
                }
                Some(Err(_)) => continue,
            };
            self.unpacked += inner.len().saturating_sub(digits.len());
            return self.layer(&inner, depth + 1);
        }
    }

    /// The counts; as an error, if not everything could be unpacked.
    pub fn finish(mut self) -> Result<BTreeMap<Credential, usize>, BTreeMap<Credential, usize>> {
        let mut counts = BTreeMap::new();
        let mut count = |kind| *counts.entry(kind).or_insert(0) += 1;
        let holds = |key: &[u8], piece: &[u8]| key.windows(piece.len()).any(|part| part == piece);

        let mut dummies = HashSet::new();
        for (stem, key) in &self.ca_files {
            let beside = self.certificates.get(stem);
            let role = match key {
                // Short keys, such as Ed25519's, do not hold their public half.
                Some(key) if key.len() < 100 || beside.is_none_or(|piece| holds(key, piece)) => {
                    Credential::CaKey
                }
                _ => Credential::DummyCaKey,
            };
            match key {
                Some(key) if role == Credential::CaKey => {
                    self.keys.insert(key.to_vec(), Some(role));
                }
                _ => {
                    dummies.extend(key.as_deref());
                    count(role);
                }
            }
        }
        for (key, role) in &self.keys {
            let signs = key.windows(PIECE).any(|part| self.authorities.contains(part));
            if signs {
                count(Credential::CaKey);
            } else if !dummies.contains(key) {
                count(role.unwrap_or(Credential::PrivateKey));
            }
        }
        self.others.iter().for_each(|(kind, _)| count(*kind));
        if self.unpacked > MAX_UNPACKED { Err(counts) } else { Ok(counts) }
    }
}

/// Each PEM block's kind, bytes and offset. JSON and shell strings write line ends as `\n`.
fn blocks(text: &[u8]) -> impl Iterator<Item = (&[u8], Der, usize)> {
    PEM.captures_iter(text).filter_map(|block| {
        let body =
            Zeroizing::new(crate::text::decode(&block[2]).replace(r"\n", "").replace(r"\r", ""));
        Some((block.get(1)?.as_bytes(), unbase64(body.as_bytes())?, block.get(0)?.start()))
    })
}

fn role_of(path: &[u8]) -> Option<Credential> {
    let is_ca = &KEY_PATH.captures(path)?[1] == b"ca";
    Some(if is_ca { Credential::CaKey } else { Credential::ServiceAccountKey })
}

const PIECE: usize = 24;

/// Bytes of a certificate's public key that an RSA or ECDSA private key holds too.
fn public_piece(certificate: &[u8]) -> Option<Vec<u8>> {
    let mut store = rustls::RootCertStore::empty();
    store.add(certificate.into()).ok()?;
    let public: &[u8] = &store.roots.first()?.subject_public_key_info;
    // An RSA key ends in its exponent, which is not next to the modulus in every encoding.
    Some(public.get(public.len().checked_sub(PIECE + 8)?..)?[..PIECE].to_vec())
}

/// Whether a certificate has the basic constraint `CA:TRUE`.
fn is_authority(certificate: &[u8]) -> bool {
    static CONSTRAINT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s)\x06\x03\x55\x1d\x13(\x01\x01\xff)?\x04.\x30.\x01\x01\xff"));
    CONSTRAINT.is_match(certificate)
}
