//! The list of GitRepos, HelmOps, and Bundles that have neither.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::paging::{Found, Paged, is_found, toolbar};
use super::parts::{ago, badge, foreign, kind_name, link_to, nothing, paused_tag, progress, version};
use super::{Content, View, failures};
use crate::cli::inspect::subject::Subject;
use crate::cli::ui::model::SourceRow;

const ROWS_PER_PAGE: usize = 50;
const LATEST: usize = 8;

pub fn screen(view: View) -> Content {
    let (all, query) = (&view.overview.sources, &view.address.query);
    if all.is_empty() {
        return Some(failures::nothing_deployed(view));
    }
    let found = Vec::from_iter(all.iter().filter(|SourceRow { subject, entry, origin, mark }| {
        let own =
            [&*subject.key.name, &subject.key.namespace, kind_name(subject.kind), &subject.version, origin, &mark.word];
        is_found(&query.search, own.into_iter().chain(entry.as_ref().map(|it| &*it.subject)).chain(reasons(subject)))
    }));
    let found = Found { rows: found, state: |row| (&row.subject, row.mark.tone) };
    let rows = found.shown(query.show);
    let page = Paged::new(&rows, ROWS_PER_PAGE, query.page);
    let main = html! {
        header.heading { h1 { "Sources" } }
        (toolbar(view.address, "Name, commit, subject or reason", &found))
        @if rows.is_empty() {
            (nothing("No source matches. Shorten the search, or choose All."))
        } @else { (table(page.items.iter().copied())) }
        (page.links(view.address, "sources"))
    };
    Some(("Sources".into(), main))
}

/// For the first screen, while it has nothing else to tell.
pub fn latest(view: View) -> Markup {
    let mut rows = Vec::from_iter(&view.overview.sources);
    rows.sort_by_key(|it| Reverse(it.entry.as_ref().map(|entry| entry.seen_at)));
    html! { section #latest { h2 { "Latest changes" } (table(rows.into_iter().take(LATEST))) } }
}

fn table<'a>(rows: impl Iterator<Item = &'a SourceRow>) -> Markup {
    html! {
        table #sources .panel.list {
            thead {
                tr { th { "Source" } th { "Verdict" } th { "Commit" } th { "Deployments ready" } th { "Fetched" } }
            }
            tbody { @for source in rows { (row(source)) } }
        }
    }
}

pub fn reasons(subject: &Subject) -> impl Iterator<Item = &str> + Clone {
    subject.report.failures.iter().map(|failure| <&str>::from(failure.reason))
}

fn row(SourceRow { subject, mark, entry, .. }: &SourceRow) -> Markup {
    html! {
        tr id={ (subject.kind) "/" (subject.key) } {
            th scope="row" {
                (link_to(subject.kind, &subject.key)) small { (kind_name(subject.kind)) " in " (subject.key.namespace) }
            }
            td {
                (badge(mark)) (paused_tag(subject))
                @if let Some(reason) = reasons(subject).next() { small { (reason) } }
            }
            td.wide {
                @if subject.version.is_empty() { span.muted { "no commit" } } @else { (version(&subject.version)) }
                @if let Some(entry) = entry { " " (foreign(&entry.subject)) }
            }
            td { (progress(subject.counts)) }
            td.muted { @if let Some(entry) = entry { (ago(entry.seen_at)) } }
        }
    }
}
