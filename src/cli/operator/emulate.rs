//! `emulate` and `demo`.

use std::collections::BTreeMap;
use std::path::Path;

use crate::cli::demo;
use crate::emulator::{Config, Emulator};
use crate::files::{self, failed};
use crate::payload::MAX_PAYLOAD;
use crate::{Exit, Failure};

use super::args::Emulate;
use super::context::Context;
use crate::cli::Outcome;

/// Prints the variables, and serves until it is interrupted.
pub async fn emulate(context: &Context, args: Emulate) -> Outcome {
    let config = args.script.as_deref().map(read_script).transpose()?.unwrap_or_default();
    let emulator = Emulator::start_on(config, args.port.unwrap_or(0), args.imds_port.unwrap_or(0))
        .map_err(|error| {
            Failure::new(Exit::System, format!("cannot listen: {error}"), "choose other ports")
        })?;
    let folder = scratch()?;
    let ca_file = folder.path().join("ca.pem");
    files::write(&ca_file, emulator.ca_pem())?;

    let variables = emulator.variables(&ca_file);
    let export =
        |(name, value): &(_, String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
    let text: String = variables.iter().map(export).collect();
    context.report(&BTreeMap::from_iter(variables), text)?;
    tracing::info!("the emulator is running; Ctrl-C ends it, and all that it holds");
    std::future::pending().await
}

fn read_script(path: &Path) -> Result<Config, Failure> {
    serde_json::from_str(&crate::text::decode(&files::read_up_to(path, 1 << 20)?)).map_err(
        |error| {
            Failure::new(
                Exit::Usage,
                format!("{}: {error}", path.display()),
                "docs/emulator.md has the keys",
            )
        },
    )
}

pub async fn demo(context: &Context, payload: Option<&Path>) -> Outcome {
    let own = payload.map(|path| files::read_up_to(path, MAX_PAYLOAD)).transpose()?;
    let folder = scratch()?;
    let tour = demo::run(own.as_deref().map(Vec::as_slice), folder.path()).await?;
    context.report(&tour, &tour)?;
    Ok(0)
}

/// Removed on drop, and so on an interrupt too.
fn scratch() -> Result<tempfile::TempDir, files::Error> {
    let folder = tempfile::Builder::new().prefix("bootseal-").tempdir();
    folder.map_err(failed("make a folder in", &std::env::temp_dir()))
}
