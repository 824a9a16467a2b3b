//! What is deleted, what never is, and how objects change hands.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{Answer, Change, ControlPlane, Launch, World, condition, failures, greeting};

use crate::story::{Story, annotated, in_wave, map, refuse_deletions, secret, widget, widget_kind};

#[tokio::test]
async fn objects_keep_their_uids_when_a_folder_is_renamed_or_they_move_between_bundles() -> Result<()> {
    let files = files! {
        "a/one.yaml" => map("one", ""), "a/two.yaml" => map("two", ""),
        "z/three.yaml" => map("three", ""), "z/four.yaml" => map("four", ""),
    };
    let story = Story::deployed(files, json!({"paths": ["*"]})).await?;
    let history = story.world.api().record("ConfigMap", &story.world.name, "").await?;
    let moves = [
        vec![Change::rename("a", "m")],
        vec![Change::rename("m/one.yaml", "z/one.yaml"), Change::rename("z/four.yaml", "m/four.yaml")],
        vec![Change::rename("z/one.yaml", "b/one.yaml"), Change::rename("z/three.yaml", "m/three.yaml")],
    ];
    for changes in moves {
        story.app.becomes_ready_at(&story.repo.commit(changes).await?).await?;
    }
    story.world.bundle("z").disappears().await?;
    assert!(history.changes().iter().all(|change| !change.deleted));
    assert_eq!(story.world.helm_releases().await?.len(), 2);

    story.app.becomes_ready_at(&story.repo.remove("b").await?).await?;
    story.world.object("ConfigMap", "one").disappears().await
}

#[tokio::test]
async fn a_push_that_moves_an_object_and_breaks_its_new_bundle_deletes_nothing_until_it_is_mended() -> Result<()> {
    let files = files! {
        "a/renamed.yaml" => map("renamed", ""), "gone/it.yaml" => map("gone", ""),
        "z/moved.yaml" => map("moved", ""), "z/stays.yaml" => map("stays", ""),
    };
    let story = Story::deployed(files, json!({"paths": ["*"]})).await?;
    let world = &story.world;
    let history = world.api().record("ConfigMap", &world.name, "").await?;
    let moves = [Change::rename("a", "m"), Change::rename("z/moved.yaml", "m/moved.yaml")];
    let others = [Change::write("m/typo.yaml", "kind: ["), Change::remove("gone")];
    story.repo.commit(moves.into_iter().chain(others)).await?;
    for folder in ["a", "z", "gone"] {
        let says_why = |it: &Value| failures(it).into_iter().find(|failure| failure.reason == "DeletionHeld");
        world.bundle_deployment(folder).await?.shows("wait for the broken bundle", says_why).await?;
    }
    assert_eq!(world.config_maps().await?, ["gone", "moved", "renamed", "stays"]);

    story.app.becomes_ready_at(&story.repo.remove("m/typo.yaml").await?).await?;
    world.bundle("a").disappears().await?;
    world.bundle("gone").disappears().await?;
    let deleted = history.changes().into_iter().filter(|change| change.deleted);
    assert_eq!(Vec::from_iter(deleted.map(|change| change.object["metadata"]["name"].clone())), ["gone"]);
    Ok(())
}

#[tokio::test]
async fn an_object_that_its_new_bundle_drops_before_applying_it_is_still_pruned() -> Result<()> {
    let files = files! {"a/it.yaml" => in_wave(map("moved", ""), 1), "a/stays.yaml" => map("stays", "")};
    let story = Story::deployed(files, json!({"paths": ["*"]})).await?;
    let refused = Change::write("b/first.yaml", map("Not_A_Name", "").to_string());
    let commit = story.repo.commit([Change::rename("a/it.yaml", "b/it.yaml"), refused]).await?;
    story.app.has("/status/commit", commit).await?;
    story.app.fails_with("ApplyRejected").await?;
    story.world.bundle_deployment("a").await?.has("/status/resourceCounts/ready", 1).await?;
    assert_eq!(story.world.config_maps().await?, ["moved", "stays"]);

    let mended = [Change::remove("b/it.yaml"), Change::write("b/first.yaml", map("first", "").to_string())];
    story.app.becomes_ready_at(&story.repo.commit(mended).await?).await?;
    assert_eq!(story.world.config_maps().await?, ["first", "stays"]);
    Ok(())
}

#[tokio::test]
async fn an_object_that_is_handed_to_a_finished_deployment_is_applied_again() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => map("moved", "ours")}, json!({})).await?;
    // What a sibling leaves that wrote it last and was then uninstalled.
    let annotations = json!({"meta.helm.sh/release-name": null, "meta.helm.sh/release-namespace": null});
    let left = json!({"metadata": {"annotations": annotations}, "data": {"value": "theirs"}});
    story.world.api().patch("ConfigMap", &story.world.name, "moved", &left).await?;
    story.world.object("ConfigMap", "moved").has("/data/value", "ours").await?;
    story.app.becomes_ready().await.map(drop)
}

#[tokio::test]
async fn an_object_that_is_anothers_is_a_conflict_unless_ownership_is_taken() -> Result<()> {
    let story = Story::deployed(files! {"a/it.yaml" => map("shared", "a")}, json!({"paths": ["*"]})).await?;
    let world = &story.world;
    let failure = story.breaks(files! {"b/it.yaml" => map("shared", "b")}, "OwnershipConflict").await?;
    assert!(["a", "b"].iter().all(|name| failure.message.contains(&world.named(name))), "{failure:?}");
    story.app.becomes_ready_at(&story.repo.remove("b").await?).await?;
    assert_eq!(world.value_of("shared").await?, "a");

    world.apply(map("by-hand", "theirs")).await?;
    story.breaks(files! {"a/more.yaml" => map("by-hand", "ours")}, "OwnershipConflict").await?;
    assert_eq!(world.value_of("by-hand").await?, "theirs");
    story.deploy(files! {"a/fleet.yaml" => "helm: {takeOwnership: true}"}).await?;
    assert_eq!(world.value_of("by-hand").await?, "ours");
    Ok(())
}

#[tokio::test]
async fn only_what_is_recorded_still_ours_and_not_kept_is_pruned() -> Result<()> {
    let files = files! {
        "stay.yaml" => secret("login", json!({"user": "a", "old": "b"})),
        "go/plain.yaml" => map("plain", ""),
        "go/kept.yaml" => annotated(map("kept", ""), "helm.sh/resource-policy", "keep"),
        "go/replaced.yaml" => map("replaced", ""),
    };
    let story = Story::deployed(files, json!({})).await?;
    let world = &story.world;
    let metadata = world.object("ConfigMap", "plain").get().await?["metadata"].take();
    let marks = json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}});
    world.apply(merged(map("copy", ""), marks)).await?;
    world.object("ConfigMap", "replaced").delete().await?;
    world.apply(map("replaced", "somebody else's")).await?;

    let changes = [Change::remove("go"), Change::write("stay.yaml", secret("login", json!({"user": "a"})).to_string())];
    story.app.becomes_ready_at(&story.repo.commit(changes).await?).await?;
    assert_eq!(world.object("Secret", "login").get().await?["data"], json!({"user": "YQ=="}));
    assert_eq!(world.config_maps().await?, ["copy", "kept", "replaced"]);
    story.app.delete().await?;
    story.app.disappears().await?;
    assert_eq!(world.config_maps().await?, ["copy", "kept", "replaced"]);
    assert!(world.helm_releases().await?.is_empty() && !world.object("Secret", "login").exists().await?);
    Ok(())
}

#[tokio::test]
async fn going_from_some_objects_to_none_needs_allow_empty() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    story.breaks(files! {"it.yaml" => "# nothing for now"}, "EmptyRender").await?;
    assert_eq!(story.world.greeting().await?, "hello");
    story.deploy(files! {"fleet.yaml" => "allowEmpty: true"}).await?;
    assert!(story.world.config_maps().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_refused_deletion_is_reported_and_made_once_it_is_allowed() -> Result<()> {
    let story = Story::deployed(files! {"stay.yaml" => map("stay", ""), "go.yaml" => map("go", "")}, json!({})).await?;
    let freeze = refuse_deletions(&story.world).await?;
    story.repo.remove("go.yaml").await?;
    assert!(story.is_described_with("ApplyRejected", "frozen for the audit").await?.object.ends_with("/go"));
    assert!(story.steps("").await?.contains(&"prune=Failed".into()));
    // No watch shows this, so it takes until the next recheck.
    freeze.delete().await?;
    story.app.becomes_ready().await?;
    assert_eq!(story.world.config_maps().await?, ["probe", "stay"]);
    Ok(())
}

#[tokio::test]
async fn nothing_is_uninstalled_while_the_deployment_only_seems_to_be_gone() -> Result<()> {
    let api = ControlPlane::shared().await?.proxy().await?;
    let world = World::with_own_controller(Launch::default().through(&api)).await?;
    let story = Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    story.app.becomes_ready().await?;
    let uid = story.world.object("ConfigMap", "greeting").uid().await?;

    let empty = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "BundleDeploymentList", "metadata": {"resourceVersion": "1"}, "items": []});
    api.intercept(move |request| {
        match (request.path.ends_with("v1alpha1/bundledeployments"), request.query.contains("watch=true")) {
            (true, false) => {
                Some(Answer::status(200).header("content-type", "application/json").body(empty.to_string()).into())
            }
            (true, true) => Some(Answer::api_status(500, "InternalError").into()),
            // Its own answer would put the deployment back into the controller's cache.
            (false, _) => {
                request.path.contains("/bundledeployments/").then(|| Answer::api_status(500, "InternalError").into())
            }
        }
    });
    let earlier = api.requests().len();
    story.world.controller.restart().await?;
    let own = format!("/bundledeployments/{}", story.world.name);
    let has_asked_twice =
        || api.requests()[earlier..].iter().filter(|it| it.method == "GET" && it.path.ends_with(&own)).count() > 1;
    testbed::eventually("a live read", || async { Ok(has_asked_twice().then_some(())) }).await?;
    api.heal();
    story.world.controller.restart().await?;
    story.deploy(files! {"it.yaml" => greeting("bonjour")}).await?;
    assert_eq!(story.world.object("ConfigMap", "greeting").uid().await?, uid);
    Ok(())
}

#[tokio::test]
async fn an_upgrade_that_is_killed_halfway_goes_forward_and_leaves_no_orphan() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let story = Story::on(world, files! {"it.yaml" => map("first", "")}, json!({})).await?;
    story.app.becomes_ready().await?;
    let halfway = files! {"it.yaml" => map("second", ""), "db.yaml" => deployment("db", "hold"), "late.yaml" => in_wave(map("late", ""), 1)};
    story.repo.push(halfway).await?;
    story.world.object("Deployment", "db").appears().await?;
    story.world.controller.kill();

    let commit = story.repo.push(files! {"it.yaml" => map("third", ""), "db.yaml" => ""}).await?;
    story.world.controller.restart().await?;
    story.app.becomes_ready_at(&commit).await?;
    assert_eq!(story.world.config_maps().await?, ["late", "third"]);
    story.world.object("Deployment", "db").disappears().await?;
    assert_eq!(story.world.helm_releases().await?[0]["status"], "deployed");
    Ok(())
}

#[tokio::test]
async fn a_kind_that_comes_later_is_a_visible_wait_and_its_crd_outlives_the_bundle() -> Result<()> {
    let world = World::start().await?;
    let options = json!({"defaultNamespace": world.name});
    let files = files! {"user/fleet.yaml" => options, "user/it.yaml" => widget(&world, "one")};
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    let world = &story.world;
    story.is_described_with("KindNotFound", "Widget").await?;
    story.deploy(files! {"kind/fleet.yaml" => options, "kind/it.yaml" => widget_kind(world)}).await?;

    let definition = world.object("CustomResourceDefinition", &format!("widgets.{}.example.com", world.name));
    story.app.becomes_ready_at(&story.repo.remove("kind").await?).await?;
    world.bundle("kind").disappears().await?;
    assert!(definition.get().await?["metadata"]["deletionTimestamp"].is_null());

    let options = merged(options, json!({"deleteCRDResources": true}));
    story.deploy(files! {"user/fleet.yaml" => options, "user/kind.yaml" => widget_kind(world)}).await?;
    story.app.delete().await?;
    definition.disappears().await
}

#[tokio::test]
async fn keep_resources_leaves_the_objects_and_delete_namespace_takes_the_namespace() -> Result<()> {
    let world = World::start().await?;
    let own = world.named("own");
    let labels = json!({"team": "shop", "pod-security.kubernetes.io/enforce": "privileged"});
    let files = files! {
        "kept/fleet.yaml" => json!({"defaultNamespace": world.name, "keepResources": true}),
        "kept/it.yaml" => greeting("hello"),
        "own/fleet.yaml" => json!({"defaultNamespace": own, "deleteNamespace": true, "namespaceLabels": labels}),
        "own/it.yaml" => greeting("hello"),
    };
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;
    let namespace = story.world.object("Namespace", &own);
    let labels = namespace.get().await?["metadata"]["labels"].take();
    assert!(labels["team"] == "shop" && labels["pod-security.kubernetes.io/enforce"].is_null(), "{labels}");

    story.app.delete().await?;
    story.app.disappears().await?;
    assert!(namespace.find().await?.is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string()));
    assert_eq!(story.world.greeting().await?, "hello");
    Ok(())
}

#[tokio::test]
async fn what_only_a_plain_write_takes_still_deploys_with_a_warning() -> Result<()> {
    let story = Story::deployed(files! {"web.yaml" => deployment("web", "ok")}, json!({})).await?;
    let uid = story.world.object("Deployment", "web").uid().await?;
    let mut web = merged(deployment("web", "ok"), json!({"spec": {"strategy": {"type": "Recreate"}}}));
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    story.deploy(files! {"web.yaml" => web}).await?;
    let deployed: Value = story.world.bundle_deployment("").await?.get().await?;
    assert!(deployed["status"]["warnings"].to_string().contains("without server-side apply"), "{deployed:#}");
    assert_eq!(condition(&deployed, "Ready").unwrap().status, "True");
    let web = story.world.object("Deployment", "web").get().await?;
    assert!(web["spec"]["strategy"]["type"] == "Recreate" && web["metadata"]["uid"] == uid);
    Ok(())
}

#[tokio::test]
async fn keep_resources_counts_even_if_it_is_set_at_the_last_moment() -> Result<()> {
    let world = World::with_own_controller(Launch::default()).await?;
    let story = Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    story.app.becomes_ready().await?;
    story.world.controller.kill();
    story.app.patch_spec(json!({"keepResources": true})).await?;
    story.app.delete().await?;
    story.world.controller.restart().await?;
    story.app.disappears().await?;
    assert_eq!(story.world.greeting().await?, "hello");
    Ok(())
}
