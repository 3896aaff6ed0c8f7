//! The only code that speaks to Azure: vault, metadata service, Resource Manager and login.

#[cfg(feature = "publish")]
pub(crate) mod arm;
#[cfg(feature = "publish")]
pub(crate) mod blob;
pub(crate) mod budget;
pub(crate) mod caller;
mod cloud;
pub(crate) mod endpoints;
mod error;
mod fault;
#[cfg(any(feature = "node", feature = "cli"))]
pub(crate) mod fetcher;
pub(crate) mod imds;
#[cfg(feature = "publish")]
pub(crate) mod login;
mod network;
mod store;
pub(crate) mod vault;

pub use azure_core::credentials::TokenCredential;
pub use cloud::{Cloud, Suffix};
pub use error::Error;
#[cfg(feature = "publish")]
pub use login::login;
pub use network::Network;
pub use store::{ReadError, Removal};

pub use crate::net::fault::Kind;
