//! Groups a source's failures into causes, and decides when each begins and when it is known to be over.
//!
//! A push voids every failure for a moment, so a cause does not end by being absent. It ends when its place is healthy.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::history::{distinct, is_about_access, next_id};
use super::verdict::Finding;
use super::{Knowledge, Outcome, Recovery, SourceFacts, Transition, describe, time_out};
use crate::api::{FailureEntry, Incident, Place, Reason};

const MAX_OPEN: usize = 20;
/// All that are open may end at once, before a receiver has been told.
const MAX_ENDED: usize = MAX_OPEN;
const MAX_NAMED_CLUSTERS: usize = 3;

pub(super) struct Evidence<'a> {
    pub source: &'a SourceFacts,
    pub outcome: &'a Outcome,
    pub findings: &'a [Finding],
    pub is_deployed: bool,
}

/// Gives a transition once the last cause has ended and the source has come to rest.
pub(super) fn advance(
    incidents: &mut Vec<Incident>,
    stalling: &[&FailureEntry],
    evidence: &Evidence,
    now: Timestamp,
) -> Option<Transition> {
    let version = &evidence.source.version;
    for incident in incidents.iter_mut().filter(|it| it.ended_at.is_none() && evidence.ends(it)) {
        (incident.ended_at, incident.ended_with) = (Some(now.into()), version.clone());
    }

    let is_open = |incident: &&Incident| incident.ended_at.is_none();
    let is_present = |incident: &Incident| stalling.iter().any(|it| is_its_cause(incident, it.reason, &it.place));
    let mut present: Vec<Incident> = incidents.iter().filter(is_open).filter(|it| is_present(it)).cloned().collect();
    for failure in stalling {
        if present.len() < MAX_OPEN && !present.iter().any(|incident| covers(incident, failure)) {
            let incident = begin(failure, next_id(incidents.last().map(|last| last.id), now), version, now);
            present.push(incident.clone());
            incidents.push(incident);
        }
    }
    for incident in incidents.iter_mut().filter(|it| it.ended_at.is_none()) {
        count_clusters(incident, stalling, evidence.source);
    }

    let open = incidents.iter().filter(is_open).count();
    let (mut surplus_open, mut surplus_ended) =
        (open.saturating_sub(MAX_OPEN), (incidents.len() - open).saturating_sub(MAX_ENDED));
    incidents.retain(|incident| {
        let surplus = if incident.ended_at.is_some() { &mut surplus_ended } else { &mut surplus_open };
        let goes = *surplus > 0 && present.iter().all(|it| it.id != incident.id);
        *surplus -= usize::from(goes);
        !goes
    });
    if open > 0 || !evidence.is_at_rest() || evidence.matches_no_cluster() {
        return None;
    }
    let recover = |incident: &mut Incident| {
        (incident.recovered_at, incident.ended_with) = (Some(now.into()), version.clone());
        incident.reason
    };
    let reasons = distinct(incidents.iter_mut().filter(|it| it.recovered_at.is_none()).map(recover));
    (!reasons.is_empty()).then(|| Transition::Recovered { version: version.clone(), reasons })
}

/// A server that is away is one cause, however many folders and bundles need it.
pub(crate) fn is_everywhere(reason: Reason) -> bool {
    describe(reason).recovery == Recovery::Outage || matches!(reason, Reason::AgentSilent | Reason::WatchFailing)
}

/// An object's name may differ from cluster to cluster, so within a bundle it does not count.
fn is_its_cause(incident: &Incident, reason: Reason, place: &Place) -> bool {
    let is_same_place = || {
        (&incident.bundle, &incident.path) == (&place.bundle, &place.path)
            && (place.bundle.is_some() || incident.object == place.object)
    };
    incident.reason == reason && (is_everywhere(reason) || is_same_place())
}

/// Thirty objects of a bundle that are refused alike are told of once.
fn covers(incident: &Incident, failure: &FailureEntry) -> bool {
    let is_same_bundle = incident.bundle.is_some() && incident.bundle == failure.place.bundle;
    is_its_cause(incident, failure.reason, &failure.place)
        || (incident.reason == failure.reason && (is_same_bundle || incident.message == failure.message))
}

fn begin(failure: &FailureEntry, id: i64, version: &str, now: Timestamp) -> Incident {
    let FailureEntry { condition, reason, class, message, place, .. } = failure.clone();
    Incident {
        bundle: place.bundle.filter(|_| !is_everywhere(reason)),
        path: place.path,
        object: place.object,
        began_with: version.into(),
        since: now.into(),
        id,
        condition,
        reason,
        class,
        message,
        ..Incident::default()
    }
}

fn count_clusters(incident: &mut Incident, stalling: &[&FailureEntry], source: &SourceFacts) {
    let places = || stalling.iter().filter(|failure| covers(incident, failure)).map(|failure| &failure.place);
    let named: BTreeSet<&String> = places().filter_map(|place| place.cluster.as_ref()).collect();
    let spread = places().filter_map(|place| source.bundles.spread.get(&(place.bundle.clone()?, incident.reason)));
    let count = spread.copied().fold(named.len(), usize::max);
    if count > incident.cluster_count {
        incident.clusters = named.into_iter().take(MAX_NAMED_CLUSTERS).cloned().collect();
        incident.cluster_count = count;
    }
}

impl Evidence<'_> {
    fn is_at_rest(&self) -> bool {
        self.is_deployed || (self.source.knowledge == Knowledge::All && !self.source.bundles.is_under_way)
    }

    /// Bundles that match no cluster are Ready only because they run nowhere.
    fn matches_no_cluster(&self) -> bool {
        self.findings.iter().any(|finding| finding.entry.reason == Reason::NoClustersMatched)
    }

    fn ends(&self, incident: &Incident) -> bool {
        let is_known = match &incident.bundle {
            Some(_) if self.matches_no_cluster() => false,
            Some(name) => {
                self.is_deployed
                    || (self.source.knowledge == Knowledge::All && !self.source.bundles.troubled.contains(name))
            }
            None => is_about_access(incident.condition) || self.is_at_rest(),
        };
        let is_listed = || {
            let mut failures = self.findings.iter().map(|finding| &finding.entry);
            failures.any(|it| !it.tolerated && is_its_cause(incident, it.reason, &it.place))
        };
        is_known && !is_listed() && self.has_passed(incident)
    }

    /// Whether the stage got past the place. Another failure there, even one that no status shows yet, may hide this
    /// one.
    fn has_passed(&self, incident: &Incident) -> bool {
        let Some(condition) = incident.condition.filter(|it| *it != time_out::LISTED_UNDER) else { return true };
        self.outcome.reached(condition).is_some_and(|stage| {
            let mut failures = stage.failures.iter().filter(|failure| !failure.tolerated);
            !failures.any(|it| it.place.path == incident.path || is_its_cause(incident, it.reason, &it.place))
        })
    }
}
