//! YAML as cloud-init's PyYAML reads it: version 1.1, with duplicate keys allowed.
//!
//! Aliases are shared, never expanded, so a bomb costs no more than its text.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use libyaml_safer::{EventData, Parser, ScalarStyle};
use regex::bytes::Regex;
use zeroize::Zeroizing;

use super::jinja::EXPRESSION;
use crate::guest::credentials::pattern;
use crate::guest::input::{line_at, utf8};
use crate::guest::problem::{Flaw, MAX_DEPTH, MAX_NODES, Problem};
use crate::guest::work::Work;

/// What parsing a node, and walking one again through an alias, count as in bytes.
const NODE: usize = 32;
const ALIASED_NODE: usize = 8;

pub struct Node {
    pub line: usize,
    pub value: Value,
    /// Nodes, bytes of text and levels, with aliases expanded.
    size: usize,
    bytes: usize,
    height: usize,
}

pub enum Value {
    Null,
    Text(String),
    /// `!!binary`, still in base64.
    Binary(String),
    /// A boolean, number or date.
    Typed,
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Rc<Node>] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// The last duplicate wins, and `<<` merges other mappings in.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        let pairs = entries.as_chunks().0.iter().rev();
        let named = |name| pairs.clone().filter(move |[key, _]| key.text() == Some(name));
        named(key).next().map(|[_, value]| &**value).or_else(|| {
            let mut merged =
                named("<<").flat_map(|[_, value]| std::iter::once(value).chain(value.items()));
            merged.find_map(|map| map.get(key))
        })
    }

    /// Visits a mapping's entries, with those that `<<` merges in.
    pub fn each_entry(&self, visit: &mut dyn FnMut(&str, &Rc<Node>)) {
        let Value::Map(entries) = &self.value else { return };
        for [key, value] in entries.as_chunks().0 {
            match key.text() {
                Some("<<") => {
                    let merged = std::iter::once(value).chain(value.items());
                    merged.for_each(|map| map.each_entry(visit));
                }
                Some(key) => visit(key, value),
                None => {}
            }
        }
    }

    /// Its text as one would type it: a list of words is one line, and so is a key with its value.
    pub fn flatten(&self) -> Zeroizing<String> {
        const TOP: &str = "\n\n";
        fn write(node: &Node, after: &str, to: &mut String) {
            match &node.value {
                Value::Text(text) | Value::Binary(text) => to.extend([text, after]),
                Value::Null | Value::Typed => to.push_str(after),
                Value::List(items) => {
                    let between = if after == TOP { "\n" } else { " " };
                    items.iter().for_each(|item| write(item, between, to));
                    to.push('\n');
                }
                Value::Map(entries) => {
                    entries
                        .iter()
                        .zip([": ", "\n"].iter().cycle())
                        .for_each(|(node, after)| write(node, after, to));
                }
            }
        }
        let mut text = Zeroizing::new(String::new());
        write(self, TOP, &mut text);
        text
    }

    pub fn get_text(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }
}

struct Open {
    line: usize,
    anchor: Option<String>,
    is_map: bool,
    children: Vec<Rc<Node>>,
}

/// Parses one document; `None` if there are only comments. `each_text` sees every scalar once.
pub fn parse(
    data: &[u8],
    work: &mut Work,
    each_text: &mut dyn FnMut(&str),
) -> Result<Option<Rc<Node>>, Problem> {
    let text = utf8(data)?;
    if let Some(offset) = text.find(|c: char| c.is_control() && !"\t\n\r\u{85}".contains(c)) {
        return Err(Flaw::Yaml("found a control character").at(line_at(data, offset)));
    }
    let text = defuse(text.trim_start_matches('\u{feff}'));
    let mut parser = Parser::new();
    parser.set_input(text.as_bytes());
    let (mut open, mut root) = (Vec::<Open>::new(), None);
    let mut anchors = HashMap::<String, Rc<Node>>::new();
    let (mut nodes, mut checked) = (0, 0);

    loop {
        let event = parser.parse().map_err(|error| {
            let flaw = Flaw::Yaml(error.problem());
            // An unclosed quote is noticed at the end of the file, but made where it opens.
            let ran_out =
                error.problem().contains("end of stream") || error.problem().contains("':'");
            match error.context_mark().filter(|_| ran_out).or(error.problem_mark()) {
                Some(mark) => flaw.at(mark.line as usize + 1),
                None => flaw.into(),
            }
        })?;
        let line = event.start_mark.line as usize + 1;
        let is_map = matches!(event.data, EventData::MappingStart { .. });
        if matches!(event.data, EventData::StreamEnd)
            || matches!(event.data, EventData::Scalar { style, .. } if style != ScalarStyle::Plain)
        {
            refuse_tabs(&text, checked..event.start_mark.index as usize)?;
            checked = event.end_mark.index as usize;
        }
        let (node, anchor) = match event.data {
            EventData::StreamEnd => return Ok(root),
            EventData::DocumentStart { .. } if root.is_some() => {
                return Err(Flaw::Yaml("cloud-init reads only one document").at(line));
            }
            EventData::SequenceStart { anchor, tag, .. }
            | EventData::MappingStart { anchor, tag, .. } => {
                known_tag(tag.as_deref(), line)?;
                if open.len() == MAX_DEPTH {
                    return Err(Flaw::YamlDepth.at(line));
                }
                open.push(Open { line, anchor, is_map, children: Vec::new() });
                continue;
            }
            EventData::SequenceEnd | EventData::MappingEnd => {
                let Some(done) = open.pop() else { continue };
                nodes += 1;
                (Rc::new(close(done.line, done.is_map, done.children)?), done.anchor)
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                each_text(&value);
                let bytes = value.len();
                let value = scalar(known_tag(tag.as_deref(), line)?, value, style);
                nodes += 1;
                (Rc::new(Node { line, value, size: 1, bytes, height: 0 }), anchor)
            }
            EventData::Alias { anchor } => {
                let node = anchors.get(&anchor);
                let node = node.ok_or(Flaw::Yaml("found an undefined alias").at(line))?;
                nodes += node.size;
                if nodes <= MAX_NODES {
                    work.spend(node.bytes + node.size * ALIASED_NODE)?;
                }
                (Rc::clone(node), None)
            }
            _ => continue,
        };
        if nodes > MAX_NODES {
            return Err(Flaw::YamlSize.at(line));
        }
        work.spend(NODE)?;
        if anchor.is_some_and(|name| anchors.insert(name, Rc::clone(&node)).is_some()) {
            return Err(Flaw::Yaml("found a duplicate anchor").at(node.line));
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => root = Some(node),
        }
    }
}

/// The parser panics on a comma right after a tag, and on some documents without a last line end.
/// A space before the one and a line end after the other change no structure, and no line number.
fn defuse(text: &str) -> Zeroizing<String> {
    let (mut safe, mut after_tag) = (Zeroizing::new(String::with_capacity(text.len() + 64)), false);
    for (at, c) in text.char_indices() {
        if c == ',' && after_tag && !text[..at].ends_with("!<tag:yaml.org") {
            safe.push(' ');
        }
        after_tag = c == '!' || after_tag && !c.is_ascii_whitespace();
        safe.push(c);
    }
    safe.push('\n');
    safe
}

/// libyaml takes a tab as white space. PyYAML takes one only in quotes, blocks and comments.
fn refuse_tabs(text: &str, unquoted: Range<usize>) -> Result<(), Problem> {
    let mut at = unquoted.start;
    for line in text.get(unquoted).unwrap_or_default().split_inclusive('\n') {
        if !line.starts_with('#') && line.split(" #").next().is_some_and(|code| code.contains('\t'))
        {
            return Err(Flaw::Yaml("found a tab outside quotes").at(line_at(text.as_bytes(), at)));
        }
        at += line.len();
    }
    Ok(())
}

fn close(line: usize, is_map: bool, children: Vec<Rc<Node>>) -> Result<Node, Problem> {
    let size = 1 + children.iter().map(|child| child.size).sum::<usize>();
    let bytes = children.iter().map(|child| child.bytes).sum();
    let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
    if height > MAX_DEPTH {
        return Err(Flaw::YamlDepth.at(line));
    }
    if !is_map {
        return Ok(Node { line, value: Value::List(children), size, bytes, height });
    }
    let is_a_map =
        |node: &Rc<Node>| matches!(node.value, Value::Map(_)) || node.text() == Some(EXPRESSION);
    let mergeable = |node| {
        is_a_map(node) || matches!(&node.value, Value::List(all) if all.iter().all(is_a_map))
    };
    let mut pairs = children.as_chunks().0.iter();
    if let Some([key, _]) = pairs.find(|[key, value]| key.text() == Some("<<") && !mergeable(value))
    {
        return Err(Flaw::Yaml("`<<` merges only mappings").at(key.line));
    }
    match children.iter().step_by(2).find(|key| key.height > 0) {
        Some(key) => {
            Err(Flaw::Yaml("a key is a list or mapping; `{{ }}` needs `## template: jinja`")
                .at(key.line))
        }
        None => Ok(Node { line, value: Value::Map(children), size, bytes, height }),
    }
}

fn known_tag(tag: Option<&str>, line: usize) -> Result<Option<&str>, Problem> {
    const SAFE: [&str; 14] = [
        "null",
        "bool",
        "int",
        "float",
        "binary",
        "timestamp",
        "omap",
        "pairs",
        "set",
        "str",
        "seq",
        "map",
        "merge",
        "python/unicode",
    ];
    let Some(tag) = tag.filter(|tag| *tag != "!") else { return Ok(None) };
    match tag.strip_prefix("tag:yaml.org,2002:") {
        Some(name) if SAFE.contains(&name) => Ok(Some(name)),
        _ => Err(Flaw::Yaml("found an unknown tag; quote a value that starts with `!`").at(line)),
    }
}

fn scalar(tag: Option<&str>, text: String, style: ScalarStyle) -> Value {
    static TYPED: LazyLock<Regex> = LazyLock::new(|| {
        let booleans = "yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF";
        let numbers =
            r"[-+]?(0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*|0x[0-9a-fA-F_]+|[0-9][0-9_]*\.[0-9_]*)";
        let dates = "[0-9]{4}-[0-9]{2}-[0-9]{2}";
        pattern(&format!("^({booleans}|{numbers}|{dates})$"))
    });
    match tag {
        Some("binary") => Value::Binary(text),
        Some("null") => Value::Null,
        Some("bool" | "int" | "float" | "timestamp") => Value::Typed,
        None if style == ScalarStyle::Plain => match text.as_str() {
            "" | "~" | "null" | "Null" | "NULL" => Value::Null,
            _ if TYPED.is_match(text.as_bytes()) => Value::Typed,
            _ => Value::Text(text),
        },
        _ => Value::Text(text),
    }
}
