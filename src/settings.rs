//! Every setting, declared once. Each is a flag, a `BOOTSEAL_*` variable and a TOML key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use url::Url;

use crate::azure::endpoints::Endpoints;
pub use crate::azure::endpoints::Login;
use crate::azure::{Cloud, Network, Suffix};
use crate::envelope::Prefix;
pub use crate::net::retry::Side;
use crate::policy::Level;
use crate::text::{self, Invalid, printable};
use crate::ticket::{Identity, Proxy, Roots};
use crate::{Exit, Explain};

/// One setting's name and help.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    field: &'static str,
    /// What kind of value it takes, such as `URL`.
    pub value_name: &'static str,
    /// One line on what it does.
    pub help: &'static str,
    sides: &'static [Side],
}

impl Key {
    /// Every setting that a program reads.
    pub fn all(side: Side) -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(move |key| key.sides.contains(&side))
    }

    /// The TOML key, which is also the flag without its dashes.
    pub fn name(&self) -> String {
        self.field.replace('_', "-")
    }

    /// The environment variable.
    pub fn variable(&self) -> String {
        format!("BOOTSEAL_{}", self.field.to_uppercase())
    }
}

macro_rules! settings {
    ($(#[doc = $help:literal] $field:ident: $type:ty = $parse:expr, $value:literal, [$($side:ident),+];)+) => {
        /// Values from one source, or from several laid over each other with [`Settings::or`].
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct Settings {
            $(#[doc = $help] pub $field: Option<$type>,)+
        }

        const KEYS: &[Key] = &[$(Key {
            field: stringify!($field),
            value_name: $value,
            help: $help.trim_ascii(),
            sides: &[$(Side::$side),+],
        }),+];

        impl Settings {
            fn set(&mut self, key: &Key, value: &str) -> Result<(), Invalid> {
                $(if key.field == stringify!($field) {
                    self.$field = Some($parse(value)?);
                })+
                Ok(())
            }

            /// Fills what is unset from `lower`.
            #[must_use]
            pub fn or(self, lower: Self) -> Self {
                Self { $($field: self.$field.or(lower.$field),)+ }
            }
        }
    };
}

settings! {
    /// The vault, by name or URL
    vault: String = plain, "VAULT", [Operator];
    /// The machines' user-assigned identities: client IDs or resource IDs, with commas between
    identity: Vec<Identity> = Identity::parse_list, "ID", [Operator];
    /// Marks the secrets as one party's; `list` and `sweep` skip others' [default: default]
    owner: String = plain, "NAME", [Operator];
    /// The start of each secret's name; if set, `list`, `sweep` and `status` skip others [default: bootseal-]
    prefix: Prefix = str::parse, "TEXT", [Operator];
    /// What a CA's private key in a payload causes: enforce, audit, warn or off [default: off]
    no_ca_keys: Level = str::parse, "LEVEL", [Operator];
    /// The login: auto, workload-identity, client-secret, oidc, managed-identity or azure-cli [default: auto]
    credential: Login = str::parse, "LOGIN", [Operator];
    /// The cloud of a vault that is given by name: public, usgov or china [default: public]
    cloud: Cloud = str::parse, "CLOUD", [Operator];
    /// A private cloud's Resource Manager
    arm_endpoint: Url = endpoint, "URL", [Operator];
    /// How long a command may keep trying, such as 90s [default: 2m, and 15m for `provision`; agent: 3m, and 1h for `run`]
    deadline: Duration = duration, "TIME", [Node, Operator];
    /// How long the boot waits for its payload before it goes on without [default: 3m]
    boot_deadline: Duration = duration, "TIME", [Node];
    /// The pause before `run` purges what it deleted, which Key Vault refuses at first [default: 3s]
    purge_delay: Duration = duration, "TIME", [Node];
    /// An egress proxy; never used for the metadata service
    proxy: Proxy = str::parse, "URL", [Node, Operator];
    /// Trust roots besides the system's, as PEM
    ca_file: PathBuf = plain, "FILE", [Node, Operator];
    /// A private cloud's vault domain; the three public clouds need none
    vault_suffix: Suffix = str::parse, "DOMAIN", [Node, Operator];
    /// The base URL of the metadata service [default: Azure's]
    imds_endpoint: Url = endpoint, "URL", [Node, Operator];
}

fn plain<T: From<String>>(text: &str) -> Result<T, Invalid> {
    Ok(text.to_owned().into())
}

fn endpoint(text: &str) -> Result<Url, Invalid> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or(Invalid::new("expected an http or https URL"))
}

/// Reads a cloud as azurerm names it.
pub(crate) fn environment(name: &str) -> Result<Cloud, Invalid> {
    match name.trim().to_ascii_lowercase().as_str() {
        "public" | "global" => Ok(Cloud::Public),
        "usgovernment" | "usgovernmentl4" => Ok(Cloud::UsGovernment),
        "china" => Ok(Cloud::China),
        _ => Err(Invalid::new("expected public, usgovernment or china")),
    }
}

/// Reads a length of time, such as `90s`, `10m` or `7d`.
pub(crate) fn duration(text: &str) -> Result<Duration, Invalid> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    // To humantime a capital M is a month, but people who type it mean minutes as often.
    let parsed = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    let parsed = parsed.filter(|&duration| duration <= CENTURY);
    parsed.ok_or(Invalid::new("expected a time with its unit, such as 90s, 10m, 2h or 7d"))
}

/// Reads a PEM file of trust roots.
pub(crate) fn read_roots(path: &Path) -> Result<Roots, Error> {
    let fail = |why: String| Error { origin: format!("CA file {}", path.display()), why };
    let bytes = std::fs::read(path).map_err(|error| fail(error.to_string()))?;
    Roots::from_pem(&bytes).map_err(|error| fail(error.to_string()))
}

impl Settings {
    /// Takes each setting that `lookup` has a value for. `origin` names it in an error.
    pub fn collect(
        side: Side,
        mut lookup: impl FnMut(&Key) -> Option<String>,
        origin: impl Fn(&Key) -> String,
    ) -> Result<Self, Error> {
        let mut settings = Self::default();
        for key in Key::all(side) {
            let Some(value) = lookup(key) else { continue };
            // An empty value is most often an unset shell variable. Taking the default then
            // could send a request to the wrong place.
            let outcome = match value.trim() {
                "" => Err(Invalid::new("it is empty")),
                value => settings.set(key, value),
            };
            outcome.map_err(|why| Error { origin: origin(key), why: why.to_string() })?;
        }
        Ok(settings)
    }

    /// Reads the `BOOTSEAL_*` variables, and for an operator azurerm's `ARM_ENVIRONMENT`.
    pub fn from_env(side: Side) -> Result<Self, Error> {
        let lookup = |key: &Key| Some(std::env::var_os(key.variable())?.to_string_lossy().into());
        let mut settings = Self::collect(side, lookup, Key::variable)?;
        let azurerm = std::env::var("ARM_ENVIRONMENT").unwrap_or_default();
        let is_open = settings.cloud.is_none() && settings.vault_suffix.is_none();
        if side == Side::Operator && is_open && !azurerm.trim().is_empty() {
            settings.cloud = Some(environment(&azurerm).map_err(|why| Error {
                origin: "ARM_ENVIRONMENT".into(),
                why: format!("{why}; BOOTSEAL_CLOUD overrides it"),
            })?);
        }
        Ok(settings)
    }

    /// Reads a TOML file.
    pub fn from_file(side: Side, path: &Path) -> Result<Self, Error> {
        let fail = |why: String| Error { origin: path.display().to_string(), why };
        let bytes = std::fs::read(path).map_err(|error| fail(error.to_string()))?;
        let text = text::decode(&bytes);
        // The parser's own report quotes the line, which may hold a proxy's password.
        let mut table: BTreeMap<String, String> = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            fail(format!("line {line}: expected `key = \"value\"` ({})", error.message().trim()))
        })?;
        let origin = |key: &Key| format!("{}: {}", path.display(), key.name());
        let mut settings = Self::collect(side, |key| table.remove(&key.name()), origin)?;
        if let Some(unknown) = table.keys().next() {
            let known: Vec<_> = Key::all(side).map(Key::name).collect();
            return Err(fail(format!(
                "unknown key `{unknown}`; the keys are {}",
                known.join(", ")
            )));
        }
        settings.ca_file = settings.ca_file.map(|file| path.with_file_name("").join(file));
        Ok(settings)
    }

    /// The operator's variables, and behind them `config`, `BOOTSEAL_CONFIG` or the user's folder.
    pub fn of_operator(config: Option<PathBuf>) -> Result<Self, Error> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let has_home = cfg!(windows) || variable("HOME").is_some();
        let home = variable("XDG_CONFIG_HOME")
            .or(std::env::home_dir().filter(|_| has_home).map(|home| home.join(".config")));
        let files = match (config.or(variable("BOOTSEAL_CONFIG")), home) {
            (Some(file), _) => Self::from_file(Side::Operator, &file)?,
            (None, Some(home)) => Self::from_folder(Side::Operator, &home.join("bootseal"))?,
            (None, None) => Self::default(),
        };
        Ok(Self::from_env(Side::Operator)?.or(files))
    }

    /// Reads the `*.toml` files of a folder, if it exists. A later name wins.
    pub fn from_folder(side: Side, folder: &Path) -> Result<Self, Error> {
        let fail = |why: std::io::Error| Error {
            origin: folder.display().to_string(),
            why: why.to_string(),
        };
        let mut files = match std::fs::read_dir(folder) {
            Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>(),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
        .map_err(fail)?;
        files.retain(|file| file.extension().is_some_and(|ending| ending == "toml"));
        files.sort();
        files
            .iter()
            .try_fold(Self::default(), |lower, file| Ok(Self::from_file(side, file)?.or(lower)))
    }
}

impl Network {
    /// The network that `settings` describe; by default, global Azure.
    ///
    /// An operator's `HTTPS_PROXY` applies. A node's does not, so that a boot and a person
    /// over SSH take the same way.
    pub fn new(side: Side, settings: &Settings) -> Result<Self, Error> {
        let roots = settings.ca_file.as_deref().map(read_roots).transpose()?;
        let endpoints = Endpoints {
            metadata: settings.imds_endpoint.clone(),
            cloud: settings.cloud,
            vault_suffix: settings.vault_suffix.clone(),
            #[cfg(feature = "publish")]
            resource_manager: settings.arm_endpoint.clone(),
            proxy: settings.proxy.clone(),
        };
        Ok(Self::to(side, endpoints).trusting(roots.as_ref()))
    }
}

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", printable(.origin), printable(.why))]
pub struct Error {
    origin: String,
    why: String,
}

impl Explain for Error {
    fn exit(&self) -> Exit {
        Exit::Setup
    }

    fn hint(&self) -> Option<String> {
        Some("correct the setting or remove it; --help lists them all".into())
    }
}
