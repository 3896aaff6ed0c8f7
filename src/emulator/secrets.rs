//! One vault's secrets: versions, soft delete and paging.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::config::Config;
use super::http::{Answer, Request};
use crate::envelope::{SECRET_CHARACTERS, random};

const RETENTION_DAYS: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Live,
    Deleting,
    Deleted,
    Purging,
    Recovering,
}

struct Version {
    id: String,
    value: String,
    /// `contentType`, `tags` and `attributes`, with only what is set.
    fields: Map<String, Value>,
}

struct Secret {
    /// As first written; the map's key is in lower case.
    name: String,
    versions: Vec<Version>,
    /// Each call reports success before its transition ends.
    state: State,
    since: Duration,
    deleted_at: u64,
}

#[derive(Default)]
pub struct Secrets(BTreeMap<String, Secret>);

/// One request, with what its answer depends on.
pub struct Turn<'a> {
    pub config: &'a Config,
    pub request: &'a Request,
    pub now: Duration,
}

impl Secret {
    /// `None` once it is gone.
    fn state(&self, config: &Config, now: Duration) -> Option<State> {
        let settled = now >= self.since + Duration::from_millis(config.transition_ms);
        match self.state {
            State::Purging if settled => None,
            State::Deleting if settled => Some(State::Deleted),
            State::Recovering if settled => Some(State::Live),
            state => Some(state),
        }
    }

    fn newest(&self) -> &Version {
        &self.versions[self.versions.len() - 1]
    }

    /// A version's properties, without its value.
    fn bundle(&self, version: &Version, with_id: bool, turn: &Turn) -> Value {
        let base = turn.request.url.origin().ascii_serialization();
        let mut bundle = Value::Object(version.fields.clone());
        let tail = if with_id { format!("/{}", version.id) } else { String::new() };
        bundle["id"] = format!("{base}/secrets/{}{tail}", self.name).into();
        let purgeable = if turn.config.purge_protection { "" } else { "+Purgeable" };
        bundle["attributes"]["recoveryLevel"] = format!("CustomizedRecoverable{purgeable}").into();
        bundle["attributes"]["recoverableDays"] = RETENTION_DAYS.into();
        if matches!(self.state, State::Deleting | State::Deleted) {
            bundle["recoveryId"] = format!("{base}/deletedsecrets/{}", self.name).into();
            bundle["deletedDate"] = self.deleted_at.into();
            bundle["scheduledPurgeDate"] = (self.deleted_at + RETENTION_DAYS * 86_400).into();
        }
        bundle
    }

    fn with_value(&self, version: &Version, turn: &Turn) -> Answer {
        let mut bundle = self.bundle(version, true, turn);
        bundle["value"] = version.value.clone().into();
        Answer::json(200, bundle)
    }

    fn position(&self, version: Option<&str>) -> Option<usize> {
        self.versions.iter().rposition(|known| version.is_none_or(|id| id == known.id))
    }

    fn begin(&mut self, state: State, turn: &Turn) -> Answer {
        (self.state, self.since) = (state, turn.now);
        Answer::json(200, self.bundle(self.newest(), true, turn))
    }
}

type Reply = Result<Answer, Answer>;

fn not_found(name: &str) -> Answer {
    Answer::error(404, "SecretNotFound", &format!("No secret {name} is in this state."))
}

fn conflict(state: State) -> Answer {
    let inner = match state {
        State::Deleted => "ObjectIsDeletedButRecoverable",
        State::Recovering => "ObjectIsBeingRecovered",
        _ => "ObjectIsBeingDeleted",
    };
    Answer::inner_error(409, "Conflict", inner, "The secret's state does not allow this.")
}

fn bad_parameter(message: &str) -> Answer {
    Answer::error(400, "BadParameter", message)
}

/// Lays a request's properties over a version's.
fn apply(fields: &mut Map<String, Value>, turn: &Turn) -> Result<(), Answer> {
    let body = turn.request.json();
    let within =
        |value: &Value, limit| value.as_str().is_some_and(|s| s.encode_utf16().count() <= limit);
    if let Some(kind) = body.get("contentType").filter(|kind| !kind.is_null()) {
        within(kind, 255).then_some(()).ok_or(bad_parameter("contentType is too long."))?;
        fields.insert("contentType".into(), kind.clone());
    }
    if let Some(tags) = body["tags"].as_object() {
        let fit = tags.len() <= 15 && tags.iter().all(|(k, v)| k.len() <= 512 && within(v, 512));
        fit.then_some(()).ok_or(bad_parameter("The tags are too many or too long."))?;
        fields.insert("tags".into(), body["tags"].clone());
    }
    let now = turn.now.as_secs();
    let attributes = fields.entry("attributes").or_insert(json!({"enabled": true, "created": now}));
    attributes["updated"] = now.into();
    for key in ["enabled", "nbf", "exp"] {
        if !body["attributes"][key].is_null() {
            attributes[key] = body["attributes"][key].clone();
        }
    }
    Ok(())
}

impl Secrets {
    fn find(&mut self, name: &str, turn: &Turn) -> Option<&mut Secret> {
        let key = name.to_ascii_lowercase();
        let Some(state) = self.0.get(&key)?.state(turn.config, turn.now) else {
            self.0.remove(&key);
            return None;
        };
        let secret = self.0.get_mut(&key)?;
        secret.state = state;
        Some(secret)
    }

    fn in_state(&mut self, name: &str, state: State, turn: &Turn) -> Result<&mut Secret, Answer> {
        self.find(name, turn).filter(|secret| secret.state == state).ok_or(not_found(name))
    }

    pub fn set(&mut self, name: &str, turn: &Turn) -> Reply {
        if name.len() > 127 || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
            return Err(bad_parameter("The name is not valid."));
        }
        let body = turn.request.json();
        let value = body["value"].as_str().ok_or(bad_parameter("There is no value."))?;
        if value.encode_utf16().count() > SECRET_CHARACTERS {
            return Err(Answer::inner_error(400, "BadParameter", "SecretTooLarge", "Too large."));
        }
        let mut fields = Map::new();
        apply(&mut fields, turn)?;
        if let Some(secret) = self.find(name, turn).filter(|secret| secret.state != State::Live) {
            return Err(conflict(secret.state));
        }
        let secret = self.0.entry(name.to_ascii_lowercase()).or_insert_with(|| Secret {
            name: name.into(),
            versions: Vec::new(),
            state: State::Live,
            since: turn.now,
            deleted_at: 0,
        });
        secret.versions.push(Version {
            id: hex::encode(random::<16>()),
            value: value.into(),
            fields,
        });
        Ok(secret.with_value(secret.newest(), turn))
    }

    /// `exp` and `nbf` are not enforced, as in Key Vault.
    pub fn get(&mut self, name: &str, version: Option<&str>, turn: &Turn) -> Reply {
        let secret = self.in_state(name, State::Live, turn)?;
        let version = &secret.versions[secret.position(version).ok_or(not_found(name))?];
        if version.fields["attributes"]["enabled"] == false {
            return Err(Answer::inner_error(403, "Forbidden", "SecretDisabled", "It is disabled."));
        }
        Ok(secret.with_value(version, turn))
    }

    pub fn update(&mut self, name: &str, version: Option<&str>, turn: &Turn) -> Reply {
        let secret = self.in_state(name, State::Live, turn)?;
        let index = secret.position(version).ok_or(not_found(name))?;
        apply(&mut secret.versions[index].fields, turn)?;
        Ok(Answer::json(200, secret.bundle(&secret.versions[index], true, turn)))
    }

    pub fn delete(&mut self, name: &str, turn: &Turn) -> Reply {
        let secret = self.in_state(name, State::Live, turn)?;
        secret.deleted_at = turn.now.as_secs();
        Ok(secret.begin(State::Deleting, turn))
    }

    pub fn get_deleted(&mut self, name: &str, turn: &Turn) -> Reply {
        let secret = self.in_state(name, State::Deleted, turn)?;
        Ok(Answer::json(200, secret.bundle(secret.newest(), true, turn)))
    }

    pub fn purge(&mut self, name: &str, turn: &Turn) -> Reply {
        if turn.config.purge_protection {
            return Err(Answer::error(403, "Forbidden", "The vault has purge protection."));
        }
        self.deleted(name, turn)?.begin(State::Purging, turn);
        Ok(Answer::empty(204))
    }

    pub fn recover(&mut self, name: &str, turn: &Turn) -> Reply {
        Ok(self.deleted(name, turn)?.begin(State::Recovering, turn))
    }

    fn deleted(&mut self, name: &str, turn: &Turn) -> Result<&mut Secret, Answer> {
        if self.find(name, turn).is_some_and(|secret| secret.state == State::Deleting) {
            return Err(conflict(State::Deleting));
        }
        self.in_state(name, State::Deleted, turn)
    }

    /// In the order of their IDs, not of their age.
    pub fn versions(&mut self, name: &str, turn: &Turn) -> Reply {
        let secret = self.in_state(name, State::Live, turn).ok();
        let versions =
            secret.iter().flat_map(|s| s.versions.iter().map(|v| (&v.id, s.bundle(v, true, turn))));
        let after = skip_token(turn).unwrap_or_default();
        let sorted: BTreeMap<_, _> = versions.filter(|(id, _)| **id > after).collect();
        page(sorted.into_iter().map(|(id, bundle)| (id, Some(bundle))), turn)
    }

    /// Secrets in the other state are filtered out after paging, which leaves pages short or empty.
    pub fn list(&self, deleted: bool, turn: &Turn) -> Reply {
        let wanted = Some(if deleted { State::Deleted } else { State::Live });
        let after = skip_token(turn).map_or(Bound::Unbounded, Bound::Excluded);
        let entries = self.0.range((after, Bound::Unbounded)).filter_map(|(key, secret)| {
            let state = secret.state(turn.config, turn.now)?;
            Some((
                key,
                (Some(state) == wanted).then(|| secret.bundle(secret.newest(), false, turn)),
            ))
        });
        page(entries, turn)
    }

    /// Each live secret's newest value, and the names of the soft-deleted ones.
    pub fn contents(
        &self,
        config: &Config,
        now: Duration,
    ) -> (BTreeMap<String, String>, Vec<String>) {
        let (mut live, mut deleted) = (BTreeMap::new(), Vec::new());
        for (name, secret) in &self.0 {
            match secret.state(config, now) {
                Some(State::Live | State::Recovering) => {
                    live.insert(name.clone(), secret.newest().value.clone());
                }
                Some(State::Deleting | State::Deleted) => deleted.push(name.clone()),
                Some(State::Purging) | None => {}
            }
        }
        (live, deleted)
    }

    pub fn tamper(&mut self, name: &str, value: Option<&str>) -> bool {
        let Some(value) = value else { return self.0.remove(name).is_some() };
        let newest = self.0.get_mut(name).and_then(|secret| secret.versions.last_mut());
        newest.map(|version| version.value = value.into()).is_some()
    }
}

fn skip_token(turn: &Turn) -> Option<String> {
    turn.request.query("$skiptoken")
}

fn page<'a>(entries: impl Iterator<Item = (&'a String, Option<Value>)>, turn: &Turn) -> Reply {
    let asked = turn.request.query("maxresults");
    let size =
        asked.as_ref().map_or(Some(25), |text| text.parse().ok()).filter(|n| (1..=25).contains(n));
    let size: usize = size.ok_or(bad_parameter("maxresults must be between 1 and 25."))?;

    let mut entries = entries.peekable();
    let taken: Vec<_> = entries.by_ref().take(size).collect();
    let next = entries.peek().and(taken.last()).map(|(key, _)| {
        let url = &turn.request.url;
        // The real link spells out the port, even when it is 443.
        format!(
            "https://{}:{}{}?api-version={}&$skiptoken={key}{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or(443),
            url.path(),
            turn.request.query("api-version").unwrap_or_default(),
            asked.map_or(String::new(), |size| format!("&maxresults={size}")),
        )
    });
    let items: Vec<_> = taken.into_iter().filter_map(|(_, item)| item).collect();
    Ok(Answer::json(200, json!({"value": items, "nextLink": next})))
}
