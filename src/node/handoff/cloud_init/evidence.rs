//! Reads what `cloud-init/handoff/evidence.py` has noted in this boot.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::envelope::Generation;
use crate::files::{self, failed};
use crate::format::report::Cause;
use crate::node::handoff::{Evidence, Given};
use crate::node::store::{Doubt, Task};

pub const STAGES: [&str; 3] = ["init", "config", "final"];

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Note {
    /// The agent's own note, which spares the boot a write to the disk.
    Fetched {
        generation: Generation,
    },
    /// cloud-init has begun to walk its user data.
    Pass {
        given: Given,
        cause: Option<Cause>,
        message: Option<String>,
    },
    /// It has walked the payload, and these are still to run.
    Taken {
        modules: Vec<String>,
        scripts: Vec<String>,
        /// The modules in which the payload may end the boot; `*` for all.
        may_shut_down: Vec<String>,
        output: Option<String>,
    },
    Started {
        module: String,
    },
    /// A script is about to start.
    Script {
        name: String,
    },
    Ended {
        module: String,
    },
    Failed {
        module: String,
        why: String,
    },
    /// A stage has run all its modules.
    Stage {
        stage: String,
    },
    Doubt {
        cause: Cause,
        message: String,
    },
    Unwanted {
        account: String,
    },
    Exposed,
}

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    note: Note,
    at: f64,
}

pub fn append(path: &Path, note: Note, uptime: Duration) -> Result<(), files::Error> {
    let line = format!("{}\n", serde_json::json!(Line { note, at: uptime.as_secs_f64() }));
    let file = OpenOptions::new().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(line.as_bytes())).map_err(failed("write", path))
}

/// Has the notes go to a file on the disk from now on. During a shutdown cloud-init can outlive
/// the agent, so only the next boot can tell how far it got.
pub fn divert(path: &Path, disk: &Path) -> Result<(), files::Error> {
    let (link, mut notes) =
        (path.with_extension("new"), File::open(path).map_err(failed("read", path))?);
    let mut move_over = || {
        io::copy(&mut notes, &mut File::create(disk)?)?;
        symlink(disk, &link)?;
        fs::rename(&link, path)?;
        io::copy(&mut notes, &mut OpenOptions::new().append(true).open(disk)?)
    };
    move_over().map(drop).map_err(failed("write", disk))
}

fn in_words(module: &str) -> String {
    match module {
        "scripts_user" => "runcmd or a script of the payload".into(),
        _ => format!("cloud-init's module {module}"),
    }
}

/// A line that cannot be read is left out: each thing that counts as done needs a line that can.
pub fn parse(text: &str) -> Evidence {
    let mut seen = Evidence::default();
    let (mut stages, mut rebooting, mut is_walked) = (BTreeSet::new(), Vec::new(), false);
    for Line { note, at } in text.lines().filter_map(|line| serde_json::from_str(line).ok()) {
        seen.last_sign = Duration::try_from_secs_f64(at).unwrap_or_default();
        match note {
            Note::Fetched { generation } => seen.generation = Some(generation),
            // Some commands of cloud-init's walk the user data again, and apply nothing.
            Note::Pass { .. } if seen.given == Some(Given::Payload) => {}
            Note::Pass { given, cause, message } => {
                seen.given = Some(given);
                seen.refusal = cause.zip(message).map(|(cause, why)| Doubt::new(cause, why));
                if given != Given::Payload {
                    seen.doubts.clear();
                }
            }
            Note::Taken { modules, scripts, may_shut_down, output } => {
                rebooting = may_shut_down;
                seen.expected.extend(modules.into_iter().map(Task::Module));
                seen.expected.extend(scripts.into_iter().map(Task::Script));
                (seen.output, is_walked) = (output, true);
            }
            Note::Started { module } => {
                seen.running = Some(in_words(&module));
                seen.may_shut_down = rebooting.iter().any(|name| name == "*" || *name == module);
                seen.reached_scripts |= module == "scripts_user";
            }
            Note::Script { name } => drop(seen.met.insert(Task::Script(name))),
            Note::Ended { module } => {
                seen.running = None;
                seen.met.insert(Task::Module(module));
            }
            Note::Failed { module, why } => {
                seen.running = None;
                seen.doubts.push(if module.starts_with("scripts_") {
                    Doubt::new(Cause::ScriptFailed, why)
                } else {
                    Doubt::new(Cause::ModuleFailed, format!("{} failed: {why}", in_words(&module)))
                });
                seen.met.insert(Task::Module(module));
            }
            Note::Stage { stage } => drop(stages.insert(stage)),
            Note::Doubt { cause, message } => seen.doubts.push(Doubt::new(cause, message)),
            Note::Unwanted { account } => drop(seen.unwanted_accounts.insert(account)),
            Note::Exposed => seen.exposed = true,
        }
    }
    seen.finished = stages.contains("final");
    if !stages.is_empty() && !is_walked {
        let message = "the hand-off did not record what the payload asks for";
        seen.doubts.push(Doubt::new(Cause::HandOff, message));
    }
    for stage in STAGES.into_iter().filter(|stage| seen.finished && !stages.contains(*stage)) {
        let message = format!("cloud-init's {stage} stage did not run to its end");
        seen.doubts.push(Doubt::new(Cause::Unfinished, message));
    }
    seen
}
