//! What every command starts from: the settings, the terminal and the way to a vault.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::azure::{self, Network, TokenCredential};
use crate::publish::Publisher;
use crate::settings::{Login, Settings, Side};
use crate::ticket::VaultUrl;
use crate::{Exit, Explain, Failure, files};
use clap::ArgMatches;
use indicatif::{ProgressBar, ProgressStyle};
use tracing_subscriber::prelude::*;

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
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("XDG_CONFIG_HOME").or(variable("HOME").map(|home| home.join(".config")));
    let files = match (config.or(variable("BOOTSEAL_CONFIG")), home) {
        (Some(file), _) => Settings::from_file(Side::Operator, &file)?,
        (None, Some(home)) => Settings::from_folder(Side::Operator, &home.join("bootseal"))?,
        (None, None) => Settings::default(),
    };
    Ok(cli::flags(matches, Side::Operator)?.or(Settings::from_env(Side::Operator)?).or(files))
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

    /// A stub names its vault, but never a proxy, a trust root or a domain to send tokens to.
    pub fn publisher(&self, vault: &VaultUrl, doing: &'static str) -> Result<Publisher, Failure> {
        let network = self.network()?.in_cloud_of(vault);
        let mut publisher = Publisher::new(&network, vault, self.login(&network))?;
        if let Some(owner) = &self.settings.owner {
            publisher = publisher.with_owner(owner);
        }
        if let Some(deadline) = self.settings.deadline {
            publisher = publisher.with_deadline(deadline);
        }
        let bar = self.spin(doing);
        Ok(publisher.with_progress(Arc::new(move |done, total| match total {
            0 => bar.set_message(format!("{done} secrets seen")),
            _ => bar.set_message(format!("{done} of {total} secrets")),
        })))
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
