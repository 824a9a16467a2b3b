//! Many clusters: agents and their rights, direct mode, a canary, and the loss of a leader or a link.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{ControlPlane, Launch, Object, Refusal, World, condition, eventually, failures, greeting, scratch_dir};

use crate::edge::{Edge, decoded, electing, from_yaml};

const SYSTEM: &str = "cattle-fleet-system";
/// The API server refuses a ConfigMap with this key.
const BROKEN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: broken}\ndata: {'no/slashes': x}\n";

fn refusal<T>(answer: Result<T>) -> Option<u16> {
    answer.err()?.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

fn chart(word: &str, extra: &str) -> [(&'static str, String); 4] {
    let settings = json!({
        "helm": {"values": {"word": word, "place": "${ .ClusterLabels.name }"}},
        "rolloutStrategy": {"partitions": [
            {"name": "canary", "gate": true, "clusterSelector": {"matchLabels": {"name": "edge"}}},
            {"name": "rest", "clusterSelector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["edge"]}]}},
        ]},
    });
    [
        ("fleet.yaml", settings.to_string()),
        ("Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n".into()),
        ("templates/greeting.yaml", greeting("{{ .Values.word }} {{ .Values.place }}")),
        ("templates/extra.yaml", extra.into()),
    ]
}

#[tokio::test]
async fn a_rollout_to_three_clusters_stops_at_the_canary_and_survives_its_leader() -> Result<()> {
    let (management, edge, direct) =
        tokio::try_join!(ControlPlane::management(), ControlPlane::api_only(), ControlPlane::api_only())?;
    let world = World::on(management, electing(Launch::default())).await?;
    world.in_workspace("Cluster", "local").appears().await?;
    let standby = electing(Launch::default()).start(&world.plane).await?;
    let edge = Edge::join(&world, edge, json!({"name": "edge"})).await?;
    world.add_cluster("direct", json!({"name": "direct"}), &direct.kubeconfig_at(direct.api().url())).await?;

    let greetings =
        [&edge.plane, &world.plane, &direct].map(|plane| plane.object("ConfigMap", &world.name, "greeting"));
    let read = async |pointer: &str| {
        let objects = futures::future::try_join_all(greetings.iter().map(Object::get)).await?;
        anyhow::Ok(
            objects
                .iter()
                .map(|object| object.pointer(pointer).cloned())
                .collect::<Option<Vec<_>>>()
                .unwrap_or_default(),
        )
    };
    let is_held_by_the_canary =
        |bundle: &Value| condition(bundle, "Ready").is_some_and(|ready| ready.message.contains("canary"));

    let repo = world.repo_with(chart("one", "")).await?;
    let app = world.create_gitrepo(&repo, json!({"targets": [{"clusterSelector": {}}]})).await?;
    app.becomes_ready().await?;
    assert_eq!(read("/data/value").await?, ["one edge", "one local", "one direct"]);
    let uids = read("/metadata/uid").await?;

    repo.push(chart("bad", BROKEN)).await?;
    assert!(app.fails_with("ApplyRejected").await?.cluster.ends_with(&edge.cluster.name));
    world.bundle("").until("be held", is_held_by_the_canary).await?;
    assert_eq!(read("/data/value").await?[1..], ["one local", "one direct"]);

    // The fix waits at a canary that is cut off, and meanwhile the leader dies.
    edge.link.go_down().await;
    let fix = repo.push(chart("two", "")).await?;
    let on_canary = world.bundle_deployment_on(&edge.cluster.name, "").await?;
    on_canary.has("/metadata/labels/fleet.cattle.io~1commit", fix.as_str()).await?;
    world.controller.kill();
    edge.link.come_up().await?;
    app.becomes_ready_at(&fix).await.with_context(|| standby.log())?;
    assert_eq!(read("/data/value").await?, ["two edge", "two local", "two direct"]);
    assert_eq!(read("/metadata/uid").await?, uids);
    Ok(())
}

#[tokio::test]
async fn a_silent_agent_is_shown_as_silent_keeps_its_workloads_and_catches_up() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let edge = Edge::beating_every(1, &world, world.plane.clone(), json!({})).await?;
    let repo = world.repo_with([("app.yaml", greeting("first"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    let uid = world.object("ConfigMap", "greeting").uid().await?;
    repo.push([("broken.yaml", BROKEN)]).await?;
    app.fails_with("ApplyRejected").await?;

    edge.link.go_down().await;
    edge.process.terminate().await?;
    edge.process.respawn()?;
    edge.process.becomes_unready("ApiUnavailable").await?;
    let good = repo.push([("broken.yaml", String::new()), ("app.yaml", greeting("second"))]).await?;
    app.has("/status/commit", good.as_str()).await?;
    let silence = edge.cluster.fails_with("AgentSilent").await?;
    let last_seen = edge.cluster.status().await?["agent"]["lastSeen"].take();
    assert!(silence.message.contains(last_seen.as_str().context("never seen")?), "{silence:?}");
    app.until("show the silence alone", |app| failures(app).iter().map(|failure| &failure.reason).eq(["AgentSilent"]))
        .await?;
    assert_eq!(world.greeting().await?, "first");

    edge.link.come_up().await?;
    app.becomes_ready_at(&good).await?;
    assert_eq!(world.greeting().await?, "second");
    assert_eq!(world.object("ConfigMap", "greeting").uid().await?, uid);

    // Without its Cluster the agent has no rights, and leaves what it deployed.
    let (upstream, namespace) =
        (edge.upstream(&world).await?, decoded(&edge.credentials().await?, "deploymentNamespace")?);
    edge.cluster.delete().await?;
    edge.cluster.disappears().await?;
    eventually("a refusal", || async { Ok(refusal(upstream.list("BundleDeployment", &namespace, "").await)) }).await?;
    assert_eq!(world.object("ConfigMap", "greeting").uid().await?, uid);
    Ok(())
}

#[tokio::test]
async fn an_uninstall_that_is_refused_to_an_agent_is_shown_even_once_its_deployment_has_gone() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let edge = Edge::join(&world, world.plane.clone(), json!({})).await?;
    let app = world.create_gitrepo(&world.repo_with([("app.yaml", greeting("hello"))]).await?, json!({})).await?;
    app.becomes_ready().await?;
    let freeze = crate::story::refuse_deletions(&world).await?;
    app.delete().await?;
    assert!(app.fails_with("ApplyRejected").await?.message.contains("frozen for the audit"));

    let deployed = world.bundle_deployment_on(&edge.cluster.name, "").await?;
    deployed.patch(json!({"metadata": {"finalizers": null}})).await?;
    deployed.delete().await?;
    app.disappears().await?;
    let is_shown = |it: &Value| failures(it).iter().any(|it| it.message.starts_with("removing bundle"));
    edge.cluster.until("tell of the uninstall", is_shown).await?;
    let failure = edge.cluster.fails_with("ApplyRejected").await?;
    assert!(failure.message.contains("frozen for the audit") && failure.bundle == deployed.name, "{failure:?}");

    freeze.delete().await?;
    world.object("ConfigMap", "greeting").disappears().await?;
    edge.cluster.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn an_agent_can_read_only_its_own_cluster_and_only_until_it_is_revoked() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let labels = json!({"env": "test", "fleet.cattle.io/shard-ref": "chosen"});
    let (edge, other) = tokio::try_join!(
        Edge::join(&world, world.plane.clone(), labels),
        Edge::join(&world, world.plane.clone(), json!({}))
    )?;
    let labels = edge.cluster.get().await?["metadata"]["labels"].take();
    assert_eq!(labels, json!({"env": "test", "fleet.cattle.io/cluster": edge.cluster.name}));

    let agent = edge.upstream(&world).await?;
    let own = decoded(&edge.credentials().await?, "deploymentNamespace")?;
    let foreign = decoded(&other.credentials().await?, "deploymentNamespace")?;
    let beat = json!({"status": {"agent": {"namespace": "forged"}}});
    agent.list("BundleDeployment", &own, "").await?;
    agent.find("Secret", &own, "options").await?;
    let token = world.api().with_token(edge.values["token"].as_str().context("no token")?);
    let refusals = [
        refusal(agent.list("BundleDeployment", &foreign, "").await),
        refusal(agent.find("Secret", &foreign, "options").await),
        refusal(agent.find("Secret", &world.workspace, &other.namespace).await),
        refusal(agent.list("Content", "", "").await),
        refusal(agent.patch("Cluster", &world.workspace, &format!("{}/status", other.cluster.name), &beat).await),
        refusal(token.list("ClusterRegistration", &world.workspace, "").await),
        refusal(token.list("Secret", "cattle-fleet-clusters-system", "").await),
    ];
    assert_eq!(refusals, [Some(403); 7]);

    let requests = world.api().list("ClusterRegistration", &world.workspace, "").await?;
    let request =
        requests.iter().find(|request| request["status"]["clusterName"] == edge.cluster.name).context("none")?;
    world
        .in_workspace("ClusterRegistration", request["metadata"]["name"].as_str().context("no name")?)
        .delete()
        .await?;
    eventually("a refusal", || async { Ok(refusal(agent.list("BundleDeployment", &own, "").await)) }).await?;
    edge.invite().await?;
    edge.upstream(&world).await?.list("BundleDeployment", &own, "").await?;
    assert!(refusal(agent.list("BundleDeployment", &own, "").await).is_some());
    Ok(())
}

#[tokio::test]
async fn a_token_expires_and_never_overwrites_another_secret() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let taken = world.create_secret("taken", "Opaque", json!({"values": "mine"})).await?;
    world.create("ClusterRegistrationToken", "taken", json!({})).await?.fails_with("SecretInvalid").await?;
    assert_eq!(decoded(&taken.get().await?, "values")?, "mine");

    let token = world.create("ClusterRegistrationToken", "brief", json!({})).await?;
    token.becomes_ready().await?;
    token.patch_spec(json!({"ttl": "1s"})).await?;
    token.disappears().await?;
    world.in_workspace("Secret", "brief").disappears().await
}

#[tokio::test]
async fn a_kubeconfig_may_neither_run_a_program_nor_read_a_file() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    let (folder, server) = (scratch_dir("kubeconfig")?, world.plane.proxy().await?);
    let (trace, token_file) = (folder.join("ran"), folder.join("token"));
    std::fs::write(&token_file, world.api().token())?;
    let inline = world.plane.kubeconfig_at(&server.url());

    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    for (field, value) in [("exec", plugin), ("tokenFile", json!(token_file))] {
        let mut kubeconfig = from_yaml(&inline)?;
        kubeconfig["users"][0]["user"] = json!({field: value});
        let cluster = world.add_cluster("far", json!({}), &kubeconfig.to_string()).await?;
        cluster.until(field, |cluster| failures(cluster).iter().any(|failure| failure.message.contains(field))).await?;
        cluster.fails_with("SecretInvalid").await?;
    }
    assert!(!trace.exists() && server.requests().is_empty());
    world.add_cluster("far", json!({}), &inline).await?.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn a_leader_that_loses_its_lease_stops_writing_and_can_lead_again() -> Result<()> {
    let link = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(electing(Launch::default()).through(&link)).await?;
    let repo = world.repo_with([("app.yaml", greeting("first"))]).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    // A slow renewal would cost it a short Lease, and the first would rightly lead and write again.
    let steady = electing(Launch::default()).flag("--lease-duration", "40s");
    let second = steady.flag("--shard-id", &world.name).start(&world.plane).await?;

    link.go_down().await;
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("second"))]).await?).await?;
    let earlier = link.requests().len();
    link.come_up().await?;
    let asks_for_the_lease = || link.requests()[earlier..].iter().any(|request| request.path.contains("/leases/"));
    eventually("the first to be back", || async { Ok(asks_for_the_lease().then_some(())) }).await?;
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("third"))]).await?).await?;
    let writes: Vec<_> =
        link.requests().split_off(earlier).into_iter().filter(|request| request.method != "GET").collect();
    assert!(writes.is_empty(), "{writes:?}");

    assert!(second.terminate().await?.success());
    app.becomes_ready_at(&repo.push([("app.yaml", greeting("fourth"))]).await?).await?;
    let lease = world.plane.object("Lease", SYSTEM, &format!("plimsoll-controller-{}", world.name));
    assert!(lease.get().await?["spec"]["leaseTransitions"].as_u64() >= Some(2));
    Ok(())
}

#[tokio::test]
async fn a_shard_that_starts_first_is_not_ready_on_no_cluster() -> Result<()> {
    let world = World::on(ControlPlane::management().await?, Launch::default().flag("--shard-id", "early")).await?;
    let repo = world.repo_with(files! {"it.yaml" => greeting("hello")}).await?;
    let spec = json!({"repo": repo.url(), "branch": "main", "targetNamespace": world.name});
    let labels = json!({"fleet.cattle.io/shard-ref": "early"});
    let metadata = json!({"name": world.name, "namespace": world.workspace, "labels": labels});
    let app = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": metadata, "spec": spec});
    let app = world.apply(app).await?;
    app.has("/status/summary/desiredReady", 1).await?;

    let _default = Launch::default().start(&world.plane).await?;
    app.becomes_ready().await?;
    assert_eq!(world.greeting().await?, "hello");
    Ok(())
}
