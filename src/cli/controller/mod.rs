//! The Cluster API controller.

mod args;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use crate::Exit;
use crate::azure::{self, Network};
use crate::controller::{self, AllowList, Options, SignerOptions};
use crate::settings::{Login, Settings, Side};
use crate::text::{count, printable};
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::prelude::*;

use crate::Failure;
use crate::cli::log::{Lines, ours};
use crate::cli::{self, Outcome};
use args::{Action, Args, Replica, Run};

/// Settings of the command line that here are each policy's own.
const PER_POLICY: [&str; 4] = ["vault", "identity", "owner", "no-ca-keys"];

/// Runs the program.
pub fn main() -> ExitCode {
    let command = cli::with_settings(Args::command(), Side::Operator);
    let command = PER_POLICY.iter().fold(command, |all, name| all.mut_arg(name, |a| a.hide(true)));
    let matches = command.get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let lines = Lines(|_, text: &str| drop(io::stderr().write_all(text.as_bytes())));
    tracing_subscriber::registry().with(ours(matches.get_flag("verbose"))).with(lines).init();
    cli::finish(async {
        match args.action {
            Action::Run(args) => {
                let Run {
                    certificates,
                    webhook_address,
                    sweep_interval,
                    join_timeout,
                    admission_wait,
                    replica,
                } = *args;
                let own = |default: Options| Options {
                    certificate_folder: certificates,
                    webhook_address: webhook_address.unwrap_or(default.webhook_address),
                    sweep_interval: sweep_interval.unwrap_or(default.sweep_interval),
                    join_timeout: join_timeout.unwrap_or(default.join_timeout),
                    admission_wait: admission_wait.unwrap_or(default.admission_wait),
                    ..default
                };
                run(replica, &matches, own).await
            }
            Action::Sign(args) => {
                let kubelet_life =
                    args.kubelet_certificate_life.unwrap_or(SignerOptions::default().kubelet_life);
                let own = |default| Options {
                    signer: Some(SignerOptions { kubelet_life }),
                    lease: "bootseal-signer".into(),
                    drain: Duration::ZERO,
                    ..default
                };
                run(args.replica, &matches, own).await
            }
            Action::Uninstall { admission, json } => uninstall(&admission, json).await,
            Action::Inspect => controller::serve_inspections().map(|()| 0).map_err(system),
            Action::Crds => Ok(cli::print(controller::definitions()).map(|()| 0)?),
        }
    })
}

fn system(error: io::Error) -> Failure {
    Failure::new(Exit::System, error, "check the limits of the pod")
}

/// `own` sets the options of the controller, or of the signer.
async fn run(args: Replica, matches: &ArgMatches, own: impl FnOnce(Options) -> Options) -> Outcome {
    if let Some(name) = PER_POLICY.iter().find(|name| matches.contains_id(name)) {
        let message = format!("--{name} does not apply to the controller");
        return Err(Failure::new(Exit::Usage, message, "each SealPolicy has its own"));
    }
    let file = args.config.map(|file| Settings::from_file(Side::Operator, &file)).transpose()?;
    let settings = (cli::flags(matches, Side::Operator)?)
        .or(Settings::from_env(Side::Operator)?)
        .or(file.unwrap_or_default());
    let network = Network::new(Side::Operator, &settings)?;
    let vaults = |flag: &str, names: &[String]| {
        let resolve = |vault: &String| {
            network.vault(vault).map_err(|error| {
                let message = format!("--{flag} {}: {error}", printable(vault));
                Failure::new(Exit::Usage, message, "name each vault exactly; there are no patterns")
            })
        };
        names.iter().map(resolve).collect::<Result<Vec<_>, _>>()
    };
    let (ca_vaults, vaults) = (
        vaults("allow-ca-vault", &args.allow_ca_vault)?,
        vaults("allow-vault", &args.allow_vault)?,
    );
    let credential = azure::login(&network, settings.credential.unwrap_or(Login::Auto));
    let default =
        own(Options::new(credential, Default::default(), std::env::current_exe().map_err(system)?));
    let options = Options {
        deadline: settings.deadline,
        prefix: settings.prefix.unwrap_or(default.prefix),
        health_address: args.health_address.unwrap_or(default.health_address),
        lease: args.lease.unwrap_or(default.lease),
        lease_duration: args.lease_duration.unwrap_or(default.lease_duration),
        check_interval: args.check_interval.unwrap_or(default.check_interval),
        drain: args.drain.unwrap_or(default.drain),
        ..default
    };
    let allow = AllowList {
        network,
        vaults,
        subscriptions: args.allow_subscription,
        agent_urls: args.allow_agent_url,
        exempt_namespaces: args.exempt_namespace,
        ca_vaults,
        certificate_names: args.allow_certificate_name,
        signer: args.signer_principal,
    };

    let listen = |kind| signal(kind).map_err(system);
    let (mut keyboard, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let stop = async {
        tokio::select! {
            _ = keyboard.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    controller::run(allow, options, stop).await?;
    Ok(0)
}

async fn uninstall(admission: &str, json: bool) -> Outcome {
    let done = controller::uninstall(admission).await?;
    let mut lines = vec![format!("restored {}", count(done.restored.len(), "Secret"))];
    if !done.seals.is_empty() {
        lines.push("these seals stay; once no VM will boot from them, run:".into());
    }
    let seals = done.seals.iter();
    lines.extend(seals.map(|(vault, name)| format!("  bootseal revoke --vault {vault} {name}")));
    lines.extend(done.vaults.iter().map(|vault| format!("the vault {vault} stays")));
    let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
    cli::report(json, &done, text)?;
    Ok(0)
}
