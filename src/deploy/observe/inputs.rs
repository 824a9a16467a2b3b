//! Fetches what a deployment is rendered from: its files and values upstream, and `valuesFrom` on the cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::digests::Presence;
use super::observer::{Observer, ValuesFrom};
use crate::api::keys::label;
use crate::api::{BundleDeploymentSpec, BundleResource, Content, DeploymentOptions, KeyRef, Reason, Values};
use crate::bundle::{self, Files, content, values};
use crate::deploy::client::api::Api;
use crate::deploy::model::kind::{CONFIG_MAPS, Kind, SECRETS};
use crate::deploy::model::manifest::from_base64;
use crate::deploy::model::object::{Fields, ObjectId};
use crate::error_handling::{Failure, Result};
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta, call, found, segment};
use crate::sops::Keys;
use crate::source::chart::Access;
use crate::source::oci::Storage;
use crate::target::options_secret;
use crate::{blocking, go_json, names, render, yaml};

const DEFAULT_VALUES_KEY: &str = "values.yaml";

/// One entry of `valuesFrom`.
pub struct Source<'a> {
    pub kind: &'static Kind,
    pub id: ObjectId,
    key: &'a str,
    /// It is among `downstreamResources`, so its original is read.
    pub is_copied: bool,
}

pub fn values_sources(options: &DeploymentOptions) -> Vec<Source<'_>> {
    let release_namespace = render::release_namespace(options);
    let source = |kind: &'static Kind, reference: &'_ KeyRef| {
        let mut copies = options.downstream_resources.iter();
        let is_copied = copies.any(|copy| copy.name == reference.name && copy.kind.eq_ignore_ascii_case(&kind.name));
        let namespace =
            if is_copied || reference.namespace.is_empty() { release_namespace } else { &reference.namespace };
        (kind, kind.id(namespace, &reference.name), is_copied)
    };
    let entries = options.helm.iter().flat_map(|helm| &helm.values_from);
    let references =
        entries.flat_map(|entry| [(&*CONFIG_MAPS, &entry.config_map_key_ref), (&*SECRETS, &entry.secret_key_ref)]);
    let sources = references.filter_map(|(kind, reference)| {
        let reference = reference.as_ref()?;
        let (kind, id, is_copied) = source(kind, reference);
        Some(Source {
            kind,
            id,
            is_copied,
            key: if reference.key.is_empty() { DEFAULT_VALUES_KEY } else { &reference.key },
        })
    });
    sources.collect()
}

impl Source<'_> {
    pub async fn read(&self, api: &Api) -> Result<Map<String, Value>> {
        self.values_in(api.get(self.kind, &self.id).await?)
    }

    pub fn values_in(&self, object: Option<Value>) -> Result<Map<String, Value>> {
        let Self { id, key, .. } = self;
        let (missing, invalid) = match id.is_secret() {
            true => (Reason::SecretNotFound, Reason::SecretInvalid),
            false => (Reason::ConfigMapNotFound, Reason::SpecInvalid),
        };
        let failure = |reason, problem: &str| {
            Failure::new(reason, format!("{id}, which valuesFrom names, {problem}")).on_object(id)
        };
        let object = object.ok_or_else(|| failure(missing, "does not exist on the cluster; create it"))?;
        let text = object.at("data").get(key).and_then(Value::as_str);
        let text = text.ok_or_else(|| failure(invalid, &format!("has no key {key}; add it")))?;
        let bytes = if id.is_secret() { from_base64(text) } else { Some(text.into()) };
        let bytes = bytes.ok_or_else(|| failure(invalid, &format!("has no base64 in {key}; correct it")))?;
        match yaml::first_document(&bytes).map_err(|error| failure(invalid, &format!("has in {key}, at {error}")))? {
            Value::Object(values) => Ok(values),
            Value::Null => Ok(Map::new()),
            _ => Err(failure(invalid, &format!("has no map of values in {key}; correct it"))),
        }
    }
}

/// The options with `more` merged over their values.
pub fn with_values(mut options: DeploymentOptions, more: &Map<String, Value>) -> DeploymentOptions {
    if !more.is_empty() {
        let Values(values) = options.helm.get_or_insert_default().values.get_or_insert_default();
        values::merge(values, more.clone());
    }
    options
}

/// A hash of all that rendering depends on.
pub async fn input_hash(observer: &Observer<'_>) -> Result<String> {
    let (spec, from) = (&observer.deployment.spec, values_from(observer).await?);
    let all = (&spec.deployment_id, spec.downstream_resources_generation, &from.hash);
    Ok(go_json::sha256_hex(go_json::to_vec(&all)))
}

pub async fn values_from(observer: &Observer<'_>) -> Result<ValuesFrom> {
    let sources = values_sources(&observer.deployment.spec.options);
    if sources.is_empty() {
        return Ok(ValuesFrom::default());
    }
    let mut watched = Vec::new();
    for Source { kind, id, .. } in sources.iter().filter(|source| !source.is_copied) {
        watched.push(
            observer
                .view::<Presence>(kind, &id.namespace)
                .await?
                .last_known(&Key::new(&id.namespace, &id.name))
                .map(|it| it.0),
        );
    }
    let spec = &observer.deployment.spec;
    let versions =
        fingerprint((watched, &spec.deployment_id, spec.downstream_resources_generation, &observer.service_account));
    if let Some(known) = observer.kept().values_from.clone().filter(|known| known.versions == versions) {
        return Ok(known);
    }
    let mut merged = Map::new();
    for source in &sources {
        let more = match source.is_copied {
            true => source.values_in(original_of(observer, &source.id).await?)?,
            false => source.read(&observer.api).await?,
        };
        values::merge(&mut merged, more);
    }
    let read = ValuesFrom { versions, hash: go_json::sha256_hex(go_json::to_vec(&merged)), values: Arc::new(merged) };
    observer.kept().values_from = Some(read.clone());
    Ok(read)
}

/// The Secret or ConfigMap upstream that `copy` is to be made from.
pub async fn original_of(observer: &Observer<'_>, copy: &ObjectId) -> Result<Option<Value>> {
    Ok(match copy.is_secret() {
        true => upstream::<Secret>(observer, &copy.name).await?.map(|secret| serde_json::json!(secret)),
        false => upstream::<ConfigMap>(observer, &copy.name).await?.map(|config| serde_json::json!(config)),
    })
}

/// The controller writes the values Secret and mends it, so a mismatch only means that it is not done yet.
pub async fn options_with_values(observer: &Observer<'_>, from: &ValuesFrom) -> Result<DeploymentOptions> {
    let mut spec: BundleDeploymentSpec = observer.deployment.spec.clone();
    if !spec.values_hash.is_empty() {
        let name = &observer.owner.bundle;
        let late = || {
            Failure::waiting(
                Reason::SecretNotFound,
                format!("waiting for the controller to write the values Secret {name}"),
            )
        };
        let secret = upstream::<Secret>(observer, name).await?.ok_or_else(late)?;
        options_secret::restore(&mut spec, &secret.data.unwrap_or_default()).map_err(|stale| {
            Failure::waiting(stale.reason, format!("waiting for the controller to mend the values Secret: {stale}"))
        })?;
    }
    Ok(with_values(spec.options, &from.values))
}

pub async fn keys(observer: &Observer<'_>) -> Result<Keys> {
    let deployment = &observer.deployment;
    let Some(name) = deployment.spec.options.key_secret() else { return Ok(Keys::default()) };
    let original = Key::new(deployment.label(label::BUNDLE_NAMESPACE).unwrap_or_default(), name);
    let late = || {
        let message = format!("waiting for the controller to hand over the keys in Secret {original}");
        Failure::waiting(Reason::SecretNotFound, message)
    };
    let copy = upstream::<Secret>(observer, &names::key_copy(deployment.name_str())).await?.ok_or_else(late)?;
    // The copy is written first, and a record must note the version that it was rendered with.
    let keys = Keys::in_secret(&copy, &format!("Secret {original}"));
    if keys.version() == deployment.spec.keys_version { Ok(keys) } else { Err(late()) }
}

pub fn content_id<'a>(observer: &'a Observer) -> &'a str {
    observer.deployment.spec.deployment_id.split(':').next().unwrap_or_default()
}

pub async fn files(observer: &Observer<'_>) -> Result<Files> {
    let (spec, id) = (&observer.deployment.spec, content_id(observer));
    if let Some(options) = &spec.helm_chart_options {
        let secret = if options.secret_name.is_empty() {
            None
        } else {
            Some(access_secret(observer, &options.secret_name).await?)
        };
        let access = Access::for_helm_op(secret.as_ref(), options)?;
        let (helm, downloads) =
            (spec.options.helm.clone().unwrap_or_default(), observer.sources.upstream.charts.downloads());
        return blocking::run(move || bundle::chart_files(&helm, &downloads, &access)).await;
    }
    let resources = match spec.oci_contents {
        true => content::parse(&Storage::from_secret(&access_secret(observer, id).await?)?.pull(id).await?)?,
        false => stored_content(observer, id).await?,
    };
    render::files(&resources)
}

async fn stored_content(observer: &Observer<'_>, id: &str) -> Result<Vec<BundleResource>> {
    let api = kube::Api::<Content>::all(observer.sources.upstream.deployments.client().clone());
    let stored = found(call(format!("read Content {id}"), api.get(&segment(id))).await)?;
    let late = || Failure::waiting(Reason::TimedOut, format!("waiting for the controller to store Content {id}"));
    let stored = stored.ok_or_else(late)?;
    let explained = |failure: Failure| {
        let message = format!("{failure}; delete Content {id}, and it is stored again");
        Failure::new(failure.reason, message).on_object(format_args!("Content {}", stored.name_str()))
    };
    if !stored.sha256sum.is_empty() && content::id_of(&stored.sha256sum) != id {
        return Err(explained(Failure::new(Reason::ContentCorrupt, "the content's digest does not match its name")));
    }
    content::decode(&stored.content.0, &stored.sha256sum).map_err(explained)
}

async fn access_secret(observer: &Observer<'_>, name: &str) -> Result<Secret> {
    let missing =
        || Failure::waiting(Reason::SecretNotFound, format!("waiting for the controller to copy the Secret {name}"));
    upstream(observer, name).await?.ok_or_else(missing)
}

async fn upstream<K>(observer: &Observer<'_>, name: &str) -> Result<Option<K>>
where
    K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug,
{
    let upstream = &observer.sources.upstream;
    let api = kube::Api::<K>::namespaced(upstream.deployments.client().clone(), &upstream.namespace);
    let action = format!("read {} {}", K::kind(&()), upstream.key(name));
    Ok(found(call(action, api.get(&segment(name))).await)?)
}
