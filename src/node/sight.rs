//! One look at the machine. Every command decides from this, and it changes nothing.

use super::handoff::{Activity, Guest};
use super::host::{SHUTDOWN, UNIT};
use super::plan::{self, Seen, Unit};
use super::store::{Problem, Seal, State};
use super::{Agent, Error, disk};
use crate::Ticket;
use crate::settings::Settings;

/// How much of the machine to ask about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// For a caller that is inside the guest, or only reports. It takes the guest to be at work,
    /// and so starts no process.
    Files,
    Whole,
}

pub struct Sight {
    pub guest: Guest,
    /// With all that is seen added to it.
    pub state: State,
    /// As it is on the disk.
    stored: State,
    /// It is of version 1.
    pub needs_migration: bool,
    pub seen: Seen,
    pub ticket: Result<Option<Ticket>, Error>,
    /// What the agent is waiting for in this boot, or has failed on.
    pub problem: Option<Problem>,
}

impl Agent {
    pub(super) fn look(&self, depth: Depth) -> Result<Sight, Error> {
        let guest = Guest::find(&self.root)?;
        let boot = disk::text(&self.root.at("/proc/sys/kernel/random/boot_id"))?;
        let (activity, unit, stopping) = match depth {
            Depth::Files => (Activity::Busy, Unit::Due, false),
            Depth::Whole => {
                let units: Vec<_> = Guest::units().chain([UNIT, SHUTDOWN]).collect();
                let jobs = self.host.jobs(&units)?;
                (guest.activity(&jobs), self.unit(&jobs), jobs.iter().any(|job| job == SHUTDOWN))
            }
        };
        let current = guest.state()?;
        let of_v1 = match guest.cloud_init() {
            Some(guest) if current.is_none() => guest.v1_state(&boot)?,
            _ => None,
        };
        let needs_migration = of_v1.is_some();
        let stored = current.or(of_v1).unwrap_or_default();
        let ticket = guest.ticket();
        let seal = ticket.as_ref().ok().and_then(Option::as_ref).map(Seal::of);
        let has_bad_ticket = ticket.is_err();
        let seen = Seen { boot, seal, has_bad_ticket, stopping, activity, unit, ..Seen::default() };
        let seen = guest.observe(&stored, seen)?;
        let mut state = stored.clone();
        plan::absorb(&mut state, &seen);
        let problem = disk::json(&self.root.memory("problem.json"))?;
        Ok(Sight { guest, state, stored, needs_migration, seen, ticket, problem })
    }

    fn unit(&self, jobs: &[String]) -> Unit {
        let wanted = |folder| self.root.at(folder).join("systemd/system/multi-user.target.wants");
        if jobs.iter().any(|job| job == UNIT) {
            Unit::Due
        } else if ["/etc", "/usr/lib", "/lib"].iter().any(|f| wanted(f).join(UNIT).exists()) {
            Unit::Ended
        } else {
            Unit::Missing
        }
    }
}

impl Sight {
    /// Writes the state, if it has changed. The caller holds the lock.
    pub fn save(&mut self) -> Result<(), Error> {
        if self.state != self.stored {
            self.guest.store().save(&self.state)?;
            self.stored = self.state.clone();
        }
        Ok(())
    }

    /// The settings for the seal that the state has.
    pub fn settings(&self, agent: &Agent) -> Result<Settings, Error> {
        let ticket = self.state.seal.as_ref().and_then(Seal::keyless_ticket);
        agent.settings(&ticket.map(|ticket| ticket.node).unwrap_or_default())
    }
}
