//! Stored state, of each version. `tests/system boot` goes on from whole disks of version 1.

use serde_json::{Value, json};

use super::cloud_init::{INSTANCE, Script};
use super::machine::Machine;
use crate::node::store::Store;
use crate::node::{Error, Phase, disk};

const VERSION_1: &str = include_str!("../../../tests/vectors/state-1.json");
const VERSION_2: &str = include_str!("../../../tests/vectors/state-2.json");

async fn retired_by_version_1(reason: &str) -> (Machine, Value) {
    let machine = Machine::new(Script::default()).await;
    let mut stored: Value = VERSION_1.parse().unwrap();
    stored["name"] = json!(machine.sealed.ticket.claim.name);
    stored["secrets"]["reason"] = reason.into();
    for (name, content) in
        [("state.json", stored.to_string()), ("retired", "".into()), ("residue", "x".into())]
    {
        machine.guest().write(&format!("{INSTANCE}/bootseal/{name}"), &content);
    }
    machine.guest().write(&format!("{INSTANCE}/sem/config_scripts_user"), "");
    machine.model.world().truth.durable.extend(["write_files", "scripts_user"]);
    (machine, stored)
}

#[tokio::test(start_paused = true)]
async fn a_state_of_version_1_opens_whole_before_its_migration_and_after() {
    let (mut machine, stored) = retired_by_version_1("the machine is in a scale set").await;
    for is_migrated in [false, true] {
        let status = machine.status();
        assert_eq!(status.state, Phase::Retired);
        let status = json!(status);
        for field in ["name", "secrets", "last_error"] {
            assert_eq!(status[field], stored[field], "{field}");
        }
        assert_eq!(status["timeline"][0], stored["timeline"][0]);
        assert_eq!(machine.model.root.at("/etc/bootseal/state/i-1/residue").exists(), is_migrated);
        machine.pass(60.0).await;
    }
    assert!(!machine.vault_is_empty() && machine.model.world().truth.runs.is_empty());
}

#[tokio::test(start_paused = true)]
async fn secrets_that_version_1_kept_for_a_passing_cause_are_deleted() {
    let (mut machine, _) = retired_by_version_1("instance metadata is unreadable: 500").await;
    machine.pass(60.0).await;
    assert!(machine.vault_is_empty() && machine.wrongs().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_state_of_version_2_opens_whole_and_a_later_one_is_refused() {
    let machine = Machine::new(Script::default()).await;
    let store = Store::open(&machine.model.root, Some("i-1".into())).unwrap();
    machine.guest().write("/etc/bootseal/state/i-1/state.json", VERSION_2);
    store.save(&store.load().unwrap().unwrap()).unwrap();
    let saved: Option<Value> = disk::json(&store.path("state.json")).unwrap();
    assert_eq!(saved, VERSION_2.parse().ok());

    let later = VERSION_2.replace("\"version\": 2", "\"version\": 3");
    machine.guest().write("/etc/bootseal/state/i-1/state.json", &later);
    assert!(matches!(store.load(), Err(Error::State)));
}
