//! The agent in the VM image.

mod args;
mod logging;

use std::path::Path;
use std::process::ExitCode;

use crate::Exit;
use crate::files::Pending;
use crate::node::{Agent, read_ticket};
use crate::settings::Side;
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use tokio::signal::unix::{SignalKind, signal};

use crate::Failure;
use crate::cli::{self, Outcome};
use args::{Action, Args};

/// The arguments, for parsing and for the manuals.
pub fn command() -> clap::Command {
    cli::with_settings(Args::command(), Side::Node)
}

/// Runs the program.
pub fn main() -> ExitCode {
    let matches = command().get_matches();
    let Args { action } = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::start(&action, matches.get_flag("verbose"));
    cli::finish(act(action, &matches))
}

async fn act(action: Action, matches: &ArgMatches) -> Outcome {
    let agent = Agent::new(cli::flags(matches, Side::Node)?);
    let needs_root =
        !matches!(action, Action::Fetch { .. } | Action::Doctor { ticket: Some(_), .. });
    if needs_root && !nix::unistd::geteuid().is_root() {
        return Err(Failure::new(Exit::Setup, "this command needs root", "run it with sudo"));
    }
    match action {
        Action::Boot => {
            agent.boot(&crate::files::read_up_to(Path::new("-"), crate::ticket::MAX_FILE)?).await?
        }
        Action::Watch => {
            let mut terminate = signal(SignalKind::terminate())
                .map_err(|error| Failure::new(Exit::System, error, "check `ulimit -n`"))?;
            agent.watch(terminate.recv()).await?
        }
        Action::Certificates => agent.certificates().await?,
        Action::Run { ticket } => {
            agent.run(ticket.as_deref().map(read_ticket).transpose()?).await?
        }
        Action::Fetch { ticket, output, delete } if output == Path::new("-") => {
            if delete {
                cli::check_output(None, &ticket)?;
            }
            agent
                .fetch(&read_ticket(&ticket)?, delete, |payload| cli::print(payload.expose()))
                .await?;
        }
        Action::Fetch { ticket, output, delete } => {
            cli::check_output(Some(&output), &ticket)?;
            let ticket = read_ticket(&ticket)?;
            // Shows a wrong path before the wait for the vault, and leaves nothing if that is cut short.
            drop(Pending::open(&output, true)?);
            agent
                .fetch(&ticket, delete, |payload| crate::files::write(&output, payload.expose()))
                .await?;
        }
        Action::Status { json } => {
            let status = agent.status()?;
            cli::report(json, &status, &status)?;
        }
        Action::Doctor { ticket, json } => {
            let diagnosis = agent.doctor(ticket.as_deref()).await;
            cli::report(json, &diagnosis, &diagnosis)?;
            return Ok(diagnosis.exit);
        }
    }
    Ok(0)
}
