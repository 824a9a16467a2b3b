//! Failures, and what follows from them. No I/O.
//!
//! Code that fails returns a [`Failure`]. A controller gathers its pass in an [`Outcome`], and [`judge`] turns that
//! into a [`Verdict`]: conditions, `status.failures`, events and the time of the next pass. Retryable failures are
//! logged and tried again, and reach the status only if they last; terminal ones reach it at once. For a GitRepo or
//! HelmOp the same judgement also brings its history up to date, and gives each `Transition` that this means.

mod api_error;
mod catalogue;
mod clocks;
mod conditions;
mod entries;
mod failure;
mod history;
mod incidents;
mod outcome;
mod redact;
mod schedule;
mod source_facts;
mod time_out;
mod transition;
mod verdict;

pub use api_error::ApiError;
pub use catalogue::{Description, Recovery, describe};
pub(crate) use clocks::{Awaited, Clocks};
pub(crate) use conditions::headline;
pub use failure::{Failure, Result, and_more, with_causes};
pub(crate) use incidents::is_everywhere;
pub(crate) use outcome::BESIDE_THE_STAGES;
pub use outcome::{Outcome, Progress};
pub use redact::{MASK, MAX_MESSAGE_BYTES, capped, hide, mask, presentable, redact};
pub(crate) use schedule::{LASTING, next_try, retry_delay, slow_retry_delay};
pub use schedule::{RECHECK_INTERVAL, backoff};
pub(crate) use source_facts::{BundleFacts, Knowledge, SourceFacts};
pub(crate) use time_out::DEFAULT_TIME_OUT;
pub(crate) use transition::{Pruning, Transition, short};
pub use verdict::{Circumstances, Event, MAX_LISTED_FAILURES, Verdict, judge};
pub(crate) use verdict::{Judgement, judge_in_full};

#[cfg(test)]
pub(crate) mod story;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_of_history;
#[cfg(test)]
mod tests_over_time;
