//! A stub's file, which is opened before the upload and written after it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Error, Sealed};
use crate::Failure;
use crate::files::Pending;

/// Where a stub goes. The file appears whole or not at all, readable by its owner alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StubFile {
    /// Its path.
    pub path: PathBuf,
    /// Whether the stub is written in base64.
    pub base64: bool,
    /// Whether a file that exists is replaced. It may hold the only key of a seal.
    pub replace: bool,
}

impl StubFile {
    /// A new file, with the stub as it is.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), base64: false, replace: false }
    }

    /// Shows that the file can be written, and gives what writes it, for
    /// [`seal_then`](super::Publisher::seal_then) or [`rekey`](super::Publisher::rekey).
    pub fn open(&self) -> Result<impl FnOnce(&Sealed) -> Result<(), Failure> + use<>, Error> {
        let (file, base64) = (Pending::open(&self.path, self.replace), self.base64);
        let file = file.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::File(Failure {
                hint: Some(
                    "it may hold the only key of a seal; choose another name, or pass --force"
                        .into(),
                ),
                ..error.into()
            }),
            _ => Error::File(error.into()),
        })?;
        Ok(move |sealed: &Sealed| Ok(file.finish(sealed.stub.expose_as(base64).as_bytes())?))
    }
}
