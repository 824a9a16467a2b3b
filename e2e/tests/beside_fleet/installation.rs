//! Fleet's release stays installed beside ours, is upgraded, and at last uninstalled.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{
    Answer, ControlPlane, Gitea, Launch, SYSTEM_NAMESPACE, World, chart_path, condition, eventually, folder_with,
    greeting, helm, items, text,
};

use super::has_metric;
use crate::story::{CHART, is_described_with};

const IMAGE: &str = "--set=image.repository=plimsoll";
const SHARED: [(&str, &str); 3] =
    [("Service", "gitjob"), ("ConfigMap", "known-hosts"), ("ConfigMap", "fleet-controller")];

/// Installs or upgrades it.
async fn fleet(plane: &ControlPlane, replicas: u32, known_hosts: &str) -> Result<()> {
    let object =
        |kind, name, fields| merged(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}), fields);
    let service = json!({"spec": {"selector": {"app": "gitjob"}, "ports": [{"name": "http-80", "port": 80, "targetPort": 8080}]}});
    let config = json!({"agentCheckinInterval": "2h", "apiServerURL": "https://rancher.example.com"}).to_string();
    let chart = folder_with(files! {
        "Chart.yaml" => CHART,
        "templates/pods.yaml" => merged(deployment("gitjob", "ok"), json!({"spec": {"replicas": replicas}})),
        "templates/service.yaml" => object("Service", "gitjob", service),
        "templates/hosts.yaml" => object("ConfigMap", "known-hosts", json!({"data": {"known_hosts": known_hosts}})),
        "templates/config.yaml" => object("ConfigMap", "fleet-controller", json!({"data": {"config": config}})),
    })?;
    let install = plane.helm(["upgrade", "--install", "fleet", "--namespace", SYSTEM_NAMESPACE, "--create-namespace"]);
    install.arg(chart).stdout().await.map(drop)
}

/// With the flag that takes whatever the chart renders.
async fn plimsoll(plane: &ControlPlane, values: Value) -> Result<()> {
    let install = plane.helm(["upgrade", "--install", "plimsoll", "--namespace", SYSTEM_NAMESPACE, "--take-ownership"]);
    install.args([IMAGE, "--values=-"]).arg(chart_path("plimsoll")).stdin(values.to_string()).stdout().await.map(drop)
}

/// What Fleet's chart says of the three objects that both charts have, and whose they are.
async fn shared(plane: &ControlPlane) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for (kind, name) in SHARED {
        let it = plane.object(kind, SYSTEM_NAMESPACE, name).appears().await?;
        let (metadata, spec) = (&it["metadata"], &it["spec"]);
        all.push(json!([metadata["labels"], metadata["annotations"], it["data"], spec["selector"], spec["ports"]]));
    }
    Ok(all)
}

/// Waits until the Service leads to one pod, and gives that one's container.
async fn behind_the_service(plane: &ControlPlane) -> Result<Value> {
    let spec = plane.object("Service", SYSTEM_NAMESPACE, "gitjob").get().await?["spec"].take();
    assert_eq!((&spec["selector"], &spec["ports"][0]["targetPort"]), (&json!({"app": "gitjob"}), &json!(8080)));
    let only = || async {
        let pods = plane.api().list("Pod", SYSTEM_NAMESPACE, "app=gitjob").await?;
        Ok((pods.len() == 1).then(|| pods[0]["spec"]["containers"][0].clone()))
    };
    eventually("one pod behind the Service", only).await
}

#[tokio::test]
async fn fleets_settings_are_obeyed_and_its_service_serves_whoever_is_in_charge() -> Result<()> {
    let (plane, gitea) = tokio::try_join!(ControlPlane::management(), Gitea::shared())?;
    let ours = |kind, name| plane.object(kind, SYSTEM_NAMESPACE, name);
    fleet(&plane, 1, &gitea.known_hosts()).await?;
    let fleets = shared(&plane).await?;
    let values = json!({"localCluster": {"enabled": false}, "ignoreClusterRegistrationLabels": true});
    plimsoll(&plane, values.clone()).await?;
    assert_eq!(shared(&plane).await?, fleets);
    assert!(
        text(&ours("ConfigMap", "plimsoll-known-hosts").get().await?["data"]["known_hosts"])
            .contains("vs-ssh.visualstudio.com")
    );

    // An agent that checks in every two hours was seen an hour ago, and Fleet has left a complaint.
    plane.api().create_namespace("fleet-local").await?;
    let metadata = json!({"name": "slow", "namespace": "fleet-local", "labels": {"plimsoll.dev/deploy": "direct"}});
    let slow = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": {"kubeConfigSecret": "absent"}});
    let slow = plane.apply(slow).await?;
    let complaint = json!({"type": "Imported", "status": "False", "reason": "Error", "message": "no route"});
    let agent = json!({"lastSeen": Timestamp::now() - SignedDuration::from_hours(1)});
    slow.patch_status(json!({"agent": agent, "conditions": [complaint]})).await?;
    let history = slow.record().await?;

    let world = World::on(plane.clone(), Launch::default().values(values)).await?;
    slow.until("warn of Fleet", |it| text(&it["status"]["warnings"][0]).contains("cattle-fleet-system/gitjob")).await?;
    ours("Deployment", "gitjob").has_event("FleetIsRunning").await?;
    has_metric(&world.controller, "plimsoll_fleet_controllers 1").await?;
    fleet(&plane, 0, &gitea.known_hosts()).await?;
    slow.until("be rid of Fleet", |it| it["status"]["warnings"].is_null() && condition(it, "Imported").is_none())
        .await?;
    has_metric(&world.controller, "plimsoll_fleet_controllers 0").await?;
    assert!(slow.becomes_ready().await?["status"]["failures"].to_string().contains("while the agent is alive"));
    assert!(!history.versions().iter().any(|it| it.to_string().contains("SecretNotFound")));
    assert!(!world.in_workspace("Cluster", "local").exists().await?);
    let container = behind_the_service(&plane).await?;
    for flag in ["--webhook-addr=0.0.0.0:8080", "--metrics-addr=0.0.0.0:8081"] {
        assert!(items(&container["args"]).contains(&json!(flag)), "{container}");
    }

    // Fleet's known hosts count, and Rancher's proxy answers for a cluster.
    let world = world.in_own_workspace().await?;
    let rancher = plane.proxy().await?;
    rancher.intercept(|_| Some(Answer::status(500).body("cluster agent disconnected").into()));
    let edge = world.add_cluster("edge", json!({}), &plane.kubeconfig_at(&rancher.url())).await?;
    let key = json!({"ssh-privatekey": gitea.authorised_ssh_key().await?.private});
    world.create_secret("key", "kubernetes.io/ssh-auth", key).await?;
    let repo = world.private_repo_with([("it.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({"repo": repo.ssh_url(), "clientSecretName": "key"})).await?;
    is_described_with(&edge, "ClusterUnreachable", "cattle-cluster-agent").await?;
    rancher.heal();
    app.becomes_ready().await?;

    // Fleet is uninstalled while the controller is away, and what we share comes back.
    world.controller.kill();
    plane.helm(["uninstall", "fleet", "--namespace", SYSTEM_NAMESPACE]).stdout().await?;
    assert!(!ours("Service", "gitjob").exists().await?);
    world.controller.restart().await?;
    assert_eq!(shared(&plane).await?, fleets);
    plimsoll(&plane, json!({"knownHosts": {"extra": [gitea.known_hosts()]}})).await?;
    assert_eq!(behind_the_service(&plane).await?["name"], "plimsoll");

    // Fleet can take them back, here with other hosts, so that ours have to count.
    fleet(&plane, 0, "# none").await?;
    app.becomes_ready_at(&repo.push([("it.yaml", greeting("again"))]).await?).await?;
    let hosts = ours("ConfigMap", "known-hosts");
    hosts.patch(json!({"metadata": {"annotations": {"plimsoll.dev/let-go": "true"}}})).await?;
    ours("ConfigMap", "plimsoll-copy-of-known-hosts").disappears().await?;

    // Our last release took the Service over. It stays shared, and outlives our release.
    world.controller.kill();
    ours("Service", "gitjob").delete().await?;
    plimsoll(&plane, json!({"besideFleet": false})).await?;
    assert_eq!(ours("Service", "gitjob").get().await?["spec"]["ports"][0]["targetPort"], "webhook");
    plimsoll(&plane, json!({"besideFleet": null, "replicas": 0})).await?;
    plane.helm(["uninstall", "plimsoll", "--namespace", SYSTEM_NAMESPACE]).stdout().await?;
    ours("Deployment", "gitjob").patch_spec(json!({"replicas": 1})).await?;
    ours("Deployment", "gitjob").has("/status/availableReplicas", 1).await?;
    assert_eq!(behind_the_service(&plane).await?["name"], "main");
    Ok(())
}

#[rstest::rstest]
#[case(json!({}), &["name: gitjob", "name: known-hosts", "--webhook-addr=0.0.0.0:8081", "kubernetes.io/os: linux"], "app: gitjob")]
#[case(json!({"besideFleet": true}), &["app: gitjob", "name: plimsoll-known-hosts"], "name: gitjob")]
#[case(json!({"tolerations": [{"key": "mine"}]}), &["key: mine", "key: cattle.io/os"], "--agent-")]
#[case(json!({"agent": {"image": {"repository": "a", "tag": "1"}}}), &["--agent-image=a:1", "--agent-values={}"], "--agent-rollout")]
#[tokio::test]
async fn the_chart_renders_offline(#[case] values: Value, #[case] has: &[&str], #[case] lacks: &str) -> Result<()> {
    let template = helm(["template", IMAGE, "--values=-"]).arg(chart_path("plimsoll"));
    let printed = template.stdin(values.to_string()).stdout().await?;
    assert!(has.iter().all(|words| printed.contains(words)) && !printed.contains(lacks), "{printed}");
    Ok(())
}

#[tokio::test]
async fn a_controller_says_that_its_lease_has_no_namespace_and_leads_once_it_has() -> Result<()> {
    let (plane, namespace) = (ControlPlane::shared().await?, testbed::unique("lease"));
    let api = plane.proxy().await?;
    let path = format!("\"name\":\"{namespace}\"");
    api.intercept(move |it| {
        let creates_it = it.path == "/api/v1/namespaces" && String::from_utf8_lossy(&it.body).contains(&path);
        creates_it.then(|| Answer::api_status(403, "Forbidden").into())
    });
    let launch = Launch::default().through(&api).flag("--namespace", &namespace).flag("--shard-id", &namespace);
    let controller = launch.flag("--leader-elect", true).flag("--lease-duration", "4s").spawn(&plane).await?;
    let words = format!("no namespace {namespace} for the Lease");
    eventually("the log to say so", || async { Ok(controller.log().contains(&words).then_some(())) }).await?;
    controller.becomes_unready(&words).await?;
    plane.api().create_namespace(&namespace).await?;
    plane.object("Lease", &namespace, &format!("plimsoll-controller-{namespace}")).appears().await?;
    controller.becomes_ready().await
}
