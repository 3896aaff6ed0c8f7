//! From secrets back to the payload.

use std::io::Read;

use flate2::bufread::GzDecoder;
use ring::aead::{Aad, Nonce};
use zeroize::Zeroizing;

use super::{Claim, Digest, Error, Head, unpack};
use crate::format::payload::Payload;

impl Head {
    /// Parses a head, and checks that it is the one that `claim` asks for.
    pub fn parse_for(claim: &Claim, value: &str) -> Result<Self, Error> {
        let head = Self::parse(value)?;
        let pinned = claim.pin.is_none_or(|pin| pin == head.pin());
        if head.header.name == claim.name && head.mode() == claim.mode() && pinned {
            Ok(head)
        } else {
            Err(Error::Foreign)
        }
    }
}

/// Verifies and decrypts the secrets' values, given head first.
///
/// Nothing is decompressed before the whole envelope is authenticated.
pub fn open(claim: &Claim, chunks: &[impl AsRef<str>]) -> Result<Payload, Error> {
    let (head, rest) = chunks.split_first().ok_or(Error::Missing(0))?;
    let head = Head::parse_for(claim, head.as_ref())?;
    if chunks.len() > head.header.chunks {
        return Err(Error::Surplus(head.header.chunks));
    }

    let mut body = Zeroizing::new(Vec::with_capacity(head.header.ciphertext_size));
    body.extend(&head.ciphertext);
    for (index, digest) in (1..).zip(&head.chunk_digests) {
        let chunk = unpack(index, rest.get(index - 1).ok_or(Error::Missing(index))?.as_ref())?;
        if Digest::of(&[&chunk]) != *digest {
            return Err(Error::Changed(index));
        }
        body.extend(chunk);
    }
    // The other chunks match what the head says of them, so a difference is in the head.
    if body.len() != head.header.ciphertext_size
        || Digest::of(&[&head.header_bytes, &head.nonce, &body]) != head.digest
    {
        return Err(Error::Changed(0));
    }

    let nonce = Nonce::assume_unique_for_key(head.nonce);
    let compressed = (claim.key.cipher())
        .open_in_place(nonce, Aad::from(&head.header_bytes), &mut body)
        .map_err(|_| Error::Unauthentic)?;
    decompress(compressed, head.header.payload_size)
}

fn decompress(compressed: &[u8], size: usize) -> Result<Payload, Error> {
    let mut plain = Zeroizing::new(vec![0; size]);
    let mut gzip = GzDecoder::new(compressed);
    // Reading past the stated size stops a bomb, and makes the decoder check its trailer.
    let exact = gzip.read_exact(&mut plain).is_ok()
        && gzip.read(&mut [0]).is_ok_and(|more| more == 0)
        && gzip.into_inner().is_empty();
    if !exact {
        return Err(Error::Decompression(size));
    }
    Payload::raw(std::mem::take(&mut *plain)).map_err(|_| Error::Decompression(size))
}
