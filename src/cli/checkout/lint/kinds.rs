//! What is known of Kubernetes' own kinds without a cluster: their scope and their fields.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::LazyLock;

use k8s_openapi::api::{
    admissionregistration, apps, autoscaling, batch, certificates, coordination, core, discovery, flowcontrol,
    networking, node, policy, rbac, resource, scheduling, storage,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration;
use k8s_openapi::{ClusterResourceScope, Resource};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value};

static BUILT_IN: LazyLock<BuiltIn> = LazyLock::new(BuiltIn::new);

struct BuiltIn {
    /// By API version and kind.
    kinds: HashMap<(&'static str, &'static str), Kind>,
    definitions: Map<String, Value>,
}

struct Kind {
    group: &'static str,
    is_cluster_scoped: bool,
    schema: Value,
}

/// A field that no built-in kind has there, but which is very like one that it has, or belongs one level down.
#[derive(Debug, PartialEq, Eq)]
pub struct Misspelling {
    /// Such as `spec.containers[0].resource`.
    pub path: String,
    pub nearest: String,
}

pub fn is_cluster_scoped(group: &str, kind: &str) -> bool {
    BUILT_IN.kinds.iter().any(|((_, name), it)| (it.group, *name) == (group, kind) && it.is_cluster_scoped)
}

/// An unknown field that resembles none may be newer than this program, so it is let be.
pub fn misspellings(object: &Value) -> Vec<Misspelling> {
    let mut found = Vec::new();
    let named = object["apiVersion"].as_str().zip(object["kind"].as_str());
    if let Some((_, kind)) = BUILT_IN.kinds.iter().find(|(key, _)| Some(**key) == named) {
        search(object, &kind.schema, "", &mut found);
    }
    found
}

/// The built-in kind that the object's is a slip for.
pub fn kind_meant(object: &Value) -> Option<&'static str> {
    let kind = object["kind"].as_str()?;
    let served = BUILT_IN.kinds.keys().filter(|(version, _)| object["apiVersion"] == *version);
    nearest(kind, served.map(|(_, kind)| *kind)).filter(|nearest| *nearest != kind)
}

fn resolved(schema: &'static Value) -> &'static Value {
    let name = schema["$ref"].as_str().and_then(|reference| reference.rsplit('/').next());
    name.and_then(|name| BUILT_IN.definitions.get(name)).unwrap_or(schema)
}

fn search(value: &Value, schema: &'static Value, path: &str, found: &mut Vec<Misspelling>) {
    let schema = resolved(schema);
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        search(item, &schema["items"], &format!("{path}[{index}]"), found);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        match (schema["properties"].as_object(), schema.get("additionalProperties")) {
            // The server takes no status from a manifest.
            _ if path == "status" => {}
            (Some(known), _) => match known.get(key) {
                Some(schema) => search(field, schema, &path, found),
                None => {
                    let holds_it = |(name, schema): &(&String, &'static Value)| {
                        *name != "status" && resolved(schema)["properties"].get(key).is_some()
                    };
                    // Where several have such a field, the one that the manifest sets is the likeliest.
                    let home = known.iter().filter(holds_it).min_by_key(|(name, _)| value.get(name).is_none());
                    let nearest = nearest(key, known.keys().map(String::as_str)).map(str::to_owned);
                    let nearest = nearest.or_else(|| Some(format!("{}.{key}", home?.0)));
                    found.extend(nearest.map(|nearest| Misspelling { path, nearest }));
                }
            },
            (None, Some(entry)) => search(field, entry, &path, found),
            (None, None) => {}
        }
    }
}

/// Stricter than `names::nearest`, which words advice: here the likeness is the whole of the evidence.
fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_COMPARED: usize = 64;
    const TWO_SLIPS_FROM: usize = 8;
    let plain = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let key = Some(plain(key)).filter(|key| key.len() <= LONGEST_COMPARED)?;
    let most_slips = if key.len() >= TWO_SLIPS_FROM { 2 } else { 1 };
    let scored = known.map(|name| (strsim::osa_distance(&key, &plain(name)), name));
    scored.min().filter(|(slips, _)| *slips <= most_slips).map(|(_, name)| name)
}

fn describe<K>(generator: &mut SchemaGenerator) -> ((&'static str, &'static str), Kind)
where
    K: Resource<Scope: 'static> + JsonSchema,
{
    let is_cluster_scoped = TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>();
    let schema = generator.subschema_for::<K>().to_value();
    ((K::API_VERSION, K::KIND), Kind { group: K::GROUP, is_cluster_scoped, schema })
}

impl BuiltIn {
    fn new() -> Self {
        let mut generator = SchemaGenerator::default();
        macro_rules! kinds {
            ($($group:ident::$version:ident: $($kind:ident),+;)+) => {
                HashMap::from([$($(describe::<$group::$version::$kind>(&mut generator)),+),+])
            };
        }
        let kinds = kinds! {
            admissionregistration::v1: MutatingWebhookConfiguration, ValidatingAdmissionPolicy,
                ValidatingAdmissionPolicyBinding, ValidatingWebhookConfiguration;
            apiextensions::v1: CustomResourceDefinition;
            apiregistration::v1: APIService;
            apps::v1: DaemonSet, Deployment, ReplicaSet, StatefulSet;
            autoscaling::v1: HorizontalPodAutoscaler;
            autoscaling::v2: HorizontalPodAutoscaler;
            batch::v1: CronJob, Job;
            certificates::v1: CertificateSigningRequest;
            coordination::v1: Lease;
            core::v1: ConfigMap, Endpoints, LimitRange, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod,
                PodTemplate, ReplicationController, ResourceQuota, Secret, Service, ServiceAccount;
            discovery::v1: EndpointSlice;
            flowcontrol::v1: FlowSchema, PriorityLevelConfiguration;
            networking::v1: IPAddress, Ingress, IngressClass, NetworkPolicy, ServiceCIDR;
            node::v1: RuntimeClass;
            policy::v1: PodDisruptionBudget;
            rbac::v1: ClusterRole, ClusterRoleBinding, Role, RoleBinding;
            resource::v1: DeviceClass, ResourceClaim, ResourceClaimTemplate;
            scheduling::v1: PriorityClass;
            storage::v1: CSIDriver, StorageClass, VolumeAttributesClass;
        };
        Self { kinds, definitions: generator.take_definitions(false) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(api_version: &str, kind: &str, fields: &str) -> Vec<String> {
        let text = format!("{{apiVersion: {api_version}, kind: {kind}, {fields}}}");
        let all = misspellings(&crate::yaml::first_document(text.as_bytes()).unwrap());
        all.iter().map(|it| format!("{} {}", it.path, it.nearest)).collect()
    }

    #[rstest::rstest]
    #[case::letter_missing("apps/v1", "Deployment", "spec: {replica: 3}", "spec.replica replicas")]
    #[case::in_a_list("v1", "Pod", "spec: {containers: [{}, {resource: {}}]}", "spec.containers[1].resource resources")]
    #[case::wrong_case("v1", "Service", "spec: {clusterIp: None}", "spec.clusterIp clusterIP")]
    #[case::snake_case("v1", "Secret", "string_data: {}", "string_data stringData")]
    #[case::two_slips("v1", "ConfigMap", "metadata: {anotatons: {}}", "metadata.anotatons annotations")]
    #[case::not_indented(
        "v1",
        "Pod",
        "spec: {containers: [{limits: {}}]}",
        "spec.containers[0].limits resources.limits"
    )]
    #[case::outside_the_spec("apps/v1", "Deployment", "replicas: 3", "replicas spec.replicas")]
    #[case::under_a_map(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "spec: {versions: [{schema: {openAPIV3Schema: {properties: {size: {tpye: string}}}}}]}",
        "spec.versions[0].schema.openAPIV3Schema.properties.size.tpye type"
    )]
    fn a_slip_is_found(#[case] version: &str, #[case] kind: &str, #[case] fields: &str, #[case] expected: &str) {
        assert_eq!(found(version, kind, fields), [expected]);
    }

    #[rstest::rstest]
    #[case::newer_fields("v1", "Pod", "spec: {workloadRef: {name: a}, schedulingGroup: {}}")]
    #[case::keys_of_a_map("v1", "ConfigMap", "data: {dta: a}, metadata: {labels: {nme: b}}")]
    #[case::quantities("v1", "Pod", "spec: {containers: [{resources: {limits: {cpu: 1, example.com/gpu: 1}}}]}")]
    #[case::status("apps/v1", "Deployment", "status: {replica: 1}")]
    #[case::custom_kind_of_the_same_name("example.com/v1", "Deployment", "spec: {replica: 1}")]
    #[case::other_version("autoscaling/v2beta1", "HorizontalPodAutoscaler", "spec: {metric: []}")]
    #[case::wrong_type("v1", "Pod", "spec: [{container: 1}]")]
    fn nothing_else_is(#[case] version: &str, #[case] kind: &str, #[case] fields: &str) {
        assert_eq!(found(version, kind, fields), [""; 0]);
    }

    #[rstest::rstest]
    #[case("v1", "configmap", Some("ConfigMap"))]
    #[case("apps/v1", "Deploymnet", Some("Deployment"))]
    #[case("v1", "ConfigMap", None)]
    #[case("resource.k8s.io/v1", "ResourceSlice", None)]
    #[case("example.com/v1", "Deploymnet", None)]
    fn a_slip_in_the_kind_is_found(#[case] version: &str, #[case] kind: &str, #[case] expected: Option<&str>) {
        assert_eq!(kind_meant(&serde_json::json!({"apiVersion": version, "kind": kind})), expected);
    }

    #[test]
    fn our_own_definitions_have_none() {
        assert!(crate::api::definitions().iter().all(|definition| misspellings(definition).is_empty()));
    }
}
