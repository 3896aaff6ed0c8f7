//! The bound on what reading one payload may cost. Work counts whether or not it succeeds.

use std::io::Read;

use zeroize::Zeroizing;

use super::problem::Flaw;
use crate::format::payload::MAX_PAYLOAD;

const LIMIT: usize = 64 << 20;
/// Setting up for a gzip member takes as long as decompressing this many bytes.
const MEMBER: usize = 4096;

/// Counts bytes. A step of fixed cost counts as the bytes that take as long.
#[derive(Default)]
pub struct Work(usize);

impl Work {
    pub fn spend(&mut self, bytes: usize) -> Result<(), Flaw> {
        self.0 = self.0.saturating_add(bytes);
        if self.is_over() { Err(Flaw::TooMuchInside) } else { Ok(()) }
    }

    pub fn is_over(&self) -> bool {
        self.0 > LIMIT
    }

    /// As Python does: member after member, with any zeros after each.
    pub fn gunzip(&mut self, mut bytes: &[u8]) -> Result<Zeroizing<Vec<u8>>, Flaw> {
        let mut plain = Zeroizing::new(Vec::new());
        while !bytes.is_empty() {
            self.spend(MEMBER)?;
            let (before, member) = (plain.len(), flate2::bufread::GzDecoder::new(&mut bytes));
            let outcome = member.take((MAX_PAYLOAD + 1 - before) as u64).read_to_end(&mut plain);
            self.spend(plain.len() - before)?;
            outcome.map_err(|_| Flaw::Gzip)?;
            if plain.len() > MAX_PAYLOAD {
                return Err(Flaw::TooLarge);
            }
            bytes = &bytes[bytes.iter().take_while(|&&byte| byte == 0).count()..];
        }
        Ok(plain)
    }
}
