//! The Notifier controller. A pass sends one message, and only once the status tells of all that were sent before; so a
//! crash repeats at most the one that was on its way.

mod accept;
mod setbacks;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use self::accept::Audience;
use self::setbacks::Setbacks;
use super::context::Context;
use super::driver::{self, Reconciler, StatusOf};
use super::metrics::METRICS;
use super::report::Next;
use super::source::RANCHER_NAMESPACE;
use crate::api::{Chronicle, ConditionType, Ledger, Notifier, NotifierStatus, Reason, Time};
use crate::error_handling::{Failure, Outcome, Progress, Result};
use crate::fingerprint::stable_hash;
use crate::k8s::{Cache, Cached, Key, Meta, Queue, Subscription, input_differs};
use crate::notify::Source;
use crate::notify::plan::{self, Due, Message};
use crate::notify::post::{self, Request};
use crate::notify::receiver::Receiver;
use crate::source::http::Tls;
use crate::work;

/// A pass holds none while it waits for a receiver.
const WORKERS: usize = 4;
/// A shorter rest that a receiver asks for is over before a restart could be.
const SHORTEST_STORED_REST: Duration = Duration::from_secs(2);

struct Controller {
    context: Arc<Context>,
    memory: Mutex<HashMap<Key, Memory>>,
    /// When each receiver may be sent the next request, by any Notifier.
    free_at: Mutex<HashMap<u64, Instant>>,
}

#[derive(Clone, Default)]
struct Memory {
    uid: Option<String>,
    /// A hash of the spec and the Secret that `setbacks` are about.
    inputs: Option<u64>,
    /// What the status should say, while it does not yet.
    unstored: Option<Ledger>,
    setbacks: Setbacks,
    /// When the next message may be due. `None` leaves that to the verdict.
    next_pass: Option<Option<Duration>>,
}

pub async fn run(context: Arc<Context>) {
    let (queue, notifiers) = (METRICS.queue("Notifier"), context.notifiers.clone());
    let woken = queue.clone();
    let _subscriptions = [
        context.notifiers.wake_on_input(&queue),
        wake_on_news(&context, &context.git_repos, &queue, |repo| &repo.status.chronicle),
        wake_on_news(&context, &context.helm_ops, &queue, |op| &op.status.chronicle),
        context.secrets.on_change(move |key| match &*key.namespace {
            RANCHER_NAMESPACE => notifiers.list().iter().for_each(|it| woken.add(Key::of(&**it))),
            namespace => notifiers.wake_in(namespace, &woken, |it| *it.spec.secret_name == *key.name),
        }),
    ];
    let controller = Controller { context: context.clone(), memory: Mutex::default(), free_at: Mutex::default() };
    driver::run(&context, Arc::new(controller), &queue, WORKERS).await;
}

fn wake_on_news<K: Cached>(
    context: &Context,
    sources: &Cache<K>,
    queue: &Queue,
    past: fn(&K) -> &Chronicle,
) -> Subscription {
    let (notifiers, queue) = (context.notifiers.clone(), queue.clone());
    sources.on_change(move |old, new| {
        if let Some(source) = new.or(old).filter(|_| input_differs(old, new) || old.map(past) != new.map(past)) {
            notifiers.wake_in(source.namespace_str(), &queue, |_| true);
        }
    })
}

impl Reconciler for Controller {
    type Object = Notifier;
    type Found = ();
    const CONDITION: ConditionType = ConditionType::Accepted;

    fn cache(&self) -> &Cache<Notifier> {
        &self.context.notifiers
    }

    async fn converge(&self, notifier: &Notifier, outcome: &mut Outcome) -> Result<()> {
        let key = Key::of(notifier);
        let known = self.memory.lock().get(&key).filter(|memory| memory.uid == notifier.uid()).cloned();
        let mut memory = Memory { uid: notifier.uid(), next_pass: None, ..known.unwrap_or_default() };
        let mut ledger = memory.unstored.take().unwrap_or_else(|| notifier.status.ledger.clone());
        let passed = self.pass(notifier, &mut ledger, &mut memory, outcome).await;
        memory.unstored = Some(ledger).filter(|ledger| *ledger != notifier.status.ledger);
        outcome.is_awaited = true;
        self.memory.lock().insert(key, memory);
        passed
    }

    async fn forget(&self, key: &Key) -> Result<()> {
        self.memory.lock().remove(key);
        Ok(())
    }

    fn sum_up<'a>(&'a self, notifier: &'a Notifier, _: Option<()>, _: &mut Outcome) -> StatusOf<'a, Notifier> {
        let unstored = self.memory.lock().get(&Key::of(notifier)).and_then(|memory| memory.unstored.clone());
        Box::new(|report| NotifierStatus { report, ledger: unstored.unwrap_or_else(|| notifier.status.ledger.clone()) })
    }

    /// Each failed delivery has its own time for the next try.
    fn schedule(&self, key: &Key, next: Next) -> Option<Duration> {
        let mut all = self.memory.lock();
        let Some(memory) = all.get_mut(key).filter(|_| next.stored) else { return next.review.or(next.pass) };
        memory.unstored = None;
        memory.next_pass.take().unwrap_or(next.pass).into_iter().chain(next.review).min()
    }
}

impl Controller {
    async fn pass(
        &self,
        notifier: &Notifier,
        ledger: &mut Ledger,
        memory: &mut Memory,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let (audience, now) = (Audience::of(&self.context, notifier)?, Timestamp::now());
        let (sources, kind) = (audience.sources(), audience.interests.kind);
        take_in(ledger, &audience, &sources, notifier.generation(), now);
        let (receiver, inputs) = accept::receiver(&self.context, notifier, kind).await?;
        outcome.warnings = Some(audience.warnings.iter().cloned().chain(receiver.warning()).collect());
        if memory.inputs.replace(inputs).is_some_and(|earlier| earlier != inputs) {
            (memory.setbacks, ledger.not_before) = Default::default();
        }

        let next = |(name, told): (&String, _)| match sources.get(name) {
            Some(source) => Some((name.clone(), plan::next(told, source, kind, now)?)),
            None => Some((name.clone(), plan::closing(told, now)?)),
        };
        let waiting: Vec<(String, Due)> = ledger.told.iter().filter_map(next).collect();
        memory.setbacks.keep_for(&Vec::from_iter(waiting.iter().map(|(name, _)| name.as_str())));
        let allowed = waiting.iter().filter(|(name, due)| memory.setbacks.allow(name, &due.id, Instant::now()));
        let first = allowed.min_by_key(|(name, due)| (memory.setbacks.has(name), due.time));
        let blips = sources.iter().filter_map(|(name, source)| plan::changes_in(ledger.told.get(name)?, source, now));
        let mut waits = Vec::from_iter(blips.chain(memory.setbacks.next_due_in(Instant::now())));
        let mut knows = waiting.is_empty() || memory.setbacks.failures().next().is_some();
        if let Some((name, due)) = first {
            let (identity, pace) = (receiver.identity(), receiver.pace(audience.site.as_ref()));
            let rest = ledger.not_before.and_then(|time| time.timestamp().duration_since(now).try_into().ok());
            let unstored = (*ledger != notifier.status.ledger).then_some(Duration::ZERO);
            let wait = rest.or(unstored).or_else(|| self.take_turn(identity, pace));
            waits.push(wait.unwrap_or_default());
            if wait.is_none() {
                let sent = async {
                    let (request, tls) = request(notifier, &audience, &receiver, name, sources.get(name), due)?;
                    work::aside(post::send(&request, &tls)).await
                };
                let sent = sent.await;
                let rest = sent.as_ref().map_or_else(|failure| failure.retry_after, |rest| *rest).unwrap_or_default();
                self.free_at.lock().insert(identity, Instant::now() + rest.max(pace));
                let end = Timestamp::now().checked_add(rest + Duration::from_secs(1)).ok();
                ledger.not_before = end.filter(|_| rest >= SHORTEST_STORED_REST).map(Time::from);
                match sent {
                    Err(failure) if !is_beyond_help(&failure, due) => {
                        memory.setbacks.note(kind, name, &due.id, failure, Instant::now())
                    }
                    sent => {
                        ledger.told.insert(name.clone(), due.told.clone());
                        ledger.last_delivery_time = sent.is_ok().then(Time::now).or(ledger.last_delivery_time);
                        memory.setbacks.clear(name);
                        sent.err().iter().for_each(
                            |it| tracing::warn!(object = %Key::of(notifier), "gave up on an old commit's status: {it}"),
                        );
                    }
                }
                knows = true;
            }
        }
        // After a restart, a failure stands until its message has been tried again.
        if knows {
            outcome.record(ConditionType::Ready, memory.setbacks.failures());
            let has_failed = outcome.failures().next().is_some();
            outcome.progress =
                if has_failed { Progress::Working("a message is waiting".into()) } else { Progress::Done };
        }
        memory.next_pass = Some(waits.into_iter().min());
        Ok(())
    }

    /// `None` if the receiver may be sent a request now.
    fn take_turn(&self, receiver: u64, pace: Duration) -> Option<Duration> {
        let (mut free_at, now) = (self.free_at.lock(), Instant::now());
        free_at.retain(|_, time| *time > now);
        let wait = free_at.get(&receiver).map(|time| *time - now);
        free_at.entry(receiver).or_insert(now + pace);
        wait
    }
}

/// Notes where the telling begins for each new source, and forgets those that have gone and are owed nothing.
fn take_in(
    ledger: &mut Ledger,
    audience: &Audience,
    sources: &BTreeMap<String, Source>,
    generation: i64,
    now: Timestamp,
) {
    ledger.found_forge = audience.site.as_ref().and_then(|site| site.found(generation));
    ledger.told.retain(|name, told| {
        sources.contains_key(name) || (audience.site.is_some() && plan::closing(told, now).is_some())
    });
    for (name, source) in sources {
        ledger.told.insert(name.clone(), plan::begin(ledger.told.get(name), source, audience.interests, now));
    }
}

/// A commit that the source has left behind may no longer exist.
fn is_beyond_help(failure: &Failure, due: &Due) -> bool {
    matches!(failure.reason, Reason::RequestRefused | Reason::SpecInvalid)
        && matches!(&due.message, Message::Status(status) if status.is_past)
}

/// `source` is `None` if it has gone.
fn request(
    notifier: &Notifier,
    audience: &Audience,
    receiver: &Receiver,
    name: &str,
    source: Option<&Source>,
    due: &Due,
) -> Result<(Request, Tls)> {
    let bare_name = name.split_once('/').map_or(name, |(_, name)| name);
    let request = match &due.message {
        Message::Status(status) => {
            let (context, branch) =
                (format!("{}/{bare_name}", notifier.namespace_str()), source.map_or("", |it| it.branch));
            audience.site.as_ref().map(|site| receiver.status(site, status, &context, branch)).transpose()?
        }
        Message::News(news) => {
            let id = format!("msg_{:016x}", stable_hash(&[&notifier.uid().unwrap_or_default(), name, &due.id]));
            source.and_then(|source| receiver.news(source, news, &id, due.time, Timestamp::now()))
        }
    };
    let request = request.ok_or_else(|| Failure::new(Reason::InternalError, "a message does not suit spec.type"))?;
    let ca_bundle = [&*receiver.tls.ca_bundle, audience.authorities_of(bare_name)].join(&b'\n');
    Ok((request, Tls { ca_bundle, ..receiver.tls }))
}
