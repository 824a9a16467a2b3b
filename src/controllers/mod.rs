//! One controller for each kind: observe, plan, act, report.

mod bundle;
pub mod bundle_writer;
mod cluster;
mod cluster_group;
mod content;
pub mod context;
pub(crate) mod deletions;
pub mod deployment;
mod driver;
pub mod gauges;
mod git_repo;
mod helm_op;
mod image_scan;
pub mod metrics;
mod policy;
pub mod registration;
pub mod report;
mod schedule;
mod secrets;
mod source;

use std::sync::Arc;

use tokio::task::JoinSet;

pub use self::cluster::local_cluster;
use self::context::Context;
pub use self::git_repo::{Prompts, polling_interval, settings_of};

/// Runs every controller until dropped. The context's caches must be synced.
pub async fn run(context: &Arc<Context>, prompts: &Prompts) {
    // First, or on a new installation a GitRepo would for a moment be Ready on no cluster.
    cluster::bootstrap::attempt(context).await;
    let mut controllers = JoinSet::new();
    let board = Arc::new(deletions::board::Board::new(metrics::METRICS.queue("Deletions")));
    controllers.spawn(git_repo::run(context.clone(), prompts.clone(), board.clone()));
    controllers.spawn(deletions::run(context.clone(), board));
    controllers.spawn(helm_op::run(context.clone()));
    controllers.spawn(bundle::run(context.clone()));
    controllers.spawn(content::run(context.clone()));
    controllers.spawn(cluster::run(context.clone()));
    controllers.spawn(cluster_group::run(context.clone()));
    controllers.spawn(schedule::run(context.clone()));
    controllers.spawn(image_scan::run(context.clone()));
    controllers.spawn(registration::run(context.clone()));
    // None of them ends but by a panic, after which the caller starts them all afresh.
    controllers.join_next().await;
}
