//! The counters that are kept as work happens.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::error_handling::Failure;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Metrics {
    failures: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
}

impl Metrics {
    pub(super) fn count_failure(&self, kind: &str, failure: &Failure) {
        let (reason, class) = (failure.reason.to_string(), failure.class().to_string());
        self.failures.get_or_create(&vec![("kind", kind.to_owned()), ("reason", reason), ("class", class)]).inc();
        if failure.is_retryable() {
            self.retries.get_or_create(&vec![("kind", kind.to_owned())]).inc();
        }
    }
}
