//! What would have been the custom data.

use zeroize::Zeroizing;

use crate::{Exit, Explain};

/// The largest payload, in bytes.
pub const MAX_PAYLOAD: usize = 16 << 20;

/// Bootstrap data. It is wiped on drop and has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Payload(Zeroizing<Vec<u8>>);

impl Payload {
    /// Takes any bytes as they are, for `bootseal-agent fetch`.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Result<Self, TooLarge> {
        let bytes = Zeroizing::new(bytes.into());
        if bytes.len() > MAX_PAYLOAD { Err(TooLarge) } else { Ok(Self(bytes)) }
    }

    /// The secret bytes.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The payload is over [`MAX_PAYLOAD`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the payload is over the limit of 16 MiB")]
#[non_exhaustive]
pub struct TooLarge;

impl Explain for TooLarge {
    fn exit(&self) -> Exit {
        Exit::BadData
    }

    fn hint(&self) -> Option<String> {
        Some("let the payload download large files instead of holding them".into())
    }
}
