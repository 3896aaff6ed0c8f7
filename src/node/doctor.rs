//! Walks the chain from the ticket to the last chunk, and stops at the broken link.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::state::Failure;
use super::{Agent, Error, Fetcher, is_retired, paths, source, system};
use crate::azure::budget::Budget;
use crate::azure::{self, Kind, Network};
use crate::net::resolver;
use crate::net::retry::Call;
use crate::settings::Side;
use crate::text::{count, printable, words};
use crate::{Exit, Ticket};

/// The oldest version that the hand-off is tested on.
const OLDEST_CLOUD_INIT: (u32, u32) = (22, 4);

words! {
    /// One link of the chain, in order.
    pub enum Link {
        /// There is a ticket that this agent can read.
        Ticket = "ticket",
        /// cloud-init is installed and enabled.
        CloudInit = "cloud-init",
        /// The payload can be handed to it.
        HandOff = "hand-off",
        /// The metadata service answers.
        Metadata = "metadata",
        /// It gives a token for one of the ticket's identities.
        Identity = "identity",
        /// The vault's name resolves.
        Dns = "dns",
        /// The vault can be reached, and is trusted.
        Tls = "tls",
        /// The identity may read.
        Rights = "rights",
        /// Every chunk is there and whole, and the envelope opens.
        Chunks = "chunks",
    }
}

words! {
    /// What was found at a link.
    pub enum Verdict {
        /// It holds.
        Ok = "ok",
        /// It does not apply here.
        Skipped = "skipped",
        /// It is broken.
        Broken = "broken",
    }
}

/// The finding at one link.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// Which link.
    pub link: Link,
    /// Whether it holds.
    pub verdict: Verdict,
    /// What was seen.
    pub detail: String,
    /// For a broken link, what to do.
    pub remedy: Option<String>,
}

/// The links up to the first broken one. It holds no secret.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// In the order of the chain.
    pub checks: Vec<Check>,
    /// The exit code that the broken link would cause; 0 if there is none.
    pub exit: u8,
}

type Break = (Link, Failure);

fn at<E: Into<Error>>(link: Link) -> impl FnOnce(E) -> Break {
    move |error| (link, Failure::of(&error.into()))
}

fn broken(link: Link, message: impl Into<String>, hint: &str) -> Break {
    (link, Failure { message: message.into(), hint: Some(hint.into()), exit: Exit::Setup as u8 })
}

impl Diagnosis {
    fn add(&mut self, link: Link, verdict: Verdict, detail: impl Into<String>) {
        self.checks.push(Check { link, verdict, detail: detail.into(), remedy: None });
    }

    /// One request passes several links, so a failure at one shows that those before it hold.
    fn passed(&mut self, links: &[(Link, String)], failure: Option<Break>) -> Result<(), Break> {
        let held =
            links.iter().take_while(|(link, _)| failure.as_ref().is_none_or(|f| *link < f.0));
        held.for_each(|(link, detail)| self.add(*link, Verdict::Ok, detail));
        failure.map_or(Ok(()), Err)
    }
}

impl Agent {
    /// Tries each link once, and changes nothing. `given` takes the place of the machine's ticket.
    pub async fn doctor(&self, given: Option<&Path>) -> Diagnosis {
        let mut found = Diagnosis::default();
        if let Err((link, failure)) = self.walk(given, &mut found).await {
            found.exit = failure.exit;
            found.checks.push(Check {
                link,
                verdict: Verdict::Broken,
                detail: failure.message,
                remedy: failure.hint,
            });
        }
        found
    }

    async fn walk(&self, given: Option<&Path>, found: &mut Diagnosis) -> Result<(), Break> {
        let ticket = given.map_or_else(source::current, |path| Ok(Some(super::read_ticket(path)?)));
        let ticket = ticket.map_err(at(Link::Ticket))?.ok_or_else(|| {
            let hint = "give the VM a stub as its custom data, or pass --ticket";
            broken(
                Link::Ticket,
                "there is no stub in the user data, and no /etc/bootseal/ticket",
                hint,
            )
        })?;
        let (_, network) = self.setup(&ticket).map_err(at(Link::Ticket))?;
        let fetcher = Fetcher::new(&network, &ticket).map_err(at(Link::Ticket))?;
        found.add(
            Link::Ticket,
            Verdict::Ok,
            format!("{}, in {}", ticket.claim.mode(), ticket.vault),
        );

        if given.is_some() {
            found.add(
                Link::CloudInit,
                Verdict::Skipped,
                "it is checked only for the machine's own ticket",
            );
        } else {
            check_cloud_init(found)?;
        }
        if given.is_none() && is_retired() {
            found.add(
                Link::Chunks,
                Verdict::Skipped,
                "the machine has retired, and needs no vault",
            );
            return Ok(());
        }
        check_vault(&network, &fetcher, &ticket, found).await
    }
}

fn check_cloud_init(found: &mut Diagnosis) -> Result<(), Break> {
    let version = system::cloud_init_version().map_err(|error| {
        broken(Link::CloudInit, error.to_string(), "install cloud-init in the image")
    })?;
    let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_CLOUD_INIT {
        let message = format!("version {version} is older than 22.4");
        return Err(broken(Link::CloudInit, message, "use an image with a newer cloud-init"));
    }
    let state = system::cloud_init().map_err(at(Link::CloudInit))?;
    if state == super::step::CloudInit::Absent && !paths::state("residue").exists() {
        return Err(at(Link::CloudInit)(Error::NoCloudInit));
    }
    found.add(Link::CloudInit, Verdict::Ok, format!("version {version}"));

    source::check_adoptable().map_err(at(Link::HandOff))?;
    let taken = paths::memory("taken").exists() || is_retired();
    let cause = paths::read_if_there(&paths::memory("cause")).map_err(at(Link::HandOff))?;
    if let Some(cause) = cause.filter(|_| super::memory::holds_payload() && !taken) {
        let cause = String::from_utf8_lossy(&cause).into_owned();
        return Err(broken(Link::HandOff, cause, "mend that, and run `bootseal-agent run`"));
    }
    found.add(
        Link::HandOff,
        Verdict::Ok,
        if taken { "cloud-init took the payload" } else { "ready" },
    );
    Ok(())
}

async fn check_vault(
    network: &Network,
    fetcher: &Fetcher,
    ticket: &Ticket,
    found: &mut Diagnosis,
) -> Result<(), Break> {
    let once = Budget::new(Side::Node, Duration::ZERO);
    let head = fetcher.vault.get(ticket.claim.name.as_str(), None, Call::Read, &once).await;
    let failure = head.err().map(|error| (link_of(&error), Failure::of(&error)));

    let host = ticket.vault.host();
    let before_dns = failure.as_ref().is_some_and(|(link, _)| *link <= Link::Dns);
    let dns = match network.resolves_names() && !before_dns {
        true => resolver::look_up(host).await.ok().and_then(|all| all.into_iter().next()),
        false => None,
    };
    let identities: Vec<_> = ticket.identities.iter().map(ToString::to_string).collect();
    let links = [
        (Link::Metadata, "it answers".into()),
        (Link::Identity, format!("got a token for {}", identities.join(" or "))),
        (
            Link::Dns,
            dns.map_or("left to the proxy".into(), |address| format!("{host} is {}", address.ip())),
        ),
        (Link::Tls, "the vault's certificate is trusted".into()),
        (Link::Rights, "it may get; delete and purge cannot be tried without a change".into()),
    ];
    found.passed(&links, failure)?;

    let (payload, head) =
        fetcher.vault.read(&ticket.claim, &once).await.map_err(at(Link::Chunks))?;
    let chunks = crate::envelope::Head::parse(&head.value).map_or(0, |head| head.pin().chunks);
    let detail =
        format!("{} verified; the payload has {} bytes", count(chunks, "chunk"), payload.len());
    found.add(Link::Chunks, Verdict::Ok, detail);
    Ok(())
}

fn link_of(error: &azure::Error) -> Link {
    match error.kind() {
        Kind::IdentityNotFound => Link::Identity,
        _ if error.is_of_login() => Link::Metadata,
        Kind::Dns => Link::Dns,
        Kind::TokenRefused | Kind::WrongTenant | Kind::NoRole | Kind::NoAccessPolicy => {
            Link::Rights
        }
        Kind::Firewall
        | Kind::PrivateOnly
        | Kind::Forbidden
        | Kind::Throttled
        | Kind::Unavailable => Link::Rights,
        _ if error.is_gone() || error.kind() == Kind::Disabled => Link::Chunks,
        _ => Link::Tls,
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { link, verdict, detail, remedy } in &self.checks {
            writeln!(f, "{verdict:<8} {link:<11} {}", printable(detail))?;
            remedy.iter().try_for_each(|remedy| writeln!(f, "remedy: {}", printable(remedy)))?;
        }
        Ok(())
    }
}
