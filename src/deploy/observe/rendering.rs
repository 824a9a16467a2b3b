//! Renders a deployment for its cluster, once for each set of inputs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use serde_json::{Map, Value};

use super::discovery::Discovery;
use super::inputs::{self, content_id, options_with_values, values_from};
use super::observer::{KeptRendering, Observer};
use super::shared_renders::Sharing;
use crate::api::deletion::{Clearance, Leaving, SourceRef};
use crate::api::keys::{annotation, label};
use crate::api::{BundleDeployment, DeploymentOptions};
use crate::blocking;
use crate::bundle::Files;
use crate::deploy::client::identities::Identities;
use crate::deploy::model::item::Item;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::rendering::Rendering;
use crate::deploy::model::{peers, secrecy};
use crate::deploy::plan::facts::Rendered;
use crate::deploy::plan::step::Crds;
use crate::error_handling::{Failure, RECHECK_INTERVAL, Result, mask};
use crate::k8s::{Key, Meta};
use crate::render::{self, Opened, Request};
use crate::sops::Keys;
use crate::source::chart::Location;
use crate::work::{self, Job};
use crate::yaml;

/// Just under the time after which a terminal failure is checked again.
const FAILURE_LIFETIME: Duration = RECHECK_INTERVAL.saturating_sub(Duration::from_secs(5));
/// As they are, as the archive that a program gets, and unpacked.
const COPIES_FOR_A_PROGRAM: u64 = 4;
/// Shorter values are too common to be secrets, and masking them would garble a message.
const SHORTEST_MASKED_VALUE: usize = 6;

/// What to render, and for whom.
pub struct Order<'a> {
    pub owner: &'a Owner,
    pub path: &'a str,
    pub files: &'a Files,
    /// With all values merged in.
    pub options: &'a DeploymentOptions,
    pub keys: &'a Keys,
    pub chart_version: &'a str,
    pub revision: u32,
    pub is_upgrade: bool,
    /// Whom `lookup` impersonates.
    pub user: Option<&'a str>,
    pub crds: Crds,
    /// Whether other clusters may be given the same order.
    pub may_share: bool,
}

/// The one place between fetched files and objects, for a deployment and for `plimsoll diff`. Whatever has to be done
/// to the files first belongs here.
pub async fn render(identities: &Identities, discovery: &Discovery, order: Order<'_>) -> Result<Rendered> {
    let Order { owner, path, files, options, keys, chart_version, revision, is_upgrade, user, crds, may_share } = order;
    let opened = Opened::new(files, options, path, keys)?;
    let files = &*opened.files;
    let needs = render::inspect(files, options)?;
    let kube_version = if needs.kube_version { discovery.kube_version().await? } else { String::new() };
    let kubeconfig = needs.live.then(|| identities.kubeconfig(user));
    let request = Request {
        name: &owner.bundle,
        path,
        files,
        options,
        chart_version,
        revision,
        is_upgrade,
        kube_version: &kube_version,
        kubeconfig: kubeconfig.as_deref(),
    };
    let api = identities.api(user)?;
    let sharing = if may_share { Sharing::of(&request, &keys.version(), &api) } else { None };
    let first = match &sharing {
        _ if !needs.live => Ok(Vec::new()),
        Some(sharing) => sharing.crds().await,
        None => render::crds(&request).await,
    };
    let first = first.map_err(|failure| opened.decrypted.out_of(failure))?;
    opened.check(first.iter())?;
    if crds == Crds::Unchecked && !first.is_empty() {
        let mut first: Vec<_> = first.into_iter().map(|it| (Item::of(&it, &owner.release.namespace), it)).collect();
        discovery.place(first.iter_mut().map(|(item, _)| item).collect()).await?;
        return Ok(Rendered::AfterCrds(first));
    }
    let alone = Box::pin(opened.render(&request, &[]));
    let mut rendered = match &sharing {
        Some(sharing) => sharing.objects(alone).await?,
        None => alone.await?,
    };
    rendered.crds.extend(first);
    let mut rendering = Rendering::of(rendered, options, owner, fastrand::u64(..))?;
    rendering.decrypted = secrecy::worth_recording(&opened.decrypted, &rendering.contents);
    rendering.short_of_keys = opened.wants_more_keys().then(|| keys.version());
    rendering.encrypted.clone_from(&opened.custom);
    discovery.place(rendering.all_items_mut().collect()).await?;
    rendering.finish(options)?;
    Ok(Rendered::Done(Arc::new(rendering)))
}

pub async fn rendering(
    observer: &Observer<'_>,
    inputs: &str,
    revision: u32,
    is_upgrade: bool,
    crds: Crds,
) -> Result<Rendered> {
    let is_usable = |kept: &&KeptRendering| {
        (kept.inputs == inputs && kept.keys_version == observer.deployment.spec.keys_version)
            && (kept.result.is_ok() || kept.at.elapsed() < FAILURE_LIFETIME)
    };
    if let Some(kept) = observer.kept().rendering.as_ref().filter(is_usable) {
        return kept.result.clone().map(Rendered::Done);
    }
    let newest = || observer.sources.upstream.deployments.get(&Key::of(&*observer.deployment));
    let is_outdated = || async {
        let work = |it: &BundleDeployment| {
            (it.metadata.uid.clone(), it.spec.deployment_id.clone(), it.is_deleting(), Leaving::of(it).is_some())
        };
        newest().is_none_or(|newest| work(&newest) != work(&observer.deployment))
            || inputs::input_hash(observer).await.is_ok_and(|hash| hash != inputs)
    };
    let rendered = Box::pin(render_anew(observer, inputs, revision, is_upgrade, crds));
    let rendered = work::unless_outdated(is_outdated, rendered).await?;
    // That may have taken minutes. The next pass finds the rendering kept.
    let is_held_since = |newest: Arc<BundleDeployment>| {
        holds(&newest).into_iter().zip(holds(&observer.deployment)).any(|(now, before)| now && !before)
    };
    if newest().is_some_and(is_held_since) { Err(work::job::outdated()) } else { Ok(rendered) }
}

/// Whether it is frozen, behind its rollout, and barred from deleting.
fn holds(deployment: &BundleDeployment) -> [bool; 3] {
    let (spec, clearance) = (&deployment.spec, Clearance::of(deployment));
    let is_barred = clearance.is_some_and(|clearance| clearance.standing_hold().is_some());
    [peers::is_held(deployment), spec.staged_deployment_id != spec.deployment_id, is_barred]
}

/// The files, and the job that has the memory for them and for what is made of them.
async fn admitted_files<'a>(observer: &'a Observer<'_>) -> Result<(Job, &'a Files)> {
    if let Some(known) = work::kept_for_this_pass().zip(observer.files.get()) {
        return Ok(known);
    }
    let source = SourceRef::of(&observer.deployment).map(|it| format!("{} {}/{}", it.kind, it.namespace, it.name));
    let new_job = || Job::new(source.clone().unwrap_or_default());
    let files = fetch_files(observer, &new_job()).await?;
    let (job, runs_a_program) = (new_job(), render::runs_a_program(&files, &observer.deployment.spec.options));
    let mut admitted = match runs_a_program {
        true => job.admit(COPIES_FOR_A_PROGRAM * render::unpacked_size(&files)).boxed(),
        false => job.charge(render::memory_to_read(&files)).boxed(),
    };
    let files = match futures::poll!(&mut admitted) {
        std::task::Poll::Ready(admitted) => admitted.map(|()| files)?,
        // Any number of passes may wait here, so they hold nothing.
        std::task::Poll::Pending => {
            drop(files);
            admitted.await?;
            fetch_files(observer, &job).await?
        }
    };
    work::keep_for_this_pass(&job);
    Ok((job.clone(), observer.files.get_or_init(|| async { files }).await))
}

async fn fetch_files(observer: &Observer<'_>, job: &Job) -> Result<Files> {
    let (spec, files) = (&observer.deployment.spec, job.run(Box::pin(inputs::files(observer))));
    let Some(helm) = spec.options.helm.as_ref().filter(|_| spec.helm_chart_options.is_some()) else {
        return files.await;
    };
    let server = Location::parse(&helm.repo, &helm.chart, &helm.version)?.map(|location| location.server());
    let download = async {
        let _turn = blocking::turn(job, &server.unwrap_or_default()).await?;
        files.await
    };
    work::aside(download).await
}

async fn render_anew(
    observer: &Observer<'_>,
    inputs: &str,
    revision: u32,
    is_upgrade: bool,
    crds: Crds,
) -> Result<Rendered> {
    let (from, deployment, destination) =
        (values_from(observer).await?, &observer.deployment, &observer.sources.destination);
    let (options, (job, files)) = tokio::try_join!(options_with_values(observer, &from), admitted_files(observer))?;
    let keys = inputs::keys(observer).await?;
    let user = destination.user(observer.service_account.as_deref());
    let order = Order {
        owner: &observer.owner,
        path: deployment.annotation(annotation::PATH).filter(|path| *path != ".").unwrap_or_default(),
        files,
        options: &options,
        keys: &keys,
        chart_version: &render::chart_version(deployment.label(label::COMMIT), content_id(observer)),
        revision,
        is_upgrade,
        user: user.as_deref(),
        crds,
        may_share: observer.sources.membership.has_company(),
    };
    let is_live = render::inspect(files, &options)?.live;
    let result = match job.run(Box::pin(render(&destination.identities, &observer.sources.discovery, order))).await {
        Ok(Rendered::Done(rendering)) => Ok(rendering),
        Ok(after_crds) => return Ok(after_crds),
        Err(failure) => Err(without_values(failure, &from.values)),
    };
    // What a chart found on the cluster may be different at the next try.
    let is_repeatable = match &result {
        Ok(_) => crds != Crds::Ignored || !is_live,
        Err(failure) => !failure.is_retryable() && !is_live,
    };
    if is_repeatable {
        let keys_version = deployment.spec.keys_version.clone();
        let kept =
            KeptRendering { inputs: inputs.to_owned(), keys_version, result: result.clone(), at: Instant::now() };
        observer.kept().rendering = Some(kept);
    }
    result.map(Rendered::Done)
}

/// A template's or a schema's complaint may quote a value that came from a Secret.
pub fn without_values(failure: Failure, from: &Map<String, Value>) -> Failure {
    let texts = Vec::from_iter(from.values().flat_map(yaml::texts_in));
    let masked =
        mask(failure.message(), texts.iter().map(String::as_str).filter(|text| text.len() >= SHORTEST_MASKED_VALUE));
    failure.reworded(masked)
}
