//! A payload's file as it was saved, and the encodings that can be wrapped round its text.

use zeroize::Zeroizing;

use super::problem::{Flaw, Problem};
use super::work::Work;
use crate::format::payload::{MAX_PAYLOAD, Payload};

/// A payload with its editor's encoding undone.
pub struct Input {
    payload: Payload,
    /// What the payload decompresses to, if it is gzip.
    unpacked: Option<Zeroizing<Vec<u8>>>,
}

impl Input {
    pub fn read(bytes: &[u8]) -> Result<Self, Flaw> {
        if bytes.len() > MAX_PAYLOAD {
            return Err(Flaw::TooLarge);
        }
        let unpacked =
            bytes.starts_with(GZIP).then(|| Work::default().gunzip(bytes)).transpose()?;
        let (payload, unpacked) = match clean(unpacked.as_ref().map_or(bytes, |inner| inner)) {
            Some(cleaned) => (Payload::raw(cleaned.as_bytes()), None),
            None => (Payload::raw(bytes), unpacked),
        };
        Ok(Self { payload: payload.map_err(|_| Flaw::TooLarge)?, unpacked })
    }

    /// What the guest will read.
    pub fn text(&self) -> &[u8] {
        self.unpacked.as_ref().map_or(self.payload.expose(), |inner| inner)
    }

    pub fn into_payload(self) -> Payload {
        self.payload
    }
}

/// Undoes a byte order mark, UTF-16 and CRLF; `None` if there is nothing to undo.
///
/// Mixed line ends are left alone: they are a MIME message's, or data within a script.
fn clean(saved: &[u8]) -> Option<Zeroizing<String>> {
    let marked = encoding_rs::Encoding::for_bom(saved).is_some();
    let (text, _, lossy) = encoding_rs::UTF_8.decode(saved);
    let line_ends = text.matches('\n').count();
    if lossy {
        None
    } else if line_ends > 0 && text.matches("\r\n").count() == line_ends {
        Some(text.replace("\r\n", "\n").into())
    } else {
        marked.then(|| text.into_owned().into())
    }
}

pub const GZIP: &[u8] = &[0x1f, 0x8b];

/// Base64 as people paste it: wrapped, and perhaps without padding.
pub fn unbase64(text: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    use base64::prelude::*;
    let mut digits = Zeroizing::new(Vec::with_capacity(text.len()));
    for piece in text.split(|b| b.is_ascii_whitespace() || *b == b'=') {
        digits.extend_from_slice(piece);
    }
    BASE64_STANDARD_NO_PAD.decode(&*digits).ok().map(Zeroizing::new)
}

pub fn utf8(data: &[u8]) -> Result<&str, Problem> {
    str::from_utf8(data).map_err(|error| Flaw::NotUtf8.at(line_at(data, error.valid_up_to())))
}

/// The 1-based line that holds byte `offset`.
pub fn line_at(data: &[u8], offset: usize) -> usize {
    1 + data.iter().take(offset).filter(|&&b| b == b'\n').count()
}
