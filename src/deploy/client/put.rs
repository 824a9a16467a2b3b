//! Gets one manifest onto the server by whichever means takes it, or finds out whether that would work.

use serde_json::Value;

use super::api::{Answer, Api, Mode, Refusal};
use super::refusal::explain;
use crate::api::Reason;
use crate::deploy::model::comparison::absent_fields;
use crate::deploy::model::kind::Kind;
use crate::deploy::model::managers;
use crate::deploy::model::manifest::replacing;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::unknown::{self, Precedent};
use crate::error_handling::{Failure, Result};
use crate::k8s::FIELD_MANAGER;

pub struct Put<'a> {
    pub kind: &'a Kind,
    pub id: &'a ObjectId,
    pub manager: &'a str,
    pub mode: Mode,
}

pub struct Written {
    pub object: Value,
    /// Why server-side apply did not take it.
    pub objection: Option<Failure>,
    /// The fields that were left out, because the server does not know them.
    pub dropped: Vec<String>,
}

/// Server-side apply takes some fields of a custom resource that its schema then prunes, with no word.
pub fn may_have_pruned(id: &ObjectId, manifest: &Value, stored: &Value) -> bool {
    !id.is_built_in() && !absent_fields(manifest, stored).is_empty()
}

impl Put<'_> {
    /// `precedent` is awaited only if the server does not know some field.
    pub async fn send(
        &self,
        api: &Api,
        manifest: &Value,
        precedent: impl Future<Output = Result<Precedent>>,
    ) -> Result<Written> {
        let mut answer = self.by_any_means(api, manifest).await;
        let dropped = match &answer {
            Ok((stored, None)) if may_have_pruned(self.id, manifest, stored) => {
                self.unknown_fields(api, manifest).await?
            }
            Ok(_) => Vec::new(),
            Err(refusal) => refusal.unknown_fields(),
        };
        if !dropped.is_empty() {
            let known = unknown::without(self.id, manifest, &dropped, &Box::pin(precedent).await?)?;
            if answer.is_err() {
                answer = Box::pin(self.by_any_means(api, &known)).await;
            }
        }
        let explained = |refusal| explain(refusal, self.id, manifest);
        let (object, objection) = answer.map_err(explained)?;
        Ok(Written { object, objection: objection.map(explained), dropped })
    }

    /// The server reads a body before it looks for the name, so this works for an object that exists.
    async fn unknown_fields(&self, api: &Api, manifest: &Value) -> Result<Vec<String>> {
        match Box::pin(api.create(self.kind, self.id, manifest, Mode::DryRun)).await {
            Err(refusal) if refusal.status().is_none_or(|status| status.code >= 429) => Err(refusal.into()),
            Err(refusal) => Ok(refusal.unknown_fields()),
            Ok(_) => Ok(Vec::new()),
        }
    }

    async fn by_any_means(&self, api: &Api, manifest: &Value) -> Answer<(Value, Option<Refusal>)> {
        let first = match api.apply(self.kind, self.id, manifest, self.manager, self.mode).await {
            Ok(applied) => return Ok((applied, None)),
            Err(refusal) => refusal,
        };
        // Admission has the same answer for any kind of write.
        let code = first.status().map(|status| status.code);
        if first.reason() != Reason::ApplyRejected || code == Some(403) || self.manager != FIELD_MANAGER {
            return Err(first);
        }
        match Box::pin(self.plainly(api, manifest)).await {
            Ok(written) => Ok((written, Some(first))),
            // The first was about the object, so a second objection is only about the means.
            Err(second) if code == Some(422) && second.reason() == Reason::ImmutableField => Err(first),
            Err(second) => Err(second),
        }
    }

    /// A create or update, which takes some manifests that server-side apply refuses.
    async fn plainly(&self, api: &Api, manifest: &Value) -> Answer {
        let Self { kind, id, mode, .. } = *self;
        match api.get(kind, id).await? {
            Some(live) => api.replace(kind, id, &replacing(manifest, &live, &managers::ours(&live)), mode).await,
            None => api.create(kind, id, manifest, mode).await,
        }
    }
}
