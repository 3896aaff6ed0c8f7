//! Reading and writing the files that hold secrets.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::text::printable;
use crate::ticket::{self, Ticket};
use crate::{Exit, Explain};

/// A file operation that failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {source}", printable(&.path.display().to_string()))]
pub struct Error {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

impl Error {
    /// What the operating system said.
    pub fn kind(&self) -> io::ErrorKind {
        self.source.kind()
    }
}

impl Explain for Error {
    fn exit(&self) -> Exit {
        Exit::System
    }

    fn hint(&self) -> Option<String> {
        Some(String::from(match self.kind() {
            io::ErrorKind::PermissionDenied => "run it as a user who may, such as root",
            io::ErrorKind::NotFound => "check the path",
            io::ErrorKind::StorageFull => "free some space, and run it again",
            io::ErrorKind::IsADirectory => "name a file, not a folder",
            _ => return None,
        }))
    }
}

/// Names the action and the path in an I/O error.
pub fn failed<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Error {
    let path = path.to_owned();
    move |source| Error { action, path, source: source.into() }
}

/// Reads a file, or standard input for `-`. It stops one byte past `limit`, so that whoever
/// parses the bytes can refuse them by name, and at once.
pub fn read_up_to(path: &Path, limit: usize) -> Result<Zeroizing<Vec<u8>>, Error> {
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin().lock())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Zeroizing::new(Vec::new());
        source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        Ok::<_, io::Error>(bytes)
    };
    read().map_err(failed("read", path))
}

/// How a message names an input file.
pub fn shown(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        printable(&path.to_string_lossy())
    }
}

/// Why a file does not give a ticket.
#[derive(Debug, thiserror::Error)]
pub enum NoTicket {
    /// It cannot be read.
    #[error(transparent)]
    Unreadable(#[from] Error),
    /// It holds none that can be used.
    #[error("{}: {source}", shown(.path))]
    Unusable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        source: ticket::Error,
    },
}

impl NoTicket {
    fn cause(&self) -> &dyn Explain {
        match self {
            Self::Unreadable(error) => error,
            Self::Unusable { source, .. } => source,
        }
    }
}

impl Explain for NoTicket {
    fn exit(&self) -> Exit {
        self.cause().exit()
    }

    fn hint(&self) -> Option<String> {
        self.cause().hint()
    }
}

/// Reads a ticket or a whole stub from a file, or from standard input for `-`.
pub fn read_ticket(path: &Path) -> Result<Ticket, NoTicket> {
    Ticket::find(&read_up_to(path, ticket::MAX_FILE)?)
        .map_err(|source| NoTicket::Unusable { path: path.into(), source })
}

/// A file that appears whole or not at all, readable by its owner alone.
///
/// Opening it first shows that the folder can be written before any work is done. Dropped
/// without [`Pending::finish`], it leaves nothing.
pub struct Pending {
    temporary: NamedTempFile,
    path: PathBuf,
    replace: bool,
}

impl Pending {
    /// Unless `replace` is set, a file that exists is an error, now or when finishing.
    pub fn open(path: &Path, replace: bool) -> Result<Self, Error> {
        let open = || {
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
                // Renaming onto /dev/stdout or a pipe would destroy it.
                Ok(_)
                    if path.metadata().is_ok_and(|target| !target.is_file())
                        || path.starts_with("/dev/stdout") =>
                {
                    return Err(io::Error::other(
                        "it is not a regular file; `-` is standard output",
                    ));
                }
                Ok(_) if !replace => {
                    return Err(io::Error::new(
                        io::ErrorKind::AlreadyExists,
                        "the file already exists",
                    ));
                }
                _ => {}
            }
            // The temporary file's name in tempfile's errors would only confuse.
            let mut builder = tempfile::Builder::new();
            builder.prefix(".bootseal-");
            // On Windows a file takes the access rights of its folder.
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600));
            folder_of(path).metadata()?;
            builder.tempfile_in(folder_of(path)).map_err(|error| io::Error::from(error.kind()))
        };
        let temporary = open().map_err(failed("write", path))?;
        Ok(Self { temporary, path: path.into(), replace })
    }

    /// Writes the file, and makes it last through a power cut.
    pub fn finish(self, bytes: &[u8]) -> Result<(), Error> {
        let Self { mut temporary, path, replace } = self;
        let write = || {
            temporary.write_all(bytes)?;
            temporary.as_file().sync_all()?;
            if replace { temporary.persist(&path) } else { temporary.persist_noclobber(&path) }?;
            // Windows cannot open a folder as a file.
            if cfg!(unix) { File::open(folder_of(&path))?.sync_all() } else { Ok(()) }
        };
        write().map_err(failed("write", &path))
    }
}

/// Replaces a file in one step.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), Error> {
    Pending::open(path, true)?.finish(bytes.as_ref())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
