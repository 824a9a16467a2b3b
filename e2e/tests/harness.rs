//! The testbed's own moving parts, so that a story which fails points at Plimsoll.

use anyhow::Result;
use serde_json::json;
use testbed::manifests::{deployment, job, merged};
use testbed::{Answer, ControlPlane, Gitea, tool, unique};

#[tokio::test]
async fn the_simulated_kubelet_drives_real_workload_controllers() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let namespace = unique("kubelet");
    plane.api().create_namespace(&namespace).await?;
    let create = |manifest| plane.apply(merged(manifest, json!({"metadata": {"namespace": namespace}})));

    let web = create(deployment("web", "nginx:1")).await?;
    let passing = create(job("passing", "migrate")).await?;
    let failing = create(job("failing", "exit-3")).await?;

    web.has("/status/availableReplicas", 1).await?;
    passing.has_condition("Complete", "True").await?;
    failing.has_condition("Failed", "True").await?;
    Ok(())
}

#[tokio::test]
async fn the_proxy_passes_git_through_and_fails_on_demand() -> Result<()> {
    let gitea = Gitea::shared().await?;
    let repo = gitea.create_repo(&unique("proxied")).await?;
    repo.push([("a.txt", "one")]).await?;
    let commit = repo.push([("b.txt", "two")]).await?;
    let proxy = gitea.proxy().await?;
    let list = || tool("git").args(["ls-remote", &repo.url_through(&proxy), "main"]).output();

    assert!(list().await?.stdout.starts_with(&commit));
    proxy.go_down().await;
    assert_eq!(list().await?.code, Some(128));
    proxy.come_up().await?;
    proxy.intercept(|_| Some(Answer::status(503).into()));
    assert!(list().await?.stderr.contains("503"));
    proxy.heal();
    assert!(list().await?.stdout.starts_with(&commit));
    Ok(())
}
