//! `spec.verify`.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Launch, Object, Signer, World, greeting};

use crate::story::{Story, fleet, is_described_with, map};

async fn trust(world: &World, keys: Value) -> Result<Object> {
    world.create_secret(&world.named("signers"), "Opaque", keys).await
}

fn verifying(world: &World, spec: Value) -> Value {
    merged(json!({"verify": {"secretName": world.named("signers")}}), spec)
}

/// Its first commit is not signed, and its second is.
async fn signed_story(world: World, signer: &Signer, entry: &str) -> Result<Story> {
    trust(&world, json!({entry: signer.public_key().await?})).await?;
    let spec = verifying(&world, json!({}));
    let story = Story::on(world, files! {"it.yaml" => greeting("unsigned")}, spec).await?;
    story.is_described_with("SignatureMissing", &format!("commit {:.7} is not signed", story.repo.head())).await?;
    assert!(!story.world.bundle("").exists().await?);
    let commit =
        story.repo.push_signed(signer, files! {"it.yaml" => greeting("signed"), "old.yaml" => map("old", "")}).await?;
    let named = json!({"fingerprint": signer.fingerprint, "name": Signer::NAME, "key": entry});
    assert_eq!(story.app.becomes_ready_at(&commit).await?["status"]["signer"], named);
    Ok(story)
}

#[rstest::rstest]
#[case::ssh("a.sshpub", ["ed25519", "rsa"])]
#[case::ssh_ecdsa("a.sshpub", ["ecdsa", "ed25519"])]
#[case::pgp("a.asc", ["ed25519", "rsa2048"])]
#[tokio::test]
async fn only_what_a_trusted_key_has_signed_is_deployed(
    #[case] entry: &str,
    #[case] algorithms: [&str; 2],
) -> Result<()> {
    let new = async |it| if entry.ends_with(".asc") { Signer::pgp(it).await } else { Signer::ssh(it).await };
    let (ours, other) = (new(algorithms[0]).await?, new(algorithms[1]).await?);
    let story = signed_story(World::start().await?, &ours, entry).await?;
    let Story { world, repo, app } = &story;

    repo.push_signed(&ours, files! {}).await?;
    repo.forge(files! {"it.yaml" => greeting("forged"), "old.yaml" => ""}).await?;
    story.is_described_with("SignatureRejected", &format!("bad signature by key {}", ours.fingerprint)).await?;
    let commit = repo.push_signed(&other, files! {"it.yaml" => greeting("other")}).await?;
    story.is_described_with("SignatureRejected", &format!("unknown key {}", other.fingerprint)).await?;
    assert!(app.status().await?["signer"].is_null());
    assert_eq!((&*world.greeting().await?, &*world.value_of("old").await?), ("signed", ""));

    let both = ours.public_key().await? + &other.public_key().await?;
    trust(world, json!({entry: both.replace('\n', "\r\n")})).await?;
    assert_eq!(app.becomes_ready_at(&commit).await?["status"]["signer"]["fingerprint"], other.fingerprint);
    assert_eq!((&*world.greeting().await?, world.config_maps().await?), ("other", vec!["greeting".to_owned()]));
    Ok(())
}

#[tokio::test]
async fn a_pgp_key_counts_only_while_it_is_neither_expired_nor_revoked() -> Result<()> {
    let signer = Signer::pgp("ed25519").await?;
    let subkey = signer.add_subkey().await?;
    let story = signed_story(World::start().await?, &signer, "a.asc").await?;
    let (world, first) = (&story.world, signer.public_key().await?);
    let key = format!("key {} (subkey {subkey})", signer.fingerprint);
    // The first export stays beside each newer one.
    let export = async || trust(world, json!({"a.asc": first, "b.asc": signer.public_key().await?})).await;

    for (month, which) in [(2, None), (4, Some(&*subkey))] {
        signer.set_lifetime(&format!("2020{month:02}01"), "1d", which).await?;
        export().await?;
        story.is_described_with("SignatureRejected", &format!("{key}, which expired at 2020-{month:02}-02")).await?;
        signer.set_lifetime(&format!("2020{:02}01", month + 1), "never", which).await?;
        export().await?;
        story.app.becomes_ready().await?;
    }
    signer.revoke_subkey().await?;
    export().await?;
    story.is_described_with("SignatureRejected", &format!("revoked {key}")).await?;
    story.app.becomes_ready_at(&story.repo.push_signed(&signer, files! {}).await?).await?;
    signer.revoke().await?;
    export().await?;
    story.is_described_with("SignatureRejected", &format!("revoked key {};", signer.fingerprint)).await?;

    trust(world, json!({"a.asc": first, "b.asc": first[..first.len() / 2]})).await?;
    story.is_described_with("SecretInvalid", "b.asc").await?;
    assert_eq!(world.greeting().await?, "signed");
    Ok(())
}

#[tokio::test]
async fn a_signed_tag_vouches_for_its_commit_under_its_own_name_only() -> Result<()> {
    let (world, ssh, pgp) = (World::start().await?, Signer::ssh("ed25519").await?, Signer::pgp("ed25519").await?);
    trust(&world, json!({"a.sshpub": ssh.public_key().await?, "b.asc": pgp.public_key().await?})).await?;
    let repo = world.repo_with(files! {"it.yaml" => greeting("one")}).await?;
    let first = repo.head();
    repo.annotated_tag("v1", &first).await?;
    let app = world.create_gitrepo(&repo, verifying(&world, json!({"branch": null, "revision": "v1"}))).await?;
    is_described_with(&app, "SignatureMissing", "neither tag v1 nor its commit").await?;
    // The commit is in the cache by now, and the new tag is not.
    let tag = repo.signed_tag(&ssh, "v1", &first).await?;
    assert_eq!(app.becomes_ready().await?["status"]["signer"]["tag"], "v1");

    let second = repo.push(files! {"it.yaml" => greeting("two")}).await?;
    repo.signed_tag(&pgp, "v2", &second).await?;
    app.patch_spec(json!({"revision": "v2"})).await?;
    assert_eq!(app.becomes_ready_at(&second).await?["status"]["signer"]["fingerprint"], pgp.fingerprint);
    repo.tag("v2", &tag).await?;
    is_described_with(&app, "SignatureRejected", "has signed it as v1").await?;
    assert_eq!(world.greeting().await?, "two");

    let third = repo.push_signed(&ssh, files! {"it.yaml" => greeting("three")}).await?;
    repo.tag("v2", &third).await?;
    assert!(app.becomes_ready_at(&third).await?["status"]["signer"]["tag"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_refused_commit_outlasts_a_restart_and_neither_blocks_a_pause_nor_a_rollback() -> Result<()> {
    let signer = Signer::ssh("ed25519").await?;
    let story = signed_story(World::with_own_controller(Launch::default()).await?, &signer, "a.sshpub").await?;
    let Story { world, repo, app } = &story;
    let (good, deployment) = (repo.head(), world.bundle_deployment("").await?);
    let unsigned = repo.commit(["it.yaml", "old.yaml"].map(testbed::Change::remove)).await?;
    app.has("/status/commit", &*unsigned).await?;
    app.fails_with("SignatureMissing").await?;
    world.controller.restart().await?;
    for is_paused in [true, false] {
        app.patch_spec(json!({"paused": is_paused})).await?;
        deployment.until("follow the pause", |it| (it["spec"]["paused"] == true) == is_paused).await?;
        app.fails_with("SignatureMissing").await?;
    }

    let roll_back = |to: &str| {
        world.plane.plimsoll(["rollback", &format!("gitrepo/{}", app.name), "-n", &app.namespace, "--to", to])
    };
    roll_back(&good).stdout().await?;
    let stored = app.has("/status/display/state", "RolledBack").await?;
    assert_eq!(stored["status"]["signer"]["fingerprint"], signer.fingerprint);

    let head =
        repo.push_signed(&signer, files! {"it.yaml" => greeting("signed"), "old.yaml" => map("old", "")}).await?;
    app.becomes_ready_at(&head).await?;
    let refused = roll_back(&unsigned).output().await?;
    assert!(refused.code == Some(1) && refused.stderr.contains("is not signed"), "{refused:?}");
    let order = json!({"to": unsigned, "from": head}).to_string();
    app.patch(json!({"metadata": {"annotations": {"plimsoll.dev/rollback": order}}})).await?;
    story.is_described_with("SignatureMissing", &format!("commit {unsigned:.7}")).await?;
    assert_eq!(world.config_maps().await?, ["greeting", "old"]);
    Ok(())
}

#[tokio::test]
async fn a_promoted_commit_is_checked_too() -> Result<()> {
    let (Story { world, repo, app }, signer) =
        (Story::deployed(files! {"it.yaml" => greeting("one")}, json!({})).await?, Signer::ssh("ed25519").await?);
    trust(&world, json!({"a.sshpub": signer.public_key().await?})).await?;
    let name = world.named("prod");
    let spec = verifying(&world, json!({"follow": {"gitRepo": app.name}, "targetNamespace": name}));
    let production = world.create_gitrepo_named(&name, &repo, spec).await?;
    production.fails_with("SignatureMissing").await?;
    assert!(!world.plane.object("ConfigMap", &name, "greeting").exists().await?);
    production.becomes_ready_at(&repo.push_signed(&signer, files! {}).await?).await.map(drop)
}

#[tokio::test]
async fn a_policy_requires_signatures_by_its_own_keys() -> Result<()> {
    let (world, signer) = (fleet(&[("one", json!({}))]).await?, Signer::ssh("ed25519").await?);
    let signers = trust(&world, json!({"a.sshpub": signer.public_key().await?})).await?;
    let rules = json!({"requireVerify": true, "allowedVerifySecretNames": [signers.name]});
    let policy = world.create("Policy", "signed", json!({"gitRepo": rules})).await?;
    let story = Story::on(world, files! {"it.yaml" => greeting("one")}, json!({})).await?;
    let unsigned = story.repo.head();
    story.is_described_with("PolicyViolation", "requires signed commits").await?;
    story.app.patch_spec(json!({"verify": {"secretName": "mine"}})).await?;
    story.is_described_with("PolicyViolation", "verify.secretName").await?;

    policy.patch(json!({"gitRepo": {"defaultVerifySecretName": signers.name}})).await?;
    story.app.patch_spec(json!({"verify": null})).await?;
    story.app.fails_with("SignatureMissing").await?;
    story.app.becomes_ready_at(&story.repo.push_signed(&signer, files! {}).await?).await?;

    let about = format!("gitrepo/{}", story.app.name);
    let rollback = story
        .world
        .plane
        .plimsoll(["rollback", &about, "-n", &story.app.namespace, "--to", &unsigned])
        .output()
        .await?;
    assert!(rollback.code == Some(1) && rollback.stderr.contains("is not signed"), "{rollback:?}");
    assert!(policy.get().await?["metadata"]["annotations"]["plimsoll.dev/safeguards"].to_string().contains("verify"));

    policy.delete().await?;
    story.app.patch_spec(json!({"verify": {}})).await?;
    story.is_described_with("SpecInvalid", "spec.verify names no Secret").await.map(drop)
}

#[tokio::test]
async fn a_commit_that_is_waiting_goes_no_further_once_its_key_is_withdrawn() -> Result<()> {
    let (signer, stolen) = (Signer::ssh("ed25519").await?, Signer::ssh("ed25519").await?);
    let story = signed_story(fleet(&[("one", json!({}))]).await?, &signer, "a.sshpub").await?;
    let Story { world, repo, app } = &story;
    let (cluster, deployment) = (world.in_workspace("Cluster", "one"), world.bundle_deployment_on("one", "").await?);
    let keys = trust(world, json!({"a.sshpub": signer.public_key().await? + &stolen.public_key().await?})).await?;
    cluster.patch_spec(json!({"paused": true})).await?;
    deployment.has("/spec/paused", true).await?;
    repo.push_signed(&stolen, files! {"it.yaml" => greeting("stolen")}).await?;
    deployment.until("be staged", |it| it["spec"]["stagedDeploymentID"] != it["spec"]["deploymentID"]).await?;

    trust(world, json!({"a.sshpub": signer.public_key().await?})).await?;
    app.fails_with("SignatureRejected").await?;
    world.bundle("").has("/spec/paused", true).await?;
    cluster.patch_spec(json!({"paused": false})).await?;
    let versions = world.object("ConfigMap", "greeting").record().await?;
    app.becomes_ready_at(&repo.push_signed(&signer, files! {"it.yaml" => greeting("mended")}).await?).await?;
    assert!(versions.versions().iter().all(|it| it["data"]["value"] != "stolen"));

    keys.delete().await?;
    deployment.has("/spec/paused", true).await?;
    trust(world, json!({"a.sshpub": signer.public_key().await?})).await?;
    deployment.until("go on", |it| it["spec"]["paused"] != true).await?;
    app.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn a_refused_commit_holds_another_gitrepos_deletions_only_if_it_changes_our_folders() -> Result<()> {
    let (world, signer) = (World::start().await?, Signer::ssh("ed25519").await?);
    trust(&world, json!({"a.sshpub": signer.public_key().await?})).await?;
    let files =
        ["a/stays", "a/goes", "a/moves", "b/own"].map(|it| (format!("{it}.yaml"), map(&it[2..], "").to_string()));
    let repo = world.repo_with(files).await?;
    repo.push_signed(&signer, files! {}).await?;
    let a = world.create_gitrepo(&repo, json!({"paths": ["a"]})).await?;
    let b =
        world.create_gitrepo_named(&world.named("strict"), &repo, verifying(&world, json!({"paths": ["b"]}))).await?;
    tokio::try_join!(a.becomes_ready(), b.becomes_ready())?;

    repo.remove("a/goes.yaml").await?;
    b.fails_with("SignatureMissing").await?;
    world.object("ConfigMap", "goes").disappears().await?;

    let moved = world.object("ConfigMap", "moves");
    let uid = moved.uid().await?;
    repo.commit([testbed::Change::rename("a/moves.yaml", "b/moves.yaml")]).await?;
    a.until("be held", |it| it["status"]["failures"].to_string().contains("is not trusted")).await?;
    b.becomes_ready_at(&repo.push_signed(&signer, files! {}).await?).await?;
    assert_eq!(moved.uid().await?, uid);
    Ok(())
}

#[tokio::test]
async fn without_polling_a_key_still_expires() -> Result<()> {
    let signer = Signer::pgp("ed25519").await?;
    let story = signed_story(World::start().await?, &signer, "a.asc").await?;
    story.app.patch_spec(json!({"disablePolling": true})).await?;
    let age = jiff::Timestamp::now().as_second() - "2020-02-01T00:00:00Z".parse::<jiff::Timestamp>()?.as_second();
    signer.set_lifetime("20200201", &format!("seconds={}", age + 6), None).await?;
    trust(&story.world, json!({"a.asc": signer.public_key().await?})).await?;
    story.is_described_with("SignatureRejected", "expired").await.map(drop)
}
