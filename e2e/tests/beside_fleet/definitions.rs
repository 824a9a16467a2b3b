//! A Rancher upgrade applies Fleet's CRDs again.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, Launch, World, condition, greeting, is_ready, items, text};

use super::has_metric;
use crate::edge::Edge;
use crate::story::{Story, is_described_with};

const KINDS: [&str; 3] = ["gitrepos", "bundles", "bundledeployments"];
const ONLY_OURS: [&str; 6] = ["assertions", "confirmDeletion", "gate", "failures", "steps", "intent"];
const SPEC_FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";

fn strip(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, _| !ONLY_OURS.contains(&name.as_str()));
            fields.values_mut().for_each(strip);
        }
        Value::Array(entries) => entries.iter_mut().for_each(strip),
        _ => {}
    }
}

/// They lack our fields, and have one that we do not know.
async fn apply_fleets_crds(plane: &ControlPlane, kinds: &[&str]) -> Result<()> {
    for kind in kinds {
        let crd = plane.object("CustomResourceDefinition", "", &format!("{kind}.fleet.cattle.io"));
        let mut stored = crd.get().await?;
        strip(&mut stored);
        stored.pointer_mut(SPEC_FIELDS).unwrap()["ofANewerFleet"] = json!({"type": "string"});
        crd.patch(json!({"spec": {"versions": stored["spec"]["versions"]}})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn fleets_crds_stop_the_controller_until_they_are_restored_and_a_false_assertion_stays_red() -> Result<()> {
    let (plane, edge) = tokio::try_join!(ControlPlane::management(), ControlPlane::api_only())?;
    let watchful = Launch::default().values(json!({"restoreCRDs": false}));
    let mut world = World::on(plane.clone(), watchful).await?.in_own_workspace().await?;
    let edge = Edge::join(&world, edge, json!({})).await?;
    let deployment = world.bundle_deployment_on(&edge.cluster.name, "").await?;
    let assertion = json!({"name": "polite", "apiVersion": "v1", "kind": "ConfigMap", "objectName": "greeting", "expression": "self.data.value == 'hello'"});
    let repo = world
        .repo_with(files! {"it.yaml" => greeting("go away"), "fleet.yaml" => json!({"assertions": [assertion]})})
        .await?;
    let app = world.create_gitrepo(&repo, json!({})).await?;
    let confirming = json!({"confirmDeletion": ["Secret"], "targets": [{"clusterName": "none"}]});
    let careful = world.create_gitrepo_named("careful", &repo, confirming.clone()).await?;
    app.fails_with("AssertionFailed").await?;
    careful.has("/status/commit", repo.head()).await?;
    plane.object("ConfigMap", testbed::SYSTEM_NAMESPACE, "plimsoll-has-run").appears().await?;

    // Told not to restore them, it stops and says so.
    apply_fleets_crds(&plane, &KINDS).await?;
    world.controller.becomes_unready("bundledeployments.fleet.cattle.io lacks spec.options.assertions").await?;
    has_metric(&world.controller, "plimsoll_definitions_lacking 3").await?;
    assert!(text(&app.has_event("FieldsLost").await?["message"]).contains("plimsoll crds"));
    plane.object("CustomResourceDefinition", "", "gitrepos.fleet.cattle.io").has_event("FieldsLost").await?;
    assert_eq!(world.controller.post_webhook(&[], "").await?.0, 503);
    let writes_before = plane.writes().len();

    // Somebody else's write erases the fields for good, and the agent does not take that for success.
    careful.until("be pruned", |it| it["spec"]["confirmDeletion"].is_null()).await?;
    world.bundle("").until("be pruned", |it| it["spec"]["assertions"].is_null()).await?;
    deployment.until("be pruned", |it| it["spec"]["options"]["assertions"].is_null()).await?;
    for object in [&careful, &world.bundle(""), &deployment] {
        object.patch(json!({"metadata": {"annotations": {"touched": "yes"}}})).await?;
    }
    deployment.until("be held", |it| condition(it, "Ready").is_some_and(|it| it.reason == "FieldsLost")).await?;
    let is_ours = |it: &testbed::Write| it.user.ends_with(":plimsoll") && it.resource != "events";
    assert_eq!(plane.writes().split_off(writes_before).into_iter().filter(is_ours).collect::<Vec<_>>(), []);

    // It has run here before, so it restores them at a start too. What it wrote heals, and what a user wrote says so.
    world.controller.kill();
    world.controller = Launch::default().start(&plane).await?;
    let story = Story { world, repo, app };
    let (world, history) = (&story.world, story.app.record().await?);
    deployment.has("/spec/options/assertions/0/name", "polite").await?;
    deployment.fails_with("AssertionFailed").await?;
    story.app.fails_with("AssertionFailed").await?;
    is_described_with(&careful, "FieldsLost", "confirmDeletion").await?;
    let generation = careful.patch_spec(json!({"forceSyncGeneration": 1})).await?["metadata"]["generation"].take();
    careful.has("/status/observedGeneration", generation).await?;
    careful.fails_with("FieldsLost").await?;
    careful.patch_spec(confirming).await?;
    careful.has_condition("Accepted", "True").await?;

    // And while it runs.
    apply_fleets_crds(&plane, &["bundles"]).await?;
    has_metric(&world.controller, "plimsoll_definitions_restored_total 4").await?;
    world.controller.becomes_ready().await?;
    for kind in KINDS {
        let crd = plane.object("CustomResourceDefinition", "", &format!("{kind}.fleet.cattle.io")).get().await?;
        assert_eq!(crd.pointer(SPEC_FIELDS).unwrap()["ofANewerFleet"]["type"], "string");
    }
    let restored = plane.object("CustomResourceDefinition", "", "bundles.fleet.cattle.io").get().await?;
    let owners = items(&restored["metadata"]["managedFields"])
        .iter()
        .filter(|it| it["fieldsV1"]["f:spec"]["f:versions"].is_object());
    assert_eq!(json!(Vec::from_iter(owners.map(|it| [&it["manager"], &it["operation"]]))), json!([["helm", "Apply"]]));
    assert_eq!(items(&world.bundle("").get().await?["spec"]["assertions"]).len(), 1);
    assert!(!history.versions().iter().any(is_ready));
    story.deploy(files! {"it.yaml" => greeting("hello")}).await?;
    edge.plane.object("ConfigMap", &world.name, "greeting").has("/data/value", "hello").await.map(drop)
}
