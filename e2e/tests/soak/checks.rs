//! What must hold after every run, judged from every version of every object.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use testbed::{Gitea, History, World, eventually, is_ready, text};

use super::story::{Objects, PLANTED_SECRET, Story};

const DEPLOYED_BY_HELM: &str = "labelSelector=app.kubernetes.io/managed-by%3DHelm";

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
        Ok(Self {
            config_maps: world.api().record("ConfigMap", &world.name, DEPLOYED_BY_HELM).await?,
            gitrepo: world.in_workspace("GitRepo", &world.name).record().await?,
            bundles: world.api().record("Bundle", "", &children).await?,
            deployments: world.api().record("BundleDeployment", "", &children).await?,
            world,
        })
    }

    pub async fn check_deployed(&self, story: &Story) -> Result<()> {
        let folders: Vec<&String> = story.folders.keys().collect();
        self.only_these_remain(&folders, &story.objects()).await?;
        eventually("the watch to catch up", || async {
            Ok(self.states().pop().filter(|(_, objects)| *objects == story.objects()))
        })
        .await?;
        self.no_object_was_replaced()?;
        self.ready_was_always_true(story)
    }

    pub async fn check_removed(&self) -> Result<()> {
        self.only_these_remain(&[], &Objects::new()).await?;
        self.no_secret_leaked().await
    }

    /// Finalizers and uninstalls may still be on their way, so this waits.
    async fn only_these_remain(&self, folders: &[&String], objects: &Objects) -> Result<()> {
        let mut expected: BTreeSet<String> =
            objects.iter().map(|(name, value)| format!("ConfigMap {name} {value}")).collect();
        for folder in folders {
            let bundle = self.world.named(&format!("apps-{folder}"));
            expected.extend(["Bundle", "BundleDeployment", "deployed release"].map(|kind| format!("{kind} {bundle}")));
            expected.insert(format!("Secret {folder}"));
        }
        let equal = || async { Ok((self.inventory().await? == expected).then_some(())) };
        let result = eventually("the cluster to equal git", equal).await;
        let found = self.inventory().await?;
        result.with_context(|| format!("extra: {:?}, missing: {:?}", &found - &expected, &expected - &found))
    }

    /// All that the GitRepo has left in the cluster, one line each.
    async fn inventory(&self) -> Result<BTreeSet<String>> {
        let (api, namespace) = (self.world.api(), &self.world.name);
        let name = |object: &Value| {
            let stuck = if object["metadata"]["deletionTimestamp"].is_null() { "" } else { " (being deleted)" };
            format!("{}{stuck}", text(&object["metadata"]["name"]))
        };
        let mut lines = BTreeSet::new();
        for kind in ["Bundle", "BundleDeployment"] {
            let children = api.list(kind, "", &format!("fleet.cattle.io/repo-name={namespace}")).await?;
            lines.extend(children.iter().map(|child| format!("{kind} {}", name(child))));
        }
        for object in api.list("ConfigMap", namespace, "").await? {
            lines.extend(object["data"]["value"].as_str().map(|value| format!("ConfigMap {} {value}", name(&object))));
        }
        for secret in api.list("Secret", namespace, "").await? {
            let labels = &secret["metadata"]["labels"];
            let release = text(&labels["name"]);
            let line = match labels["status"].as_str() {
                Some("superseded" | "failed") if lines.contains(&format!("BundleDeployment {release}")) => continue,
                Some(status) => format!("{status} release {release}"),
                None => format!("Secret {}", name(&secret)),
            };
            lines.insert(line);
        }
        Ok(lines)
    }

    /// The ConfigMaps after each change to them, with that change's revision.
    fn states(&self) -> Vec<(u64, Objects)> {
        let mut objects = Objects::new();
        let replay = |change: testbed::Version| {
            let name = text(&change.object["metadata"]["name"]).to_owned();
            if change.deleted {
                objects.remove(&name);
            } else {
                objects.insert(name, text(&change.object["data"]["value"]).to_owned());
            }
            (change.revision(), objects.clone())
        };
        self.config_maps.changes().into_iter().map(replay).collect()
    }

    fn no_object_was_replaced(&self) -> Result<()> {
        let mut uids = HashMap::new();
        for version in self.config_maps.versions() {
            let (name, uid) = (text(&version["metadata"]["name"]), &version["metadata"]["uid"]);
            let first = uids.entry(name.to_owned()).or_insert_with(|| uid.clone());
            ensure!(first == uid, "{name} was deleted and created again");
        }
        Ok(())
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
