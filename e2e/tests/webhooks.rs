//! Webhooks, with polling off, so that only a hook can bring a commit.

use std::time::Instant;

use anyhow::Result;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use testbed::manifests::config_map;
use testbed::{Controller, Launch, Object, Repo, Server, World, greeting};

const SECRET: &str = "the-webhook-secret";
const MAIN: &str = "refs/heads/main";
const PROVIDERS: [&str; 6] = ["gogs", "github", "gitlab", "bitbucket", "bitbucket-server", "azure-password"];
/// No repository has it: what is deployed must come from the fetch.
const CLAIMED_COMMIT: &str = "0123456789012345678901234567890123456789";

/// A provider goes by the key that it has in the Secret.
async fn send_hook(to: &Controller, provider: &str, url: &str, secret: &str) -> Result<u16> {
    let body = payload(provider, url).to_string();
    let signature =
        hex::encode(Hmac::<Sha256>::new_from_slice(secret.as_bytes())?.chain_update(&body).finalize().into_bytes());
    let (prefixed, login) =
        (format!("sha256={signature}"), format!("Basic {}", STANDARD.encode(format!("ann:{secret}"))));
    let headers = match provider {
        "gogs" => [("X-Gogs-Event", "push"), ("X-Gogs-Signature", &signature)],
        "github" => [("X-GitHub-Event", "push"), ("X-Hub-Signature-256", &prefixed)],
        "gitlab" => [("X-Gitlab-Event", "Push Hook"), ("X-Gitlab-Token", secret)],
        "bitbucket" => [("X-Event-Key", "repo:push"), ("X-Hook-UUID", secret)],
        "bitbucket-server" => [("X-Event-Key", "repo:refs_changed"), ("X-Hub-Signature", &prefixed)],
        _ => [("X-Vss-Activityid", "1"), ("Authorization", &login)],
    };
    Ok(to.post_webhook(&headers, body).await?.0)
}

fn payload(provider: &str, url: &str) -> Value {
    let commit = CLAIMED_COMMIT;
    match provider {
        "gogs" | "github" => json!({"ref": MAIN, "after": commit, "repository": {"html_url": url}}),
        "gitlab" => json!({"ref": MAIN, "checkout_sha": commit, "project": {"web_url": url}}),
        "bitbucket" => json!({
            "repository": {"links": {"html": {"href": url}}},
            "push": {"changes": [{"new": {"type": "branch", "name": "main", "target": {"hash": commit}}}]},
        }),
        "bitbucket-server" => json!({
            "repository": {"links": {"clone": [{"name": "http", "href": url}]}},
            "changes": [{"refId": MAIN, "toHash": commit}],
        }),
        _ => json!({
            "eventType": "git.push",
            "resource": {"refUpdates": [{"name": MAIN, "newObjectId": commit}], "repository": {"remoteUrl": url}},
        }),
    }
}

async fn unpolled(world: &World, name: &str, repo: &Repo, spec: Value) -> Result<Object> {
    let app = world
        .create_gitrepo_named(name, repo, testbed::manifests::merged(spec, json!({"disablePolling": true})))
        .await?;
    app.becomes_ready_at(&repo.head()).await?;
    Ok(app)
}

fn fetches_of(server: &Server, repo: &Repo) -> usize {
    let path = format!("/{}.git/git-upload-pack", repo.name);
    let asks_for_refs = |body: &[u8]| String::from_utf8_lossy(body).contains("command=ls-refs");
    server.requests().iter().filter(|request| request.path.ends_with(&path) && asks_for_refs(&request.body)).count()
}

#[tokio::test]
async fn a_load_balancer_finds_the_root_healthy() -> Result<()> {
    let url = url::Url::parse(&World::start().await?.controller.webhook_url())?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    assert_eq!(client.get(url.join("/")?).send().await?.status(), 200);
    assert_eq!(client.get(url.join("/hook")?).send().await?.status(), 405);
    Ok(())
}

#[rstest::rstest]
#[case("json", "gogs")]
#[case("form", "gogs")]
#[case("form", "github")]
#[tokio::test]
async fn giteas_own_signed_hook_deploys_a_push(#[case] content_type: &str, #[case] key: &str) -> Result<()> {
    let world = World::start().await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let secret = world.create_secret(&world.named("hook"), "Opaque", json!({key: SECRET})).await?;
    let app = unpolled(&world, &world.name, &repo, json!({"webhookSecret": secret.name})).await?;
    repo.add_webhook_of_type(content_type, &world.controller.webhook_url(), SECRET).await?;

    let commit = repo.push([("app.yaml", greeting("bonjour"))]).await?;
    app.becomes_ready_at(&commit).await?;
    assert_eq!(world.greeting().await?, "bonjour");
    assert!(app.has("/status/webhookCommit", commit).await?["status"]["lastWebhookTime"].is_string());
    Ok(())
}

#[tokio::test]
async fn every_provider_is_heard_but_only_with_the_right_secret() -> Result<()> {
    let system = testbed::unique("hooks-system");
    let world = World::with_own_controller(Launch::default().flag("--namespace", &system)).await?;
    world.api().create_namespace(&system).await?;
    let mut keys: Value = PROVIDERS.into_iter().map(|key| (key, SECRET)).collect();
    keys["azure-username"] = "ann".into();
    let metadata = json!({"name": "gitjob-webhook", "namespace": system});
    world.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys})).await?;

    let story = async |provider: &str| {
        let repo = world.repo_with([("app.yaml", config_map(provider, "before"))]).await?;
        let app = unpolled(&world, &world.named(provider), &repo, json!({})).await?;
        let commit = repo.push([("app.yaml", config_map(provider, "after"))]).await?;
        assert_eq!(send_hook(&world.controller, provider, &repo.url(), "wrong").await?, 401, "{provider}");
        assert_eq!(send_hook(&world.controller, provider, &repo.url(), SECRET).await?, 200, "{provider}");
        app.becomes_ready_at(&commit).await?;
        anyhow::Ok((repo, app))
    };
    let stories = futures::future::try_join_all(PROVIDERS.map(story)).await?;

    // A GitRepo's own Secret replaces the global one, and must exist.
    let (repo, app) = &stories[0];
    let answer_to = async |secret| send_hook(&world.controller, "github", &repo.url(), secret).await;
    app.patch_spec(json!({"webhookSecret": world.named("own")})).await?;
    testbed::eventually("a refusal", || async { Ok((answer_to(SECRET).await? == 500).then_some(())) }).await?;
    world.create_secret(&world.named("own"), "Opaque", json!({"github": "its-own-secret"})).await?;
    testbed::eventually("acceptance", || async { Ok((answer_to("its-own-secret").await? == 200).then_some(())) })
        .await?;
    assert_eq!(answer_to(SECRET).await?, 401);

    let post = async |event, body| world.controller.post_webhook(&[("X-GitHub-Event", event)], body).await;
    assert_eq!(post("ping", b"{}".to_vec()).await?.0, 200);
    assert_eq!(post("push", b"{".to_vec()).await?.0, 400);
    assert_eq!(post("push", vec![b' '; (25 << 20) + 1]).await?.0, 413);
    Ok(())
}

#[tokio::test]
async fn a_flood_of_unsigned_hooks_fetches_one_repository_once_a_second_and_loses_nothing() -> Result<()> {
    let world = World::start().await?;
    let server = world.gitea.proxy().await?;
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let neighbour = world.gitea.create_repo(&format!("{}-two", repo.name)).await?;
    neighbour.push([("app.yaml", config_map("neighbour", "hello"))]).await?;
    let app = unpolled(&world, &world.name, &repo, json!({"repo": repo.url_through(&server)})).await?;
    unpolled(&world, &world.named("two"), &neighbour, json!({"repo": neighbour.url_through(&server)})).await?;
    let before = (fetches_of(&server, &repo), fetches_of(&server, &neighbour));

    let start = Instant::now();
    for _ in 0..100 {
        assert_eq!(send_hook(&world.controller, "github", &repo.url(), "").await?, 200);
    }
    let commit = repo.push([("app.yaml", greeting("last"))]).await?;
    send_hook(&world.controller, "github", &repo.url(), "").await?;
    app.becomes_ready_at(&commit).await?;

    let fetches = fetches_of(&server, &repo) - before.0;
    assert!(fetches as u64 <= start.elapsed().as_secs() + 1, "{fetches} fetches in {:?}", start.elapsed());
    assert_eq!(fetches_of(&server, &neighbour), before.1);
    Ok(())
}

#[tokio::test]
async fn a_hook_sent_to_another_shard_reaches_the_one_that_serves_the_gitrepo() -> Result<()> {
    let (world, other_shard) = (World::with_own_controller(Launch::default()).await?, World::start().await?);
    let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
    let app = unpolled(&world, &world.name, &repo, json!({})).await?;

    for word in ["once", "and with the same claim again"] {
        let commit = repo.push([("app.yaml", greeting(word))]).await?;
        assert_eq!(send_hook(&other_shard.controller, "gitlab", &repo.url(), "").await?, 200);
        app.becomes_ready_at(&commit).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_hook_skips_the_servers_greeting_until_the_repository_has_moved() -> Result<()> {
    let world = World::start().await?;
    let (repo, proxy) = (world.repo_with([("app.yaml", greeting("hello"))]).await?, world.gitea.proxy().await?);
    let app = unpolled(&world, &world.name, &repo, json!({"repo": repo.url_through(&proxy)})).await?;
    let deploy = async |word: &str| {
        let (commit, before) = (repo.push([("app.yaml", greeting(word))]).await?, proxy.requests().len());
        let hook = json!({"ref": "refs/heads/main", "after": commit, "project": {"web_url": repo.url_through(&proxy)}});
        world.controller.post_webhook(&[("X-Gitlab-Event", "Push Hook")], hook.to_string()).await?;
        app.becomes_ready_at(&commit).await?;
        anyhow::Ok(Vec::from_iter(proxy.requests().drain(before..).map(|request| request.method)))
    };
    assert_eq!(deploy("bonjour").await?, ["POST", "POST"]);

    // As on some forges, only the greeting is redirected.
    let new_place = repo.url();
    proxy.intercept(move |request| {
        let moved =
            testbed::Answer::status(301).header("location", &format!("{new_place}/info/refs?{}", request.query));
        Some(if request.method == "GET" { moved } else { testbed::Answer::status(404) }.into())
    });
    assert_eq!(deploy("hola").await?, ["POST", "GET"]);
    Ok(())
}
