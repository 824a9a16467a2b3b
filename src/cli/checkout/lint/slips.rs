//! The misspelt kinds and fields that any API server would refuse. No I/O.

use super::kinds;
use crate::api::keys::annotation;
use crate::api::{DeploymentOptions, Reason};
use crate::deploy::model::object::ObjectId;
use crate::error_handling::Failure;
use crate::render::Object;

pub(crate) fn misspelt_kind(object: &Object) -> Option<Failure> {
    let (meant, version, kind) = (kinds::kind_meant(&object.value)?, object.text("/apiVersion"), object.text("/kind"));
    let failure = Failure::new(Reason::ManifestInvalid, format!("{version} has no kind {kind}; did you mean {meant}?"));
    Some(failure.in_file(&object.source, None))
}

pub(crate) fn misspelt_fields(object: &Object) -> impl Iterator<Item = Failure> {
    kinds::misspellings(&object.value).into_iter().map(|kinds::Misspelling { path, nearest }| {
        let id = ObjectId::of(&object.value, "");
        let failure = Failure::new(Reason::ApplyRejected, format!("{id} has no field {path}; did you mean {nearest}?"));
        failure.on_object(id).in_file(&object.source, None)
    })
}

/// Such an object is deployed without a field that the server does not know, as under Fleet.
pub(crate) fn is_tolerated(object: &Object, options: &DeploymentOptions) -> bool {
    options.helm.as_ref().is_some_and(|helm| helm.take_ownership)
        || object.value["metadata"]["annotations"][annotation::FAIL_OK] == "true"
}
