//! The Secret that holds a BundleDeployment's values, and its repair after a crash between the two writes.

use kube::Resource;

use crate::api::keys::secret_type::DEPLOYMENT_OPTIONS;
use crate::api::{Bundle, BundleDeployment, BundleDeploymentSpec, StringMap};
use crate::controllers::context::Context;
use crate::controllers::secrets::{self, Data, Payload};
use crate::error_handling::Result;
use crate::k8s::Key;
use crate::target::rollout::Action;
use crate::target::{self, Desired, Target, options_secret};

/// What the Secret should be.
pub enum Values {
    Stored(Data),
    None,
    /// The values of a held-back version are lost; nothing can be written until the rollout reaches this cluster.
    Lost,
}

impl Values {
    pub async fn store(&self, context: &Context, deployment: &BundleDeployment) -> Result<()> {
        let key = Key::of(deployment);
        match self {
            Self::Stored(data) => {
                let metadata = secrets::metadata(&key, StringMap::new(), deployment.controller_owner_ref(&()));
                let secret = secrets::secret(metadata, DEPLOYMENT_OPTIONS, data.clone());
                secrets::ensure(&context.secrets, secret, |stored| stored.secret_type() == Some(DEPLOYMENT_OPTIONS))
                    .await
            }
            Self::None => secrets::remove_typed(&context.secrets, &key, DEPLOYMENT_OPTIONS).await,
            Self::Lost => Ok(()),
        }
    }
}

/// The BundleDeployment after `action`, with its values taken out.
pub async fn deployment_with_values(
    context: &Context,
    bundle: &Bundle,
    target: &Target<'_>,
    current: Option<&BundleDeployment>,
    action: Action,
) -> Result<Option<(BundleDeployment, Values)>> {
    let mut restored = None;
    if let Some(current) = current.filter(|current| action != Action::Promote && !current.spec.values_hash.is_empty()) {
        let stored = secrets::data_of(context.secrets.get(&Key::of(current)).await?.as_deref());
        let mut spec = current.spec.clone();
        if !restore(&mut spec, stored, target.desired.as_deref().ok()) {
            let mut wanted = target::deployment(bundle, target, Some(current), Action::Leave);
            wanted.iter_mut().for_each(|wanted| wanted.spec.waiting_for_values = true);
            return Ok(wanted.map(|wanted| (wanted, Values::Lost)));
        }
        spec.waiting_for_values = false;
        restored = Some(BundleDeployment { spec, ..BundleDeployment::default() });
    }
    Ok(target::deployment(bundle, target, restored.as_ref().or(current), action).map(|mut wanted| {
        let values = options_secret::extract(&mut wanted.spec).map_or(Values::None, Values::Stored);
        (wanted, values)
    }))
}

/// Whichever half of the Secret is for the desired ID can be worked out again; the hash vouches for the other.
fn restore(spec: &mut BundleDeploymentSpec, mut data: Data, desired: Option<&Desired>) -> bool {
    if options_secret::restore(spec, &data).is_ok() {
        return true;
    }
    let Some(Desired { options, deployment_id }) = desired else { return false };
    let mut fresh =
        BundleDeploymentSpec { options: options.clone(), staged_options: options.clone(), ..Default::default() };
    let mut fresh = options_secret::extract(&mut fresh).unwrap_or_default();
    for (key, id) in options_secret::KEYS.into_iter().zip([&spec.deployment_id, &spec.staged_deployment_id]) {
        if id == deployment_id {
            data.insert(key.to_owned(), fresh.remove(key).unwrap_or_default());
        }
    }
    options_secret::restore(spec, &data).is_ok()
}
