//! The command line's arguments.

use std::path::PathBuf;
use std::time::Duration;

use crate::settings::duration;
use clap::{Parser, Subcommand};
use uuid::Uuid;

/// Keeps an Azure VM's bootstrap data out of custom data: encrypted in Key Vault, fetched at boot
#[derive(Parser)]
#[command(name = "bootseal", version, after_long_help = EXIT_CODES, max_term_width = 100)]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// A TOML file of settings [default: ~/.config/bootseal/*.toml] [env: BOOTSEAL_CONFIG]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Settings")]
    pub config: Option<PathBuf>,
}

const EXIT_CODES: &str = "\
Exit codes:
  0    done
  1    `verify`: the payload differs; `status`: a machine has failed
  2    wrong arguments
  65   the payload or stub is unacceptable, and will never work
  66   the secret is gone from the vault
  69   `status`: a machine's state cannot be known
  74   a local file failed
  75   try again: the cause may pass
  77   the policy forbids it
  78   it will never work until a setting is changed, here or in Azure
  130  interrupted";

const STATUS_CODES: &str = "\
Exit codes:
  0    every machine has booted
  1    a machine has failed
  75   none has failed, and one is still at work
  69   none has failed or is at work, but one's state cannot be known
  66   there is no machine
  78   the machines cannot be listed

With --vault it also says whose generation is old.";

#[derive(Subcommand)]
pub enum Action {
    /// Upload a payload, and print the stub that takes its place as custom data
    Seal(Box<Seal>),
    /// Seal if the stub's file is missing, and update a shared seal if the payload has changed
    Apply(Box<Apply>),
    /// Replace the payload of a shared stub; machines that have booted do not get it
    Update {
        /// The stub; - is standard input
        stub: PathBuf,
        #[command(flatten)]
        payload: PayloadFile,
        /// Let `sweep` delete it this long from now, such as 24h; an expired seal needs it
        #[arg(long, value_name = "TIME", value_parser = duration)]
        ttl: Option<Duration>,
    },
    /// Read and authenticate what a stub opens now, and compare it with a file
    Verify {
        /// The stub; - is standard input
        stub: PathBuf,
        /// What it should open; - is standard input
        payload: Option<PathBuf>,
    },
    /// Seal a stub's live payload under a new key and name; the old stub works until `revoke`
    Rekey {
        /// The old stub; - is standard input
        stub: PathBuf,
        #[command(flatten)]
        output: Output,
        /// Let `sweep` delete it after this long [default: when the old one expires]
        #[arg(long, value_name = "TIME", value_parser = duration)]
        ttl: Option<Duration>,
    },
    /// Describe a stub without its key, or a payload without its content
    Inspect {
        /// A stub, ticket or payload; - is standard input
        file: PathBuf,
        /// Accept a credential in what stays on the machine's disk, such as bootcmd
        #[arg(long)]
        allow_credentials_on_disk: bool,
    },
    /// Show which machines have booted, which have failed and why, from their boot diagnostics
    #[command(after_long_help = STATUS_CODES)]
    Status(Status),
    /// List the seals in a vault
    List,
    /// Delete and purge a seal, so that its stub opens nothing
    Revoke {
        /// A stub's file, or a name as `list` shows it; - is standard input
        #[arg(value_name = "STUB|NAME")]
        seal: PathBuf,
    },
    /// Delete expired seals, old generations and what interrupted commands left
    Sweep {
        /// Show what would go, and delete nothing
        #[arg(long)]
        dry_run: bool,
        /// Also delete one-machine seals of at least this age, such as 7d
        #[arg(long, value_name = "TIME", value_parser = duration)]
        older_than: Option<Duration>,
        /// Let --older-than take shared seals too, whether or not machines still use them
        #[arg(long, requires = "older_than")]
        shared_too: bool,
        /// Let --older-than take seals that were made with --keep, or by bootseal 0.1.0
        #[arg(long, requires = "older_than")]
        kept_too: bool,
    },
    /// Make or adopt a vault, with least-privilege roles for machines and for you
    Provision(Provision),
    /// Show the whole job against the emulator: no Azure account, no root, no network
    Demo {
        /// Your own payload [default: a kubeadm control plane's, with throwaway keys]
        payload: Option<PathBuf>,
    },
    /// Run Key Vault, the metadata service, Entra ID and Resource Manager on loopback
    Emulate(Emulate),
}

#[derive(clap::Args)]
pub struct PayloadFile {
    /// What would have been the custom data; - is standard input
    #[arg(id = "payload", value_name = "PAYLOAD")]
    pub path: PathBuf,
    /// Take any bytes as they are, for `bootseal-agent fetch`
    #[arg(long)]
    pub raw: bool,
    /// Accept a credential in what stays on the machine's disk, such as bootcmd
    #[arg(long)]
    pub allow_credentials_on_disk: bool,
}

#[derive(clap::Args)]
pub struct Output {
    /// Write the stub to this file, with mode 0600 [default: standard output]
    #[arg(id = "output", long, short, value_name = "STUB")]
    pub path: Option<PathBuf>,
    /// Replace the file if it exists; the seal of the old stub stays in the vault
    #[arg(long, requires = "output")]
    pub force: bool,
    /// Write the stub in base64, as Bicep and ARM templates take it
    #[arg(long)]
    pub base64: bool,
}

#[derive(clap::Args)]
pub struct Seal {
    #[command(flatten)]
    pub payload: PayloadFile,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub options: SealOptions,
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    pub payload: PayloadFile,
    /// The stub's file, which must last from run to run; it gets mode 0600
    #[arg(long, value_name = "FILE")]
    pub stub: PathBuf,
    /// Where the stub cannot serve, seal anew and replace the file; the old seal stays in the vault
    #[arg(long)]
    pub reseal: bool,
    /// Write the stub in base64, as Bicep and ARM templates take it
    #[arg(long)]
    pub base64: bool,
    #[command(flatten)]
    pub options: SealOptions,
}

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    pub place: Place,
    /// Only this VM; repeat it for more
    #[arg(long, value_name = "NAME")]
    pub vm: Vec<String>,
    /// Only this scale set's instances; repeat it for more
    #[arg(long, value_name = "NAME")]
    pub scale_set: Vec<String>,
    /// Show each change, until no machine is at work
    #[arg(long)]
    pub watch: bool,
    /// The pause between looks
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s", requires = "watch")]
    pub interval: Duration,
    /// When to stop watching
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "30m", requires = "watch")]
    pub timeout: Duration,
}

#[derive(clap::Args)]
pub struct Place {
    /// A resource group that exists
    #[arg(long, short = 'g', value_name = "NAME")]
    pub resource_group: String,
    /// The subscription [default: AZURE_SUBSCRIPTION_ID, ARM_SUBSCRIPTION_ID, or the only one]
    #[arg(long, value_name = "ID")]
    pub subscription: Option<Uuid>,
}

#[derive(clap::Args)]
pub struct SealOptions {
    /// For many machines, or one that gets reimaged: no machine deletes it, and it can be updated
    #[arg(long)]
    pub shared: bool,
    /// Let `sweep` delete it after this long, such as 24h [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub ttl: Option<Duration>,
    /// A note for `list`; anyone who can list the vault sees it
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// The machine's egress proxy
    #[arg(long, value_name = "URL", help_heading = MACHINE)]
    pub node_proxy: Option<String>,
    /// Trust roots for the machine besides its own, as PEM
    #[arg(long, value_name = "FILE", help_heading = MACHINE)]
    pub node_ca_file: Option<PathBuf>,
    /// How long the boot waits for the payload [default: 3m]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = MACHINE)]
    pub node_boot_deadline: Option<Duration>,
    /// How long the machine keeps trying after that [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = MACHINE)]
    pub node_deadline: Option<Duration>,
    /// Do not let the machine delete the secrets
    #[arg(long, help_heading = MACHINE)]
    pub keep: bool,
    /// Where a machine whose image has no agent downloads it
    #[arg(long, value_name = "URL", requires = "agent_sha256", help_heading = MACHINE)]
    pub agent_url: Option<String>,
    /// The SHA-256 that the download must have
    #[arg(long, value_name = "HEX", requires = "agent_url", help_heading = MACHINE)]
    pub agent_sha256: Option<String>,
}

const MACHINE: &str = "On the machine";

#[derive(clap::Args)]
pub struct Provision {
    #[command(flatten)]
    pub place: Place,
    /// Derive a globally unique vault name from this one, instead of taking --vault
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// A new vault's region [default: the resource group's]
    #[arg(long, value_name = "REGION")]
    pub location: Option<String>,
    /// Identities that may only get, as for shared stubs; --identity may also delete and purge
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub reader: Vec<crate::ticket::Identity>,
    /// Principal IDs that may seal, besides your own
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub writer: Vec<Uuid>,
    /// Show the changes, and make none
    #[arg(long)]
    pub dry_run: bool,
    /// Take the roles of the named --identity, --reader and --writer away, and change nothing else
    #[arg(long, conflicts_with = "delete")]
    pub withdraw: bool,
    /// Remove what provisioning made, after asking
    #[arg(long)]
    pub delete: bool,
    /// Do not ask
    #[arg(long, requires = "delete")]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Emulate {
    /// A JSON file of delays, faults and identities; see docs/emulator.md
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// The port with TLS [default: a free one]
    #[arg(long, value_name = "PORT")]
    pub port: Option<u16>,
    /// The metadata service's port [default: a free one]
    #[arg(long, value_name = "PORT")]
    pub imds_port: Option<u16>,
}
