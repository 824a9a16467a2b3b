//! Notifiers, on Gitea and on mocks of the other services.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use testbed::manifests::deployment;
use testbed::{Answer, Launch, World, failures, greeting, text};

use super::services::{FORGES, SECRET_PART, Service};
use crate::story::{Story, large_fleet, map};

const HOSTILE: &str = "<!channel> @everyone [here](https://example.com) \u{1F680}";

fn field<'a>(messages: &'a [Value], name: &str) -> Vec<&'a str> {
    messages.iter().map(|message| text(&message[name])).collect()
}

#[tokio::test]
async fn gitea_shows_pending_and_then_the_verdict_with_its_file_and_line() -> Result<()> {
    let world = World::start().await?;
    let (spec, token) = (json!({"type": "CommitStatus", "forge": "Gitea"}), world.gitea.status_token().await?);
    let notifier = world.create_notifier("gitea", spec, json!({"token": world.gitea.access_token().await?})).await?;
    let story = Story::on(world, files! {"web/it.yaml" => greeting("hello")}, json!({})).await?;
    let Story { world, repo, app } = &story;
    app.becomes_ready().await?;
    assert!(notifier.fails_with("ReceiverRefused").await?.message.contains("403"));
    world.create_secret(&notifier.name, "Opaque", json!({"token": token})).await?;
    repo.gets_status(&repo.head(), "success").await?;

    let good = repo.push(files! {"web/it.yaml" => greeting("hi")}).await?;
    assert_eq!(
        repo.gets_status(&good, "success").await?,
        ["pending: Not yet healthy on every cluster", "success: Healthy on every cluster"]
    );
    let broken = repo.push(files! {"web/it.yaml" => "kind: ConfigMap\ndata: ["}).await?;
    let red = repo.gets_status(&broken, "failure").await?;
    assert!(red.len() == 2 && red[1].starts_with("failure: ManifestInvalid: web/it.yaml:2: "), "{red:?}");

    let slow = repo.push(files! {"web/it.yaml" => deployment("slow", "hold")}).await?;
    repo.gets_status(&slow, "pending").await?;
    let slower = repo.push(files! {"web/it.yaml" => deployment("slower", "hold")}).await?;
    assert!(repo.gets_status(&slow, "error").await?[1].contains("Overtaken"));
    repo.gets_status(&slower, "pending").await?;
    app.delete().await?;
    assert_eq!(repo.gets_status(&slower, "error").await?.len(), 2);
    notifier.until("forget the GitRepo", |it| it["status"]["told"].is_null() && testbed::is_ready(it)).await.map(drop)
}

#[tokio::test]
async fn every_other_service_takes_its_messages_and_an_idle_repository_causes_none() -> Result<()> {
    let world = World::start().await?;
    let forges = try_join_all(FORGES.map(|forge| Service::start(&world, forge, json!({})))).await?;
    let chats = ["Slack", "Teams", "Discord"]
        .map(|chat| Service::start(&world, chat, json!({"announceDeployments": chat != "Teams"})));
    let (chats, hook) = (try_join_all(chats).await?, Service::start(&world, "Webhook", json!({})).await?);
    let (repo, proxy) = (world.repo_with(files! {"it.yaml" => greeting("hello")}).await?, world.gitea.proxy().await?);
    let reset = (jiff::Timestamp::now().as_second() + 4).to_string();
    forges[0].answer_once(
        Answer::status(403).header("x-ratelimit-remaining", "0").header("x-ratelimit-reset", &reset),
        Duration::ZERO,
    );
    forges[1].answer_once(Answer::status(409), Duration::ZERO);
    chats[0].answer_once(Answer::status(429).header("retry-after", "3"), Duration::from_secs(3));
    chats[2].answer_once(Answer::status(429).body(r#"{"retry_after": 2.5}"#), Duration::from_millis(2500));
    let app = world.create_gitrepo(&repo, json!({"repo": repo.url_through(&proxy)})).await?;
    app.becomes_ready().await?;
    try_join_all(forges.iter().map(|forge| forge.hears(&["Healthy"]))).await?;

    let file = format!("\u{1F680}{}.yaml", "long-".repeat(20));
    let broken = repo.push_saying(&format!("{HOSTILE} {}", "<".repeat(5000)), &file, "kind: [").await?;
    let red = [&broken, "ManifestInvalid", "long-.yaml:1"];
    try_join_all(forges.iter().map(|forge| forge.hears(&red))).await?;
    let why = ["failed: ManifestInvalid", "long-.yaml:1", "cluster fleet-local/local", "Correct the line", "@everyone"];
    try_join_all(chats.iter().map(|chat| chat.hears(&why))).await?;
    let failed = hook.hears(&["dev.plimsoll.failed"]).await?.remove(1);
    assert_eq!((&failed["data"]["commit"], &failed["data"]["failures"][0]["path"]), (&json!(broken), &json!(file)));
    assert_eq!(failed["data"]["source"], json!({"kind": "GitRepo", "namespace": "fleet-local", "name": app.name}));

    let fixed = repo.remove(&file).await?;
    for forge in &forges {
        let states = field(&forge.hears(&[&fixed, "Healthy"]).await?, "state").join(" ").to_lowercase();
        assert_eq!(
            states.split(' ').step_by(2).filter(|it| ["pending", "inprogress"].contains(it)).count(),
            3,
            "{states}"
        );
    }
    let events = hook.hears(&["dev.plimsoll.deployed", &fixed]).await?;
    assert_eq!(
        field(&events, "type"),
        ["deployed", "failed", "recovered", "deployed"].map(|it| format!("dev.plimsoll.{it}"))
    );
    let deployed = format!("has deployed {fixed:.7}");
    let last = [&*deployed, "has recovered", &deployed];
    let heard =
        try_join_all(chats.iter().zip(&last).map(|(chat, words)| chat.hears(std::slice::from_ref(words)))).await?;
    assert_eq!(Vec::from_iter(heard.iter().map(Vec::len)), [4, 2, 4]);

    proxy.gets_more_requests(5).await?;
    let before = world.writes().len();
    proxy.gets_more_requests(3).await?;
    assert!(world.writes().len() == before, "{:?}", &world.writes()[before..]);
    Ok(())
}

#[tokio::test]
async fn one_cause_on_a_hundred_clusters_is_one_message() -> Result<()> {
    let world = large_fleet(100).await?;
    let chat = Service::start(&world, "Slack", json!({})).await?;
    let options = json!({"helm": {"values": {"a": "${ .ClusterLabels.absent }"}}});
    let story =
        Story::on(world, files! {"web/fleet.yaml" => options, "web/it.yaml" => map("it", "")}, json!({"paths": ["*"]}))
            .await?;
    chat.hears(&["TemplateFailed", "100 clusters: ", " and 97 more"]).await?;
    // What comes after it shows that no second message was on its way.
    story.repo.push(files! {"web/it.yaml" => map("it", "2"), "other/fleet.yaml" => "helm: yes"}).await?;
    assert_eq!(chat.hears(&["FleetYamlInvalid"]).await?.len(), 2);
    story.app.patch(json!({"metadata": {"labels": {"testbed.plimsoll.dev/world": null}}})).await?;
    chat.hears(&["while it was failing"]).await.map(drop)
}

#[tokio::test]
async fn a_message_that_is_refused_gives_way_to_the_next() -> Result<()> {
    let world = World::start().await?;
    let hook = Service::start(&world, "Webhook", json!({})).await?;
    hook.answer_once(Answer::status(422), Duration::ZERO);
    let story = Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    hook.notifier.fails_with("RequestRefused").await?;
    story.deploy(files! {"it.yaml" => greeting("hi")}).await?;
    assert_eq!(hook.hears(&[&story.repo.head()]).await?.len(), 1);
    assert!(text(&hook.notifier.has_event("Ignored").await?["message"]).contains("gave up"));
    hook.notifier.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn a_dead_receiver_and_a_killed_controller_lose_nothing_and_repeat_nothing() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let (hook, chat) =
        (Service::start(&world, "Webhook", json!({})).await?, Service::start(&world, "Slack", json!({})).await?);
    let story = Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    let Story { world, app, .. } = &story;
    hook.hears(&["deployed"]).await?;
    hook.notifier.until("note the delivery", |it| it["status"]["lastDeliveryTime"].is_string()).await?;

    hook.server.go_down().await;
    story.breaks(files! {"it.yaml" => "kind: ["}, "ManifestInvalid").await?;
    world.controller.kill();
    world.controller.restart().await?;
    chat.hears(&["ManifestInvalid"]).await?;
    hook.notifier.fails_with("ReceiverUnreachable").await?;
    assert!(failures(&story.deploy(files! {"it.yaml" => greeting("hi")}).await?).is_empty());
    let told = chat.notifier.until("note the recovery", |it| {
        it["status"]["told"][format!("gitrepo/{}", app.name)]["incidents"]["open"].is_null()
    });
    told.await?;
    let shown = [hook.notifier.describe().await?, world.controller.log()].concat();
    assert!(!shown.contains(SECRET_PART) && !shown.contains(&hook.server.address().to_string()), "{shown}");

    world.controller.kill();
    hook.server.come_up().await?;
    world.controller.restart().await?;
    let events = hook.hears(&["dev.plimsoll.deployed", &story.repo.head()]).await?;
    assert_eq!(
        field(&events, "type"),
        ["deployed", "failed", "recovered", "deployed"].map(|it| format!("dev.plimsoll.{it}"))
    );
    hook.notifier.becomes_ready().await?;
    assert_eq!(chat.hears(&["has recovered"]).await?.len(), 2);
    Ok(())
}
