//! End-to-end tests: the real binary against a real API server and a real git server.
//!
//! They are one program, so that they share those servers.

// Tells clippy that the helpers are test code too.
#![cfg(test)]

mod charts;
mod clusters;
mod explained_failures;
mod git_access;
mod harness;
mod oci_storage;
mod outages;
mod push_to_deploy;
mod rancher_ui;
mod soak;
mod webhooks;
