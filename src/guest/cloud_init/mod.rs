//! cloud-init as a guest: what it accepts as user data, and the stub that it boots from.

#[cfg(feature = "publish")]
mod cloud_config;
#[cfg(feature = "publish")]
pub(super) mod header;
#[cfg(feature = "publish")]
mod jinja;
#[cfg(feature = "publish")]
mod mime;
#[cfg(feature = "publish")]
pub(super) mod parts;
#[cfg(feature = "publish")]
pub(super) mod residue;
pub(crate) mod stub;
#[cfg(feature = "publish")]
mod unknown;
#[cfg(feature = "publish")]
mod yaml;
