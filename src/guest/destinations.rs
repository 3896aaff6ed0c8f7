//! What a file's name makes the key in it, and to which file a script writes a piece of its text.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::credentials::{Credential, pattern};

/// How far from a key its file's name is looked for.
const REACH: usize = 300;
/// More than any real script has. Each costs a search.
const MAX_NAMES: usize = 64;
const KEY_FILE: &str = r"(ca|sa|service)(?:\.key|-key\.pem)\b";

pub fn role_of(path: &[u8]) -> Option<Credential> {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r#"(?:^|[/\-_\s>"'=]){KEY_FILE}"#)));
    let is_ca = &PATH.captures(path)?[1] == b"ca";
    Some(if is_ca { Credential::CaKey } else { Credential::ServiceAccountKey })
}

/// The role of the file that the first command in `text` writes, at the end of any pipe.
fn written_by(text: &[u8]) -> Option<Credential> {
    static END: LazyLock<Regex> = LazyLock::new(|| pattern(r"&&|;|[^\\\r|](?:\r?\n|\\n)"));
    static OUTPUT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?:>|\btee\b|\bof=|\s-o(?:ut)?\s|/dev/stdin)[^<|]*"#));
    let text = &text[..text.len().min(REACH)];
    let command = &text[..END.find(text).map_or(text.len(), |end| end.start() + 1)];
    OUTPUT.find_iter(command).find_map(|output| role_of(output.as_bytes()))
}

/// A text that names the file of a CA's key or a service account's.
pub struct Script<'a> {
    text: &'a [u8],
    /// The shell variables that are written to such a file.
    variables: HashMap<&'a [u8], Credential>,
}

impl<'a> Script<'a> {
    pub fn new(text: &'a [u8]) -> Option<Self> {
        static NAMED: LazyLock<Regex> = LazyLock::new(|| pattern(KEY_FILE));
        static USE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{?[A-Za-z_]\w*"));
        let mut variables = HashMap::new();
        let mut names = NAMED.find_iter(text).take(MAX_NAMES).peekable();
        names.peek()?;
        for name in names {
            let start = name.start().saturating_sub(REACH);
            for found in USE.find_iter(&text[start..name.start()]) {
                let variable =
                    found.as_bytes()[1..].strip_prefix(b"{").unwrap_or(&found.as_bytes()[1..]);
                let role = written_by(&text[start + found.end()..]);
                variables.extend(role.map(|role| (variable, role)));
            }
        }
        Some(Self { text, variables })
    }

    /// The role of the file to which the text in `span` goes.
    pub fn role_of(&self, span: Range<usize>) -> Option<Credential> {
        static ASSIGNED: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(\w+)=\$?["']?(?:\(\s*cat\s*<<\S+)?$"#));
        let before = self.text[span.start.saturating_sub(REACH)..span.start].trim_ascii_end();
        let line = before.rsplit(|&b| b == b'\n').next().unwrap_or_default();
        let assigned = || self.variables.get(&ASSIGNED.captures(line)?[1]).copied();
        // An earlier command says nothing of this text, unless it opens a here-document.
        let is_opening = line.windows(2).any(|pair| pair == b"<<") || line.ends_with(b":");
        // `echo KEY >ca.key`, `cat >ca.key <<EOF`, or `KEY=…` and later `echo "$KEY" >ca.key`.
        let command = line.rsplit(|&b| b == b';' || b == b'&').next().filter(|_| !is_opening);
        written_by(&self.text[span.end..])
            .or_else(|| role_of(command.unwrap_or(line)))
            .or_else(assigned)
    }
}
