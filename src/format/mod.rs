//! What bootseal stores and sends. `docs/format.md` is the specification. No I/O, and no clock.

pub mod envelope;
pub mod payload;
pub mod ticket;
