//! Runs the real programs against an emulator on loopback, in a scratch folder.

use std::path::PathBuf;
use std::process::Stdio;

use bootseal::emulator::{Config, Emulator};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub const PAYLOAD: &str = "#cloud-config\nruncmd: [echo canary-in-the-payload]\n";

pub struct Desk {
    pub azure: Emulator,
    pub folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Self {
        let mut config = Config::default();
        (config.transition_ms, config.role_delay_ms, config.throttling) = (0, 0, false);
        let desk =
            Self { azure: Emulator::start(config).unwrap(), folder: tempfile::tempdir().unwrap() };
        desk.write("ca.pem", desk.azure.ca_pem());
        desk.write("payload", PAYLOAD);
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        std::fs::read(self.path(name)).ok()
    }

    /// A command line such as `bootseal list`. Its environment has nothing but the emulator's
    /// variables, and no PATH on which an `az` could be found.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(match words.next() {
            Some("bootseal") => env!("CARGO_BIN_EXE_bootseal"),
            _ => env!("CARGO_BIN_EXE_bootseal-agent"),
        });
        command.args(words).current_dir(&self.folder).env_clear().kill_on_drop(true);
        command.envs(self.azure.variables(&self.path("ca.pem"))).env("PATH", self.folder.path());
        command.env("SSL_CERT_FILE", "/dev/null");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub async fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line), b"").await
    }

    pub async fn wait_for_a_stalled_request(&self) {
        let stalled = || {
            let requests = self.azure.snapshot().requests;
            requests.iter().any(|request| request.status.is_none())
        };
        for _ in 0..3000 {
            if stalled() {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        panic!("no request came");
    }

    /// Returns standard output.
    pub async fn ok(&self, line: &str) -> String {
        self.run(line).await.ok()
    }
}

pub async fn run(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    ran(child).await
}

pub async fn ran(child: tokio::process::Child) -> Ran {
    let done = child.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: done.status.code().unwrap_or(-1), out: text(&done.stdout), err: text(&done.stderr) }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    /// Checks the exit code, and that the message has the cause and a next step.
    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        let has_next_step = self.err.contains("\nhint: ") || self.code == 2;
        let said = self.err.contains("error: ") && self.err.contains(cause) && has_next_step;
        assert!(self.code == code && said, "expected {code} and {cause:?}, got {self:?}");
    }
}

pub fn json(text: &str) -> serde_json::Value {
    text.parse().unwrap()
}

pub fn signal(child: &tokio::process::Child, name: &str) {
    let script = format!("kill -s {name} {}", child.id().unwrap());
    assert!(
        std::process::Command::new("/bin/sh").args(["-c", &script]).status().unwrap().success()
    );
}
