//! Servers that go away and come back.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Launch, World, condition, failures, greeting, is_ready};

const BRIEF_OUTAGE: Duration = Duration::from_secs(5);

fn shows_trouble(object: &Value) -> bool {
    condition(object, "Retrying").is_some() || condition(object, "Stalled").is_some() || !failures(object).is_empty()
}

#[tokio::test]
async fn a_long_git_outage_is_retried_then_stalls_then_clears_by_itself() -> Result<()> {
    // Longer than the ten seconds for which a failure is not mentioned, so that both stages show.
    let world = World::with_own_controller(Launch::default().flag("--retry-budget", "13s")).await?;
    let git = world.gitea.proxy().await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({"repo": repo.url_through(&git)})).await?;
    app.becomes_ready().await?;
    let (deployed, history) = (world.object("ConfigMap", "greeting").get().await?, app.record().await?);

    git.go_down().await;
    assert_eq!(app.fails_with("GitUnreachable").await?.class, "Retryable");
    assert_eq!(app.has_condition("Retrying", "True").await?.reason, "GitUnreachable");
    let first_trouble = history.versions().into_iter().find(shows_trouble).unwrap();
    assert!(is_ready(&first_trouble) && condition(&first_trouble, "Retrying").is_some(), "{first_trouble:#}");

    git.come_up().await?;
    let healed = app.becomes_ready_at(&repo.head()).await?;
    assert!(!shows_trouble(&healed), "{healed:#}");
    assert_eq!(world.object("ConfigMap", "greeting").get().await?, deployed);
    Ok(())
}

#[tokio::test]
async fn a_brief_outage_of_git_or_the_api_server_never_shows_in_status() -> Result<()> {
    let api = testbed::ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api).flag("--retry-budget", "2m")).await?;
    let git = world.gitea.proxy().await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = world.create_gitrepo(&repo, json!({"repo": repo.url_through(&git)})).await?;
    app.becomes_ready().await?;
    let children = [world.bundle("").record().await?, world.bundle_deployment("").await?.record().await?];
    let history = app.record().await?;

    for (server, word) in [(&git, "bonjour"), (&api, "hola")] {
        server.go_down().await;
        let commit = repo.push([("app.yaml", greeting(word))]).await?;
        tokio::time::sleep(BRIEF_OUTAGE).await;
        server.come_up().await?;
        app.becomes_ready_at(&commit).await?;
        assert_eq!(world.greeting().await?, word);
    }

    for version in children.iter().chain([&history]).flat_map(|history| history.versions()) {
        assert!(!shows_trouble(&version), "{version:#}");
    }
    assert!(app.events().await?.iter().all(|event| event["type"] != "Warning"));
    Ok(())
}
