//! Gitea: git over HTTP and SSH, webhooks, an OCI registry and chart repositories.

mod repo;
mod ssh;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::json;

pub use repo::{Change, Repo};
pub use ssh::SshKey;

use crate::command::{folder_with, helm, tool};
use crate::host::{Shared, free_address, in_background, scratch_dir, unique};
use crate::process::Daemon;
use crate::server::Server;
use crate::tls::http;

#[derive(Clone)]
pub struct Gitea(Arc<Inner>);

struct Inner {
    dir: PathBuf,
    address: SocketAddr,
    ssh_address: SocketAddr,
    host_key: SshKey,
    ecdsa_host_key: SshKey,
    _daemon: Daemon,
}

impl Gitea {
    /// The one user, who owns every repository and may read and write every package.
    pub const USER: &str = "tester";
    pub const PASSWORD: &str = "gitea-pass-5f1c9a7e";

    /// The server that all tests in this process share.
    pub async fn shared() -> Result<Self> {
        static SHARED: Shared<Gitea> = Shared::new();
        SHARED.get(Self::start()).await
    }

    async fn start() -> Result<Self> {
        let dir = scratch_dir("gitea")?;
        let (address, ssh_address) = (free_address()?, free_address()?);
        let host_key = SshKey::generate("ed25519").await?;
        std::fs::write(dir.join("host-key"), &host_key.private)?;
        let ecdsa_host_key = SshKey::generate("ecdsa").await?;
        std::fs::write(dir.join("ecdsa-host-key"), &ecdsa_host_key.private)?;
        std::fs::write(dir.join("app.ini"), settings(&dir, address, ssh_address))?;

        let gitea =
            || tool("gitea").env("HOME", &dir).arg("--work-path").arg(&dir).arg("--config").arg(dir.join("app.ini"));
        let daemon = Daemon::spawn(gitea().arg("web"), dir.join("gitea.log"))?;
        daemon.becomes_healthy(|| http().get(format!("http://{address}/api/healthz"))).await?;
        let account = ["--username", Self::USER, "--password", Self::PASSWORD, "--email", "tester@example.com"];
        gitea()
            .args(["admin", "user", "create", "--admin", "--must-change-password=false"])
            .args(account)
            .stdout()
            .await?;
        Ok(Self(Arc::new(Inner { dir, address, ssh_address, host_key, ecdsa_host_key, _daemon: daemon })))
    }

    /// Also the address of the OCI registry, which speaks plain HTTP.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.address)
    }

    /// A plain HTTP proxy in front of git, the registry and the chart repositories.
    pub async fn proxy(&self) -> Result<Server> {
        Server::proxy(&self.url()).await
    }

    /// The same, over HTTPS.
    pub async fn tls_proxy(&self) -> Result<Server> {
        Server::tls_proxy(&self.url()).await
    }

    /// An empty repository that anyone may read.
    pub async fn create_repo(&self, name: &str) -> Result<Repo> {
        Repo::create(self.clone(), name, false).await
    }

    /// An empty repository that needs [`USER`](Self::USER)'s password or SSH key.
    pub async fn create_private_repo(&self, name: &str) -> Result<Repo> {
        Repo::create(self.clone(), name, true).await
    }

    /// The line of a known_hosts file that vouches for this server.
    pub fn known_hosts(&self) -> String {
        format!("[127.0.0.1]:{} {}\n", self.0.ssh_address.port(), self.0.host_key.public)
    }

    /// The same for the server's other key, which a client gets only by asking for its type.
    pub fn ecdsa_known_hosts(&self) -> String {
        format!("[127.0.0.1]:{} {}\n", self.0.ssh_address.port(), self.0.ecdsa_host_key.public)
    }

    /// A new key that may read every repository.
    pub async fn authorised_ssh_key(&self) -> Result<SshKey> {
        let key = SshKey::generate("ed25519").await?;
        self.post("/user/keys", json!({"title": unique("key-"), "key": key.public})).await?;
        Ok(key)
    }

    /// A new token that stands in for the password, but can only read.
    pub async fn access_token(&self) -> Result<String> {
        self.token_for(&["read:repository", "read:package"]).await
    }

    /// A new token that may post commit statuses.
    pub async fn status_token(&self) -> Result<String> {
        self.token_for(&["write:repository"]).await
    }

    async fn token_for(&self, scopes: &[&str]) -> Result<String> {
        let wanted = json!({"name": unique("token-"), "scopes": scopes});
        let request = self.api(Method::POST, &format!("/users/{}/tokens", Self::USER)).json(&wanted);
        let request = request.basic_auth(Self::USER, Some(Self::PASSWORD));
        let token: serde_json::Value =
            in_background(async { Ok(request.send().await?.error_for_status()?.json().await?) }).await?;
        Ok(token["sha1"].as_str().context("Gitea gave no token")?.to_owned())
    }

    /// A new owner of charts and artifacts. Those of a private one can be read only with the password.
    pub async fn create_owner(&self, private: bool) -> Result<String> {
        let name = unique("org");
        self.post("/orgs", json!({"username": name, "visibility": if private { "private" } else { "public" }})).await?;
        Ok(name)
    }

    /// The URL of an owner's chart repository.
    pub fn chart_repository(&self, owner: &str) -> String {
        format!("{}/api/packages/{owner}/helm", self.url())
    }

    /// Adds an archive from [`package_chart`] to an owner's chart repository.
    pub async fn publish_chart(&self, owner: &str, archive: &Path) -> Result<()> {
        let url = format!("{}/api/charts", self.chart_repository(owner));
        send(http().post(url).body(std::fs::read(archive)?)).await
    }

    /// Pushes an archive from [`package_chart`] to `oci://ADDRESS/OWNER/CHART`.
    pub async fn publish_oci_chart(&self, owner: &str, archive: &Path) -> Result<()> {
        let push = helm(["push", "--plain-http", "--username", Self::USER, "--password", Self::PASSWORD]);
        push.arg(archive).arg(format!("oci://{}/{owner}", self.address())).stdout().await.map(drop)
    }

    /// The names and versions of an owner's packages, OCI artifacts among them.
    pub async fn packages(&self, owner: &str) -> Result<Vec<serde_json::Value>> {
        self.list(&format!("/packages/{owner}")).await
    }

    async fn list(&self, path: &str) -> Result<Vec<serde_json::Value>> {
        let request = self.api(Method::GET, path).basic_auth(Self::USER, Some(Self::PASSWORD));
        in_background(async { Ok(request.send().await?.error_for_status()?.json().await?) }).await
    }

    async fn post(&self, path: &str, body: serde_json::Value) -> Result<()> {
        send(self.api(Method::POST, path).json(&body)).await
    }

    fn api(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        http().request(method, format!("{}/api/v1{path}", self.url()))
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<()> {
    in_background(async {
        let response = request.basic_auth(Gitea::USER, Some(Gitea::PASSWORD)).send().await?;
        let status = response.status();
        ensure!(status.is_success(), "Gitea answered {status}: {}", response.text().await?);
        Ok(())
    })
    .await
}

/// Packs the files of a chart with `helm package`, and returns the archive's path.
pub async fn package_chart(files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>) -> Result<PathBuf> {
    let destination = scratch_dir("chart")?;
    helm(["package", "--destination"]).arg(&destination).arg(folder_with(files)?).stdout().await?;
    Ok(std::fs::read_dir(destination)?.next().context("helm package wrote nothing")??.path())
}

fn settings(dir: &Path, address: SocketAddr, ssh: SocketAddr) -> String {
    include_str!("app.ini")
        .replace("{dir}", &dir.to_string_lossy())
        .replace("{port}", &address.port().to_string())
        .replace("{ssh_port}", &ssh.port().to_string())
}
