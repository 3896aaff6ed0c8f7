//! The content type and tags that mark a secret as bootseal's. They are part of the format.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::azure::vault::{Entry, Labels};
use crate::envelope::{Generation, Mode, Name, VERSION};
use crate::text::Invalid;

const HEAD: &str = "application/vnd.bootseal.head";
const CHUNK: &str = "application/vnd.bootseal.chunk";

/// What every secret of one envelope says about itself. None of it is authenticated.
#[derive(Clone, Debug)]
pub struct Tags {
    pub owner: String,
    pub mode: Mode,
    pub head: Name,
    pub expires: Option<SystemTime>,
    pub label: Option<String>,
}

/// A secret that this format version wrote.
#[derive(Clone, Debug)]
pub struct Marked {
    pub entry: Entry,
    pub tags: Tags,
    /// `None` for a head.
    pub generation: Option<Generation>,
}

pub fn check_text(what: &str, text: &str) -> Result<(), Invalid> {
    if (1..=256).contains(&text.encode_utf16().count()) && !text.contains(char::is_control) {
        return Ok(());
    }
    Err(Invalid::new(format!("{what} must have 1 to 256 characters, and no control character")))
}

impl Tags {
    pub fn labels(&self, is_head: bool) -> Labels {
        let seconds =
            self.expires.map(|at| at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        let tags = [
            ("format", Some(VERSION.to_string())),
            ("owner", Some(self.owner.clone())),
            ("mode", Some(self.mode.to_string())),
            ("head", Some(self.head.to_string())),
            ("expires", seconds.map(|seconds| seconds.to_string())),
            ("label", self.label.clone()),
        ];
        let tags =
            tags.into_iter().filter_map(|(key, value)| Some((format!("bootseal-{key}"), value?)));
        Labels {
            content_type: if is_head { HEAD } else { CHUNK }.into(),
            tags: tags.collect(),
            expires: self.expires,
        }
    }

    fn parse(tags: &HashMap<String, String>) -> Option<Self> {
        let get = |key| tags.get(&format!("bootseal-{key}"));
        let expires = match get("expires") {
            Some(seconds) => Some(
                UNIX_EPOCH + Duration::from_secs(seconds.parse().ok().filter(|s| *s < 1 << 37)?),
            ),
            None => None,
        };
        (*get("format")? == VERSION.to_string()).then_some(Self {
            owner: get("owner")?.clone(),
            mode: get("mode")?.parse().ok()?,
            head: get("head")?.parse().ok()?,
            expires,
            label: get("label").cloned(),
        })
    }
}

impl Marked {
    /// Content type, tags and name must all agree, so a copy under another name is not ours.
    pub fn read(entry: Entry) -> Option<Self> {
        let tags = Tags::parse(&entry.labels.tags)?;
        let generation = match entry.labels.content_type.as_str() {
            HEAD if entry.name == tags.head.as_str() => None,
            CHUNK => Some(tags.head.generation_of(&entry.name)?),
            _ => return None,
        };
        Some(Self { entry, tags, generation })
    }
}
