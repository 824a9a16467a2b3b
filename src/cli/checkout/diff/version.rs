//! A render as the deployer would hold it, with what is known of its kinds without a cluster. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::random::RANDOM;
use super::renders::Order;
use super::secrets::has_stand_in;
use super::site::Slot;
use crate::api::BundleDeployment;
use crate::cli::checkout::lint::conflicts::Claims;
use crate::cli::checkout::lint::kinds::is_cluster_scoped;
use crate::cli::checkout::{age_keys, blame, reads_values_from_cluster};
use crate::deploy::AgentScope;
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::Kind;
use crate::deploy::model::manifest::{applicable, name_generated};
use crate::deploy::model::marks::Owner;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::record::notes::Notes;
use crate::deploy::model::release::Release;
use crate::deploy::model::rendering::{Rendering, manifest_in};
use crate::deploy::model::secrecy::worth_recording;
use crate::deploy::plan::{history, install};
use crate::error_handling::Result;
use crate::k8s::Meta;
use crate::render::{Habits, Rendered};
use crate::sops::{Decrypted, Keys};
use crate::target::{self, rollout::Action};

/// What a render here lacks, and a real one has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(super) enum Lack {
    #[strum(to_string = "helm.valuesFrom needs the cluster, and is left out")]
    ValuesFrom,
    #[strum(to_string = "the chart calls lookup, which finds nothing here")]
    Lookup,
    #[strum(to_string = "there is no age key here, so encrypted values have stand-ins")]
    AgeKey,
}

pub(super) struct Output {
    pub result: Result<(Rendering, Claims)>,
    pub habits: Habits,
    pub lacks: Vec<Lack>,
}

impl Output {
    pub fn has_random_values(&self) -> bool {
        let mut objects = self.result.iter().flat_map(|(it, _)| it.contents.objects.iter().chain(&it.contents.hooks));
        self.habits.varies() && objects.any(|object| object.value.to_string().contains(RANDOM))
    }
}

/// Whether a custom kind has a namespace, by group and name, as far as a rendered CRD tells.
type Scopes = HashMap<(String, String), bool>;

pub(super) fn outputs(renders: Vec<(Order, Result<(Rendered, Decrypted)>)>, keys: &Keys) -> Vec<Output> {
    let all = renders
        .iter()
        .filter_map(|(_, result)| result.as_ref().ok())
        .flat_map(|(it, _)| it.objects.iter().chain(&it.crds));
    let scopes: Scopes = all
        .filter(|object| ObjectId::of(&object.value, "").is_crd())
        .map(|crd| {
            (
                (crd.text("/spec/group").into(), crd.text("/spec/names/kind").into()),
                crd.text("/spec/scope") != "Cluster",
            )
        })
        .collect();
    let output = |(Order { slot, habits, .. }, result): (Order, Result<(Rendered, Decrypted)>)| {
        let lacks = [
            reads_values_from_cluster(slot.options()).then_some(Lack::ValuesFrom),
            habits.looks_up.then_some(Lack::Lookup),
            age_keys::has_stand_ins(slot.bundle(), slot.options(), keys).then_some(Lack::AgeKey),
        ];
        let lacks = Vec::from_iter(lacks.into_iter().flatten());
        let result = result.and_then(|(rendered, decrypted)| {
            finished(&slot, rendered, &decrypted, &lacks, &scopes).map_err(|failure| blame(slot.bundle(), failure))
        });
        Output { result, habits, lacks }
    };
    renders.into_iter().map(output).collect()
}

fn finished(
    slot: &Slot,
    mut rendered: Rendered,
    decrypted: &Decrypted,
    lacks: &[Lack],
    scopes: &Scopes,
) -> Result<(Rendering, Claims)> {
    if lacks.contains(&Lack::AgeKey) {
        // An object whose very name is encrypted would seem to be another whenever its file is encrypted anew.
        for objects in [&mut rendered.objects, &mut rendered.hooks] {
            objects.retain(|object| !has_stand_in(&ObjectId::of(&object.value, "").to_string()));
        }
    }
    rendered.hooks.iter_mut().for_each(|hook| name_generated(&mut hook.value, RANDOM));
    let claims = Claims::of(&deployment_of(slot), &rendered, false);
    let mut rendering = Rendering::of(rendered, slot.options(), &owner_of(slot), 0)?;
    rendering.decrypted = worth_recording(decrypted, &rendering.contents);
    rendering.all_items_mut().for_each(|item| item.place(kind_of(item, scopes)));
    rendering.finish(slot.options())?;
    Ok((rendering, claims))
}

fn kind_of(item: &Item, scopes: &Scopes) -> Option<Arc<Kind>> {
    let ObjectId { group, kind, .. } = &item.id;
    let namespaced = match item.id.is_built_in() {
        true => !is_cluster_scoped(group, kind),
        false => *scopes.get(&(group.clone(), kind.clone()))?,
    };
    Some(Arc::new(Kind {
        api_version: item.api_version.clone(),
        name: kind.clone(),
        plural: String::new(),
        namespaced,
    }))
}

fn deployment_of(slot: &Slot) -> BundleDeployment {
    target::deployment(slot.bundle(), slot.target, None, Action::Promote).unwrap_or_default()
}

fn owner_of(slot: &Slot) -> Owner {
    Owner::new(slot.bundle().name_str(), &AgentScope::default(), slot.release())
}

/// One side of one bundle on one cluster, as if it were deployed.
pub(super) struct Version<'a> {
    pub slot: &'a Slot<'a>,
    pub rendering: &'a Rendering,
    pub claims: &'a Claims,
    pub owner: Owner,
    pub release: Release,
    /// With its intent.
    pub deployment: Arc<BundleDeployment>,
}

impl<'a> Version<'a> {
    /// `earlier` are the revisions whose objects it answers for.
    pub fn new(slot: &'a Slot<'a>, (rendering, claims): &'a (Rendering, Claims), earlier: &[&Release]) -> Self {
        let (owner, mut deployment) = (owner_of(slot), deployment_of(slot));
        let release = history::draft(&owner, slot.options(), rendering, earlier, Notes::default());
        deployment.status.intent = Some(install::intent_of(&deployment, &release));
        Self { slot, rendering, claims, owner, release, deployment: Arc::new(deployment) }
    }

    /// As it would be applied.
    pub fn manifest(&self, item: &Item) -> Value {
        applicable(manifest_in(&self.rendering.contents, item).cloned().unwrap_or_default(), &item.id)
    }
}
