//! Finds join tokens, client secrets and mount passwords in text, by their form or by the name they are given.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::credentials::Credential::{self, ClientSecret, JoinToken, MountPassword};
use super::credentials::pattern;
use super::work::Work;

/// What looking at one place that may hold a secret counts as, in bytes.
const CANDIDATE: usize = 256;
/// Quotes may be escaped, as in a JSON string.
const QUOTE: &str = r#"(?:\\*["'])?"#;
const ASSIGN: &str = r"[ \t]*(?::=|[:=])[ \t]*";
/// Between two words of a command, be it a line, continued lines or a YAML list.
const GAP: &str = r#"["']?(?:[ \t,]|\\\r?\n)+(?:\\*["'])?"#;
/// It ends at any quote or escape, so that a secret is the same in raw and in parsed text.
/// Of `${NAME:-default}` it is the default.
const VALUE: &str = r#"(?:\$\{\w+:-)?([^\s"'\\,;]*)"#;

fn assignment(name: &str) -> Regex {
    pattern(&format!("{name}{QUOTE}{ASSIGN}{QUOTE}{VALUE}"))
}

fn flag(names: &str) -> Regex {
    pattern(&format!(r#"[\s,"'](?:{names})(?:={QUOTE}|{GAP}){VALUE}"#))
}

/// The secrets in `text`, perhaps with repeats.
pub fn find<'a>(text: &'a [u8], work: &mut Work) -> Vec<(Credential, &'a [u8])> {
    static CLIENT_SECRET: LazyLock<Regex> = LazyLock::new(|| assignment("(?i)client[-_]?secret"));
    static CLIENT_SECRET_FLAG: LazyLock<Regex> = LazyLock::new(|| flag("--client-secret"));
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| assignment("(?i)(?:k3s|rke2)_(?:token|agent_token|cluster_secret)"));
    static WITH_CA_HASH: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\b(K10[0-9a-f]{64}::[^\s"'\\,;]+)"#));
    static MOUNT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(r#"(?:\w,|-o[ "']+|cifs["', ]+)pass(?:word2?)?={VALUE}"#))
    });
    // Every search below starts at one of these, and most texts have none.
    static START: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)client[-_]?secret|k3s|rke2|k10|login|pass(?:word2?)?=|\.[a-z0-9]{16}")
    });
    // One start can be followed by any number of these.
    static FURTHER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"[\s,"']-[pt]\b|--password|token"#));
    let mut starts = START.find_iter(text).peekable();
    if starts.peek().is_none()
        || !starts.chain(FURTHER.find_iter(text)).all(|_| work.spend(CANDIDATE).is_ok())
    {
        return Vec::new();
    }

    let secrets = values(&CLIENT_SECRET, text)
        .chain(values(&CLIENT_SECRET_FLAG, text))
        .chain(az_passwords(text));
    let tokens = kubeadm_tokens(text)
        .chain(values(&WITH_CA_HASH, text))
        .chain(values(&VARIABLE, text))
        .chain(rancher_flags(text))
        .chain(rancher_configs(text).flat_map(config_tokens));
    let tokens = tokens.map(|token| (JoinToken, without_ca_hash(token)));
    let passwords = values(&MOUNT, text).map(|password| (MountPassword, password));
    let secrets = secrets.map(|secret| (ClientSecret, secret)).chain(passwords);
    secrets.chain(tokens.filter(|(_, token)| is_literal(token))).collect()
}

/// Whether k3s or RKE2 reads a token from this file.
pub fn is_rancher_file(path: &str) -> bool {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"rancher/(?:k3s|rke2)/(?:config\.yaml|.*token$)"));
    PATH.is_match(path.as_bytes())
}

/// The tokens in a file that [`is_rancher_file`].
pub fn in_rancher_file<'a>(path: &str, content: &'a [u8]) -> Vec<&'a [u8]> {
    if path.ends_with("token") {
        Vec::from_iter(Some(without_ca_hash(content.trim_ascii())).filter(|t| is_literal(t)))
    } else {
        config_tokens(content).map(without_ca_hash).collect()
    }
}

/// The long form of a k3s or RKE2 token is `K10<hash>::<user>:<token>`.
fn without_ca_hash(token: &[u8]) -> &[u8] {
    token.rsplit(|&b| b == b':').next().filter(|_| token.starts_with(b"K10")).unwrap_or(token)
}

fn values<'a>(named: &'static Regex, text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    named.captures_iter(text).filter_map(|found| {
        let mut value = found.get(1)?.as_bytes();
        // These close what the assignment stands in, such as `$(…)`.
        while let [rest @ .., b')' | b'}' | b']'] = value {
            value = rest;
        }
        is_literal(value).then_some(value)
    })
}

/// Whether a value is the secret itself, and not what fetches it or stands in for it.
pub fn is_literal(value: &[u8]) -> bool {
    static STAND_IN: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            // Substitutions, variables and templates.
            r"`|[$%#]\{|\$\(|\{[{%]|^[$<{]|^%\(|\$[A-Z][A-Z0-9_]{2,}$|jinja-expression",
            r"^(?:%\w+%|@\w+@|__\w+__|[*!&?\[-][A-Za-z_-]+)$",
            // Code, the next flag, and files.
            r"^@?[A-Za-z_.]{3,}\(|^[a-z]+\.[a-z_.]+\[|^--[a-z-]+=",
            r"^(?:var|local|data|module|os|self|args|config|settings|process|env)\.[A-Za-z_]",
            r"^(?:@?(?:\.|~|/run|/etc|/var|/root|/home|/opt|/tmp|/mnt)/|@/)|\.(?:pem|pfx)$",
            // Placeholders.
            r"^[A-Z0-9_]*(?:SECRET|TOKEN|PASSWORD)[A-Z_]*$|^[xX*0._-]+$",
            r"(?i)^(?:change|replace|insert|your|todo|placeholder|redacted)[a-z_-]*$",
            r"(?i)^(?:[a-z_-]+[-_]here|null|none|true|false|dummy|example|client[-_]?secret)$",
        ];
        pattern(&kinds.map(|kind| format!("(?:{kind})")).join("|"))
    });
    value.len() >= 4 && !STAND_IN.is_match(value)
}

/// A kubeadm token has the form of some host names, so it must be called a token or look random.
fn kubeadm_tokens(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b"));
    static CALLED_TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)token[^\w./]{1,12}$"));
    static WORDS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\.(?:[a-z]|k[38]s|rke2)+[0-9]{0,4}$"));
    FORM.find_iter(text).filter_map(|found| {
        let before = &text[found.start().saturating_sub(20)..found.start()];
        let joins = |sign: &u8, letter: &u8| b".-".contains(sign) && letter.is_ascii_alphanumeric();
        let in_longer_name = matches!(before, [.., letter, sign] if joins(sign, letter))
            || matches!(&text[found.end()..], [sign, letter, ..] if joins(sign, letter));
        let is_token = CALLED_TOKEN.is_match(before) || !WORDS.is_match(found.as_bytes());
        (is_token && !in_longer_name).then_some(found.as_bytes())
    })
}

/// A pattern for a line from `start` on, with its continuations.
fn line_from(start: &str) -> Regex {
    pattern(&format!(r"{start}(?:\\\r?\n|[^\n])*"))
}

/// The commands of each such line. A pipe ends none, since installers are piped to a shell.
fn commands<'a>(line: &'static Regex, text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    static END: LazyLock<Regex> = LazyLock::new(|| pattern(r"&&|\|\||;\s|\\n"));
    line.find_iter(text).flat_map(|line| END.split(line.as_bytes()))
}

fn az_passwords(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| line_from(&format!(r"az{GAP}login\b")));
    static PRINCIPAL: LazyLock<Regex> = LazyLock::new(|| pattern("--service-principal"));
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| flag("-p|--password"));
    let logins = commands(&LOGIN, text).filter(|command| PRINCIPAL.is_match(command));
    logins.flat_map(|command| values(&PASSWORD, command))
}

fn rancher_flags(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| line_from("(?i:k3s|rke2)"));
    static STARTS_NODE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"(?:k3s|rke2){GAP}(?:server|agent)\b|(?:k3s|rke2)\.io[^/\w]|(?:K3S|RKE2)_(?:EXEC|URL)"
        ))
    });
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| flag("-t|--token|--agent-token"));
    let starts = commands(&LINE, text).filter(|command| STARTS_NODE.is_match(command));
    starts.flat_map(|command| values(&TOKEN, command))
}

/// Each shell line that writes a k3s or RKE2 config file, with its here-document if it has one.
fn rancher_configs(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    static WRITE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?:>|\btee(?: -a)?)[ "']*/etc/rancher/(?:k3s|rke2)/config\.yaml[^\n\\]*"#)
    });
    static HERE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"<<-?[ "'\\]*(\w+)"#));
    let mut end = 0;
    std::iter::from_fn(move || {
        let write = WRITE.find_at(text, end)?;
        let start = end + text[end..write.start()].iter().rposition(|&b| b == b'\n').unwrap_or(0);
        end = write.end();
        // A document with escaped line ends is found once its string is parsed.
        if let Some(here) =
            HERE.captures(&text[start..end]).filter(|_| !text[end..].starts_with(b"\\"))
        {
            let lines = text[end..].split_inclusive(|&b| b == b'\n');
            let document = lines.take_while(|line| line.trim_ascii() != &here[1]);
            end += document.map(<[u8]>::len).sum::<usize>();
        }
        Some(&text[start..end])
    })
}

fn config_tokens(config: &[u8]) -> impl Iterator<Item = &[u8]> {
    static KEY: LazyLock<Regex> =
        LazyLock::new(|| assignment(r#"(?:^|[\s"'{]|\\n)(?:agent-)?token"#));
    values(&KEY, config)
}
