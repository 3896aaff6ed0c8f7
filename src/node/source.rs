//! Where a machine's ticket comes from.

use std::path::{Path, PathBuf};

use super::{Error, paths};
use crate::Stub;
use crate::files::{self, read_ticket};
use crate::guest::cloud_init::stub::BOOTHOOK;
use crate::ticket::Ticket;

const ADOPTER: &str = include_str!("../../cloud-init/adopt.py");

/// cloud-init writes the boothook out, however the stub was wrapped or compressed.
fn boothook() -> PathBuf {
    paths::instance("boothooks").join(BOOTHOOK)
}

fn first_of(candidates: &[PathBuf]) -> Result<Option<Ticket>, Error> {
    for path in candidates {
        if path.try_exists().map_err(files::failed("read", path))? {
            return Ok(Some(read_ticket(path)?));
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
