//! Keeps an Azure VM's bootstrap data out of custom data.
//!
//! A [`Payload`] is encrypted into an envelope, which Key Vault holds. The VM's custom data is a
//! small [`Stub`] with a [`Ticket`] inside, which has the key. Neither half is enough.
//!
//! | Feature | Module | For |
//! |---|---|---|
//! | `publish` | `publish` | Sealing, updating, revoking, sweeping and provisioning |
//! | `node` | `node` | Fetching and deleting, as a machine does |
//! | `emulator` | `emulator` | Tests without Azure |
//!
//! Turn the default features off to take only one of these.

// Without either half, nothing calls the code that the two share.
#![cfg_attr(not(any(feature = "node", feature = "publish")), allow(dead_code, unused_imports))]

pub mod azure;
#[cfg(any(feature = "agent", feature = "cli", feature = "controller", feature = "terraform"))]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "controller")]
mod controller;
#[cfg(feature = "emulator")]
pub mod emulator;
mod explain;
#[cfg_attr(not(feature = "node"), allow(dead_code))]
mod files;
mod format;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod guest;
mod net;
#[cfg(feature = "node")]
#[cfg_attr(not(feature = "agent"), allow(dead_code, unused_imports))]
pub mod node;
pub mod policy;
#[cfg(feature = "publish")]
pub mod publish;
pub mod settings;
#[cfg(feature = "terraform")]
mod terraform;
pub mod text;

/// What would have been the custom data.
pub mod payload {
    pub use crate::format::payload::{MAX_PAYLOAD, Payload, TooLarge};
    #[cfg(feature = "publish")]
    pub use crate::guest::{Credential, Format, Inspection, Problem, inspect};
}

pub use explain::{Exit, Explain, Failure};
pub use format::payload::Payload;
pub use format::ticket::Ticket;
pub use format::{envelope, ticket};
pub use guest::stub::{self, Stub};
