//! Finding the VMs and scale-set instances of a resource group.

use std::time::SystemTime;

use futures::future::try_join_all;
use serde_json::Value;
use uuid::Uuid;

use crate::azure::arm::{ResourceManager, text};
use crate::azure::budget::Budget;
use crate::publish::Error;
use crate::text::{Invalid, printable};
use crate::ticket::is_arm_name;

/// Which machines to ask. Start from [`Selection::group`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The subscription.
    pub subscription: Uuid,
    /// The resource group.
    pub resource_group: String,
    /// Only these VMs, and the instances of `scale_sets`. With neither, all.
    pub vms: Vec<String>,
    /// Uniform or flexible.
    pub scale_sets: Vec<String>,
}

impl Selection {
    /// Every machine in a resource group.
    pub fn group(subscription: Uuid, resource_group: impl Into<String>) -> Self {
        Self {
            subscription,
            resource_group: resource_group.into(),
            vms: Vec::new(),
            scale_sets: Vec::new(),
        }
    }

    /// The VM or scale set with this resource ID or provider ID, if it is one's.
    pub fn of_resource(id: &str) -> Option<Self> {
        let id = id.trim_start_matches("azure://").to_lowercase();
        let segments: Vec<_> = id.split('/').collect();
        let [
            "",
            "subscriptions",
            subscription,
            "resourcegroups",
            group,
            "providers",
            "microsoft.compute",
            kind,
            name,
        ] = segments[..]
        else {
            return None;
        };
        let mut selection = Self::group(subscription.parse().ok()?, group);
        match kind {
            "virtualmachines" => selection.vms.push(name.into()),
            "virtualmachinescalesets" => selection.scale_sets.push(name.into()),
            _ => return None,
        }
        Some(selection)
    }
}

pub struct Machine {
    pub id: String,
    pub name: String,
    pub scale_set: Option<String>,
    pub created: Option<SystemTime>,
    /// `None` where Azure does not say.
    pub has_diagnostics: Option<bool>,
    pub is_windows: bool,
    pub failed_to_provision: bool,
}

impl Machine {
    fn read(resource: &Value) -> Self {
        let (id, properties) = (text(resource, "/id"), &resource["properties"]);
        // A flexible scale set's instance is a VM that names it. A uniform one's is under it.
        let scale_set = match text(properties, "/virtualMachineScaleSet/id") {
            "" => id.rsplit('/').nth(2).filter(|_| resource["instanceId"].is_string()),
            parent => parent.rsplit('/').next(),
        };
        let created = azure_core::time::parse_rfc3339(text(properties, "/timeCreated"));
        Self {
            id: id.into(),
            name: printable(text(resource, "/name")),
            scale_set: scale_set.map(printable),
            created: created.ok().map(Into::into),
            has_diagnostics: properties["diagnosticsProfile"]["bootDiagnostics"]["enabled"]
                .as_bool(),
            is_windows: text(properties, "/storageProfile/osDisk/osType") == "Windows",
            failed_to_provision: text(properties, "/provisioningState") == "Failed",
        }
    }
}

/// In the order of their names.
pub async fn find(
    arm: &ResourceManager,
    wanted: &Selection,
    budget: &Budget,
) -> Result<Vec<Machine>, Error> {
    let Selection { subscription, resource_group, vms, scale_sets } = wanted;
    if let Some(name) =
        [resource_group].into_iter().chain(vms).chain(scale_sets).find(|name| !is_arm_name(name))
    {
        return Err(Invalid::new(format!("\"{}\" is not a name in Azure", printable(name))).into());
    }
    let base = format!(
        "/subscriptions/{subscription}/resourceGroups/{resource_group}/providers/Microsoft.Compute"
    );
    let is_all = vms.is_empty() && scale_sets.is_empty();
    let of_kind = async |kind: &str, names: &[String]| match is_all {
        true => arm.list(&format!("{base}/{kind}"), budget).await,
        false => {
            let ids: Vec<_> = names.iter().map(|name| format!("{base}/{kind}/{name}")).collect();
            try_join_all(ids.iter().map(|id| arm.get(id, budget))).await
        }
    };
    let (found, sets) = futures::future::try_join(
        of_kind("virtualMachines", vms),
        of_kind("virtualMachineScaleSets", scale_sets),
    )
    .await?;

    let instances = sets.iter().map(async |set| {
        let id = text(set, "/id");
        match text(set, "/properties/orchestrationMode") {
            "Flexible" if is_all => Ok(Vec::new()),
            "Flexible" => {
                let filter = format!("'virtualMachineScaleSet/id' eq '{id}'");
                arm.list_where(&format!("{base}/virtualMachines"), &[("$filter", &filter)], budget)
                    .await
            }
            _ => arm.list(&format!("{id}/virtualMachines"), budget).await,
        }
    });
    let instances = try_join_all(instances).await?;
    let mut all: Vec<_> =
        found.iter().chain(instances.iter().flatten()).map(Machine::read).collect();
    // So that instance 10 follows instance 9.
    all.sort_by_cached_key(|machine| {
        let stem = machine.name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem.to_owned(), machine.name.len(), machine.name.clone())
    });
    all.dedup_by(|one, other| one.id.eq_ignore_ascii_case(&other.id));
    Ok(all)
}
