//! The leader's units of work.

use super::view::Link;

/// A namespace, and work in it. A vault's work has no namespace.
pub type Key = (String, Job);

/// No two jobs with the same key run at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    /// A bootstrap Secret and its seals, by the Secret's name.
    Secret(String),
    /// Recording what a policy selects, and testing that its hold and guard are in force.
    Policy(String),
    /// Making and removing the vault of a policy, for one of its clusters.
    Provision { policy: String, cluster: String },
    /// The signer's work on a cluster's CAs, by its name.
    Authority(String),
    /// Testing a vault, by its URL.
    Probe(String),
    /// Checking the roles of a vault's identities, by its URL.
    Access(String),
    /// Deleting what no machine will read from a vault, by its URL.
    Sweep(String),
    /// Reading the console of a machine that has no node.
    Console(Link),
    /// Counting a machine again, in the next `Status`.
    Count(Link),
    /// Writing the status of the namespace's policies.
    Status,
}

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Secret(name) => write!(f, "Secret {name}"),
            Self::Policy(name) => write!(f, "policy {name}"),
            Self::Provision { policy, cluster } => {
                write!(f, "the vault of policy {policy} for cluster {cluster}")
            }
            Self::Authority(cluster) => write!(f, "the CAs of cluster {cluster}"),
            Self::Probe(vault) => write!(f, "the test of {vault}"),
            Self::Access(vault) => write!(f, "the roles on {vault}"),
            Self::Sweep(vault) => write!(f, "the sweep of {vault}"),
            Self::Console(machine) => write!(f, "the console of {machine}"),
            Self::Count(machine) => machine.fmt(f),
            Self::Status => f.write_str("the policies' status"),
        }
    }
}
