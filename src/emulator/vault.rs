//! Key Vault's front door: the challenge, the firewall, rights, limits and routes.

use super::config::{Right, TENANT};
use super::http::{Answer, Window};
use super::keys::Keys;
use super::secrets::{Secrets, Turn};
use super::tokens::Claims;

#[derive(Default)]
pub struct Vault {
    pub secrets: Secrets,
    keys: Keys,
    writes: Window,
    others: Window,
}

impl Vault {
    pub fn answer(
        &mut self,
        turn: &Turn,
        claims: Option<Claims>,
        allows: impl Fn(&Claims, Right) -> bool,
    ) -> Result<Answer, Answer> {
        let Turn { config, request, now } = *turn;
        let audience = format!("https://{}", config.domain);
        // Clients probe with an empty body, so the challenge comes before any other check.
        let challenge = |message| {
            let authority = format!("https://login.microsoftonline.com/{TENANT}");
            let header = format!("Bearer authorization=\"{authority}\", resource=\"{audience}\"");
            Answer::error(401, "Unauthorized", message).with("www-authenticate", header)
        };
        let claims = match claims {
            Some(claims) if claims.aud.trim_end_matches('/') == audience => claims,
            Some(_) => return Err(challenge("AKV10022: The token is for another audience.")),
            None if request.headers.contains_key("authorization") => {
                return Err(challenge("AKV10046: The token cannot be validated."));
            }
            None => return Err(challenge("AKV10000: The request has no token.")),
        };
        if config.firewall {
            let message = "The address is not authorized.\r\nClient address: 203.0.113.10\r\n";
            return Err(Answer::inner_error(403, "Forbidden", "ForbiddenByFirewall", message));
        }
        if request.query("api-version").is_none() {
            return Err(Answer::error(400, "BadParameter", "api-version is required."));
        }
        let (window, limit) = match request.method.as_str() {
            "PUT" => (&mut self.writes, 300),
            _ => (&mut self.others, 4000),
        };
        if config.throttling && !window.admits(now, limit, 10) {
            return Err(Answer::error(429, "Throttled", "Reason: VaultRequestTypeLimitReached"));
        }

        // A caller without the right is refused whether or not the secret exists.
        let need = |right| {
            if !allows(&claims, right) {
                let message =
                    format!("The caller may not {right}.\r\nCaller: oid={}\r\n", claims.oid);
                Err(Answer::inner_error(403, "Forbidden", "ForbiddenByRbac", &message))
            } else if config.read_only && request.method != "GET" && right != Right::Sign {
                Err(Answer::error(503, "ServiceUnavailable", "The vault is read-only."))
            } else {
                Ok(())
            }
        };
        let secrets = &mut self.secrets;
        match (request.method.as_str(), &request.segments()[..]) {
            ("GET", ["secrets"]) => need(Right::List).and_then(|()| secrets.list(false, turn)),
            ("GET", ["deletedsecrets"]) => {
                need(Right::List).and_then(|()| secrets.list(true, turn))
            }
            ("GET", ["secrets", name, "versions"]) => {
                need(Right::List).and_then(|()| secrets.versions(name, turn))
            }
            ("GET", ["secrets", name, version @ ..]) => {
                need(Right::Get).and_then(|()| secrets.get(name, version.first().copied(), turn))
            }
            ("PUT", ["secrets", name]) => need(Right::Set).and_then(|()| secrets.set(name, turn)),
            ("PATCH", ["secrets", name, version @ ..]) => {
                need(Right::Set).and_then(|()| secrets.update(name, version.first().copied(), turn))
            }
            ("DELETE", ["secrets", name]) => {
                need(Right::Delete).and_then(|()| secrets.delete(name, turn))
            }
            ("GET", ["deletedsecrets", name]) => {
                need(Right::List).and_then(|()| secrets.get_deleted(name, turn))
            }
            ("DELETE", ["deletedsecrets", name]) => {
                need(Right::Purge).and_then(|()| secrets.purge(name, turn))
            }
            ("POST", ["deletedsecrets", name, "recover"]) => {
                need(Right::Recover).and_then(|()| secrets.recover(name, turn))
            }
            ("POST", ["keys", name, "create"]) => {
                need(Right::CreateKey).and_then(|()| self.keys.create(name, turn))
            }
            ("GET", ["keys", name, version @ ..]) => {
                need(Right::ReadKey).and_then(|()| self.keys.get(name, version))
            }
            ("POST", ["keys", name, version @ .., "sign"]) => {
                need(Right::Sign).and_then(|()| self.keys.sign(name, version, turn))
            }
            _ => Err(Answer::error(405, "MethodNotAllowed", "The path does not take this method.")),
        }
    }
}
