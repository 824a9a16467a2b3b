//! Renders what the clusters need: each set of inputs once, and again only to find what is random in it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Serialize;

use super::random;
use super::site::{Pair, Site, Slot, State};
use crate::api::DeploymentOptions;
use crate::api::keys::label;
use crate::cli::checkout::stand_in::Capabilities;
use crate::cli::checkout::{blame, path_of};
use crate::deploy::model::object::ObjectId;
use crate::error_handling::Result;
use crate::go_json;
use crate::k8s::Meta;
use crate::render::{self, Habits, Object, Opened, Rendered, Request};
use crate::sops::{Decrypted, Keys};

const MAX_AT_ONCE: usize = 8;
/// Further renders of a chart that draws from few values. Any other that varies gets one.
const MAX_REPEATS: usize = 4;
/// Long enough for a time in seconds to differ.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct RenderId(pub usize);

/// One render to run, shared by all slots with the same inputs.
pub(super) struct Order<'a> {
    /// The first slot that asked for it.
    pub slot: Slot<'a>,
    pub habits: Habits,
    is_upgrade: bool,
}

pub(super) struct Renders<'a> {
    keys: &'a Keys,
    capabilities: &'a Capabilities,
    /// By a hash of the inputs.
    habits: HashMap<String, Habits>,
    ids: HashMap<(String, bool), RenderId>,
    orders: Vec<Order<'a>>,
    /// For the orders that have been carried out.
    results: Vec<Result<(Rendered, Decrypted)>>,
}

/// Gives each slot that needs one its render. They are returned in the order of their IDs.
pub(super) async fn run<'a>(
    sites: &mut [Site<'a>],
    keys: &'a Keys,
    capabilities: &'a Capabilities,
) -> Vec<(Order<'a>, Result<(Rendered, Decrypted)>)> {
    let (habits, ids, orders, results) = Default::default();
    let mut renders = Renders { keys, capabilities, habits, ids, orders, results };
    sites.iter_mut().for_each(|site| renders.order(site, |pair| pair.redeploys()));
    renders.catch_up().await;
    renders.take_out_what_is_random(sites).await;
    // An unchanged bundle matters only if it may want an object that comes or goes.
    for site in sites.iter_mut() {
        if site.pairs.iter().any(|pair| pair.redeploys() && renders.claims_differ(pair)) {
            renders.order(site, |pair| !pair.redeploys());
        }
    }
    renders.catch_up().await;
    renders.orders.into_iter().zip(renders.results).collect()
}

impl<'a> Renders<'a> {
    fn order(&mut self, site: &mut Site<'a>, is_needed: impl Fn(&Pair) -> bool) {
        let releases: HashSet<_> = site.pairs.iter().filter_map(|pair| pair.before.slot()).map(Slot::release).collect();
        for pair in site.pairs.iter_mut().filter(|pair| is_needed(pair)) {
            for state in [&mut pair.before, &mut pair.after] {
                if let State::Wanted(slot) = state {
                    slot.render = Some(self.id_of(*slot, releases.contains(&slot.release())));
                }
            }
        }
    }

    /// Both sides of a release that exists are rendered as the same upgrade.
    fn id_of(&mut self, slot: Slot<'a>, exists: bool) -> RenderId {
        let inputs =
            (slot.bundle().name_str(), path_of(slot.bundle()), content_id(&slot), read_by_renderers(slot.options()));
        let inputs = go_json::sha256_hex(go_json::to_vec(&inputs));
        // A chart that cannot be read fails its render.
        let read = || slot.placed.files().and_then(|files| Habits::of(files, slot.options())).unwrap_or_default();
        let habits = *self.habits.entry(inputs.clone()).or_insert_with(read);
        // Many a chart refuses an upgrade when it cannot look up its password.
        let is_upgrade = exists && habits.reads_the_revision && !habits.looks_up;
        *self.ids.entry((inputs, is_upgrade)).or_insert_with(|| {
            self.orders.push(Order { slot, habits, is_upgrade });
            RenderId(self.orders.len() - 1)
        })
    }

    async fn catch_up(&mut self) {
        let results = self.render_all(self.orders.iter().skip(self.results.len())).await;
        self.results.extend(results);
    }

    async fn render_all<'s>(
        &'s self,
        orders: impl Iterator<Item = &'s Order<'a>>,
    ) -> Vec<Result<(Rendered, Decrypted)>> {
        let at_once = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(MAX_AT_ONCE));
        let blamed = async |order: &Order<'a>| self.render(order).await.map_err(|it| blame(order.slot.bundle(), it));
        stream::iter(orders).map(blamed).buffered(at_once).collect().await
    }

    async fn render(&self, Order { slot, is_upgrade, .. }: &Order<'a>) -> Result<(Rendered, Decrypted)> {
        let (bundle, options) = (slot.bundle(), slot.options());
        let opened = Opened::new(slot.placed.files()?, options, path_of(bundle), self.keys)?;
        let request = Request {
            name: bundle.name_str(),
            path: path_of(bundle),
            files: &opened.files,
            options,
            // Both sides have the same commit label.
            chart_version: &render::chart_version(bundle.label(label::COMMIT), ""),
            revision: 1 + u32::from(*is_upgrade),
            is_upgrade: *is_upgrade,
            kube_version: &self.capabilities.kube_version(),
            kubeconfig: None,
        };
        Ok((opened.render(&request, &self.capabilities.api_versions).await?, opened.decrypted.clone()))
    }

    fn rendered(&self, state: &State) -> Option<&Rendered> {
        self.results.get(state.slot()?.render?.0)?.as_ref().ok().map(|(rendered, _)| rendered)
    }

    /// All renders of a bundle are treated alike, since one may be compared with several.
    async fn take_out_what_is_random(&mut self, sites: &[Site<'a>]) {
        let differs = |pair: &&Pair| {
            let [before, after] =
                [&pair.before, &pair.after].map(|it| self.rendered(it).map(|it| (&it.objects, &it.hooks)));
            before != after
        };
        let differing =
            BTreeSet::from_iter(sites.iter().flat_map(|site| &site.pairs).filter(differs).map(|it| it.name));
        let repeats = |(order, result): (&Order, &Result<_>)| match order.habits {
            habits if !habits.varies() || result.is_err() || !differing.contains(order.slot.bundle().name_str()) => 0,
            habits if habits.draws_from_few => MAX_REPEATS,
            _ => 1,
        };
        let repeats = Vec::from_iter(self.orders.iter().zip(&self.results).map(repeats));
        let again = || self.orders.iter().zip(&repeats).flat_map(|(order, count)| std::iter::repeat_n(order, *count));
        if again().any(|order| order.habits.reads_the_clock) {
            tokio::time::sleep(TICK).await;
        }
        let mut samples = self.render_all(again()).await.into_iter();
        for (result, count) in self.results.iter_mut().zip(repeats).filter(|(_, count)| *count > 0) {
            let own = Vec::from_iter(samples.by_ref().take(count));
            match (result.as_mut(), own.into_iter().collect::<Result<Vec<_>>>()) {
                (Ok((first, _)), Ok(others)) => {
                    random::steady(&mut first.objects, &Vec::from_iter(others.iter().map(|(it, _)| &it.objects[..])));
                    random::steady(&mut first.hooks, &Vec::from_iter(others.iter().map(|(it, _)| &it.hooks[..])));
                }
                (_, Err(failure)) => *result = Err(failure),
                (Err(_), Ok(_)) => {}
            }
        }
    }

    fn claims_differ(&self, pair: &Pair) -> bool {
        let claims = |state: &State| {
            let (slot, rendered) = (state.slot()?, self.rendered(state)?);
            let (release, takes_over) =
                (slot.release(), slot.options().helm.as_ref().is_some_and(|it| it.take_ownership));
            let id = |object: &Object| ObjectId::of(&object.value, &release.namespace);
            Some((BTreeSet::from_iter(rendered.objects.iter().map(id)), takes_over, release))
        };
        let after = claims(&pair.after);
        (after.is_some() || pair.exit.is_some()) && claims(&pair.before) != after
    }
}

fn content_id<'a>(slot: &Slot<'a>) -> &'a str {
    slot.desired.deployment_id.split_once(':').map_or("", |(content, _)| content)
}

/// Without what differs from one cluster to the next and changes no object, such as the count of its syncs.
fn read_by_renderers(options: &DeploymentOptions) -> DeploymentOptions {
    let mut helm = options.helm.clone().unwrap_or_default();
    helm.values.get_or_insert_default();
    (helm.values_files, helm.template_values) = Default::default();
    let (force_sync_generation, namespace_labels, namespace_annotations, diff, correct_drift) = Default::default();
    DeploymentOptions {
        helm: Some(helm),
        force_sync_generation,
        namespace_labels,
        namespace_annotations,
        diff,
        correct_drift,
        ..options.clone()
    }
}
