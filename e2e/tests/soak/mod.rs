//! The seeded fault suite. While commits stream in, the controller is killed and its servers misbehave.
//!
//! A seed fixes the commits, the freeze, and the kinds and odds of the faults, but not their timing.
//! `SEEDS=17..18 make soak` runs one again.

mod checks;
mod faults;
mod folder;
mod freeze;
mod story;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use futures::StreamExt;
use serde_json::json;
use testbed::{ControlPlane, Gitea, Launch, Object, Server, World};

use checks::Witness;
use folder::{Break, Site};
use freeze::Freeze;
use story::Story;

const QUICK_SEEDS: Range<u64> = 0..2;
const SEEDS_AT_ONCE: usize = 4;
const COMMITS: usize = 8;
/// How many of them are pushed during the freeze.
const FROZEN_COMMITS: usize = 3;
const LOCAL: &[&str] = &["local"];
const OWN_CLUSTERS: &[&str] = &["canary", "prod"];
const LONGEST_PAUSE_MS: u64 = 900;

#[tokio::test]
async fn the_cluster_ends_equal_to_git_whatever_goes_wrong() -> Result<()> {
    let runs = futures::stream::iter(seeds()?).map(|seed| async move {
        let result = Run::start(seed).await?.play().await;
        println!("seed {seed}: {}", result.as_ref().map_or_else(|error| format!("{error:#}"), |()| "ok".to_owned()));
        Ok(result.is_err().then_some(seed))
    });
    let results: Vec<Result<_>> = runs.buffer_unordered(SEEDS_AT_ONCE).collect().await;
    let failed: Vec<u64> = results.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    Ok(())
}

fn seeds() -> Result<Range<u64>> {
    let Ok(range) = std::env::var("SEEDS") else { return Ok(QUICK_SEEDS) };
    match range.split_once("..").map(|(first, end)| (first.parse(), end.parse())) {
        Some((Ok(first), Ok(end))) if first < end => Ok(first..end),
        _ => bail!("SEEDS is {range:?}; give a range such as 0..200"),
    }
}

struct Run {
    seed: u64,
    rng: Rng,
    world: Rc<World>,
    clusters: &'static [&'static str],
    api: Server,
    git: Server,
    registry: Server,
}

impl Run {
    /// Half of the seeds deploy to the local cluster, and half to two of their own.
    async fn start(seed: u64) -> Result<Self> {
        let api = ControlPlane::shared().await?.proxy().await?;
        let launch = Launch::default().through(&api).env("PLIMSOLL_LOG_LEVEL", "debug");
        let mut world = World::with_own_controller(launch).await?;
        let clusters = if matches!(seed % 4, 1 | 2) { OWN_CLUSTERS } else { LOCAL };
        if clusters == OWN_CLUSTERS {
            world = world.in_own_workspace().await?;
            for name in clusters {
                // A cluster without labels gets no templating.
                world.add_cluster(name, json!({"name": name}), &world.plane.kubeconfig_at(&api.url())).await?;
            }
        }
        let (git, registry) = (world.gitea.proxy().await?, world.gitea.proxy().await?);
        Ok(Self { seed, rng: Rng::with_seed(seed), world: Rc::new(world), clusters, api, git, registry })
    }

    async fn play(mut self) -> Result<()> {
        let repo = self.world.gitea.create_private_repo(&self.world.name).await?;
        let site = Site { name: self.world.name.clone(), clusters: self.clusters };
        let mut story = Story::begin(repo, site, self.rng.fork()).await?;
        let result = self.tell(&mut story).await.with_context(|| format!("in this story:\n{}\n", story.log.join("\n")));
        self.heal_servers();
        result.and(self.remove_clusters().await)
    }

    async fn tell(&mut self, story: &mut Story) -> Result<()> {
        let witness = Witness::start(self.world.clone()).await?;
        let app = self.create_gitrepo(story).await?;
        // Most stories start with something to lose; the others have faults in their first install too.
        if self.rng.u8(..4) > 0 {
            app.has("/status/summary/ready", story.folders.len() * self.clusters.len()).await?;
        }

        self.break_servers();
        let before = self.rng.usize(..=COMMITS - FROZEN_COMMITS);
        self.push_changes(story, before).await?;
        let frozen = match self.choose_freeze() {
            Some(freeze) => Some(freeze.begin(&self.world, story).await?),
            None => None,
        };
        self.push_changes(story, FROZEN_COMMITS).await?;
        if let Some(frozen) = frozen {
            frozen.end(&self.world, story).await?;
        }
        self.push_changes(story, COMMITS - FROZEN_COMMITS - before).await?;
        if story.folders.values().any(|folder| folder.broken == Some(Break::Hang)) {
            self.heal_servers();
            app.has("/status/commit", story.repo.head()).await?;
            witness.no_wait_stays_silent().await?;
        }
        story.mend().await?;
        self.heal_servers();
        app.becomes_ready_at(&story.repo.head()).await?;
        witness.check_deployed(story).await.context("after the last commit")?;

        self.break_servers();
        app.delete().await?;
        self.disturb().await?;
        self.heal_servers();
        app.disappears().await?;
        witness.check_removed(story).await.context("after the GitRepo was deleted")
    }

    async fn push_changes(&mut self, story: &mut Story, count: usize) -> Result<()> {
        for _ in 0..count {
            story.push_a_change().await?;
            self.disturb().await?;
        }
        Ok(())
    }

    /// The local cluster is shared with other tests, and so is never frozen as a whole.
    fn choose_freeze(&mut self) -> Option<Freeze> {
        let choices = if self.clusters == LOCAL {
            [None, None, Some(Freeze::GitRepo), Some(Freeze::Bundle)]
        } else {
            [None, Some(Freeze::Cluster), Some(Freeze::Window), self.rng.choice([Freeze::GitRepo, Freeze::Bundle])]
        };
        self.rng.choice(choices).flatten()
    }

    /// Every controller connects to every Cluster, so those of a finished seed would slow all later ones.
    async fn remove_clusters(&self) -> Result<()> {
        if self.clusters == OWN_CLUSTERS {
            self.world.api().delete_all("Cluster", &self.world.workspace, "").await?;
            for name in self.clusters {
                self.world.in_workspace("Cluster", name).disappears().await?;
            }
        }
        Ok(())
    }

    /// Odd seeds keep their Bundles' contents in the registry.
    async fn create_gitrepo(&self, story: &Story) -> Result<Object> {
        let world = &self.world;
        let login = world.create_git_secret(&world.named("git")).await?;
        let url = story.repo.url_through(&self.git);
        let mut spec = json!({"repo": url, "clientSecretName": login.name, "targetNamespace": null});
        if self.seed % 2 == 1 {
            let reference = format!("{}/{}", self.registry.address(), world.gitea.create_owner(true).await?);
            let access = json!({"reference": reference, "username": Gitea::USER, "password": Gitea::PASSWORD, "basicHTTP": "true"});
            let kind = "fleet.cattle.io/bundle-oci-storage/v1alpha1";
            spec["ociRegistrySecret"] = world.create_secret(&world.named("oci"), kind, access).await?.name.into();
        }
        world.create_gitrepo(&story.repo, spec).await
    }

    fn break_servers(&mut self) {
        self.api.intercept(faults::of_api_server(self.rng.fork()));
        self.git.intercept(faults::of_remote(self.rng.fork()));
        self.registry.intercept(faults::of_remote(self.rng.fork()));
    }

    fn heal_servers(&self) {
        [&self.api, &self.git, &self.registry].into_iter().for_each(Server::heal);
    }

    /// Lets the controller work for a random while, then may kill it or cut its watches.
    async fn disturb(&mut self) -> Result<()> {
        tokio::time::sleep(Duration::from_millis(self.rng.u64(..LONGEST_PAUSE_MS))).await;
        match self.rng.u8(..10) {
            0..3 => self.world.controller.respawn()?,
            3 => {
                self.api.go_down().await;
                self.api.come_up().await?;
            }
            _ => {}
        }
        Ok(())
    }
}
