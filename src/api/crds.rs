//! The CustomResourceDefinitions, derived from the types.

use kube::Resource;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::*;

const STATUS_COLUMN: (&str, &str) = ("Status", r#".status.conditions[?(@.type=="Ready")].message"#);
const DEPLOYMENTS_COLUMN: (&str, &str) = ("BundleDeployments-Ready", ".status.display.readyBundleDeployments");
const BUNDLES_COLUMN: (&str, &str) = ("Bundles-Ready", ".status.display.readyBundles");

/// Every CRD, sorted by name.
pub fn definitions() -> Vec<Value> {
    [
        Definition::of::<BundleDeployment>().not_ready_at_first().columns(&[
            ("Deployed", ".status.display.deployed"),
            ("Monitored", ".status.display.monitored"),
            STATUS_COLUMN,
        ]),
        Definition::of::<BundleNamespaceMapping>(),
        Definition::of::<Bundle>()
            .not_ready_at_first()
            .first_match_by_default()
            .columns(&[("BundleDeployments-Ready", ".status.display.readyClusters"), STATUS_COLUMN]),
        Definition::of::<ClusterGroup>().in_fleet_category().columns(&[
            ("Clusters-Ready", ".status.display.readyClusters"),
            BUNDLES_COLUMN,
            STATUS_COLUMN,
        ]),
        Definition::of::<ClusterRegistration>()
            .columns(&[("Cluster-Name", ".status.clusterName"), ("Labels", ".spec.clusterLabels")]),
        Definition::of::<ClusterRegistrationToken>().columns(&[("Secret-Name", ".status.secretName")]),
        Definition::of::<Cluster>().columns(&[
            BUNDLES_COLUMN,
            ("Last-Seen", ".status.agent.lastSeen"),
            STATUS_COLUMN,
            ("Agent", ".status.agent.version"),
        ]),
        Definition::of::<Content>().cluster_scoped(),
        Definition::of::<GitRepoRestriction>().columns(&[
            ("Default-ServiceAccount", ".defaultServiceAccount"),
            ("Allowed-ServiceAccounts", ".allowedServiceAccounts"),
        ]),
        Definition::of::<GitRepo>().in_fleet_category().not_ready_at_first().requiring(&["repo"]).columns(&[
            ("Repo", ".spec.repo"),
            ("Commit", ".status.commit"),
            DEPLOYMENTS_COLUMN,
            STATUS_COLUMN,
        ]),
        Definition::of::<HelmOp>().in_fleet_category().not_ready_at_first().first_match_by_default().columns(&[
            ("Repo", ".spec.helm.repo"),
            ("Chart", ".spec.helm.chart"),
            ("Version", ".status.version"),
            DEPLOYMENTS_COLUMN,
            STATUS_COLUMN,
        ]),
        Definition::of::<ImageScan>().columns(&[
            ("Repository", ".spec.image"),
            ("Latest", ".status.latestTag"),
            STATUS_COLUMN,
        ]),
        Definition::of::<Notifier>().not_ready_at_first().requiring(&["secretName", "type"]).columns(&[
            ("Type", ".spec.type"),
            ("Ready", r#".status.conditions[?(@.type=="Ready")].status"#),
            ("Last-Delivery", ".status.lastDeliveryTime"),
            STATUS_COLUMN,
        ]),
        Definition::of::<Policy>(),
        Definition::of::<Schedule>().columns(&[
            ("Schedule", ".spec.schedule"),
            ("Duration", ".spec.duration"),
            ("Active", ".status.active"),
            ("NextStart", ".status.nextStartTime"),
        ]),
    ]
    .map(|definition| definition.0)
    .into()
}

struct Definition(Value);

impl Definition {
    fn of<K: Resource<DynamicType = ()> + JsonSchema>() -> Self {
        let (group, kind, plural) = (K::group(&()), K::kind(&()), K::plural(&()));
        let schema = structural_schema::<K>();
        let subresources = if schema["properties"]["status"].is_null() { json!({}) } else { json!({ "status": {} }) };
        Self(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {
                    "kind": kind,
                    "listKind": format!("{kind}List"),
                    "plural": plural,
                    "singular": kind.to_lowercase(),
                },
                "versions": [{
                    "name": VERSION,
                    "served": true,
                    "storage": true,
                    "subresources": subresources,
                    "schema": { "openAPIV3Schema": schema },
                }],
            },
        }))
    }

    fn cluster_scoped(mut self) -> Self {
        self.0["spec"]["scope"] = json!("Cluster");
        self
    }

    fn in_fleet_category(mut self) -> Self {
        self.0["spec"]["names"]["categories"] = json!(["fleet"]);
        self
    }

    fn columns(mut self, columns: &[(&str, &str)]) -> Self {
        self.0["spec"]["versions"][0]["additionalPrinterColumns"] =
            columns.iter().map(|(name, path)| json!({ "name": name, "type": "string", "jsonPath": path })).collect();
        self
    }

    /// Without a default status, kstatus would call a new object Current.
    fn not_ready_at_first(mut self) -> Self {
        self.field("status")["default"] = json!({
            "observedGeneration": -1,
            "conditions": [{
                "type": ConditionType::Ready,
                "status": Truth::False,
                "reason": WaitReason::Progressing.to_string(),
                "message": "waiting for the first pass",
            }],
        });
        self
    }

    fn first_match_by_default(mut self) -> Self {
        self.field("spec")["properties"]["targetCustomizationMode"]["default"] = json!(CustomizationMode::FirstMatch);
        self
    }

    fn requiring(mut self, fields: &[&str]) -> Self {
        self.field("spec")["required"] = json!(fields);
        self
    }

    fn field(&mut self, name: &str) -> &mut Value {
        &mut self.0["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][name]
    }
}

fn structural_schema<K: JsonSchema>() -> Value {
    let settings = SchemaSettings::default()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(RecursiveTransform(make_structural));
    let mut schema = settings.into_generator().into_root_schema_for::<K>().to_value();
    schema["properties"]["apiVersion"] = json!({ "type": "string" });
    schema["properties"]["kind"] = json!({ "type": "string" });
    schema["properties"]["metadata"] = json!({ "type": "object" });
    schema
}

/// Nothing is nullable, so the API server drops a null, which means the same to Fleet as leaving the field out.
fn make_structural(schema: &mut Schema) {
    if let Some(Value::Array(alternatives)) = schema.remove("anyOf")
        && let Some(Value::Object(not_null)) = alternatives.into_iter().next()
    {
        for (key, value) in not_null {
            schema.ensure_object().entry(key).or_insert(value);
        }
    }
    if let Some(first) = schema.pointer("/type/0").cloned() {
        schema.insert("type".into(), first);
    }
    if schema.get("type").is_some_and(|kind| kind == "integer") {
        schema.insert("format".into(), json!("int64"));
    }
    for key in ["default", "minimum", "required", "title"] {
        schema.remove(key);
    }
}
