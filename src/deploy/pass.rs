//! One pass: observe, plan one step, act, and again, until the plan is empty or waits.

use std::time::{Duration, Instant};

use super::act;
use super::model::masking;
use super::model::object::ObjectId;
use super::model::pass_result::PassResult;
use super::model::record::notes::Operation;
use super::observe::observer::{CONCURRENT_REQUESTS, Observer, Sources, Watcher};
use super::observe::peers::follow;
use super::observe::read::read;
use super::observe::start::{Subject, start};
use super::plan::deletion::{Cause, Permit};
use super::plan::facts::Facts;
use super::plan::memory::Memory;
use super::plan::step::Write;
use super::plan::{Plan, plan, unobserved};
use crate::api::deletion::{Departure, Leaving, SourceRef};
use crate::api::keys::label;
use crate::api::{BundleDeployment, Reason};
use crate::error_handling::{Failure, presentable};
use crate::k8s::Meta;
use crate::sops::Decrypted;
use crate::target::commits::ordering_version;
use crate::together::together;

/// Far more than the waves, kinds and hooks of any bundle take. Then the other deployments get their turn.
pub const MAX_STEPS: usize = 20_000;

pub fn too_many_steps() -> Failure {
    Failure::waiting(Reason::TimedOut, "the pass has taken too many steps, and goes on later")
}

pub async fn run(sources: &Sources, watcher: &Watcher, memory: &mut Memory, subject: Subject) -> PassResult {
    let result = match start(sources, watcher, memory, subject.clone()).await {
        Ok((observer, start)) => {
            let mut facts = Facts::new(start, std::mem::take(memory));
            let (mut pruned, before) = (Vec::new(), decrypted(&observer, &facts));
            let mut result = carry_out(&observer, &mut facts, &mut pruned)
                .await
                .unwrap_or_else(|| unobserved(&subject.deployment, &subject.goal, too_many_steps()));
            masking::mask_result(&mut result, &before.and(&decrypted(&observer, &facts)));
            observer.expires_in.lock().iter().for_each(|wait| result.expire_in(*wait));
            *memory = facts.memory;
            PassResult { pruned, ..result }
        }
        Err(failure) => unobserved(&subject.deployment, &subject.goal, failure),
    };
    // A pass that an outage cut short has not looked at all that it must keep watching.
    if !result.was_cut_short() {
        watcher.interests.drop_stale();
    }
    result
}

/// All that the cluster may quote.
fn decrypted(observer: &Observer, facts: &Facts) -> Decrypted {
    let unrecorded = observer.kept().rendering.as_ref().and_then(|it| Some(it.result.as_ref().ok()?.decrypted.clone()));
    let releases = facts.start.latest.iter().chain(&facts.start.others);
    releases.fold(unrecorded.unwrap_or_default(), |all, release| all.and(&release.secrecy.all()))
}

async fn carry_out(observer: &Observer<'_>, facts: &mut Facts, pruned: &mut Vec<ObjectId>) -> Option<PassResult> {
    for _ in 0..MAX_STEPS {
        match plan(facts, Instant::now()) {
            Plan::Read(reads) => {
                let known = &*facts;
                for fact in together(CONCURRENT_REQUESTS, reads.into_iter().map(|it| read(observer, known, it))).await {
                    facts.learn(fact, Instant::now());
                }
            }
            Plan::Write(writes) => {
                let known = &*facts;
                let replies =
                    together(CONCURRENT_REQUESTS, writes.iter().map(|it| act::write(observer, known, it))).await;
                for (write, reply) in writes.into_iter().zip(replies) {
                    if let (Write::Delete(permit), Ok(_)) = (&write, &reply) {
                        log_deletion(facts, permit);
                        pruned.extend(permit.is_for_good().then(|| permit.item().id.clone()));
                    }
                    facts.learn_from(write, reply, Instant::now());
                }
            }
            Plan::Done(conclusion) => {
                conclusion.update(&mut facts.memory, Instant::now());
                conclusion.follows.iter().for_each(|peer| follow_peer(observer, facts, peer));
                return Some(conclusion.result);
            }
        }
    }
    None
}

fn log_deletion(facts: &Facts, permit: &Permit) {
    let deployment = &*facts.start.deployment;
    let is_going_back = facts.start.latest.as_ref().is_some_and(|it| it.notes.operation == Operation::Rollback);
    let why = match (permit.cause(), Leaving::of(deployment).map(|leaving| leaving.departure)) {
        (Cause::Rerun, _) => "it has had its run",
        (Cause::Recreation, _) => "it cannot be changed, and is made anew",
        (Cause::ReleaseNamespace, _) => "its bundle has gone, and deleteNamespace is set",
        (Cause::Unwanted, Some(Departure::Removed)) => "the source no longer has its bundle",
        (Cause::Unwanted, Some(Departure::Untargeted | Departure::Mistargeted)) => {
            "its bundle no longer targets the cluster"
        }
        (Cause::Unwanted, Some(Departure::Deleted)) => "its bundle or source was deleted",
        (Cause::Unwanted, None) if is_going_back => "helm.atomic undoes the revision that made it",
        (Cause::Unwanted, None) => "its bundle no longer has it",
    };
    let source = SourceRef::of(deployment).map(|it| format!("{} {}/{}", it.kind, it.namespace, it.name));
    let (bundle, cluster) = (deployment.name_str(), deployment.label(label::CLUSTER));
    let (commit, deleted) = (ordering_version(deployment), presentable(&permit.item().id.to_string()));
    tracing::info!(source, bundle, cluster, commit, "deleted {deleted}: {why}");
}

fn follow_peer(observer: &Observer, facts: &Facts, name: &str) {
    follow(&observer.watcher.interests, Some(name));
    // Its news may have come between the look and the listening.
    let upstream = &observer.sources.upstream;
    let seen = facts.peers().ok().and_then(|peers| peers.get(name)).map(BundleDeployment::revision);
    if upstream.deployments.get(&upstream.key(name)).map(|peer| peer.revision()) != seen {
        observer.expire_in(Duration::ZERO);
    }
}
