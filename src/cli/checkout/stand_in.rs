//! The cluster that `render` and `lint` pretend to deploy to.

use std::path::{Path, PathBuf};

use clap::Args;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{parse_label, read_file};
use crate::api::keys::{LOCAL_CLUSTER, LOCAL_NAMESPACE};
use crate::api::{Cluster, ClusterGroup, Reason};
use crate::controllers::local_cluster;
use crate::error_handling::{Failure, Result};
use crate::yaml;

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "The cluster")]
pub struct StandIn {
    /// Its name [default: local]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// One of its labels; repeat it, or separate with commas
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    cluster_label: Vec<(String, String)>,
    /// A Cluster and any ClusterGroups, as kubectl prints them
    #[arg(long, value_name = "FILE")]
    cluster_file: Option<PathBuf>,
    #[command(flatten)]
    pub capabilities: Capabilities,
}

/// What charts are told of a cluster that cannot be asked.
#[derive(Debug, Default, Args)]
pub struct Capabilities {
    /// The Kubernetes version that charts see [default: Helm's]
    #[arg(long, value_name = "VERSION", default_value = "", hide_default_value = true)]
    kube_version: String,
    /// An API that charts see besides the built-in ones, as GROUP/VERSION or GROUP/VERSION/KIND; repeat it, or separate
    /// with commas
    #[arg(long, value_name = "API", value_delimiter = ',')]
    pub api_versions: Vec<String>,
}

impl Capabilities {
    pub fn are_given(&self) -> bool {
        !self.kube_version.is_empty() || !self.api_versions.is_empty()
    }

    pub fn kube_version(&self) -> String {
        let is_bare = self.kube_version.starts_with(|c: char| c.is_ascii_digit());
        format!("{}{}", if is_bare { "v" } else { "" }, self.kube_version)
    }
}

impl StandIn {
    pub fn is_described(&self) -> bool {
        self.cluster_name.is_some() || self.cluster_file.is_some() || !self.cluster_label.is_empty()
    }

    pub fn cluster(&self, namespace: &str) -> Result<(Cluster, Vec<ClusterGroup>)> {
        let name = self.cluster_name.as_deref().unwrap_or(LOCAL_CLUSTER);
        let (mut cluster, mut groups) = match &self.cluster_file {
            Some(path) => self.read(path)?,
            None if (namespace, name) == (LOCAL_NAMESPACE, LOCAL_CLUSTER) => {
                let (cluster, group) = local_cluster();
                (cluster, vec![group])
            }
            None => Default::default(),
        };
        cluster.metadata.name.get_or_insert_with(|| name.into());
        cluster.labels_mut().extend(self.cluster_label.iter().cloned());
        for metadata in groups.iter_mut().map(|group| &mut group.metadata).chain([&mut cluster.metadata]) {
            metadata.namespace.get_or_insert_with(|| namespace.into());
        }
        Ok((cluster, groups))
    }

    fn read(&self, path: &Path) -> Result<(Cluster, Vec<ClusterGroup>)> {
        let shown = path.to_string_lossy();
        let documents = yaml::documents(&read_file("--cluster-file", path)?);
        let documents = documents.map_err(|error| error.in_file(Reason::SpecInvalid, &shown))?;
        let unlisted = |document: Value| document["items"].as_array().cloned().unwrap_or_else(|| vec![document]);
        let objects: Vec<Value> = documents.into_iter().flat_map(|document| unlisted(document.value)).collect();
        let mut clusters: Vec<Cluster> = of_kind(&objects, "Cluster", &shown)?;
        clusters.retain(|cluster| self.cluster_name.is_none() || cluster.metadata.name == self.cluster_name);
        match <[Cluster; 1]>::try_from(clusters) {
            Ok([cluster]) => Ok((cluster, of_kind(&objects, "ClusterGroup", &shown)?)),
            Err(clusters) => {
                let message =
                    format!("{} Clusters match; give exactly one, or pick it with --cluster-name", clusters.len());
                Err(Failure::new(Reason::SpecInvalid, message).in_file(&shown, None))
            }
        }
    }
}

fn of_kind<K: DeserializeOwned>(objects: &[Value], kind: &str, file: &str) -> Result<Vec<K>> {
    let decode = |object| {
        serde_path_to_error::deserialize(object)
            .map_err(|error| Failure::new(Reason::SpecInvalid, format!("{kind}: {error}")).in_file(file, None))
    };
    objects.iter().filter(|object| object["kind"] == kind).map(decode).collect()
}
