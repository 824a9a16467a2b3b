//! The commands, as a user at a terminal or in a pipeline runs them.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::deployment;
use testbed::{ControlPlane, Output, World, folder_with, greeting, items, plimsoll, text};

use crate::story::{CHART, Story, annotated, map, secret};

pub fn assert_says(output: &Output, code: i32, words: &[&str]) {
    let all = format!("{}{}", output.stdout, output.stderr);
    assert!(
        output.code == Some(code) && words.iter().all(|words| all.contains(words)),
        "exit {:?}:\n{all}",
        output.code
    );
    assert!(!all.contains('\x1b'), "colour in a pipe: {all:?}");
}

#[tokio::test]
async fn status_shows_the_tree_and_picks_out_result_sets() -> Result<()> {
    let assertion = json!({"name": "never", "apiVersion": "v1", "kind": "ConfigMap", "expression": "false"});
    let files = files! {
        "fine/it.yaml" => map("fine", ""),
        "refused/it.yaml" => map("Not_A_Name", ""),
        "unreadable/fleet.yaml" => "helm: [",
        "untrue/it.yaml" => map("untrue", ""),
        "untrue/fleet.yaml" => json!({"assertions": [assertion]}),
        "waved/it.yaml" => annotated(map("Not_A_Name", ""), "plimsoll.dev/fail-ok", true),
    };
    let story = Story::start(files, json!({"paths": ["*"]})).await?;
    let (world, app) = (&story.world, format!("gitrepo/{}", story.app.name));
    story
        .app
        .until("settle", |app| app["status"]["failureCount"] == 4 && app["status"]["summary"]["ready"] == 2)
        .await?;

    let tree = world.plane.plimsoll(["status", &app]).output().await?;
    assert_says(
        &tree,
        0,
        &[
            &format!("{app}  Stalled  2/5"),
            "│  └─ fleet-local/local  Ready",
            "ApplyRejected (tolerated)",
            "unreadable/fleet.yaml:1",
        ],
    );
    let picked = async |filter: &str| -> Result<Vec<String>> {
        let report: Value =
            serde_json::from_str(&world.plane.plimsoll(["status", &app, "-o=json", filter]).stdout().await?)?;
        Ok(items(&report["results"]).iter().map(|row| text(&row["bundle"]).replace(&world.named(""), "")).collect())
    };
    assert_eq!(picked("--only=ok").await?, ["fine"]);
    assert_eq!(picked("--only=error").await?, ["", "refused"]);
    assert_eq!(picked("--only=assertion-failed,tolerated").await?, ["untrue", "waved"]);
    assert_eq!(picked("--where=self.clusterLabels.name == 'local' && self.state == 'Ready'").await?, ["fine", "waved"]);
    assert_says(&world.plane.plimsoll(["status", "--where=self.state =="]).output().await?, 2, &["--where"]);
    assert_says(&world.plane.plimsoll(["why", &format!("{app}x")]).output().await?, 1, &["did you mean"]);
    Ok(())
}

#[tokio::test]
async fn wait_ends_with_the_verdict_on_its_own_commit() -> Result<()> {
    let story = Story::start(files! {"it.yaml" => "kind: ["}, json!({})).await?;
    let app = format!("gitrepo/{}", story.app.name);
    let wait = |commit: &str| story.world.plane.plimsoll(["wait", &app, "--commit", &commit[..10]]);
    assert_says(&wait(&story.repo.head()).output().await?, 1, &["Stalled", "ManifestInvalid", "it.yaml:1", "Fix"]);

    let slow = story.repo.push(files! {"it.yaml" => deployment("web", "hold")}).await?;
    assert_says(&wait(&slow).arg("--timeout=4s").output().await?, 75, &["gave up"]);
    let (waited, released) = tokio::join!(wait(&slow).output(), story.world.release_pods("app=web", "ok"));
    assert_says(&released.and(waited)?, 0, &["is Ready", &slow[..7]]);

    story.app.patch_spec(json!({"clientSecretName": story.world.named("absent")})).await?;
    assert_says(&wait(&"0".repeat(40)).output().await?, 1, &["SecretNotFound"]);
    Ok(())
}

#[tokio::test]
async fn diff_shows_what_a_push_would_do_hides_secrets_and_writes_nothing() -> Result<()> {
    let files = files! {
        "a/it.yaml" => greeting("hello"), "a/login.yaml" => secret("login", json!({"token": "old-token"})),
        "a/moving.yaml" => map("moving", ""), "b/it.yaml" => map("doomed", ""),
        "b/spared.yaml" => "{apiVersion: v1, kind: ConfigMap, metadata: {name: spared, labels: {objectset.rio.cattle.io/prune: 'false'}}}",
    };
    let story = Story::deployed(files.clone(), json!({"paths": ["*"]})).await?;
    let diff = |files| anyhow::Ok(story.world.plane.plimsoll(["diff", &story.app.name]).in_dir(folder_with(files)?));
    assert_says(&diff(files)?.output().await?, 0, &["0 to create, 0 to change, 0 to prune"]);

    let before = story.world.api().list("ConfigMap", &story.world.name, "").await?;
    let edited = files! {
        "a/it.yaml" => greeting("bonjour"), "a/login.yaml" => secret("login", json!({"token": "new-token"})),
        "c/moving.yaml" => map("moving", ""), "c/new.yaml" => map("new", ""),
    };
    let shown = diff(edited.clone())?.output().await?;
    assert_says(
        &shown,
        1,
        &["-  value: hello", "+  value: bonjour", "prune ConfigMap", "1 to create, 2 to change, 1 to prune"],
    );
    let all = shown.stdout + &diff(edited)?.arg("-o=json").output().await?.stdout;
    assert!(["-token", "b2xkLXRva2Vu", "bmV3LXRva2Vu"].iter().all(|hidden| !all.contains(hidden)), "{all}");
    assert_eq!(story.world.api().list("ConfigMap", &story.world.name, "").await?, before);
    Ok(())
}

#[tokio::test]
async fn lint_and_render_need_no_cluster_and_name_file_and_line() -> Result<()> {
    let options = "helm:\n  values: {word: '${ .ClusterLabels.env }'}\n  relaseName: x\ntargetCustomizations:\n- clusterName: off\n  doNotDeploy: true\n";
    let options = options.replace("off", "retired");
    let good = files! {"web/Chart.yaml" => CHART, "web/templates/it.yaml" => greeting("{{ .Values.word }}"), "web/fleet.yaml" => options};
    let checkout = folder_with(good.clone())?;
    let run = |args: &[&str]| plimsoll(args).in_dir(&checkout).output();
    assert_says(&run(&["lint"]).await?, 0, &["web/fleet.yaml:3", "releaseName", "0 errors, 2 warnings"]);
    assert_says(&run(&["lint", "--strict"]).await?, 1, &[]);
    assert_says(&run(&["render", "shop", "--cluster-label=env=prod"]).await?, 0, &["value: prod"]);
    assert_says(&run(&["render", "shop"]).await?, 1, &["TemplateFailed", "env"]);
    assert_eq!(run(&["render", "shop", "--cluster-name=retired"]).await?.stdout, "");
    assert_says(&run(&["apply", "shop", "-o", "-"]).await?, 0, &["name: shop-web"]);

    let broken = files! {
        "a/fleet.yaml" => "targetCustomizations:\n- clusterName: edge\n  yaml: {overlays: [edge]}", "a/it.yaml" => greeting("hi"),
        "a/overlays/edge/more.yaml" => "kind: ConfigMap\n  data: [",
        "b/fleet.yaml" => "helm: {values: {word: '${ nonesuch 1 }'}}", "b/it.yaml" => greeting("hi"),
    };
    let elsewhere = folder_with([good, broken].concat())?;
    assert_says(
        &plimsoll(["lint"]).arg(elsewhere).output().await?,
        1,
        &["a/overlays/edge/more.yaml:2", "nonesuch", "2 errors"],
    );
    assert_says(&run(&["completions", "zsh"]).await?, 0, &["--cluster-label"]);
    Ok(())
}

#[tokio::test]
async fn the_controller_says_at_start_what_it_lacks() -> Result<()> {
    let plane = ControlPlane::api_only().await?;
    let start = || plane.plimsoll(["controller", "--metrics-addr=127.0.0.1:0", "--webhook-addr=127.0.0.1:0"]);
    assert_says(&start().env("PATH", "/nowhere").output().await?, 1, &["helm", "PATH"]);
    assert_says(&start().output().await?, 1, &["is missing", "plimsoll crds"]);
    assert_says(&plane.plimsoll(["status"]).output().await?, 1, &["no GitRepo kind"]);

    let older = plimsoll(["crds"]).stdout().await?.replace("failureCount:", "renamed:");
    plane.kubectl(["apply", "--server-side", "-f", "-"]).stdin(older).stdout().await?;
    assert_says(&start().output().await?, 1, &["lacks status.failureCount", "plimsoll crds"]);
    Ok(())
}

#[tokio::test]
async fn the_metrics_have_fleets_names_and_count_failures_by_reason() -> Result<()> {
    let world = World::with_own_controller(testbed::Launch::default()).await?;
    let story =
        Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({"paths": [".", "no\"where*"]})).await?;
    story.app.becomes_ready().await?;
    let scrape = async |start: &str, end: &str| {
        let found = || async {
            let metrics = story.world.controller.get("/metrics").await?;
            Ok(metrics.lines().find(|line| line.starts_with(start) && line.ends_with(end)).map(String::from))
        };
        testbed::eventually(&format!("the metric {start}…{end}"), found).await
    };
    let own = |metric: &str| format!("{metric}{{name=\"{}\"", story.world.name);
    scrape(&own("fleet_gitrepo_ready_clusters"), r#"paths=".;no\"where*"} 1"#).await?;
    scrape(&own("fleet_bundle_desired_ready"), "state=\"Ready\"} 1").await?;
    scrape(&own("fleet_bundledeployment_state"), "state=\"Ready\"} 1").await?;
    scrape("plimsoll_push_to_applied_seconds_count", " 1").await?;
    scrape("plimsoll_queue_depth{queue=\"Bundle\"}", " 0").await?;
    story.breaks(files! {"it.yaml" => "kind: ["}, "ManifestInvalid").await?;
    scrape("plimsoll_failures_total{kind=\"BundleDeployment\",reason=\"ManifestInvalid\",class=\"Terminal\"}", "")
        .await?;
    assert_eq!(story.world.controller.get("/healthz").await?, "ok");
    Ok(())
}
