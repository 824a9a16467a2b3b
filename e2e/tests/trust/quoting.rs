//! Renderers and servers quote what they are given.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{Answer, Fault, Launch, Server, World, eventually, scratch_dir, text};

use super::planted::{PASSWORD, chart, has_password, play, search_files};
use crate::story::{is_described_with, map};

#[tokio::test]
async fn no_failure_quotes_a_decrypted_value() -> Result<()> {
    play(World::start().await?, async |scene| {
        let (values, key) = (scene.encrypted_values(json!({"password": PASSWORD})).await?, &scene.key);
        let failing = |folder: &str, template: &str| {
            [chart(folder, &values), files! {format!("{folder}/templates/it.yaml") => template}].concat()
        };
        let labelled = merged(map("labelled", ""), json!({"metadata": {"labels": {"a": PASSWORD}}}));
        let others = files! {
            "kustomize/kustomization.yaml" => "resources: [db.bin]",
            "kustomize/db.bin" => key.encrypt("db.bin", format!("kind: *{PASSWORD}")).await?,
            "label/it.yaml" => key.encrypt("it.yaml", labelled.to_string()).await?,
            "image/it.yaml" => key.encrypt("it.yaml", deployment("web", "pull-error:pl4nted-Zq7").to_string()).await?,
        };
        let files = [
            failing("fail", r#"{{ fail (printf "too weak: %s" (upper .Values.password)) }}"#),
            failing("encoded", r#"{{ printf "u:%s" .Values.password | b64enc | fail }}"#),
            failing("cut", "{{ trunc 8 .Values.password | fail }}"),
            others,
        ];
        let receiver = Server::mock().await?;
        receiver.intercept(|_| Some(Fault::Answer(Answer::status(200))));
        let (spec, url) = (json!({"type": "Webhook"}), json!({"url": receiver.url()}));
        scene.world.create_notifier("hook", spec, url).await?.becomes_ready().await?;
        let (_repo, app) = scene.start(files.concat(), json!({"paths": ["*"]})).await?;
        is_described_with(&app, "RenderFailed", "fail/templates/it.yaml:1: too weak: [redacted]").await?;
        let stalled = [("encoded", "RenderFailed"), ("cut", "RenderFailed"), ("kustomize", "RenderFailed")];
        for (folder, reason) in stalled.into_iter().chain([("label", "ApplyRejected"), ("image", "WorkloadFailed")]) {
            let failure = scene.world.bundle(folder).fails_with(reason).await?;
            assert!(folder == "kustomize" || failure.message.contains("[redacted]"), "{failure:?}");
        }
        let why = scene
            .world
            .plane
            .plimsoll(["why", &format!("gitrepo/{}", app.name), "-n", &app.namespace])
            .output()
            .await?;
        assert!(why.stdout.contains("too weak") && !has_password(&why.stdout), "{why:?}");
        let told = || Vec::from_iter(receiver.requests().iter().flat_map(|request| request.body.to_vec()));
        let is_told = || async { Ok(String::from_utf8_lossy(&told()).contains("[redacted]").then_some(())) };
        eventually("a notification of a failure", is_told).await?;
        assert!(!has_password(told()));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn drift_and_a_rollback_show_no_decrypted_value_after_a_restart() -> Result<()> {
    play(World::with_own_controller(Launch::default()).await?, async |scene| {
        let (world, key) = (&scene.world, &scene.key);
        let encrypted = key.encrypt_data(map("settings", PASSWORD)).await?;
        let files = files! {"fleet.yaml" => "helm: {atomic: true}", "it.yaml" => encrypted};
        let (repo, app) = scene.start(files, json!({})).await?;
        app.becomes_ready().await?;
        world.controller.restart().await?;
        let (settings, deployment) = (world.object("ConfigMap", "settings"), world.bundle_deployment("").await?);
        settings.patch(json!({"data": {"value": "by hand"}})).await?;
        let patch = |it: &Value| it["status"]["modifiedStatus"][0]["patch"].as_str().map(String::from);
        assert_eq!(deployment.shows("drift", patch).await?, r#"{"data":{"value":"[redacted]"}}"#);

        let refused = merged(map("labelled", ""), json!({"metadata": {"labels": {"a": "pl4nted-Zq7 another"}}}));
        repo.push(files! {"new.yaml" => key.encrypt("it.yaml", refused.to_string()).await?}).await?;
        app.fails_with("ApplyRejected").await?;
        deployment.has("/status/release", format!("{0}/{0}:3", world.name)).await?;
        world.controller.restart().await?;
        settings.patch(json!({"data": {"value": "by hand again"}})).await?;
        app.patch_spec(json!({"pollingInterval": "2s"})).await?;
        assert!(app.fails_with("ApplyRejected").await?.message.contains("[redacted]"));

        let shown =
            world.plane.helm(["get", "metadata", &world.name, "--output=json", "-n", &world.name]).stdout().await?;
        let notes: Value = serde_json::from_str(&shown)?;
        assert!(!text(&notes["annotations"]["plimsoll.dev/notes"]).is_empty() && !has_password(&shown), "{shown}");
        let history = world.plane.helm(["history", &world.name, "-n", &world.name]).stdout().await?;
        assert!(!has_password(&history), "{history}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_process_that_was_killed_during_a_render_leaves_no_plaintext_behind() -> Result<()> {
    let temporary = scratch_dir("tmp")?;
    let world = World::with_own_controller(Launch::default().env("TMPDIR", temporary.display())).await?;
    play(world, async |scene| {
        // The renderer outlives the controller, and ends with this server.
        let silent = Server::mock().await?;
        silent.intercept(|_| Some(Fault::Hang));
        let files = files! {
            "kustomization.yaml" => json!({"resources": ["db.yaml", format!("{}/more.yaml", silent.url())]}),
            "db.yaml" => scene.encrypted_secret("db").await?,
        };
        let (_repo, app) = scene.start(files, json!({})).await?;
        silent.has_waiting_clients(1..).await?;
        scene.world.controller.kill();
        assert!(search_files(&temporary).is_err());
        app.patch_spec(json!({"paused": true})).await?;
        scene.world.bundle_deployment("").await?.patch_spec(json!({"paused": true})).await?;
        scene.world.bundle("").patch_spec(json!({"paused": true})).await?;
        scene.world.controller.restart().await?;
        search_files(&temporary)
    })
    .await
}
