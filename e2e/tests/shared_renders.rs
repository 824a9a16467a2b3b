//! Direct clusters share a run of Helm, where that gives each what it would have got alone.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, CountingHelm, Launch, World, greeting, text};

use crate::story::{CHART, Story, map, widget_kind};

#[tokio::test]
async fn clusters_share_a_render_unless_the_chart_can_tell_them_apart() -> Result<()> {
    let helm = CountingHelm::new().await?;
    let (management, one, two, three) = tokio::try_join!(
        ControlPlane::management(),
        ControlPlane::api_only(),
        ControlPlane::api_only(),
        ControlPlane::api_only()
    )?;
    let world = World::on(management, Launch::default().env("PATH", &helm.path)).await?.in_own_workspace().await?;
    let planes = [one, two, three];
    for (name, plane) in ["one", "two", "three"].into_iter().zip(&planes) {
        world.add_cluster(name, json!({"name": name}), &plane.kubeconfig_at(plane.api().url())).await?;
        plane
            .apply(testbed::manifests::merged(map("place", name), json!({"metadata": {"namespace": "default"}})))
            .await?;
    }
    world.in_workspace("ClusterGroup", "default").has("/status/clusterCount", planes.len()).await?;
    planes[2].apply(widget_kind(&world)).await?.has_condition("Established", "True").await?;
    let story =
        Story::on(world, files! {"Chart.yaml" => CHART, "templates/it.yaml" => greeting("hi")}, json!({})).await?;
    story.app.becomes_ready().await?;
    assert_eq!(helm.renders()?, 1);

    let render = async |word: &str, fleet_yaml: &str| {
        let before = helm.renders()?;
        story.deploy(files! {"templates/it.yaml" => greeting(word), "fleet.yaml" => fleet_yaml}).await?;
        let mut words = Vec::new();
        for plane in &planes {
            let deployed = plane.object("ConfigMap", &story.world.name, "greeting").get().await?;
            words.push(text(&deployed["data"]["value"]).to_owned());
        }
        anyhow::Ok((helm.renders()? - before, words.join(" ")))
    };
    let has_widgets = format!("{{{{ .Capabilities.APIVersions.Has `{}.example.com/v1/Widget` }}}}", story.world.name);
    assert_eq!(render(&has_widgets, "{}").await?, (2, "false false true".into()));
    let place = "{{ (lookup `v1` `ConfigMap` `default` `place`).data.value }}";
    assert_eq!(render(place, "{}").await?, (3, "one two three".into()));
    let by_label = "helm: {values: {name: '${ .ClusterLabels.name }'}}";
    assert_eq!(render("{{ .Values.name }}", by_label).await?, (3, "one two three".into()));
    let (runs, passwords) = render("{{ randAlphaNum 20 }}", "{}").await?;
    assert_eq!((runs, BTreeSet::from_iter(passwords.split(' ')).len()), (3, 3));
    Ok(())
}
