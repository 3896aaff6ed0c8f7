//! What stays on the machine's disk because later boots read it, and whether that holds a secret.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::LazyLock;

use serde_json::Value as Json;
use zeroize::Zeroizing;

use super::yaml::Node;
use crate::guest::credentials::{Credential, Scanner};
use crate::guest::problem::{Flaw, Problem};
use crate::guest::work::Work;

/// The hand-off keeps these keys, whichever modules run.
static KEPT: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    include_str!("../../../cloud-init/handoff/residue-keys.txt").split_whitespace().collect()
});
const MODULE_LISTS: [&str; 3] =
    ["cloud_init_modules", "cloud_config_modules", "cloud_final_modules"];
/// Longer than any name of cloud-init's. Aliases could repeat a huge one.
const MAX_NAME: usize = 64;

/// Something of a payload that may stay.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    /// A top-level key of a cloud-config.
    Key(String),
    Boothook,
    PartHandler,
    /// A part that only one of those can take.
    ForHandler,
    /// An ordinary script, which stays only if it runs on every boot.
    Script,
    /// A per-boot, per-instance or per-once script.
    SavedScript,
    IncludeOnce,
}

enum Content {
    Text(Zeroizing<Vec<u8>>),
    Yaml(Rc<Node>),
}

/// Gathered from all parts, since cloud-init merges them.
#[derive(Default)]
pub struct Residue {
    pieces: BTreeSet<Piece>,
    /// The modules that are set to run on every boot.
    always: BTreeSet<String>,
    /// What to search once it is known what stays, each with its part.
    suspects: Vec<(Piece, Option<usize>, Content)>,
    /// The part that is being read, if the payload has shown a credential so far.
    pub suspect_part: Option<Option<usize>>,
}

impl Residue {
    fn add_with(&mut self, piece: Piece, content: impl FnOnce() -> Content) {
        if let Some(part) = self.suspect_part {
            self.suspects.push((piece.clone(), part, content()));
        }
        self.pieces.insert(piece);
    }

    pub fn add(&mut self, piece: Piece, text: &[u8]) {
        self.add_with(piece, || Content::Text(text.to_vec().into()));
    }

    fn key(&mut self, key: &str, content: impl FnOnce() -> Content) {
        if (1..=MAX_NAME).contains(&key.len()) {
            self.add_with(Piece::Key(key.into()), content);
        }
    }

    pub fn cloud_config(&mut self, root: &Node) {
        root.each_entry(&mut |key, value| self.key(key, || Content::Yaml(Rc::clone(value))));
        for module in MODULE_LISTS.iter().filter_map(|list| root.get(list)).flat_map(Node::items) {
            let field = |name, index: usize| {
                module.get_text(name).or_else(|| module.items().get(index)?.text())
            };
            if field("frequency", 1) == Some("always") {
                let name = field("name", 0).filter(|name| name.len() <= MAX_NAME);
                let name = name.unwrap_or_default().replace('-', "_");
                self.always.insert(name.trim_start_matches("cc_").into());
            }
        }
    }

    /// A cloud-config that is not YAML until it is rendered. A key's text runs to the next key.
    pub fn template(&mut self, text: &str) {
        let mut rest = text;
        for line in text.split_inclusive('\n').rev() {
            let start = line.as_ptr().addr() - text.as_ptr().addr();
            let key = line.split_once(':').map(|(key, _)| key.trim_end().trim_matches(['"', '\'']));
            if let Some(key) = key.filter(|key| key.starts_with(|c: char| c.is_ascii_alphabetic()))
            {
                self.key(key, || Content::Text(rest.as_bytes()[start..].to_vec().into()));
                rest = &text[..start];
            }
        }
    }

    pub fn json_patch(&mut self, text: &str) {
        #[derive(serde::Deserialize)]
        struct Operation {
            op: String,
            path: String,
            #[serde(default)]
            value: Json,
        }
        let list = &text[text.find('[').unwrap_or(0)..];
        let operations: Vec<Operation> = serde_json::from_str(list).unwrap_or_default();
        let content = |value: &Json| Content::Text(value.to_string().into_bytes().into());
        for operation in operations.iter().filter(|o| !matches!(&*o.op, "remove" | "test")) {
            match (operation.path.split('/').nth(1), &operation.value) {
                (Some(key), value) => self.key(key, || content(value)),
                (None, Json::Object(whole)) => {
                    whole.iter().for_each(|(key, value)| self.key(key, || content(value)));
                }
                (None, _) => {}
            }
        }
    }

    /// How the user is told of a piece, if it stays.
    fn name(&self, piece: &Piece) -> Option<String> {
        let keeps_scripts = self.always.contains("scripts_user");
        Some(
            match piece {
                // Only the machine's cloud-init knows all that a module reads. Most read their own name.
                Piece::Key(key) => {
                    let stays = KEPT.contains(&**key)
                        || self.always.contains(key)
                        || key == "runcmd" && keeps_scripts
                        || key == "write_files" && self.always.contains("write_files_deferred");
                    return stays.then(|| format!("`{}`", crate::text::printable(key)));
                }
                Piece::Boothook => "a boothook",
                Piece::PartHandler => "a part handler",
                Piece::ForHandler => "a part for a part handler, if that always runs,",
                Piece::Script if keeps_scripts => "a script, since `scripts-user` always runs,",
                Piece::Script => return None,
                Piece::SavedScript => "a per-boot, per-instance or per-once script",
                Piece::IncludeOnce => "what `#include-once` downloads",
            }
            .into(),
        )
    }

    pub fn names(&self) -> BTreeSet<String> {
        let names = self.pieces.iter().filter_map(|piece| self.name(piece));
        let mut names: BTreeSet<_> = names.map(|name| name.trim_end_matches(',').into()).collect();
        if !self.always.is_empty() {
            names.insert("whatever else a module that is set to `always` reads".into());
        }
        if self.pieces.contains(&Piece::Key("write_files".into())) {
            names.insert("the files that `write_files` writes".into());
        }
        names
    }

    /// The first credential that stays. `work` is what is left for decoding.
    pub fn credential(&self, work: &mut Work) -> Option<Problem> {
        self.suspects
            .iter()
            .filter_map(|(piece, part, content)| Some((self.name(piece)?, part, content)))
            .find_map(|(name, part, content)| {
                let mut scanner = Scanner::default();
                std::mem::swap(&mut scanner.work, work);
                match content {
                    Content::Text(text) => scanner.text(text),
                    Content::Yaml(node) => scanner.text(node.flatten().as_bytes()),
                }
                std::mem::swap(&mut scanner.work, work);
                let kind: Credential = scanner.finish().into_keys().next()?;
                Some(Problem::from(Flaw::OnDisk(name, kind)).in_part(*part))
            })
    }
}
