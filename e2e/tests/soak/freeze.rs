//! The ways to stop changes, and what a cluster may not lose while they are stopped.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{World, eventually};

use super::checks::{is_atomic, place};
use super::folder::STORY_LABEL;
use super::story::Story;
use crate::story::window;

/// `Cluster` and `Window` freeze the last of a story's clusters, which must be its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freeze {
    GitRepo,
    Bundle,
    Cluster,
    Window,
}

/// A freeze that is in force. A story has only one, so a flag that shows it is never left from another.
pub struct Frozen {
    freeze: Freeze,
    /// The UIDs of what was there and still wanted, by `namespace/name`.
    protected: BTreeMap<String, Value>,
}

impl Freeze {
    pub async fn begin(self, world: &World, story: &mut Story) -> Result<Frozen> {
        self.set(world, story, true).await?;
        let clusters = story.site.clusters;
        let wanted = match self {
            Self::GitRepo => story.objects(),
            Self::Bundle => story.objects_of(story.folders.values().filter(|folder| folder.is_paused), clusters),
            Self::Cluster | Self::Window => story.objects_of(story.folders.values(), &clusters[clusters.len() - 1..]),
        };
        self.comes_into_force(world).await?;
        // A rollback that is under way may still delete what its revision created.
        let live = config_maps(world).await?.into_iter().filter(|it| wanted.contains_key(&place(it)) && !is_atomic(it));
        Ok(Frozen { freeze: self, protected: live.map(|it| (place(&it), it["metadata"]["uid"].clone())).collect() })
    }

    async fn set(self, world: &World, story: &mut Story, is_on: bool) -> Result<()> {
        story.log.push(format!("freeze of the {self:?}: {is_on}"));
        let (cluster, paused) = (story.site.clusters[story.site.clusters.len() - 1], json!({"paused": is_on}));
        match self {
            Self::GitRepo => world.in_workspace("GitRepo", &world.name).patch_spec(paused).await.map(drop),
            Self::Bundle if is_on => story.pause_a_folder().await,
            Self::Bundle => story.resume_folders().await,
            Self::Cluster => world.in_workspace("Cluster", cluster).patch_spec(paused).await.map(drop),
            Self::Window => {
                let spec = window(cluster, if is_on { 6 } else { 0 });
                world.create("Schedule", "nightly", json!({"spec": spec})).await.map(drop)
            }
        }
    }

    /// One deployment that shows it proves that the controller knows.
    async fn comes_into_force(self, world: &World) -> Result<()> {
        let flag = if self == Self::Window { "offSchedule" } else { "paused" };
        let ours = format!("fleet.cattle.io/repo-name={}", world.name);
        eventually(&format!("the freeze of the {self:?} to be in force"), || async {
            let deployments = world.api().list("BundleDeployment", "", &ours).await?;
            Ok(deployments.iter().any(|deployment| deployment["spec"][flag] == true).then_some(()))
        })
        .await
    }
}

impl Frozen {
    /// Checks that nothing was lost, and lets changes through again.
    pub async fn end(mut self, world: &World, story: &mut Story) -> Result<()> {
        let live = config_maps(world).await?;
        self.protected.retain(|_, uid| live.iter().all(|object| object["metadata"]["uid"] != *uid));
        ensure!(
            self.protected.is_empty(),
            "lost during the freeze of the {:?}: {:?}",
            self.freeze,
            self.protected.keys()
        );
        self.freeze.set(world, story, false).await
    }
}

async fn config_maps(world: &World) -> Result<Vec<Value>> {
    world.api().list("ConfigMap", "", &format!("{STORY_LABEL}={}", world.name)).await
}
