//! `--commit-labels=changed`: a push writes only what it changes.

mod showing;
mod waiting;

use anyhow::Result;
use serde_json::json;
use testbed::{Launch, World};

use crate::story::{Files, Story, map};

const COMMIT: &str = "/metadata/labels/fleet.cattle.io~1commit";

fn only_changed() -> Launch {
    Launch::default().flag("--commit-labels", "changed")
}

/// `app` depends on the Bundle `NAME-db`.
fn app_files(world: &World) -> Files {
    files! {
        "app/fleet.yaml" => json!({"dependsOn": [{"name": world.named("db")}]}),
        "app/it.yaml" => map("app", "1"),
    }
}

fn db_files() -> Files {
    files! {"db/fleet.yaml" => "{}", "db/it.yaml" => map("db", "1")}
}

async fn app_and_db(launch: Launch) -> Result<Story> {
    let world = World::with_own_controller(launch).await?;
    let files = [app_files(&world), db_files()].concat();
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    Ok(story)
}

async fn start_again_with_all(story: &mut Story) -> Result<()> {
    let launch = Launch::default().flag("--shard-id", &story.world.name);
    story.world.controller = launch.start(&story.world.plane).await?;
    Ok(())
}
