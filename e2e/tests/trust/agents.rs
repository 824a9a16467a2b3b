//! Which agents get keys, and what the others get.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, Gitea, Object, Signer, World, greeting, text};

use super::planted::{PASSWORD, chart, play, play_but_for};
use crate::edge::{Edge, decoded};
use crate::story::{fleet, is_described_with};

#[tokio::test]
async fn our_agent_decrypts_a_signed_commit_and_goes_on_when_the_key_is_edited() -> Result<()> {
    play(fleet(&[]).await?, async |scene| {
        let (world, signer) = (&scene.world, Signer::ssh("ed25519").await?);
        let edge = Edge::join(world, ControlPlane::downstream().await?, json!({"env": "edge"})).await?;
        scene.processes.lock().push(edge.process.clone());
        let values = chart("chart", &scene.encrypted_values(json!({"password": PASSWORD})).await?);
        let repo =
            world.repo_with([values, files! {"raw/db.yaml" => scene.encrypted_secret("db").await?}].concat()).await?;
        repo.push_signed(&signer, files! {}).await?;
        world.create_secret("signers", "Opaque", json!({"a.sshpub": signer.public_key().await?})).await?;
        scene.store_key(&testbed::AgeKey::generate().await?).await?;
        let mut spec = scene.decryption();
        (spec["paths"], spec["verify"]) = (json!(["*"]), json!({"secretName": "signers"}));
        let app = world.create_gitrepo(&repo, spec).await?;
        is_described_with(&app, "DecryptionFailed", "raw/db.yaml: no key fits").await?;

        scene.store_key(&scene.key).await?;
        assert_eq!(app.becomes_ready().await?["status"]["signer"]["fingerprint"], signer.fingerprint);
        for name in ["db", "chart"] {
            assert_eq!(decoded(&edge.plane.object("Secret", &world.name, name).get().await?, "password")?, PASSWORD);
        }
        let there = edge.plane.api().list("Secret", "", "").await?;
        assert!(there.iter().all(|secret| secret["data"]["a.agekey"].is_null()));
        assert_eq!(copies_of_keys(world, &edge.cluster).await?, [format!("{}.age-keys", world.named("raw"))]);
        Ok(())
    })
    .await
}

async fn copies_of_keys(world: &World, cluster: &Object) -> Result<Vec<String>> {
    let secrets = world.api().list("Secret", text(&cluster.status().await?["namespace"]), "").await?;
    let copies = secrets.iter().filter(|secret| secret["data"]["a.agekey"].is_string());
    Ok(copies.map(|secret| text(&secret["metadata"]["name"]).to_owned()).collect())
}

#[tokio::test]
async fn an_agent_that_cannot_decrypt_gets_values_but_no_encrypted_file_and_no_key() -> Result<()> {
    play_but_for(&["BundleDeployment"], fleet(&[]).await?, async |scene| {
        let (world, now) = (&scene.world, jiff::Timestamp::now);
        let cluster = world.create("Cluster", "edge", json!({"metadata": {"labels": {"env": "edge"}}})).await?;
        let more = files! {
            "raw/db.yaml" => scene.encrypted_secret("db").await?,
            "chart/templates/_files.tpl" => "{{/* .Files */}}",
            "chart/env/more.yaml" => scene.encrypted_values(json!({"password": PASSWORD})).await?,
            "chart/fleet.yaml" => json!({"helm": {"chart": ".", "valuesFiles": ["secrets.yaml", "./env/more.yaml"]}}),
            "unused/it.yaml" => greeting("hello"),
            "unused/overlays/prod/db.yaml" => scene.encrypted_secret("db").await?,
        };
        let files = [chart("chart", &scene.encrypted_values(json!({"password": PASSWORD})).await?), more].concat();
        let (_repo, app) = scene.start(files, json!({"paths": ["*"]})).await?;
        // Nobody knows yet what kind of agent will come.
        let waits = |it: &Value| it["status"].to_string().contains("waiting for an agent that can decrypt");
        world.bundle("raw").until("wait for an agent", waits).await?;
        cluster.patch_status(json!({"agent": {"lastSeen": now()}})).await?;
        is_described_with(&app, "Unsupported", "Fleet's agent, which cannot decrypt raw/db.yaml").await?;

        let deployment = async |folder| world.bundle_deployment_on("edge", folder).await;
        let (raw, of_chart) = (deployment("raw").await?, deployment("chart").await?);
        deployment("unused").await?.appears().await?;
        let values = world.plane.object("Secret", &of_chart.namespace, &of_chart.name).appears().await?;
        assert_eq!(serde_json::from_str::<Value>(&decoded(&values, "values")?)?, json!({"password": PASSWORD}));
        assert!(!raw.exists().await? && copies_of_keys(world, &cluster).await?.is_empty());

        let complaint = json!({"type": "Deployed", "status": "False", "message": format!("too weak: {PASSWORD}")});
        of_chart.patch_status(json!({"conditions": [complaint]})).await?;
        is_described_with(&app, "AgentReported", "kubectl describe bundledeployment").await?;

        // An agent of ours, and then one from before there was decryption.
        let (first, later) = (now().to_string(), (now() + jiff::SignedDuration::from_secs(5)).to_string());
        cluster
            .patch_status(
                json!({"agent": {"lastSeen": first, "lastSeenAbleToDecrypt": first, "heartbeatSeconds": 600}}),
            )
            .await?;
        let copy = world.plane.object("Secret", &raw.namespace, &format!("{}.age-keys", raw.name));
        copy.appears().await?;
        cluster.patch_status(json!({"agent": {"lastSeen": later}})).await?;
        is_described_with(&app, "Unsupported", "an older agent").await?;
        copy.disappears().await
    })
    .await
}

#[rstest::rstest]
#[case::in_a_content(false)]
#[case::in_a_registry(true)]
#[tokio::test]
async fn fleets_agent_is_not_given_ciphertext_that_it_would_deploy(#[case] is_in_a_registry: bool) -> Result<()> {
    play(fleet(&[]).await?, async |scene| {
        let (world, registry) = (&scene.world, scene.world.gitea.proxy().await?);
        let cluster = world.create("Cluster", "edge", json!({})).await?;
        cluster.patch_status(json!({"agent": {"lastSeen": jiff::Timestamp::now()}})).await?;
        if is_in_a_registry {
            let reference = format!("{}/{}", registry.address(), world.gitea.create_owner(true).await?);
            let (user, password) = (Gitea::USER, Gitea::PASSWORD);
            let login = json!({"reference": reference, "basicHTTP": "true", "username": user, "password": password});
            world.create_secret("ocistorage", "fleet.cattle.io/bundle-oci-storage/v1alpha1", login).await?;
        }
        let repo = world.repo_with(files! {"db.yaml" => scene.encrypted_secret("db").await?}).await?;
        is_described_with(&world.create_gitrepo(&repo, json!({})).await?, "NotDecrypted", "db.yaml").await?;
        assert_eq!(world.bundle("").get().await?["spec"]["contentsId"].is_string(), is_in_a_registry);
        assert!(!world.bundle_deployment_on("edge", "").await?.exists().await?);
        Ok(())
    })
    .await
}
