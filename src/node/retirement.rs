//! The two ways in which a boot with the payload ends well: closed for now, or retired for good.

use super::plan::{self, Retirement};
use super::sight::Sight;
use super::store::End;
use super::{Agent, Error, disk};

impl Agent {
    pub(super) fn close(&self, sight: &mut Sight) -> Result<(), Error> {
        sight.guest.cloud_init().map_or(Ok(()), |guest| guest.keep_evidence())?;
        let is_in_a_module = sight.seen.evidence.running.is_some();
        self.make_durable(sight, is_in_a_module)?;
        sight.state.record("shut down before cloud-init had finished");
        sight.save()
    }

    /// What the payload wrote must last before the state says that it will.
    fn make_durable(&self, sight: &mut Sight, has_config: bool) -> Result<(), Error> {
        if let Some(guest) = sight.guest.cloud_init() {
            guest.leave_on_disk(&mut sight.state, has_config)?;
        }
        self.host.sync()?;
        sight.state.boots.insert(sight.seen.boot.clone(), End::Synced);
        Ok(())
    }

    pub(super) fn retire(&self, sight: &mut Sight, why: Retirement) -> Result<(), Error> {
        let (cloud_init, state) = (sight.guest.cloud_init().cloned(), &mut sight.state);
        if let (Some(guest), Retirement::Inherited | Retirement::Gone) = (&cloud_init, why) {
            let inherited = state.name().filter(|_| why == Retirement::Inherited);
            guest.do_without_payload(inherited, &sight.seen.boot)?;
        }
        for doubt in plan::last_doubts(state).collect::<Vec<_>>() {
            state.doubt(doubt);
        }
        for account in std::mem::take(&mut state.unwanted_accounts) {
            if self.host.lock_account(&account)? {
                let what = format!("locked the account {account}, which only the failed boot made");
                tracing::warn!("{what}");
                state.record(what);
            }
        }
        self.make_durable(sight, true)?;

        let what = format!(
            "retired: {}",
            match why {
                Retirement::Finished if cloud_init.is_none() => "Ignition will not run again",
                Retirement::Finished => "cloud-init has finished",
                Retirement::Disabled => "the payload has put an end to cloud-init's work",
                Retirement::Gone => "the payload has run its scripts, and its secret is gone",
                Retirement::Inherited => {
                    "this disk has run the payload before, and its secret is gone; it is not run again"
                }
            }
        );
        match why {
            Retirement::Inherited => tracing::warn!("{what}"),
            _ => tracing::info!("{what}"),
        }
        (sight.state.retired, sight.state.last_error) = (true, None);
        sight.state.record(what);
        sight.save()?;
        Ok(disk::remove(&self.root.memory("problem.json"))?)
    }

    /// Takes the payload's scripts out of memory, but for those that are still in use.
    pub(super) fn wipe_scripts(&self, sight: &mut Sight) -> Result<(), Error> {
        let Some(guest) = sight.guest.cloud_init().cloned() else { return Ok(()) };
        // A background job may have made a unit, or written beside its script, since.
        guest.leave_on_disk(&mut sight.state, true)?;
        sight.save()?;
        guest.wipe_scripts(&*self.host, !sight.state.scripts_on_disk.is_empty())
    }
}
