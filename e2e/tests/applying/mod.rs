//! What is applied, and when it counts as healthy.

mod drift;
mod fields;
mod health;
mod hooks;
mod records;
mod waves;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Object, World, condition, failures, is_ready};

use crate::story::{Files, Story, widget_kind};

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
