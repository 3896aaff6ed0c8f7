//! The agent's whole life, on a model of a machine: real files under a scratch root, the real
//! executor, the emulator, and a paused clock. `tests/system boot` judges the real cloud-init.

mod cloud_init;
mod histories;
mod host;
mod ignition;
mod life;
mod machine;
mod migration;
