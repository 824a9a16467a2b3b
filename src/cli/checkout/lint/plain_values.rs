//! Finds values that were written into an encrypted file without `sops`, in every file that a Bundle is made of.

use crate::cli::checkout::Findings;
use crate::sops::EncryptedFile;

/// A whole file that was pasted in would give a failure for each line.
const MAX_PER_FILE: usize = 20;

pub fn check(path: &str, file: &EncryptedFile, found: &mut Findings) {
    found.failures.extend(file.plain_values().into_iter().take(MAX_PER_FILE));
    let in_vain = "`sops` has encrypted none of its values; correct the rule in .sops.yaml";
    found.warnings.extend(file.hides_nothing().then(|| format!("{path}: {in_vain}")));
}
