//! Where a machine's ticket comes from.

use std::path::{Path, PathBuf};

use super::{Error, paths};
use crate::files;
use crate::stub::{BOOTHOOK, Stub};
use crate::ticket::{self, Ticket};

const ADOPTER: &str = include_str!("../../cloud-init/adopt.py");

/// Reads a ticket or a whole stub from a file, or from standard input for `-`.
pub fn read_ticket(path: &Path) -> Result<Ticket, Error> {
    let origin =
        if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
    Ticket::find(&files::read_up_to(path, ticket::MAX_FILE)?)
        .map_err(|source| Error::Ticket { origin, source })
}

/// cloud-init writes the boothook out, however the stub was wrapped or compressed.
fn boothook() -> PathBuf {
    paths::instance("boothooks").join(BOOTHOOK)
}

fn first_of(candidates: &[PathBuf]) -> Result<Option<Ticket>, Error> {
    for path in candidates {
        if path.try_exists().map_err(files::failed("read", path))? {
            return read_ticket(path).map(Some);
        }
    }
    Ok(None)
}

/// A ticket that was given by hand or by the image, and has since been handed over.
pub fn replacement() -> Result<Option<Ticket>, Error> {
    first_of(&[paths::state("stub")])
}

/// The ticket of this machine, if it has one.
pub fn current() -> Result<Option<Ticket>, Error> {
    first_of(&[paths::state("stub"), boothook(), Path::new(paths::CONFIG).join("ticket")])
}

/// Refuses a machine without a stub on which something else has already run.
pub fn check_adoptable() -> Result<(), Error> {
    if boothook().exists() {
        return Ok(());
    }
    for (file, what) in [
        ("user-data.txt", "other user data"),
        ("vendor-data.txt", "vendor data"),
        ("vendor-data2.txt", "vendor data"),
    ] {
        let data = paths::read_if_there(&paths::instance(file))?.unwrap_or_default();
        if !matches!(data.trim_ascii(), b"" | b"#cloud-config") {
            return Err(Error::WouldRunTwice(what));
        }
    }
    Ok(())
}

/// Makes `ticket` this machine's, for this boot's restart and for later boots.
pub fn adopt(ticket: &Ticket) -> Result<(), Error> {
    let has_stub = boothook().exists();
    if has_stub
        && current().is_ok_and(|known| known.is_some_and(|known| known.expose() == ticket.expose()))
    {
        return Ok(());
    }
    files::write(&paths::state("stub"), Stub::new(ticket)?.expose())?;
    if !has_stub {
        let handlers = Path::new(paths::CLOUD).join("handlers");
        paths::make_folder(&handlers)?;
        files::write(&handlers.join("bootseal_adopt.py"), ADOPTER)?;
    }
    Ok(())
}
