//! `list`, `revoke` and `sweep`.

use std::path::Path;
use std::time::SystemTime;

use crate::envelope::Name;
use crate::publish::SweepOptions;
use crate::text::{count, printable};
use futures::TryStreamExt;
use serde_json::json;

use super::context::Context;
use crate::cli::Outcome;
use crate::files::read_ticket;

fn timestamp(at: Option<SystemTime>) -> Option<String> {
    // humantime panics on a time before 1970.
    at.filter(|at| *at >= SystemTime::UNIX_EPOCH)
        .map(|at| humantime::format_rfc3339_seconds(at).to_string())
}

/// One line a seal, printed as the pages come.
pub async fn list(context: &Context) -> Outcome {
    let publisher = context.publisher(&context.vault()?, "listing")?;
    let (mut seals, mut seen) = (publisher.list(), 0);
    while let Some(seal) = seals.try_next().await? {
        let (updated, expires) = (timestamp(seal.updated), timestamp(seal.expires));
        let line = format!(
            "{}  {:<11}  {}  {:<28}  {}",
            seal.name,
            seal.mode,
            updated.as_deref().unwrap_or("-"),
            expires.as_ref().map_or("never expires".into(), |at| format!("expires {at}")),
            printable(seal.label.as_deref().unwrap_or_default()),
        );
        let object = json!({
            "name": seal.name, "mode": seal.mode, "updated": updated, "expires": expires, "label": seal.label,
        });
        context.report(&object, format!("{}\n", line.trim_end()))?;
        seen += 1;
    }
    tracing::info!("{}", count(seen, "seal"));
    Ok(0)
}

pub async fn revoke(context: &Context, seal: &Path) -> Outcome {
    let name = seal.to_str().and_then(|text| text.parse::<Name>().ok()).filter(|_| !seal.exists());
    let removal = match name {
        Some(name) => context.publisher(&context.vault()?, "revoking")?.revoke(&name).await?,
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
    printed.map(|()| 0)
}

fn warn_unpurged(why: Option<&str>) {
    if let Some(why) = why {
        tracing::warn!("deleted secrets can be recovered until the vault's retention ends: {why}");
    }
}
