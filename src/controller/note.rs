//! What the controller has to say about a machine or a policy, errors included.

use std::fmt::Display;

use crate::azure::Kind;
use crate::publish;
use crate::text::words;

words! {
    /// The reason of an Event, a finding or a condition.
    pub enum Reason {
        Active = "Active",
        AwaitingCertificate = "AwaitingCertificate",
        AwaitingCluster = "AwaitingCluster",
        AzureError = "AzureError",
        BadCertificate = "BadCertificate",
        BadPayload = "BadPayload",
        BadRecord = "BadRecord",
        BadStub = "BadStub",
        BootFailing = "BootFailing",
        BootstrapRefused = "BootstrapRefused",
        CertificatesIssued = "CertificatesIssued",
        CertificatesRefused = "CertificatesRefused",
        ChainNotUsed = "ChainNotUsed",
        Checking = "Checking",
        CleanedUp = "CleanedUp",
        CleanupAbandoned = "CleanupAbandoned",
        CleanupSkipped = "CleanupSkipped",
        ClusterNotFound = "ClusterNotFound",
        Deprovisioned = "Deprovisioned",
        DryRun = "DryRun",
        Exempt = "Exempt",
        Expiring = "Expiring",
        Fresh = "Fresh",
        GuardInactive = "GuardInactive",
        HasOwnCas = "HasOwnCAs",
        IdentityNotAttached = "IdentityNotAttached",
        InfrastructureNotFound = "InfrastructureNotFound",
        InspectorFailed = "InspectorFailed",
        InvalidPolicy = "InvalidPolicy",
        KubeletsUnserved = "KubeletsUnserved",
        KubernetesError = "KubernetesError",
        MachineNotFound = "MachineNotFound",
        MachinesHeld = "MachinesHeld",
        MachinesNotJoined = "MachinesNotJoined",
        MachinesRefused = "MachinesRefused",
        MachinesUnprotected = "MachinesUnprotected",
        NodeAccessMissing = "NodeAccessMissing",
        NodeAccessNotChecked = "NodeAccessNotChecked",
        NotAllowed = "NotAllowed",
        NotJoined = "NotJoined",
        NotPublished = "NotPublished",
        NotReady = "NotReady",
        Paused = "Paused",
        PayloadWarning = "PayloadWarning",
        PoliciesOverlap = "PoliciesOverlap",
        PolicyMissing = "PolicyMissing",
        Protecting = "Protecting",
        Provisioned = "Provisioned",
        Purgeable = "Purgeable",
        Reachable = "Reachable",
        Ready = "Ready",
        RequestRefused = "RequestRefused",
        RootMissing = "RootMissing",
        RotationFailing = "RotationFailing",
        RuleBroken = "RuleBroken",
        SealLost = "SealLost",
        Sealed = "Sealed",
        StubDead = "StubDead",
        StubDelivered = "StubDelivered",
        StubPending = "StubPending",
        Unprotected = "Unprotected",
        Unsupported = "Unsupported",
        VaultNotReady = "VaultNotReady",
        WatchBroken = "WatchBroken",
        WebhookInactive = "WebhookInactive",
    }
}

/// A cause, for logs, Events and status. It never holds a key, a token or a byte of a payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Note {
    pub reason: Reason,
    /// The cause in full, and the remedy if there is one.
    pub message: String,
}

impl Note {
    pub fn new(reason: Reason, message: impl Display) -> Self {
        Self { reason, message: message.to_string() }
    }
}

impl From<publish::Error> for Note {
    /// The library's hints name commands and flags, which someone who reads an Event cannot use.
    fn from(error: publish::Error) -> Self {
        let remedy = match &error {
            publish::Error::Azure(cause) | publish::Error::Unconfirmed(cause) => {
                remedy(cause.kind())
            }
            publish::Error::Provision { .. } => "change the policy's spec.vault",
            _ => KEEPS_TRYING,
        };
        Self::new(Reason::AzureError, format!("{error}; {remedy}"))
    }
}

const KEEPS_TRYING: &str = "the controller keeps trying";

fn remedy(kind: Kind) -> &'static str {
    match kind {
        Kind::Dns => "check the policy's spec.vault, and the management cluster's DNS",
        Kind::Connection | Kind::Timeout | Kind::Garbled | Kind::Proxy => {
            "check the egress of the controller's pods, and any proxy in the chart's extraEnv"
        }
        Kind::Untrusted => "if a proxy inspects TLS, mount its CA and set BOOTSEAL_CA_FILE",
        Kind::Login | Kind::IdentityNotFound | Kind::TokenRefused | Kind::WrongTenant => {
            "check the chart's azure values, and that the identity is federated with this \
             cluster's issuer"
        }
        Kind::NoRole | Kind::NoAccessPolicy => {
            "make the controller's identity a Key Vault Secrets Officer; a new role can take 10 \
             minutes"
        }
        Kind::Firewall | Kind::PrivateOnly => "admit the management cluster to the vault's network",
        Kind::Forbidden => "check the roles of the controller's identity, and any Azure Policy",
        Kind::Unregistered => "register the provider Microsoft.KeyVault in the subscription",
        Kind::NotFound => "check the policy's spec.vault and spec.identities",
        _ => KEEPS_TRYING,
    }
}
