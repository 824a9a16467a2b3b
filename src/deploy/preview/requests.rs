//! Stands in for `observe` and `act`: it answers a plan's reads from the cluster as it would be, and its writes with
//! dry runs.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::objects::Objects;
use super::records::Records;
use crate::api::Reason;
use crate::bundle::{Files, values};
use crate::deploy::client::api::Mode;
use crate::deploy::client::identities::Identities;
use crate::deploy::client::put::Put;
use crate::deploy::model::change::{Change, Effect, change};
use crate::deploy::model::health::Warnings;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::NAMESPACES;
use crate::deploy::model::live::{Decoration, LiveObject, NamespaceState};
use crate::deploy::model::managers;
use crate::deploy::model::manifest::applicable;
use crate::deploy::model::marks::{AgentScope, Owner};
use crate::deploy::model::object::{ObjectId, take};
use crate::deploy::model::peers::Peers;
use crate::deploy::model::placement::Placement;
use crate::deploy::model::record::contents::Contents;
use crate::deploy::model::rendering::manifest_in;
use crate::deploy::model::steps::StepResult;
use crate::deploy::model::unknown::Precedent;
use crate::deploy::observe::autoscalers::leave_replicas_to_autoscaler;
use crate::deploy::observe::discovery::Discovery;
use crate::deploy::observe::inputs::{values_sources, with_values};
use crate::deploy::observe::occupants::occupants;
use crate::deploy::observe::rendering::{Order, render, without_values};
use crate::deploy::observe::trials::would_create;
use crate::deploy::plan::facts::{Compared, Fact, Facts, Rendered, Reply};
use crate::deploy::plan::planning::blamed;
use crate::deploy::plan::step::{Crds, Freshness, Read, Trial, Write};
use crate::error_handling::{Failure, Result};
use crate::k8s::FIELD_MANAGER;
use crate::sops::Keys;

/// One bundle's side of the requests. It lasts from pass to pass.
#[derive(Default)]
pub struct Push {
    pub path: String,
    pub files: Files,
    rendered: Option<Result<Rendered>>,
    /// This very version is deployed, so no hook would run.
    pub is_deployed: bool,
    /// The manifests that the release has now.
    pub before: Option<Arc<Contents>>,
    /// A dry run may be refused for want of what an earlier step would have made, or of the caller's rights, so these
    /// do not stop the plan.
    pub refusals: Vec<Failure>,
}

impl Push {
    fn precedent(&self, facts: &Facts, item: &Item) -> Precedent {
        let start = &facts.start;
        let before = self.before.as_ref().and_then(|it| it.find(&item.id, &start.owner.release.namespace));
        let excuses_all = start.deployment.spec.options.helm.as_ref().is_some_and(|helm| helm.take_ownership);
        Precedent { excuses_all, manifests: Vec::from_iter(before.cloned()), ..Precedent::default() }
    }

    fn note(&mut self, item: &Item, answer: Result<Option<Change>>) -> Option<Change> {
        match answer {
            Ok(change) => change,
            Err(refusal) => {
                self.refusals.extend(blamed(item, refusal.into()).failures);
                None
            }
        }
    }
}

pub struct Requests {
    identities: Identities,
    discovery: Arc<Discovery>,
    pub objects: Objects,
    pub records: Records,
    pub scope: AgentScope,
    pub keys: Keys,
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
        Self { identities, discovery, objects, records, scope: AgentScope::default(), keys: Keys::default() }
    }

    pub async fn read(&mut self, push: &mut Push, facts: &Facts, read: Read, peers: impl Fn() -> Peers) -> Fact {
        let owner = &facts.start.owner;
        match read {
            // If it cannot be read, that is reported when it is to be written.
            Read::Object(item, _) => Fact::Object(item.id.clone(), Freshness::Live, Ok(self.object(&item).await)),
            Read::Leftover(item, _) => Fact::Object(item.id.clone(), Freshness::Live, self.leftover(&item).await),
            Read::Pods(id) => Fact::Pods(id, Vec::new()),
            Read::Warnings(namespace) => Fact::Warnings(namespace, Ok(Warnings::default())),
            Read::BindsLate(class) => Fact::BindsLate(class, Ok(false)),
            Read::Occupants(id) => {
                let listed = occupants(self.identities.own(), &self.discovery, &id).await;
                Fact::Occupants(id, listed.map(|listed| self.objects.remaining(listed)))
            }
            Read::Namespace => Fact::Namespace(self.namespace(facts).await),
            Read::Peers => Fact::Peers(peers()),
            Read::History(key) => Fact::History(key.clone(), self.records.history(&key).await),
            Read::Release(key, number) => Fact::Release(key.clone(), number, self.records.release(&key, number).await),
            Read::Results(key) => Fact::Results(key.clone(), self.records.results(&key).await),
            Read::Rendering { revision, is_upgrade, crds } => {
                let rendered = match push.rendered.take() {
                    Some(rendered) => rendered,
                    None => Box::pin(self.render(push, facts, revision, is_upgrade)).await,
                };
                if let Ok(Rendered::Done(rendering)) = &rendered {
                    self.records.decrypted = self.records.decrypted.and(&rendering.decrypted);
                }
                Fact::Rendering(crds, push.rendered.insert(rendered).clone())
            }
            Read::Recorded(revision) => Fact::Recorded(revision, Err(not_previewed())),
            Read::Comparison(Placement { item, .. }) => {
                let compared = self.object(&item).await.map(Compared::equal);
                Fact::Comparison(Box::new(item), Ok(compared))
            }
            Read::Trial(Trial::Create, placement, _) => {
                let (item, manifest) =
                    (&placement.item, placement.manifest(self.source(facts, &placement.item), owner));
                let answer = self.try_create(item, &manifest, true, push.precedent(facts, item)).await;
                Fact::Trial(Trial::Create, item.id.clone(), answer.map(|()| Value::Null))
            }
            Read::Trial(trial, placement, _) => Fact::Trial(trial, placement.item.id, Err(not_previewed())),
            Read::Assertions => Fact::Assertions(StepResult::default()),
        }
    }

    async fn object(&mut self, item: &Item) -> Option<Arc<LiveObject>> {
        self.objects.live(item.kind.as_deref(), &item.id).await.ok()?
    }

    async fn leftover(&mut self, item: &Item) -> Result<Option<Arc<LiveObject>>> {
        let kind = self.discovery.kind_in_any_version(&item.api_version, &item.id).await?;
        self.objects.live(kind.as_deref(), &item.id).await
    }

    /// A caller whose rights end at the namespace's edge is taken to have it, unless its labels matter.
    async fn namespace(&mut self, facts: &Facts) -> Result<Option<NamespaceState>> {
        let id = NAMESPACES.id("", &facts.start.owner.release.namespace);
        let needs_labels = facts.start.deployment.spec.options.allowed_target_namespace_selector.is_some();
        let found = match self.objects.found(Some(&NAMESPACES), &id).await {
            Err(it) if it.reason == Reason::Forbidden && !needs_labels => return Ok(Some(NamespaceState::default())),
            found => found?,
        };
        let state = found.map(|found| NamespaceState::of(&found)).unwrap_or_default();
        Ok(self.objects.live(Some(&NAMESPACES), &id).await?.map(|_| state))
    }

    async fn render(&self, push: &Push, facts: &Facts, revision: u32, is_upgrade: bool) -> Result<Rendered> {
        let (options, mut from) = (&facts.start.deployment.spec.options, Map::new());
        for source in values_sources(options) {
            values::merge(&mut from, source.read(self.identities.own()).await?);
        }
        let order = Order {
            may_share: false,
            owner: &facts.start.owner,
            path: &push.path,
            files: &push.files,
            options: &with_values(options.clone(), &from),
            keys: &self.keys,
            chart_version: "v0.0.0",
            revision,
            is_upgrade,
            user: None,
            crds: Crds::Ignored,
        };
        render(&self.identities, &self.discovery, order).await.map_err(|failure| without_values(failure, &from))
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
            Write::CreateCrd(item, source) => {
                let manifest = applicable(source.clone(), &item.id);
                object = Some(self.objects.write(&item.id, &LiveObject::of(&manifest)));
                let answer = self.objects.found(item.kind.as_deref(), &item.id).await;
                let created = answer.map(|_| change(Effect::Create, owner, &item.id, Value::Null, manifest));
                self.objects.show(push.note(item, created));
            }
            Write::Decorate(decoration) => {
                let home = Item::named(&NAMESPACES.id("", &owner.release.namespace));
                let answer = self.try_decoration(owner, &home.id, decoration).await;
                self.objects.changes.extend(push.note(&home, answer));
            }
            // If the bundle has a manifest for it, that is applied next, and shown then.
            Write::CreateNamespace(own) => {
                let (id, mut manifest) = (NAMESPACES.id("", &owner.release.namespace), Value::Null);
                if own.is_some() {
                    owner.mark_release(&mut manifest);
                }
                self.objects.write(&id, &LiveObject::of(&manifest));
            }
            Write::Delete(permit) => self.objects.delete(owner, permit),
            Write::BeginRecord(release, rendering) => self.records.store(release, Some(&rendering.contents)),
            Write::UpdateRecord(release, _) => self.records.store(release, None),
            Write::DeleteRecord(key, revision) => self.records.delete(key, *revision),
            Write::StoreResults(key, results) => self.records.store_results(key, results),
            Write::Supersede(_) => {}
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
        let mut precedent = push.precedent(facts, item);
        // The server has yet to learn the fields that this push gives its CRD.
        precedent.excuses_all |= self.objects.has_new_definition(item);
        let answer = match (&item.hook, item.is_copy) {
            (Some(_), _) if push.is_deployed => Ok(None),
            (Some(_), _) => match hook_change(owner, item, source, &push.before.clone().unwrap_or_default()) {
                Some(change) => self.try_create(item, &manifest, true, precedent).await.map(|()| Some(change)),
                None => Ok(None),
            },
            (None, true) => (self.objects.found(item.kind.as_deref(), &item.id).await).map(|found| {
                change(Effect::Create, owner, &item.id, Value::Null, manifest).filter(|_| found.is_none())
            }),
            (None, false) => self.try_out(facts, placement, manifest, precedent).await,
        };
        let is_forced = facts.start.deployment.spec.options.helm.as_ref().is_some_and(|helm| helm.force);
        match answer {
            // Whether it is made anew is for the plan to say.
            Err(refusal) if refusal.reason == Reason::ImmutableField && is_forced => return Err(refusal),
            answer => self.objects.show(push.note(item, answer)),
        }
        Ok(self.objects.write(&item.id, &live))
    }

    async fn try_decoration(&mut self, owner: &Owner, id: &ObjectId, wanted: &Decoration) -> Result<Option<Change>> {
        let Ok(Some(found)) = self.objects.found(Some(&NAMESPACES), id).await else { return Ok(None) };
        let (manifest, manager) = (wanted.manifest(&id.name), Decoration::manager(&owner.unscoped_set_id()));
        let after = self.identities.own().apply(&NAMESPACES, id, &manifest, &manager, Mode::DryRun).await?;
        Ok(change(Effect::Change, owner, id, (*found).clone(), after))
    }

    async fn try_out(
        &mut self,
        facts: &Facts,
        placement: &Placement,
        mut manifest: Value,
        precedent: Precedent,
    ) -> Result<Option<Change>> {
        let (item, id, owner) = (&placement.item, &placement.item.id, &facts.start.owner);
        let found = self.objects.found(item.kind.as_deref(), id).await?.filter(|_| !self.objects.is_replaced(id));
        let Some((kind, found)) = item.kind.as_ref().zip(found) else {
            self.try_create(item, &manifest, self.objects.is_replaced(id), precedent).await?;
            return Ok(change(Effect::Create, owner, id, Value::Null, manifest));
        };
        let api = self.identities.own();
        let revision = facts.start.latest.as_ref().map(|it| self.records.contents(it)).unwrap_or_default();
        leave_replicas_to_autoscaler(api, id, &mut manifest, &LiveObject::of(&found), &revision.objects).await?;
        let put = Put { kind, id, manager: &placement.manager(owner), mode: Mode::DryRun };
        let mut deployed = precedent.manifests.first().map(|old| applicable(old.clone(), id)).unwrap_or_default();
        // An autoscaler may keep them.
        take(&mut deployed, &["spec", "replicas"]);
        let mut after = put.send(api, &manifest, async { Ok(precedent) }).await?.object;
        let claimed = managers::claim_dropped(&mut (*found).clone(), &deployed, &manifest, put.manager);
        managers::remove_claimed(&mut after, &claimed, &manifest);
        Ok(change(Effect::Change, owner, id, (*found).clone(), after))
    }

    /// Its CRD or its namespace may come with the same push. `is_there` if the cluster still has the old one.
    async fn try_create(&self, item: &Item, manifest: &Value, is_there: bool, precedent: Precedent) -> Result<()> {
        let (api, id) = (self.identities.own(), &item.id);
        let Some(kind) = &item.kind else { return Ok(()) };
        let (put, precedent) = (Put { kind, id, manager: FIELD_MANAGER, mode: Mode::DryRun }, async { Ok(precedent) });
        let answer = match is_there {
            true => would_create(api, kind, id, manifest, precedent).await,
            false => put.send(api, manifest, precedent).await.map(drop),
        };
        match answer {
            Err(refusal) if refusal.reason == Reason::NamespaceNotFound => Ok(()),
            answer => answer,
        }
    }
}

/// A hook is run anew for each revision, so it is compared with the one in the record.
fn hook_change(owner: &Owner, hook: &Item, source: Value, recorded: &Contents) -> Option<Change> {
    let of_its_kind = recorded.hooks.iter().map(|old| (Item::of(old, &owner.release.namespace), &old.value));
    let mut before = Vec::from_iter(of_its_kind.filter(|(old, _)| old.id.group_kind() == hook.id.group_kind()));
    before.iter_mut().for_each(|(old, _)| old.place(hook.kind.clone()));
    if hook.id.runs_to_an_end() && before.iter().any(|(old, _)| old.digest == hook.digest) {
        return None;
    }
    let after = applicable(source, &hook.id);
    match before.iter().find(|(old, _)| old.id == hook.id) {
        Some((_, old)) => change(Effect::Change, owner, &hook.id, applicable((*old).clone(), &hook.id), after),
        None => change(Effect::Create, owner, &hook.id, Value::Null, after),
    }
}
