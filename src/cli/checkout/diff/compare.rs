//! From two scans and a fleet to a report. It runs the renderers, and asks no server.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::fleet::Fleet;
use super::plan::{self, AT_THE_BASE_TOO, Facts, as_unknown, mended};
use super::report::{Base, Clusters, Entry, Outcome, Report};
use super::secrets::Secrets;
use super::side::{Scan, Side};
use super::site::{Pair, Sides, Site};
use super::{renders, version};
use crate::api::GitRepoSpec;
use crate::api::deletion::{Clearance, Hold};
use crate::cli::checkout::stand_in::Capabilities;
use crate::cli::checkout::{age_keys, path_of};
use crate::controllers::unbuilt;
use crate::error_handling::Failure;
use crate::k8s::Key;
use crate::sops::Keys;
use crate::source::path::below;
use crate::target;

pub(super) struct Inputs<'a> {
    pub repo: Key,
    pub spec: &'a GitRepoSpec,
    pub base: Base,
    pub fleet: &'a Fleet,
    /// `None` for all clusters.
    pub only: Option<Key>,
    pub keys: &'a Keys,
    pub capabilities: &'a Capabilities,
    /// The submodules that the checkout lacks, and that the change leaves as they are.
    pub same_submodules: BTreeSet<String>,
}

pub(super) async fn compare(inputs: Inputs<'_>, [base, head]: [Scan; 2]) -> Report {
    let Inputs { repo, spec, fleet, keys, capabilities, .. } = &inputs;
    let groups = Vec::from_iter(fleet.groups.iter().map(|group| &**group));
    let candidates = target::candidates(fleet.clusters.iter().map(|cluster| &**cluster), groups.iter().copied());
    let (base, mut head) = (Side::of(base, fleet, &candidates), Side::of(head, fleet, &candidates));
    head.refuse_emptied(&base);
    let sides = Sides { base: &base, head: &head, candidates: &candidates, groups: &groups, is_paused: spec.paused };
    let mut sites = sides.sites();
    sites.retain(|site| inputs.only.as_ref().is_none_or(|only| *only == Key::of(site.cluster)));
    let clusters: Clusters = sites.iter().map(|site| Key::of(site.cluster)).collect();
    sites.retain(|site| site.pairs.iter().any(Pair::is_changed));

    let outputs = version::outputs(renders::run(&mut sites, keys, capabilities).await, keys);
    let secrets = Secrets::of(outputs.iter().filter_map(|it| Some(&it.result.as_ref().ok()?.0)), keys.are_assumed());
    let shut = BTreeSet::from_iter(base.shut.keys().chain(head.shut.keys()).map(String::as_str));
    let (of_folders, stray) = (of_folders(sides, &shut, &inputs.same_submodules), sides.strays().next());
    let failures = || head.findings.failures.iter().filter(|failure| as_unknown(failure, &shut).is_none());
    let unsearched = head.findings.gaps.submodules.iter().filter(|it| !is_among(it, &inputs.same_submodules));
    let unbuilt_here =
        head.findings.failures.iter().filter(|it| as_unknown(it, &shut).is_some()).chain(unsearched).next();
    let facts = Facts {
        outputs: &outputs,
        secrets: &secrets,
        shut: &shut,
        clearance: Clearance { confirm: spec.confirm_deletion.clone(), ..Clearance::default() },
        hold: failures().map(|it| unbuilt(&repo.name, it.reason, it.class(), it.place.path.as_deref())).max(),
        stray: stray.map(|name| Hold::Typo(format!("the targets of bundle {name} match no cluster"))),
        doubt: (unbuilt_here
            .map(|it| format!("{}, which could not be read here,", it.place.path.as_deref().unwrap_or("a folder"))))
        .or(fleet.gaps.first().map(|_| "a bundle whose clusters are not all known".into())),
        knows_capabilities: capabilities.are_given(),
    };

    let mut report = Report::new(repo.clone(), Some(inputs.base.clone()), clusters.clone());
    for (entry, path) in of_folders {
        let reached = clusters_of(sides, path).map(|reached| &reached & &clusters);
        // For a single cluster, the entries of bundles that do not go there are left out, unless they are failures.
        if inputs.only.is_none() || entry.outcome == Outcome::Fail || reached.as_ref().is_none_or(|it| !it.is_empty()) {
            report.add(secrets.out_of_message(entry), reached.as_ref().unwrap_or(&clusters));
        }
    }
    for entry in of_fleet(fleet, sides, inputs.only.is_none(), clusters.is_empty()) {
        report.add(secrets.out_of_message(entry), []);
    }
    let mut alike = IndexMap::<String, (&Site, Clusters)>::new();
    for site in &sites {
        alike.entry(site.signature()).or_insert((site, Clusters::new())).1.insert(Key::of(site.cluster));
    }
    for (site, clusters) in alike.values() {
        plan::entries(site, &facts).into_iter().for_each(|entry| report.add(secrets.out_of_message(entry), clusters));
    }
    report
}

fn is_among(failure: &Failure, paths: &BTreeSet<String>) -> bool {
    failure.place.path.as_ref().is_some_and(|path| paths.contains(path))
}

/// What went wrong before any cluster came into it, each with its path.
fn of_folders<'a>(
    sides: Sides<'a>,
    shut: &BTreeSet<&'a str>,
    same_submodules: &BTreeSet<String>,
) -> Vec<(Entry, Option<&'a str>)> {
    let (base, head, mut entries) = (&sides.base.findings, &sides.head.findings, Vec::new());
    let by_path = |failures: &'a [Failure]| HashMap::<_, _>::from_iter(failures.iter().map(|it| (&it.place.path, it)));
    let (failed_before, failing) = (by_path(&base.failures), by_path(&head.failures));
    for failure in &head.failures {
        let entry = Entry::failing(Outcome::Fail, failure.clone());
        let entry = if failed_before.contains_key(&failure.place.path) { entry.noting(AT_THE_BASE_TOO) } else { entry };
        entries.push((as_unknown(failure, shut).unwrap_or(entry), failure.place.path.as_deref()));
    }
    for failure in base.failures.iter().filter(|failure| !failing.contains_key(&failure.place.path)) {
        entries.push((as_unknown(failure, shut).unwrap_or_else(|| mended(failure)), failure.place.path.as_deref()));
    }
    for failure in base.gaps.submodules.iter().chain(&head.gaps.submodules) {
        let entry = match is_among(failure, same_submodules) {
            true => Entry::new(Outcome::Warning, "").noting(failure),
            false => Entry::failing(Outcome::Unknown, failure.clone()),
        };
        entries.push((entry, None));
    }
    for path in shut.iter().filter(|path| sides.base.shut.get(**path) != sides.head.shut.get(**path)) {
        let words = format!(
            "{path} is encrypted and differs; to compare its values, set {} to a file with its key",
            age_keys::KEY_FILE
        );
        entries.push((Entry::new(Outcome::Unknown, "").noting(words), Some(*path)));
    }
    entries
}

/// The clusters of the innermost bundles whose folder has this path. `None` if no folder has it.
fn clusters_of(sides: Sides, path: Option<&str>) -> Option<Clusters> {
    let all = sides.base.bundles.values().chain(sides.head.bundles.values());
    let around = Vec::from_iter(all.filter(|it| path.is_some_and(|path| below(path_of(&it.bundle), path).is_some())));
    let innermost = around.iter().map(|it| path_of(&it.bundle).len()).max()?;
    Some(
        around
            .iter()
            .filter(|it| path_of(&it.bundle).len() == innermost)
            .flat_map(|it| it.targets.keys().cloned())
            .collect(),
    )
}

/// The entries that are for no cluster in particular.
fn of_fleet(fleet: &Fleet, sides: Sides, is_for_all: bool, has_no_cluster: bool) -> Vec<Entry> {
    let mut entries = Vec::from_iter(fleet.gaps.iter().map(|gap| Entry::failing(Outcome::Unknown, gap.clone())));
    if let Some(failure) = fleet.unlisted_mappings.as_ref().filter(|_| is_for_all) {
        let specs = |side: &'_ Side| Vec::from_iter(side.bundles.values().map(|it| it.bundle.clone()));
        let outcome = if specs(sides.base) == specs(sides.head) { Outcome::Warning } else { Outcome::Unknown };
        entries.push(Entry::new(outcome, "").noting("clusters of other namespaces may be missing").noting(failure));
    }
    let warning = |bundle: &str, text: &str| Entry::new(Outcome::Warning, bundle).noting(text);
    entries.extend(fleet.warnings.iter().chain(&sides.head.findings.warnings).map(|text| warning("", text)));
    let is_targeted = |key: &Key| sides.head.bundles.values().any(|it| it.targets.contains_key(key));
    let untargeted = fleet.undecoded.iter().filter(|(key, _)| !is_targeted(key));
    entries.extend(untargeted.map(|(_, failure)| warning("", failure.message())));
    entries.extend(sides.strays().map(|name| warning(name, "its targets match no cluster")));
    let nowhere =
        if is_for_all { "the GitRepo targets no cluster" } else { "the GitRepo does not target this cluster" };
    entries.extend(has_no_cluster.then(|| warning("", nowhere)));
    entries
}
