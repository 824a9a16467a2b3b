//! The pieces that several screens use.

use maud::{Markup, html};

use super::View;
use crate::api::deletion::Annotation;
use crate::api::{GitRepo, Rollback, Time, WaitReason};
use crate::cli::inspect::causes::age;
use crate::cli::inspect::rollback;
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::ui::actions::Verb;
use crate::cli::ui::address::{Address, Query, Screen};
use crate::cli::ui::lookups::{Answer, Lookup};
use crate::cli::ui::model::{Mark, Tone};
use crate::error_handling::{presentable, short};
use crate::k8s::{Key, Meta};

pub fn icon(tone: Tone) -> Markup {
    html! { svg.icon.(tone) aria-hidden="true" { use href={ "#" (tone) } {} } }
}

pub fn badge(mark: &Mark) -> Markup {
    html! { span.badge.(mark.tone) { (icon(mark.tone)) (mark.word) } }
}

/// Our messages put commands and fields between backticks.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (at, part) in text.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } }
        } @else { (text) }
    }
}

/// Text that somebody else wrote, on one line that cannot reorder its neighbours.
pub fn foreign(text: &str) -> Markup {
    html! { bdi { (presentable(text)) } }
}

/// In one unit, so that the page does not tick.
pub fn span_of(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

pub fn lasted(since: Time) -> Markup {
    html! { time datetime=(since) title=(since) { (span_of(age(since).as_secs())) } }
}

pub fn ago(since: Time) -> Markup {
    html! { span.nowrap { (lasted(since)) " ago" } }
}

pub fn version(name: &str) -> Markup {
    html! { code.version title=(name) { (short(name)) } }
}

pub fn progress((ready, desired): (usize, usize)) -> Markup {
    html! {
        span.progress {
            progress value=(ready) max=(desired.max(1)) aria-hidden="true" {}
            span { (ready) "/" (desired) }
        }
    }
}

pub fn paused_tag(subject: &Subject) -> Markup {
    let is_told = subject.report.wait_reason() == Some(WaitReason::Paused);
    html! { @if subject.is_paused && !is_told { " " span.tag { "paused" } } }
}

/// `namespace/name`, as a failure has it.
pub fn parse_key(text: &str) -> Key {
    text.split_once('/').map_or(Key::new("", text), |(namespace, name)| Key::new(namespace, name))
}

pub fn link_to(kind: Kind, key: &Key) -> Markup {
    html! {
        @match Screen::of(kind, key) {
            Some(screen) => a href=(screen) title={ (kind) " " (key) } { (key.name) },
            None => (key),
        }
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::GitRepo => "GitRepo",
        Kind::HelmOp => "HelmOp",
        Kind::Bundle => "Bundle",
        Kind::Cluster => "Cluster",
        Kind::Notifier => "Notifier",
    }
}

pub fn fact(name: &str, value: Markup) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub fn nothing(words: &str) -> Markup {
    html! { p.nothing { (prose(words)) } }
}

pub fn warnings(warnings: &[String]) -> Markup {
    html! {
        @if !warnings.is_empty() {
            section #warnings {
                h2 { "Warnings" }
                ul.panel.lines {
                    @for warning in warnings { li { (icon(Tone::Warning)) span { (prose(&presentable(warning))) } } }
                }
            }
        }
    }
}

impl View<'_> {
    /// If the API server has not said, it is left to refuse the order itself.
    pub(super) fn may_patch(self, kind: Kind, key: &Key) -> bool {
        !matches!(self.scene.look_up(Lookup::MayPatch(kind, key.clone())), Some(Answer::Right(false)))
    }

    /// Leads to the question. It changes nothing by itself.
    pub(super) fn button(self, verb: Verb, (kind, key): (Kind, &Key), commit: Option<&str>) -> Markup {
        let query = Query { commit: commit.map(Into::into), ..Query::default() };
        let to: Address = Screen::Confirm(verb, kind, key.clone()).with(query);
        html! {
            @if self.may_patch(kind, key) {
                a.button href=(to) data-confirm { (verb.label()) "…" }
            } @else {
                button.button type="button" aria-disabled="true" { (verb.label()) " " small { (lacking_right(kind)) } }
            }
        }
    }

    /// The verbs that would do something to it now.
    pub(super) fn buttons(self, subject: &Subject) -> Markup {
        let repo = self.survey.git_repo(subject);
        let has_order = repo.as_ref().is_some_and(|repo| repo.annotation(Rollback::KEY).is_some());
        let can_go_back = |repo: &GitRepo| rollback::target(&repo.status, None).is_ok();
        let verbs = [
            (Verb::Sync, true),
            (Verb::Pause, !subject.is_paused),
            (Verb::Resume, subject.is_paused || has_order),
            (Verb::Rollback, repo.is_some_and(|repo| can_go_back(&repo))),
        ];
        html! {
            div.buttons {
                @for (verb, _) in verbs.into_iter().filter(|(_, applies)| *applies) {
                    (self.button(verb, (subject.kind, &subject.key), None))
                }
            }
        }
    }
}

pub fn lacking_right(kind: Kind) -> String {
    format!("needs the right to patch {kind}s")
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("run `a <b>` now", "run <code>a &lt;b&gt;</code> now")]
    #[case("a lone ` <i>", "a lone ` &lt;i&gt;")]
    fn only_our_own_markup_is_markup(#[case] text: &str, #[case] html: &str) {
        assert_eq!(super::prose(text).0, html);
    }
}
