//! The deliveries of one Notifier that have failed, and when each may be tried again. No I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::api::{NotifierType, Reason};
use crate::error_handling::{Failure, next_try};

#[derive(Clone, Default)]
pub struct Setbacks {
    /// By source. The one without a name is the receiver's own, and holds for all.
    all: BTreeMap<Option<String>, Setback>,
}

#[derive(Clone)]
struct Setback {
    failure: Failure,
    /// The ID of the message that met it.
    message: String,
    since: Instant,
    /// `None` if only a change of the Notifier or its Secret can help.
    due: Option<Instant>,
}

impl Setbacks {
    /// What a forge says of one repository, or any receiver of one message, keeps no other source waiting.
    pub fn note(&mut self, kind: NotifierType, source: &str, message: &str, failure: Failure, now: Instant) {
        let is_its_own = failure.reason == Reason::RequestRefused
            || (kind == NotifierType::CommitStatus && failure.reason != Reason::RateLimited);
        let scope = is_its_own.then(|| source.to_owned());
        let earlier = [scope.clone(), None, Some(source.to_owned())].map(|scope| self.all.remove(&scope));
        let since = earlier.into_iter().flatten().next().map_or(now, |earlier| earlier.since);
        let due = next_try(&failure, now - since).map(|wait| now + wait);
        let failure = if is_its_own { failure.on_object(source).context(source) } else { failure };
        self.all.insert(scope, Setback { failure: failure.retry_after(None), message: message.into(), since, due });
    }

    pub fn clear(&mut self, source: &str) {
        self.all.retain(|scope, _| scope.as_deref().is_some_and(|other| other != source));
    }

    /// A failure ends with the last message that it could hold up.
    pub fn keep_for(&mut self, waiting: &[&str]) {
        self.all.retain(|scope, _| scope.as_deref().map_or(!waiting.is_empty(), |source| waiting.contains(&source)));
    }

    /// A refusal of one message says nothing of the next.
    pub fn allow(&self, source: &str, message: &str, now: Instant) -> bool {
        let is_due = |it: &Setback| it.due.is_some_and(|due| due <= now);
        let own = self.all.get(&Some(source.to_owned()));
        self.all.get(&None).is_none_or(is_due)
            && own.is_none_or(|it| is_due(it) || (it.message != message && !it.failure.is_retryable()))
    }

    pub fn has(&self, source: &str) -> bool {
        self.all.contains_key(&Some(source.to_owned()))
    }

    pub fn failures(&self) -> impl Iterator<Item = Failure> {
        self.all.values().map(|setback| setback.failure.clone())
    }

    pub fn next_due_in(&self, now: Instant) -> Option<Duration> {
        self.all.values().filter_map(|setback| setback.due?.checked_duration_since(now)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the same message, the source's next one and another source's may be sent at once, and two minutes later.
    #[rstest::rstest]
    #[case::chat_is_down(NotifierType::Slack, Reason::ReceiverUnreachable, [false; 3], true)]
    #[case::one_message_is_refused(NotifierType::Slack, Reason::RequestRefused, [false, true, true], true)]
    #[case::the_url_is_gone(NotifierType::Discord, Reason::ReceiverGone, [false; 3], false)]
    #[case::one_repository_is_closed(NotifierType::CommitStatus, Reason::ReceiverRefused, [false, true, true], true)]
    #[case::one_repository_is_broken(NotifierType::CommitStatus, Reason::ReceiverUnreachable, [false, false, true], true)]
    #[case::the_token_is_limited(NotifierType::CommitStatus, Reason::RateLimited, [false; 3], true)]
    fn a_failure_holds_up_only_what_it_is_about(
        #[case] kind: NotifierType,
        #[case] reason: Reason,
        #[case] at_once: [bool; 3],
        #[case] later: bool,
    ) {
        let (mut setbacks, now) = (Setbacks::default(), Instant::now());
        setbacks.note(kind, "a", "1", Failure::new(reason, "no"), now);
        assert_eq!([("a", "1"), ("a", "2"), ("b", "1")].map(|(source, id)| setbacks.allow(source, id, now)), at_once);
        assert_eq!(setbacks.allow("a", "1", now + Duration::from_secs(120)), later);
        setbacks.clear("a");
        assert_eq!(setbacks.failures().count(), 0);
    }
}
