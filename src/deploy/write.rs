//! The requests that put one object on the cluster, and the words for their refusal.

use serde_json::{Value, json};

use super::cluster::{AUTOSCALERS, Api, Effect, Kind, NAMESPACES, NamespaceState, Refusal, Scope, Sighting};
use super::object::{Fields, ObjectId, put};
use super::pass::Pass;
use super::{managers, manifest};
use crate::api::Reason;
use crate::error_handling::{Failure, Result, capped, mask};
use crate::k8s::{FIELD_MANAGER, Key};

/// No object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";
const MAX_QUOTED_REFUSAL_BYTES: usize = 200;

#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub pass: &'a Pass<'a>,
    pub kind: &'a Kind,
    pub id: &'a ObjectId,
    pub manager: &'a str,
}

impl Write<'_> {
    /// Saves reading first, and cannot overwrite what somebody else has just made. `None` if it has to be looked into.
    pub async fn create_if_absent(self, manifest: &Value) -> Result<Option<Value>> {
        let mut guarded = manifest.clone();
        put(&mut guarded, &["metadata", "resourceVersion"], NO_VERSION);
        match self.pass.api.apply(self.kind, self.id, &guarded, self.manager, Effect::Real).await {
            Ok(created) => Ok(Some(created)),
            Err(refusal)
                if matches!(refusal.reason(), Reason::Conflict | Reason::ApplyRejected | Reason::ImmutableField) =>
            {
                Ok(None)
            }
            Err(refusal) => Err(self.explain(refusal, manifest).await),
        }
    }

    pub async fn apply(self, mut manifest: Value, seen: Option<&Sighting>) -> Result<Value> {
        let Self { pass, kind, id, manager } = self;
        if let Some(seen) = seen {
            if seen.has_inherited_fields && manager == FIELD_MANAGER {
                self.inherit_fields().await?;
            }
            leave_replicas_to_autoscaler(pass.own_api(), id, &mut manifest, seen.replicas).await?;
        }
        let refusal = match pass.api.apply(kind, id, &manifest, manager, Effect::Real).await {
            Ok(applied) => return Ok(applied),
            Err(refusal) if refusal.reason() == Reason::ApplyRejected && manager == FIELD_MANAGER => refusal,
            Err(refusal) => return Err(self.explain(refusal, &manifest).await),
        };
        match write_plainly(&pass.api, kind, id, &manifest, Effect::Real).await {
            Ok(written) => {
                let cause = capped(self.explain(refusal, &manifest).await.to_string(), MAX_QUOTED_REFUSAL_BYTES);
                pass.state().warnings.insert(format!("{id} was written without server-side apply: {cause}"));
                Ok(written)
            }
            Err(refusal) => Err(self.explain(refusal, &manifest).await),
        }
    }

    /// Makes Helm's and Fleet's fields ours, or those that are later dropped from git would stay for ever.
    async fn inherit_fields(self) -> Result<()> {
        let Some(live) = self.pass.api.get(self.kind, self.id).await?.filter(managers::has_inherited) else {
            return Ok(());
        };
        let metadata = json!({"resourceVersion": live.at("metadata.resourceVersion"), "managedFields": managers::consolidated(&live)});
        match self.pass.api.merge_patch(self.kind, self.id, &json!({"metadata": metadata})).await {
            // The apply that follows meets the same objection, and words it for the user.
            Err(refusal) if refusal.reason() != Reason::ApplyRejected => Err(refusal.into()),
            Ok(_) | Err(_) => Ok(()),
        }
    }

    pub async fn explain(self, refusal: Refusal, manifest: &Value) -> Failure {
        let failure = explain(refusal, self.id, manifest);
        if matches!(failure.reason, Reason::NamespaceNotFound | Reason::NamespaceTerminating) {
            let namespaces = self.pass.view::<NamespaceState>(&NAMESPACES, "").await;
            namespaces.iter().for_each(|namespaces| drop(namespaces.last_known(&Key::new("", &self.id.namespace))));
        } else if failure.reason == Reason::KindNotFound {
            self.pass.deployer.discovery.forget();
        }
        failure
    }
}

/// The server's words, without a Secret's data and without the whole of a field that cannot change.
pub fn explain(refusal: Refusal, id: &ObjectId, manifest: &Value) -> Failure {
    let details = refusal.status().and_then(|status| status.details.as_ref());
    let mut fields: Vec<String> =
        details.into_iter().flat_map(|details| &details.causes).map(|cause| cause.field.clone()).collect();
    fields.retain(|field| !field.is_empty());
    fields.sort();
    fields.dedup();
    let text = refusal.to_string();
    let failure = Failure::from(refusal);
    if failure.reason == Reason::ImmutableField && !fields.is_empty() {
        let fix = if id.holds_data() {
            "undo the change, or replace it by hand"
        } else {
            "undo the change, or set helm.force to have it made anew"
        };
        return failure.reworded(format!("{id}: {} cannot be changed; {fix}", fields.join(", ")));
    }
    if !id.is_secret() {
        return failure;
    }
    // Masked before it is cut to length, which could split a secret in two.
    failure.reworded(mask(&text, manifest::secret_texts(manifest).iter().map(String::as_str)))
}

/// What the server would store, by the same means as a real write.
pub async fn dry_run(api: &Api, kind: &Kind, id: &ObjectId, manifest: &Value) -> Result<Value, Refusal> {
    match api.apply(kind, id, manifest, FIELD_MANAGER, Effect::DryRun).await {
        Err(refusal) if refusal.reason() == Reason::ApplyRejected => {
            write_plainly(api, kind, id, manifest, Effect::DryRun).await
        }
        answer => answer,
    }
}

/// A create or update, which takes some manifests that server-side apply refuses.
async fn write_plainly(
    api: &Api,
    kind: &Kind,
    id: &ObjectId,
    manifest: &Value,
    effect: Effect,
) -> Result<Value, Refusal> {
    let Some(live) = api.get(kind, id).await? else { return api.create(kind, id, manifest, effect).await };
    let was_ours = |section: &str, key: &str| managers::metadata_keys(&live, FIELD_MANAGER, section).contains(&key);
    api.replace(kind, id, &manifest::replacing(manifest.clone(), &live, was_ours), effect).await
}

/// Leaving the field out would reset it to one until the autoscaler's next turn, so it is given its live value.
pub async fn leave_replicas_to_autoscaler(
    api: &Api,
    id: &ObjectId,
    manifest: &mut Value,
    live: Option<i64>,
) -> Result<()> {
    let Some(live) =
        live.filter(|live| manifest.at("spec.replicas").as_i64().is_some_and(|wanted| wanted != *live && wanted > 0))
    else {
        return Ok(());
    };
    let mut is_autoscaled = false;
    let each = |autoscaler: &Value| {
        let (target, spec) = (autoscaler.at("spec.scaleTargetRef"), autoscaler.at("spec"));
        let range = spec.at("minReplicas").as_i64().unwrap_or(1)..=spec.count("maxReplicas");
        is_autoscaled |= (target.text("kind"), target.text("name")) == (&id.kind, &id.name) && range.contains(&live);
    };
    api.list(&Scope::new(&AUTOSCALERS, &id.namespace), each).await?;
    if is_autoscaled {
        put(manifest, &["spec", "replicas"], live);
    }
    Ok(())
}
