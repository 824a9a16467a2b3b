//! What a deployment's status says of its objects, its drift and its assertions. No value of an object is in it.

use serde_json::Value;

use super::{Mark, Tone};
use crate::api::{Assertion, BundleDeployment, BundleState, FailureEntry, ModifiedStatus, StepOutcome};
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::steps::StepName;
use crate::error_handling::presentable;
use crate::status::{ObjectState, Standing, object_states};

const MAX_DRIFTED_FIELDS: usize = 20;

pub struct ObjectRow {
    /// `Kind namespace/name`.
    pub name: String,
    pub mark: Mark,
    pub message: String,
}

/// The unhealthy first. With `may_quote`, the agent's words may have secrets, and are left out.
pub fn objects(deployment: &BundleDeployment, standing: &Standing, may_quote: bool) -> Vec<ObjectRow> {
    let status = &deployment.status;
    let row = |((api_version, kind, namespace, name), state)| {
        let id = ObjectId::new(api_version, kind, namespace, name).to_string();
        let mut unhealthy = status.non_ready_status.iter();
        let health = unhealthy.find(|it| (&*it.kind, &*it.namespace, &*it.name) == (kind, namespace, name));
        let blame = standing.failures.iter().find(|it| it.place.object.as_ref() == Some(&id));
        let mark = match (blame, state) {
            (Some(failure), _) => mark_of(failure),
            (None, ObjectState::NotReady) if health.is_some_and(|it| it.summary.error) => {
                Mark::new(Tone::Failed, state)
            }
            (None, ObjectState::NotReady) => Mark::new(Tone::Busy, state),
            (None, ObjectState::Modified | ObjectState::Missing | ObjectState::Orphaned) => {
                Mark::new(Tone::Warning, state)
            }
            (None, ObjectState::WaitApplied | ObjectState::Pending | ObjectState::Unknown) => {
                Mark::new(Tone::Idle, state)
            }
            (None, ObjectState::Ready) => Mark::new(Tone::Fine, state),
        };
        let words = health.filter(|_| !may_quote).map(|it| presentable(&it.summary.message.join("; ")));
        ObjectRow { name: id, mark, message: blame.map(|it| it.message.clone()).or(words).unwrap_or_default() }
    };
    let mut rows = Vec::from_iter(object_states(standing.state, status).into_iter().map(row));
    // A hook, or an object that is held or could not be made, is in no list.
    for failure in &standing.failures {
        if let Some(name) = failure.place.object.as_ref().filter(|name| rows.iter().all(|row| row.name != **name)) {
            rows.push(ObjectRow { name: name.clone(), mark: mark_of(failure), message: failure.message.clone() });
        }
    }
    rows.sort_by(|one, other| (one.mark.tone, &one.name).cmp(&(other.mark.tone, &other.name)));
    rows
}

fn mark_of(failure: &FailureEntry) -> Mark {
    Mark::new(if failure.tolerated { Tone::Warning } else { Tone::Failed }, failure.reason)
}

/// Each field with its author. Fleet's agent names none, and its patch has values, so only the patch's keys are read.
pub fn drift(object: &ModifiedStatus) -> Vec<String> {
    let mut lines = match (object.missing, object.exist, object.delete) {
        _ if !object.changes.is_empty() => object.changes.iter().map(|it| presentable(it)).collect(),
        (true, true, _) => vec!["it is there, but is no longer this bundle's".into()],
        (true, false, _) => vec!["it has been deleted".into()],
        (false, _, true) => vec!["it is no longer wanted, but is still there".into()],
        (false, _, false) => {
            let mut fields = Vec::new();
            add_fields("", &serde_json::from_str(&object.patch).unwrap_or_default(), &mut fields);
            fields
                .iter()
                .map(|field| presentable(&format!("{field} was changed; the agent does not say by whom")))
                .collect()
        }
    };
    lines.truncate(MAX_DRIFTED_FIELDS);
    lines
}

fn add_fields(path: &str, patch: &Value, fields: &mut Vec<String>) {
    match patch.as_object().filter(|keys| !keys.is_empty()) {
        Some(keys) => keys.iter().for_each(|(key, below)| add_fields(&format!("{path}.{key}"), below, fields)),
        None => fields.push(path.strip_prefix('.').unwrap_or("something").into()),
    }
}

/// The status lists only the assertions that fail, so one holds only if nothing else can have kept it from that list.
pub fn assertion<'a>(deployment: &BundleDeployment, standing: &'a Standing, it: &Assertion) -> (Mark, &'a str) {
    let names = |failure: &FailureEntry, it: &Assertion| failure.message.contains(&format!("assertion {:?}", it.name));
    if let Some(failure) = standing.failures.iter().find(|failure| names(failure, it)) {
        let mark = if failure.tolerated { StepOutcome::Tolerated } else { StepOutcome::Failed };
        return (Mark::of_step(mark), &failure.message);
    }
    let (status, all) = (&deployment.status, &deployment.spec.options.assertions);
    let is_current = matches!(standing.state, BundleState::Ready | BundleState::NotReady | BundleState::Modified);
    let is_explained = standing.unlisted_failures == 0
        && standing.failures.iter().all(|failure| all.iter().any(|other| names(failure, other)));
    let step = status.steps.iter().find(|step| step.name == StepName::Assertions.to_string());
    match step.map(|step| step.outcome).filter(|outcome| is_current || *outcome == StepOutcome::Skipped) {
        Some(StepOutcome::Succeeded) if standing.failures.iter().all(|it| it.tolerated) => {
            (Mark::new(Tone::Fine, "Holds"), "")
        }
        Some(StepOutcome::Failed | StepOutcome::Tolerated) if is_explained => (Mark::new(Tone::Fine, "Holds"), ""),
        Some(StepOutcome::Skipped) => (Mark::of_step(StepOutcome::Skipped), ""),
        Some(_) | None => (Mark::new(Tone::Idle, "Not known"), ""),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_by_fleets_agent_gives_its_fields_and_no_value() {
        let patch = json!({"data": {"password": "aHVudGVyMg=="}, "spec": {"env": [{"value": "hunter2"}]}}).to_string();
        let lines = drift(&ModifiedStatus { patch, ..ModifiedStatus::default() });
        let words = "was changed; the agent does not say by whom";
        assert_eq!(lines, [format!("data.password {words}"), format!("spec.env {words}")]);
    }

    #[rstest::rstest]
    #[case::all_hold("Succeeded", "", "Holds")]
    #[case::it_is_false("Failed", "assertion \"a\" failed: x", "Failed")]
    #[case::another_is_false("Failed", "assertion \"b\" failed: x", "Holds")]
    #[case::one_could_not_be_read("Failed", "cannot read Pod x", "Not known")]
    #[case::the_cluster_is_silent("Succeeded", "the agent is silent", "Not known")]
    #[case::not_reached("Skipped", "Job x failed", "Skipped")]
    #[case::under_way("Running", "", "Not known")]
    fn an_assertion_holds_only_if_it_was_checked(#[case] outcome: &str, #[case] failure: &str, #[case] word: &str) {
        let deployment: BundleDeployment = serde_json::from_value(json!({
            "spec": {"options": {"assertions": [{"name": "a"}, {"name": "b"}]}},
            "status": {"steps": [{"name": "assertions", "outcome": outcome}]},
        }))
        .unwrap();
        let failures =
            (!failure.is_empty()).then(|| FailureEntry { message: failure.into(), ..FailureEntry::default() });
        let standing = Standing { failures: Vec::from_iter(failures), ..Standing::new(BundleState::NotReady, "") };
        assert_eq!(assertion(&deployment, &standing, &deployment.spec.options.assertions[0]).0.word, word);
    }
}
