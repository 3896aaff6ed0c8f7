//! An Ignition machine under a power cut between any two of the agent's steps.

use std::fs;
use std::sync::Arc;

use serde_json::json;

use super::host::{Model, Shared};
use crate::Payload;
use crate::emulator::{Config, Emulator, client_id};
use crate::format::fill::{PENDING, TICKET};
use crate::node::disk::{self, Root};
use crate::node::host::SHUTDOWN;
use crate::node::{Agent, Phase};
use crate::publish::{Publisher, SealOptions};
use crate::settings::Settings;

/// One boot, with or without the unit that holds it. False if the power failed.
async fn boot(agent: &Agent, model: &Model, number: usize, is_held: bool) -> bool {
    let root = &model.root;
    disk::remove(&root.at("run")).unwrap();
    fs::create_dir(root.at("run")).unwrap();
    fs::write(root.at("/proc/sys/kernel/random/boot_id"), format!("boot-{number}")).unwrap();
    model.world().jobs.clear();
    let was_pending = root.at(PENDING).exists();
    let units = async {
        if is_held && was_pending {
            agent.boot(b"").await.unwrap();
        }
        agent.run(None).await.unwrap();
    };
    let cut = async {
        while model.world().cut.is_none() {
            model.changed.notified().await;
        }
    };
    tokio::select! { () = units => {}, () = cut => {} }
    // The clock stands still until any thread that the agent started has ended.
    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    let was_cut = model.world().cut.take().is_some();
    if !was_cut && was_pending {
        assert_eq!(model.world().jobs.contains(SHUTDOWN), !is_held, "only a late fill reboots");
    }
    if was_cut {
        disk::remove(&root.at("etc")).unwrap();
        fs::rename(root.at("cut/etc"), root.at("etc")).unwrap();
    }
    !was_cut
}

#[tokio::test(start_paused = true)]
async fn every_life_ends_with_whole_files_and_an_empty_vault() {
    let files = json!([
        {"path": "/etc/key", "contents": {"source": "data:,secret"}},
        {"path": "/etc/motd", "append": [{"source": "data:,%20and%20ours"}]},
    ]);
    let config = json!({"ignition": {"version": "3.4.0"}, "storage": {"files": files}});
    let payload = Payload::new(config.to_string()).unwrap();
    for is_held in [true, false] {
        for fuse in 0.. {
            let folder = tempfile::tempdir_in("/dev/shm").unwrap();
            let (root, azure) =
                (Root(folder.path().into()), Emulator::in_memory(Config::default()));
            let publisher =
                Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"));
            let options = SealOptions::new([client_id("node")]);
            let ticket = publisher.unwrap().seal(&payload, &options).await.unwrap().ticket.expose();
            for name in ["/etc/bootseal/ignition", "/var", "/proc/sys/kernel/random"] {
                fs::create_dir_all(root.at(name)).unwrap();
            }
            let written =
                [(TICKET, &**ticket), (PENDING, ""), ("/etc/key", ""), ("/etc/motd", "theirs")];
            written.iter().for_each(|(path, text)| fs::write(root.at(path), text).unwrap());
            let model = Model::new(root.clone(), azure);
            let host = Arc::new(Shared(Arc::clone(&model)));
            let agent = Agent { overrides: Ok(Settings::default()), root: root.clone(), host };

            model.world().fuse = Some(fuse);
            let mut was_cut = false;
            for number in 0..3 {
                was_cut |= !boot(&agent, &model, number, is_held).await;
                let is_deleted = model.azure.snapshot().secrets.is_empty();
                assert!(!(is_deleted && root.at(PENDING).exists()), "fuse {fuse}");
            }
            let texts = ["/etc/key", "/etc/motd"].map(|path| disk::text(&root.at(path)).unwrap());
            assert_eq!(texts, ["secret", "theirs and ours"], "fuse {fuse}");
            model.world().fuse = None;
            // Someone has shredded the key.
            fs::write(root.at(TICKET), "").unwrap();
            assert!(boot(&agent, &model, 3, is_held).await);
            assert_eq!(agent.status().unwrap().state, Phase::Retired, "fuse {fuse}");
            assert!(model.azure.snapshot().is_empty(), "fuse {fuse}");
            if !was_cut {
                assert!(fuse > 5);
                break;
            }
        }
    }
}
