//! The screens, as HTML. Nothing here does I/O, and maud escapes every text that is put in.

mod clusters;
mod confirm;
mod deployment;
mod failures;
mod frame;
mod history;
mod matrix;
mod paging;
mod parts;
mod source;
mod sources;

use std::cell::RefCell;
use std::collections::HashSet;

use http::StatusCode;
use maud::{Markup, html};

pub use self::frame::{bare, document};
use super::actions::Proposal;
use super::address::{Address, Screen};
use super::feed::{Picture, Snapshot};
use super::lookups::{Answer, Lookup, Lookups};
use super::model::Overview;
use crate::api::Reason;
use crate::cli::inspect::survey::Survey;
use crate::error_handling::Result;

/// `frame` and `main` are the two parts that the stream renews.
pub struct Page {
    pub status: StatusCode,
    pub title: String,
    pub frame: Markup,
    pub main: Markup,
}

/// All that one rendering goes by.
pub struct Scene<'a> {
    server: &'a str,
    picture: &'a Picture,
    address: &'a Address,
    lookups: &'a Lookups,
    wanted: RefCell<HashSet<Lookup>>,
}

/// A scene that has a snapshot.
#[derive(Clone, Copy)]
struct View<'a> {
    scene: &'a Scene<'a>,
    survey: &'a Survey,
    overview: &'a Overview,
    address: &'a Address,
}

/// A title, and what is under it. `None` if the thing does not exist.
type Content = Option<(String, Markup)>;

impl<'a> Scene<'a> {
    pub fn new(server: &'a str, picture: &'a Picture, address: &'a Address, lookups: &'a Lookups) -> Self {
        Self { server, picture, address, lookups, wanted: RefCell::default() }
    }

    /// Also gives the lookups whose answers were missing or old.
    pub fn render(self, proposal: Option<&Result<(String, Proposal)>>) -> (Page, HashSet<Lookup>) {
        let (status, (title, main)) = match &self.picture.snapshot {
            None => self.without_snapshot(),
            Some(snapshot) => match self.content(snapshot, proposal) {
                Some(content) => (StatusCode::OK, content),
                None => (StatusCode::NOT_FOUND, self.missing()),
            },
        };
        (
            Page { status, title: frame::title(&self, &title), frame: frame::frame(&self), main },
            self.wanted.into_inner(),
        )
    }

    fn content(
        &self,
        Snapshot { survey, overview, .. }: &Snapshot,
        proposal: Option<&Result<(String, Proposal)>>,
    ) -> Content {
        let view = View { scene: self, survey, overview, address: self.address };
        match &self.address.screen {
            Screen::Failures => failures::screen(view),
            Screen::Cause(id) => failures::cause(view, *id),
            Screen::Sources => sources::screen(view),
            Screen::Source(kind, key) => source::screen(view, survey.get(*kind, key)?),
            Screen::Clusters => clusters::screen(view),
            Screen::Cluster(key) => clusters::one(view, &*survey.clusters.get(key)?),
            Screen::Deployment { cluster, bundle } => deployment::screen(view, cluster, bundle),
            Screen::Confirm(verb, kind, key) => confirm::screen(view, *verb, (*kind, key), proposal),
        }
    }

    fn without_snapshot(&self) -> (StatusCode, (String, Markup)) {
        let Some(trouble) = &self.picture.trouble else {
            let words = format!(
                "This page fills in by itself once {} has been read. A large fleet takes a while.",
                self.server
            );
            return (StatusCode::OK, blank("Reading the cluster", &words));
        };
        let words = format!("{}. This page keeps trying, and fills in by itself.", trouble.failure);
        match trouble.failure.reason {
            Reason::Forbidden => (StatusCode::FORBIDDEN, blank("You may not see this fleet", &words)),
            _ => (StatusCode::SERVICE_UNAVAILABLE, blank("The cluster cannot be read", &words)),
        }
    }

    fn missing(&self) -> (String, Markup) {
        match self.address.screen {
            Screen::Cause(_) => blank("This cause is no longer reported", "The first screen has what is left."),
            _ => blank("Not here", "It has been deleted, does not exist yet, or is not among what you may list."),
        }
    }

    fn is_stale(&self) -> bool {
        self.picture.trouble.is_some()
    }

    fn look_up(&self, lookup: Lookup) -> Option<Answer> {
        let (answer, is_due) = self.lookups.known(&lookup);
        self.wanted.borrow_mut().extend(is_due.then_some(lookup));
        answer
    }
}

fn blank(title: &str, words: &str) -> (String, Markup) {
    (title.into(), html! { section.blank { h1 { (title) } p { (parts::prose(words)) } } })
}
