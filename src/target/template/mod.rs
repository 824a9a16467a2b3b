//! Per-cluster values: `${ }` templates, `templateValues` and `global.fleet.clusterLabels.` references.

mod dump;
mod engine;
mod instrument;
mod sprig;

#[cfg(test)]
mod tests;

use kube::ResourceExt;
use serde_json::{Map, Value, json};

use self::engine::Engine;
use super::deployment::{FLEET_PREFIX, is_users};
use crate::api::{Cluster, DeploymentOptions, HelmOptions, Reason, StringMap};
use crate::bundle::literals::{LABEL_REFERENCE, OPEN};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::yaml;

const CLOSE: &str = "}";

type Fields = Map<String, Value>;

/// Fleet templates nothing for a cluster without labels. Starting to would change what such a cluster runs.
pub fn applies_to(cluster: &Cluster) -> bool {
    cluster.labels().keys().any(|key| is_visible_label(key))
}

/// Whether the result may differ from one labelled cluster to the next.
pub fn is_needed(options: &DeploymentOptions) -> bool {
    options.helm.as_ref().is_some_and(|helm| {
        let varies = |text: &str| text.starts_with(LABEL_REFERENCE) || !helm.disable_pre_process && text.contains(OPEN);
        !helm.template_values.is_empty() || helm.values.as_ref().is_some_and(|values| any_text(&values.0, &varies))
    })
}

pub fn apply(options: &mut DeploymentOptions, cluster: &Cluster) -> Result<()> {
    if !applies_to(cluster) {
        return Ok(());
    }
    // The empty blocks that this leaves behind are part of the deployment ID.
    let Some(helm) = &mut options.helm else {
        options.helm = Some(Default::default());
        return Ok(());
    };
    fill_label_references(&mut helm.values.get_or_insert_default().0, cluster.labels());
    expand(helm, || Engine::new(&context(cluster)))
}

/// Finds the faults that would fail on every cluster.
pub fn check(options: &DeploymentOptions) -> Result<()> {
    options.helm.clone().map_or(Ok(()), |mut helm| expand(&mut helm, Engine::parser))
}

fn expand(helm: &mut HelmOptions, engine: impl FnOnce() -> Engine) -> Result<()> {
    let values = &mut helm.values.get_or_insert_default().0;
    let has_templates = any_text(values, &|text| text.contains(OPEN));
    if helm.disable_pre_process || !has_templates && helm.template_values.is_empty() {
        return Ok(());
    }
    let engine = engine();
    if has_templates {
        *values = expand_values(&engine, values)?;
    }
    for (key, template) in &helm.template_values {
        let place = |failure: Failure| failure.context(format_args!("helm.templateValues.{key}"));
        let text = engine.expand(template).map_err(|error| place(error.failure))?;
        values.insert(key.clone(), read_result(&text).map_err(place)?);
    }
    Ok(())
}

/// The values are one YAML text while they are templated, so a result can change type, and an action can span keys.
fn expand_values(engine: &Engine, values: &Fields) -> Result<Fields> {
    let dump = dump::dump(values);
    let text = engine
        .expand(&dump.text)
        .map_err(|error| error.failure.context(format_args!("helm.values{}", dump.path_at(error.line))))?;
    match read_result(&text).map_err(|failure| failure.context("helm.values"))? {
        Value::Object(values) => Ok(values),
        Value::Null => Ok(Fields::new()),
        _ => Err(Failure::new(Reason::TemplateFailed, "helm.values: the templates leave no map; correct them")),
    }
}

fn read_result(text: &str) -> Result<Value> {
    yaml::first_document(text.as_bytes()).map_err(|error| {
        let message = format!("a template's result is not YAML ({}); pipe it through quote or toJson", error.message);
        Failure::new(Reason::TemplateFailed, message)
    })
}

fn is_visible_label(key: &str) -> bool {
    is_users(key) || key.starts_with(FLEET_PREFIX) || key.starts_with("management.cattle.io/")
}

fn context(cluster: &Cluster) -> Value {
    let only = |entries: &StringMap, keep: fn(&str) -> bool| -> Fields {
        entries.iter().filter(|(key, _)| keep(key)).map(|(key, value)| (key.clone(), value.as_str().into())).collect()
    };
    json!({
        "ClusterName": cluster.name_str(),
        "ClusterNamespace": cluster.namespace_str(),
        "ClusterLabels": only(cluster.labels(), is_visible_label),
        "ClusterAnnotations": only(cluster.annotations(), is_users),
        "ClusterValues": cluster.spec.template_values.clone().unwrap_or_default(),
    })
}

/// A string directly in a list is not a reference.
fn fill_label_references(values: &mut Fields, labels: &StringMap) {
    for value in values.values_mut() {
        match value {
            Value::String(text) => {
                if let Some(key) = text.strip_prefix(LABEL_REFERENCE) {
                    *text = labels.get(key).filter(|_| is_visible_label(key)).cloned().unwrap_or_default();
                }
            }
            Value::Object(fields) => fill_label_references(fields, labels),
            Value::Array(items) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| fill_label_references(item, labels));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// Whether any key or string passes `test`.
fn any_text(fields: &Fields, test: &dyn Fn(&str) -> bool) -> bool {
    fn within(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
        match value {
            Value::String(text) => test(text),
            Value::Array(items) => items.iter().any(|item| within(item, test)),
            Value::Object(fields) => any_text(fields, test),
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        }
    }
    fields.iter().any(|(key, value)| test(key) || within(value, test))
}
