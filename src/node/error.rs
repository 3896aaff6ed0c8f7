//! Why the agent could not go on.

use super::store::{Doubt, Problem};
use crate::azure::{self, Kind, ReadError};
use crate::format::report::Cause;
use crate::text::printable;
use crate::{Exit, Explain, Failure, files, settings, stub};

/// Why the agent could not go on. No variant holds a key, a token or a byte of a payload.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The envelope could not be fetched, or is not what the ticket says.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// A file does not give a ticket.
    #[error(transparent)]
    Ticket(#[from] files::NoTicket),
    /// A ticket does not fit in a stub.
    #[error(transparent)]
    Stub(#[from] stub::TooLarge),
    /// A setting cannot be used.
    #[error(transparent)]
    Settings(#[from] settings::Error),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] files::Error),
    /// A program of the system failed.
    #[error("`{program}` failed: {}", printable(.why))]
    Program {
        /// Its name.
        program: &'static str,
        /// What it said.
        why: String,
    },
    /// The state file is not one that this agent can read.
    #[error("the agent's state file is damaged, or a newer agent wrote it")]
    State,
    /// cloud-init did not run on this boot.
    #[error("cloud-init is disabled, or found no datasource, so nothing can apply the payload")]
    NoCloudInit,
    /// cloud-init has not come to its end.
    #[error("cloud-init has not finished its last stage")]
    Unfinished,
    /// The image has not recorded that Ignition is done, so the secrets are still needed.
    #[error("the first-boot flag in /boot is still set, so Ignition will run again")]
    FirstBoot,
    /// The files were filled late, and the reboot that starts their services did not begin.
    #[error("the files are in place, but the machine did not reboot")]
    NoReboot,
    /// The ticket or its payload is not for the guest and the files that this machine has.
    #[error("the payload is for another guest, or for another Ignition config than this machine's")]
    OtherGuest,
    /// cloud-init ran with the payload at hand, and did not take it.
    #[error("cloud-init did not take the payload: {}", printable(.0))]
    NotTaken(String),
    /// The user data has more than one stub, and a machine applies one payload.
    #[error("{}; nothing was applied or deleted", printable(.0))]
    SeveralStubs(String),
    /// The machine shut down before the vault had answered.
    #[error("the payload is in place, but the machine shut down before its secrets were purged")]
    ShutDown,
    /// Restarting cloud-init would apply something else for a second time.
    #[error("the machine has {0} but no stub, and restarting cloud-init would run it twice")]
    WouldRunTwice(&'static str),
    /// Another payload than the given ticket's was applied.
    #[error("this machine has already applied another ticket's payload")]
    AlreadyApplied,
    /// Other machines need a shared seal.
    #[error("the ticket is shared, and other machines need its secrets")]
    Shared,
    /// The ticket does not require an external CA.
    #[error("this machine's stub has no second envelope of certificates")]
    NoCertificatesDue,
    /// The signer has not published the second envelope.
    #[error("this control plane's certificates are not in the vault yet")]
    NoCertificatesYet,
    /// The second envelope is authentic, and must not be used here.
    #[error("this control plane's certificates are refused: {}", printable(.0))]
    WrongCertificates(String),
    /// The work is done but for the deletion.
    #[error("the payload is in place, but its secrets are not deleted: {0}")]
    NotDeleted(azure::Error),
}

impl From<azure::Error> for Error {
    fn from(error: azure::Error) -> Self {
        Self::Read(error.into())
    }
}

impl Error {
    pub(super) fn of_refusal(refusal: Doubt) -> Self {
        match refusal.cause {
            Cause::SeveralStubs => Self::SeveralStubs(refusal.message),
            _ => Self::NotTaken(refusal.message),
        }
    }

    pub(super) fn problem(&self) -> Problem {
        let cause = match self {
            Self::Read(ReadError::Azure(error)) | Self::NotDeleted(error) => cause_of(error),
            Self::Read(ReadError::Envelope(_)) => Cause::Damaged,
            Self::Ticket(_) | Self::Stub(_) | Self::AlreadyApplied | Self::Shared => Cause::Ticket,
            Self::Settings(_) => Cause::Settings,
            Self::File(_) | Self::Program { .. } | Self::State => Cause::System,
            Self::NoCloudInit => Cause::NoCloudInit,
            Self::Unfinished | Self::FirstBoot | Self::NoReboot => Cause::Unfinished,
            Self::OtherGuest => Cause::Ticket,
            Self::NotTaken(_) | Self::WouldRunTwice(_) => Cause::HandOff,
            Self::SeveralStubs(_) => Cause::SeveralStubs,
            Self::ShutDown => Cause::Vault,
            Self::NoCertificatesDue | Self::NoCertificatesYet | Self::WrongCertificates(_) => {
                Cause::Certificates
            }
        };
        Problem { cause, failure: Failure::of(self) }
    }
}

pub(super) fn cause_of(error: &azure::Error) -> Cause {
    match error.kind() {
        Kind::IdentityNotFound | Kind::WrongTenant | Kind::TokenRefused => Cause::Identity,
        _ if error.is_of_login() => Cause::Metadata,
        _ if error.is_gone() => Cause::Gone,
        Kind::Dns => Cause::Dns,
        Kind::Connection | Kind::Proxy | Kind::Timeout | Kind::Garbled => Cause::Network,
        Kind::Untrusted | Kind::Clock | Kind::Misdirected => Cause::Untrusted,
        Kind::NoRole | Kind::NoAccessPolicy | Kind::Forbidden => Cause::Rights,
        Kind::Firewall | Kind::PrivateOnly => Cause::Firewall,
        _ => Cause::Vault,
    }
}

impl Explain for Error {
    fn exit(&self) -> Exit {
        match self {
            Self::Read(error) => error.exit(),
            Self::NotDeleted(error) => error.exit(),
            Self::Ticket(error) => error.exit(),
            Self::Stub(_) | Self::State | Self::NotTaken(_) | Self::SeveralStubs(_) => {
                Exit::BadData
            }
            Self::File(_) | Self::Program { .. } => Exit::System,
            Self::Unfinished | Self::ShutDown | Self::NoCertificatesYet => Exit::TryAgain,
            Self::FirstBoot | Self::NoReboot => Exit::TryAgain,
            Self::WrongCertificates(_) | Self::OtherGuest => Exit::BadData,
            Self::Shared | Self::NoCertificatesDue => Exit::Usage,
            Self::Settings(_)
            | Self::NoCloudInit
            | Self::WouldRunTwice(_)
            | Self::AlreadyApplied => Exit::Setup,
        }
    }

    fn hint(&self) -> Option<String> {
        Some(String::from(match self {
            Self::Read(error) => return error.hint(),
            Self::Ticket(error) => return error.hint(),
            Self::Stub(error) => return error.hint(),
            Self::Settings(error) => return error.hint(),
            Self::File(error) => return error.hint(),
            Self::Program { .. } => "the agent needs systemd, and must run as root",
            Self::State => "install the agent's version that booted this machine, or a later one",
            Self::NoCloudInit => {
                "enable cloud-init and reboot; `bootseal-agent fetch` works without it"
            }
            Self::Unfinished => {
                "see `cloud-init status --long`; the secrets stay, and the next boot goes on"
            }
            Self::FirstBoot => "see `systemctl --failed`; the secrets stay until the flag is gone",
            Self::NoReboot => "reboot it, which starts the payload's services",
            Self::OtherGuest => {
                "seal the config that this machine was made from, or make a new machine"
            }
            Self::NotTaken(_) => "the secrets are kept; `bootseal-agent run` tries again",
            Self::SeveralStubs(_) => {
                "seal the payloads as parts of one, and give its stub to `bootseal-agent run --ticket`"
            }
            Self::ShutDown => "the next boot tries again; `bootseal revoke` does it from elsewhere",
            Self::WouldRunTwice(_) => "put that data in the payload, and give the machine the stub",
            Self::AlreadyApplied => "cloud-init applies user data once; make a new machine",
            Self::Shared => "leave out --delete; `bootseal revoke` ends a shared stub",
            Self::NoCertificatesDue => {
                "the controller adds this command to the payloads that need it"
            }
            Self::NoCertificatesYet => {
                "see the Events of this Machine, and the pods of bootseal's signer"
            }
            Self::WrongCertificates(_) => {
                "kubeadm has not run; compare the AzureMachine's addresses, or delete the Machine"
            }
            Self::NotDeleted(_) => "delete them with `bootseal revoke`, or run this again",
        }))
    }
}
