//! One vault's keys: P-256 alone, and only their making, reading and signing.

use std::collections::BTreeMap;

use base64::prelude::*;
use p256::ecdsa::signature::hazmat::PrehashSigner;
use p256::ecdsa::{Signature, SigningKey};
use serde_json::{Value, json};

use super::http::Answer;
use super::secrets::Turn;
use crate::envelope::random;

type Reply = Result<Answer, Answer>;

/// Each name's versions, oldest first: the key, and what is shown of it.
#[derive(Default)]
pub struct Keys(BTreeMap<String, Vec<(SigningKey, Value)>>);

fn bad_parameter(message: &str) -> Answer {
    Answer::error(400, "BadParameter", message)
}

impl Keys {
    pub fn create(&mut self, name: &str, turn: &Turn) -> Reply {
        let body = turn.request.json();
        if name.len() > 127 || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
            return Err(bad_parameter("The name is not valid."));
        } else if body["kty"] != "EC"
            || body["crv"] != "P-256"
            || body["attributes"]["exportable"] == true
        {
            return Err(bad_parameter(
                "The emulator makes only P-256 keys that cannot be exported.",
            ));
        }
        let key =
            std::iter::repeat_with(|| SigningKey::from_slice(&random::<32>())).find_map(Result::ok);
        let key = key.expect("the search ends only with a key");
        let point = key.verifying_key().to_sec1_point(false);
        let [x, y] =
            [1, 33].map(|at| BASE64_URL_SAFE_NO_PAD.encode(&point.as_bytes()[at..at + 32]));
        let origin = turn.request.url.origin().ascii_serialization();
        let purgeable = if turn.config.purge_protection { "" } else { "+Purgeable" };
        let bundle = json!({
            "key": {
                "kid": format!("{origin}/keys/{name}/{}", hex::encode(random::<16>())),
                "kty": "EC", "crv": "P-256", "x": x, "y": y, "key_ops": ["sign", "verify"],
            },
            "attributes": {
                "enabled": true, "exportable": false, "created": turn.now.as_secs(), "updated": turn.now.as_secs(),
                "recoveryLevel": format!("CustomizedRecoverable{purgeable}"),
            },
            "tags": body["tags"],
        });
        self.0.entry(name.to_ascii_lowercase()).or_default().push((key, bundle.clone()));
        Ok(Answer::json(200, bundle))
    }

    /// Without a version it takes the newest.
    fn find(&self, name: &str, version: &[&str]) -> Result<&(SigningKey, Value), Answer> {
        let is_wanted = |(_, bundle): &&(_, Value)| {
            let id = bundle["key"]["kid"].as_str().unwrap_or_default();
            version.first().is_none_or(|wanted| id.rsplit('/').next() == Some(wanted))
        };
        let found =
            self.0.get(&name.to_ascii_lowercase()).and_then(|all| all.iter().rfind(is_wanted));
        found.ok_or(Answer::error(404, "KeyNotFound", &format!("There is no such key {name}.")))
    }

    pub fn get(&self, name: &str, version: &[&str]) -> Reply {
        Ok(Answer::json(200, self.find(name, version)?.1.clone()))
    }

    pub fn sign(&self, name: &str, version: &[&str], turn: &Turn) -> Reply {
        let ((key, bundle), body) = (self.find(name, version)?, turn.request.json());
        let digest = BASE64_URL_SAFE_NO_PAD.decode(body["value"].as_str().unwrap_or_default());
        let digest = digest.ok().filter(|digest| digest.len() == 32 && body["alg"] == "ES256");
        let signature: Option<Signature> = digest.and_then(|digest| key.sign_prehash(&digest).ok());
        let signature =
            signature.ok_or(bad_parameter("It takes ES256 and a digest of 32 bytes."))?;
        let value = BASE64_URL_SAFE_NO_PAD.encode(signature.to_bytes());
        Ok(Answer::json(200, json!({"kid": bundle["key"]["kid"], "value": value})))
    }
}
