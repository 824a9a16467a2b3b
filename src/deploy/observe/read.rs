//! Answers what a plan asks.

use super::observer::Observer;
use super::outages::pinned_on;
use super::{assertions, events, objects, occupants, records, rendering, trials};
use crate::deploy::model::object::ObjectId;
use crate::deploy::plan::facts::{Fact, Facts};
use crate::deploy::plan::step::{Freshness, Read};
use crate::error_handling::Result;

pub async fn read(observer: &Observer<'_>, facts: &Facts, read: Read) -> Fact {
    let (sources, memory, latest) = (observer.sources, &facts.memory, facts.start.latest.as_deref());
    match read {
        Read::Object(item, freshness) => {
            object(observer, objects::object(observer, memory, &item, freshness).await, item.id).await
        }
        Read::Leftover(item, freshness) => {
            object(observer, objects::leftover(observer, memory, &item, freshness).await, item.id).await
        }
        Read::Pods(id) => Fact::Pods(id.clone(), objects::pods(observer, &id).await),
        Read::Warnings(namespace) => {
            Fact::Warnings(namespace.clone(), Box::pin(events::warnings(observer, &namespace)).await)
        }
        Read::BindsLate(class) => Fact::BindsLate(class.clone(), objects::binds_late(observer, &class).await),
        Read::Occupants(id) => Fact::Occupants(
            id.clone(),
            Box::pin(occupants::occupants(observer.own_api(), &sources.discovery, &id)).await,
        ),
        Read::Namespace => Fact::Namespace(objects::namespace(observer, &observer.owner.release.namespace).await),
        Read::Peers => Fact::Peers(sources.siblings.peers_of(&observer.deployment, &sources.upstream)),
        Read::History(key) => Fact::History(key.clone(), records::history(observer, &key).await),
        Read::Release(key, revision) => {
            Fact::Release(key.clone(), revision, records::load(observer, &key, revision).await)
        }
        Read::Results(key) => Fact::Results(key.clone(), records::read_results(&observer.api, &key).await),
        Read::Rendering { revision, is_upgrade, crds } => {
            let inputs = facts.start.inputs.as_deref().unwrap_or_default();
            Fact::Rendering(crds, Box::pin(rendering::rendering(observer, inputs, revision, is_upgrade, crds)).await)
        }
        Read::Recorded(revision) => Fact::Recorded(revision, Box::pin(records::recorded(observer, revision)).await),
        Read::Comparison(placement) => {
            let compared = Box::pin(trials::compare(observer, latest, &placement)).await;
            let compared = pinned_on(observer, &placement.item.id, compared).await;
            Fact::Comparison(Box::new(placement.item), compared)
        }
        Read::Trial(trial, placement, source) => {
            let result = Box::pin(trials::trial(observer, &facts.start, trial, &placement, source)).await;
            Fact::Trial(trial, placement.item.id, result)
        }
        Read::Assertions => {
            let objects = latest.map_or(&[][..], |latest| &latest.items.objects);
            Fact::Assertions(Box::pin(assertions::check_all(observer, objects)).await)
        }
    }
}

async fn object(observer: &Observer<'_>, seen: Result<objects::Seen>, id: ObjectId) -> Fact {
    let seen = pinned_on(observer, &id, seen).await;
    let freshness = seen.as_ref().map_or(Freshness::Live, |(_, freshness)| *freshness);
    Fact::Object(id, freshness, seen.map(|(live, _)| live))
}
