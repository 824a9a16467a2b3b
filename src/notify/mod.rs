//! Tells forges, chat channels and webhooks what has happened to a source. Only `post` does I/O.
//!
//! Nothing here judges a deployment: [`plan`] compares a source's history and incidents with what a receiver has been
//! told, and the rest puts the difference in each service's form.

mod answer;
mod chat;
mod cloud_event;
mod commit_status;
pub mod forge;
pub mod plan;
pub mod post;
pub mod receiver;
mod text;

#[cfg(test)]
mod tests;

use crate::api::Chronicle;
use crate::api::deletion::SourceRef;

/// A GitRepo or HelmOp.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub of: SourceRef<'a>,
    pub chronicle: &'a Chronicle,
    /// A GitRepo's URL, without its login.
    pub repo: &'a str,
    /// Empty unless it follows a branch by name.
    pub branch: &'a str,
}

impl Source<'_> {
    /// `gitrepo/shop`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.of.kind, self.of.name)
    }
}
