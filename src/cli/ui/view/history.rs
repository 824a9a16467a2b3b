//! A source's past, and the GitRepos before and after it.

use maud::{Markup, html};

use super::View;
use super::parts::{ago, badge, foreign, icon, link_to, nothing, prose, version};
use crate::api::{EntryResult, GitRepo, HistoryEntry, WaitingCommit};
use crate::cli::inspect::brief;
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::ui::actions::Verb;
use crate::cli::ui::model::{Mark, awaits_approval, chronicle_of, title_at_leader};
use crate::controllers::leader_of;
use crate::error_handling::presentable;
use crate::k8s::Key;

const MAX_FOLLOWERS: usize = 20;
const MAX_WAITING_COMMITS: usize = 3;

pub fn timeline(view: View, subject: &Subject) -> Markup {
    let history = chronicle_of(view.survey, subject).history;
    html! {
        @if subject.kind != Kind::Bundle {
            section #history {
                h2 { "History" }
                @if history.is_empty() { (nothing("Nothing has been fetched yet.")) } @else {
                    ol.panel.timeline { @for it in &history { (entry(view, subject, it)) } }
                }
            }
        }
    }
}

fn entry(view: View, subject: &Subject, entry: &HistoryEntry) -> Markup {
    let mark = Mark::of_entry(entry.result);
    let took = entry.ready_at.map(|ready| ready.timestamp().duration_since(entry.seen_at.timestamp()).unsigned_abs());
    let is_earlier = ![&subject.version, &subject.rolled_back_from].contains(&&entry.commit);
    let is_ready = entry.result == EntryResult::Ready;
    let can_go_back = subject.kind == Kind::GitRepo && is_ready && is_earlier;
    html! {
        li id={ "entry-" (entry.id) } {
            (icon(mark.tone))
            div {
                p { (version(entry.name())) " " (foreign(&entry.subject)) }
                p.muted.dotted {
                    span {
                        (mark.word) @if let Some(took) = took.filter(|it| is_ready && !it.is_zero()) {
                            " after " (brief(took))
                        }
                    } " "
                    span { (ago(entry.seen_at)) } " "
                    @for reason in &entry.reasons { span { (reason) } " " }
                    @if entry.rollback { span { "a rollback" } " " }
                    @if entry.withdrawn { span { "withdrawn" } }
                }
            }
            @if can_go_back && view.may_patch(subject.kind, &subject.key) {
                (view.button(Verb::Rollback, (subject.kind, &subject.key), Some(&entry.commit)))
            }
        }
    }
}

pub fn promotion(view: View, subject: &Subject) -> Markup {
    let Some(repo) = view.survey.git_repo(subject) else {
        return html! {};
    };
    let all = view.survey.git_repos.list();
    let followers = Vec::from_iter(all.iter().filter(|it| leader_of(it).as_ref() == Some(&subject.key)));
    html! {
        div {
            @if let Some(leader) = leader_of(&repo) {
                section #leader {
                    h2 { "It follows" }
                    div.panel.relative { (relative(view, &leader)) (waiting(view, &repo)) }
                }
            }
            section #followers {
                h2 { "Followed by" }
                @for follower in followers.iter().take(MAX_FOLLOWERS) {
                    div.panel.relative id={ "follower-" (Key::of(&***follower)) } {
                        (relative(view, &Key::of(&***follower))) (waiting(view, follower))
                    }
                }
                @if followers.len() > MAX_FOLLOWERS { p.muted { "And " (followers.len() - MAX_FOLLOWERS) " more." } }
                @if followers.is_empty() {
                    (nothing("No GitRepo in view. One that names it in `spec.follow` gets only its healthy commits."))
                }
            }
        }
    }
}

fn relative(view: View, key: &Key) -> Markup {
    html! {
        @match view.survey.get(Kind::GitRepo, key) {
            Some(it) => p {
                b { (link_to(it.kind, key)) } " " (badge(&Mark::of_subject(&it))) " " (version(&it.version))
            },
            None => p { b { (key) } " is not among the GitRepos that you may list." },
        }
    }
}

fn waiting(view: View, follower: &GitRepo) -> Markup {
    let Some(promotion) = &follower.status.promotion else { return html! {} };
    let commit = |it: &WaitingCommit| {
        html! {
            div.waiting id={ "waiting-" (Key::of(follower)) "-" (it.commit) } {
                p {
                    (version(&it.commit)) " " (foreign(&title_at_leader(view.survey, follower, &it.commit))) " "
                    span.muted { @if it.soaked { "has soaked" } @else { "soaks until " (it.until) } }
                }
                @if awaits_approval(follower, it) {
                    (view.button(Verb::Approve, (Kind::GitRepo, &Key::of(follower)), Some(&it.commit)))
                }
            }
        }
    };
    html! {
        @if !promotion.message.is_empty() { p.muted { (prose(&presentable(&promotion.message))) } }
        @for it in promotion.waiting.iter().take(MAX_WAITING_COMMITS) { (commit(it)) }
    }
}
