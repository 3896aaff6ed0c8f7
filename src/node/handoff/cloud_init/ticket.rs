//! Where a machine's ticket comes from.

use std::path::PathBuf;

use super::{CACHE, CLOUD, CloudInit};
use crate::files::{self, failed, read_ticket};
use crate::guest::cloud_init::stub::BOOTHOOK;
use crate::node::store::CONFIG;
use crate::node::{Error, disk};
use crate::{Stub, Ticket};

const ADOPTER: &str = include_str!("../../../../cloud-init/adopt.py");

impl CloudInit {
    /// The boothook is written out however the stub was wrapped or compressed. The copy in memory
    /// outlasts a full disk, and a payload that removes cloud-init's folders.
    fn stub_files(&self) -> [PathBuf; 2] {
        [self.root.memory("ticket"), self.instance("boothooks").join(BOOTHOOK)]
    }

    fn has_stub(&self) -> bool {
        self.stub_files().iter().any(|file| file.exists())
    }

    /// A ticket that was given by hand or by the image, and has since been fetched.
    pub(super) fn replacement(&self) -> PathBuf {
        self.store.path("stub")
    }

    /// The machine's own ticket, if it has one.
    pub fn ticket(&self) -> Result<Option<Ticket>, Error> {
        let [passed, boothook] = self.stub_files();
        for path in [self.replacement(), passed, boothook, self.root.at(CONFIG).join("ticket")] {
            if path.try_exists().map_err(failed("read", &path))? {
                return Ok(Some(read_ticket(&path)?));
            }
        }
        Ok(None)
    }

    /// Keeps what the boothook passed. Of several stubs the first counts, and the hand-off refuses.
    pub fn remember(&self, stub: &[u8]) -> Result<(), Error> {
        let path = self.root.memory("ticket");
        if !path.exists() {
            files::write(&path, stub)?;
            // A full disk cuts this short at its next writing, and a restart cannot do without it.
            let cache = disk::read(&self.instance(CACHE))?.unwrap_or_default();
            files::write(&self.root.memory(CACHE), cache)?;
        }
        Ok(())
    }

    /// Refuses a machine without a stub on which something else has already run.
    pub fn check_adoptable(&self) -> Result<(), Error> {
        let sources = [
            ("user-data.txt", "other user data"),
            ("vendor-data.txt", "vendor data"),
            ("vendor-data2.txt", "vendor data"),
        ];
        for (file, what) in sources.into_iter().filter(|_| !self.has_stub()) {
            if !matches!(disk::text(&self.instance(file))?.as_str(), "" | "#cloud-config") {
                return Err(Error::WouldRunTwice(what));
            }
        }
        Ok(())
    }

    /// Makes `ticket` this machine's, for this boot's restart and for later boots.
    pub(super) fn adopt(&self, ticket: &Ticket, is_replacement: bool) -> Result<(), Error> {
        if is_replacement || !self.has_stub() {
            files::write(&self.replacement(), Stub::new(ticket)?.expose())?;
        }
        if self.has_stub() { Ok(()) } else { self.install_adopter() }
    }

    pub(super) fn adopter(&self) -> PathBuf {
        self.root.at(CLOUD).join("handlers/bootseal_adopt.py")
    }

    pub(super) fn install_adopter(&self) -> Result<(), Error> {
        disk::make_folder(&self.root.at(CLOUD).join("handlers"))?;
        Ok(files::write(&self.adopter(), ADOPTER)?)
    }
}
