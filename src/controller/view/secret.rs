//! A bootstrap provider's Secret. Only its metadata is watched; its data is read when needed.

use base64::prelude::*;
use kube::ResourceExt;
use kube::api::DynamicObject;
use zeroize::Zeroizing;

use super::{Link, is_moving};
use crate::controller::api::{CLUSTER_NAME, PAYLOAD, PREVIOUS, VALUE, WRITER};
use crate::controller::inspector::Contents;
use crate::envelope::Digest;
use crate::ticket::Identity;
use crate::{Stub, Ticket};

const BOOTSTRAP_GROUP: &str = "bootstrap.cluster.x-k8s.io/";
/// The most data that the API server stores in a Secret.
pub const MAX_SECRET: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecretMeta {
    pub name: String,
    pub version: String,
    pub cluster: Option<String>,
    pub config: Link,
    /// Every Secret that the webhook has held has one.
    pub writer: Option<String>,
    pub moving: bool,
}

impl SecretMeta {
    /// The owner decides: a kubeconfig Secret has a `value` too, and not every provider sets a
    /// `type` or a `format`.
    pub fn read(secret: &DynamicObject) -> Option<Self> {
        let mut owners = secret.owner_references().iter();
        let owner = owners.find(|owner| owner.api_version.starts_with(BOOTSTRAP_GROUP))?;
        Some(Self {
            name: secret.name_any(),
            version: secret.resource_version().unwrap_or_default(),
            cluster: secret.labels().get(CLUSTER_NAME).cloned(),
            config: Link::new(&owner.kind, &owner.name),
            writer: secret.annotations().get(WRITER).cloned(),
            moving: is_moving(&secret.metadata),
        })
    }
}

/// What a Secret gives the infrastructure provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Given {
    #[default]
    Nothing,
    Stub,
    Plain,
}

impl Given {
    pub fn by(secret: &DynamicObject) -> Self {
        match data(secret, VALUE) {
            None => Self::Nothing,
            Some(value) if Stub::recognise(&value) => Self::Stub,
            Some(_) => Self::Plain,
        }
    }
}

/// A stub without its key.
#[derive(Clone, Debug, PartialEq)]
pub struct StubView {
    /// The seal's name in its vault.
    pub seal: String,
    pub identities: Vec<Identity>,
    /// Set for Ignition.
    pub clear: Option<Digest>,
}

impl StubView {
    pub fn is_for_any(&self, identities: &[Identity]) -> bool {
        self.identities.iter().any(|identity| identities.contains(identity))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bootstrap {
    pub meta: SecretMeta,
    pub given: Given,
    /// `None` without a stub.
    pub stub: Option<StubView>,
    /// A pool's earlier stubs, while its scale set may have one of them.
    pub previous: Vec<StubView>,
    /// Whether there is a payload under our own key.
    pub holds: bool,
    /// The bytes of all its data but a stub.
    pub size: usize,
    /// `None` without a payload, and until the inspector has answered.
    pub contents: Option<Contents>,
    /// If the leader wrote this version, the one before it, which the watch may still show.
    pub written_over: Option<String>,
}

impl Bootstrap {
    pub fn needs_certificates(&self) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.needs_certificates)
    }

    /// Also gives the payload, for the inspector.
    pub fn read(secret: &DynamicObject) -> Option<(Self, Option<Zeroizing<Vec<u8>>>)> {
        let (meta, given) = (SecretMeta::read(secret)?, Given::by(secret));
        let (own, other) = if given == Given::Plain { (VALUE, PAYLOAD) } else { (PAYLOAD, VALUE) };
        let all = secret.data["data"].as_object().into_iter().flatten();
        let size = all.filter(|(key, _)| *key != other).filter_map(|(_, text)| text.as_str());
        let size = size.map(|text| text.trim_end_matches('=').len() * 3 / 4).sum();
        let holds = secret.data["data"][PAYLOAD].is_string();
        let view = |ticket: Ticket| StubView {
            seal: ticket.claim.name.to_string(),
            identities: ticket.identities,
            clear: ticket.clear,
        };
        let stub = (given == Given::Stub).then(|| tickets(secret, VALUE).pop()).flatten().map(view);
        let previous = tickets(secret, PREVIOUS).into_iter().map(view).collect();
        Some((
            Self { meta, given, stub, previous, holds, size, contents: None, written_over: None },
            data(secret, own),
        ))
    }
}

/// One key of a Secret.
pub fn data(secret: &DynamicObject, key: &str) -> Option<Zeroizing<Vec<u8>>> {
    BASE64_STANDARD.decode(secret.data["data"][key].as_str()?).ok().map(Zeroizing::new)
}

/// The tickets under one key of a Secret, which has a stub, or a line for each.
pub fn tickets(secret: &DynamicObject, key: &str) -> Vec<Ticket> {
    let text = data(secret, key).unwrap_or_default();
    if Stub::recognise(&text) {
        return Vec::from_iter(Ticket::find(&text));
    }
    let lines = text.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"bootseal-"));
    lines.filter_map(|line| Ticket::find(line).ok()).collect()
}
