//! Settings as flags, and what a program prints.

use std::fmt::Display;
use std::io::{self, Write};
#[cfg(any(feature = "agent", feature = "cli"))]
use std::path::Path;

use clap::{Arg, ArgMatches, Command};

#[cfg(any(feature = "agent", feature = "cli"))]
use super::same_file::{is_output_lost, is_same_file};
use crate::settings::{Key, Settings, Side};
use crate::{Exit, Failure};

/// Gives every subcommand a flag for each setting.
pub fn with_settings(command: Command, side: Side) -> Command {
    let flags = Key::all(side).map(|key| {
        let help = format!("{} [env: {}]", key.help, key.variable());
        Arg::new(key.name()).long(key.name()).value_name(key.value_name).help(help)
    });
    let verbose = Arg::new("verbose").short('v').long("verbose").action(clap::ArgAction::SetTrue);
    let flags = flags.chain([verbose.help("Log each request; never a key, a token or a payload")]);
    command.args(flags.map(|flag| flag.global(true).help_heading("Settings")))
}

pub fn flags(matches: &ArgMatches, side: Side) -> Result<Settings, Failure> {
    let lookup = |key: &Key| matches.get_one::<String>(&key.name()).cloned();
    Settings::collect(side, lookup, |key| format!("--{}", key.name()))
        .map_err(|error| Failure { exit: Exit::Usage as u8, ..error.into() })
}

/// Writes to standard output. Unlike `print!`, it reports a closed pipe instead of panicking.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<(), crate::files::Error> {
    let mut out = io::stdout().lock();
    let written = out.write_all(bytes.as_ref()).and_then(|()| out.flush());
    written.map_err(crate::files::failed("write to", "standard output".as_ref()))
}

/// Refuses an output that would lose what cannot be had again: the input itself, or a standard
/// output (`None`) that leads nowhere. Rust reopens a closed one on /dev/null.
#[cfg(any(feature = "agent", feature = "cli"))]
pub fn check_output(output: Option<&Path>, input: &Path) -> Result<(), Failure> {
    let why = match output {
        Some(path) if is_same_file(path, input) => "the output is the input itself",
        None if is_output_lost() => "standard output is closed, or is /dev/null",
        _ => return Ok(()),
    };
    Err(Failure::new(Exit::Usage, why, "name another file with --output"))
}

/// Prints a result as one line of JSON, or as text.
pub fn report(
    json: bool,
    value: &impl serde::Serialize,
    text: impl Display,
) -> Result<(), Failure> {
    if !json {
        return Ok(print(text.to_string())?);
    }
    // JSON allows controls such as U+009B raw, and a terminal would obey them.
    let mut line = String::new();
    for c in serde_json::json!(value).to_string().chars() {
        match c {
            ' '..='~' => line.push(c),
            _ => c
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| line += &format!("\\u{unit:04x}")),
        }
    }
    Ok(print(line + "\n")?)
}
