//! The first screen: each cause once, worst first.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::paging::Paged;
use super::parts::{fact, icon, kind_name, lasted, link_to, parse_key, prose};
use super::{Content, View, blank, sources};
use crate::api::{BundleDeployment, Class};
use crate::cli::inspect::subject::Kind;
use crate::cli::output::counted;
use crate::cli::ui::actions::Verb;
use crate::cli::ui::address::Screen;
use crate::cli::ui::model::{Finding, Gravity, Occurrence, Tone};
use crate::error_handling::presentable;

const FINDINGS_PER_PAGE: usize = 20;
/// Above another screen's own content.
const FINDINGS_IN_BRIEF: usize = 3;
const NAMED_CLUSTERS: usize = 4;
const PLACES_PER_PAGE: usize = 50;

pub fn screen(view: View) -> Content {
    if view.overview.sources.is_empty() && view.overview.findings.is_empty() {
        return Some(nothing_deployed(view));
    }
    let page = Paged::new(&view.overview.findings, FINDINGS_PER_PAGE, view.address.query.page);
    let main = html! {
        (verdict(view))
        @for findings in page.items.chunk_by(|one, other| one.gravity == other.gravity) {
            @let heading = findings.first().map_or("", |it| heading(it.gravity));
            section id=(heading.replace(' ', "-")) {
                h2 { (heading) }
                @for finding in findings { (card(view, finding)) }
            }
        }
        (page.links(view.address, "causes"))
        @if view.overview.findings.is_empty() { (sources::latest(view)) }
    };
    Some(("Failures".into(), main))
}

pub fn nothing_deployed(view: View) -> (String, Markup) {
    let place = view.survey.namespace().map_or("any namespace".into(), |name| format!("namespace {name}"));
    let advice = "Create a GitRepo that names your repository with `kubectl apply`, and it shows up here.";
    blank("No sources yet", &format!("There is no GitRepo, HelmOp or Bundle in {place}. {advice}"))
}

fn heading(gravity: Gravity) -> &'static str {
    match gravity {
        Gravity::Failure => "Failing",
        Gravity::Decision => "Waiting for you",
        Gravity::Degraded => "Tolerated or drifted",
        Gravity::Wait => "Under way or held back",
    }
}

/// It speaks in the past tense of what may no longer be so.
fn verdict(view: View) -> Markup {
    let (overview, counts) = (view.overview, view.overview.counts());
    let count = |gravity| counts.get(&gravity).copied().unwrap_or_default();
    let failing = overview.findings.iter().filter(|it| it.gravity == Gravity::Failure);
    let is_any_above_clusters = failing.clone().any(|it| it.clusters.is_empty());
    let clusters = BTreeSet::from_iter(failing.flat_map(|it| &it.clusters)).len();
    let is_ready = overview.sources.iter().all(|it| it.subject.is_ready())
        && overview.clusters.iter().all(|it| it.subject.is_ready());
    let (tone, words) = match counts.first_key_value() {
        Some((Gravity::Failure, count)) if is_any_above_clusters => (Tone::Failed, counted(*count, "failure")),
        Some((Gravity::Failure, count)) => {
            (Tone::Failed, format!("{} on {}", counted(*count, "failure"), counted(clusters, "cluster")))
        }
        Some((Gravity::Decision, _)) => (Tone::Warning, "Nothing is failing, but something waits for you".into()),
        Some((Gravity::Degraded, _)) => (Tone::Warning, "Nothing is blocked, but not all is as it should be".into()),
        None if is_ready && view.survey.unlisted().next().is_none() => (Tone::Fine, "All is well".into()),
        None if is_ready => (Tone::Fine, "All that you may see is well".into()),
        Some((Gravity::Wait, _)) | None => (Tone::Busy, "Nothing has failed, but not all is deployed".into()),
    };
    let past = match count(Gravity::Failure) {
        0 => "No failure was known when contact was lost".into(),
        count => format!("{} when contact was lost", counted(count, "failure")),
    };
    let (tone, words) = if view.scene.is_stale() { (Tone::Idle, &past) } else { (tone, &words) };
    let (ready, desired) =
        overview.sources.iter().fold((0, 0), |sum, it| (sum.0 + it.subject.counts.0, sum.1 + it.subject.counts.1));
    let sources = overview.sources.iter().map(|it| &it.subject);
    let clusters = overview.clusters.iter().map(|it| &it.subject);
    let paused = sources.clone().chain(clusters.clone()).filter(|it| it.is_paused).count();
    html! {
        section #verdict .verdict.(tone) {
            (icon(tone))
            div {
                h1 data-when-cut=(past) aria-live="polite" { (words) }
                p.muted {
                    "Ready: "
                    a href=(Screen::Sources) {
                        (sources.filter(|it| it.is_ready()).count()) " of " (counted(overview.sources.len(), "source"))
                    }
                    ", " (ready) " of " (counted(desired, "deployment"))
                    @if !overview.clusters.is_empty() {
                        ", " a href=(Screen::Clusters) {
                            (clusters.filter(|it| it.is_ready()).count()) " of "
                            (counted(overview.clusters.len(), "cluster"))
                        }
                    }
                    "." @if paused > 0 { " Paused: " (paused) "." }
                }
            }
        }
    }
}

/// The worst few, for the top of another screen.
pub fn in_brief(view: View, findings: &[Finding]) -> Markup {
    html! {
        @if !findings.is_empty() {
            section #causes aria-label="Causes" {
                @for finding in findings.iter().take(FINDINGS_IN_BRIEF) { (card(view, finding)) }
                @if findings.len() > FINDINGS_IN_BRIEF {
                    p.muted {
                        (counted(findings.len() - FINDINGS_IN_BRIEF, "more cause")) " under " a href="/" { "Failures" }
                        "."
                    }
                }
            }
        }
    }
}

fn card(view: View, finding: &Finding) -> Markup {
    let Some(first) = finding.occurrences.first() else { return html! {} };
    html! {
        article.card.(finding.tone()) id={ "cause-" (finding.id) } {
            header {
                h3 { (icon(finding.tone())) (first.cause.reason) }
                (summary(finding, first))
                @if first.cause.is_held_deletion() && first.kind != Kind::Cluster {
                    (view.button(Verb::ApproveDeletions, (first.kind, &first.key), None))
                }
                @if let Some(commit) = &first.promotes {
                    (view.button(Verb::Approve, (first.kind, &first.key), Some(commit)))
                }
            }
            p.what { (prose(&presentable(&first.cause.message))) }
            p.where { (place(first)) (named_clusters(view, finding, first)) (others(view, finding)) }
            (way_out(first))
        }
    }
}

/// The same cause in other words, or in another place.
fn others(view: View, finding: &Finding) -> Markup {
    let more = finding.occurrences.len().saturating_sub(1);
    html! { @if more > 0 { (to_all_places(view, finding, &format!("{more} more like it"))) } }
}

/// A wait that only one cluster's or deployment's screen tells of has no page.
fn to_all_places(view: View, finding: &Finding, words: &str) -> Markup {
    let has_page = view.overview.findings.iter().any(|it| it.id == finding.id);
    html! { @if has_page { a href=(Screen::Cause(finding.id)) { (words) } } @else { span { (words) } } }
}

fn summary(finding: &Finding, first: &Occurrence) -> Markup {
    let class = match first.cause.class {
        Some(_) if first.cause.tolerated => Some("tolerated"),
        Some(Class::Terminal) => Some("terminal"),
        Some(Class::Retryable) => Some("retrying"),
        None => None,
    };
    html! {
        p.muted.dotted {
            @if let Some(class) = class { span { (class) } " " }
            @if !finding.clusters.is_empty() { span { "on " (counted(finding.clusters.len(), "cluster")) } " " }
            @if let Some(since) = finding.since { span { "for " (lasted(since)) } }
        }
    }
}

fn way_out(Occurrence { cause, .. }: &Occurrence) -> Markup {
    html! {
        @if cause.fix.is_some() || !cause.waits_for.is_empty() {
            dl.way-out {
                @if !cause.waits_for.is_empty() { (fact("Waits for", html! { (cause.waits_for.join(" → ")) })) }
                @if let Some(retries) = &cause.retries { (fact("Retries", html! { (retries) })) }
                @if let Some(fix) = cause.fix { (fact("Fix", prose(fix))) }
            }
        }
    }
}

fn place(occurrence: &Occurrence) -> Markup {
    let Occurrence { kind, key, cause, .. } = occurrence;
    let is_own = |name: &&String| *kind == Kind::Bundle && **name == *key.name;
    html! {
        @if !occurrence.is_about_clusters() && *kind != Kind::Cluster {
            span { i { (kind_name(*kind)) } " " (link_to(*kind, key)) } " "
        }
        @if let Some(bundle) = cause.bundle.as_ref().filter(|it| !is_own(it)) {
            span { i { "Bundle" } " " (bundle) } " "
        }
        @if let Some(path) = &cause.path { span { i { "Path" } " " (presentable(path)) } " " }
        @if let Some(object) = &cause.object { span { i { "Object" } " " (presentable(object)) } " " }
    }
}

fn named_clusters(view: View, finding: &Finding, occurrence: &Occurrence) -> Markup {
    let clusters = &occurrence.cause.clusters;
    html! {
        @if !clusters.is_empty() {
            span {
                i { @if clusters.len() == 1 { "Cluster" } @else { "Clusters" } } " "
                @for (at, cluster) in clusters.iter().take(NAMED_CLUSTERS).enumerate() {
                    @if at > 0 { ", " } (cluster_link(view, occurrence, cluster))
                }
                @if clusters.len() > NAMED_CLUSTERS {
                    " and " (to_all_places(view, finding, &format!("{} more", clusters.len() - NAMED_CLUSTERS)))
                }
            }
        }
    }
}

/// To the deployment there, if there is one, or else to the cluster.
fn cluster_link(view: View, occurrence: &Occurrence, cluster: &str) -> Markup {
    let key = parse_key(cluster);
    let bundle = occurrence.cause.bundle.as_ref().filter(|_| view.survey.lists::<BundleDeployment>());
    let screen = match bundle.filter(|name| view.survey.deployment(&key, name).is_some()) {
        Some(bundle) => Some(Screen::Deployment { cluster: key.clone(), bundle: bundle.clone() }),
        None => view.survey.clusters.get(&key).map(|_| Screen::Cluster(key.clone())),
    };
    html! { @if let Some(screen) = screen { a href=(screen) title=(cluster) { (key.name) } } @else { (key.name) } }
}

/// Every place of one cause.
pub fn cause(view: View, id: u64) -> Content {
    let finding = view.overview.findings.iter().find(|finding| finding.id == id)?;
    let first = finding.occurrences.first()?;
    let places = Vec::from_iter(finding.occurrences.iter().flat_map(|it| {
        let nowhere = it.cause.clusters.is_empty().then_some(None);
        it.cause.clusters.iter().map(Some).chain(nowhere).map(move |cluster| (it, cluster))
    }));
    let page = Paged::new(&places, PLACES_PER_PAGE, view.address.query.page);
    let main = html! {
        header.heading {
            div {
                p.crumbs { a href="/" { "Failures" } } h1 {
                    (icon(finding.tone())) (first.cause.reason)
                } (summary(finding, first))
            }
        }
        (way_out(first))
        section #places {
            h2 { "Everywhere that it shows" }
            @for same in page.items.chunk_by(|(one, _), (other, _)| std::ptr::eq(*one, *other)) {
                @if let Some((occurrence, _)) = same.first() {
                    article.card {
                        p.what { (prose(&presentable(&occurrence.cause.message))) }
                        p.where {
                            (place(occurrence))
                            @for cluster in same.iter().filter_map(|(_, it)| *it) {
                                span { (cluster_link(view, occurrence, cluster)) } " "
                            }
                        }
                    }
                }
            }
        }
        (page.links(view.address, "places"))
    };
    Some((first.cause.reason.clone(), main))
}
