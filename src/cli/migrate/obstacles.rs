//! What stands in the way of handing back to Fleet.

use super::findings::{About, Finding, Subject};
use super::installation::{OUR_AGENT, has_our_agent, installs_an_agent};
use super::survey::Survey;
use crate::api::deletion::Leaving;
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleDeployment, Cluster, GitRepo, Policy, Reason, Report};
use crate::bundle::overrides::Overrides;
use crate::k8s::{Key, Meta};
use crate::target::syncs_of;

pub(super) fn find(survey: &Survey) -> Vec<Finding> {
    let resources = &survey.resources;
    let mut found = resources.malformed.clone();
    found.extend(survey.unread.iter().map(|failure| Finding::blocking(Subject::Installation, failure)));
    found.extend(survey.plimsoll_elsewhere());
    found.extend(resources.clusters.iter().filter_map(|cluster| of_cluster(survey, cluster)));
    found.extend(resources.clusters.iter().filter(|cluster| syncs_of(cluster) != 0).map(|cluster| {
        let message = "it has been synced by hand, so Fleet will deploy everything there once more, hooks included";
        Finding::note(Subject::Cluster(Key::of(cluster)), message)
    }));
    if resources.deployments.iter().any(|it| installs_an_agent(it) && it.name_str() == OUR_AGENT) {
        let message = "Plimsoll manages agents, and would replace Fleet's again; first upgrade its release with \
                       `--reuse-values --set agent.image.repository=`, which removes no agent";
        found.push(Finding::blocking(Subject::Installation, message));
    }
    for repo in &resources.git_repos {
        found.extend(of_source(
            Subject::GitRepo(Key::of(repo)),
            &repo.status.source.report,
            &repo.spec.confirm_deletion,
        ));
        found.extend(of_revision(repo));
        found.extend(of_trust(repo, &resources.policies));
    }
    for helm_op in &resources.helm_ops {
        let (report, confirmed) = (&helm_op.status.source.report, &helm_op.spec.confirm_deletion);
        found.extend(of_source(Subject::HelmOp(Key::of(helm_op)), report, confirmed));
    }
    found.extend(resources.bundles.iter().filter(|it| !installs_an_agent(*it)).flat_map(of_bundle));
    // A parent's list is capped, and holds come last in it.
    for unlisted in resources.deployments.iter().filter(|it| !installs_an_agent(*it)).filter_map(of_deployment) {
        if !found.iter().any(|it| it.blocks && it.subject == unlisted.subject) {
            found.push(unlisted);
        }
    }
    found
}

fn of_deployment(deployment: &BundleDeployment) -> Option<Finding> {
    let leaving = || format!("{} is not uninstalled yet, and Fleet knows no holds; let that end", Key::of(deployment));
    let message = holds(&deployment.status.report).next().or_else(|| Leaving::of(deployment).map(|_| leaving()))?;
    Some(Finding::blocking(Subject::above(deployment), message))
}

fn of_cluster(survey: &Survey, cluster: &Cluster) -> Option<Finding> {
    let (key, seen) = (Key::of(cluster), &cluster.status.agent);
    let named = [&seen.namespace, &cluster.spec.agent_namespace].into_iter().find(|name| !name.is_empty());
    let scale = format!("kubectl -n {} scale deployment", named.unwrap_or(&survey.namespace));
    let subject = Subject::Cluster(key.clone());
    if has_our_agent(cluster) {
        let message = format!(
            "Plimsoll's agent would hold every prune under Fleet; on that cluster run `{scale} plimsoll-agent \
             --replicas=0`, and once its pod has gone `{scale} fleet-agent --replicas=1`, or install Fleet's agent"
        );
        return Some(Finding::blocking(subject, message));
    }
    if cluster.spec.kube_config_secret.is_empty() || survey.local_cluster().is_some_and(|it| Key::of(it) == key) {
        return None;
    }
    let message = if cluster.label(label::DEPLOY).is_some() {
        format!(
            "Fleet needs its agent there; afterwards run `{scale} fleet-agent --replicas=1` on that cluster, or raise \
             spec.redeployAgentGeneration, and here `kubectl -n {} label clusters.fleet.cattle.io {} {}-`",
            key.namespace,
            key.name,
            label::DEPLOY
        )
    } else if seen.last_seen.is_none() {
        "Fleet will install its agent there, which must be able to reach the apiServerURL of Fleet's chart".into()
    } else {
        return None;
    };
    Some(Finding::note(subject, message))
}

fn of_revision(repo: &GitRepo) -> Option<Finding> {
    let message = match (&repo.spec.follow, repo.annotation(annotation::ROLLBACK)) {
        (Some(_), _) => {
            "Fleet ignores spec.follow, and would deploy the head of the branch; put spec.revision in its place"
        }
        (None, Some(_)) => "Fleet knows no rollback, and would deploy the head of the branch; push a fix, or resume it",
        (None, None) => return None,
    };
    Some(Finding::blocking(Subject::GitRepo(Key::of(repo)), message))
}

fn of_trust(repo: &GitRepo, policies: &[Policy]) -> Vec<Finding> {
    let mut about = About::new(Subject::GitRepo(Key::of(repo)));
    if repo.spec.decryption.is_some() {
        about.block(
            "Fleet ignores spec.decryption, and would deploy ciphertext; deliver the secrets another way".to_owned(),
        );
    }
    let mut policies = policies.iter().filter(|it| it.namespace_str() == repo.namespace_str());
    let by_policy =
        policies.find(|it| it.has_rules_on_signatures()).map(|it| format!("Policy {}'s verify rules", it.name_str()));
    if let Some(rule) = repo.spec.verify.as_ref().map(|_| "spec.verify".to_owned()).or(by_policy) {
        about.block(format!("Fleet ignores {rule}, and would deploy unsigned commits; to accept that, remove {rule}"));
    }
    about.found
}

fn of_source(subject: Subject, report: &Report, confirmed: &[String]) -> Vec<Finding> {
    let mut about = About::new(subject);
    holds(report).for_each(|message| about.block(message));
    if !confirmed.is_empty() {
        about.note(format!("Fleet ignores confirmDeletion, and deletes {} without asking", confirmed.join(", ")));
    }
    about.found
}

fn of_bundle(bundle: &Bundle) -> Vec<Finding> {
    let (name, spec, subject) = (bundle.name_str(), &bundle.spec, Subject::above(bundle));
    let mut about = About::new(subject.clone());
    // A source shows the holds of its bundles itself.
    if matches!(subject, Subject::Bundle(_)) {
        holds(&bundle.status.report).for_each(|message| about.block(message));
    }
    if bundle.annotation(annotation::REMOVED).is_some() {
        about.block(format!(
            "{name} has left its source but is not uninstalled yet, and Fleet would go on deploying it; let that end"
        ));
    }
    let overrides = Overrides::of(bundle);
    if overrides.paused {
        about.block(format!("{name} is paused by hand, which Fleet would undo; resume it, or pause its source"));
    }
    if overrides.syncs != 0 {
        about.note(format!("{name} has been synced by hand, so Fleet may deploy it once more and run its hooks"));
    }
    let options = || std::iter::once(&spec.options).chain(spec.targets.iter().map(|it| &it.options));
    if options().any(|it| !it.assertions.is_empty() || it.allow_empty) {
        about.block(format!(
            "{name} has assertions or allowEmpty, so Fleet would take it for changed and run its hooks; remove them"
        ));
    }
    if spec.rollout_strategy.iter().flat_map(|it| &it.partitions).any(|partition| partition.gate) {
        about.block(format!("{name} has a gate, which Fleet ignores, so a held rollout would go on; remove it"));
    }
    about.found
}

fn holds(report: &Report) -> impl Iterator<Item = String> {
    let held = report.failures.iter().filter(|it| matches!(it.reason, Reason::DeletionHeld | Reason::EmptyRender));
    held.map(|it| format!("Fleet knows no holds, so settle this one first: {}", it.message))
}
