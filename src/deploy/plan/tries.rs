//! Whether a hook that has failed gets another try.

use std::time::Duration;

use super::planning::Planning;
use super::step::{Freshness, Planned};
use crate::deploy::model::hook::{DeletePolicy, Hook, HookEvent};
use crate::deploy::model::item::Item;
use crate::deploy::model::release::Release;
use crate::deploy::model::results::{FailedRun, name_of_try};
use crate::error_handling::{Failure, Result, slow_retry_delay};

/// How far the cluster's clock may be from ours.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

/// Where one hook stands, with the name of the run that this is about.
pub enum Turn {
    /// With the failure that stands meanwhile.
    Due(String, Option<Failure>),
    Ended(String, Result<()>),
}

/// `first` is the name of the hook's first run for this revision and event.
pub fn turn(
    cx: &mut Planning,
    release: &Release,
    (item, hook): (&Item, &Hook),
    event: HookEvent,
    first: &str,
) -> Planned<Turn> {
    let Some((tries, failed)) = cx.facts.results(&release.key)?.last_try(first, &item.id) else {
        return Ok(Turn::Due(first.to_owned(), None));
    };
    let (last, next) = (name_of_try(first, tries), name_of_try(first, tries.saturating_add(1)));
    let Some(failed) = failed else { return Ok(Turn::Ended(last, Ok(()))) };
    let mut failure = Failure::from(&failed.failure);
    // Later steps have already run after a tolerated failure, so there is no second try.
    if item.fail_ok || !item.id.runs_to_an_end() {
        return Ok(Turn::Ended(last, Err(failure)));
    }
    let is_asked_for = match cx.facts.object(item, Freshness::Confirmed)? {
        Some(live) => live.run.as_ref() == Some(&next),
        None => !hook.deletes(DeletePolicy::HookFailed) && !may_have_expired(cx, item, failed),
    };
    if event != HookEvent::PreDelete {
        return Ok(if is_asked_for { Turn::Due(next, None) } else { Turn::Ended(last, Err(failure)) });
    }
    // No push can mend a bundle that is gone, so this cannot wait for one.
    let message = format!("{failure}; it is tried again");
    failure = failure.reworded(message);
    let waited = failed.at.and_then(|at| cx.facts.start.time.duration_since(at).try_into().ok());
    let left = waited.map_or(Duration::ZERO, |waited| slow_retry_delay(tries - 1).saturating_sub(waited));
    if is_asked_for || left.is_zero() {
        return Ok(Turn::Due(next, Some(failure)));
    }
    cx.expire_in(left);
    Ok(Turn::Ended(last, Err(failure)))
}

fn may_have_expired(cx: &Planning, item: &Item, failed: &FailedRun) -> bool {
    let latest = cx.facts.start.time.checked_add(CLOCK_SKEW);
    failed.expires_at.map_or(item.expires, |expiry| !latest.is_ok_and(|latest| latest < expiry))
}
