//! The cheapest client: it knows everything beforehand, reads nothing, and makes only the writes that Fleet's
//! object model requires. It uses the controller's ServiceAccount, so the API server treats both alike.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::{Api, ControlPlane, Repo, folder_with, helm};

use crate::table::median;
use crate::workload::{self, CHANGES, OBJECTS_PER_BUNDLE, WRITERS, in_parallel};

const NAMESPACE: &str = "floor";

struct Floor {
    api: Api,
    _plane: ControlPlane,
}

pub async fn bundles(count: usize) -> Result<f64> {
    let floor = Floor::start().await?;
    in_parallel(count, WRITERS, |bundle| floor.install(bundle)).await
}

/// `helm template` for each chart, as many at once as there are cores, and then the writes.
pub async fn charts(count: usize) -> Result<f64> {
    let folder = folder_with((0..count).flat_map(workload::chart))?;
    let cores = std::thread::available_parallelism()?.get();
    let render = |bundle| helm(["template"]).arg(folder.join(format!("b{bundle}"))).stdout();
    Ok(in_parallel(count, cores, render).await? + bundles(count).await?)
}

pub async fn fan_out(bundles: usize, clusters: usize) -> Result<f64> {
    let Floor { api, _plane } = &Floor::start().await?;
    let namespace = |index: usize| format!("cluster-{}", index % clusters);
    in_parallel(clusters, WRITERS, async |index| api.create_namespace(&namespace(index)).await).await?;
    workload::namespaces_settle(api).await?;
    let create = async |index| api.create(&bundle_deployment(&namespace(index), index / clusters, "first")).await;
    in_parallel(bundles * clusters, WRITERS, create).await
}

/// One git fetch, then the writes that lead to the object, in a row.
pub async fn one_change() -> Result<f64> {
    let floor = Floor::start().await?;
    let repo = workload::repo_of(1, workload::raw_bundle).await?;
    let git = reqwest::Client::builder().no_proxy().build()?;
    floor.install(0).await?;
    let history = workload::watch_first_object(&floor.api, NAMESPACE).await?;
    let mut samples = Vec::new();
    for change in 0..CHANGES {
        let (old, value) = (repo.head(), format!("change{change}"));
        repo.push([workload::manifest(0, 0, &value)]).await?;
        let start = Instant::now();
        fetch(&git, &repo, &old).await?;
        floor.update(&value).await?;
        samples.push(workload::seconds_until_value(&history, &value, start).await?);
    }
    Ok(median(&samples))
}

/// The two requests of git's HTTP protocol. The pack is not even unpacked.
async fn fetch(client: &reqwest::Client, repo: &Repo, have: &str) -> Result<()> {
    let refs = client.get(format!("{}/info/refs?service=git-upload-pack", repo.url()));
    refs.send().await?.error_for_status()?.bytes().await?;
    let wish = format!("0032want {}\n00000032have {have}\n0009done\n", repo.head());
    let request = client.post(format!("{}/git-upload-pack", repo.url())).body(wish);
    let answer = request.header("content-type", "application/x-git-upload-pack-request").send().await?.bytes().await?;
    ensure!(answer.windows(4).any(|word| word == b"PACK"), "the git server sent no pack");
    Ok(())
}

impl Floor {
    async fn start() -> Result<Self> {
        let plane = workload::fresh_plane().await?;
        let api = plane.api_as_controller().await?;
        api.create_namespace(NAMESPACE).await?;
        workload::namespaces_settle(&api).await?;
        Ok(Self { api, _plane: plane })
    }

    /// Twelve writes.
    async fn install(&self, index: usize) -> Result<()> {
        let name = format!("b{index}");
        self.api.create(&bundle(index, "first")).await?;
        self.api.create(&content(index, "first")?).await?;
        self.api.create(&bundle_deployment(NAMESPACE, index, "first")).await?;
        self.api.create(&release_record(index, "first")?).await?;
        for object in 0..OBJECTS_PER_BUNDLE {
            self.api.apply(&config_map(index, object, "first")).await?;
        }
        let deployed = json!({"metadata": {"labels": {"status": "deployed"}}});
        self.api.patch("Secret", NAMESPACE, &format!("{name}.first"), &deployed).await?;
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}], "observedGeneration": 1}});
        for kind in ["BundleDeployment", "Bundle"] {
            self.api.patch(kind, NAMESPACE, &format!("{name}/status"), &ready).await?;
        }
        Ok(())
    }

    async fn update(&self, value: &str) -> Result<()> {
        self.api.patch("Bundle", NAMESPACE, "b0", &bundle(0, value)).await?;
        self.api.create(&content(0, value)?).await?;
        self.api.patch("BundleDeployment", NAMESPACE, "b0", &bundle_deployment(NAMESPACE, 0, value)).await?;
        self.api.create(&release_record(0, value)?).await?;
        self.api.apply(&config_map(0, 0, value)).await.map(drop)
    }
}

fn resources(index: usize, value: &str) -> Value {
    let manifests = (0..OBJECTS_PER_BUNDLE).map(|object| workload::manifest(index, object, value));
    manifests.map(|(name, content)| json!({"name": name, "content": content})).collect()
}

fn packed(index: usize, value: &str) -> Result<String> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(resources(index, value).to_string().as_bytes())?;
    Ok(BASE64_STANDARD.encode(gzip.finish()?))
}

fn fleet_object(kind: &str, metadata: Value, field: &str, content: Value) -> Value {
    json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": kind, "metadata": metadata, field: content})
}

fn bundle(index: usize, value: &str) -> Value {
    let spec = json!({"resources": resources(index, value), "targets": [{"clusterGroup": "default"}]});
    fleet_object("Bundle", json!({"namespace": NAMESPACE, "name": format!("b{index}")}), "spec", spec)
}

fn content(index: usize, value: &str) -> Result<Value> {
    Ok(fleet_object("Content", json!({"name": format!("b{index}-{value}")}), "content", packed(index, value)?.into()))
}

fn bundle_deployment(namespace: &str, index: usize, value: &str) -> Value {
    let (name, id) = (format!("b{index}"), format!("b{index}-{value}"));
    let labels = json!({
        "fleet.cattle.io/bundle-name": name,
        "fleet.cattle.io/bundle-namespace": NAMESPACE,
        "fleet.cattle.io/cluster": namespace,
        "fleet.cattle.io/cluster-namespace": NAMESPACE,
        "fleet.cattle.io/commit": value,
        "fleet.cattle.io/content-name": id,
        "fleet.cattle.io/managed": "true",
        "fleet.cattle.io/repo-name": NAMESPACE,
    });
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
    fleet_object("BundleDeployment", metadata, "spec", json!({"deploymentID": id, "stagedDeploymentID": id}))
}

fn release_record(index: usize, value: &str) -> Result<Value> {
    let metadata =
        json!({"namespace": NAMESPACE, "name": format!("b{index}.{value}"), "labels": {"status": "pending"}});
    Ok(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"release": packed(index, value)?}}),
    )
}

fn config_map(index: usize, object: usize, value: &str) -> Value {
    let metadata = json!({"namespace": NAMESPACE, "name": workload::object_name(index, object)});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}})
}
