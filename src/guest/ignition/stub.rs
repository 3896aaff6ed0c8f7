//! Ignition's stub: the clear part of the config, with the files and units of `systemd/ignition/`.

use std::time::Duration;

use base64::prelude::*;
use serde_json::{Map, Value, json};
use zeroize::Zeroizing;

use crate::format::fill::{Clear, FOLDER, PENDING, TICKET, UNITS};
use crate::format::report;
use crate::format::ticket::{AgentDownload, NodeOptions, Ticket};
use crate::guest::stub::without_comments;

/// The chart's guard knows a stub by its start, as it cannot parse a Secret.
fn start() -> String {
    format!(r#"{{"storage":{{"files":[{{"path":"{TICKET}""#)
}

pub fn recognise(data: &[u8]) -> bool {
    crate::text::decode(data).starts_with(&start()) && Ticket::find(data).is_ok()
}

pub fn data_url(text: &str) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(text))
}

pub fn write(clear: &Clear, ticket: &Ticket) -> Zeroizing<String> {
    let mut files = vec![(format!("{FOLDER}/launch"), launcher(ticket))];
    files.extend(ticket.node.agent.iter().flat_map(|agent| download(agent, &ticket.node)));
    // The ticket's alphabet needs no escape in a URL.
    assemble(clear, &ticket.expose(), files)
}

/// Whether there is room for a ticket and the launcher, unless the ticket has trust roots.
#[cfg(feature = "publish")]
pub fn has_room(clear: &Clear) -> bool {
    assemble(clear, "", Vec::new()).len() + 4096 <= crate::guest::stub::MAX_STUB
}

fn assemble(clear: &Clear, ticket: &str, ours: Vec<(String, String)>) -> Zeroizing<String> {
    let mut config = clear.config.clone();
    let is_old = config.get("ignition").is_some_and(super::is_spec_2);
    let file = |mode: u32, source: String| {
        let mut file = Map::from_iter([
            ("mode".into(), json!(mode)),
            // Ignition runs again after a power cut, and on a captured image.
            ("overwrite".into(), json!(true)),
            ("contents".into(), json!({"source": source})),
        ]);
        file.extend(is_old.then(|| ("filesystem".into(), json!("root"))));
        file
    };
    let at = |path: String, mut file: Map<_, _>| {
        file.insert("path".into(), path.into());
        Value::Object(file)
    };

    let mut storage = take(&mut config, "storage").as_object().cloned().unwrap_or_default();
    let mut files = take(&mut storage, "files").as_array().cloned().unwrap_or_default();
    files.push(at(PENDING.into(), file(0o600, "data:,".into())));
    files.extend(ours.into_iter().map(|(path, text)| at(path, file(0o600, data_url(&text)))));
    // As files, since Flatcar merges the entries of a repeated unit in ways of its own.
    let gate = format!("data:,%5BUnit%5D%0AAssertPathExists=!{PENDING}%0A");
    let gates =
        clear.held.iter().map(|unit| format!("/etc/systemd/system/{unit}.d/zz-bootseal.conf"));
    files.extend(gates.map(|path| at(path, file(0o644, gate.clone()))));

    let mut units = take(&mut config, "systemd")["units"].as_array().cloned().unwrap_or_default();
    let order = [("Wants", &clear.after), ("After", &clear.after), ("Before", &clear.before)]
        .map(|(key, units)| units.iter().map(|unit| format!("{key}={unit}\n")).collect::<String>());
    let hold = without_comments(include_str!("../../../systemd/ignition/bootseal-fill.service"))
        .collect::<String>()
        .replace("\n[Service]", &format!("{}\n[Service]", order.concat()));
    let finish = without_comments(include_str!("../../../systemd/ignition/bootseal-agent.service"))
        .collect::<String>();
    let own = UNITS.into_iter().zip([hold, finish]);
    units.extend(own.map(|(name, text)| json!({"name": name, "enabled": true, "contents": text})));
    config.insert("systemd".into(), json!({"units": units}));

    let members = |object: Map<String, Value>| -> String {
        object.into_iter().map(|(key, value)| format!(",{}:{value}", json!(key))).collect()
    };
    let files: String = files.iter().map(|file| format!(",{file}")).collect();
    let first = Zeroizing::new(members(file(0o600, format!("data:,{ticket}"))));
    let (start, storage, config) = (start(), members(storage), members(config));
    ascii(&Zeroizing::new(format!("{start}{}}}{files}]{storage}}}{config}}}\n", *first)))
}

fn take(object: &mut Map<String, Value>, key: &str) -> Value {
    object.remove(key).unwrap_or_default()
}

/// `az` takes custom data for Latin-1.
fn ascii(json: &str) -> Zeroizing<String> {
    let mut text = Zeroizing::new(String::with_capacity(json.len() * 3));
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x80) => text.push(byte.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    text
}

/// All that it puts in the script is digits, or a seal's name.
fn launcher(Ticket { claim, node, .. }: &Ticket) -> String {
    let seconds = |set: Option<Duration>, default| set.unwrap_or(default).as_secs().to_string();
    without_comments(include_str!("../../../systemd/ignition/launch"))
        .collect::<String>()
        .replace("@REPORT@", &report::start(Some(&claim.name), claim.pin.map(|pin| pin.generation)))
        .replace("@SHA256@", &node.agent.as_ref().map(AgentDownload::sha256).unwrap_or_default())
        .replace("@BOOT_DEADLINE@", &seconds(node.boot_deadline, NodeOptions::BOOT_DEADLINE))
        .replace("@DEADLINE@", &seconds(node.deadline, NodeOptions::DEADLINE))
}

/// curl's settings are in a file, since a signature or a password must not be an argument.
fn download(agent: &AgentDownload, node: &NodeOptions) -> Vec<(String, String)> {
    let proxy = node.proxy.as_ref().map(|proxy| ("proxy", proxy.expose()));
    // A URL is ASCII, in which curl's quoting is JSON's.
    let settings = [("url", agent.expose())].into_iter().chain(proxy);
    let settings = settings.map(|(key, url)| format!("{key} = {}\n", json!(url))).collect();
    let mut files = vec![(format!("{FOLDER}/download"), settings)];
    if let Some(roots) = &node.roots {
        let pem = roots.certificates().iter().map(|der| {
            let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                lines.join("\n")
            )
        });
        files.push((format!("{FOLDER}/roots.pem"), pem.collect()));
    }
    files
}
