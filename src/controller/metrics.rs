//! Prometheus metrics. Labels name policies and outcomes, never a machine or a seal.

use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::metrics::{gauge::Gauge, histogram::Histogram};
use prometheus_client::registry::Registry;

use super::cache::Cache;
use super::note::Reason;
use super::status::authority::expiries;
use crate::text::words;

words! {
    /// What the webhook did with a bootstrap Secret.
    pub enum Admission {
        Held = "held",
        Refused = "refused",
        Unchanged = "unchanged",
    }
}

words! {
    /// A change that the leader made.
    pub enum Action {
        Seal = "seal",
        Rotate = "rotate",
        Release = "release",
        Revoke = "revoke",
        Abandon = "abandon",
        Issue = "issue",
        Certify = "certify",
    }
}

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;

pub struct Metrics {
    pub leader: Gauge,
    pub seal_seconds: Histogram,
    pub admission_seconds: Histogram,
    admissions: Counters,
    actions: Counters,
    failures: Counters,
}

/// The counters that are there from the start, at 0.
fn counters(label: &'static str, values: &[impl ToString]) -> Counters {
    let family = Counters::default();
    values.iter().for_each(|value| drop(family.get_or_create(&vec![(label, value.to_string())])));
    family
}

impl Metrics {
    pub fn new() -> Self {
        use Action::{Abandon, Release, Revoke, Rotate, Seal};
        use Admission::{Held, Refused, Unchanged};
        Self {
            leader: Gauge::default(),
            seal_seconds: Histogram::new([0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0]),
            admission_seconds: Histogram::new([0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 5.0]),
            admissions: counters("outcome", &[Held, Refused, Unchanged]),
            actions: counters("action", &[Seal, Rotate, Release, Revoke, Abandon]),
            failures: counters("reason", &[Reason::AzureError, Reason::KubernetesError]),
        }
    }

    pub fn admitted(&self, outcome: Admission) {
        self.admissions.get_or_create(&vec![("outcome", outcome.to_string())]).inc();
    }

    pub fn acted(&self, action: Action) {
        self.actions.get_or_create(&vec![("action", action.to_string())]).inc();
    }

    pub fn failed(&self, reason: Reason) {
        self.failures.get_or_create(&vec![("reason", reason.to_string())]).inc();
    }

    /// The signer does not repeat what the controller says of policies.
    pub fn render(&self, cache: &Cache, is_signer: bool) -> String {
        let [machines, conditions, expiry] = [(); 3].map(|()| Family::<Labels, Gauge>::default());
        // The leader alone reports these, so that a sum over replicas is right.
        cache.each(|namespace, known| {
            if is_signer || self.leader.get() != 1 {
                return;
            }
            for cluster in known.authorities.keys() {
                for (what, at) in expiries(known, cluster) {
                    let labels = vec![
                        ("namespace", namespace.into()),
                        ("cluster", cluster.clone()),
                        ("certificate", what),
                    ];
                    expiry.get_or_create(&labels).set(at);
                }
            }
            for (name, policy) in &known.policies {
                let Some(status) = &policy.object.status else { continue };
                let labels = |label, value: &str| {
                    let policy = [("namespace", namespace), ("policy", name), (label, value)];
                    policy.map(|(label, value)| (label, value.to_owned())).to_vec()
                };
                for (state, count) in [
                    ("held", status.held),
                    ("sealed", status.sealed),
                    ("refused", status.refused),
                    ("exempt", status.exempt),
                    ("unprotected", status.unprotected),
                    ("not_joined", status.not_joined),
                    ("awaiting_cleanup", status.awaiting_cleanup),
                ] {
                    machines.get_or_create(&labels("state", state)).set(count.into());
                }
                for condition in &status.conditions {
                    let is_true = condition.status == "True";
                    conditions.get_or_create(&labels("type", &condition.type_)).set(is_true.into());
                }
            }
        });

        let mut all = Registry::with_prefix("bootseal");
        all.register("leader", "Whether this replica leads", self.leader.clone());
        all.register("admissions", "Bootstrap Secrets reviewed", self.admissions.clone());
        all.register("actions", "Changes made", self.actions.clone());
        all.register("failures", "Attempts that failed", self.failures.clone());
        all.register("seal_seconds", "From record to stub", self.seal_seconds.clone());
        all.register("admission_seconds", "From review to answer", self.admission_seconds.clone());
        all.register("machines", "The counts in each policy's status", machines);
        all.register("policy_condition", "Whether a policy's condition is true", conditions);
        all.register("certificate_expiry_seconds", "When it ends, since 1970", expiry);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &all)
            .expect("a String takes any text");
        text
    }
}
