//! Evaluates a bundle's assertions against live objects, again whenever one changes.

use super::cluster::{Kind, Presence};
use super::expression::{self, ExpressionError};
use super::object::ObjectId;
use super::revision::Revision;
use super::steps::Finding;
use crate::api::{Assertion, Reason};
use crate::blocking;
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

impl Revision<'_> {
    pub async fn check_assertions(&self) -> Finding {
        let mut finding = Finding::default();
        for assertion in &self.pass.options().assertions {
            let failures = self.check_assertion(assertion).await.unwrap_or_else(|failure| vec![failure]);
            finding.failures.extend(
                failures.into_iter().map(|failure| {
                    if assertion.fail_ok && !failure.is_outage() { failure.tolerated() } else { failure }
                }),
            );
        }
        finding
    }

    async fn check_assertion(&self, assertion: &Assertion) -> Result<Vec<Failure>> {
        let pass = self.pass;
        let Assertion { api_version, kind, namespace, object_name, .. } = assertion;
        if [&assertion.name, api_version, kind, &assertion.expression].iter().any(|field| field.is_empty()) {
            check(assertion)?;
        }
        let Some(kind) = pass.deployer.discovery.kind(api_version, kind).await? else {
            return Err(pass
                .kind_not_found(api_version, kind)
                .await
                .context(format_args!("assertion {:?}", assertion.name)));
        };
        let named = kind.id(if namespace.is_empty() { pass.namespace() } else { namespace }, object_name);
        let is_meant = |id: &&ObjectId| {
            id.group_kind() == named.group_kind() && (namespace.is_empty() || id.namespace == named.namespace)
        };
        let subjects: Vec<&ObjectId> = match object_name.as_str() {
            "" => self.release.items.objects.iter().map(|item| &item.id).filter(is_meant).collect(),
            _ => vec![&named],
        };
        if subjects.is_empty() {
            return Ok(vec![failed(assertion, &format!("the bundle has no {}", kind.name))]);
        }
        let mut failures = Vec::new();
        for id in subjects {
            failures.extend(self.judge(assertion, &kind, id).await?.map(|failure| failure.on_object(id)));
        }
        Ok(failures)
    }

    async fn judge(&self, assertion: &Assertion, kind: &Kind, id: &ObjectId) -> Result<Option<Failure>> {
        let pass = self.pass;
        let watched = pass.view::<Presence>(kind, &id.namespace).await?.last_known(&Key::new(&id.namespace, &id.name));
        let (question, version) =
            (fingerprint((&assertion.name, &assertion.expression, id)), watched.map_or(0, |it| it.0));
        if let Some((_, verdict)) = pass.state().verdicts.get(&question).filter(|(judged, _)| *judged == version) {
            return Ok(verdict.clone());
        }
        let source = assertion.expression.clone();
        let verdict = match pass.api.get(kind, id).await? {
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
        pass.state().verdicts.insert(question, (version, verdict.clone()));
        Ok(verdict)
    }
}

fn failed(assertion: &Assertion, detail: &str) -> Failure {
    let message = match assertion.message.as_str() {
        "" => format!("assertion {:?} failed: {detail}", assertion.name),
        own => format!("assertion {:?} failed: {own} ({detail})", assertion.name),
    };
    Failure::new(Reason::AssertionFailed, message)
}
