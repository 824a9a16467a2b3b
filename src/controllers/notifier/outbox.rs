//! The next message of each of a Notifier's sources. No I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::ResourceExt;

use super::accept::Audience;
use super::setbacks::Setbacks;
use crate::api::deletion::{SourceKind, SourceRef};
use crate::api::{Chronicle, Ledger, Notifier, Reason, Told};
use crate::error_handling::{Failure, Result};
use crate::fingerprint::stable_hash;
use crate::k8s::Meta;
use crate::notify::Source;
use crate::notify::plan::{self, Due, Message};
use crate::notify::post::Request;
use crate::notify::receiver::Receiver;
use crate::source::http::Tls;

pub struct Outbox<'a> {
    audience: &'a Audience,
    /// By name, as are the messages.
    sources: BTreeMap<String, Source<'a>>,
    due: BTreeMap<String, Due<'a>>,
    now: Timestamp,
}

impl<'a> Outbox<'a> {
    pub fn new(audience: &'a Audience, now: Timestamp) -> Self {
        Self { audience, sources: audience.sources(), due: BTreeMap::new(), now }
    }

    /// Notes where the telling begins for each new source, and forgets those that have gone and are owed nothing.
    pub fn take_in(&self, ledger: &mut Ledger, generation: i64) {
        ledger.found_forge = self.audience.site.as_ref().and_then(|site| site.found(generation));
        ledger.told.retain(|name, told| self.sources.contains_key(name) || self.next(name, told).is_some());
        for (name, source) in &self.sources {
            let told = plan::begin(ledger.told.get(name), source, self.audience.interests, self.now);
            ledger.told.insert(name.clone(), told);
        }
    }

    /// A message that was refused gives way to a later one. Returns a warning for each that is given up so.
    pub fn fill(&mut self, ledger: &mut Ledger, setbacks: &mut Setbacks) -> Vec<String> {
        let mut given_up = Vec::new();
        for (name, told) in &mut ledger.told {
            let Some(mut due) = self.next(name, told) else { continue };
            let later = self.next(name, &due.told);
            if (later.is_some() || !self.sources.contains_key(name))
                && let Some(refusal) = setbacks.take_refusal(name, &due.id)
            {
                given_up.push(format!("gave up a message: {refusal}"));
                *told = due.told;
                let Some(later) = later else { continue };
                due = later;
            }
            self.due.insert(name.clone(), due);
        }
        setbacks.keep_for(&self.due.iter().map(|(name, due)| (name.as_str(), due.id.as_str())).collect());
        given_up
    }

    fn next(&self, name: &str, told: &Told) -> Option<Due<'a>> {
        let kind = self.audience.interests.kind;
        match self.sources.get(name) {
            Some(source) => plan::next(told, source, kind, self.now),
            None => plan::farewell(told, kind, self.now),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// The oldest that may be tried now. Those that have failed before come last.
    pub fn first(&self, setbacks: &Setbacks) -> Option<(&str, &Due<'a>)> {
        let allowed = self.due.iter().filter(|(name, _)| setbacks.allow(name, Instant::now()));
        allowed.min_by_key(|(name, due)| (setbacks.has(name), due.time)).map(|(name, due)| (name.as_str(), due))
    }

    /// How soon another may be due although no source changes.
    pub fn changes_in(&self) -> Option<Duration> {
        self.sources.values().filter_map(|source| plan::changes_in(source, self.now)).min()
    }

    pub fn request(&self, notifier: &Notifier, receiver: &Receiver, name: &str, due: &Due) -> Result<(Request, Tls)> {
        let ((kind, bare_name), namespace) = (name.split_once('/').unwrap_or_default(), notifier.namespace_str());
        let of = SourceRef { kind: kind.parse().unwrap_or(SourceKind::GitRepo), namespace, name: bare_name };
        let gone = Source { of, chronicle: &Chronicle::default(), repo: "", branch: "" };
        let source = self.sources.get(name).unwrap_or(&gone);
        let request = match &due.message {
            Message::Status(status) => {
                let unknown = || Failure::new(Reason::SpecInvalid, "its forge is no longer known; set spec.apiURL");
                let site = self.audience.site.as_ref().ok_or_else(unknown)?;
                receiver.status(site, status, &format!("{namespace}/{bare_name}"), source.branch)?
            }
            Message::News(news) => {
                let id = format!("msg_{:016x}", stable_hash(&[&notifier.uid().unwrap_or_default(), name, &due.id]));
                let request = receiver.news(source, news, &id, due.time, Timestamp::now());
                request.ok_or_else(|| Failure::new(Reason::InternalError, "a message does not suit spec.type"))?
            }
        };
        let ca_bundle = [&*receiver.tls.ca_bundle, self.audience.authorities_of(bare_name)].join(&b'\n');
        Ok((request, Tls { ca_bundle, ..receiver.tls }))
    }
}
