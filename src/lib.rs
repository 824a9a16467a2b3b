//! Plimsoll: a GitOps reconciler that speaks Rancher Fleet's API. `docs/architecture.md` is the map.

pub mod agent;
pub mod api;
mod blocking;
pub mod bundle;
mod charts;
pub mod cli;
pub mod controllers;
pub mod deploy;
pub mod error_handling;
mod fingerprint;
pub mod go_json;
pub mod k8s;
pub mod names;
mod notify;
mod random;
#[cfg(test)]
mod released_tests;
pub mod render;
mod signature;
#[cfg(test)]
mod simulation;
mod sops;
pub mod source;
pub mod status;
pub mod target;
mod together;
pub mod webhook;
mod work;
pub mod yaml;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1876);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
