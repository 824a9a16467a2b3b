//! `plimsoll why` for an object that is deployed. It is looked up in the BundleDeployments, so no target cluster is
//! read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::survey::{Scope, Survey};
use super::{Whereabouts, causes, why};
use crate::api::keys::annotation;
use crate::api::{Bundle, BundleDeployment, Reason};
use crate::cli::Exit;
use crate::cli::connection::namespace_of;
use crate::cli::output::{self, BOLD, Format, counted, plain, styled};
use crate::controllers::context::{bundle_of, cluster_of};
use crate::deploy::model::intent::listed;
use crate::deploy::model::object::ObjectId;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta, client_for};
use crate::names::{names_kind, nearest};

/// `deployment/web`, or `deployments.apps/web`.
#[derive(Clone, Debug)]
pub struct ObjectName {
    kind: String,
    name: String,
}

impl std::str::FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
        parts
            .map(|(kind, name)| Self { kind: kind.into(), name: name.into() })
            .ok_or("write it as gitrepo/NAME or deployment/NAME")
    }
}

impl ObjectName {
    /// A failure names its object without the group.
    fn has_kind_of(&self, id: &ObjectId) -> bool {
        let group = self.kind.split_once('.').map(|(_, group)| group);
        names_kind(&self.kind, &id.kind) && group.is_none_or(|group| id.group.is_empty() || group.ends_with(&id.group))
    }
}

/// Those that it runs, and those that it could not create or may not delete.
fn objects_of(deployment: &BundleDeployment) -> impl Iterator<Item = ObjectId> {
    let blamed = deployment.status.report.failures.iter().filter_map(|failure| {
        let (kind, rest) = failure.place.object.as_ref()?.split_once(' ')?;
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        Some(ObjectId::new("", kind, namespace, name))
    });
    listed(deployment).chain(blamed)
}

pub async fn explain(name: &ObjectName, whereabouts: &Whereabouts, format: Format, all: bool) -> Result<Exit> {
    let config = whereabouts.connection.config().await?;
    let (client, home) = (client_for(config.clone())?, namespace_of(None, &config));
    // `-n` is the object's namespace, which says nothing of its source's.
    let survey = match Survey::start(&client, Scope { namespace: None, kind: None }).await {
        Err(failure) if failure.reason == Reason::Forbidden => {
            Survey::start(&client, Scope { namespace: Some(home), kind: None }).await?
        }
        survey => survey?,
    };
    let (object, deployments) = find(&survey, name, whereabouts.namespace.as_deref())?;
    let mut by_bundle: BTreeMap<Key, (Arc<Bundle>, Vec<_>)> = BTreeMap::new();
    for deployment in deployments {
        if let Some(bundle) = bundle_of(&deployment).and_then(|key| survey.bundles.get(&key)) {
            by_bundle.entry(Key::of(&*bundle)).or_insert((bundle, Vec::new())).1.push(deployment);
        }
    }
    if by_bundle.is_empty() {
        return Err(Failure::new(
            Reason::SpecInvalid,
            format!("the Bundle of {object} has gone, or may not be listed"),
        ));
    }

    let (mut causes, mut lines, mut origins) = (Vec::new(), Vec::new(), Vec::new());
    for (bundle, deployments) in by_bundle.values() {
        causes.extend(causes::of_deployments(&survey, bundle, deployments));
        let (source, path) =
            (survey.owner_of(bundle).unwrap_or_else(|| survey.subject_of(bundle)), bundle.annotation(annotation::PATH));
        let place = path.map(|path| format!(" (path {})", plain(path))).unwrap_or_default();
        let clusters = counted(deployments.len(), "cluster");
        lines.push(format!(
            "{} comes from bundle/{}{place}, on {clusters}\n{}\n",
            styled(BOLD, &object),
            bundle.name_str(),
            why::headline(&source)
        ));
        let runs = |it: &Arc<BundleDeployment>| {
            let cluster = cluster_of(it).map(|key| key.to_string());
            json!({"cluster": cluster, "commit": survey.commits.running(it)})
        };
        origins.push(json!({
            "source": source.to_string(),
            "namespace": bundle.namespace_str(),
            "state": source.state(),
            "version": source.version,
            "bundle": bundle.name_str(),
            "path": path,
            "clusters": Vec::from_iter(deployments.iter().map(runs)),
        }));
    }
    causes.sort_by_key(|cause| (cause.tolerated, cause.object.as_ref() != Some(&object)));
    let exit = why::exit_after(&causes);
    match format {
        Format::Json => output::print_json(
            &json!({"object": object, "ready": exit == Exit::Fine, "sources": origins, "causes": causes}),
        )?,
        Format::Text => {
            lines.extend((exit == Exit::Fine).then(|| "Its bundle is Ready there.\n".into()));
            output::print(&[lines, why::paragraphs(&causes, all)].concat().join("\n"))?;
        }
    }
    Ok(exit)
}

/// The object as `Kind namespace/name`, with the deployments that have it.
fn find(survey: &Survey, name: &ObjectName, namespace: Option<&str>) -> Result<(String, Vec<Arc<BundleDeployment>>)> {
    let (mut found, mut others) = (BTreeMap::<String, Vec<_>>::new(), BTreeSet::new());
    for deployment in survey.deployments.list() {
        let is_there = |id: &ObjectId| id.namespace.is_empty() || namespace.is_none_or(|asked| asked == id.namespace);
        let (same, rest): (Vec<_>, Vec<_>) = objects_of(&deployment)
            .filter(|id| name.has_kind_of(id) && is_there(id))
            .partition(|id| id.name == name.name);
        others.extend(rest.into_iter().map(|id| id.name));
        for object in BTreeSet::from_iter(same.iter().map(ObjectId::to_string)) {
            found.entry(object).or_default().push(deployment.clone());
        }
    }
    let problem = match (found.pop_first(), found.pop_first()) {
        (Some(only), None) => return Ok(only),
        (Some((one, _)), Some((other, _))) => format!("both {one} and {other} are deployed; pick one with -n"),
        (None, _) => {
            let place = namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
            let near = nearest(&name.name, others.iter().map(String::as_str));
            let advice = near.map_or("check the kind, the name and -n".into(), |it| format!("did you mean {it}?"));
            format!("no bundle deploys {}/{}{place}; {advice}", name.kind, name.name)
        }
    };
    Err(Failure::new(Reason::SpecInvalid, problem))
}
