//! Waves, hooks and assertions, and the three ways in which a step can end.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job, merged};
use testbed::{Launch, World, condition, failures, greeting, is_ready, items, text};

use crate::story::{CHART, Story, annotated, as_hook, in_wave, map};

#[tokio::test]
async fn a_failed_step_fails_the_deployment_and_the_later_ones_are_skipped_by_name() -> Result<()> {
    let files = files! {
        "migrate.yaml" => in_wave(job("migrate", "exit-3"), -1),
        "app.yaml" => map("app", "v1"),
        "notify.yaml" => as_hook(job("notify", "ok"), "post-install,post-upgrade"),
    };
    let story = Story::start(files, json!({})).await?;
    let failure = story.is_described_with("JobFailed", "kubectl logs").await?;
    assert!(failure.message.contains("main") && failure.message.contains('3'), "{failure:?}");
    let steps = story.steps("").await?;
    assert_eq!(
        steps[2..],
        ["wave--1=Failed", "wave-0=Skipped", "prune=Skipped", "post-hooks=Skipped", "health=Skipped"]
    );
    let deployed = story.world.bundle_deployment("").await?.get().await?;
    assert!(items(&deployed["status"]["steps"])[3..].iter().all(|step| text(&step["message"]).contains("wave--1")));
    assert_eq!(condition(&deployed, "Stalled").unwrap().reason, "JobFailed");
    assert!(story.world.config_maps().await?.is_empty() && !story.world.object("Job", "notify").exists().await?);

    story.repo.remove("migrate.yaml").await?;
    story.app.becomes_ready_at(&story.repo.head()).await?;
    assert!(story.steps("").await?.iter().all(|step| step.ends_with("=Succeeded")));
    Ok(())
}

#[tokio::test]
async fn a_failing_side_or_init_container_fails_its_workload_by_name() -> Result<()> {
    let with = |field: &str, name: &str, image: &str| {
        let mut web = deployment(name, "ok");
        let list = &mut web["spec"]["template"]["spec"][field];
        *list =
            items(list).iter().cloned().chain([json!({"name": format!("{name}-helper"), "image": image})]).collect();
        web
    };
    let files = files! {
        "side.yaml" => with("containers", "side", "crash-loop"),
        "init.yaml" => with("initContainers", "init", "crash-loop"),
        "pull.yaml" => deployment("pull", "pull-error"),
    };
    let story = Story::start(files, json!({})).await?;
    for words in ["side-helper", "init-helper", "pull-error"] {
        story.is_described_with("WorkloadFailed", words).await?;
    }
    story
        .deploy(["side", "init", "pull"].map(|it| (format!("{it}.yaml"), deployment(it, "ok").to_string())).into())
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_wave_waits_for_the_one_before_times_out_and_still_recovers() -> Result<()> {
    let files = files! {
        "fleet.yaml" => "helm: {timeoutSeconds: 2}",
        "db.yaml" => deployment("db", "hold"),
        "web.yaml" => in_wave(map("web", "v1"), 1),
    };
    let story = Story::start(files, json!({})).await?;
    assert!(story.app.fails_with("TimedOut").await?.object.ends_with("/db"));
    assert!(story.world.config_maps().await?.is_empty());

    story.world.release_pods("app=db", "ok").await?;
    story.app.becomes_ready().await?;
    assert_eq!(story.world.value_of("web").await?, "v1");
    Ok(())
}

#[tokio::test]
async fn hooks_run_in_order_of_weight_around_each_revision_and_at_uninstall() -> Result<()> {
    let world = World::start().await?;
    let (jobs, maps) =
        (world.api().record("Job", &world.name, "").await?, world.api().record("ConfigMap", &world.name, "").await?);
    let weighted =
        |name, weight| annotated(as_hook(job(name, "ok"), "pre-install,pre-upgrade"), "helm.sh/hook-weight", weight);
    let files = files! {
        "a.yaml" => weighted("second", 5),
        "b.yaml" => annotated(weighted("first", -5), "helm.sh/hook-delete-policy", "hook-succeeded"),
        "c.yaml" => as_hook(job("after", "ok"), "post-upgrade"),
        "d.yaml" => as_hook(job("farewell", "ok"), "pre-delete"),
        "e.yaml" => as_hook(job("never", "ok"), "test"),
        "greeting.yaml" => greeting("one"),
    };
    let story = Story::on(world, files, json!({})).await?;
    story.app.becomes_ready().await?;
    story.world.object("Job", "first").disappears().await?;
    story.deploy(files! {"greeting.yaml" => greeting("two")}).await?;
    story.app.delete().await?;
    story.app.disappears().await?;
    testbed::eventually("the deletion", || async { Ok(maps.changes().into_iter().find(|it| it.deleted)) }).await?;

    let mut changes = [jobs.changes(), maps.changes()].into_iter().flatten().collect::<Vec<_>>();
    changes.sort_by_key(testbed::Version::revision);
    let mut seen = std::collections::HashSet::new();
    let firsts = changes.iter().filter_map(|change| {
        let (metadata, is_map) = (&change.object["metadata"], change.object["kind"] == "ConfigMap");
        let label = if is_map && change.deleted {
            "gone"
        } else {
            change.object["data"]["value"].as_str().unwrap_or(text(&metadata["name"]))
        };
        seen.insert((text(&metadata["uid"]), label)).then_some(label)
    });
    assert_eq!(
        firsts.collect::<Vec<_>>(),
        ["first", "second", "one", "first", "second", "two", "after", "farewell", "gone"]
    );
    Ok(())
}

#[tokio::test]
async fn a_render_error_is_the_same_on_every_pass_and_after_a_restart_while_waits_stay_waits() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let files = files! {
        "bad/Chart.yaml" => CHART,
        "bad/templates/it.yaml" => "{{ required \"a port is needed\" .Values.port }}",
        "paused/fleet.yaml" => "paused: true",
        "paused/it.yaml" => map("paused", ""),
        "waiting/fleet.yaml" => json!({"dependsOn": [{"name": world.bundle("paused").name}]}),
        "waiting/it.yaml" => map("waiting", ""),
    };
    let story = Story::on(world, files, json!({"paths": ["*"]})).await?;
    let world = &story.world;
    story.is_described_with("RenderFailed", "a port is needed").await?;
    let mut watched = Vec::new();
    for (folder, reason) in [("bad", "RenderFailed"), ("paused", "Paused"), ("waiting", "DependencyNotReady")] {
        let deployed = world.bundle_deployment(folder).await?;
        deployed.until(reason, |it| condition(it, "Ready").is_some_and(|ready| ready.reason == reason)).await?;
        watched.push((deployed.status().await?, deployed.record().await?, deployed));
    }
    for pass in 0..50 {
        if pass == 25 {
            world.controller.restart().await?;
        }
        for (_, _, deployed) in &watched {
            deployed.patch(json!({"metadata": {"labels": {"pass": pass.to_string()}}})).await?;
        }
    }
    // Another bundle's arrival shows that the restarted controller has caught up.
    story.repo.push(files! {"late/it.yaml" => map("late", "")}).await?;
    world.bundle("late").becomes_ready().await?;
    for (first, history, _) in watched {
        history.versions().iter().for_each(|version| assert_eq!(version["status"], first));
    }
    assert_eq!(world.config_maps().await?, ["late"]);
    Ok(())
}

fn asserting(expression: &str, extra: Value) -> Value {
    let assertion = json!({"name": "says-yes", "apiVersion": "v1", "kind": "ConfigMap", "objectName": "answer", "expression": expression});
    json!({"assertions": [merged(assertion, extra)]})
}

#[tokio::test]
async fn a_false_assertion_is_its_own_outcome_and_follows_the_object() -> Result<()> {
    let world = World::start().await?;
    let answer = world.apply(map("answer", "no")).await?;
    let options = asserting("self.data.value == 'yes'", json!({"message": "nobody has agreed"}));
    let story = Story::on(world, files! {"fleet.yaml" => options, "it.yaml" => greeting("hi")}, json!({})).await?;
    story.is_described_with("AssertionFailed", "nobody has agreed").await?;
    let deployed = story.world.bundle_deployment("").await?.get().await?;
    assert_eq!(condition(&deployed, "Deployed").unwrap().status, "True");
    assert_eq!(story.steps("").await?.last().unwrap(), "assertions=Failed");

    answer.patch(json!({"data": {"value": "yes"}})).await?;
    story.app.becomes_ready().await?;
    answer.patch(json!({"data": {"value": "no"}})).await?;
    story.app.fails_with("AssertionFailed").await?;

    story.breaks(files! {"fleet.yaml" => asserting("self.data.value ==", json!({}))}, "SpecInvalid").await.map(drop)
}

#[tokio::test]
async fn fail_ok_unblocks_and_hides_nothing_on_any_later_pass() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    world.apply(map("answer", "no")).await?;
    let tolerant = |object| annotated(object, "plimsoll.dev/fail-ok", true);
    let files = files! {
        "base/fleet.yaml" => asserting("self.data.value == 'yes'", json!({"failOk": true})),
        "base/job.yaml" => tolerant(in_wave(job("flaky", "exit-1"), -1)),
        "base/refused.yaml" => tolerant(map("Not_A_Name", "")),
        "base/last.yaml" => in_wave(map("last", ""), 1),
        "top/fleet.yaml" => json!({"dependsOn": [{"name": world.named("base")}]}),
        "top/it.yaml" => map("top", ""),
    };
    let story = Story::on(world, files, json!({})).await?;
    let is_honest = |app: &Value| {
        let mut listed: Vec<_> = failures(app).into_iter().map(|it| (it.reason, it.tolerated)).collect();
        listed.sort();
        listed == ["ApplyRejected", "AssertionFailed", "JobFailed"].map(|reason| (reason.to_owned(), true))
            && condition(app, "Degraded").is_some_and(|degraded| degraded.status == "True")
    };
    story.app.until("be ready and degraded", |app| is_ready(app) && is_honest(app)).await?;
    assert_eq!(story.world.config_maps().await?, ["answer", "last", "top"]);

    let history = story.world.bundle_deployment("base").await?.record().await?;
    story.world.controller.restart().await?;
    assert!(is_honest(&story.deploy(files! {"top/it.yaml" => map("top", "v2")}).await?));
    history.versions().iter().for_each(|version| assert!(is_honest(version), "{version:#}"));
    Ok(())
}

#[tokio::test]
async fn atomic_goes_back_to_the_last_good_revision_and_says_so() -> Result<()> {
    let files = files! {"fleet.yaml" => "helm: {atomic: true, timeoutSeconds: 5}", "it.yaml" => greeting("good"), "web.yaml" => deployment("web", "ok")};
    let story = Story::deployed(files, json!({})).await?;
    let bad = files! {"it.yaml" => greeting("bad"), "new.yaml" => map("new", ""), "web.yaml" => deployment("web", "crash-loop")};
    story.breaks(bad, "WorkloadFailed").await?;
    story.is_described_with("WorkloadFailed", "rolled back").await?;
    story.world.object("ConfigMap", "greeting").has("/data/value", "good").await?;
    story.world.object("ConfigMap", "new").disappears().await?;

    story.deploy(files! {"web.yaml" => deployment("web", "ok")}).await?;
    assert_eq!(story.world.greeting().await?, "bad");
    Ok(())
}

#[tokio::test]
async fn a_dependency_is_awaited_by_name_or_selector_and_a_cycle_is_named() -> Result<()> {
    let world = World::start().await?;
    let files = files! {
        "db/fleet.yaml" => json!({"labels": {"role": world.name}}),
        "db/it.yaml" => deployment("db", "hold"),
        "api/fleet.yaml" => json!({"dependsOn": [{"selector": {"matchLabels": {"role": world.name}}}]}),
        "api/it.yaml" => map("api", ""),
        "web/fleet.yaml" => json!({"dependsOn": [{"name": world.named("api")}]}),
        "web/it.yaml" => map("web", ""),
        "eager/fleet.yaml" => json!({"dependsOn": [{"name": world.named("db"), "acceptedStates": ["NotReady", "Ready"]}]}),
        "eager/it.yaml" => map("eager", ""),
    };
    let story = Story::on(world, files, json!({})).await?;
    let world = &story.world;
    world.bundle("eager").becomes_ready().await?;
    let is_waiting = |it: &Value| condition(it, "Ready").is_some_and(|ready| ready.reason == "DependencyNotReady");
    assert!(failures(&world.bundle("web").until("wait", is_waiting).await?).is_empty());
    assert_eq!(world.config_maps().await?, ["eager"]);
    let why = world.plane.plimsoll(["why", &format!("bundle/{}", world.named("web"))]).output().await?;
    let chain = ["web", "api", "db"].map(|name| world.named(name)).join(" -> ");
    assert!(why.code == Some(75) && why.stdout.contains(&chain) && why.stdout.contains("Deployment"), "{}", why.stdout);

    world.release_pods("app=db", "ok").await?;
    story.app.becomes_ready().await?;

    let circular = json!({"labels": {"role": world.name}, "dependsOn": [{"name": world.named("web")}]});
    story.repo.push(files! {"db/fleet.yaml" => circular}).await?;
    story.is_described_with("DependencyCycle", &format!("{chain} -> {}", world.named("web"))).await.map(drop)
}
