//! A file tree held in memory, so that unpacking an archive never touches the disk.

use std::collections::BTreeMap;

use super::path::{base_name, parent};
use super::tree::{Entry, EntryKind, FileTree, missing, too_large};
use crate::error_handling::Result;

#[derive(Default)]
pub struct MemoryTree {
    /// By directory, then by name.
    directories: BTreeMap<String, BTreeMap<String, (EntryKind, Vec<u8>)>>,
}

impl MemoryTree {
    /// `path` is clean. Whatever was there, or in the way of its directories, is replaced.
    pub fn insert(&mut self, path: &str, kind: EntryKind, bytes: Vec<u8>) {
        let (mut path, mut node) = (path, (kind, bytes));
        while !path.is_empty() {
            self.directories.entry(parent(path).into()).or_default().insert(base_name(path).into(), node);
            (path, node) = (parent(path), (EntryKind::Directory, Vec::new()));
        }
    }

    /// How many directories inserting `path` would add.
    pub fn missing_directories(&self, path: &str) -> usize {
        let ancestors = std::iter::successors(Some(parent(path)), |directory| Some(parent(directory)));
        ancestors.take_while(|directory| !directory.is_empty() && !self.directories.contains_key(*directory)).count()
    }

    /// A text that starts with `-> ` makes a link.
    #[cfg(test)]
    pub fn of(files: &[(&str, &str)]) -> Self {
        let mut tree = Self::default();
        for (path, text) in files {
            match text.strip_prefix("-> ") {
                Some(target) => tree.insert(path, EntryKind::Link, target.into()),
                None => tree.insert(path, EntryKind::File, text.as_bytes().into()),
            }
        }
        tree
    }

    fn node(&self, path: &str) -> Option<&(EntryKind, Vec<u8>)> {
        self.directories.get(parent(path))?.get(base_name(path))
    }
}

impl FileTree for MemoryTree {
    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        let kind = if path.is_empty() { Some(EntryKind::Directory) } else { self.node(path).map(|node| node.0) };
        Ok(kind.map(|kind| Entry { name: base_name(path).into(), kind, id: None }))
    }

    fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        let nodes = self.directories.get(directory).into_iter().flatten().filter(|(name, _)| *name != ".git");
        Ok(nodes.map(|(name, (kind, _))| Entry { name: name.clone(), kind: *kind, id: None }).collect())
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        let (_, bytes) = self.node(path).ok_or_else(|| missing(path))?;
        if bytes.len() as u64 > limit { Err(too_large(path, limit)) } else { Ok(bytes.clone()) }
    }
}
