//! Gathers what the deployments of each source say that they have deleted, until the source's next pass tells of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::commits::Commits;
use super::context::{Context, cluster_of};
use crate::api::BundleDeployment;
use crate::api::deletion::{SourceKind, SourceRef};
use crate::api::keys::label;
use crate::error_handling::{Progress, Pruning};
use crate::k8s::{Key, Meta, Queue, Subscription};

/// While a source is still at work, its deletions are gathered for this long, so that many clusters give one event.
const GATHERING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Prunings {
    untold: Arc<Mutex<HashMap<Key, (Instant, Pruning)>>>,
    /// Of the passes that write the sources' statuses.
    queue: Queue,
}

impl Prunings {
    pub fn new(queue: Queue) -> Self {
        Self { untold: Arc::default(), queue }
    }

    pub fn subscribe(&self, context: &Context, kind: SourceKind) -> Subscription {
        let (this, commits) = (self.clone(), Commits::of(context));
        context.deployments.on_change(move |old, new| {
            let Some((old, new)) = old.zip(new) else { return };
            let total = |it: &BundleDeployment| it.status.pruned.as_ref().map_or(0, |pruned| pruned.total);
            let Some(pruned) = new.status.pruned.as_ref().filter(|pruned| pruned.total > total(old)) else { return };
            let Some(source) = SourceRef::of(new).filter(|source| source.kind == kind) else { return };
            let (key, mut untold) = (Key::new(source.namespace, source.name), this.untold.lock());
            let (_, pruning) = untold.entry(key.clone()).or_insert_with(|| (Instant::now(), Pruning::default()));
            // The deployer knows only the label.
            let is_label = new.label(label::COMMIT) == Some(&pruned.version);
            pruning.version = if is_label { commits.wanted(new) } else { pruned.version.clone() };
            pruning.objects.extend(pruned.objects.iter().cloned());
            pruning.clusters.extend(cluster_of(new).map(|cluster| cluster.to_string()));
            pruning.count = pruning.count.saturating_add(pruned.total - total(old));
            this.queue.add_after(key, GATHERING_TIME);
        })
    }

    pub fn take(&self, source: &Key, progress: &Progress) -> Option<Pruning> {
        let mut untold = self.untold.lock();
        let left = GATHERING_TIME.checked_sub(untold.get(source)?.0.elapsed());
        match left.filter(|_| matches!(progress, Progress::Working(_))) {
            Some(left) => {
                self.queue.add_after(source.clone(), left);
                None
            }
            None => untold.remove(source).map(|(_, pruning)| pruning),
        }
    }

    /// For a source that is gone, or is another shard's.
    pub fn forget(&self, source: &Key) {
        self.untold.lock().remove(source);
    }
}
