//! Which deployments have encrypted files, whether their clusters can decrypt those, and the keys for the ones that do.

use std::sync::Arc;

use kube::Resource;

use crate::api::keys::annotation;
use crate::api::keys::secret_type::AGE_KEYS;
use crate::api::{Bundle, BundleDeployment, Cluster, Reason, StringMap};
use crate::bundle::{Files, content};
use crate::controllers::context::Context;
use crate::controllers::secrets::{self, Data, Payload};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta};
use crate::render::Opened;
use crate::sops::{Keys, may_be_encrypted};
use crate::status::{Agent, Reach, can_decrypt, has_stock_agent, reach};
use crate::target::Desired;
use crate::{names, render};

/// What a deployment's files ask of its deployer.
#[derive(Clone, Default)]
pub enum Need {
    #[default]
    Nothing,
    /// To decrypt this file.
    Decrypt(String),
    /// To refuse this ciphertext, since there is no key.
    Refuse(Failure),
}

pub type Settled = (Arc<Desired>, Need);

/// The needs of one Bundle's deployments.
pub struct Needs<'a> {
    bundle: &'a Bundle,
    /// `None` if none is encrypted, or if that is for the deployers to find.
    files: Option<Files>,
    /// Most clusters share their options.
    known: Vec<(Arc<Desired>, Settled)>,
}

impl<'a> Needs<'a> {
    /// Without keys, the files are looked at only for the sake of agents that would deploy ciphertext.
    pub fn of(bundle: &'a Bundle, all_can_decrypt: bool) -> Self {
        let (resources, has_keys) = (&bundle.spec.resources, bundle.spec.options.key_secret().is_some());
        let is_encrypted = |resource| content::resource_bytes(resource).is_ok_and(|bytes| may_be_encrypted(&bytes));
        let matter = (has_keys || !all_can_decrypt) && resources.iter().any(is_encrypted);
        Self { bundle, files: matter.then(|| render::files(resources).ok()).flatten(), known: Vec::new() }
    }

    /// Also takes the name of the keys out of options that use no encrypted file, so that their cluster gets none.
    pub fn settle(&mut self, desired: Arc<Desired>) -> Settled {
        let has_keys = desired.options.key_secret().is_some();
        let folder = self.bundle.annotation(annotation::PATH).unwrap_or(".");
        let Some(files) = &self.files else {
            return (desired, if has_keys { Need::Decrypt(folder.into()) } else { Need::Nothing });
        };
        if let Some(known) = self.known.iter().find(|(known, _)| Arc::ptr_eq(known, &desired)) {
            return known.1.clone();
        }
        let (path, none, mut settled) = (if folder == "." { "" } else { folder }, Keys::default(), desired.clone());
        let used = if has_keys { render::encrypted_files_in_use(files, &desired.options, path) } else { Vec::new() };
        let need = match used.iter().min_by_key(|it| !it.is_sure(&none)) {
            Some(first) => Need::Decrypt(first.file.path().into()),
            None => Opened::new(files, &desired.options, path, &none).err().map(Need::Refuse).unwrap_or_default(),
        };
        if has_keys && used.is_empty() {
            Arc::make_mut(&mut settled).options.decryption.iter_mut().for_each(|it| it.secret_name.clear());
        }
        self.known.push((desired, (settled.clone(), need.clone())));
        (settled, need)
    }
}

impl Need {
    pub fn check(&self, cluster: &Cluster) -> Result<()> {
        let key = Key::of(cluster);
        match self {
            Self::Nothing => Ok(()),
            Self::Refuse(_) | Self::Decrypt(_) if can_decrypt(cluster) => Ok(()),
            Self::Refuse(failure) => Err(failure.clone()),
            Self::Decrypt(_) if reach(cluster, jiff::Timestamp::now()) == Reach::Agent(Agent::NeverSeen) => {
                let message = format!("waiting for an agent that can decrypt to check in for cluster {key}");
                Err(Failure::waiting(Reason::AgentSilent, message))
            }
            Self::Decrypt(file) => {
                let (agent, fix) = match has_stock_agent(cluster) {
                    true => ("Fleet's agent", "run `plimsoll agent` there"),
                    false => ("an older agent", "upgrade it"),
                };
                let message = format!(
                    "cluster {key} runs {agent}, which cannot decrypt {file}; {fix}, or keep the secret in \
                     helm.valuesFiles"
                );
                Err(Failure::new(Reason::Unsupported, message).at_path(file))
            }
        }
    }
}

/// The keys that one deployment's deployer is to have. It has no rights in the Bundle's namespace.
#[derive(Default)]
pub struct KeyCopy {
    data: Data,
    /// For `spec.keysVersion`. Empty without a copy.
    pub version: String,
    /// Why there is none, although one is needed. A pause must still reach the deployment.
    pub failure: Option<Failure>,
}

impl KeyCopy {
    pub async fn of(context: &Context, bundle: &Bundle, wanted: &BundleDeployment, cluster: &Cluster) -> Result<Self> {
        let name = wanted.spec.options.key_secret().filter(|_| can_decrypt(cluster));
        let Some(name) = name else { return Ok(Self::default()) };
        // The Secret may have been renamed since a version that is held back.
        let name = bundle.spec.options.key_secret().unwrap_or(name);
        let (secret, keys) = secrets::age_keys(&context.secrets, &Key::of(bundle).sibling(name)).await?;
        if let Some(failure) = keys.failure() {
            return Ok(Self { failure: Some(failure.clone()), ..Self::default() });
        }
        let mut data = secrets::data_of(secret.as_deref());
        data.retain(|name, _| Keys::is_entry(name));
        Ok(Self { data, version: keys.version(), failure: None })
    }

    pub async fn store(&self, context: &Context, deployment: &BundleDeployment) -> Result<()> {
        let key = Key::of(deployment).sibling(&names::key_copy(deployment.name_str()));
        if self.data.is_empty() {
            return secrets::remove_typed(&context.secrets, &key, AGE_KEYS).await;
        }
        let metadata = secrets::metadata(&key, StringMap::new(), deployment.controller_owner_ref(&()));
        let copy = secrets::secret(metadata, AGE_KEYS, self.data.clone());
        secrets::ensure(&context.secrets, copy, |stored| stored.secret_type() == Some(AGE_KEYS)).await
    }
}
