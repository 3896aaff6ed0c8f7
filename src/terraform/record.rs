//! What the state says of a resource's seals, beyond its arguments.

use std::collections::BTreeSet;

use super::protocol::Value;
use crate::envelope::{Mode, Name};
use crate::guest::canonical;
use crate::text::words;
use crate::ticket::VaultUrl;
use crate::{Exit, Failure, Payload, Ticket};

words! {
    /// What the vault has under the stub's name.
    pub enum Status {
        /// What was last written. A seal for one machine is always this.
        Current = "current",
        /// Someone else has written its payload.
        Changed = "changed",
        /// A chunk is missing or is not the head's.
        Damaged = "damaged",
        /// Its time to live is over, and no sweep has come yet.
        Expired = "expired",
        /// The vault answers `SecretNotFound`.
        Gone = "gone",
        /// Its head is not one that this stub opens.
        Overwritten = "overwritten",
    }
}

pub struct Record {
    pub ticket: Ticket,
    pub status: Status,
    /// By secret ID.
    pub previous: BTreeSet<String>,
}

fn damaged(attribute: &str) -> Failure {
    let message = format!("the state has no usable `{attribute}` for this seal");
    Failure::new(Exit::BadData, message, "restore the state, or remove the seal from it")
}

impl Record {
    /// `None` for a resource that does not exist.
    pub fn read(state: &Value) -> Result<Option<Self>, Failure> {
        if state.is_null() {
            return Ok(None);
        }
        let text = |name: &str| state[name].text().unwrap_or_default();
        Ok(Some(Self {
            ticket: Ticket::find(text("custom_data").as_bytes())
                .map_err(|_| damaged("custom_data"))?,
            status: text("status").parse().map_err(|_| damaged("status"))?,
            previous: state["previous"]
                .items()
                .iter()
                .filter_map(Value::text)
                .map(Into::into)
                .collect(),
        }))
    }

    pub fn is_shared(&self) -> bool {
        self.ticket.claim.mode() == Mode::Shared
    }

    /// Whether the vault no longer has the payload that was last written.
    pub fn is_lost(&self) -> bool {
        !matches!(self.status, Status::Current | Status::Expired)
    }

    pub fn save(&self, state: &mut Value) {
        state.set("name", self.ticket.claim.name.as_str());
        state.set("status", &*self.status.to_string());
        state.set(
            "previous",
            Value::List(self.previous.iter().map(|id| id.as_str().into()).collect()),
        );
    }

    /// Keyed, so that a plan's output lets nobody test a guess, and equal payloads look different.
    pub fn digest(&self, payload: &Payload, arguments: &Value) -> Value {
        let form = (!arguments["raw"].is_true()).then(|| canonical(payload));
        let data = form.as_ref().map_or(payload.expose(), |form| form);
        hex::encode(*self.ticket.claim.key.mac("bootseal terraform digest 1", data)).as_str().into()
    }
}

pub fn secret_id(vault: &VaultUrl, name: &Name) -> String {
    format!("{vault}/secrets/{name}")
}

pub fn parse_secret_id(id: &str) -> Result<(VaultUrl, Name), Failure> {
    let parsed = id
        .split_once("/secrets/")
        .and_then(|(vault, name)| vault.parse().ok().zip(name.parse().ok()));
    parsed.ok_or_else(|| damaged("previous"))
}
