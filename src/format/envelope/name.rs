//! The names of an envelope's secrets.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::random;
use crate::text::{Invalid, serde_as_text};

const RANDOM_DIGITS: usize = 32;
/// What is left of Key Vault's 127 characters after `<random>-<generation>-<index>`.
const MAX_PREFIX: usize = 127 - RANDOM_DIGITS - 1 - RANDOM_DIGITS - 1 - 3;

/// The settable start of a secret's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix(String);

impl Default for Prefix {
    fn default() -> Self {
        Self("bootseal-".into())
    }
}

impl FromStr for Prefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_PREFIX || !text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        {
            return Err(Invalid::new(format!(
                "a prefix has at most {MAX_PREFIX} letters, digits and hyphens"
            )));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

/// The name of an envelope, which is the name of its head secret.
///
/// Nodes have no right to list, so knowing a name is what lets one read the ciphertext.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

impl Name {
    /// A name that was never used: the prefix and 128 random bits.
    pub fn random(prefix: &Prefix) -> Self {
        Self::of(prefix, &random::<16>())
    }

    pub(super) fn of(prefix: &Prefix, bits: &[u8]) -> Self {
        Self(format!("{}{}", prefix.0, hex::encode(bits)))
    }

    /// The name as Key Vault knows it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What comes before its random digits.
    pub fn prefix(&self) -> Prefix {
        Prefix(self.0[..self.0.len() - RANDOM_DIGITS].into())
    }

    /// The secret that holds chunk `index` of a generation. Chunk 0 is the head.
    pub fn chunk(&self, generation: Generation, index: usize) -> String {
        match index {
            0 => self.0.clone(),
            _ => format!("{}-{generation}-{index}", self.0),
        }
    }

    /// The generation that `secret` belongs to, if it is a chunk of this envelope.
    pub fn generation_of(&self, secret: &str) -> Option<Generation> {
        let (digits, index) = secret.strip_prefix(&self.0)?.strip_prefix('-')?.split_once('-')?;
        let generation = digits.parse().ok()?;
        (self.chunk(generation, index.parse::<u8>().ok()?.into()) == secret).then_some(generation)
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let halves = text.len().checked_sub(RANDOM_DIGITS).and_then(|at| text.split_at_checked(at));
        match halves {
            Some((prefix, digits))
                if prefix.parse::<Prefix>().is_ok()
                    && digits.bytes().all(|b| b.is_ascii_hexdigit()) =>
            {
                Ok(Self(text.to_ascii_lowercase()))
            }
            _ => Err(Invalid::new("a seal's name is a prefix and 32 hexadecimal digits")),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Name);

/// 128 random bits that tell one sealing of a name from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Generation(#[serde(with = "hex")] pub(super) [u8; 16]);

impl FromStr for Generation {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = hex::FromHex::from_hex(text);
        bytes.map(Self).map_err(|_| Invalid::new("a generation is 32 hexadecimal digits"))
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_chunk_name_fits_key_vault() {
        let name = Name::random(&"p".repeat(MAX_PREFIX).parse().unwrap());
        assert_eq!(name.chunk(Generation([0; 16]), 255).len(), 127);
        assert!("p".repeat(MAX_PREFIX + 1).parse::<Prefix>().is_err());
    }

    #[test]
    fn only_exact_chunk_names_have_a_generation() {
        let (name, generation) = (Name::random(&Prefix::default()), Generation([7; 16]));
        assert_eq!(name.generation_of(&name.chunk(generation, 12)), Some(generation));
        for tail in ["0", "01", "256", "1-x", ""] {
            assert_eq!(name.generation_of(&format!("{name}-{generation}-{tail}")), None);
        }
        assert_eq!(name.generation_of(name.as_str()), None);
    }

    #[test]
    fn a_name_cannot_leave_its_url_path() {
        assert!(format!("../{}", "0".repeat(32)).parse::<Name>().is_err());
        assert!(format!("é{}", "0".repeat(31)).parse::<Name>().is_err());
    }
}
