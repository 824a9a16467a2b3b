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

    /// `waiting` has each source's next message. A refusal says nothing of another message, and any failure ends with
    /// the last one that it could hold up.
    pub fn keep_for(&mut self, waiting: &BTreeMap<&str, &str>) {
        self.all.retain(|scope, setback| match scope {
            Some(source) => waiting
                .get(source.as_str())
                .is_some_and(|next| setback.failure.is_retryable() || setback.message == *next),
            None => !waiting.is_empty(),
        });
    }

    pub fn allow(&self, source: &str, now: Instant) -> bool {
        let own = self.all.get(&Some(source.to_owned()));
        self.all.get(&None).into_iter().chain(own).all(|setback| setback.due.is_some_and(|due| due <= now))
    }

    /// Forgets the refusal of this very message, and gives it.
    pub fn take_refusal(&mut self, source: &str, message: &str) -> Option<Failure> {
        let scope = Some(source.to_owned());
        let is_of_the_message = |it: &&Setback| {
            matches!(it.failure.reason, Reason::RequestRefused | Reason::SpecInvalid) && it.message == message
        };
        self.all.get(&scope).filter(is_of_the_message)?;
        self.all.remove(&scope).map(|setback| setback.failure)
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

    /// Whether the same message, the source's next one and another source's may be sent at once.
    #[rstest::rstest]
    #[case::chat_is_down(NotifierType::Slack, Reason::ReceiverUnreachable, [false; 3])]
    #[case::one_message_is_refused(NotifierType::Slack, Reason::RequestRefused, [false, true, true])]
    #[case::one_repository_is_closed(NotifierType::CommitStatus, Reason::ReceiverRefused, [false, true, true])]
    #[case::one_repository_is_broken(NotifierType::CommitStatus, Reason::ReceiverUnreachable, [false, false, true])]
    #[case::the_token_is_limited(NotifierType::CommitStatus, Reason::RateLimited, [false; 3])]
    fn a_failure_holds_up_only_what_it_is_about(
        #[case] kind: NotifierType,
        #[case] reason: Reason,
        #[case] at_once: [bool; 3],
    ) {
        let (mut setbacks, now) = (Setbacks::default(), Instant::now());
        setbacks.note(kind, "a", "1", Failure::new(reason, "no"), now);
        let allows = |source, next| {
            let mut setbacks = setbacks.clone();
            setbacks.keep_for(&[("a", next), ("b", "1")].into());
            setbacks.allow(source, now)
        };
        assert_eq!([allows("a", "1"), allows("a", "2"), allows("b", "1")], at_once);
        assert!(setbacks.allow("a", now + Duration::from_secs(120)));
        setbacks.clear("a");
        assert_eq!(setbacks.failures().count(), 0);
    }
}
