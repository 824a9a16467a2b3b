//! One bundle on one cluster.

use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use maud::{Markup, html};

use super::paging::Paged;
use super::parts::{ago, badge, fact, foreign, icon, link_to, nothing, prose, version, warnings};
use super::{Content, View, failures, matrix};
use crate::api::{BundleDeployment, Step, Time};
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::ui::address::Screen;
use crate::cli::ui::lookups::{Answer, Lookup};
use crate::cli::ui::model::{Cell, Findings, Mark, Tone, deployment as model};
use crate::controllers::context::bundle_of;
use crate::deploy::model::object::ObjectId;
use crate::error_handling::presentable;
use crate::k8s::{Key, Meta};
use crate::status::{Standing, may_quote_secrets};

const OBJECTS_PER_PAGE: usize = 50;
const MAX_STEPS: usize = 50;
const MAX_ASSERTIONS: usize = 50;
const MAX_EVENTS: usize = 20;

pub fn screen(view: View, cluster: &Key, name: &str) -> Content {
    let (survey, deployment) = (view.survey, view.survey.deployment(cluster, name)?);
    let (standing, cell) = (survey.standing(&deployment), Cell::of(survey, &deployment));
    let may_quote = may_quote_secrets(&deployment, survey.cluster_of(&deployment).as_deref());
    let bundle = bundle_of(&deployment).and_then(|key| survey.bundles.get(&key));
    let own = bundle.as_ref().map(|bundle| survey.subject_of(bundle));
    let source = bundle.as_ref().and_then(|bundle| survey.owner_of(bundle)).or(own.clone());
    let mut findings = Findings::default();
    findings.add_deployment(survey, &deployment);
    let newest = source.as_ref().map(|it| &it.version).filter(|it| !it.is_empty() && Some(*it) != cell.runs.as_ref());
    let main = html! {
        header.heading {
            div {
                p.crumbs {
                    a href=(Screen::Sources) { "Sources" }
                    @for it in source.iter().filter(|it| it.kind != Kind::Bundle).chain(&own) {
                        " / " (link_to(it.kind, &it.key))
                    }
                }
                h1 { (name) span.muted { " on " } (link_to(Kind::Cluster, cluster)) " " (badge(&cell.mark)) }
            }
        }
        dl.facts {
            (fact("Runs", html! { code.version { (matrix::runs(&cell)) } }))
            @if let Some(newest) = newest { (fact("Newest", version(newest))) }
            @if !deployment.status.release.is_empty() { (fact("Release", foreign(&deployment.status.release))) }
            @if let Some(own) = &own { (fact("The bundle, on all its clusters", view.buttons(own))) }
        }
        (failures::in_brief(view, &findings.worst_first()))
        div #details .columns.narrow-first {
            (steps(&deployment, &standing, may_quote))
            div {
                (objects(view, &deployment, &standing, may_quote)) (drift(&deployment))
                (assertions(&deployment, &standing))
            }
        }
        (events(view, &deployment, source.as_ref(), may_quote))
        @if !may_quote { (warnings(&deployment.status.report.warnings)) }
    };
    Some((format!("{name} on {}", cluster.name), main))
}

fn steps(deployment: &BundleDeployment, standing: &Standing, may_quote: bool) -> Markup {
    let (steps, report) = (&deployment.status.steps, &deployment.status.report);
    let is_overshadowed = standing.failures.iter().any(|failure| failure.place.bundle.is_none());
    let step = |step: &Step| {
        let mark = Mark::of_step(step.outcome);
        html! {
            li.(step.outcome.to_string().to_lowercase()) data-key=(step.name) {
                (icon(mark.tone))
                div {
                    p {
                        b { (foreign(&step.name)) } " " span.outcome.(mark.tone) {
                            (mark.word) @if let Some(reason) = step.reason { ": " (reason) }
                        }
                    }
                    @if !step.message.is_empty() && !may_quote { p.muted { (prose(&presentable(&step.message))) } }
                }
            }
        }
    };
    html! {
        section #steps {
            h2 { "Steps" }
            @if steps.is_empty() { (nothing("None has been reported. Fleet's agent reports no steps.")) } @else {
                @if is_overshadowed || report.observed_generation != deployment.generation() {
                    p.muted.legend { "These are the last that were reported, and may be out of date." }
                }
                ol.panel.timeline { @for it in steps.iter().take(MAX_STEPS) { (step(it)) } }
                (more(steps.len(), MAX_STEPS))
            }
        }
    }
}

fn more(count: usize, shown: usize) -> Markup {
    html! { @if count > shown { p.muted.legend { "And " (count - shown) " more." } } }
}

fn objects(view: View, deployment: &BundleDeployment, standing: &Standing, may_quote: bool) -> Markup {
    let rows = model::objects(deployment, standing, may_quote);
    let page = Paged::new(&rows, OBJECTS_PER_PAGE, view.address.query.page);
    html! {
        section #objects {
            h2 { "Objects" }
            @if rows.is_empty() { (nothing("None has been reported.")) } @else {
                table.panel.list {
                    tbody {
                        @for row in page.items {
                            tr data-key=(row.name) {
                                td { (badge(&row.mark)) }
                                td.wide {
                                    (foreign(&row.name)) @if !row.message.is_empty() {
                                        small { (prose(&presentable(&row.message))) }
                                    }
                                }
                            }
                        }
                    }
                }
            }
            @if deployment.status.incomplete_state {
                p.muted.legend { "The status was cut short, so not every object's state is known." }
            }
            (page.links(view.address, "objects"))
        }
    }
}

fn drift(deployment: &BundleDeployment) -> Markup {
    let drifted = &deployment.status.modified_status;
    html! {
        section #drift {
            h2 { "Drift" }
            @if drifted.is_empty() { (nothing("None has been reported.")) } @else {
                ul.panel.lines {
                    @for it in drifted {
                        @let id = ObjectId::new(&it.api_version, &it.kind, &it.namespace, &it.name);
                        li {
                            (icon(Tone::Warning))
                            div {
                                p { b { (foreign(&id.to_string())) } }
                                @for line in model::drift(it) { p { (line) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn assertions(deployment: &BundleDeployment, standing: &Standing) -> Markup {
    let all = &deployment.spec.options.assertions;
    let mut rows = Vec::from_iter(all.iter().map(|it| (model::assertion(deployment, standing, it), it)));
    rows.sort_by_key(|((mark, _), _)| mark.tone);
    html! {
        section #assertions {
            h2 { "Assertions" }
            @if rows.is_empty() { (nothing("It has none. They are listed under `assertions` in fleet.yaml.")) } @else {
                table.panel.list {
                    tbody {
                        @for ((mark, message), it) in rows.iter().take(MAX_ASSERTIONS) {
                            tr {
                                td { (badge(mark)) }
                                td.wide {
                                    b { (foreign(&it.name)) } " " code { (foreign(&it.expression)) }
                                    @if !message.is_empty() { small { (foreign(message)) } }
                                }
                            }
                        }
                    }
                }
                (more(rows.len(), MAX_ASSERTIONS))
            }
        }
    }
}

/// Its own, and its source's, where commits and prunes are told.
fn events(view: View, deployment: &BundleDeployment, source: Option<&Subject>, may_quote: bool) -> Markup {
    let own =
        Lookup::Events { namespace: deployment.namespace_str().into(), uid: deployment.uid().unwrap_or_default() };
    let above = source.map(|it| Lookup::Events { namespace: it.key.namespace.to_string(), uid: it.uid.clone() });
    let (mut events, mut problems) = (Vec::new(), Vec::new());
    for lookup in (!may_quote).then_some(own).into_iter().chain(above) {
        match view.scene.look_up(lookup) {
            Some(Answer::Events(found)) => events.extend(found),
            Some(Answer::Failed(failure)) => problems.push(format!("Some events are missing: {failure}")),
            Some(Answer::Right(_)) | None => problems.push("The events have not been read yet.".into()),
        }
    }
    problems.dedup();
    // A source's warnings are about any of its deployments.
    events.retain(|it| it.involved_object.uid == deployment.uid() || !is_warning(it));
    let time =
        |it: &Event| it.last_timestamp.as_ref().or(it.metadata.creation_timestamp.as_ref()).map(|it| Time::from(it.0));
    events.sort_by_key(|it| std::cmp::Reverse((time(it), it.revision())));
    html! {
        section #events {
            h2 { "Events" }
            @for problem in &problems { (nothing(problem)) }
            @if events.is_empty() && problems.is_empty() {
                (nothing("There are none. Kubernetes usually keeps them for an hour."))
            }
            @if !events.is_empty() {
                table.panel.list {
                    tbody {
                        @for it in events.iter().take(MAX_EVENTS) {
                            @let tone = if is_warning(it) { Tone::Warning } else { Tone::Idle };
                            tr data-key=[&it.metadata.uid] {
                                td { (badge(&Mark::new(tone, presentable(it.reason.as_deref().unwrap_or_default())))) }
                                td.wide { (prose(&presentable(it.message.as_deref().unwrap_or_default()))) }
                                td.muted { (it.involved_object.kind.as_deref().unwrap_or_default()) }
                                td.muted { @if let Some(time) = time(it) { (ago(time)) } }
                            }
                        }
                    }
                }
                (more(events.len(), MAX_EVENTS))
            }
        }
    }
}

fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}
