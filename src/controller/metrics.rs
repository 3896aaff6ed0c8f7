//! Prometheus metrics. Labels name policies and outcomes, never a machine or a seal.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::cache::Cache;
use super::lock;

const BUCKETS: [f64; 9] = [0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    Admissions,
    Actions,
    Failures,
}

/// Each counter's name, label, help and the values that are there from the start.
const COUNTERS: [(Counter, &str, &str, &str, &[&str]); 3] = [
    (
        Counter::Admissions,
        "admissions_total",
        "outcome",
        "Bootstrap Secrets reviewed.",
        &["held", "refused", "unchanged"],
    ),
    (
        Counter::Actions,
        "actions_total",
        "action",
        "Changes made.",
        &["seal", "rotate", "release", "revoke", "abandon"],
    ),
    (
        Counter::Failures,
        "failures_total",
        "reason",
        "Attempts that failed.",
        &["AzureError", "KubernetesError"],
    ),
];

#[derive(Default)]
pub struct Metrics {
    pub leading: AtomicBool,
    counts: Mutex<BTreeMap<(Counter, &'static str), u64>>,
    /// The count up to each bucket and in all, and the sum.
    seals: Mutex<([u64; BUCKETS.len()], u64, f64)>,
}

impl Metrics {
    pub fn count(&self, counter: Counter, label: &'static str) {
        *lock(&self.counts).entry((counter, label)).or_default() += 1;
    }

    pub fn sealed_in(&self, time: Duration) {
        let ((buckets, count, sum), seconds) = (&mut *lock(&self.seals), time.as_secs_f64());
        buckets.iter_mut().zip(BUCKETS).for_each(|(n, limit)| *n += u64::from(seconds <= limit));
        *count += 1;
        *sum += seconds;
    }

    pub fn render(&self, cache: &Cache) -> String {
        let mut text = String::new();
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<String>| {
            text += &format!("# HELP bootseal_{name} {help}\n# TYPE bootseal_{name} {kind}\n");
            text.extend(samples.iter().map(|sample| format!("bootseal_{name}{sample}\n")));
        };
        let leading = self.leading.load(Relaxed);
        family(
            "leader",
            "gauge",
            "Whether this replica leads.",
            vec![format!(" {}", u8::from(leading))],
        );

        let mut counts = lock(&self.counts).clone();
        for (counter, name, label, help, known) in COUNTERS {
            known.iter().for_each(|value| _ = counts.entry((counter, value)).or_default());
            let own = counts.iter().filter(|((which, _), _)| *which == counter);
            let samples = own.map(|((_, value), n)| format!("{{{label}=\"{value}\"}} {n}"));
            family(name, "counter", help, samples.collect());
        }

        let (buckets, count, sum) = *lock(&self.seals);
        let limits = BUCKETS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let samples = (limits.zip(buckets.into_iter().chain([count])))
            .map(|(limit, n)| format!("_bucket{{le=\"{limit}\"}} {n}"))
            .chain([format!("_sum {sum}"), format!("_count {count}")]);
        family("seal_seconds", "histogram", "From record to stub.", samples.collect());

        // The leader alone reports these, so that a sum over replicas is right.
        let (mut machines, mut conditions) = (Vec::new(), Vec::new());
        cache.each(|namespace, known| {
            for (name, governor) in known.policies.iter().filter(|_| leading) {
                let Some(status) = &governor.policy.status else { continue };
                let policy = format!("namespace=\"{namespace}\",policy=\"{name}\"");
                let states = [
                    ("held", status.held),
                    ("sealed", status.sealed),
                    ("refused", status.refused),
                    ("exempt", status.exempt),
                    ("unprotected", status.unprotected),
                    ("awaiting_cleanup", status.awaiting_cleanup),
                ];
                machines.extend(states.map(|(s, n)| format!("{{{policy},state=\"{s}\"}} {n}")));
                conditions.extend(status.conditions.iter().map(|condition| {
                    let is_true = u8::from(condition.status == "True");
                    format!("{{{policy},type={:?}}} {is_true}", condition.type_)
                }));
            }
        });
        family("machines", "gauge", "The counts in each policy's status.", machines);
        family("policy_condition", "gauge", "Whether a policy's condition is true.", conditions);
        text
    }
}
