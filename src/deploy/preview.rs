//! What deploying would change, found with reads and server-side dry runs alone. It walks the outline that a pass
//! walks, and asks the same gate.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::core::ObjectMeta;
use serde_json::{Map, Value};

use super::client::api::{Api, Scope};
use super::client::identities::Identities;
use super::client::refusal::explain;
use super::model::change::{Change, Effect, change};
use super::model::intent::ObjectSet;
use super::model::item::{Item, Items};
use super::model::kind::SECRETS;
use super::model::live::{LiveObject, Occupants};
use super::model::manifest::applicable;
use super::model::marks::Owner;
use super::model::peers::{Peers, release_key};
use super::model::placement::Placement;
use super::model::record::Status;
use super::model::record::contents::Contents;
use super::model::record::notes::{FormerRelease, Notes, Operation};
use super::model::release::{RecordLabels, Release, Work, referenced};
use super::model::rendering::{Rendering, manifest_in};
use super::observe::autoscalers::leave_replicas_to_autoscaler;
use super::observe::discovery::Discovery;
use super::observe::inputs::{values_sources, with_values};
use super::observe::mirror::Digest;
use super::observe::occupants::occupants;
use super::observe::records::{read_record, release_of};
use super::observe::rendering::{Order, render};
use super::plan::deletion::{self, Cause, DeletionRules, Disposal, HoldReason, dispose};
use super::plan::facts::Rendered;
use super::plan::history::draft;
use super::plan::install::{check_not_emptied, intent_of};
use super::plan::step::Crds;
use super::plan::uninstall::{home_of, keeps_resources, lineage_of};
use crate::api::deletion::{Clearance, Departure, Hold, Leaving};
use crate::api::keys::annotation;
use crate::api::{BundleDeployment, DeploymentOptions, Reason};
use crate::bundle::{Files, values};
use crate::error_handling::{Failure, Result};
use crate::k8s::{FIELD_MANAGER, Key, Meta};

/// Gathers the changes of several bundles, so that an object that moves between them is not shown as pruned.
pub struct Preview {
    identities: Identities,
    discovery: Discovery,
    /// The cluster's deployments as they would be, by name.
    deployments: HashMap<String, BundleDeployment>,
    /// What the controller would answer.
    pub(crate) clearance: Clearance,
    unwanted: Vec<Unwanted>,
    changes: Vec<Change>,
    pub failures: Vec<Failure>,
}

/// What one bundle would put before the gate.
struct Unwanted {
    owner: Owner,
    /// The revision that would be begun, or uninstalled.
    release: Release,
    earlier: Vec<Release>,
    objects: Vec<(Item, Cause, Value, Option<Occupants>)>,
}

impl Preview {
    pub fn new(identities: Identities) -> Self {
        let discovery = Discovery::new(identities.own().clone());
        let (deployments, clearance, unwanted, changes, failures) = Default::default();
        Self { identities, discovery, deployments, clearance, unwanted, changes, failures }
    }

    /// The deployments that the cluster has now, of any source.
    pub(crate) fn among(mut self, deployments: &[Arc<BundleDeployment>]) -> Self {
        self.deployments = deployments.iter().map(|it| (it.name_str().to_owned(), (**it).clone())).collect();
        self
    }

    /// A deletion that would be held is among the failures.
    pub fn finish(mut self) -> (Vec<Change>, Vec<Failure>) {
        for unwanted in std::mem::take(&mut self.unwanted) {
            self.judge(&unwanted);
        }
        (self.changes, self.failures)
    }

    fn api(&self) -> &Api {
        self.identities.own()
    }

    pub async fn deploy(&mut self, name: &str, path: &str, files: &Files, options: DeploymentOptions) -> Result<()> {
        let mut from = Map::new();
        for source in values_sources(&options) {
            values::merge(&mut from, source.read(self.api()).await?);
        }
        let options = with_values(options, &from);
        let mut deployment = self.deployment(name, &options);
        let (owner, earlier, recorded) = self.releases_of(&deployment).await?;
        let latest = earlier.first().filter(|release| release.key == owner.release);
        let is_upgrade = latest.is_some_and(|latest| latest.revision > 1 || latest.status == Status::Deployed);
        let order = Order {
            owner: &owner,
            path,
            files,
            options: &options,
            chart_version: "v0.0.0",
            revision: latest.map_or(1, |latest| latest.revision.saturating_add(1)),
            is_upgrade,
            user: None,
            crds: Crds::Ignored,
        };
        let Rendered::Done(rendering) = render(&self.identities, &self.discovery, order).await? else { return Ok(()) };
        let operation = if is_upgrade { Operation::Upgrade } else { Operation::Install };
        let all = Vec::from_iter(&earlier);
        let release = draft(&owner, &options, &rendering, &all, Notes { operation, ..Notes::default() });
        let intent = intent_of(&deployment, &release);
        let silence = (!intent.unknown.is_empty()).then(|| Hold::Unknown(format!("bundle {name} {}", intent.unknown)));
        self.clearance.hold = self.clearance.hold.take().max(silence);
        deployment.status.intent = Some(intent);
        self.deployments.insert(name.to_owned(), deployment);
        check_not_emptied(&release, &all, options.allow_empty)?;

        for (_, work) in release.outline() {
            match work {
                Work::Prepare(items) | Work::Wave { items, .. } => {
                    self.compare_all(&owner, &items, &rendering, &earlier).await
                }
                Work::Hooks(event) => {
                    let hooks = release.items.hooks_for(event).into_iter();
                    let changed = hooks.filter_map(|(hook, _)| hook_change(&owner, hook, &rendering, &recorded));
                    for changed in changed {
                        let is_listed = self
                            .changes
                            .iter()
                            .any(|it| (&it.bundle, &it.object) == (&changed.bundle, &changed.object));
                        self.changes.extend((!is_listed).then_some(changed));
                    }
                }
                Work::Prune => {}
            }
        }
        let doomed = release.items.leftovers.iter().map(|item| (item.clone(), Cause::Unwanted)).collect();
        self.note_unwanted(owner, release, earlier, doomed).await
    }

    /// For a bundle that is no longer there.
    pub async fn uninstall(&mut self, name: &str, options: &DeploymentOptions) -> Result<()> {
        let mut deployment = self.deployment(name, options);
        let (owner, mut earlier, _) = self.releases_of(&deployment).await?;
        let mark = Leaving::new_mark(&deployment, Departure::Removed, "").unwrap_or_default();
        deployment.metadata.annotations.get_or_insert_default().insert(annotation::LEAVING.into(), mark);
        self.deployments.insert(name.to_owned(), deployment);
        earlier.retain(|release| release.bundle.is_none() || release.is_for(name));
        let Some(release) = earlier.first().cloned() else { return Ok(()) };
        let home = options.delete_namespace.then(|| home_of(&release));
        let inventory = Items::default().leftovers_of(earlier.iter().map(|release| &release.items));
        let inventory = inventory.into_iter().filter(|item| home.as_ref().is_none_or(|home| home.id != item.id));
        let mut doomed: Vec<_> = inventory.map(|item| (item, Cause::Unwanted)).collect();
        doomed.extend(home.map(|home| (home, Cause::ReleaseNamespace)));
        self.note_unwanted(owner, release, earlier, doomed).await
    }

    /// As it is stored, but staying and with these options.
    fn deployment(&self, name: &str, options: &DeploymentOptions) -> BundleDeployment {
        let mut deployment = self.deployments.get(name).cloned().unwrap_or_default();
        let labels = deployment.metadata.labels.take();
        deployment.metadata = ObjectMeta { name: Some(name.to_owned()), labels, ..ObjectMeta::default() };
        deployment.spec.options = options.clone();
        deployment
    }

    /// The newest revision of each of the bundle's releases, the wanted one first, and the manifests of the first.
    async fn releases_of(&self, deployment: &BundleDeployment) -> Result<(Owner, Vec<Release>, Contents)> {
        let owner = Owner::new(deployment.name_str(), release_key(deployment));
        let (mut keys, mut visited) = (Vec::from_iter(referenced(&deployment.status.release)), HashSet::new());
        keys.push(owner.release.clone());
        let (mut releases, mut contents) = (Vec::new(), None);
        while let Some(key) = keys.pop() {
            if !visited.insert(key.clone()) {
                continue;
            }
            let Some(revision) = self.newest_revision(&key).await? else { continue };
            let Some(record) = read_record(self.api(), &key, revision).await? else { continue };
            let release = release_of(&self.discovery, &record).await?;
            if key == owner.release || release.is_for(&owner.bundle) {
                keys.extend(release.notes.former_releases.iter().map(FormerRelease::key));
                contents = contents.or_else(|| record.contents());
                releases.push(release);
            }
        }
        Ok((owner, releases, contents.unwrap_or_default()))
    }

    async fn newest_revision(&self, key: &Key) -> Result<Option<u32>> {
        let labels = format!("owner=helm,name={}", key.name);
        let (scope, mut newest) = (Scope { labels, metadata_only: true, ..Scope::new(&SECRETS, &key.namespace) }, None);
        self.api().list(&scope, |it| newest = newest.max(RecordLabels::of(it).map(|labels| labels.revision))).await?;
        Ok(newest)
    }

    async fn compare_all(&mut self, owner: &Owner, items: &[&Item], rendering: &Rendering, earlier: &[Release]) {
        let has_run = |item: &Item| {
            item.expires && earlier.iter().flat_map(|it| &it.items.objects).any(|old| old.digest == item.digest)
        };
        for item in items.iter().filter(|item| !has_run(item)) {
            let source = manifest_in(&rendering.contents, item).cloned().unwrap_or_default();
            match self.compare(owner, item, source).await {
                Ok(change) => self.changes.extend(change),
                Err(failure) => self.failures.push(item.blame(failure).in_bundle(&owner.bundle)),
            }
        }
    }

    async fn compare(&self, owner: &Owner, item: &Item, source: Value) -> Result<Option<Change>> {
        let (api, id) = (self.api(), &item.id);
        let mut manifest = Placement::new(&Item { expires: false, ..item.clone() }, None).manifest(source, owner);
        // Its CRD may come with the same push.
        let Some(kind) = &item.kind else { return Ok(change(Effect::Create, owner, id, Value::Null, manifest)) };
        let live = api.get(kind, id).await?;
        let replicas = live.as_ref().and_then(|live| LiveObject::of(live).replicas);
        leave_replicas_to_autoscaler(api, id, &mut manifest, replicas).await?;
        match (live, api.dry_run(kind, id, &manifest, FIELD_MANAGER).await) {
            (Some(live), Ok(after)) => Ok(change(Effect::Change, owner, id, live, after)),
            (None, Ok(_)) => Ok(change(Effect::Create, owner, id, Value::Null, manifest)),
            (None, Err(refusal)) if refusal.reason() == Reason::NamespaceNotFound => {
                Ok(change(Effect::Create, owner, id, Value::Null, manifest))
            }
            (_, Err(refusal)) => Err(explain(refusal, id, &manifest)),
        }
    }

    async fn note_unwanted(
        &mut self,
        owner: Owner,
        release: Release,
        earlier: Vec<Release>,
        doomed: Vec<(Item, Cause)>,
    ) -> Result<()> {
        let mut objects = Vec::new();
        for (item, cause) in doomed {
            let Some(kind) = self.discovery.kind_in_any_version(&item.api_version, &item.id).await? else { continue };
            let Some(live) = self.api().get(&kind, &item.id).await? else { continue };
            let within = match item.id.is_foundation() {
                true => Some(occupants(self.api(), &self.discovery, &item.id).await?),
                false => None,
            };
            objects.push((item, cause, live, within));
        }
        self.unwanted.push(Unwanted { owner, release, earlier, objects });
        Ok(())
    }

    fn judge(&mut self, Unwanted { owner, release, earlier, objects }: &Unwanted) {
        let Some(deployment) = self.deployments.get(&owner.bundle) else { return };
        let others = self.deployments.values().filter(|other| other.name_str() != owner.bundle);
        let peers = Peers::new(others.cloned().map(Arc::new).collect(), HashMap::new());
        let is_leaving = Leaving::of(deployment).is_some();
        let rules = DeletionRules {
            deployment,
            owner,
            lineage: if is_leaving { lineage_of(&Vec::from_iter(earlier)) } else { release.lineage() },
            wanted: if is_leaving { ObjectSet::default() } else { ObjectSet::of(&release.items, &release.notes) },
            peers: &peers,
            clearance: Some(&self.clearance),
            hold: self.clearance.hold.clone(),
            keeps_all: is_leaving && (keeps_resources(deployment, release) || self.clearance.keep_resources),
            kept: &release.notes.kept,
            deletes_crds: deployment.spec.options.delete_crd_resources,
            agent_namespace: "",
        };
        let mut held = Vec::new();
        let mut pruned = Vec::new();
        // Namespaces and CRDs go last, once the others have left them.
        let (foundations, others): (Vec<_>, Vec<_>) = objects.iter().partition(|(item, ..)| item.id.is_foundation());
        for (item, cause, value, within) in others.into_iter().chain(foundations) {
            let (live, mut within) = (LiveObject::of(value), within.clone());
            within.iter_mut().for_each(|within| within.objects.retain(|(_, it)| !pruned.contains(&it.uid)));
            match dispose(item, &live, *cause, within.as_ref(), &rules) {
                Disposal::Delete(_) | Disposal::Hold(HoldReason::Vacating(_)) => {
                    pruned.push(live.uid.clone());
                    self.changes.extend(change(Effect::Prune, owner, &item.id, value.clone(), Value::Null));
                }
                Disposal::Hold(HoldReason::Rule(hold)) => held.push((item.id.to_string(), hold)),
                Disposal::Hold(HoldReason::Uninspected) | Disposal::HandTo(_) | Disposal::Keep(_) => {}
            }
        }
        let (subjects, holds): (Vec<_>, Vec<_>) = held.into_iter().unzip();
        self.failures.extend(
            holds.iter().max().map(|hold| deletion::held(deployment, None, &subjects, hold).in_bundle(&owner.bundle)),
        );
    }
}

/// A hook is run anew for each revision, so it is compared with the one in the record.
fn hook_change(owner: &Owner, hook: &Item, rendering: &Rendering, recorded: &Contents) -> Option<Change> {
    let before: Vec<_> = recorded.hooks.iter().map(|old| (Item::of(old, &hook.id.namespace), &old.value)).collect();
    if hook.id.runs_to_an_end() && before.iter().any(|(old, _)| old.digest == hook.digest) {
        return None;
    }
    let after = applicable(manifest_in(&rendering.contents, hook)?.clone(), &hook.id);
    match before.iter().find(|(old, _)| old.id == hook.id) {
        Some((_, old)) => change(Effect::Change, owner, &hook.id, applicable((*old).clone(), &hook.id), after),
        None => change(Effect::Create, owner, &hook.id, Value::Null, after),
    }
}
