//! The fields of `tfplugin6` that this provider uses. Each message is under its name there, and
//! the system suite compares them with HashiCorp's definition. None has `Debug`.

use std::collections::BTreeMap;

use prost::Message;

/// `DynamicValue`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct DynamicValue {
    #[prost(bytes, tag = "1")]
    pub msgpack: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub json: Vec<u8>,
}

/// `RawState`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct RawState {
    #[prost(bytes, tag = "1")]
    pub json: Vec<u8>,
}

/// `Diagnostic`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Diagnostic {
    #[prost(int32, tag = "1")]
    pub severity: i32,
    #[prost(string, tag = "2")]
    pub summary: String,
    #[prost(string, tag = "3")]
    pub detail: String,
}

/// `Schema`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Schema {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, tag = "2")]
    pub block: Option<Block>,
}

/// `Schema.Block`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Block {
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<Attribute>,
}

/// `Schema.Attribute`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes, tag = "2")]
    pub r#type: Vec<u8>,
    #[prost(string, tag = "3")]
    pub description: String,
    #[prost(bool, tag = "4")]
    pub required: bool,
    #[prost(bool, tag = "5")]
    pub optional: bool,
    #[prost(bool, tag = "6")]
    pub computed: bool,
    #[prost(bool, tag = "7")]
    pub sensitive: bool,
    #[prost(bool, tag = "11")]
    pub write_only: bool,
}

/// `ServerCapabilities`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ServerCapabilities {
    #[prost(bool, tag = "2")]
    pub get_provider_schema_optional: bool,
    #[prost(bool, tag = "3")]
    pub move_resource_state: bool,
}

/// `ClientCapabilities`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ClientCapabilities {
    #[prost(bool, tag = "2")]
    pub write_only_attributes_allowed: bool,
}

/// `GetProviderSchema.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Schemas {
    #[prost(message, tag = "1")]
    pub provider: Option<Schema>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resource_schemas: BTreeMap<String, Schema>,
    #[prost(message, tag = "6")]
    pub server_capabilities: Option<ServerCapabilities>,
}

/// `ConfigureProvider.Request`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Configure {
    #[prost(message, tag = "2")]
    pub config: Option<DynamicValue>,
}

/// `ConfigureProvider.Response`, `ValidateResourceConfig.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Checked {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
}

/// `ValidateResourceConfig.Request`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Validate {
    #[prost(message, tag = "2")]
    pub config: Option<DynamicValue>,
    #[prost(message, tag = "3")]
    pub client_capabilities: Option<ClientCapabilities>,
}

/// `UpgradeResourceState.Request`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Upgrade {
    #[prost(message, tag = "3")]
    pub raw_state: Option<RawState>,
}

/// `UpgradeResourceState.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Upgraded {
    #[prost(message, tag = "1")]
    pub upgraded_state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}

/// `MoveResourceState.Request`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Move {
    #[prost(string, tag = "2")]
    pub source_type_name: String,
    #[prost(message, tag = "4")]
    pub source_state: Option<RawState>,
}

/// `MoveResourceState.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Moved {
    #[prost(message, tag = "1")]
    pub target_state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}

/// `ImportResourceState.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Imported {
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}

/// `ReadResource.Request`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Read {
    #[prost(message, tag = "2")]
    pub current_state: Option<DynamicValue>,
}

/// `ReadResource.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Refreshed {
    #[prost(message, tag = "1")]
    pub new_state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}

/// `PlanResourceChange.Request`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Plan {
    #[prost(message, tag = "2")]
    pub prior_state: Option<DynamicValue>,
    #[prost(message, tag = "4")]
    pub config: Option<DynamicValue>,
}

/// `PlanResourceChange.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Planned {
    #[prost(message, tag = "1")]
    pub planned_state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<Diagnostic>,
}

/// `ApplyResourceChange.Request`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Apply {
    #[prost(message, tag = "2")]
    pub prior_state: Option<DynamicValue>,
    #[prost(message, tag = "3")]
    pub planned_state: Option<DynamicValue>,
    #[prost(message, tag = "4")]
    pub config: Option<DynamicValue>,
}

/// `ApplyResourceChange.Response`
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Applied {
    #[prost(message, tag = "1")]
    pub new_state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "3")]
    pub diagnostics: Vec<Diagnostic>,
}
