//! Which of the bundles that leave a cluster together goes first. No I/O.

use crate::api::{BundleDeployment, UninstallPhase};
use crate::deploy::model::intent::listed;
use crate::deploy::model::peers::uninstall_phase;
use crate::k8s::Meta;
use crate::status::depends_on;

/// A bundle that has to be uninstalled before `own`: one that depends on it, or one with custom resources whose
/// operator may be among its workloads.
pub fn uninstalls_after<'a>(own: &BundleDeployment, leaving: &[&'a BundleDeployment]) -> Option<&'a str> {
    let has_custom_resources = |it: &BundleDeployment| listed(it).any(|id| !id.is_built_in());
    let may_be_an_operator = listed(own).any(|id| id.group == "apps") && !has_custom_resources(own);
    let comes_first = |other: &&&BundleDeployment| {
        let is_unhindered = || other.status.report.failures.is_empty();
        other.name_str() != own.name_str()
            && other.status.intent.is_some()
            && (depends_on(other, own) || (may_be_an_operator && is_unhindered() && has_custom_resources(other)))
            && uninstall_phase(other) < Some(UninstallPhase::Emptied)
            && !needs(own, other, leaving)
    };
    leaving.iter().find(comes_first).map(|first| first.name_str())
}

/// Whether `from` depends on `to`, however indirectly. Those in a circle wait for nobody.
fn needs(from: &BundleDeployment, to: &BundleDeployment, all: &[&BundleDeployment]) -> bool {
    let (mut reached, mut next) = (vec![from], 0);
    while let Some(&dependent) = reached.get(next) {
        let is_new = |it: &&BundleDeployment| !reached.iter().any(|seen| seen.name_str() == it.name_str());
        let more: Vec<_> = all.iter().copied().filter(|it| depends_on(dependent, it)).filter(is_new).collect();
        reached.extend(more);
        next += 1;
    }
    reached.iter().any(|it| it.name_str() == to.name_str())
}
