//! The conditions of a policy whose clusters keep their CA keys in Key Vault.
//!
//! They go by stored dates, so a certificate's end shows even while the signer is down.

use k8s_openapi::jiff::Timestamp;

use super::{Check, all_of};
use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};

const DAY: i64 = 86_400;
/// A control plane must be set to roll before this.
pub const LEAF_WARNING_DAYS: i64 = 30;
/// In its last year a CA shortens every leaf.
const CA_WARNING_DAYS: i64 = 365 + 90;
/// The signer renews it with 15 days left.
const KUBECONFIG_WARNING_DAYS: i64 = 10;
pub const KUBECONFIG: &str = "kubeconfig";
const CONTROL_PLANE: &str = "control-plane";

/// When each CA, the kubeconfig and the oldest control plane's certificates expire.
pub fn expiries(known: &Namespace, cluster: &String) -> Vec<(String, i64)> {
    let recorded = known.authorities.get(cluster).and_then(|record| record.status.clone());
    let leaves = known.control_planes_of(cluster).filter_map(|machine| machine.expiry).min();
    let leaves = leaves.map(|at| (CONTROL_PLANE.into(), at));
    recorded.unwrap_or_default().expiries.into_iter().chain(leaves).collect()
}

pub fn ready(known: &Namespace, clusters: &[String]) -> Check {
    all_of(clusters.iter().map(|cluster| {
        let Some(status) = known.authorities.get(cluster).and_then(|it| it.status.as_ref()) else {
            let message = format!("the signer has not taken up cluster {cluster}; check its pods");
            return Some(Err(Note::new(Reason::NotReady, message)));
        };
        Some(match status.reason.parse().unwrap_or(Reason::NotReady) {
            Reason::Ready => Ok(()),
            reason => Err(Note::new(reason, format!("cluster {cluster}: {}", status.message))),
        })
    }))
}

pub fn fresh(known: &Namespace, clusters: &[String], now: Timestamp) -> Check {
    let all = clusters.iter().flat_map(|c| expiries(known, c).into_iter().map(move |it| (c, it)));
    all_of(all.map(|(cluster, (what, at))| {
        let (days, remedy) = match what.as_str() {
            KUBECONFIG => (KUBECONFIG_WARNING_DAYS, "check the signer, which renews it"),
            CONTROL_PLANE => (LEAF_WARNING_DAYS, "see why its KubeadmControlPlane does not roll"),
            _ => (CA_WARNING_DAYS, "renew it before it shortens the certificates of new nodes"),
        };
        let when = Timestamp::from_second(at).unwrap_or(Timestamp::MIN);
        let message =
            format!("the {what} certificate of cluster {cluster} ends at {when}; {remedy}");
        Some(
            (at > now.as_second() + days * DAY)
                .then_some(())
                .ok_or(Note::new(Reason::Expiring, message)),
        )
    }))
}
