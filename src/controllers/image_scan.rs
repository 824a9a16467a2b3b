//! Says on each ImageScan that nothing acts on it.

use std::sync::Arc;

use super::context::Context;
use super::driver::{self, Reconciler, StatusOf};
use crate::api::{ConditionType, ImageScan, ImageScanStatus, Reason};
use crate::error_handling::{Failure, Outcome, Result};
use crate::k8s::{Cache, Queue, Selection};

struct Controller(Cache<ImageScan>);

pub async fn run(context: Arc<Context>) {
    let (scans, queue) = (Cache::<ImageScan>::new(context.client.clone(), Selection::default()), Queue::default());
    let _subscription = scans.wake_on_input(&queue);
    tokio::join!(scans.clone().run(), driver::run(&context, Arc::new(Controller(scans)), &queue, 1));
}

impl Reconciler for Controller {
    type Object = ImageScan;
    type Found = ();
    const CONDITION: ConditionType = ConditionType::ImageScanned;

    fn cache(&self) -> &Cache<ImageScan> {
        &self.0
    }

    async fn converge(&self, _: &ImageScan, _: &mut Outcome) -> Result<()> {
        let message = "image scans are not supported; delete this, and update image tags in git with another tool";
        Err(Failure::new(Reason::Unsupported, message))
    }

    fn sum_up<'a>(&'a self, scan: &'a ImageScan, _: Option<()>, _: &mut Outcome) -> StatusOf<'a, ImageScan> {
        Box::new(|report| ImageScanStatus { report, ..scan.status.clone() })
    }
}
