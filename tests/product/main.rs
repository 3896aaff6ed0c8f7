//! The product as its users meet it: the library and both programs, against the emulator.
//!
//! Every test names the emulator's endpoints, or uses it without sockets. None can fall back to
//! Azure's own addresses.

#![cfg(all(feature = "agent", feature = "cli"))]

mod agent;
mod command_line;
mod credentials;
mod faults;
mod fleet;
mod format;
mod ignition;
mod layers;
mod logins;
mod networks;
mod payloads;
mod pipelines;
mod programs;
mod provision;
mod settings;
mod status;
mod support;
mod sweep;
