//! The head secret's bytes. `docs/format.md` has the layout.

use super::{
    Digest, Error, Generation, MAX_CHUNKS, Mode, Name, Pin, SECRET_BYTES, VERSION, unpack,
};
use crate::format::payload::MAX_PAYLOAD;

const MAGIC: &[u8; 8] = b"bootseal";

/// The authenticated description of an envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub mode: Mode,
    pub name: Name,
    pub generation: Generation,
    /// The head counts as one.
    pub chunks: usize,
    pub payload_size: usize,
    pub ciphertext_size: usize,
}

impl Header {
    /// Every size was checked against a limit that fits its field.
    pub fn to_bytes(&self) -> Vec<u8> {
        let name = self.name.as_str().as_bytes();
        let mode = match self.mode {
            Mode::OneMachine => 0,
            Mode::Shared => 1,
        };
        [
            &MAGIC[..],
            &VERSION.to_be_bytes(),
            &[mode, name.len() as u8],
            name,
            &self.generation.0,
            &(self.chunks as u16).to_be_bytes(),
            &(self.payload_size as u32).to_be_bytes(),
            &(self.ciphertext_size as u32).to_be_bytes(),
        ]
        .concat()
    }
}

/// A parsed head secret. Nothing in it is authenticated until the envelope is opened.
#[derive(Clone, Debug)]
pub struct Head {
    pub(super) header: Header,
    /// The header as stored, which is the cipher's associated data.
    pub(super) header_bytes: Vec<u8>,
    pub(super) nonce: [u8; 12],
    pub(super) digest: Digest,
    /// The digests of chunks 1 and up.
    pub(super) chunk_digests: Vec<Digest>,
    pub(super) ciphertext: Vec<u8>,
}

impl Head {
    /// Reads the value of a head secret.
    pub fn parse(value: &str) -> Result<Self, Error> {
        let bytes = unpack(0, value)?;
        let mut rest = Cursor(&bytes);
        if rest.take()? != *MAGIC {
            return Err(Error::Malformed("it does not start as a bootseal head does"));
        }
        let version = u16::from_be_bytes(rest.take()?);
        if version != VERSION {
            return Err(Error::UnknownVersion(version));
        }
        let [mode, name_length] = rest.take()?;
        let header = Header {
            mode: match mode {
                0 => Mode::OneMachine,
                1 => Mode::Shared,
                _ => return Err(Error::Malformed("its mode is unknown")),
            },
            name: str::from_utf8(rest.slice(name_length.into())?)
                .ok()
                .and_then(|name| name.parse().ok())
                .ok_or(Error::Malformed("its name is not a seal's"))?,
            generation: Generation(rest.take()?),
            chunks: u16::from_be_bytes(rest.take()?).into(),
            payload_size: u32::from_be_bytes(rest.take()?) as usize,
            ciphertext_size: u32::from_be_bytes(rest.take()?) as usize,
        };
        if !(1..=MAX_CHUNKS).contains(&header.chunks) {
            return Err(Error::Malformed("its chunk count is not between 1 and 256"));
        }
        if header.payload_size > MAX_PAYLOAD {
            return Err(Error::Malformed("its payload is over the limit of 16 MiB"));
        }
        if header.ciphertext_size > header.chunks * SECRET_BYTES {
            return Err(Error::Malformed("its ciphertext cannot fit its chunks"));
        }
        Ok(Self {
            header_bytes: bytes[..bytes.len() - rest.0.len()].to_vec(),
            nonce: rest.take()?,
            digest: Digest(rest.take()?),
            chunk_digests: (1..header.chunks)
                .map(|_| rest.take().map(Digest))
                .collect::<Result<_, _>>()?,
            ciphertext: rest.0.to_vec(),
            header,
        })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&self.header_bytes[..], &self.nonce, &self.digest.0].concat();
        bytes.extend(self.chunk_digests.iter().flat_map(|digest| digest.0));
        bytes.extend(&self.ciphertext);
        bytes
    }

    /// The use that the envelope was sealed for.
    pub fn mode(&self) -> Mode {
        self.header.mode
    }

    /// The generation, chunk count and digest that the head claims.
    pub fn pin(&self) -> Pin {
        Pin { generation: self.header.generation, chunks: self.header.chunks, digest: self.digest }
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn slice(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..length).ok_or(Error::Malformed("it is cut short"))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut field = [0; N];
        field.copy_from_slice(self.slice(N)?);
        Ok(field)
    }
}
