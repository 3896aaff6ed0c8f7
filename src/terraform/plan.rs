//! What an apply is to do. It sends nothing, and never asks for a replacement: the delete of a
//! replacement could not be told from a destroy, and would revoke what old instances still use.
//!
//! An unknown `custom_data` tells the apply to seal anew, and an unknown `generation` to write
//! the payload.

use super::arguments::{self, PAYLOADS};
use super::migration::is_adopted;
use super::protocol::{Value, Warnings};
use super::provider::Context;
use super::record::{Record, Status};
use super::schema::NEW_STUB_ARGUMENTS;
use crate::envelope::Mode;
use crate::publish::{Checked, Difference, SealOptions};
use crate::ticket::{Identity, VaultUrl};
use crate::{Failure, Payload};

/// Terraform plans again during the apply, and a provider cannot tell that from any other plan.
const USED_STUB_WARNING: &str = "\nIf what is unknown turns out as it was, the stub stays, and the new VM may get a \
                              used stub. To be sure of a new one, also change a known value in `triggers`.";

pub fn has_same_version(state: &Value, arguments: &Value) -> bool {
    !state["payload_version"].is_null() && state["payload_version"] == arguments["payload_version"]
}

pub fn lost_payload() -> (&'static str, String) {
    let detail = "The vault no longer has the payload of this payload_version. If it has an ephemeral \
                  value that is also stored elsewhere, raise the version in both places.";
    ("This run's payload is sealed", detail.into())
}

/// The vault of these arguments. A name keeps its meaning, whatever this machine's settings are.
pub fn vault(
    context: &Context,
    state: &Value,
    old: Option<&Record>,
    arguments: &Value,
) -> Result<Option<VaultUrl>, Failure> {
    match old {
        Some(old) if state["vault"] == arguments["vault"] => Ok(Some(old.ticket.vault.clone())),
        _ if !context.is_known => Ok(None),
        _ => arguments["vault"].text().map(|text| context.vault(text)).transpose(),
    }
}

pub fn plan(
    context: &Context,
    state: &Value,
    config: &Value,
    warnings: &mut Warnings,
) -> Result<Value, Failure> {
    let (old, options) = (Record::read(state)?, arguments::options(config)?);
    let vault = vault(context, state, old.as_ref(), config)?;
    let checked = arguments::payload(config, config, context.no_ca_keys())?;
    let (mut is_new, mut writes) = (true, true);
    if let Some(old) = &old {
        writes = has_changed(old, state, config, checked.as_ref(), warnings);
        let pinned = (writes && !old.is_shared()).then(|| why_pinned(state, config).into());
        let unfit = why_unfit(old, checked.as_ref()).filter(|_| writes).map(Into::into);
        let why = why_new_stub(old, state, config, vault.as_ref(), &options).or(pinned).or(unfit);
        is_new = why.is_some();
        writes |= is_new;
        if let Some(why) = why {
            let mut detail = format!(
                "{}: {why}.\nA VM that has it is replaced, and azurerm may reimage a scale set's instances.",
                old.ticket.claim.name
            );
            if !old.is_shared() && !old.ticket.node.keep && !config.is_known() {
                detail += USED_STUB_WARNING;
            }
            warnings.push(("The stub will change", detail));
        }
        warnings.extend(
            (writes && old.is_lost() && has_same_version(state, config)).then(lost_payload),
        );
    }
    let payload = checked.as_ref().filter(|_| writes).map(|checked| &checked.payload);
    rehearse(context, config, vault, options.clone(), payload)?;
    match &checked {
        Some(checked) if writes => warn_of(checked, &options, warnings),
        None if is_new && (old.is_some() || options.mode == Mode::OneMachine) => warnings.push((
            "The payload is unchecked",
            "It is known only at apply. If it is refused then, a VM that is being replaced may be destroyed already.".into(),
        )),
        _ => {}
    }

    let mut planned = config.clone();
    let kept_if =
        |is_kept: bool, name: &str| if is_kept { state[name].clone() } else { Value::Unknown };
    planned.set("custom_data", kept_if(!is_new, "custom_data"));
    planned.set("name", kept_if(!is_new, "name"));
    planned.set("generation", kept_if(!writes, "generation"));
    planned.set("status", &*Status::Current.to_string());
    planned.set(
        "payload_digest",
        match &config["payload_version"] {
            Value::Text(_) => Value::Null,
            version => {
                let is_same = !writes && !is_adopted(state) && state["raw"] == config["raw"];
                kept_if(version.is_null() && is_same, "payload_digest")
            }
        },
    );
    planned.set(
        "previous",
        match &config["revoke_previous"] {
            _ if old.is_none() => Value::List(Vec::new()),
            Value::Bool(true) => Value::List(Vec::new()),
            revokes => kept_if(revokes.is_known() && !is_new && !is_adopted(state), "previous"),
        },
    );
    Ok(planned)
}

/// Whether the vault may lack the payload that is meant.
fn has_changed(
    old: &Record,
    state: &Value,
    config: &Value,
    checked: Option<&Checked>,
    warnings: &mut Warnings,
) -> bool {
    let (before, now) = (&state["payload_version"], &config["payload_version"]);
    // `ignore_changes` has taken it out.
    if PAYLOADS.iter().all(|name| config[name].is_null()) && before == now {
        return old.status == Status::Damaged;
    }
    if is_adopted(state) && !old.is_shared() && state["payload_digest"].is_null() {
        let detail = "Its machine has used the seal, so the payload is taken to be the one that the module sealed.";
        warnings.push(("The payload cannot be compared", detail.into()));
        return false;
    }
    match (before, now) {
        _ if old.status == Status::Damaged => true,
        (_, Value::Unknown) => true,
        (Value::Text(_), Value::Text(_)) => before != now || old.status == Status::Changed,
        // The stored digest was made under the earlier `raw`.
        _ => checked
            .is_none_or(|checked| old.digest(&checked.payload, state) != state["payload_digest"]),
    }
}

fn why_pinned(state: &Value, config: &Value) -> &'static str {
    match !state["payload_version"].is_null() && config["payload_version"].is_null() {
        true => "without its payload_version, nothing shows that the payload is the same",
        false => "it is for one machine, and pins its payload",
    }
}

/// An Ignition stub shows a part of its payload, so not every payload fits behind it.
fn why_unfit(old: &Record, checked: Option<&Checked>) -> Option<&'static str> {
    match checked {
        Some(checked) if old.ticket.fits(&checked.payload) => None,
        Some(_) => Some("the guest has changed, or the clear part of the Ignition config"),
        None => old.ticket.clear.map(
            |_| "the Ignition config is known only at apply; the stub stays if its clear part does",
        ),
    }
}

fn why_new_stub(
    old: &Record,
    state: &Value,
    config: &Value,
    vault: Option<&VaultUrl>,
    options: &SealOptions,
) -> Option<String> {
    let unknown = NEW_STUB_ARGUMENTS.into_iter().find(|name| !config[name].is_known());
    let has_prefix = |text: &str| {
        let name = &old.ticket.claim.name;
        // The module added a salt to it.
        let is_as_before = is_adopted(state) || state["prefix"] == config["prefix"];
        text.parse() == Ok(name.prefix())
            || is_as_before && name.as_str().starts_with(&text.to_ascii_lowercase())
    };
    let entries = |triggers: &Value| {
        Some(triggers.clone()).filter(|it| !it.is_null() && *it != Value::Map([].into()))
    };
    let changed = match (old.status, vault.filter(|_| unknown.is_none())) {
        (Status::Gone, _) => {
            return Some("the seal was revoked or swept, so it gets a new key and name".into());
        }
        (Status::Overwritten, _) => {
            return Some("its secret was overwritten, so it gets a new key and name".into());
        }
        (_, None) => {
            return Some(format!("`{}` is known only at apply", unknown.unwrap_or("vault")));
        }
        (_, Some(vault)) => match options.difference(vault, &old.ticket) {
            Some(Difference::Vault) => "`vault`",
            Some(Difference::Identities) => "`identities`",
            Some(Difference::Mode) => "`shared`",
            Some(Difference::Keep) => "`keep`",
            Some(Difference::Agent) => "the agent's download",
            Some(Difference::Node) => "a `node_` argument",
            None if !config["prefix"].text().is_none_or(has_prefix) => "`prefix`",
            None if !is_adopted(state)
                && entries(&state["triggers"]) != entries(&config["triggers"]) =>
            {
                "`triggers`"
            }
            None => return None,
        },
    };
    Some(format!("{changed} has changed"))
}

/// Seals in memory, with stand-ins for what is unknown, so that every limit is met in the plan.
fn rehearse(
    context: &Context,
    config: &Value,
    vault: Option<VaultUrl>,
    mut options: SealOptions,
    payload: Option<&Payload>,
) -> Result<(), Failure> {
    let vault = vault.filter(|_| context.is_known).map_or_else(|| context.vault("unknown"), Ok)?;
    if options.identities.is_empty() {
        options.identities.push(Identity::ClientId(uuid::Uuid::nil()));
    }
    context.writer(&vault, config)?.prepare(payload.unwrap_or(&Payload::raw([])?), &options)?;
    Ok(())
}

/// What `bootseal seal` prints.
fn warn_of(checked: &Checked, options: &SealOptions, warnings: &mut Warnings) {
    let notes = (checked.remarks())
        .chain(checked.decision.warnings().map(ToString::to_string))
        .chain(options.node.exposed_secrets().into_iter().map(|it| format!("{it} is in the stub")));
    let lines: Vec<_> = notes.map(|note| format!("- {note}")).collect();
    if !lines.is_empty() {
        warnings.push(("Notes on the payload", lines.join("\n")));
    }
}
