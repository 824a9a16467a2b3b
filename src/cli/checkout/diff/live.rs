//! The working tree against one live cluster.

use kube::Config;
use serde_json::{Value, json};
use similar::TextDiff;
use tokio::task::JoinSet;

use super::report::{Entry, Outcome, Report};
use super::{Diff, Format, Verdict, markdown, no_cluster};
use crate::api::keys::{LOCAL_CLUSTER, LOCAL_NAMESPACE};
use crate::api::{BundleDeployment, Cluster, ClusterGroup, GitRepo, Reason};
use crate::cli::checkout::comparison::Comparison;
use crate::cli::checkout::{Findings, age_keys};
use crate::cli::connection::{namespace_of, watch};
use crate::cli::output::{self, BAD, BOLD, BUSY, GOOD, styled};
use crate::controllers::settings_of;
use crate::deploy::{Change, Effect, Identities};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Selection, client_for, load_config};
use crate::yaml;

pub(super) async fn run(diff: &Diff) -> Result<Verdict> {
    if diff.capabilities.are_given() {
        output::print_warning("--kube-version and --api-versions have no effect without --base: the cluster is asked");
    }
    let config = diff.connection.config().await?;
    let namespace = namespace_of(diff.source.namespace.as_deref(), &config);
    let (client, mut watches) = (client_for(config.clone())?, JoinSet::new());
    let here = || Selection { namespace: Some(namespace.clone()), ..Selection::default() };
    let repo = watch::<GitRepo>(&client, here(), &mut watches).await?.get(&Key::new(&namespace, &diff.name));
    let groups = watch::<ClusterGroup>(&client, here(), &mut watches).await?.list();
    let key = Key::new(&namespace, &diff.cluster_name);
    let cluster = watch::<Cluster>(&client, here(), &mut watches).await?.get(&key).ok_or_else(|| no_cluster(&key))?;
    let mut deployed = Vec::new();
    if !cluster.status.namespace.is_empty() {
        let there = Selection { namespace: Some(cluster.status.namespace.clone()), ..Selection::default() };
        deployed = watch::<BundleDeployment>(&client, there, &mut watches).await?.list();
    }

    let settings = match &repo {
        Some(repo) => age_keys::if_asked_for(age_keys::users_or_none, settings_of(repo, &repo.spec)),
        None => diff.settings_without_repo(&namespace, age_keys::users_or_none()),
    };
    let keys = settings.keys();
    let (bundles, mut findings) = diff.source.checkout(settings, repo.as_ref().map(|it| &it.spec))?.scan().await?;
    let identities = Identities::new(target(diff, config, &key).await?, false)?;
    let spec = repo.as_ref().map(|repo| repo.spec.clone()).unwrap_or_default();
    let comparison = Comparison {
        repo: key.sibling(&diff.name),
        spec: &spec,
        bundles: &bundles,
        keys: &keys,
        cluster: &cluster,
        groups: &groups,
        deployed: &deployed,
    };
    let changes = comparison.changes(identities, &mut findings).await;
    let verdict = Verdict { failures: findings.failures.clone(), has_difference: !changes.is_empty() };
    print(diff, &key, changes, findings).map(|()| verdict)
}

async fn target(diff: &Diff, management: Config, cluster: &Key) -> Result<Config> {
    if diff.target_kubeconfig.is_some() || diff.target_context.is_some() {
        let file = diff.target_kubeconfig.as_deref().or(diff.connection.kubeconfig());
        return load_config(file, diff.target_context.as_deref()).await;
    }
    if *cluster == Key::new(LOCAL_NAMESPACE, LOCAL_CLUSTER) {
        return Ok(management);
    }
    let message = format!("Cluster {cluster} is another cluster; pass --target-kubeconfig or --target-context");
    Err(Failure::new(Reason::SpecInvalid, message))
}

fn print(diff: &Diff, cluster: &Key, changes: Vec<Change>, findings: Findings) -> Result<()> {
    match diff.output {
        Format::Json => {
            let mut report = findings.as_json();
            report["changes"] = json!(changes);
            output::print_json(&report)
        }
        Format::Text => {
            changes.iter().try_for_each(|change| output::print(&unified(change)))?;
            let count = |effect| format!("{} to {effect}", changes.iter().filter(|it| it.effect == effect).count());
            findings.print();
            output::print(&format!("{}\n", [Effect::Create, Effect::Change, Effect::Prune].map(count).join(", ")))
        }
        Format::Markdown => {
            output::print_data(&markdown::of(&report(cluster.sibling(&diff.name), cluster, changes, findings)))
        }
    }
}

fn report(repo: Key, cluster: &Key, changes: Vec<Change>, findings: Findings) -> Report {
    let Findings { failures, warnings, .. } = findings.without_repeats();
    let failures = failures.into_iter().map(|failure| match failure.reason {
        Reason::DeletionHeld => {
            Entry::new(Outcome::Hold, failure.place.bundle.as_deref().unwrap_or_default()).noting(&failure)
        }
        _ => Entry::failing(Outcome::Fail, failure),
    });
    let warnings = warnings.iter().map(|warning| Entry::new(Outcome::Warning, "").noting(warning));
    let mut report = Report::new(repo, None, [cluster.clone()].into());
    for entry in changes.iter().map(Entry::of).chain(failures).chain(warnings) {
        report.add(entry, [cluster]);
    }
    report
}

fn unified(change: &Change) -> String {
    let text = |side: &Value| if side.is_null() { String::new() } else { yaml::to_string(side) };
    let (before, after) = (text(&change.before), text(&change.after));
    let hunks = TextDiff::from_lines(&before, &after).unified_diff().to_string();
    let coloured = hunks.lines().map(|line| match line.chars().next() {
        Some('+') => styled(GOOD, line),
        Some('-') => styled(BAD, line),
        Some('@') => styled(BUSY, line),
        _ => output::plain(line),
    });
    let title = styled(BOLD, format_args!("{} {} (bundle {})", change.effect, change.object, change.bundle));
    std::iter::once(title).chain(coloured).map(|line| line + "\n").collect::<String>() + "\n"
}
