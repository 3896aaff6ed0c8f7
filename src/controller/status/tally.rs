//! Each policy's counts, kept up to date one machine at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::standing::{Standing, not_joined, standing};
use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::boots_again;
use crate::controller::policy::ActivePolicy;
use crate::controller::view::{Given, Link, Machine};

/// What one machine adds to one policy.
#[derive(Clone, Debug, PartialEq)]
enum Entry {
    Machine(Standing),
    NotJoined,
    RotationFailing,
    AwaitingCleanup,
    /// With the standing that ranks it.
    Finding(Standing, Note),
}

#[derive(Debug, Default)]
pub struct Counts {
    machines: BTreeMap<Standing, u32>,
    pub not_joined: u32,
    pub rotation_failing: u32,
    pub awaiting_cleanup: u32,
    /// The most urgent first.
    pub findings: BTreeMap<(Standing, Link), Note>,
    by_reason: BTreeSet<(Reason, Standing, Link)>,
}

impl Counts {
    pub fn of(&self, standing: Standing) -> u32 {
        self.machines.get(&standing).copied().unwrap_or(0)
    }

    pub fn first(&self, reason: Reason) -> Option<&Note> {
        let found = self.by_reason.range((reason, Standing::Refused, Link::default())..).next();
        let (_, standing, link) = found.filter(|found| found.0 == reason)?;
        self.findings.get(&(*standing, link.clone()))
    }

    fn set(&mut self, link: &Link, entry: &Entry, is_present: bool) {
        let count = match entry {
            Entry::Machine(standing) => self.machines.entry(*standing).or_default(),
            Entry::NotJoined => &mut self.not_joined,
            Entry::RotationFailing => &mut self.rotation_failing,
            Entry::AwaitingCleanup => &mut self.awaiting_cleanup,
            Entry::Finding(standing, note) if is_present => {
                self.by_reason.insert((note.reason, *standing, link.clone()));
                return drop(self.findings.insert((*standing, link.clone()), note.clone()));
            }
            Entry::Finding(standing, note) => {
                self.by_reason.remove(&(note.reason, *standing, link.clone()));
                return drop(self.findings.remove(&(*standing, link.clone())));
            }
        };
        *count = if is_present { *count + 1 } else { *count - 1 };
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    /// The machines to count again.
    pub changed: BTreeSet<Link>,
    /// The last failure for each Secret, by its name.
    pub failures: BTreeMap<String, Note>,
    pub policies: BTreeMap<String, Counts>,
    entries: BTreeMap<Link, Vec<(String, Entry)>>,
    /// Machines that lack a node: how many they have, and when they are overdue.
    joining: BTreeMap<Link, (usize, Instant)>,
    deadlines: BTreeSet<(Instant, Link)>,
}

impl Tally {
    /// Counts the next machine that has changed or become overdue; `None` if there is none. Gives
    /// its note if it has just been found not to have joined.
    pub fn count_next(
        &mut self,
        known: &Namespace,
        join_timeout: Duration,
    ) -> Option<Option<(Link, Note)>> {
        let is_due = self.deadlines.first().is_some_and(|(at, _)| *at <= Instant::now());
        let link = if is_due { self.deadlines.pop_first()?.1 } else { self.changed.pop_first()? };
        let machine = known.machines.get(&link);
        let overdue = self.overdue(known, &link, join_timeout);

        let mut new = Vec::new();
        for (name, policy) in &known.policies {
            let entries = machine.and_then(|m| self.entries_of(known, policy, m, overdue.as_ref()));
            new.extend(entries.into_iter().flatten().map(|entry| (name.clone(), entry)));
        }
        if machine.is_none_or(|machine| machine.deleting || !boots_again(known, machine)) {
            let seals = known.seals_of(&link);
            new.extend(seals.map(|seal| (seal.spec.policy_name.clone(), Entry::AwaitingCleanup)));
        }

        let old = self.entries.remove(&link).unwrap_or_default();
        for (entries, is_present) in [(&old, false), (&new, true)] {
            for (policy, entry) in entries {
                self.policies.entry(policy.clone()).or_default().set(&link, entry, is_present);
            }
        }
        let is_named = |all: &[(String, Entry)]| all.iter().any(|(_, e)| *e == Entry::NotJoined);
        let news = overdue.filter(|_| is_named(&new) && !is_named(&old));
        if !new.is_empty() {
            self.entries.insert(link.clone(), new);
        }
        Some(news.map(|note| (link, note)))
    }

    fn entries_of(
        &self,
        known: &Namespace,
        policy: &ActivePolicy,
        machine: &Machine,
        overdue: Option<&Note>,
    ) -> Option<Vec<Entry>> {
        if !policy.selects_cluster(known, &machine.cluster) {
            return None;
        }
        let (standing, note) = standing(known, policy, machine)?;
        let reason = note.as_ref().map(|note| note.reason);
        // A machine that is held for want of a policy shows in those that its cluster has left.
        if !policy.selects(known, machine) && reason != Some(Reason::PolicyMissing) {
            return None;
        }
        let overdue = overdue.filter(|_| !policy.is_dry_run());
        let failure = known.secret_of(machine).and_then(|s| self.failures.get(&s.name));
        // A Secret that cannot be read must not keep the whole status from being written.
        let is_unreadable = standing == Standing::Unread && failure.is_some();
        let standing = if is_unreadable { Standing::Held } else { standing };
        let is_dead = reason == Some(Reason::StubDead);
        let urgent = failure.or(note.as_ref().filter(|_| is_dead));
        let urgent = urgent.or(overdue.filter(|_| standing != Standing::Refused));
        let finding = match urgent {
            Some(note) => Some(Entry::Finding(standing.min(Standing::Held), note.clone())),
            None => note.map(|note| Entry::Finding(standing, note)),
        };
        let is_failing = machine.pool && standing == Standing::Sealed && failure.is_some();
        let entries = [
            Some(Entry::Machine(standing)),
            overdue.map(|_| Entry::NotJoined),
            finding,
            (is_failing || is_dead).then_some(Entry::RotationFailing),
        ];
        Some(entries.into_iter().flatten().collect())
    }

    /// Runs a machine's clock from when it has bootstrap data, and again after each new node.
    fn overdue(&mut self, known: &Namespace, link: &Link, timeout: Duration) -> Option<Note> {
        let before = self.joining.remove(link);
        before.inspect(|(_, at)| _ = self.deadlines.remove(&(*at, link.clone())));
        let machine = known.machines.get(link).filter(|m| m.nodes < m.replicas && !m.deleting)?;
        let secret = known.bootstraps.get(&known.secret_of(machine)?.name)?;
        if secret.given == Given::Nothing || machine.paused || known.is_paused(&machine.cluster) {
            return None;
        }
        let now = Instant::now();
        let at = match before {
            Some((nodes, at)) if nodes >= machine.nodes => at,
            None if was_named(known, machine) => now,
            _ => now + timeout,
        };
        self.joining.insert(link.clone(), (machine.nodes, at));
        if at > now {
            self.deadlines.insert((at, link.clone()));
        }
        (at <= now).then(|| not_joined(machine, secret))
    }
}

/// What an earlier leader found still holds.
fn was_named(known: &Namespace, machine: &Machine) -> bool {
    let (name, reason) = (machine.link.to_string(), Reason::NotJoined.to_string());
    let policies = known.policies.values().filter(|policy| policy.may_select(&machine.cluster));
    let mut findings = policies.flat_map(|p| &p.object.status).flat_map(|s| &s.findings);
    findings.any(|finding| finding.machine == name && finding.reason == reason)
}
