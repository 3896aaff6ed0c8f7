//! What every command starts from: the settings, the terminal and the way to a vault.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::azure::{self, Network, TokenCredential};
use crate::envelope::Generation;
use crate::publish::{CheckOptions, Publisher};
use crate::settings::{Login, Settings, Side};
use crate::ticket::VaultUrl;
use crate::{Exit, Explain, Failure, files};
use clap::ArgMatches;
use indicatif::{ProgressBar, ProgressStyle};
use tracing_subscriber::prelude::*;
use uuid::Uuid;

use crate::cli;
use crate::cli::log::{Lines, ours};

pub struct Context {
    pub settings: Settings,
    pub json: bool,
    /// Draws only on a terminal.
    pub progress: ProgressBar,
}

/// Starts the log, on standard error and clear of the progress line.
pub fn start_terminal(verbose: bool) -> ProgressBar {
    let progress = ProgressBar::new_spinner();
    let bar = progress.clone();
    let lines =
        Lines(move |_, text: &str| drop(bar.suspend(|| io::stderr().write_all(text.as_bytes()))));
    tracing_subscriber::registry().with(ours(verbose)).with(lines).init();
    progress
}

pub fn settings(matches: &ArgMatches, config: Option<PathBuf>) -> Result<Settings, Failure> {
    Ok(cli::flags(matches, Side::Operator)?.or(Settings::of_operator(config)?))
}

/// The subscription that a flag or a variable names.
pub fn subscription(flag: Option<Uuid>) -> Result<Option<Uuid>, Failure> {
    let named = ["AZURE_SUBSCRIPTION_ID", "ARM_SUBSCRIPTION_ID"].into_iter().find_map(|name| {
        let parsed = std::env::var(name).ok()?.trim().parse();
        Some(parsed.map_err(|_| {
            Failure::new(Exit::Setup, format!("{name} is not a GUID"), "see `az account show`")
        }))
    });
    flag.map(Ok).or(named).transpose()
}

pub fn timestamp(at: Option<SystemTime>) -> Option<String> {
    // humantime panics on a time before 1970.
    at.filter(|at| *at >= SystemTime::UNIX_EPOCH)
        .map(|at| humantime::format_rfc3339_seconds(at).to_string())
}

/// Enough of a generation to tell it from the others of its seal.
pub fn short(generation: Option<Generation>) -> String {
    generation.map_or("-".into(), |generation| generation.to_string()[..8].into())
}

/// Names the file that an error is about.
pub fn in_file<E: Explain>(path: &Path) -> impl FnOnce(E) -> Failure {
    let name = files::shown(path);
    move |error| Failure { message: format!("{name}: {error}"), ..error.into() }
}

impl Context {
    pub fn network(&self) -> Result<Network, Failure> {
        Ok(Network::new(Side::Operator, &self.settings)?)
    }

    pub fn login(&self, network: &Network) -> Arc<dyn TokenCredential> {
        azure::login(network, self.settings.credential.unwrap_or(Login::Auto))
    }

    /// The vault of the settings.
    pub fn vault(&self) -> Result<VaultUrl, Failure> {
        let missing = || {
            Failure::new(Exit::Usage, "no vault is named", "pass --vault, or set BOOTSEAL_VAULT")
        };
        let vault = self.network()?.vault(self.settings.vault.as_ref().ok_or_else(missing)?);
        vault.map_err(|error| {
            Failure::new(Exit::Usage, error, "`az keyvault list -o table` shows your vaults")
        })
    }

    pub fn publisher(&self, vault: &VaultUrl, doing: &'static str) -> Result<Publisher, Failure> {
        let publisher = Publisher::from_settings(&self.settings, vault)?;
        let bar = self.spin(doing);
        Ok(publisher.with_progress(Arc::new(move |done, total| match total {
            0 => bar.set_message(format!("{done} secrets seen")),
            _ => bar.set_message(format!("{done} of {total} secrets")),
        })))
    }

    pub fn check_options(&self, raw: bool, allow_credentials_on_disk: bool) -> CheckOptions {
        let default = CheckOptions::default();
        let no_ca_keys = self.settings.no_ca_keys.unwrap_or(default.no_ca_keys);
        CheckOptions { raw, no_ca_keys, allow_credentials_on_disk }
    }

    pub fn spin(&self, doing: &'static str) -> ProgressBar {
        let style = ProgressStyle::with_template("{spinner} {prefix} {msg}")
            .expect("the template is valid");
        self.progress.set_style(style);
        self.progress.set_prefix(doing);
        if !self.progress.is_hidden() {
            self.progress.enable_steady_tick(Duration::from_millis(120));
        }
        self.progress.clone()
    }

    /// Prints a result, or one line of it.
    pub fn report(
        &self,
        value: &impl serde::Serialize,
        text: impl std::fmt::Display,
    ) -> Result<(), Failure> {
        self.progress.suspend(|| cli::report(self.json, value, text))
    }
}
