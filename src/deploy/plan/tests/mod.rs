//! A table for each rule of the plan. A row is a world, what the next pass changes in it, and how that pass ends.

mod atomic;
mod by_hand;
mod cluster;
mod drift;
pub(super) mod fixtures;
mod force;
mod health;
mod history;
mod hooks;
mod jobs;
mod namespace;
mod object;
mod ownership;
mod pass;
mod removal;
mod revision;
mod uninstall;
mod world;

mod prelude {
    pub(super) use rstest::rstest;
    pub(super) use serde_json::{Value, json};

    pub(super) use super::fixtures::*;
    pub(super) use super::world::{World, deployed, git};
    pub(super) use crate::api::Reason::*;
    pub(super) use crate::api::deletion::{Clearance, Departure, Hold};
}
