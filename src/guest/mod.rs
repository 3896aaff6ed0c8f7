//! The one boundary to a *guest*: the program that applies bootstrap data on a machine.
//!
//! Sealing is [`Guest::detect`], then [`Guest::prepare`], then [`Public::stub`] once the payload
//! has a ticket. [`Guest::recognise`] tells the result from a payload.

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
mod ignition;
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
use crate::format::fill::{Clear, Fill};
use crate::format::payload::Payload;
use crate::format::ticket::Ticket;
use stub::{Stub, TooLarge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guest {
    CloudInit,
    Ignition,
}

/// The part of a payload that stays in the clear, in its stub.
enum Public {
    /// Nothing: all of it is sealed.
    CloudInit,
    Ignition(Clear),
}

/// A payload, as its guest needs it sealed.
#[cfg(feature = "publish")]
struct Prepared {
    format: Format,
    sealed: Payload,
    findings: findings::Findings,
}

impl Guest {
    /// Whom `data` is written for; or else what it is, and why that is refused.
    ///
    /// Data that nobody claims is cloud-init's, whose reader says best what is wrong with it.
    #[cfg(feature = "publish")]
    fn detect(data: &[u8]) -> Result<Self, (Format, problem::Flaw)> {
        use cloud_init::header::{announced, is_mime};
        if Fill::read(data).is_some() {
            return Err((Format::Unknown, problem::Flaw::Split));
        }
        // JSON that holds a stub mentions MIME too.
        if announced(data).is_some() || is_mime(data) && !data.trim_ascii_start().starts_with(b"{")
        {
            return Ok(Self::CloudInit);
        }
        match format::foreign(data) {
            Format::Ignition => Ok(Self::Ignition),
            format => format.refusal().map_or(Ok(Self::CloudInit), |flaw| Err((format, flaw))),
        }
    }

    /// Reads a payload as this guest will.
    #[cfg(feature = "publish")]
    fn prepare(self, input: input::Input) -> Prepared {
        let mut findings = findings::Findings::default();
        let (format, split) = match self {
            Self::CloudInit => (cloud_init::parts::read(input.text(), &mut findings), None),
            Self::Ignition => {
                let split = ignition::split::split(input.text(), &mut findings);
                (Format::Ignition, split.map_err(|problem| findings.refuse(problem)).ok())
            }
        };
        if self == Self::Ignition && split.is_none() {
            ignition::fallback_scan::search(input.text(), &mut findings.scanner);
        }
        Prepared { format, sealed: split.unwrap_or_else(|| input.into_payload()), findings }
    }

    /// Whose stub `data` is, if it is one.
    fn recognise(data: &[u8]) -> Option<Self> {
        let is_ignitions = || ignition::stub::recognise(data).then_some(Self::Ignition);
        cloud_init::stub::recognise(data).then_some(Self::CloudInit).or_else(is_ignitions)
    }
}

impl Public {
    fn of(payload: &Payload) -> Self {
        Fill::read(payload.expose()).map_or(Self::CloudInit, |fill| Self::Ignition(fill.clear))
    }

    fn stub(&self, ticket: &Ticket) -> Result<Stub, TooLarge> {
        Stub::from_text(match self {
            Self::CloudInit => cloud_init::stub::write(ticket),
            Self::Ignition(clear) => ignition::stub::write(clear, ticket),
        })
    }
}
