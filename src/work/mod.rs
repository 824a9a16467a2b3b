//! Keeps one source's slow, greedy or crashing work from reaching the others.
//!
//! A pass steps [`aside`] while it waits for such work. The work is a [`Job`], which can be cancelled, and which
//! waits for its source's fair [`Shares`] of the [`Budget`].

mod budget;
pub(crate) mod job;
mod panics;
mod shares;
mod worker;

pub(crate) use self::budget::{Budget, MIB, budget};
pub(crate) use self::job::Job;
pub(crate) use self::panics::{caught, supervise};
pub(crate) use self::shares::{Shares, Turn};
pub(crate) use self::worker::{Worker, aside, keep_for_this_pass, kept_for_this_pass, unless_outdated, wakes};
