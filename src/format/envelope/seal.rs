//! From a payload to secrets.

use std::io::Write;

use base64::prelude::*;
use flate2::{Compression, write::GzEncoder};
use ring::aead::{Aad, Nonce};

use super::head::{Head, Header};
use super::{Digest, Error, Generation, Key, MAX_CHUNKS, Mode, Name, Pin, SECRET_BYTES, random};
use crate::format::payload::Payload;

const TAG_BYTES: usize = 16;
const NONCE_BYTES: usize = 12;
const DIGEST_BYTES: usize = 32;

/// A sealed payload, ready to be stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Envelope {
    /// What a one-machine ticket pins.
    pub pin: Pin,
    /// The secrets' values, head first.
    pub chunks: Vec<String>,
}

/// Compresses and encrypts `payload` as a new generation of `name`.
pub fn seal(payload: &Payload, name: &Name, key: &Key, mode: Mode) -> Result<Envelope, Error> {
    let mut body = compress(payload.expose());
    let mut header = Header {
        mode,
        name: name.clone(),
        generation: Generation(random()),
        chunks: 1,
        payload_size: payload.len(),
        ciphertext_size: body.len() + TAG_BYTES,
    };

    let fixed = header.to_bytes().len() + NONCE_BYTES + DIGEST_BYTES;
    let room_in_head = |chunks: usize| match mode {
        Mode::OneMachine => SECRET_BYTES - fixed - (chunks - 1) * DIGEST_BYTES,
        // A secret's old versions cannot be deleted, so they must hold no ciphertext.
        Mode::Shared => 0,
    };
    header.chunks = (1..=MAX_CHUNKS)
        .find(|&n| room_in_head(n) + (n - 1) * SECRET_BYTES >= header.ciphertext_size)
        .ok_or(Error::TooManyChunks(body.len()))?;

    let (header_bytes, nonce) = (header.to_bytes(), random::<NONCE_BYTES>());
    key.cipher()
        .seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(&header_bytes),
            &mut *body,
        )
        .expect("a payload is far below GCM's limit");

    let (first, rest) = body.split_at(room_in_head(header.chunks).min(body.len()));
    let head = Head {
        digest: Digest::of(&[&header_bytes, &nonce, &body]),
        chunk_digests: rest.chunks(SECRET_BYTES).map(|chunk| Digest::of(&[chunk])).collect(),
        ciphertext: first.to_vec(),
        header,
        header_bytes,
        nonce,
    };
    let head_bytes = head.to_bytes();
    let chunks = std::iter::once(&head_bytes[..]).chain(rest.chunks(SECRET_BYTES));
    Ok(Envelope { pin: head.pin(), chunks: chunks.map(|c| BASE64_STANDARD.encode(c)).collect() })
}

fn compress(plain: &[u8]) -> zeroize::Zeroizing<Vec<u8>> {
    // Room for the worst case, so that growing leaves no copy behind.
    let buffer = Vec::with_capacity(plain.len() + plain.len() / 512 + 128);
    let mut gzip = GzEncoder::new(buffer, Compression::default());
    gzip.write_all(plain).and_then(|()| gzip.finish()).expect("memory accepts writes").into()
}
