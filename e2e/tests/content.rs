//! Rendering, values and stored content, and each way in which they can fail.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Answer, ControlPlane, Fault, Gitea, Launch, World, failures, folder_with, greeting, text};

use crate::story::{CHART, Files, Story, is_described_with, map, noise, secret, web_chart, widget, widget_kind};

fn chart_with(helm: Value) -> Files {
    files! {"Chart.yaml" => CHART, "templates/it.yaml" => greeting("{{ .Values.word }}"), "fleet.yaml" => json!({"helm": helm})}
}

#[tokio::test]
async fn overlays_kustomize_and_helm_then_kustomize_all_reach_the_cluster() -> Result<()> {
    let everywhere = json!({"targetCustomizations": [{"clusterSelector": {}, "yaml": {"overlays": ["local"]}}]});
    let files = files! {
        "raw/fleet.yaml" => everywhere,
        "raw/it.yaml" => map("raw", "base"),
        "raw/overlays/local/it_patch.yaml" => "data: {value: patched}",
        "kustomized/kustomization.yaml" => "resources: [it.yaml]\nnamePrefix: k-",
        "kustomized/it.yaml" => map("built", ""),
        "both/fleet.yaml" => "helm: {chart: chart}\nkustomize: {dir: after}",
        "both/chart/Chart.yaml" => CHART,
        "both/chart/templates/it.yaml" => map("charted", "{{ .Capabilities.KubeVersion.Minor }}"),
        "both/after/kustomization.yaml" => "nameSuffix: -k",
    };
    let story = Story::deployed(files, json!({"paths": ["*"]})).await?;
    assert_eq!(story.world.config_maps().await?, ["charted-k", "k-built", "raw"]);
    assert_eq!([story.world.value_of("raw").await?, story.world.value_of("charted-k").await?], ["patched", "34"]);
    Ok(())
}

#[tokio::test]
async fn lookup_sees_the_cluster_so_a_generated_password_does_not_rotate() -> Result<()> {
    let template = r#"{{- $old := lookup "v1" "ConfigMap" .Release.Namespace "password" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: password}
data: {value: {{ if $old }}{{ $old.data.value | quote }}{{ else }}{{ randAlpha 16 | quote }}{{ end }}}
"#;
    let world = World::start().await?;
    let files = files! {"Chart.yaml" => CHART, "templates/it.yaml" => template, "crds/it.yaml" => widget_kind(&world)};
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    story.world.apply(widget(&story.world, "served")).await?;
    let first = story.world.value_of("password").await?;
    story.deploy(files! {"templates/more.yaml" => greeting("hello")}).await?;
    assert_eq!((first.len(), story.world.value_of("password").await?), (16, first));
    Ok(())
}

#[tokio::test]
async fn values_live_in_secrets_and_an_edit_behind_values_from_redeploys() -> Result<()> {
    let story = Story::deployed(chart_with(json!({"values": {"word": "hush-hush"}})), json!({})).await?;
    let world = &story.world;
    assert_eq!(world.greeting().await?, "hush-hush");
    for object in [world.bundle(""), world.bundle_deployment("").await?, story.app.clone()] {
        assert!(!object.get().await?.to_string().contains("hush-hush"));
    }

    story.repo.push(chart_with(json!({"valuesFrom": [{"secretKeyRef": {"name": "words"}}]}))).await?;
    story.is_described_with("SecretNotFound", "words").await?;
    for word in ["first", "second"] {
        world.apply(secret("words", json!({"values.yaml": format!("word: {word}")}))).await?;
        world.object("ConfigMap", "greeting").has("/data/value", word).await?;
        story.app.becomes_ready().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_values_secret_that_is_gone_or_altered_is_explained_and_a_gitrepo_restores_its_own() -> Result<()> {
    let world = World::start().await?;
    let checkout = folder_with(chart_with(json!({"values": {"word": "hello"}})))?;
    let apply =
        || world.plane.plimsoll(["apply", &world.name, "--target-namespace", &world.name]).in_dir(&checkout).stdout();
    assert_eq!(apply().await?, format!("bundle/{} created\n", world.name));
    let (bundle, values) = (world.bundle(""), world.in_workspace("Secret", &world.name));
    bundle.becomes_ready().await?;

    values.patch(json!({"stringData": {"values.yaml": "{\"word\":\"forged\"}"}})).await?;
    is_described_with(&bundle, "SecretInvalid", "valuesHash").await?;
    values.delete().await?;
    is_described_with(&bundle, "SecretNotFound", &world.name).await?;
    assert_eq!(world.greeting().await?, "hello");
    apply().await?;
    bundle.becomes_ready().await?;
    bundle.delete().await?;

    let story = Story::deployed(chart_with(json!({"values": {"word": "hello"}})), json!({})).await?;
    let values = story.world.in_workspace("Secret", &story.world.name);
    values.delete().await?;
    values.appears().await?;
    story.app.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn content_that_is_too_large_is_refused_with_its_largest_files_and_the_old_version_stays() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => greeting("old")}, json!({})).await?;
    story.repo.push(files! {"it.yaml" => greeting("new"), "dump.bin" => noise(3 << 20)}).await?;
    story.is_described_with("ContentTooLarge", "dump.bin").await?;
    assert_eq!(story.world.greeting().await?, "old");
    story.app.becomes_ready_at(&story.repo.remove("dump.bin").await?).await.map(drop)
}

#[tokio::test]
async fn content_with_a_wrong_digest_is_never_deployed() -> Result<()> {
    let world = World::start().await?;
    let files = files! {"it.yaml" => greeting(&world.name)};
    let story = Story::on(world, files, json!({"paused": true})).await?;
    let staged = |it: &Value| Some(text(&it["spec"]["stagedDeploymentID"]).split_once(':')?.0.to_owned());
    let id = story.world.bundle_deployment("").await?.shows("be staged", staged).await?;
    let content = story.world.object("Content", &id);
    let whole = content.appears().await?["content"].take();
    // An empty manifest, compressed.
    content.patch(json!({"content": "H4sIAAAAAAAAA6uuBQBDv6ajAgAAAA=="})).await?;
    story.app.patch_spec(json!({"paused": false})).await?;
    story.is_described_with("ContentCorrupt", "digest").await?;
    assert!(story.world.config_maps().await?.is_empty());
    content.patch(json!({"content": whole})).await?;
    story.app.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn options_that_point_at_nothing_never_give_an_empty_release() -> Result<()> {
    let story =
        Story::deployed(files! {"it.yaml" => greeting("raw"), "fleet.yaml" => "kustomize: {dir: nowhere}"}, json!({}))
            .await?;
    assert!(story.world.bundle_deployment("").await?.status().await?["warnings"].to_string().contains("nowhere"));
    story.repo.push(files! {"fleet.yaml" => "helm: {chart: ./absent}"}).await?;
    story.is_described_with("ChartNotFound", "fleet.yaml:1").await?;
    story.repo.push(files! {"fleet.yaml" => "rolloutStrategy: {maxUnavailable: half}"}).await?;
    story.is_described_with("SpecInvalid", "maxUnavailable").await?;
    assert_eq!(story.world.greeting().await?, "raw");
    let healed = story.deploy(files! {"fleet.yaml" => "defaultNamspace: x"}).await?;
    assert!(healed["status"]["warnings"].to_string().contains("defaultNamespace"), "{healed:#}");
    Ok(())
}

#[tokio::test]
async fn api_errors_in_our_own_bookkeeping_are_retried_and_never_reach_a_status() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api).flag("--retry-budget", "2m")).await?;
    let (owner, login) = (world.gitea.create_owner(true).await?, world.named("helm"));
    world.gitea.publish_chart(&owner, &web_chart("1.0.0").await?).await?;
    world.create_secret(&login, "Opaque", json!({"username": Gitea::USER, "password": Gitea::PASSWORD})).await?;
    let query = format!("labelSelector=fleet.cattle.io/shard-ref%3D{}", world.name);
    let mut histories = Vec::new();
    for kind in ["GitRepo", "HelmOp", "Bundle", "BundleDeployment"] {
        histories.push(world.api().record(kind, "", &query).await?);
    }
    // Each write fails, and then takes effect without an answer, before it succeeds.
    let mut tries = std::collections::HashMap::<_, usize>::new();
    api.intercept(move |request| {
        let is_bookkeeping =
            ["/gitrepos/", "/helmops/", "/contents", "/bundledeployments"].iter().any(|it| request.path.contains(it))
                || request.path.contains("/namespaces/cluster-") && request.path.contains("/secrets");
        let count = tries.entry((request.method.clone(), request.path.clone())).or_default();
        *count += 1;
        let fault = [Answer::api_status(500, "InternalError").into(), Fault::DropAnswer].into_iter().nth(*count - 1);
        fault.filter(|_| is_bookkeeping && request.method != "GET" && !request.path.ends_with("/status"))
    });

    let helm = json!({"repo": world.gitea.chart_repository(&owner), "chart": "web"});
    let spec = json!({"helm": helm, "namespace": world.named("op"), "helmSecretName": login});
    let op = world.create("HelmOp", &world.named("op"), json!({"spec": spec})).await?;
    let files = [chart_with(json!({"values": {"word": "one"}})), files! {"unique.txt" => world.name}].concat();
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    op.becomes_ready().await?;
    story.deploy(chart_with(json!({"values": {"word": "two"}}))).await?;
    assert_eq!(story.world.greeting().await?, "two");
    for version in histories.iter().flat_map(testbed::History::versions) {
        assert_eq!(failures(&version), [], "{version:#}");
    }
    assert!(story.world.controller.log().contains("ApiUnavailable"));
    Ok(())
}
