//! Notices that an object has lost a field that protects a deployment.
//!
//! Fleet's CRDs lack these fields, and a write while those are installed erases them without raising the generation. An
//! annotation survives that, so one notes which of them the object had.

use std::collections::BTreeSet;

use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::api::deletion::Annotation;
use crate::api::keys::annotation;
use crate::api::{Bundle, BundleDeployment, BundleSpec, GitRepo, HelmOp, Policy, Reason};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta};

#[derive(Clone, Copy, Debug, Deserialize, strum::Display, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
enum Field {
    Assertions,
    ConfirmDeletion,
    Gate,
    Follow,
    Verify,
    Decryption,
}

#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Safeguards {
    fields: BTreeSet<Field>,
    /// The kinds themselves, since a source that is being deleted cannot be stopped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    confirm_deletion: Vec<String>,
    /// The version that had them. Without one it is any, because whoever writes the spec writes this with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// A loss has been seen. No later edit, such as a forced sync, makes it an intention.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_lost: bool,
}

impl Annotation for Safeguards {
    const KEY: &str = annotation::SAFEGUARDS;
}

impl Safeguards {
    fn new(spec: Option<&BundleSpec>, confirm_deletion: &[String]) -> Self {
        let targets = spec.into_iter().flat_map(|spec| &spec.targets);
        let mut options = spec.map(|spec| &spec.options).into_iter().chain(targets.map(|target| &target.options));
        let mut partitions = spec.into_iter().flat_map(|spec| &spec.rollout_strategy).flat_map(|it| &it.partitions);
        let fields = [
            options.any(|options| !options.assertions.is_empty()).then_some(Field::Assertions),
            partitions.any(|partition| partition.gate).then_some(Field::Gate),
            (!confirm_deletion.is_empty()).then_some(Field::ConfirmDeletion),
        ];
        Self {
            fields: fields.into_iter().flatten().collect(),
            confirm_deletion: confirm_deletion.into(),
            ..Self::default()
        }
    }

    fn unless_empty(self) -> Option<Self> {
        (!self.fields.is_empty()).then_some(self)
    }
}

pub(crate) trait Safeguarded: Resource<DynamicType = ()> + Sized {
    /// Those that its spec has now.
    fn safeguards(&self) -> Safeguards;

    /// It changes when a safeguard is taken out on purpose.
    fn version_of_spec(&self) -> String {
        // Deleting an object raises its generation too.
        let generation = self.generation() - i64::from(self.is_deleting());
        format!("{}/{generation}", self.uid().unwrap_or_default())
    }

    fn remedy(&self) -> String {
        format!("apply it again, or remove its annotation {} to go on without", Safeguards::KEY)
    }
}

impl Safeguarded for GitRepo {
    fn safeguards(&self) -> Safeguards {
        let mut safeguards = Safeguards::new(None, &self.spec.confirm_deletion);
        safeguards.fields.extend(self.spec.follow.as_ref().map(|_| Field::Follow));
        safeguards.fields.extend(self.spec.verify.as_ref().map(|_| Field::Verify));
        safeguards.fields.extend(self.spec.decryption.as_ref().map(|_| Field::Decryption));
        safeguards
    }
}

impl Safeguarded for Policy {
    fn safeguards(&self) -> Safeguards {
        let verify = self.has_rules_on_signatures().then_some(Field::Verify);
        Safeguards { fields: verify.into_iter().collect(), ..Safeguards::default() }
    }
}

impl Safeguarded for HelmOp {
    fn safeguards(&self) -> Safeguards {
        Safeguards::new(Some(&self.spec.bundle), &self.spec.confirm_deletion)
    }
}

impl Safeguarded for Bundle {
    fn safeguards(&self) -> Safeguards {
        let mut safeguards = Safeguards::new(Some(&self.spec), &[]);
        let mut options = self.spec.targets.iter().map(|target| &target.options).chain([&self.spec.options]);
        safeguards.fields.extend(options.any(|options| options.decryption.is_some()).then_some(Field::Decryption));
        safeguards
    }
}

impl Safeguarded for BundleDeployment {
    fn safeguards(&self) -> Safeguards {
        let assertions = (!self.spec.options.assertions.is_empty()).then_some(Field::Assertions);
        Safeguards { fields: assertions.into_iter().collect(), ..Safeguards::default() }
    }

    fn version_of_spec(&self) -> String {
        self.spec.deployment_id.clone()
    }

    fn remedy(&self) -> String {
        "the controller writes them again once the CRDs are restored and the rollout has reached this cluster".into()
    }
}

/// The note, if it is about the spec as it now is.
fn noted(object: &impl Safeguarded) -> Option<Safeguards> {
    Safeguards::on(object).filter(|note| note.version.as_ref().is_none_or(|it| *it == object.version_of_spec()))
}

/// Fails if the object has lost one.
pub(crate) fn check<K: Safeguarded>(object: &K) -> Result<()> {
    let Some(noted) = noted(object) else { return Ok(()) };
    let lost: Vec<_> = noted.fields.difference(&object.safeguards().fields).map(ToString::to_string).collect();
    if lost.is_empty() {
        return Ok(());
    }
    let (kind, key, lost, remedy) = (K::kind(&()), Key::of(object), lost.join(" and "), object.remedy());
    let message = format!("{kind} {key} lost its {lost} while the CRDs lacked Plimsoll's fields; {remedy}");
    Err(Failure::new(Reason::FieldsLost, message))
}

/// The kinds that a source's `confirmDeletion` has, or had until it was lost.
pub(crate) fn kinds_to_confirm(source: &impl Safeguarded) -> Vec<String> {
    let present = source.safeguards().confirm_deletion;
    if present.is_empty() { noted(source).unwrap_or_default().confirm_deletion } else { present }
}

/// The annotation that an object should have. A note of a loss stays until the fields are back.
pub(crate) fn note_for(object: &impl Safeguarded) -> Option<String> {
    let note = standing_note(object)?;
    Some(if check(object).is_err() { Safeguards { version: None, is_lost: true, ..note } } else { note }.text())
}

fn standing_note(object: &impl Safeguarded) -> Option<Safeguards> {
    let present = object.safeguards();
    let stands = |noted: &Safeguards| {
        !noted.fields.is_subset(&present.fields) || (noted.fields == present.fields && !noted.is_lost)
    };
    let note = noted(object).filter(stands);
    note.unwrap_or_else(|| Safeguards { version: Some(object.version_of_spec()), ..present }).unless_empty()
}

/// For a deployment that is about to be written, with the annotations of the stored one. Another ID ends its loss.
pub(crate) fn annotate_deployment(deployment: &mut BundleDeployment) {
    set(standing_note(deployment).map(|note| note.text()), deployment);
}

/// For a Bundle that is about to be written whole, so that its generation is not yet known.
pub(crate) fn annotate_bundle(bundle: &mut Bundle) {
    set(bundle.safeguards().unless_empty().map(|note| note.text()), bundle);
}

fn set(note: Option<String>, object: &mut impl Resource) {
    match note {
        Some(note) => object.annotations_mut().insert(Safeguards::KEY.into(), note),
        None => object.meta_mut().annotations.as_mut().and_then(|all| all.remove(Safeguards::KEY)),
    };
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object<K: serde::de::DeserializeOwned>(generation: i64, note: Option<String>, spec: &Value) -> K {
        let annotations = note.map(|note| json!({Safeguards::KEY: note}));
        let metadata = json!({"name": "a", "uid": "1", "generation": generation, "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[rstest::rstest]
    #[case(json!({"assertions": [{"name": "up"}]}), "its assertions while")]
    #[case(json!({"targets": [{"assertions": [{"name": "up"}]}]}), "its assertions while")]
    #[case(json!({"confirmDeletion": ["Secret"], "rolloutStrategy": {"partitions": [{"gate": true}]}}), "confirmDeletion and gate")]
    fn a_field_that_goes_without_an_edit_is_lost(#[case] spec: Value, #[case] words: &str) {
        let note = note_for(&object::<HelmOp>(3, None, &spec));
        let [whole, pruned, edited] =
            [(3, &spec), (3, &json!({})), (4, &json!({}))].map(|(at, spec)| object::<HelmOp>(at, note.clone(), spec));
        assert_eq!((check(&whole), check(&edited)), (Ok(()), Ok(())));
        assert!(check(&pruned).unwrap_err().message().contains(words));
        assert_eq!([&whole, &edited].map(note_for), [note.clone(), None]);
        assert_eq!(kinds_to_confirm(&pruned), whole.spec.confirm_deletion);
        assert_eq!(kinds_to_confirm(&edited), [""; 0]);

        let mut deleted = edited;
        deleted.metadata.deletion_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        assert_eq!(kinds_to_confirm(&deleted), whole.spec.confirm_deletion);

        // Once it has been seen, the loss outlasts edits, and ends when the field is back.
        let forced: HelmOp = object(4, note_for(&pruned), &json!({}));
        assert_eq!((check(&forced), note_for(&forced)), (check(&pruned), note_for(&pruned)));
        let mended: HelmOp = object(5, note_for(&forced), &spec);
        let taken_out: HelmOp = object(6, note_for(&mended), &json!({}));
        assert_eq!((check(&mended), check(&taken_out)), (Ok(()), Ok(())));
    }

    #[test]
    fn the_note_of_a_bundles_writer_holds_for_any_generation() {
        let mut bundle: Bundle = object(0, None, &json!({"assertions": [{"name": "up"}]}));
        annotate_bundle(&mut bundle);
        bundle.metadata.generation = Some(7);
        assert_eq!(note_for(&bundle).as_deref(), bundle.annotation(Safeguards::KEY));
        bundle.spec.options.assertions.clear();
        assert!(check(&bundle).is_err());
        annotate_bundle(&mut bundle);
        assert_eq!(bundle.annotation(Safeguards::KEY), None);
    }

    #[rstest::rstest]
    #[case::held_back("old", true)]
    #[case::promoted("new", false)]
    fn a_deployments_loss_stands_until_it_has_another_id(#[case] id: &str, #[case] is_lost: bool) {
        let whole = json!({"deploymentID": "old", "options": {"assertions": [{"name": "up"}]}});
        let note = note_for(&object::<BundleDeployment>(1, None, &whole));
        let mut rewritten: BundleDeployment = object(2, note, &json!({"deploymentID": id}));
        annotate_deployment(&mut rewritten);
        assert_eq!((check(&rewritten).is_err(), rewritten.annotations().is_empty()), (is_lost, !is_lost));
    }
}
