//! Reads the Secrets and ConfigMaps that users name, and keeps the ones that we write.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::{NamespaceResourceScope, ObjectMeta};

use crate::api::{Reason, StringMap};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Cached, Key, Lookup, Meta, call, found};
use crate::sops::Keys;

pub type Data = BTreeMap<String, ByteString>;

/// A Secret or a ConfigMap.
pub trait Payload: Cached<Scope = NamespaceResourceScope> + PartialEq {
    const NOT_FOUND: Reason;

    /// What can change only by deleting the object.
    fn secret_type(&self) -> Option<&str>;
}

impl Payload for Secret {
    const NOT_FOUND: Reason = Reason::SecretNotFound;

    fn secret_type(&self) -> Option<&str> {
        self.type_.as_deref()
    }
}

impl Payload for ConfigMap {
    const NOT_FOUND: Reason = Reason::ConfigMapNotFound;

    fn secret_type(&self) -> Option<&str> {
        None
    }
}

/// `field` is where the user named it.
pub async fn required<K: Payload>(lookup: &Lookup<K>, key: &Key, field: &str) -> Result<Arc<K>> {
    lookup.get(key).await?.ok_or_else(|| {
        let kind = K::kind(&());
        Failure::new(K::NOT_FOUND, format!("{kind} {key} does not exist; create it, or correct {field}"))
            .on_object(format_args!("{kind} {key}"))
    })
}

/// The Secret that `field` names, or else the one with the default name if there is one.
pub async fn named_or_default(
    lookup: &Lookup<Secret>,
    named: &Key,
    field: &str,
    default: Option<&str>,
) -> Result<Option<Arc<Secret>>> {
    match default {
        _ if !named.name.is_empty() => required(lookup, named, field).await.map(Some),
        Some(default) => Ok(lookup.get_if_present(&named.sibling(default)).await?),
        None => Ok(None),
    }
}

/// The Secret that `spec.decryption` names. That it is missing or wrong is a failure only for files that need it.
pub(crate) async fn age_keys(lookup: &Lookup<Secret>, key: &Key) -> Result<(Option<Arc<Secret>>, Keys)> {
    match required(lookup, key, "spec.decryption.secretName").await {
        Ok(secret) => Ok((Some(secret.clone()), Keys::in_secret(&secret, &format!("Secret {key}")))),
        Err(failure) if failure.reason == Reason::SecretNotFound => Ok((None, Keys::unreadable(failure))),
        Err(failure) => Err(failure),
    }
}

pub fn data_of(secret: Option<&Secret>) -> Data {
    secret.and_then(|secret| secret.data.clone()).unwrap_or_default()
}

pub fn metadata(key: &Key, labels: StringMap, owner: Option<OwnerReference>) -> ObjectMeta {
    ObjectMeta {
        name: Some(key.name.to_string()),
        namespace: Some(key.namespace.to_string()),
        labels: (!labels.is_empty()).then_some(labels),
        owner_references: owner.map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

pub fn secret(metadata: ObjectMeta, secret_type: &str, data: Data) -> Secret {
    Secret {
        metadata,
        type_: Some(secret_type.to_owned()),
        data: (!data.is_empty()).then_some(data),
        ..Secret::default()
    }
}

/// Makes the stored object equal `wanted`, with no write if it does already. One that `is_ours` disowns is left alone.
/// Other owners are kept, unless `wanted` has a controller.
pub async fn ensure<K: Payload>(lookup: &Lookup<K>, mut wanted: K, is_ours: impl Fn(&K) -> bool) -> Result<()> {
    let (key, kind) = (Key::of(&wanted), K::kind(&()));
    let (api, params) = (lookup.api(&key.namespace), PostParams::default());
    let stored = match lookup.get_if_present(&key).await? {
        Some(stored) => stored,
        None => match call(format!("create {kind} {key}"), api.create(&params, &wanted)).await {
            Err(error) if error.is_already_exists() => lookup.get_live(&key).await?.ok_or(error)?,
            created => return Ok(created.map(|created| drop(lookup.remember(created)))?),
        },
    };
    if !is_ours(&stored) {
        let message = format!("{kind} {key} exists and belongs to something else; rename one of them");
        return Err(Failure::new(Reason::OwnershipConflict, message).on_object(format_args!("{kind} {key}")));
    }
    if stored.secret_type() != wanted.secret_type() {
        if !stored.is_deleting() {
            remove(lookup, &key, stored.uid()).await?;
        }
        let message = format!("waiting for {kind} {key} to go, as its type changes; look for finalizers if it stays");
        return Err(Failure::waiting(Reason::TimedOut, message).on_object(format_args!("{kind} {key}")));
    }
    *wanted.meta_mut() = merged_metadata(stored.meta(), wanted.meta());
    if wanted != *stored {
        lookup.remember(call(format!("update {kind} {key}"), api.replace(&key.name, &params, &wanted)).await?);
    }
    Ok(())
}

fn merged_metadata(stored: &ObjectMeta, wanted: &ObjectMeta) -> ObjectMeta {
    let mut merged = ObjectMeta { labels: wanted.labels.clone(), ..stored.clone() };
    for owner in wanted.owner_references.iter().flatten() {
        let owners = merged.owner_references.get_or_insert_default();
        if owner.controller == Some(true) {
            *owners = vec![owner.clone()];
        } else if owners.iter().all(|known| known.uid != owner.uid) {
            owners.push(owner.clone());
        }
    }
    merged
}

/// Deletes a Secret if it is there and of this type.
pub async fn remove_typed(lookup: &Lookup<Secret>, key: &Key, secret_type: &str) -> Result<()> {
    match lookup.get_if_present(key).await? {
        Some(secret) if secret.secret_type() == Some(secret_type) && !secret.is_deleting() => {
            remove(lookup, key, secret.uid()).await
        }
        Some(_) | None => Ok(()),
    }
}

async fn remove<K: Payload>(lookup: &Lookup<K>, key: &Key, uid: Option<String>) -> Result<()> {
    let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
    found(call(format!("delete {} {key}", K::kind(&())), lookup.api(&key.namespace).delete(&key.name, &params)).await)?;
    Ok(())
}
