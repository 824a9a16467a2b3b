//! The gauges for each object: Fleet's, under its names, and one for each condition that tells how it stands. They are
//! read from the caches at each scrape.

use std::fmt::Write;
use std::sync::Arc;

use strum::IntoEnumIterator;

use super::beside_fleet::rivals;
use super::commits::Commits;
use super::context::Context;
use super::report::Reported;
use crate::api::keys::label;
use crate::api::{
    Bundle, BundleDeployment, BundleState, Cluster, ClusterGroup, ConditionType, GitRepo, HelmOp, ResourceCounts,
    SourceStatus,
};
use crate::error_handling::redact;
use crate::k8s::{Cache, Cached, Meta};
use crate::status::{deployment_state, worst_state};

const RANCHER_CLUSTER_NAME: &str = "management.cattle.io/cluster-name";

/// One object's labels, besides its name and namespace, and its values.
#[derive(Default)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    /// Its own state, and all that its kind has.
    state: Option<(String, Vec<String>)>,
    values: Vec<(String, usize)>,
}

/// In the text format of Prometheus.
pub fn of(context: &Context) -> String {
    let (mut text, commits) = (String::new(), Commits::of(context));
    write(&mut text, "fleet_bundle", &served(context, &context.bundles), |it| bundle(it, commits.of_bundle(it)));
    let deployment = |it: &BundleDeployment| deployment(it, commits.wanted(it));
    write(&mut text, "fleet_bundledeployment", &served(context, &context.deployments), deployment);
    write(&mut text, "fleet_cluster", &served(context, &context.clusters), cluster);
    write(&mut text, "fleet_cluster_group", &served(context, &context.groups), group);
    write(&mut text, "fleet_gitrepo", &served(context, &context.git_repos), git_repo);
    write(&mut text, "fleet_helmop", &served(context, &context.helm_ops), helm_op);
    for condition in [ConditionType::Ready, ConditionType::Stalled, ConditionType::Retrying] {
        let name = format!("plimsoll_{condition}").to_lowercase();
        let _ = writeln!(text, "# TYPE {name} gauge");
        write_condition(&mut text, &name, condition, &served(context, &context.git_repos));
        write_condition(&mut text, &name, condition, &served(context, &context.helm_ops));
        write_condition(&mut text, &name, condition, &served(context, &context.bundles));
        write_condition(&mut text, &name, condition, &served(context, &context.clusters));
        write_condition(&mut text, &name, condition, &served(context, &context.schedules));
        write_condition(&mut text, &name, condition, &served(context, &context.notifiers));
    }
    let running = rivals::running(context).len();
    let _ = writeln!(text, "# TYPE plimsoll_fleet_controllers gauge\nplimsoll_fleet_controllers {running}");
    text
}

fn write_condition<K: Reported>(text: &mut String, metric: &str, condition: ConditionType, objects: &[Arc<K>]) {
    for object in objects {
        let (report, kind) = (object.report(), K::kind(&()));
        let is_outdated = condition == ConditionType::Ready && report.observed_generation != object.generation();
        let reason = report.condition(condition).map_or("", |it| &it.reason);
        let [name, namespace, reason] = [object.name_str(), object.namespace_str(), reason].map(quoted);
        let value = u8::from(report.is(condition) && !is_outdated);
        let _ = writeln!(text, "{metric}{{kind=\"{kind}\",name={name},namespace={namespace},reason={reason}}} {value}");
    }
}

fn served<K: Cached>(context: &Context, cache: &Cache<K>) -> Vec<Arc<K>> {
    cache.list().into_iter().filter(|object| context.settings.shard.owns(&**object)).collect()
}

/// The lines of one metric must stand together. Writing to a String cannot fail.
fn write<K: Cached>(text: &mut String, prefix: &str, objects: &[Arc<K>], sample: impl Fn(&K) -> Sample) {
    let mut metrics = indexmap::IndexMap::<String, String>::new();
    for object in objects {
        let Sample { labels, state, values } = sample(object);
        let mut shared = format!("name={},namespace={}", quoted(object.name_str()), quoted(object.namespace_str()));
        shared.extend(labels.iter().map(|(name, value)| format!(",{name}={}", quoted(value))));
        let mut line = |name: &str, state: Option<&str>, value: usize| {
            let state = state.map(|state| format!(",state={}", quoted(state))).unwrap_or_default();
            let _ = writeln!(metrics.entry(name.into()).or_default(), "{prefix}_{name}{{{shared}{state}}} {value}");
        };
        values.iter().for_each(|(name, value)| line(name, state.as_ref().map(|(own, _)| own.as_str()), *value));
        if let Some((own, all)) = &state {
            all.iter().for_each(|state| line("state", Some(state), usize::from(state == own)));
        }
    }
    for (name, lines) in metrics {
        let _ = write!(text, "# TYPE {prefix}_{name} gauge\n{lines}");
    }
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn labels<K: Cached>(object: &K, from_labels: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    let copied = from_labels.iter().map(|(name, key)| (*name, object.label(key).unwrap_or_default().to_owned()));
    copied.chain([("generation", object.generation().to_string())]).collect()
}

fn named<const N: usize>(prefix: &str, values: [(&str, usize); N]) -> Vec<(String, usize)> {
    values.into_iter().map(|(name, value)| (format!("{prefix}{name}"), value)).collect()
}

/// Fleet spells three of these differently from kind to kind.
fn resources(prefix: &str, [desired, not_ready, waiting]: [&str; 3], counts: &ResourceCounts) -> Vec<(String, usize)> {
    let values = [
        (desired, counts.desired_ready),
        (not_ready, counts.not_ready),
        (waiting, counts.wait_applied),
        ("missing", counts.missing),
        ("modified", counts.modified),
        ("orphaned", counts.orphaned),
        ("ready", counts.ready),
        ("unknown", counts.unknown),
    ];
    named(prefix, values)
}

fn bundle_state(own: BundleState) -> Option<(String, Vec<String>)> {
    Some((own.to_string(), BundleState::iter().map(|state| state.to_string()).collect()))
}

fn cluster_state(is_ready: bool, shown: &str, all: &[&str]) -> Option<(String, Vec<String>)> {
    let own = if is_ready { "Ready" } else { all.iter().find(|state| **state == shown).unwrap_or(&"NotReady") };
    Some((own.into(), all.iter().map(ToString::to_string).collect()))
}

fn bundle(bundle: &Bundle, commit: String) -> Sample {
    let (summary, report) = (&bundle.status.summary, &bundle.status.report);
    let otherwise = if report.is_ready() { BundleState::Ready } else { BundleState::NotReady };
    let values = [
        ("ready", summary.ready),
        ("desired_ready", summary.desired_ready),
        ("not_ready", summary.not_ready),
        ("wait_applied", summary.wait_applied),
        ("err_applied", summary.err_applied),
        ("out_of_sync", summary.out_of_sync),
        ("modified", summary.modified),
        ("pending", summary.pending),
    ];
    Sample {
        labels: [vec![("commit", commit)], labels(bundle, &[("repo", label::REPO_NAME)])].concat(),
        state: bundle_state(worst_state(summary).unwrap_or(otherwise)),
        values: named("", values),
    }
}

fn deployment(deployment: &BundleDeployment, commit: String) -> Sample {
    let mut labels = labels(
        deployment,
        &[
            ("cluster_name", label::CLUSTER),
            ("cluster_namespace", label::CLUSTER_NAMESPACE),
            ("repo", label::REPO_NAME),
            ("bundle", label::BUNDLE_NAME),
            ("bundle_namespace", label::BUNDLE_NAMESPACE),
        ],
    );
    labels.insert(3, ("commit", commit));
    let state = bundle_state(deployment_state(&deployment.spec, &deployment.status));
    Sample { labels, state, values: Vec::new() }
}

fn cluster(cluster: &Cluster) -> Sample {
    let status = &cluster.status;
    let sources = [
        ("ready_git_repos", status.ready_git_repos),
        ("desired_ready_git_repos", status.desired_ready_git_repos),
        ("ready_helm_ops", status.ready_helm_ops),
        ("desired_ready_helm_ops", status.desired_ready_helm_ops),
    ];
    let counts = resources("resources_count_", ["desiredready", "notready", "waitapplied"], &status.resource_counts);
    let names = [("cluster_name", RANCHER_CLUSTER_NAME), ("cluster_display_name", label::CLUSTER_DISPLAY_NAME)];
    Sample {
        labels: labels(cluster, &names),
        state: cluster_state(status.report.is_ready(), &status.display.state, &["Ready", "NotReady", "WaitCheckIn"]),
        values: [named("", sources), counts].concat(),
    }
}

fn group(group: &ClusterGroup) -> Sample {
    let status = &group.status;
    let own = [
        ("cluster_count", status.cluster_count),
        ("non_ready_cluster_count", status.non_ready_cluster_count),
        ("bundle_ready", status.summary.ready),
        ("bundle_desired_ready", status.summary.desired_ready),
    ];
    let counts = resources("resource_count_", ["desired_ready", "notready", "waitapplied"], &status.resource_counts);
    Sample {
        labels: labels(group, &[]),
        state: cluster_state(status.report.is_ready(), &status.display.state, &["Ready", "NotReady"]),
        values: [named("", own), counts].concat(),
    }
}

fn source(labels: Vec<(&'static str, String)>, status: &SourceStatus) -> Sample {
    let clusters =
        [("ready_clusters", status.ready_clusters), ("desired_ready_clusters", status.desired_ready_clusters)];
    let counts = resources("resources_", ["desired_ready", "not_ready", "wait_applied"], &status.resource_counts);
    Sample { labels, state: None, values: [named("", clusters), counts].concat() }
}

fn git_repo(GitRepo { spec, status, .. }: &GitRepo) -> Sample {
    let labels = [("repo", redact(&spec.repo)), ("branch", spec.branch.clone()), ("paths", spec.paths.join(";"))];
    source(labels.into(), &status.source)
}

fn helm_op(HelmOp { spec, status, .. }: &HelmOp) -> Sample {
    let (repo, chart) = spec.bundle.options.helm.as_ref().map_or(("", ""), |helm| (&helm.repo, &helm.chart));
    let labels = [("repo", redact(repo)), ("chart", redact(chart)), ("version", status.version.clone())];
    source(labels.into(), &status.source)
}
