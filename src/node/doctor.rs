//! Walks the chain from the ticket to the deletion of its secrets, and stops at the broken link.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::handoff::{Activity, Given};
use super::sight::{Depth, Sight};
use super::store::{Certificates, Removal, Seal};
use super::{Agent, Cause, Error, Fetcher, Phase, host};
use crate::azure::budget::Budget;
use crate::azure::{self, Kind, Network};
use crate::net::resolver;
use crate::net::retry::{Call, Side};
use crate::text::{count, printable, words};
use crate::{Exit, Failure, Ticket, files};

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
        /// A control plane has the certificates of its second envelope.
        Certificates = "certificates",
        /// cloud-init has applied all of the payload.
        Payload = "payload",
        /// The secrets are deleted, or kept on purpose.
        Secrets = "secrets",
        /// The stub was not given as Azure user data.
        CustomData = "custom-data",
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
    (link, Failure::new(Exit::Setup, message.into(), hint))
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
        let Some(path) = given else { return self.walk_machine(found).await };
        let ticket = files::read_ticket(path).map_err(at(Link::Ticket))?;
        let settings = self.settings(&ticket.node).map_err(at(Link::Ticket))?;
        let network = self.host.network(&settings).map_err(at(Link::Ticket))?;
        let fetcher = check_ticket(&network, &ticket, found)?;
        let why = "it is checked only for the machine's own ticket";
        found.add(Link::CloudInit, Verdict::Skipped, why);
        check_vault(&network, &fetcher, &ticket, found).await
    }

    async fn walk_machine(&self, found: &mut Diagnosis) -> Result<(), Break> {
        let mut sight = self.look(Depth::Whole).map_err(at(Link::Ticket))?;
        let status = self.describe(&sight);
        let has_payload = matches!(status.state, Phase::Retired | Phase::Incomplete)
            || sight.seen.evidence.given == Some(Given::Payload);
        // The payload may have removed the stub.
        let ticket = match sight.state.seal.as_ref().and_then(Seal::keyless_ticket) {
            Some(ticket) if has_payload => Some(ticket),
            _ => std::mem::replace(&mut sight.ticket, Ok(None)).map_err(at(Link::Ticket))?,
        };
        let ticket = ticket.ok_or_else(|| {
            let message = "there is no stub in the user data, and no /etc/bootseal/ticket";
            broken(Link::Ticket, message, "give the VM a stub as its custom data, or pass --ticket")
        })?;

        let (taken, applied) = match sight.guest.cloud_init() {
            Some(_) => ("cloud-init took the payload", "cloud-init has applied it"),
            None => ("the agent filled in Ignition's files", "it is on the disk"),
        };
        if has_payload {
            found.add(Link::Ticket, Verdict::Ok, describe(&ticket));
            found.add(Link::HandOff, Verdict::Ok, taken);
        } else {
            let settings = self.settings(&ticket.node).map_err(at(Link::Ticket))?;
            let network = self.network(&settings, sight.guest.store()).map_err(at(Link::Ticket))?;
            let fetcher = check_ticket(&network, &ticket, found)?;
            if sight.guest.cloud_init().is_some() {
                check_cloud_init(&sight, found)?;
            }
            check_hand_off(&sight, &ticket, found)?;
            check_vault(&network, &fetcher, &ticket, found).await?;
        }
        match status.certificates {
            Some(Certificates::Written) => {
                found.add(Link::Certificates, Verdict::Ok, "checked and written")
            }
            Some(Certificates::Awaited) => {
                let problem =
                    sight.problem.clone().unwrap_or_else(|| Error::NoCertificatesYet.problem());
                return Err((Link::Certificates, problem.failure));
            }
            Some(Certificates::Missed) => {
                let message = "the wait for them was cut short, so kubeadm has not run";
                let hint = "cloud-init does not try again; delete the Machine to get another";
                return Err((Link::Certificates, Failure::new(Exit::BadData, message, hint)));
            }
            None => {}
        }

        let link_of = |cause| match cause {
            Cause::UserData => Link::CustomData,
            _ if status.state == Phase::Retired => Link::Secrets,
            _ => Link::Payload,
        };
        // What the agent failed on before it had the payload was tried afresh above.
        let problem = status.problems.iter().find(|p| has_payload || p.cause == Cause::UserData);
        let failure = problem.map(|problem| (link_of(problem.cause), problem.failure.clone()));
        let failure = match status.state {
            _ if !has_payload => return failure.map_or(Ok(()), Err),
            Phase::Applying if failure.as_ref().is_none_or(|f| f.0 != Link::Payload) => {
                let hint = format!("wait, or see {}", sight.guest.logs(&sight.state));
                Some((Link::Payload, Failure::new(Exit::TryAgain, self.progress(&sight).0, hint)))
            }
            _ => failure,
        };
        let secrets = match sight.state.removal {
            Removal::Due => "the agent is about to delete them".into(),
            _ => sight.state.secrets.to_string(),
        };
        let links = [(Link::Payload, applied.into()), (Link::Secrets, secrets)];
        found.passed(&links, failure)
    }
}

fn describe(ticket: &Ticket) -> String {
    format!("{}, in {}", ticket.claim.mode(), ticket.vault)
}

fn check_ticket(
    network: &Network,
    ticket: &Ticket,
    found: &mut Diagnosis,
) -> Result<Fetcher, Break> {
    let fetcher = Fetcher::new(network, ticket).map_err(at(Link::Ticket))?;
    found.add(Link::Ticket, Verdict::Ok, describe(ticket));
    Ok(fetcher)
}

fn check_cloud_init(sight: &Sight, found: &mut Diagnosis) -> Result<(), Break> {
    let printed = host::run("cloud-init", &["--version"]).map_err(|error| {
        broken(Link::CloudInit, error.to_string(), "install cloud-init in the image")
    })?;
    let version = printed.rsplit(' ').next().unwrap_or_default();
    let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_CLOUD_INIT {
        let message = format!("version {version} is older than 22.4");
        return Err(broken(Link::CloudInit, message, "use an image with a newer cloud-init"));
    }
    if sight.seen.activity == Activity::Absent && sight.state.boots.is_empty() {
        return Err(at(Link::CloudInit)(Error::NoCloudInit));
    }
    found.add(Link::CloudInit, Verdict::Ok, format!("version {version}"));
    Ok(())
}

fn check_hand_off(sight: &Sight, ticket: &Ticket, found: &mut Diagnosis) -> Result<(), Break> {
    sight.guest.check(ticket).map_err(at(Link::HandOff))?;
    if let Some(refusal) = sight.seen.evidence.refusal.clone() {
        return Err(at(Link::HandOff)(Error::of_refusal(refusal)));
    }
    found.add(Link::HandOff, Verdict::Ok, "ready");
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

    let (payload, pin) = fetcher.fetch_within(&once).await.map_err(at(Link::Chunks))?;
    let chunks = pin.chunks;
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
            writeln!(f, "{verdict:<8} {link:<12} {}", printable(detail))?;
            remedy.iter().try_for_each(|remedy| writeln!(f, "remedy: {}", printable(remedy)))?;
        }
        Ok(())
    }
}
