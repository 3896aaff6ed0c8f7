//! The provider, which Terraform starts.

use std::io::{self, Write};
use std::process::ExitCode;

use tracing_subscriber::prelude::*;

use super::log::{Lines, ours};

/// Runs the program.
pub fn main() -> ExitCode {
    // Terraform copies standard error to its log, at the level that a line names.
    let lines = Lines(|level, text: &str| drop(write!(io::stderr(), "[{level}] {text}")));
    let is_verbose =
        ["TF_LOG", "TF_LOG_PROVIDER"].map(std::env::var_os).iter().any(Option::is_some);
    tracing_subscriber::registry().with(ours(is_verbose)).with(lines).init();
    super::finish(async { crate::terraform::serve().await.map(|()| 0) })
}
