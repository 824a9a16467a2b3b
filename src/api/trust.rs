//! Encrypted files and signed commits.

use super::Reason;

structs! {
    pub struct Decryption {
        /// A Secret with age keys, each under a name that ends in `.agekey`.
        pub secret_name: String,
    }

    /// What a bundle needs because of its encrypted files.
    pub struct DecryptionOptions {
        /// The Secret with the age keys that its manifests are decrypted with.
        pub secret_name: String,
        /// JSON Pointers to the Helm values that were decrypted, so that they are never shown.
        pub values: Vec<String>,
        /// Why a target's values file could not be decrypted. Its clusters get nothing new.
        pub failure: Option<UnopenedFile>,
    }

    pub struct UnopenedFile {
        pub path: String,
        pub message: String,
    } always {
        pub reason: Reason,
    }

    pub struct Verify {
        /// A Secret with the trusted public keys: SSH under names that end in `.sshpub`, and PGP in `.asc`.
        pub secret_name: String,
    }

    pub struct Signer {
        /// As `ssh-keygen -l` or `gpg --fingerprint` gives it, without spaces.
        pub fingerprint: String,
        /// The SSH key's comment, or the PGP key's user ID.
        pub name: String,
        /// The entry of the Secret that holds the key.
        pub key: String,
        /// The tag that was signed. Unset if it was the commit.
        pub tag: String,
    }
}
