//! The course of a pass: go on with the revision that is wanted, or begin it.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::inputs::ValuesFrom;
use super::pass::Pass;
use super::record::{self, Notes, Operation, Record, Status, stub};
use super::release::{Item, Release};
use super::rendering::{Order, Rendering, new_nonce};
use super::revision::Revision;
use super::siblings::{Stance, release_key};
use super::steps::{Finding, StepName, Trail};
use super::{Account, Deployer, Extent, history};
use crate::api::keys::label;
use crate::api::{BundleDeployment, Reason};
use crate::error_handling::{Failure, RECHECK_INTERVAL, Recovery, Result, describe};
use crate::k8s::Meta;

impl Deployer {
    /// `dependencies` is how `dependsOn` stands, if there is one. It holds up only a revision that has not begun.
    pub async fn converge(&self, deployment: &BundleDeployment, dependencies: Option<Finding>) -> Account {
        let (memory, account) = (self.memory(deployment.name_str()), Mutex::<Account>::default());
        let pass = async {
            let service_account = self.service_account(&deployment.spec.options.service_account, &memory).await?;
            Pass::new(self, deployment, &memory, &account, release_key(deployment), service_account)
        };
        let trail = match pass.await {
            Ok(pass) => Box::pin(pass.converge(dependencies)).await,
            Err(failure) => unbegun(dependencies, failure.into()),
        };
        let account = Account { trail, ..account.into_inner() };
        // A pass that an outage cut short has not looked at all that it must keep watching.
        if !account.all_failures().any(Failure::is_outage) {
            memory.interests.drop_stale();
        }
        account
    }
}

/// The steps of a revision that has no record. While a dependency is not ready, that is all there is to say.
fn unbegun(dependencies: Option<Finding>, rendering: Finding) -> Trail {
    let mut trail = Trail::default();
    dependencies.into_iter().for_each(|finding| trail.record(StepName::Dependencies, finding));
    if trail.is_clear() {
        trail.record(StepName::Render, rendering);
    } else {
        trail.unreached([StepName::Render]);
    }
    trail.unreached([StepName::Prepare, StepName::Wave(0), StepName::Prune, StepName::Health]);
    trail
}

impl<'a> Pass<'a> {
    async fn converge(&'a self, dependencies: Option<Finding>) -> Trail {
        let revision = match self.wanted_revision(dependencies.as_ref()).await {
            Ok(Ok(revision)) => revision,
            Ok(Err(wait)) => return unbegun(dependencies, wait),
            Err(failure) => return unbegun(dependencies, failure.into()),
        };
        let mut trail = Trail::default();
        // A cycle would hold up the next change, so it is reported now; an unready dependency is no longer in the way.
        if let Some(Finding { failures, .. }) = dependencies {
            trail.record(StepName::Dependencies, Finding::default());
            self.account.lock().failures.extend(failures);
        }
        trail.record(StepName::Render, Finding::default());
        trail.append(revision.pursue().await);
        trail
    }

    /// The inner error is a wait.
    async fn wanted_revision(&'a self, dependencies: Option<&Finding>) -> Result<Result<Revision<'a>, Finding>> {
        let latest = self.latest().await?;
        let own = latest
            .as_ref()
            .filter(|release| release.bundle.as_deref().is_none_or(|bundle| bundle == self.owner.bundle));
        let recorded = own.map(|release| &release.items);
        self.deployer.siblings.claim_recorded(&self.owner.bundle, recorded);
        if let Err(failure) = self.settle_runs(own.map(|release| &**release), self.is_held()).await {
            self.account.lock().failures.push(failure);
        }
        let inputs = self.inputs().await;
        let current =
            own.filter(|release| inputs.as_ref().is_ok_and(|(inputs, _)| self.can_go_on_with(release, inputs)));
        if let Some(release) = current.filter(|release| release.is_settled() || !self.is_held()) {
            self.claim(recorded);
            return Ok(Ok(Revision::new(self, release.clone(), None)));
        }
        if self.is_held() {
            self.claim(recorded);
            inputs.err().filter(Failure::is_retryable).map_or(Ok(()), Err)?;
            self.account.lock().extent = Extent::Held;
            return Ok(Err(Finding::waiting("held back")));
        }
        let is_for_real = dependencies.is_none_or(Finding::is_clear);
        let begun = async {
            let (inputs, values_from) = inputs?;
            self.account.lock().extent = Extent::Outstanding;
            self.begin(latest.clone(), &inputs, &values_from, is_for_real).await
        };
        let begun = begun.await;
        let is_rendered = self.state().rendering.as_ref().is_some_and(|kept| kept.result.is_ok());
        if begun.as_ref().is_err_and(|failure| !failure.is_retryable()) && !is_rendered {
            self.claim_after_failure(recorded).await;
        }
        begun
    }

    fn can_go_on_with(&self, release: &Release, inputs: &str) -> bool {
        let is_open = release.is_settled() || release.status.is_pending() || release.status == Status::Failed;
        is_open && release.notes.inputs == inputs && !self.is_due_for_another_try(release)
    }

    /// What `helm.atomic` rolled back is tried again if the cause is one that no watch would show the end of.
    fn is_due_for_another_try(&self, release: &Release) -> bool {
        let mut failures = release.notes.abandoned.iter().flat_map(|abandoned| &abandoned.failures);
        if self.is_held()
            || !release.is_settled()
            || !failures.any(|failure| describe(failure.reason).recovery == Recovery::Recheck)
        {
            return false;
        }
        self.state().rolled_back_at.get_or_insert_with(Instant::now).elapsed() >= RECHECK_INTERVAL
    }

    async fn begin(
        &'a self,
        latest: Option<Arc<Release>>,
        inputs: &str,
        values_from: &ValuesFrom,
        is_for_real: bool,
    ) -> Result<Result<Revision<'a>, Finding>> {
        let notes = Notes { inputs: inputs.to_owned(), ..Notes::default() };
        if let Some(latest) = latest.as_ref().filter(|latest| self.is_adoptable(latest)) {
            let rendering = self.recorded_rendering(latest).await?;
            self.claim(Some(&rendering.items));
            return self
                .record(Some(latest.clone()), &rendering, Notes { operation: Operation::Adopt, ..notes })
                .await
                .map(Ok);
        }
        if !is_for_real && self.state().claimed_for.replace(inputs.to_owned()).as_deref() == Some(inputs) {
            return Ok(Err(Finding::default()));
        }
        let history = self.revisions(&self.owner.release).await?;
        let is_upgrade = latest.as_ref().is_some_and(|latest| latest.status == Status::Deployed)
            || history.iter().any(|labels| labels.status == Status::Deployed);
        let revision = latest.as_ref().map_or(1, |latest| latest.revision.saturating_add(1));
        let rendered = self.rendering(Order { inputs, values_from, revision, is_upgrade, is_for_real }).await;
        if rendered.as_ref().is_err_and(Failure::is_retryable) {
            self.state().claimed_for = None;
        }
        let rendering = match rendered? {
            Ok(rendering) => rendering,
            Err(wait) => return Ok(Err(wait)),
        };
        self.check_not_emptied(latest.as_deref(), &rendering)?;
        self.account.lock().warnings = Some(rendering.warnings.clone());
        self.claim_ahead_of_record(&rendering.items);
        let operation = if is_upgrade { Operation::Upgrade } else { Operation::Install };
        let begun = match is_for_real {
            true => self.record_when_ready(latest, &rendering, Notes { operation, ..notes }).await,
            false => Ok(Err(Finding::default())),
        };
        if !begun.as_ref().is_err_and(Failure::is_outage) {
            self.claim(Some(&rendering.items));
        }
        begun
    }

    async fn record_when_ready(
        &'a self,
        latest: Option<Arc<Release>>,
        rendering: &Rendering,
        notes: Notes,
    ) -> Result<Result<Revision<'a>, Finding>> {
        let mut ready = self.check_release_is_free(latest.as_deref())?;
        if ready.is_clear() {
            self.ensure_namespace(rendering).await?;
            ready = self.install_crds(&rendering.crds).await;
        }
        if !ready.is_clear() {
            return Ok(Err(ready));
        }
        self.record(latest, rendering, notes).await.map(Ok)
    }

    /// Fleet deployed it from this very deployment ID. Rendering again could rotate a generated password.
    fn is_adoptable(&self, latest: &Release) -> bool {
        let BundleDeployment { spec, status, .. } = self.deployment;
        !latest.is_ours()
            && latest.is_readable
            && latest.status == Status::Deployed
            && latest.bundle.as_deref() == Some(&self.owner.bundle)
            && (&status.applied_deployment_id, &status.release) == (&spec.deployment_id, &latest.reference())
    }

    pub async fn recorded_rendering(&self, release: &Release) -> Result<Rendering> {
        let record = history::read_record(&self.api, &release.key, release.revision).await?;
        let record = record.ok_or_else(|| history::vanished(&release.key))?;
        let mut contents = record.contents().unwrap_or_default();
        contents.leftovers.clear();
        let rendered = crate::render::Rendered {
            objects: contents.objects,
            hooks: contents.hooks,
            chart: record.chart().clone(),
            ..Default::default()
        };
        let mut rendering = Rendering::of(rendered, self.options(), &self.owner)?;
        self.deployer.discovery.place(&mut rendering.items).await?;
        rendering.items.drop_duplicates();
        Ok(Rendering { values: record.values().clone(), ..rendering })
    }

    fn check_not_emptied(&self, latest: Option<&Release>, rendering: &Rendering) -> Result<()> {
        let had = latest.map_or(0, |latest| latest.items.objects.len());
        if had == 0 || !rendering.items.objects.is_empty() || self.options().allow_empty {
            return Ok(());
        }
        self.claim(latest.map(|latest| &latest.items));
        let message = format!(
            "the bundle renders no objects, and had {had}; to remove them all, set allowEmpty: true in fleet.yaml"
        );
        Err(Failure::new(Reason::EmptyRender, message))
    }

    fn check_release_is_free(&self, latest: Option<&Release>) -> Result<Finding> {
        let own = &self.owner.bundle;
        let Some(holder) = latest.and_then(|latest| latest.bundle.as_ref()).filter(|holder| *holder != own) else {
            return Ok(Finding::default());
        };
        match self.stance_on_release(holder) {
            Stance::Yields => Ok(Finding::default()),
            Stance::Undecided(wait) => Ok(wait),
            Stance::Keeps => {
                let message = format!(
                    "bundles {holder} and {own} both want the release {}; set another helm.releaseName in one",
                    self.owner.release
                );
                Err(Failure::new(Reason::OwnershipConflict, message))
            }
        }
    }

    /// Writes the pending record, which covers the old objects and the new, before anything is applied.
    pub async fn record(
        &'a self,
        latest: Option<Arc<Release>>,
        rendering: &Rendering,
        notes: Notes,
    ) -> Result<Revision<'a>> {
        let (key, options) = (&self.owner.release, self.options());
        let revision = latest.as_ref().map_or(1, |latest| latest.revision.saturating_add(1));
        let renamed = self.renamed_releases().await?;
        let mut earlier = Vec::new();
        for newest in latest.into_iter().chain(renamed.iter().cloned()) {
            earlier.extend(self.earlier(newest).await?);
        }
        let (mut contents, mut items) = (rendering.contents.clone(), rendering.items.clone());
        items.leftovers = items.leftovers_of(earlier.iter().map(|release| &release.items));
        contents.leftovers = items.leftovers.iter().map(|item: &Item| stub(&item.api_version, &item.id)).collect();

        let sets = earlier.iter().filter_map(|release| release.bundle.as_deref()).map(crate::names::set_id);
        let unfinished = earlier.iter().filter(|release| !release.is_settled());
        let mut former_sets: Vec<_> =
            sets.chain(unfinished.flat_map(|release| release.notes.former_sets.clone())).collect();
        former_sets.retain(|set| *set != self.owner.set_id);
        let notes = Notes {
            revision,
            nonce: if rendering.nonce.is_empty() { new_nonce() } else { rendering.nonce.clone() },
            force_sync_generation: options.force_sync_generation,
            delete_namespace: options.delete_namespace,
            copies: rendering.copies.clone(),
            warnings: rendering.warnings.clone(),
            former_sets,
            ..notes
        };
        let mut record =
            Record::new(key.clone(), revision, rendering.chart.clone(), rendering.values.clone(), &contents, &notes);
        record.deployer = Some(self.deployer.target.deployer.clone());
        record.annotate(record::BUNDLE_ANNOTATION, &self.owner.bundle);
        record.annotate(record::SERVICE_ACCOUNT_ANNOTATION, &self.service_account);
        record.annotate(record::KEEP_RESOURCES_ANNOTATION, &options.keep_resources.to_string());
        record.annotate(record::AGENT_NAMESPACE_ANNOTATION, &self.deployer.target.account_namespace);
        record.annotate(label::COMMIT, self.deployment.label(label::COMMIT).unwrap_or_default());
        self.store(&mut record).await?;

        let release = self.remember(Release::with_items(&record, notes, items));
        self.state().begin_revision(&release);
        self.account.lock().began_revision = true;
        for former in &renamed {
            self.delete_history(former).await?;
        }
        Ok(Revision::new(self, release, Some((record, contents))))
    }

    /// This deployment's releases under another name or namespace. The new record takes over their objects.
    async fn renamed_releases(&self) -> Result<Vec<Arc<Release>>> {
        let mut renamed = Vec::new();
        for key in self.releases_by_bundle().await?.iter().filter(|key| **key != self.owner.release) {
            if let Some(newest) = self.revisions(key).await?.pop() {
                let release = self.load(key, newest.revision).await?;
                renamed.extend(
                    release.filter(|release| release.bundle.as_deref() == Some(&self.owner.bundle)).map(Arc::new),
                );
            }
        }
        Ok(renamed)
    }
}
