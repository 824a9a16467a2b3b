//! What a change does on one cluster. No I/O.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::course::{Course, courses, events, own_hold, shared_hold};
use super::gate::{Gate, hooks};
use super::report::{Entry, Outcome};
use super::secrets::Secrets;
use super::site::{Pair, Site, State};
use super::version::{Lack, Output, Version};
use super::{blind_spots, dependencies, rejections};
use crate::api::Reason;
use crate::api::deletion::{Clearance, Hold};
use crate::cli::checkout::blame;
use crate::cli::checkout::lint::conflicts;
use crate::deploy::check_assertion;
use crate::deploy::model::intent::Silence;
use crate::deploy::model::item::Item;
use crate::deploy::model::object::ObjectId;
use crate::deploy::plan::install::check_not_emptied;
use crate::error_handling::Failure;
use crate::k8s::Meta;
use crate::render::NOT_ON_PATH;
use crate::source::git::local::NOT_IN_CHECKOUT;

pub(super) const AT_THE_BASE_TOO: &str = "so does the base";

/// What is the same for all clusters.
pub(super) struct Facts<'a> {
    pub outputs: &'a [Output],
    pub secrets: &'a Secrets,
    /// The encrypted files that no key at hand opens.
    pub shut: &'a BTreeSet<&'a str>,
    pub clearance: Clearance,
    /// For a folder that fails.
    pub hold: Option<Hold>,
    /// For a bundle that the change leaves without any cluster.
    pub stray: Option<Hold>,
    /// What is not known here, and may want an object that seems to be dropped.
    pub doubt: Option<String>,
    pub knows_capabilities: bool,
}

/// For a failure that is this machine's, and that the controller would not have.
pub(super) fn as_unknown(failure: &Failure, shut: &BTreeSet<&str>) -> Option<Entry> {
    let is_shut =
        failure.reason == Reason::DecryptionFailed && failure.place.path.as_deref().is_some_and(|it| shut.contains(it));
    let is_lacking = [NOT_IN_CHECKOUT, NOT_ON_PATH].iter().any(|words| failure.message().contains(words));
    (is_shut || is_lacking || failure.is_retryable()).then(|| Entry::failing(Outcome::Unknown, failure.clone()))
}

pub(super) fn mended(failure: &Failure) -> Entry {
    let entry = Entry::new(Outcome::Unknown, failure.place.bundle.as_deref().unwrap_or_default());
    entry.noting("the base fails here, so what is changed or deleted is not known, and all that is there now is shown as new").noting(failure)
}

pub(super) fn entries(site: &Site, facts: &Facts) -> Vec<Entry> {
    let mut plan = Plan {
        facts,
        entries: Vec::new(),
        hold: site.frozen.clone().max(facts.hold.clone()),
        doubt: facts.doubt.clone(),
    };
    let courses = courses(site, facts.outputs);
    site.pairs.iter().for_each(|pair| plan.note_failures(pair));
    let mut failed = plan.note_refusals(&courses);
    for (bundles, failure) in dependencies::cycles(site) {
        plan.entries.push(Entry::failing(Outcome::Fail, failure));
        failed.extend(bundles.into_iter().map(|name| (name, Hold::Unknown(format!("bundle {name} cannot begin")))));
    }
    let mut before = HashMap::new();
    for (course, version) in courses.iter().filter_map(|course| Some((course, course.before.as_ref()?))) {
        version.release.items.objects.iter().for_each(|item| _ = before.insert(&item.id, (course, version, item)));
    }
    for course in courses.iter().filter(|course| course.pair.is_changed()) {
        plan.note_settings(course.pair, site);
        if let Some(after) = course.after.as_ref().filter(|_| course.pair.redeploys()) {
            plan.note_changes(course, after, &before, failed.contains_key(course.pair.name));
            if !failed.contains_key(course.pair.name) {
                plan.entries.extend(hooks(after, &events(course, after, &courses)));
            }
            for failure in rejections::of(course.before.as_ref(), after) {
                plan.entries.push(Entry::failing(Outcome::Fail, blame(after.slot.bundle(), failure)));
                let words = format!("bundle {} cannot be applied", course.pair.name);
                failed.entry(course.pair.name).or_insert(Hold::Unknown(words));
            }
        }
    }
    let (hold, doubt) = (plan.hold.clone().max(shared_hold(&courses)), plan.doubt.take());
    let holds = courses
        .iter()
        .map(|it| [hold.clone(), own_hold(it, &courses, facts.stray.as_ref()), failed.get(it.pair.name).cloned()]);
    let holds = holds.map(|holds| holds.into_iter().flatten().max()).collect();
    let agent_namespace = &site.cluster.spec.agent_namespace;
    plan.entries
        .extend(Gate { courses: &courses, clearance: &facts.clearance, holds, doubt, agent_namespace }.entries());
    site.pairs.iter().filter(|pair| pair.redeploys()).for_each(|pair| plan.note_blind_spots(pair));
    plan.entries.extend(dependencies::lost(site));
    plan.entries
}

impl Facts<'_> {
    fn output(&self, state: &State) -> Option<&Output> {
        state.output(self.outputs)
    }

    fn failure<'s>(&'s self, state: &'s State) -> Option<&'s Failure> {
        if let State::Failed(failure) = state { Some(failure) } else { self.output(state)?.result.as_ref().err() }
    }

    /// Something that the render lacked here, and that may explain its failure.
    fn excuse(&self, state: &State) -> Option<Lack> {
        let output = self.output(state)?;
        let reason = output.result.as_ref().err()?.reason;
        let explains =
            |lack: &Lack| reason == Reason::RenderFailed || (reason, *lack) == (Reason::ManifestInvalid, Lack::AgeKey);
        output.lacks.iter().copied().find(explains)
    }
}

struct Plan<'a> {
    facts: &'a Facts<'a>,
    entries: Vec<Entry>,
    hold: Option<Hold>,
    doubt: Option<String>,
}

/// Each object at the base, with who had it.
type Before<'a> = HashMap<&'a ObjectId, (&'a Course<'a>, &'a Version<'a>, &'a Item)>;

impl Plan<'_> {
    fn note_failures(&mut self, pair: &Pair) {
        let facts = self.facts;
        let unknown = |state: &State, failure: &Failure| {
            // If the base renders despite the same lack, that lack does not explain the failure.
            let does_without =
                |lack: &Lack| facts.output(&pair.before).is_some_and(|it| it.result.is_ok() && it.lacks.contains(lack));
            let excuse = facts.excuse(state).filter(|lack| !does_without(lack));
            let excused = excuse.map(|lack| Entry::new(Outcome::Unknown, pair.name).noting(lack).noting(failure));
            as_unknown(failure, facts.shut).or(excused)
        };
        let before = facts.failure(&pair.before);
        let Some(failure) = facts.failure(&pair.after) else {
            let before = before.filter(|_| !matches!(pair.after, State::Unbuilt));
            return self.entries.extend(before.map(|it| unknown(&pair.before, it).unwrap_or_else(|| mended(it))));
        };
        match unknown(&pair.after, failure) {
            // It is unchanged, so it wants nothing that it did not.
            Some(entry) if !pair.redeploys() => {
                self.entries.push(Entry { outcome: Outcome::Warning, failure: None, ..entry })
            }
            Some(entry) => {
                self.doubt.get_or_insert_with(|| format!("bundle {}, which could not be rendered here,", pair.name));
                self.entries.push(entry);
            }
            None => {
                let entry = Entry::failing(Outcome::Fail, failure.clone());
                self.entries.push(if before.is_some() { entry.noting(AT_THE_BASE_TOO) } else { entry });
                let words = format!("cannot be rendered ({})", failure.reason);
                self.hold = self.hold.take().max(Some(Silence::Failed(&words).hold(pair.name)));
            }
        }
    }

    /// The bundles that render and still fail, each with what that does to its own deletions.
    fn note_refusals<'c>(&mut self, courses: &'c [Course]) -> HashMap<&'c str, Hold> {
        let mut failed = HashMap::new();
        let changed = || courses.iter().filter(|course| course.pair.redeploys());
        let claims = courses.iter().filter_map(|course| course.after.as_ref()).map(|it| (it.slot.bundle(), it.claims));
        for conflict in conflicts::among(&Vec::from_iter(claims)) {
            for course in changed().filter(|it| conflict.bundles.iter().any(|bundle| bundle.name_str() == it.pair.name))
            {
                self.entries.push(Entry::failing(Outcome::Fail, conflict.failure("")));
                failed.insert(
                    course.pair.name,
                    Hold::Unknown(format!("bundle {} has an OwnershipConflict", course.pair.name)),
                );
            }
        }
        for (before, after) in changed().filter_map(|course| course.before.as_ref().zip(course.after.as_ref())) {
            if let Err(failure) =
                check_not_emptied(&after.release, &[&before.release], after.slot.options().allow_empty)
            {
                self.entries.push(Entry::failing(Outcome::Fail, blame(after.slot.bundle(), failure)));
                let words = "the bundle renders no objects, and does not set allowEmpty";
                failed.insert(after.slot.bundle().name_str(), Hold::Typo(words.into()));
            }
        }
        failed
    }

    /// Where a changed bundle shows no difference, the difference may lie in one of these.
    fn note_blind_spots(&mut self, pair: &Pair) {
        let shows = |it: &Entry| it.bundle == pair.name && !matches!(it.outcome, Outcome::Hook | Outcome::Warning);
        let outcome = if self.entries.iter().any(shows) { Outcome::Warning } else { Outcome::Unknown };
        let sides = [&pair.before, &pair.after].into_iter().filter_map(|state| self.facts.output(state));
        let spots = blind_spots::of(sides, self.facts.knows_capabilities);
        self.entries.extend(spots.into_iter().map(|words| Entry::new(outcome, pair.name).noting(words)));
    }

    /// What is not in the objects: the options, and the warnings.
    fn note_settings(&mut self, pair: &Pair, site: &Site) {
        let facts = self.facts;
        let mut warnings = Vec::new();
        for output in facts.output(&pair.after).or(facts.output(&pair.before)).iter().filter(|_| pair.redeploys()) {
            // A new password behind `htpasswd` looks like any other salt.
            if output.has_random_values() && pair.before.slot().and(pair.after.slot()).is_some() {
                warnings.push("some values are random on each render, and are not compared".into());
            }
            warnings
                .extend(output.result.iter().filter(|_| pair.exit.is_none()).flat_map(|(it, _)| it.warnings.clone()));
        }
        if let Some(after) = pair.after.slot() {
            let frozen = site.frozen.as_ref().map(Hold::awaited).or(after
                .bundle()
                .spec
                .paused
                .then_some("the bundle is paused"));
            warnings.extend(frozen.map(|why| format!("its changes and hooks wait, because {why}")));
            let assertions = after.options().assertions.iter().filter(|it| !it.fail_ok);
            let invalid = assertions.filter_map(|it| check_assertion(it).err());
            self.entries.extend(invalid.map(|failure| Entry::failing(Outcome::Fail, blame(after.bundle(), failure))));
            let id = ObjectId { kind: "Options".into(), name: "of the bundle".into(), ..ObjectId::default() };
            let change = |old: Value| facts.secrets.change(pair.name, &id, old, after.settings());
            self.entries.extend(pair.before.slot().and_then(|before| change(before.settings())));
        }
        self.entries.extend(warnings.into_iter().map(|text| Entry::new(Outcome::Warning, pair.name).noting(text)));
    }

    fn note_changes(&mut self, course: &Course, after: &Version, all_before: &Before, is_refused: bool) {
        let (name, items, secrets) = (course.pair.name, &after.release.items, self.facts.secrets);
        let is_unknown = course.before.is_none() && !matches!(course.pair.before, State::Absent);
        let own = course.before.iter().flat_map(|it| {
            it.release
                .items
                .objects
                .iter()
                .chain(&it.release.items.hooks)
                .map(move |item| (&item.id, (course, it, item)))
        });
        let own = Before::from_iter(own);
        for item in items.objects.iter().chain(&items.hooks) {
            let old = own.get(&item.id).or_else(|| all_before.get(&item.id));
            let change = secrets.change(
                name,
                &item.id,
                old.map(|(_, it, item)| it.manifest(item)).unwrap_or_default(),
                after.manifest(item),
            );
            let holder = old.map(|(course, ..)| course).filter(|holder| holder.pair.name != name);
            let is_shared = holder
                .and_then(|it| it.after.as_ref())
                .is_some_and(|it| it.release.items.wanted().any(|id| *id == item.id));
            self.entries.extend(match holder {
                Some(_) if is_shared => change.filter(|_| !is_refused),
                Some(holder) => {
                    let entry = change.unwrap_or_else(|| Entry::new(Outcome::Move, name).about(&item.id));
                    Some(entry.noting(format_args!("from bundle {}", holder.pair.name)))
                }
                None if is_unknown && old.is_none() => {
                    change.map(|it| it.noting("it may be there already, since the base fails"))
                }
                None => change,
            });
        }
        let is_gone = |hook: &&Item| !items.objects.iter().chain(&items.hooks).any(|it| it.id == hook.id);
        for hook in course.before.iter().flat_map(|it| &it.release.items.hooks).filter(is_gone) {
            let entry = Entry::new(Outcome::Change, name).about(&hook.id);
            self.entries.push(entry.noting("the hook is removed, and runs no more"));
        }
        for (item, crd) in &after.rendering.crds {
            match course.before.iter().flat_map(|it| &it.rendering.crds).find(|(old, _)| old.id == item.id) {
                Some((_, old)) if old.value == crd.value => {}
                Some(_) => {
                    let entry = Entry::new(Outcome::Warning, name).about(&item.id);
                    self.entries.push(entry.noting("it differs, but one from a chart's crds/ is never changed"));
                }
                None => {
                    let entry = secrets.change(name, &item.id, Value::Null, crd.value.clone());
                    self.entries.extend(entry.map(|it| it.noting("only if it is missing")));
                }
            }
        }
    }
}
