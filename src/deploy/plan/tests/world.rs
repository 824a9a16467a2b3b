//! One deployment with all around it. A row sets it up by telling its story so far.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::fixtures::{Deployment, Patch, condition, is_hook, item, peers, place, silent, source, space};
use super::pass::{Pass, words};
use crate::api::deletion::{Clearance, Departure, Leaving};
use crate::api::{BundleDeployment, FailureEntry, Reason};
use crate::deploy::model::live::LiveObject;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::pass_result::{Completion, PassResult};
use crate::deploy::model::peers::release_key;
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::steps::StepResult;
use crate::deploy::plan::facts::{self, Fact, Facts, Goal, Start};
use crate::deploy::plan::memory::Memory;
use crate::deploy::plan::step::{Read, Write};
use crate::deploy::plan::{Plan, plan};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::render::Rendered;

const MAX_STEPS: usize = 200;

pub struct World {
    pub deployment: BundleDeployment,
    pub git: Rendered,
    pub cluster: Cluster,
    pub dependencies: Option<StepResult>,
    pub clearance: Option<Clearance>,
    peers: Vec<BundleDeployment>,
    memory: Memory,
    now: Instant,
    age: Duration,
}

/// Git has these, and the cluster has only the namespace. The controller has nothing against any deletion.
pub fn git(manifests: &[Value]) -> World {
    let world = World {
        deployment: silent("web"),
        git: Rendered::default(),
        cluster: Cluster::default(),
        dependencies: None,
        clearance: Some(Clearance::default()),
        peers: Vec::new(),
        memory: Memory::default(),
        now: Instant::now(),
        age: Duration::ZERO,
    };
    world.existing(space("shop")).push(manifests)
}

pub fn deployed(manifests: &[Value]) -> World {
    git(manifests).passed()
}

impl World {
    pub fn push(mut self, manifests: &[Value]) -> Self {
        (self.git.hooks, self.git.objects) = manifests.iter().map(source).partition(|it| is_hook(&it.value));
        self.new_version()
    }

    fn new_version(mut self) -> Self {
        self.deployment.spec.deployment_id = format!("id-{}", self.cluster.serial());
        self
    }

    pub fn option(self, name: &str, value: impl Serialize) -> Self {
        self.spec("options", json!({name: value})).new_version()
    }

    pub fn helm(self, name: &str, value: impl Serialize) -> Self {
        self.option("helm", json!({name: value}))
    }

    pub fn synced(self) -> Self {
        self.option("forceSyncGeneration", 1)
    }

    pub fn spec(self, field: &str, value: impl Serialize) -> Self {
        Self { deployment: self.deployment.spec(field, value), ..self }
    }

    pub fn paused(self) -> Self {
        self.spec("paused", true)
    }

    pub fn leaving(self, departure: Departure) -> Self {
        Self { deployment: self.deployment.leaving(departure), ..self }
    }

    pub fn cleared(self, clearance: impl Into<Option<Clearance>>) -> Self {
        Self { clearance: clearance.into(), ..self }
    }

    pub fn beside(self, peer: BundleDeployment) -> Self {
        Self { peers: vec![peer], ..self }
    }

    pub fn existing(mut self, object: Value) -> Self {
        self.cluster.patch(&item(&object).id, &object);
        self
    }

    fn id(&self, name: &str) -> ObjectId {
        self.cluster.objects.keys().find(|id| id.name == name).unwrap_or_else(|| panic!("no object {name}")).clone()
    }

    pub fn live(&self, name: &str) -> &Value {
        &self.cluster.objects[&self.id(name)]
    }

    /// By somebody else, a moment later.
    pub fn edited(mut self, name: &str, patch: Value) -> Self {
        self.cluster.patch(&self.id(name), &patch);
        self.after(2)
    }

    /// By somebody else.
    pub fn deleted(mut self, name: &str) -> Self {
        self.cluster.delete(&self.id(name));
        self
    }

    pub fn healthy(self, workload: &str) -> Self {
        let status = json!({"observedGeneration": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        self.edited(workload, json!({"status": status})).edited(workload, json!({"status": {"conditions": null}}))
    }

    pub fn stuck(self, workload: &str) -> Self {
        self.edited(workload, condition("Progressing", "False"))
    }

    pub fn completed(self, job: &str) -> Self {
        self.edited(job, condition("Complete", "True"))
    }

    pub fn failed(self, job: &str) -> Self {
        self.edited(job, condition("Failed", "True"))
    }

    /// `request` is a write as a row words it, `read NAME`, `render` or `assert`. Its dry run is refused too.
    pub fn refusing(mut self, request: &str, reason: Reason) -> Self {
        self.cluster.refusals.insert(request.into(), reason);
        self
    }

    pub fn mended(mut self) -> Self {
        self.cluster.refusals.clear();
        self
    }

    pub fn after(self, seconds: u64) -> Self {
        let time = Duration::from_secs(seconds);
        Self { now: self.now + time, age: self.age + time, ..self }
    }

    pub fn restarted(self) -> Self {
        Self { memory: Memory::default(), ..self }
    }

    /// For what a row alone needs.
    pub fn and(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// After one more pass.
    pub fn passed(mut self) -> Self {
        self.pass();
        self
    }

    pub fn pass(&mut self) -> Pass {
        let (mut facts, mut writes) = (Facts::new(self.start(), std::mem::take(&mut self.memory)), Vec::new());
        let owner = facts.start.owner.clone();
        for _ in 0..MAX_STEPS {
            match plan(&facts, self.now) {
                Plan::Read(reads) => reads.into_iter().for_each(|read| facts.learn(self.read(read, &owner), self.now)),
                Plan::Write(step) => {
                    writes.push(step.into_iter().filter_map(|it| self.write(it, &mut facts)).collect())
                }
                Plan::Done(conclusion) => {
                    self.memory = facts.memory;
                    conclusion.update(&mut self.memory, self.now);
                    self.report(&conclusion.result);
                    return Pass { writes, result: conclusion.result };
                }
            }
        }
        panic!("the pass does not end: {}", Pass { writes, result: PassResult::default() }.all_writes());
    }

    fn start(&self) -> Start {
        let (deployment, cluster) = (&self.deployment, &self.cluster);
        let owner = Owner::new(deployment.name_str(), &Default::default(), release_key(deployment));
        let newest = |key| cluster.newest(key).map(|(release, _)| Arc::new(release.clone()));
        let other_keys: HashSet<_> =
            cluster.records.iter().map(|(it, _)| &it.key).filter(|it| **it != owner.release).collect();
        let is_followed = |job: &LiveObject| {
            job.marks.set_id.as_ref() == Some(&owner.set_id) && (job.expires || job.is_guarded || job.is_hook)
        };
        let jobs =
            cluster.objects.iter().filter(|(id, _)| id.is_job()).map(|(id, it)| (id.clone(), LiveObject::of(it)));
        Start {
            deployment: Arc::new(deployment.clone()),
            goal: match Leaving::of(deployment) {
                Some(_) => Goal::Uninstall,
                None => Goal::Deploy { dependencies: self.dependencies.clone() },
            },
            time: jiff::Timestamp::UNIX_EPOCH + self.age,
            clearance: self.clearance.clone(),
            service_account: None,
            agent_namespace: "agent".into(),
            inputs: Ok(deployment.spec.deployment_id.clone()),
            latest: newest(&owner.release),
            others: other_keys.into_iter().filter_map(newest).collect(),
            jobs: Ok(jobs.filter(|(_, job)| is_followed(job)).collect()),
            owner: owner.clone(),
        }
    }

    fn read(&mut self, read: Read, owner: &Owner) -> Fact {
        match read {
            Read::Peers => Fact::Peers(peers(&self.peers)),
            Read::Rendering { crds, .. } => Fact::Rendering(crds, self.render(owner)),
            other => self.cluster.read(other, owner),
        }
    }

    fn render(&mut self, owner: &Owner) -> Result<facts::Rendered> {
        self.cluster.check("render")?;
        let options = &self.deployment.spec.options;
        let mut rendering = Rendering::of(self.git.clone(), options, owner, self.cluster.serial())?;
        rendering.all_items_mut().for_each(place);
        rendering.finish(options)?;
        Ok(facts::Rendered::Done(Arc::new(rendering)))
    }

    /// `None` for a create that finds the object there, which is only a way to look.
    fn write(&mut self, write: Write, facts: &mut Facts) -> Option<(Write, bool)> {
        let is_a_look = matches!(&write, Write::Create(it) if self.cluster.objects.contains_key(&it.item.id));
        let reply = self.cluster.check(&words(&write)).map(|()| self.cluster.write(&write, &facts.start.owner));
        let is_refused = reply.is_err();
        facts.learn_from(write.clone(), reply, self.now);
        (!is_a_look).then_some((write, is_refused))
    }

    /// As much of the status as the plan reads back.
    fn report(&mut self, result: &PassResult) {
        let BundleDeployment { spec, status, .. } = &mut self.deployment;
        status.intent = result.intent.clone().or(status.intent.take());
        result.release.iter().for_each(|release| status.release.clone_from(release));
        if result.completion == Completion::Applied {
            status.applied_deployment_id = spec.deployment_id.clone();
        }
        let entry = |failure: &Failure| FailureEntry {
            reason: failure.reason,
            message: failure.message().to_owned(),
            place: (*failure.place).clone(),
            ..FailureEntry::default()
        };
        status.report.failures =
            result.steps.failures().filter(|it| it.reason == Reason::ApplyRejected).map(entry).collect();
    }
}
