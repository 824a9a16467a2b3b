//! `plimsoll ui`.

mod access;
mod in_a_browser;
mod orders;
mod screens;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Object, Page, World};

use crate::story::{Files, Story, fleet};

/// A workspace of its own with one cluster, `edge`, so that the page shows nothing of other tests.
async fn deployed(files: Files, spec: Value) -> Result<Story> {
    let story = Story::on(fleet(&[("edge", json!({}))]).await?, files, spec).await?;
    story.app.becomes_ready().await.map(|_| story)
}

/// As an administrator.
async fn page_of(world: &World) -> Result<Page> {
    Page::start(&world.plane.kubeconfig_path(), &["-n", &world.workspace]).await
}

fn source_path(app: &Object) -> String {
    format!("/sources/gitrepo/{}/{}", app.namespace, app.name)
}

fn confirm_path(verb: &str, kind: &str, object: &Object) -> String {
    format!("/confirm/{verb}/{kind}/{}/{}", object.namespace, object.name)
}

/// The kubeconfig of a user who has no rights until `grant`.
async fn newcomer(world: &World) -> Result<PathBuf> {
    world.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "newcomer"}})).await?;
    world.plane.kubeconfig_file(world.api().url(), &world.api().token_for(&world.name, "newcomer").await?)
}

/// Lets the newcomer read the workspace. Gives the binding.
async fn grant(world: &World) -> Result<Object> {
    let (group, metadata) = ("rbac.authorization.k8s.io", json!({"name": "reader", "namespace": world.workspace}));
    let rules = json!([{"apiGroups": ["fleet.cattle.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    world
        .apply(json!({"apiVersion": format!("{group}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}))
        .await?;
    let binding = json!({
        "apiVersion": format!("{group}/v1"), "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "newcomer", "namespace": world.name}],
    });
    world.apply(binding).await
}
