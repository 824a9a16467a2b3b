//! What a source's status, its events and the log say afterwards.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::deployment;
use testbed::{Change, Launch, World, eventually, greeting, text};

use super::{order, results};
use crate::story::{Story, map, web_chart};

#[tokio::test]
async fn the_status_the_events_and_the_log_tell_the_story() -> Result<()> {
    let files = files! {"web/it.yaml" => greeting("hello"), "web/data.yaml" => map("data", ""), "old/it.yaml" => map("old", "")};
    let story = Story::on(World::with_own_controller(Launch::default()).await?, files, json!({"paths": ["*"]})).await?;
    let (Story { world, repo, app }, first) = (&story, story.repo.head());
    app.becomes_ready().await?;
    story.breaks(files! {"web/it.yaml" => "kind: ["}, "ManifestInvalid").await?;
    let broken = repo.head();
    let slow = repo.push(files! {"web/it.yaml" => deployment("slow", "hold")}).await?;
    world.object("Deployment", "slow").appears().await?;
    app.has("/status/commit", &*slow).await?;
    let changes =
        [Change::write("web/it.yaml", greeting("hi")), Change::remove("web/data.yaml"), Change::remove("old")];
    let pruning = repo.commit(changes).await?;
    app.becomes_ready_at(&pruning).await?;
    let last = repo.push_saying("Say \x1b[2Jmore\n\nThe body.", "README.md", "nothing to deploy").await?;
    let stored = app.becomes_ready_at(&last).await?;

    let expected =
        [(&*last, "Ready"), (&pruning, "Ready"), (&slow, "Overtaken"), (&broken, "Stalled"), (&first, "Ready")];
    assert_eq!((results(&stored), text(&stored["status"]["lastReadyCommit"])), (expected.to_vec(), &*last));
    let history = &stored["status"]["history"];
    assert_eq!((&history[0]["subject"], &history[3]["reasons"]), (&json!("Say  [2Jmore"), &json!(["ManifestInvalid"])));
    assert!(history[0]["readyAt"].is_string() && history[2]["readyAt"].is_null() && history[0]["unchanged"] == true);
    let printed = order(world, "history", "gitrepo", app, &[]).await?;
    let line = printed.lines().nth(4).unwrap_or_default();
    assert!(line.starts_with(&format!("{broken:.7}  Stalled")) && line.ends_with("(ManifestInvalid)"), "{printed}");
    let as_json: Value = serde_json::from_str(&order(world, "history", "gitrepo", app, &["-o", "json"]).await?)?;
    assert_eq!(as_json["history"], *history);

    let data = format!("ConfigMap {}/data", world.name);
    let told = eventually("the events", || async {
        let events = app.events().await?;
        let of = |reason: &str| {
            Vec::from_iter(
                events
                    .iter()
                    .filter(|it| it["reason"] == reason && it["type"] == "Normal")
                    .map(|it| text(&it["message"])),
            )
        };
        let pruned = of("Pruned").concat();
        let is_all = of("Deployed").concat().contains(&last)
            && pruned.contains(&data)
            && pruned.contains("/old")
            && pruned.contains(&pruning);
        Ok(is_all.then(|| ["GotNewCommit", "Deployed", "Recovered"].map(|reason| of(reason).len())))
    });
    assert_eq!(told.await?, [5, 3, 1]);

    let log = world.controller.log();
    let lines = |words: &[&str]| log.lines().filter(|line| words.iter().all(|word| line.contains(word))).count();
    let verdicts = [(&first, "Deployed"), (&broken, "Stalled"), (&slow, "Overtaken"), (&pruning, "Deployed")];
    assert!(
        verdicts
            .iter()
            .all(|(commit, verdict)| [lines(&[commit, "GotNewCommit"]), lines(&[commit, verdict])] == [1, 1]),
        "{log}"
    );
    assert_eq!(
        [
            lines(&[&data, &pruning, "no longer has it"]),
            lines(&["/old", &pruning, "no longer has its bundle"]),
            lines(&["Conflict"])
        ],
        [1, 1, 0],
        "{log}"
    );

    world.controller.restart().await?;
    assert_eq!(results(&story.deploy(files! {"web/it.yaml" => greeting("again")}).await?)[1..], expected);
    Ok(())
}

#[tokio::test]
async fn a_helmop_has_a_history_of_versions() -> Result<()> {
    let world = World::start().await?;
    let owner = world.gitea.create_owner(false).await?;
    for version in ["1.0.0", "1.1.0"] {
        world.gitea.publish_chart(&owner, &web_chart(version).await?).await?;
    }
    let helm = json!({"repo": world.gitea.chart_repository(&owner), "chart": "web", "version": "1.0.0"});
    let op = world.create("HelmOp", &world.name, json!({"spec": {"helm": helm, "namespace": world.name}})).await?;
    op.becomes_ready().await?;
    order(&world, "pause", "helmop", &op, &[]).await?;
    op.patch_spec(json!({"helm": {"version": "1.1.0"}})).await?;
    op.until("be paused", |it| testbed::condition(it, "Ready").is_some_and(|it| it.reason == "Paused")).await?;
    assert_eq!(world.greeting().await?, "hello 1.0.0");
    order(&world, "resume", "helmop", &op, &[]).await?;
    assert_eq!(results(&op.has("/status/lastReadyCommit", "1.1.0").await?), [("1.1.0", "Ready"), ("1.0.0", "Ready")]);
    op.patch_spec(json!({"helm": {"values": {"word": "hi"}}})).await?;
    op.until("have an entry for its new values", |it| {
        results(it) == [("1.1.0", "Ready"), ("1.1.0", "Ready"), ("1.0.0", "Ready")]
    })
    .await?;
    assert!(order(&world, "history", "helmop", &op, &[]).await?.starts_with("VERSION"));
    op.has_event("Deployed").await.map(drop)
}
