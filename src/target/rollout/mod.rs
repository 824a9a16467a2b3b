//! Which clusters get a new version now, and what holds back the rest.

mod hold;
mod partitions;

#[cfg(test)]
mod tests;

pub use self::hold::{Cause, Hold};
pub use self::partitions::Partition;
use self::partitions::limit;
use super::matching::Matcher;
use super::{Candidate, Target};
use crate::api::{BundleDeployment, BundleSpec, ConditionType, IntOrString};
use crate::error_handling::Result;

const DEFAULT_MAX_NEW: i64 = 50;

/// What to do with one target's BundleDeployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Keep its versions as they are, and do not create it.
    Leave,
    /// Record the new version, without deploying it.
    Stage,
    /// Have it run the desired version, which it may be doing already.
    Promote,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// One for each target.
    pub actions: Vec<Action>,
    pub partitions: Vec<Partition>,
    pub unavailable: usize,
    pub max_unavailable: usize,
    pub unavailable_partitions: usize,
    pub max_unavailable_partitions: usize,
    pub newly_created: usize,
    /// `maxNew` cut this pass short, so another should follow.
    pub more_to_create: bool,
    pub hold: Option<Hold>,
    pub warnings: Vec<String>,
}

/// A target as the plan leaves it.
struct Member<'a> {
    target: &'a Target<'a>,
    paused: bool,
    exists: bool,
    staged: bool,
    promoted: bool,
    /// Running the version that it was told to, and healthy. Drift does not count against that.
    available: bool,
    action: Action,
}

impl<'a> Member<'a> {
    fn new(spec: &BundleSpec, target: &'a Target<'a>, current: Option<&BundleDeployment>) -> Self {
        let is_desired = |id: &String| target.desired.as_ref().is_ok_and(|desired| desired.deployment_id == *id);
        Self {
            target,
            paused: target.is_paused(spec),
            exists: current.is_some(),
            staged: current.is_some_and(|current| is_desired(&current.spec.staged_deployment_id)),
            promoted: current.is_some_and(|current| is_desired(&current.spec.deployment_id)),
            available: current.is_some_and(|BundleDeployment { spec, status, .. }| {
                status.applied_deployment_id == spec.deployment_id
                    && status.ready
                    && !status.report.is(ConditionType::Stalled)
            }),
            action: Action::Leave,
        }
    }

    fn is_down(&self) -> bool {
        self.exists && !self.available
    }

    fn is_done(&self) -> bool {
        self.promoted && self.available
    }

    /// Nothing but the rollout keeps the new version from it.
    fn is_waiting(&self) -> bool {
        !self.promoted && !self.paused && self.target.desired.is_ok()
    }
}

/// The candidates that `spec` targets, and their partitions. It needs no values, so whoever may read the Bundle can ask.
pub(crate) fn layout<'a>(
    spec: &BundleSpec,
    candidates: impl IntoIterator<Item = &'a Candidate<'a>>,
) -> Result<(Vec<&'a Candidate<'a>>, Vec<Partition>)> {
    let matcher = Matcher::new(spec)?;
    let targets = Vec::from_iter(candidates.into_iter().filter(|it| !matches!(matcher.select(it), Ok(None))));
    let partitions = partitions::of(&spec.rollout_strategy.clone().unwrap_or_default(), &targets)?;
    Ok((targets, partitions))
}

/// `current` holds each target's BundleDeployment, if it has one.
pub fn plan(spec: &BundleSpec, targets: &[Target], current: &[Option<&BundleDeployment>]) -> Result<Plan> {
    let strategy = spec.rollout_strategy.clone().unwrap_or_default();
    let mut partitions = partitions::of(&strategy, &Vec::from_iter(targets.iter().map(|it| it.candidate)))?;
    let members: Vec<_> =
        targets.iter().zip(current).map(|(target, current)| Member::new(spec, target, *current)).collect();
    let max_partitions = strategy.max_unavailable_partitions.unwrap_or(IntOrString::Int(0));
    let plan = Plan {
        unavailable: members.iter().filter(|member| member.is_down()).count(),
        max_unavailable: limit(targets.len(), strategy.max_unavailable.as_ref(), "maxUnavailable")?,
        max_unavailable_partitions: limit(partitions.len(), Some(&max_partitions), "maxUnavailablePartitions")?,
        warnings: partitions.iter().filter_map(Partition::warning).collect(),
        ..Plan::default()
    };
    let max_new = usize::try_from(strategy.max_new.unwrap_or(DEFAULT_MAX_NEW)).unwrap_or(0);
    let mut planner = Planner { members, max_new, plan, holds: Vec::new() };
    planner.advance(&mut partitions);
    Ok(planner.finish(partitions))
}

struct Planner<'a> {
    members: Vec<Member<'a>>,
    max_new: usize,
    plan: Plan,
    /// In the order met.
    holds: Vec<Hold>,
}

impl<'a> Planner<'a> {
    fn advance(&mut self, partitions: &mut [Partition]) {
        let mut unfinished = Vec::new();
        for partition in partitions.iter_mut() {
            partition.status.unavailable = self.count(partition, Member::is_down);
        }
        for partition in partitions {
            self.advance_partition(partition);
            partition.status.unavailable = self.count(partition, |member| !member.is_done());
            if partition.status.unavailable > partition.status.max_unavailable {
                self.plan.unavailable_partitions += 1;
                unfinished.push(&*partition);
            }
            if partition.is_gate && partition.status.unavailable > 0 {
                return self.stop(Cause::Gate, partition);
            }
            if self.plan.unavailable_partitions > self.plan.max_unavailable_partitions {
                return self.stop(Cause::UnavailablePartition, unfinished.first().unwrap_or(&&*partition));
            }
        }
    }

    fn advance_partition(&mut self, partition: &Partition) {
        let mut down = self.count(partition, Member::is_down);
        let mut cause = None;
        for index in &partition.members {
            let Some(member) = self.members.get_mut(*index).filter(|member| member.target.desired.is_ok()) else {
                continue;
            };
            if !member.exists {
                if self.plan.newly_created == self.max_new {
                    self.plan.more_to_create = self.max_new > 0;
                    cause = cause.or((self.max_new == 0).then_some(Cause::NoNewDeployments));
                    continue;
                }
                self.plan.newly_created += 1;
                member.exists = true;
            }
            if member.is_waiting() && member.available {
                if down >= partition.status.max_unavailable {
                    cause = cause.or(Some(Cause::PartitionLimit(partition.status.max_unavailable)));
                } else if self.plan.unavailable >= self.plan.max_unavailable {
                    cause = cause.or(Some(Cause::BundleLimit(self.plan.max_unavailable)));
                } else {
                    down += 1;
                    self.plan.unavailable += 1;
                    member.available = false;
                }
            }
            // Nothing is risked on a cluster that is unavailable already, and the new version may be its fix.
            if member.promoted || !member.paused && !member.available {
                (member.action, member.promoted) = (Action::Promote, true);
            } else if !member.staged {
                member.action = Action::Stage;
            }
        }
        match cause {
            Some(cause @ Cause::BundleLimit(_)) => self.hold(cause, partition, 0..self.members.len(), Member::is_down),
            Some(cause) => self.hold(cause, partition, partition.members.iter().copied(), Member::is_down),
            None => {}
        }
    }

    /// A limit that was met on the way explains more than the stop that follows from it.
    fn stop(&mut self, cause: Cause, partition: &Partition) {
        if self.members.iter().any(Member::is_waiting) {
            self.hold(cause, partition, partition.members.iter().copied(), |member| !member.is_done());
        }
    }

    fn hold(
        &mut self,
        cause: Cause,
        partition: &Partition,
        among: impl Iterator<Item = usize>,
        test: fn(&Member<'a>) -> bool,
    ) {
        let holding = among.filter_map(|index| self.members.get(index)).filter(|member| test(member));
        let clusters = holding.map(|member| member.target.candidate.to_string()).collect();
        self.holds.push(Hold { cause, partition: partition.status.name.clone(), clusters });
    }

    fn count(&self, partition: &Partition, test: impl Fn(&Member<'a>) -> bool) -> usize {
        partition.members.iter().filter_map(|index| self.members.get(*index)).filter(|member| test(member)).count()
    }

    fn finish(mut self, partitions: Vec<Partition>) -> Plan {
        // Options outside the deployment ID need no rollout, wherever it has stopped.
        for member in self.members.iter_mut().filter(|member| member.promoted) {
            member.action = Action::Promote;
        }
        let waiting = self.members.iter().filter(|member| member.is_waiting());
        let clusters: Vec<_> = waiting.map(|member| member.target.candidate.to_string()).collect();
        // Whatever waits although nothing stopped the rollout was never reached by it.
        let unreached = (!clusters.is_empty() && !self.plan.more_to_create).then(|| Hold {
            cause: Cause::NoPartition,
            partition: String::new(),
            clusters,
        });
        let hold = unreached.map(|unreached| self.holds.into_iter().next().unwrap_or(unreached));
        Plan { actions: self.members.iter().map(|member| member.action).collect(), partitions, hold, ..self.plan }
    }
}
