//! The commands that write a seal: `seal`, `apply`, `update` and `rekey`.

use std::path::Path;
use std::time::Duration;

use crate::envelope::Mode;
use crate::files::{self, read_ticket};
use crate::payload::MAX_PAYLOAD;
use crate::publish::{self, Checked, SealOptions, Sealed, StubFile, UpdateOptions};
use crate::settings::{Settings, read_roots};
use crate::text::count;
use crate::ticket::{AgentDownload, NodeOptions};
use crate::{Exit, Failure};
use serde_json::{Value, json};

use super::args::{self, Apply, Output, PayloadFile, Seal};
use super::context::{Context, in_file};
use crate::cli::{Outcome, check_output, is_standard_stream};

type Deliver<'a> = Box<dyn FnOnce(&Sealed) -> Result<(), Failure> + 'a>;

pub async fn seal(context: &Context, args: Seal) -> Outcome {
    let options = options(&context.settings, &args.options)?;
    let vault = context.vault()?;
    let checked = read_payload(context, &args.payload)?;
    let findings = findings(&checked, &options.node);
    let deliver = deliverer(context, &args.output, &args.payload.path, &findings)?;
    let publisher = context.publisher(&vault, "sealing")?.for_checked();
    let sealed = publisher.seal_then(&checked.payload, &options, deliver).await?;
    let (name, secrets) = (&sealed.ticket.claim.name, count(sealed.chunks, "secret"));
    tracing::info!("sealed {} bytes as {name}, in {secrets}", checked.payload.len());
    report_filed(context, &args.output, &sealed, &findings)
}

pub async fn rekey(
    context: &Context,
    stub: &Path,
    output: &Output,
    ttl: Option<Duration>,
) -> Outcome {
    let ticket = read_ticket(stub)?;
    if context.settings.identity.as_ref().is_some_and(|named| *named != ticket.identities) {
        tracing::warn!(hint = "`seal` takes others", "the new stub keeps the old one's identities");
    }
    let further = json!({"replaces": ticket.claim.name});
    let deliver = deliverer(context, output, stub, &further)?;
    let sealed = context.publisher(&ticket.vault, "rekeying")?.rekey(&ticket, ttl, deliver).await?;
    let (old, new) = (&ticket.claim.name, &sealed.ticket.claim.name);
    tracing::info!("sealed again as {new}; the old stub works until you revoke {old}");
    report_filed(context, output, &sealed, &further)
}

pub async fn apply(context: &Context, args: Apply) -> Outcome {
    if is_standard_stream(&args.stub) {
        return Err(Failure::new(Exit::Usage, "--stub must be a file", "`seal` prints a stub"));
    }
    let options = options(&context.settings, &args.options)?;
    let vault = context.vault()?;
    let checked = read_payload(context, &args.payload)?;
    check_output(Some(&args.stub), &args.payload.path)?;
    let findings = findings(&checked, &options.node);
    let file = StubFile { path: args.stub, base64: args.base64, replace: args.reseal };
    let applied = context
        .publisher(&vault, "applying")?
        .for_checked()
        .apply(&checked.payload, &options, &file)
        .await?;
    if let Some(old) = &applied.replaced {
        tracing::info!("the file stood for {old}; revoke that once no machine needs it");
    }
    let text = format!("{}: {}\n", applied.outcome, applied.name);
    context.report(&merged(json!(applied), &findings), text)?;
    Ok(0)
}

pub async fn update(
    context: &Context,
    stub: &Path,
    file: &PayloadFile,
    ttl: Option<Duration>,
) -> Outcome {
    check_inputs(stub, &file.path)?;
    let ticket = read_ticket(stub)?;
    let checked = read_payload(context, file)?;
    let publisher = context.publisher(&ticket.vault, "updating")?.for_checked();
    let updated = publisher.update_with(&ticket, &checked.payload, &UpdateOptions { ttl }).await?;
    let text = match updated.written {
        0 => "unchanged: the vault already has this payload\n".into(),
        written => format!("updated: wrote {}\n", count(written, "secret")),
    };
    context.report(&merged(json!(updated), &findings(&checked, &NodeOptions::default())), text)?;
    Ok(0)
}

pub fn check_inputs(stub: &Path, payload: &Path) -> Result<(), Failure> {
    match is_standard_stream(stub) && is_standard_stream(payload) {
        true => Err(Failure::new(
            Exit::Usage,
            "standard input cannot be both files",
            "name one of them",
        )),
        false => Ok(()),
    }
}

impl Output {
    fn file(&self) -> Option<StubFile> {
        let path = self.path.clone().filter(|path| !is_standard_stream(path))?;
        Some(StubFile { path, base64: self.base64, replace: self.force })
    }
}

/// Shows that the stub has somewhere to go, before anything is uploaded.
fn deliverer<'a>(
    context: &'a Context,
    output: &'a Output,
    input: &Path,
    further: &'a Value,
) -> Result<Deliver<'a>, Failure> {
    let file = output.file();
    check_output(file.as_ref().map(|file| file.path.as_path()), input)?;
    if let Some(file) = file {
        return Ok(Box::new(file.open()?));
    }
    Ok(Box::new(move |sealed| {
        let stub = &*sealed.stub.expose_as(output.base64);
        context.report(&merged(describe(sealed, further), &json!({"stub": stub})), stub)
    }))
}

fn report_filed(context: &Context, output: &Output, sealed: &Sealed, further: &Value) -> Outcome {
    if output.file().is_some() {
        context.report(&describe(sealed, further), "")?;
    }
    Ok(0)
}

fn describe(Sealed { ticket, chunks, .. }: &Sealed, further: &Value) -> Value {
    let (name, mode) = (&ticket.claim.name, ticket.claim.mode());
    merged(json!({"name": name, "vault": ticket.vault, "mode": mode, "chunks": chunks}), further)
}

fn merged(mut object: Value, further: &Value) -> Value {
    for (key, value) in further.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

/// Tells the user what is not protected, and gives the same for `--json`.
fn findings(checked: &Checked, node: &NodeOptions) -> Value {
    checked.remarks().for_each(|remark| tracing::info!("note: {remark}"));
    checked.decision.warnings().for_each(|violation| tracing::warn!("{violation}"));
    for secret in node.exposed_secrets() {
        tracing::warn!("{secret} is in the stub, and so in custom data and on the machine's disk");
    }
    json!({
        "policy": checked.decision.annotations(),
        "notes": checked.notes,
        "stays_on_disk": checked.stays_on_disk,
        "in_clear": checked.in_clear,
        "exposed_in_stub": node.exposed_secrets(),
    })
}

fn options(settings: &Settings, args: &args::SealOptions) -> Result<SealOptions, Failure> {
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

fn read_payload(context: &Context, file: &PayloadFile) -> Result<Checked, Failure> {
    let bytes = files::read_up_to(&file.path, MAX_PAYLOAD)?;
    let options = context.check_options(file.raw, file.allow_credentials_on_disk);
    options.check(&bytes).map_err(in_file::<publish::Error>(&file.path))
}
