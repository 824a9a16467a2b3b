//! One pass: observe, plan one step, act, and again, until the plan is empty or waits.

use std::time::{Duration, Instant};

use super::act;
use super::model::pass_result::PassResult;
use super::observe::observer::{CONCURRENT_REQUESTS, Observer, Sources, Watcher};
use super::observe::peers::follow;
use super::observe::read::read;
use super::observe::start::{Subject, start};
use super::plan::facts::Facts;
use super::plan::memory::Memory;
use super::plan::{Plan, plan, unobserved};
use crate::api::{BundleDeployment, Reason};
use crate::error_handling::Failure;
use crate::k8s::Meta;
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
            let mut result = carry_out(&observer, &mut facts)
                .await
                .unwrap_or_else(|| unobserved(&subject.deployment, &subject.goal, too_many_steps()));
            observer.expires_in.lock().iter().for_each(|wait| result.expire_in(*wait));
            *memory = facts.memory;
            result
        }
        Err(failure) => unobserved(&subject.deployment, &subject.goal, failure),
    };
    // A pass that an outage cut short has not looked at all that it must keep watching.
    if !result.was_cut_short() {
        watcher.interests.drop_stale();
    }
    result
}

async fn carry_out(observer: &Observer<'_>, facts: &mut Facts) -> Option<PassResult> {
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

fn follow_peer(observer: &Observer, facts: &Facts, name: &str) {
    follow(&observer.watcher.interests, Some(name));
    // Its news may have come between the look and the listening.
    let upstream = &observer.sources.upstream;
    let seen = facts.peers().ok().and_then(|peers| peers.get(name)).map(BundleDeployment::revision);
    if upstream.deployments.get(&upstream.key(name)).map(|peer| peer.revision()) != seen {
        observer.expire_in(Duration::ZERO);
    }
}
