//! The status fields and labels that the Rancher UI and `kubectl get` read.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::deployment;
use testbed::{World, condition, greeting};

/// Asserts that `object` has every field of `expected`; it may have more.
#[track_caller]
fn assert_has(object: &Value, expected: Value) {
    assert_eq!(&testbed::manifests::merged(object.clone(), expected), object);
}

#[tokio::test]
async fn every_level_shows_progress_then_health_then_failure() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let kubeconfig = world.plane.kubeconfig_at(world.api().url());
    let cluster = world.add_cluster("edge", json!({"env": "test"}), &kubeconfig).await?;
    let cluster_id = format!("{}/edge", world.workspace);
    let files = [("text/app.yaml", greeting("hello")), ("web/app.yaml", deployment("web", "hold").to_string())];
    let repo = world.repo_with(files).await?;
    let app = world.create_gitrepo(&repo, json!({"paths": ["text", "web"]})).await?;

    let settled =
        |found: &Value| found["status"]["summary"]["notReady"] == 1 && found["status"]["summary"]["ready"] == 1;
    let waiting = app.until("have one bundle ready and one not", settled).await?;
    assert_has(
        &waiting["status"],
        json!({
            "readyClusters": 0,
            "desiredReadyClusters": 1,
            "display": {"readyBundleDeployments": "1/2", "state": "NotReady"},
            "resourceCounts": {"desiredReady": 2, "ready": 1, "notReady": 1},
        }),
    );
    assert!(!condition(&waiting, "Reconciling").unwrap().message.is_empty());
    let web = world.bundle_deployment_on("edge", "web").await?;
    let held = web.has("/status/nonReadyStatus/0/name", "web").await?;
    assert!(held["status"]["nonReadyStatus"][0]["summary"]["state"].is_string(), "{held:#}");

    world.release_pods("app=web", "ready").await?;
    let ready = app.becomes_ready().await?;
    let resource = |api_version: &str, kind: &str, kind_id: &str, name: &str| {
        json!({
            "apiVersion": api_version, "kind": kind, "type": kind_id, "id": format!("{}/{name}", world.name),
            "namespace": world.name, "name": name, "state": "Ready", "perClusterState": {"ready": [cluster_id]},
        })
    };
    assert_has(
        &ready["status"],
        json!({
            "commit": repo.head(),
            "gitJobStatus": "Current",
            "readyClusters": 1,
            "summary": {"desiredReady": 2, "ready": 2},
            "display": {"readyBundleDeployments": "2/2", "state": null, "error": null},
            "resourceCounts": {"desiredReady": 2, "ready": 2},
            "perClusterResourceCounts": {&cluster_id: {"desiredReady": 2, "ready": 2}},
            "resources": [resource("apps/v1", "Deployment", "apps.deployment", "web"), resource("v1", "ConfigMap", "configmap", "greeting")],
        }),
    );

    let bundle = world.bundle("web").becomes_ready().await?;
    assert_has(
        &bundle,
        json!({
            "metadata": {"labels": {"fleet.cattle.io/repo-name": world.name}},
            "status": {"summary": {"desiredReady": 1, "ready": 1}, "display": {"readyClusters": "1/1"}},
        }),
    );
    assert!(bundle["status"]["conditions"][0]["lastUpdateTime"].is_string(), "{bundle:#}");

    let deployed = web.becomes_ready().await?;
    assert_has(
        &deployed["metadata"]["labels"],
        json!({
            "fleet.cattle.io/repo-name": world.name,
            "fleet.cattle.io/bundle-name": world.named("web"),
            "fleet.cattle.io/bundle-namespace": world.workspace,
            "fleet.cattle.io/cluster": "edge",
            "fleet.cattle.io/cluster-namespace": world.workspace,
        }),
    );
    assert_has(
        &deployed["status"],
        json!({"ready": true, "nonModified": true, "display": {"state": "Ready", "deployed": "True"}}),
    );
    assert_has(
        &deployed["status"]["resources"][0],
        json!({"kind": "Deployment", "name": "web", "namespace": world.name}),
    );

    let counted = cluster.has("/status/readyGitRepos", 1).await?;
    assert_has(
        &counted["status"],
        json!({
            "desiredReadyGitRepos": 1,
            "display": {"readyBundles": "2/2"},
            "summary": {"ready": 2},
            "resourceCounts": {"desiredReady": 2, "ready": 2},
        }),
    );
    let group = world.in_workspace("ClusterGroup", "default").has("/status/display/readyBundles", "2/2").await?;
    assert_has(
        &group["status"],
        json!({"clusterCount": 1, "nonReadyClusterCount": 0, "display": {"readyClusters": "1/1"}}),
    );

    repo.push([("text/app.yaml", testbed::manifests::config_map("Not_A_Name", "v1"))]).await?;
    assert_eq!(app.fails_with("ApplyRejected").await?.cluster, cluster_id);
    let failed = app.get().await?;
    let message = condition(&failed, "Ready").unwrap().message;
    assert_eq!(condition(&failed, "Stalled").unwrap().message, message);
    assert_has(&failed["status"]["display"], json!({"state": "ErrApplied", "error": true, "message": message}));
    let table = world.plane.kubectl(["get", "gitrepos", "--namespace", &world.workspace]).stdout().await?;
    assert!(table.contains(&repo.head()) && table.contains("ErrApplied(1)"), "{table}");
    Ok(())
}
