//! How Jobs and hooks ended, for when they are gone.
//!
//! They are in a Secret beside the release's records, because Helm would erase them from a record.

use std::collections::BTreeMap;
use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::kind::SECRETS;
use super::manifest::from_base64;
use super::object::{Fields, ObjectId};
use super::record::notes::StoredFailure;
use crate::error_handling::Result;
use crate::k8s::Key;

const SECRET_TYPE: &str = "plimsoll.dev/results.v1";

/// By run, then a space and the object. `None` is success.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Results(BTreeMap<String, Option<StoredFailure>>);

impl Results {
    pub fn secret_id(release: &Key) -> ObjectId {
        SECRETS.id(&release.namespace, &format!("plimsoll.results.v1.{}", release.name))
    }

    pub fn from_secret(secret: &Value) -> Self {
        let stored = from_base64(secret.text("data.results")).and_then(|json| serde_json::from_slice(&json).ok());
        Self(stored.unwrap_or_default())
    }

    pub fn to_secret(&self, id: &ObjectId) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": SECRET_TYPE,
            "metadata": {"name": id.name, "namespace": id.namespace},
            "data": {"results": BASE64_STANDARD.encode(json!(self.0).to_string())},
        })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the run has not ended.
    pub fn get(&self, run: &str, subject: impl Display) -> Option<Result<()>> {
        let stored = self.0.get(&format!("{run} {subject}"))?;
        Some(stored.as_ref().map_or(Ok(()), |failure| Err(failure.into())))
    }

    pub fn insert(&mut self, run: &str, subject: impl Display, result: &Result<()>) {
        self.0.insert(format!("{run} {subject}"), result.as_ref().err().map(StoredFailure::from));
    }

    pub fn has_any_run_of(&self, job: &ObjectId) -> bool {
        let subject = job.to_string();
        self.0.keys().any(|key| key.split_once(' ').is_some_and(|(_, of)| of == subject))
    }

    /// `is_needed` gets the run and the subject.
    pub fn retain(&mut self, is_needed: impl Fn(&str, &str) -> bool) {
        self.0.retain(|key, _| key.split_once(' ').is_some_and(|(run, subject)| is_needed(run, subject)));
    }
}
