//! Tenants that want more memory or disk than there is.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Fault, Launch, Server, World, chart_path, failures, helm};

use super::{Neighbour, chart_in};
use crate::story::{Story, is_described_with, map};

const MIB: u64 = 1 << 20;

#[rstest::rstest]
#[case::controller("plimsoll", json!({}), &["--memory-budget=1Gi", "--disk-budget=4Gi"])]
#[case::agent("plimsoll-agent", json!({}), &["--memory-budget=1Gi", "--disk-budget=1Gi"])]
#[case::raised(
    "plimsoll",
    json!({"resources": {"limits": {"memory": "2G"}}, "cache": {"sizeLimit": "20Gi"}}),
    &["--memory-budget=2G", "--disk-budget=20Gi"]
)]
#[case::unlimited("plimsoll-agent", json!({"resources": null, "cache": {"sizeLimit": ""}}), &[])]
#[tokio::test]
async fn the_charts_take_the_budgets_from_their_limits(
    #[case] chart: &str,
    #[case] values: Value,
    #[case] flags: &[&str],
) -> Result<()> {
    let template = helm(["template", "--set=image.repository=plimsoll", "--values=-"]).arg(chart_path(chart));
    let printed = template.stdin(values.to_string()).stdout().await?;
    let budgets =
        printed.split_whitespace().filter(|word| word.starts_with("--memory-") || word.starts_with("--disk-"));
    assert_eq!(budgets.collect::<Vec<_>>(), flags);
    Ok(())
}

#[tokio::test]
async fn greedy_charts_and_endless_downloads_are_refused_within_the_memory_budget() -> Result<()> {
    let world = World::with_own_controller(Launch::default().flag("--memory-budget", "768Mi")).await?;
    let (server, neighbour) = (Server::mock().await?, Neighbour::of(&world).await?);
    server.intercept(|_| Some(Fault::Flood));
    let download = |index| (format!("d{index}/fleet.yaml"), format!("helm: {{chart: {}/{index}.tgz}}", server.url()));
    let wanting = |bytes: u64| format!("{{{{ $_ := repeat {bytes} `a` }}}}{}", map(&format!("took-{bytes}"), ""));
    // The last needs more than a run gets at first, and less than it may have.
    let charts = [("huge", 4096), ("large", 500), ("fits", 150)].map(|(name, mib)| chart_in(name, &wanting(mib * MIB)));
    let files = (0..8).map(download).chain(charts.concat()).collect();
    let story = Story::on(world, files, json!({"disablePolling": true})).await?;

    let count = |it: &Value, words: &str| failures(it).iter().filter(|it| it.message.contains(words)).count();
    let all_refused = |it: &Value| (count(it, "larger than the limit"), count(it, "more than 288 MiB")) == (8, 2);
    story.app.until("refuse them all", all_refused).await?;
    story.world.bundle("fits").becomes_ready().await?;
    neighbour.deploys("second").await?;

    // The half of the budget that is not the renderers'.
    let status = std::fs::read_to_string(format!("/proc/{}/status", story.world.controller.process_id()?))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    assert!(peak.trim_end_matches("kB").trim().parse::<u64>()? << 10 < 384 * MIB, "{peak}");
    Ok(())
}

fn size_of(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

#[tokio::test]
async fn repositories_take_turns_in_the_disk_budget_and_one_that_cannot_fit_is_refused() -> Result<()> {
    let world = World::with_own_controller(Launch::default().flag("--disk-budget", "8Mi")).await?;
    let follow = async |name: &str, mib: u64| {
        let mut noise = vec![0; (mib * MIB) as usize];
        fastrand::Rng::with_seed(mib).fill(&mut noise);
        let repo = world.repo_with([("noise", noise), ("app/it.yaml", map(name, "").to_string().into())]).await?;
        world.create_gitrepo_named(&world.named(name), &repo, json!({"paths": ["app"], "disablePolling": true})).await
    };
    for name in ["a", "b", "c", "d", "e"] {
        follow(name, 2).await?.becomes_ready().await?;
    }
    is_described_with(&follow("large", 9).await?, "ContentTooLarge", "--disk-budget").await?;
    let taken = size_of(&world.controller.cache_dir());
    assert!((MIB..8 * MIB).contains(&taken), "{taken}");
    Ok(())
}
