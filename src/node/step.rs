//! What `run` does next, as a pure function of what it sees.

/// Where cloud-init stands in this boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudInit {
    /// It is disabled, or found no datasource.
    Absent,
    /// A stage is running, or still to run.
    Busy,
    /// No stage is running, and the last one never ended.
    Broken,
    Ended,
}

#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub cloud_init: CloudInit,
    /// cloud-init ends its last stage also when a reboot cuts it short.
    pub stopping: bool,
    /// The glue left its receipt in this boot.
    pub taken: bool,
    /// It did in this boot or an earlier one.
    pub has_residue: bool,
    /// This run has already restarted cloud-init.
    pub restarted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The next boot goes on from here.
    Leave,
    Wait,
    /// Fetch, hand over, and restart cloud-init.
    Apply,
    Retire,
    FailNoCloudInit,
    FailUnfinished,
    FailNotTaken,
}

/// The next step of a machine that has a ticket and has not retired.
pub fn next(seen: Seen) -> Step {
    match seen.cloud_init {
        _ if seen.stopping => Step::Leave,
        CloudInit::Busy => Step::Wait,
        // The payload disabled cloud-init and rebooted, so it has got as far as it ever will.
        CloudInit::Absent if seen.has_residue => Step::Retire,
        CloudInit::Absent => Step::FailNoCloudInit,
        CloudInit::Ended if seen.taken => Step::Retire,
        CloudInit::Broken if seen.taken => Step::FailUnfinished,
        _ if seen.restarted => Step::FailNotTaken,
        CloudInit::Ended | CloudInit::Broken => Step::Apply,
    }
}

#[cfg(test)]
mod tests {
    use super::CloudInit::*;
    use super::*;

    fn every_sight() -> impl Iterator<Item = Seen> {
        [Absent, Busy, Broken, Ended].into_iter().flat_map(|cloud_init| {
            (0..16).map(move |bits| Seen {
                cloud_init,
                stopping: bits & 1 != 0,
                taken: bits & 2 != 0,
                has_residue: bits & 6 != 0,
                restarted: bits & 8 != 0,
            })
        })
    }

    #[test]
    fn a_machine_retires_only_when_its_payload_has_got_as_far_as_it_can() {
        for seen in every_sight() {
            let applied = seen.taken && seen.cloud_init == Ended;
            let disabled_by_payload = seen.has_residue && seen.cloud_init == Absent;
            let may = (applied || disabled_by_payload) && !seen.stopping;
            assert_eq!(next(seen) == Step::Retire, may, "{seen:?}");
        }
    }

    #[test]
    fn cloud_init_is_restarted_once_and_never_over_itself_or_a_taken_payload() {
        for seen in every_sight() {
            let idle = matches!(seen.cloud_init, Ended | Broken);
            let may = idle && !seen.taken && !seen.restarted && !seen.stopping;
            assert_eq!(next(seen) == Step::Apply, may, "{seen:?}");
        }
    }
}
