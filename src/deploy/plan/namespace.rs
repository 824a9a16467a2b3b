//! What comes before a record: the release namespace, and a chart's `crds/`.

use super::planning::Planning;
use super::step::{Freshness, Planned, Stop, Write, caught, together};
use crate::api::{DeploymentOptions, Reason};
use crate::deploy::model::health::{Health, health};
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::NAMESPACES;
use crate::deploy::model::live::{Decoration, NamespaceState};
use crate::deploy::model::peers::is_held;
use crate::deploy::model::release::Release;
use crate::deploy::model::rendering::{Rendering, manifest_in};
use crate::deploy::model::steps::StepResult;
use crate::error_handling::Failure;
use crate::fingerprint::fingerprint;
use crate::render::Object;
use crate::target::Selector;

const POD_SECURITY: &str = "pod-security.kubernetes.io/";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The record goes there, so it comes before everything. If the bundle holds it, it is made from that manifest.
pub fn ensure(cx: &Planning, rendering: &Rendering) -> Planned<()> {
    let (existing, id) = (cx.facts.namespace()?, NAMESPACES.id("", &cx.owner().release.namespace));
    check_is_allowed(cx, existing)?;
    let own = rendering.items.objects.iter().find(|item| item.id == id);
    let manifest = own.and_then(|item| manifest_in(&rendering.contents, item));
    let (reason, problem) = match existing {
        Some(state) if state.is_terminating => {
            (Reason::NamespaceTerminating, "is being deleted; the deployment goes on once it is gone")
        }
        Some(_) => return Ok(()),
        None if manifest.is_none() && cx.options().create_namespace == Some(false) => {
            (Reason::NamespaceNotFound, "does not exist, and createNamespace is off; create it")
        }
        None => {
            return Ok(cx.facts.attempt(Write::CreateNamespace(manifest.cloned()))?.map_err(|it| it.on_object(&id))?);
        }
    };
    Err(Failure::new(reason, format!("{id} {problem}")).on_object(id).into())
}

fn check_is_allowed(cx: &Planning, state: Option<&NamespaceState>) -> Planned<()> {
    let Some(selector) = &cx.options().allowed_target_namespace_selector else { return Ok(()) };
    if Selector::new(selector).map(|selector| state.is_some_and(|state| selector.matches(&state.labels)))? {
        return Ok(());
    }
    let id = NAMESPACES.id("", &cx.owner().release.namespace);
    let message = format!("{id} must exist and match allowedTargetNamespaceSelector; label it, or deploy to another");
    Err(Failure::new(Reason::PolicyViolation, message).on_object(id).into())
}

/// Sets `namespaceLabels` and `namespaceAnnotations`. They are set once: another writer is not fought.
pub fn decorate(cx: &Planning, release: &Release) -> Planned<()> {
    let Some(state) = cx.facts.namespace()?.filter(|state| !state.is_terminating) else { return Ok(()) };
    if !release.is_settled() {
        check_is_allowed(cx, Some(state))?;
    }
    let options = cx.options();
    let mut wanted =
        Decoration { labels: options.namespace_labels.clone(), annotations: options.namespace_annotations.clone() };
    wanted.labels.retain(|key, _| !key.starts_with(POD_SECURITY) && key != NAME_LABEL);
    let present =
        || state.decorations.get(&Decoration::manager(&cx.owner().unscoped_set_id())).cloned().unwrap_or_default();
    let has_nothing_to_do = state.decorations.is_empty() && wanted == Decoration::default();
    if has_nothing_to_do
        || is_held(cx.deployment())
        || present() == wanted
        || cx.facts.memory.decorated == Some(fingerprint((&wanted, &state.uid)))
    {
        return Ok(());
    }
    let id = NAMESPACES.id("", &release.key.namespace);
    Ok(cx.facts.attempt(Write::Decorate(wanted))?.map_err(|failure| failure.on_object(id))?)
}

pub fn refused_labels(options: &DeploymentOptions) -> impl Iterator<Item = String> {
    let refused = options.namespace_labels.keys().filter(|key| key.starts_with(POD_SECURITY));
    refused.map(|key| format!("namespaceLabels: {key} is ignored, because a bundle may not change Pod Security"))
}

/// Ends early until all are established.
pub fn install_crds(cx: &mut Planning, crds: &[(Item, Object)]) -> Planned<()> {
    let mut install = |item: &Item, object: &Object| -> Planned<StepResult> {
        let id = &item.id;
        let Some(live) = cx.facts.object(item, Freshness::Live)? else {
            cx.facts.attempt(Write::CreateCrd(item.clone(), object.value.clone()))?.map_err(|it| item.blame(it))?;
            return Ok(cx.wait_for(id, "is missing"));
        };
        Ok(match health(id, &live.vitals(), &[]) {
            Health::Progressing(text) | Health::Failed(text) if id.is_crd() => cx.wait_for(id, &text),
            Health::Healthy | Health::Progressing(_) | Health::Failed(_) => StepResult::default(),
        })
    };
    let result = together(crds.iter().map(|(item, object)| caught(install(item, object))))?;
    if result.is_clear() { Ok(()) } else { Err(Stop::Early(result)) }
}
