//! Stores a Bundle with its values Secret and its artifact, for GitRepos, HelmOps and `plimsoll apply` alike.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;

use super::secrets::{self, Data, Payload};
use crate::api::keys::{finalizer, label, secret_type};
use crate::api::{Bundle, Reason, StringMap};
use crate::bundle::content::{self, Manifest};
use crate::bundle::overrides::Overrides;
use crate::bundle::sync::removal;
use crate::bundle::values;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Cache, Key, Locks, Lookup, Meta};
use crate::source::oci::{self, Storage};
use crate::target::safeguards;

/// What is stored beside a Bundle instead of in it.
pub struct Attachments {
    values: Data,
    artifact: Option<(Manifest, Arc<Secret>)>,
}

impl Attachments {
    /// Takes them out of `bundle`. With `storage`, the Secret of a registry, its files go there.
    pub fn detach(bundle: &mut Bundle, storage: Option<&Arc<Secret>>) -> Result<Self> {
        let values = values::extract(&mut bundle.spec)?;
        let artifact = storage.map(|secret| {
            let manifest = Manifest::of(&std::mem::take(&mut bundle.spec.resources));
            bundle.spec.contents_id = manifest.id();
            (manifest, secret.clone())
        });
        content::check_size(bundle)?;
        Ok(Self { values, artifact })
    }
}

pub struct BundleWriter {
    bundles: Cache<Bundle>,
    secrets: Lookup<Secret>,
    writing: Mutex<HashSet<Key>>,
    /// By content ID. Held from storing content until something refers to it, and while collecting it.
    pub content_locks: Locks,
}

impl BundleWriter {
    pub fn new(bundles: Cache<Bundle>, secrets: Lookup<Secret>) -> Self {
        Self { bundles, secrets, writing: Mutex::default(), content_locks: Locks::default() }
    }

    /// The Secret of the registry that stores files, if there is one. `named` may have no name.
    pub async fn storage(&self, named: &Key) -> Result<Option<Arc<Secret>>> {
        if !oci::is_enabled() {
            return Ok(None);
        }
        let default = Some(oci::DEFAULT_SECRET);
        let secret = secrets::named_or_default(&self.secrets, named, "spec.ociRegistrySecret", default).await?;
        secret.as_deref().map(Storage::from_secret).transpose()?;
        Ok(secret)
    }

    /// Whether the Bundle's values Secret is still to follow it.
    pub fn is_writing(&self, bundle: &Key) -> bool {
        self.writing.lock().contains(bundle)
    }

    /// Whether the Secrets that a stored Bundle depends on are as it was written with.
    pub async fn is_whole(&self, stored: &Bundle) -> Result<bool> {
        let (key, spec) = (Key::of(stored), &stored.spec);
        if !spec.contents_id.is_empty() && self.secrets.get(&key.sibling(&spec.contents_id)).await?.is_none() {
            return Ok(false);
        }
        Ok(spec.values_hash.is_empty()
            || values::hash(&secrets::data_of(self.secrets.get(&key).await?.as_deref())) == spec.values_hash)
    }

    /// Writes only what differs, and keeps what a person has added with `plimsoll pause` or `sync`.
    pub async fn write(&self, mut bundle: Bundle, attachments: Attachments) -> Result<Arc<Bundle>> {
        safeguards::annotate_bundle(&mut bundle);
        let key = Key::of(&bundle);
        let mut stored = self.bundles.get(&key);
        stored.as_deref().map(Overrides::of).unwrap_or_default().add_to(&mut bundle);
        let is_back =
            |old: &mut Arc<Bundle>| old.is_deleting() && removal(old).is_some() && origin(old) == origin(&bundle);
        if let Some(held) = stored.take_if(is_back) {
            // Its deployments are only marked, and the new Bundle takes them back with nothing lost.
            self.bundles.remove_finalizer(&held, finalizer::BUNDLE).await?;
        }
        if let Some(stored) = &stored {
            check_may_replace(stored, &bundle)?;
        }
        let mut _in_use = None;
        if let Some((manifest, secret)) = &attachments.artifact {
            _in_use = Some(self.content_locks.lock(&manifest.id()).await);
            self.push(&bundle, manifest, secret).await?;
        }
        self.writing.lock().insert(key.clone());
        let written = self.write_with_values(bundle, stored, attachments.values).await;
        self.writing.lock().remove(&key);
        written
    }

    /// The Secret comes before the manifest: it is how the artifact is found again to be deleted.
    async fn push(&self, bundle: &Bundle, manifest: &Manifest, storage: &Secret) -> Result<()> {
        let (id, registry) = (manifest.id(), Storage::from_secret(storage)?);
        let artifact = registry.upload(&id, manifest.bytes().to_vec().into()).await?;
        let mut labels = StringMap::from([(label::INTERNAL_SECRET.into(), "true".into())]);
        labels.extend(bundle.label(label::SHARD).map(|shard| (label::SHARD.into(), shard.into())));
        let metadata = secrets::metadata(&Key::of(bundle).sibling(&id), labels, None);
        let copy = secrets::secret(metadata, secret_type::OCI_STORAGE, secrets::data_of(Some(storage)));
        secrets::ensure(&self.secrets, copy, |stored| stored.label(label::INTERNAL_SECRET).is_some()).await?;
        registry.publish(&id, artifact).await
    }

    async fn write_with_values(
        &self,
        mut bundle: Bundle,
        stored: Option<Arc<Bundle>>,
        values: Data,
    ) -> Result<Arc<Bundle>> {
        let key = Key::of(&bundle);
        let written = match stored {
            None => {
                bundle.finalizers_mut().push(finalizer::BUNDLE.into());
                self.bundles.create(bundle).await?
            }
            Some(stored) if contents(&stored) == contents(&bundle) => stored,
            Some(stored) => self.replace(&stored, bundle).await?,
        };
        if values.is_empty() {
            secrets::remove_typed(&self.secrets, &key, secret_type::BUNDLE_VALUES).await?;
        } else {
            let metadata = secrets::metadata(&key, StringMap::new(), written.controller_owner_ref(&()));
            let secret = secrets::secret(metadata, secret_type::BUNDLE_VALUES, values);
            secrets::ensure(&self.secrets, secret, |stored| stored.secret_type() == Some(secret_type::BUNDLE_VALUES))
                .await?;
        }
        Ok(written)
    }

    /// A status that was written in between is no reason to make a push wait for the next pass.
    async fn replace(&self, stored: &Bundle, bundle: Bundle) -> Result<Arc<Bundle>> {
        let over = |stored: &Bundle| {
            let ObjectMeta { labels, annotations, .. } = bundle.metadata.clone();
            let metadata = ObjectMeta { labels, annotations, ..stored.metadata.clone() };
            Bundle { metadata, spec: bundle.spec.clone(), ..Bundle::default() }
        };
        match self.bundles.replace(over(stored)).await {
            Err(error) if error.reason() == Reason::Conflict => {
                let live = self.bundles.get_live(&Key::of(stored)).await?;
                let live = live.filter(|live| !crate::k8s::input_differs(Some(stored), Some(live))).ok_or(error)?;
                Ok(self.bundles.replace(over(&live)).await?)
            }
            written => Ok(written?),
        }
    }
}

fn contents(bundle: &Bundle) -> impl PartialEq {
    (&bundle.spec, bundle.labels(), bundle.annotations())
}

fn check_may_replace(stored: &Bundle, wanted: &Bundle) -> Result<()> {
    let name = stored.name_str();
    if stored.is_deleting() {
        let message = format!("waiting for the deletion of Bundle {name} to end; see `plimsoll why bundle/{name}`");
        return Err(Failure::waiting(Reason::TimedOut, message));
    }
    let owner = origin(stored);
    if owner == origin(wanted) {
        return Ok(());
    }
    Err(Failure::new(Reason::BundleNameConflict, format!("Bundle {name} exists and {owner}; rename one of the two")))
}

fn origin(bundle: &Bundle) -> String {
    match (bundle.label(label::REPO_NAME), bundle.label(label::HELM_OP_NAME)) {
        (Some(repo), _) => format!("belongs to GitRepo {repo}"),
        (None, Some(helm_op)) => format!("belongs to HelmOp {helm_op}"),
        (None, None) => "was made by hand".into(),
    }
}
