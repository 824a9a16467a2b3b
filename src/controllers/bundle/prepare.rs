//! Works out what each cluster should run, once for each set of inputs. Besides saving work, that keeps a template
//! with a random function from giving a new deployment on every pass.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use super::decryption::{Needs, Settled};
use super::scope::Scope;
use crate::api::keys::label;
use crate::api::{Bundle, BundleSpec, Cluster, Reason};
use crate::bundle::content::Manifest;
use crate::bundle::values;
use crate::controllers::agents::{audience, tailored};
use crate::controllers::context::Context;
use crate::controllers::policy::{Imposed, Rules};
use crate::controllers::secrets;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta};
use crate::source::chart;
use crate::source::oci::Storage;
use crate::status::{can_decrypt, has_stock_agent};
use crate::target::{self, Candidate, Desired, Target};

/// How long a Bundle and its values may disagree before that is a failure: they are written one after the other.
const VALUES_GRACE: Duration = Duration::from_secs(3);

pub struct Prepared {
    stamp: (u64, Imposed, bool),
    /// Empty for a HelmOp's Bundle, whose chart the deployer downloads.
    pub content_id: String,
    pub sha256: String,
    pub oci_reference: String,
    /// The Secret that opens the registry or chart repository, if there is one.
    pub access: Option<Arc<Secret>>,
    /// By position among the candidates, with the deployment's namespace.
    targeted: Vec<(usize, String, Result<Settled>)>,
}

impl Prepared {
    pub fn targets<'a>(&self, context: &Context, candidates: &'a [Candidate<'a>]) -> Vec<Target<'a>> {
        let target = |(position, namespace, desired): &(usize, String, Result<Settled>)| {
            let candidate = candidates.get(*position)?;
            let desired = desired.clone().and_then(|(desired, need)| {
                let checked = check_deployable(context, candidate.cluster, &desired);
                checked.and_then(|()| need.check(candidate.cluster)).map_err(|it| it.on_cluster(candidate))?;
                Ok(desired)
            });
            Some(Target { candidate, namespace: namespace.clone(), desired })
        };
        self.targeted.iter().filter_map(target).collect()
    }
}

#[derive(Default)]
pub struct Preparer {
    prepared: Mutex<HashMap<Key, Arc<Prepared>>>,
    /// Since when, and for which generation, a Bundle's values have not matched.
    mismatches: Mutex<HashMap<Key, (i64, Instant)>>,
}

impl Preparer {
    pub fn forget(&self, key: &Key) {
        self.prepared.lock().remove(key);
        self.mismatches.lock().remove(key);
    }

    pub async fn prepare(
        &self,
        context: &Context,
        bundle: &Bundle,
        scope: &Scope,
        candidates: &[Candidate<'_>],
    ) -> Result<Arc<Prepared>> {
        let key = Key::of(bundle);
        let is_from_git = bundle.label(label::REPO_NAME).is_some();
        let imposed = Rules::of(context, &key.namespace)?.admit_bundle(&bundle.spec, is_from_git)?;
        check_version_is_exact(&bundle.spec)?;
        let values = self.values(context, bundle).await?;
        let access = access_secret(context, bundle).await?;
        let home = &context.settings.namespace;
        let is_the_agents = audience::is_ours(bundle, home);
        let all_can_decrypt = candidates.iter().all(|candidate| can_decrypt(candidate.cluster));
        let stamp = (stamp(bundle, access.as_deref(), scope, is_the_agents), imposed, all_can_decrypt);
        if let Some(prepared) = self.prepared.lock().get(&key).filter(|prepared| prepared.stamp == stamp) {
            return Ok(prepared.clone());
        }

        let (mut content_id, mut sha256, mut oci_reference) =
            (bundle.spec.contents_id.clone(), String::new(), String::new());
        if let Some(storage) = access.as_ref().filter(|_| !content_id.is_empty()) {
            oci_reference = Storage::from_secret(storage)?.reference(&content_id);
        } else if bundle.spec.helm_op_options.is_none() {
            let manifest = Manifest::of(&bundle.spec.resources);
            (content_id, sha256) = (manifest.id(), manifest.sha256().to_owned());
        }
        let mut effective = bundle.clone();
        stamp.1.apply(&mut effective.spec);
        values::restore(&mut effective.spec, &values)?;
        let mut positions = candidates.iter().enumerate();
        let targets = match is_the_agents {
            true => resolve_each(effective, &content_id, candidates, home)?,
            false => target::resolve(&effective, &content_id, candidates)?,
        };
        let mut needs = Needs::of(bundle, all_can_decrypt);
        let targeted = targets.into_iter().filter_map(|target| {
            let (position, _) =
                positions.find(|(_, candidate)| std::ptr::eq(candidate.cluster, target.candidate.cluster))?;
            Some((position, target.namespace, target.desired.map(|desired| needs.settle(desired))))
        });
        let targeted = targeted.collect();
        let prepared = Arc::new(Prepared { stamp, content_id, sha256, oci_reference, access, targeted });
        self.prepared.lock().insert(key, prepared.clone());
        Ok(prepared)
    }

    async fn values(&self, context: &Context, bundle: &Bundle) -> Result<secrets::Data> {
        let key = Key::of(bundle);
        if bundle.spec.values_hash.is_empty() {
            return Ok(secrets::Data::new());
        }
        let matching = |secret: Option<&Secret>| {
            Some(secrets::data_of(secret)).filter(|data| values::hash(data) == bundle.spec.values_hash)
        };
        let mut secret = context.secrets.get_if_present(&key).await?;
        let mut data = matching(secret.as_deref());
        if data.is_none() {
            secret = context.secrets.get_live(&key).await?;
            data = matching(secret.as_deref());
        }
        if let Some(data) = data {
            self.mismatches.lock().remove(&key);
            return Ok(data);
        }
        if self.may_be_in_flight(context, bundle) {
            return Err(Failure::waiting(Reason::SecretNotFound, format!("waiting for the values Secret {key}")));
        }
        let (reason, problem) = match secret {
            None => (Reason::SecretNotFound, "does not exist"),
            Some(_) => (Reason::SecretInvalid, "does not match spec.valuesHash"),
        };
        let message = format!("the values Secret {key} {problem}; restore it, or apply the Bundle again");
        Err(Failure::new(reason, message).on_object(format_args!("Secret {key}")))
    }

    fn may_be_in_flight(&self, context: &Context, bundle: &Bundle) -> bool {
        let key = Key::of(bundle);
        let mut mismatches = self.mismatches.lock();
        let first_seen = mismatches.entry(key.clone()).or_insert((bundle.generation(), Instant::now()));
        if first_seen.0 != bundle.generation() {
            *first_seen = (bundle.generation(), Instant::now());
        }
        first_seen.1.elapsed() < VALUES_GRACE || context.writer.is_writing(&key)
    }
}

/// The agent's Bundle has other options for every cluster, which would be too many to store in it.
fn resolve_each<'a>(
    mut bundle: Bundle,
    content_id: &str,
    all: &'a [Candidate<'a>],
    home: &str,
) -> Result<Vec<Target<'a>>> {
    let (shared, mut targets) = (bundle.spec.options.clone(), Vec::new());
    for candidate in all {
        bundle.spec.options = tailored(&shared, candidate.cluster, home);
        targets.extend(target::resolve(&bundle, content_id, std::slice::from_ref(candidate))?);
    }
    Ok(targets)
}

async fn access_secret(context: &Context, bundle: &Bundle) -> Result<Option<Arc<Secret>>> {
    let (name, field) = match &bundle.spec.helm_op_options {
        Some(options) => (&options.secret_name, "spec.helmOpOptions.helmOpSecretName"),
        None => (&bundle.spec.contents_id, "spec.contentsId"),
    };
    secrets::named_or_default(&context.secrets, &Key::of(bundle).sibling(name), field, None).await
}

/// Each cluster would resolve a constraint by itself, and they could end up on different versions.
fn check_version_is_exact(spec: &BundleSpec) -> Result<()> {
    let helm = spec.options.helm.as_ref().filter(|helm| spec.helm_op_options.is_some() && !helm.repo.is_empty());
    match helm.filter(|helm| !chart::version::is_exact(&helm.version)) {
        None => Ok(()),
        Some(helm) => Err(Failure::new(
            Reason::ChartVersionUnresolved,
            format!("helm.version {:?} is not yet resolved to one version; see the HelmOp's status", helm.version),
        )),
    }
}

fn check_deployable(context: &Context, cluster: &Cluster, desired: &Desired) -> Result<()> {
    context.clusters.check_decoded(&Key::of(cluster))?;
    if !desired.options.assertions.is_empty() && has_stock_agent(cluster) {
        let message = format!(
            "cluster {} runs Fleet's agent, which cannot check assertions; run `plimsoll agent` there, or remove them",
            Key::of(cluster)
        );
        return Err(Failure::new(Reason::Unsupported, message));
    }
    Ok(())
}

fn stamp(bundle: &Bundle, access: Option<&Secret>, scope: &Scope, is_the_agents: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&bundle.metadata.uid, bundle.generation(), access.map(Meta::revision)).hash(&mut hasher);
    let clusters = scope.clusters.iter().map(|cluster| (&cluster.metadata, cluster.status.namespace.as_str()));
    for (meta, namespace) in clusters.chain(scope.groups.iter().map(|group| (&group.metadata, ""))) {
        (&meta.uid, meta.generation, &meta.labels, &meta.annotations, namespace).hash(&mut hasher);
    }
    if is_the_agents {
        scope.clusters.iter().for_each(|cluster| cluster.status.agent.namespace.hash(&mut hasher));
    }
    hasher.finish()
}
