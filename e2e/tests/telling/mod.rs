//! History, events, the on-call verbs, rollbacks, promotion and notifications.

mod history;
mod notifications;
mod orders;
mod promotion;
mod rollback;
mod services;

use anyhow::Result;
use serde_json::Value;
use testbed::{Object, Output, World, items, text};

/// Runs a command on an object of the world's workspace.
async fn run(world: &World, verb: &str, kind: &str, object: &Object, more: &[&str]) -> Result<Output> {
    let about = format!("{kind}/{}", object.name);
    world.plane.plimsoll([verb, &about, "-n", &world.workspace]).args(more).output().await
}

/// As `run`, for a command that must succeed. Gives what it printed.
async fn order(world: &World, verb: &str, kind: &str, object: &Object, more: &[&str]) -> Result<String> {
    let output = run(world, verb, kind, object, more).await?;
    anyhow::ensure!(output.code == Some(0), "{verb} ended with {:?}: {}{}", output.code, output.stdout, output.stderr);
    Ok(output.stdout + &output.stderr)
}

/// Each entry's commit or version and its result, newest first.
fn results(source: &Value) -> Vec<(&str, &str)> {
    let entries = items(&source["status"]["history"]).iter();
    entries.map(|it| (text(it.get("commit").unwrap_or(&it["version"])), text(&it["result"]))).collect()
}
