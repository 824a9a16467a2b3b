//! Shares out something scarce, so that no party can take all of it.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A party that holds some gets more only while that leaves as much free as it holds. So only a first request can take
/// more than half, and there is room for a newcomer until many crowd in. Of those that wait, the one that holds least
/// goes first, and equals take turns.
#[derive(Clone)]
pub(crate) struct Shares(Arc<Mutex<State>>);

struct State {
    total: u64,
    free: u64,
    is_in_order: bool,
    /// Counts requests and grants, to put them in order.
    clock: u64,
    parties: HashMap<Arc<str>, Party>,
}

#[derive(Default)]
struct Party {
    held: u64,
    /// When it came, or was last served.
    served: u64,
    /// When each of the turns that it holds was granted.
    turns: BTreeSet<u64>,
    waiting: VecDeque<(u64, oneshot::Sender<Turn>)>,
}

/// An amount that a party has been granted. It is given back when dropped.
pub(crate) struct Turn {
    shares: Shares,
    party: Arc<str>,
    amount: u64,
    granted: u64,
}

impl Shares {
    pub fn new(total: u64) -> Self {
        Self(Arc::new(Mutex::new(State { total, free: total, is_in_order: false, clock: 0, parties: HashMap::new() })))
    }

    /// A large request is not overtaken by small ones, which then wait with it.
    pub fn in_order(total: u64) -> Self {
        let shares = Self::new(total);
        shares.0.lock().is_in_order = true;
        shares
    }

    pub fn total(&self) -> u64 {
        self.0.lock().total
    }

    pub fn is_held_by(&self, party: &str) -> bool {
        self.0.lock().parties.get(party).is_some_and(|party| party.held > 0)
    }

    /// Whether a party that holds nothing is waiting.
    pub fn keeps_a_newcomer_waiting(&self) -> bool {
        self.0.lock().parties.values().any(|party| party.held == 0 && !party.waiting.is_empty())
    }

    /// More than the total counts as the total.
    pub async fn take(&self, party: &str, amount: u64) -> Turn {
        let (sender, granted) = oneshot::channel();
        let mut place = Place { granted, shares: self };
        self.change(|state| {
            state.clock += 1;
            let (served, amount) = (state.clock, amount.min(state.total));
            let party = state.parties.entry(party.into()).or_insert_with(|| Party { served, ..Party::default() });
            party.waiting.push_back((amount, sender));
        });
        match (&mut place.granted).await {
            Ok(turn) => turn,
            // A sender is dropped only once its receiver has gone.
            Err(_) => std::future::pending().await,
        }
    }

    pub fn try_take(&self, party: &str, amount: u64) -> Option<Turn> {
        futures::FutureExt::now_or_never(tokio::task::coop::unconstrained(self.take(party, amount)))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let granted: Vec<_> = {
            let mut state = self.0.lock();
            change(&mut state);
            std::iter::from_fn(|| state.grant()).collect()
        };
        // Outside the lock, since a turn that nobody receives gives itself back.
        for (party, amount, granted, sender) in granted {
            drop(sender.send(Turn { shares: self.clone(), party, amount, granted }));
        }
    }
}

impl State {
    fn grant(&mut self) -> Option<(Arc<str>, u64, u64, oneshot::Sender<Turn>)> {
        self.parties.retain(|_, party| {
            while party.waiting.pop_front_if(|(_, sender)| sender.is_closed()).is_some() {}
            party.held > 0 || !party.waiting.is_empty()
        });
        let (free, is_in_order) = (self.free, self.is_in_order);
        let is_due = |party: &Party| {
            party.waiting.front().is_some_and(|(amount, _)| match party.held {
                0 => is_in_order || *amount <= free,
                held => held + 2 * amount <= free,
            })
        };
        let due = self.parties.iter_mut().filter(|(_, party)| is_due(party));
        let (name, party) = due.min_by_key(|(_, party)| (party.held, party.served))?;
        let (amount, sender) = party.waiting.pop_front_if(|(amount, _)| *amount <= free)?;
        self.clock += 1;
        self.free -= amount;
        (party.held, party.served) = (party.held + amount, self.clock);
        party.turns.insert(self.clock);
        Some((name.clone(), amount, self.clock, sender))
    }
}

/// A place in the line. Leaving it may let those behind go.
struct Place<'a> {
    granted: oneshot::Receiver<Turn>,
    shares: &'a Shares,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if !self.granted.is_terminated() {
            self.granted.close();
            self.shares.change(|_| ());
        }
    }
}

impl Turn {
    pub fn is_oldest_of_its_party(&self) -> bool {
        self.shares.0.lock().parties.get(&self.party).is_none_or(|party| party.turns.first() == Some(&self.granted))
    }

    /// From now on it counts against another party's share.
    pub fn pass_to(&mut self, party: &str) {
        let former = std::mem::replace(&mut self.party, party.into());
        self.shares.change(|state| {
            if let Some(party) = state.parties.get_mut(&former) {
                party.held -= self.amount;
                party.turns.remove(&self.granted);
            }
            let party = state.parties.entry(self.party.clone()).or_default();
            party.held += self.amount;
            party.turns.insert(self.granted);
        });
    }

    pub fn shrink_to(&mut self, amount: u64) {
        let spare = self.amount.saturating_sub(amount);
        self.amount -= spare;
        self.shares.change(|state| {
            state.free += spare;
            if let Some(party) = state.parties.get_mut(&self.party) {
                party.held -= spare;
                party.turns.retain(|granted| self.amount > 0 || *granted != self.granted);
            }
        });
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::BoxFuture;
    use proptest::prelude::*;

    use super::*;

    fn all_it_gets(shares: &Shares, party: &str) -> Vec<Turn> {
        std::iter::from_fn(|| shares.try_take(party, 1)).collect()
    }

    fn in_line<'a>(shares: &'a Shares, party: &'a str, amount: u64) -> BoxFuture<'a, Turn> {
        let mut waiting = shares.take(party, amount).boxed();
        assert!((&mut waiting).now_or_never().is_none());
        waiting
    }

    #[test]
    fn each_greedy_party_gets_half_of_what_is_left() {
        let shares = Shares::new(16);
        let held = ["a", "b", "c", "d", "e", "f"].map(|party| all_it_gets(&shares, party));
        assert_eq!(held.each_ref().map(Vec::len), [8, 4, 2, 1, 1, 0]);
    }

    #[test]
    fn a_newcomer_waits_for_one_turn_of_a_party_with_a_long_line() {
        let shares = Shares::new(1);
        let first = shares.try_take("busy", 1);
        let [mut second, mut third] = [(); 2].map(|()| in_line(&shares, "busy", 1));
        let newcomer = in_line(&shares, "new", 1);
        drop(first);
        drop((&mut second).now_or_never().unwrap());
        assert!((&mut third).now_or_never().is_none());
        assert!(newcomer.now_or_never().is_some() && third.now_or_never().is_some());
    }

    #[test]
    fn in_order_a_large_request_is_not_overtaken_until_it_leaves() {
        let shares = Shares::in_order(4);
        let _held = shares.try_take("a", 1);
        let large = in_line(&shares, "b", 4);
        let small = in_line(&shares, "c", 1);
        drop(large);
        assert!(small.now_or_never().is_some());
    }

    #[test]
    fn it_is_known_which_turn_came_first_and_that_a_newcomer_waits() {
        let shares = Shares::new(4);
        let mut held = all_it_gets(&shares, "a");
        let _own = in_line(&shares, "a", 1);
        assert!(!shares.keeps_a_newcomer_waiting());
        let _other = in_line(&shares, "b", 4);
        assert!(shares.keeps_a_newcomer_waiting());
        assert_eq!(Vec::from_iter(held.iter().map(Turn::is_oldest_of_its_party)), [true, false]);
        held.remove(0);
        assert!(held[0].is_oldest_of_its_party());
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn no_more_than_the_total_is_out_and_all_comes_back(
            steps in prop::collection::vec((0..3_usize, 1..12_u64, any::<bool>()), 0..40),
        ) {
            let shares = Shares::new(10);
            let (mut waiting, mut held) = (VecDeque::new(), VecDeque::<Turn>::new());
            for (party, amount, gives_up) in steps {
                waiting.push_back(shares.take(["a", "b", "c"][party], amount).boxed());
                waiting.retain_mut(|turn| turn.now_or_never().map(|turn| held.push_back(turn)).is_none());
                prop_assert!(held.iter().map(|turn| turn.amount).sum::<u64>() <= 10);
                if gives_up {
                    drop((held.pop_front(), waiting.pop_front()));
                }
            }
            drop((held, waiting));
            let state = shares.0.lock();
            prop_assert_eq!((state.free, state.parties.len()), (10, 0));
        }
    }
}
