//! What is decrypted, and what happens while it cannot be.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::manifests::{job, merged};
use testbed::{AgeKey, Launch, World, eventually, failures, greeting};

use super::planted::{PASSWORD, Scene, chart, play};
use crate::edge::decoded;
use crate::story::{as_hook, fleet, is_described_with, map, runs, secret, widget, widget_kind};

const KEYSTORE: &[u8] = b"\x00\xffpl4nted-Zq7\r\n";

async fn every_kind_of_file(scene: &Scene) -> Result<crate::story::Files> {
    let key = &scene.key;
    let two = ["first", "second"].map(|name| secret(name, json!({"password": PASSWORD})).to_string()).join("\n---\n");
    let generator = json!({"name": "generated", "envs": ["db.env"], "files": ["store.p12"]});
    let kustomization = json!({"secretGenerator": [generator], "generatorOptions": {"disableNameSuffixHash": true}});
    let files = files! {
        "raw/two.yaml" => key.encrypt_data(two).await?.replace('\n', "\r\n"),
        "raw/whole.json" => key.encrypt("it.json", secret("whole", json!({"password": PASSWORD})).to_string()).await?,
        "kustomize/kustomization.yaml" => kustomization,
        "kustomize/db.env" => key.encrypt("db.env", format!("password={PASSWORD}\n")).await?.replace('\n', "\r\n"),
        "kustomize/store.p12" => key.encrypt("store.p12", KEYSTORE).await?,
    };
    Ok([files, chart("chart", &scene.encrypted_values(json!({"password": PASSWORD})).await?)].concat())
}

#[tokio::test]
async fn ciphertext_is_not_deployed_and_each_cure_is_enough() -> Result<()> {
    play(World::start().await?, async |scene| {
        let (world, paths) = (&scene.world, json!({"paths": ["raw", "kustomize", "chart", "plain"]}));
        let files = [every_kind_of_file(scene).await?, files! {"plain/it.yaml" => greeting("hello")}].concat();
        let app = world.create_gitrepo(&world.repo_with(files).await?, paths).await?;
        for file in ["raw/two.yaml", "kustomize/db.env", "chart/secrets.yaml"] {
            is_described_with(&app, "NotDecrypted", file).await?;
        }
        world.bundle("plain").becomes_ready().await?;
        let plain = world.bundle_deployment("plain").await?;
        let id = plain.get().await?["spec"]["deploymentID"].take();
        assert!(!world.object("Secret", "first").exists().await?);

        app.patch_spec(scene.decryption()).await?;
        is_described_with(&app, "SecretNotFound", "spec.decryption.secretName").await?;
        let other = AgeKey::generate().await?;
        scene.store_key(&other).await?;
        let both = format!(
            "encrypted for {}, and Secret fleet-local/{} has {}",
            scene.key.public,
            world.named("age"),
            other.public
        );
        let all_say_so = |it: &Value| failures(it).iter().filter(|it| it.message.contains(&both)).count() == 3;
        app.until("name both sides for each bundle", all_say_so).await?;
        app.fails_with("DecryptionFailed").await?;

        scene.store_key(&scene.key).await?;
        app.becomes_ready().await?;
        for name in ["first", "second", "whole", "generated", "chart"] {
            assert_eq!(scene.password_in(name).await?, PASSWORD, "{name}");
        }
        assert_eq!(
            world.object("Secret", "generated").get().await?["data"]["store.p12"],
            BASE64_STANDARD.encode(KEYSTORE)
        );
        assert_eq!(plain.get().await?["spec"]["deploymentID"], id);
        assert_eq!(world.helm_releases().await?.len(), 4);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_altered_file_holds_what_runs_and_a_new_key_runs_no_hook() -> Result<()> {
    play(World::with_own_controller(Launch::default()).await?, async |scene| {
        let (world, good) = (&scene.world, scene.encrypted_secret("db").await?);
        let jobs = world.api().record("Job", &world.name, "").await?;
        let hook = as_hook(job("migrate", "ok"), "pre-install,pre-upgrade");
        let (repo, app) = scene
            .start(files! {"db.yaml" => good, "hook.yaml" => hook, "old.yaml" => map("old", "")}, json!({}))
            .await?;
        app.becomes_ready().await?;

        let deployment = world.bundle_deployment("").await?;
        let version = deployment.get().await?["spec"]["keysVersion"].take();
        let second = json!({"a.agekey": scene.key.private, "b.agekey": AgeKey::generate().await?.private});
        let keys = world.create_secret(&world.named("age"), "Opaque", second).await?;
        deployment.until("get the new keys", |it| it["spec"]["keysVersion"] != version).await?;
        let renamed =
            world.create_secret(&world.named("renamed"), "Opaque", json!({"a.agekey": scene.key.private})).await?;
        for name in [&renamed.name, &keys.name] {
            app.patch_spec(json!({"decryption": {"secretName": name}})).await?;
            deployment.has("/spec/options/decryption/secretName", &**name).await?;
        }
        deployment.becomes_ready().await?;
        world.controller.restart().await?;

        let renamed = good.replace("name: db", "name: stolen");
        app.has("/status/commit", repo.push([("db.yaml", &*renamed), ("old.yaml", "")]).await?).await?;
        is_described_with(&app, "DecryptionFailed", "db.yaml: the file was altered").await?;
        assert_eq!((runs(&jobs), world.config_maps().await?), (1, vec!["old".to_owned()]));
        assert_eq!(scene.password_in("db").await?, PASSWORD);

        // Without its keys, a deployment can still be paused.
        let copy = world.plane.object("Secret", &deployment.namespace, &format!("{}.age-keys", deployment.name));
        copy.get().await?;
        keys.delete().await?;
        copy.disappears().await?;
        app.patch_spec(json!({"paused": true})).await?;
        deployment.has("/spec/paused", true).await?;
        scene.store_key(&scene.key).await?;
        let commit = repo.push([("db.yaml", good)]).await?;
        app.patch_spec(json!({"paused": false})).await?;
        app.becomes_ready_at(&commit).await?;
        assert!(world.config_maps().await?.is_empty());

        app.becomes_ready_at(&repo.push([("db.yaml", greeting("no secret"))]).await?).await?;
        copy.disappears().await
    })
    .await
}

#[tokio::test]
async fn a_file_that_no_key_opens_fails_only_the_clusters_that_use_it() -> Result<()> {
    play(fleet(&[("dev", json!({"env": "dev"})), ("prod", json!({"env": "prod"}))]).await?, async |scene| {
        let (world, theirs) = (&scene.world, AgeKey::generate().await?);
        let on = |cluster: &str, options| {
            merged(json!({"clusterName": cluster, "namespace": world.named(cluster)}), options)
        };
        let overlays = ["dev", "prod"].map(|it| on(it, json!({"yaml": {"overlays": [it]}})));
        let values = ["dev", "prod"].map(|it| on(it, json!({"helm": {"valuesFiles": [format!("{it}.yaml")]}})));
        let helm = json!({"chart": ".", "valuesFiles": ["secrets.yaml"], "values": {"env": "${ .ClusterLabels.env }"}});
        let more = files! {
            "raw/fleet.yaml" => json!({"targetCustomizations": overlays}),
            "raw/overlays/dev/db.yaml" => scene.encrypted_secret("db").await?,
            "raw/overlays/prod/db.yaml" => theirs.encrypt_data(secret("db", json!({"password": PASSWORD}))).await?,
            "chart/fleet.yaml" => json!({"helm": helm, "targetCustomizations": values}),
            "chart/dev.yaml" => scene.encrypted_values(json!({"token": "global.fleet.clusterLabels.env"})).await?,
            "chart/prod.yaml" => theirs.encrypt("values.yaml", "token: other").await?,
        };
        let files = [chart("chart", &scene.encrypted_values(json!({"password": PASSWORD})).await?), more].concat();
        let (_repo, app) = scene.start(files, json!({"paths": ["raw", "chart"], "targetNamespace": null})).await?;
        for (folder, file) in [("raw", "raw/overlays/prod/db.yaml"), ("chart", "chart/prod.yaml")] {
            let failure = is_described_with(&app, "DecryptionFailed", file).await?;
            assert_eq!((&*failure.path, failure.cluster), (file, format!("{}/prod", world.workspace)));
            world.bundle_deployment_on("dev", folder).await?.becomes_ready().await?;
        }
        let deployed = world.plane.object("Secret", &world.named("dev"), "chart").get().await?;
        let found = ["password", "env", "token"].map(|key| decoded(&deployed, key).unwrap_or_default());
        assert_eq!(found, [PASSWORD, "dev", "global.fleet.clusterLabels.env"]);

        let both = json!({"a.agekey": format!("{}{}", scene.key.private, theirs.private)});
        world.create_secret(&world.named("age"), "Opaque", both).await?;
        app.becomes_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_custom_resource_is_left_to_its_operator_but_a_pasted_value_is_refused() -> Result<()> {
    play(World::start().await?, async |scene| {
        let (world, theirs) = (&scene.world, AgeKey::generate().await?);
        let with_data = |name| merged(widget(world, name), json!({"data": {"word": "hello"}}));
        let files = files! {
            "kind.yaml" => widget_kind(world),
            "ours.yaml" => scene.key.encrypt_data(with_data("ours")).await?,
            "theirs.yaml" => theirs.encrypt_data(with_data("theirs")).await?,
        };
        let (repo, app) = scene.start(files, json!({"targetNamespace": null})).await?;
        app.becomes_ready().await?;
        let word = async |name| {
            let get = [
                "get",
                &format!("widgets.{}.example.com/{name}", world.name),
                "-n",
                &world.name,
                "-o=jsonpath={.data.word}",
            ];
            world.plane.kubectl(get).stdout().await
        };
        let ciphertext = word("theirs").await?;
        assert!(word("ours").await? == "hello" && ciphertext.starts_with("ENC["), "{ciphertext}");

        app.until("warn of it", |it| it["status"]["warnings"].to_string().contains("theirs.yaml: no key fits")).await?;

        // Its key is enough, and once that has decrypted it, it is not overwritten with ciphertext.
        let both = json!({"a.agekey": format!("{}{}", scene.key.private, theirs.private)});
        world.create_secret(&world.named("age"), "Opaque", both).await?;
        eventually("it to be decrypted", || async { Ok((word("theirs").await? == "hello").then_some(())) }).await?;
        scene.store_key(&scene.key).await?;
        let copy = world.bundle_deployment("").await?;
        let copy = world.plane.object("Secret", &copy.namespace, &format!("{}.age-keys", copy.name));
        copy.has("/data/a.agekey", BASE64_STANDARD.encode(&scene.key.private)).await?;
        repo.push([("notes.txt", "")]).await?;
        is_described_with(&app, "DecryptionFailed", "theirs.yaml: no key fits").await?;
        assert_eq!(word("theirs").await?, "hello");
        repo.remove("theirs.yaml").await?;

        // One that is for our key is no operator's.
        let ours = scene.key.encrypt_data(with_data("ours")).await?;
        repo.push([("ours.yaml", ours.replace("name: ours", "name: other"))]).await?;
        is_described_with(&app, "DecryptionFailed", "ours.yaml: the file was altered").await?;

        let pasted = scene.key.encrypt("db.env", "A=b").await?;
        let data = json!({"metadata": {"namespace": world.name}, "data": {"a": BASE64_STANDARD.encode(pasted)}});
        repo.push(files! {"ours.yaml" => ours, "pasted.yaml" => merged(secret("pasted", json!({})), data)}).await?;
        is_described_with(&app, "NotDecrypted", "pasted.yaml:1: Secret pasted has a SOPS value in data.a")
            .await
            .map(drop)
    })
    .await
}
