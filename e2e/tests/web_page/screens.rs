//! What each screen says.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;
use testbed::manifests::{deployment, job};
use testbed::{Page, greeting};

use super::{confirm_path, deployed, page_of, source_path};
use crate::story::{Story, annotated, fleet, in_wave, secret, web_chart};

/// Follows every link that leads to no question, and gives the screens.
async fn crawl(page: &Page) -> Result<Vec<String>> {
    let (mut next, mut seen, mut bodies) = (vec!["/".to_owned()], BTreeSet::new(), Vec::new());
    while let Some(path) = next.pop() {
        let reply = page.get(&path).await?;
        assert_eq!(reply.status, 200, "{path}");
        let links = [reply.attributes("href"), reply.attributes("src")].concat();
        assert!(links.iter().all(|it| it.starts_with(['/', '#']) && !it.starts_with("//")), "{links:?}");
        next.extend(
            links
                .into_iter()
                .filter(|it| !it.starts_with('#') && !it.starts_with("/confirm") && seen.insert(it.clone())),
        );
        bodies.push(reply.body);
    }
    Ok(bodies)
}

#[tokio::test]
async fn a_cause_is_told_once_and_the_matrix_has_the_commit_that_each_cluster_runs() -> Result<()> {
    let canary = json!({"ring": "canary"});
    let world = fleet(&[("a", canary.clone()), ("b", canary.clone()), ("c", json!({"ring": "rest"}))]).await?;
    let own = |name| json!({"name": name, "clusterName": name, "defaultNamespace": world.named(name)});
    let partitions = json!([
        {"name": "first", "gate": true, "clusterSelector": {"matchLabels": canary}},
        {"name": "second", "clusterName": "c"},
    ]);
    let options =
        json!({"targetCustomizations": (["a", "b", "c"].map(own)), "rolloutStrategy": {"partitions": partitions}});
    let files = files! {"web/fleet.yaml" => options, "web/it.yaml" => deployment("web", "web")};
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;
    let (page, first) = (page_of(&story.world).await?, story.repo.head());
    let second = story.repo.push_saying("Crash", "web/it.yaml", deployment("web", "crash-loop").to_string()).await?;

    let failures = page.shows("/", "1 failure on 2 clusters").await?.text();
    assert_eq!(failures.matches("WorkloadFailed").count(), 1, "{failures}");
    page.shows("/sources", "Failing 1").await?;
    let source = page.shows(&source_path(&story.app), "Stalled Sync…").await?;
    let cells = Vec::from_iter(source.attributes("aria-label").into_iter().filter(|it| it.contains(", runs ")));
    let failed = format!("WorkloadFailed, runs {second:.7}");
    assert_eq!(cells, [failed.clone(), failed, format!("Not reached yet, runs {first:.7}, not the newest")]);
    assert!(source.text().contains("first gate second Bundle Verdict a b c"), "{}", source.text());
    assert!(source.text().contains(&format!("History {second:.7} Crash Stalled")), "{}", source.text());

    for (path, is_listed) in [("?q=CRASH", true), ("?q=other", false), ("?show=failing", true), ("?show=ready", false)]
    {
        assert_eq!(page.get(&format!("/sources{path}")).await?.body.contains(&second), is_listed, "{path}");
    }
    let clusters = page.shows("/clusters?q=ring%3Dcanary", "Failing 2").await?.text();
    assert!(clusters.contains("Stalled Direct 0/1 WorkloadFailed") && clusters.contains("All 2"), "{clusters}");
    assert!(crawl(&page).await?.len() > 10);
    Ok(())
}

#[tokio::test]
async fn a_deployment_shows_its_steps_objects_drift_assertions_and_events_and_no_secret() -> Result<()> {
    let check = |name, expression| json!({"name": name, "apiVersion": "v1", "kind": "ConfigMap", "expression": expression, "failOk": true});
    let options = json!({"assertions": [check("named", "has(self.metadata.name)"), check("polite", "self.data.value == 'please'")]});
    let files = files! {"fleet.yaml" => options, "it.yaml" => greeting("one"), "login.yaml" => secret("login", json!({"password": "hunter-two"}))};
    let story = deployed(files, json!({})).await?;
    let (world, page) = (&story.world, page_of(&story.world).await?);
    let path = format!("/clusters/{}/edge/{}", world.workspace, world.name);

    world.object("Secret", "login").patch(json!({"stringData": {"password": "by-hand-too"}})).await?;
    let shown =
        page.shows(&path, &format!("Drift Secret {}/login data.password was changed by", world.name)).await?.text();
    assert!(shown.contains("Tolerated polite") && shown.contains("Holds named"), "{shown}");
    for body in crawl(&page).await? {
        let values = ["hunter-two", "aHVudGVyLXR3bw", "by-hand-too", "YnktaGFuZC10b28"];
        assert!(!values.iter().any(|value| body.contains(value)), "{body}");
    }

    let optional = annotated(in_wave(job("optional", "exit-1"), 1), "plimsoll.dev/fail-ok", true);
    story.breaks(files! {"optional.yaml" => optional, "vital.yaml" => in_wave(job("vital", "exit-2"), 2), "z.yaml" => in_wave(job("last", "exit-0"), 3)}, "JobFailed").await?;
    page.shows(&path, "wave-2 Failed").await?;
    let shown = page.shows(&path, "Events JobFailed").await?.text();
    for words in
        ["wave-1 Tolerated", "wave-3 Skipped", "Skipped named", &format!("Objects JobFailed Job {}/vital", world.name)]
    {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_above_a_deployment_leaves_it_green_on_no_screen() -> Result<()> {
    let story = deployed(files! {"web/fleet.yaml" => "{}", "web/it.yaml" => greeting("one")}, json!({})).await?;
    let (world, page) = (&story.world, page_of(&story.world).await?);
    let (cluster, bundle) = (format!("/clusters/{}/edge", world.workspace), world.named("web"));
    for (options, word, cause) in [
        ("rolloutStrategy: {maxUnavailable: banana}", "SpecInvalid", "banana"),
        ("helm: [", "Behind", "web/fleet.yaml:1"),
    ] {
        story.deploy(files! {"web/fleet.yaml" => "{}\n# mended"}).await?;
        page.shows(&cluster, &format!("{bundle} Ready")).await?;
        story.repo.push([("web/fleet.yaml", options)]).await?;
        page.shows(&format!("{cluster}/{bundle}"), &format!("{bundle} on edge {word} Runs")).await?;
        page.shows(&cluster, &format!("{bundle} {word}")).await?;
        page.shows(&cluster, cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_paused_helmop_shows_that_it_runs_an_older_chart_and_its_resume_promises_nothing() -> Result<()> {
    let world = fleet(&[("edge", json!({}))]).await?;
    let (owner, page) = (world.gitea.create_owner(false).await?, page_of(&world).await?);
    for version in ["1.0.0", "1.1.0"] {
        world.gitea.publish_chart(&owner, &web_chart(version).await?).await?;
    }
    let helm = json!({"repo": world.gitea.chart_repository(&owner), "chart": "web", "version": "1.0.0"});
    let op = world.create("HelmOp", &world.name, json!({"spec": {"helm": helm, "namespace": world.name}})).await?;
    let path = format!("/sources/helmop/{}/{}", world.workspace, op.name);
    page.shows(&path, "Ready 1.0.0 Each cell").await?;

    op.patch_spec(json!({"paused": true, "helm": {"version": "1.1.0"}})).await?;
    page.shows(&path, "Version 1.1.0").await?;
    let labels = page.shows(&path, "Paused 1.0.0 Each cell").await?.attributes("aria-label");
    assert!(labels.contains(&"Paused, runs 1.0.0, not the newest".into()), "{labels:?}");
    let question = page.shows(&confirm_path("resume", "helmop", &op), "what this prunes cannot be shown").await?;
    assert!(!question.text().contains("It deletes nothing"));
    assert_eq!(page.confirm(&question, &[]).await?.status, 303);
    page.shows(&path, "Ready 1.1.0 Each cell").await.map(drop)
}
