//! `inspect`.

use std::path::Path;

use crate::envelope::{self, Key, Mode, Name, Prefix};
use crate::payload::{self, Format, Inspection, MAX_PAYLOAD};
use crate::text::{printable, seconds};
use crate::ticket::{self, Ticket};
use crate::{Payload, files};
use serde_json::{Map, Value, json};

use super::context::{Context, in_file};
use super::seal::decide;
use crate::cli::Outcome;

pub fn inspect(context: &Context, path: &Path) -> Outcome {
    let bytes = files::read_up_to(path, MAX_PAYLOAD)?;
    let inspection = payload::inspect(&bytes);
    // A payload may carry a ticket for `fetch`, and is still a payload.
    let is_foreign = matches!(inspection.format, Format::Stub | Format::Unknown | Format::Mime)
        && inspection.problem.is_some();
    match Ticket::find(&bytes) {
        Ok(ticket) if is_foreign => show(context, stub(&ticket, bytes.len())),
        Err(ticket::Error::Absent | ticket::Error::TooLarge) => {
            describe_payload(context, inspection, path)
        }
        Err(error) if is_foreign => Err(in_file(path)(error)),
        _ => describe_payload(context, inspection, path),
    }
}

fn stub(ticket: &Ticket, size: usize) -> Vec<(&'static str, Value)> {
    let Ticket { vault, identities, claim, node, .. } = ticket;
    vec![
        ("format", json!(Format::Stub)),
        ("size", json!(size)),
        ("mode", json!(claim.mode())),
        ("vault", json!(vault)),
        ("name", json!(claim.name)),
        ("identities", json!(identities)),
        ("chunks", json!(claim.pin.map(|pin| pin.chunks))),
        ("proxy", json!(node.proxy.as_ref().map(ToString::to_string))),
        ("trust_roots", json!(node.roots.as_ref().map(|roots| roots.certificates().len()))),
        ("boot_deadline", json!(node.boot_deadline.map(seconds))),
        ("deadline", json!(node.deadline.map(seconds))),
        ("keep", json!(node.keep.then_some(true))),
        ("agent_url", json!(node.agent.as_ref().map(|agent| agent.location()))),
    ]
}

/// Describes the payload, and then fails as `seal` would.
fn describe_payload(context: &Context, inspection: Inspection, path: &Path) -> Outcome {
    let decision = decide(&context.settings, inspection.ca_keys());
    let mut fields = vec![
        ("format", json!(inspection.format)),
        ("size", json!(inspection.size)),
        ("credentials", json!(inspection.credentials)),
        ("notes", json!(inspection.notes)),
        (
            "policy",
            json!(
                (context.json || !decision.violations.is_empty()).then(|| decision.annotations())
            ),
        ),
    ];
    let prefix = context.settings.prefix.clone().unwrap_or_default();
    let chunks = inspection.into_payload().map_err(in_file(path));
    let chunks = chunks.and_then(|payload| count_chunks(&payload, &prefix).map_err(in_file(path)));
    fields.insert(2, ("chunks", json!(chunks.as_ref().ok())));
    fields.push((
        "problem",
        json!(chunks.as_ref().err().filter(|_| context.json).map(|f| &f.message)),
    ));
    show(context, fields)?;
    chunks?;
    decision.refusal().map_or(Ok(0), |violation| Err(in_file(path)(violation.clone())))
}

fn count_chunks(payload: &Payload, prefix: &Prefix) -> Result<usize, envelope::Error> {
    Ok(envelope::seal(payload, &Name::random(prefix), &Key::random(), Mode::OneMachine)?.pin.chunks)
}

fn show(context: &Context, fields: Vec<(&'static str, Value)>) -> Outcome {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), printable);
    let mut text = String::new();
    for (name, value) in &fields {
        let lines = match value {
            Value::Null => Vec::new(),
            Value::Array(items) => items.iter().map(plain).collect(),
            Value::Object(map) if map.is_empty() => vec!["none".into()],
            Value::Object(map) => {
                map.iter().map(|(key, value)| format!("{key}: {}", plain(value))).collect()
            }
            _ => vec![plain(value)],
        };
        for (index, line) in lines.iter().enumerate() {
            text += &format!(
                "{:<14}{line}\n",
                if index == 0 { name.replace('_', " ") } else { String::new() }
            );
        }
    }
    let object: Map<_, _> = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
    context.report(&object, text)?;
    Ok(0)
}
