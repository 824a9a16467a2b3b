//! What no watch tells, and is asked for the page in view: the user's rights, and events.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::Event;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;

use crate::api::Reason;
use crate::cli::inspect::subject::Kind;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, call, segment};

/// The page waits no longer than this, and goes without the answer.
const DEADLINE: Duration = Duration::from_millis(1500);
const FRESH_FOR: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_EVENTS: u32 = 500;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lookup {
    /// Every verb is a patch of its object.
    MayPatch(Kind, Key),
    Events {
        namespace: String,
        uid: String,
    },
}

#[derive(Clone)]
pub(super) enum Answer {
    Right(bool),
    Events(Vec<Event>),
    Failed(Failure),
}

#[derive(Default)]
pub(super) struct Lookups(Mutex<HashMap<Lookup, (Instant, Answer)>>);

impl Lookups {
    /// The last answer, and whether it is time for another.
    pub fn known(&self, lookup: &Lookup) -> (Option<Answer>, bool) {
        self.0.lock().get(lookup).map_or((None, true), |(at, answer)| (Some(answer.clone()), at.elapsed() > FRESH_FOR))
    }

    pub async fn make(&self, client: &Client, lookups: impl IntoIterator<Item = Lookup>) {
        let make = async |lookup: Lookup| {
            let late = |_| Err(Failure::new(Reason::TimedOut, "the API server is slow to answer"));
            let answer = tokio::time::timeout(DEADLINE, ask(client, &lookup)).await.unwrap_or_else(late);
            (lookup, (Instant::now(), answer.unwrap_or_else(Answer::Failed)))
        };
        let answers = futures::future::join_all(lookups.into_iter().map(make)).await;
        let mut known = self.0.lock();
        known.retain(|_, (at, _)| at.elapsed() < KEPT_FOR);
        known.extend(answers);
    }
}

async fn ask(client: &Client, lookup: &Lookup) -> Result<Answer> {
    match lookup {
        Lookup::MayPatch(kind, key) => {
            let attributes = ResourceAttributes {
                group: Some("fleet.cattle.io".into()),
                resource: Some(format!("{kind}s")),
                namespace: Some(key.namespace.to_string()),
                name: Some(key.name.to_string()),
                verb: Some("patch".into()),
                ..ResourceAttributes::default()
            };
            let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
            let (reviews, review) = (Api::all(client.clone()), SelfSubjectAccessReview { spec, ..Default::default() });
            let review = call("ask for your rights", reviews.create(&PostParams::default(), &review)).await?;
            Ok(Answer::Right(review.status.is_some_and(|status| status.allowed)))
        }
        Lookup::Events { namespace, uid } => {
            let params = ListParams::default().fields(&format!("involvedObject.uid={uid}")).limit(MAX_EVENTS);
            let events = Api::<Event>::namespaced(client.clone(), &segment(namespace));
            Ok(Answer::Events(call(format!("list events in {namespace}"), events.list(&params)).await?.items))
        }
    }
}
