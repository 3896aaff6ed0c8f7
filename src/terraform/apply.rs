//! Carrying out a plan. The state is written after each step that cannot be undone.

use std::time::Duration;

use super::arguments::{self, invalid};
use super::migration::{find_earlier, is_adopted};
use super::plan::{self, has_same_version, lost_payload};
use super::protocol::{Value, Warnings};
use super::provider::Context;
use super::record::{Record, Status, parse_secret_id, secret_id};
use super::refresh::status_after;
use crate::azure::Removal;
use crate::envelope::Name;
use crate::publish::{Error, Publisher, Retag, SealOptions, UpdateOptions};
use crate::{Exit, Explain, Failure, Payload, Ticket};

const UNDO_DEADLINE: Duration = Duration::from_secs(10);

/// One apply. `config` has the payload, and `planned` the rest, as `ignore_changes` leaves it.
struct Run<'a> {
    context: &'a Context,
    planned: &'a Value,
    config: &'a Value,
    options: SealOptions,
    publisher: Publisher,
}

pub async fn apply(
    context: &Context,
    state: &mut Value,
    planned: &Value,
    config: &Value,
    warnings: &mut Warnings,
) -> Result<(), Failure> {
    let mut old = Record::read(state)?;
    if let Some(old) = &mut old {
        find_earlier(context, state, old).await?;
    }
    let vault = plan::vault(context, state, old.as_ref(), planned)?;
    let publisher =
        context.writer(&vault.ok_or_else(|| invalid("vault", "it is not known"))?, planned)?;
    let run = Run { context, planned, config, options: arguments::options(planned)?, publisher };
    let mut record = match old {
        Some(old) if planned["custom_data"].is_known() => run.update(state, old).await?,
        old => run.seal(state, old, warnings).await?,
    };
    if planned["revoke_previous"].is_true() {
        revoke_previous(context, state, &mut record, warnings).await?;
    }
    Ok(())
}

impl Run<'_> {
    fn payload(&self) -> Result<Payload, Failure> {
        let checked = arguments::payload(self.config, self.planned, self.context.no_ca_keys())?;
        Ok(checked.ok_or_else(|| invalid("payload", "it is not set"))?.payload)
    }

    /// The planned state, with what the plan left open about the payload.
    fn state_with(&self, record: &Record, payload: Option<&Payload>) -> Value {
        let mut state = self.planned.clone();
        if !state["payload_digest"].is_known() {
            let payload = payload.filter(|_| state["payload_version"].is_null());
            state.set(
                "payload_digest",
                payload.map_or(Value::Null, |it| record.digest(it, self.planned)),
            );
        }
        record.save(&mut state);
        state
    }

    async fn seal(
        &self,
        state: &mut Value,
        old: Option<Record>,
        warnings: &mut Warnings,
    ) -> Result<Record, Failure> {
        let payload = match &old {
            Some(old) => self.carried_over(state, old, warnings).await?,
            None => None,
        };
        let payload = payload.map_or_else(|| self.payload(), Ok)?;
        let is_used_up = match &old {
            Some(old) if !old.is_shared() => {
                self.context.publisher(&old.ticket.vault)?.is_used_up(&old.ticket).await
            }
            _ => false,
        };
        let upload = self.publisher.prepare(&payload, &self.options)?;
        let (name, pin) = (upload.sealed.ticket.claim.name.clone(), upload.envelope.pin);
        let sent = self.publisher.send(upload).await;
        if sent.is_err() {
            // The state will not have its name, so no destroy would find what did arrive.
            drop(
                self.publisher.clone().with_deadline(UNDO_DEADLINE).revoke_pinned(&name, pin).await,
            );
        }
        let sealed = sent?;

        let previous = old.map(|Record { ticket, mut previous, .. }| {
            previous.extend((!is_used_up).then(|| secret_id(&ticket.vault, &ticket.claim.name)));
            previous
        });
        let record = Record {
            ticket: sealed.ticket,
            status: Status::Current,
            previous: previous.unwrap_or_default(),
        };
        *state = self.state_with(&record, Some(&payload));
        state.set("custom_data", sealed.stub.expose_base64().as_str());
        state.set("generation", &*pin.generation.to_string());
        Ok(record)
    }

    /// While the version stays, so does the payload: this run's may have another password.
    async fn carried_over(
        &self,
        state: &Value,
        old: &Record,
        warnings: &mut Warnings,
    ) -> Result<Option<Payload>, Failure> {
        if !has_same_version(state, self.planned) || old.is_lost() {
            return Ok(None);
        }
        match self.context.publisher(&old.ticket.vault)?.verify(&old.ticket).await {
            Ok(live) if state["generation"].text() == Some(&live.generation.to_string()) => {
                return Ok(Some(live.payload));
            }
            Ok(_) => {}
            // Go on only if the vault itself says that the payload is lost.
            Err(error) => {
                if let Err(error) = status_after(error) {
                    let remedy = "if the old vault is gone for good, raise payload_version";
                    let hint = error.hint().map_or(remedy.into(), |own| format!("{own}; {remedy}"));
                    return Err(Failure::new(error.exit(), error, hint));
                }
            }
        }
        warnings.push(lost_payload());
        Ok(None)
    }

    /// Keeps the stub.
    async fn update(&self, state: &mut Value, mut record: Record) -> Result<Record, Failure> {
        let needs_payload =
            ["generation", "payload_digest"].iter().any(|it| !self.planned[it].is_known());
        let payload = needs_payload.then(|| self.payload()).transpose()?;
        let written = payload.as_ref().filter(|_| !self.planned["generation"].is_known());
        let generation = match self.write(state, &record, written).await {
            Err(error) if error.is_gone() && record.is_shared() => {
                let hint = "plan again: a refresh finds that, and plans a new key and name";
                return Err(Failure::new(Exit::Gone, "the seal has gone since the plan", hint));
            }
            // Its machine has used it.
            Err(error) if error.is_gone() => None,
            outcome => outcome?,
        };
        record.status = Status::Current;
        *state = self.state_with(&record, payload.as_ref());
        generation.into_iter().for_each(|generation| state.set("generation", &*generation));
        Ok(record)
    }

    /// Gives the generation, if there is a payload.
    async fn write(
        &self,
        state: &Value,
        old: &Record,
        payload: Option<&Payload>,
    ) -> Result<Option<String>, Error> {
        let (ticket, ttl) = (&old.ticket, self.options.ttl);
        let differs = |name: &str| state[name] != self.planned[name];
        // A refresh reports a change before an expiry, so any status may hide one.
        let renews = differs("ttl") || is_adopted(state) || old.status != Status::Current;
        let retag = async || {
            let wanted = Retag {
                label: self.options.label.clone(),
                takes_over: differs("owner"),
                ttl: renews.then_some(ttl),
            };
            match renews || differs("label") || differs("owner") {
                true => self.publisher.retag(&ticket.claim.name, wanted).await,
                false => Ok(()),
            }
        };
        let Some(payload) = payload else { return retag().await.map(|()| None) };
        // A missing chunk cannot be tagged, and a seal that has expired cannot be updated.
        let is_damaged = old.status == Status::Damaged;
        if !is_damaged {
            retag().await?;
        }
        let (_, generation) =
            self.publisher.replace(ticket, payload, &UpdateOptions { ttl }).await?;
        if is_damaged {
            retag().await?;
        }
        Ok(Some(generation.to_string()))
    }
}

pub async fn destroy(
    context: &Context,
    state: &mut Value,
    warnings: &mut Warnings,
) -> Result<(), Failure> {
    let Some(mut record) = Record::read(state)? else { return Ok(()) };
    find_earlier(context, state, &mut record).await?;
    let Ticket { vault, claim, .. } = &record.ticket;
    let publisher = context.publisher(vault)?;
    let removal = match record.is_shared() {
        true => revoke(context, &publisher, &claim.name).await,
        false => publisher.revoke_ticket(&record.ticket).await,
    };
    let current = conclude(&secret_id(vault, &claim.name), removal, warnings);
    current.and(revoke_previous(context, state, &mut record, warnings).await)?;
    *state = Value::Null;
    Ok(())
}

async fn revoke_previous(
    context: &Context,
    state: &mut Value,
    record: &mut Record,
    warnings: &mut Warnings,
) -> Result<(), Failure> {
    // A vault that has been deleted must not keep the seals in another alive.
    let mut outcome = Ok(());
    for id in record.previous.clone() {
        let (vault, name) = parse_secret_id(&id)?;
        let revoked =
            conclude(&id, revoke(context, &context.publisher(&vault)?, &name).await, warnings);
        if revoked.is_ok() {
            record.previous.remove(&id);
            record.save(state);
        }
        outcome = outcome.and(revoked);
    }
    outcome
}

async fn revoke(context: &Context, publisher: &Publisher, name: &Name) -> Result<Removal, Error> {
    let listed =
        async { Ok(context.inventory(publisher).await?.get(name).cloned().unwrap_or_default()) };
    publisher.revoke_with(name, listed).await
}

fn conclude(
    id: &str,
    removal: Result<Removal, Error>,
    warnings: &mut Warnings,
) -> Result<(), Failure> {
    match removal {
        Ok(Removal { not_purged, .. }) => warnings.extend(
            not_purged
                .map(|why| ("Deleted secrets can still be recovered", format!("{id}: {why}."))),
        ),
        Err(Error::NotOurs) => warnings.push((
            "A secret is left",
            format!("{id} now holds something that bootseal did not write."),
        )),
        Err(error) => {
            return Err(Failure {
                message: format!("cannot revoke {id}: {error}"),
                ..error.into()
            });
        }
    }
    Ok(())
}
