//! Says on each ImageScan that nothing acts on it.

use std::sync::Arc;

use super::context::Context;
use crate::api::{ConditionType, ImageScan, ImageScanStatus, Reason};
use crate::error_handling::{Failure, Outcome};
use crate::k8s::{Cache, Key, Queue, Selection};

pub async fn run(context: Arc<Context>) {
    let (scans, queue) = (Cache::<ImageScan>::new(context.client.clone(), Selection::default()), Queue::default());
    let _subscription = scans.wake_on_input(&queue);
    let pass = |key: Key| {
        let (context, scans) = (context.clone(), scans.clone());
        async move {
            let scan = context.ours(&scans, &key)?;
            let message = "image scans are not supported; delete this, and update image tags in git with another tool";
            let outcome = Outcome::of(ConditionType::ImageScanned, Err(Failure::new(Reason::Unsupported, message)));
            let status = |report| ImageScanStatus { report, ..scan.status.clone() };
            context.reporter.report(&scans, &scan, outcome, status).await.soonest()
        }
    };
    tokio::join!(scans.clone().run(), queue.run(1, pass));
}
