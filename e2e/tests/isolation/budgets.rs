//! Tenants that want more memory or disk than there is.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Answer, Fault, Launch, Server, World, chart_path, eventually, failures, greeting, helm, package_chart};

use super::{Neighbour, chart_in, from_server};
use crate::story::{CHART, Files, Story, is_described_with, map, noise};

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
    assert!(peak_mib(&story.world)? < 384);
    Ok(())
}

fn peak_mib(world: &World) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", world.controller.process_id()?))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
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

#[tokio::test]
async fn a_chart_of_unannounced_length_does_not_wait_for_the_room_that_its_own_index_holds() -> Result<()> {
    let world = World::with_own_controller(Launch::default().flag("--disk-budget", "1Gi")).await?;
    let chart = files! {"Chart.yaml" => CHART, "templates/it.yaml" => greeting("large"), "noise.txt" => noise(450_000)};
    let archive = std::fs::read(package_chart(chart).await?)?;
    assert!(archive.len() > 256 << 10);
    let server = Server::mock().await?;
    let entries = json!({"web": [{"version": "1.0.0", "urls": ["web.tgz"]}]});
    server.put("/index.yaml", json!({"entries": entries, "padding": noise(300_000)}).to_string());
    let chunked = Answer::status(200).header("transfer-encoding", "chunked").body(archive);
    server.intercept(move |request| request.path.ends_with(".tgz").then(|| chunked.clone().into()));

    let spec = merged(from_server(&server), json!({"namespace": world.name}));
    world.create("HelmOp", &world.name, json!({"spec": spec})).await?.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn packed_subcharts_count_as_what_they_hold() -> Result<()> {
    let world = World::with_own_controller(Launch::default().flag("--memory-budget", "512Mi")).await?;
    let blanks = (0..11).map(|index| (format!("files/{index}.txt"), " ".repeat(4 << 20)));
    let packed = package_chart(blanks.chain(files! {"Chart.yaml" => CHART.replace("web", "sub")})).await?;
    let files = chart_in("big", "").into_iter().map(|(path, text)| (path, text.into_bytes()));
    let repo = world.repo_with(files.chain([("big/charts/sub-1.0.0.tgz".into(), std::fs::read(packed)?)])).await?;
    is_described_with(&world.create_gitrepo(&repo, json!({})).await?, "ContentTooLarge", "--memory-budget").await?;
    assert!(peak_mib(&world)? < 256);
    Ok(())
}

#[tokio::test]
async fn builds_that_hold_memory_and_builds_that_hold_a_server_do_not_wait_for_each_other() -> Result<()> {
    const FOLDERS: usize = 40;
    let world = World::with_own_controller(Launch::default().flag("--memory-budget", "512Mi")).await?;
    let server = Server::mock().await?;
    server.put("/index.yaml", json!({"entries": {"big": [{"version": "1.0.0", "urls": ["big.tgz"]}]}}).to_string());
    server.put("/big.tgz", vec![b' '; 4 << 20]);
    // So that all stand in line before the first has its index.
    server.intercept(|it| it.path.ends_with("index.yaml").then_some(Fault::Delay(Duration::from_secs(2))));
    // The second is not in the index, so that nothing large has to be stored.
    let wanted =
        json!(["big", "absent"].map(|name| json!({"name": name, "version": "1.0.0", "repository": server.url()})));
    let folder = |index| {
        files! {
            format!("u{index}/fleet.yaml") => "{}",
            format!("u{index}/Chart.yaml") => format!("{CHART}dependencies: {wanted}"),
        }
    };
    let files: Files = (0..FOLDERS).flat_map(folder).collect();
    let _story = Story::on(world, files, json!({"disablePolling": true})).await?;

    let downloads = || server.requests().iter().filter(|request| request.path.ends_with("big.tgz")).count();
    eventually("every folder's download", || async { Ok((downloads() >= FOLDERS).then_some(())) }).await
}
