//! Which changes call for a sync, and which for a roll-up.

use std::sync::Arc;

use super::Controller;
use super::accept::DEFAULT_CREDENTIALS;
use super::course::leader_of;
use crate::api::deletion::SourceKind;
use crate::api::{Bundle, BundleDeployment, GitRepo, Reason, WaitReason};
use crate::controllers::config::KNOWN_HOSTS;
use crate::controllers::context::{bundle_of, coalescing_delay, git_repo_of};
use crate::controllers::policy;
use crate::controllers::source::{RANCHER_AUTHORITIES, RANCHER_NAMESPACE};
use crate::k8s::{Key, Meta, Subscription};
use crate::source::oci;
use crate::webhook::Notice;

pub fn subscribe(controller: &Arc<Controller>) -> Vec<Subscription> {
    let context = &controller.context;
    let [hooks, bundles, deployments, secrets, config_maps, rules] = std::array::from_fn(|_| controller.clone());
    let (followers, syncs) =
        (context.git_repos.index(|repo| Vec::from_iter(leader_of(repo))), controller.syncs.clone());
    let unsettled = context.bundles.index(|bundle| Vec::from_iter(git_repo_of(bundle).filter(|_| !is_settled(bundle))));
    let mut subscriptions = vec![
        context.git_repos.wake_on_input(&controller.syncs),
        controller.prunings.subscribe(context, SourceKind::GitRepo),
        context.git_repos.on_change(move |old, new| {
            if let Some(leader) = new.or(old).filter(|_| old.map(as_leader) != new.map(as_leader)) {
                followers.get(&Key::of(leader)).iter().for_each(|follower| syncs.add(Key::of(&**follower)));
            }
        }),
        context
            .git_repos
            .on_change(move |old, new| old.zip(new).into_iter().for_each(|(old, new)| hooks.after_repo(old, new))),
        context.bundles.on_change(move |old, new| {
            [old, new].into_iter().flatten().for_each(|bundle| bundles.roll_up_owner(bundle));
            // After the last Bundle's verdict, there is no more news to wait for.
            if let Some(repo) =
                new.filter(|new| is_settled(new) && old.is_some_and(|old| !is_settled(old))).and_then(git_repo_of)
                && unsettled.count(&repo) == 0
            {
                bundles.roll_ups.add(repo);
            }
            if let (Some(gone), None) = (old, new) {
                let conflicts = |repo: &GitRepo| has_failure(repo, Reason::BundleNameConflict);
                bundles.context.git_repos.wake_in(gone.namespace_str(), &bundles.syncs, conflicts);
            }
        }),
        context.deployments.on_change(move |old, new| {
            // Anything else that matters changes the Bundle's status, and arrives that way.
            let objects = |it: &BundleDeployment| (it.status.resources.clone(), it.status.resource_counts.clone());
            let may_prune = |it: &BundleDeployment| {
                it.status.intent.as_ref().is_some_and(|said| said.needs_clearance || !said.heirs.is_empty())
            };
            if old.zip(new).is_some_and(|(old, new)| objects(old) != objects(new) || may_prune(old))
                && let Some(bundle) = new.and_then(bundle_of).and_then(|key| deployments.context.bundles.get(&key))
            {
                deployments.roll_up_owner(&bundle);
            }
        }),
        context.secrets.on_change(move |key| secrets.after_secret(key)),
        context.config_maps.on_change(move |key| {
            if KNOWN_HOSTS.has(&config_maps.context, key) {
                config_maps.sync_all();
            }
        }),
    ];
    let sync_namespace = move |namespace: &str| rules.context.git_repos.wake_in(namespace, &rules.syncs, |_| true);
    subscriptions.extend(policy::on_change(context, sync_namespace));
    subscriptions
}

/// It has its verdict, or waits for a person.
fn is_settled(bundle: &Bundle) -> bool {
    let report = &bundle.status.report;
    report.observed_generation == bundle.generation() && report.wait_reason().is_none_or(|it| it == WaitReason::Paused)
}

/// What a GitRepo that follows it reads.
fn as_leader(repo: &GitRepo) -> impl PartialEq {
    let report = &repo.status.source.report;
    (repo.generation(), report.observed_generation, report.is_ready(), &repo.status.chronicle.history)
}

fn has_failure(repo: &GitRepo, reason: Reason) -> bool {
    repo.status.source.report.failures.iter().any(|failure| failure.reason == reason)
}

impl Controller {
    /// A replica that does not lead passes a webhook on through the status.
    fn after_repo(&self, old: &GitRepo, new: &GitRepo) {
        let notice = |repo: &GitRepo| {
            Some(Notice { commit: repo.status.webhook_commit.clone(), time: repo.status.last_webhook_time? })
        };
        let key = Key::of(new);
        let Some(told) = notice(new).filter(|told| notice(old).as_ref() != Some(told)) else { return };
        let is_our_own = self
            .states
            .lock()
            .get(&key)
            .and_then(|state| state.hook.as_ref())
            .is_some_and(|(known, _)| *known == told || known.time > told.time);
        if !is_our_own && self.context.settings.shard.owns(new) {
            self.prompt(&key, told);
        }
    }

    fn roll_up_owner(&self, bundle: &Bundle) {
        if let Some(repo) = git_repo_of(bundle) {
            let siblings = self.context.bundles_of_git_repo.count(&repo);
            self.roll_ups.add_after(repo, coalescing_delay(siblings.saturating_sub(1)));
        }
    }

    fn after_secret(&self, key: &Key) {
        if &*key.namespace == RANCHER_NAMESPACE && RANCHER_AUTHORITIES.iter().any(|(name, _)| *name == &*key.name) {
            return self.sync_all();
        }
        let readers = self.context.bundles_that_copy.get(&Key::new("", &key.name));
        readers.into_iter().chain(self.context.bundles.get(key)).for_each(|bundle| self.roll_up_owner(&bundle));
        let policies = self.context.policies.in_namespace(&key.namespace);
        let mut rules = policies.iter().filter_map(|policy| policy.git_repo.as_ref());
        let is_default_of_trust = rules.any(|rule| rule.default_verify_secret_name == *key.name);
        let named_by_policy = policies.len() + self.context.restrictions.in_namespace(&key.namespace).len() > 0;
        self.context.git_repos.wake_in(&key.namespace, &self.syncs, |repo| {
            let spec = &repo.spec;
            let or = |name: &'_ str, default: &str| &*key.name == if name.is_empty() { default } else { name };
            or(&spec.client_secret_name, DEFAULT_CREDENTIALS)
                || or(&spec.oci_registry_secret, oci::DEFAULT_SECRET)
                || [&spec.helm_secret_name, &spec.helm_secret_name_for_paths].contains(&&key.name.to_string())
                || spec.decryption.as_ref().is_some_and(|it| it.secret_name == *key.name)
                || spec.verify.as_ref().is_some_and(|it| it.secret_name == *key.name)
                || is_default_of_trust
                || (named_by_policy && has_own_failure(repo))
        });
    }

    fn sync_all(&self) {
        self.context.git_repos.list().iter().for_each(|repo| self.syncs.add(Key::of(&**repo)));
    }
}

fn has_own_failure(repo: &GitRepo) -> bool {
    repo.status.source.report.failures.iter().any(|failure| failure.condition.is_some())
}
