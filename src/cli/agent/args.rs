//! The agent's arguments.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

/// Fetches this machine's sealed bootstrap data from Azure Key Vault, and applies it
#[derive(Parser)]
#[command(name = "bootseal-agent", version, after_long_help = EXIT_CODES, max_term_width = 100)]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
}

const EXIT_CODES: &str = "\
Exit codes:
  0   done
  2   wrong arguments
  65  the ticket or the envelope is damaged, and will never work
  66  the secret is gone from the vault
  74  a local file or program failed
  75  try again: the cause may pass
  78  it will never work until a setting is changed, here or in Azure

Settings are also read from /etc/bootseal/*.toml.";

#[derive(Subcommand)]
pub enum Action {
    /// Fetch the payload for the boot that is waiting for it; the stub calls this
    Boot,
    /// Finish the bootstrap: apply the payload if the boot could not, then wipe and delete it
    Run {
        /// A ticket or stub to use instead of the machine's own; - is standard input
        #[arg(long, value_name = "FILE")]
        ticket: Option<PathBuf>,
    },
    /// Stay in the background for a shutdown, a stall or a deletion to retry; `boot` starts this
    Watch,
    /// Wait for a control plane's certificates, check and write them; its payload calls this
    Certificates,
    /// Fetch and verify a payload to a file, and do not apply it
    Fetch {
        /// A ticket or a whole stub; - is standard input
        #[arg(long, value_name = "FILE")]
        ticket: PathBuf,
        /// The file to write or replace, with mode 0600; - is standard output
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// Delete and purge the secrets once the payload is written
        #[arg(long)]
        delete: bool,
    },
    /// Show where this machine stands, and what happens next
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Find the broken link between the ticket and the vault; changes nothing
    Doctor {
        /// A ticket or stub to check instead of the machine's own; - is standard input
        #[arg(long, value_name = "FILE")]
        ticket: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}
