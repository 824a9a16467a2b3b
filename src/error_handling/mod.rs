//! Failures, and what follows from them. No I/O.
//!
//! Code that fails returns a [`Failure`]. A controller gathers its pass in an [`Outcome`], and [`judge`] turns that
//! into a [`Verdict`]: conditions, `status.failures`, events and the time of the next pass. Retryable failures are
//! logged and tried again, and reach the status only if they last; terminal ones reach it at once.

mod api_error;
mod catalogue;
mod clocks;
mod conditions;
mod entries;
mod failure;
mod outcome;
mod redact;
mod schedule;
mod time_out;
mod verdict;

pub use api_error::ApiError;
pub use catalogue::{Description, Recovery, describe};
pub(crate) use clocks::{Awaited, Clocks};
pub(crate) use conditions::headline;
pub use failure::{Failure, Result, and_more, with_causes};
pub(crate) use outcome::BESIDE_THE_STAGES;
pub use outcome::{Outcome, Progress};
pub use redact::{MASK, MAX_MESSAGE_BYTES, capped, hide, mask, presentable, redact};
pub(crate) use schedule::{LASTING, retry_delay, slow_retry_delay};
pub use schedule::{RECHECK_INTERVAL, backoff};
pub(crate) use time_out::DEFAULT_TIME_OUT;
pub use verdict::{Circumstances, Event, MAX_LISTED_FAILURES, Verdict, judge};

#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_over_time;
