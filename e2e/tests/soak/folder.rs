//! One bundle of a story: its files, and what they should deploy.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::manifests::{deployment, job, merged};

use crate::story::{CHART, Files, annotated, as_hook, map, secret};

/// In a Secret's manifest and in Helm values.
pub const PLANTED_SECRET: &str = "planted-7c1e5b9d3a";
/// On each ConfigMap, with the world's name.
pub const STORY_LABEL: &str = "testbed.plimsoll.dev/story";
/// On the ConfigMaps of a folder that has `helm.atomic`.
pub const ATOMIC_ANNOTATION: &str = "testbed.plimsoll.dev/atomic";

/// Where a story is deployed.
#[derive(Clone)]
pub struct Site {
    /// The world's.
    pub name: String,
    /// The first is the canary, if there are two.
    pub clusters: &'static [&'static str],
}

impl Site {
    /// The clusters are one API server, so each has namespaces of its own.
    pub fn namespace(&self, cluster: &str, area: &str) -> String {
        format!("{}-{cluster}-{area}", self.name)
    }

    pub fn bundle(&self, folder: &str) -> String {
        format!("{}-apps-{folder}", self.name)
    }
}

/// The stage at which a folder fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Break {
    FleetYaml,
    Value,
    Render,
    Refusal,
    PreHook,
    PostHook,
    /// A hook that never ends.
    Hang,
}

impl Break {
    pub const ALL: [Self; 7] =
        [Self::FleetYaml, Self::Value, Self::Render, Self::Refusal, Self::PreHook, Self::PostHook, Self::Hang];
}

#[derive(Clone, Debug, Default)]
pub struct Folder {
    /// The names and values of its ConfigMaps. Never empty.
    pub objects: BTreeMap<String, String>,
    /// Stands for its namespace on every cluster.
    pub area: String,
    pub release_name: Option<String>,
    pub is_chart: bool,
    pub is_gated: bool,
    pub is_atomic: bool,
    pub is_paused: bool,
    /// The selector of a Deployment, which only `helm.force` can change.
    pub forced_selector: Option<String>,
    pub broken: Option<Break>,
}

impl Folder {
    /// Its files, by their paths within it.
    pub fn files(&self, name: &str, site: &Site) -> Files {
        let mut manifests = self.manifests(name, site);
        let mut files = match self.broken {
            Some(Break::FleetYaml) => files! {"fleet.yaml" => "helm: ["},
            _ => files! {"fleet.yaml" => self.options(site)},
        };
        if self.is_chart {
            files.extend(files! {"Chart.yaml" => CHART});
            manifests.iter_mut().for_each(|(path, _)| path.insert_str(0, "templates/"));
        }
        [files, manifests].concat()
    }

    fn options(&self, site: &Site) -> Value {
        let own = |it: &&str| json!({"name": it, "clusterName": it, "namespace": site.namespace(it, &self.area)});
        let partition = |it: &&str| json!({"name": it, "clusterName": it, "gate": *it == site.clusters[0]});
        let zone = (self.broken == Some(Break::Value)).then_some("${ .ClusterLabels.absent }");
        let options = json!({
            "paused": self.is_paused,
            "targetCustomizations": Value::from_iter(site.clusters.iter().map(own)),
            "rolloutStrategy": self.is_gated.then(|| json!({"partitions": Value::from_iter(site.clusters.iter().map(partition))})),
            "helm": {
                "releaseName": self.release_name,
                "atomic": self.is_atomic,
                "timeoutSeconds": (self.broken == Some(Break::Hang)).then_some(2),
                "force": self.forced_selector.is_some(),
                "values": {"password": PLANTED_SECRET, "zone": zone},
            },
        });
        // Drops what is null.
        merged(json!({}), options)
    }

    fn manifests(&self, name: &str, site: &Site) -> Files {
        // Equal contents would share one artifact with the other seeds, which have registries of their own.
        let mut files =
            files! {"secret.yaml" => format!("# {}\n{}", site.name, secret(name, json!({"password": PLANTED_SECRET})))};
        for (object, value) in &self.objects {
            let labelled = merged(map(object, value), json!({"metadata": {"labels": {STORY_LABEL: site.name}}}));
            let manifest = if self.is_atomic { annotated(labelled, ATOMIC_ANNOTATION, true) } else { labelled };
            files.extend(files! {format!("{object}.yaml") => manifest});
        }
        if let Some(selector) = &self.forced_selector {
            let idle = json!({"metadata": {"name": name}, "spec": {"replicas": 0}});
            files.extend(files! {"workload.yaml" => merged(deployment(selector, "ok"), idle)});
        }
        files.extend(self.broken_manifest(name).map(|manifest| ("broken.yaml".to_owned(), manifest)));
        files
    }

    fn broken_manifest(&self, name: &str) -> Option<String> {
        let hook = |events| as_hook(job(name, "exit-1"), events).to_string();
        Some(match self.broken? {
            Break::FleetYaml | Break::Value => return None,
            Break::Render if self.is_chart => r#"{{ required "a port is needed" .Values.port }}"#.to_owned(),
            Break::Render => format!("kind: Secret\nstringData: {{password: [{PLANTED_SECRET}"),
            Break::Refusal => map("Not_A_Name", "").to_string(),
            Break::PreHook => hook("pre-install,pre-upgrade"),
            Break::PostHook => hook("post-install,post-upgrade"),
            Break::Hang => as_hook(job(name, "hold"), "pre-install,pre-upgrade").to_string(),
        })
    }
}
