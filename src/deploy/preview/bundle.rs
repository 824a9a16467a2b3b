//! The passes of one previewed bundle.

use std::sync::Arc;
use std::time::Instant;

use super::requests::{Push, Requests};
use crate::api::BundleDeployment;
use crate::api::deletion::{Clearance, Leaving};
use crate::deploy::model::marks::Owner;
use crate::deploy::model::pass_result::{Completion, PassResult};
use crate::deploy::model::peers::{Peers, release_key};
use crate::deploy::model::steps::StepName;
use crate::deploy::pass::{MAX_STEPS, too_many_steps};
use crate::deploy::plan::facts::{Facts, Goal, Start};
use crate::deploy::plan::memory::Memory;
use crate::deploy::plan::planning::Conclusion;
use crate::deploy::plan::uninstall::pick_to_uninstall;
use crate::deploy::plan::{Plan, plan, unobserved};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;

/// The deployment ID and the inputs of all that is previewed. No record has it, so every bundle is rendered.
pub const VERSION: &str = "preview";

#[derive(Default)]
pub struct Previewed {
    pub push: Push,
    memory: Memory,
    pub result: PassResult,
    /// Its changes are shown all the same, but it holds deletions.
    pub is_paused: bool,
    pub is_through: bool,
}

/// How objects fare once they are deployed is not known before.
pub fn is_shown(step: StepName) -> bool {
    !matches!(step, StepName::Health | StepName::Assertions)
}

impl Previewed {
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        let steps = self.result.steps.results().filter(|(step, _)| is_shown(*step) && *step != StepName::Render);
        self.push.refusals.iter().chain(steps.flat_map(|(_, result)| &result.failures))
    }

    /// Whether it has written anything.
    pub async fn pass(
        &mut self,
        requests: &mut Requests,
        deployment: &Arc<BundleDeployment>,
        clearance: Clearance,
        peers: impl Fn() -> Peers,
        now: Instant,
    ) -> bool {
        let goal = Leaving::of(deployment).map_or(Goal::Deploy { dependencies: None }, |_| Goal::Uninstall);
        let mut has_written = false;
        let concluded: Result<Box<Conclusion>> = async {
            let start = self.start(requests, deployment, goal.clone(), clearance).await?;
            let mut facts = Facts::new(start, std::mem::take(&mut self.memory));
            for _ in 0..MAX_STEPS {
                match plan(&facts, now) {
                    Plan::Read(reads) => {
                        for read in reads {
                            facts.learn(requests.read(&mut self.push, &facts, read, &peers).await, now);
                        }
                    }
                    Plan::Write(writes) => {
                        for write in writes {
                            let reply = requests.write(&mut self.push, &facts, &write).await;
                            has_written |= reply.is_ok();
                            facts.learn_from(write, reply, now);
                        }
                    }
                    Plan::Done(conclusion) => {
                        self.memory = facts.memory;
                        return Ok(conclusion);
                    }
                }
            }
            Err(too_many_steps())
        }
        .await;
        (self.is_through, self.result) = match concluded {
            Ok(it) => {
                let is_applied = it.result.completion == Completion::Applied && !it.needs_clearance;
                ((is_applied && it.follows.is_empty()) || it.result.is_uninstalled(), it.result)
            }
            Err(failure) => (true, unobserved(deployment, &goal, failure)),
        };
        has_written
    }

    async fn start(
        &mut self,
        requests: &mut Requests,
        deployment: &Arc<BundleDeployment>,
        goal: Goal,
        clearance: Clearance,
    ) -> Result<Start> {
        let (name, records) = (deployment.name_str(), &mut requests.records);
        let (mut latest, mut others) = records.newest_for(deployment).await?;
        if matches!(goal, Goal::Uninstall) {
            pick_to_uninstall(name, &mut latest, &mut others);
        } else if self.push.before.is_none() {
            self.push.before = Some(latest.as_ref().map(|it| records.contents(it)).unwrap_or_default());
        }
        let release = latest.as_ref().map_or_else(|| release_key(deployment), |it| it.key.clone());
        let owner = Owner::new(name, &requests.scope, release);
        Ok(Start {
            jobs: Ok(requests.objects.jobs_of(&owner)),
            deployment: deployment.clone(),
            clearance: Some(clearance),
            service_account: None,
            agent_namespace: String::new(),
            inputs: Ok(VERSION.into()),
            time: jiff::Timestamp::now(),
            goal,
            owner,
            latest,
            others,
        })
    }
}
