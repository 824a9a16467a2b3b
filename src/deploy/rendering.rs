//! Renders a deployment for its cluster, once for each set of inputs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::cluster::{CONFIG_MAPS, CRDS, Effect, Presence, SECRETS};
use super::health::{Health, health};
use super::inputs::ValuesFrom;
use super::manifest;
use super::memory::Rendered;
use super::object::ObjectId;
use super::ownership::Owner;
use super::pass::{CONCURRENT_REQUESTS, Pass};
use super::record::Contents;
use super::release::{Item, Items};
use super::steps::Finding;
use crate::api::keys::{annotation, label};
use crate::api::{DeploymentOptions, Reason};
use crate::error_handling::{Failure, Result, mask};
use crate::k8s::{Key, Meta};
use crate::render::{self, Object, Request};
use crate::together::together;

/// Just under the time after which a terminal failure is checked again.
const FAILURE_LIFETIME: Duration = Duration::from_secs(55);
/// Shorter values are too common to be secrets, and masking them would garble a message.
const SHORTEST_MASKED_VALUE: usize = 6;

/// A revision that has no record yet.
#[derive(Clone, Default)]
pub struct Rendering {
    pub contents: Contents,
    pub items: Items,
    pub chart: Value,
    pub values: Value,
    pub copies: Vec<ObjectId>,
    /// From a chart's `crds/`: created if missing, and never changed or deleted.
    pub crds: Vec<Object>,
    pub warnings: Vec<String>,
    pub nonce: String,
}

impl Rendering {
    pub fn of(mut rendered: render::Rendered, options: &DeploymentOptions, owner: &Owner) -> Result<Self> {
        let nonce = new_nonce();
        for hook in &mut rendered.hooks {
            manifest::name_generated(&mut hook.value, &nonce[..5]);
        }
        rendered.objects.iter().chain(&rendered.hooks).chain(&rendered.crds).try_for_each(manifest::check)?;
        rendered.objects.iter_mut().chain(&mut rendered.hooks).for_each(|object| owner.mark_set(&mut object.value));
        let copy = |resource: &crate::api::DownstreamResource| {
            let kind = if resource.kind.eq_ignore_ascii_case("Secret") { &SECRETS } else { &CONFIG_MAPS };
            kind.id(&owner.release.namespace, &resource.name)
        };
        let copies: Vec<_> = options.downstream_resources.iter().map(copy).collect();
        let contents = Contents { objects: rendered.objects, hooks: rendered.hooks, leftovers: Vec::new() };
        Ok(Self {
            items: Items::of(&contents, &copies, &owner.release.namespace),
            values: json!(options.helm.as_ref().and_then(|helm| helm.values.clone()).unwrap_or_default()),
            chart: rendered.chart,
            crds: rendered.crds,
            warnings: rendered.warnings,
            contents,
            copies,
            nonce,
        })
    }

    /// Once the kinds are known, and with them which objects have a namespace.
    pub fn settle(&mut self, options: &DeploymentOptions) -> Result<()> {
        let dropped = self.items.drop_duplicates();
        self.warnings.extend(
            dropped.iter().map(|item| format!("{}: {} is defined again later, which wins", item.source, item.id)),
        );
        self.items.objects.iter().chain(&self.items.hooks).try_for_each(|item| check_scope(item, options))
    }
}

pub fn new_nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}

pub fn check_scope(item: &Item, options: &DeploymentOptions) -> Result<()> {
    if options.namespace.is_empty() || item.kind.as_ref().is_none_or(|kind| kind.namespaced) {
        return Ok(());
    }
    let message = format!(
        "{} is cluster-scoped, but the bundle is confined to namespace {}; remove it, or use defaultNamespace",
        item.id, options.namespace
    );
    Err(item.blame(Failure::new(Reason::ManifestInvalid, message)))
}

/// What to render for.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub inputs: &'a str,
    pub values_from: &'a ValuesFrom,
    pub revision: u32,
    pub is_upgrade: bool,
    /// False while a dependency is not ready: nothing may be written then, and the result is not kept.
    pub is_for_real: bool,
}

impl Pass<'_> {
    /// The inner error is a wait, for the CRDs that the chart looks at.
    pub async fn rendering(&self, order: Order<'_>) -> Result<Result<Arc<Rendering>, Finding>> {
        let is_usable = |kept: &&Rendered| {
            kept.inputs == order.inputs && (kept.result.is_ok() || kept.at.elapsed() < FAILURE_LIFETIME)
        };
        if let Some(kept) = self.state().rendering.as_ref().filter(is_usable) {
            return kept.result.clone().map(Ok);
        }
        let (options, files) = tokio::try_join!(self.options_with_values(order.values_from), self.files())?;
        let needs = render::inspect(&files, &options)?;
        let kube_version =
            if needs.kube_version { self.deployer.discovery.kube_version().await? } else { String::new() };
        let user = self.deployer.user(&self.service_account);
        let kubeconfig = needs.live.then(|| self.deployer.target.identities.kubeconfig(user.as_deref()));
        let chart_version = render::chart_version(self.deployment.label(label::COMMIT), self.content_id());
        let request = Request {
            name: &self.owner.bundle,
            path: self.deployment.annotation(annotation::PATH).filter(|path| *path != ".").unwrap_or_default(),
            files: &files,
            options: &options,
            chart_version: &chart_version,
            revision: order.revision,
            is_upgrade: order.is_upgrade,
            kube_version: &kube_version,
            kubeconfig: kubeconfig.as_deref(),
        };
        if needs.live && order.is_for_real {
            let installing = self.install_crds(&render::crds(&request).await?).await;
            if !installing.is_clear() {
                return Ok(Err(installing));
            }
        }
        let result = self.render(&request, order.values_from).await.map(Arc::new);
        // What a chart found on the cluster may be different at the next try.
        let is_repeatable = result
            .as_ref()
            .map_or_else(|failure| !failure.is_retryable() && !needs.live, |_| order.is_for_real || !needs.live);
        if is_repeatable {
            self.state().rendering =
                Some(Rendered { inputs: order.inputs.to_owned(), result: result.clone(), at: Instant::now() });
        }
        result.map(Ok)
    }

    async fn render(&self, request: &Request<'_>, from: &ValuesFrom) -> Result<Rendering> {
        let rendered = render::render(request).await.map_err(|failure| without_values(failure, from))?;
        let mut rendering = Rendering::of(rendered, request.options, &self.owner)?;
        self.deployer.discovery.place(&mut rendering.items).await?;
        rendering.settle(request.options)?;
        Ok(rendering)
    }

    /// Clear once all are established.
    pub async fn install_crds(&self, crds: &[Object]) -> Finding {
        let install = async |object: &Object| {
            let mut item = Item::of(object, self.namespace());
            item.place(self.deployer.discovery.kind(&item.api_version, &item.id.kind).await?);
            let (kind, id) = (self.kind_of(&item).await?, &item.id);
            if id.is_crd() {
                self.view::<Presence>(&CRDS, "").await?.last_known(&Key::new("", &id.name));
            }
            let live = match self.api.get(kind, id).await? {
                Some(live) => live,
                None => {
                    let manifest = manifest::applicable(object.value.clone(), id);
                    self.api
                        .create(kind, id, &manifest, Effect::Real)
                        .await
                        .map_err(|refusal| item.blame(refusal.into()))?
                }
            };
            Ok(match health(id, &live, &[]) {
                Health::Progressing(text) | Health::Failed(text) if id.is_crd() => self.wait_for(id, &text),
                Health::Healthy | Health::Progressing(_) | Health::Failed(_) => Finding::default(),
            })
        };
        let work = crds.iter().map(install);
        together(CONCURRENT_REQUESTS, work)
            .await
            .into_iter()
            .map(|result: Result<Finding>| Finding::from(result))
            .collect()
    }
}

/// A template's or a schema's complaint may quote a value that came from a Secret.
fn without_values(failure: Failure, from: &ValuesFrom) -> Failure {
    let mut texts = Vec::new();
    from.values.values().for_each(|value| manifest::leaves(value, &mut texts));
    let masked =
        mask(failure.message(), texts.iter().map(String::as_str).filter(|text| text.len() >= SHORTEST_MASKED_VALUE));
    failure.reworded(masked)
}
