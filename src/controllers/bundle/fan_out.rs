//! Writes a Bundle's Content and BundleDeployments. A failure on one cluster stops no other.

use std::sync::Arc;

use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::{Api, ResourceExt};

use super::decryption::KeyCopy;
use super::prepare::Prepared;
use super::{copies, values};
use crate::api::keys::finalizer;
use crate::api::{Bundle, BundleDeployment, Bytes, Content, Reason};
use crate::bundle::content::Manifest;
use crate::controllers::commits::Commits;
use crate::controllers::context::{Context, bundle_of};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta, call, unless_exists};
use crate::target::rollout::Action;
use crate::target::{Target, leaving};
use crate::together::together;

const CONCURRENT_WRITES: usize = 8;

pub struct Written {
    /// For each target, why it is not as it should be.
    pub failures: Vec<Option<Failure>>,
    pub changed_any: bool,
}

/// What became of one target.
#[derive(Default)]
struct One {
    /// Its BundleDeployment had to be written.
    has_changed: bool,
    lacks_keys: Option<Failure>,
}

/// For each target, its deployment. One of the same name that another Bundle made does not count.
pub fn current_deployments(
    context: &Context,
    bundle: &Bundle,
    targets: &[Target],
) -> Vec<Option<Arc<BundleDeployment>>> {
    let owner = Some(Key::of(bundle));
    let stored = |target: &Target| context.deployments.get(&Key::new(&target.namespace, bundle.name_str()));
    targets.iter().map(|target| stored(target).filter(|deployment| bundle_of(deployment) == owner)).collect()
}

/// `stamp` says which version of the Bundle a deployment was written from.
pub async fn write(
    context: &Context,
    bundle: &Bundle,
    prepared: &Prepared,
    stamp: &str,
    targets: &[Target<'_>],
    current: &[Option<Arc<BundleDeployment>>],
    actions: &[Action],
) -> Result<Written> {
    let mut _in_use = None;
    if !prepared.sha256.is_empty() && targets.iter().any(|target| target.desired.is_ok()) {
        _in_use = Some(context.writer.content_locks.lock(&prepared.content_id).await);
        store_content(context, bundle, &prepared.content_id).await?;
    }
    let each = targets.iter().zip(current).zip(actions);
    let writes = each.map(|((target, current), action)| {
        write_one(context, bundle, prepared, stamp, target, current.as_deref(), *action)
    });
    let results = together(CONCURRENT_WRITES, writes).await;
    let changed_any = results.iter().flatten().any(|one| one.has_changed);
    let failure = |(target, result): (&Target, Result<One>)| {
        target
            .desired
            .clone()
            .err()
            .or(result.map_or_else(Some, |one| one.lacks_keys))
            .map(|failure| failure.on_cluster(target.candidate))
    };
    Ok(Written { failures: targets.iter().zip(results).map(failure).collect(), changed_any })
}

async fn store_content(context: &Context, bundle: &Bundle, id: &str) -> Result<()> {
    let key = Key::new("", id);
    let is_stored = context.contents.get(&key).is_some()
        // The watch may not have told of our own write yet.
        || (context.deployments_of_content.count(&key) > 0 && context.contents.get_live(&key).await?.is_some());
    if is_stored {
        return Ok(());
    }
    let manifest = Manifest::of(&bundle.spec.resources);
    let content = Content {
        metadata: ObjectMeta { name: Some(id.to_owned()), ..ObjectMeta::default() },
        content: Bytes(manifest.gzip()),
        sha256sum: manifest.sha256().to_owned(),
        ..Content::default()
    };
    let api = Api::<Content>::all(context.client.clone());
    unless_exists(call(format!("store Content {id}"), api.create(&PostParams::default(), &content)).await)
}

async fn write_one(
    context: &Context,
    bundle: &Bundle,
    prepared: &Prepared,
    stamp: &str,
    target: &Target<'_>,
    current: Option<&BundleDeployment>,
    action: Action,
) -> Result<One> {
    if !is_writable(context, bundle, target, current)? {
        return Ok(One::default());
    }
    let Some((mut wanted, values)) = values::deployment_with_values(context, bundle, target, current, action).await?
    else {
        return Ok(One::default());
    };
    wanted.spec.downstream_resources_generation = copies::write(context, bundle, prepared, &wanted, current).await?;
    let keys = KeyCopy::of(context, bundle, &wanted, target.candidate.cluster).await?;
    wanted.spec.keys_version.clone_from(&keys.version);
    leaving::annotate_as_targeted(&mut wanted, current, target, stamp, |it| Commits::of(context).wanted(it));
    let Some(current) = current else {
        wanted.finalizers_mut().push(finalizer::BUNDLE_DEPLOYMENT.to_owned());
        let created = context.deployments.create(wanted).await?;
        values.store(context, &created).await?;
        keys.store(context, &created).await?;
        return Ok(One { has_changed: true, lacks_keys: keys.failure });
    };
    // Before the version that tells the deployer to read them.
    keys.store(context, current).await?;

    let is_same = (&wanted.spec, wanted.labels(), wanted.annotations())
        == (&current.spec, current.labels(), current.annotations());
    // A promotion's values can always be worked out again, so they go first and the deployer never waits for them.
    // Held-back values exist only in the Secret, which must stay as it is until the new hash is stored.
    let values_go_first = is_same || action == Action::Promote;
    if values_go_first {
        values.store(context, current).await?;
    }
    if !is_same {
        let (labels, annotations) = (wanted.metadata.labels.take(), wanted.metadata.annotations.take());
        let metadata = ObjectMeta { labels, annotations, ..current.metadata.clone() };
        context.deployments.replace(BundleDeployment { metadata, ..wanted }).await?;
    }
    if !values_go_first {
        values.store(context, current).await?;
    }
    Ok(One { has_changed: !is_same, lacks_keys: keys.failure })
}

/// False while there is something to wait for, whose end wakes the Bundle.
fn is_writable(
    context: &Context,
    bundle: &Bundle,
    target: &Target,
    current: Option<&BundleDeployment>,
) -> Result<bool> {
    if let Some(current) = current {
        return Ok(!current.is_deleting());
    }
    let key = Key::new(&target.namespace, bundle.name_str());
    if let Some(other) = context.deployments.get(&key) {
        let owner = bundle_of(&other).map_or_else(|| "nobody".to_owned(), |owner| format!("Bundle {owner}"));
        let message = format!("BundleDeployment {key} belongs to {owner}; give this Bundle another name");
        return Err(Failure::new(Reason::BundleNameConflict, message));
    }
    // The first status of a Cluster also says whether a Schedule covers it.
    let has_namespace = !target.candidate.cluster.status.namespace.is_empty();
    Ok(has_namespace && context.namespaces.get(&Key::new("", &target.namespace)).is_some_and(|it| !it.is_deleting()))
}
