//! `list`, `revoke` and `sweep`.

use std::path::Path;

use crate::envelope::Name;
use crate::publish::SweepOptions;
use crate::text::{count, printable};
use futures::TryStreamExt;
use serde_json::json;

use super::context::{Context, short, timestamp};
use crate::cli::Outcome;
use crate::files::read_ticket;
use crate::{Exit, Failure};

/// One line a seal, printed as the pages come.
pub async fn list(context: &Context) -> Outcome {
    let publisher = context.publisher(&context.vault()?, "listing")?;
    let (mut seals, mut seen, mut overdue) = (publisher.list(), 0, 0);
    while let Some(seal) = seals.try_next().await? {
        let (updated, expires) = (timestamp(seal.updated), timestamp(seal.expires));
        let line = format!(
            "{}  {:<11}  {}  {:<28}  {:<8}  {:<7}  {}",
            seal.name,
            seal.mode,
            updated.as_deref().unwrap_or("-"),
            expires.as_ref().map_or("never expires".into(), |at| format!("expires {at}")),
            short(seal.generation),
            if seal.is_overdue { "overdue" } else { "-" },
            printable(seal.label.as_deref().unwrap_or_default()),
        );
        let object = json!({
            "name": seal.name, "mode": seal.mode, "updated": updated, "expires": expires, "label": seal.label,
            "generation": seal.generation, "overdue": seal.is_overdue,
        });
        context.report(&object, format!("{}\n", line.trim_end()))?;
        seen += 1;
        overdue += usize::from(seal.is_overdue);
    }
    tracing::info!("{}", count(seen, "seal"));
    if overdue > 0 {
        let hint = "`bootseal status -g GROUP` shows why; `revoke` removes one whose VM never came";
        tracing::warn!(hint, "{} for one machine outlived a normal boot", count(overdue, "seal"));
    }
    Ok(0)
}

pub async fn revoke(context: &Context, seal: &Path) -> Outcome {
    let name = seal.to_str().and_then(|text| text.parse::<Name>().ok()).filter(|_| !seal.exists());
    let removal = match name {
        Some(name) => {
            let vault = context.vault()?;
            let removal = context.publisher(&vault, "revoking")?.revoke(&name).await?;
            // A stub cannot be mistyped, but a name can.
            if removal.deleted == 0 {
                warn_unpurged(removal.not_purged.as_deref());
                let hint = "compare it with `bootseal list`; or else it was used, revoked or swept";
                return Err(Failure::new(Exit::Gone, format!("{vault} has no seal {name}"), hint));
            }
            removal
        }
        None => {
            let ticket = read_ticket(seal)?;
            context.publisher(&ticket.vault, "revoking")?.revoke_ticket(&ticket).await?
        }
    };
    warn_unpurged(removal.not_purged.as_deref());
    let text = match removal.deleted {
        0 => "nothing to delete: the vault does not have this seal\n".into(),
        deleted => format!("revoked: deleted {}\n", count(deleted, "secret")),
    };
    context.report(&removal, text)?;
    Ok(0)
}

pub async fn sweep(context: &Context, options: &SweepOptions) -> Outcome {
    let publisher = context.publisher(&context.vault()?, "sweeping")?;
    // A reader that has gone away is no reason to leave secrets half deleted.
    let mut printed = Ok(());
    let swept = publisher.sweep(options, |garbage| {
        if printed.is_ok() {
            printed =
                context.report(garbage, format!("{:<10}  {}\n", garbage.reason, garbage.name));
        }
    });
    let swept = swept.await?;
    warn_unpurged(swept.not_purged.as_deref());
    let verb = if options.dry_run { "would remove" } else { "removed" };
    tracing::info!("{verb} {}", count(swept.garbage, "secret"));
    if swept.kept > 0 {
        let kept = count(swept.kept, "old seal");
        tracing::info!("left {kept} that --keep or bootseal 0.1.0 made; --kept-too takes them");
    }
    printed.map(|()| 0)
}

fn warn_unpurged(why: Option<&str>) {
    if let Some(why) = why {
        tracing::warn!("deleted secrets can be recovered until the vault's retention ends: {why}");
    }
}
