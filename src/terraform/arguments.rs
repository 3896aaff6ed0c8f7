//! From a resource's arguments to the library's. One that is not known yet reads as unset.

use std::fmt::Display;

use super::protocol::Value;
use crate::envelope::Mode;
use crate::guest::unbase64;
use crate::policy::Level;
use crate::publish::{CheckOptions, Checked, SealOptions};
use crate::settings::duration;
use crate::ticket::{AgentDownload, NodeOptions, Roots};
use crate::{Exit, Failure};

pub const PAYLOADS: [&str; 2] = ["payload", "payload_base64"];

/// It never quotes the value.
pub fn invalid(name: &str, why: impl Display) -> Failure {
    Failure::new(Exit::Usage, format!("{name}: {why}"), "correct that argument")
}

pub fn parsed<T, E: Display>(
    arguments: &Value,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Failure> {
    arguments[name].text().map(parse).transpose().map_err(|why| invalid(name, why))
}

/// All that can be checked without the provider's settings, and is cheap. The payload is left to
/// the plan, so that a destroy without a refresh gets past a broken one.
pub fn validate(config: &Value) -> Result<(), Failure> {
    let payloads = PAYLOADS.map(|name| &config[name]);
    if payloads.iter().all(|it| it.is_null()) || payloads.iter().all(|it| it.text().is_some()) {
        return Err(invalid("payload", "give either it or payload_base64"));
    }
    options(config).map(drop)
}

pub fn options(arguments: &Value) -> Result<SealOptions, Failure> {
    let listed = arguments["identities"].items();
    if listed.is_empty() && arguments["identities"].is_known() {
        return Err(invalid("identities", "a seal needs at least one"));
    }
    let known = listed.iter().filter(|item| item.is_known());
    let identities = known.map(|item| item.text().unwrap_or_default().parse());
    let identities: Vec<_> =
        identities.collect::<Result<_, _>>().map_err(|why| invalid("identities", why))?;

    let (url, sha256) = (&arguments["agent_url"], &arguments["agent_sha256"]);
    if url.is_null() != sha256.is_null() && url.is_known() && sha256.is_known() {
        return Err(invalid("agent_url", "give both it and agent_sha256, or neither"));
    }
    let agent = url.text().zip(sha256.text()).map(|(url, sha256)| AgentDownload::new(url, sha256));

    let mut options = SealOptions::new(identities);
    let is_for_one = arguments["shared"] == Value::Bool(false);
    options.mode = if is_for_one { Mode::OneMachine } else { Mode::Shared };
    options.ttl = parsed(arguments, "ttl", duration)?;
    options.label = arguments["label"].text().map(Into::into);
    options.prefix = parsed(arguments, "prefix", str::parse)?.unwrap_or_default();
    options.node = NodeOptions {
        proxy: parsed(arguments, "node_proxy", str::parse)?,
        roots: parsed(arguments, "node_ca", |pem| Roots::from_pem(pem.as_bytes()))?,
        boot_deadline: parsed(arguments, "node_boot_deadline", duration)?,
        deadline: parsed(arguments, "node_deadline", duration)?,
        keep: arguments["keep"].is_true(),
        agent: agent.transpose().map_err(|why| invalid("agent_url", why))?,
    };
    Ok(options)
}

/// The payload of `config`, if it is known and can be checked. The switches are in `arguments`.
pub fn payload(
    config: &Value,
    arguments: &Value,
    no_ca_keys: Level,
) -> Result<Option<Checked>, Failure> {
    let (raw, allowed) = (&arguments["raw"], &arguments["allow_credentials_on_disk"]);
    let is_known =
        PAYLOADS.iter().map(|name| &config[name]).chain([raw, allowed]).all(Value::is_known);
    let decoded = parsed(config, PAYLOADS[1], |text| {
        unbase64(text.as_bytes()).ok_or("it is not base64; give text as `payload`")
    })?;
    let (name, bytes) = match (config[PAYLOADS[0]].text(), &decoded) {
        (Some(text), _) if is_known => (PAYLOADS[0], text.as_bytes()),
        (_, Some(bytes)) if is_known => (PAYLOADS[1], &bytes[..]),
        _ => return Ok(None),
    };
    let options = CheckOptions {
        raw: raw.is_true(),
        no_ca_keys,
        allow_credentials_on_disk: allowed.is_true(),
    };
    let checked = options.check(bytes);
    checked
        .map(Some)
        .map_err(|error| Failure { message: format!("{name}: {error}"), ..error.into() })
}
