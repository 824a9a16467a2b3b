//! The watches behind a survey, and those that the user has no right to.

use std::sync::Arc;

use kube::Client;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::api::Reason;
use crate::cli::connection::{Trial, watch};
use crate::error_handling::Result;
use crate::k8s::{Cache, Cached, Selection, Subscription};

#[derive(Default)]
pub(super) struct Watches {
    pub tasks: JoinSet<()>,
    pub changed: Arc<Notify>,
    subscriptions: Vec<Subscription>,
    allowed: Vec<Trial>,
    pub refused: Vec<Trial>,
}

impl Watches {
    /// One that is not needed stays empty if it may not be listed.
    pub async fn cache<K: Cached>(
        &mut self,
        client: &Client,
        selection: Selection,
        is_needed: bool,
    ) -> Result<Cache<K>> {
        let trial = Trial::of::<K>(&selection);
        let cache = match watch(client, selection.clone(), &mut self.tasks).await {
            Err(failure) if failure.reason == Reason::Forbidden && !is_needed => {
                self.refused.push(trial);
                return Ok(Cache::new(client.clone(), selection));
            }
            cache => cache?,
        };
        let changed = self.changed.clone();
        self.subscriptions.push(cache.on_change(move |_, _| changed.notify_one()));
        self.allowed.push(trial);
        Ok(cache)
    }

    /// An open watch outlasts the right to it, so the server is asked anew.
    pub async fn have_rights_changed(&self, client: &Client) -> Result<bool> {
        for (trials, was_allowed) in [(&self.allowed, true), (&self.refused, false)] {
            for trial in trials {
                let is_allowed = match trial.make(client).await {
                    Err(failure) if failure.reason == Reason::Forbidden => false,
                    answer => answer.map(|()| true)?,
                };
                if is_allowed != was_allowed {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
