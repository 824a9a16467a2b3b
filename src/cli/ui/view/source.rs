//! One GitRepo, HelmOp or Bundle.

use maud::{Markup, html};

use super::parts::{badge, fact, foreign, kind_name, link_to, paused_tag, progress, version, warnings};
use super::{Content, View, failures, history, matrix};
use crate::api::keys::annotation;
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::ui::address::Screen;
use crate::cli::ui::model::{Findings, SourceRow};
use crate::k8s::Meta;

pub fn screen(view: View, subject: Subject) -> Content {
    let row = SourceRow::of(view.survey, subject);
    let subject = &row.subject;
    let bundle = view.survey.bundles.get(&subject.key).filter(|_| subject.kind == Kind::Bundle);
    let owner = bundle.as_ref().and_then(|bundle| view.survey.owner_of(bundle));
    // A source's are in the overview, since walking all its deployments is too slow for a request.
    let of_bundle = owner.is_some().then(|| Findings::of_source(view.survey, subject).worst_first());
    let findings = of_bundle.as_ref().or(view.overview.by_source.get(&(subject.kind, subject.key.clone())));
    let main = html! {
        header.heading {
            div {
                p.crumbs {
                    a href=(Screen::Sources) { "Sources" } " / "
                    @if let Some(owner) = &owner { (link_to(owner.kind, &owner.key)) " / " }
                    (kind_name(subject.kind)) " in " (subject.key.namespace)
                }
                h1 { (subject.key.name) " " (badge(&row.mark)) (paused_tag(subject)) }
            }
            (view.buttons(subject))
        }
        dl.facts {
            (facts(view, &row))
            @if let Some(path) = bundle.as_ref().and_then(|it| it.annotation(annotation::PATH)) {
                (fact("Path", foreign(path)))
            }
        }
        (failures::in_brief(view, findings.map_or(&[], Vec::as_slice)))
        (matrix::section(view, subject, &owner.as_ref().unwrap_or(subject).version))
        div #after-matrix .columns tabindex="-1" {
            (history::timeline(view, subject))
            (history::promotion(view, subject))
        }
        (warnings(&subject.report.warnings))
    };
    Some((subject.key.name.to_string(), main))
}

fn facts(view: View, SourceRow { subject, entry, origin, .. }: &SourceRow) -> Markup {
    let repo = view.survey.git_repo(subject);
    let wanted = repo.as_ref().filter(|it| it.spec.follow.is_none()).and_then(|repo| {
        [("Revision", &repo.spec.revision), ("Branch", &repo.spec.branch)].into_iter().find(|(_, it)| !it.is_empty())
    });
    html! {
        @if !subject.version.is_empty() {
            (fact(if subject.kind == Kind::HelmOp { "Version" } else { "Commit" }, html! {
                (version(&subject.version)) @if let Some(entry) = entry { " " (foreign(&entry.subject)) }
            }))
        }
        @if !subject.rolled_back_from.is_empty() { (fact("Rolled back from", version(&subject.rolled_back_from))) }
        (fact("Deployments ready", progress(subject.counts)))
        @if !origin.is_empty() { (fact("From", foreign(origin))) }
        @if let Some((name, value)) = wanted { (fact(name, foreign(value))) }
    }
}
