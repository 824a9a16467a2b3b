//! The controller installs and upgrades agents. Their pods are held, and the test runs each one's process.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{ControlPlane, Controller, Launch, Object, SYSTEM_NAMESPACE, World, eventually, greeting};

/// A Cluster, and the namespace in which its agent runs.
struct Site {
    cluster: Object,
    plane: ControlPlane,
    namespace: &'static str,
}

impl Site {
    async fn add(world: &World, plane: &ControlPlane, name: &'static str, labels: Value, spec: Value) -> Result<Self> {
        let cluster = world.add_cluster(name, labels, &plane.kubeconfig_at(plane.api().url())).await?;
        cluster.patch_spec(merged(spec, json!({"agentNamespace": name}))).await?;
        Ok(Self { cluster, plane: plane.clone(), namespace: name })
    }

    fn object(&self, kind: &str, name: &str) -> Object {
        self.plane.object(kind, self.namespace, name)
    }

    async fn pods(&self) -> Result<Vec<Value>> {
        self.plane.api().list("Pod", self.namespace, "app.kubernetes.io/name=plimsoll-agent").await
    }

    async fn images(&self) -> Result<Vec<Value>> {
        Ok(self.pods().await?.iter().map(|pod| pod["spec"]["containers"][0]["image"].clone()).collect())
    }

    async fn pod_with(&self, image: &str) -> Result<Value> {
        let has_it = |pod: &Value| pod["spec"]["containers"][0]["image"] == image;
        eventually(&format!("a pod with {image}"), || async { Ok(self.pods().await?.into_iter().find(has_it)) }).await
    }

    /// As a kubelet would: the pod is ready once its process is, and then the one before it is stopped.
    async fn run(&self, image: &str, before: Option<Controller>) -> Result<Controller> {
        let pod = self.pod_with(image).await?;
        let process = Launch::agent().flag("--leader-elect", true).spawn_for(&self.plane, &pod).await?;
        process.becomes_ready().await?;
        let ready = json!({"metadata": {"annotations": {"testbed.plimsoll.dev/released-as": "ok"}}});
        self.object("Pod", testbed::text(&pod["metadata"]["name"])).patch(ready).await?;
        eventually("one pod", || async { Ok((self.images().await? == [image]).then_some(())) }).await?;
        if let Some(before) = before {
            before.terminate().await?;
        }
        Ok(process)
    }
}

async fn set_image(world: &mut World, repository: &str, tag: &str) -> Result<()> {
    world.controller.kill();
    let values = json!({"agent": {"image": {"repository": repository, "tag": tag}}});
    world.controller = Launch::default().values(values).start(&world.plane).await?;
    Ok(())
}

#[tokio::test]
async fn agents_are_installed_and_upgraded_and_a_bad_image_stops_at_the_canary() -> Result<()> {
    let (management, downstream) = tokio::try_join!(ControlPlane::management(), ControlPlane::downstream())?;
    let mut world = World::on(management, Launch::default()).await?.in_own_workspace().await?;
    let (asks, is_canary) = (json!({"plimsoll.dev/deploy": "agent"}), json!({"plimsoll.dev/canary": "true"}));
    let fields = json!({
        "agentEnvVars": [{"name": "REGION", "value": "${ north }"}],
        "agentResources": {"requests": {"memory": "2Gi"}},
        "agentSchedulingCustomization": {"priorityClass": {"value": 1000}, "podDisruptionBudget": {"minAvailable": "1"}},
    });
    let canary = Site::add(&world, &downstream, "canary", merged(asks.clone(), is_canary), fields).await?;
    let rest = Site::add(&world, &world.plane, "rest", asks.clone(), json!({})).await?;
    downstream.api().create_namespace("canary").await?;
    let fleets = merged(deployment("fleet-agent", "ok"), json!({"metadata": {"namespace": "canary"}}));
    let fleets = downstream.apply(fleets).await?;
    let repo = world.repo_with([("app.yaml", greeting("one"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    let warns = |cluster: &Value| cluster["status"]["warnings"].to_string().contains("spec.agentEnvVars");
    canary.cluster.until("warn", warns).await?;
    let greeted = downstream.object("ConfigMap", &world.name, "greeting");
    let uid = greeted.uid().await?;

    set_image(&mut world, "hold", "1").await?;
    let bundle = world.plane.object("Bundle", SYSTEM_NAMESPACE, "plimsoll-agent");
    let pod = canary.pod_with("hold:1").await?;
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["resources"], json!({"requests": {"memory": "2Gi"}}));
    assert!(container["env"].to_string().contains("${ north }"));
    assert_eq!(pod["spec"]["priority"], 1000);
    canary.object("PodDisruptionBudget", "plimsoll-agent").has("/spec/minAvailable", 1).await?;
    assert_eq!((fleets.get().await?["spec"]["replicas"].take(), rest.pods().await?.len()), (json!(1), 0));
    rest.cluster.until("say why", |it| it["status"]["warnings"].to_string().contains("no agent is installed")).await?;
    assert!(!rest.object("Secret", "fleet-agent-bootstrap").exists().await?);
    let on_canary = canary.run("hold:1", None).await?;
    let on_rest = rest.run("hold:1", None).await?;
    bundle.becomes_ready().await?;
    fleets.has("/spec/replicas", 0).await?;
    canary.cluster.has("/status/agent/version", env!("CARGO_PKG_VERSION")).await?;
    canary.cluster.until("stop warning", |cluster| !warns(cluster)).await?;
    world.in_workspace("ClusterRegistrationToken", "plimsoll-import-canary").disappears().await?;

    set_image(&mut world, "pull-error", "2").await?;
    assert!(bundle.fails_with("WorkloadFailed").await?.cluster.ends_with("/canary"));
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("two"))]).await?).await.with_context(|| on_canary.log())?;
    assert_eq!(greeted.get().await?["data"]["value"], "two");
    assert!(canary.images().await?.contains(&"hold:1".into()));
    assert_eq!(rest.images().await?, ["hold:1"]);

    set_image(&mut world, "hold", "3").await?;
    let running = (canary.run("hold:3", Some(on_canary)).await?, rest.run("hold:3", Some(on_rest)).await?);
    bundle.becomes_ready().await?;
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("three"))]).await?).await?;
    assert_eq!(greeted.uid().await?, uid);

    // A silent agent is put back, and nothing else is deployed meanwhile, since it might still be at work.
    running.0.kill();
    canary.object("Deployment", "plimsoll-agent").delete().await?;
    eventually("no pod", || async { Ok(canary.pods().await?.is_empty().then_some(())) }).await?;
    canary.cluster.patch_status(json!({"agent": {"lastSeen": "2020-01-01T00:00:00Z"}})).await?;
    let commit = repo.push([("app.yaml", greeting("four"))]).await?;
    app.has("/status/commit", commit.as_str()).await?;
    canary.cluster.fails_with("AgentSilent").await?;
    canary.cluster.patch_spec(json!({"redeployAgentGeneration": 1})).await?;
    canary.pod_with("hold:3").await?;
    canary.object("Secret", "fleet-agent-bootstrap").appears().await?;
    assert_eq!(greeted.get().await?["data"]["value"], "three");
    // The Lease of the one that was killed would have to run out.
    canary.object("Lease", "plimsoll-agent").delete().await?;
    let _mended = canary.run("hold:3", None).await?;
    app.becomes_ready_at(&commit).await?;

    // A cluster that cannot be reached does not keep the Bundle.
    let unreachable = json!({"metadata": {"labels": asks}, "spec": {"kubeConfigSecret": "absent"}});
    world.create("Cluster", "away", unreachable).await?;
    bundle.has("/status/summary/desiredReady", 3).await?;

    // Without an image the agents stay as they are.
    set_image(&mut world, "", "").await?;
    bundle.disappears().await?;
    assert_eq!([canary.images().await?, rest.images().await?], [["hold:3"]; 2]);
    Ok(())
}

/// The ConfigMap of an earlier chart lacks the annotation that keeps it.
#[rstest::rstest]
#[case("plimsoll-agent")]
#[case("mine")]
#[tokio::test]
async fn the_chart_takes_over_an_agent_that_was_installed_by_hand(#[case] release: &str) -> Result<()> {
    let (plane, namespace) = (ControlPlane::shared().await?, testbed::unique("agent"));
    let install = |release: &str, values: Value| {
        let helm = plane.helm(["upgrade", "--install", release, "--namespace", &namespace, "--create-namespace"]);
        let helm = helm.args(["--take-ownership", "--force-conflicts", "--set=image.repository=hold", "--values=-"]);
        helm.arg(testbed::chart_path("plimsoll-agent")).stdin(values.to_string())
    };
    let token =
        json!({"token": "t", "apiServerURL": "https://a.example.com", "clusterNamespace": "a", "clientID": "me"});
    install(release, token).stdout().await?;
    let config = plane.object("ConfigMap", &namespace, "fleet-agent");
    config.patch(json!({"metadata": {"annotations": {"helm.sh/resource-policy": null}}})).await?;
    for tag in ["2", "3"] {
        install("plimsoll-agent", json!({"image": {"tag": tag}})).stdout().await?;
        assert!(testbed::text(&config.get().await?["data"]["config"]).contains(r#""clientID":"me""#));
    }
    let agent = plane.object("Deployment", &namespace, "plimsoll-agent").get().await?;
    assert_eq!(agent["spec"]["template"]["spec"]["containers"][0]["image"], "hold:3");
    Ok(())
}
