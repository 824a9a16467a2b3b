//! What every pass reads before it plans: who acts, and which releases the bundle has.

use std::sync::Arc;

use super::digests::Presence;
use super::observer::{Observer, Sources, Watcher};
use super::{inputs, objects, records};
use crate::api::deletion::Clearance;
use crate::api::{BundleDeployment, Reason};
use crate::deploy::model::kind::SERVICE_ACCOUNTS;
use crate::deploy::model::marks::Owner;
use crate::deploy::model::peers::release_key;
use crate::deploy::plan::facts::{Goal, Start};
use crate::deploy::plan::memory::Memory;
use crate::deploy::plan::uninstall::{account_to_uninstall, pick_to_uninstall};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta};

/// Used if it exists and a bundle names no account.
const DEFAULT_ACCOUNT: &str = "fleet-default";

/// What a pass is about.
#[derive(Clone)]
pub struct Subject {
    pub deployment: Arc<BundleDeployment>,
    pub goal: Goal,
    pub clearance: Option<Clearance>,
}

pub async fn start<'a>(
    sources: &'a Sources,
    watcher: &'a Watcher,
    memory: &mut Memory,
    Subject { deployment, goal, clearance }: Subject,
) -> Result<(Observer<'a>, Start)> {
    let observer_as = |release: Key, service_account| {
        let owner = Owner::new(deployment.name_str(), &sources.scope, release);
        Observer::new(sources, watcher, deployment.clone(), owner, service_account)
    };
    let is_leaving = matches!(goal, Goal::Uninstall);
    let account = if is_leaving { None } else { service_account(sources, watcher, &deployment).await? };
    let mut observer = observer_as(release_key(&deployment), account)?;
    let mut latest = records::latest(&observer, memory, &observer.owner.release).await?;
    let mut others = records::others(&observer, memory, latest.as_deref()).await?;
    let inputs = if is_leaving { Ok(String::new()) } else { inputs::input_hash(&observer).await };
    if is_leaving {
        // It is uninstalled from where it is, whatever its spec says by now.
        pick_to_uninstall(deployment.name_str(), &mut latest, &mut others);
        if let Some(release) = &latest {
            let (named, recorded) = (service_account(sources, watcher, &deployment).await, &release.service_account);
            observer = observer_as(release.key.clone(), account_to_uninstall(&deployment, named, recorded.clone())?)?;
        }
    }
    let start = Start {
        jobs: objects::jobs(&observer, memory).await,
        owner: observer.owner.clone(),
        service_account: observer.service_account.clone(),
        agent_namespace: sources.destination.account_namespace.clone(),
        deployment: deployment.clone(),
        time: jiff::Timestamp::now(),
        goal,
        clearance,
        inputs,
        latest,
        others,
    };
    Ok((observer, start))
}

/// The account that a bundle acts as, unless it has the deployer's own rights.
async fn service_account(
    sources: &Sources,
    watcher: &Watcher,
    deployment: &BundleDeployment,
) -> Result<Option<String>> {
    let (named, namespace) = (&deployment.spec.options.service_account, &sources.destination.account_namespace);
    let accounts = sources.mirrors.view::<Presence>(&SERVICE_ACCOUNTS, namespace, &watcher.interests).synced().await?;
    let name = if named.is_empty() { DEFAULT_ACCOUNT } else { named };
    if accounts.last_known(&Key::new(namespace, name)).is_some() {
        return Ok(Some(name.to_owned()));
    }
    if named.is_empty() {
        return Ok(None);
    }
    let id = SERVICE_ACCOUNTS.id(namespace, name);
    if sources.destination.identities.own().get(&SERVICE_ACCOUNTS, &id).await?.is_some() {
        return Ok(Some(named.clone()));
    }
    let message = format!("{id} does not exist on the cluster; create it, or correct serviceAccount");
    Err(Failure::new(Reason::Forbidden, message).on_object(id))
}
