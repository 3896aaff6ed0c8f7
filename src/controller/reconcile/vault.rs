//! Testing and sweeping each vault once, however many policies use it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::context::{Context, owner};
use super::provision::ProvisionReconciler;
use crate::controller::job::Job;
use crate::controller::lock;
use crate::controller::namespace::Namespace;
use crate::controller::note::Note;
use crate::controller::plan::is_provisioned;
use crate::controller::queue::Next;
use crate::publish::SweepOptions;
use crate::ticket::VaultUrl;

/// A namespace, a policy in it, and a cluster that the policy selects.
pub type User = (String, String, String);

/// `None` if the policy does not select the cluster, or is not in force.
pub fn vault_of(known: &Namespace, (_, policy, cluster): &User) -> Option<VaultUrl> {
    let policy = known.policies.get(policy).filter(|policy| !policy.is_dry_run())?;
    let exists = known.clusters.contains_key(cluster) || policy.object.spec.cluster_name.is_some();
    let is_selected = exists && policy.selects_cluster(known, cluster);
    policy.vault(&known.allow, cluster).ok().filter(|_| is_selected)
}

struct InUse {
    url: VaultUrl,
    users: BTreeSet<User>,
    swept: Instant,
}

#[derive(Default)]
pub struct VaultReconciler {
    vaults: Mutex<HashMap<String, InUse>>,
}

impl VaultReconciler {
    pub fn add_user(&self, cx: &Context, url: &VaultUrl, user: User) {
        let mut vaults = lock(&self.vaults);
        let vault = vaults.entry(url.to_string()).or_insert_with(|| {
            cx.announce("", Job::Probe(url.to_string()));
            cx.announce("", Job::Sweep(url.to_string()));
            InUse { url: url.clone(), users: BTreeSet::new(), swept: Instant::now() }
        });
        vault.users.insert(user);
        // Its policy may have a new identity.
        cx.announce("", Job::Access(url.to_string()));
    }

    /// Forgets the users that have gone, and with the last of them the vault.
    pub fn users(&self, cx: &Context, key: &str) -> Option<(VaultUrl, BTreeSet<User>)> {
        let mut vaults = lock(&self.vaults);
        let InUse { url, users, .. } = vaults.get_mut(key)?;
        users.retain(|user| {
            cx.cache.read(&user.0, |known| {
                let spec = known.policies.get(&user.1).and_then(|policy| policy.spec.as_ref().ok());
                vault_of(known, user).as_ref() == Some(url)
                    && spec.is_some_and(|spec| {
                        is_provisioned(known, spec, url) || known.vaults.contains_key(url.name())
                    })
            })
        });
        let found = (!users.is_empty()).then(|| (url.clone(), users.clone()));
        found.or_else(|| vaults.remove(key).and(None))
    }

    /// Lists one page, which takes the network, the login and a role.
    pub async fn probe(
        &self,
        cx: &Context,
        provisions: &ProvisionReconciler,
        key: &str,
    ) -> Result<Next, Note> {
        let Some((url, users)) = self.users(cx, key) else { return Ok(Next::OnChange) };
        let page = Arc::new(Notify::new());
        let heard = Arc::clone(&page);
        let publisher = cx.publisher(&url)?.with_deadline(cx.check_deadline());
        let publisher = publisher.with_progress(Arc::new(move |_, _| heard.notify_one()));
        let mut seals = publisher.list();
        let outcome = tokio::select! {
            () = page.notified() => Ok(()),
            first = seals.next() => first.transpose().map(drop),
        };
        outcome.inspect_err(|_| users.iter().for_each(|user| provisions.repeat(cx, user)))?;
        Ok(Next::After(cx.options.check_interval))
    }

    /// The first sweep waits its turn too, and one that fails is not repeated before the next.
    pub async fn sweep(&self, cx: &Context, key: &str) -> Result<Next, Note> {
        let Some((url, users)) = self.users(cx, key) else { return Ok(Next::OnChange) };
        if let Some(vault) = lock(&self.vaults).get_mut(key) {
            if let Some(left) = cx.options.sweep_interval.checked_sub(vault.swept.elapsed()) {
                return Ok(Next::After(left));
            }
            vault.swept = Instant::now();
        }
        let active = users.iter().filter(|(namespace, _, cluster)| {
            !cx.cache.read(namespace, |known| known.is_paused(cluster))
        });
        let owners: BTreeSet<_> =
            active.map(|(namespace, _, name)| owner(namespace, name)).collect();
        if !owners.is_empty() {
            cx.publisher(&url)?.sweep_of(&owners, &SweepOptions::default(), |_| {}).await?;
        }
        Ok(Next::After(cx.options.sweep_interval))
    }
}
