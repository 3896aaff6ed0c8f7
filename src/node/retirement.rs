//! The two ways in which a boot with the payload ends well: closed for now, or retired for good.

use super::plan::{self, Retirement};
use super::sight::Sight;
use super::store::End;
use super::{Agent, Error, disk};

impl Agent {
    pub(super) fn close(&self, sight: &mut Sight) -> Result<(), Error> {
        sight.guest.keep_evidence()?;
        let is_in_a_module = sight.seen.evidence.running.is_some();
        self.make_durable(sight, is_in_a_module)?;
        sight.state.record("shut down before cloud-init had finished");
        sight.save()
    }

    /// What the payload wrote must last before the state says that it will.
    fn make_durable(&self, sight: &mut Sight, has_config: bool) -> Result<(), Error> {
        sight.guest.leave_on_disk(&mut sight.state, has_config)?;
        self.host.sync()?;
        sight.state.boots.insert(sight.seen.boot.clone(), End::Synced);
        Ok(())
    }

    pub(super) fn retire(&self, sight: &mut Sight, why: Retirement) -> Result<(), Error> {
        let (guest, state) = (sight.guest.clone(), &mut sight.state);
        if why == Retirement::Inherited {
            let folder = state.name().map(|name| guest.predecessor(name)).transpose()?.flatten();
            folder.map_or(Ok(()), |folder| guest.take_residue_from(&folder))?;
        }
        if matches!(why, Retirement::Inherited | Retirement::Gone) {
            guest.install()?;
            guest.mark(&sight.seen.boot)?;
            if !guest.has_residue() {
                guest.give_up_residue()?;
            }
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
}
