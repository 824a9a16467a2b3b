//! What is generated from the code is current, and the examples in the docs work.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use testbed::{World, failures, plimsoll};

use crate::story::{Files, Story};

fn in_project(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> Result<String> {
    Ok(std::fs::read_to_string(in_project(path))?)
}

/// The YAML blocks of a page whose first line is a comment with a path.
fn examples(page: &str) -> Result<Files> {
    let page = read(page)?;
    let blocks = page.split("```yaml\n# ").skip(1).filter_map(|rest| rest.split_once("```")?.0.split_once('\n'));
    Ok(blocks.map(|(path, content)| (path.to_owned(), content.to_owned())).collect())
}

#[tokio::test]
async fn the_crds_and_the_table_of_reasons_are_current() -> Result<()> {
    let advice = "is stale; run `make generate`";
    let stored = std::fs::read_dir(in_project("crds"))?.map(|file| std::fs::read_to_string(file?.path()));
    let printed = plimsoll(["crds"]).stdout().await?;
    let printed: BTreeSet<_> = printed.split("---\n").skip(1).map(String::from).collect();
    assert!(stored.collect::<Result<BTreeSet<_>, _>>()? == printed, "crds/ {advice}");
    let table = plimsoll(["errors", "--output=markdown"]).stdout().await?;
    assert!(read("docs/errors.md")?.ends_with(&table), "docs/errors.md {advice}");
    Ok(())
}

#[tokio::test]
async fn the_examples_on_deploying_do_what_the_page_says() -> Result<()> {
    let world = World::start().await?;
    let story = Story::on(world, examples("docs/deploying.md")?, json!({})).await?;
    let ready = story.app.becomes_ready().await?;
    let tolerated: Vec<_> = failures(&ready).into_iter().map(|it| (it.reason, it.tolerated)).collect();
    assert_eq!(tolerated, [("AssertionFailed".to_owned(), true)]);
    let steps =
        "render prepare pre-hooks wave-0 wave-1 prune health".split(' ').map(|step| format!("{step}=Succeeded"));
    assert_eq!(story.steps("shop").await?, steps.chain(["assertions=Tolerated".into()]).collect::<Vec<_>>());

    let flags = story.world.object("ConfigMap", "flags");
    flags.patch(json!({"data": {"banner": "Closed today", "checkout": "off"}})).await?;
    assert_eq!(flags.has("/data/checkout", "on").await?["data"]["banner"], "Closed today");
    Ok(())
}

#[tokio::test]
async fn the_example_fleet_yaml_has_no_warning() -> Result<()> {
    let checkout = testbed::folder_with(examples("docs/fleet-yaml.md")?)?;
    let report = plimsoll(["lint", "--strict", "--cluster-label=env=prod"]).in_dir(checkout).stdout().await?;
    assert_eq!(report, "1 bundle, 0 errors, 0 warnings\n");
    Ok(())
}
