//! Finds values that were written into an encrypted file without `sops`, in every file that a Bundle is made of.

use parking_lot::Mutex;

use crate::cli::checkout::Findings;
use crate::error_handling::Result;
use crate::sops::EncryptedFile;
use crate::source::tree::{Entry, FileTree};

/// A whole file that was pasted in would give one for each line.
const MAX_PER_FILE: usize = 20;

/// A tree that looks at what is read from it, since values files are in no Bundle.
pub struct Watched<'a> {
    tree: &'a dyn FileTree,
    found: Mutex<Findings>,
}

impl<'a> Watched<'a> {
    pub fn new(tree: &'a dyn FileTree) -> Self {
        Self { tree, found: Mutex::default() }
    }

    pub fn into_findings(self) -> Findings {
        self.found.into_inner()
    }
}

impl FileTree for Watched<'_> {
    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        self.tree.entry(path)
    }

    fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        self.tree.list(directory)
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        let bytes = self.tree.read(path, limit)?;
        if let Some(file) = EncryptedFile::read(path, &bytes) {
            let mut found = self.found.lock();
            found.failures.extend(file.plain_values().into_iter().take(MAX_PER_FILE));
            let in_vain = "`sops` has encrypted none of its values; correct the rule in .sops.yaml";
            found.warnings.extend(file.hides_nothing().then(|| format!("{path}: {in_vain}")));
        }
        Ok(bytes)
    }

    fn is_submodule(&self, path: &str) -> bool {
        self.tree.is_submodule(path)
    }
}
