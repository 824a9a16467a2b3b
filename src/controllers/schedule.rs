//! The Schedule controller: says whether the window is open, and for which clusters.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use super::context::Context;
use super::driver::{self, Reconciler, StatusOf};
use super::metrics::METRICS;
use crate::api::keys::finalizer;
use crate::api::{Cluster, ClusterGroup, ConditionType, Schedule, ScheduleStatus};
use crate::error_handling::{Failure, Outcome, Progress, Result};
use crate::k8s::{Cache, Key, Meta, input_differs};
use crate::target::{self, Candidate, Criteria, Selector, Window};

const MAX_LISTED_CLUSTERS: usize = 5000;

pub async fn run(context: Arc<Context>) {
    let queue = METRICS.queue("Schedule");
    let wake = || {
        let (schedules, queue) = (context.schedules.clone(), queue.clone());
        move |namespace: &str| schedules.wake_in(namespace, &queue, |_| true)
    };
    let (clusters, groups) = (wake(), wake());
    let _subscriptions = [
        context.schedules.wake_on_input(&queue),
        context.clusters.on_change(move |old, new| {
            new.or(old).filter(|_| input_differs(old, new)).iter().for_each(|it| clusters(it.namespace_str()))
        }),
        context.groups.on_change(move |old, new| {
            new.or(old).filter(|_| input_differs(old, new)).iter().for_each(|it| groups(it.namespace_str()))
        }),
    ];
    driver::run(&context, Arc::new(Controller(context.clone())), &queue, 1).await;
}

struct Controller(Arc<Context>);

impl Reconciler for Controller {
    type Object = Schedule;
    /// The status, but for its report.
    type Found = ScheduleStatus;
    const CONDITION: ConditionType = ConditionType::Ready;

    fn cache(&self) -> &Cache<Schedule> {
        &self.0.schedules
    }

    async fn converge(&self, schedule: &Schedule, outcome: &mut Outcome) -> Result<ScheduleStatus> {
        let (context, now) = (&self.0, Timestamp::now());
        let mut matching_clusters =
            covered(context, schedule, &context.clusters.in_namespace(schedule.namespace_str()));
        matching_clusters.truncate(MAX_LISTED_CLUSTERS);
        let window = outcome.check(Self::CONDITION, window(context, schedule, now));
        outcome.progress = Progress::Done;
        outcome.expires_in = window.and_then(|window| window.changes_in(now));
        Ok(ScheduleStatus {
            active: window.is_some_and(|window| window.closes.is_some()),
            next_start_time: window.and_then(|window| window.next_opening).map(Into::into),
            matching_clusters,
            ..ScheduleStatus::default()
        })
    }

    /// The finalizer is Fleet's, so we never add it.
    async fn finalize(&self, schedule: &Schedule, _: &mut Outcome) -> Result<Option<ScheduleStatus>> {
        self.0.schedules.remove_finalizer(schedule, finalizer::SCHEDULE).await.map(|()| None)
    }

    fn sum_up(&self, _: &Schedule, found: Option<ScheduleStatus>, _: &mut Outcome) -> StatusOf<'_, Schedule> {
        Box::new(|report| ScheduleStatus { report, ..found.unwrap_or_default() })
    }
}

/// The names of those of `clusters` that the Schedule is for, or may be for as far as it can be read.
fn covered(context: &Context, schedule: &Schedule, clusters: &[Arc<Cluster>]) -> Vec<String> {
    let is_unreadable = context.schedules.check_decoded(&Key::of(schedule)).is_err();
    let groups = context.groups.in_namespace(schedule.namespace_str());
    let groups = || groups.iter().map(|it| &**it);
    let unreadable: Vec<_> = groups().filter(|it| context.groups.check_decoded(&Key::of(*it)).is_err()).collect();
    let is_covered = |candidate: &&Candidate| {
        is_unreadable || schedule.spec.targets.clusters.iter().any(|it| Criteria::may_match(it, candidate, &unreadable))
    };
    let candidates = target::candidates(clusters.iter().map(|it| &**it), groups());
    candidates.iter().filter(is_covered).map(|candidate| candidate.cluster.name_any()).collect()
}

/// For a cluster that is `covered`. Fails if it is so only through a group that cannot be read: doubt opens no window.
fn check_covers(context: &Context, schedule: &Schedule, cluster: &Cluster) -> Result<()> {
    let groups = context.groups.in_namespace(schedule.namespace_str());
    let flaw = |group: &ClusterGroup| {
        let selector = group.spec.selector.as_ref().map(Selector::new).transpose();
        let place = |failure: Failure| failure.context(format_args!("selector of ClusterGroup {}", Key::of(group)));
        context.groups.check_decoded(&Key::of(group)).and(selector.map_err(place)).err()
    };
    let targets = &schedule.spec.targets.clusters;
    let criteria: Vec<_> = targets.iter().map(Criteria::new).collect::<Result<_>>()?;
    let candidates = target::candidates([cluster], groups.iter().map(|it| &**it).filter(|it| flaw(it).is_none()));
    if candidates.iter().any(|candidate| criteria.iter().any(|it| it.matches(candidate))) {
        return Ok(());
    }
    let matters = |group: &&Arc<ClusterGroup>| {
        candidates.iter().any(|candidate| targets.iter().any(|it| Criteria::may_match(it, candidate, &[group])))
    };
    groups.iter().filter(matters).find_map(|group| flaw(group)).map_or(Ok(()), Err)
}

/// Fails if any part of the Schedule cannot be read.
fn window(context: &Context, schedule: &Schedule, now: Timestamp) -> Result<Window> {
    context.schedules.check_decoded(&Key::of(schedule))?;
    schedule.spec.targets.clusters.iter().try_for_each(|target| Criteria::new(target).map(drop))?;
    Window::at(&schedule.spec, now)
}

/// `None` if no Schedule covers the cluster; else whether any of their windows is open.
/// A Schedule that cannot be read stays shut, and says so: whoever wrote it wanted changes held.
pub fn is_open_for(context: &Context, cluster: &Arc<Cluster>, now: Timestamp, outcome: &mut Outcome) -> Option<bool> {
    let mut is_open = None;
    for schedule in context.schedules.in_namespace(cluster.namespace_str()).iter().filter(|it| !it.is_deleting()) {
        if !covered(context, schedule, std::slice::from_ref(cluster)).is_empty() {
            let name = format!("Schedule {}", Key::of(&**schedule));
            let explained = |it: Failure| it.context(format_args!("{name} stays shut")).on_object(&name).tolerated();
            let window =
                window(context, schedule, now).and_then(|it| check_covers(context, schedule, cluster).map(|()| it));
            let window = outcome.check(ConditionType::Processed, window.map_err(explained));
            *is_open.get_or_insert(false) |= window.is_some_and(|window| window.closes.is_some());
            window.and_then(|window| window.changes_in(now)).into_iter().for_each(|wait| outcome.expire_in(wait));
        }
    }
    is_open
}
