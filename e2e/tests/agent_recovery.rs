//! An agent that cannot work says so, and mending the cause is enough.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Launch, World, eventually};

use crate::edge::{Edge, decoded, electing};

#[tokio::test]
async fn an_agent_whose_heartbeat_is_refused_is_not_ready() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let edge = Edge::join(&world, world.plane.clone(), json!({})).await?;
    edge.process.terminate().await?;
    edge.link.intercept(|it| (it.method == "PATCH").then(|| Answer::api_status(403, "Forbidden").into()));
    edge.process.respawn()?;
    edge.process.becomes_unready("send a heartbeat").await?;
    edge.link.heal();
    edge.process.becomes_ready().await
}

#[tokio::test]
async fn a_new_token_leads_a_running_agent_to_a_new_address() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let mut edge = Edge::beating_every(1, &world, world.plane.clone(), json!({})).await?;
    edge.link.go_down().await;
    edge.values["apiServerURL"] = world.api().url().into();
    edge.invite().await?;
    assert!(decoded(&edge.credentials().await?, "kubeconfig")?.contains(world.api().url()));
    Ok(())
}

#[tokio::test]
async fn a_replica_that_cannot_register_lets_another_try() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let edge = Edge::join(&world, world.plane.clone(), json!({})).await?;
    edge.process.terminate().await?;
    edge.plane.object("Secret", &edge.namespace, "fleet-agent").delete().await?;
    let token = edge.leave_token().await?;

    let api = edge.plane.proxy().await?;
    api.intercept(|it| it.path.contains("/configmaps/").then(|| Answer::api_status(403, "Forbidden").into()));
    let broken =
        electing(Launch::agent()).through(&api).flag("--namespace", &edge.namespace).spawn(&edge.plane).await?;
    eventually("it to fail", || async { Ok(broken.log().contains("read ConfigMap").then_some(())) }).await?;
    edge.process.restart().await?;
    token.disappears().await
}
