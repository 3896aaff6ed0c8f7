//! The layer rule of `docs/architecture.md`, checked on the source.

use std::path::{Path, PathBuf};

use regex::Regex;

/// A module uses the rows above its own, and nothing beside or below it.
const ROWS: &[&[&str]] = &[
    &["explain"],
    &["text"],
    &["format/payload", "policy"],
    &["format/envelope"],
    &["format/fill"],
    &["format/ticket", "format/report", "format/leaves"],
    &["guest", "net", "files"],
    &["azure"],
    &["settings"],
    &["node", "publish", "emulator"],
    &["controller", "terraform"],
    &["cli", "fuzzing"],
];

/// The module behind a path that starts at `crate::`, through what `lib.rs` re-exports.
fn module_of(path: &str) -> String {
    let mut names = path.split("::");
    match names.next().unwrap() {
        "format" => format!("format/{}", names.next().unwrap()),
        "Exit" | "Explain" | "Failure" => "explain".into(),
        "Payload" => "format/payload".into(),
        "envelope" => "format/envelope".into(),
        "ticket" | "Ticket" => "format/ticket".into(),
        "payload" | "stub" | "Stub" => "guest".into(),
        name => name.into(),
    }
}

fn row_of(module: &str) -> usize {
    let row = ROWS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("{module} has no row"))
}

/// The modules that the file at `path`, such as `net::tls`, names outside its comments.
fn used_by(path: &str, source: &str) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let pattern = Regex::new(r"(crate::|(?:super::)+)([A-Za-z0-9_:]*)(\{[^;]*\})?").unwrap();
    let own: Vec<_> = path.split("::").collect();
    let mut used = Vec::new();
    for found in pattern.captures_iter(&code.join("\n")) {
        let up = if &found[1] == "crate::" { own.len() } else { found[1].len() / "super::".len() };
        let base: String =
            own[..own.len() - up.min(own.len())].iter().map(|n| format!("{n}::")).collect();
        // Two names tell a module, so a group matters only where fewer come before it.
        let start = format!("{base}{}", &found[2]);
        match found.get(3).filter(|_| matches!(start.as_str(), "" | "format::")) {
            Some(group) => used.extend(
                (group.as_str().trim_matches(['{', '}']).split(',').map(str::trim))
                    .filter(|name| !name.is_empty())
                    .map(|name| module_of(&format!("{start}{name}"))),
            ),
            None => used.push(module_of(&start)),
        }
    }
    used
}

fn violations(path: &str, source: &str) -> Vec<String> {
    let own = module_of(path);
    // A module's own tests come last in its file, and may use anything.
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut used = used_by(path, source);
    used.retain(|other| *other != own && row_of(other) >= row_of(&own));
    used.into_iter().map(|other| format!("{path} uses {other}")).collect()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn every_module_uses_only_the_layers_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut checked) = (Vec::new(), 0);
    for file in sources(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let path = path.to_str().unwrap().trim_end_matches("/mod").replace('/', "::");
        let is_test = path.split("::").any(|name| name == "tests");
        if !is_test && !matches!(path.as_str(), "lib" | "format") && !path.starts_with("bin::") {
            found.extend(violations(&path, &std::fs::read_to_string(&file).unwrap()));
            checked += 1;
        }
    }
    assert!(checked > 100 && found.is_empty(), "{checked} files: {found:#?}");
}

#[test]
fn the_check_sees_each_way_to_name_a_module() {
    for (path, source, wrong) in [
        ("azure::network", "use crate::settings::Settings;", "settings"),
        ("format::payload", "use crate::{Exit, Stub};", "guest"),
        ("format::envelope::open", "use super::super::ticket::Ticket;", "format/ticket"),
        ("node", "fn f() { crate::publish::seal() }", "publish"),
    ] {
        assert_eq!(violations(path, source), [format!("{path} uses {wrong}")]);
    }
}
