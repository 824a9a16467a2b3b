//! `make bench`: Plimsoll beside the floor that the API server sets. `docs/performance.md` gives the method.

mod agents;
mod floor;
mod isolation;
mod meter;
mod page;
mod pushes;
mod runs;
mod table;
mod workload;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use testbed::Fault;

use isolation::{Change, Trouble};
use pushes::Push;
use table::{Row, Unit, median};

#[derive(Parser)]
struct Options {
    /// The rows to measure; all of them if none is named.
    #[arg(value_enum)]
    groups: Vec<Group>,
    /// How often to measure each, every time on a fresh control plane.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// How often to measure `bundles-large`, `clusters-large`, `direct` and `page`, which take minutes.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    large_repeats: u16,
    /// Divide every count by this, for a quick look.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shrink: u16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    /// Webhook to object changed and to Ready, with 1 bundle.
    Webhook,
    /// 500 bundles: time, writes, CPU, memory, one change, a restart. Includes `webhook`.
    Bundles,
    /// 5,000 bundles. Includes `bundles`.
    BundlesLarge,
    /// 100 Helm charts, and a restart.
    Charts,
    /// 10 bundles to 200 clusters.
    Clusters,
    /// 20 bundles to 1,000 clusters, and a push to one. Includes `clusters`.
    ClustersLarge,
    /// One chart to 50 direct clusters.
    Direct,
    /// The web page, with 20 bundles on 1,000 clusters.
    Page,
    /// 20 repositories polled.
    Idle,
    /// One change beside runaway charts, a trickling chart server and a silent git server.
    Isolation,
}

impl Options {
    fn wants(&self, any_of: &[Group]) -> bool {
        self.groups.is_empty() || any_of.iter().any(|group| self.groups.contains(group))
    }

    fn scaled(&self, count: usize) -> usize {
        count.div_ceil(self.shrink.into())
    }
}

/// etcd refuses a request that is larger.
const ETCD_LIMIT_MIB: f64 = 1.5;

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let mut rows = Vec::new();
    let measured = measure(&options, &mut rows).await;
    // What was measured before a failure is still worth having.
    table::print(&rows);
    measured
}

async fn measure(options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    if options.wants(&[Group::Webhook, Group::Bundles, Group::BundlesLarge]) {
        let one = webhook(options, rows).await?;
        if options.wants(&[Group::Bundles, Group::BundlesLarge]) {
            bundles(options, &one, rows).await?;
        }
    }
    if options.wants(&[Group::Charts]) {
        charts(options, rows).await?;
    }
    if options.wants(&[Group::Clusters, Group::ClustersLarge]) {
        clusters(options, rows).await?;
    }
    if options.wants(&[Group::Direct]) {
        let count = options.scaled(50);
        let renders = repeat("direct clusters", options.large_repeats, || runs::direct(count)).await?;
        rows.push(
            Row::new(format!("One chart to {count} direct clusters: renders"), Unit::Count, &renders).at_most(1.0),
        );
    }
    if options.wants(&[Group::Page]) {
        web_page(options, rows).await?;
    }
    if options.wants(&[Group::Idle]) {
        let count = options.scaled(20);
        let writes = repeat("idle", options.repeats, || runs::idle(count)).await?;
        rows.push(
            Row::new(format!("{count} repositories polled, nothing changing: writes"), Unit::Count, &writes)
                .at_most(0.0),
        );
    }
    if options.wants(&[Group::Isolation]) {
        troubles(options, rows).await?;
    }
    Ok(())
}

async fn troubles(options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let (few, charts, repos) = (options.scaled(2), options.scaled(20), options.scaled(70));
    for (title, trouble, change) in [
        (format!("A chart changed, beside {few} charts that never finish"), Trouble::Runaways(few), Change::Chart),
        (format!("A chart changed, beside {charts} of them"), Trouble::Runaways(charts), Change::Chart),
        (format!("Plain YAML changed, beside {charts} of them"), Trouble::Runaways(charts), Change::Raw),
        (
            "A folder changed, beside one whose chart server is silent".into(),
            Trouble::Sibling(Fault::Hang),
            Change::Raw,
        ),
        ("The same, with a server that trickles".into(), Trouble::Sibling(Fault::Trickle), Change::Raw),
        (
            format!("A folder changed, beside {repos} GitRepos of a silent server"),
            Trouble::SilentGit(repos),
            Change::Raw,
        ),
    ] {
        let runs = repeat(&title, options.repeats, || isolation::change_beside(&trouble, change)).await?;
        let usual = median(&each(&runs, |run| run.usual_seconds));
        rows.push(Row::new(title, Unit::Seconds, &each(&runs, |run| run.seconds)).within(2.0, "usual", usual));
    }
    Ok(())
}

async fn webhook(options: &Options, rows: &mut Vec<Row>) -> Result<Vec<Push>> {
    let (floor, ours) = in_turn("one change", options.repeats, floor::one_change, runs::one_change).await?;
    let (object, ready) = (each(&ours, |push| push.object_seconds), each(&ours, |push| push.ready_seconds));
    rows.extend([
        Row::new("Webhook to object changed, 1 bundle", Unit::Seconds, &object).within(1.2, "floor", median(&floor)),
        Row::new("Webhook to Ready, 1 bundle", Unit::Seconds, &ready),
    ]);
    Ok(ours)
}

/// `alone` has the same push to a repository of one bundle.
fn pushes_among(count: usize, runs: &[runs::Bundles], alone: &[Push]) -> [Row; 5] {
    let (object, ready) =
        (median(&each(alone, |push| push.object_seconds)), median(&each(alone, |push| push.ready_seconds)));
    let time = |title: &str, figure: fn(&runs::Bundles) -> f64| Row::new(title, Unit::Seconds, &each(runs, figure));
    let to_ready = |labels: &str| format!("Webhook to Ready, one file among {count} bundles, labels `{labels}`");
    [
        time(&format!("Webhook to object changed, one file among {count} bundles"), |run| run.push.object_seconds)
            .within(1.5, "1 bundle", object),
        time(&to_ready("changed"), |run| run.lean_push.ready_seconds).within(4.0, "1 bundle", ready),
        Row::new("Its writes", Unit::Count, &each(runs, |run| run.lean_push.writes)).at_most(20.0),
        time(&to_ready("all"), |run| run.push.ready_seconds).against("1 bundle", ready),
        Row::new("Its writes", Unit::Count, &each(runs, |run| run.push.writes)),
    ]
}

async fn bundles(options: &Options, alone: &[Push], rows: &mut Vec<Row>) -> Result<()> {
    let count = options.scaled(500);
    let (floor, runs) = in_turn("bundles", options.repeats, || floor::bundles(count), || runs::bundles(count)).await?;
    let (time, memory) = (each(&runs, |run| run.install.seconds), each(&runs, |run| run.install.peak_mib));
    let writes = each(&runs, |run| run.install.writes / count as f64);
    rows.extend(pushes_among(count, &runs, alone));
    rows.extend([
        Row::new(format!("{count} bundles from nothing to Ready"), Unit::Seconds, &time).within(
            1.25,
            "floor",
            median(&floor),
        ),
        Row::new("API writes per bundle, in that run", Unit::Count, &writes).at_most(13.0),
        Row::new("Controller CPU, in that run", Unit::Seconds, &each(&runs, |run| run.install.cpu_seconds))
            .at_most(4.0),
        Row::new("Peak memory, through that run and three pushes", Unit::Mib, &each(&runs, |run| run.push.peak_mib))
            .at_most(60.0),
        Row::new(
            format!("Restart with {count} bundles deployed: writes"),
            Unit::Count,
            &each(&runs, |run| run.restart_writes),
        )
        .at_most(0.0),
    ]);
    if options.wants(&[Group::BundlesLarge]) {
        let (large, base) = (options.scaled(5000), format!("{count} bundles"));
        let runs = repeat("many bundles", options.large_repeats, || runs::many_bundles(large)).await?;
        rows.extend([
            Row::new(format!("{large} bundles from nothing to Ready"), Unit::Seconds, &each(&runs, |run| run.seconds))
                .within(12.0, &base, median(&time)),
            Row::new("Peak memory, in that run", Unit::Mib, &each(&runs, |run| run.peak_mib)).within(
                6.0,
                &base,
                median(&memory),
            ),
            Row::new("Largest GitRepo, in that run", Unit::Mib, &each(&runs, |run| run.largest_gitrepo_mib))
                .at_most(ETCD_LIMIT_MIB),
        ]);
    }
    Ok(())
}

async fn charts(options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let count = options.scaled(100);
    let (floor, runs) = in_turn("charts", options.repeats, || floor::charts(count), || runs::charts(count)).await?;
    rows.extend([
        Row::new(
            format!("{count} local Helm charts from nothing to Ready"),
            Unit::Seconds,
            &each(&runs, |run| run.seconds),
        )
        .within(1.1, "helm and floor", median(&floor)),
        Row::new(
            format!("Restart with {count} charts deployed: renders"),
            Unit::Count,
            &each(&runs, |run| run.restart_renders),
        )
        .at_most(0.0),
    ]);
    Ok(())
}

async fn clusters(options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let count = options.scaled(200);
    let (floor, runs) =
        in_turn("clusters", options.repeats, || floor::fan_out(10, count), || runs::fan_out(10, count)).await?;
    let time = each(&runs, |run| run.seconds);
    let title = format!("10 bundles to {count} clusters: all BundleDeployments exist");
    rows.push(Row::new(title, Unit::Seconds, &time).within(1.4, "floor", median(&floor)));
    if options.wants(&[Group::ClustersLarge]) {
        let large = options.scaled(1000);
        let runs = repeat("many clusters", options.large_repeats, || runs::fan_out_and_push(20, large)).await?;
        let (runs, pushes): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        rows.extend([
            Row::new(format!("20 bundles to {large} clusters"), Unit::Seconds, &each(&runs, |run| run.seconds)).within(
                12.0,
                "row above",
                median(&time),
            ),
            Row::new("Peak memory, in that run", Unit::Mib, &each(&runs, |run| run.peak_mib)).at_most(256.0),
            Row::new(
                "Webhook to Ready, one of those bundles, labels `changed`",
                Unit::Seconds,
                &each(&pushes, |push| push.ready_seconds),
            ),
            Row::new("Its writes", Unit::Count, &each(&pushes, |push| push.writes)).at_most(1.1 * large as f64),
        ]);
    }
    Ok(())
}

async fn web_page(options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let count = options.scaled(1000);
    let runs = repeat("web page", options.large_repeats, || page::screens(20, count)).await?;
    for (at, name) in page::SCREENS.iter().enumerate() {
        let title = format!("Web page, 20 bundles on {count} clusters: {name}");
        rows.extend([
            Row::new(title, Unit::Seconds, &each(&runs, |run| run.screens[at].seconds)).at_most(0.3),
            Row::new("Its size", Unit::Kilobytes, &each(&runs, |run| run.screens[at].kilobytes)).at_most(300.0),
        ]);
    }
    rows.push(
        Row::new("From a change until that page has it", Unit::Seconds, &each(&runs, |run| run.lag_seconds))
            .at_most(2.0),
    );
    Ok(())
}

async fn repeat<T: std::fmt::Debug, F>(what: &str, times: u16, run: impl Fn() -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    let mut results = Vec::new();
    for round in 1..=times {
        let result = run().await?;
        eprintln!("{what}, {round} of {times}: {result:.3?}");
        results.push(result);
    }
    Ok(results)
}

/// The floor and Plimsoll take turns, so that a machine whose speed drifts treats both alike.
async fn in_turn<T: std::fmt::Debug, Floor, Ours>(
    what: &str,
    times: u16,
    floor: impl Fn() -> Floor,
    ours: impl Fn() -> Ours,
) -> Result<(Vec<f64>, Vec<T>)>
where
    Floor: Future<Output = Result<f64>>,
    Ours: Future<Output = Result<T>>,
{
    Ok(repeat(what, times, || async { Ok((floor().await?, ours().await?)) }).await?.into_iter().unzip())
}

fn each<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Vec<f64> {
    runs.iter().map(figure).collect()
}
