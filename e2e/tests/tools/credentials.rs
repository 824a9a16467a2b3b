//! Kubeconfigs whose credentials come from a plugin, as those of managed clusters do.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, Launch, World, folder_with, greeting};

use crate::story::CHART;

/// Like a cloud's, it is found on PATH and needs the user's environment.
const PLUGIN: &str = r#"[ -n "$CLOUD_LOGIN" ] || exit 1
printf '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": "%s"}}' "$CLOUD_LOGIN""#;

#[tokio::test]
async fn a_chart_reads_the_cluster_through_an_exec_plugin_in_the_controller_and_in_diff() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let mut config: Value = serde_json::from_str(&plane.kubeconfig_at(plane.api().url()))?;
    let token = config["users"][0]["user"]["token"].take();
    let token = testbed::text(&token);
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": ["-c", PLUGIN]});
    config["users"][0]["user"] = json!({"exec": exec});
    let kubeconfig = folder_with([("kubeconfig", config.to_string())])?.join("kubeconfig");

    let launch = Launch::default().flag("--kubeconfig", kubeconfig.display()).env("CLOUD_LOGIN", token);
    let world = World::with_own_controller(launch).await?;
    let chart = |word: &str| {
        let found = "{{ (lookup `v1` `Namespace` `` `default`).metadata.name }}";
        let served = "{{ .Capabilities.APIVersions.Has `fleet.cattle.io/v1alpha1` }}";
        [("Chart.yaml", CHART.to_owned()), ("templates/it.yaml", greeting(&format!("{word} {found} {served}")))]
    };
    let app = world.create_gitrepo(&world.repo_with(chart("hello")).await?, json!({})).await?;
    app.becomes_ready().await?;
    assert_eq!(world.greeting().await?, "hello default true");

    let diff = testbed::plimsoll(["diff", &app.name]).env("KUBECONFIG", &kubeconfig).env("CLOUD_LOGIN", token);
    let shown = diff.in_dir(folder_with(chart("bonjour"))?).output().await?;
    assert!(shown.stdout.contains("+  value: bonjour default true"), "{shown:?}");
    assert!(!world.controller.log().contains(token));

    let tenants = world.in_own_workspace().await?;
    let refused =
        tenants.add_cluster("edge", json!({}), &config.to_string()).await?.fails_with("SecretInvalid").await?;
    assert!(refused.message.contains("exec"), "{refused:?}");
    Ok(())
}
