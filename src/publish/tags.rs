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
    /// What `expires` was made from.
    pub ttl: Option<Duration>,
    pub label: Option<String>,
    /// The one that was written with these tags. Release 0.1.0 has neither this nor what follows.
    pub generation: Option<Generation>,
    /// Whether the machine is told not to delete it; `None` if that is not recorded.
    pub keep: Option<bool>,
    /// When up to two earlier heads were written, by the vault's clock. A sweep learns from them by
    /// when an old generation had been replaced.
    pub earlier: Vec<SystemTime>,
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

fn seconds(at: SystemTime) -> String {
    at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().to_string()
}

fn time(seconds: &str) -> Option<SystemTime> {
    Some(UNIX_EPOCH + Duration::from_secs(seconds.parse().ok().filter(|s| *s < 1 << 37)?))
}

impl Tags {
    /// Lets it live for `ttl` from `now`.
    pub fn set_ttl(&mut self, ttl: Duration, now: Option<SystemTime>) {
        (self.ttl, self.expires) =
            (Some(ttl), now.unwrap_or_else(SystemTime::now).checked_add(ttl));
    }

    pub fn is_expired(&self, now: Option<SystemTime>) -> bool {
        self.expires.is_some_and(|at| Some(at) <= now)
    }

    pub fn labels(&self, is_head: bool) -> Labels {
        let earlier: Vec<_> = self.earlier.iter().map(|&at| seconds(at)).collect();
        let tags = [
            ("format", Some(VERSION.to_string())),
            ("owner", Some(self.owner.clone())),
            ("mode", Some(self.mode.to_string())),
            ("head", Some(self.head.to_string())),
            ("expires", self.expires.map(seconds)),
            ("ttl", self.ttl.map(|ttl| ttl.as_secs().to_string())),
            ("label", self.label.clone()),
            ("generation", self.generation.map(|generation| generation.to_string())),
            ("keep", self.keep.map(|keep| keep.to_string())),
            ("earlier", (!earlier.is_empty()).then(|| earlier.join(","))),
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
            Some(seconds) => Some(time(seconds)?),
            None => None,
        };
        (*get("format")? == VERSION.to_string()).then_some(Self {
            owner: get("owner")?.clone(),
            mode: get("mode")?.parse().ok()?,
            head: get("head")?.parse().ok()?,
            expires,
            ttl: get("ttl").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs),
            label: get("label").cloned(),
            generation: get("generation").and_then(|digits| digits.parse().ok()),
            keep: get("keep").and_then(|word| word.parse().ok()),
            earlier: get("earlier")
                .iter()
                .flat_map(|all| all.split(','))
                .filter_map(time)
                .collect(),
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
