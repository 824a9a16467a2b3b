//! A repository with a GitRepo that deploys it, and the manifests that many tests need.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{ControlPlane, Failure, History, Launch, Object, Repo, World, items, package_chart, text};

pub type Files = Vec<(String, String)>;

/// Paths and their contents. JSON is YAML too.
macro_rules! files {
    ($($path:expr => $content:expr),* $(,)?) => { vec![$(($path.to_string(), $content.to_string())),*] };
}

pub const CHART: &str = "apiVersion: v2\nname: web\nversion: 1.0.0\n";

pub struct Story {
    pub world: World,
    pub repo: Repo,
    pub app: Object,
}

impl Story {
    pub async fn start(files: Files, spec: Value) -> Result<Self> {
        Self::on(World::start().await?, files, spec).await
    }

    pub async fn on(world: World, files: Files, spec: Value) -> Result<Self> {
        let repo = world.repo_with(files).await?;
        let app = world.create_gitrepo(&repo, spec).await?;
        Ok(Self { world, repo, app })
    }

    /// Waits until the first commit is Ready.
    pub async fn deployed(files: Files, spec: Value) -> Result<Self> {
        let story = Self::start(files, spec).await?;
        story.app.becomes_ready().await.map(|_| story)
    }

    /// Pushes, and waits until that commit is Ready.
    pub async fn deploy(&self, files: Files) -> Result<Value> {
        self.app.becomes_ready_at(&self.repo.push(files).await?).await
    }

    /// Pushes, and waits until that commit has failed.
    pub async fn breaks(&self, files: Files, reason: &str) -> Result<Failure> {
        self.app.has("/status/commit", self.repo.push(files).await?).await?;
        self.app.fails_with(reason).await
    }

    /// Each as `name=outcome`.
    pub async fn steps(&self, folder: &str) -> Result<Vec<String>> {
        let status = self.world.bundle_deployment(folder).await?.status().await?;
        Ok(items(&status["steps"]).iter().map(|it| format!("{}={}", text(&it["name"]), text(&it["outcome"]))).collect())
    }

    pub async fn is_described_with(&self, reason: &str, words: &str) -> Result<Failure> {
        is_described_with(&self.app, reason, words).await
    }
}

/// Waits for a failure that says `words`, and checks that `kubectl describe` shows it.
pub async fn is_described_with(object: &Object, reason: &str, words: &str) -> Result<Failure> {
    let says =
        |it: &Value| testbed::failures(it).into_iter().find(|it| it.reason == reason && it.message.contains(words));
    let failure = object.shows(&format!("fail with {reason}, saying {words:?}"), says).await?;
    object.fails_with(reason).await?;
    let described = object.describe().await?;
    assert!(described.contains(reason) && described.contains(words), "{described}");
    Ok(failure)
}

/// A workspace of its own, whose Clusters have these names and labels. Each is the shared API server.
pub async fn fleet(clusters: &[(&str, Value)]) -> Result<World> {
    let world = World::start().await?.in_own_workspace().await?;
    for (name, labels) in clusters {
        world.add_cluster(name, labels.clone(), &world.plane.kubeconfig_at(world.api().url())).await?;
    }
    // Until the controller's watches show the group and all of them, a GitRepo would be Ready on fewer.
    world.in_workspace("ClusterGroup", "default").has("/status/clusterCount", clusters.len()).await?;
    Ok(world)
}

/// A workspace of so many Clusters, `edge-0` and on, whose agents have been seen but do nothing. It has servers of its
/// own, because making and deleting them would hold up the watches of every other test.
pub async fn large_fleet(size: usize) -> Result<World> {
    let world = World::on(ControlPlane::management().await?, Launch::default()).await?.in_own_workspace().await?;
    let labelled = json!({"metadata": {"labels": {"env": "edge"}}});
    let seen = json!({"agent": {"lastSeen": jiff::Timestamp::now()}});
    for number in 0..size {
        world.create("Cluster", &format!("edge-{number}"), labelled.clone()).await?.patch_status(seen.clone()).await?;
    }
    world.in_workspace("ClusterGroup", "default").has("/status/clusterCount", size).await?;
    Ok(world)
}

/// The spec of a Schedule for one cluster, whose window opens in so many hours and lasts two.
pub fn window(cluster: &str, hours: i64) -> Value {
    let at = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).to_zoned(jiff::tz::TimeZone::UTC);
    let targets = json!({"clusters": [{"clusterName": cluster}]});
    json!({"schedule": format!("0 0 {} * * *", at.hour()), "duration": "2h", "location": "UTC", "targets": targets})
}

/// How many Jobs there have been.
pub fn runs(jobs: &History) -> usize {
    let uids = jobs.versions().into_iter().map(|job| text(&job["metadata"]["uid"]).to_owned());
    uids.collect::<std::collections::HashSet<_>>().len()
}

pub fn map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}})
}

pub fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

pub fn annotated(object: Value, key: &str, value: impl ToString) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value.to_string()}}}))
}

pub fn in_wave(object: Value, wave: i32) -> Value {
    annotated(object, "plimsoll.dev/wave", wave)
}

pub fn as_hook(object: Value, events: &str) -> Value {
    annotated(object, "helm.sh/hook", events)
}

pub fn expiring(job: Value) -> Value {
    merged(job, json!({"spec": {"ttlSecondsAfterFinished": 0}}))
}

/// A CRD of the kind Widget, in a group of this world's own, whose status is part of the object.
pub fn widget_kind(world: &World) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{}.example.com", world.name)},
        "spec": {
            "group": format!("{}.example.com", world.name),
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
        },
    })
}

pub fn widget(world: &World, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": world.name});
    json!({"apiVersion": format!("{}.example.com/v1", world.name), "kind": "Widget", "metadata": metadata})
}

/// Packs the chart `web`, whose greeting is its `word` value and its version.
pub async fn web_chart(version: &str) -> Result<std::path::PathBuf> {
    package_chart(files! {
        "Chart.yaml" => CHART.replace("1.0.0", version),
        "values.yaml" => "word: hello",
        "templates/greeting.yaml" => testbed::greeting("{{ .Values.word }} {{ .Chart.Version }}"),
    })
    .await
}

/// Bytes that do not compress, as text.
pub fn noise(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..bytes).map(|_| random.alphanumeric()).collect()
}

/// Refuses to delete the world's ConfigMaps until the returned binding is deleted.
pub async fn refuse_deletions(world: &World) -> Result<Object> {
    let of_kind = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": world.name}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["configmaps"]});
    let validation = json!({"expression": "false", "message": "frozen for the audit"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let here = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.name}}});
    let binding = json!({"policyName": world.name, "validationActions": ["Deny"], "matchResources": here});
    world.apply(map("probe", "")).await?;
    world.plane.apply(of_kind("ValidatingAdmissionPolicy", policy)).await?;
    let binding = world.plane.apply(of_kind("ValidatingAdmissionPolicyBinding", binding)).await?;
    let probe = ["delete", "configmap", "probe", "--dry-run=server", "--namespace", &world.name];
    let is_in_force =
        || async { Ok(world.plane.kubectl(probe).output().await?.stderr.contains("frozen").then_some(())) };
    testbed::eventually("the policy to be in force", is_in_force).await?;
    Ok(binding)
}
