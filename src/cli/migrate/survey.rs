//! Reads all that the commands decide on.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::findings::{Finding, Subject};
use super::installation::{AGENT, Program, Role};
use super::rancher;
use super::record::Record;
use super::server::{Server, Stored, key_of, text};
use crate::api::{Bundle, BundleDeployment, Cluster, GitRepo, HelmOp, ImageScan, Policy, Reason};
use crate::controllers::config::{CONFIG, KNOWN_HOSTS};
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

#[derive(Debug, Default)]
pub(super) struct Survey {
    pub namespace: String,
    /// The Deployments of that namespace, and Fleet's agents and Plimsoll's controllers in any.
    pub programs: Vec<Program>,
    /// From the ConfigMap `fleet-controller`.
    pub config: Value,
    pub known_hosts: String,
    /// The values that Rancher adds to Fleet's chart, if it has the ConfigMap for them.
    pub rancher_values: Option<Value>,
    pub record: Option<Record>,
    pub resources: Resources,
    /// The reads that failed. The fields above are empty in their place.
    pub unread: Vec<Failure>,
}

/// Fleet's own kinds, in all namespaces.
#[derive(Debug, Default)]
pub(super) struct Resources {
    pub git_repos: Vec<GitRepo>,
    pub helm_ops: Vec<HelmOp>,
    /// Without their files.
    pub bundles: Vec<Bundle>,
    pub deployments: Vec<BundleDeployment>,
    pub clusters: Vec<Cluster>,
    pub image_scans: Vec<ImageScan>,
    pub policies: Vec<Policy>,
    /// About objects that are not in the form of their kind.
    pub malformed: Vec<Finding>,
}

impl Survey {
    /// Fails only for what trying again may cure.
    pub(super) async fn read(server: &Server, namespace: &str) -> Result<Self> {
        let mut unread = Vec::new();
        let is_relevant =
            |it: &Program| *it.key.namespace == *namespace || *it.key.name == *AGENT || it.release.is_some();
        let programs = server.list::<Deployment, _>("", "", |it| Some(Program::of(it)).filter(is_relevant)).await;
        let config = entry(server, &Key::new(namespace, CONFIG.fleets), "config").await;
        let known_hosts = entry(server, &Key::new(namespace, KNOWN_HOSTS.fleets), "known_hosts").await;
        let mut survey = Self {
            namespace: namespace.into(),
            programs: noting(programs, &mut unread)?,
            config: noting(config.and_then(|config| parse_config(&config, namespace)), &mut unread)?,
            known_hosts: noting(known_hosts, &mut unread)?,
            rancher_values: noting(rancher::read(server).await, &mut unread)?,
            record: noting(Record::read(server, namespace).await, &mut unread)?,
            ..Self::default()
        };
        if unread.is_empty() && survey.program(Role::Controller).is_none() {
            let message = format!("there is no Deployment {namespace}/fleet-controller; check --context and -n");
            return Err(Failure::new(Reason::SpecInvalid, message));
        }
        survey.resources = Resources::read(server, &mut unread).await?;
        Ok(Self { unread, ..survey })
    }
}

impl Resources {
    pub(super) async fn read(server: &Server, unread: &mut Vec<Failure>) -> Result<Self> {
        let mut malformed = Vec::new();
        let without_files = |bundle: &mut Bundle| bundle.spec.resources = Vec::new();
        Ok(Self {
            git_repos: noting(all(server, &mut malformed, |_| ()).await, unread)?,
            helm_ops: noting(all(server, &mut malformed, |_| ()).await, unread)?,
            bundles: noting(all(server, &mut malformed, without_files).await, unread)?,
            deployments: noting(all(server, &mut malformed, |_| ()).await, unread)?,
            clusters: noting(all(server, &mut malformed, |_| ()).await, unread)?,
            image_scans: noting(all(server, &mut malformed, |_| ()).await, unread)?,
            // An older Fleet has no such kind.
            policies: match all(server, &mut malformed, |_| ()).await {
                Err(failure) if failure.reason == Reason::KindNotFound => Vec::new(),
                policies => noting(policies, unread)?,
            },
            malformed,
        })
    }
}

fn noting<T: Default>(read: Result<T>, unread: &mut Vec<Failure>) -> Result<T> {
    match read {
        Err(failure) if !failure.is_retryable() || failure.reason == Reason::KindNotFound => {
            unread.push(failure);
            Ok(T::default())
        }
        other => other,
    }
}

async fn all<K: Stored>(server: &Server, malformed: &mut Vec<Finding>, trim: fn(&mut K)) -> Result<Vec<K>> {
    let parse = |object: &Value| match serde_path_to_error::deserialize::<_, K>(object) {
        Ok(mut parsed) => {
            parsed.meta_mut().managed_fields = None;
            trim(&mut parsed);
            Some(parsed)
        }
        Err(error) => {
            let what = format!("{} {}", K::kind(&()), key_of(object));
            let message = format!("{what} cannot be read at {}; mend or delete it", error.path());
            malformed.push(Finding::blocking(Subject::Installation, message));
            None
        }
    };
    server.list::<K, _>("", "", parse).await
}

/// Empty if there is no such ConfigMap.
async fn entry(server: &Server, key: &Key, name: &str) -> Result<String> {
    Ok(text(&server.get::<ConfigMap>(key).await?.unwrap_or_default()["data"][name]).into())
}

fn parse_config(config: &str, namespace: &str) -> Result<Value> {
    crate::yaml::first_document(config.as_bytes()).ok().filter(|it| it.is_object() || it.is_null()).ok_or_else(|| {
        let message = format!("the key config of ConfigMap {namespace}/fleet-controller is no JSON object; mend it");
        Failure::new(Reason::SpecInvalid, message)
    })
}
