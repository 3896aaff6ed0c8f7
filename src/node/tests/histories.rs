//! Seeded random histories of boots, cuts, outages and parallel runs.

use fastrand::Rng;

use super::cloud_init::Script;
use super::machine::Machine;
use crate::emulator::Service;
use crate::node::Phase;
use crate::node::store::Secrets;

fn script(random: &mut Rng) -> Script {
    let disables_cloud_init = random.u8(..8) == 0;
    Script {
        reboots_in: random.choice([None, None, Some("packages"), Some("scripts_user")]).unwrap(),
        shuts_down: random.u8(..4) == 0,
        fails: random.u8(..8) == 0,
        disables_cloud_init,
        removes_the_folders: disables_cloud_init && random.bool(),
        breaks_the_hand_off: random.u8(..10) == 0,
        ..Script::default()
    }
}

/// Plays one history, and says whether it ended clean. It panics if a promise is broken.
async fn play(seed: u64) -> bool {
    let mut random = Rng::with_seed(seed);
    let script = script(&mut random);
    let mut machine = Machine::new(script.clone()).await;
    // Without the unit, nothing runs on a boot without cloud-init.
    machine.has_unit = script.disables_cloud_init || random.u8(..4) > 0;
    let (mut story, mut was_interrupted, mut was_revoked) = (Vec::new(), false, false);

    for _ in 0..random.usize(1..10) {
        let event = random
            .choice(["cut", "fuse", "reboot", "outage", "outage", "heal", "run", "run", "revoke"])
            .unwrap();
        machine.cuts_keep_names = random.bool();
        match event {
            "cut" if machine.is_on() => machine.cut_power().await,
            "fuse" => machine.model.world().fuse = Some(random.usize(..30)),
            "reboot" => {
                was_interrupted |= machine.is_on();
                machine.reboot().await
            }
            "outage" => machine.outage(random.choice([Service::Vault, Service::Metadata])),
            "heal" => machine.outage(None),
            "run" if machine.is_on() => (0..random.u8(1..4)).for_each(|_| machine.spawn_run()),
            "revoke" if random.u8(..4) == 0 => {
                machine.outage(None);
                machine.publisher.revoke_ticket(&machine.sealed.ticket).await.unwrap();
                was_revoked = true;
            }
            _ => {}
        }
        let seconds = random.f64() * random.choice([0.2, 5.0, 15.0, 90.0]).unwrap();
        story.push(format!("{event}, {seconds:.2} s"));
        machine.pass(seconds).await;
    }
    machine.outage(None);
    machine.model.world().fuse = None;
    machine.pass(100.0).await;
    machine.reboot().await;
    machine.pass(200.0).await;

    let (status, reports) = (machine.status(), machine.reports());
    let context = format!("seed {seed}: {script:?}\n{story:#?}\n{reports:#?}\n{status}");
    assert_eq!(machine.wrongs(), [""; 0], "{context}");
    assert_eq!(machine.canaries(), [""; 0], "{context}");
    let is_clean = status.state == Phase::Retired && status.problems.is_empty();
    if is_clean {
        assert!(machine.vault_is_empty(), "{context}");
        assert_eq!(status.secrets, Some(Secrets::Deleted { not_purged: None }), "{context}");
        let truth = machine.model.world().truth.clone();
        assert!(truth.lost.is_empty() && !truth.has_failed, "{context}");
        assert!(truth.durable.contains("scripts_user"), "{context}");
    } else {
        let cause = status.cause.unwrap_or_else(|| panic!("neither clean nor loud; {context}"));
        assert!(reports.last().unwrap().contains(&format!("cause={cause}")), "{context}");
        assert!(was_revoked || machine.model.azure.snapshot().secrets.len() == 1, "{context}");
        let has_reason = machine.cuts > 0 || was_interrupted || was_revoked;
        assert!(has_reason || script.fails || script.breaks_the_hand_off, "{context}");
    }
    is_clean
}

/// `BOOTSEAL_HISTORIES` asks for more.
#[test]
fn every_history_keeps_the_promises_and_ends_clean_or_loud() {
    let count = std::env::var("BOOTSEAL_HISTORIES").map_or(200, |n| n.parse().unwrap());
    let clean = (0..count).filter(|&seed| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(play(seed))
    });
    let clean = clean.count() as u64;
    assert!(clean > count / 4 && clean < count * 9 / 10, "{clean} of {count} ended clean");
}
