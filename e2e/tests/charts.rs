//! The Helm charts. Every other story also runs with their ServiceAccount, arguments and environment.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, SYSTEM_NAMESPACE, chart_path, helm, plimsoll, text};

const IMAGE: &str = "--set=image.repository=plimsoll";

#[tokio::test]
async fn the_charts_pass_lint_and_refuse_bad_values() -> Result<()> {
    helm(["lint", "--strict"]).arg(chart_path("plimsoll-crd")).stdout().await?;
    for chart in ["plimsoll", "plimsoll-agent"] {
        helm(["lint", "--strict", IMAGE]).arg(chart_path(chart)).stdout().await?;
        for (values, named) in
            [("replicas=2", "image.repository"), ("replica=2", "replica"), ("retryBudget=soon", "retryBudget")]
        {
            let refused = helm(["template", "--set", values]).arg(chart_path(chart)).output().await?;
            assert!(refused.code == Some(1) && refused.stderr.contains(named), "{refused:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_charts_install_and_their_pods_meet_the_restricted_standard() -> Result<()> {
    let plane = ControlPlane::downstream().await?;
    let restricted = json!({"name": SYSTEM_NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    plane.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": restricted})).await?;
    let install = |chart: &str, values: Value| {
        let helm = plane.helm(["install", chart, "--namespace", SYSTEM_NAMESPACE, "--values=-"]);
        helm.arg(chart_path(chart)).stdin(values.to_string())
    };

    install("plimsoll-crd", json!({})).stdout().await?;
    for crd in plane.api().list("CustomResourceDefinition", "", "").await? {
        plane
            .object("CustomResourceDefinition", "", text(&crd["metadata"]["name"]))
            .has_condition("Established", "True")
            .await?;
    }
    let difference = plane.kubectl(["diff", "--server-side", "-f", "-"]).stdin(plimsoll(["crds"]).stdout().await?);
    assert_eq!(difference.stdout().await?, "");

    for kind in ["ServiceMonitor", "PrometheusRule"] {
        plane.apply(monitoring_crd(kind)).await?.has_condition("Established", "True").await?;
    }
    let everything = json!({
        "replicas": 2,
        "shards": [{"id": "europe", "nodeSelector": {"region": "eu"}}],
        "knownHosts": {"public": false, "extra": ["git.example.com ssh-ed25519 AAAA"]},
        "metrics": {"serviceMonitor": {"enabled": true}, "alerts": {"enabled": true}},
    });
    install("plimsoll", everything).arg(IMAGE).stdout().await?;
    install("plimsoll-agent", json!({"replicas": 2})).arg(IMAGE).stdout().await?;

    let installed = |kind, name| plane.object(kind, SYSTEM_NAMESPACE, name);
    for name in ["plimsoll", "plimsoll-shard-europe", "plimsoll-agent"] {
        let deployment = installed("Deployment", name).has("/status/availableReplicas", 2).await?;
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        assert_eq!(container["args"].to_string().contains("--shard-id=europe"), name.contains("shard"));
    }
    for (service, pods) in [("gitjob", 2), ("plimsoll-metrics", 4)] {
        let selector = installed("Service", service).get().await?["spec"]["selector"].take();
        let pairs = selector.as_object().unwrap().iter().map(|(key, value)| format!("{key}={}", text(value)));
        let selected = plane.api().list("Pod", SYSTEM_NAMESPACE, &pairs.collect::<Vec<_>>().join(",")).await?;
        assert_eq!(selected.len(), pods, "{service}");
    }
    let known_hosts = installed("ConfigMap", "known-hosts").get().await?;
    assert_eq!(text(&known_hosts["data"]["known_hosts"]).trim(), "git.example.com ssh-ed25519 AAAA");
    assert!(installed("ServiceMonitor", "plimsoll").exists().await?);
    assert!(installed("PrometheusRule", "plimsoll").exists().await?);

    plane.helm(["uninstall", "plimsoll-crd", "--namespace", SYSTEM_NAMESPACE]).stdout().await?;
    let kept = plane.object("CustomResourceDefinition", "", "gitrepos.fleet.cattle.io").get().await?;
    assert!(kept["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}

/// Stands in for one of the Prometheus Operator's.
fn monitoring_crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
