//! The operator's command line.

mod args;
mod context;
mod emulate;
mod inspect;
mod provision;
mod seal;
mod tend;

use std::process::ExitCode;

use crate::publish::SweepOptions;
use crate::settings::{Settings, Side};
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use tokio::signal::unix::{SignalKind, signal};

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
        Action::Update { stub, payload } => seal::update(context, &stub, &payload).await,
        Action::Inspect { file } => inspect::inspect(context, &file),
        Action::List => tend::list(context).await,
        Action::Revoke { seal } => tend::revoke(context, &seal).await,
        Action::Sweep { dry_run, older_than, shared_too } => {
            let mut options = SweepOptions::default();
            (options.dry_run, options.older_than, options.shared_too) =
                (dry_run, older_than, shared_too);
            tend::sweep(context, &options).await
        }
        Action::Provision(args) => {
            provision::provision(context, args, matches.contains_id("vault")).await
        }
        Action::Demo { payload } => emulate::demo(context, payload.as_deref()).await,
        Action::Emulate(args) => emulate::emulate(context, args).await,
    }
}

async fn interrupt() -> std::io::Result<()> {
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
