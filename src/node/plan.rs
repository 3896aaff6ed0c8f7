//! The state machine: what is stored and what is seen give the next action. No I/O, and no clock.
//!
//! `docs/machine.md` describes the states.

use std::collections::BTreeSet;

use super::handoff::{Activity, Evidence, Given};
use super::store::{Doubt, End, Removal, Seal, Secrets, State, Task};
use crate::format::report::Cause;

/// Who is asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The stub, from inside the guest, which waits for it.
    Boot,
    /// The agent's unit, or a person.
    Run,
    /// The background unit, which sees a shutdown, a stall, and whatever is left over.
    Watch,
}

/// What the machine shows, apart from the state.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub boot: String,
    /// The seal of the machine's own ticket.
    pub seal: Option<Seal>,
    /// It has a ticket that cannot be read.
    pub has_bad_ticket: bool,
    pub stopping: bool,
    pub activity: Activity,
    pub unit: Unit,
    pub evidence: Evidence,
    /// That of the last boot that a shutdown cut short.
    pub earlier: Option<Evidence>,
    /// The boots with the payload that the guest remembers. It forgets them with its semaphores.
    pub remembered: BTreeSet<String>,
    /// The payload has got as far as its own scripts, on this boot or another.
    pub scripts_started: bool,
    /// What the guest is to get on its next pass.
    pub order: Option<Given>,
    pub has_residue: bool,
    /// This disk retired from the same seal as another instance.
    pub has_predecessor: bool,
    /// The payload, or a copy of it, is in memory.
    pub holds_payload: bool,
    pub scripts: Scripts,
    /// The whole payload is on the disk before anything uses it, so no boot can lose a part.
    pub is_durable: bool,
}

/// The agent's own unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// The image has the binary alone.
    Missing,
    /// It is running, or still to run in this boot.
    #[default]
    Due,
    Ended,
}

/// The payload's scripts in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scripts {
    #[default]
    None,
    /// A background job may read each that is left again.
    InUse,
    Unused,
}

/// What this process knows.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub role: Role,
    /// It was given another ticket than the machine's own.
    pub replacing: bool,
    pub fetch: Fetch,
    pub restarted: bool,
    /// It has tried to delete, and the time for the next try has not come.
    pub tried_removal: bool,
    /// systemd is stopping it.
    pub signalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    NotTried,
    /// The payload is in this process's memory.
    Succeeded,
    Gone,
    Failed,
    /// The watcher has reported its failure, and leaves the next try to a person.
    GivenUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Done,
    Wait,
    Fetch,
    /// Put the payload where the guest takes it.
    Offer,
    /// Run cloud-init's stages again, or reboot an Ignition machine.
    Restart,
    /// Sync, and record that this boot ended in an orderly way. The next one goes on from here.
    Close,
    /// Sync, and record that the machine does without its payload.
    Retire(Retirement),
    /// Leave the guest with the residue, and the memory without the payload.
    Wipe,
    WipeScripts,
    /// Delete the secrets, or decide to keep them.
    Settle,
    /// The guest has forgotten this instance, and would apply its user data anew.
    StartOver,
    Fail(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retirement {
    Finished,
    /// The payload's scripts disabled the guest or removed the stub, so it will get no further.
    Disabled,
    /// The payload has run its scripts, and cannot be fetched again.
    Gone,
    /// A restored disk, or a cleaned guest, whose secret an earlier life deleted.
    Inherited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Fetch,
    NoTicket,
    NoGuest,
    NotTaken,
    Unfinished,
    AlreadyApplied,
}

/// Adds what is seen to the state. Doing so twice changes nothing.
pub fn absorb(state: &mut State, seen: &Seen) {
    if let Some(seal) = &seen.seal {
        adopt(state, seal);
    }
    if state.retired && state.boots.contains_key(&seen.boot) {
        return;
    }
    let evidence = &seen.evidence;
    state.exposed |= evidence.exposed;
    if let (Some(seal), Some(fetched)) = (&mut state.seal, evidence.generation)
        && seal.generation != Some(fetched)
    {
        let earlier = seal.generation.replace(fetched);
        // What an earlier generation asked for is no longer wanted.
        state.unmet.clear();
        if earlier.is_some() && state.boots.keys().any(|boot| *boot != seen.boot) {
            let message = "the seal was updated between two boots, and the modules that had run \
                           with the earlier payload do not run again";
            state.doubt(Doubt::new(Cause::PartSkipped, message));
        }
    }

    let this_boot = (evidence.given == Some(Given::Payload)).then_some(&seen.boot);
    for boot in seen.remembered.iter().chain(this_boot) {
        if !state.boots.contains_key(boot) {
            state.boots.insert(boot.clone(), if seen.is_durable { End::Synced } else { End::Open });
            state.last_error = None;
            if *boot == seen.boot && std::mem::take(&mut state.retired) {
                state.doubts.retain(|doubt| doubt.cause != Cause::RunsAgain);
                (state.secrets, state.removal) = (Secrets::Pending, Removal::Due);
            }
            state.record(match seen.is_durable {
                true => "the payload is on the disk",
                false => "cloud-init took the payload",
            });
        }
    }
    if state.boots.iter().any(|(boot, end)| *end == End::Open && *boot != seen.boot) {
        let message = "a boot with the payload ended without a recorded shutdown, so what it \
                       wrote may be lost";
        state.doubt(Doubt::new(Cause::UncleanEnd, message));
        // That boot may have done any of these since they were stored.
        state.unmet.clear();
    }
    if let Some(earlier) = seen.earlier.as_ref().filter(|_| !state.retired) {
        absorb_work(state, earlier);
        if let Some(what) = earlier.running.as_ref().filter(|_| !earlier.may_shut_down) {
            let message = format!("a shutdown that the payload did not ask for cut short {what}");
            state.doubt(Doubt::new(Cause::Unfinished, message));
        }
    }
    if this_boot.is_some() {
        absorb_work(state, evidence);
    }
}

fn absorb_work(state: &mut State, evidence: &Evidence) {
    state.reached_scripts |= evidence.reached_scripts;
    state.unmet.extend(evidence.expected.iter().cloned());
    state.unmet.retain(|task| !evidence.met.contains(task));
    state.unwanted_accounts.extend(evidence.unwanted_accounts.iter().cloned());
    state.output.clone_from(&evidence.output);
    evidence.doubts.iter().for_each(|doubt| state.doubt(doubt.clone()));
}

/// A retired machine keeps the seal that it applied. Any other takes its ticket's.
fn adopt(state: &mut State, seal: &Seal) {
    match &mut state.seal {
        Some(own) if own.name == seal.name => {
            own.place.clone_from(&seal.place);
            own.generation = own.generation.or(seal.generation);
        }
        Some(_) if state.retired => {}
        _ => {
            state.seal = Some(seal.clone());
            state.unmet.clear();
            if !state.boots.is_empty() {
                let message =
                    "modules had already run with another seal's payload, and do not run again";
                state.doubt(Doubt::new(Cause::PartSkipped, message));
            }
        }
    }
}

/// The doubts about a payload that will get no further than it has.
pub fn last_doubts(state: &State) -> impl Iterator<Item = Doubt> {
    state.unmet.iter().map(|task| match task {
        Task::Script(name) => {
            Doubt::new(Cause::PartSkipped, format!("cloud-init never ran the script {name}"))
        }
        Task::Module(name) => Doubt::new(
            Cause::FileSkipped,
            format!("cloud-init's module {name} did not run, or did not end"),
        ),
    })
}

/// Whether the machine is done with its payload.
///
/// One that could keep no residue, or whose scripts are to run again, has its secrets still. It
/// takes the payload on its next boot.
pub fn has_retired(state: &State, seen: &Seen) -> bool {
    let runs_again = state.doubts.iter().any(|doubt| doubt.cause == Cause::RunsAgain);
    let tries_again = (!seen.has_residue || runs_again && !seen.scripts_started)
        && seen.activity != Activity::Absent
        && !state.doubts.is_empty()
        && state.boots.get(&seen.boot) != Some(&End::Synced);
    state.retired && !tries_again
}

pub fn next(state: &State, seen: &Seen, attempt: Attempt) -> Action {
    // Only the watcher is stopped late enough to see how a boot ends, and only once it is told.
    if seen.stopping && !attempt.signalled {
        return if attempt.role == Role::Watch { Action::Wait } else { Action::Done };
    }
    let is_taken = seen.evidence.given == Some(Given::Payload);
    let is_unsealed = seen.seal.is_none() && !seen.has_bad_ticket && state.boots.is_empty();
    let was_forgotten = seen.remembered.is_empty()
        && seen.activity != Activity::Absent
        && !state.boots.is_empty()
        && !state.boots.contains_key(&seen.boot);
    if was_forgotten && seen.seal.is_some() && !seen.stopping {
        Action::StartOver
    } else if attempt.replacing && (is_taken || has_retired(state, seen)) {
        Action::Fail(Stop::AlreadyApplied)
    } else if has_retired(state, seen) {
        after_retirement(state, seen, attempt)
    } else if is_taken {
        with_payload(state, seen, attempt)
    } else if seen.stopping || is_unsealed && !attempt.replacing {
        Action::Done
    } else {
        without_payload(state, seen, attempt)
    }
}

fn with_payload(state: &State, seen: &Seen, attempt: Attempt) -> Action {
    let is_idle = seen.activity != Activity::Busy;
    match attempt.role {
        Role::Boot => Action::Done,
        _ if seen.stopping && seen.evidence.finished => Action::Retire(Retirement::Finished),
        _ if seen.stopping && state.boots.get(&seen.boot) == Some(&End::Open) => Action::Close,
        _ if seen.stopping => Action::Done,
        Role::Watch if seen.unit == Unit::Due => Action::Wait,
        _ if seen.evidence.finished && is_idle => Action::Retire(Retirement::Finished),
        Role::Run if is_idle => Action::Fail(Stop::Unfinished),
        _ => Action::Wait,
    }
}

fn without_payload(state: &State, seen: &Seen, attempt: Attempt) -> Action {
    let is_offered = seen.order == Some(Given::Payload) && !attempt.replacing;
    let has_ticket = seen.seal.is_some() || attempt.replacing;
    // A payload that removes the guest's folders takes the semaphore with them.
    let has_run = !state.boots.is_empty()
        && (seen.scripts_started || state.reached_scripts && seen.remembered.is_empty());
    let refusal = seen.evidence.refusal.as_ref().map(|refusal| refusal.cause);
    match (attempt.role, seen.activity) {
        (Role::Boot, _) if is_offered || seen.evidence.given.is_some() => return Action::Done,
        (Role::Boot, _) if !has_ticket => return Action::Fail(Stop::NoTicket),
        (Role::Boot, _) => {}
        (_, Activity::Busy) => return Action::Wait,
        (Role::Watch, _) if seen.unit != Unit::Missing || attempt.fetch == Fetch::GivenUp => {
            return Action::Wait;
        }
        (_, activity) if has_run && (activity == Activity::Absent || !has_ticket) => {
            return Action::Retire(Retirement::Disabled);
        }
        _ if !has_ticket => return Action::Fail(Stop::NoTicket),
        (_, Activity::Absent) => return Action::Fail(Stop::NoGuest),
        _ if attempt.restarted => return Action::Fail(Stop::NotTaken),
        // Another pass would see the same stubs, unless a ticket has been given to replace them.
        _ if refusal == Some(Cause::SeveralStubs)
            && attempt.fetch == Fetch::NotTried
            && !attempt.replacing =>
        {
            return Action::Fail(Stop::NotTaken);
        }
        _ if is_offered => return Action::Restart,
        _ => {}
    }
    match attempt.fetch {
        Fetch::NotTried => Action::Fetch,
        Fetch::Succeeded => Action::Offer,
        Fetch::Gone if attempt.replacing => Action::Fail(Stop::Fetch),
        Fetch::Gone if has_run => Action::Retire(Retirement::Gone),
        Fetch::Gone if seen.has_predecessor => Action::Retire(Retirement::Inherited),
        Fetch::Gone | Fetch::Failed | Fetch::GivenUp => Action::Fail(Stop::Fetch),
    }
}

fn after_retirement(state: &State, seen: &Seen, attempt: Attempt) -> Action {
    if !seen.is_durable && (seen.holds_payload || seen.order != Some(Given::Residue)) {
        return Action::Wipe;
    }
    let is_busy = seen.activity == Activity::Busy;
    // This boot went on without payload or residue, before the secret was found to be gone.
    let was_held = attempt.fetch == Fetch::Gone && seen.evidence.given != Some(Given::Residue);
    let is_due = match &state.removal {
        Removal::Due => true,
        Removal::RefusedIn(boot) => attempt.role == Role::Run || *boot != seen.boot,
        Removal::Settled => false,
    };
    // A busy Ignition will run again, and empty the files.
    let may_settle = is_due && !attempt.tried_removal && !(seen.is_durable && is_busy);
    match attempt.role {
        Role::Boot => Action::Done,
        // A deletion that has been failing since an earlier boot must not slow every shutdown.
        _ if seen.stopping && may_settle && state.boots.contains_key(&seen.boot) => Action::Settle,
        _ if seen.stopping => Action::Done,
        Role::Watch if is_busy || seen.unit == Unit::Due => Action::Wait,
        _ if attempt.fetch == Fetch::Gone && is_busy => Action::Wait,
        _ if was_held && !attempt.restarted => Action::Restart,
        _ if seen.scripts == Scripts::Unused => Action::WipeScripts,
        _ if may_settle => Action::Settle,
        Role::Watch if has_leftovers(state, seen) => Action::Wait,
        _ => Action::Done,
    }
}

/// Whether a retired machine has something that the watcher must come back to in this boot.
pub fn has_leftovers(state: &State, seen: &Seen) -> bool {
    state.removal == Removal::Due || seen.scripts != Scripts::None
}
