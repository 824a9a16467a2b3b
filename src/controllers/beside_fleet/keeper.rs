//! Puts back the Service and the ConfigMaps that we share with Fleet, which `helm uninstall fleet` deletes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::api::keys::annotation;
use crate::controllers::config::{CONFIG, KNOWN_HOSTS};
use crate::controllers::context::Context;
use crate::error_handling::Result;
use crate::k8s::{Cached, FIELD_MANAGER, HELM_MANAGER, Key, Lookup, Selection, call, found};

const SERVICE: &str = "gitjob";
/// Each copy is a ConfigMap, since it has to outlast a restart.
const COPY_PREFIX: &str = "plimsoll-copy-of-";
const COPY_KEY: &str = "object";

#[derive(Debug, PartialEq)]
enum Step {
    Store(Value),
    Forget,
    Recreate(Value),
}

pub(super) async fn run(context: &Context) {
    let (namespace, fields) = (Some(context.settings.namespace.clone()), Some(format!("metadata.name={SERVICE}")));
    let services =
        Lookup::<Service>::new(context.client.clone(), Selection { namespace, fields, ..Selection::default() });
    tokio::join!(
        services.clone().run(),
        keep(context, &services, SERVICE),
        keep(context, &context.config_maps, CONFIG.fleets),
        keep(context, &context.config_maps, KNOWN_HOSTS.fleets),
    );
}

async fn keep<K: Cached<Scope = NamespaceResourceScope>>(context: &Context, objects: &Lookup<K>, name: &str) {
    objects.names().synced().await;
    let key = Key::new(&context.settings.namespace, name);
    let (copy, changed) = (key.sibling(&format!("{COPY_PREFIX}{name}")), Arc::new(Notify::new()));
    let wake_on = |wanted: &Key| {
        let (wanted, changed) = (wanted.clone(), changed.clone());
        move |key: &Key| {
            if *key == wanted {
                changed.notify_one();
            }
        }
    };
    let _subscriptions = (objects.on_change(wake_on(&key)), context.config_maps.on_change(wake_on(&copy)));
    loop {
        match context.reporter.retry::<K>(&key, pass(context, objects, &key, &copy).await) {
            Some(wait) => drop(tokio::time::timeout(wait, changed.notified()).await),
            None => changed.notified().await,
        }
    }
}

async fn pass<K>(context: &Context, objects: &Lookup<K>, key: &Key, copy: &Key) -> Result<()>
where
    K: Cached<Scope = NamespaceResourceScope>,
{
    let live = objects.get_if_present(key).await?.map(|live| json!(*live));
    // Live, since the object may be deleted before the watch shows what we last did with its copy.
    let stored = match live {
        Some(_) => context.config_maps.get_if_present(copy).await?,
        None => context.config_maps.get_live(copy).await?,
    };
    let kept = |stored: &ConfigMap| serde_json::from_str(stored.data.as_ref()?.get(COPY_KEY)?).ok();
    let copies = context.config_maps.api(&copy.namespace);
    match plan(live.as_ref(), stored.as_deref().and_then(kept)) {
        None => {}
        Some(Step::Store(object)) => {
            let data = json!({COPY_KEY: object.to_string()});
            let patch = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": copy.name}, "data": data});
            let (params, patch) = (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(patch));
            let written = call(format!("write ConfigMap {copy}"), copies.patch(&copy.name, &params, &patch)).await?;
            context.config_maps.remember(written);
        }
        Some(Step::Forget) => {
            found(call(format!("delete ConfigMap {copy}"), copies.delete(&copy.name, &DeleteParams::default())).await)?;
        }
        Some(Step::Recreate(mut object)) => {
            // No object has this version, so the apply can only create.
            object["metadata"]["resourceVersion"] = json!("1");
            let (kind, api) = (K::kind(&()), objects.api(&key.namespace));
            let (params, patch) = (PatchParams::apply(HELM_MANAGER), Patch::Apply(object));
            call(format!("create {kind} {key}"), api.patch(&key.name, &params, &patch)).await?;
            let advice = format!("to let it go, first give it the annotation {}=true", annotation::LET_GO);
            tracing::warn!(%kind, object = %key, "created it again, since Plimsoll uses it too; {advice}");
        }
    }
    Ok(())
}

fn plan(live: Option<&Value>, copy: Option<Value>) -> Option<Step> {
    match live {
        None => copy.filter(|copy| copy["metadata"].is_object()).map(Step::Recreate),
        Some(live) if is_shared(&live["metadata"]) => {
            Some(as_written(live)).filter(|wanted| copy.as_ref() != Some(wanted)).map(Step::Store)
        }
        Some(_) => copy.map(|_| Step::Forget),
    }
}

/// It is another Helm release's. Or our chart took it over and marked it to stay, and it is still in Fleet's manifest.
fn is_shared(metadata: &Value) -> bool {
    let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
    let release = &annotations["meta.helm.sh/release-name"];
    let is_ours = labels["app.kubernetes.io/name"] == "plimsoll" && labels["app.kubernetes.io/instance"] == *release;
    release.is_string()
        && (!is_ours || annotations["helm.sh/resource-policy"] == "keep")
        && annotations[annotation::LET_GO] != "true"
}

/// Without what the server gave it. A node port stays, as something outside may point at it.
fn as_written(live: &Value) -> Value {
    let mut object = live.as_object().cloned().unwrap_or_default();
    object.remove("status");
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|name, _| matches!(name.as_str(), "name" | "labels" | "annotations"));
    }
    if let Some(Value::Object(spec)) = object.get_mut("spec").filter(|spec| spec["clusterIP"] != "None") {
        spec.retain(|name, _| !name.starts_with("clusterIP"));
    }
    object.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(release: Option<&str>, mark: (&str, &str)) -> Value {
        let labels = json!({"app.kubernetes.io/name": "plimsoll", "app.kubernetes.io/instance": "ours"});
        let annotations = json!({"meta.helm.sh/release-name": release, mark.0: mark.1});
        json!({"metadata": {"name": SERVICE, "labels": labels, "annotations": annotations}, "spec": {"type": "NodePort"}})
    }

    #[rstest::rstest]
    #[case::fleets(Some("fleet"), ("", ""), true)]
    #[case::ours(Some("ours"), ("", ""), false)]
    #[case::taken_over(Some("ours"), ("helm.sh/resource-policy", "keep"), true)]
    #[case::made_by_hand(None, ("", ""), false)]
    #[case::let_go(Some("fleet"), (annotation::LET_GO, "true"), false)]
    fn a_copy_is_kept_of_what_is_shared(
        #[case] release: Option<&str>,
        #[case] mark: (&str, &str),
        #[case] is_kept: bool,
    ) {
        let written = service(release, mark);
        let mut live = written.clone();
        (live["metadata"]["uid"], live["spec"]["clusterIP"], live["status"]) =
            (json!("1"), json!("10.0.0.1"), json!({}));
        assert_eq!(plan(Some(&live), None), is_kept.then(|| Step::Store(written.clone())));
        assert_eq!(plan(Some(&live), Some(written)), (!is_kept).then_some(Step::Forget));
    }

    #[test]
    fn only_what_has_a_copy_comes_back() {
        let copy = service(Some("fleet"), ("", ""));
        assert_eq!(plan(None, Some(copy.clone())), Some(Step::Recreate(copy)));
        assert_eq!([plan(None, None), plan(None, Some(json!("junk")))], [None, None]);
    }
}
