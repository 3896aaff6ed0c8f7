//! The one boundary to a *guest*: the program that applies bootstrap data on a machine.
//!
//! Sealing is [`Guest::detect`], then [`Guest::prepare`], then [`Public::stub`] once the sealed
//! part has a ticket. [`Guest::recognise`] tells the result from a payload.

#[cfg(feature = "terraform")]
mod canonical;
pub(crate) mod cloud_init;
#[cfg(feature = "publish")]
mod credentials;
#[cfg(feature = "publish")]
mod destinations;
#[cfg(feature = "publish")]
mod findings;
#[cfg(feature = "publish")]
mod format;
#[cfg(feature = "publish")]
mod input;
#[cfg(feature = "publish")]
mod inspect;
#[cfg(feature = "publish")]
mod problem;
pub mod stub;
#[cfg(feature = "publish")]
mod tokens;
#[cfg(feature = "publish")]
mod work;

#[cfg(feature = "terraform")]
pub(crate) use self::{canonical::canonical, input::unbase64};
#[cfg(feature = "publish")]
pub use self::{
    credentials::Credential,
    format::Format,
    inspect::{Inspection, inspect},
    problem::Problem,
};
use crate::format::ticket::Ticket;
use stub::{Stub, TooLarge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guest {
    CloudInit,
}

/// The part of a payload that stays in the clear, in its stub.
enum Public {
    /// Nothing: all of it is sealed.
    CloudInit,
}

/// A payload, split for its guest.
#[cfg(feature = "publish")]
struct Prepared {
    format: Format,
    #[expect(dead_code, reason = "cloud-init's is empty, so `Stub::new` needs only a ticket")]
    public: Public,
    sealed: crate::format::payload::Payload,
    findings: findings::Findings,
}

impl Guest {
    /// Whom `data` is written for; or else what it is, and why that is refused.
    ///
    /// Data that nobody claims is cloud-init's, whose reader says best what is wrong with it.
    #[cfg(feature = "publish")]
    fn detect(data: &[u8]) -> Result<Self, (Format, problem::Flaw)> {
        use cloud_init::header::{announced, is_mime};
        // JSON that holds a stub mentions MIME too.
        if announced(data).is_some() || is_mime(data) && !data.trim_ascii_start().starts_with(b"{")
        {
            return Ok(Self::CloudInit);
        }
        let format = format::foreign(data);
        format.refusal().map_or(Ok(Self::CloudInit), |flaw| Err((format, flaw)))
    }

    /// Reads a payload as this guest will.
    #[cfg(feature = "publish")]
    fn prepare(self, input: input::Input) -> Prepared {
        let mut findings = findings::Findings::default();
        let (format, public) = match self {
            Self::CloudInit => {
                (cloud_init::parts::read(input.text(), &mut findings), Public::CloudInit)
            }
        };
        Prepared { format, public, sealed: input.into_payload(), findings }
    }

    /// Whose stub `data` is, if it is one.
    fn recognise(data: &[u8]) -> Option<Self> {
        cloud_init::stub::recognise(data).then_some(Self::CloudInit)
    }
}

impl Public {
    fn stub(&self, ticket: &Ticket) -> Result<Stub, TooLarge> {
        Stub::from_text(match self {
            Self::CloudInit => cloud_init::stub::write(ticket),
        })
    }
}
