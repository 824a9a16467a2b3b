//! The release namespace: creating it, checking it against a restriction, and its labels and annotations.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::cluster::{Effect, NAMESPACES, NamespaceState};
use super::managers;
use super::manifest::applicable;
use super::object::Fields;
use super::pass::Pass;
use super::rendering::Rendering;
use super::write::Write;
use crate::api::{Reason, StringMap};
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;
use crate::k8s::{FIELD_MANAGER, Key};
use crate::names;
use crate::target::Selector;

/// Each bundle has a field manager of its own, so it removes only the keys that it set.
const MANAGER_PREFIX: &str = "plimsoll-namespace-";
const POD_SECURITY: &str = "pod-security.kubernetes.io/";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Decoration {
    labels: StringMap,
    annotations: StringMap,
}

impl Decoration {
    pub fn all_on(namespace: &Value) -> BTreeMap<String, Self> {
        let of = |manager: &str, section: &str| -> StringMap {
            let value =
                |key: &str| Some((key.to_owned(), namespace.at("metadata").at(section).get(key)?.as_str()?.to_owned()));
            managers::metadata_keys(namespace, manager, section).into_iter().filter_map(value).collect()
        };
        let all = namespace.list("metadata.managedFields").iter().map(|entry| entry.text("manager"));
        let ours = all.filter(|manager| manager.starts_with(MANAGER_PREFIX));
        ours.map(|manager| {
            (manager.to_owned(), Self { labels: of(manager, "labels"), annotations: of(manager, "annotations") })
        })
        .collect()
    }
}

impl Pass<'_> {
    async fn release_namespace(&self) -> Result<Option<NamespaceState>> {
        let name = self.namespace();
        match self.view::<NamespaceState>(&NAMESPACES, "").await?.last_known(&Key::new("", name)) {
            Some(state) => Ok(Some(state)),
            None => Ok(self
                .own_api()
                .get(&NAMESPACES, &NAMESPACES.id("", name))
                .await?
                .as_ref()
                .and_then(super::cluster::Digest::of)),
        }
    }

    /// The record goes there, so it comes before everything. If the bundle holds it, it is made from that manifest.
    pub async fn ensure_namespace(&self, rendering: &Rendering) -> Result<()> {
        let (name, id) = (self.namespace(), NAMESPACES.id("", self.namespace()));
        let existing = self.release_namespace().await?;
        self.check_namespace_is_allowed(existing.as_ref())?;
        match existing {
            Some(state) if state.is_terminating => {
                let message = format!("{id} is being deleted; the deployment goes on once it is gone");
                return Err(Failure::new(Reason::NamespaceTerminating, message).on_object(id));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let own = rendering
            .items
            .objects
            .iter()
            .find(|item| item.id == id)
            .and_then(|item| rendering.contents.objects.get(item.position));
        let created = if let Some(own) = own {
            let mut manifest = applicable(own.value.clone(), &id);
            self.owner.mark_release(&mut manifest);
            (Write { pass: self, kind: &NAMESPACES, id: &id, manager: FIELD_MANAGER })
                .apply(manifest, None)
                .await
                .map(drop)
        } else if self.options().create_namespace == Some(false) {
            Err(Failure::new(
                Reason::NamespaceNotFound,
                format!("{id} does not exist, and createNamespace is off; create it"),
            ))
        } else {
            let manifest =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"name": name}}});
            match self.api.create(&NAMESPACES, &id, &manifest, Effect::Real).await {
                Err(refusal) if !refusal.is_already_exists() => Err(refusal.into()),
                Ok(_) | Err(_) => Ok(()),
            }
        };
        created.map_err(|failure| failure.on_object(id))
    }

    fn check_namespace_is_allowed(&self, state: Option<&NamespaceState>) -> Result<()> {
        let Some(selector) = &self.options().allowed_target_namespace_selector else { return Ok(()) };
        if Selector::new(selector).map(|selector| state.is_some_and(|state| selector.matches(&state.labels)))? {
            return Ok(());
        }
        let id = NAMESPACES.id("", self.namespace());
        let message =
            format!("{id} must exist and match allowedTargetNamespaceSelector; label it, or deploy to another");
        Err(Failure::new(Reason::PolicyViolation, message).on_object(id))
    }

    /// Sets `namespaceLabels` and `namespaceAnnotations`. They are set once: another writer is not fought.
    pub async fn keep_namespace(&self, is_settled: bool) -> Result<()> {
        let Some(state) = self.release_namespace().await?.filter(|state| !state.is_terminating) else { return Ok(()) };
        if !is_settled {
            self.check_namespace_is_allowed(Some(&state))?;
        }
        let mut wanted = Decoration {
            labels: self.options().namespace_labels.clone(),
            annotations: self.options().namespace_annotations.clone(),
        };
        wanted.labels.retain(|key, _| !key.starts_with(POD_SECURITY) && key != NAME_LABEL);
        let manager = format!("{MANAGER_PREFIX}{}", names::key_hash(&self.owner.set_id));
        let attempt = Some(fingerprint((&wanted, &state.uid)));
        if self.is_held()
            || state.decorations.get(&manager).cloned().unwrap_or_default() == wanted
            || self.state().decorated == attempt
        {
            return Ok(());
        }
        let id = NAMESPACES.id("", self.namespace());
        let metadata = json!({"name": id.name, "labels": wanted.labels, "annotations": wanted.annotations});
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let applied = self.api.apply(&NAMESPACES, &id, &manifest, &manager, Effect::Real).await;
        applied.map_err(|refusal| Failure::from(refusal).on_object(&id))?;
        self.state().decorated = attempt;
        Ok(())
    }

    pub fn refused_namespace_labels(&self) -> impl Iterator<Item = String> {
        let refused = self.options().namespace_labels.keys().filter(|key| key.starts_with(POD_SECURITY));
        refused.map(|key| format!("namespaceLabels: {key} is ignored, because a bundle may not change Pod Security"))
    }
}
