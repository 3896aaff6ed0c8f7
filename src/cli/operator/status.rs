//! `status`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::publish::{Fleet, MachineStatus, Publisher, Selection, Summary};
use crate::text::count;
use crate::{Exit, Failure};
use serde_json::json;

use super::args::Status;
use super::context::{Context, short, subscription};
use crate::cli::{NEGATIVE, Outcome};

/// No error has this code, so a pipeline can accept it.
const UNKNOWN: u8 = 69;
const HEADINGS: [&str; 6] = ["MACHINE", "SEAL", "GENERATION", "STATE", "AGE", "CAUSE"];

pub async fn status(context: &Context, args: Status) -> Outcome {
    let fleet = fleet(context)?;
    let subscription = match subscription(args.place.subscription)? {
        Some(id) => id,
        None => fleet.only_subscription().await?,
    };
    let mut selection = Selection::group(subscription, args.place.resource_group);
    (selection.vms, selection.scale_sets) = (args.vm, args.scale_set);

    let (mut table, mut printed) = (Table::default(), Ok(()));
    let timeout = if args.watch { args.timeout } else { Default::default() };
    let all = fleet.watch(&selection, (args.interval, timeout), |all| {
        if printed.is_ok() {
            printed = table.show_changes(context, all);
        }
    });
    let all = all.await?;
    printed?;
    if all.is_empty() {
        let hint = "check the resource group, the subscription and any --prefix";
        return Err(Failure::new(Exit::Gone, "there is no machine", hint));
    }

    let summary = Summary::of(&all);
    context.report(&json!({"summary": summary}), format!("{summary}\n"))?;
    let remedies: BTreeSet<_> =
        all.iter().filter_map(|m| Some((&m.state, m.remedy.as_ref()?))).collect();
    for (state, remedy) in remedies {
        let machines = all.iter().filter(|machine| machine.remedy.as_ref() == Some(remedy)).count();
        tracing::warn!(hint = remedy, "{}: {state}", count(machines, "machine"));
    }
    if context.settings.vault.is_none()
        && all.iter().any(|m| m.generation.is_some() && m.currency.is_none())
    {
        tracing::info!("note: with --vault, each generation is marked as current or old");
    }
    Ok(match summary {
        Summary { failed: 1.., .. } => NEGATIVE,
        Summary { waiting: 1.., .. } => Exit::TryAgain as u8,
        Summary { unknown: 1.., .. } => UNKNOWN,
        _ => 0,
    })
}

fn fleet(context: &Context) -> Result<Fleet, Failure> {
    let settings = &context.settings;
    let vault = settings.vault.as_ref().map(|_| context.vault()).transpose()?;
    let network =
        vault.iter().fold(context.network()?, |network, vault| network.in_cloud_of(vault));
    let login = context.login(&network);
    let mut fleet = Fleet::new(&network, Arc::clone(&login))?;
    if let Some(vault) = &vault {
        fleet = fleet.with_vault(Publisher::new(&network, vault, login)?);
    }
    if let Some(deadline) = settings.deadline {
        fleet = fleet.with_deadline(deadline);
    }
    if let Some(prefix) = &settings.prefix {
        fleet = fleet.with_prefix(prefix.clone());
    }
    let bar = context.spin("reading");
    Ok(fleet.with_progress(Arc::new(move |done, total| {
        bar.set_message(format!("{done} of {total} consoles"))
    })))
}

#[derive(Default)]
struct Table {
    /// Each machine as it was last shown, but for its age.
    shown: HashMap<String, MachineStatus>,
    widths: [usize; 6],
}

impl Table {
    fn show_changes(&mut self, context: &Context, all: &[MachineStatus]) -> Result<(), Failure> {
        let is_first = self.shown.is_empty();
        let changed = all.iter().filter(|&machine| {
            let timeless = MachineStatus { age_seconds: None, ..machine.clone() };
            self.shown.insert(machine.id.clone(), timeless.clone()) != Some(timeless)
        });
        let rows: Vec<_> = changed.map(|machine| (machine, cells(machine))).collect();
        let headings = HEADINGS.map(String::from);
        for cells in rows.iter().map(|(_, cells)| cells).chain([&headings]) {
            for (width, cell) in self.widths.iter_mut().zip(cells) {
                *width = cell.chars().count().max(*width);
            }
        }
        if is_first && !rows.is_empty() && !context.json {
            context.report(&(), self.line(&headings))?;
        }
        rows.iter().try_for_each(|(machine, cells)| context.report(machine, self.line(cells)))
    }

    fn line(&self, cells: &[String; 6]) -> String {
        let padded =
            cells[..5].iter().zip(self.widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", (padded.collect::<String>() + &cells[5]).trim_end())
    }
}

fn cells(machine: &MachineStatus) -> [String; 6] {
    let currency = machine.currency.map(|currency| format!(" {currency}")).unwrap_or_default();
    let age = machine.age_seconds.map(|seconds| match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    });
    [
        machine.name.clone(),
        machine.seal.as_ref().map_or("-".into(), ToString::to_string),
        short(machine.generation) + &currency,
        machine.state.clone(),
        age.unwrap_or("-".into()),
        machine.cause(),
    ]
}
