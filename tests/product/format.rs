//! The stored formats: frozen vectors, and the round trip.

use base64::prelude::*;
use bootseal::envelope::{
    self, Claim, Error, Key, MAX_CHUNKS, Mode, Name, Prefix, SECRET_CHARACTERS,
};
use bootseal::payload::MAX_PAYLOAD;
use bootseal::{Payload, Stub, Ticket, ticket};
use serde::Deserialize;

use crate::support::{Cloud, noise, options, raw};

#[derive(Deserialize)]
struct Vector {
    name: String,
    expect: String,
    ticket: String,
    chunks: Vec<String>,
    payload: Option<String>,
}

fn outcome(vector: &Vector) -> Result<Payload, String> {
    let ticket = Ticket::find(vector.ticket.as_bytes()).map_err(|error| match error {
        ticket::Error::UnknownVersion(version) => format!("unknown ticket version {version}"),
        ticket::Error::UnknownRequirement(name) => format!("unknown requirement {name}"),
        ticket::Error::Damaged(_) => "damaged ticket".into(),
        other => other.to_string(),
    })?;
    envelope::open(&ticket.claim, &vector.chunks).map_err(|error| match error {
        Error::Missing(index) => format!("missing {index}"),
        Error::Changed(index) => format!("changed {index}"),
        Error::UnknownVersion(version) => format!("unknown envelope version {version}"),
        other => format!("{other:?}").split('(').next().unwrap().to_lowercase(),
    })
}

#[test]
fn every_frozen_vector_has_its_outcome() {
    let vectors: Vec<Vector> =
        serde_json::from_str(include_str!("../vectors/envelopes-1.json")).unwrap();
    assert_eq!(vectors.len(), 34);
    for vector in vectors {
        let expected = vector.payload.clone().ok_or(vector.expect.clone());
        let found = outcome(&vector).map(|payload| BASE64_STANDARD.encode(payload.expose()));
        assert_eq!(found, expected, "{}", vector.name);
    }
}

#[test]
fn a_frozen_stub_opens_whole() {
    let frozen = include_str!("../vectors/stub-1.txt");
    assert!(Stub::recognise(frozen.as_bytes()));
    let ticket = Ticket::find(frozen.as_bytes()).unwrap();
    assert_eq!(ticket.node.boot_deadline.unwrap().as_secs(), 90);
    assert!(ticket.node.keep && ticket.node.roots.is_some() && ticket.node.agent.is_some());
    assert!(frozen.lines().any(|line| line == *ticket.expose()), "every field survives");
}

fn sealed(bytes: &[u8], mode: Mode) -> Result<(Claim, Vec<String>), Error> {
    let (name, key) = (Name::random(&Prefix::default()), Key::random());
    let envelope = envelope::seal(&raw(bytes), &name, &key, mode)?;
    assert!(
        envelope
            .chunks
            .iter()
            .all(|c| !c.is_empty() && c.len() <= SECRET_CHARACTERS && c.is_ascii())
    );
    Ok((Claim::new(name, key, (mode == Mode::OneMachine).then_some(envelope.pin)), envelope.chunks))
}

/// Returns the number of chunks.
fn round_trip(bytes: &[u8], mode: Mode) -> usize {
    let (claim, chunks) = sealed(bytes, mode).unwrap();
    assert!(
        envelope::open(&claim, &chunks).unwrap().expose() == bytes,
        "{} bytes, {mode}",
        bytes.len()
    );
    chunks.len()
}

#[test]
fn seeded_payloads_round_trip() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(..1 << (seed % 18 + 1));
        let alphabet = random.u8(1..);
        let bytes: Vec<u8> = noise(seed, size).into_iter().map(|byte| byte % alphabet).collect();
        round_trip(&bytes, if random.bool() { Mode::Shared } else { Mode::OneMachine });
    }
    for size in [0, 20, 1 << 20] {
        round_trip(&noise(0, size), Mode::OneMachine);
    }
}

#[test]
fn every_size_around_a_chunk_boundary_round_trips() {
    for (mode, full) in
        [(Mode::OneMachine, 1), (Mode::OneMachine, 2), (Mode::Shared, 1), (Mode::Shared, 2)]
    {
        let sizes = full * 19_200 - 260..full * 19_200;
        let mut counts: Vec<_> =
            sizes.map(|size| round_trip(&noise(size as u64, size), mode)).collect();
        counts.dedup();
        let before = full + usize::from(mode == Mode::Shared);
        assert_eq!(counts, [before, before + 1], "the sizes must cross the boundary");
    }
}

#[test]
fn the_limits_hold_exactly() {
    assert!(round_trip(&vec![b'a'; MAX_PAYLOAD], Mode::OneMachine) < 5);
    assert!(Payload::raw(vec![0; MAX_PAYLOAD + 1]).is_err());
    assert_eq!(round_trip(&noise(1, 4_895_000), Mode::OneMachine), MAX_CHUNKS);
    assert!(matches!(sealed(&noise(1, 4_910_000), Mode::OneMachine), Err(Error::TooManyChunks(_))));
}

#[test]
fn no_changed_character_of_any_chunk_opens() {
    for mode in [Mode::OneMachine, Mode::Shared] {
        let (claim, chunks) = sealed(&noise(2, 19_300), mode).unwrap();
        for (index, chunk) in chunks.iter().enumerate() {
            let near_an_end =
                |at: &usize| *at < 300 || chunk.len() - at < 8 || at.is_multiple_of(499);
            for at in (0..chunk.len()).filter(near_an_end) {
                let mut changed = chunks.clone();
                changed[index]
                    .replace_range(at..=at, if &chunk[at..=at] == "A" { "B" } else { "A" });
                assert!(envelope::open(&claim, &changed).is_err(), "{mode}: chunk {index} at {at}");
            }
        }
    }
}

#[test]
fn a_shared_head_holds_no_ciphertext() {
    let (_, small) = sealed(b"x", Mode::Shared).unwrap();
    let (_, large) = sealed(&noise(3, 19_000), Mode::Shared).unwrap();
    assert_eq!((small.len(), large.len(), small[0].len()), (2, 2, large[0].len()));
}

#[tokio::test(start_paused = true)]
async fn a_usual_payload_is_one_secret_and_a_small_ascii_stub() {
    let cloud = Cloud::new();
    let mut options = options(Mode::OneMachine);
    options.identities = vec![bootseal::emulator::resource_id("node")];
    let sealed = cloud.publisher.seal(&raw(noise(4, 15_500)), &options).await.unwrap();
    assert_eq!((sealed.chunks, cloud.secrets().len()), (1, 1));
    assert!(sealed.stub.expose().is_ascii() && sealed.stub.expose().len() < 4000);
}
