//! Keeps an Azure VM's bootstrap data out of custom data.
//!
//! A [`Payload`] is encrypted into an envelope, which Key Vault holds. The VM's custom data is a
//! small [`Stub`] with a [`Ticket`] inside, which has the key. Neither half is enough.
//!
//! | Feature | Module | For |
//! |---|---|---|
//! | `publish` | `publish` | Sealing, updating, revoking, sweeping and provisioning |
//! | `node` | `node` | Fetching, and the hand-off to cloud-init |
//! | `emulator` | `emulator` | Tests without Azure |
//! | `controller` | `controller` | Cluster API; not among the defaults |
//!
//! Turn the default features off to take only one of these.

// Without either half, nothing calls the code that the two share.
#![cfg_attr(not(any(feature = "node", feature = "publish")), allow(dead_code, unused_imports))]

pub mod azure;
#[cfg(feature = "controller")]
pub mod controller;
#[cfg(feature = "cli")]
pub mod demo;
#[cfg(feature = "emulator")]
pub mod emulator;
pub mod envelope;
mod explain;
// For this package's programs, and not part of the library's interface.
#[doc(hidden)]
pub mod files;
#[cfg(feature = "node")]
pub mod node;
pub mod payload;
pub mod policy;
#[cfg(feature = "publish")]
pub mod publish;
pub mod settings;
pub mod stub;
pub mod text;
pub mod ticket;

pub use explain::{Exit, Explain};
pub use payload::Payload;
pub use stub::Stub;
pub use ticket::Ticket;
