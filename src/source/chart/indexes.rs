//! Fetches a repository's index once in a pass, and parses a large one once for as long as it stays the same.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use parking_lot::Mutex;
use url::Url;

use super::Access;
use super::cache::Cache;
use super::index::{self, Listing, Purpose};
use crate::error_handling::{Failure, Result};
use crate::source::http::{Login, Request, Service, Tls, shown, words};
use crate::source::spool::Spool;
use crate::work::job;
use crate::yaml;

/// Indexes are large, so a pass remembers only the latest few.
const REMEMBERED: usize = 4;
/// The memory that parsing an index takes, as a multiple of its size.
const COPIES: u64 = 3;

type Key = (Url, Option<Login>, Tls);
type Slot = Arc<Mutex<Option<Result<Arc<Fetched>>>>>;

#[derive(Default)]
pub(super) struct Indexes(Mutex<IndexMap<Key, Slot>>);

struct Fetched {
    text: Spool,
    /// The text's SHA-256, if it is large enough for its condensed form to be cached.
    digest: Option<[u8; 32]>,
    /// What to say if the text is no index.
    otherwise: Failure,
    /// The same with the cause, once that has been found.
    fault: OnceLock<Failure>,
}

impl Fetched {
    /// Fails if the text has been found to be no index, so that it is not parsed again.
    fn check(&self) -> Result<()> {
        match self.fault.get() {
            Some(fault) => Err(fault.clone()),
            None => Ok(()),
        }
    }
}

impl Indexes {
    pub fn find(
        &self,
        cache: &Cache,
        repository: &Url,
        access: &Access,
        wanted: (&str, &str, Purpose),
    ) -> Result<Listing> {
        let url = index::url_within(repository, "index.yaml").unwrap_or_else(|| repository.clone());
        let fetched = self.fetch_once(&url, access)?;
        let condense = |text: Vec<u8>| {
            let explain = |error| match error {
                Some(error) if !words::is_web_page(&text) => {
                    let message = format!("{} ({error})", fetched.otherwise.what_failed());
                    fetched.otherwise.clone().reworded(message)
                }
                Some(_) | None => fetched.otherwise.clone(),
            };
            index::condense(&text).map_err(|error| fetched.fault.get_or_init(|| explain(error)).clone())
        };
        job::briefly(|| {
            fetched.check()?;
            let condensed = match &fetched.digest {
                None => condense(fetched.text.load(COPIES)?)?,
                Some(digest) => cache.derived(digest, fetched.text.len() * COPIES, || {
                    // Another job may have failed to parse it while this one waited.
                    fetched.check()?;
                    tracing::info!(url = shown(&url), bytes = fetched.text.len(), "parsing a large chart index");
                    // `derived` has charged for the memory.
                    condense(fetched.text.load(0)?)
                })?,
            };
            index::find(&condensed, repository, wanted)
        })
    }

    /// A failure is remembered too, so the bundles of one pass do not each wait for a server that is down.
    fn fetch_once(&self, url: &Url, access: &Access) -> Result<Arc<Fetched>> {
        let slot = {
            let mut slots = self.0.lock();
            let slot = Arc::clone(slots.entry((url.clone(), access.login.clone(), access.tls.clone())).or_default());
            if slots.len() > REMEMBERED {
                slots.shift_remove_index(0);
            }
            slot
        };
        let mut slot = slot.lock();
        let fetched = slot.clone().unwrap_or_else(|| fetch(url, access).map(Arc::new));
        // The others that need it must not inherit this job's cancellation.
        job::check()?;
        slot.insert(fetched).clone()
    }
}

fn fetch(url: &Url, access: &Access) -> Result<Fetched> {
    let mut response =
        Request::get(Service::Charts, url, &access.tls).login(access.login.as_ref()).accept_gzip().send()?;
    let text = response.spool(yaml::MAX_BYTES as u64)?;
    let otherwise = response.is_not("a chart repository's index", &text.beginning(words::MAX_READ_BYTES)?);
    Ok(Fetched { digest: text.is_large().then(|| text.sha256()).transpose()?, text, otherwise, fault: OnceLock::new() })
}
