//! The small custom data that replaces the payload, with the ticket inside.
//!
//! `docs/format.md` is the specification.

use base64::prelude::*;
use zeroize::Zeroizing;

use super::{Guest, Public};
use crate::format::ticket::Ticket;
use crate::{Exit, Explain, Payload};

/// The most custom data that Azure accepts, in bytes.
pub const MAX_STUB: usize = 65_535;

/// Custom data for a VM. It holds the key, so it is wiped on drop and has no `Debug`.
#[derive(Clone)]
pub struct Stub(Zeroizing<String>);

impl Stub {
    /// Wraps a ticket in the parts that make cloud-init fetch its payload. An Ignition stub
    /// shows a part of its config too, so only sealing can make one.
    pub fn new(ticket: &Ticket) -> Result<Self, TooLarge> {
        Public::CloudInit.stub(ticket)
    }

    /// The stub for whichever guest `payload` is for.
    #[cfg_attr(not(feature = "publish"), expect(dead_code, reason = "only sealing has a payload"))]
    pub(crate) fn for_payload(ticket: &Ticket, payload: &Payload) -> Result<Self, TooLarge> {
        Public::of(payload).stub(ticket)
    }

    pub(super) fn from_text(text: Zeroizing<String>) -> Result<Self, TooLarge> {
        if text.len() > MAX_STUB { Err(TooLarge(text.len())) } else { Ok(Self(text)) }
    }

    /// The stub's ASCII text, to be given to Azure as custom data. It contains the key.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The same in base64, as Bicep, ARM templates and Terraform take custom data.
    pub fn expose_base64(&self) -> Zeroizing<String> {
        Zeroizing::new(BASE64_STANDARD.encode(self.expose()))
    }

    /// One form or the other.
    #[cfg(feature = "publish")]
    pub(crate) fn expose_as(&self, base64: bool) -> Zeroizing<String> {
        if base64 { self.expose_base64() } else { self.0.clone() }
    }

    /// Whether `data` is a stub, and not a payload that only mentions one.
    pub fn recognise(data: &[u8]) -> bool {
        Guest::recognise(data).is_some()
    }
}

/// Comments are for whoever reads the source, and would ride along in every stub.
pub(super) fn without_comments(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("# "))
}

/// The stub would not fit in custom data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stub would have {0} bytes, and Azure takes at most 65,535 as custom data")]
pub struct TooLarge(usize);

impl Explain for TooLarge {
    fn exit(&self) -> Exit {
        Exit::BadData
    }

    fn hint(&self) -> Option<String> {
        Some("give the machine only the trust roots that it needs; an Ignition config may need fewer files".into())
    }
}
