//! What bootseal stores and sends. `docs/format.md` is the specification. No I/O, and no clock.

pub mod envelope;
pub mod fill;
#[cfg(any(feature = "node", feature = "controller"))]
pub mod leaves;
pub mod payload;
#[cfg_attr(not(feature = "node"), allow(dead_code, reason = "a stub prints only its start"))]
pub mod report;
pub mod ticket;
