//! Decides what a pass does next. Pure: facts and the time go in, and a value comes out.
//!
//! Every call plans from the top, and stops at the first thing that has yet to be read or written.

pub mod atomic;
mod by_hand;
pub mod deletion;
mod drift;
pub mod facts;
mod health;
pub mod history;
mod hooks;
pub mod install;
mod jobs;
pub mod memory;
mod monitor;
mod namespace;
mod object;
mod ownership;
pub mod planning;
mod removal;
mod revision;
pub mod step;
#[cfg(test)]
mod tests;
mod tries;
pub mod uninstall;

use std::time::Instant;

use self::facts::{Facts, Goal};
use self::planning::{Conclusion, Planning};
use self::step::{Read, Stop, Write};
use super::model::intent::last_wanted;
use super::model::pass_result::{Completion, PassResult};
use super::model::steps::{StepName, Steps};
use crate::api::deletion::Leaving;
use crate::api::{BundleDeployment, IntentStatus, Reason, UninstallPhase};
use crate::error_handling::Failure;

const MAX_LISTED_HELD: usize = 100;

/// One step of a pass. What it lists may be done at the same time.
pub enum Plan {
    Read(Vec<Read>),
    Write(Vec<Write>),
    /// Nothing more can be done now.
    Done(Box<Conclusion>),
}

pub fn plan(facts: &Facts, now: Instant) -> Plan {
    let (mut cx, deployment) = (Planning { facts, now, out: Conclusion::default() }, &*facts.start.deployment);
    let planned = match &facts.start.goal {
        Goal::Deploy { dependencies } => install::install(&mut cx, dependencies.as_ref()),
        Goal::Uninstall => uninstall::uninstall(&mut cx).map(|(steps, phase)| {
            let is_held = steps.stop().is_none() && steps.failures().any(|it| it.reason == Reason::DeletionHeld);
            let is_held = is_held && phase != UninstallPhase::Done;
            cx.out.result.completion = if is_held { Completion::Held } else { Completion::Outstanding };
            cx.out.result.intent = Some(leaving(deployment, phase));
            steps
        }),
    };
    let mut out = cx.out;
    out.result.steps = match planned {
        Ok(steps) => steps,
        Err(Stop::Read(reads)) => return Plan::Read(reads),
        Err(Stop::Write(writes)) => return Plan::Write(writes),
        Err(Stop::Early(result)) => Steps::of(StepName::Render, result),
    };
    let latest = facts.start.latest.as_deref().filter(|_| out.speaks_for_latest);
    let said = deployment.status.intent.as_ref();
    let intent = latest.map(|release| install::intent_of(deployment, release)).or(out.result.intent.take());
    // An approval lasts for as long as the request does, so an outage must not withdraw that. Nor does it
    // end a hand-over.
    let standing = said.filter(|_| out.result.was_cut_short());
    let needs_clearance = out.needs_clearance || standing.is_some_and(|it| it.needs_clearance);
    let mut heirs = standing.map(|it| it.heirs.clone()).unwrap_or_default();
    heirs.append(&mut out.heirs);
    out.held.extend(standing.iter().flat_map(|it| it.held.iter().cloned()));
    let held = out.held.iter().take(MAX_LISTED_HELD).cloned().collect();
    let held_count = out.held.len().max(standing.map_or(0, |it| it.held_count));
    // With no intent at all, the objects that a rollback lists would pass for what the deployment wants.
    let is_rolled_back = facts.start.latest.as_ref().is_some_and(|latest| latest.notes.abandoned.is_some());
    let unsaid = || IntentStatus { objects: last_wanted(deployment).0.into_owned(), ..IntentStatus::default() };
    out.result.intent = intent
        .or_else(|| said.cloned())
        .or_else(|| is_rolled_back.then(unsaid))
        .map(|intent| IntentStatus { needs_clearance, held, held_count, heirs, ..intent });
    out.result.began_revision = facts.began_revision;
    Plan::Done(Box::new(out))
}

/// How a pass ends that could not read what every plan starts from.
pub fn unobserved(deployment: &BundleDeployment, goal: &Goal, failure: Failure) -> PassResult {
    match goal {
        Goal::Deploy { dependencies } => {
            let intent = install::unrendered(deployment, &failure);
            let (steps, hidden) = install::unbegun_steps(dependencies.as_ref(), failure.into());
            let failures = hidden.into_iter().filter(Failure::is_retryable).map(Failure::housekeeping).collect();
            PassResult { steps, intent, failures, ..PassResult::default() }
        }
        Goal::Uninstall => PassResult {
            steps: Steps::of(StepName::Uninstall, failure),
            completion: Completion::Outstanding,
            intent: Some(leaving(deployment, UninstallPhase::Begun)),
            ..PassResult::default()
        },
    }
}

/// The objects stay listed, so that whoever takes over a Job finds its result.
fn leaving(deployment: &BundleDeployment, phase: UninstallPhase) -> IntentStatus {
    IntentStatus {
        objects: last_wanted(deployment).0.into_owned(),
        leaving: Leaving::of(deployment).map(|leaving| leaving.mark.to_owned()).unwrap_or_default(),
        uninstall: Some(phase),
        ..IntentStatus::default()
    }
}
