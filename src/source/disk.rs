//! Lists and measures our own folders. Errors are ignored, since files come and go meanwhile.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().filter_map(io::Result::ok).map(|entry| entry.path())
}

pub(crate) fn size_of(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => children(path).map(|child| size_of(&child)).sum(),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    }
}
