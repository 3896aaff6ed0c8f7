//! cloud-init's stub: MIME whose parts, from `cloud-init/`, fetch the payload and splice it in.

use zeroize::Zeroizing;

use crate::format::report;
use crate::format::ticket::Ticket;
use crate::guest::stub::without_comments;

/// The file name of the part that holds the ticket.
pub const BOOTHOOK: &str = "bootseal-boothook";

const PREAMBLE: &str =
    "Content-Type: multipart/mixed; boundary=\"bootseal-stub\"\nMIME-Version: 1.0\n";

pub fn write(ticket: &Ticket) -> Zeroizing<String> {
    // The ticket's alphabet has no quote, space or line end, so it cannot leave its line.
    let boothook = Zeroizing::new(
        include_str!("../../../cloud-init/boothook.sh").replace("@TICKET@", &ticket.expose()),
    );
    let boothook = Zeroizing::new(format!("#cloud-boothook\n{}", *boothook));
    let report =
        report::start(Some(&ticket.claim.name), ticket.claim.pin.map(|pin| pin.generation));
    let guard = include_str!("../../../cloud-init/guard.yaml").replace("@REPORT@", &report);
    let download = ticket.node.agent.as_ref().map(|_| {
        ("part-handler", "bootseal-download", include_str!("../../../cloud-init/download.py"))
    });
    let parts = download.into_iter().chain([
        ("part-handler", "bootseal-glue", include_str!("../../../cloud-init/glue.py")),
        ("cloud-boothook", BOOTHOOK, boothook.as_str()),
        ("cloud-config", "bootseal-guard", guard.as_str()),
    ]);

    let mut stub = Zeroizing::new(String::from(PREAMBLE));
    for (kind, filename, body) in parts {
        stub.push_str(&format!(
            "\n--bootseal-stub\nContent-Type: text/{kind}\n\
                 Content-Disposition: attachment; filename=\"{filename}\"\n\n"
        ));
        stub.extend(without_comments(body));
    }
    stub.push_str("\n--bootseal-stub--\n");
    stub
}

pub fn recognise(data: &[u8]) -> bool {
    crate::text::decode(data).lines().next() == PREAMBLE.lines().next()
        && Ticket::find(data).is_ok()
}
