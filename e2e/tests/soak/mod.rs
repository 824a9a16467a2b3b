//! The seeded fault suite. While commits stream in, the controller is killed and its servers misbehave.
//!
//! A seed fixes the commits and the kinds and odds of the faults, but not their timing.
//! `SEEDS=17..18 make soak` runs one again.

mod checks;
mod faults;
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
use story::Story;

const QUICK_SEEDS: Range<u64> = 0..2;
const SEEDS_AT_ONCE: usize = 4;
const COMMITS: usize = 8;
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
    api: Server,
    git: Server,
    registry: Server,
}

impl Run {
    async fn start(seed: u64) -> Result<Self> {
        let api = ControlPlane::shared().await?.proxy().await?;
        let launch = Launch::default().through(&api).env("PLIMSOLL_LOG_LEVEL", "debug");
        let world = Rc::new(World::with_own_controller(launch).await?);
        let (git, registry) = (world.gitea.proxy().await?, world.gitea.proxy().await?);
        Ok(Self { seed, rng: Rng::with_seed(seed), world, api, git, registry })
    }

    async fn play(mut self) -> Result<()> {
        let repo = self.world.gitea.create_private_repo(&self.world.name).await?;
        let mut story = Story::begin(repo, self.rng.fork()).await?;
        let witness = Witness::start(self.world.clone()).await?;
        let app = self.create_gitrepo(&story).await?;

        self.break_servers();
        for _ in 0..COMMITS {
            self.disturb().await?;
            story.push_a_change().await?;
        }
        self.disturb().await?;
        story.mend().await?;
        self.heal_servers();
        app.becomes_ready_at(&story.repo.head()).await?;
        witness.check_deployed(&story).await.context("after the last commit")?;

        self.break_servers();
        app.delete().await?;
        self.disturb().await?;
        self.heal_servers();
        app.disappears().await?;
        witness.check_removed().await.context("after the GitRepo was deleted")
    }

    /// Odd seeds keep their Bundles' contents in the registry.
    async fn create_gitrepo(&self, story: &Story) -> Result<Object> {
        let world = &self.world;
        let login = world.create_git_secret(&world.named("git")).await?;
        let mut spec = json!({"repo": story.repo.url_through(&self.git), "clientSecretName": login.name});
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
