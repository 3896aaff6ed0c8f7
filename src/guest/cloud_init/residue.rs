//! Which top-level keys stay on the machine's disk, because later boots read them.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::yaml::Node;

/// The hand-off keeps these keys, whichever modules run.
const KEPT: &str = include_str!("../../../cloud-init/handoff/residue-keys.txt");
const MODULE_LISTS: [&str; 3] =
    ["cloud_init_modules", "cloud_config_modules", "cloud_final_modules"];
/// Longer than any name of cloud-init's. Aliases could repeat a huge one.
const MAX_NAME: usize = 64;

/// Gathered from all parts, since cloud-init merges them.
#[derive(Default)]
pub struct Residue {
    keys: BTreeSet<String>,
    /// The modules that are set to run on every boot.
    always: BTreeSet<String>,
}

impl Residue {
    pub fn cloud_config(&mut self, root: &Node) {
        root.each_key(&mut |key| self.key(key));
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

    /// A cloud-config that is not YAML until it is rendered.
    pub fn template(&mut self, text: &str) {
        for (key, _) in text.lines().filter_map(|line| line.split_once(':')) {
            self.key(key.trim_end().trim_matches(['"', '\'']));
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
        for operation in operations.iter().filter(|o| !matches!(&*o.op, "remove" | "test")) {
            match (operation.path.split('/').nth(1), &operation.value) {
                (Some(key), _) => self.key(key),
                (None, Json::Object(whole)) => whole.keys().for_each(|key| self.key(key)),
                (None, _) => {}
            }
        }
    }

    fn key(&mut self, key: &str) {
        if (1..=MAX_NAME).contains(&key.len()) && !self.keys.contains(key) {
            self.keys.insert(key.into());
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.keys.contains("bootcmd") {
            notes.push("bootcmd runs on every boot, so it stays on the machine's disk".into());
        }
        // Only the machine's cloud-init knows all that a module reads. Most read their own name.
        if !self.always.is_empty() {
            notes.push(
                "what a module that is set to `always` reads stays on the machine's disk".into(),
            );
        }
        let read_always = self
            .always
            .iter()
            .map(|module| if module == "scripts_user" { "runcmd" } else { module });
        let kept = KEPT.split_whitespace().chain(read_always);
        let named: BTreeSet<_> =
            kept.filter(|&key| key != "bootcmd" && self.keys.contains(key)).collect();
        if !named.is_empty() {
            let list = crate::text::printable(&Vec::from_iter(named).join("`, `"));
            notes.push(format!(
                "later boots read these keys, so they stay on the machine's disk: `{list}`"
            ));
        }
        notes
    }
}
