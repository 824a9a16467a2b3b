//! What is applied, and when it counts as healthy.

mod drift;
mod dropped_fields;
mod health;
mod hooks;
mod plain_updates;
mod records;
mod unknown_fields;
mod waves;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::{deployment, merged};
use testbed::{Object, World, condition, eventually, failures, is_ready};

use crate::story::{Files, Story, widget, widget_kind};

/// For a bundle that has cluster-scoped objects. `options` are those of its fleet.yaml.
async fn unconfined(world: World, files: Files, options: Value) -> Result<Story> {
    let options = merged(json!({"defaultNamespace": world.name}), options);
    Story::on(world, [files, files! {"fleet.yaml" => options}].concat(), json!({"targetNamespace": null})).await
}

/// The CRD of Widgets, whose `spec` takes these numbers and nothing else.
fn widget_kind_with(world: &World, fields: &[&str]) -> Value {
    let fields = Value::from_iter(fields.iter().map(|field| (*field, json!({"type": "integer"}))));
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let mut kind = widget_kind(world);
    kind["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    kind
}

fn the_widget(world: &World, name: &str) -> Object {
    world.object(&format!("Widget.{}.example.com", world.name), name)
}

fn its_kind(world: &World) -> Object {
    world.object("CustomResourceDefinition", &format!("widgets.{}.example.com", world.name))
}

/// Waits until the GitRepo is not Ready, and says `words` there.
async fn is_not_ready_with(story: &Story, words: &str) -> Result<Value> {
    let says = |it: &Value| !is_ready(it) && condition(it, "Ready").is_some_and(|ready| ready.message.contains(words));
    story.app.until(&format!("be not Ready, saying {words:?}"), says).await
}

async fn has_no_failure(story: &Story) -> Result<Value> {
    story.app.until("be Ready with no failure", |it| is_ready(it) && failures(it).is_empty()).await
}

fn taking_ownership() -> Value {
    json!({"helm": {"takeOwnership": true}})
}

/// The last one is stored.
fn widget_kind_in(world: &World, versions: &[&str]) -> Value {
    let mut kind = widget_kind_with(world, &["size", "depth"]);
    let first = kind["spec"]["versions"][0].clone();
    let version = |name: &&str| merged(first.clone(), json!({"name": name, "storage": Some(name) == versions.last()}));
    kind["spec"]["versions"] = versions.iter().map(version).collect();
    kind
}

fn widget_in(world: &World, version: &str, spec: Value) -> Value {
    merged(widget(world, "one"), json!({"apiVersion": format!("{}.example.com/{version}", world.name), "spec": spec}))
}

async fn establish(world: &World, kind: Value) -> Result<()> {
    world.plane.apply(kind).await?.has_condition("Established", "True").await.map(drop)
}

/// As the field manager `kubectl`, in the manifest's own version.
async fn apply_by_hand(world: &World, object: &Value) -> Result<()> {
    let apply = ["apply", "--server-side", "--force-conflicts", "--filename=-", "--namespace", &world.name];
    let has_worked =
        || async { Ok(world.plane.kubectl(apply).stdin(object.to_string()).stdout().await.ok().map(drop)) };
    eventually("kubectl to apply it", has_worked).await
}

fn web(container: Value, spec: Value) -> Value {
    let container = merged(json!({"name": "main", "image": "ok"}), container);
    merged(
        merged(deployment("web", "ok"), json!({"spec": {"template": {"spec": {"containers": [container]}}}})),
        json!({"spec": spec}),
    )
}

fn variables(names: &[&str]) -> Value {
    json!({"env": Value::from_iter(names.iter().map(|name| json!({"name": name, "value": "1"})))})
}
