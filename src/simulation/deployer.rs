//! One deployment's passes, a step at a time, so that anything can happen between two steps.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::cluster::{Cluster, records_of};
use crate::api::deletion::{Clearance, Leaving};
use crate::api::{BundleDeployment, BundleDeploymentStatus};
use crate::controllers::deployment::status::{outcome, status};
use crate::deploy::model::marks::Owner;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::pass_result::PassResult;
use crate::deploy::model::peers::release_key;
use crate::deploy::plan::facts::{Facts, Goal, Start};
use crate::deploy::plan::memory::Memory;
use crate::deploy::plan::step::Write;
use crate::deploy::plan::uninstall::pick_to_uninstall;
use crate::error_handling::{Circumstances, judge};
use crate::k8s::Meta;

const RETRY_BUDGET: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub struct Clock {
    pub origin: Instant,
    pub elapsed: Duration,
}

impl Clock {
    pub fn instant(self) -> Instant {
        self.origin + self.elapsed
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.elapsed
    }
}

/// All of it is lost in a restart.
#[derive(Default)]
pub struct Deployer {
    pub memory: Memory,
    /// Of the pass that is under way.
    pub facts: Option<Box<Facts>>,
    /// Planned, and not yet sent.
    pub writes: Vec<Write>,
    pub last_seen: Option<Arc<BundleDeployment>>,
    pub interests: BTreeSet<ObjectId>,
    pub follows: Vec<String>,
    /// Something has changed since the pass began.
    pub is_woken: bool,
    pub wake_at: Option<Duration>,
    failing_since: Option<Timestamp>,
}

impl Deployer {
    pub fn begin(
        &mut self,
        deployment: Arc<BundleDeployment>,
        clearance: Option<Clearance>,
        cluster: &Cluster,
        time: Timestamp,
    ) {
        let (name, is_leaving) = (deployment.name_str(), Leaving::of(&deployment).is_some());
        let mut key = release_key(&deployment);
        let mut latest = cluster.revisions(&key).next_back().cloned();
        let mut others =
            Vec::from_iter(cluster.newest_of_each().filter(|it| it.key != key && it.is_for(name)).cloned());
        self.interests = others.iter().map(|other| &other.key).chain([&key]).map(records_of).collect();
        if is_leaving {
            pick_to_uninstall(name, &mut latest, &mut others);
            key = latest.as_ref().map_or(key, |latest| latest.key.clone());
        }
        let (owner, mut memory) = (Owner::new(name, &Default::default(), key), std::mem::take(&mut self.memory));
        let remembered = memory.release.as_ref().map(|(release, _)| release.resource_version);
        if remembered != latest.as_ref().map(|latest| latest.resource_version) {
            (memory.results, memory.release) = (None, latest.clone().map(|latest| (latest, None)));
        }
        let jobs = cluster
            .objects
            .iter()
            .filter(|(id, it)| id.is_job() && it.live.marks.set_id.as_ref() == Some(&owner.set_id));
        self.interests.extend(jobs.clone().map(|(id, _)| id.clone()));
        let start = Start {
            goal: if is_leaving { Goal::Uninstall } else { Goal::Deploy { dependencies: None } },
            jobs: Ok(jobs.map(|(id, job)| (id.clone(), job.live.clone())).collect()),
            inputs: Ok(deployment.spec.deployment_id.clone()),
            service_account: None,
            agent_namespace: "cattle-fleet-system".into(),
            time,
            deployment,
            owner,
            clearance,
            latest,
            others,
        };
        (self.facts, self.is_woken, self.wake_at) = (Some(Box::new(Facts::new(start, memory))), false, None);
    }

    /// The status that a pass ends with.
    pub fn report(
        &mut self,
        deployment: &BundleDeployment,
        result: &PassResult,
        clock: Clock,
    ) -> BundleDeploymentStatus {
        let given = Circumstances {
            previous: &deployment.status.report,
            generation: deployment.generation(),
            failing_since: self.failing_since,
            retry_budget: RETRY_BUDGET,
            now: clock.timestamp(),
            jitter: 0.5,
        };
        let verdict = judge(&outcome(deployment, result), &given);
        self.failing_since = verdict.failing_since;
        self.wake_at = verdict.next_pass.into_iter().chain(verdict.ages_in).min().map(|wait| clock.elapsed + wait);
        status(deployment, result, verdict.report)
    }
}
