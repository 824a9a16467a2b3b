//! `plimsoll migrate`. Fleet is played by objects in its format, whose pods run no program.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use testbed::manifests::{deployment, job, merged};
use testbed::{
    Command, ControlPlane, Launch, Object, Output, SYSTEM_NAMESPACE, World, chart_path, folder_with, greeting, helm,
    items, text,
};

const AGENT_NAMESPACE: &str = "cattle-fleet-local-system";
const START: [&str; 2] = ["start", "--image=plimsoll:1"];
const PASSWORD: &str = "open-sesame";
const HOST: &str = "git.example.com ssh-ed25519 AAAA";
const RUNNING: [u64; 4] = [2, 1, 1, 1];

#[tokio::test]
async fn fleet_is_checked_left_and_returned_to() -> Result<()> {
    let plane = ControlPlane::management().await?;
    // The chart's account goes with its release, below.
    let launch = Launch::default().flag("--kubeconfig", plane.kubeconfig_path().display());
    let world = World::on(plane, launch).await?;
    let files = [("web.yaml", deployment("web", "ok").to_string()), ("greeting.yaml", greeting("hello"))];
    let repo = world.repo_with(files).await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    app.becomes_ready().await?;
    let (fleet, web) = (Fleet::in_place_of_plimsoll(&world).await?, world.object("Deployment", "web"));
    let uid = web.uid().await?;

    check_changes_nothing(&fleet, &app).await?;
    half_a_start_is_undone(&fleet, &app).await?;

    let (started, ()) = tokio::try_join!(fleet.migrate(&START).output(), async {
        fleet.object("Deployment", "plimsoll").appears().await?;
        for (namespace, selector) in [(SYSTEM_NAMESPACE, "app,!app.kubernetes.io/name"), (AGENT_NAMESPACE, "")] {
            assert_eq!(world.api().list("Pod", namespace, selector).await?, [""; 0]);
        }
        world.controller.restart().await
    })?;
    assert_says(&started, 0, "no workload changed");
    assert_eq!((fleet.replicas().await?, fleet.in_rancher().await?), ([0; 4], rancher_values([0; 3])));
    assert!(fleet.object("Deployment", "plimsoll").get().await?.to_string().contains(PASSWORD));
    let local = fleet.local().get().await?;
    assert_eq!(local["metadata"]["annotations"]["plimsoll.dev/agent-scope"], "");
    assert_eq!(local["status"]["agent"], json!({"namespace": AGENT_NAMESPACE}));
    app.becomes_ready_at(&repo.push([("greeting.yaml", greeting("bonjour"))]).await?).await?;
    assert_eq!((world.greeting().await?, web.uid().await?), ("bonjour".into(), uid));

    world.controller.kill();
    the_way_back_names_what_changed(&fleet, &web).await?;

    // Fleet's chart takes the Service that ours had, and the next start must not delete it.
    let service = fleet.object("Service", "gitjob");
    let annotations = json!({"meta.helm.sh/release-name": "fleet", "helm.sh/resource-policy": null});
    let uid = service.patch(json!({"metadata": {"annotations": annotations}})).await?["metadata"]["uid"].take();
    assert_says(&fleet.migrate(&START).output().await?, 0, "Plimsoll is in charge");
    assert_eq!(service.uid().await?, uid);
    Ok(())
}

async fn check_changes_nothing(fleet: &Fleet<'_>, app: &Object) -> Result<()> {
    let plane = &fleet.world.plane;
    app.patch_spec(json!({"revision": "v1"})).await?;
    assert_says(&fleet.migrate(&["check"]).output().await?, 1, "would deploy the revision v1");
    assert_says(&fleet.migrate(&START).output().await?, 1, "--force");
    app.patch_spec(json!({"revision": null})).await?;
    for (value, code, words) in [
        ("replica=2", 1, "replica"),
        ("priorityClassName=Bad_Name", 1, "Bad_Name"),
        ("localCluster.enabled=false", 1, "nobody would deploy"),
        ("extraEnv[0].name=MINE", 0, "your extraEnv replaces Fleet's"),
    ] {
        assert_says(&fleet.migrate(&START).args(["--dry-run", "--set", value]).output().await?, code, words);
    }
    assert_says(
        &fleet.migrate(&START).arg("--dry-run").output().await?,
        0,
        "Stop cattle-fleet-local-system/fleet-agent",
    );

    let file = folder_with([("values.yaml", "")])?.join("values.yaml");
    let checked = fleet.migrate(&["check", "-o", "json", "--write-values"]).arg(&file).output().await?;
    assert_says(&checked, 0, &app.name);
    let report: Value = serde_json::from_str(&checked.stdout)?;
    assert_eq!(
        (&report["rancher"], &report["agent"]),
        (&json!(true), &json!({"namespace": AGENT_NAMESPACE, "scope": ""}))
    );
    assert_eq!(report["values"]["knownHosts"]["extra"], json!([HOST]));
    let template = helm(["template", "--set=image.repository=plimsoll", "--values"]).arg(file);
    let rendered = template.arg(chart_path("plimsoll")).stdout().await?;
    for carried in [HOST, "vs-ssh.visualstudio.com", PASSWORD, r#"\"agentCheckinInterval\":\"2h\""#] {
        assert!(rendered.contains(carried), "{carried} is not in {rendered}");
    }

    let mut stranger: Value = serde_json::from_str(&plane.kubeconfig_at(plane.api().url()))?;
    stranger["users"][0]["user"]["as"] = json!("stranger");
    let stranger = folder_with([("config", stranger.to_string())])?.join("config");
    assert_says(&fleet.migrate(&["check", "--kubeconfig"]).arg(stranger).output().await?, 1, "cannot list gitrepos");
    let mut writes = plane.writes();
    writes.retain(|write| write.user == "plimsoll" && !write.dry_run);
    assert_eq!(writes, []);
    Ok(())
}

async fn half_a_start_is_undone(fleet: &Fleet<'_>, app: &Object) -> Result<()> {
    let owner =
        json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "name": app.name, "uid": app.uid().await?});
    let metadata = json!({"metadata": {"namespace": app.namespace, "ownerReferences": [owner]}});
    let clone = fleet.world.apply(merged(job("clone", "hold"), metadata)).await?;
    let gitjob = fleet.object("Deployment", "gitjob");
    // Dropping the command kills it.
    tokio::select! {
        ended = fleet.migrate(&START).output() => bail!("it did not wait for the Job: {ended:?}"),
        stopped = gitjob.has("/spec/replicas", 0) => stopped?,
    };
    assert_says(&fleet.migrate(&["back"]).output().await?, 0, "Fleet is in charge");
    assert_eq!((fleet.replicas().await?, fleet.in_rancher().await?), (RUNNING, rancher_values([2, 1, 1])));

    tokio::select! {
        ended = fleet.migrate(&START).output() => bail!("it did not wait for the Job: {ended:?}"),
        stopped = gitjob.has("/spec/replicas", 0) => stopped?,
    };
    assert_says(&fleet.migrate(&START).arg("--timeout=1s").output().await?, 75, "gave up waiting");
    clone.delete().await
}

async fn the_way_back_names_what_changed(fleet: &Fleet<'_>, web: &Object) -> Result<()> {
    let world = fleet.world;
    let edge = world.create("Cluster", "edge", json!({"spec": {}})).await?;
    edge.patch_status(json!({"agent": {"lastSeen": jiff::Timestamp::now(), "heartbeatSeconds": 60}})).await?;
    assert_says(&fleet.migrate(&["back"]).output().await?, 1, "scale deployment plimsoll-agent --replicas=0");
    edge.patch_status(json!({"agent": {"heartbeatSeconds": null}})).await?;

    let ours = json!({"metadata": {"finalizers": ["plimsoll.dev/job-result"]}});
    let ended = world.apply(merged(job("ended", "ok"), ours)).await?;
    let (returned, ()) = tokio::try_join!(fleet.migrate(&["back"]).output(), async {
        world.plane.object("Deployment", AGENT_NAMESPACE, "fleet-agent").has("/spec/replicas", 1).await?;
        assert_eq!(world.api().list("Pod", SYSTEM_NAMESPACE, "app.kubernetes.io/name=plimsoll").await?, [""; 0]);
        web.patch_spec(json!({"replicas": 2})).await?;
        fleet.check_in().await
    })?;
    assert_says(&returned, 1, &format!("Deployment {}/web has another spec", world.name));
    assert_eq!((fleet.replicas().await?, fleet.in_rancher().await?), (RUNNING, rancher_values([2, 1, 1])));
    assert!(items(&ended.get().await?["metadata"]["finalizers"]).is_empty());
    assert!(fleet.local().get().await?["metadata"]["labels"]["plimsoll.dev/deploy"].is_null());
    Ok(())
}

#[track_caller]
fn assert_says(output: &Output, code: i32, words: &str) {
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(output.code == Some(code) && said.contains(words) && !said.contains(PASSWORD), "{:?}: {said}", output.code);
}

fn rancher_values([controller, gitjob, helmops]: [u64; 3]) -> Value {
    let replicas = |count| json!({"replicas": count});
    json!({"debug": true, "controller": replicas(controller), "gitjob": replicas(gitjob), "helmops": replicas(helmops)})
}

struct Fleet<'a> {
    world: &'a World,
    /// Its writes are audited.
    kubeconfig: std::path::PathBuf,
}

impl<'a> Fleet<'a> {
    /// What Plimsoll has deployed so far stands for Fleet's work, since both store it in the same form.
    async fn in_place_of_plimsoll(world: &'a World) -> Result<Self> {
        let plane = &world.plane;
        world.controller.kill();
        plane.helm(["uninstall", "plimsoll", "--namespace", SYSTEM_NAMESPACE]).stdout().await?;
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        world.bundle_deployment("").await?.patch_status(ready).await?;
        let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/confirmDeletion";
        let removal = json!([{"op": "remove", "path": field}]).to_string();
        plane.kubectl(["patch", "crd", "gitrepos.fleet.cattle.io", "--type=json", "-p", &removal]).stdout().await?;

        let proxy = json!([{"name": "HTTPS_PROXY", "value": format!("http://me:{PASSWORD}@127.0.0.1:1")}]);
        for ((namespace, name), replicas) in Self::programs().into_iter().zip(RUNNING) {
            world.api().create_namespace(namespace).await?;
            let mut program = deployment(name, "fleet:v0.16.1");
            program["spec"]["template"]["spec"]["containers"][0]["env"] = proxy.clone();
            world
                .apply(merged(program, json!({"metadata": {"namespace": namespace}, "spec": {"replicas": replicas}})))
                .await?;
        }
        world.api().create_namespace("cattle-system").await?;
        for (namespace, name, data) in [
            (SYSTEM_NAMESPACE, "fleet-controller", json!({"config": r#"{"agentCheckinInterval": "2h"}"#})),
            (
                SYSTEM_NAMESPACE,
                "known-hosts",
                json!({"known_hosts": format!("vs-ssh.visualstudio.com ssh-rsa AAAA\n{HOST}\n")}),
            ),
            ("cattle-system", "rancher-config", json!({"priorityClassName": "high", "fleet": "debug: true"})),
        ] {
            let metadata = json!({"namespace": namespace, "name": name});
            world.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await?;
        }

        let kubeconfig = folder_with([("config", plane.kubeconfig_at(plane.api().url()))])?.join("config");
        let fleet = Self { world, kubeconfig };
        fleet.local().patch_spec(json!({"agentNamespace": AGENT_NAMESPACE})).await?;
        fleet.check_in().await?;
        Ok(fleet)
    }

    fn programs() -> [(&'static str, &'static str); 4] {
        let [controller, gitjob, helmops] =
            ["fleet-controller", "gitjob", "helmops"].map(|name| (SYSTEM_NAMESPACE, name));
        [controller, gitjob, helmops, (AGENT_NAMESPACE, "fleet-agent")]
    }

    fn migrate(&self, arguments: &[&str]) -> Command {
        testbed::plimsoll(["migrate"]).args(arguments).env("KUBECONFIG", &self.kubeconfig)
    }

    fn object(&self, kind: &str, name: &str) -> Object {
        self.world.plane.object(kind, SYSTEM_NAMESPACE, name)
    }

    fn local(&self) -> Object {
        self.world.in_workspace("Cluster", "local")
    }

    async fn check_in(&self) -> Result<()> {
        let agent = json!({"lastSeen": jiff::Timestamp::now(), "namespace": AGENT_NAMESPACE});
        self.local().patch_status(json!({"agent": agent})).await.map(drop)
    }

    async fn replicas(&self) -> Result<[u64; 4]> {
        let mut counts = [0; 4];
        for (count, (namespace, name)) in counts.iter_mut().zip(Self::programs()) {
            let stored = self.world.plane.object("Deployment", namespace, name).get().await?;
            *count = serde_json::from_value(stored["spec"]["replicas"].clone())?;
        }
        Ok(counts)
    }

    async fn in_rancher(&self) -> Result<Value> {
        let stored = self.world.plane.object("ConfigMap", "cattle-system", "rancher-config").get().await?;
        assert_eq!(stored["data"]["priorityClassName"], "high");
        Ok(serde_saphyr::from_str(text(&stored["data"]["fleet"]))?)
    }
}
