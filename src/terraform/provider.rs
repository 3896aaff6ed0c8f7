//! The provider's block, and the clients that its resources share.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use regex::{Captures, Regex};

use super::arguments::{self, invalid, parsed};
use super::protocol::{Attribute, Provider, Value, Warnings};
use super::{apply, migration, plan, refresh, schema};
use crate::azure::Network;
use crate::azure::login::Variables;
use crate::policy::Level;
use crate::publish::{CheckOptions, Error, Inventory, Publisher};
use crate::settings::{self, Key, Login, Settings, Side};
use crate::ticket::VaultUrl;
use crate::{Exit, Failure};

/// The apply that seals has often just assigned the role, which can take this long.
const SEAL_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Bootseal(OnceLock<Context>);

pub struct Context {
    settings: Settings,
    variables: Variables,
    /// False in a plan if the provider's block has a value that only the apply will know.
    pub is_known: bool,
    /// One for each vault, so that all seals share a token and a rate limiter.
    publishers: Mutex<HashMap<VaultUrl, Publisher>>,
    inventories: tokio::sync::Mutex<HashMap<VaultUrl, Arc<Inventory>>>,
}

impl Context {
    fn new(config: &Value) -> Result<Self, Failure> {
        let argument = |key: &Key| key.name().replace('-', "_");
        let lookup = |key: &Key| {
            let name = schema::SETTINGS.into_iter().find(|name| *name == argument(key))?;
            config[name].text().map(Into::into)
        };
        let mut given = Settings::collect(Side::Operator, lookup, argument)?;
        given.cloud = parsed(config, "environment", settings::environment)?;
        let settings = given.or(Settings::of_operator(None)?);

        let login = schema::LOGIN.into_iter().filter_map(|name| {
            let value = match &config[name] {
                Value::Bool(flag) => flag.to_string(),
                other => other.text()?.into(),
            };
            Some((format!("ARM_{}", name.to_uppercase()), value))
        });
        let login: std::collections::BTreeMap<_, _> = login.collect();
        // `BOOTSEAL_CREDENTIAL` chooses a login of the command line's, unless the block has one.
        let is_chosen =
            login.is_empty() && settings.credential.is_some_and(|kind| kind != Login::Auto);
        Ok(Self {
            settings: Settings {
                credential: settings.credential.filter(|_| is_chosen),
                ..settings
            },
            variables: if is_chosen { Variables::default() } else { Variables::of_azurerm(login) },
            is_known: config.is_known(),
            publishers: Mutex::default(),
            inventories: Default::default(),
        })
    }

    pub fn no_ca_keys(&self) -> Level {
        self.settings.no_ca_keys.unwrap_or(CheckOptions::default().no_ca_keys)
    }

    pub fn vault(&self, name_or_url: &str) -> Result<VaultUrl, Failure> {
        Network::new(Side::Operator, &self.settings)?
            .vault(name_or_url)
            .map_err(|why| invalid("vault", why))
    }

    pub fn publisher(&self, vault: &VaultUrl) -> Result<Publisher, Failure> {
        let mut all = self.publishers.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !all.contains_key(vault) {
            all.insert(
                vault.clone(),
                Publisher::logging_in_by(&self.variables, &self.settings, vault)?,
            );
        }
        Ok(all[vault].clone())
    }

    /// One listing serves a whole run, or destroying many seals would take quadratic time.
    pub async fn inventory(&self, publisher: &Publisher) -> Result<Arc<Inventory>, Error> {
        let mut all = self.inventories.lock().await;
        if !all.contains_key(publisher.vault()) {
            all.insert(publisher.vault().clone(), Arc::new(publisher.inventory(|_| true).await?));
        }
        Ok(Arc::clone(&all[publisher.vault()]))
    }

    /// One that writes for a resource with these arguments.
    pub fn writer(&self, vault: &VaultUrl, arguments: &Value) -> Result<Publisher, Failure> {
        let deadline = self.settings.deadline.unwrap_or(SEAL_DEADLINE);
        let mut publisher = self.publisher(vault)?.for_checked().with_deadline(deadline);
        if let Some(prefix) = parsed(arguments, "prefix", str::parse)? {
            publisher = publisher.with_prefix(prefix);
        }
        Ok(arguments["owner"].text().into_iter().fold(publisher, Publisher::with_owner))
    }
}

impl Bootseal {
    fn context(&self) -> Result<&Context, Failure> {
        self.0.get().ok_or_else(|| {
            Failure::new(Exit::Setup, "the provider is not configured", "upgrade Terraform")
        })
    }
}

#[async_trait::async_trait]
impl Provider for Bootseal {
    const RESOURCE: (&'static str, i64) = ("bootseal_seal", 1);

    fn schemas() -> [Vec<Attribute>; 2] {
        [schema::provider(), schema::seal()]
    }

    /// The library's remedies name flags. One within backticks is part of a command.
    fn reword(hint: &str) -> String {
        static FLAG: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"`[^`]*`|(pass )?--([a-z-]+)").expect("it is valid"));
        let reworded = FLAG.replace_all(hint, |found: &Captures| {
            match found.get(2).map(|flag| flag.as_str()) {
                None => found[0].to_owned(),
                Some("credential") => "BOOTSEAL_CREDENTIAL".into(),
                Some("help") => "docs/terraform.md".into(),
                Some(flag) => {
                    format!("{}`{}`", found.get(1).map_or("", |_| "set "), flag.replace('-', "_"))
                }
            }
        });
        reworded.into()
    }

    fn configure(&self, config: &Value) -> Result<(), Failure> {
        let context = Context::new(config)?;
        self.0.get_or_init(|| context);
        Ok(())
    }

    fn validate(&self, config: &Value) -> Result<(), Failure> {
        arguments::validate(config)
    }

    fn adopt(&self, source_type: &str, source: &Value) -> Result<Value, Failure> {
        migration::adopt(source_type, source)
    }

    async fn refresh(&self, state: &mut Value, warnings: &mut Warnings) -> Result<(), Failure> {
        refresh::refresh(self.context()?, state, warnings).await
    }

    fn plan(
        &self,
        state: &Value,
        config: &Value,
        warnings: &mut Warnings,
    ) -> Result<Value, Failure> {
        plan::plan(self.context()?, state, config, warnings)
    }

    async fn apply(
        &self,
        state: &mut Value,
        planned: &Value,
        config: &Value,
        warnings: &mut Warnings,
    ) -> Result<(), Failure> {
        match planned {
            Value::Null => apply::destroy(self.context()?, state, warnings).await,
            _ => apply::apply(self.context()?, state, planned, config, warnings).await,
        }
    }
}
