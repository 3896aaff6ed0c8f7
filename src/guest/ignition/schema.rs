//! Reads a config strictly. Ignition takes keys in any letter case, merges duplicates and ignores
//! what it does not know, and each of those could carry a secret past the split.

use std::cell::{Cell, RefCell};
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use self::Shape::{Flag, List, Number, Object, Text};
use super::refusal::Refusal;
use crate::guest::problem::Problem;

/// Each takes a byte or more of the stub, which has fewer.
const MAX_VALUES: usize = 65_535;
/// More files, units or users than this cannot fit either.
const MAX_ITEMS: usize = 2000;

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Number,
    Flag,
    List(&'static Shape),
    /// Each shape, with the names of the fields that have it.
    Object(&'static [(&'static str, Shape)]),
}

const TEXTS: Shape = List(&Text);
const OWNER: Shape = Object(&[("id", Number), ("name", Text)]);
const VERIFICATION: (&str, Shape) = ("verification", Object(&[("hash", Text)]));
const TIMEOUTS: (&str, Shape) = ("timeouts", Object(&[("httpResponseHeaders httpTotal", Number)]));
const DROPINS: (&str, Shape) = ("dropins", List(&Object(&[("contents name", Text)])));
const RAID: (&str, Shape) = (
    "raid",
    List(&Object(&[("devices options", TEXTS), ("level name", Text), ("spares", Number)])),
);

/// Specifications 3.0 to 3.6. None has dropped a field.
#[rustfmt::skip]
const SPEC_3: Shape = {
    const RESOURCE: Shape = Object(&[
        ("compression source", Text), ("httpHeaders", List(&Object(&[("name value", Text)]))),
        VERIFICATION,
    ]);
    const IGNITION: Shape = Object(&[
        ("version", Text), TIMEOUTS,
        ("config", Object(&[("merge", List(&RESOURCE)), ("replace", RESOURCE)])),
        ("proxy", Object(&[("httpProxy httpsProxy", Text), ("noProxy", TEXTS)])),
        ("security", Object(&[("tls", Object(&[("certificateAuthorities", List(&RESOURCE))]))])),
    ]);
    const USER: Shape = Object(&[
        ("gecos homeDir name passwordHash primaryGroup shell", Text), ("uid", Number),
        ("groups sshAuthorizedKeys", TEXTS),
        ("noCreateHome noLogInit noUserGroup shouldExist system", Flag),
    ]);
    const GROUP: Shape =
        Object(&[("name passwordHash", Text), ("gid", Number), ("shouldExist system", Flag)]);
    const PARTITION: Shape = Object(&[
        ("guid label typeGuid", Text), ("number sizeMiB startMiB", Number),
        ("resize shouldExist wipePartitionEntry", Flag),
    ]);
    const CLEVIS: Shape = Object(&[
        ("custom", Object(&[("config pin", Text), ("needsNetwork", Flag)])),
        ("tang", List(&Object(&[("advertisement thumbprint url", Text)]))),
        ("threshold", Number), ("tpm2", Flag),
    ]);
    const STORAGE: Shape = Object(&[
        ("directories", List(&Object(&[
            ("path", Text), ("mode", Number), ("overwrite", Flag), ("group user", OWNER),
        ]))),
        ("files", List(&Object(&[
            ("path", Text), ("mode", Number), ("overwrite", Flag), ("group user", OWNER),
            ("contents", RESOURCE), ("append", List(&RESOURCE)),
        ]))),
        ("links", List(&Object(&[
            ("path target", Text), ("hard overwrite", Flag), ("group user", OWNER),
        ]))),
        ("disks", List(&Object(&[
            ("device", Text), ("wipeTable", Flag), ("partitions", List(&PARTITION)),
        ]))),
        ("filesystems", List(&Object(&[
            ("device format label path uuid", Text), ("mountOptions options", TEXTS),
            ("wipeFilesystem", Flag),
        ]))),
        ("luks", List(&Object(&[
            ("device label name uuid", Text), ("openOptions options", TEXTS),
            ("discard wipeVolume", Flag), ("keyFile", RESOURCE), ("clevis", CLEVIS),
            ("cex", Object(&[("enabled", Flag)])),
        ]))),
        RAID,
    ]);
    const UNIT: Shape = Object(&[("contents name", Text), ("enabled mask", Flag), DROPINS]);
    Object(&[
        ("ignition", IGNITION), ("storage", STORAGE),
        ("kernelArguments", Object(&[("shouldExist shouldNotExist", TEXTS)])),
        ("passwd", Object(&[("users", List(&USER)), ("groups", List(&GROUP))])),
        ("systemd", Object(&[("units", List(&UNIT))])),
    ])
};

#[rustfmt::skip]
const SPEC_2_3: Shape = {
    const REFERENCE: Shape = Object(&[("source", Text), VERIFICATION]);
    const IGNITION: Shape = Object(&[
        ("version", Text), TIMEOUTS,
        ("config", Object(&[("append", List(&REFERENCE)), ("replace", REFERENCE)])),
        ("security", Object(&[("tls", Object(&[("certificateAuthorities", List(&REFERENCE))]))])),
    ]);
    const ACCOUNT: (&str, Shape) = ("gecos homeDir primaryGroup shell", Text);
    const SWITCHES: (&str, Shape) = ("noCreateHome noLogInit noUserGroup system", Flag);
    const USER: Shape = Object(&[
        ("name passwordHash", Text), ("groups sshAuthorizedKeys", TEXTS), ("uid", Number),
        ACCOUNT, SWITCHES,
        ("create", Object(&[ACCOUNT, SWITCHES, ("groups", TEXTS), ("uid", Number)])),
    ]);
    const GROUP: Shape = Object(&[("name passwordHash", Text), ("gid", Number), ("system", Flag)]);
    const PARTITION: Shape = Object(&[
        ("guid label typeGuid", Text), ("number size sizeMiB start startMiB", Number),
        ("shouldExist wipePartitionEntry", Flag),
    ]);
    const MOUNT: Shape = Object(&[
        ("device format label uuid", Text), ("options", TEXTS), ("wipeFilesystem", Flag),
        ("create", Object(&[("force", Flag), ("options", TEXTS)])),
    ]);
    const STORAGE: Shape = Object(&[
        ("directories", List(&Object(&[
            ("filesystem path", Text), ("mode", Number), ("overwrite", Flag), ("group user", OWNER),
        ]))),
        ("files", List(&Object(&[
            ("filesystem path", Text), ("mode", Number), ("append overwrite", Flag),
            ("group user", OWNER),
            ("contents", Object(&[("compression source", Text), VERIFICATION])),
        ]))),
        ("links", List(&Object(&[
            ("filesystem path target", Text), ("hard overwrite", Flag), ("group user", OWNER),
        ]))),
        ("disks", List(&Object(&[
            ("device", Text), ("wipeTable", Flag), ("partitions", List(&PARTITION)),
        ]))),
        ("filesystems", List(&Object(&[("name path", Text), ("mount", MOUNT)]))),
        RAID,
    ]);
    const UNIT: Shape = Object(&[("contents name", Text), ("enable enabled mask", Flag), DROPINS]);
    Object(&[
        ("ignition", IGNITION), ("storage", STORAGE),
        ("networkd", Object(&[("units", List(&Object(&[("contents name", Text), DROPINS])))])),
        ("passwd", Object(&[("users", List(&USER)), ("groups", List(&GROUP))])),
        ("systemd", Object(&[("units", List(&UNIT))])),
    ])
};

#[derive(Default, serde::Deserialize)]
struct Start {
    ignition: Option<Versioned>,
}

#[derive(serde::Deserialize)]
struct Versioned {
    version: String,
}

pub fn read(text: &[u8]) -> Result<Value, Problem> {
    // If this fails, the strict reading says why.
    let start = serde_json::from_slice::<Start>(text).unwrap_or_default();
    let version = start.ignition.map(|it| it.version);
    let shape = match version.as_deref().map(str::as_bytes) {
        Some(b"2.3.0") => SPEC_2_3,
        Some([b'3', b'.', b'0'..=b'6', b'.', b'0']) | None => SPEC_3,
        Some(_) => return Err(Refusal::Version.at("")),
    };
    let (progress, mut json) = (Progress::default(), serde_json::Deserializer::from_slice(text));
    let config = Reader { shape, progress: &progress }.deserialize(&mut json);
    match config.and_then(|config| json.end().map(|()| config)) {
        Ok(_) if version.is_none() => Err(Refusal::Version.at("")),
        Ok(config) => Ok(config),
        // serde's own message can quote a value.
        Err(error) => {
            let syntax = serde_json::from_slice::<de::IgnoredAny>(text).err();
            let problem = match progress.refusal.take().filter(|_| syntax.is_none()) {
                Some(refusal) => refusal.at(&progress.pointer.take()),
                None => Refusal::Json.at(""),
            };
            Err(problem.on_line(syntax.unwrap_or(error).line()))
        }
    }
}

#[derive(Default)]
struct Progress {
    pointer: RefCell<String>,
    values: Cell<usize>,
    refusal: Cell<Option<Refusal>>,
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    shape: Shape,
    progress: &'a Progress,
}

impl Reader<'_> {
    fn refuse<T, E: de::Error>(self, refusal: Refusal) -> Result<T, E> {
        self.progress.refusal.set(Some(refusal));
        Err(E::custom("refused"))
    }

    fn mismatch<T, E: de::Error>(self) -> Result<T, E> {
        self.refuse(Refusal::Shape(match self.shape {
            Text => "a string",
            Number => "a whole number",
            Flag => "true or false",
            List(_) => "a list",
            Object(_) => "an object",
        }))
    }

    /// After an error the pointer stays at its place.
    fn within<T, E>(
        self,
        step: impl fmt::Display,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let length = self.progress.pointer.borrow().len();
        self.progress.pointer.borrow_mut().push_str(&format!("/{step}"));
        read().inspect(|_| self.progress.pointer.borrow_mut().truncate(length))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.progress.values.update(|count| count + 1);
        match self.progress.values.get() > MAX_VALUES {
            true => self.refuse(Refusal::TooLarge),
            false => from.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a field of Ignition's")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Value, E> {
        if matches!(self.shape, Flag) { Ok(flag.into()) } else { self.mismatch() }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        if matches!(self.shape, Number) { Ok(number.into()) } else { self.mismatch() }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Value, E> {
        if matches!(self.shape, Number) { Ok(number.into()) } else { self.mismatch() }
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Value, E> {
        self.mismatch()
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        if matches!(self.shape, Text) { Ok(text.into()) } else { self.mismatch() }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let List(&shape) = self.shape else { return self.mismatch() };
        let (item, mut all) = (Self { shape, ..self }, Vec::new());
        while let Some(value) = self.within(all.len(), || items.next_element_seed(item))? {
            all.push(value);
            if all.len() > MAX_ITEMS {
                return self.refuse(Refusal::TooLarge);
            }
        }
        Ok(all.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let Object(fields) = self.shape else { return self.mismatch() };
        let mut all = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            let mut known =
                fields.iter().flat_map(|&(names, shape)| names.split(' ').map(move |n| (n, shape)));
            let (name, shape) = match known.find(|(name, _)| name.eq_ignore_ascii_case(&key)) {
                None => return self.refuse(Refusal::Unknown(named(&key))),
                Some((name, _)) if name != key => return self.refuse(Refusal::Case(name)),
                Some((name, _)) if all.contains_key(name) => {
                    return self.refuse(Refusal::Twice(name));
                }
                Some(field) => field,
            };
            let value = self.within(name, || members.next_value_seed(Self { shape, ..self }))?;
            all.insert(key, value);
        }
        Ok(all.into())
    }
}

/// Only what looks like a field's name is repeated in a message.
fn named(key: &str) -> String {
    let is_word = key.len() <= 24 && key.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_');
    if is_word { format!(" `{key}`") } else { String::new() }
}
