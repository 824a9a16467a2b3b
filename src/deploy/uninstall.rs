//! Takes a deployment off the cluster.

use std::sync::Arc;

use kube::core::ObjectMeta;
use parking_lot::Mutex;

use super::cluster::{NAMESPACES, NamespaceState, Sighting};
use super::hook::HookEvent;
use super::pass::Pass;
use super::record::Status;
use super::release::{Item, Release};
use super::revision::Revision;
use super::siblings::release_key;
use super::steps::{Finding, StepName, Trail};
use super::{Account, Deployer, Extent};
use crate::api::BundleDeployment;
use crate::api::keys::LOCAL_NAMESPACE;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

/// `deleteNamespace` leaves these, and those that begin with one of the prefixes.
const PROTECTED_NAMESPACES: [&str; 3] = ["default", LOCAL_NAMESPACE, "fleet-default"];
const PROTECTED_PREFIXES: [&str; 2] = ["kube-", "cattle-fleet-"];

impl Deployer {
    /// `deleting` is the deployment if a finalizer still holds it. It is uninstalled once the trail is clear.
    pub async fn uninstall(&self, name: &str, deleting: Option<&Arc<BundleDeployment>>) -> Account {
        let (memory, account) = (self.memory(name), Mutex::<Account>::default());
        let nameless = || {
            let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
            Arc::new(BundleDeployment { metadata, ..BundleDeployment::default() })
        };
        let mut deployment = Arc::unwrap_or_clone(
            deleting.cloned().or_else(|| memory.state().last_seen.clone()).unwrap_or_else(nameless),
        );
        // It will get no further commit, so no other is behind it.
        deployment.metadata.deletion_timestamp.get_or_insert_with(|| jiff::Timestamp::now().into());
        let pass = |release: Key, service_account: String| {
            Pass::new(self, &deployment, &memory, &account, release, service_account)
        };
        let uninstall_all = async {
            let finder = pass(release_key(&deployment), String::new())?;
            let releases = finder.releases_to_uninstall().await?;
            if !releases.is_empty()
                && deleting.is_none()
                && self.upstream.deployments.get_live(&self.upstream.key(name)).await?.is_some()
            {
                return Ok(Trail::of(StepName::Uninstall, Finding::waiting("the BundleDeployment exists after all")));
            }
            let mut trail = Trail::default();
            for release in releases {
                let pass = pass(release.key.clone(), release.service_account.clone())?;
                trail = Box::pin(Revision::new(&pass, Arc::new(release), None).uninstall()).await;
                if !trail.is_clear() {
                    return Ok(trail);
                }
            }
            finder.release_jobs().await.map(|()| trail)
        };
        let trail = uninstall_all.await.unwrap_or_else(|failure: Failure| Trail::of(StepName::Uninstall, failure));
        Account { trail, extent: Extent::Outstanding, ..account.into_inner() }
    }
}

impl Pass<'_> {
    async fn releases_to_uninstall(&self) -> Result<Vec<Release>> {
        let remembered = self.state().release.as_ref().map(|(release, _)| (release.key.clone(), release.revision));
        let mut keys = self.releases_by_bundle().await?;
        keys.extend(remembered.iter().map(|(key, _)| key.clone()).chain([self.owner.release.clone()]));
        keys.sort();
        keys.dedup();
        let mut releases = Vec::new();
        for key in keys {
            let watched = self.revisions(&key).await?.pop().map(|labels| labels.revision);
            let newest =
                watched.max(remembered.as_ref().filter(|(known, _)| *known == key).map(|(_, revision)| *revision));
            if let Some(newest) = newest {
                releases.extend(
                    self.load(&key, newest)
                        .await?
                        .filter(|release| release.bundle.as_deref() == Some(&self.owner.bundle)),
                );
            }
        }
        Ok(releases)
    }
}

impl Revision<'_> {
    async fn uninstall(mut self) -> Trail {
        let (pass, mut trail) = (self.pass, Trail::default());
        let spec = &pass.deployment.spec;
        let keeps = self.release.keeps_resources
            || spec.options.keep_resources
            || spec.staged_options.keep_resources
            || pass.owner.bundle.starts_with("fleet-agent");
        if pass.is_release_wanted_by_sibling() {
            return trail;
        }
        if keeps {
            return Trail::of(StepName::Uninstall, self.forget().await);
        }
        let (inventory, runs_hooks) = match self.begin_uninstall().await {
            Ok(begun) => begun,
            Err(finding) => return Trail::of(StepName::Uninstall, finding),
        };
        let (namespaces, objects): (Vec<&Item>, Vec<&Item>) = inventory.iter().partition(|item| item.id.is_namespace());
        let has_hooks = |event| runs_hooks && !self.release.items.hooks_for(event).is_empty();
        if has_hooks(HookEvent::PreDelete) {
            trail.run(StepName::PreDeleteHooks, self.run_hooks(HookEvent::PreDelete)).await;
        }
        trail.run(StepName::Uninstall, self.remove_all(objects)).await;
        if has_hooks(HookEvent::PostDelete) {
            trail.run(StepName::PostDeleteHooks, self.run_hooks(HookEvent::PostDelete)).await;
        }
        if trail.is_clear() {
            trail.amend(self.remove_all(namespaces).await);
        }
        if trail.is_clear() {
            trail.amend(self.delete_release_namespace().await.map(|()| Finding::default()));
        }
        if trail.is_clear() {
            trail.amend(self.forget().await);
        }
        trail
    }

    /// What is to be deleted, and whether hooks run: they do not if objects are only moving to another bundle.
    async fn begin_uninstall(&mut self) -> Result<(Vec<Item>, bool), Finding> {
        let pass = self.pass;
        let earlier = pass.earlier(self.release.clone()).await?;
        let mut inventory: Vec<Item> = earlier.iter().flat_map(|release| release.items.inventory()).cloned().collect();
        inventory.sort_by(|one, other| one.id.cmp(&other.id));
        inventory.dedup_by(|one, other| one.id == other.id);
        let waiting = pass.wait_for_siblings(&inventory);
        if !waiting.is_clear() {
            return Err(waiting);
        }
        let is_moving = inventory.iter().any(|item| !item.id.is_foundation() && pass.is_needed_by_sibling(&item.id));
        let home = pass.view::<NamespaceState>(&NAMESPACES, "").await?.last_known(&Key::new("", pass.namespace()));
        let is_home_there = home.is_some_and(|home| !home.is_terminating);
        if is_home_there && self.release.status != Status::Uninstalling {
            self.update(|record, _| record.set_status(Status::Uninstalling, "Deletion in progress")).await?;
        }
        pass.settle_runs(Some(&self.release), false)
            .await
            .or_else(|failure| if is_home_there { Err(failure) } else { Ok(()) })?;
        Ok((inventory, is_home_there && !is_moving))
    }

    async fn delete_release_namespace(&self) -> Result<()> {
        let (pass, name) = (self.pass, self.pass.namespace());
        let id = NAMESPACES.id("", name);
        let is_protected = PROTECTED_NAMESPACES.contains(&name)
            || PROTECTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || name == pass.deployer.target.account_namespace;
        let is_asked = if pass.deployment.spec.deployment_id.is_empty() {
            self.release.notes.delete_namespace
        } else {
            pass.options().delete_namespace
        };
        if !is_asked || is_protected || pass.is_needed_by_sibling(&id) {
            return Ok(());
        }
        match pass.api.get(&NAMESPACES, &id).await? {
            Some(live) => pass.delete(&NAMESPACES, &id, &Sighting::of(&live)).await,
            None => Ok(()),
        }
    }

    async fn forget(&self) -> Result<Finding> {
        self.pass.release_jobs().await?;
        self.pass.delete_history(&self.release).await.map(|()| Finding::default())
    }
}
