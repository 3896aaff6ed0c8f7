//! `provision`.

use std::io::{self, IsTerminal};

use uuid::Uuid;

use crate::publish::{Provision, Provisioned, Provisioner, Verb, vault_name};
use crate::text::printable;
use crate::ticket::Identity;
use crate::{Exit, Failure};

use super::args;
use super::context::{Context, subscription};
use crate::cli::Outcome;

pub async fn provision(
    context: &Context,
    args: args::Provision,
    (vault_is_a_flag, identity_is_a_flag): (bool, bool),
) -> Outcome {
    if args.cluster.is_some() == vault_is_a_flag
        && (vault_is_a_flag || context.settings.vault.is_none())
    {
        let hint = "pass --cluster NAME to derive a vault's name, or --vault NAME";
        return Err(Failure::new(Exit::Usage, "name either a cluster or a vault", hint));
    }
    let vault = args.cluster.is_none().then(|| context.vault()).transpose()?;
    let network = context.network()?;
    let network = vault.iter().fold(network, |network, vault| network.in_cloud_of(vault));
    let mut provisioner = Provisioner::new(&network, context.login(&network))?;
    if let Some(deadline) = context.settings.deadline {
        provisioner = provisioner.with_deadline(deadline);
    }

    let mut identities = context.settings.identity.iter().flatten().chain(&args.reader);
    let implied = identities.find_map(|it| subscription_of(it, &args.place.resource_group));
    let subscription = match subscription(args.place.subscription)?.or(implied) {
        Some(id) => id,
        None => provisioner.only_subscription().await?,
    };
    let derived = || {
        vault_name(
            subscription,
            &args.place.resource_group,
            args.cluster.as_deref().unwrap_or_default(),
        )
    };
    let name = vault.map_or_else(derived, |vault| vault.name().into());

    let mut wanted = Provision::new(subscription, &args.place.resource_group, name);
    wanted.location = args.location;
    wanted.nodes = context.settings.identity.clone().unwrap_or_default();
    wanted.readers = args.reader;
    wanted.writers = args.writer;
    wanted.dry_run = args.dry_run;
    // An identity in a variable or a file is there for sealing. Nobody means to withdraw it, or to
    // give it more than the reader role if it has that.
    wanted.nodes_are_implied = !identity_is_a_flag;
    if wanted.nodes_are_implied && args.withdraw {
        wanted.nodes.clear();
    }
    if args.withdraw && wanted.nodes.len() + wanted.readers.len() + wanted.writers.len() == 0 {
        let hint = "pass --identity, --reader or --writer";
        return Err(Failure::new(Exit::Usage, "--withdraw names no grant", hint));
    }

    if args.delete && !args.yes && !args.dry_run {
        let mut rehearsal = wanted.clone();
        rehearsal.dry_run = true;
        confirm(&provisioner.delete(&rehearsal).await?).await?;
    }
    context.spin(if args.delete { "deleting" } else { "provisioning" });
    let done = if args.delete {
        provisioner.delete(&wanted).await
    } else if args.withdraw {
        provisioner.withdraw(&wanted).await
    } else {
        provisioner.provision(&wanted).await
    }?;
    if done.changes.is_empty() {
        let name = done.vault.name();
        tracing::warn!(
            "nothing to delete: the resource group has no vault {name}, and none of its roles"
        );
    }
    let heading = if args.dry_run { "dry run: nothing was changed\n" } else { "" };
    context.report(&done, format!("{heading}{}vault    {}\n", changes(&done), done.vault))?;
    Ok(0)
}

/// The subscription of an identity that is in `group`.
fn subscription_of(identity: &Identity, group: &str) -> Option<Uuid> {
    match identity.to_string().split('/').collect::<Vec<_>>()[..] {
        ["", _, subscription, _, own, ..] if own.eq_ignore_ascii_case(group) => {
            subscription.parse().ok()
        }
        _ => None,
    }
}

fn changes(done: &Provisioned) -> String {
    done.changes
        .iter()
        .map(|change| format!("{:<8} {}\n", change.verb, printable(&change.resource)))
        .collect()
}

async fn confirm(plan: &Provisioned) -> Result<(), Failure> {
    let name = plan.vault.name();
    if plan.changes.iter().all(|change| change.verb == Verb::Keep) {
        return Ok(());
    } else if !io::stdin().is_terminal() {
        let hint = "see what would go with --dry-run, then pass --yes";
        return Err(Failure::new(
            Exit::Usage,
            "--delete needs a confirmation, and there is no terminal",
            hint,
        ));
    }
    eprint!("{}Machines that have not booted yet will fail. Type {name} to go on: ", changes(plan));
    // Off this thread, so that Ctrl-C is heard.
    match tokio::task::spawn_blocking(|| io::stdin().lines().next()).await {
        Ok(Some(Ok(typed))) if typed.trim() == name => Ok(()),
        _ => Err(Failure::new(Exit::Usage, "that is not the vault's name", "nothing was deleted")),
    }
}
