//! One test's corner of the shared servers.

use anyhow::Result;
use serde_json::{Value, json};

use crate::controller::{Controller, Launch};
use crate::gitea::{Gitea, Repo};
use crate::host::{Shared, runtime, unique};
use crate::kube::{Api, ControlPlane, Object, RELEASE_ANNOTATION, Write, items, text};
use crate::manifests::merged;
use crate::wait::eventually;

const FLEET_API: &str = "fleet.cattle.io/v1alpha1";
const OWN_API: &str = "plimsoll.dev/v1alpha1";
const LOCAL_WORKSPACE: &str = "fleet-local";
const WORLD_LABEL: &str = "testbed.plimsoll.dev/world";
const SHARD_LABEL: &str = "fleet.cattle.io/shard-ref";

/// A control plane, Gitea and a controller, and a name that is this test's alone.
///
/// Objects are deployed to the namespace [`name`](Self::name). GitRepos and their Secrets live in the
/// [`workspace`](Self::workspace), which other tests share, so their names start with `name`.
/// Dropping the world deletes its Notifiers, GitRepos, HelmOps and Clusters, so that they come to rest.
pub struct World {
    pub name: String,
    pub workspace: String,
    pub plane: ControlPlane,
    pub gitea: Gitea,
    /// Kill or restart it only in a world that has its own.
    pub controller: Controller,
    sharded: bool,
}

impl World {
    /// A world on the shared control plane and the shared controller.
    pub async fn start() -> Result<Self> {
        static CONTROLLER: Shared<Controller> = Shared::new();
        let (plane, gitea) = tokio::try_join!(ControlPlane::shared(), Gitea::shared())?;
        let controller =
            CONTROLLER.get(async { Launch::default().start(&ControlPlane::shared().await?).await }).await?;
        Self::new(plane, gitea, controller).await
    }

    /// A world on the shared control plane, whose objects are labelled for a shard that only its controller serves.
    pub async fn with_own_controller(launch: Launch) -> Result<Self> {
        let mut world = Self::start().await?;
        world.controller = launch.flag("--shard-id", &world.name).start(&world.plane).await?;
        world.sharded = true;
        Ok(world)
    }

    /// A world with a controller of its own on a control plane of its own, from [`ControlPlane::management`].
    pub async fn on(plane: ControlPlane, launch: Launch) -> Result<Self> {
        let (controller, gitea) = tokio::try_join!(launch.start(&plane), Gitea::shared())?;
        Self::new(plane, gitea, controller).await
    }

    async fn new(plane: ControlPlane, gitea: Gitea, controller: Controller) -> Result<Self> {
        let workspace = LOCAL_WORKSPACE.to_owned();
        let world = Self { name: unique("story"), workspace, plane, gitea, controller, sharded: false };
        world.api().create_namespace(&world.name).await?;
        world.api().create_namespace(&world.workspace).await?;
        Ok(world)
    }

    /// Takes a name chosen by the caller, who sees to it that it is free.
    pub async fn named_as(mut self, name: &str) -> Result<Self> {
        self.name = name.to_owned();
        self.api().create_namespace(name).await?;
        Ok(self)
    }

    /// Labels its objects for the shard that is named as it is, whose controller the caller starts.
    pub fn in_own_shard(mut self) -> Self {
        self.sharded = true;
        self
    }

    /// Moves to a workspace that no other test uses. Its `default` ClusterGroup takes in every Cluster there, and
    /// there is none until [`add_cluster`](Self::add_cluster).
    pub async fn in_own_workspace(mut self) -> Result<Self> {
        self.workspace = format!("{}-fleet", self.name);
        self.api().create_namespace(&self.workspace).await?;
        self.create("ClusterGroup", "default", json!({"spec": {"selector": {}}})).await?;
        Ok(self)
    }

    /// Adds a Cluster that the controller deploys to directly, with a kubeconfig from
    /// [`ControlPlane::kubeconfig_at`].
    pub async fn add_cluster(&self, name: &str, labels: Value, kubeconfig: &str) -> Result<Object> {
        let secret = format!("{name}-kubeconfig");
        self.create_secret(&secret, "Opaque", json!({"value": kubeconfig})).await?;
        self.create("Cluster", name, json!({"metadata": {"labels": labels}, "spec": {"kubeConfigSecret": secret}}))
            .await
    }

    pub fn api(&self) -> &Api {
        self.plane.api()
    }

    /// `NAME-suffix`: a name that is free in the workspace and the cluster. Bundles are named this way after
    /// their folder.
    pub fn named(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    /// A new public repository with one commit.
    pub async fn repo_with(
        &self,
        files: impl IntoIterator<Item = (impl Into<String>, impl AsRef<[u8]>)>,
    ) -> Result<Repo> {
        let repo = self.gitea.create_repo(&unique(&self.named("repo"))).await?;
        repo.push(files).await?;
        Ok(repo)
    }

    /// A new repository with one commit, which needs [`create_git_secret`](Self::create_git_secret) or an SSH key.
    pub async fn private_repo_with(
        &self,
        files: impl IntoIterator<Item = (impl Into<String>, impl AsRef<[u8]>)>,
    ) -> Result<Repo> {
        let repo = self.gitea.create_private_repo(&unique(&self.named("repo"))).await?;
        repo.push(files).await?;
        Ok(repo)
    }

    /// A GitRepo named as the world, which polls `main` every second and has the world's `targetNamespace`.
    /// `spec` is merged over that, so `{"targetNamespace": null}` allows cluster-scoped objects.
    pub async fn create_gitrepo(&self, repo: &Repo, spec: Value) -> Result<Object> {
        self.create_gitrepo_named(&self.name, repo, spec).await
    }

    pub async fn create_gitrepo_named(&self, name: &str, repo: &Repo, spec: Value) -> Result<Object> {
        let usual =
            json!({"repo": repo.url(), "branch": "main", "pollingInterval": "1s", "targetNamespace": self.name});
        self.create("GitRepo", name, json!({"spec": merged(usual, spec)})).await
    }

    /// Creates or updates one of Plimsoll's kinds in the workspace, labelled for this world's controller.
    pub async fn create(&self, kind: &str, name: &str, fields: Value) -> Result<Object> {
        let labels = json!({WORLD_LABEL: self.name, SHARD_LABEL: self.sharded.then_some(&self.name)});
        let metadata = json!({"name": name, "namespace": self.workspace, "labels": labels});
        let api_version = if kind == "Notifier" { OWN_API } else { FLEET_API };
        self.apply(merged(fields, json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))).await
    }

    /// A Notifier of this world's sources, and its Secret with `data`. Both are named `NAME-suffix`.
    pub async fn create_notifier(&self, suffix: &str, spec: Value, data: Value) -> Result<Object> {
        let name = self.named(suffix);
        self.create_secret(&name, "Opaque", data).await?;
        let usual = json!({"secretName": name, "selector": {"matchLabels": {WORLD_LABEL: self.name}}});
        self.create("Notifier", &name, json!({"spec": merged(usual, spec)})).await
    }

    /// Creates or updates a Secret in the workspace. `data` maps keys to plain text.
    pub async fn create_secret(&self, name: &str, kind: &str, data: Value) -> Result<Object> {
        let metadata = json!({"name": name, "namespace": self.workspace});
        self.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "stringData": data}),
        )
        .await
    }

    /// A basic-auth Secret in the workspace with Gitea's user and password.
    pub async fn create_git_secret(&self, name: &str) -> Result<Object> {
        let login = json!({"username": Gitea::USER, "password": Gitea::PASSWORD});
        self.create_secret(name, "kubernetes.io/basic-auth", login).await
    }

    /// Creates or updates any object, in the world's namespace unless it names another.
    pub async fn apply(&self, object: Value) -> Result<Object> {
        let object = merged(json!({"metadata": {"namespace": self.name}}), object);
        Ok(self.explained(self.plane.apply(object).await?))
    }

    /// An object in the world's namespace, or a cluster-scoped one.
    pub fn object(&self, kind: &str, name: &str) -> Object {
        self.explained(self.plane.object(kind, &self.name, name))
    }

    pub fn in_workspace(&self, kind: &str, name: &str) -> Object {
        self.explained(self.plane.object(kind, &self.workspace, name))
    }

    /// The Bundle that the world's GitRepo makes of a top-level folder, or of the root if `folder` is empty.
    pub fn bundle(&self, folder: &str) -> Object {
        self.in_workspace("Bundle", self.named(folder).trim_end_matches('-'))
    }

    /// The BundleDeployment of [`bundle`](Self::bundle) for the local cluster.
    pub async fn bundle_deployment(&self, folder: &str) -> Result<Object> {
        self.bundle_deployment_on("local", folder).await
    }

    pub async fn bundle_deployment_on(&self, cluster: &str, folder: &str) -> Result<Object> {
        let cluster = self.in_workspace("Cluster", cluster);
        let namespace =
            cluster.shows("get a namespace", |found| found["status"]["namespace"].as_str().map(String::from));
        Ok(self.explained(self.plane.object("BundleDeployment", &namespace.await?, &self.bundle(folder).name)))
    }

    /// The word in the deployed [`greeting`](crate::greeting).
    pub async fn greeting(&self) -> Result<String> {
        self.value_of("greeting").await
    }

    /// The value in a deployed [`config_map`](crate::manifests::config_map).
    pub async fn value_of(&self, config_map: &str) -> Result<String> {
        Ok(text(&self.object("ConfigMap", config_map).get().await?["data"]["value"]).to_owned())
    }

    /// The names of the ConfigMaps in the world's namespace, sorted.
    pub async fn config_maps(&self) -> Result<Vec<String>> {
        let found = self.api().list("ConfigMap", &self.name, "").await?;
        Ok(found.iter().map(|config_map| text(&config_map["metadata"]["name"]).to_owned()).collect())
    }

    /// What `helm list` says of the world's namespace.
    pub async fn helm_releases(&self) -> Result<Vec<Value>> {
        let listed = self.plane.helm(["list", "--output=json", "--namespace", &self.name]).stdout().await?;
        Ok(items(&serde_json::from_str(&listed)?).to_vec())
    }

    /// Waits for held pods that match a label selector, and has their `hold` containers behave as `image`.
    pub async fn release_pods(&self, selector: &str, image: &str) -> Result<()> {
        let what = format!("a held pod with {selector}");
        let held = eventually(&what, || async {
            let mut pods = self.api().list("Pod", &self.name, selector).await?;
            pods.retain(|pod| pod["metadata"]["annotations"][RELEASE_ANNOTATION].is_null());
            Ok(Some(pods).filter(|pods| !pods.is_empty()))
        });
        self.run_as(held.await?, image).await
    }

    /// Has the `hold` containers of the pods that match behave as `image`, although they were released before.
    pub async fn release_pods_again(&self, selector: &str, image: &str) -> Result<()> {
        self.run_as(self.api().list("Pod", &self.name, selector).await?, image).await
    }

    async fn run_as(&self, pods: Vec<Value>, image: &str) -> Result<()> {
        for pod in pods {
            let release = json!({"metadata": {"annotations": {RELEASE_ANNOTATION: image}}});
            self.object("Pod", text(&pod["metadata"]["name"])).patch(release).await?;
        }
        Ok(())
    }

    /// Plimsoll's writes so far to this world's objects, without dry runs.
    pub fn writes(&self) -> Vec<Write> {
        let ours = |write: &Write| write.namespace.contains(&self.name) || write.name.contains(&self.name);
        self.plane.writes().into_iter().filter(|write| ours(write) && !write.dry_run).collect()
    }

    fn explained(&self, object: Object) -> Object {
        object.explained_by(self.controller.log_path(), &self.name)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let (api, workspace) = (self.api().clone(), self.workspace.clone());
        let ours = format!("{WORLD_LABEL}={}", self.name);
        runtime().spawn(async move {
            api.delete_all("Notifier", &workspace, &ours).await?;
            api.delete_all("GitRepo", &workspace, &ours).await?;
            api.delete_all("HelmOp", &workspace, &ours).await?;
            api.delete_all("Cluster", &workspace, &ours).await
        });
    }
}
