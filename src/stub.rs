//! The small custom data that replaces the payload, with the ticket inside.
//!
//! `docs/format.md` is the specification, and `cloud-init/` has the parts.

use zeroize::Zeroizing;

use crate::ticket::Ticket;
use crate::{Exit, Explain};

/// The most custom data that Azure accepts, in bytes.
pub const MAX_STUB: usize = 65_535;
/// The file name of the part that holds the ticket.
pub(crate) const BOOTHOOK: &str = "bootseal-boothook";

const PREAMBLE: &str =
    "Content-Type: multipart/mixed; boundary=\"bootseal-stub\"\nMIME-Version: 1.0\n";

/// Custom data for a VM. It holds the key, so it is wiped on drop and has no `Debug`.
#[derive(Clone)]
pub struct Stub(Zeroizing<String>);

impl Stub {
    /// Wraps a ticket in the parts that make cloud-init fetch its payload.
    pub fn new(ticket: &Ticket) -> Result<Self, TooLarge> {
        // The ticket's alphabet has no quote, space or line end, so it cannot leave its line.
        let boothook = Zeroizing::new(
            include_str!("../cloud-init/boothook.sh").replace("@TICKET@", &ticket.expose()),
        );
        let boothook = Zeroizing::new(format!("#cloud-boothook\n{}", *boothook));
        let download = ticket.node.agent.as_ref().map(|_| {
            ("part-handler", "bootseal-download", include_str!("../cloud-init/download.py"))
        });
        let parts = download.into_iter().chain([
            ("cloud-boothook", BOOTHOOK, boothook.as_str()),
            ("part-handler", "bootseal-glue", include_str!("../cloud-init/glue.py")),
            ("cloud-config", "bootseal-guard", include_str!("../cloud-init/guard.yaml")),
        ]);

        let mut stub = Zeroizing::new(String::from(PREAMBLE));
        for (kind, filename, body) in parts {
            stub.push_str(&format!(
                "\n--bootseal-stub\nContent-Type: text/{kind}\n\
                 Content-Disposition: attachment; filename=\"{filename}\"\n\n"
            ));
            stub.push_str(body);
        }
        stub.push_str("\n--bootseal-stub--\n");
        if stub.len() > MAX_STUB { Err(TooLarge(stub.len())) } else { Ok(Self(stub)) }
    }

    /// The stub's ASCII text, to be given to Azure as custom data. It contains the key.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether `data` is a stub, and not a payload that only mentions one.
    pub fn recognise(data: &[u8]) -> bool {
        crate::text::decode(data).lines().next() == PREAMBLE.lines().next()
            && Ticket::find(data).is_ok()
    }
}

/// The stub would not fit in custom data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stub would have {0} bytes, and Azure takes at most 65,535 as custom data")]
pub struct TooLarge(usize);

impl Explain for TooLarge {
    fn exit(&self) -> Exit {
        Exit::BadData
    }

    fn hint(&self) -> Option<String> {
        Some("give the machine only the trust roots that it needs, not a whole bundle".into())
    }
}
