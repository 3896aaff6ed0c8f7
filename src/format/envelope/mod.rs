//! The payload, compressed, encrypted and cut into chunks that each fit one vault secret.
//!
//! `docs/format.md` is the specification.

mod head;
mod name;
mod open;
mod seal;

use base64::prelude::*;
use ring::aead::{AES_256_GCM, LessSafeKey, UnboundKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use zeroize::Zeroizing;

pub use head::Head;
pub use name::{Generation, Name, Prefix};
pub use open::open;
pub use seal::{Envelope, seal};

use crate::text::words;
use crate::{Exit, Explain};

/// The envelope format that this build writes and reads.
pub const VERSION: u16 = 1;
/// The most secrets in one envelope, the head included.
pub const MAX_CHUNKS: usize = 256;
/// The most characters that Key Vault accepts in a secret.
pub const SECRET_CHARACTERS: usize = 25_600;
const SECRET_BYTES: usize = SECRET_CHARACTERS / 4 * 3;

words! {
    /// What an envelope is for.
    pub enum Mode {
        /// The ticket pins the content, and the machine deletes it once applied.
        OneMachine = "one-machine",
        /// The ticket stays the same while the payload is replaced.
        Shared = "shared",
    }
}

/// An AES-256 key. It is wiped on drop and has no `Debug`.
#[derive(Clone)]
pub struct Key(Zeroizing<[u8; 32]>);

impl Key {
    /// A new key from the operating system's generator.
    pub fn random() -> Self {
        Self(Zeroizing::new(random()))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(Zeroizing::new(bytes.try_into().ok()?)))
    }

    pub(crate) fn expose(&self) -> &[u8] {
        &*self.0
    }

    /// HMAC-SHA-256, under a key that is derived from this one for the one `purpose`.
    #[cfg(any(feature = "node", feature = "publish"))]
    pub(crate) fn mac(&self, purpose: &str, data: &[u8]) -> Zeroizing<[u8; 32]> {
        use ring::hmac::{HMAC_SHA256, Key, sign};
        let derived = sign(&Key::new(HMAC_SHA256, self.expose()), purpose.as_bytes());
        let tag = sign(&Key::new(HMAC_SHA256, derived.as_ref()), data);
        Zeroizing::new(std::array::from_fn(|index| tag.as_ref()[index]))
    }

    /// Nonces are random. That is safe for 2^32 seals under one key, and a key is reused
    /// only by the updates of one shared ticket.
    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, self.expose()).expect("a key has 32 bytes"))
    }
}

/// A SHA-256 digest. It never covers a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    pub(super) fn of(pieces: &[&[u8]]) -> Self {
        let hash = pieces.iter().fold(Sha256::new(), |hash, piece| hash.chain_update(piece));
        Self(hash.finalize().into())
    }
}

/// Identifies one sealing exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pin {
    /// Part of every chunk's name.
    pub generation: Generation,
    /// How many secrets there are, the head included.
    pub chunks: usize,
    /// The digest of header, nonce and ciphertext.
    pub digest: Digest,
}

impl Pin {
    /// The names of the envelope's secrets, head first.
    pub fn secrets(&self, name: &Name) -> Vec<String> {
        (0..self.chunks).map(|index| name.chunk(self.generation, index)).collect()
    }
}

/// What a reader must know to find and open an envelope.
#[derive(Clone)]
#[non_exhaustive]
pub struct Claim {
    /// The head secret.
    pub name: Name,
    /// The key.
    pub key: Key,
    /// Present for one machine, absent when shared.
    pub pin: Option<Pin>,
}

impl Claim {
    /// Without a `pin` it is for a shared seal.
    pub fn new(name: Name, key: Key, pin: Option<Pin>) -> Self {
        Self { name, key, pin }
    }

    /// The claim of the envelope with this machine's certificates. Its content is not known when
    /// the stub is made, so it has no pin.
    #[cfg(any(feature = "node", feature = "publish"))]
    pub(crate) fn of_certificates(&self) -> Self {
        let derived = |what: &[u8]| self.key.mac("bootseal certificates 1", what);
        Self::new(
            Name::of(&self.name.prefix(), &derived(b"name")[..16]),
            Key(derived(b"key")),
            None,
        )
    }

    /// The use that this claim is for.
    pub fn mode(&self) -> Mode {
        if self.pin.is_some() { Mode::OneMachine } else { Mode::Shared }
    }
}

/// Why an envelope cannot be sealed or opened. Chunk 0 is the head.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The payload does not compress to what the chunks can hold.
    #[error("the payload compresses to {0} bytes, over the limit of 256 chunks (about 4.7 MiB)")]
    TooManyChunks(usize),
    /// A newer bootseal wrote the envelope.
    #[error("the envelope has format version {0}, and this bootseal reads version {VERSION}")]
    UnknownVersion(u16),
    /// The head cannot be parsed.
    #[error("the head secret is damaged: {0}")]
    Malformed(&'static str),
    /// The head belongs to another seal than the ticket.
    #[error("the head secret is not the one that the ticket was made for")]
    Foreign,
    /// A chunk is absent.
    #[error("chunk {0} of the envelope is missing")]
    Missing(usize),
    /// There are more chunks than the head lists.
    #[error("there are more chunks than the {0} that the head lists")]
    Surplus(usize),
    /// A chunk does not match its digest.
    #[error("chunk {0} of the envelope was changed, cut or replaced")]
    Changed(usize),
    /// The key is wrong, or the envelope was forged.
    #[error("the envelope does not open with the ticket's key")]
    Unauthentic,
    /// The plaintext is not gzip of the stated size.
    #[error("the envelope does not decompress to the {0} bytes that its header states")]
    Decompression(usize),
}

impl Explain for Error {
    fn exit(&self) -> Exit {
        Exit::BadData
    }

    fn hint(&self) -> Option<String> {
        Some(String::from(match self {
            Self::TooManyChunks(_) => {
                "let the payload download large files instead of holding them"
            }
            Self::UnknownVersion(_) => "upgrade bootseal, or seal with the version in the image",
            _ => "nothing was applied or deleted; seal the payload again and use the new stub",
        }))
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new());
    let bytes: [u8; 32] = bytes.expect("the system's random generator works").expose();
    std::array::from_fn(|index| bytes[index])
}

fn unpack(index: usize, value: &str) -> Result<Vec<u8>, Error> {
    if value.len() > SECRET_CHARACTERS {
        return Err(Error::Changed(index));
    }
    BASE64_STANDARD.decode(value).map_err(|_| Error::Changed(index))
}
