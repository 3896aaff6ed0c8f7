//! Looks for credentials in what stays in the clear. Nothing protects that, so this takes more for
//! a credential than the count of a payload's credentials does.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use super::refusal::Refusal;
use super::resource::is_inline;
use crate::guest::credentials::{Scanner, pattern};
use crate::guest::problem::Problem;
use crate::guest::tokens::is_literal;
use crate::guest::work::Work;

/// The most that all of a clear part may unpack to.
pub const MAX_CLEAR: usize = 1 << 20;

/// The search of one config.
#[derive(Default)]
pub struct Search {
    bytes: usize,
    work: Work,
}

impl Search {
    pub fn check(&mut self, text: &[u8], pointer: &str, what: &str) -> Result<(), Problem> {
        self.bytes += text.len();
        let mut scanner = Scanner::default();
        if self.bytes <= MAX_CLEAR {
            scanner.work = std::mem::take(&mut self.work);
            scanner.text(text);
            self.work = std::mem::take(&mut scanner.work);
        }
        if self.bytes > MAX_CLEAR || self.work.is_over() {
            return Err(Refusal::TooLarge.at(pointer));
        }
        let counted = scanner.finish().keys().next().map(|kind| format!("a {kind}"));
        match counted.or_else(|| suspect_in(text).map(Into::into)) {
            Some(credential) => Err(Refusal::Exposed { what: what.into(), credential }.at(pointer)),
            None => Ok(()),
        }
    }

    /// Every string of a config, but for the `data:` URLs, which are checked once they are decoded.
    pub fn check_strings(&mut self, value: &Value, pointer: &str) -> Result<(), Problem> {
        match value {
            Value::String(text) if pointer.ends_with("/source") && is_inline(text) => Ok(()),
            // Go takes a proxy without a scheme too.
            Value::String(text)
                if pointer.ends_with("/httpProxy") || pointer.ends_with("/httpsProxy") =>
            {
                if text.contains('@') { Err(Refusal::Url.at(pointer)) } else { Ok(()) }
            }
            Value::String(text) => self.check(text.as_bytes(), pointer, "it"),
            Value::Array(items) => (items.iter().enumerate())
                .try_for_each(|(n, item)| self.check_strings(item, &format!("{pointer}/{n}"))),
            Value::Object(fields) => (fields.iter())
                .try_for_each(|(name, it)| self.check_strings(it, &format!("{pointer}/{name}"))),
            _ => Ok(()),
        }
    }
}

/// What looks like a credential, by its form or by the name that it is given.
fn suspect_in(text: &[u8]) -> Option<&'static str> {
    const SECRET: &str = "a password, token or key";
    static FORMS: LazyLock<[(Regex, &str); 8]> = LazyLock::new(|| {
        [
            (
                r#"(?i)https?://[^/\s@"']+@|(?:://|proxy=["']?)[^/\s@:"']*:[^/\s@"']+@"#,
                "a URL with a login",
            ),
            (r"(?i)[?&](?:sig|[a-z-]*signature)=[^\s&$]", "a signed URL"),
            (r"\$(?:1|2[abxy]|5|6|7|g?y)\$[\w./=]+\$[\w./]{8}", "a password hash"),
            (r#"(?i)authorization:[ \t]*\w+ [^\s$"']{4}"#, "an Authorization header"),
            (r#"curl [^\n]*(?:-u|--user)[ =]["']?[^\s:]+:[^\s$]"#, SECRET),
            // The tokens of GitHub, GitLab, Slack, Tailscale, Vault and AWS.
            (r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abp]-|tskey-|hvs\.|AKIA)[\w-]{16}", SECRET),
            // A WireGuard key, alone in its file.
            (r"^\s*[A-Za-z0-9+/]{43}=\s*$", SECRET),
            // NetworkManager has no variables.
            (r"(?m)^(?:psk|password)=\$[^{(]", SECRET),
        ]
        .map(|(form, words)| (pattern(form), words))
    });
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        let names = r"pass(?:word|phrase)|_(?:pass|passwd|pwd)|secret(?:_key_base)?|token|psk|set_?credential(?:_binary)?|"
            .to_owned()
            + "(?:private|preshared|api|access|account|secret|auth|wep)[-_]?key[0-3]?";
        let sign = r#"["']?[ \t]*[=:][ \t]*["']?"#;
        pattern(&format!(r#"(?i)(?:(?:{names}){sign}|--(?:{names})[ \t]+["']?)([^\s"',;]+)"#))
    });
    // A path only says where the secret is, and IPv6 calls a part of an address a token.
    static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^/.*[^=]$|^(?:\w+:)?::[[:xdigit:]:]+$|^(?:eui64|prefixstable)$")
    });
    let is_secret = |value: &[u8]| is_literal(value) && !HARMLESS.is_match(value);
    let named = || NAMED.captures_iter(text).any(|found| is_secret(&found[1])).then_some(SECRET);
    FORMS.iter().find(|(form, _)| form.is_match(text)).map(|(_, words)| *words).or_else(named)
}
