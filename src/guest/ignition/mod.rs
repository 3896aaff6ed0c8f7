//! Ignition as a guest. It runs before any agent can, so the stub is the user's own config with
//! the secret contents taken out, and the agent fills them in. `docs/ignition.md` has the rules.

#[cfg(feature = "publish")]
mod early;
#[cfg(feature = "publish")]
mod entries;
#[cfg(feature = "publish")]
mod exposure;
#[cfg(feature = "publish")]
pub(super) mod fallback_scan;
#[cfg(feature = "publish")]
mod mounts;
#[cfg(feature = "publish")]
pub(super) mod refusal;
#[cfg(feature = "publish")]
mod resource;
#[cfg(feature = "publish")]
mod schema;
#[cfg(feature = "publish")]
pub(super) mod split;
pub(super) mod stub;
#[cfg(feature = "publish")]
mod unit;

/// Whether a config's `ignition` object names the old specification, which Flatcar still takes.
fn is_spec_2(header: &serde_json::Value) -> bool {
    header["version"] == "2.3.0"
}
