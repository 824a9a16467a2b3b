//! A tree that tells of each encrypted file that is read from it, since values files are in no Bundle.

use crate::error_handling::Result;
use crate::sops::EncryptedFile;
use crate::source::tree::{Entry, FileTree};

pub(super) struct Watched<'a, F> {
    pub tree: &'a dyn FileTree,
    /// Gets the path and the bytes too.
    pub on_encrypted: F,
}

impl<F: Fn(&str, &[u8], &EncryptedFile) + Send + Sync> FileTree for Watched<'_, F> {
    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        self.tree.entry(path)
    }

    fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        self.tree.list(directory)
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        let bytes = self.tree.read(path, limit)?;
        if let Some(file) = EncryptedFile::read(path, &bytes) {
            (self.on_encrypted)(path, &bytes, &file);
        }
        Ok(bytes)
    }

    fn is_submodule(&self, path: &str) -> bool {
        self.tree.is_submodule(path)
    }
}
