//! Scale sets. They boot nothing.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Reply, collection, found};
use crate::emulator::http::Answer;
use crate::emulator::secrets::Turn;

#[derive(Default)]
pub struct Compute {
    resources: BTreeMap<String, Value>,
}

impl Compute {
    /// `path` is what follows the provider's name.
    pub fn answer(&mut self, path: &[&str], turn: &Turn) -> Reply {
        let name = path.join("/");
        // A collection's path has an odd length.
        if path.len() % 2 == 1 {
            let is_item =
                |key: &str| key.rsplit_once('/').is_some_and(|(parent, _)| parent == name);
            return collection(self.resources.iter().filter(|r| is_item(r.0)).map(|r| r.1.clone()));
        }
        match turn.request.method.as_str() {
            "PUT" => drop(self.resources.insert(name.clone(), turn.request.json())),
            "DELETE" => {
                return Ok(Answer::empty(self.resources.remove(&name).map_or(204, |_| 200)));
            }
            _ => {}
        }
        found(self.resources.get(&name).cloned())
    }
}
