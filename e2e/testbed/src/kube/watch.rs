//! Following objects as they change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use http::Method;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Api, items, text};
use crate::host::Task;
use crate::wait::eventually;

const REWATCH_PAUSE: Duration = Duration::from_millis(100);

/// One version of an object.
#[derive(Clone, Debug)]
pub struct Version {
    pub object: Value,
    /// It is the last, and the object is gone.
    pub deleted: bool,
    pub seen_at: Instant,
}

impl Version {
    /// Orders changes across kinds too, since one etcd holds them all.
    pub fn revision(&self) -> u64 {
        text(&self.object["metadata"]["resourceVersion"]).parse().unwrap_or_default()
    }
}

/// Every version of some objects, from [`Api::record`] or [`Object::record`](super::Object::record).
pub struct History {
    versions: Arc<Mutex<Vec<Version>>>,
    _watch: Task,
}

impl History {
    /// The objects as they were, oldest first.
    pub fn versions(&self) -> Vec<Value> {
        self.versions_where(|_| true)
    }

    pub fn versions_where(&self, holds: impl Fn(&Value) -> bool) -> Vec<Value> {
        let versions = self.versions.lock();
        versions.iter().filter(|it| !it.deleted && holds(&it.object)).map(|it| it.object.clone()).collect()
    }

    /// The same with deletions and times.
    pub fn changes(&self) -> Vec<Version> {
        self.versions.lock().clone()
    }

    /// When the first version of which `holds` is true was seen, if one has been.
    pub fn first_time(&self, holds: impl Fn(&Value) -> bool) -> Option<Instant> {
        self.versions.lock().iter().find(|version| holds(&version.object)).map(|version| version.seen_at)
    }

    /// Waits for [`first_time`](Self::first_time).
    pub async fn sees(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Instant> {
        eventually(what, || async { Ok(self.first_time(&holds)) }).await
    }
}

impl Api {
    /// Records objects as they are now and every change from now on. `query` is empty or narrows them down, as in
    /// `labelSelector=app%3Dweb`.
    pub async fn record(&self, kind: &str, namespace: &str, query: &str) -> Result<History> {
        let versions = Arc::new(Mutex::new(Vec::new()));
        let recorded = versions.clone();
        let watch = self.follow(kind, namespace, query, move |version| recorded.lock().push(version)).await?;
        Ok(History { versions, _watch: watch })
    }

    /// Calls `seen` with what [`record`](Self::record) would record.
    pub(super) async fn follow(
        &self,
        kind: &str,
        namespace: &str,
        query: &str,
        mut seen: impl FnMut(Version) + Send + 'static,
    ) -> Result<Task> {
        let path = format!("{}?{query}", self.path(kind, namespace, "").await?);
        let list = super::api::send(self.request(Method::GET, &path)).await?;
        for object in items(&list["items"]) {
            seen(Version { object: object.clone(), deleted: false, seen_at: Instant::now() });
        }
        let (api, mut resume_at) = (self.clone(), text(&list["metadata"]["resourceVersion"]).to_owned());
        Ok(Task::spawn(async move {
            loop {
                let _ended = api.watch(&path, &mut resume_at, &mut seen).await;
                tokio::time::sleep(REWATCH_PAUSE).await;
            }
        }))
    }

    async fn watch(&self, path: &str, resume_at: &mut String, seen: &mut impl FnMut(Version)) -> Result<()> {
        let path = format!("{path}&watch=true&allowWatchBookmarks=true&resourceVersion={resume_at}");
        let mut response = self.request(Method::GET, &path).send().await?.error_for_status()?;
        let mut unread = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            let seen_at = Instant::now();
            unread.extend_from_slice(&chunk);
            let Some(last_break) = chunk.iter().rposition(|byte| *byte == b'\n') else { continue };
            let lines = unread.drain(..unread.len() - chunk.len() + last_break);
            for event in serde_json::Deserializer::from_slice(lines.as_slice()).into_iter::<Value>() {
                let mut event = event?;
                let version = Version { object: event["object"].take(), deleted: event["type"] == "DELETED", seen_at };
                anyhow::ensure!(event["type"] != "ERROR", "the watch failed: {}", version.object);
                *resume_at = version.revision().to_string();
                if event["type"] != "BOOKMARK" {
                    seen(version);
                }
            }
        }
        Ok(())
    }
}
