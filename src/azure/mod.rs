//! The only code that speaks to Azure: identity, vault, Resource Manager, and their retries.

#[cfg(feature = "publish")]
pub(crate) mod arm;
pub(crate) mod caller;
mod cloud;
mod error;
pub(crate) mod fault;
pub(crate) mod imds;
mod limiter;
#[cfg(feature = "publish")]
mod login;
pub(crate) mod network;
mod preconnect;
pub(crate) mod resolver;
pub(crate) mod retry;
pub(crate) mod store;
pub(crate) mod vault;
pub(crate) mod wire;

pub use azure_core::credentials::TokenCredential;
pub use cloud::{Cloud, Suffix};
pub use error::Error;
pub use fault::Kind;
#[cfg(feature = "publish")]
pub use login::login;
pub use network::Network;
pub use store::{ReadError, Removal};
