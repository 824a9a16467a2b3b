//! What deploying would change, found with reads and server-side dry runs alone.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::{Map, Value};

use super::cluster::{self, Api, Discovery, Identities, RecordLabels, SECRETS, Scope, Sighting};
use super::history::read_record;
use super::inputs::{values_sources, with_values};
use super::object::{Fields, ObjectId, put, take};
use super::ownership::{Owner, unmark};
use super::prune::is_exempt;
use super::record::Status;
use super::release::{Item, Release};
use super::rendering::Rendering;
use super::{manifest, runs, write};
use crate::api::{DeploymentOptions, Reason};
use crate::bundle::{Files, values};
use crate::error_handling::{Failure, MASK, Result};
use crate::k8s::Key;
use crate::render::{self, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Effect {
    Create,
    Change,
    Prune,
}

/// Both sides are without status, bookkeeping and Secret data.
#[derive(Debug, Serialize)]
pub struct Change {
    pub effect: Effect,
    pub bundle: String,
    pub object: String,
    pub before: Value,
    pub after: Value,
}

/// Gathers the changes of several bundles, so that an object that moves between them is not shown as pruned.
pub struct Preview {
    identities: Identities,
    discovery: Discovery,
    wanted: HashSet<String>,
    changes: Vec<Change>,
    pub failures: Vec<Failure>,
}

impl Preview {
    pub fn new(identities: Identities) -> Self {
        let discovery = Discovery::new(identities.own().clone());
        Self { identities, discovery, wanted: HashSet::new(), changes: Vec::new(), failures: Vec::new() }
    }

    pub fn finish(mut self) -> (Vec<Change>, Vec<Failure>) {
        self.changes.retain(|change| change.effect != Effect::Prune || !self.wanted.contains(&change.object));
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
        let (owner, earlier) = self.release_of(name, &options).await?;
        let kubeconfig = render::inspect(files, &options)?.live.then(|| self.identities.kubeconfig(None));
        let request = Request {
            name,
            path,
            files,
            options: &options,
            chart_version: "v0.0.0",
            revision: earlier.as_ref().map_or(1, |earlier| earlier.revision.saturating_add(1)),
            is_upgrade: earlier.as_ref().is_some_and(|earlier| earlier.status == Status::Deployed),
            kube_version: &self.discovery.kube_version().await?,
            kubeconfig: kubeconfig.as_deref(),
        };
        let mut rendering = Rendering::of(render::render(&request).await?, &options, &owner)?;
        self.discovery.place(&mut rendering.items).await?;
        rendering.settle(&options)?;
        if rendering.items.objects.is_empty()
            && !options.allow_empty
            && earlier.as_ref().is_some_and(|it| !it.items.objects.is_empty())
        {
            return Err(Failure::new(
                Reason::EmptyRender,
                "the bundle renders no objects; to remove them all, set allowEmpty: true",
            ));
        }
        self.wanted.extend(rendering.items.wanted().map(ToString::to_string));
        let has_run = |item: &Item| {
            item.expires && earlier.iter().flat_map(|it| &it.items.objects).any(|old| old.digest == item.digest)
        };
        for item in rendering.items.objects.iter().filter(|item| !has_run(item)) {
            let object = rendering.contents.objects.get(item.position).map(|object| object.value.clone());
            match self.compare(&owner, item, object.unwrap_or_default()).await {
                Ok(change) => self.changes.extend(change),
                Err(failure) => self.failures.push(item.blame(failure).in_bundle(name)),
            }
        }
        self.prune(&owner, rendering.items.leftovers_of(earlier.iter().map(|release| &release.items))).await
    }

    /// For a bundle that is no longer there.
    pub async fn uninstall(&mut self, name: &str, options: &DeploymentOptions) -> Result<()> {
        let (owner, release) = self.release_of(name, options).await?;
        let release = release.filter(|_| !options.keep_resources);
        self.prune(&owner, release.iter().flat_map(|release| release.items.inventory()).cloned().collect()).await
    }

    async fn release_of(&self, name: &str, options: &DeploymentOptions) -> Result<(Owner, Option<Release>)> {
        let key = Key::new(render::release_namespace(options), &render::release_name(name, options));
        let scope = Scope {
            labels: format!("owner=helm,name={}", key.name),
            metadata_only: true,
            ..Scope::new(&SECRETS, &key.namespace)
        };
        let mut newest = None;
        let note = |secret: &Value| {
            newest = newest.max(<RecordLabels as cluster::Digest>::of(secret).map(|labels| labels.revision))
        };
        self.api().list(&scope, note).await?;
        let mut release = None;
        if let Some(record) =
            futures::future::OptionFuture::from(newest.map(|newest| read_record(self.api(), &key, newest)))
                .await
                .transpose()?
                .flatten()
        {
            self.discovery.place(&mut release.insert(Release::of(&record, record.contents().as_ref())).items).await?;
        }
        Ok((Owner::new(name, key), release))
    }

    async fn compare(&self, owner: &Owner, item: &Item, object: Value) -> Result<Option<Change>> {
        let (api, id) = (self.api(), &item.id);
        let mut manifest = manifest::applicable(object, id);
        owner.mark_release(&mut manifest);
        // Its CRD may come with the same push.
        let Some(kind) = &item.kind else { return Ok(change(Effect::Create, owner, id, Value::Null, manifest)) };
        let live = api.get(kind, id).await?;
        write::leave_replicas_to_autoscaler(
            api,
            id,
            &mut manifest,
            live.as_ref().and_then(|live| live.at("spec.replicas").as_i64()),
        )
        .await?;
        match (live, write::dry_run(api, kind, id, &manifest).await) {
            (Some(live), Ok(after)) => Ok(change(Effect::Change, owner, id, live, after)),
            (None, Ok(_)) => Ok(change(Effect::Create, owner, id, Value::Null, manifest)),
            (None, Err(refusal)) if refusal.reason() == Reason::NamespaceNotFound => {
                Ok(change(Effect::Create, owner, id, Value::Null, manifest))
            }
            (_, Err(refusal)) => Err(write::explain(refusal, id, &manifest)),
        }
    }

    async fn prune(&mut self, owner: &Owner, leftovers: Vec<Item>) -> Result<()> {
        for (id, kind) in leftovers.iter().filter_map(|item| Some((&item.id, item.kind.as_ref()?))) {
            let live = self.api().get(kind, id).await?;
            let doomed = live.filter(|live| !is_exempt(live) && owner.owns(&Sighting::of(live).marks, &[]));
            self.changes.extend(doomed.and_then(|live| change(Effect::Prune, owner, id, live, Value::Null)));
        }
        Ok(())
    }
}

/// `None` if the two differ in nothing that is shown.
fn change(effect: Effect, owner: &Owner, id: &ObjectId, mut before: Value, mut after: Value) -> Option<Change> {
    for object in [&mut before, &mut after] {
        unmark(object);
        take(object, &["status"]);
        for field in manifest::SERVER_METADATA {
            take(object, &["metadata", field]);
        }
        for key in [runs::RUN_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration"] {
            take(object, &["metadata", "annotations", key]);
        }
        for section in ["labels", "annotations"] {
            if object.at("metadata").at(section).as_object().is_some_and(Map::is_empty) {
                take(object, &["metadata", section]);
            }
        }
    }
    if id.is_secret() {
        mask_data(&mut before, &mut after);
    }
    (before != after).then(|| Change { effect, bundle: owner.bundle.clone(), object: id.to_string(), before, after })
}

/// A value that differs still shows as different.
fn mask_data(before: &mut Value, after: &mut Value) {
    for field in ["data", "stringData"] {
        let (old, new) = (before.at(field).clone(), after.at(field).clone());
        for (object, own, other, side) in [(&mut *before, &old, &new, "before"), (&mut *after, &new, &old, "after")] {
            match own {
                Value::Null => {}
                Value::Object(entries) => entries.iter().for_each(|(key, value)| {
                    let has_changed = other.get(key).is_some_and(|other| other != value);
                    put(object, &[field, key], if has_changed { format!("{MASK} ({side})") } else { MASK.into() });
                }),
                _ => put(object, &[field], MASK),
            }
        }
    }
}
