//! The Notifier controller. A pass sends one message, and only once the status tells of all that were sent before; so a
//! crash repeats at most the one that was on its way.

mod accept;
mod outbox;
mod setbacks;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use self::accept::Audience;
use self::outbox::Outbox;
use self::setbacks::Setbacks;
use super::context::Context;
use super::driver::{self, Reconciler, StatusOf};
use super::metrics::METRICS;
use super::report::Next;
use super::source::RANCHER_NAMESPACE;
use crate::api::{Chronicle, ConditionType, Ledger, Notifier, NotifierStatus, Time};
use crate::error_handling::{Outcome, Progress, Result};
use crate::k8s::{Cache, Cached, Key, Meta, Queue, Subscription, input_differs};
use crate::notify::post;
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
    /// What `setbacks` are about: hashes of the receiver, and of the spec and the Secret.
    inputs: Option<(u64, u64)>,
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
        let mut outbox = Outbox::new(&audience, now);
        outbox.take_in(ledger, notifier.generation());
        let (receiver, inputs) = accept::receiver(&self.context, notifier, audience.interests.kind).await?;
        let (identity, is_resting) =
            (receiver.identity(), ledger.not_before.is_some_and(|time| time.timestamp() > now));
        // An edit is worth another try at once, unless the same receiver has asked for a rest.
        let earlier = memory.inputs.replace((identity, inputs));
        if earlier.is_some_and(|earlier| earlier.0 != identity || (earlier.1 != inputs && !is_resting)) {
            (memory.setbacks, ledger.not_before) = Default::default();
        }
        let setbacks = &mut memory.setbacks;
        let given_up = outbox.fill(ledger, setbacks);
        given_up.iter().for_each(|warning| tracing::warn!(kind = "Notifier", object = %Key::of(notifier), "{warning}"));
        outcome.warnings = Some([audience.warnings.clone(), given_up, Vec::from_iter(receiver.warning())].concat());

        let mut waits = Vec::from_iter(outbox.changes_in().into_iter().chain(setbacks.next_due_in(Instant::now())));
        // After a restart, a failure stands until its message has been tried again.
        let mut knows = outbox.is_empty() || setbacks.failures().next().is_some();
        if let Some((name, due)) = outbox.first(setbacks) {
            let pace = receiver.pace(audience.site.as_ref());
            let rest = ledger.not_before.and_then(|time| time.timestamp().duration_since(now).try_into().ok());
            let unstored = (*ledger != notifier.status.ledger).then_some(Duration::ZERO);
            let wait = rest.or(unstored).or_else(|| self.take_turn(identity, pace));
            waits.push(wait.unwrap_or_default());
            if wait.is_none() {
                let sent = match outbox.request(notifier, &receiver, name, due) {
                    Ok((request, tls)) => work::aside(post::send(&request, &tls)).await,
                    Err(failure) => Err(failure),
                };
                let rest = sent.as_ref().map_or_else(|failure| failure.retry_after, |rest| *rest).unwrap_or_default();
                self.free_at.lock().insert(identity, Instant::now() + rest.max(pace));
                let end = Timestamp::now().checked_add(rest + Duration::from_secs(1)).ok();
                ledger.not_before = end.filter(|_| rest >= SHORTEST_STORED_REST).map(Time::from);
                match sent {
                    Ok(_) => {
                        ledger.told.insert(name.into(), due.told.clone());
                        ledger.last_delivery_time = Some(Time::now());
                        setbacks.clear(name);
                    }
                    Err(failure) => setbacks.note(receiver.kind, name, &due.id, failure, Instant::now()),
                }
                knows = true;
            }
        }
        if knows {
            outcome.record(ConditionType::Ready, setbacks.failures());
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
