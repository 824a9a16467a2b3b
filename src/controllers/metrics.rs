//! The counters that are kept as work happens.

use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::error_handling::Failure;
use crate::k8s::Queue;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Metrics {
    failures: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    queues: Mutex<Vec<(&'static str, Queue)>>,
}

impl Metrics {
    /// A new queue, whose depth is reported under `name`.
    pub fn queue(&self, name: &'static str) -> Queue {
        let queue = Queue::default();
        self.queues.lock().push((name, queue.clone()));
        queue
    }

    pub(super) fn count_failure(&self, kind: &str, failure: &Failure) {
        let (reason, class) = (failure.reason.to_string(), failure.class().to_string());
        self.failures.get_or_create(&vec![("kind", kind.to_owned()), ("reason", reason), ("class", class)]).inc();
        if failure.is_retryable() {
            self.retries.get_or_create(&vec![("kind", kind.to_owned())]).inc();
        }
    }
}
