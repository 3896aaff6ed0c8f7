//! The attributes of the provider and of `bootseal_seal`.

use super::protocol::Attribute;

const TEXT: &str = r#""string""#;
const FLAG: &str = r#""bool""#;
const LIST: &str = r#"["list","string"]"#;
const MAP: &str = r#"["map","string"]"#;

/// The provider's arguments that azurerm has too. Each is also the variable `ARM_<NAME>`.
pub const LOGIN: [&str; 18] = [
    "tenant_id",
    "subscription_id",
    "client_id",
    "client_id_file_path",
    "client_secret",
    "client_secret_file_path",
    "client_certificate",
    "client_certificate_path",
    "client_certificate_password",
    "oidc_token",
    "oidc_token_file_path",
    "oidc_request_url",
    "oidc_request_token",
    "ado_pipeline_service_connection_id",
    "use_oidc",
    "use_msi",
    "use_cli",
    "use_aks_workload_identity",
];

/// The provider's arguments that are settings of `bootseal`.
pub const SETTINGS: [&str; 5] = ["no_ca_keys", "deadline", "proxy", "ca_file", "vault_suffix"];

/// The resource's arguments whose change can take a new stub, apart from its payload.
pub const NEW_STUB_ARGUMENTS: [&str; 12] = [
    "vault",
    "identities",
    "shared",
    "prefix",
    "keep",
    "node_proxy",
    "node_ca",
    "node_boot_deadline",
    "node_deadline",
    "agent_url",
    "agent_sha256",
    "triggers",
];

fn optional(name: &str, kind: &str, description: &str) -> Attribute {
    let (name, description) = (name.into(), description.into());
    Attribute { name, r#type: kind.into(), description, optional: true, ..Attribute::default() }
}

fn required(name: &str, kind: &str, description: &str) -> Attribute {
    Attribute { required: true, optional: false, ..optional(name, kind, description) }
}

fn computed(name: &str, kind: &str, description: &str) -> Attribute {
    Attribute { computed: true, optional: false, ..optional(name, kind, description) }
}

fn sensitive(attribute: Attribute) -> Attribute {
    Attribute { sensitive: true, ..attribute }
}

fn write_only(name: &str, description: &str) -> Attribute {
    Attribute { write_only: true, ..sensitive(optional(name, TEXT, description)) }
}

pub fn provider() -> Vec<Attribute> {
    let login = LOGIN.into_iter().chain(["environment"]).map(|name| {
        optional(
            name,
            if name.starts_with("use_") { FLAG } else { TEXT },
            "As in the azurerm provider.",
        )
    });
    let settings = SETTINGS.map(|name| optional(name, TEXT, "As the setting of `bootseal`."));
    let is_secret = |name: &str| {
        ["secret", "certificate", "password", "token", "proxy"]
            .iter()
            .any(|end| name.ends_with(end))
    };
    login.chain(settings).map(|it| Attribute { sensitive: is_secret(&it.name), ..it }).collect()
}

pub fn seal() -> Vec<Attribute> {
    vec![
        write_only("payload", "What would have been the custom data, as text."),
        write_only("payload_base64", "The same in base64, with or without gzip."),
        optional("payload_version", TEXT, "If set, the payload is written only when this changes."),
        required("vault", TEXT, "The vault's name or URL."),
        required(
            "identities",
            LIST,
            "The machine's user-assigned identities, by client ID or resource ID.",
        ),
        optional(
            "shared",
            FLAG,
            "False for one machine, whose first boot deletes the seal. True by default.",
        ),
        optional("triggers", MAP, "Any change to these makes a new stub."),
        optional("revoke_previous", FLAG, "Revokes the seals of earlier stubs."),
        optional("label", TEXT, "Shown to anyone who can list the vault."),
        optional("owner", TEXT, "Whose secrets they are, for `bootseal list` and `sweep`."),
        optional("prefix", TEXT, "The start of the secrets' names."),
        optional("ttl", TEXT, "How long until a sweep may delete the seal, such as 30d."),
        optional("keep", FLAG, "The one machine does not delete its seal."),
        optional("raw", FLAG, "Takes any bytes unchecked, for `bootseal-agent fetch`."),
        optional(
            "allow_credentials_on_disk",
            FLAG,
            "Accepts a credential in what stays on the machine's disk.",
        ),
        sensitive(optional("node_proxy", TEXT, "The machine's egress proxy.")),
        optional("node_ca", TEXT, "Trust roots for the machine, as PEM."),
        optional("node_boot_deadline", TEXT, "How long the boot waits for its payload."),
        optional("node_deadline", TEXT, "How long the agent keeps trying after that."),
        sensitive(optional("agent_url", TEXT, "Where to get the agent if the image has none.")),
        optional("agent_sha256", TEXT, "That binary's SHA-256."),
        sensitive(computed("custom_data", TEXT, "The stub in base64, for a VM or scale set.")),
        computed("name", TEXT, "The seal's name in the vault."),
        computed("generation", TEXT, "Changes whenever the payload is written."),
        computed(
            "payload_digest",
            TEXT,
            "A keyed digest of the payload; null with payload_version.",
        ),
        computed("status", TEXT, "What the last refresh found."),
        computed("previous", LIST, "The secret IDs of earlier seals that are not revoked yet."),
    ]
}
