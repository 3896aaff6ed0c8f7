//! Counts the credentials in a payload, under any base64 and gzip.
//!
//! This catches mistakes. It cannot stop an author who sets out to hide a key.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use zeroize::Zeroizing;

use super::destinations::{Script, role_of};
use super::input::{GZIP, unbase64};
use super::tokens;
use super::work::Work;
use crate::text::words;

const MAX_LAYERS: usize = 4;
/// What a key or a certificate, and a run of base64, count as besides their bytes.
const FINDING: usize = 2048;
const RUN: usize = 64;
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
        /// The password in the options of a CIFS mount, such as a storage account's key.
        MountPassword = "mount-password",
    }
}

/// Compiles a pattern of this module's, over ASCII.
pub fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).unicode(false).build().expect("the pattern is valid")
}

static PEM: LazyLock<Regex> = LazyLock::new(|| {
    let encryption = r"(?:[\s\\rn]*(?:Proc-Type|DEK-Info): [\w,-]+)*";
    let body = r"[A-Za-z0-9+/=\s\\]+";
    pattern(&format!(
        r"-----BEGIN [A-Z ]*(?:PRIVATE KEY|CERTIFICATE)-----{encryption}{body}-----END[A-Z ]*-*"
    ))
});
static PEM_START: LazyLock<Regex> = LazyLock::new(|| pattern("-----BEGIN"));

type Der = Zeroizing<Vec<u8>>;

#[derive(Default)]
pub struct Scanner {
    /// Each private key, and what its file's name makes it.
    keys: HashMap<Vec<u8>, Option<Credential>>,
    /// A piece of the public key of each CA certificate.
    authorities: BTreeSet<Vec<u8>>,
    /// By path without extension: the keys at a CA key's path, and the certificates beside them.
    ca_files: BTreeMap<String, Option<Block>>,
    certificates: HashMap<String, Vec<u8>>,
    others: HashSet<(Credential, Vec<u8>)>,
    /// What it has decompressed and decoded.
    pub work: Work,
}

impl Scanner {
    pub fn text(&mut self, text: &[u8]) {
        self.layer(text, 0, None);
    }

    /// A YAML scalar, whose escapes and folds the raw text did not show through.
    pub fn scalar(&mut self, text: &str) {
        if text.len() >= 23 {
            self.text(text.as_bytes());
        }
    }

    pub fn has_found_any(&self) -> bool {
        !self.keys.is_empty() || !self.others.is_empty()
    }

    /// A file that the payload writes. Its name tells what a key or token in it is for.
    pub fn file(&mut self, path: &str, content: impl FnOnce(&mut Work) -> Option<Der>) {
        let is_pem = [".key", ".crt", ".pem"].iter().any(|ending| path.ends_with(ending));
        let has_tokens = tokens::is_rancher_file(path);
        if !(is_pem || has_tokens) || self.work.spend(FINDING).is_err() {
            return;
        }
        let content = content(&mut self.work).unwrap_or_default();
        if has_tokens {
            let found = tokens::in_rancher_file(path, &content);
            return self.others.extend(found.iter().map(|t| (Credential::JoinToken, t.to_vec())));
        }
        let mut first = |is_key| {
            let mut all = blocks(&content).take_while(|_| self.work.spend(FINDING).is_ok());
            all.find(|block| block.is_key == is_key)
        };
        let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem).trim_end_matches("-key");
        match role_of(path.as_bytes()) {
            Some(Credential::CaKey) => drop(self.ca_files.insert(stem.into(), first(true))),
            Some(role) => self.keys.extend(first(true).map(|key| (key.der.to_vec(), Some(role)))),
            None => {
                let public = first(false).and_then(|block| public_piece(&block.der));
                self.certificates.extend(public.map(|piece| (stem.into(), piece)));
            }
        }
    }

    pub fn whole_file(&mut self, path: &str, content: &[u8]) {
        self.text(content);
        self.file(path, |_| Some(content.to_vec().into()));
    }

    /// `role` is that of the file to which an outer layer sends this text.
    fn layer(&mut self, text: &[u8], depth: usize, role: Option<Credential>) {
        if self.work.is_over() {
            return;
        }
        let script = LazyCell::new(|| Script::new(text));
        let role_at = |span: Range<usize>| script.as_ref().and_then(|s| s.role_of(span)).or(role);
        for block in blocks(text) {
            if self.work.spend(FINDING).is_err() {
                return;
            } else if block.is_key {
                let known = self.keys.entry(block.der.to_vec()).or_default();
                *known = known.or_else(|| role_at(block.span));
            } else if is_authority(&block.der) && self.authorities.len() < MAX_AUTHORITIES {
                self.authorities.extend(public_piece(&block.der));
            }
        }
        let found = tokens::find(text, &mut self.work);
        self.others.extend(found.into_iter().map(|(kind, secret)| (kind, secret.to_vec())));

        for run in base64_runs(text).take_while(|_| depth < MAX_LAYERS) {
            if self.work.spend(RUN).is_err() {
                return;
            }
            let Some(inner) = self.decode(&text[run.clone()]) else { continue };
            let role = PEM_START.is_match(&inner).then(|| role_at(run)).flatten();
            self.layer(&inner, depth + 1, role);
        }
    }

    fn decode(&mut self, run: &[u8]) -> Option<Der> {
        // The run may have swallowed the first word of the next line.
        let without_last = run.iter().rposition(|&b| b == b'\n').map(|end| &run[..end]);
        std::iter::once(run).chain(without_last).find_map(|digits| {
            let bytes = unbase64(digits)?;
            if bytes.starts_with(GZIP) { self.work.gunzip(&bytes).ok() } else { Some(bytes) }
        })
    }

    pub fn finish(mut self) -> BTreeMap<Credential, usize> {
        let mut counts = BTreeMap::new();
        let mut count = |kind| *counts.entry(kind).or_insert(0) += 1;
        let holds = |key: &[u8], piece: &[u8]| key.windows(piece.len()).any(|part| part == piece);

        let mut dummies = HashSet::new();
        for (stem, key) in &self.ca_files {
            let beside = self.certificates.get(stem);
            // Short keys, such as Ed25519's, do not hold their public half, and encrypted ones hide it.
            let is_real = |key: &&Block| {
                key.is_encrypted
                    || key.der.len() < 100
                    || beside.is_none_or(|piece| holds(&key.der, piece))
            };
            match key.as_ref().filter(is_real) {
                Some(key) => drop(self.keys.insert(key.der.to_vec(), Some(Credential::CaKey))),
                None => {
                    dummies.extend(key.as_ref().map(|key| &*key.der));
                    count(Credential::DummyCaKey);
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
        counts
    }
}

/// Each stretch of base64 digits, with the lines that it is wrapped onto. Only its last line may be
/// short. Most of a payload's bytes pass through here, and a regex would read each run twice.
fn base64_runs(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    const LONG: usize = 28;
    static IS_DIGIT: LazyLock<[bool; 256]> = LazyLock::new(|| {
        std::array::from_fn(|b| matches!(b as u8, b'+' | b'/') || (b as u8).is_ascii_alphanumeric())
    });
    let (is_digit, mut end) = (&*IS_DIGIT, 0);
    let digits = |at: usize| text[at..].iter().take_while(|&&b| is_digit[b as usize]).count();
    std::iter::from_fn(move || {
        let (mut start, mut length) = (end, digits(end));
        while length < LONG {
            start = Some(start + length + 1).filter(|&next| next < text.len())?;
            length = digits(start);
        }
        end = start + length;
        while length >= LONG {
            let ([b'\n', line @ ..] | [b'\r', b'\n', line @ ..]) = &text[end..] else { break };
            let indent = line.iter().take_while(|b| b" \t".contains(b)).count();
            let first = text.len() - line.len() + indent;
            length = digits(first);
            end = if length > 0 { first + length } else { end };
        }
        Some(start..end)
    })
}

/// A private key or a certificate in PEM.
struct Block {
    is_key: bool,
    is_encrypted: bool,
    der: Der,
    span: Range<usize>,
}

/// JSON and shell strings write line ends as `\n`.
fn blocks(text: &[u8]) -> impl Iterator<Item = Block> {
    PEM.find_iter(text)
        .map(|found| {
            let text = Zeroizing::new(crate::text::decode(found.as_bytes()).replace(r"\n", "\n"));
            let [label, content] =
                [1, 2].map(|index| text.split("-----").nth(index).unwrap_or_default());
            // The last header ends in a hexadecimal number.
            let after_headers = content
                .rsplit_once(',')
                .map(|(_, rest)| rest.trim_start_matches(|c: char| c.is_ascii_hexdigit()));
            let digits = Zeroizing::new(
                after_headers.unwrap_or(content).replace(r"\r", "").replace('\\', ""),
            );
            Block {
                is_key: label.ends_with("KEY"),
                is_encrypted: label.contains("ENCRYPTED") || after_headers.is_some(),
                der: unbase64(digits.as_bytes()).unwrap_or_default(),
                span: found.range(),
            }
        })
        .filter(|block| !block.der.is_empty())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_of_base64_are_those_of_their_pattern() {
        let slow = pattern(
            r"[A-Za-z0-9+/]{28,}(?:\r?\n[ \t]*[A-Za-z0-9+/]{28,})*(?:\r?\n[ \t]*[A-Za-z0-9+/]+)?",
        );
        let pieces =
            ["Abc+/0123456789", "Abc+/01234567", "z", "\n", "\r", "\r\n", " ", "\t", "=", "é"];
        let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let text: String = (0..12).map(|_| pieces[random.usize(..15) % 10]).collect();
            let expected = Vec::from_iter(slow.find_iter(text.as_bytes()).map(|run| run.range()));
            assert_eq!(Vec::from_iter(base64_runs(text.as_bytes())), expected, "{text:?}");
            found += expected.len();
        }
        assert!(found > 5000);
    }
}
