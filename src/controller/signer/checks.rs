//! What must hold before a cluster gets keys, and for it to count as served.

use super::authority::Case;
use super::profile::{self, KubeadmSettings};
use crate::controller::kind::Kind;
use crate::controller::lock;
use crate::controller::note::{Note, Reason};

impl Case<'_> {
    /// Refuses to replace what is `lost`, once a control plane trusts it.
    pub fn must_be_new(&self, lost: &str) -> Result<(), Note> {
        let message = format!("{lost} is lost, and the control planes trust no other; restore it");
        if self.is_running { Err(Note::new(Reason::BadRecord, message)) } else { Ok(()) }
    }

    /// Where nothing holds a payload, the gate's key would go to Azure as plain custom data.
    pub fn check_admission(&self) -> Result<(), Note> {
        let is_active = self.signer.cx.cache.read(self.namespace, |known| {
            let status = known.external_ca(self.name).and_then(|it| it.0.object.status.as_ref());
            let mut conditions = status.into_iter().flat_map(|status| &status.conditions);
            conditions.any(|it| it.type_ == "AdmissionActive" && it.status == "True")
        });
        let message = "no key is made until the policy has the condition AdmissionActive";
        is_active.then_some(()).ok_or(Note::new(Reason::GuardInactive, message))
    }

    /// Until a control plane has a node, nothing answers at the endpoint.
    pub fn check_kubelets(&self) -> Result<(), Note> {
        let (cx, key) = (&self.signer.cx, (self.namespace.to_owned(), self.name.to_owned()));
        let is_up =
            cx.cache.read(&key.0, |known| known.control_planes_of(&key.1).any(|it| it.nodes > 0));
        let watch = lock(&self.signer.kubelets);
        match watch.get(&key).and_then(|it| it.failing_for(cx.options.check_interval)) {
            Some(why) if is_up => {
                let message = format!("no kubelet can join or renew its certificate: {why}");
                Err(Note::new(Reason::KubeletsUnserved, message))
            }
            _ => Ok(()),
        }
    }

    /// Finds what would stop a control plane, before any VM is built.
    pub async fn check_control_plane(&self) -> Result<KubeadmSettings, Note> {
        let link = self
            .cluster
            .control_plane
            .as_ref()
            .filter(|it| it.kind == Kind::KubeadmControlPlane.name());
        let link =
            link.ok_or(Note::new(Reason::Unsupported, "externalCA needs a KubeadmControlPlane"))?;
        let object = self
            .signer
            .cx
            .client
            .get(Kind::KubeadmControlPlane, self.namespace, &link.name)
            .await?;
        // It is not watched, so this is an error that is retried soon.
        let object = object
            .ok_or(Note::new(Reason::KubernetesError, format!("{link} does not exist yet")))?;
        let (allow, spec) = (&self.signer.cx.cache.allow, &object.data["spec"]);
        profile::check_rollout(spec)?;
        KubeadmSettings::read(
            allow,
            (self.namespace, self.name),
            &self.cluster,
            &spec["kubeadmConfigSpec"],
        )
    }
}
