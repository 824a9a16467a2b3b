//! Ordinary pushes that must not delete what is running, and the holds that stop them.

mod approval;
mod atomic;
mod confirmation;
mod crossings;
mod diff;
mod force;
mod frozen;
mod moves;
mod neighbours;
mod order;
mod promises;
mod stock_agent;
mod typos;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Change, Failure, Object, World, failures, is_ready};

use crate::story::{Files, Story};

const HELD: &str = "DeletionHeld";
/// What a hold says if a person can lift it.
const WAY_OUT: &str = "plimsoll approve";

/// Objects that must outlive what follows, with the UIDs that they have now.
struct Survivors(Vec<(Object, String)>);

impl Survivors {
    async fn of(objects: impl IntoIterator<Item = Object>) -> Result<Self> {
        let mut survivors = Vec::new();
        for object in objects {
            let uid = object.uid().await?;
            survivors.push((object, uid));
        }
        Ok(Self(survivors))
    }

    async fn config_maps(world: &World, names: &[&str]) -> Result<Self> {
        Self::of(names.iter().map(|name| world.object("ConfigMap", name))).await
    }

    /// The Bundle and BundleDeployment of a folder, and some of its ConfigMaps.
    async fn folder(world: &World, folder: &str, names: &[&str]) -> Result<Self> {
        let config_maps = names.iter().map(|name| world.object("ConfigMap", name));
        Self::of(config_maps.chain([world.bundle(folder), world.bundle_deployment(folder).await?])).await
    }

    async fn are_intact(&self) -> Result<()> {
        for (object, uid) in &self.0 {
            let (metadata, name) = (object.get().await?["metadata"].take(), &object.name);
            ensure!(metadata["uid"] == *uid, "{name} was deleted and created again");
            ensure!(metadata["deletionTimestamp"].is_null(), "{name} is being deleted");
        }
        Ok(())
    }
}

/// Waits for a hold that says all of `words`.
async fn is_held(object: &Object, words: &[&str]) -> Result<Failure> {
    let says_all = |it: &Failure| it.reason == HELD && words.iter().all(|word| it.message.contains(word));
    let what = format!("hold a deletion, saying {words:?}");
    let hold = object.shows(&what, |it| failures(it).into_iter().find(says_all)).await?;
    assert!(hold.tolerated, "{hold:?}");
    Ok(hold)
}

fn holds_nothing(object: &Value) -> bool {
    failures(object).iter().all(|failure| failure.reason != HELD)
}

/// Waits until the GitRepo is Ready at the head of `main`, with no hold left.
async fn settles(story: &Story) -> Result<()> {
    let head = story.repo.head();
    let is_settled = |app: &Value| app["status"]["commit"] == head && is_ready(app) && holds_nothing(app);
    story.app.until(&format!("be Ready at {head} and hold nothing"), is_settled).await.map(drop)
}

/// Approves the deletions of the world's `gitrepo` or `helmop`.
async fn approve(world: &World, kind: &str) -> Result<()> {
    let subject = format!("{kind}/{}", world.name);
    world.plane.plimsoll(["approve", &subject, "--deletions", "-n", &world.workspace]).stdout().await.map(drop)
}

/// A ConfigMap of the world's namespace, as a hold lists it.
fn listed(world: &World, name: &str) -> String {
    format!("ConfigMap {}/{name}", world.name)
}

/// A GitRepo's spec that makes a Bundle of each top-level folder.
fn each_folder() -> Value {
    json!({"paths": ["*"]})
}

/// One commit that makes `changes` and then writes `files`. Returns once the GitRepo has fetched it.
async fn push(story: &Story, changes: impl IntoIterator<Item = Change>, files: Files) -> Result<()> {
    let writes = files.into_iter().map(|(path, content)| Change::write(path, content));
    let commit = story.repo.commit(changes.into_iter().chain(writes)).await?;
    story.app.has("/status/commit", commit).await.map(drop)
}

/// Plays the volume controller.
async fn bind(claim: &Object) -> Result<()> {
    claim.appears().await?;
    claim.patch_status(json!({"phase": "Bound"})).await.map(drop)
}
