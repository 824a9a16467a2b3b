//! What some Bundles would change on one cluster, if a GitRepo came to have them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::stand_in::StandIn;
use super::{Findings, blame, deployment_for, path_of, render_offline};
use crate::api::deletion::Hold;
use crate::api::keys::label;
use crate::api::{Bundle, BundleDeployment, Cluster, ClusterGroup, GitRepoSpec};
use crate::controllers::deletions::plan::freeze;
use crate::deploy::model::object::ObjectId;
use crate::deploy::{Change, Identities, Preview};
use crate::error_handling::Result;
use crate::k8s::{Key, Meta};
use crate::render;
use crate::sops::Keys;
use crate::target::{self, Candidate};

pub struct Comparison<'a> {
    pub repo: Key,
    pub spec: &'a GitRepoSpec,
    pub bundles: &'a [Bundle],
    pub keys: &'a Keys,
    pub cluster: &'a Cluster,
    pub groups: &'a [Arc<ClusterGroup>],
    /// The deployments on that cluster, of any source.
    pub deployed: &'a [Arc<BundleDeployment>],
}

/// The rendered objects, by Bundle name and deployment ID, so that a thousand clusters need few renders.
pub type Renderings = std::collections::HashMap<(String, String), Vec<ObjectId>>;

impl Comparison<'_> {
    /// By the deployer's own plan. `findings` has what building the Bundles gave, and gets what planning gives.
    pub(super) async fn changes(&self, identities: Identities, findings: &mut Findings) -> Vec<Change> {
        let (mut preview, mut gone) = (
            Preview::new(identities).on(self.cluster, self.deployed).decrypting_with(self.keys.clone()),
            Vec::from_iter(self.own()),
        );
        for candidate in &self.candidates() {
            for bundle in self.bundles {
                let is_targeted = add(&mut preview, bundle, candidate, findings);
                if findings.note(is_targeted.map_err(|failure| blame(bundle, failure))) != Some(false) {
                    gone.retain(|deployment| deployment.name_str() != bundle.name_str());
                }
            }
        }
        // A folder that fails may be any of those that seem to be gone.
        let is_complete = findings.failures.iter().all(|failure| failure.place.bundle.is_some());
        let unknown = findings
            .failures
            .first()
            .map(|it| Hold::Unknown(format!("{} fails", it.place.path.as_deref().unwrap_or("a bundle"))));
        let clearance = &mut preview.clearance;
        clearance.hold = unknown.max(freeze(self.spec.paused, self.cluster));
        (clearance.confirm, clearance.keep_resources) = (self.spec.confirm_deletion.clone(), self.spec.keep_resources);
        if is_complete {
            for removed in &gone {
                preview.remove(removed.name_str(), removed.spec.options.clone());
            }
        }
        preview.run().await;
        findings.failures.extend(self.bundles.iter().filter_map(|it| Some(blame(it, preview.unbegun(it.name_str())?))));
        findings.warnings.extend(preview.stops());
        let (changes, failures) = preview.finish();
        findings.failures.extend(failures);
        changes
    }

    /// For a cluster that cannot be read: what its deployments list, and the Bundles do not render.
    pub(super) async fn dropped(&self, renderings: &mut Renderings, findings: &mut Findings) -> Result<Vec<String>> {
        let mut wanted = BTreeSet::new();
        for candidate in &self.candidates() {
            for bundle in self.bundles {
                let Some(deployment) = deployment_for(bundle, candidate, findings)? else { continue };
                let key = (bundle.name_str().to_owned(), deployment.spec.deployment_id.clone());
                if !renderings.contains_key(&key) {
                    let rendered = render_offline(bundle, &deployment, &StandIn::default(), self.keys)
                        .await
                        .map_err(|it| blame(bundle, it))?;
                    let namespace = render::release_namespace(&deployment.spec.options);
                    let all = rendered.objects.iter().chain(&rendered.hooks).chain(&rendered.crds);
                    renderings.insert(key.clone(), all.map(|object| ObjectId::of(&object.value, namespace)).collect());
                }
                // Without the cluster it is not known which kinds have a namespace.
                let both = |id: &ObjectId| [id.clone(), ObjectId { namespace: String::new(), ..id.clone() }];
                wanted.extend(renderings.get(&key).into_iter().flatten().flat_map(both));
            }
        }
        let listed = self.own().flat_map(|deployment| crate::deploy::model::intent::listed(deployment));
        let is_incomplete = self.own().any(|deployment| deployment.status.incomplete_state);
        findings.warnings.extend(
            is_incomplete.then(|| format!("the list of objects on {} may be cut short", Key::of(self.cluster))),
        );
        Ok(listed.filter(|id| !wanted.contains(id)).map(|id| id.to_string()).collect())
    }

    fn candidates(&self) -> Vec<Candidate<'_>> {
        target::candidates([self.cluster], self.groups.iter().map(|group| &**group))
    }

    fn own(&self) -> impl Iterator<Item = &Arc<BundleDeployment>> {
        let owner = (Some(&*self.repo.namespace), Some(&*self.repo.name));
        self.deployed.iter().filter(move |it| (it.label(label::BUNDLE_NAMESPACE), it.label(label::REPO_NAME)) == owner)
    }
}

/// False if the Bundle is not for this cluster.
fn add(preview: &mut Preview, bundle: &Bundle, cluster: &Candidate<'_>, findings: &mut Findings) -> Result<bool> {
    let Some(deployment) = deployment_for(bundle, cluster, findings)? else { return Ok(false) };
    preview.add(deployment, path_of(bundle), render::files(&bundle.spec.resources)?);
    Ok(true)
}
