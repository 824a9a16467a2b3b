//! Small manifests for tests to push. None names a namespace.
//!
//! The simulated kubelet goes by each container's image, whatever its tag:
//!
//! | Image | The container |
//! |---|---|
//! | `exit-N` | ends with code N |
//! | `crash-loop` | waits in CrashLoopBackOff |
//! | `pull-error` | waits in ImagePullBackOff |
//! | `missing-secret` | waits in CreateContainerConfigError |
//! | `creating` | is never started, and gives no cause |
//! | `unschedulable` | never gets a node |
//! | `hold` | runs but is not ready, until [`World::release_pods`](crate::World::release_pods) |
//! | any other | succeeds if it is meant to end, and is otherwise ready |

use serde_json::{Value, json};

/// The ConfigMap that [`World::greeting`](crate::World::greeting) reads.
pub fn greeting(word: &str) -> String {
    config_map("greeting", word)
}

/// A ConfigMap whose one key, `value`, [`World::value_of`](crate::World::value_of) reads.
pub fn config_map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: {}\n", json!(value))
}

/// A Deployment of one pod, labelled `app: NAME`. Its text (`to_string`) is a manifest.
pub fn deployment(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name, image, "Always")},
    })
}

/// A Job that tries once, whose pod is labelled `app: NAME`.
pub fn job(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": pod_template(name, image, "Never")},
    })
}

/// A claim for one gibibyte. Nothing here binds it.
pub fn claim(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    })
}

fn pod_template(name: &str, image: &str, restart_policy: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"restartPolicy": restart_policy, "containers": [{"name": "main", "image": image}]},
    })
}

/// `base` with `patch` laid over it as a JSON merge patch: maps merge, null removes, the rest replaces.
pub fn merged(base: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    let mut fields = if let Value::Object(fields) = base { fields } else { serde_json::Map::new() };
    for (key, value) in patch {
        let old = fields.remove(&key).unwrap_or_default();
        if !value.is_null() {
            fields.insert(key, merged(old, value));
        }
    }
    Value::Object(fields)
}
