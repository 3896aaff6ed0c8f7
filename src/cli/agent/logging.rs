//! Where the agent's log goes: the journal, standard error and the serial console.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use tracing::Level;
use tracing_subscriber::prelude::*;

use super::args::Action;
use crate::cli::log::{Lines, ours};
use crate::node::host::{Host, System};

pub fn start(action: &Action, verbose: bool) {
    let changes_things = !matches!(action, Action::Status { .. } | Action::Doctor { .. });
    let journal = changes_things.then(tracing_journald::layer).and_then(Result::ok);
    let journal = journal.map(|layer| layer.with_field_prefix(Some("BOOTSEAL".into())));

    let in_unit = stderr_is_journal();
    let unwatched = in_unit && matches!(action, Action::Run { .. } | Action::Watch)
        || matches!(action, Action::Boot);
    let to_stderr = journal.is_none() || !in_unit;
    // A log that cannot be written must not stop the work, so these errors are dropped.
    let lines = Lines(move |level, text: &str| {
        if to_stderr {
            let _ = io::stderr().write_all(text.as_bytes());
        }
        if unwatched && level <= Level::WARN {
            let _ = System.console(&format!("bootseal: {}", text.trim_end()));
        }
    });
    tracing_subscriber::registry().with(ours(verbose)).with(journal).with(lines).init();
}

/// The variable is inherited, so it counts only if it describes this very stream.
fn stderr_is_journal() -> bool {
    let stream = io::stderr().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    stream.is_ok_and(|stream| {
        std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stream.dev(), stream.ino()))
    })
}
