//! Plimsoll: a GitOps reconciler that speaks Rancher Fleet's API. `docs/architecture.md` is the map.

pub mod agent;
pub mod api;
pub mod bundle;
pub mod cli;
pub mod controllers;
pub mod error_handling;
pub mod go_json;
pub mod k8s;
pub mod names;
pub mod render;
pub mod source;
pub mod status;
pub mod target;
pub mod webhook;
pub mod yaml;
