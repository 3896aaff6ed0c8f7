//! VMs and scale sets, and their boot diagnostics. Nothing boots: a machine's console is what its
//! last PUT gave as `console`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Reply, found, missing, text, timestamp};
use crate::emulator::config::{RESOURCE_GROUP, SUBSCRIPTION};
use crate::emulator::http::{Answer, Request};
use crate::emulator::secrets::Turn;

const PAGE: usize = 50;
const SIGNED_FOR: Duration = Duration::from_secs(2 * 3600);

/// By the path that follows the provider's name, in lower case.
#[derive(Default)]
pub struct Compute {
    resources: BTreeMap<String, Value>,
    consoles: HashMap<String, String>,
    /// The machine and the expiry of each signature.
    signatures: HashMap<String, (String, Duration)>,
}

impl Compute {
    pub fn answer(&mut self, path: &[&str], turn: &Turn) -> Reply {
        let key = path.join("/");
        match (turn.request.method.as_str(), path) {
            ("POST", [machine @ .., "retrievebootdiagnosticsdata"]) => {
                return self.sign(machine.join("/"), turn);
            }
            ("GET", [_] | [_, _, _]) => return Ok(self.list(&key, turn.request)),
            ("PUT", _) => {
                let given =
                    turn.request.url.path().split('/').skip(7).collect::<Vec<_>>().join("/");
                self.put(&given, turn.request.json(), turn.now);
            }
            ("DELETE", _) => {
                self.consoles.remove(&key);
                return Ok(Answer::empty(self.resources.remove(&key).map_or(204, |_| 200)));
            }
            _ => {}
        }
        found(self.resources.get(&key).cloned())
    }

    pub fn put(&mut self, path: &str, body: Value, now: Duration) {
        let key = path.to_ascii_lowercase();
        let mut body = if body.is_object() { body } else { json!({}) };
        if let Some(Value::String(console)) = body.as_object_mut().and_then(|b| b.remove("console"))
        {
            self.consoles.insert(key.clone(), console);
        }
        let group = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}");
        body["id"] = format!("{group}/providers/Microsoft.Compute/{path}").into();
        body["name"] = match path.split('/').collect::<Vec<_>>()[..] {
            [_, scale_set, _, number] => {
                body["instanceId"] = number.into();
                format!("{scale_set}_{number}").into()
            }
            _ => path.rsplit('/').next().into(),
        };
        let created = self.resources.get(&key).map(|old| old["properties"]["timeCreated"].clone());
        let mut properties = json!({
            "timeCreated": created.unwrap_or(timestamp(now).into()),
            "provisioningState": "Succeeded",
            "diagnosticsProfile": {"bootDiagnostics": {"enabled": self.consoles.contains_key(&key)}},
        });
        for (name, value) in body["properties"].as_object().into_iter().flatten() {
            properties[name] = value.clone();
        }
        body["properties"] = properties;
        self.resources.insert(key, body);
    }

    /// It knows one filter: the VMs of a flexible scale set.
    fn list(&self, collection: &str, request: &Request) -> Answer {
        let (start, filter) = (format!("{collection}/"), request.query("$filter"));
        let from = request.query("$skiptoken").unwrap_or(start.clone());
        let below = self.resources.range(from..).take_while(|(key, _)| key.starts_with(&start));
        let mut items = below.filter(|(key, item)| {
            let parent = text(item, "/properties/virtualMachineScaleSet/id");
            let wanted = format!("'virtualMachineScaleSet/id' eq '{parent}'");
            !key[start.len()..].contains('/')
                && filter.as_ref().is_none_or(|filter| filter.eq_ignore_ascii_case(&wanted))
        });
        let mut page =
            json!({"value": Vec::from_iter(items.by_ref().take(PAGE).map(|item| item.1))});
        if let Some((next, _)) = items.next() {
            let mut link = request.url.clone();
            let others = request.url.query_pairs().filter(|(name, _)| name != "$skiptoken");
            link.query_pairs_mut().clear().extend_pairs(others).append_pair("$skiptoken", next);
            page["nextLink"] = link.as_str().into();
        }
        Answer::json(200, page)
    }

    fn sign(&mut self, machine: String, turn: &Turn) -> Reply {
        let properties = &self.resources.get(&machine).ok_or_else(missing)?["properties"];
        if properties["diagnosticsProfile"]["bootDiagnostics"]["enabled"] != true {
            return Err(Answer::error(
                409,
                "OperationNotAllowed",
                "Boot diagnostics are not enabled.",
            ));
        }
        let signature = hex::encode(crate::envelope::random::<16>());
        let origin = turn.request.url.origin().ascii_serialization();
        let url = |file| format!("{origin}/bootdiagnostics/{file}?sp=r&sig={signature}");
        let urls = json!({
            "consoleScreenshotBlobUri": url("screenshot.bmp"),
            "serialConsoleLogBlobUri": url("serialconsole.log"),
        });
        self.signatures.insert(signature, (machine, turn.now + SIGNED_FOR));
        Ok(Answer::json(200, urls))
    }

    /// A page blob, so it ends in zeros. Storage takes a signature or a token, and not both.
    pub fn blob(&self, request: &Request, now: Duration) -> Answer {
        let refuse = |status, code: &str| {
            let quoted =
                format!("<Error>{code}: {}</Error>", request.url.query().unwrap_or_default());
            Answer { body: quoted.into(), ..Answer::empty(status) }.with("x-ms-error-code", code)
        };
        let signed = request.query("sig").and_then(|signature| self.signatures.get(&signature));
        let signed =
            signed.filter(|(_, end)| now < *end && !request.headers.contains_key("authorization"));
        let Some((machine, _)) = signed else { return refuse(403, "AuthenticationFailed") };
        let Some(console) = self.consoles.get(machine).filter(|console| !console.is_empty()) else {
            return refuse(404, "BlobNotFound");
        };
        let total = console.len().next_multiple_of(512);
        let range = request.headers.get("range").and_then(|range| {
            let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
            Some((first.parse().ok()?, last.parse().unwrap_or(total).min(total - 1)))
        });
        let (first, last): (usize, usize) = range.unwrap_or((0, total - 1));
        if first > last {
            return refuse(416, "InvalidRange");
        }
        let mut body =
            console.as_bytes()[first.min(console.len())..console.len().min(last + 1)].to_vec();
        body.resize(last + 1 - first, 0);
        match range {
            None => Answer { body, ..Answer::empty(200) },
            Some(_) => Answer { body, ..Answer::empty(206) }
                .with("content-range", format!("bytes {first}-{last}/{total}")),
        }
    }
}
