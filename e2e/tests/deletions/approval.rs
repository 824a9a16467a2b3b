//! `plimsoll why` explains a hold, and `plimsoll approve` lifts it for one commit.

use anyhow::Result;
use serde_json::json;
use testbed::Change;

use super::{HELD, Survivors, WAY_OUT, approve, each_folder, holds_nothing, is_held, listed, push, settles};
use crate::story::{Story, map};

/// One push has dropped the ConfigMap `first` and the folder `gone`, and broken the folder `checkout`.
async fn held_by_a_broken_sibling() -> Result<Story> {
    let files = files! {
        "shop/first.yaml" => map("first", ""), "shop/second.yaml" => map("second", ""),
        "shop/stays.yaml" => map("stays", ""), "gone/it.yaml" => map("gone", ""),
        "checkout/it.yaml" => map("sibling", ""),
    };
    let story = Story::deployed(files, each_folder()).await?;
    let removals = [Change::remove("shop/first.yaml"), Change::remove("gone")];
    push(&story, removals, files! {"checkout/typo.yaml" => "kind: ["}).await?;
    story.app.fails_with("ManifestInvalid").await?;
    for name in ["first", "gone"] {
        is_held(&story.app, &[&listed(&story.world, name), "checkout", WAY_OUT]).await?;
    }
    Ok(story)
}

#[tokio::test]
async fn why_names_what_a_hold_waits_for_and_the_way_out() -> Result<()> {
    let story = held_by_a_broken_sibling().await?;
    let world = &story.world;
    // The held bundle is Ready, and has no other failure that could name its sibling.
    for subject in [format!("gitrepo/{}", world.name), format!("bundle/{}", world.named("shop"))] {
        let why = world.plane.plimsoll(["why", &subject]).output().await?;
        let words = [HELD, &listed(world, "first"), "checkout", WAY_OUT];
        assert!(words.iter().all(|word| why.stdout.contains(word)), "{why:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_approval_lifts_the_hold_of_a_broken_sibling_but_not_that_of_a_later_commit() -> Result<()> {
    let story = held_by_a_broken_sibling().await?;
    let world = &story.world;
    let others = Survivors::config_maps(world, &["second", "stays", "sibling"]).await?;

    approve(world, "gitrepo").await?;
    world.object("ConfigMap", "first").disappears().await?;
    world.bundle("gone").disappears().await?;
    story.app.until("hold nothing", holds_nothing).await?;
    assert_eq!(world.config_maps().await?, ["second", "sibling", "stays"]);

    story.repo.remove("shop/second.yaml").await?;
    is_held(&story.app, &[&listed(world, "second"), "checkout"]).await?;
    others.are_intact().await
}

#[tokio::test]
async fn an_approval_lifts_the_hold_on_a_glob_that_matches_nothing() -> Result<()> {
    let files = files! {"apps/web/it.yaml" => map("web", ""), "infra/db/it.yaml" => map("db", "")};
    let story = Story::deployed(files, json!({"paths": ["apps/*", "infra/*"]})).await?;
    story.app.patch_spec(json!({"paths": ["apps/*", "later/*"]})).await?;
    is_held(&story.app, &["later/*", WAY_OUT]).await?;

    approve(&story.world, "gitrepo").await?;
    story.world.bundle("infra-db").disappears().await?;
    story.app.until("hold nothing", holds_nothing).await?;
    assert_eq!(story.world.config_maps().await?, ["web"]);
    Ok(())
}

#[tokio::test]
async fn an_approval_lets_a_bundle_go_from_some_objects_to_none() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => map("data", "")}, json!({})).await?;
    story.breaks(files! {"it.yaml" => "# nothing for now"}, "EmptyRender").await?;
    assert_eq!(story.world.config_maps().await?, ["data"]);

    approve(&story.world, "gitrepo").await?;
    story.world.object("ConfigMap", "data").disappears().await?;
    settles(&story).await
}
