//! The programs, and what they have in common: settings as flags, output, and how they end.
//!
//! This is no part of the library's interface.

#[cfg(feature = "agent")]
pub mod agent;
#[cfg(feature = "controller")]
pub mod controller;
#[cfg(feature = "cli")]
pub mod demo;
mod log;
#[cfg(feature = "cli")]
pub mod operator;
#[cfg(any(feature = "agent", feature = "cli"))]
mod same_file;
#[cfg(any(feature = "agent", feature = "cli", feature = "controller"))]
mod terminal;
#[cfg(feature = "terraform")]
pub mod terraform;

use std::process::ExitCode;

#[cfg(any(feature = "agent", feature = "cli", feature = "controller"))]
use self::terminal::*;
use crate::{Exit, Failure};

/// The exit code of a command that came to its end.
type Outcome = Result<u8, Failure>;

/// The exit code of a command that worked, and whose answer is no.
#[cfg(feature = "cli")]
const NEGATIVE: u8 = 1;

#[cfg(feature = "cli")]
fn is_standard_stream(path: &std::path::Path) -> bool {
    path.as_os_str() == "-"
}

/// Runs a command on this thread, and turns its outcome into the exit code.
fn finish(command: impl Future<Output = Outcome>) -> ExitCode {
    // A core dump would hold keys and payloads. Unlike a limit, this also stops a dump to a pipe.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_dumpable(false);

    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(command);
            // A name look-up that is still hanging must not hold up the exit.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => {
            Err(Failure::new(Exit::System, format!("cannot start: {error}"), "check `ulimit -n`"))
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|Failure { message, hint, exit }| {
        tracing::error!(hint, exit, "{message}");
        exit
    }))
}
