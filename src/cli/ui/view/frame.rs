//! What is around every screen: the document, the navigation, and the word on whether it is up to date.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::parts::{ago, icon, prose};
use super::{Page, Scene};
use crate::cli::inspect::subject::Kind;
use crate::cli::ui::address::Screen;
use crate::cli::ui::model::{Gravity, Tone};
use crate::error_handling::Result;

fn head(title: &str) -> Markup {
    html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width, initial-scale=1";
        meta name="color-scheme" content="light dark";
        title { (title) }
        link rel="icon" href="/assets/icon.svg";
        link rel="stylesheet" href="/assets/page.css";
    }
}

/// `result` is that of the order which led here.
pub fn document(page: &Page, result: Option<&Result<String>>) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head { (head(&page.title)) script src="/assets/page.js" defer {} }
            body {
                (PreEscaped(include_str!("../assets/shapes.svg")))
                a.skip href="#main" { "Skip to the content" }
                div #frame { (page.frame) }
                div #notices {
                    noscript { p.notice { "Without scripts this page does not update by itself. Reload it." } }
                    @match result {
                        Some(Ok(words)) => p.notice role="status" { (icon(Tone::Fine)) span { (prose(words)) "." } },
                        Some(Err(failure)) => p.notice.failed role="alert" {
                            (icon(Tone::Failed))
                            span { b { "That was not confirmed: " } (prose(&failure.to_string())) "." }
                        },
                        None => {},
                    }
                }
                main #main tabindex="-1" { (page.main) }
            }
        }
    };
    document.0
}

/// A page that tells nothing of the fleet.
pub fn bare(title: &str, words: &str) -> String {
    let body = html! { main { section.blank { h1 { (title) } p { (prose(words)) } p { a href="/" { "Failures" } } } } };
    html! { (DOCTYPE) html lang="en" { head { (head(title)) } body { (body) } } }.0
}

fn failure_count(scene: &Scene) -> usize {
    let snapshot = scene.picture.snapshot.as_ref();
    snapshot.and_then(|it| it.overview.counts().get(&Gravity::Failure).copied()).unwrap_or_default()
}

/// A tab that is not in front still tells how things stand.
pub fn title(scene: &Scene, own: &str) -> String {
    match failure_count(scene) {
        _ if scene.is_stale() && scene.picture.snapshot.is_some() => format!("Stale · {own} · Plimsoll"),
        0 => format!("{own} · Plimsoll"),
        count => format!("({count}) {own} · Plimsoll"),
    }
}

pub fn frame(scene: &Scene) -> Markup {
    let (snapshot, failures) = (scene.picture.snapshot.as_ref(), failure_count(scene));
    let section = match &scene.address.screen {
        Screen::Failures | Screen::Cause(_) => Screen::Failures,
        Screen::Clusters | Screen::Cluster(_) | Screen::Confirm(_, Kind::Cluster, _) => Screen::Clusters,
        Screen::Sources | Screen::Source(..) | Screen::Deployment { .. } | Screen::Confirm(..) => Screen::Sources,
    };
    let tab = |screen: Screen, label: Markup| {
        html! {
            a href=(screen) aria-current=[(screen == section).then_some("page")] { (label) }
        }
    };
    let unlisted = Vec::from_iter(snapshot.iter().flat_map(|it| it.survey.unlisted()));
    html! {
        header #bar {
            a.brand href="/" { svg aria-hidden="true" { use href="#mark" {} } span { "Plimsoll" } }
            nav aria-label="Screens" {
                (tab(Screen::Failures, html! { "Failures" @if failures > 0 { " " span.count { (failures) } } }))
                (tab(Screen::Sources, html! { "Sources" }))
                (tab(Screen::Clusters, html! { "Clusters" }))
            }
            span.server {
                (scene.server)
                @if let Some(snapshot) = snapshot { " · " (snapshot.survey.namespace().unwrap_or("all namespaces")) }
            }
            @if scene.picture.live().is_ok() { span.live { "Live" } }
        }
        @if let (Some(trouble), Some(_)) = (&scene.picture.trouble, snapshot) {
            p #stale .banner role="alert" {
                (icon(Tone::Warning))
                span {
                    b { "This page is stale. " } "It shows how things stood "
                    span aria-live="off" { (ago(trouble.since)) } ": "
                    (prose(&trouble.failure.to_string())) "."
                }
            }
        }
        @if !unlisted.is_empty() {
            p #unlisted .aside { "You may not list " (unlisted.join(", ")) ", so some detail is missing." }
        }
    }
}
