//! The controller's arguments.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::controller::NamePattern;
use crate::settings::duration;
use clap::{Parser, Subcommand};
use uuid::Uuid;

/// Seals the bootstrap data of Cluster API machines on Azure
#[derive(Parser)]
#[command(name = "bootseal-controller", version, max_term_width = 100)]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Serve the webhook, and seal while this replica leads
    Run(Box<Run>),
    /// Sign for the clusters whose CA keys stay in Key Vault; give it an identity of its own
    Sign(Box<Sign>),
    /// Stop holding Secrets, and put every payload back in `value`; it needs only a kubeconfig
    Uninstall {
        /// The name of the webhook configuration and of the guard's binding
        #[arg(long, value_name = "NAME", default_value = "bootseal")]
        admission: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the CustomResourceDefinitions
    Crds,
    /// The child process in which `run` inspects payloads
    #[command(hide = true)]
    Inspect,
}

#[derive(clap::Args)]
pub struct Run {
    /// The folder of the webhook's tls.crt and tls.key, which may change at any time
    #[arg(long, value_name = "FOLDER")]
    pub certificates: PathBuf,
    /// Where the webhook listens [default: 0.0.0.0:9443]
    #[arg(long, value_name = "ADDRESS")]
    pub webhook_address: Option<SocketAddr>,
    /// How often the superseded payloads of pools are deleted [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    pub sweep_interval: Option<Duration>,
    /// How long a machine may have its bootstrap data and no node, before it is named [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    pub join_timeout: Option<Duration>,
    /// How long the webhook waits to judge a payload, before it leaves that to the leader [default: 25ms]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub admission_wait: Option<Duration>,
    #[command(flatten)]
    pub replica: Replica,
}

#[derive(clap::Args)]
pub struct Sign {
    /// The longest life of a kubelet's client certificate [default: 365d]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    pub kubelet_certificate_life: Option<Duration>,
    #[command(flatten)]
    pub replica: Replica,
}

#[derive(clap::Args)]
pub struct Replica {
    /// An existing vault that policies may name; repeat it for each
    #[arg(long, value_name = "VAULT")]
    pub allow_vault: Vec<String>,
    /// A subscription in which policies may have vaults made; repeat it for each
    #[arg(long, value_name = "ID")]
    pub allow_subscription: Vec<Uuid>,
    /// A URL that policies may have the agent downloaded from; repeat it for each
    #[arg(long, value_name = "URL")]
    pub allow_agent_url: Vec<String>,
    /// A namespace whose machines are all exempt; repeat it for each
    #[arg(long, value_name = "NAME")]
    pub exempt_namespace: Vec<String>,
    /// A vault in which policies may have CA keys made; repeat it for each
    #[arg(long, value_name = "VAULT")]
    pub allow_ca_vault: Vec<String>,
    /// A name, pattern or range that may be in a control plane's certificates; repeat it for each
    #[arg(long, value_name = "PATTERN")]
    pub allow_certificate_name: Vec<NamePattern>,
    /// The principal ID of the signer's identity, which gets a role on each vault that is made
    #[arg(long, value_name = "ID")]
    pub signer_principal: Option<Uuid>,
    /// Where /healthz, /readyz and /metrics are served [default: 0.0.0.0:8080]
    #[arg(long, value_name = "ADDRESS")]
    pub health_address: Option<SocketAddr>,
    /// The Lease that elects the leader, in the controller's namespace [default: bootseal, or bootseal-signer]
    #[arg(long, value_name = "NAME")]
    pub lease: Option<String>,
    /// How long a silent leader keeps the lead [default: 15s]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    pub lease_duration: Option<Duration>,
    /// How often each policy's vault and admission, or each cluster's CAs, are checked [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    pub check_interval: Option<Duration>,
    /// How long the webhook goes on after SIGTERM, while its Service forgets it [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub drain: Option<Duration>,
    /// A TOML file of the settings below
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

fn interval(text: &str) -> Result<Duration, String> {
    let time = duration(text).map_err(|error| error.to_string())?;
    if time < Duration::from_secs(1) { Err("it must be at least 1s".into()) } else { Ok(time) }
}
