//! The newest changes that a watch has shown, by which a later list tells whether the server has lost any. No I/O.

use std::collections::BTreeMap;

use super::Key;

/// A restore loses the newest changes first, so a few are enough.
const MAX_CHANGES: usize = 32;

#[derive(Default)]
pub(super) struct History {
    /// By resource version.
    changes: BTreeMap<u64, Key>,
    reached: u64,
}

impl History {
    /// The object was written or deleted at this version.
    pub fn note(&mut self, key: &Key, version: u64) {
        self.reach(version);
        self.changes.retain(|_, changed| changed != key);
        self.changes.insert(version, key.clone());
        if self.changes.len() > MAX_CHANGES {
            self.changes.pop_first();
        }
    }

    pub fn reach(&mut self, version: u64) {
        self.reached = self.reached.max(version);
    }

    pub fn reached(&self) -> u64 {
        self.reached
    }

    /// Whether a list of this version is older than what has been shown. Zero is no version.
    pub fn is_past(&self, version: u64) -> bool {
        (1..self.reached).contains(&version)
    }

    /// Whether a listed object is older than what has been shown of it. This still tells once a busy cluster's versions
    /// have caught up.
    pub fn has_newer(&self, key: &Key, version: u64) -> bool {
        version > 0 && self.changes.range(version.saturating_add(1)..).any(|(_, changed)| changed == key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::unchanged("edited", 500, 600, false)]
    #[case::changed_since("edited", 650, 700, false)]
    #[case::untouched_for_long("quiet", 3, 600, false)]
    #[case::versions_are_no_numbers("edited", 0, 0, false)]
    #[case::restored("quiet", 3, 400, true)]
    #[case::restored_and_caught_up("edited", 300, 900, true)]
    fn a_list_shows_a_restore(#[case] name: &str, #[case] object: u64, #[case] list: u64, #[case] expected: bool) {
        let mut history = History::default();
        (1..100).for_each(|version| history.note(&Key::new("", &format!("other-{version}")), version));
        history.note(&Key::new("", "edited"), 500);
        (501..590).for_each(|version| history.note(&Key::new("", "busy"), version));
        history.reach(600);
        assert_eq!(history.has_newer(&Key::new("", name), object) || history.is_past(list), expected);
    }
}
