//! Telling whether two names stand for one file. It opens neither, since a pipe would block.

pub use system::{is_output_lost, is_same_file};

#[cfg(unix)]
mod system {
    use std::fs::{File, Metadata};
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    fn is_same(one: io::Result<Metadata>, other: &Path) -> bool {
        let identity = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        identity(one).is_some_and(|one| Some(one) == identity(other.metadata()))
    }

    pub fn is_same_file(one: &Path, other: &Path) -> bool {
        is_same(one.metadata(), other)
    }

    pub fn is_output_lost() -> bool {
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        is_same(stdout.and_then(|stdout| File::from(stdout).metadata()), Path::new("/dev/null"))
    }
}

#[cfg(not(unix))]
mod system {
    use std::path::Path;

    pub fn is_same_file(one: &Path, other: &Path) -> bool {
        one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
    }

    /// Windows does not say which device a handle is.
    pub fn is_output_lost() -> bool {
        false
    }
}
