//! What a status says while things go wrong, as Rancher and the command line show it.

mod dashboard;
mod holds;
mod pipelines;
mod waits;

use anyhow::Result;
use serde_json::Value;
use testbed::{Object, World, text};

/// What `plimsoll COMMAND KIND/NAME -o json` prints.
async fn asked(world: &World, command: &str, about: &Object) -> Result<Value> {
    let name = format!("{}/{}", text(&about.get().await?["kind"]), about.name);
    let output = world.plane.plimsoll([command, &name, "-n", &about.namespace, "-o", "json"]).output().await?;
    Ok(serde_json::from_str(&output.stdout)?)
}
