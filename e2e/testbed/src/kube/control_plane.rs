//! etcd, kube-apiserver and kube-controller-manager, with a simulated kubelet.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::kind_of;
use super::{Api, Object, Write, audit, kubelet, text};
use crate::chart::ChartPod;
use crate::command::{Command, helm, plimsoll, tool};
use crate::host::{Shared, Task, free_address, scratch_dir};
use crate::process::Daemon;
use crate::server::Server;
use crate::tls::Authority;

const TESTBED_USER: &str = "testbed";
/// An administrator whose writes, unlike the testbed's, are audited.
const AUDITED_USER: &str = "plimsoll";

/// Those that need no nodes, volumes or cloud.
const KUBERNETES_CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,cronjob,ttl-after-finished,\
    garbagecollector,namespace,serviceaccount,serviceaccount-token,resourcequota,clusterrole-aggregation,\
    pvc-protection";

/// A Kubernetes cluster on loopback. It stops when its last clone is dropped.
#[derive(Clone)]
pub struct ControlPlane(Arc<Inner>);

struct Inner {
    dir: PathBuf,
    api: Api,
    address: SocketAddr,
    etcd_address: SocketAddr,
    audited_token: String,
    servers: Mutex<Vec<Daemon>>,
    controller_manager: Mutex<Option<Daemon>>,
    installed: tokio::sync::Mutex<HashMap<String, ChartPod>>,
    _kubelet: Task,
}

impl ControlPlane {
    /// The management cluster that all tests in this process share.
    pub async fn shared() -> Result<Self> {
        static SHARED: Shared<ControlPlane> = Shared::new();
        SHARED.get(Self::management()).await
    }

    /// A new cluster with Plimsoll's CRDs.
    pub async fn management() -> Result<Self> {
        let plane = Self::api_only().await?;
        let crds = plimsoll(["crds"]).stdout().await?;
        plane.kubectl(["create", "--validate=false", "-f", "-"]).stdin(crds).stdout().await?;
        for crd in plane.api().list("CustomResourceDefinition", "", "").await? {
            plane.api().list(text(&crd["spec"]["names"]["kind"]), "", "").await?;
        }
        // Only now, since the garbage collector looks for new kinds just twice a minute.
        plane.start_controller_manager()?;
        Ok(plane)
    }

    /// A new cluster with nothing installed, to deploy to.
    pub async fn downstream() -> Result<Self> {
        let plane = Self::api_only().await?;
        plane.start_controller_manager()?;
        Ok(plane)
    }

    /// A new API server that stores objects and runs no controllers: the cheapest cluster.
    pub async fn api_only() -> Result<Self> {
        let dir = scratch_dir("cluster")?;
        let (address, etcd_address) = (free_address()?, free_address()?);
        let (token, audited_token) = (random_token(), random_token());
        let api = Api::new(format!("https://{address}"), token.clone());
        let users = [(&token, TESTBED_USER), (&audited_token, AUDITED_USER)];
        let tokens = users.map(|(token, user)| format!("{token},{user},{user},system:masters\n"));
        std::fs::write(dir.join("tokens.csv"), tokens.concat())?;
        std::fs::write(dir.join("audit.json"), audit::policy(&[TESTBED_USER, "system:apiserver"]).to_string())?;
        std::fs::write(dir.join("kubeconfig"), kubeconfig(api.url(), &token))?;
        write_keys(&dir)?;

        let servers = Mutex::new(start_servers(&dir, &api, address, etcd_address).await?);
        let (_kubelet, (controller_manager, installed)) = (kubelet::start(api.clone()).await?, Default::default());
        let inner =
            Inner { dir, api, address, etcd_address, audited_token, servers, controller_manager, installed, _kubelet };
        Ok(Self(Arc::new(inner)))
    }

    /// Saves etcd's content to a file.
    pub async fn snapshot(&self) -> Result<PathBuf> {
        let file = scratch_dir("snapshot")?.join("etcd.db");
        let endpoint = format!("--endpoints=http://{}", self.0.etcd_address);
        tool("etcdctl").args([&endpoint, "snapshot", "save"]).arg(&file).stdout().await?;
        Ok(file)
    }

    /// As [`restore`](Self::restore), under an API server that keeps running.
    pub async fn restore_etcd_alone(&self, snapshot: &Path) -> Result<()> {
        let Inner { dir, api, etcd_address, servers, .. } = &*self.0;
        servers.lock().pop();
        std::fs::remove_dir_all(dir.join("etcd"))?;
        tool("etcdctl").args(["snapshot", "restore", "--data-dir=etcd"]).arg(snapshot).in_dir(dir).stdout().await?;
        let etcd = Daemon::spawn(etcd(*etcd_address)?.in_dir(dir), dir.join("etcd.log"))?;
        etcd.becomes_healthy(|| api.request(Method::GET, "/readyz")).await?;
        servers.lock().push(etcd);
        Ok(())
    }

    /// Stops the cluster and starts it from a [`snapshot`](Self::snapshot), at the same address. Never the shared one.
    pub async fn restore(&self, snapshot: &Path) -> Result<()> {
        let Inner { dir, api, address, etcd_address, servers, controller_manager, .. } = &*self.0;
        let had_controllers = controller_manager.lock().take().is_some();
        servers.lock().clear();
        std::fs::remove_dir_all(dir.join("etcd"))?;
        tool("etcdctl").args(["snapshot", "restore", "--data-dir=etcd"]).arg(snapshot).in_dir(dir).stdout().await?;
        *servers.lock() = start_servers(dir, api, *address, *etcd_address).await?;
        if had_controllers { self.start_controller_manager() } else { Ok(()) }
    }

    fn start_controller_manager(&self) -> Result<()> {
        let command = tool("kube-controller-manager")
            .in_dir(&self.0.dir)
            .args(["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"])
            .args(["--service-account-private-key-file=accounts.key", "--root-ca-file=ca.crt"])
            .args(["--kube-api-qps=500", "--kube-api-burst=500"])
            .arg(format!("--controllers={KUBERNETES_CONTROLLERS}"));
        *self.0.controller_manager.lock() = Some(Daemon::spawn(command, self.0.dir.join("controller-manager.log"))?);
        Ok(())
    }

    /// Installs one of Plimsoll's charts, unless it has been with these values.
    pub(crate) async fn install(&self, chart: &str, values: Value) -> Result<ChartPod> {
        let mut installed = self.0.installed.lock().await;
        Ok(match installed.entry(format!("{chart} {values}")) {
            Entry::Occupied(pod) => pod.get().clone(),
            Entry::Vacant(place) => place.insert(ChartPod::install(self, chart, values).await?).clone(),
        })
    }

    /// The cluster as the ServiceAccount of the controller's chart.
    pub async fn api_as_controller(&self) -> Result<Api> {
        Ok(self.api().with_token(&self.install("plimsoll", json!({})).await?.token))
    }

    /// The cluster as an administrator.
    pub fn api(&self) -> &Api {
        &self.0.api
    }

    /// A handle on an object, which need not exist.
    pub fn object(&self, kind: &str, namespace: &str, name: &str) -> Object {
        Object::new(self.clone(), kind, namespace, name)
    }

    /// Creates or updates an object.
    pub async fn apply(&self, object: Value) -> Result<Object> {
        let metadata = self.api().apply(&object).await?["metadata"].take();
        Ok(self.object(&kind_of(&object), text(&metadata["namespace"]), text(&metadata["name"])))
    }

    /// An administrator's kubeconfig file.
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.0.dir.join("kubeconfig")
    }

    /// The text of an administrator's kubeconfig, with inline credentials, whose [`writes`](Self::writes) are
    /// recorded. `url` is the API server's or that of a [`proxy`](Self::proxy).
    pub fn kubeconfig_at(&self, url: &str) -> String {
        kubeconfig(url, &self.0.audited_token)
    }

    /// A kubeconfig file for whoever has `token`. `url` is the API server's, or leads to it.
    pub fn kubeconfig_file(&self, url: &str, token: &str) -> Result<PathBuf> {
        Ok(crate::command::folder_with([("kubeconfig", kubeconfig(url, token))])?.join("kubeconfig"))
    }

    /// A proxy in front of the API server.
    pub async fn proxy(&self) -> Result<Server> {
        Server::tls_proxy(self.api().url()).await
    }

    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        tool("kubectl").args(args).env("KUBECONFIG", self.kubeconfig_path())
    }

    pub fn helm(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        helm(args).env("KUBECONFIG", self.kubeconfig_path())
    }

    /// Plimsoll's command line, aimed at this cluster.
    pub fn plimsoll(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        plimsoll(args).env("KUBECONFIG", self.kubeconfig_path())
    }

    /// Every write so far by Plimsoll, oldest first.
    pub fn writes(&self) -> Vec<Write> {
        audit::read(&self.0.dir.join("audit.log"))
    }
}

/// JSON is YAML too.
pub(crate) fn kubeconfig(url: &str, token: &str) -> String {
    let authority = BASE64_STANDARD.encode(Authority::shared().pem());
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": {"server": url, "certificate-authority-data": authority}}],
        "users": [{"name": "testbed", "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        "current-context": "testbed",
    });
    config.to_string()
}

fn random_token() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(32).collect()
}

async fn start_servers(dir: &Path, api: &Api, address: SocketAddr, etcd_address: SocketAddr) -> Result<Vec<Daemon>> {
    let etcd = Daemon::spawn(etcd(etcd_address)?.in_dir(dir), dir.join("etcd.log"))?;
    let server = Daemon::spawn(api_server(address, etcd_address).in_dir(dir), dir.join("apiserver.log"))?;
    server.becomes_healthy(|| api.request(Method::GET, "/readyz")).await?;
    Ok(vec![server, etcd])
}

fn write_keys(dir: &Path) -> Result<()> {
    let (certificate, key) = Authority::shared().certify_loopback()?;
    let accounts = rcgen::KeyPair::generate()?;
    let files = [
        ("ca.crt", Authority::shared().pem()),
        ("server.crt", certificate.pem()),
        ("server.key", key.serialize_pem()),
        ("accounts.key", accounts.serialize_pem()),
        ("accounts.pub", accounts.public_key_pem()),
    ];
    Ok(files.into_iter().try_for_each(|(name, pem)| std::fs::write(dir.join(name), pem))?)
}

fn etcd(address: SocketAddr) -> Result<Command> {
    let peer = free_address()?;
    Ok(tool("etcd")
        .args(["--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=200"])
        .args([format!("--listen-client-urls=http://{address}"), format!("--advertise-client-urls=http://{address}")])
        .args([format!("--listen-peer-urls=http://{peer}"), format!("--initial-advertise-peer-urls=http://{peer}")])
        .arg(format!("--initial-cluster=default=http://{peer}"))
        // With this and WatchList=false, etcd 3.4 can feed the watch cache of Kubernetes 1.34.
        .arg("--experimental-watch-progress-notify-interval=200ms"))
}

fn api_server(address: SocketAddr, etcd: SocketAddr) -> Command {
    // With the default, an API server spends nearly half of its time collecting garbage. The benchmark, which is the only
    // release build, keeps that default.
    let (garbage_percent, memory_limit) = if cfg!(debug_assertions) { ("500", "2GiB") } else { ("100", "off") };
    tool("kube-apiserver")
        .env("GOGC", garbage_percent)
        .env("GOMEMLIMIT", memory_limit)
        .args([format!("--etcd-servers=http://{etcd}"), format!("--secure-port={}", address.port())])
        .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
        .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key"])
        .args(["--token-auth-file=tokens.csv", "--authorization-mode=RBAC"])
        .args(["--service-account-key-file=accounts.pub", "--service-account-signing-key-file=accounts.key"])
        .args(["--service-account-issuer=https://testbed.invalid", "--service-cluster-ip-range=10.96.0.0/16"])
        .args(["--audit-policy-file=audit.json", "--audit-log-path=audit.log", "--audit-log-maxsize=4096"])
        .args(["--feature-gates=WatchList=false", "--allow-privileged", "--profiling=false"])
        // Pods would otherwise be refused until their namespace's default account has been made.
        .arg("--disable-admission-plugins=ServiceAccount")
}
