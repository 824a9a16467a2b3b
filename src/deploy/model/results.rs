//! How Jobs and hooks ended, for when they are gone.
//!
//! They are in a Secret beside the release's records, because Helm would erase them from a record.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::SECRETS;
use super::manifest::from_base64;
use super::object::{Fields, ObjectId};
use super::record::notes::StoredFailure;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

const SECRET_TYPE: &str = "plimsoll.dev/results.v1";

/// The key is the run, a space and the object. `None` is success.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Results(BTreeMap<String, Option<FailedRun>>);

/// A run that has failed. An older Plimsoll stored no times.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedRun {
    #[serde(flatten)]
    pub failure: StoredFailure,
    /// When we learnt of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// When Kubernetes deletes the Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

/// The name of a later run of a hook that has failed. `tries` counts from one.
pub fn name_of_try(first: &str, tries: u32) -> String {
    if tries == 1 { first.to_owned() } else { format!("{first}#{tries}") }
}

/// The inverse of `name_of_try`: the first run's name, and the number of the try.
fn parse_try(run: &str) -> (&str, u32) {
    let numbered = run.split_once('#').and_then(|(first, tries)| Some((first, tries.parse::<NonZeroU32>().ok()?)));
    numbered.map_or((run, 1), |(first, tries)| (first, tries.get()))
}

impl Results {
    pub fn secret_id(release: &Key) -> ObjectId {
        SECRETS.id(&release.namespace, &format!("plimsoll.results.v1.{}", release.name))
    }

    /// Taking what cannot be read for no results would run every Job and hook again.
    pub fn from_secret(secret: &Value) -> Result<Self> {
        let stored = from_base64(secret.text("data.results")).and_then(|json| serde_json::from_slice(&json).ok());
        stored.map(Self).ok_or_else(|| {
            let id = SECRETS.id(secret.text("metadata.namespace"), secret.text("metadata.name"));
            let message =
                format!("{id}, which says how Jobs and hooks ended, cannot be read; restore it, or delete it");
            Failure::new(Reason::ContentCorrupt, message).on_object(id)
        })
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
        Some(stored.as_ref().map_or(Ok(()), |failed| Err((&failed.failure).into())))
    }

    /// How many tries of a hook have ended, and how the last one failed, if it did.
    pub fn last_try(&self, first: &str, hook: &ObjectId) -> Option<(u32, Option<&FailedRun>)> {
        let hook = hook.to_string();
        let tries = self.0.iter().filter_map(|(key, failed)| {
            let (run, subject) = key.split_once(' ')?;
            let (of, tries) = parse_try(run);
            ((of, subject) == (first, &hook)).then_some((tries, failed.as_ref()))
        });
        tries.max_by_key(|(tries, _)| *tries)
    }

    /// In place of the tries before it.
    pub fn insert(&mut self, run: &str, subject: impl Display, failed: Option<FailedRun>) {
        let ((first, tries), subject) = (parse_try(run), subject.to_string());
        self.retain(|run, of| {
            of != subject || !matches!(parse_try(run), (same, earlier) if same == first && earlier < tries)
        });
        self.0.insert(format!("{run} {subject}"), failed);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(json: &str) -> Value {
        json!({"metadata": {"namespace": "shop", "name": "results"}, "data": {"results": BASE64_STANDARD.encode(json)}})
    }

    #[test]
    fn a_later_try_replaces_one_of_format_version_1() {
        let job = ObjectId::new("batch/v1", "Job", "shop", "h");
        let stored = r#"{"n-pre-delete Job shop/h": {"reason": "JobFailed", "message": "it failed", "place": {}}}"#;
        let mut results = Results::from_secret(&secret(stored)).unwrap();
        let (tries, failed) = results.last_try("n-pre-delete", &job).unwrap();
        assert_eq!((tries, failed.map(|it| it.failure.reason)), (1, Some(Reason::JobFailed)));

        results.insert(&name_of_try("n-pre-delete", 2), &job, None);
        assert_eq!((results.last_try("n-pre-delete", &job), results.len()), (Some((2, None)), 1));
    }

    #[test]
    fn what_cannot_be_read_is_not_taken_for_nothing() {
        assert_eq!(Results::from_secret(&secret("{")).unwrap_err().place.object.unwrap(), "Secret shop/results");
    }
}
