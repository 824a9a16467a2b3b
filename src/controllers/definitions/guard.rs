//! Lets the controller work only while the CRDs have all its fields.
//!
//! The API server drops unknown fields as it reads an object, so any write to one, even to its status, erases them for
//! good. And it does so without a new resource version, so no cache that ran meanwhile can be believed.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kube::api::{ListParams, PostParams};
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::{Api, Resource};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Definition, Gap, gaps, name_of, restore};
use crate::api::{self, GitRepo, HelmOp, Reason};
use crate::controllers::context::Settings;
use crate::controllers::metrics::METRICS;
use crate::controllers::report::warn;
use crate::error_handling::{Event, Failure, Result, and_more, backoff};
use crate::k8s::{Cache, Cached, Key, Meta, Selection, call, found, unless_exists};
use crate::work::supervise;

/// A ConfigMap in the controller's namespace, which says that the CRDs were ours once.
const NOTE: &str = "plimsoll-has-run";
/// How long the CRDs must stay as they are. It is what Kubernetes allows its API servers to learn of a new one.
const SETTLING: Duration = Duration::from_secs(5);
/// Of each kind.
const MAX_WARNED_SOURCES: u32 = 50;
const ADVICE: &str = "run `plimsoll crds | kubectl apply --server-side --force-conflicts -f -`, \
                      or install the plimsoll-crd chart";

/// Each CRD's UID and generation, if it exists.
type Versions = Vec<Option<(Option<String>, i64)>>;

pub(crate) struct Guard {
    client: kube::Client,
    names: Vec<Key>,
    watched: Cache<PartialObjectMeta<Definition>>,
    note: Key,
    restores: bool,
    /// Only the default shard does.
    writes_events: bool,
}

impl Guard {
    pub fn new(client: kube::Client, settings: &Settings, restores: bool) -> Self {
        let selection = Selection { without_annotations: true, without_labels: true, ..Selection::default() };
        Self {
            names: api::definitions().iter().map(|ours| Key::new("", &name_of(ours))).collect(),
            watched: Cache::new(client.clone(), selection),
            note: Key::new(&settings.namespace, NOTE),
            writes_events: settings.shard.0.is_empty(),
            restores,
            client,
        }
    }

    /// Drops `work` at the first sign of a change, and starts it afresh once the CRDs are whole. `stopped` is told why
    /// it does not run, and `None` when it does.
    pub async fn run(&self, stopped: impl Fn(Option<String>), work: impl AsyncFn() -> Result<()>) -> Result<()> {
        // Before the watch, which would wait for ever for a right that is lacking.
        let lacked_at_start = self.check_start().await?;
        let (mut tasks, watched) = (JoinSet::new(), self.watched.clone());
        tasks.spawn(supervise("the watch of CRDs", move || watched.clone().run()));
        self.watched.synced().await;
        let mut must_settle = lacked_at_start;
        loop {
            let versions = self.until_whole(must_settle, &stopped).await;
            stopped(None);
            tokio::select! {
                biased;
                () = self.until_other_than(&versions) => {}
                result = work() => return result,
                never = self.leave_note() => match never {},
            }
            let message = "a CRD has changed; stopped until it is known to have all of Plimsoll's fields";
            tracing::warn!("{message}");
            stopped(Some(message.into()));
            must_settle = true;
        }
    }

    /// CRDs that were never ours are not ours to change. Says whether any lacks something.
    async fn check_start(&self) -> Result<bool> {
        let gaps = patiently(async || gaps(&self.client).await).await?;
        let Some(problem) = describe(&gaps) else { return Ok(false) };
        if patiently(async || self.has_note().await).await? {
            return Ok(true);
        }
        Err(Failure::new(Reason::SpecInvalid, format!("{problem}; {ADVICE}")))
    }

    async fn until_whole(&self, mut must_settle: bool, stopped: &impl Fn(Option<String>)) -> Versions {
        let (began, mut warned) = (Instant::now(), BTreeSet::new());
        loop {
            // Before the reads, so that a change during them shows.
            let versions = self.versions();
            let pause = match gaps(&self.client).await {
                Ok(gaps) if gaps.is_empty() => {
                    METRICS.lacking_definitions.set(0);
                    if !must_settle || timeout(SETTLING, self.until_other_than(&versions)).await.is_err() {
                        return versions;
                    }
                    continue;
                }
                Ok(gaps) => self.mend(&gaps, &mut warned, stopped).await.then(|| backoff(began.elapsed())),
                Err(failure) => {
                    tracing::warn!(reason = %failure.reason, "{failure}");
                    stopped(Some(format!("{}: {failure}", failure.reason)));
                    Some(backoff(began.elapsed()))
                }
            };
            must_settle = true;
            let _ = timeout(pause.unwrap_or(Duration::MAX), self.until_other_than(&versions)).await;
        }
    }

    /// False if it is left to a person. `warned` has the CRDs that events have named since the work stopped.
    async fn mend(&self, gaps: &[Gap], warned: &mut BTreeSet<String>, stopped: &impl Fn(Option<String>)) -> bool {
        METRICS.lacking_definitions.set(gaps.len().try_into().unwrap_or(i64::MAX));
        // First, since an agent's write meanwhile loses fields too.
        let remedy = match if self.restores { Some(restore(&self.client).await) } else { None } {
            Some(Ok(restored)) => {
                METRICS.restored_definitions.inc_by(restored.len() as u64);
                "Plimsoll has put its fields back, and goes on once the CRDs are at rest".to_owned()
            }
            Some(Err(failure)) => format!("Plimsoll does nothing until that is mended, and {failure}"),
            None => format!("Plimsoll does nothing until that is mended; {ADVICE}"),
        };
        let message =
            format!("{}, as after an upgrade of Rancher or Fleet; {remedy}", describe(gaps).unwrap_or_default());
        tracing::error!(reason = %Reason::FieldsLost, "{message}");
        stopped(Some(format!("{}: {message}", Reason::FieldsLost)));

        let is_first = warned.is_empty();
        let news = gaps.iter().filter(|gap| warned.insert(gap.name.clone()));
        let definitions = news.filter_map(|gap| self.watched.get(&Key::new("", &gap.name)));
        let mut concerned: Vec<_> = definitions.map(|definition| definition.object_ref(&())).collect();
        if self.writes_events {
            if is_first {
                concerned.extend([self.some::<GitRepo>().await, self.some::<HelmOp>().await].concat());
            }
            let event = Event { reason: Reason::FieldsLost.to_string(), message };
            futures::future::join_all(concerned.into_iter().map(|it| warn(&self.client, it, event.clone()))).await;
        }
        self.restores
    }

    /// Events are a courtesy, so a list that fails gives none.
    async fn some<K: Cached>(&self) -> Vec<ObjectReference> {
        let (api, params) = (Api::<K>::all(self.client.clone()), ListParams::default().limit(MAX_WARNED_SOURCES));
        let listed = call(format!("list {}", K::plural(&())), api.list_metadata(&params)).await;
        listed.into_iter().flat_map(|list| list.items).map(|object| object.object_ref(&())).collect()
    }

    fn versions(&self) -> Versions {
        let version = |name| self.watched.get(name).map(|it| (it.metadata.uid.clone(), it.generation()));
        self.names.iter().map(version).collect()
    }

    async fn until_other_than(&self, versions: &Versions) {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let _subscription = self.watched.on_change(move |_, _| notify.notify_one());
        while self.versions() == *versions {
            changed.notified().await;
        }
    }

    fn notes(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.note.namespace)
    }

    async fn has_note(&self) -> Result<bool> {
        Ok(found(call(format!("read ConfigMap {}", self.note), self.notes().get(NOTE)).await)?.is_some())
    }

    /// The namespace may come late, or never.
    async fn leave_note(&self) -> Infallible {
        let purpose =
            "Plimsoll has run here, so at a start it restores CRDs that lack its fields instead of refusing them.";
        let note = ConfigMap {
            metadata: ObjectMeta { name: Some(NOTE.into()), ..ObjectMeta::default() },
            data: Some([("purpose".into(), purpose.into())].into()),
            ..ConfigMap::default()
        };
        let write = async || {
            if self.has_note().await? {
                return Ok(());
            }
            let action = format!("create ConfigMap {}", self.note);
            unless_exists(call(action, self.notes().create(&PostParams::default(), &note)).await)
        };
        let began = Instant::now();
        while let Err(failure) = write().await {
            tracing::debug!("{failure}");
            sleep(backoff(began.elapsed())).await;
        }
        std::future::pending().await
    }
}

fn describe(gaps: &[Gap]) -> Option<String> {
    let (first, others) = gaps.split_first()?;
    Some(format!("the CRD {}", and_more(&first.to_string(), others.len())))
}

/// Waits for an API server that is away.
async fn patiently<T>(read: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match read().await {
            Err(failure) if failure.is_retryable() => tracing::warn!(reason = %failure.reason, "{failure}"),
            result => return result,
        }
        sleep(backoff(began.elapsed())).await;
    }
}
