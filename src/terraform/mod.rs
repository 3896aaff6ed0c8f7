//! The provider for Terraform and OpenTofu. `docs/terraform.md` is the manual.
//!
//! `protocol` turns Terraform's calls into values, and knows nothing of seals. `plan` decides
//! without I/O; `refresh` and `apply` speak to the vault.

mod apply;
mod arguments;
mod migration;
mod plan;
pub(crate) mod protocol;
mod provider;
mod record;
mod refresh;
mod schema;

pub async fn serve() -> Result<(), crate::Failure> {
    protocol::serve(provider::Bootseal::default()).await
}
