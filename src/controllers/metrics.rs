//! The counters that are kept as work happens.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::error_handling::Failure;
use crate::k8s::{Key, Queue};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

pub type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    failures: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    fetched: Family<Labels, Counter>,
    not_fetched: Family<Labels, Counter>,
    fetch_time: Family<Labels, Histogram>,
    push_to_applied: Histogram,
    pub(super) lacking_definitions: Gauge,
    pub(super) restored_definitions: Counter,
    queues: Mutex<Vec<(&'static str, Queue)>>,
}

impl Default for Metrics {
    fn default() -> Self {
        // From 10 ms to about 11 minutes.
        let seconds = || Histogram::new(exponential_buckets(0.01, 4.0, 9));
        Self {
            failures: Family::default(),
            retries: Family::default(),
            fetched: Family::default(),
            not_fetched: Family::default(),
            fetch_time: Family::new_with_constructor(seconds),
            push_to_applied: Histogram::new(exponential_buckets(0.05, 2.0, 15)),
            lacking_definitions: Gauge::default(),
            restored_definitions: Counter::default(),
            queues: Mutex::default(),
        }
    }
}

fn labels_of(repo: &Key) -> Labels {
    vec![("name", repo.name.to_string()), ("namespace", repo.namespace.to_string())]
}

impl Metrics {
    /// A new queue, whose depth counts under `name` for as long as it is in use.
    pub fn queue(&self, name: &'static str) -> Queue {
        let (queue, mut queues) = (Queue::default(), self.queues.lock());
        queues.retain(|(_, queue)| queue.is_shared());
        queues.push((name, queue.clone()));
        queue
    }

    pub(super) fn count_failure(&self, kind: &str, failure: &Failure) {
        let (reason, class) = (failure.reason.to_string(), failure.class().to_string());
        self.failures.get_or_create(&vec![("kind", kind.to_owned()), ("reason", reason), ("class", class)]).inc();
        if failure.is_retryable() {
            self.retries.get_or_create(&vec![("kind", kind.to_owned())]).inc();
        }
    }

    pub(super) fn count_fetch(&self, repo: &Key, has_succeeded: bool, took: Duration) {
        if has_succeeded { &self.fetched } else { &self.not_fetched }.get_or_create(&labels_of(repo)).inc();
        self.fetch_time.get_or_create(&labels_of(repo)).observe(took.as_secs_f64());
    }

    pub(super) fn forget_git_repo(&self, repo: &Key) {
        self.fetched.remove(&labels_of(repo));
        self.not_fetched.remove(&labels_of(repo));
        self.fetch_time.remove(&labels_of(repo));
    }

    pub(super) fn count_deployed_push(&self, took: Duration) {
        self.push_to_applied.observe(took.as_secs_f64());
    }

    /// For one scrape.
    pub fn registry(&self) -> Registry {
        let mut depths = BTreeMap::<_, usize>::new();
        for (name, queue) in self.queues.lock().iter().filter(|(_, queue)| queue.is_shared()) {
            *depths.entry(*name).or_default() += queue.depth();
        }
        let queues = Family::<Labels, Gauge>::default();
        for (name, depth) in depths {
            queues.get_or_create(&vec![("queue", name.to_owned())]).set(depth.try_into().unwrap_or(i64::MAX));
        }
        let mut registry = Registry::default();
        registry.register("plimsoll_failures", "Failures, by kind, reason and class", self.failures.clone());
        registry.register("plimsoll_retries", "Retryable failures, each of which is tried again", self.retries.clone());
        registry.register("plimsoll_queue_depth", "Objects that wait for a worker", queues);
        let help = "From the fetch that finds a commit until its GitRepo is Ready";
        registry.register("plimsoll_push_to_applied_seconds", help, self.push_to_applied.clone());
        let help = "CRDs that lack fields of Plimsoll's, which does nothing meanwhile";
        registry.register("plimsoll_definitions_lacking", help, self.lacking_definitions.clone());
        let help = "CRDs whose fields were put back";
        registry.register("plimsoll_definitions_restored", help, self.restored_definitions.clone());
        let fetches = registry.sub_registry_with_prefix("fleet_gitrepo_fetch_latest_commit");
        fetches.register("success", "Fetches that succeeded", self.fetched.clone());
        fetches.register("failure", "Fetches that failed", self.not_fetched.clone());
        fetches.register("duration_seconds", "How long fetches took", self.fetch_time.clone());
        registry
    }
}
