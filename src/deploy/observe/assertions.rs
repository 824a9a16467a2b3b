//! Evaluates a bundle's assertions against live objects, again whenever one changes.

use super::digests::Presence;
use super::observer::Observer;
use crate::api::{Assertion, Reason};
use crate::blocking;
use crate::deploy::expression::{self, ExpressionError};
use crate::deploy::model::item::Item;
use crate::deploy::model::kind::Kind;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::steps::StepResult;
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;
use crate::k8s::Key;

/// What can be known to be wrong with an assertion before there is a cluster. Blocks.
pub fn check(assertion: &Assertion) -> Result<()> {
    let required = [
        ("name", &assertion.name),
        ("apiVersion", &assertion.api_version),
        ("kind", &assertion.kind),
        ("expression", &assertion.expression),
    ];
    let problem = match required.iter().find(|(_, value)| value.is_empty()) {
        Some((field, _)) => format!("it has no {field}; add one"),
        None => match expression::check(&assertion.expression) {
            Ok(()) => return Ok(()),
            Err(error) => format!("{error}; correct the expression"),
        },
    };
    Err(Failure::new(Reason::SpecInvalid, format!("assertion {:?}: {problem}", assertion.name)))
}

pub async fn check_all(observer: &Observer<'_>, objects: &[Item]) -> StepResult {
    let mut result = StepResult::default();
    for assertion in &observer.deployment.spec.options.assertions {
        let failures = check_one(observer, objects, assertion).await.unwrap_or_else(|failure| vec![failure]);
        result.failures.extend(
            failures
                .into_iter()
                .map(|failure| if assertion.fail_ok && !failure.is_outage() { failure.tolerated() } else { failure }),
        );
    }
    result
}

async fn check_one(observer: &Observer<'_>, objects: &[Item], assertion: &Assertion) -> Result<Vec<Failure>> {
    let Assertion { api_version, kind, namespace, object_name, .. } = assertion;
    if [&assertion.name, api_version, kind, &assertion.expression].iter().any(|field| field.is_empty()) {
        check(assertion)?;
    }
    let Some(kind) = observer.sources.discovery.kind(api_version, kind).await? else {
        return Err(observer
            .kind_not_found(api_version, kind)
            .await
            .context(format_args!("assertion {:?}", assertion.name)));
    };
    let named = kind.id(if namespace.is_empty() { &observer.owner.release.namespace } else { namespace }, object_name);
    let is_meant = |id: &&ObjectId| {
        id.group_kind() == named.group_kind() && (namespace.is_empty() || id.namespace == named.namespace)
    };
    let subjects: Vec<&ObjectId> = match object_name.as_str() {
        "" => objects.iter().map(|item| &item.id).filter(is_meant).collect(),
        _ => vec![&named],
    };
    if subjects.is_empty() {
        return Ok(vec![failed(assertion, &format!("the bundle has no {}", kind.name))]);
    }
    let mut failures = Vec::new();
    for id in subjects {
        failures.extend(judge(observer, assertion, &kind, id).await?.map(|failure| failure.on_object(id)));
    }
    Ok(failures)
}

async fn judge(observer: &Observer<'_>, assertion: &Assertion, kind: &Kind, id: &ObjectId) -> Result<Option<Failure>> {
    let watched = observer.view::<Presence>(kind, &id.namespace).await?.last_known(&Key::new(&id.namespace, &id.name));
    let (question, version) = (
        fingerprint((&assertion.name, &assertion.expression, id, &observer.service_account)),
        watched.map_or(0, |it| it.0),
    );
    if let Some((_, verdict)) = observer.kept().verdicts.get(&question).filter(|(judged, _)| *judged == version) {
        return Ok(verdict.clone());
    }
    let source = assertion.expression.clone();
    let verdict = match observer.api.get(kind, id).await? {
        None => Some(failed(assertion, &format!("{id} does not exist"))),
        Some(live) => match blocking::run(move || expression::holds(&source, "self", &live)).await {
            Ok(true) => None,
            Ok(false) => Some(failed(assertion, &format!("{} is false for {id}", assertion.expression))),
            Err(ExpressionError::NoValue(cause)) => {
                Some(failed(assertion, &format!("it has no value for {id}: {cause}")))
            }
            Err(ExpressionError::Invalid(cause)) => Some(Failure::new(
                Reason::SpecInvalid,
                format!("assertion {:?}: {cause}; correct the expression", assertion.name),
            )),
        },
    };
    observer.kept().verdicts.insert(question, (version, verdict.clone()));
    Ok(verdict)
}

fn failed(assertion: &Assertion, detail: &str) -> Failure {
    let message = match assertion.message.as_str() {
        "" => format!("assertion {:?} failed: {detail}", assertion.name),
        own => format!("assertion {:?} failed: {own} ({detail})", assertion.name),
    };
    Failure::new(Reason::AssertionFailed, message)
}
