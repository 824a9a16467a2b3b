//! The management cluster's half of the gate: which deployments get clearance to delete, and which may go. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::order::uninstalls_after;
use super::silence::{has_rendered_nothing, silence, stray};
use crate::api::deletion::{Annotation, Changed, Clearance, Departure, Fetch, HeldRemoval, Hold, Leaving, SourceRef};
use crate::api::keys::annotation;
use crate::api::{Bundle, BundleDeployment, Cluster, Time, UninstallPhase};
use crate::bundle::overrides::Overrides;
use crate::bundle::sync::removal;
use crate::controllers::agents::audience;
use crate::deploy::model::intent::{last_wanted, listed};
use crate::deploy::model::peers::{has_a_say, hash_of_heard, uninstall_phase};
use crate::deploy::plan::deletion::{PATIENCE, confirmation, held};
use crate::k8s::Meta;
use crate::status::{Agent, Reach, has_no_target};
use crate::target::Candidate;
use crate::target::leaving::has_target;

/// A GitRepo, a HelmOp, or Bundles that have neither.
#[derive(Default)]
pub struct Source {
    /// What an approval is given for.
    pub version: String,
    pub is_deleting: bool,
    pub is_paused: bool,
    /// Only its Bundles can be approved.
    pub is_absent: bool,
    pub keep_resources: bool,
    pub confirm: Vec<String>,
    /// Why its newest version is not all in `bundles`.
    pub hold: Option<Hold>,
    pub bundles: Vec<Arc<Bundle>>,
    pub same_branch: Vec<Neighbour>,
    /// The version that a person has just approved, and the Bundles that were approved one by one.
    pub approval: Option<String>,
    pub approved_bundles: Vec<String>,
}

/// Another GitRepo that follows the same branch.
#[derive(Default)]
pub struct Neighbour {
    pub name: String,
    /// It may be days behind, so it counts only on the clusters that it deploys to.
    pub is_follower: bool,
    /// Why it is not known which of its Bundles the commit changes.
    pub hold: Option<Hold>,
    /// Why some of its folders give no Bundle, and when those last changed.
    pub unbuilt: Option<(Hold, Fetch)>,
    pub bundles: Vec<Arc<Bundle>>,
}

/// One cluster.
pub struct Site<'a> {
    pub candidate: &'a Candidate<'a>,
    pub reach: Reach,
    /// Of every source. What a stock agent has left of our status is taken out.
    pub deployments: &'a [Arc<BundleDeployment>],
    /// Whether the cluster's namespace is among those that a Bundle may target.
    pub is_in_scope: &'a dyn Fn(&Bundle) -> bool,
    /// Why it is not known which groups the cluster is in.
    pub hold: Option<Hold>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// This is what its annotation should be.
    Clear(Option<Box<Clearance>>),
    Remove {
        keep_resources: bool,
    },
}

/// Whether the controller has anything to say to it, or to take back.
pub fn is_concerned(deployment: &BundleDeployment) -> bool {
    is_asking(deployment) || deployment.annotation(Clearance::KEY).is_some()
}

fn is_asking(deployment: &BundleDeployment) -> bool {
    Leaving::of(deployment).is_some() || deployment.status.intent.as_ref().is_some_and(|said| said.needs_clearance)
}

/// An order for each of the source's deployments on this cluster that is concerned.
pub fn plan<'a>(
    of: SourceRef,
    source: &Source,
    site: &Site<'a>,
    now: Timestamp,
) -> Vec<(&'a Arc<BundleDeployment>, Order)> {
    let survey = Survey::of(of, source, site);
    let concerned = survey.own.iter().filter(|deployment| is_concerned(deployment));
    concerned.map(|deployment| (*deployment, order(&survey, deployment, now))).collect()
}

/// What holds for all of a source's deployments on one cluster.
struct Survey<'a, 's> {
    source: &'s Source,
    site: &'s Site<'a>,
    own: Vec<&'a Arc<BundleDeployment>>,
    leaving: Vec<&'a BundleDeployment>,
    bundles: HashMap<&'s str, &'s Bundle>,
    hold: Option<Hold>,
    /// The neighbours' silences, each with the fetch at which it began.
    neighbours: Vec<(Hold, Fetch)>,
    /// The Bundles that may be meant for this cluster and reach none, each with the fetch that changed it.
    strays: Vec<(Hold, Fetch)>,
    /// The slip in a target that has taken one of the source's Bundles off this cluster.
    slip: Option<Hold>,
    same_branch: Vec<String>,
    heard: u64,
    has_staying: bool,
    has_nothing_left: bool,
}

impl<'a, 's> Survey<'a, 's> {
    fn of(of: SourceRef, source: &'s Source, site: &'s Site<'a>) -> Self {
        let by_name: HashMap<&str, &BundleDeployment> =
            site.deployments.iter().map(|it| (it.name_str(), &**it)).collect();
        let silence = |bundle: &Bundle| {
            silence(bundle, by_name.get(bundle.name_str()).copied(), site.candidate, (site.is_in_scope)(bundle))
        };
        let is_here = |neighbour: &&Neighbour| {
            let theirs = Some(SourceRef { name: &neighbour.name, ..of });
            !neighbour.is_follower || site.deployments.iter().any(|it| SourceRef::of(it) == theirs)
        };
        let unread = source.same_branch.iter().filter(is_here).filter_map(|neighbour| neighbour.hold.clone());
        let silences = source.bundles.iter().filter_map(|bundle| silence(bundle));
        let neighbours = source.same_branch.iter().flat_map(|neighbour| {
            let silent = neighbour.bundles.iter().filter_map(|it| Some((silence(it)?, Changed::on(&**it)?.at)));
            silent.chain(neighbour.unbuilt.clone())
        });
        let same_branch: Vec<_> = source.same_branch.iter().map(|neighbour| neighbour.name.clone()).collect();
        let own: Vec<_> = site.deployments.iter().filter(|it| SourceRef::of(it) == Some(of)).collect();
        let all = || site.deployments.iter().map(|it| &**it);
        let mut staying = own.iter().filter(|it| Leaving::of(it).is_none()).peekable();
        let bundles: HashMap<_, _> = source.bundles.iter().map(|bundle| (bundle.name_str(), &**bundle)).collect();
        let is_in_git = |it: &BundleDeployment| bundles.get(it.name_str()).is_some_and(|it| removal(it).is_none());
        let departures = own.iter().filter(|it| is_in_git(it)).filter_map(|it| Leaving::of(it));
        let slips = departures.filter(|leaving| leaving.departure == Departure::Mistargeted);
        let of_branch = source.bundles.iter().chain(source.same_branch.iter().flat_map(|it| &it.bundles));
        let strays = of_branch.filter_map(|bundle| {
            Some((stray(bundle, by_name.get(bundle.name_str()).copied())?, Changed::on(&**bundle)?.at))
        });
        Self {
            strays: strays.collect(),
            slip: slips.map(|leaving| Hold::Typo(leaving.slip().to_owned())).max(),
            has_staying: staying.peek().is_some(),
            hold: freeze(source.is_paused, site.candidate.cluster)
                .into_iter()
                .chain(source.hold.clone())
                .chain(site.hold.clone())
                .chain(unread)
                .chain(silences)
                .max(),
            neighbours: neighbours.collect(),
            heard: hash_of_heard(all().filter(|it| has_a_say(of, &same_branch, it))),
            has_nothing_left: staying.peek().is_some() && staying.all(|it| has_rendered_nothing(it)),
            bundles,
            leaving: all().filter(|it| Leaving::of(it).is_some()).collect(),
            source,
            site,
            own,
            same_branch,
        }
    }
}

pub fn freeze(is_source_paused: bool, cluster: &Cluster) -> Option<Hold> {
    let words = match (cluster.spec.paused, cluster.status.scheduled && !cluster.status.active_schedule) {
        (true, _) => "the cluster is paused",
        (false, true) => "the cluster is outside its Schedule's window",
        (false, false) if is_source_paused => "the source is paused",
        (false, false) => return None,
    };
    Some(Hold::Frozen(words.into()))
}

/// What holds up the deletions of one deployment.
fn hold(survey: &Survey, deployment: &BundleDeployment, leaving: Option<Leaving>) -> Option<Hold> {
    let bundle = survey.bundles.get(deployment.name_str()).copied();
    let own = match (leaving.map(|leaving| leaving.departure), bundle) {
        (Some(Departure::Deleted), _) => {
            // Or it would leave them what they share.
            let is_first = survey.source.is_deleting && survey.own.iter().any(|it| Leaving::of(it).is_none());
            return is_first.then(|| Hold::Pending("the other bundles of its source are about to leave".into()));
        }
        (Some(departure), Some(bundle))
            if Overrides::of(bundle).paused
                || (bundle.spec.paused && removal(bundle).is_none() && departure != Departure::Removed) =>
        {
            Some(Hold::Frozen("the bundle is paused".into()))
        }
        (Some(Departure::Mistargeted), Some(bundle)) if removal(bundle) == Some("") => {
            // Its folder has gone since, so the slip counts only while it keeps the other folders off this cluster.
            let mut others = survey.bundles.values().filter(|other| removal(other).is_none());
            let slip = leaving.map(Leaving::slip).filter(|slip| others.any(|other| has_target(&other.spec, slip)));
            slip.filter(|_| !survey.has_staying).map(|slip| Hold::Typo(slip.to_owned()))
        }
        (Some(Departure::Removed), Some(bundle)) if removal(bundle).is_none() && !bundle.is_deleting() => {
            Some(Hold::Pending(format!("bundle {} has come back", bundle.name_str())))
        }
        (Some(Departure::Mistargeted), _) => leaving.map(|leaving| Hold::Typo(leaving.slip().to_owned())),
        (Some(Departure::Removed), bundle) => match bundle.and_then(removal).filter(|slip| !slip.is_empty()) {
            Some(slip) => Some(Hold::Typo(slip.to_owned())),
            None => (survey.has_nothing_left && !last_wanted(deployment).0.is_empty())
                .then(|| Hold::Typo("the source now renders no objects, and no fleet.yaml sets allowEmpty".into())),
        },
        (Some(Departure::Untargeted) | None, _) => None,
    };
    let changed = bundle.and_then(Changed::on);
    let is_same_push = |at: &Fetch| {
        changed.as_ref().is_some_and(|own| {
            at.commit == own.at.commit || (at.commit != own.after.commit && at.time >= own.after.time)
        })
    };
    // When the last cluster loses its label, every Bundle is left without one, and that is meant.
    let is_let_go =
        leaving.is_some_and(|it| it.departure == Departure::Untargeted) && bundle.is_some_and(has_no_target);
    let others = survey.neighbours.iter().chain(survey.strays.iter().filter(|_| !is_let_go));
    let others = others.filter(|(_, at)| is_same_push(at)).map(|(hold, _)| hold.clone());
    own.into_iter().chain(survey.hold.clone()).chain(survey.slip.clone()).chain(others).max()
}

fn order(survey: &Survey, deployment: &BundleDeployment, now: Timestamp) -> Order {
    let (source, leaving) = (survey.source, Leaving::of(deployment));
    if !is_asking(deployment) {
        return Order::Clear(None);
    }
    let bundle = survey.bundles.get(deployment.name_str());
    let keep_resources = source.keep_resources || bundle.is_some_and(|bundle| bundle.spec.options.keep_resources);
    if uninstall_phase(deployment) == Some(UninstallPhase::Done) {
        return Order::Remove { keep_resources: false };
    }
    // One cluster that is away would otherwise keep the next agent from all.
    if leaving.is_some() && audience::leaves_at_once(deployment) {
        return Order::Remove { keep_resources: true };
    }
    let earlier = Clearance::of(deployment).unwrap_or_default();
    let is_just_approved = source.approval.as_ref() == Some(&source.version)
        || source.approved_bundles.iter().any(|name| name == deployment.name_str());
    let is_approved = is_just_approved || earlier.approved.as_ref() == Some(&source.version);
    let is_deleted = leaving.is_some_and(|leaving| leaving.departure == Departure::Deleted);
    let hold = hold(survey, deployment, leaving);
    let is_liftable = hold.as_ref().is_some_and(Hold::can_be_lifted);
    let only_confirms = if is_just_approved { !is_liftable } else { is_approved && earlier.only_confirms };
    // While it is held whatever the others say, their changes need not be written to it.
    let listens = !is_deleted && (hold.is_none() || (is_approved && !only_confirms && is_liftable));
    let clearance = Clearance {
        deployment_id: deployment.spec.deployment_id.clone(),
        leaving: leaving.map(|leaving| leaving.mark.to_owned()).unwrap_or_default(),
        heard: listens.then_some(survey.heard),
        same_branch: survey.same_branch.clone(),
        confirm: source.confirm.clone(),
        approved: is_approved.then(|| source.version.clone()),
        approves_bundle: source.is_absent,
        after: leaving.and_then(|_| uninstalls_after(deployment, &survey.leaving)).map(Into::into),
        held: None,
        only_confirms,
        keep_resources,
        hold,
    };
    let asks_first = match survey.site.reach {
        Reach::Local | Reach::Direct => true,
        Reach::Agent(Agent::NeverSeen) if leaving.is_some() => return Order::Remove { keep_resources },
        // What a person deletes does not wait for an agent that is away. That uninstalls it when it is back.
        Reach::Agent(Agent::Silent { .. }) if is_deleted => false,
        // It may be in the middle of this deployment's first pass.
        Reach::Agent(_) => survey.site.deployments.iter().any(|it| it.status.intent.is_some()),
    };
    if asks_first || leaving.is_none() {
        return Order::Clear(Some(Box::new(clearance)));
    }
    hold_removal(deployment, clearance, earlier.held, now)
}

/// An agent that asks for no clearance uninstalls what is gone, so it is the removal itself that is held.
fn hold_removal(
    deployment: &BundleDeployment,
    clearance: Clearance,
    earlier: Option<HeldRemoval>,
    now: Timestamp,
) -> Order {
    let objects: Vec<_> = listed(deployment).collect();
    let keeps = clearance.keep_resources || deployment.spec.options.keep_resources;
    let kinds: HashSet<&str> = objects.iter().map(|id| id.kind.as_str()).collect();
    // A list that was cut short, or not written yet, may hide any kind.
    let is_partial =
        deployment.status.incomplete_state || deployment.status.applied_deployment_id != deployment.spec.deployment_id;
    let kinds = clearance.confirm.iter().map(String::as_str).filter(|_| is_partial).chain(kinds);
    let hold = clearance.standing_hold().cloned().max(confirmation(kinds.filter(|_| !keeps), &clearance));
    let Some(hold) = hold.filter(|_| !deployment.spec.deployment_id.is_empty()) else {
        return Order::Remove { keep_resources: clearance.keep_resources };
    };
    let mut subjects: Vec<_> = objects.iter().map(ToString::to_string).collect();
    subjects.extend(objects.is_empty().then(|| format!("bundle {}", deployment.name_str())));
    let since = earlier.map_or_else(|| Time::from(now), |earlier| earlier.since);
    let waited = Duration::try_from(now.duration_since(since.timestamp())).unwrap_or_default();
    let held = HeldRemoval {
        message: held(deployment, Some(&clearance), &subjects, &hold).message().to_owned(),
        is_reported: !matches!(hold, Hold::Pending(_)) || waited >= PATIENCE,
        since,
    };
    Order::Clear(Some(Box::new(Clearance { held: Some(held), heard: None, ..clearance })))
}

/// Why `plimsoll apply` has not stored all of a set of Bundles.
pub fn incomplete(bundles: &[Arc<Bundle>]) -> Option<Hold> {
    let hold = |why: &str| match why {
        "" => Hold::Pending("`plimsoll apply` has not finished".into()),
        why => Hold::Unknown(format!("`plimsoll apply` failed: {why}")),
    };
    bundles.iter().filter_map(|bundle| bundle.annotation(annotation::INCOMPLETE)).map(hold).max()
}
