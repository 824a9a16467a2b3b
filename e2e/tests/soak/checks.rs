//! What must hold after every run, judged from every version of every object.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use testbed::{Gitea, History, Version, World, eventually, failures, is_ready, text};

use super::folder::{ATOMIC_ANNOTATION, PLANTED_SECRET, STORY_LABEL};
use super::story::{Objects, Story};

/// The Secret in which a release keeps the results of its hooks.
const RESULTS_TYPE: &str = "plimsoll.dev/results.v1";

/// As `namespace/name`.
pub fn place(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// Whether a revision with `helm.atomic` wrote this version of a ConfigMap.
pub fn is_atomic(config_map: &Value) -> bool {
    config_map["metadata"]["annotations"][ATOMIC_ANNOTATION].is_string()
}

/// What [`Witness::inventory`] finds once the last commit is deployed.
fn expected_inventory(story: &Story) -> BTreeSet<String> {
    let mut lines: BTreeSet<_> =
        story.objects().iter().map(|(place, value)| format!("ConfigMap {place} {value}")).collect();
    for (name, folder) in &story.folders {
        let bundle = story.site.bundle(name);
        lines.insert(format!("Bundle {bundle}"));
        for cluster in story.site.clusters {
            let namespace = story.site.namespace(cluster, &folder.area);
            lines.insert(format!("BundleDeployment {bundle} {cluster}"));
            lines.insert(format!("deployed release {namespace}/{}", folder.release_name.as_ref().unwrap_or(&bundle)));
            lines.insert(format!("Secret {namespace}/{name}"));
            lines.extend(folder.forced_selector.iter().map(|app| format!("Deployment {namespace}/{name} {app}")));
        }
    }
    lines
}

fn line(object: &Value, description: String) -> String {
    if object["metadata"]["deletionTimestamp"].is_null() { description } else { description + " (being deleted)" }
}

pub struct Witness {
    world: Rc<World>,
    config_maps: History,
    gitrepo: History,
    bundles: History,
    deployments: History,
}

impl Witness {
    pub async fn start(world: Rc<World>) -> Result<Self> {
        let children = format!("labelSelector=fleet.cattle.io/repo-name%3D{}", world.name);
        let ours = format!("labelSelector={STORY_LABEL}%3D{}", world.name);
        Ok(Self {
            config_maps: world.api().record("ConfigMap", "", &ours).await?,
            gitrepo: world.in_workspace("GitRepo", &world.name).record().await?,
            bundles: world.api().record("Bundle", "", &children).await?,
            deployments: world.api().record("BundleDeployment", "", &children).await?,
            world,
        })
    }

    pub async fn check_deployed(&self, story: &Story) -> Result<()> {
        self.only_these_remain(story, &expected_inventory(story)).await?;
        eventually("the watch to catch up", || async {
            Ok(self.states().pop().filter(|(_, objects)| *objects == story.objects()))
        })
        .await?;
        self.no_object_was_replaced(story)?;
        self.ready_was_always_true(story)
    }

    pub async fn check_removed(&self, story: &Story) -> Result<()> {
        self.only_these_remain(story, &BTreeSet::new()).await?;
        self.no_secret_leaked().await
    }

    /// Each deployment that has a short time-out, and may go on, comes to be Ready or to name a failure.
    pub async fn no_wait_stays_silent(&self) -> Result<()> {
        let is_silent = |it: &Value| {
            let spec = &it["spec"];
            let may_go_on = spec["paused"] != true
                && spec["offSchedule"] != true
                && spec["stagedDeploymentID"] == spec["deploymentID"];
            spec["options"]["helm"]["timeoutSeconds"].is_number()
                && may_go_on
                && !is_ready(it)
                && failures(it).is_empty()
        };
        let ours = format!("fleet.cattle.io/repo-name={}", self.world.name);
        eventually("every wait to end or to be named", || async {
            Ok((!self.world.api().list("BundleDeployment", "", &ours).await?.iter().any(is_silent)).then_some(()))
        })
        .await
    }

    /// Finalizers and uninstalls may still be on their way, so this waits.
    async fn only_these_remain(&self, story: &Story, expected: &BTreeSet<String>) -> Result<()> {
        let equal = || async { Ok((self.inventory(story).await? == *expected).then_some(())) };
        let result = eventually("the cluster to equal git", equal).await;
        let found = self.inventory(story).await?;
        result.with_context(|| format!("extra: {:?}, missing: {:?}", &found - expected, expected - &found))
    }

    /// All that the GitRepo has left in the cluster, and every hold, one line each.
    async fn inventory(&self, story: &Story) -> Result<BTreeSet<String>> {
        let (api, ours) = (self.world.api(), format!("fleet.cattle.io/repo-name={}", self.world.name));
        let app = self.world.in_workspace("GitRepo", &self.world.name).find().await?;
        let bundles = api.list("Bundle", &self.world.workspace, &ours).await?;
        let deployments = api.list("BundleDeployment", "", &ours).await?;

        let all_failures = app.iter().chain(&bundles).chain(&deployments).flat_map(failures);
        let holds = all_failures.filter(|failure| failure.reason == "DeletionHeld");
        let mut lines: BTreeSet<_> = holds.map(|hold| format!("hold: {}", hold.message)).collect();
        lines.extend(bundles.iter().map(|it| line(it, format!("Bundle {}", text(&it["metadata"]["name"])))));
        for deployment in &deployments {
            let metadata = &deployment["metadata"];
            let (name, cluster) = (text(&metadata["name"]), text(&metadata["labels"]["fleet.cattle.io/cluster"]));
            lines.insert(line(deployment, format!("BundleDeployment {name} {cluster}")));
        }
        for namespace in &story.namespaces {
            lines.extend(self.contents_of(namespace).await?);
        }
        Ok(lines)
    }

    async fn contents_of(&self, namespace: &str) -> Result<Vec<String>> {
        let api = self.world.api();
        let mut lines = Vec::new();
        for (kind, detail) in [("ConfigMap", "/data/value"), ("Deployment", "/spec/selector/matchLabels/app")] {
            let describe = |it: &Value| Some(line(it, format!("{kind} {} {}", place(it), text(it.pointer(detail)?))));
            lines.extend(api.list(kind, namespace, "").await?.iter().filter_map(describe));
        }
        let secrets = api.list("Secret", namespace, "").await?;
        let labels = || secrets.iter().map(|secret| &secret["metadata"]["labels"]);
        let deployed: Vec<_> = labels().filter(|it| it["status"] == "deployed").map(|it| text(&it["name"])).collect();
        for (secret, labels) in secrets.iter().zip(labels()) {
            let release = text(&labels["name"]);
            lines.push(match labels["status"].as_str() {
                Some("superseded" | "failed" | "uninstalled") if deployed.contains(&release) => continue,
                Some(status) => format!("{status} release {namespace}/{release}"),
                None if secret["type"] == RESULTS_TYPE && !deployed.is_empty() => continue,
                None => line(secret, format!("Secret {}", place(secret))),
            });
        }
        Ok(lines)
    }

    /// The ConfigMaps after each change to them, with that change's revision.
    fn states(&self) -> Vec<(u64, Objects)> {
        let mut objects = Objects::new();
        let replay = |change: Version| {
            let name = place(&change.object);
            if change.deleted {
                objects.remove(&name);
            } else {
                objects.insert(name, text(&change.object["data"]["value"]).to_owned());
            }
            (change.revision(), objects.clone())
        };
        self.config_maps.changes().into_iter().map(replay).collect()
    }

    /// Only a rollback has an excuse: it deletes what its revision created, and brings back what that had pruned.
    fn no_object_was_replaced(&self, story: &Story) -> Result<()> {
        let (changes, wanted) = (self.config_maps.changes(), story.objects());
        let mut births: HashMap<String, &Version> = HashMap::new();
        for (index, change) in changes.iter().enumerate() {
            let name = place(&change.object);
            let birth = *births.entry(name.clone()).or_insert(change);
            if !change.deleted {
                continue;
            }
            births.remove(&name);
            let comes_back = changes[index + 1..].iter().any(|later| place(&later.object) == name);
            let was_undone = is_atomic(&birth.object) && !self.was_ready_with(story, &name, change.revision());
            let was_restored = story.has_used_atomic && !wanted.contains_key(&name);
            ensure!(!comes_back || was_undone || was_restored, "{name} was deleted and created again");
        }
        Ok(())
    }

    /// Whether, before a revision, the GitRepo had been Ready at a commit that has this object.
    fn was_ready_with(&self, story: &Story, name: &str, revision: u64) -> bool {
        let claims = self.gitrepo.changes().into_iter().filter(|it| it.revision() < revision && is_ready(&it.object));
        let mut deployed = claims.filter_map(|claim| story.commits.get(text(&claim.object["status"]["commit"])));
        deployed.any(|objects| objects.contains_key(name))
    }

    /// Whenever the GitRepo said Ready at a commit, all of that commit's objects had been there together.
    fn ready_was_always_true(&self, story: &Story) -> Result<()> {
        let states = self.states();
        for claim in self.gitrepo.changes().iter().filter(|version| is_ready(&version.object)) {
            let commit = text(&claim.object["status"]["commit"]);
            let wanted = story.commits.get(commit).with_context(|| format!("Ready at the broken commit {commit}"))?;
            let earlier = || states.iter().take_while(|(revision, _)| *revision < claim.revision());
            let applied =
                earlier().any(|(_, objects)| wanted.iter().all(|(name, value)| objects.get(name) == Some(value)));
            ensure!(applied, "Ready at {commit}, which has {wanted:?}, while the cluster had {:?}", earlier().last());
        }
        Ok(())
    }

    async fn no_secret_leaked(&self) -> Result<()> {
        let versions = [&self.gitrepo, &self.bundles, &self.deployments].into_iter().flat_map(History::versions);
        let statuses = versions.map(|version| version["status"].to_string());
        let events = self.world.api().list("Event", "", "").await?;
        let log = self.world.controller.log();
        let login = format!("{}:{}", Gitea::USER, Gitea::PASSWORD);
        let secrets =
            [PLANTED_SECRET, Gitea::PASSWORD, &BASE64_STANDARD.encode(PLANTED_SECRET), &BASE64_STANDARD.encode(login)];
        for shown in statuses.chain(events.iter().map(Value::to_string)).chain(log.lines().map(String::from)) {
            ensure!(!secrets.iter().any(|secret| shown.contains(secret)), "a secret leaked: {shown}");
            ensure!(!shown.contains("panicked"), "the controller panicked: {shown}");
        }
        Ok(())
    }
}
