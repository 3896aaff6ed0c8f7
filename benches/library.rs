//! The library in a fleet.

fn main() {}
