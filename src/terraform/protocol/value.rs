//! Terraform's values, in MessagePack and in the JSON of a state file.

use std::collections::BTreeMap;
use std::ops::Index;

use rmpv::ValueRef;
use serde::Deserialize;
use zeroize::Zeroizing;

/// It may hold a payload, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// No attribute is one, but another resource's state may have it.
    Number(f64),
    Text(Zeroizing<String>),
    List(Vec<Value>),
    /// A map or an object.
    Map(BTreeMap<String, Value>),
    /// Terraform learns it only during the apply.
    #[serde(skip)]
    Unknown,
}

impl Value {
    pub fn from_msgpack(mut bytes: &[u8]) -> Option<Self> {
        Self::from_packed(rmpv::decode::read_value_ref(&mut bytes).ok()?)
    }

    fn from_packed(packed: ValueRef) -> Option<Self> {
        Some(match packed {
            ValueRef::Nil => Self::Null,
            // Whatever its code. What it says about the final value may be ignored.
            ValueRef::Ext(..) => Self::Unknown,
            ValueRef::Boolean(flag) => Self::Bool(flag),
            ValueRef::String(text) => text.as_str()?.into(),
            ValueRef::Array(items) => {
                Self::List(items.into_iter().map(Self::from_packed).collect::<Option<_>>()?)
            }
            ValueRef::Map(entries) => {
                let entry = |(key, value)| {
                    Some((Self::from_packed(key)?.text()?.into(), Self::from_packed(value)?))
                };
                Self::Map(entries.into_iter().map(entry).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub fn to_msgpack(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value_ref(&mut bytes, &self.packed()).expect("memory accepts writes");
        bytes
    }

    fn packed(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Nil,
            Self::Unknown => ValueRef::Ext(0, &[0]),
            Self::Bool(flag) => ValueRef::Boolean(*flag),
            Self::Number(number) => ValueRef::F64(*number),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => ValueRef::Array(items.iter().map(Self::packed).collect()),
            Self::Map(entries) => ValueRef::Map(
                entries.iter().map(|(key, value)| (key.as_str().into(), value.packed())).collect(),
            ),
        }
    }

    pub fn is_null(&self) -> bool {
        *self == Self::Null
    }

    pub fn is_true(&self) -> bool {
        *self == Self::Bool(true)
    }

    /// Whether nothing in it is unknown.
    pub fn is_known(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::List(items) => items.iter().all(Self::is_known),
            Self::Map(entries) => entries.values().all(Self::is_known),
            _ => true,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Self>) {
        if let Self::Map(entries) = self {
            entries.insert(name.into(), value.into());
        }
    }
}

/// What is absent is null.
impl Index<&str> for Value {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        let found = if let Self::Map(entries) = self { entries.get(name) } else { None };
        found.unwrap_or(&Self::Null)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(Zeroizing::new(text.into()))
    }
}

impl From<Option<&str>> for Value {
    fn from(text: Option<&str>) -> Self {
        text.map_or(Self::Null, Self::from)
    }
}
