//! What only a real browser can show.

use anyhow::Result;
use serde_json::json;
use testbed::{Browser, Page, Relay, eventually, greeting};

use super::{confirm_path, deployed, grant, newcomer, page_of, source_path};
use crate::story::map;

const MARKUP: &str = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script>";

#[tokio::test]
async fn a_push_turns_the_page_red_and_then_green_with_no_reload() -> Result<()> {
    let (story, browser) =
        tokio::try_join!(deployed(files! {"it.yaml" => greeting("one")}, json!({})), Browser::start())?;
    let page = page_of(&story.world).await?;
    browser.open(&page.url).await?;
    browser.shows("All is well").await?;
    assert_eq!(browser.run("window.loadedOnce = true; return location.href").await?, format!("{}/", page.origin));

    story.repo.push([("it.yaml", "kind: [")]).await?;
    browser.shows("1 failure on 1 cluster").await?;
    let red = browser.text().await?;
    for words in ["ManifestInvalid", "it.yaml:1", "Cluster edge", "Retries no;", "Correct the line"] {
        assert!(red.contains(words), "{words}: {red}");
    }
    story.repo.push_saying(MARKUP, "it.yaml", greeting("two")).await?;
    browser.shows("All is well").await?;
    assert_eq!(browser.run("return window.loadedOnce").await?, true);

    // What is typed, the focus and the scroll position all outlast an update.
    browser.look((375, 200), true).await?;
    browser.click("Sources").await?;
    browser.shows(MARKUP).await?;
    browser.press("/sto").await?;
    // Firefox scrolls to what was typed only when it next paints.
    browser.run("return new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))").await?;
    browser.run("scrollTo(0, 60)").await?;
    story.repo.push_saying(&format!("Again {MARKUP}"), "it.yaml", greeting("three")).await?;
    browser.shows(&format!("Again {MARKUP}")).await?;
    let state =
        "return [document.activeElement.value, scrollY, window.ran, document.images.length, document.scripts.length]";
    assert_eq!(browser.run(state).await?, json!(["sto", 60, null, 0, 1]));
    assert_eq!(browser.errors().await?, [""; 0]);

    // Were any markup to get through, it would not run, and the console would say so.
    browser
        .run("document.body.insertAdjacentHTML('beforeend', '<b id=trap onclick=window.ran=1>'); trap.click()")
        .await?;
    eventually("the CSP to refuse it", || async { Ok(browser.errors().await?.pop()) }).await?;
    assert!(browser.run("return window.ran").await?.is_null());
    Ok(())
}

#[tokio::test]
async fn each_action_asks_first_says_what_it_deletes_and_works() -> Result<()> {
    let files = files! {"it.yaml" => greeting("one"), "old.yaml" => map("old", "")};
    let (story, browser) = tokio::try_join!(deployed(files, json!({})), Browser::start())?;
    let (world, app, page) = (&story.world, &story.app, page_of(&story.world).await?);
    let deletion_of = |name: &str| format!("It deletes 1 object ConfigMap {}/{name} on cluster", world.name);
    browser.open(&page.url).await?;
    browser.open(&format!("{}{}", page.origin, source_path(app))).await?;

    // By keyboard alone.
    for (label, next) in [("Pause…", "It deletes nothing."), ("Pause", "is paused")] {
        assert!(app.get().await?["spec"]["paused"].is_null());
        eventually(&format!("the focus to reach {label}"), || async {
            browser.press(Browser::TAB).await?;
            Ok((browser.run("return document.activeElement.innerText").await? == label).then_some(()))
        })
        .await?;
        browser.press(Browser::ENTER).await?;
        browser.shows(next).await?;
    }
    assert_eq!(app.get().await?["spec"]["paused"], true);

    let without_old = story.repo.remove("old.yaml").await?;
    world
        .bundle_deployment_on("edge", "")
        .await?
        .until("be told", |it| it["spec"]["stagedDeploymentID"] != it["spec"]["deploymentID"])
        .await?;
    browser.shows(&format!("Paused Sync… Resume… Roll back… Commit {without_old:.7}")).await?;
    browser.click("Resume…").await?;
    browser.shows(&deletion_of("old")).await?;
    browser.click("Resume").await?;
    world.object("ConfigMap", "old").disappears().await?;
    app.becomes_ready_at(&without_old).await?;

    world.object("ConfigMap", "greeting").patch(json!({"data": {"value": "by hand"}})).await?;
    browser.shows("data.value was changed by").await?;
    browser.click("Sync…").await?;
    browser.click("Sync").await?;
    world.object("ConfigMap", "greeting").has("/data/value", "one").await?;

    story.deploy(files! {"new.yaml" => map("new", "")}).await?;
    browser.shows(&format!("Ready Sync… Pause… Roll back… Commit {:.7}", story.repo.head())).await?;
    browser.click("Roll back…").await?;
    browser.shows(&deletion_of("new")).await?;
    browser.click("Roll back").await?;
    world.object("ConfigMap", "new").disappears().await?;

    app.patch_spec(json!({"confirmDeletion": ["ConfigMap"]})).await?;
    story.deploy(files! {"held.yaml" => map("held", "")}).await?;
    let head = story.repo.remove("held.yaml").await?;
    browser.click("Approve deletions…").await?;
    browser.shows(&deletion_of("held")).await?;
    browser.click("Approve deletions").await?;
    world.object("ConfigMap", "held").disappears().await?;

    let follow = json!({"follow": {"gitRepo": app.name, "approval": true}, "targetNamespace": world.named("prod")});
    let production = world.create_gitrepo_named(&world.named("prod"), &story.repo, follow).await?;
    browser.click("Failures").await?;
    browser.shows(&format!("{head:.7} “")).await?;
    browser.click("Approve…").await?;
    browser.click("Approve").await?;
    production.becomes_ready_at(&head).await?;
    assert_eq!(browser.errors().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_cut_connection_shows_as_stale_until_it_is_back() -> Result<()> {
    let (story, browser) =
        tokio::try_join!(deployed(files! {"it.yaml" => greeting("one")}, json!({})), Browser::start())?;
    let (world, proxy) = (&story.world, story.world.plane.proxy().await?);
    let upstream = Relay::to(&proxy.url()).await?;
    let kubeconfig = world.plane.kubeconfig_file(upstream.url(), world.api().token())?;
    let page = Page::start(&kubeconfig, &["-n", &world.workspace]).await?;
    let downstream = Relay::to(&page.origin).await?;
    let is_live = |shown: &str| shown.contains("Live") && shown.contains("All is well") && !shown.contains("stale");
    let is_stale =
        |shown: &str| shown.contains("This page is stale") && !shown.contains("Live") && !shown.contains("All is well");
    browser.open(&page.url.replace(&page.origin, downstream.url())).await?;
    browser.until("be live", is_live).await?;

    proxy.go_down().await;
    browser.until("notice that the watches are cut", is_stale).await?;
    proxy.come_up().await?;
    browser.until("be live again", is_live).await?;

    upstream.go_silent();
    browser.until("notice that the API server is silent", is_stale).await?;
    let pushed = story.deploy(files! {"it.yaml" => greeting("two")}).await?;
    upstream.take_new_connections();
    browser.until("be live again", is_live).await?;
    let commit = testbed::text(&pushed["status"]["commit"]);
    assert!(page.get("/sources").await?.body.contains(commit), "it is live with what it knew before");

    downstream.go_silent();
    browser.until("notice that the stream is silent", is_stale).await?;
    downstream.take_new_connections();
    browser.until("be live again", is_live).await?;

    drop(page);
    browser.until("notice that the command has ended", is_stale).await
}

#[tokio::test]
async fn a_user_sees_nothing_without_the_right_and_may_not_order_with_the_right_to_read() -> Result<()> {
    let (story, browser) =
        tokio::try_join!(deployed(files! {"it.yaml" => greeting("one")}, json!({})), Browser::start())?;
    let (world, commit) = (&story.world, format!("{:.7}", story.repo.head()));
    let page = Page::start(&newcomer(world).await?, &["-n", &world.workspace]).await?;
    let is_shut = |shown: &str| shown.contains("You may not see this fleet") && !shown.contains(&commit);
    browser.open(&page.url).await?;
    browser.open(&format!("{}{}", page.origin, source_path(&story.app))).await?;
    browser.until("show nothing", is_shut).await?;
    assert_eq!(page.get("/sources").await?.status, 403);

    let binding = grant(world).await?;
    browser.shows(&commit).await?;
    browser.shows("Pause needs the right to patch gitrepos").await?;
    browser.shows("You may not list bundledeployments").await?;
    page.shows("/", "All that you may see is well").await?;
    let question = page.shows(&confirm_path("pause", "gitrepo", &story.app), "It deletes nothing.").await?;
    assert_eq!(page.confirm(&question, &[]).await?.status, 403);
    assert!(story.app.get().await?["spec"]["paused"].is_null());

    binding.delete().await?;
    browser.until("show nothing again", is_shut).await
}
