//! This machine's guest, for the steps that every guest has.

use super::cloud_init::CloudInit;
use super::ignition::{self, Ignition};
use super::{Activity, Given, Offer};
use crate::Ticket;
use crate::files;
use crate::node::Error;
use crate::node::disk::Root;
use crate::node::host::Host;
use crate::node::plan::Seen;
use crate::node::store::{State, Store};

#[derive(Clone)]
pub enum Guest {
    CloudInit(CloudInit),
    Ignition(Ignition),
}

impl Guest {
    pub fn find(root: &Root) -> Result<Self, Error> {
        match Ignition::find(root)? {
            Some(ignition) => Ok(Self::Ignition(ignition)),
            None => CloudInit::find(root).map(Self::CloudInit),
        }
    }

    /// For the steps that only cloud-init needs, since it keeps its payload in memory.
    pub fn cloud_init(&self) -> Option<&CloudInit> {
        match self {
            Self::CloudInit(guest) => Some(guest),
            Self::Ignition(_) => None,
        }
    }

    pub fn name(&self) -> &'static str {
        self.cloud_init().map_or("Ignition", |_| "cloud-init")
    }

    pub fn store(&self) -> &Store {
        match self {
            Self::CloudInit(guest) => &guest.store,
            Self::Ignition(guest) => &guest.store,
        }
    }

    pub fn state(&self) -> Result<Option<State>, Error> {
        match self {
            Self::CloudInit(guest) => guest.store.load(),
            Self::Ignition(guest) => guest.state(),
        }
    }

    pub fn ticket(&self) -> Result<Option<Ticket>, Error> {
        match self {
            Self::CloudInit(guest) => guest.ticket(),
            Self::Ignition(guest) => guest.ticket().map(Some),
        }
    }

    /// The units whose jobs [`Self::activity`] needs.
    pub fn units() -> impl Iterator<Item = &'static str> {
        CloudInit::units().chain([ignition::HOLD])
    }

    pub fn activity(&self, jobs: &[String]) -> Activity {
        match self {
            Self::CloudInit(guest) => guest.activity(jobs),
            Self::Ignition(guest) => guest.activity(jobs),
        }
    }

    /// Adds what the guest shows to what the machine does.
    pub fn observe(&self, stored: &State, seen: Seen) -> Result<Seen, Error> {
        match self {
            Self::CloudInit(guest) => guest.observe(stored, seen),
            Self::Ignition(guest) => guest.observe(stored, seen),
        }
    }

    /// Refuses a ticket whose payload must not be applied here.
    pub fn check(&self, ticket: &Ticket) -> Result<(), Error> {
        match self {
            Self::CloudInit(_) if ticket.clear.is_some() => Err(Error::OtherGuest),
            Self::CloudInit(guest) => guest.check_adoptable(),
            Self::Ignition(guest) => guest.check(ticket),
        }
    }

    /// Whether another agent has made a fetch that is under way needless.
    pub fn is_served(&self) -> bool {
        match self {
            Self::CloudInit(guest) => {
                guest.evidence().is_ok_and(|evidence| evidence.given == Some(Given::Payload))
                    || guest.order().ok() == Some(Some(Given::Residue))
            }
            Self::Ignition(guest) => guest.has_filled(),
        }
    }

    pub fn offer(&self, host: &dyn Host, state: &State, offer: Offer) -> Result<(), Error> {
        match self {
            Self::CloudInit(guest) => guest.offer(host, state, offer),
            Self::Ignition(guest) => guest.offer(host, offer),
        }
    }

    /// What [`Self::restart`] does, as it begins and as the timeline has it.
    pub fn restart_words(&self) -> [&'static str; 2] {
        match self {
            Self::CloudInit(_) => ["restarting cloud-init", "restarted cloud-init"],
            Self::Ignition(_) => ["rebooting, to start the payload's services", "rebooted"],
        }
    }

    /// Has a payload take effect that came after the boot had gone on without it.
    pub fn restart(&self, host: &dyn Host) -> Result<(), Error> {
        match self {
            Self::CloudInit(guest) => guest.restart(host),
            // Starting `multi-user.target` again would repeat finished services, and miss timers.
            Self::Ignition(_) => host.reboot(),
        }
    }

    /// Takes the payload out of memory, where only cloud-init keeps one.
    pub fn wipe(&self, state: &State, boot: &str) -> Result<(), Error> {
        self.cloud_init().map_or(Ok(()), |guest| guest.wipe(state, boot))
    }

    /// Why the secrets cannot go yet, though the guest has its payload.
    pub fn unfinished(&self) -> Error {
        self.cloud_init().map_or(Error::FirstBoot, |_| Error::Unfinished)
    }

    /// Where someone finds out what went wrong with the payload.
    pub fn logs(&self, state: &State) -> String {
        let journal = || "the journal: `journalctl -u 'bootseal-*' -u '*ignition*'`".into();
        self.cloud_init().map_or_else(journal, |_| CloudInit::logs(state))
    }
}

/// Says why there is no payload, to the stub and to cloud-init's hand-off.
pub fn leave_cause(root: &Root, cause: &str) -> Result<(), Error> {
    Ok(files::write(&root.memory("cause"), crate::text::printable(cause))?)
}
