//! Giving a held payload back to the infrastructure provider, as plaintext.

use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::events::EventType::{Normal, Warning};
use serde_json::json;

use super::secret::Case;
use crate::controller::client::found;
use crate::controller::kind::Kind;
use crate::controller::metrics::Action;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::{Step, step};
use crate::controller::verdict::{runs_plain, unprotected};

impl Case<'_> {
    /// `failure` is why the payload of a pool that has only had plain data could not be sealed.
    pub async fn release(
        &self,
        secret: &DynamicObject,
        failure: Option<&Note>,
    ) -> Result<(), Note> {
        let (Case { cx, namespace, machine, .. }, kinds) =
            (self, Kind::of_machine(self.machine.pool));
        let seals: Vec<String> = cx.cache.read(namespace, |known| {
            known.seals_of(&machine.link).map(ResourceExt::name_any).collect()
        });
        let mut objects = vec![(Kind::Cluster, &*machine.cluster), (kinds.0, &machine.link.name)];
        objects.extend(machine.is_on_azure().then_some((kinds.1, &*machine.infrastructure.name)));
        objects.extend(seals.iter().map(|name| (Kind::Seal, name.as_str())));
        let listed = [Kind::SealPolicy, Kind::SealBinding, Kind::SealVault];
        let known = cx.fresh(namespace, &objects, &listed).await?;
        let note = match (step(&known, &self.secret), failure) {
            (Step::Release(note), _) => note,
            (Step::Seal(_), Some(failure)) if runs_plain(&known, machine, self.secret.given) => {
                Some(unprotected(failure))
            }
            _ => return Ok(()),
        };

        match cx.client.restore(secret, note.is_some()).await {
            Err(error) if matches!(error.code, Some(404 | 409)) => return Ok(()),
            outcome => outcome?,
        }
        cx.metrics.acted(Action::Release);
        if let Some(note) = &note {
            self.say(if note.reason == Reason::Exempt { Normal } else { Warning }, note).await;
        }
        // A pool's Secret is released at each rotation, and its age says nothing of the wait.
        if !machine.pool {
            self.wake(secret).await;
        }
        Ok(())
    }

    /// Records that a pool which had a stub has plain data again, by a release or an uninstall.
    pub async fn mark_plain(&self) -> Result<(), Note> {
        let unmarked: Vec<String> = self.cx.cache.read(self.namespace, |known| {
            let seals = known.seals_of(&self.machine.link);
            seals
                .filter(|s| s.spec.pool && !s.spec.built_before)
                .map(ResourceExt::name_any)
                .collect()
        });
        for name in unmarked {
            let patch = json!({"spec": {"builtBefore": true}});
            found(self.cx.client.patch(Kind::Seal, (self.namespace, &name), patch).await)?;
        }
        Ok(())
    }
}
