//! Roll-ups from deployments to Bundles, GitRepos, HelmOps, Clusters and groups. No I/O.

mod deployment;

pub use deployment::{deployment_display, deployment_state};
