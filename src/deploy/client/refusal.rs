//! The words for an object that the server refuses.

use serde_json::Value;

use super::api::Refusal;
use crate::api::Reason;
use crate::deploy::model::manifest;
use crate::deploy::model::object::ObjectId;
use crate::error_handling::{Failure, mask};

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
        let fix = if id.holds_data() || !id.is_built_in() {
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
