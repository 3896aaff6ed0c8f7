//! The choices that say where Azure is and who logs in, before anything is set up.

use url::Url;

use super::{Cloud, Suffix};
use crate::text::words;
use crate::ticket::Proxy;

/// What differs from global Azure, reached directly.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    pub metadata: Option<Url>,
    pub cloud: Option<Cloud>,
    pub vault_suffix: Option<Suffix>,
    #[cfg(feature = "publish")]
    pub resource_manager: Option<Url>,
    pub proxy: Option<Proxy>,
}

words! {
    /// How the operator's side logs in.
    pub enum Login {
        /// The first of the others that is set up.
        Auto = "auto",
        /// A federated token file, as on Kubernetes and in CI.
        WorkloadIdentity = "workload-identity",
        /// An application's secret.
        ClientSecret = "client-secret",
        /// The token of a job on GitHub Actions or Azure Pipelines.
        Oidc = "oidc",
        /// The identity of the VM that the program runs on.
        ManagedIdentity = "managed-identity",
        /// Whoever ran `az login`.
        AzureCli = "azure-cli",
    }
}
