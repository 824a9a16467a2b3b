//! Running where Fleet is installed, as under Rancher. A small chart and edited CRDs play Fleet's part.

mod definitions;
mod installation;

use anyhow::Result;
use testbed::{Controller, eventually};

async fn has_metric(controller: &Controller, line: &str) -> Result<()> {
    let found = || async { Ok(controller.get("/metrics").await?.lines().any(|it| it == line).then_some(())) };
    eventually(&format!("the metric {line}"), found).await
}
