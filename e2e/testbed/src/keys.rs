//! Keys to encrypt and to sign with, made and used by the programs that people use.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::command::{Command, folder_with, tool};
use crate::host::scratch_dir;

pub struct AgeKey {
    /// As `age-keygen` writes it.
    pub private: String,
    pub public: String,
    pub file: PathBuf,
}

impl AgeKey {
    pub async fn generate() -> Result<Self> {
        let file = scratch_dir("age")?.join("key.txt");
        tool("age-keygen").arg("-o").arg(&file).stdout().await?;
        let public = tool("age-keygen").arg("-y").arg(&file).stdout().await?.trim().to_owned();
        Ok(Self { private: std::fs::read_to_string(&file)?, public, file })
    }

    /// Every value of a file. Its name tells `sops` the format.
    pub async fn encrypt(&self, name: &str, plain: impl AsRef<[u8]>) -> Result<String> {
        self.sops(name, plain)?.arg(name).stdout().await
    }

    /// Only the `data` and `stringData` of manifests.
    pub async fn encrypt_data(&self, manifests: impl ToString) -> Result<String> {
        self.sops("it.yaml", manifests.to_string())?
            .args(["--encrypted-regex=^(data|stringData)$", "it.yaml"])
            .stdout()
            .await
    }

    fn sops(&self, name: &str, plain: impl AsRef<[u8]>) -> Result<Command> {
        Ok(tool("sops").in_dir(folder_with([(name, plain)])?).args(["--encrypt", "--age", &self.public]))
    }
}

/// Somebody who signs commits and tags.
pub struct Signer {
    pub fingerprint: String,
    home: PathBuf,
    is_pgp: bool,
}

impl Signer {
    pub const NAME: &str = "Release <release@example.com>";

    /// `algorithm` is `ed25519`, `ecdsa` or `rsa`.
    pub async fn ssh(algorithm: &str) -> Result<Self> {
        let home = scratch_dir("signer")?;
        let generate = ["-q", "-t", algorithm, "-N", "", "-C", Self::NAME, "-f", "key"];
        tool("ssh-keygen").args(generate).in_dir(&home).stdout().await?;
        let listed = tool("ssh-keygen").args(["-l", "-f", "key.pub"]).in_dir(&home).stdout().await?;
        Ok(Self { fingerprint: listed.split(' ').nth(1).context("no fingerprint")?.into(), home, is_pgp: false })
    }

    /// `algorithm` is such as `ed25519` or `rsa2048`. The key was made in 2020.
    pub async fn pgp(algorithm: &str) -> Result<Self> {
        let mut signer = Self { fingerprint: String::new(), home: scratch_dir("signer")?, is_pgp: true };
        signer.gpg_on("20200101", ["--quick-generate-key", Self::NAME, algorithm, "sign", "never"]).await?;
        signer.fingerprint = signer.fingerprints().await?.pop().context("no fingerprint")?;
        Ok(signer)
    }

    /// From now on the subkey signs. Gives its fingerprint.
    pub async fn add_subkey(&self) -> Result<String> {
        self.gpg_on("20200102", ["--quick-add-key", &self.fingerprint, "ed25519", "sign", "never"]).await?;
        self.fingerprints().await?.pop().context("no fingerprint")
    }

    /// On `day`, such as `20200201`, its owner gives the key, or the subkey, a lifetime such as `1d` or `never`.
    pub async fn set_lifetime(&self, day: &str, lifetime: &str, subkey: Option<&str>) -> Result<()> {
        self.gpg_on(day, ["--quick-set-expire", &self.fingerprint, lifetime].into_iter().chain(subkey)).await
    }

    pub async fn revoke(&self) -> Result<()> {
        let certificate =
            std::fs::read_to_string(self.home.join(format!("openpgp-revocs.d/{}.rev", self.fingerprint)))?;
        self.gpg().arg("--import").stdin(certificate.replace(":-----BEGIN", "-----BEGIN")).stdout().await.map(drop)
    }

    pub async fn revoke_subkey(&self) -> Result<()> {
        let edit = self.gpg().args(["--command-fd=0", "--edit-key", &self.fingerprint]);
        edit.stdin("key 1\nrevkey\ny\n0\n\ny\nsave\n").stdout().await.map(drop)
    }

    /// As it is now.
    pub async fn public_key(&self) -> Result<String> {
        match self.is_pgp {
            true => self.gpg().args(["--export", "--armor"]).stdout().await,
            false => Ok(std::fs::read_to_string(self.home.join("key.pub"))?),
        }
    }

    /// Has git sign with this key.
    pub(crate) fn configure(&self, git: Command) -> Command {
        let (format, key) = match self.is_pgp {
            true => ("openpgp", self.fingerprint.clone()),
            false => ("ssh", self.home.join("key").display().to_string()),
        };
        let settings = [format!("gpg.format={format}"), format!("user.signingKey={key}")];
        settings.iter().fold(git.env("GNUPGHOME", &self.home), |git, setting| git.args(["-c", setting]))
    }

    async fn fingerprints(&self) -> Result<Vec<String>> {
        let listed = self.gpg().args(["--list-keys", "--with-colons"]).stdout().await?;
        Ok(listed.lines().filter_map(|line| Some(line.strip_prefix("fpr:")?.trim_matches(':').to_owned())).collect())
    }

    async fn gpg_on<'a>(&self, day: &str, arguments: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.gpg().arg(format!("--faked-system-time={day}T000000!")).args(arguments).stdout().await.map(drop)
    }

    fn gpg(&self) -> Command {
        tool("gpg").env("GNUPGHOME", &self.home).args(["--batch", "--pinentry-mode=loopback", "--passphrase="])
    }
}

/// The agent that `gpg` starts leaves our process group.
impl Drop for Signer {
    fn drop(&mut self) {
        if self.is_pgp {
            let _stopped = tool("gpgconf").env("GNUPGHOME", &self.home).args(["--kill", "all"]).into_std().output();
        }
    }
}
