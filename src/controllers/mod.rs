//! One controller for each kind: observe, plan, act, report.

pub(crate) mod agents;
mod beside_fleet;
mod bundle;
pub mod bundle_writer;
mod cluster;
mod cluster_group;
pub(crate) mod commits;
pub(crate) mod config;
mod content;
pub mod context;
pub(crate) mod definitions;
pub(crate) mod deletions;
pub mod deployment;
mod driver;
pub mod gauges;
mod git_repo;
mod helm_op;
mod image_scan;
pub mod metrics;
mod notifier;
pub(crate) mod policy;
mod prunings;
pub mod registration;
pub mod report;
mod schedule;
mod secrets;
mod source;

use std::sync::Arc;

use tokio::task::JoinSet;

pub(crate) use self::cluster::kubeconfig_secret;
pub use self::cluster::local_cluster;
use self::context::Context;
pub use self::git_repo::{Prompts, polling_interval, settings_of};
pub(crate) use self::git_repo::{branch_of, chart_access, emptied, leader_of, unbuilt};

/// Runs every controller until dropped. The context's caches must be synced.
pub async fn run(context: &Arc<Context>, prompts: &Prompts) {
    // First, or on a new installation a GitRepo would for a moment be Ready on no cluster.
    cluster::bootstrap::attempt(context).await;
    // Before any pass judges an agent. The Clusters report a failure.
    let _ = config::adopt_ground(context).await;
    let mut controllers = JoinSet::new();
    let board = Arc::new(deletions::board::Board::new(metrics::METRICS.queue("Deletions")));
    let (prompts, posts) = (prompts.clone(), board.clone());
    start(&mut controllers, context, "GitRepo", move |context| git_repo::run(context, prompts.clone(), posts.clone()));
    start(&mut controllers, context, "Deletions", move |context| deletions::run(context, board.clone()));
    start(&mut controllers, context, "BesideFleet", beside_fleet::run);
    start(&mut controllers, context, "HelmOp", helm_op::run);
    start(&mut controllers, context, "Bundle", bundle::run);
    start(&mut controllers, context, "Content", content::run);
    start(&mut controllers, context, "Cluster", cluster::run);
    start(&mut controllers, context, "ClusterGroup", cluster_group::run);
    start(&mut controllers, context, "Schedule", schedule::run);
    start(&mut controllers, context, "Notifier", notifier::run);
    start(&mut controllers, context, "ImageScan", image_scan::run);
    start(&mut controllers, context, "Agents", agents::run);
    start(&mut controllers, context, "Registration", registration::run);
    controllers.join_next().await;
}

/// One that panics is started again, and the others go on.
fn start<Run: Future<Output = ()> + Send + 'static>(
    controllers: &mut JoinSet<()>,
    context: &Arc<Context>,
    name: &'static str,
    run: impl Fn(Arc<Context>) -> Run + Send + Sync + 'static,
) {
    let context = context.clone();
    controllers.spawn(crate::work::supervise(name, move || run(context.clone())));
}
