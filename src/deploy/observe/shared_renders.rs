//! Lets the clusters of one process share a run of `helm` or `kustomize` whose inputs are equal.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::discovery::capabilities;
use crate::deploy::client::api::Api;
use crate::error_handling::{Failure, Result};
use crate::go_json;
use crate::render::{self, Rendered, Request};
use crate::work::{Job, aside};

/// For the clusters that a rollout reaches a little later.
const LIFETIME: Duration = Duration::from_secs(300);
/// Far less than the time after which a failure is checked again.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);
/// As JSON. A larger result goes only to those who were waiting for it.
const MAX_KEPT_BYTES: usize = 8 << 20;
/// How long a run that talks to another cluster is waited for. That cluster may have stopped answering.
const LIVE_PATIENCE: Duration = Duration::from_secs(5);

static CLUSTERS: AtomicUsize = AtomicUsize::new(0);
static RESULTS: LazyLock<Mutex<Results>> = LazyLock::new(Mutex::default);

/// Whoever holds the lock of an empty one is rendering.
type Slot = tokio::sync::Mutex<Option<Result<Shared>>>;

#[derive(Clone)]
struct Shared {
    rendered: Arc<Rendered>,
    /// As JSON.
    bytes: usize,
}

impl Shared {
    fn of(rendered: &Rendered) -> Self {
        let objects = rendered.objects.iter().chain(&rendered.hooks).chain(&rendered.crds).map(|object| &object.value);
        let values = objects.chain([&rendered.chart, &rendered.default_values]);
        let bytes = values.map(|value| value.to_string().len()).sum::<usize>() + rendered.notes.len();
        Self { rendered: Arc::new(rendered.clone()), bytes }
    }

    /// It counts against the memory budget as a render of its own would.
    async fn copy(self) -> Result<Rendered> {
        Job::current().unwrap_or_default().charge(render::MEMORY_PER_BYTE_OF_YAML * self.bytes as u64).await?;
        Ok(Arc::unwrap_or_clone(self.rendered))
    }
}

#[derive(Default)]
struct Results {
    /// By a hash of the inputs.
    slots: HashMap<String, Weak<Slot>>,
    /// Oldest first, each with its size.
    kept: VecDeque<(Arc<Slot>, usize)>,
}

/// Counts one deployer for as long as it lives. With a single one, nothing is hashed or kept.
pub struct Membership(());

impl Membership {
    pub fn join() -> Self {
        CLUSTERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    pub fn has_company(&self) -> bool {
        CLUSTERS.load(Ordering::Relaxed) > 1
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        CLUSTERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One cluster's part in the renders of one request. Its pass does without a worker throughout, or the other clusters
/// would wait whenever this one's workers are all busy.
pub struct Sharing<'a> {
    request: &'a Request<'a>,
    /// With the rights that Helm has.
    api: &'a Api,
    inputs: String,
}

impl<'a> Sharing<'a> {
    /// `None` if no program runs. `keys` is the version of the keys that have opened the request's files.
    pub fn of(request: &'a Request<'a>, keys: &str, api: &'a Api) -> Option<Self> {
        let job = Job::current().unwrap_or_default();
        let sharing = || Self { request, api, inputs: hash_of(job.source(), request, keys) };
        render::runs_a_program(request.files, request.options).then(sharing)
    }

    /// No template runs for these, so they are the same even where the objects are not.
    pub async fn crds(&self) -> Result<Vec<render::Object>> {
        let render = async { render::crds(self.request).await.map(|crds| Rendered { crds, ..Rendered::default() }) };
        Ok(aside(once(format!("{} crds", self.inputs), render)).await?.crds)
    }

    pub async fn objects(&self, render: impl Future<Output = Result<Rendered>>) -> Result<Rendered> {
        let is_live = self.request.kubeconfig.is_some();
        if !render::gives_the_same_everywhere(self.request.files, self.request.options, is_live)? {
            return render.await;
        }
        if !is_live {
            return aside(once(self.inputs.clone(), render)).await;
        }
        aside(self.once_for_its_capabilities(render)).await
    }

    async fn once_for_its_capabilities(&self, render: impl Future<Output = Result<Rendered>>) -> Result<Rendered> {
        let Some(served) = capabilities(self.api).await else { return render.await };
        let slot = slot_for(format!("{} {served}", self.inputs));
        let Ok(mut result) = wait_for(tokio::time::timeout(LIVE_PATIENCE, slot.lock())).await? else {
            return render.await;
        };
        if let Some(shared) = result.clone() {
            drop(result);
            return shared?.copy().await;
        }
        // A failure may be this cluster's own, and so may a kind that has arrived meanwhile.
        let rendered = render.await?;
        if capabilities(self.api).await == Some(served) {
            keep(&slot, result.insert(Ok(Shared::of(&rendered))));
        }
        Ok(rendered)
    }
}

fn hash_of(source: &str, request: &Request, keys: &str) -> String {
    let Request { name, path, files, options, chart_version, revision, is_upgrade, kube_version, kubeconfig: _ } =
        *request;
    let sizes = Vec::from_iter(files.iter().map(|(name, bytes)| (name, bytes.len())));
    let rest = (source, name, path, sizes, options, keys, chart_version, revision, is_upgrade, kube_version);
    hex::encode(files.values().fold(Sha256::new_with_prefix(go_json::to_vec(&rest)), Sha256::chain_update).finalize())
}

/// If the first to ask is cancelled or meets an outage, the next one renders.
async fn once(inputs: String, render: impl Future<Output = Result<Rendered>>) -> Result<Rendered> {
    let slot = slot_for(inputs);
    let mut result = wait_for(slot.lock()).await?;
    if let Some(shared) = result.clone() {
        drop(result);
        return shared?.copy().await;
    }
    let rendered = render.await;
    if !rendered.as_ref().is_err_and(|failure| failure.is_retryable()) {
        keep(&slot, result.insert(rendered.as_ref().map(Shared::of).map_err(Failure::clone)));
    }
    rendered
}

async fn wait_for<T>(turn: impl Future<Output = T>) -> Result<T> {
    Job::current().unwrap_or_default().wait_for("the same render for another cluster", turn).await
}

fn slot_for(inputs: String) -> Arc<Slot> {
    let slots = &mut RESULTS.lock().slots;
    slots.get(&inputs).and_then(Weak::upgrade).unwrap_or_else(|| {
        let slot = Arc::default();
        slots.retain(|_, slot| slot.strong_count() > 0);
        slots.insert(inputs, Arc::downgrade(&slot));
        slot
    })
}

fn keep(slot: &Arc<Slot>, result: &Result<Shared>) {
    let (lifetime, bytes) = match result {
        Ok(shared) => (LIFETIME, shared.bytes),
        Err(failure) => (FAILURE_LIFETIME, failure.message().len()),
    };
    if bytes > MAX_KEPT_BYTES {
        return;
    }
    let kept = &mut RESULTS.lock().kept;
    kept.push_back((slot.clone(), bytes));
    while kept.iter().map(|(_, bytes)| bytes).sum::<usize>() > MAX_KEPT_BYTES {
        kept.pop_front();
    }
    let slot = Arc::downgrade(slot);
    tokio::spawn(async move {
        tokio::time::sleep(lifetime).await;
        RESULTS.lock().kept.retain(|(kept, _)| Arc::as_ptr(kept) != slot.as_ptr());
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Reason;

    /// How many of three clusters render, if each render ends like this.
    #[rstest::rstest]
    #[case::objects(None, 1)]
    #[case::a_broken_template(Some(Reason::RenderFailed), 1)]
    #[case::a_full_disk(Some(Reason::StorageUnavailable), 3)]
    #[tokio::test]
    async fn a_result_is_shared_unless_another_try_may_do_better(#[case] reason: Option<Reason>, #[case] runs: usize) {
        let count = AtomicUsize::new(0);
        let cluster = || {
            once(format!("{reason:?}"), async {
                count.fetch_add(1, Ordering::Relaxed);
                tokio::task::yield_now().await;
                reason.map_or(Ok(Rendered::default()), |reason| Err(Failure::new(reason, "no")))
            })
        };
        let (first, second) = tokio::join!(cluster(), cluster());
        let reasons = [first, second, cluster().await].map(|result| result.err().map(|failure| failure.reason));
        assert_eq!((reasons, count.into_inner()), ([reason; 3], runs));
    }

    #[tokio::test]
    async fn the_next_cluster_renders_if_the_first_is_cancelled() {
        let notes = async { Ok(Rendered { notes: "second".into(), ..Rendered::default() }) };
        let mut first = Box::pin(once("cancelled".into(), std::future::pending()));
        let mut second = Box::pin(once("cancelled".into(), notes));
        assert!(futures::poll!(&mut first).is_pending() && futures::poll!(&mut second).is_pending());
        drop(first);
        assert_eq!(second.await.unwrap().notes, "second");
    }
}
