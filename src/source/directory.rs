//! A directory on disk as a file tree, for the commands that work on a checkout.

use std::fs::{self, File, FileType};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::path::base_name;
use super::tree::{Entry, EntryKind, FileTree, too_large};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

pub struct DirectoryTree {
    root: PathBuf,
}

impl DirectoryTree {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    fn entries(&self, directory: &str) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for item in fs::read_dir(self.root.join(directory))? {
            let item = item?;
            entries.extend(entry(&item.file_name().to_string_lossy(), item.file_type()?));
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn contents(&self, path: &str, limit: u64) -> io::Result<Vec<u8>> {
        let path = self.root.join(path);
        if path.is_symlink() {
            return Ok(fs::read_link(path)?.into_os_string().into_vec());
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Only what git could hold: no `.git`, pipe, socket or device.
fn entry(name: &str, file_type: FileType) -> Option<Entry> {
    let kind = match file_type {
        _ if name == ".git" => return None,
        link if link.is_symlink() => EntryKind::Link,
        directory if directory.is_dir() => EntryKind::Directory,
        file if file.is_file() => EntryKind::File,
        _ => return None,
    };
    Some(Entry { name: name.into(), kind, id: None })
}

fn unreadable(path: &str, error: &io::Error) -> Failure {
    Failure::new(Reason::PathNotFound, format!("cannot be read: {error}")).in_file(path, None)
}

impl FileTree for DirectoryTree {
    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        match fs::symlink_metadata(self.root.join(path)) {
            Ok(metadata) => Ok(entry(base_name(path), metadata.file_type())),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(unreadable(path, &error)),
            Err(_) => Ok(None),
        }
    }

    fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        self.entries(directory).map_err(|error| unreadable(directory, &error))
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        let bytes = self.contents(path, limit).map_err(|error| unreadable(path, &error))?;
        if bytes.len() as u64 > limit { Err(too_large(path, limit)) } else { Ok(bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkout_is_read_as_git_would_hold_it() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(".git")).unwrap();
        fs::write(root.path().join("file"), "12345").unwrap();
        std::os::unix::fs::symlink("file", root.path().join("a-link")).unwrap();
        let tree = DirectoryTree::new(root.path());

        let listed: Vec<_> = tree.list("").unwrap().into_iter().map(|entry| (entry.name, entry.kind)).collect();
        assert_eq!(listed, [("a-link".into(), EntryKind::Link), ("file".into(), EntryKind::File)]);
        assert_eq!(tree.entry(".git").unwrap(), None);
        assert_eq!(tree.read("a-link", 5).unwrap(), b"file");
        assert_eq!(tree.read("file", 5).unwrap(), b"12345");
        assert_eq!(tree.read("file", 4).unwrap_err().reason, Reason::ContentTooLarge);
    }
}
