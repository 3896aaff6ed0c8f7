//! `verify`.

use std::path::Path;

use crate::files::{self, read_ticket};
use crate::payload::MAX_PAYLOAD;
use crate::text::count;
use serde_json::json;

use super::context::{Context, short, timestamp};
use super::seal::check_inputs;
use crate::cli::{NEGATIVE, Outcome};

pub async fn verify(context: &Context, stub: &Path, payload: Option<&Path>) -> Outcome {
    payload.iter().try_for_each(|payload| check_inputs(stub, payload))?;
    let ticket = read_ticket(stub)?;
    let file = payload.map(|path| files::read_up_to(path, MAX_PAYLOAD)).transpose()?;
    let live = context.publisher(&ticket.vault, "verifying")?.verify(&ticket).await?;
    if live.is_expired {
        tracing::warn!("the seal has expired, so the next sweep deletes it");
    }

    let equal = file.map(|file| live.equals(&file));
    let (name, updated) = (&ticket.claim.name, timestamp(live.updated));
    let mut text = format!(
        "authentic: {name}, generation {}, {} bytes in {}, written {}\n",
        short(Some(live.generation)),
        live.payload.len(),
        count(live.chunks, "secret"),
        updated.as_deref().unwrap_or("-"),
    );
    if let Some((equal, path)) = equal.zip(payload) {
        text += &format!(
            "{} {}\n",
            if equal { "equal to" } else { "DIFFERENT from" },
            files::shown(path)
        );
    }
    let object = json!({
        "name": name, "mode": ticket.claim.mode(), "generation": live.generation,
        "size": live.payload.len(), "chunks": live.chunks, "updated": updated,
        "expires": timestamp(live.expires), "expired": live.is_expired, "equal": equal,
    });
    context.report(&object, text)?;
    Ok(if equal == Some(false) { NEGATIVE } else { 0 })
}
