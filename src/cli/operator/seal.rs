//! `seal` and `update`.

use std::io::ErrorKind;
use std::path::Path;

use crate::envelope::Mode;
use crate::files::{self, Pending, read_ticket};
use crate::payload::{self, MAX_PAYLOAD};
use crate::policy::{Decision, Level, Policy, Subject};
use crate::publish::{SealOptions, Sealed};
use crate::settings::{Settings, read_roots};
use crate::text::count;
use crate::ticket::{AgentDownload, NodeOptions};
use crate::{Exit, Failure, Payload};
use serde_json::json;

use super::args::{PayloadFile, Seal};
use super::context::{Context, in_file};
use crate::cli::{Outcome, check_output};

pub async fn seal(context: &Context, args: Seal) -> Outcome {
    let options = options(&context.settings, &args)?;
    let vault = context.vault()?;
    let (payload, decision) = read_payload(&context.settings, &args.payload)?;
    let output = args.output.as_deref().filter(|path| *path != Path::new("-"));
    check_output(output, &args.payload.path)?;
    let file = output.map(|path| Pending::open(path, args.force)).transpose().map_err(|error| {
        let exists = error.kind() == ErrorKind::AlreadyExists;
        let mut failure = Failure::from(error);
        if exists {
            failure.hint = Some(
                "it may hold the only key of a seal; choose another name, or pass --force".into(),
            );
        }
        failure
    })?;

    let publisher = context.publisher(&vault, "sealing")?;
    let Sealed { stub, ticket, chunks, .. } = publisher.seal(&payload, &options).await?;
    let name = &ticket.claim.name;
    let mut result = json!({
        "name": name, "vault": vault, "mode": options.mode, "chunks": chunks, "policy": decision.annotations(),
    });
    let delivered = match file {
        Some(file) => file.finish(stub.expose().as_bytes()).map_err(Failure::from),
        None => {
            result["stub"] = stub.expose().into();
            context.report(&result, stub.expose())
        }
    };
    if let Err(mut failure) = delivered {
        // Nobody has the key, so the secrets are of no use to anyone.
        failure.hint = Some(match publisher.revoke_ticket(&ticket).await {
            Ok(_) => "the upload was undone; seal again".into(),
            Err(_) => format!("seal again, and run `bootseal revoke {name} --vault {vault}`"),
        });
        return Err(failure);
    }
    tracing::info!("sealed {} bytes as {name}, in {}", payload.len(), count(chunks, "secret"));
    if output.is_some() {
        context.report(&result, "")?;
    }
    Ok(0)
}

pub async fn update(context: &Context, stub: &Path, file: &PayloadFile) -> Outcome {
    if stub == Path::new("-") && file.path == stub {
        return Err(Failure::new(
            Exit::Usage,
            "standard input cannot be both files",
            "name one of them",
        ));
    }
    let ticket = read_ticket(stub)?;
    let (payload, _) = read_payload(&context.settings, file)?;
    let updated = context.publisher(&ticket.vault, "updating")?.update(&ticket, &payload).await?;
    let text = match updated.written {
        0 => "unchanged: the vault already has this payload\n".into(),
        written => format!("updated: wrote {}\n", count(written, "secret")),
    };
    context.report(&updated, text)?;
    Ok(0)
}

fn options(settings: &Settings, args: &Seal) -> Result<SealOptions, Failure> {
    let identities = settings.identity.clone().ok_or_else(|| {
        let hint =
            "pass --identity with the client ID or resource ID of the VM's user-assigned identity";
        Failure::new(Exit::Usage, "no identity is named", hint)
    })?;
    let agent = args.agent_url.as_ref().zip(args.agent_sha256.as_ref());
    let mut options = SealOptions::new(identities);
    options.mode = if args.shared { Mode::Shared } else { Mode::OneMachine };
    options.ttl = args.ttl;
    options.label = args.label.clone();
    options.prefix = settings.prefix.clone().unwrap_or_default();
    options.node = NodeOptions {
        // Parsed here, since clap would quote the value, and with it the proxy's password.
        proxy: args.node_proxy.as_deref().map(str::parse).transpose()?,
        roots: args.node_ca_file.as_deref().map(read_roots).transpose()?,
        boot_deadline: args.node_boot_deadline,
        deadline: args.node_deadline,
        keep: args.keep,
        agent: agent.map(|(url, sha256)| AgentDownload::new(url, sha256)).transpose()?,
    };
    Ok(options)
}

/// The policy's decision on a payload that is, or is about to be, sealed.
pub fn decide(settings: &Settings, ca_keys: usize) -> Decision {
    let policy =
        Policy { no_ca_keys: settings.no_ca_keys.unwrap_or(Level::Off), ..Policy::default() };
    let decision = policy.decide(&Subject { ca_keys, ..Subject::default() });
    decision.warnings().for_each(|violation| tracing::warn!("{violation}"));
    decision
}

fn read_payload(settings: &Settings, file: &PayloadFile) -> Result<(Payload, Decision), Failure> {
    let mut bytes = files::read_up_to(&file.path, MAX_PAYLOAD)?;
    let (payload, ca_keys) = if file.raw {
        let looks = settings.no_ca_keys.is_some_and(|level| level != Level::Off);
        let ca_keys = if looks { payload::inspect(&bytes).ca_keys() } else { 0 };
        (Payload::raw(std::mem::take(&mut *bytes)).map_err(in_file(&file.path))?, ca_keys)
    } else {
        let mut inspection = payload::inspect(&bytes);
        let (ca_keys, notes) = (inspection.ca_keys(), std::mem::take(&mut inspection.notes));
        let payload = inspection.into_payload().map_err(in_file(&file.path))?;
        notes.iter().for_each(|note| tracing::info!("note: {note}"));
        (payload, ca_keys)
    };
    let decision = decide(settings, ca_keys);
    match decision.refusal() {
        Some(violation) => Err(in_file(&file.path)(violation.clone())),
        None => Ok((payload, decision)),
    }
}
