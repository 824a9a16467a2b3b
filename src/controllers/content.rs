//! Deletes Contents and OCI artifacts once nothing refers to them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;

use super::context::{Context, contents_of};
use super::metrics::METRICS;
use super::secrets;
use crate::api::Content;
use crate::api::keys::{label, secret_type};
use crate::error_handling::Result;
use crate::k8s::{Index, Key, Meta, Queue};
use crate::source::oci::Storage;

const WORKERS: usize = 4;
/// Another shard or `plimsoll apply` stores content a moment before it writes what refers to it.
const GRACE: Duration = Duration::from_secs(5);
/// After this long an artifact is left in a registry that is away, so that no copy of a login stays for ever.
const PATIENCE: Duration = Duration::from_secs(3600);

struct Collector {
    context: Arc<Context>,
    queue: Queue,
    /// The Secrets that open an artifact, and their copies, by the artifact's ID.
    access: Index<PartialObjectMeta<Secret>>,
    unused_since: Mutex<HashMap<Key, Instant>>,
}

pub async fn run(context: Arc<Context>) {
    let access = context.secrets.names().index(|secret| Vec::from_iter(artifact_of(secret)));
    let queue = METRICS.queue("Content");
    let wake = |queue: Queue| move |id: Key| queue.add_after(id, Duration::from_secs(1));
    let [contents, deployments, bundles, secrets] = std::array::from_fn(|_| wake(queue.clone()));
    let _subscriptions = [
        context.contents.on_change(move |_, new| new.map(Key::of).into_iter().for_each(&contents)),
        context.deployments.on_change(move |old, new| {
            let still_used = new.map(contents_of).unwrap_or_default();
            old.into_iter().flat_map(contents_of).filter(|id| !still_used.contains(id)).for_each(&deployments);
        }),
        context.bundles.on_change(move |old, _| {
            old.iter()
                .filter(|it| !it.spec.contents_id.is_empty())
                .for_each(|it| bundles(Key::new("", &it.spec.contents_id)));
        }),
        context.secrets.names().on_change(move |_, new| new.and_then(artifact_of).into_iter().for_each(&secrets)),
    ];
    let collector = Arc::new(Collector { context, queue, access, unused_since: Mutex::default() });
    collector.queue.run(WORKERS, |id| collector.clone().pass(id)).await;
}

fn artifact_of(secret: &PartialObjectMeta<Secret>) -> Option<Key> {
    let is_ours = secret.label(label::INTERNAL_SECRET).is_some() || secret.label(label::COPY_OF).is_some();
    (is_ours && secret.name_str().starts_with("s-")).then(|| Key::new("", secret.name_str()))
}

impl Collector {
    async fn pass(self: Arc<Self>, id: Key) -> Option<Duration> {
        let _nobody_stores_it = self.context.writer.content_locks.lock(&id.name).await;
        let is_deployed = self.context.deployments_of_content.count(&id) > 0;
        let content = self.context.contents.get(&id).filter(|_| !is_deployed);
        let is_artifact_used = is_deployed || self.context.bundles_that_copy.count(&id) > 0;
        let mut access = if is_artifact_used { Vec::new() } else { self.access.get(&id) };
        // Only the shard that pushes an artifact knows whether it is still doing so.
        access.retain(|secret| secret.label(label::COPY_OF).is_some() || self.context.settings.shard.owns(&**secret));
        if content.is_none() && access.is_empty() {
            self.unused_since.lock().remove(&id);
            return self.context.reporter.retry::<Content>(&id, Ok(()));
        }
        let unused_for = self.unused_since.lock().entry(id.clone()).or_insert_with(Instant::now).elapsed();
        if unused_for < GRACE {
            return Some(GRACE - unused_for);
        }
        let result = async {
            if let Some(content) = content {
                self.context.contents.delete(&content).await?;
            }
            for secret in access {
                self.delete_artifact(&secret, unused_for).await?;
            }
            self.unused_since.lock().remove(&id);
            Ok(())
        };
        self.context.reporter.retry::<Content>(&id, result.await)
    }

    /// The Secret goes last, since it is the only note that the artifact exists.
    async fn delete_artifact(&self, access: &PartialObjectMeta<Secret>, unused_for: Duration) -> Result<()> {
        let key = Key::of(access);
        if access.label(label::COPY_OF).is_none()
            && let Some(secret) = self.context.secrets.get(&key).await?
            && let Ok(storage) = Storage::from_secret(&secret)
        {
            match storage.delete(&key.name).await {
                Err(failure) if !failure.is_retryable() || unused_for > PATIENCE => {
                    tracing::warn!(artifact = storage.reference(&key.name), "left in the registry: {failure}");
                }
                result => result?,
            }
        }
        secrets::remove_typed(&self.context.secrets, &key, secret_type::OCI_STORAGE).await
    }
}
