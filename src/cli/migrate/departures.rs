//! The departures from Fleet that the live objects show. One blocks if it could change what runs, or stop an update.

use std::collections::BTreeMap;

use super::findings::{About, Finding, Subject};
use super::installation::{FOLLOWED_VERSION, Local, Role, installs_an_agent};
use super::server::text;
use super::survey::Survey;
use crate::api::keys::{LOCAL_NAMESPACE, label};
use crate::api::{Bundle, BundleDeployment, Cluster, ConditionType, GitRepo, HelmOp, Report, Truth};
use crate::error_handling::{and_more, capped};
use crate::k8s::{Key, Meta};

/// How much of Fleet's own message is quoted.
const MAX_QUOTED_BYTES: usize = 200;

pub(super) fn find(survey: &Survey) -> Vec<Finding> {
    let (resources, local) = (&survey.resources, survey.local());
    let mut found = resources.malformed.clone();
    found.extend(survey.unread.iter().map(|failure| Finding::blocking(Subject::Installation, failure)));
    // The rest would take what could not be read for absent.
    if !survey.unread.is_empty() {
        return found;
    }
    found.extend(of_installation(survey));
    found.extend(survey.plimsoll_elsewhere());
    found.extend(local.into_iter().flat_map(|local| of_local(survey, local)));
    found.extend(resources.clusters.iter().filter_map(|cluster| of_cluster(survey, cluster)));
    found.extend(resources.git_repos.iter().flat_map(|repo| of_git_repo(survey, repo)));
    found.extend(image_scans(survey));
    found.extend(resources.helm_ops.iter().flat_map(|helm_op| of_helm_op(survey, helm_op)));
    found.extend(resources.bundles.iter().filter(|it| !installs_an_agent(*it)).flat_map(of_bundle));
    let deployments = || resources.deployments.iter().filter(|it| !installs_an_agent(*it));
    let is_local = |deployment: &BundleDeployment| local.is_some_and(|local| local.runs(deployment));
    found.extend(deployments().filter_map(|it| of_deployment(it, is_local(it))));
    found.extend(shared_objects(deployments().filter(|it| is_local(it))));
    found
}

fn of_installation(survey: &Survey) -> Vec<Finding> {
    let mut about = About::new(Subject::Installation);
    if survey.version() != Some(FOLLOWED_VERSION) {
        let version = survey.version().unwrap_or("unknown");
        about.note(format!("Fleet's version is {version}, and the departures are those from {FOLLOWED_VERSION}"));
    }
    if survey.known_hosts.lines().any(|line| line.trim_start().starts_with("@cert-authority")) {
        about.block(
            "Plimsoll does not check SSH host certificates; in known-hosts, replace @cert-authority by each host's key",
        );
    }
    if survey.is_under_rancher() {
        about.note(
            "Rancher's own chart writes cattle-system/rancher-config. If its value `fleet` is set, put \
             controller.replicas, gitjob.replicas and helmops.replicas: 0 there too, or its next upgrade starts Fleet",
        );
    }
    about.found
}

fn of_local(survey: &Survey, local: Local) -> Vec<Finding> {
    let (cluster, agent) = (local.cluster, local.agent_key());
    let mut about = About::new(Subject::Cluster(Key::of(cluster)));
    if local.agent.is_none() && cluster.status.agent.last_seen.is_some() {
        about.block(format!(
            "its agent is not the Deployment {agent}, so it cannot be stopped; stop it yourself, and use --force"
        ));
    }
    if local.agent.is_some() && local.scope().is_none() {
        about.block(format!("the scope of {agent} cannot be read; give AGENT_SCOPE a plain value"));
    }
    let accounts = Some(&cluster.spec.agent_namespace).filter(|it| !it.is_empty()).unwrap_or(&survey.namespace);
    let has_account = |it: &BundleDeployment| local.runs(it) && !it.spec.options.service_account.is_empty();
    if accounts != local.agent_namespace && survey.resources.deployments.iter().any(has_account) {
        let namespace = local.agent_namespace;
        about.block(format!(
            "Plimsoll would look for service accounts in {accounts}; set spec.agentNamespace to {namespace}"
        ));
    }
    match (cluster.namespace_str(), cluster.spec.kube_config_secret.as_str()) {
        (LOCAL_NAMESPACE, _) => {}
        (_, "") => about.block(format!(
            "outside {LOCAL_NAMESPACE}, Plimsoll needs a kubeconfig to deploy here; set spec.kubeConfigSecret"
        )),
        (_, secret) => about.note(format!(
            "it is outside {LOCAL_NAMESPACE}, so Plimsoll deploys with the kubeconfig in the Secret {secret}; if its \
             account is that of Fleet's chart, replace it before you uninstall Fleet"
        )),
    }
    about.found
}

fn of_cluster(survey: &Survey, cluster: &Cluster) -> Option<Finding> {
    let is_local = survey.local_cluster().is_some_and(|local| Key::of(local) == Key::of(cluster));
    let is_provided_for = is_local && (survey.local().is_some() || cluster.namespace_str() == LOCAL_NAMESPACE);
    let is_unserved = cluster.status.agent.last_seen.is_none() && cluster.label(label::DEPLOY).is_none();
    (is_unserved && !is_provided_for && !cluster.spec.kube_config_secret.is_empty()).then(|| {
        let message = "no agent has checked in, so Plimsoll would start to deploy there with its kubeconfig; \
                       pause it, or mend its agent";
        Finding::new(Subject::Cluster(Key::of(cluster)), !cluster.spec.paused, message)
    })
}

fn of_git_repo(survey: &Survey, repo: &GitRepo) -> Vec<Finding> {
    let (spec, source) = (&repo.spec, &repo.status.source);
    let mut about = About::new(Subject::GitRepo(Key::of(repo)));
    if !spec.branch.is_empty() && !spec.revision.is_empty() && spec.branch != spec.revision {
        let (branch, revision) = (&spec.branch, &spec.revision);
        about.block(format!(
            "Fleet deploys the branch {branch}, and Plimsoll would deploy the revision {revision}; remove one"
        ));
    }
    if spec.repo.starts_with("file:") || spec.repo.starts_with('/') {
        about.block("Plimsoll reads no repository from its own disk; serve it over HTTPS or SSH");
    }
    let has_login = !spec.helm_secret_name.is_empty() || !spec.helm_secret_name_for_paths.is_empty();
    if has_login && spec.helm_repo_url_regex.is_empty() {
        // The Fleet release that Plimsoll follows sends the login nowhere either, so a move from it changes nothing.
        let blocks = survey.version() != Some(FOLLOWED_VERSION);
        about.add(blocks, "its chart login is sent to no server; set helmRepoURLRegex to the URLs that it is for");
    }
    let stages = [ConditionType::Accepted, ConditionType::GitPolling];
    if let Some(cause) = refusal(&source.report, &stages) {
        about.add(
            !spec.paused,
            format!("Fleet fails on it ({cause}), and Plimsoll would deploy each folder that it can; mend or pause it"),
        );
    } else if survey.program(Role::GitJob).is_none() {
        about.add(
            !spec.paused,
            "Fleet runs without gitjob, and Plimsoll would start to deploy this; pause or delete it",
        );
    } else if source.desired_ready_clusters == 0 && !repo.status.commit.is_empty() {
        about.note("it reaches no cluster, which Plimsoll shows as Degraded");
    }
    if spec.delete_namespace && !spec.target_namespace.is_empty() {
        about.note("deleteNamespace will act only on the clusters that it deploys to");
    }
    about.found
}

fn image_scans(survey: &Survey) -> impl Iterator<Item = Finding> {
    let switches = survey.controllers().filter_map(|it| it.variable("IMAGESCAN_ENABLED"));
    let is_on =
        switches.map(|it| text(&it["value"])).any(|it| it != "false") || survey.version() != Some(FOLLOWED_VERSION);
    survey.resources.image_scans.iter().map(move |scan| {
        let message = format!(
            "Plimsoll has no image scans, so {} would commit no new tag of {}; use another tool, and remove imageScans",
            scan.name_str(),
            scan.spec.image
        );
        let repo = Key::new(scan.namespace_str(), &scan.spec.gitrepo_name);
        let subject = if repo.name.is_empty() { Subject::Installation } else { Subject::GitRepo(repo) };
        Finding::new(subject, is_on && !scan.spec.suspend, message)
    })
}

fn of_helm_op(survey: &Survey, helm_op: &HelmOp) -> Vec<Finding> {
    let (spec, mut about) = (&helm_op.spec, About::new(Subject::HelmOp(Key::of(helm_op))));
    let blocks = !spec.bundle.paused;
    if let Some(cause) = refusal(&helm_op.status.source.report, &[ConditionType::Accepted, ConditionType::Polled]) {
        about.add(blocks, format!("Fleet fails on it ({cause}), and Plimsoll may deploy it; mend or pause it"));
    } else if survey.program(Role::HelmOps).is_none() {
        about.add(blocks, "Fleet runs without helmops, and Plimsoll would start to deploy this; pause or delete it");
    }
    let Some(helm) = &spec.bundle.options.helm else { return about.found };
    let (is_oci, version) = (helm.repo.starts_with("oci://"), &helm_op.status.version);
    if is_oci && *version != helm.version && !version.is_empty() && version.split('.').count() < 3 {
        about.block(format!(
            "Fleet took the tag {version} for a version, and Plimsoll would pick another; set helm.version"
        ));
    }
    if !is_oci && !helm.repo.is_empty() && !spec.helm_secret_name.is_empty() {
        about.note("its login goes only to the index's server; if the chart is on another, list that in the Secret");
    }
    about.found
}

fn of_bundle(bundle: &Bundle) -> Vec<Finding> {
    let (name, mut about) = (bundle.name_str(), About::new(Subject::above(bundle)));
    let ready = bundle.status.report.condition(ConditionType::Ready);
    if let Some(ready) = ready.filter(|it| it.status == Truth::False && it.reason == "Error") {
        let cause = capped(ready.message.clone(), MAX_QUOTED_BYTES);
        let message = format!(
            "Fleet refuses the bundle {name} ({cause}), and Plimsoll would deploy it wherever it can; mend or pause it"
        );
        about.add(!bundle.spec.paused, message);
    }
    let options = || std::iter::once(&bundle.spec.options).chain(bundle.spec.targets.iter().map(|it| &it.options));
    if options().filter_map(|it| it.helm.as_ref()).any(|helm| helm.atomic) {
        about.note(format!("{name}: helm.atomic will undo only what the failed revision did"));
    }
    if options().filter_map(|it| it.helm.as_ref()).any(|helm| helm.force) {
        about.note(format!("{name}: helm.force will not recreate a volume, a claim or a custom resource"));
    }
    if options().filter_map(|it| it.correct_drift.as_ref()).any(|correct| correct.enabled) {
        about.note(format!("{name}: correctDrift will restore only the fields that drifted, and write no revision"));
    }
    about.found
}

/// On other clusters Fleet's agent stays in charge, so there nothing changes yet.
fn of_deployment(deployment: &BundleDeployment, is_local: bool) -> Option<Finding> {
    let (name, spec, status) = (deployment.name_str(), &deployment.spec, &deployment.status);
    let (subject, cluster) = (Subject::above(deployment), deployment.label(label::CLUSTER).unwrap_or_default());
    let refused = refusal(&status.report, &[ConditionType::Deployed, ConditionType::Installed]);
    if let Some(cause) = refused.filter(|cause| !cause.starts_with("dependent bundle")) {
        let when = if is_local { "" } else { " once its agent runs there" };
        let message = format!(
            "Fleet refuses the bundle {name} on {cluster} ({cause}), and Plimsoll may deploy it{when}; mend or pause it"
        );
        return Some(Finding::new(subject, is_local && !spec.paused, message));
    }
    let first = status.modified_status.first().filter(|_| is_local)?;
    let drifted = and_more(&format!("{} {}", first.kind, first.name), status.modified_status.len() - 1);
    Some(Finding::note(
        subject,
        format!("{name} has drifted: {drifted}; `plimsoll diff` shows what Plimsoll makes of that"),
    ))
}

fn shared_objects<'a>(deployments: impl Iterator<Item = &'a BundleDeployment>) -> Vec<Finding> {
    let (mut owners, mut found) = (BTreeMap::new(), Vec::new());
    for deployment in deployments.filter(|it| !it.spec.options.helm.as_ref().is_some_and(|helm| helm.take_ownership)) {
        let name = deployment.name_str();
        for object in &deployment.status.resources {
            let group = object.api_version.rsplit_once('/').map_or("", |(group, _)| group);
            let first = *owners.entry((group, &object.kind, &object.namespace, &object.name)).or_insert(name);
            if first != name && !matches!(&*object.kind, "Namespace" | "CustomResourceDefinition") {
                let message = format!(
                    "{name} and {first} both deploy {} {}, which Plimsoll calls a conflict; remove it from one",
                    object.kind, object.name
                );
                found.push(Finding::blocking(Subject::above(deployment), message));
            }
        }
    }
    found
}

/// Why Fleet has stalled, or has failed at one of `stages`. Only Plimsoll's conditions name a generation.
fn refusal(report: &Report, stages: &[ConditionType]) -> Option<String> {
    let failed = stages.iter().filter_map(|stage| report.condition(*stage)).filter(|it| it.status == Truth::False);
    let mut causes = report.holding(ConditionType::Stalled).into_iter().chain(failed);
    causes.find(|it| it.observed_generation.is_none()).map(|it| capped(it.message.clone(), MAX_QUOTED_BYTES))
}
