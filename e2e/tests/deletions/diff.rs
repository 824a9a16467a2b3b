//! `plimsoll diff` shows the plan that a push would run.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, job, merged};
use testbed::{Change, World, folder_with};

use super::{Survivors, listed, push, settles};
use crate::story::{CHART, Files, Story, annotated, as_hook, expiring, in_wave, map, secret, widget, widget_kind};

/// What it prints for a working tree that differs.
async fn diff(story: &Story, files: Files) -> Result<String> {
    let output = story.world.plane.plimsoll(["diff", &story.app.name]).in_dir(folder_with(files)?).output().await?;
    assert_eq!(output.code, Some(1), "{output:?}");
    Ok(output.stdout)
}

#[tokio::test]
async fn a_new_default_namespace_shows_the_prunes_in_the_old_one() -> Result<()> {
    let world = World::start().await?;
    let within =
        |namespace: &str| files! {"fleet.yaml" => json!({"defaultNamespace": namespace}), "it.yaml" => map("data", "")};
    let files = within(&world.name);
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;

    let new = story.world.named("new");
    let shown = diff(&story, within(&new)).await?;
    assert!(shown.contains(&format!("create ConfigMap {new}/data")), "{shown}");
    assert!(shown.contains(&format!("prune {}", listed(&story.world, "data"))), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_hook_that_changes_or_is_new_is_shown() -> Result<()> {
    let with = |name: &str, image: &str| {
        files! {"it.yaml" => map("data", ""), "hook.yaml" => as_hook(job(name, image), "pre-install,pre-upgrade")}
    };
    let story = Story::deployed(with("migrate", "ok:1"), json!({})).await?;
    let namespace = &story.world.name;

    let shown = diff(&story, with("migrate", "ok:2")).await?;
    assert!(shown.contains(&format!("change Job {namespace}/migrate")) && shown.contains("ok:2"), "{shown}");
    let shown = diff(&story, with("seed", "ok:1")).await?;
    assert!(shown.contains(&format!("create Job {namespace}/seed")), "{shown}");
    Ok(())
}

/// The titles of the changes, without their namespace and bundle.
fn titles(story: &Story, shown: &str) -> Vec<String> {
    let titles = shown.lines().filter_map(|line| line.split_once(" (bundle ")).map(|(title, _)| title);
    titles.map(|title| title.replace(&format!("{}/", story.world.name), "")).collect()
}

#[tokio::test]
async fn every_step_is_shown_in_the_order_of_the_plan() -> Result<()> {
    let world = World::start().await?;
    let options = json!({"defaultNamespace": world.name});
    let files = files! {"fleet.yaml" => options, "old.yaml" => map("old", "")};
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;
    let kind = widget_kind(&story.world);
    let pushed = files! {
        "a.yaml" => in_wave(widget(&story.world, "last"), 3),
        "b.yaml" => as_hook(job("report", "ok:1"), "post-upgrade"),
        "c.yaml" => in_wave(expiring(job("seed", "ok:1")), 2),
        "d.yaml" => in_wave(deployment("web", "ok:1"), 1),
        "e.yaml" => as_hook(job("migrate", "ok:1"), "pre-upgrade"),
        "f.yaml" => kind,
        "fleet.yaml" => options,
    };
    let definition = format!("create CustomResourceDefinition {}", kind["metadata"]["name"].as_str().unwrap());
    let expected = [
        definition.as_str(),
        "create Job migrate",
        "create Deployment web",
        "create Job seed",
        "create Widget last",
        "prune ConfigMap old",
        "create Job report",
    ];
    assert_eq!(titles(&story, &diff(&story, pushed.clone()).await?), expected);

    push(&story, [Change::remove("old.yaml")], pushed.clone()).await?;
    settles(&story).await?;
    let again = story.world.plane.plimsoll(["diff", &story.app.name]).in_dir(folder_with(pushed)?).output().await?;
    assert_eq!((again.code, again.stdout.trim()), (Some(0), "0 to create, 0 to change, 0 to prune"), "{again:?}");
    Ok(())
}

#[tokio::test]
async fn what_force_would_make_anew_is_a_prune_and_a_create() -> Result<()> {
    let with = |force: bool, value: &str| {
        let fixed = merged(map("fixed", value), json!({"immutable": true}));
        files! {"fleet.yaml" => json!({"helm": {"force": force}}), "it.yaml" => fixed}
    };
    let story = Story::deployed(with(false, "old"), json!({})).await?;
    let survivors = Survivors::config_maps(&story.world, &["fixed"]).await?;

    let shown = diff(&story, with(true, "new")).await?;
    assert_eq!(titles(&story, &shown), ["prune ConfigMap fixed", "create ConfigMap fixed"]);
    assert_eq!(outcome(&story, with(false, "new")).await?, (vec![], vec!["ImmutableField".to_owned()]));
    survivors.are_intact().await
}

/// The changes, and the reasons of the failures.
async fn outcome(story: &Story, files: Files) -> Result<(Vec<String>, Vec<String>)> {
    let command = story.world.plane.plimsoll(["diff", &story.app.name, "-o=json"]);
    let report: Value = serde_json::from_str(&command.in_dir(folder_with(files)?).output().await?.stdout)?;
    assert!(report["warnings"] == json!([]) || report["failures"] != json!([]), "{report}");
    let each = |list: &str, words: fn(&Value) -> String| report[list].as_array().unwrap().iter().map(words).collect();
    Ok((
        each("changes", |it| {
            format!("{} {}", it["effect"].as_str().unwrap(), it["object"].as_str().unwrap().rsplit('/').next().unwrap())
        }),
        each("failures", |it| it["reason"].as_str().unwrap().to_owned()),
    ))
}

#[tokio::test]
async fn the_bundles_of_a_push_are_planned_together() -> Result<()> {
    let (one, two, three) = (map("one", ""), map("two", ""), map("three", ""));
    let files = files! {"a/one.yaml" => one, "a/two.yaml" => two, "b/three.yaml" => three};
    let story = Story::deployed(files.clone(), json!({"paths": ["*"]})).await?;
    let rows: [(&str, Files, &[&str], &[&str]); 5] = [
        ("renamed", files! {"z/one.yaml" => one, "z/two.yaml" => two, "0/three.yaml" => three}, &[], &[]),
        ("swapped", files! {"b/one.yaml" => one, "a/two.yaml" => two, "a/three.yaml" => three}, &[], &[]),
        ("removed", files! {"a/one.yaml" => one}, &["prune three", "prune two"], &[]),
        (
            "broken",
            files! {"a/one.yaml" => one, "b/three.yaml" => "kind: ["},
            &[],
            &["DeletionHeld", "ManifestInvalid"],
        ),
        ("twice", [files, files! {"b/one.yaml" => one}].concat(), &[], &["OwnershipConflict"]),
    ];
    for (name, files, changes, failures) in rows {
        let (mut shown, mut reasons) = outcome(&story, files).await?;
        shown.sort();
        reasons.sort();
        assert_eq!(shown, changes, "{name}");
        assert_eq!(reasons, failures, "{name}");
    }
    Ok(())
}

/// What it prints, whatever its exit code.
async fn diff_output(story: &Story, files: Files, flags: &[&str]) -> Result<(Option<i32>, String)> {
    let args = [&["diff", story.app.name.as_str()][..], flags].concat();
    let output = story.world.plane.plimsoll(args).in_dir(folder_with(files)?).output().await?;
    Ok((output.code, format!("{}{}", output.stdout, output.stderr)))
}

#[tokio::test]
async fn a_render_failure_does_not_quote_a_value_from_a_secret() -> Result<()> {
    let world = World::start().await?;
    world.apply(secret("words", json!({"values.yaml": "password: hush-hush-1234"}))).await?;
    let with = |template: String| {
        files! {
            "Chart.yaml" => CHART,
            "fleet.yaml" => json!({"helm": {"valuesFrom": [{"secretKeyRef": {"name": "words"}}]}}),
            "templates/it.yaml" => template,
        }
    };
    let story = Story::on(world, with(map("data", "").to_string()), json!({})).await?;
    story.app.becomes_ready().await?;

    let failing = r#"{{ fail (printf "too weak: %s" .Values.password) }}"#;
    let (_, shown) = diff_output(&story, with(failing.to_owned()), &[]).await?;
    assert!(shown.contains("too weak") && !shown.contains("hush-hush-1234"), "{shown}");
    Ok(())
}

#[tokio::test]
async fn an_object_that_becomes_a_hook_and_is_deleted_by_its_policy_is_a_prune() -> Result<()> {
    let story = Story::deployed(files! {"a.yaml" => map("stays", ""), "b.yaml" => map("data", "")}, json!({})).await?;
    let hook = as_hook(map("data", ""), "pre-upgrade");
    let hook = annotated(hook, "helm.sh/hook-delete-policy", "before-hook-creation,hook-succeeded");
    let pushed = files! {"a.yaml" => map("stays", ""), "b.yaml" => hook};
    let shown = diff(&story, pushed.clone()).await?;

    story.deploy(pushed).await?;
    story.world.object("ConfigMap", "data").disappears().await?;
    assert!(titles(&story, &shown).contains(&"prune ConfigMap data".to_owned()), "{shown}");
    Ok(())
}

#[rstest::rstest]
#[case::its_bundle_comes_first("a")]
#[case::its_bundle_comes_last("z")]
#[tokio::test]
async fn a_namespace_that_another_bundle_leaves_in_the_same_push_is_a_prune(#[case] home: &str) -> Result<()> {
    let world = World::start().await?;
    let shared = world.named("shared");
    let options = json!({"defaultNamespace": world.name});
    let after = files! {
        format!("{home}/fleet.yaml") => options,
        format!("{home}/it.yaml") => map("one", ""),
        "m/fleet.yaml" => options,
        "m/it.yaml" => map("two", ""),
    };
    let dropped = files! {
        format!("{home}/space.yaml") => json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": shared}}),
        "m/guest.yaml" => merged(map("guest", ""), json!({"metadata": {"namespace": shared}})),
    };
    let spec = json!({"paths": ["*"], "targetNamespace": null});
    let story = Story::on(world, [after.clone(), dropped].concat(), spec).await?;
    story.app.becomes_ready().await?;

    let shown = diff(&story, after).await?;
    assert!(shown.contains(&format!("prune Namespace {shared}")), "{shown}");
    Ok(())
}

/// The flags for an account of this test that may do all with these core resources, in the world's namespace only.
async fn as_account(story: &Story, resources: &[&str], reads_namespace: bool) -> Result<String> {
    let world = &story.world;
    let (rbac, metadata) = ("rbac.authorization.k8s.io", json!({"name": "reviewer"}));
    let mut rules = vec![json!({"apiGroups": [""], "resources": resources, "verbs": ["*"]})];
    rules.extend(reads_namespace.then(|| json!({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]})));
    world.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
    world
        .apply(json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}))
        .await?;
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"),
        "kind": "RoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "reviewer"},
        "subjects": [{"kind": "ServiceAccount", "name": "reviewer", "namespace": world.name}],
    });
    world.apply(binding).await?;
    let token = world.api().token_for(&world.name, "reviewer").await?;
    let config = std::fs::read_to_string(world.plane.kubeconfig_path())?.replace(world.api().token(), &token);
    assert!(config.contains(&token));
    Ok(format!("--target-kubeconfig={}", folder_with(files! {"config" => config})?.join("config").display()))
}

#[tokio::test]
async fn an_object_that_may_not_be_read_hides_no_prune() -> Result<()> {
    let after = files! {"a.yaml" => json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web"}})};
    let story = Story::deployed([after.clone(), files! {"b.yaml" => map("old", "")}].concat(), json!({})).await?;
    let flag = as_account(&story, &["configmaps", "secrets"], true).await?;

    let (_, shown) = diff_output(&story, after, &[flag.as_str()]).await?;
    assert!(shown.contains(&format!("prune {}", listed(&story.world, "old"))), "{shown}");
    Ok(())
}

#[tokio::test]
async fn it_needs_no_right_to_read_the_namespace() -> Result<()> {
    let files = files! {"it.yaml" => map("data", "")};
    let story = Story::deployed(files.clone(), json!({})).await?;
    let flag = as_account(&story, &["configmaps", "secrets"], false).await?;

    let (code, shown) = diff_output(&story, files, &[flag.as_str()]).await?;
    assert_eq!(code, Some(0), "{shown}");
    Ok(())
}

#[tokio::test]
async fn an_unchanged_hook_that_is_named_after_the_revision_is_no_change() -> Result<()> {
    let files = files! {
        "Chart.yaml" => CHART,
        "templates/it.yaml" => map("data", ""),
        "templates/hook.yaml" => as_hook(job("migrate-{{ .Release.Revision }}", "ok:1"), "pre-install,pre-upgrade"),
    };
    let story = Story::deployed(files.clone(), json!({})).await?;
    assert_eq!(outcome(&story, files).await?, (vec![], vec![]));
    Ok(())
}

#[tokio::test]
async fn an_unchanged_cluster_scoped_hook_that_names_a_namespace_is_no_change() -> Result<()> {
    let world = World::start().await?;
    let metadata = json!({"name": world.name, "namespace": world.name});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata});
    let files = files! {
        "fleet.yaml" => json!({"defaultNamespace": world.name}),
        "it.yaml" => map("data", ""),
        "hook.yaml" => as_hook(role, "pre-install,pre-upgrade"),
    };
    let story = Story::on(world, files.clone(), json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;
    assert_eq!(outcome(&story, files).await?, (vec![], vec![]));
    Ok(())
}

#[tokio::test]
async fn a_hook_in_a_new_namespace_is_a_create() -> Result<()> {
    let world = World::start().await?;
    let within = |namespace: &str| {
        files! {
            "fleet.yaml" => json!({"defaultNamespace": namespace}),
            "it.yaml" => map("data", ""),
            "hook.yaml" => as_hook(job("seed", "ok:1"), "pre-install"),
        }
    };
    let files = within(&world.name);
    let story = Story::on(world, files, json!({"targetNamespace": null})).await?;
    story.app.becomes_ready().await?;

    let new = story.world.named("new");
    let shown = diff(&story, within(&new)).await?;
    assert!(shown.contains(&format!("create Job {new}/seed")), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_hook_that_the_server_would_refuse_is_a_failure() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => map("data", "")}, json!({})).await?;
    let invalid = merged(job("migrate", "ok:1"), json!({"spec": {"template": {"spec": {"restartPolicy": "Always"}}}}));
    let pushed = files! {"it.yaml" => map("data", ""), "hook.yaml" => as_hook(invalid, "pre-upgrade")};
    assert_eq!(outcome(&story, pushed).await?.1, ["ApplyRejected"]);
    Ok(())
}

#[tokio::test]
async fn a_paused_bundle_shows_no_prune() -> Result<()> {
    let story = Story::deployed(files! {"a.yaml" => map("stays", ""), "b.yaml" => map("old", "")}, json!({})).await?;
    let pushed = files! {"fleet.yaml" => json!({"paused": true}), "a.yaml" => map("stays", "")};
    let (_, shown) = diff_output(&story, pushed, &[]).await?;
    assert!(titles(&story, &shown).is_empty() && shown.contains("the bundle is paused"), "{shown}");
    Ok(())
}

#[tokio::test]
async fn new_namespace_labels_are_a_change() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => map("data", "")}, json!({})).await?;
    let pushed = files! {"fleet.yaml" => json!({"namespaceLabels": {"team": "shop"}}), "it.yaml" => map("data", "")};
    let shown = diff(&story, pushed).await?;
    assert!(shown.contains(&format!("change Namespace {}", story.world.name)), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_new_downstream_resource_is_a_create() -> Result<()> {
    let story = Story::deployed(files! {"it.yaml" => map("data", "")}, json!({})).await?;
    let (world, name) = (&story.world, story.world.named("shared"));
    world.apply(merged(map(&name, "one"), json!({"metadata": {"namespace": world.workspace}}))).await?;
    let options = json!({"downstreamResources": [{"kind": "ConfigMap", "name": name}]});
    let shown = diff(&story, files! {"fleet.yaml" => options, "it.yaml" => map("data", "")}).await?;
    assert!(shown.contains(&format!("create {}", listed(world, &name))), "{shown}");
    Ok(())
}
