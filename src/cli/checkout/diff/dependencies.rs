//! What a change does to `dependsOn` on one cluster. No I/O.

use super::report::{Entry, Outcome};
use super::site::{Pair, Site};
use crate::api::Bundle;
use crate::cli::checkout::lint::cycles;
use crate::error_handling::Failure;

/// The circles that a changed bundle is in, each with the names of its bundles.
pub(super) fn cycles<'a>(site: &'a Site) -> Vec<(Vec<&'a str>, Failure)> {
    let (pairs, bundles): (Vec<&Pair>, Vec<_>) = waiting(site).map(|(pair, it)| (pair, without_files(it))).unzip();
    let mut found = Vec::new();
    for graph in cycles::graphs(&bundles, "", true) {
        for cycle in graph.cycles(|_| true) {
            let members = || cycle.iter().filter_map(|at| pairs.get(*at));
            let failure = graph.failure(&cycle, "").filter(|_| members().any(|pair| pair.is_changed()));
            found.extend(failure.map(|failure| (members().map(|pair| pair.name).collect(), failure)));
        }
    }
    found
}

/// A warning for each bundle that depends on one which leaves the cluster.
pub(super) fn lost(site: &Site) -> Vec<Entry> {
    let leaves = |name: &str| site.pairs.iter().any(|pair| pair.name == name && pair.exit.is_some());
    let needs = waiting(site).flat_map(|(pair, bundle)| bundle.spec.depends_on.iter().map(move |it| (pair, &it.name)));
    let warning = |(pair, name): (&Pair, &String)| {
        Entry::new(Outcome::Warning, pair.name).noting(format_args!("it depends on {name}, which leaves the cluster"))
    };
    needs.filter(|(_, name)| leaves(name)).map(warning).collect()
}

fn waiting<'a>(site: &'a Site<'a>) -> impl Iterator<Item = (&'a Pair<'a>, &'a Bundle)> {
    let staying = site.pairs.iter().filter_map(|pair| Some((pair, pair.after.slot()?.bundle())));
    staying.filter(|(_, bundle)| !bundle.spec.depends_on.is_empty())
}

fn without_files(bundle: &Bundle) -> Bundle {
    let mut light = Bundle { metadata: bundle.metadata.clone(), ..Bundle::default() };
    light.spec.depends_on.clone_from(&bundle.spec.depends_on);
    light
}
