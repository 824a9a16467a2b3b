//! Drift is a change to a field that we set, and nothing else.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{Launch, Object, World, condition, greeting, items, text};

use crate::story::{Story, map, secret, widget, widget_kind};

/// Waits until the one modified object has a change that says `words`.
async fn drifts(story: &Story, words: &str) -> Result<Value> {
    let says = |it: &Value| it["status"]["modifiedStatus"].to_string().contains(words);
    let deployed = story.world.bundle_deployment("").await?.until(&format!("drift, saying {words:?}"), says).await?;
    assert_eq!(items(&deployed["status"]["modifiedStatus"]).len(), 1, "{deployed:#}");
    Ok(deployed)
}

async fn edit(story: &Story, object: &Object, kind: &str, patch: Value) -> Result<()> {
    let args =
        ["patch", kind, &object.name, "--namespace", &object.namespace, "--type=merge", "--field-manager=night-shift"];
    story.world.plane.kubectl(args).arg("--patch").arg(patch.to_string()).stdout().await.map(drop)
}

#[tokio::test]
async fn drift_names_the_field_and_who_changed_it_but_never_a_secret() -> Result<()> {
    let files =
        files! {"it.yaml" => greeting("hello"), "secret.yaml" => secret("login", json!({"token": "from-git-4711"}))};
    let story = Story::deployed(files, json!({})).await?;
    let (map, login) = (story.world.object("ConfigMap", "greeting"), story.world.object("Secret", "login"));

    edit(&story, &map, "configmap", json!({"data": {"value": "edited"}})).await?;
    assert!(
        drifts(&story, "night-shift").await?["status"]["modifiedStatus"][0]["changes"]
            .to_string()
            .contains("data.value")
    );
    story.app.has("/status/display/state", "Modified").await?;
    edit(&story, &map, "configmap", json!({"data": {"value": "hello"}})).await?;
    story.app.becomes_ready().await?;

    edit(&story, &login, "secret", json!({"stringData": {"token": "by-hand-0815"}})).await?;
    let shown = format!(
        "{} {}",
        drifts(&story, "data.token").await?,
        story.app.has("/status/display/state", "Modified").await?
    );
    for hidden in ["from-git-4711", "by-hand-0815", "ZnJvbS1naXQtNDcx", "YnktaGFuZC0wODE1"] {
        assert!(!shown.contains(hidden) && !story.world.controller.log().contains(hidden), "{shown}");
    }

    let rule = json!({"apiVersion": "v1", "kind": "Secret", "name": "login", "jsonPointers": ["/data/token"]});
    story.deploy(files! {"fleet.yaml" => json!({"diff": {"comparePatches": [rule]}})}).await?;
    edit(&story, &login, "secret", json!({"stringData": {"token": "rotated"}})).await?;
    map.delete().await?;
    drifts(&story, "\"missing\":true").await.map(drop)
}

#[tokio::test]
async fn defaults_quantities_injected_fields_and_autoscaled_replicas_are_not_drift() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let container = json!({
        "name": "main", "image": "ok", "env": [], "args": [],
        "resources": {"requests": {"cpu": "1000m", "memory": "1024Mi"}, "limits": {"cpu": 2}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch", "readOnly": false}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}], "tolerations": [], "hostNetwork": false});
    let web = merged(
        deployment("web", "ok"),
        json!({"spec": {"replicas": 1, "template": {"spec": pod}}, "status": {"replicas": 9}}),
    );
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 5},
    });
    let hook = |ca: &str| {
        let client = json!({"service": {"name": "none", "namespace": world.name}, "caBundle": ca});
        json!([{"name": "check.example.com", "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": []}])
    };
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": world.name}, "webhooks": hook(""),
    });
    let injected = json!({"webhooks": hook("aW5qZWN0ZWQ=")});
    let files = files! {
        "fleet.yaml" => json!({"defaultNamespace": world.name}),
        "web.yaml" => web, "autoscaler.yaml" => autoscaler, "webhook.yaml" => webhook, "marker.yaml" => map("marker", "a"),
    };
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;
    let history = world.bundle_deployment("").await?.record().await?;

    let (web, webhook) =
        (world.object("Deployment", "web"), world.object("ValidatingWebhookConfiguration", &world.name));
    web.patch(json!({"metadata": {"labels": {"added": "by-another"}}, "spec": {"replicas": 3}})).await?;
    webhook.patch(injected).await?;
    web.has("/status/readyReplicas", 3).await?;
    world.controller.restart().await?;
    // Real drift shows that everything has been compared.
    world.object("ConfigMap", "marker").patch(json!({"data": {"value": "b"}})).await?;
    drifts(&story, "marker").await?;
    for version in history.versions() {
        assert!(items(&version["status"]["modifiedStatus"]).iter().all(|it| it["name"] == "marker"), "{version:#}");
    }

    story.deploy(files! {"marker.yaml" => map("marker", "c")}).await?;
    assert_eq!(web.get().await?["spec"]["replicas"], 3);
    assert_eq!(webhook.get().await?["webhooks"][0]["clientConfig"]["caBundle"], "aW5qZWN0ZWQ=");
    Ok(())
}

#[tokio::test]
async fn correction_restores_only_what_drifted_and_backs_off_from_a_fight() -> Result<()> {
    let story =
        Story::deployed(files! {"it.yaml" => greeting("hello")}, json!({"correctDrift": {"enabled": true}})).await?;
    let map = story.world.object("ConfigMap", "greeting");
    map.delete().await?;
    map.appears().await?;
    for _ in 0..2 {
        edit(&story, &map, "configmap", json!({"data": {"value": "edited", "theirs": "stays"}})).await?;
        assert_eq!(map.has("/data/value", "hello").await?["data"]["theirs"], "stays");
    }
    edit(&story, &map, "configmap", json!({"data": {"value": "edited"}})).await?;
    drifts(&story, "backing off").await?;
    map.has("/data/value", "hello").await?;
    assert_eq!(story.world.api().list("Secret", &story.world.name, "owner=helm").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_custom_resource_is_healthy_unless_a_standard_condition_says_otherwise() -> Result<()> {
    let world = World::start().await?;
    let files = files! {"a.yaml" => widget(&world, "one"), "z.yaml" => widget_kind(&world), "it.yaml" => greeting("a")};
    let options = json!({"defaultNamespace": world.name});
    let story =
        Story::on(world, [files, files! {"fleet.yaml" => options}].concat(), json!({"targetNamespace": null})).await?;
    let history = story.app.record().await?;
    story.app.becomes_ready().await?;
    let set_conditions = async |conditions: &[(&str, &str)]| {
        let conditions: Vec<_> =
            conditions.iter().map(|(kind, status)| json!({"type": kind, "status": status})).collect();
        let kind = format!("widgets.{}.example.com", story.world.name);
        let args = [
            "patch",
            &kind,
            "one",
            "--namespace",
            &story.world.name,
            "--subresource=status",
            "--type=merge",
            "--patch",
        ];
        story.world.plane.kubectl(args).arg(json!({"status": {"conditions": conditions}}).to_string()).stdout().await
    };
    set_conditions(&[("Failed", "False"), ("Polished", "False")]).await?;
    story.deploy(files! {"it.yaml" => greeting("b")}).await?;
    assert!(history.versions().iter().all(|version| testbed::failures(version).is_empty()));

    set_conditions(&[("Ready", "False")]).await?;
    story
        .app
        .until("wait for it", |app| {
            condition(app, "Ready").is_some_and(|it| it.message.to_lowercase().contains("widget"))
        })
        .await?;
    let ignoring = merged(options, json!({"ignore": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    assert_eq!(text(&story.deploy(files! {"fleet.yaml" => ignoring}).await?["status"]["display"]["state"]), "");
    Ok(())
}
