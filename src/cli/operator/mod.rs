//! The operator's command line.

mod args;
mod context;
mod emulate;
mod inspect;
mod provision;
mod seal;
mod status;
mod tend;
mod verify;

use std::process::ExitCode;

use crate::publish::SweepOptions;
use crate::settings::{Settings, Side};
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use crate::Failure;
use crate::cli::{self, Outcome};
use args::{Action, Args};
use context::Context;

/// The arguments, for parsing and for the manuals.
pub fn command() -> clap::Command {
    cli::with_settings(Args::command(), Side::Operator)
}

/// Runs the program.
pub fn main() -> ExitCode {
    let matches = command().get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let progress = context::start_terminal(matches.get_flag("verbose"));
    cli::finish(async {
        // The emulator must not pick up the variables of another one.
        let standalone = matches!(args.action, Action::Demo { .. } | Action::Emulate(_));
        let settings = if standalone {
            Settings::default()
        } else {
            context::settings(&matches, args.config)?
        };
        let context = Context { settings, json: args.json, progress };
        let interrupted =
            if matches!(args.action, Action::Emulate(_)) { Ok(0) } else { Err(interruption()) };
        // The command goes first, so that while it reads a terminal, Ctrl-C still ends the process.
        let outcome = tokio::select! {
            biased;
            outcome = act(&context, args.action, &matches) => outcome,
            Ok(()) = interrupt() => interrupted,
        };
        context.progress.finish_and_clear();
        outcome
    })
}

async fn act(context: &Context, action: Action, matches: &ArgMatches) -> Outcome {
    match action {
        Action::Seal(args) => seal::seal(context, *args).await,
        Action::Apply(args) => seal::apply(context, *args).await,
        Action::Update { stub, payload, ttl } => seal::update(context, &stub, &payload, ttl).await,
        Action::Verify { stub, payload } => {
            verify::verify(context, &stub, payload.as_deref()).await
        }
        Action::Rekey { stub, output, ttl } => seal::rekey(context, &stub, &output, ttl).await,
        Action::Inspect { file, allow_credentials_on_disk } => {
            inspect::inspect(context, &file, allow_credentials_on_disk)
        }
        Action::Status(args) => status::status(context, args).await,
        Action::List => tend::list(context).await,
        Action::Revoke { seal } => tend::revoke(context, &seal).await,
        Action::Sweep { dry_run, older_than, shared_too, kept_too } => {
            tend::sweep(context, &SweepOptions { dry_run, older_than, shared_too, kept_too }).await
        }
        Action::Provision(args) => {
            let flags = (matches.contains_id("vault"), matches.contains_id("identity"));
            provision::provision(context, args, flags).await
        }
        Action::Demo { payload } => emulate::demo(context, payload.as_deref()).await,
        Action::Emulate(args) => emulate::emulate(context, args).await,
    }
}

#[cfg(not(unix))]
use tokio::signal::ctrl_c as interrupt;

#[cfg(unix)]
async fn interrupt() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut keyboard, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = keyboard.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

fn interruption() -> Failure {
    let hint =
        "it is safe to run the command again; if it was uploading, `bootseal sweep` tidies up";
    Failure { message: "interrupted".into(), hint: Some(hint.into()), exit: 130 }
}
