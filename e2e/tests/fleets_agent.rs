//! Taking a cluster over from an agent that Fleet manages. The tests play Fleet's part.

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use testbed::manifests::{deployment, merged};
use testbed::{Object, World, folder_with, text};

use crate::story::{Story, fleet, map};

const SCOPE: &str = "cattle-fleet-local-system";
const SET_ID: &str = "objectset.rio.cattle.io/id";

/// A Cluster that Fleet has imported, and whose agent has just checked in.
async fn imported(world: &World, spec: Value) -> Result<Object> {
    let cluster = world.create("Cluster", "edge", json!({"spec": spec})).await?;
    cluster.patch_status(json!({"agent": {"lastSeen": jiff::Timestamp::now(), "namespace": SCOPE}})).await?;
    world.create_secret("login", "Opaque", json!({"value": world.plane.kubeconfig_at(world.api().url())})).await?;
    cluster.patch_spec(json!({"kubeConfigSecret": "login"})).await?;
    Ok(cluster)
}

/// Installs `objects` as Fleet's agent does for this BundleDeployment, and reports that.
async fn deploy_as_fleet(world: &World, deployment: &Object, set_id: &str, objects: &[Value]) -> Result<()> {
    let promoted = |it: &Value| it["spec"]["deploymentID"].as_str().filter(|id| !id.is_empty()).map(String::from);
    let (name, id) = (&deployment.name, deployment.shows("get a version", promoted).await?);
    let labels = json!({"objectset.rio.cattle.io/hash": hex::encode(Sha1::digest(set_id))});
    let marks = json!({"metadata": {"annotations": {SET_ID: set_id}, "labels": labels}});
    let annotations = json!({"fleet.cattle.io/bundle-id": name, "fleet.cattle.io/agent-namespace": SCOPE});
    let manifests = objects.iter().map(|object| format!("---\n{}\n", merged(object.clone(), marks.clone())));
    let chart = files! {
        "Chart.yaml" => json!({"apiVersion": "v2", "name": name, "version": "0.0.0", "annotations": annotations}),
        "templates/all.yaml" => manifests.collect::<String>(),
    };
    let install = world.plane.helm(["install", name, "--server-side=false", "--namespace", &world.name]);
    install.arg(folder_with(chart)?).stdout().await?;
    let conditions = ["Deployed", "Installed", "Monitored", "Ready"].map(|it| json!({"type": it, "status": "True"}));
    let release = format!("{}/{name}:1", world.name);
    let status = json!({
        "appliedDeploymentID": id, "release": release, "ready": true, "nonModified": true, "conditions": conditions,
    });
    deployment.patch_status(status).await.map(drop)
}

/// The guide's step by hand.
async fn take_over(cluster: &Object) -> Result<()> {
    cluster.patch(json!({"metadata": {"labels": {"plimsoll.dev/deploy": "direct"}}})).await?;
    cluster.patch_status(json!({"agent": null})).await.map(drop)
}

#[tokio::test]
async fn fleets_agent_stays_stopped() -> Result<()> {
    let world = fleet(&[]).await?;
    let cluster = imported(&world, json!({})).await?;
    let agent = merged(deployment("fleet-agent", "ok"), json!({"spec": {"replicas": 1}}));
    let spec = json!({
        "defaultNamespace": world.name,
        "helm": {"takeOwnership": true},
        "correctDrift": {"enabled": true},
        "resources": [{"name": "agent.yaml", "content": agent.to_string()}],
        "targets": [{"clusterName": "edge"}],
    });
    let bundle = world.create("Bundle", "fleet-agent-edge", json!({"spec": spec})).await?;
    let home = cluster.until("get a namespace", |it| it["status"]["namespace"].is_string()).await?;
    let of_agent = world.plane.object("BundleDeployment", text(&home["status"]["namespace"]), &bundle.name);
    deploy_as_fleet(&world, &of_agent, "fleet-agent-bootstrap", &[agent]).await?;
    bundle.becomes_ready().await?;
    let agent = world.object("Deployment", "fleet-agent");
    let stopped = agent.patch_spec(json!({"replicas": 0})).await?["metadata"]["generation"].take();

    take_over(&cluster).await?;
    of_agent.disappears().await?;
    let story = Story::on(world, files! {"it.yaml" => map("it", "")}, json!({})).await?;
    story.app.becomes_ready().await?;
    cluster.becomes_ready().await?;
    bundle
        .until("say why", |it| it["status"]["warnings"].to_string().contains("Fleet's agent is not deployed"))
        .await?;
    assert_eq!(agent.get().await?["metadata"]["generation"], stopped);
    Ok(())
}

#[rstest]
#[case::ranchers_local_agent(json!({"agentNamespace": SCOPE}), SCOPE, SCOPE)]
#[case::a_scope_that_the_cluster_does_not_name(json!({}), "unheard-of", "")]
#[case::marked_without_the_scope(json!({"agentNamespace": SCOPE}), "", SCOPE)]
#[tokio::test]
async fn set_ids_have_the_scope_and_what_was_paused_prunes_afterwards(
    #[case] spec: Value,
    #[case] scope_before: &str,
    #[case] scope_after: &str,
) -> Result<()> {
    let world = fleet(&[]).await?;
    let cluster = imported(&world, spec).await?;
    let set_id = |scope: &str| format!("default-{}-{scope}", world.name).trim_end_matches('-').to_owned();
    let (before, after) = (set_id(scope_before), set_id(scope_after));
    let story = Story::on(world, files! {"a.yaml" => map("a", ""), "b.yaml" => map("b", "")}, json!({})).await?;
    let (world, app) = (&story.world, &story.app);
    let deployment = world.bundle_deployment_on("edge", "").await?;
    deploy_as_fleet(world, &deployment, &before, &[map("a", ""), map("b", "")]).await?;
    app.becomes_ready().await?;
    app.patch_spec(json!({"paused": true})).await?;
    deployment.has("/spec/paused", true).await?;
    let kept = world.object("ConfigMap", "a");
    let uid = kept.uid().await?;

    take_over(&cluster).await?;
    let taken = deployment.until("be looked at", |it| it["status"]["steps"].is_array()).await?;
    assert!(taken["status"]["modifiedStatus"].is_null(), "{taken}");
    let commit = story.repo.push([("b.yaml", "")]).await?;
    app.patch_spec(json!({"paused": false})).await?;
    app.becomes_ready_at(&commit).await?;
    assert_eq!(world.config_maps().await?, ["a"]);
    let metadata = kept.get().await?["metadata"].take();
    assert_eq!([&metadata["uid"], &metadata["annotations"][SET_ID]], [&uid, &after]);

    // Fleet's agent knows its releases by this.
    if !scope_after.is_empty() {
        let shown = world.plane.helm(["get", "metadata", &world.name, "--output=json", "--namespace", &world.name]);
        let shown: Value = serde_json::from_str(&shown.stdout().await?)?;
        assert_eq!(shown["annotations"]["fleet.cattle.io/agent-namespace"], SCOPE);
    }
    Ok(())
}
