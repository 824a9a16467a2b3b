//! What a pipeline and an alert are told.

use anyhow::Result;
use serde_json::json;
use testbed::{Answer, Launch, Output, World, eventually, folder_with, greeting};

use crate::story::Story;

/// From a folder that is no checkout.
async fn wait(story: &Story, commit: &str, timeout: &str) -> Result<Output> {
    let (app, elsewhere) = (format!("gitrepo/{}", story.app.name), folder_with(files! {"empty" => ""})?);
    story
        .world
        .plane
        .plimsoll(["wait", &app, "--commit", commit, "--timeout", timeout])
        .in_dir(elsewhere)
        .output()
        .await
}

#[tokio::test]
async fn wait_fails_where_nothing_was_deployed_or_it_has_drifted() -> Result<()> {
    let story =
        Story::deployed(files! {"it.yaml" => greeting("hello")}, json!({"targets": [{"clusterName": "absent"}]}))
            .await?;
    let aimless = wait(&story, &story.repo.head(), "80s").await?;
    assert!(
        aimless.code == Some(1) && aimless.stdout.contains("NoClustersMatched"),
        "{}{}",
        aimless.stdout,
        aimless.stderr
    );

    story.app.patch_spec(json!({"targets": null})).await?;
    story.app.has("/status/summary/ready", 1).await?;
    story.world.object("ConfigMap", "greeting").patch(json!({"data": {"value": "edited"}})).await?;
    story.app.has("/status/summary/modified", 1).await?;
    let drifted = wait(&story, &story.repo.head(), "80s").await?;
    assert!(
        drifted.code == Some(1) && drifted.stdout.contains("/greeting has drifted"),
        "{}{}",
        drifted.stdout,
        drifted.stderr
    );

    let cure = story.repo.push(files! {"it.yaml" => greeting("bonjour")}).await?;
    assert_eq!(wait(&story, &cure, "80s").await?.code, Some(0));
    Ok(())
}

#[tokio::test]
async fn wait_takes_the_verdict_on_a_later_commit_that_contains_its_own() -> Result<()> {
    let world = World::start().await?;
    let repo = world.private_repo_with(files! {"it.yaml" => greeting("one")}).await?;
    let skipped = repo.head();
    for word in ["two", "three"] {
        repo.push(files! {"it.yaml" => greeting(word)}).await?;
    }
    world.create_git_secret(&world.name).await?;
    let app = world.create_gitrepo(&repo, json!({"clientSecretName": world.name})).await?;
    let story = Story { world, repo, app };
    let contained = wait(&story, &skipped[..10], "80s").await?;
    assert_eq!(contained.code, Some(0), "{}", contained.stderr);

    let aside = story.repo.commit_on("aside", [testbed::Change::write("it.yaml", greeting("aside"))]).await?;
    assert_eq!(wait(&story, &aside, "6s").await?.code, Some(75));
    Ok(())
}

#[tokio::test]
async fn the_gauges_that_alerts_read_tell_of_a_token_that_has_expired() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let (git, repo) = (world.gitea.proxy().await?, world.repo_with(files! {"it.yaml" => greeting("hello")}).await?);
    world.create_gitrepo(&repo, json!({"repo": repo.url_through(&git)})).await?;
    let shows = async |gauge: &str, reason: &str, value: u8| {
        let labels =
            format!(r#"kind="GitRepo",name="{}",namespace="{}",reason="{reason}""#, world.name, world.workspace);
        let line = format!("plimsoll_{gauge}{{{labels}}} {value}\n");
        eventually(&line, || async { Ok(world.controller.get("/metrics").await?.contains(&line).then_some(())) }).await
    };
    shows("ready", "", 1).await?;
    git.intercept(|_| Some(Answer::status(401).into()));
    shows("stalled", "GitAuthFailed", 1).await?;
    shows("ready", "GitAuthFailed", 0).await?;
    git.heal();
    shows("stalled", "", 0).await?;
    git.go_down().await;
    shows("retrying", "GitUnreachable", 1).await?;

    let (alerts, metrics) =
        (include_str!("../../../charts/plimsoll/templates/alerts.yaml"), world.controller.get("/metrics").await?);
    let read: Vec<_> = alerts.split([' ', '(', ')', '{', '[']).filter(|word| word.starts_with("plimsoll_")).collect();
    assert!(read.contains(&"plimsoll_stalled"), "{read:?}");
    for name in read {
        let declared = name.strip_suffix("_total").map_or(format!("{name} gauge"), |name| format!("{name} counter"));
        assert!(metrics.contains(&format!("# TYPE {declared}")), "{name}");
    }
    Ok(())
}
