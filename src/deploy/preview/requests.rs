//! Stands in for `observe` and `act`: it answers a plan's reads from the cluster as it would be, and its writes with
//! dry runs.

use std::sync::Arc;

use serde_json::Value;

use super::objects::Objects;
use super::records::Records;
use crate::api::{DeploymentOptions, Reason};
use crate::bundle::{Files, values};
use crate::deploy::client::identities::Identities;
use crate::deploy::client::refusal::explain;
use crate::deploy::model::change::{Change, Effect, change};
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::NAMESPACES;
use crate::deploy::model::live::{LiveObject, NamespaceState};
use crate::deploy::model::manifest::applicable;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::peers::Peers;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::contents::Contents;
use crate::deploy::model::rendering::manifest_in;
use crate::deploy::model::steps::StepResult;
use crate::deploy::observe::autoscalers::leave_replicas_to_autoscaler;
use crate::deploy::observe::discovery::Discovery;
use crate::deploy::observe::inputs::{values_sources, with_values};
use crate::deploy::observe::occupants::occupants;
use crate::deploy::observe::rendering::{Order, render};
use crate::deploy::observe::trials::would_create;
use crate::deploy::plan::facts::{Compared, Fact, Facts, Rendered, Reply};
use crate::deploy::plan::planning::blamed;
use crate::deploy::plan::step::{Crds, Freshness, Read, Trial, Write};
use crate::error_handling::{Failure, Result};
use crate::k8s::FIELD_MANAGER;

/// One bundle's side of the requests. It lasts from pass to pass.
#[derive(Default)]
pub struct Push {
    pub path: String,
    pub files: Files,
    rendered: Option<Result<Rendered>>,
    /// The manifests of the revision that is deployed now.
    pub before: Option<Arc<Contents>>,
    /// A dry run may be refused for want of what an earlier step would have made, so these do not stop the plan.
    pub refusals: Vec<Failure>,
}

pub struct Requests {
    identities: Identities,
    discovery: Arc<Discovery>,
    pub objects: Objects,
    pub records: Records,
}

/// Only a rollback, an adoption or a correction of drift asks for more, and a preview plans none of them.
fn not_previewed() -> Failure {
    Failure::new(Reason::Unsupported, "this step cannot be previewed")
}

impl Requests {
    pub fn new(identities: Identities) -> Self {
        let api = identities.own().clone();
        let discovery = Arc::new(Discovery::new(api.clone()));
        let (objects, records) = (Objects::new(api.clone()), Records::new(api, discovery.clone()));
        Self { identities, discovery, objects, records }
    }

    pub async fn read(&mut self, push: &mut Push, facts: &Facts, read: Read, peers: impl Fn() -> Peers) -> Fact {
        let owner = &facts.start.owner;
        match read {
            Read::Object(item, _) => Fact::Object(item.id.clone(), Freshness::Live, self.object(&item).await),
            Read::Leftover(item, _) => Fact::Object(item.id.clone(), Freshness::Live, self.leftover(&item).await),
            Read::Pods(id) => Fact::Pods(id, Vec::new()),
            Read::Occupants(id) => {
                let listed = occupants(self.identities.own(), &self.discovery, &id).await;
                Fact::Occupants(id, listed.map(|listed| self.objects.remaining(listed)))
            }
            Read::Namespace => Fact::Namespace(self.namespace(&owner.release.namespace).await),
            Read::Peers => Fact::Peers(peers()),
            Read::History(key) => Fact::History(key.clone(), self.records.history(&key).await),
            Read::Release(key, number) => Fact::Release(key.clone(), number, self.records.release(&key, number).await),
            Read::Results(key) => Fact::Results(key.clone(), self.records.results(&key).await),
            Read::Rendering { revision, is_upgrade, crds } => {
                let rendered = match push.rendered.take() {
                    Some(rendered) => rendered,
                    None => Box::pin(self.render(push, facts, revision, is_upgrade)).await,
                };
                Fact::Rendering(crds, push.rendered.insert(rendered).clone())
            }
            Read::Recorded(revision) => Fact::Recorded(revision, Err(not_previewed())),
            Read::Comparison(Placement { item, .. }) => {
                let live = self.object(&item).await;
                Fact::Comparison(Box::new(item), live.map(|it| it.map(|live| Compared { live, drift: None, rules: 0 })))
            }
            Read::Trial(Trial::Create, placement, _) => {
                let (item, manifest) =
                    (&placement.item, placement.manifest(self.source(facts, &placement.item), owner));
                let answer = self.try_create(item, &manifest, true).await;
                Fact::Trial(Trial::Create, item.id.clone(), answer.map(|()| Value::Null))
            }
            Read::Trial(trial, placement, _) => Fact::Trial(trial, placement.item.id, Err(not_previewed())),
            Read::Assertions => Fact::Assertions(StepResult::default()),
        }
    }

    async fn object(&mut self, item: &Item) -> Result<Option<Arc<LiveObject>>> {
        self.objects.live(item.kind.as_deref(), &item.id).await
    }

    async fn leftover(&mut self, item: &Item) -> Result<Option<Arc<LiveObject>>> {
        let kind = self.discovery.kind_in_any_version(&item.api_version, &item.id).await?;
        self.objects.live(kind.as_deref(), &item.id).await
    }

    async fn namespace(&mut self, name: &str) -> Result<Option<NamespaceState>> {
        let id = NAMESPACES.id("", name);
        let found = self.objects.found(Some(&NAMESPACES), &id).await?;
        let state = found.map(|found| NamespaceState::of(&found)).unwrap_or_default();
        Ok(self.objects.live(Some(&NAMESPACES), &id).await?.map(|_| state))
    }

    async fn render(&self, push: &Push, facts: &Facts, revision: u32, is_upgrade: bool) -> Result<Rendered> {
        let options = self.with_values_from(facts.start.deployment.spec.options.clone()).await?;
        let order = Order {
            owner: &facts.start.owner,
            path: &push.path,
            files: &push.files,
            options: &options,
            chart_version: "v0.0.0",
            revision,
            is_upgrade,
            user: None,
            crds: Crds::Ignored,
        };
        render(&self.identities, &self.discovery, order).await
    }

    async fn with_values_from(&self, options: DeploymentOptions) -> Result<DeploymentOptions> {
        let mut from = serde_json::Map::new();
        for source in values_sources(&options) {
            values::merge(&mut from, source.read(self.identities.own()).await?);
        }
        Ok(with_values(options, &from))
    }

    /// Null for a copy, whose original is on the management cluster.
    fn source(&self, facts: &Facts, item: &Item) -> Value {
        let contents = facts.start.latest.as_ref().filter(|_| !item.is_copy).map(|it| self.records.contents(it));
        contents.and_then(|contents| manifest_in(&contents, item).cloned()).unwrap_or_default()
    }

    pub async fn write(&mut self, push: &mut Push, facts: &Facts, write: &Write) -> Result<Reply> {
        let (owner, mut object) = (&facts.start.owner, None);
        match write {
            Write::Create(placement) | Write::Apply(placement) => {
                object = Some(Box::pin(self.place(push, facts, placement)).await?);
            }
            Write::CreateCrd(Item { id, .. }, source) => {
                let manifest = applicable(source.clone(), id);
                object = Some(self.objects.write(id, &LiveObject::of(&manifest)));
                self.objects.show(change(Effect::Create, owner, id, Value::Null, manifest));
            }
            // If the bundle has a manifest for it, that is applied next, and shown then.
            Write::CreateNamespace(own) => {
                let (id, mut manifest) = (NAMESPACES.id("", &owner.release.namespace), Value::Null);
                own.iter().for_each(|_| owner.mark_release(&mut manifest));
                self.objects.write(&id, &LiveObject::of(&manifest));
            }
            Write::Delete(permit) => self.objects.delete(owner, permit),
            Write::BeginRecord(release, rendering) => self.records.store(release, Some(&rendering.contents)),
            Write::UpdateRecord(release, _) => self.records.store(release, None),
            Write::DeleteRecord(key, revision) => self.records.delete(key, *revision),
            Write::StoreResults(key, results) => self.records.store_results(key, results),
            Write::Decorate(_) | Write::Supersede(_) => {}
            Write::Correct(..) | Write::Undo(..) | Write::Guard { .. } => return Err(not_previewed()),
        }
        Ok(Reply { object, ..Reply::default() })
    }

    async fn place(&mut self, push: &mut Push, facts: &Facts, placement: &Placement) -> Result<Arc<LiveObject>> {
        let (item, owner, source) = (&placement.item, &facts.start.owner, self.source(facts, &placement.item));
        let manifest = placement.manifest(source.clone(), owner);
        let mut live = (*LiveObject::of(&manifest)).clone();
        if let Some(old) = &placement.live {
            live = if placement.is_shared { (**old).clone() } else { LiveObject { uid: old.uid.clone(), ..live } };
        }
        let helm = facts.start.deployment.spec.options.helm.as_ref();
        if item.hook.is_some() {
            self.objects.show(hook_change(owner, item, source, &push.before.clone().unwrap_or_default()));
        } else if !item.is_copy {
            match self.try_out(owner, placement, manifest).await {
                Ok(change) => self.objects.show(change),
                // Whether it is made anew is for the plan to say.
                Err(it) if it.reason == Reason::ImmutableField && helm.is_some_and(|helm| helm.force) => {
                    return Err(it);
                }
                Err(refusal) => push.refusals.extend(blamed(item, refusal.into()).failures),
            }
        }
        Ok(self.objects.write(&item.id, &live))
    }

    async fn try_out(&mut self, owner: &Owner, placement: &Placement, mut manifest: Value) -> Result<Option<Change>> {
        let (item, id) = (&placement.item, &placement.item.id);
        let found = self.objects.found(item.kind.as_deref(), id).await?.filter(|_| !self.objects.is_replaced(id));
        let Some((kind, found)) = item.kind.as_ref().zip(found) else {
            self.try_create(item, &manifest, self.objects.is_replaced(id)).await?;
            return Ok(change(Effect::Create, owner, id, Value::Null, manifest));
        };
        let api = self.identities.own();
        leave_replicas_to_autoscaler(api, id, &mut manifest, LiveObject::of(&found).replicas).await?;
        let after = api.dry_run(kind, id, &manifest, &placement.manager(owner)).await;
        let after = after.map_err(|refusal| explain(refusal, id, &manifest))?;
        Ok(change(Effect::Change, owner, id, (*found).clone(), after))
    }

    /// Its CRD or its namespace may come with the same push. `is_there` if the cluster still has the old one.
    async fn try_create(&self, item: &Item, manifest: &Value, is_there: bool) -> Result<()> {
        let (api, id) = (self.identities.own(), &item.id);
        let Some(kind) = &item.kind else { return Ok(()) };
        let answer = match is_there {
            true => would_create(api, kind, id, manifest).await,
            false => {
                api.dry_run(kind, id, manifest, FIELD_MANAGER).await.map(drop).map_err(|it| explain(it, id, manifest))
            }
        };
        match answer {
            Err(refusal) if refusal.reason == Reason::NamespaceNotFound => Ok(()),
            answer => answer,
        }
    }
}

/// A hook is run anew for each revision, so it is compared with the one in the record.
fn hook_change(owner: &Owner, hook: &Item, source: Value, recorded: &Contents) -> Option<Change> {
    let before: Vec<_> = recorded.hooks.iter().map(|old| (Item::of(old, &hook.id.namespace), &old.value)).collect();
    if hook.id.runs_to_an_end() && before.iter().any(|(old, _)| old.digest == hook.digest) {
        return None;
    }
    let after = applicable(source, &hook.id);
    match before.iter().find(|(old, _)| old.id == hook.id) {
        Some((_, old)) => change(Effect::Change, owner, &hook.id, applicable((*old).clone(), &hook.id), after),
        None => change(Effect::Create, owner, &hook.id, Value::Null, after),
    }
}
