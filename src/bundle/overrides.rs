//! The pause and the syncs that a person adds to one Bundle. They are part of its spec, so that all which reads it
//! obeys them, and are noted in an annotation, so that whoever writes the Bundle again can keep them.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::Bundle;
use crate::api::deletion::Annotation;
use crate::api::keys::annotation;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Overrides {
    pub paused: bool,
    /// The Bundle would be paused anyway.
    paused_as_built: bool,
    pub syncs: i64,
}

impl Annotation for Overrides {
    const KEY: &str = annotation::OVERRIDES;
}

impl Overrides {
    /// A note that cannot be read keeps a paused Bundle so. Switching `spec.paused` off ends a pause too.
    pub fn of(bundle: &Bundle) -> Self {
        let unreadable = || Self { paused: bundle.annotations().contains_key(Self::KEY), ..Self::default() };
        let noted = Self::on(bundle).unwrap_or_else(unreadable);
        if bundle.spec.paused { noted } else { Self { syncs: noted.syncs, ..Self::default() } }
    }

    /// Leaves the Bundle as its source built it.
    pub fn take_from(bundle: &mut Bundle) -> Self {
        let taken = Self::of(bundle);
        bundle.metadata.annotations.iter_mut().for_each(|all| drop(all.remove(Self::KEY)));
        bundle.spec.paused &= !taken.paused || taken.paused_as_built;
        let generation = &mut bundle.spec.options.force_sync_generation;
        *generation = generation.wrapping_sub(taken.syncs);
        taken
    }

    /// The reverse of `take_from`. `bundle` must be as its source built it.
    pub fn add_to(self, bundle: &mut Bundle) {
        let note = Self { paused_as_built: self.paused && bundle.spec.paused, ..self };
        if note != Self::default() {
            bundle.annotations_mut().insert(Self::KEY.into(), note.text());
        }
        bundle.spec.paused |= self.paused;
        let generation = &mut bundle.spec.options.force_sync_generation;
        *generation = generation.wrapping_add(self.syncs);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    fn taking_them_off_gives_what_was_built(
        #[values(false, true)] built_paused: bool,
        #[values(false, true)] paused: bool,
        #[values(0, 2)] syncs: i64,
    ) {
        let mut built = Bundle::default();
        (built.spec.paused, built.spec.options.force_sync_generation) = (built_paused, 5);
        let mut stored = built.clone();
        Overrides { paused, syncs, ..Overrides::default() }.add_to(&mut stored);
        assert_eq!(
            (stored.spec.paused, stored.spec.options.force_sync_generation),
            (built_paused || paused, 5 + syncs)
        );
        let taken = Overrides::take_from(&mut stored);
        assert_eq!((taken.paused, taken.syncs), (paused, syncs));
        assert_eq!((&stored.spec, stored.annotations()), (&built.spec, built.annotations()));
    }

    #[rstest::rstest]
    #[case::unreadable("{", true, true)]
    #[case::switched_off_in_the_spec(r#"{"paused":true}"#, false, false)]
    fn a_pause_needs_the_spec_but_not_a_readable_note(#[case] note: &str, #[case] in_spec: bool, #[case] holds: bool) {
        let mut bundle = Bundle::default();
        bundle.annotations_mut().insert(Overrides::KEY.into(), note.into());
        bundle.spec.paused = in_spec;
        assert_eq!(Overrides::of(&bundle).paused, holds);
    }
}
