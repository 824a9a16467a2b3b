//! The accounts, roles and bindings that registration makes. Pure: this is all that a token or an agent may do.

use kube::Resource;
use serde_json::{Value, json};

use crate::api::keys::label;
use crate::api::{Cluster, ClusterRegistrationToken, GROUP};
use crate::k8s::{Key, Meta};
use crate::names::concat;

const RBAC: &str = "rbac.authorization.k8s.io";
const DEPLOYMENTS_ROLE: &str = "fleet-bundle-deployment";
const CONTENT_ROLE: &str = "fleet-content";

/// The account that belongs to a token or to a registration.
pub fn account_name(holder: &impl Resource) -> String {
    concat(&[holder.name_str(), holder.meta().uid.as_deref().unwrap_or_default()])
}

pub fn token_secret_of(account: &Key) -> Key {
    account.sibling(&format!("{}-token", account.name))
}

pub fn object(kind: &str, key: &Key, owner: Option<Value>, fields: Value) -> Value {
    let is_rbac = kind.contains("Role");
    let mut object = fields;
    object["apiVersion"] = if is_rbac { format!("{RBAC}/v1") } else { "v1".into() }.into();
    object["kind"] = kind.into();
    object["metadata"] = json!({
        "name": key.name,
        "namespace": key.namespace,
        "labels": {label::MANAGED: "true"},
        "ownerReferences": Vec::from_iter(owner),
    });
    object
}

pub fn owned_by(owner: &impl Resource<DynamicType = ()>) -> Option<Value> {
    owner.owner_ref(&()).map(|reference| json!(reference))
}

/// Kubernetes fills in the token, and deletes the Secret with the account.
pub fn token_secret(account: &Key) -> Value {
    let fields = json!({"type": "kubernetes.io/service-account-token"});
    let mut secret = object("Secret", &token_secret_of(account), None, fields);
    secret["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": account.name});
    secret
}

/// A token may ask to register, and nothing else.
pub fn of_token(token: &ClusterRegistrationToken, account: &Key) -> Vec<Value> {
    let role = account.sibling(&concat(&[&account.name, "role"]));
    let may_register = rule(GROUP, &["clusterregistrations"], &["create"], &[]);
    let mut objects = vec![object("ServiceAccount", account, owned_by(token), json!({}))];
    objects.extend(grant(&role, may_register, account, owned_by(token)));
    objects
}

/// Lets a token's account read one answer. The right goes with the answer.
pub fn to_read_answer(answer: &impl Resource<DynamicType = ()>, reader: &Key) -> [Value; 2] {
    grant(&Key::of(answer), rule("", &["secrets"], &["get"], &[answer.name_str()]), reader, owned_by(answer))
}

/// The bindings are named after the cluster, so granting them to a new account takes them from the old one.
pub fn of_agent(cluster: &Cluster, namespace: &impl Resource<DynamicType = ()>, account: &Key) -> Vec<Value> {
    let cluster_role = |name, rules| object("ClusterRole", &Key::new("", name), None, json!({"rules": rules}));
    let deployments = json!([
        rule(GROUP, &["bundledeployments"], &["get", "list", "watch"], &[]),
        rule(GROUP, &["bundledeployments/status"], &["update", "patch"], &[]),
        rule("", &["secrets", "configmaps"], &["get"], &[]),
    ]);
    let content_binding = Key::new("", &concat(&[&account.namespace, "content"]));
    let mut objects = vec![
        // Contents cannot be listed, and their names are hashes of what they hold.
        cluster_role(CONTENT_ROLE, json!([rule(GROUP, &["contents"], &["get"], &[])])),
        cluster_role(DEPLOYMENTS_ROLE, deployments),
        object("RoleBinding", &account.sibling("agent"), None, binding("ClusterRole", DEPLOYMENTS_ROLE, account)),
        object(
            "ClusterRoleBinding",
            &content_binding,
            owned_by(namespace),
            binding("ClusterRole", CONTENT_ROLE, account),
        ),
    ];
    let heartbeat_role = Key::of(cluster).sibling(&concat(&[&account.namespace, "heartbeat"]));
    let may_beat = rule(GROUP, &["clusters/status"], &["patch"], &[cluster.name_str()]);
    objects.extend(grant(&heartbeat_role, may_beat, account, owned_by(cluster)));
    objects
}

fn rule(group: &str, resources: &[&str], verbs: &[&str], names: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs, "resourceNames": names})
}

fn binding(role_kind: &str, role: &str, account: &Key) -> Value {
    json!({
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
    })
}

fn grant(role: &Key, rule: Value, account: &Key, owner: Option<Value>) -> [Value; 2] {
    [
        object("Role", role, owner.clone(), json!({"rules": [rule]})),
        object("RoleBinding", role, owner, binding("Role", &role.name, account)),
    ]
}
