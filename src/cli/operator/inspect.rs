//! `inspect`.

use std::path::Path;

use crate::envelope::{self, Key, Mode, Name, Prefix};
use crate::payload::{Format, Inspection, MAX_PAYLOAD};
use crate::policy::Decision;
use crate::text::{printable, seconds};
use crate::ticket::{self, Ticket};
use crate::{Payload, files};
use serde_json::{Map, Value, json};

use super::context::{Context, in_file};
use crate::cli::Outcome;

pub fn inspect(context: &Context, path: &Path, allow_credentials_on_disk: bool) -> Outcome {
    let bytes = files::read_up_to(path, MAX_PAYLOAD)?;
    let (inspection, decision) =
        context.check_options(false, allow_credentials_on_disk).inspect(&bytes);
    // A payload may carry a ticket for `fetch`, and is still a payload.
    let is_foreign = matches!(inspection.format, Format::Stub | Format::Unknown | Format::Mime)
        && inspection.problem.is_some();
    match Ticket::find(&bytes) {
        Ok(ticket) if is_foreign => show(context, stub(&ticket, bytes.len())),
        Err(ticket::Error::Absent | ticket::Error::TooLarge) => {
            describe_payload(context, inspection, &decision, path)
        }
        Err(error) if is_foreign => Err(in_file(path)(error)),
        _ => describe_payload(context, inspection, &decision, path),
    }
}

fn stub(ticket: &Ticket, size: usize) -> Vec<(&'static str, Value)> {
    let Ticket { vault, identities, claim, node, .. } = ticket;
    vec![
        ("format", json!(Format::Stub)),
        ("guest", json!(if ticket.clear.is_some() { "ignition" } else { "cloud-init" })),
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
        ("exposed_in_stub", json!(node.exposed_secrets())),
    ]
}

/// Describes the payload, and then fails as `seal` would.
fn describe_payload(
    context: &Context,
    inspection: Inspection,
    decision: &Decision,
    path: &Path,
) -> Outcome {
    decision.warnings().for_each(|violation| tracing::warn!("{violation}"));
    let mut fields = vec![
        ("format", json!(inspection.format)),
        ("size", json!(inspection.size)),
        ("credentials", json!(inspection.credentials)),
        ("notes", json!(inspection.notes)),
        ("stays_on_disk", json!(inspection.stays_on_disk)),
        ("in_clear", json!(inspection.in_clear)),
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
                "{:<17}{line}\n",
                if index == 0 { name.replace('_', " ") } else { String::new() }
            );
        }
    }
    let object: Map<_, _> = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
    context.report(&object, text)?;
    Ok(0)
}
