//! One step of a deployment's pass: it begins, plans and reads, sends one write, or reports.

use std::sync::Arc;
use std::time::Duration;

use super::judge::Violation;
use super::requests::{Requests, outage};
use super::upstream::Place;
use super::world::{Process, World};
use crate::api::deletion::{Clearance, Leaving};
use crate::api::{BundleDeployment, UninstallPhase};
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::peers::uninstall_phase;
use crate::deploy::plan::planning::Conclusion;
use crate::deploy::plan::step::Write;
use crate::deploy::plan::uninstall::as_gone;
use crate::deploy::plan::{Plan, plan};
use crate::k8s::Meta;
use crate::target::content_ids;

const RETRY: Duration = Duration::from_millis(100);

impl World {
    /// Whether there is more to do at once.
    pub fn pass(&mut self, process: usize, place: &Place) -> Result<bool, Violation> {
        let (Process { view, deployers, .. }, now) = (&mut self.processes[process], self.clock.instant());
        let Some(deployer) = deployers.get_mut(place) else { return Ok(false) };
        let Some(facts) = &mut deployer.facts else { return Ok(self.begin(process, place)) };
        let folder = content_ids(&facts.start.deployment.spec).next().and_then(|id| self.contents.get(id));
        let mut requests = Requests {
            cluster: &mut self.clusters[place.0],
            folder,
            peers: &|| view.on(place.0).filter(|peer| peer.name_str() != place.1).cloned().collect(),
            interests: &mut deployer.interests,
            nonce: self.ticks as u64,
            deleted: Vec::new(),
        };
        let mut server = || match self.failing_requests > 0 && self.rng.u8(..4) == 0 {
            true => {
                self.failing_requests -= 1;
                Err(outage())
            }
            false => Ok(()),
        };

        if let Some(write) = deployer.writes.pop() {
            let is_lost_on_the_way = self.ticks.is_multiple_of(2);
            let reply = match server() {
                Err(failure) if is_lost_on_the_way => Err(failure),
                answer => answer.and(requests.write(facts, &write)),
            };
            if let Some(trace) = &mut self.trace {
                trace.push(format!("  {place:?} {} {:?}", describe(&write), reply.as_ref().err().map(|it| it.reason)));
            }
            let judge = &self.judges[place.0];
            requests.deleted.iter().try_for_each(|(id, gone)| judge.check_deletion(id, gone, &facts.start, folder))?;
            let is_wanted_again = |(id, _): &&(ObjectId, _)| id.is_namespace() && judge.wants(id);
            requests.cluster.latecomers_lost += requests.deleted.iter().filter(is_wanted_again).count();
            facts.learn_from(write, reply, now);
            return Ok(true);
        }
        match plan(facts, now) {
            Plan::Read(reads) => {
                let answers: Vec<_> = reads.into_iter().map(|read| requests.read(facts, read, server())).collect();
                answers.into_iter().for_each(|fact| facts.learn(fact, now));
            }
            Plan::Write(writes) => deployer.writes = writes,
            Plan::Done(conclusion) => return Ok(self.end(process, place, *conclusion)),
        }
        Ok(true)
    }

    fn begin(&mut self, process: usize, place: &Place) -> bool {
        let (Process { view, deployers, .. }, cluster) = (&mut self.processes[process], &self.clusters[place.0]);
        let Some(deployer) = deployers.get_mut(place).filter(|it| it.is_woken) else { return false };
        let (last_seen, time) = (deployer.last_seen.as_deref(), self.clock.timestamp());
        match view.get(place) {
            Some(deployment) => deployer.begin(deployment.clone(), Clearance::of(deployment), cluster, time),
            None if last_seen.is_some_and(|it| uninstall_phase(it) == Some(UninstallPhase::Done))
                || self.upstream.stored.contains_key(place) =>
            {
                deployers.remove(place);
                return false;
            }
            None => {
                let (gone, clearance) = as_gone(&place.1, last_seen, time);
                deployer.begin(Arc::new(gone), Some(clearance), cluster, time);
            }
        }
        true
    }

    fn end(&mut self, process: usize, place: &Place, conclusion: Conclusion) -> bool {
        let (Process { view, deployers, .. }, clock) = (&mut self.processes[process], self.clock);
        let Some((mut facts, deployer)) = deployers.get_mut(place).and_then(|it| Some((it.facts.take()?, it))) else {
            return false;
        };
        conclusion.update(&mut facts.memory, clock.instant());
        let has_news = |name: &String| {
            let seen = facts.peers().ok().and_then(|peers| peers.get(name)).map(BundleDeployment::revision);
            view.get(&(place.0, name.clone())).map(|peer| peer.revision()) != seen
        };
        deployer.is_woken |= conclusion.follows.iter().any(has_news);
        (deployer.memory, deployer.follows) = (facts.memory, conclusion.follows);

        let (began, result) = (&facts.start.deployment, &conclusion.result);
        let is_same_work = |new: &&Arc<BundleDeployment>| {
            (&new.metadata.uid, new.generation(), Leaving::of(new))
                == (&began.metadata.uid, began.generation(), Leaving::of(began))
        };
        let deployment = view.get(place).filter(is_same_work).unwrap_or(began).clone();
        let status = deployer.report(&deployment, result, clock);
        if began.is_deleting() || status == deployment.status {
            return deployer.is_woken;
        }
        if !self.upstream.is_current(place, Some(&deployment)) {
            deployer.wake_at = Some(clock.elapsed + RETRY);
            return deployer.is_woken;
        }
        let is_woken = deployer.is_woken;
        if let Some(trace) = &mut self.trace {
            let said = status.report.conditions.iter().find(|it| !it.message.is_empty()).map(|it| &it.message);
            trace.push(format!(
                "  {place:?} says {said:?} {:?}",
                status.intent.as_ref().map(|it| (it.count, it.uninstall))
            ));
        }
        let (metadata, spec) = (deployment.metadata.clone(), deployment.spec.clone());
        self.upstream.write(
            place,
            Some(BundleDeployment { metadata, spec, status, ..BundleDeployment::default() }),
            view,
        );
        is_woken
    }
}

fn describe(write: &Write) -> String {
    match write {
        Write::Create(placement) => format!("creates {}", placement.item.id),
        Write::Apply(placement) => format!("applies {}", placement.item.id),
        Write::Undo(item, _) | Write::Correct(item, _) => format!("patches {}", item.id),
        Write::Delete(permit) => format!("deletes {} {}", permit.item().id, permit.uid()),
        Write::BeginRecord(it, _) | Write::UpdateRecord(it, _) => {
            let leftovers = Vec::from_iter(it.items.leftovers.iter().map(|item| &item.id.name));
            format!("records {} {:?} {:?} with leftovers {leftovers:?}", it.reference(), it.notes.operation, it.status)
        }
        Write::DeleteRecord(key, revision) => format!("forgets {key}:{revision}"),
        Write::CreateNamespace(_) => "creates its namespace".into(),
        _ => "tidies".into(),
    }
}
