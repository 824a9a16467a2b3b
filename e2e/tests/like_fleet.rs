//! What scripts and exporters that were written for Fleet rely on.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{
    Answer, Command, Object, Output, Server, World, condition, eventually, folder_with, greeting, plimsoll, text,
};

use crate::story::{CHART, Story, map, web_chart};

/// `apply` in a folder with one manifest, and with no cluster.
fn apply(args: &str) -> Result<Command> {
    let folder = folder_with([("app.yaml", greeting("hello"))])?;
    Ok(plimsoll(["apply", "shop", "-o", "-"]).args(args.split_whitespace()).in_dir(folder))
}

/// The Bundle that it prints, and what it says beside it.
async fn printed(command: Command) -> Result<(Value, String)> {
    let Output { code, stdout, stderr } = command.output().await?;
    assert_eq!(code, Some(0), "{stderr}");
    Ok((serde_saphyr::from_str(&stdout)?, stderr))
}

#[tokio::test]
async fn apply_takes_its_namespace_from_the_environment_as_fleet_does() -> Result<()> {
    for (variable, flag, namespace, warns) in [
        ("team", "", "team", false),
        ("team", "-n other", "other", false),
        ("team", "-n fleet-local", "team", true),
        ("team", "--namespace=", "team", false),
        ("", "", "fleet-local", false),
    ] {
        let (bundle, said) = printed(apply(flag)?.env("NAMESPACE", variable)).await?;
        assert_eq!((text(&bundle["metadata"]["namespace"]), said.contains("overrides")), (namespace, warns), "{flag}");
    }
    Ok(())
}

#[tokio::test]
async fn apply_reads_flags_as_fleet_does() -> Result<()> {
    for (flags, pointer, expected) in [
        ("--paused .", "/spec/paused", json!(true)),
        ("--paused=true", "/spec/paused", json!(true)),
        ("--paused=false", "/spec/paused", Value::Null),
        ("--paused --paused=0", "/spec/paused", Value::Null),
        ("--keep-resources=T --helm-basic-http=False", "/spec/keepResources", json!(true)),
        ("--correct-drift=1 --correct-drift-force=TRUE", "/spec/correctDrift/force", json!(true)),
        ("-c=true", "/spec/resources/0/encoding", json!("base64+gz")),
        ("-ca deployer", "/spec/serviceAccount", json!("deployer")),
        ("-n one -n two", "/metadata/namespace", json!("two")),
        ("-l canary -l a=b", "/metadata/labels/canary", json!("")),
        ("--bundle-file= --bundle-creation-max-concurrency 8", "/metadata/name", json!("shop")),
    ] {
        let (bundle, said) = printed(apply(flags)?).await?;
        assert_eq!((bundle.pointer(pointer).unwrap_or(&Value::Null), &*said), (&expected, ""), "{flags}");
    }
    let (plain, (debugged, said)) = (printed(apply("")?).await?.0, printed(apply("--debug")?).await?);
    assert_eq!((debugged, &*said), (plain, "debug: bundle fleet-local/shop has 1 file from .\n"));
    Ok(())
}

#[tokio::test]
async fn apply_names_what_it_cannot_do_of_fleets() -> Result<()> {
    for (command, code, words) in [
        (apply("-f app.yaml")?, 1, "error[Unsupported]: --file"),
        (apply("--file -")?, 1, "--bundle-file"),
        (apply("--paused=yes")?, 2, "true or false"),
        (apply("--debug --debug-level 3")?, 0, "--debug-level has no effect"),
        (apply("--imagescan-enabled")?, 0, "--imagescan-enabled has no effect"),
        (apply("")?.env("FLEET_JSON_OUTPUT", "true"), 0, "FLEET_JSON_OUTPUT has no effect"),
        (apply("")?.env("FLEET_APPLY_CONFLICT_RETRIES", "many"), 0, "no count"),
        (apply("")?.env("HELM_USERNAME", "ci"), 0, "without --password-file"),
    ] {
        let output = command.output().await?;
        assert!(output.code == Some(code) && output.stderr.contains(words), "{words}: {output:?}");
        assert_eq!(output.stdout.is_empty(), code != 0, "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn scripts_and_exporters_find_what_fleet_gave_them_or_a_listed_departure() -> Result<()> {
    let (world, server) = (World::start().await?, Server::mock().await?);
    let metadata = json!({"name": world.name, "namespace": world.workspace});
    let original = world.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await?;
    let files = files! {
        "Chart.yaml" => CHART,
        "values.schema.json" => json!({"$ref": format!("{}/schema.json", server.url())}),
        "templates/app.yaml" => map("app", "one"),
        "fleet.yaml" => json!({"downstreamResources": [{"kind": "ConfigMap", "name": world.name}]}),
    };
    let story = Story::on(world, files, json!({})).await?;
    let Story { world, repo, app } = &story;
    let first = repo.head();
    assert!(condition(&app.becomes_ready().await?, "Stalled").is_none(), "it is absent, never False");

    let warns = |it: &Value| it["status"]["warnings"].to_string().contains("values are not validated");
    app.until("warn of the schema's URL", warns).await?;
    assert!(server.requests().is_empty());

    story.deploy(files! {"templates/app.yaml" => map("app", "two")}).await?;
    a_changed_copy_raises_the_generation(world, &original).await?;
    announces(app, "GotNewCommit", vec![first, repo.head()]).await?;

    server.put("/web.tgz", std::fs::read(web_chart("1.2.0").await?)?);
    let entry = json!({"apiVersion": "v2", "name": "web", "version": "1.2.0", "urls": ["web.tgz"]});
    server.put("/index.yaml", json!({"apiVersion": "v1", "entries": {"web": [entry]}}).to_string());
    let spec = json!({"namespace": world.name, "helm": {"repo": server.url(), "chart": "web", "version": "1.x"}});
    let op = world.create("HelmOp", &world.named("op"), json!({"spec": spec})).await?;
    announces(&op, "GotNewChartVersion", vec!["1.2.0".into()]).await?;

    apply_runs_again_after_a_conflict(world).await
}

/// Waits for a Normal event with each message, and checks that there is no other of that reason.
async fn announces(object: &Object, reason: &str, mut messages: Vec<String>) -> Result<()> {
    let mut found = eventually(&format!("{reason} for {messages:?}"), || async {
        let events = object.events().await?.into_iter().filter(|it| it["reason"] == reason && it["type"] == "Normal");
        let found = Vec::from_iter(events.map(|event| text(&event["message"]).to_owned()));
        Ok(messages.iter().all(|message| found.contains(message)).then_some(found))
    })
    .await?;
    found.sort();
    messages.sort();
    assert_eq!(found, messages);
    Ok(())
}

async fn a_changed_copy_raises_the_generation(world: &World, original: &Object) -> Result<()> {
    let deployment = world.bundle_deployment("").await?;
    let generation = |part: &Value| part["downstreamResourcesGeneration"].as_i64().unwrap_or_default();
    let mut last = generation(&deployment.get().await?["spec"]);
    // Going back to earlier content counts too.
    for value in ["a", "b", "a"] {
        original.patch(json!({"data": {"value": value}})).await?;
        let risen = deployment.until("apply a higher generation", |it| generation(&it["status"]) > last).await?;
        last = generation(&risen["status"]);
        world.object("ConfigMap", &original.name).has("/data/value", value).await?;
    }
    Ok(())
}

async fn apply_runs_again_after_a_conflict(world: &World) -> Result<()> {
    let (proxy, has_refused) = (world.plane.proxy().await?, AtomicBool::new(false));
    proxy.intercept(move |request| {
        let is_first_write = request.method != "GET" && !has_refused.swap(true, Ordering::Relaxed);
        is_first_write.then(|| Answer::api_status(409, "Conflict").into())
    });
    let kubeconfig = world.plane.kubeconfig_at(&proxy.url());
    let folder = folder_with([("kubeconfig", kubeconfig), ("app/app.yaml", greeting("hello"))])?;
    let command = plimsoll(["apply", &world.name, "app", "--kubeconfig=kubeconfig", "--paused=true"]).in_dir(folder);
    // No cluster is registered in that namespace, so nothing is deployed.
    command.env("NAMESPACE", &world.name).env("FLEET_APPLY_CONFLICT_RETRIES", "2").stdout().await?;
    let bundle = world.object("Bundle", &world.named("app"));
    assert_eq!(bundle.get().await?["spec"]["paused"], true);
    assert!(proxy.requests().iter().filter(|request| request.method != "GET").count() > 1);
    bundle.delete().await
}
