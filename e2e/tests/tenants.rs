//! Whoever can push gets the rights that they were given, and no secret comes back to them.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Change, Gitea, SYSTEM_NAMESPACE, World, folder_with, greeting};

use crate::story::{CHART, Story, is_described_with, map, secret};

/// An account named as the world, which may do `verbs` to ConfigMaps, and anything to Secrets, in its namespace.
async fn grant(world: &World, verbs: Value) -> Result<()> {
    let named =
        |version: &str, kind: &str| json!({"apiVersion": version, "kind": kind, "metadata": {"name": world.name}});
    let rbac = |kind| named("rbac.authorization.k8s.io/v1", kind);
    let rules = [("configmaps", verbs), ("secrets", json!(["*"]))]
        .map(|(kind, verbs)| json!({"apiGroups": [""], "resources": [kind], "verbs": verbs}));
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": world.name},
        "subjects": [{"kind": "ServiceAccount", "name": world.name, "namespace": SYSTEM_NAMESPACE}],
    });
    world.apply(merged(named("v1", "ServiceAccount"), json!({"metadata": {"namespace": SYSTEM_NAMESPACE}}))).await?;
    world.apply(merged(rbac("Role"), json!({"rules": rules}))).await?;
    world.apply(merged(rbac("RoleBinding"), binding)).await.map(drop)
}

#[tokio::test]
async fn values_lookup_applying_and_pruning_all_act_as_the_service_account() -> Result<()> {
    let world = World::start().await?;
    grant(&world, json!(["get", "list", "create", "patch"])).await?;
    let private = world.named("private");
    world.create_secret(&private, "Opaque", json!({"values.yaml": "word: classified"})).await?;
    let files = files! {"Chart.yaml" => CHART, "templates/it.yaml" => greeting("{{ .Values.word }}"), "templates/old.yaml" => map("old", "")};
    let spec = json!({"serviceAccount": world.name, "targetNamespace": null});
    let options = |helm: Value| files! {"fleet.yaml" => json!({"defaultNamespace": world.name, "helm": helm})};
    let (plain, reading) = (
        options(json!({})),
        options(json!({"valuesFrom": [{"secretKeyRef": {"name": private, "namespace": world.workspace}}]})),
    );
    let story = Story::on(world, [files, plain.clone()].concat(), spec).await?;
    story.app.becomes_ready().await?;

    assert!(story.breaks(reading, "Forbidden").await?.message.contains(&private));
    let looking = format!("{{{{ lookup `v1` `Secret` `fleet-local` `{private}` | toJson | b64enc }}}}");
    story.repo.push([plain, files! {"templates/it.yaml" => greeting(&looking)}].concat()).await?;
    let about_lookup = |app: &Value| {
        testbed::failures(app).iter().any(|it| it.message.contains("lookup") && it.message.contains("forbidden"))
    };
    story.app.until("be refused the lookup", about_lookup).await?;
    assert_eq!(story.world.greeting().await?, "");

    let elsewhere = merged(map("intruder", ""), json!({"metadata": {"namespace": "kube-system"}}));
    story.repo.push(files! {"templates/it.yaml" => elsewhere}).await?;
    story.is_described_with("Forbidden", "kube-system/intruder").await?;
    story.repo.push(files! {"templates/it.yaml" => greeting("hi"), "templates/old.yaml" => ""}).await?;
    story.is_described_with("Forbidden", "/old").await?;
    assert_eq!(story.world.config_maps().await?, ["greeting", "old"]);
    Ok(())
}

#[tokio::test]
async fn nothing_in_a_repository_reads_the_controllers_files() -> Result<()> {
    let world = World::start().await?;
    let outside = folder_with(files! {"it.yaml" => map("leaked", ""), "Chart.yaml" => CHART, "schema.json" => "{}"})?;
    let outside = outside.to_string_lossy();
    let climb = format!("{}{outside}", "../".repeat(12));
    let files = files! {
        "inside/it.txt" => map("linked", ""),
        "chart/fleet.yaml" => json!({"helm": {"chart": format!("file://{outside}")}}),
        "values/fleet.yaml" => json!({"helm": {"chart": ".", "valuesFiles": [format!("{climb}/it.yaml")]}}),
        "values/Chart.yaml" => CHART,
        "kustomize/kustomization.yaml" => json!({"resources": [format!("{climb}/it.yaml")]}),
        "schema/Chart.yaml" => CHART,
        "schema/values.schema.json" => json!({"$ref": format!("file://{outside}/schema.json")}),
        "dependency/Chart.yaml" => format!("{CHART}dependencies: [{{name: web, version: 1.0.0, repository: 'file://{outside}'}}]"),
    };
    let repo = world.repo_with(files).await?;
    repo.commit([
        Change::symlink("link/it.yaml", format!("{outside}/it.yaml")),
        Change::symlink("fine/it.yaml", "../inside/it.txt"),
    ])
    .await?;
    let refused = ["chart", "values", "kustomize", "schema", "dependency", "link"];
    let paths = [&refused[..], &["fine"]].concat();
    let app = world.create_gitrepo(&repo, json!({"paths": paths})).await?;
    for folder in refused {
        app.until(&format!("refuse {folder}"), |app| {
            testbed::failures(app).iter().any(|it| it.path.starts_with(folder))
        })
        .await?;
    }
    world.bundle("fine").becomes_ready().await?;
    assert_eq!(world.config_maps().await?, ["linked"]);
    Ok(())
}

#[tokio::test]
async fn no_password_or_secret_data_reaches_a_status_an_event_a_metric_or_the_log() -> Result<()> {
    let world = World::start().await?;
    let refused = merged(
        secret("bad", json!({".dockerconfigjson": "planted-in-a-secret"})),
        json!({"type": "kubernetes.io/dockerconfigjson"}),
    );
    let mistyped = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "odd"}, "data": {"key": ["planted-in-a-list"]}});
    let files = files! {
        "a/it.yaml" => refused,
        "b/it.yaml" => mistyped,
        "c/fleet.yaml" => json!({"helm": {"chart": format!("{}/absent.tgz?token=planted-in-a-url", world.gitea.url())}}),
    };
    let repo = world.private_repo_with(files).await?;
    let app = world.create_gitrepo(&repo, json!({"repo": repo.url_with_password(), "paths": ["*"]})).await?;
    let mut shown =
        app.until("list three failures", |app| app["status"]["failureCount"] == 3).await?["status"].to_string();
    app.patch_spec(json!({"branch": "absent"})).await?;
    app.fails_with("RevisionNotFound").await?;
    app.has_event("RevisionNotFound").await?;
    shown += &format!("{} {:?}", app.status().await?, app.events().await?);
    shown += &(world.controller.log() + &world.controller.get("/metrics").await?);
    for hidden in ["planted-in-a", "cGxhbnRlZC1pbi1h", Gitea::PASSWORD] {
        assert!(!shown.contains(hidden), "{:?}", shown.lines().find(|line| line.contains(hidden)));
    }
    Ok(())
}

#[tokio::test]
async fn policies_are_watched_hold_for_every_kind_and_never_block_a_deletion() -> Result<()> {
    let world = World::start().await?.in_own_workspace().await?;
    world.add_cluster("one", json!({}), &world.plane.kubeconfig_at(world.api().url())).await?;
    let story = Story::on(world, files! {"it.yaml" => greeting("hello")}, json!({})).await?;
    let world = &story.world;
    story.app.becomes_ready().await?;

    let restriction =
        world.create("GitRepoRestriction", "hosts", json!({"allowedRepoPatterns": ["^https://git.example/"]})).await?;
    story.is_described_with("PolicyViolation", "must match ^https://git.example/").await?;
    restriction.delete().await?;
    story.app.becomes_ready().await?;

    world.create("Policy", "accounts", json!({"requireServiceAccount": true})).await?;
    let helm = json!({"repo": world.gitea.url(), "chart": "web"});
    let op = world.create("HelmOp", "op", json!({"spec": {"helm": helm}})).await?;
    let bundle =
        world.create("Bundle", "by-hand", json!({"spec": {"resources": [{"content": greeting("x")}]}})).await?;
    for object in [&story.app, &op, &bundle] {
        is_described_with(object, "PolicyViolation", "serviceAccount").await?;
    }
    assert_eq!(world.greeting().await?, "hello");
    story.app.delete().await?;
    story.app.disappears().await?;
    world.object("ConfigMap", "greeting").disappears().await
}
