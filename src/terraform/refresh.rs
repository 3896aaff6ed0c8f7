//! Bringing the state in line with the vault. It writes nothing there.

use super::migration::{find_earlier, is_adopted};
use super::protocol::{Value, Warnings};
use super::provider::Context;
use super::record::{Record, Status};
use crate::azure::Kind;
use crate::publish::Error;
use crate::{Failure, envelope};

/// A seal that is gone stays in the state, since its resource may have earlier ones.
pub async fn refresh(
    context: &Context,
    state: &mut Value,
    warnings: &mut Warnings,
) -> Result<(), Failure> {
    let Some(mut record) = Record::read(state)? else { return Ok(()) };
    // A seal for one machine cannot change, and is meant to go.
    if !record.is_shared() && !is_adopted(state) {
        return Ok(());
    }
    if !context.is_known {
        let why = "The provider's block has a value that is known only at apply.";
        warnings.push(("The seal was not refreshed", why.into()));
        return Ok(());
    }
    find_earlier(context, state, &mut record).await?;
    let status = match context.publisher(&record.ticket.vault)?.verify(&record.ticket).await {
        Ok(live) => {
            state.set("label", live.tags.label.as_deref());
            if !state["owner"].is_null() {
                state.set("owner", &*live.tags.owner);
            }
            let generation = Value::from(&*live.generation.to_string());
            let digest =
                state["payload_version"].is_null().then(|| record.digest(&live.payload, state));
            // Without a digest, only the generation shows that someone else has written it.
            let is_same = match &digest {
                Some(digest) => *digest == state["payload_digest"] || is_adopted(state),
                None => generation == state["generation"],
            };
            if let Some(digest) = digest {
                state.set("payload_digest", digest);
                state.set("generation", generation);
            }
            match (is_same, live.is_expired) {
                (false, _) => Status::Changed,
                (true, true) => Status::Expired,
                (true, false) => Status::Current,
            }
        }
        Err(error) => status_after(error)?,
    };
    record.status = if record.is_shared() { status } else { Status::Current };
    record.save(state);
    Ok(())
}

/// An outage, a refusal or a gateway's 404 says nothing about the seal, and stays an error.
pub fn status_after(error: Error) -> Result<Status, Error> {
    use envelope::Error::{Changed, Missing, UnknownVersion};
    match error {
        Error::Azure(cause) if cause.kind() == Kind::NotFound && cause.is_gone() => {
            Ok(Status::Gone)
        }
        Error::Envelope(Missing(1..) | Changed(1..)) => Ok(Status::Damaged),
        Error::Envelope(UnknownVersion(_)) => Err(error),
        Error::Envelope(_) | Error::NotOurs => Ok(Status::Overwritten),
        _ => Err(error),
    }
}
