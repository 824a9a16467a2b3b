//! SSH keys, made as a user makes them.

use anyhow::Result;

use crate::command::tool;
use crate::host::scratch_dir;

pub struct SshKey {
    /// In OpenSSH's format.
    pub private: String,
    /// The algorithm and the key, as in known_hosts.
    pub public: String,
}

impl SshKey {
    /// `algorithm` is `ed25519`, `ecdsa` or `rsa`.
    pub async fn generate(algorithm: &str) -> Result<Self> {
        let dir = scratch_dir("ssh-key")?;
        tool("ssh-keygen").args(["-q", "-t", algorithm, "-N", "", "-C", "", "-f", "key"]).in_dir(&dir).stdout().await?;
        let public = std::fs::read_to_string(dir.join("key.pub"))?.trim().to_owned();
        Ok(Self { private: std::fs::read_to_string(dir.join("key"))?, public })
    }
}
