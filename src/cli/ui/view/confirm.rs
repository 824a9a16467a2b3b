//! The question before each verb.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::parts::{foreign, icon, kind_name, lacking_right, link_to, prose};
use super::{Content, View};
use crate::cli::inspect::subject::Kind;
use crate::cli::output::counted;
use crate::cli::ui::actions::{Losses, Proposal, Verb};
use crate::cli::ui::address::Screen;
use crate::cli::ui::model::Tone;
use crate::error_handling::{Result, presentable};
use crate::k8s::Key;
use crate::status::Whereabouts;

const MAX_OBJECTS: usize = 200;
const MAX_LINES: usize = 20;

pub fn screen(
    view: View,
    verb: Verb,
    (kind, key): (Kind, &Key),
    proposal: Option<&Result<(String, Proposal)>>,
) -> Content {
    let of = if matches!(verb, Verb::Approve | Verb::ApproveDeletions) { " on" } else { "" };
    let title = format!("{}{of} {}?", verb.label(), key.name);
    let back = html! { a.button href=(Screen::of(kind, key).unwrap_or(Screen::Failures)) { "Cancel" } };
    let main = html! {
        section.question {
            p.crumbs { (kind_name(kind)) " " (link_to(kind, key)) " in " (key.namespace) }
            h1 { (title) }
            @match proposal {
                Some(Ok((id, Proposal { effect, losses, .. }))) => {
                    p { (foreign(effect)) }
                    (what_goes(verb, losses))
                    form.buttons method="post" action=(view.address) {
                        input type="hidden" name="confirmation" value=(id);
                        @if view.may_patch(kind, key) {
                            button.button.primary.danger[deletes(losses)] { (verb.label()) }
                        } @else {
                            button.button disabled { (verb.label()) " " small { (lacking_right(kind)) } }
                        }
                        (back)
                    }
                },
                Some(Err(failure)) => {
                    p.notice.failed {
                        (icon(Tone::Failed)) span {
                            b { "That cannot be done now: " } (prose(&failure.to_string())) "."
                        }
                    }
                    div.buttons { (back) }
                },
                None => {},
            }
        }
    };
    Some((title, main))
}

fn deletes(losses: &Losses) -> bool {
    !losses.certain.is_empty() || !losses.possible.is_empty() || !losses.reasons.is_empty()
}

fn what_goes(verb: Verb, losses: &Losses) -> Markup {
    let surely = if losses.is_cut_short { "It deletes more than" } else { "It deletes" };
    let saved = "Those that are marked to be kept, or that another bundle wants, stay.";
    html! {
        (objects(Tone::Failed, surely, "", &losses.certain))
        (objects(Tone::Warning, "It may delete", saved, &losses.possible))
        (objects(Tone::Busy, "It deletes and runs again, if finished,", "", &losses.reruns))
        (lines("Why they are held", &losses.reasons))
        (lines("Bear in mind", &losses.doubts))
        // No status lists a bundle's hooks.
        @let may_run_hooks = !matches!(verb, Verb::Pause | Verb::ApproveDeletions);
        @if !deletes(losses) && losses.reruns.is_empty() && losses.doubts.is_empty() {
            p.notice {
                (icon(Tone::Fine)) span {
                    "It deletes nothing" @if may_run_hooks { " but the objects of hooks, to make them anew" } "."
                }
            }
        } @else if may_run_hooks {
            p.muted.legend { "The objects of any hooks that run again are deleted and made anew too." }
        }
    }
}

fn objects(tone: Tone, title: &str, note: &str, objects: &BTreeMap<String, BTreeSet<String>>) -> Markup {
    let place = |clusters: &BTreeSet<String>| {
        let (cluster_count, clusters) = (clusters.len(), clusters.iter().map(String::as_str).collect());
        Whereabouts { path: None, bundle: None, object: None, clusters, cluster_count }.to_string()
    };
    html! {
        @if !objects.is_empty() {
            h2 { (title) " " (counted(objects.len(), "object")) }
            ul.panel.lines {
                @for (object, clusters) in objects.iter().take(MAX_OBJECTS) {
                    li { (icon(tone)) span { b { (foreign(object)) } " " span.muted { "on " (place(clusters)) } } }
                }
                @if objects.len() > MAX_OBJECTS { li { "And " (objects.len() - MAX_OBJECTS) " more." } }
            }
            @if !note.is_empty() { p.muted.legend { (note) } }
        }
    }
}

fn lines(title: &str, lines: &BTreeSet<String>) -> Markup {
    html! {
        @if !lines.is_empty() {
            h2 { (title) }
            ul.panel.lines {
                @for line in lines.iter().take(MAX_LINES) {
                    li { (icon(Tone::Warning)) span { (prose(&presentable(line))) } }
                }
                @if lines.len() > MAX_LINES { li { "And " (lines.len() - MAX_LINES) " more." } }
            }
        }
    }
}
