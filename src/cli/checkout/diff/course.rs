//! What becomes of each release on one cluster, and which holds the controller would put on its deletions. No I/O.

use super::site::{Pair, Site, State};
use super::version::{Lack, Output, Version};
use crate::api::deletion::{Departure, Hold};
use crate::deploy::model::hook::HookEvent;
use crate::deploy::model::intent::{Intent, Silence};
use crate::deploy::model::record::notes::Operation;

/// One bundle on one cluster, with the sides that could be rendered.
pub(super) struct Course<'a> {
    pub pair: &'a Pair<'a>,
    pub before: Option<Version<'a>>,
    pub after: Option<Version<'a>>,
    /// What the render of `after` was made without.
    pub lacks: &'a [Lack],
}

pub(super) fn courses<'a>(site: &'a Site<'a>, outputs: &'a [Output]) -> Vec<Course<'a>> {
    let version = |state: &'a State<'a>, earlier: &[&_]| {
        Some(Version::new(state.slot()?, state.output(outputs)?.result.as_ref().ok()?, earlier))
    };
    let befores = Vec::from_iter(site.pairs.iter().map(|pair| version(&pair.before, &[])));
    let after = |pair: &'a Pair<'a>| {
        // A bundle that is renamed and keeps its release name goes on with that release.
        let release = pair.after.slot()?.release();
        let all = site.pairs.iter().zip(&befores).filter_map(|(of, before)| Some((of, before.as_ref()?)));
        let own = all.filter(|(of, it)| of.name == pair.name || (of.exit.is_some() && it.owner.release == release));
        version(&pair.after, &Vec::from_iter(own.map(|(_, it)| &it.release)))
    };
    let afters = Vec::from_iter(site.pairs.iter().map(after));
    let course = |((pair, before), after): ((&'a Pair<'a>, _), _)| Course {
        pair,
        before,
        after,
        lacks: pair.after.output(outputs).map_or(&[], |it| &it.lacks),
    };
    site.pairs.iter().zip(befores).zip(afters).map(course).collect()
}

/// The hooks' events for a bundle that gets a new revision.
pub(super) fn events(course: &Course, after: &Version, courses: &[Course]) -> Vec<HookEvent> {
    let exists = courses.iter().filter_map(|it| it.pair.before.slot()).any(|it| it.release() == after.owner.release);
    let operations: &[Operation] = match course.pair.before {
        State::Absent | State::Wanted(_) if !exists => &[Operation::Install],
        _ if course.before.is_some() || matches!(course.pair.before, State::Absent) => &[Operation::Upgrade],
        // What fails at the base may or may not have been installed before.
        _ => &[Operation::Install, Operation::Upgrade],
    };
    operations.iter().filter_map(|it| HookEvent::around(*it)).flat_map(<[_; 2]>::from).collect()
}

/// The strongest hold that any one bundle puts on the deletions of all.
pub(super) fn shared_hold(courses: &[Course]) -> Option<Hold> {
    let hold = |Course { pair, after, .. }: &Course| match (&pair.exit, after) {
        (Some(exit), _) => exit.hold.clone().filter(|_| exit.departure == Departure::Mistargeted),
        (None, Some(after)) if pair.redeploys() && after.slot.bundle().spec.paused => {
            Some(Silence::Paused.hold(pair.name))
        }
        (None, Some(after)) => match Intent::of(&after.deployment) {
            Intent::Unknown(silence) => Some(silence.hold(pair.name)),
            Intent::Wants(_) => None,
        },
        (None, None) => None,
    };
    courses.iter().filter_map(hold).max()
}

/// The hold on this bundle's own deletions. `stray` is set if the change leaves some bundle without any cluster.
pub(super) fn own_hold(course: &Course, courses: &[Course], stray: Option<&Hold>) -> Option<Hold> {
    let Some(exit) = &course.pair.exit else { return stray.cloned() };
    let is_empty = |it: &Version| it.release.items.objects.is_empty() && !it.slot.options().allow_empty;
    let staying = Vec::from_iter(courses.iter().filter(|it| it.pair.exit.is_none()));
    let has_nothing_left = !staying.is_empty() && staying.iter().all(|it| it.after.as_ref().is_some_and(is_empty));
    let emptied = (has_nothing_left && exit.departure == Departure::Removed)
        .then(|| Hold::Typo("the source now renders no objects, and no fleet.yaml sets allowEmpty".into()));
    exit.hold.clone().max(emptied).max(stray.cloned().filter(|_| !exit.is_let_go))
}
