//! Roll-ups from deployments to Bundles, GitRepos, HelmOps, Clusters and groups. No I/O.

mod cluster;
mod dependencies;
mod deployment;
mod display;
mod ground;
pub(crate) mod patience;
pub(crate) mod removals;
mod resources;
mod roll_up;
mod source;
mod whereabouts;

pub(crate) use cluster::can_decrypt;
pub use cluster::{Agent, Reach, cluster_roll_up, cluster_status, group_roll_up, group_status, has_stock_agent, reach};
pub(crate) use cluster::{DeployLabel, MISSED_HEARTBEATS, is_left_by_fleet};
pub use dependencies::dependencies_of;
pub(crate) use dependencies::depends_on;
pub(crate) use deployment::may_quote_secrets;
pub use deployment::{deployment_display, deployment_standing, deployment_state};
pub use display::{bundle_display, ready_of};
pub(crate) use ground::Ground;
pub(crate) use resources::{ObjectState, object_states};
pub(crate) use roll_up::MAX_LISTED_CHILDREN;
pub use roll_up::{ChildKind, RollUp, Standing, worst_state};
pub use source::SourceRollUp;
pub(crate) use source::{has_no_target, has_yet_to_prune};
pub(crate) use whereabouts::Whereabouts;

#[cfg(test)]
mod tests;
pub(crate) use self::resources::shorten_table;
