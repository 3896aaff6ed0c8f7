//! The agent in the VM image.

mod args;
#[path = "../common/mod.rs"]
mod common;
mod logging;

use std::path::Path;
use std::process::ExitCode;

use bootseal::Exit;
use bootseal::files::Pending;
use bootseal::node::{Agent, Status, read_ticket};
use bootseal::settings::Side;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use args::{Action, Args};
use common::{Failure, Outcome};

/// Wipes every freed block, so also the copies of keys, tokens and payloads that libraries make.
#[global_allocator]
static ALLOCATOR: zeroizing_alloc::ZeroAlloc<std::alloc::System> =
    zeroizing_alloc::ZeroAlloc(std::alloc::System);

fn main() -> ExitCode {
    let matches = common::with_settings(Args::command(), Side::Node).get_matches();
    let Args { action } = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::start(&action, matches.get_flag("verbose"));
    common::finish(act(action, &matches))
}

async fn act(action: Action, matches: &ArgMatches) -> Outcome {
    let agent = Agent::new(common::flags(matches, Side::Node)?);
    let needs_root =
        !matches!(action, Action::Fetch { .. } | Action::Doctor { ticket: Some(_), .. });
    if needs_root && !nix::unistd::geteuid().is_root() {
        return Err(Failure::new(Exit::Setup, "this command needs root", "run it with sudo"));
    }
    match action {
        Action::Boot => agent.boot().await?,
        Action::Run { ticket } => {
            agent.run(ticket.as_deref().map(read_ticket).transpose()?).await?
        }
        Action::Fetch { ticket, output, delete } if output == Path::new("-") => {
            if delete {
                common::check_output(None, &ticket)?;
            }
            agent
                .fetch(&read_ticket(&ticket)?, delete, |payload| common::print(payload.expose()))
                .await?;
        }
        Action::Fetch { ticket, output, delete } => {
            common::check_output(Some(&output), &ticket)?;
            let ticket = read_ticket(&ticket)?;
            // Shows a wrong path before the wait for the vault, and leaves nothing if that is cut short.
            drop(Pending::open(&output, true)?);
            agent
                .fetch(&ticket, delete, |payload| bootseal::files::write(&output, payload.expose()))
                .await?;
        }
        Action::Status { json } => {
            let status = Status::read()?;
            common::report(json, &status, &status)?;
        }
        Action::Doctor { ticket, json } => {
            let diagnosis = agent.doctor(ticket.as_deref()).await;
            common::report(json, &diagnosis, &diagnosis)?;
            return Ok(diagnosis.exit);
        }
    }
    Ok(0)
}
