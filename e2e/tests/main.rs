//! End-to-end tests: the real binary against a real API server and a real git server.
//!
//! They are one program, so that they share those servers.

// Tells clippy that the helpers are test code too.
#![cfg(test)]

#[macro_use]
mod story;

mod agent_recovery;
mod agents;
mod applying;
mod beside_fleet;
mod charts;
mod clusters;
mod command_line;
mod commit_labels;
mod content;
mod deletions;
mod drift;
mod edge;
mod every_reason;
mod explained_failures;
mod fleets_agent;
mod generated;
mod git_access;
mod harness;
mod image;
mod isolation;
mod jobs;
mod like_fleet;
mod limits;
mod migrate;
mod oci_storage;
mod outages;
mod pruning;
mod push_to_deploy;
mod rancher_ui;
mod real_servers;
mod remote_charts;
mod shared_renders;
mod soak;
mod steps;
mod stored_formats;
mod takeover;
mod targeting;
mod telling;
mod tenants;
mod tools;
mod trust;
mod truth;
mod web_page;
mod webhooks;
