//! What a cloud-config must be like, and what of it outlasts the first boot.

use super::jinja::EXPRESSION;
use super::yaml::{Node, Value};
use crate::guest::findings::Findings;
use crate::guest::input::{GZIP, unbase64};
use crate::guest::problem::{Flaw, Problem};
use crate::guest::work::Work;

pub fn check(root: &Node) -> Result<(), Problem> {
    if !matches!(root.value, Value::Map(_) | Value::Null) {
        return Err(Flaw::Shape("a cloud-config", "a mapping of keys to values").at(root.line));
    }
    for key in ["bootcmd", "runcmd"] {
        let Some(commands) = root.get(key) else { continue };
        if !matches!(commands.value, Value::List(_)) && commands.text() != Some(EXPRESSION) {
            return Err(Flaw::Shape(key, "a list of commands").at(commands.line));
        }
        for command in commands.items() {
            let kind = match command.value {
                Value::Map(_) => "a mapping (it has `: `)",
                Value::Typed | Value::Binary(_) => "a boolean, number or date",
                Value::Null | Value::Text(_) | Value::List(_) => continue,
            };
            return Err(Flaw::Command(key, kind).at(command.line));
        }
    }
    let Some(files) = root.get("write_files") else { return Ok(()) };
    let is_expression = |node: &Node| node.text() == Some(EXPRESSION);
    if !matches!(files.value, Value::List(_)) && !is_expression(files) {
        return Err(Flaw::Shape("write_files", "a list of files").at(files.line));
    }
    let mut files = files.items().iter().filter(|file| !is_expression(file));
    if let Some(file) = files.clone().find(|file| !matches!(file.value, Value::Map(_))) {
        return Err(Flaw::Shape("a `write_files` entry", "a mapping").at(file.line));
    }
    let pathless = files.find(|file| file.get_text("path").is_none_or(str::is_empty));
    pathless.map_or(Ok(()), |file| Err(Flaw::NoPath.at(file.line)))
}

pub fn describe(root: &Node, findings: &mut Findings) {
    for file in root.get("write_files").map(Node::items).unwrap_or_default() {
        if let Some(path) = file.get_text("path") {
            findings.scanner.file(path, |work| content(file, work));
        }
    }
    for key in ["chef", "zypper", "reporting"] {
        if root.get(key).is_some() {
            findings
                .note(format!("`{key}` applies to the first boot only: it can hold credentials"));
        }
    }
}

/// The bytes that a `write_files` entry puts on the disk.
fn content(file: &Node, work: &mut Work) -> Option<zeroize::Zeroizing<Vec<u8>>> {
    let encoding = file.get_text("encoding").unwrap_or_default().to_ascii_lowercase();
    let mut bytes = match &file.get("content")?.value {
        Value::Text(text) => text.as_bytes().to_vec().into(),
        Value::Binary(text) => unbase64(text.as_bytes())?,
        _ => return None,
    };
    if encoding.contains("64") {
        bytes = unbase64(&bytes)?;
    }
    if encoding.starts_with("gz") && bytes.starts_with(GZIP) {
        return work.gunzip(&bytes).ok();
    }
    Some(bytes)
}
