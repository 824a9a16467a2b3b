//! kubectl's flags for finding a cluster.

use std::path::{Path, PathBuf};

use clap::Args;
use kube::api::ListParams;
use kube::{Client, Config};
use tokio::task::JoinSet;

use crate::api::Reason;
use crate::api::keys::LOCAL_NAMESPACE;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Cache, Cached, Selection, call, load_config, segment};

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig file [default: KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in the kubeconfig
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub fn kubeconfig(&self) -> Option<&Path> {
        self.kubeconfig.as_deref()
    }

    pub(crate) fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    pub async fn config(&self) -> Result<Config> {
        load_config(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

/// The one that was asked for, else the context's, else the one for the local cluster.
pub fn namespace_of(asked: Option<&str>, config: &Config) -> String {
    let of_context = Some(config.default_namespace.as_str()).filter(|name| *name != "default");
    asked.or(of_context).unwrap_or(LOCAL_NAMESPACE).into()
}

/// A request for one object of a selection, which shows whether it may be listed.
pub(crate) struct Trial {
    kind: String,
    pub plural: String,
    path: String,
    labels: Option<String>,
}

impl Trial {
    pub fn of<K: Cached>(selection: &Selection) -> Self {
        let path = K::url_path(&(), selection.namespace.as_deref().map(segment).as_deref());
        Self { kind: K::kind(&()).into(), plural: K::plural(&()).into(), path, labels: selection.labels.clone() }
    }

    pub async fn make(&self, client: &Client) -> Result<()> {
        let mut params = ListParams::default().limit(1);
        params.label_selector.clone_from(&self.labels);
        let request = async {
            let request = kube::core::Request::new(&self.path).list_metadata(&params);
            client.request_text(request.map_err(kube::Error::BuildRequest)?).await
        };
        call(format!("list {}", self.plural), request).await.map(drop).map_err(|error| {
            if error.reason() != Reason::KindNotFound {
                return error.into();
            }
            let problem = format!("this cluster has no {} kind", self.kind);
            Failure::new(Reason::SpecInvalid, format!("{problem}; check --context, or install the CRDs"))
        })
    }
}

/// A cache that is filled, and kept so by a task in `watches`.
pub async fn watch<K: Cached>(client: &Client, selection: Selection, watches: &mut JoinSet<()>) -> Result<Cache<K>> {
    // A cache would try for ever, so the first request is made here, where it can fail.
    Trial::of::<K>(&selection).make(client).await?;
    let cache = Cache::new(client.clone(), selection);
    watches.spawn(cache.clone().run());
    cache.synced().await;
    Ok(cache)
}
