//! The list of clusters, and one of them.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::paging::{Found, Paged, is_found, toolbar};
use super::parts::{ago, badge, fact, foreign, link_to, nothing, paused_tag, progress, warnings};
use super::sources::reasons;
use super::{Content, View, blank, failures, matrix};
use crate::api::{Bundle, BundleDeployment, Cluster};
use crate::cli::inspect::causes;
use crate::cli::inspect::subject::Kind;
use crate::cli::ui::address::Screen;
use crate::cli::ui::model::{Cell, ClusterRow, Findings, Tone};
use crate::k8s::Meta;
use crate::status::Agent;

const ROWS_PER_PAGE: usize = 50;
/// The worst so many of a cluster's deployments give its causes.
const MAX_EXPLAINED: usize = 200;
const MAX_REASONS: usize = 3;
const MAX_LABELS: usize = 30;

pub fn screen(view: View) -> Content {
    let (all, query) = (&view.overview.clusters, &view.address.query);
    if !view.survey.lists::<Cluster>() {
        return Some(blank(
            "You may not list clusters",
            "Ask for the right to list and watch `clusters.fleet.cattle.io`.",
        ));
    }
    if all.is_empty() {
        return Some(blank("No clusters yet", "Register an agent, or create a Cluster with `spec.kubeConfigSecret`."));
    }
    let found =
        Vec::from_iter(all.iter().filter(|ClusterRow { subject, mark, mode, agent_version, labels, .. }| {
            let own = [&*subject.key.name, &subject.key.namespace, mode, agent_version, &mark.word];
            is_found(&query.search, own.into_iter().chain(labels.iter().map(String::as_str)).chain(reasons(subject)))
        }));
    let found = Found { rows: found, state: |row| (&row.subject, row.mark.tone) };
    let rows = found.shown(query.show);
    let page = Paged::new(&rows, ROWS_PER_PAGE, query.page);
    let main = html! {
        header.heading { h1 { "Clusters" } }
        (toolbar(view.address, "Name, label, version or reason", &found))
        @if rows.is_empty() { (nothing("No cluster matches. Shorten the search, or choose All.")) } @else {
            table #clusters .panel.list {
                thead { tr {
                    th { "Cluster" } th { "Verdict" } th { "Mode" } th { "Last seen" } th { "Agent" }
                    th { "Deployments ready" } th { "Failures" }
                } }
                tbody { @for cluster in page.items { (row(cluster)) } }
            }
        }
        (page.links(view.address, "clusters"))
    };
    Some(("Clusters".into(), main))
}

fn row(cluster: &ClusterRow) -> Markup {
    let (subject, reasons) = (&cluster.subject, BTreeSet::from_iter(reasons(&cluster.subject)));
    html! {
        tr id=(subject.key) {
            th scope="row" { (link_to(Kind::Cluster, &subject.key)) " " span.muted.plain { (subject.key.namespace) } }
            td { (badge(&cluster.mark)) (paused_tag(subject)) }
            td { (cluster.mode) }
            td data-label=[cluster.agent.map(|_| "seen")] { (last_seen(cluster)) }
            td { @if !cluster.agent_version.is_empty() { (foreign(&cluster.agent_version)) } }
            td { (progress(subject.counts)) }
            td.wide {
                (Vec::from_iter(reasons.iter().copied().take(MAX_REASONS)).join(", "))
                @if subject.report.failure_count > 1 { " " span.muted { "(" (subject.report.failure_count) ")" } }
            }
        }
    }
}

fn last_seen(cluster: &ClusterRow) -> Markup {
    html! {
        @match (cluster.agent, cluster.last_seen) {
            (None, _) => {},
            (Some(_), None) => "never",
            (Some(agent), Some(time)) => {
                (ago(time)) @if matches!(agent, Agent::Silent { .. }) { " " span.tag { "silent" } }
            },
        }
    }
}

pub fn one(view: View, cluster: &Cluster) -> Content {
    let (survey, row) = (view.survey, ClusterRow::of(cluster));
    let (subject, mut findings) = (&row.subject, Findings::default());
    let stored = survey.deployments_of(subject);
    let mut deployments = Vec::from_iter(stored.iter().map(|it| (Cell::of(survey, it), it)));
    deployments.sort_by_key(|(cell, _)| cell.mark.tone);
    if survey.lists::<BundleDeployment>() && survey.lists::<Bundle>() {
        findings.add(subject, causes::of_cluster_itself(survey, subject));
        let troubled = deployments.iter().filter(|(cell, _)| cell.mark.tone != Tone::Fine).take(MAX_EXPLAINED);
        troubled.for_each(|(_, deployment)| findings.add_deployment(survey, deployment));
    } else {
        findings.add(subject, causes::of(survey, subject));
    }
    let page = Paged::new(&deployments, ROWS_PER_PAGE, view.address.query.page);
    let main = html! {
        header.heading {
            div {
                p.crumbs { a href=(Screen::Clusters) { "Clusters" } " / " (subject.key.namespace) }
                h1 { (subject.key.name) " " (badge(&row.mark)) (paused_tag(subject)) }
            }
            (view.buttons(subject))
        }
        dl.facts {
            (fact("Mode", html! { (row.mode) }))
            @if row.agent.is_some() { (fact("Last seen", last_seen(&row))) }
            @if !row.agent_version.is_empty() { (fact("Agent", foreign(&row.agent_version))) }
            (fact("Deployments ready", progress(subject.counts)))
            @if !row.labels.is_empty() {
                (fact("Labels", html! {
                    @for label in row.labels.iter().take(MAX_LABELS) { span.tag { (label) } " " }
                }))
            }
        }
        (failures::in_brief(view, &findings.worst_first()))
        section #deployments {
            h2 { "Deployments" }
            @if !survey.lists::<BundleDeployment>() { (nothing("You may not list them.")) }
            @else if deployments.is_empty() { (nothing("No bundle in view targets this cluster.")) }
            @else {
                table.panel.list {
                    thead { tr { th { "Bundle" } th { "Verdict" } th { "Runs" } } }
                    tbody {
                        @for (cell, deployment) in page.items {
                            @let name = deployment.name_str();
                            @let to = Screen::Deployment { cluster: subject.key.clone(), bundle: name.into() };
                            tr id={ "deployment-" (name) } {
                                th scope="row" { a href=(to) { (name) } }
                                td { (badge(&cell.mark)) }
                                td.wide { code.version { (matrix::runs(cell)) } }
                            }
                        }
                    }
                }
            }
            (page.links(view.address, "deployments"))
        }
        (warnings(&subject.report.warnings))
    };
    Some((subject.key.name.to_string(), main))
}
