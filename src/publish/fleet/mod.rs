//! Who has booted, who has failed and why, from the line that the agent prints on each console.
//!
//! Boot diagnostics need no right on a machine, and work while its vault or identity does not.

mod console;
mod machines;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::{self, StreamExt};
use uuid::Uuid;

pub use self::machines::Selection;
pub use self::verdict::{Currency, MachineStatus, Summary, Verdict};

use self::console::{Console, Consoles};
use self::machines::Machine;
use super::provision::only_subscription;
use super::revoke::Found;
use super::{Error, Progress, Publisher};
use crate::azure::arm::ResourceManager;
use crate::azure::budget::Budget;
use crate::azure::caller::PARALLEL;
use crate::azure::{Kind, Network, TokenCredential};
use crate::envelope::Prefix;
use crate::net::retry::Side;

/// The vault may be what is broken, and must not hold up the answer.
const VAULT_DEADLINE: Duration = Duration::from_secs(3);

/// A client for the consoles of machines. Keep it between looks: later ones cost fewer requests.
///
/// ```
/// # use bootseal::{emulator::*, publish::*};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let azure = Emulator::in_memory(Config::default());
/// # let line = "bootseal: v1 seal=- generation=- state=failed secrets=pending cause=rights\n";
/// # azure.put_compute("virtualMachines/web-1", serde_json::json!({"console": line}));
/// let fleet = Fleet::new(&azure.network(0), azure.credential("operator"))?;
/// let machines = fleet.status(&Selection::group(SUBSCRIPTION.parse()?, RESOURCE_GROUP)).await?;
/// assert_eq!((machines[0].verdict, machines[0].cause()), (Verdict::Failed, "rights".into()));
/// # Ok(()) }
/// ```
pub struct Fleet {
    arm: ResourceManager,
    consoles: Consoles,
    vault: Option<Publisher>,
    prefix: Option<Prefix>,
    deadline: Duration,
    progress: Option<Progress>,
}

impl Fleet {
    /// Sends nothing yet.
    pub fn new(network: &Network, credential: Arc<dyn TokenCredential>) -> Result<Self, Error> {
        let arm = ResourceManager::open(network, credential)?;
        let consoles = Consoles::new(network, &arm);
        Ok(Self {
            arm,
            consoles,
            vault: None,
            prefix: None,
            deadline: Duration::from_secs(120),
            progress: None,
        })
    }

    /// Compares each machine's generation with this vault's. A console does not name its vault.
    #[must_use]
    pub fn with_vault(self, vault: Publisher) -> Self {
        Self { vault: Some(vault), ..self }
    }

    /// Leaves out the machines whose console names a seal of another prefix.
    #[must_use]
    pub fn with_prefix(self, prefix: Prefix) -> Self {
        Self { prefix: Some(prefix), ..self }
    }

    /// How long each request may keep trying; 2 minutes by default.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Reports how many consoles are read.
    #[must_use]
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// The subscription, if the login sees exactly one.
    pub async fn only_subscription(&self) -> Result<Uuid, Error> {
        only_subscription(&self.arm, &self.budget()).await
    }

    fn budget(&self) -> Budget {
        Budget::new(Side::Operator, self.deadline).per_request()
    }

    /// One look at each machine, in the order of their names. A console that cannot be read is
    /// that machine's state, and no error.
    pub async fn status(&self, selection: &Selection) -> Result<Vec<MachineStatus>, Error> {
        let budget = &self.budget();
        self.consoles.forget_expired();
        let machines = machines::find(&self.arm, selection, budget).await?;
        let total = machines.len();
        let looks = machines.into_iter().enumerate().map(|(index, machine)| async move {
            Some((index, self.look_at(machine, budget).await?))
        });
        let looks: Vec<_> = looks.collect();
        let looks = stream::iter(looks).buffer_unordered(PARALLEL).enumerate();
        let looks = looks.filter_map(|(done, look)| {
            self.progress.iter().for_each(|progress| progress(done + 1, total));
            std::future::ready(look)
        });
        let mut all: Vec<_> = looks.collect::<BTreeMap<_, _>>().await.into_values().collect();
        if let Some(prefix) = &self.prefix {
            all.retain(|machine| machine.seal.as_ref().is_none_or(|seal| seal.prefix() == *prefix));
        }
        self.compare_generations(&mut all).await;
        Ok(all)
    }

    /// Looks every `interval`, and tells `each` of every look, until there are machines and none
    /// is waiting, or until `timeout`. Returns the last look.
    pub async fn watch(
        &self,
        selection: &Selection,
        (interval, timeout): (Duration, Duration),
        mut each: impl FnMut(&[MachineStatus]),
    ) -> Result<Vec<MachineStatus>, Error> {
        let began = tokio::time::Instant::now();
        loop {
            let all = self.status(selection).await?;
            each(&all);
            let left = timeout.saturating_sub(began.elapsed());
            if left.is_zero() || !all.is_empty() && Summary::of(&all).waiting == 0 {
                return Ok(all);
            }
            tokio::time::sleep(interval.min(left)).await;
        }
    }

    /// `None` for a machine that has been deleted since it was listed.
    async fn look_at(&self, machine: Machine, budget: &Budget) -> Option<MachineStatus> {
        let key = format!("{} {:?}", machine.id, machine.created);
        let console = match machine.has_diagnostics {
            Some(false) => Ok(Console::DiagnosticsOff),
            _ => self.consoles.read(&self.arm, (&machine.id, key), budget).await,
        };
        let console = match console {
            Err(error) if error.kind() == Kind::NotFound => return None,
            // Azure gives the same refusal for a VM that is still being made.
            Ok(Console::DiagnosticsOff) if machine.has_diagnostics == Some(true) => {
                Ok(Console::Silent)
            }
            other => other,
        };
        Some(MachineStatus::new(machine, console))
    }

    async fn compare_generations(&self, all: &mut [MachineStatus]) {
        // A machine deletes only a one-machine seal, which has but one generation.
        let is_used_up = |machine: &MachineStatus| {
            matches!(machine.secrets.as_deref(), Some("deleted" | "purged"))
        };
        let open =
            all.iter().filter(|machine| machine.generation.is_some() && !is_used_up(machine));
        let seals: BTreeSet<_> = open.filter_map(|machine| machine.seal.clone()).collect();
        let budget = &Budget::new(Side::Operator, VAULT_DEADLINE).besides_login();
        let reads = self.vault.iter().flat_map(|vault| seals.iter().map(move |name| (vault, name)));
        let reads: Vec<_> = reads
            .map(|(vault, name)| async move { (name, vault.head(name, budget).await) })
            .collect();
        let heads: BTreeMap<_, _> = join_all(reads).await.into_iter().collect();
        if let Some(error) = heads.values().find_map(|head| head.as_ref().err()) {
            tracing::warn!("cannot tell which generations are current: {error}");
        }
        for machine in all.iter_mut().filter(|machine| machine.generation.is_some()) {
            machine.currency = match machine.seal.as_ref().and_then(|name| heads.get(name)) {
                _ if is_used_up(machine) => Some(Currency::Current),
                Some(Ok(Found::Head { pin, .. })) if Some(pin.generation) == machine.generation => {
                    Some(Currency::Current)
                }
                Some(Ok(Found::Head { .. })) => Some(Currency::Old),
                Some(Ok(Found::Nothing)) => Some(Currency::Gone),
                _ => None,
            };
        }
    }
}
