//! Inspects payloads in child processes, so that none can stall or crash the controller.
//!
//! A request is one frame, the payload. Its answer is two: the [`Contents`] as JSON, and the
//! payload as it was judged. A frame is its length in four bytes, and then its bytes.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::libc::{SIGINT, SIGKILL, SIGTERM};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::alarm;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zeroize::Zeroizing;

use super::kubeadm::{lacks_ca_keys, strip};
use super::lock;
use super::note::{Note, Reason};
use super::turns::Turns;
use crate::Payload;
use crate::envelope::Digest;
use crate::format::fill::Fill;
use crate::format::leaves::PKI;
use crate::payload::{Format, inspect};

const CHILDREN: usize = 2;
const TIME_LIMIT_SECONDS: u32 = 10;
/// With two children, this leaves the controller its own share of the chart's 512 MiB.
const MEMORY_LIMIT: u64 = 160 << 20;
const REMEMBERED: usize = 4096;

/// What the rules ask about a payload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub format: String,
    pub problem: Option<String>,
    /// Problems that a payload is sealed with all the same.
    pub warnings: Vec<String>,
    pub ca_keys: usize,
    /// It is a control plane's, for an external CA. The rest describes it without its key files.
    pub needs_certificates: bool,
    /// For an Ignition config that can be sealed, what its ticket must pin.
    pub clear: Option<Digest>,
}

impl Contents {
    /// Also gives what would be sealed.
    pub fn of(payload: &[u8]) -> (Self, Option<Payload>) {
        let needs_certificates = lacks_ca_keys(payload);
        let stripped = needs_certificates.then(|| strip(payload)).flatten();
        let mut found = inspect(stripped.as_ref().map_or(payload, |text| text.as_bytes()));
        let warnings = found.tolerate().iter().map(ToString::to_string).collect();
        let problem = match needs_certificates && stripped.is_none() {
            true => Some(format!(
                "an external CA needs a cloud-config of the kubeadm provider that has its three key \
                 files in {PKI}, and this {} has not",
                found.format
            )),
            false => found.problem.as_ref().map(ToString::to_string),
        };
        let (format, ca_keys) = (found.format.to_string(), found.ca_keys());
        let judged = found.into_payload().ok();
        let clear = judged.as_ref().and_then(Fill::digest_of);
        (Self { format, problem, warnings, ca_keys, needs_certificates, clear }, judged)
    }
}

type Answer = (Contents, Zeroizing<Vec<u8>>);

pub struct Inspector {
    program: PathBuf,
    idle: Mutex<Vec<Child>>,
    free: Arc<Semaphore>,
    /// A namespace gets one child at a time, so that slow payloads delay only their neighbours.
    namespaces: Turns<String>,
    /// A payload comes by in admission, and again in each version of its Secret.
    /// With each is whether it was judged just as it is.
    recent: Mutex<HashMap<[u8; 32], (Contents, bool)>>,
}

impl Inspector {
    /// `program inspect` must call [`serve_inspections`].
    pub fn new(program: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            program,
            idle: Mutex::default(),
            free: Arc::new(Semaphore::new(CHILDREN)),
            namespaces: Turns::new(1),
            recent: Mutex::default(),
        })
    }

    pub async fn contents(
        self: &Arc<Self>,
        namespace: &str,
        payload: Zeroizing<Vec<u8>>,
    ) -> Result<Contents, Note> {
        let digest = Sha256::digest(&payload[..]).into();
        let remembered = || self.remembered(&digest).map(|(contents, _)| contents);
        if let Some(contents) = remembered() {
            return Ok(contents);
        }
        // The turn before this one may be the same payload's.
        let turn = self.namespaces.take(namespace.into(), 1).await;
        match remembered() {
            Some(contents) => Ok(contents),
            None => Ok(self.ask(turn, digest, payload).await?.0),
        }
    }

    /// The bytes that were judged: without a byte order mark, UTF-16 or CRLF, for an external CA
    /// without its key files, and for Ignition split in two.
    pub async fn prepare(
        self: &Arc<Self>,
        namespace: &str,
        payload: Zeroizing<Vec<u8>>,
    ) -> Result<Payload, Note> {
        let digest = Sha256::digest(&payload[..]).into();
        let answer = match self.remembered(&digest) {
            Some((contents, true)) => (contents, payload),
            _ => self.ask(self.namespaces.take(namespace.into(), 1).await, digest, payload).await?,
        };
        match answer {
            (Contents { problem: Some(why), .. }, _) => Err(Note::new(Reason::BadPayload, why)),
            (_, judged) => Payload::raw(&judged[..]).map_err(|e| Note::new(Reason::BadPayload, e)),
        }
    }

    fn remembered(&self, digest: &[u8; 32]) -> Option<(Contents, bool)> {
        lock(&self.recent).get(digest).cloned()
    }

    /// Once a child has the payload, the work ends and is remembered even if the caller has gone.
    async fn ask(
        self: &Arc<Self>,
        turn: OwnedSemaphorePermit,
        digest: [u8; 32],
        payload: Zeroizing<Vec<u8>>,
    ) -> Result<Answer, Note> {
        let free = Arc::clone(&self.free).acquire_owned().await;
        let this = Arc::clone(self);
        let asked = tokio::task::spawn_blocking(move || {
            let _held = (turn, free);
            let answer = this.exchange(&payload)?;
            let mut recent = lock(&this.recent);
            if recent.len() >= REMEMBERED {
                recent.clear();
            }
            recent.insert(digest, (answer.0.clone(), answer.1 == payload));
            Ok(answer)
        });
        asked.await.unwrap_or_else(|error| Err(io::Error::other(error))).map_err(|error| {
            Note::new(Reason::InspectorFailed, format!("the inspector failed: {error}"))
        })
    }

    fn exchange(&self, payload: &[u8]) -> io::Result<Answer> {
        let idle = lock(&self.idle).pop();
        let alive =
            idle.and_then(|mut child| matches!(child.try_wait(), Ok(None)).then_some(child));
        let mut child = alive.map_or_else(|| self.start(), Ok)?;
        let mut talk = || {
            write_frame(child.stdin.as_mut()?, payload).ok()?;
            let output = child.stdout.as_mut()?;
            let contents = serde_json::from_slice(&read_frame(output).ok()?).ok()?;
            Some((contents, read_frame(output).ok()?))
        };
        if let Some(answer) = talk() {
            lock(&self.idle).push(child);
            return Ok(answer);
        }
        child.kill()?;
        // Someone else's signal says nothing about the payload, so the caller tries again.
        if matches!(child.wait()?.signal(), Some(SIGKILL | SIGTERM | SIGINT)) {
            return Err(io::Error::other("it was killed"));
        }
        let problem = Some(format!(
            "inspecting it failed, or took over {TIME_LIMIT_SECONDS} s or {} MiB; make it smaller",
            MEMORY_LIMIT >> 20
        ));
        let format = Format::Unknown.to_string();
        let needs_certificates = lacks_ca_keys(payload);
        Ok((
            Contents {
                format,
                problem,
                warnings: Vec::new(),
                ca_keys: 0,
                needs_certificates,
                clear: None,
            },
            Zeroizing::default(),
        ))
    }

    /// It gets no credentials, and what it says in a panic may quote the payload.
    fn start(&self) -> io::Result<Child> {
        let mut command = Command::new(&self.program);
        command.arg("inspect").env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    }
}

/// The child's side. It ends when its input does, and dies of a payload that is over a limit.
pub fn serve_inspections() -> io::Result<()> {
    setrlimit(Resource::RLIMIT_DATA, MEMORY_LIMIT, MEMORY_LIMIT)?;
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    while let Ok(payload) = read_frame(&mut input) {
        alarm::set(TIME_LIMIT_SECONDS);
        let (contents, judged) = Contents::of(&payload);
        alarm::cancel();
        write_frame(&mut output, &serde_json::to_vec(&contents)?)?;
        write_frame(&mut output, judged.as_ref().map_or(&[], Payload::expose))?;
    }
    Ok(())
}

fn write_frame(to: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&(bytes.len() as u32).to_le_bytes())?;
    to.write_all(bytes)?;
    to.flush()
}

fn read_frame(from: &mut impl Read) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut bytes = Zeroizing::new(vec![0; u32::from_le_bytes(length) as usize]);
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}
