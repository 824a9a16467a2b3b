use kube::ResourceExt;
use rstest::rstest;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::rollout::Action;
use super::*;
use crate::api::keys::label;
use crate::api::{BundleDeployment, ClusterGroup, Reason};
use crate::yaml;

pub fn read<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(yaml::first_document(text.as_bytes()).unwrap()).unwrap()
}

pub fn cluster(name: &str, labels: &str) -> Cluster {
    read(&format!("metadata: {{name: {name}, namespace: fleet, labels: {{{labels}}}}}"))
}

pub fn bundle(spec: &str) -> Bundle {
    Bundle { spec: read(spec), ..read("metadata: {name: web, namespace: fleet}") }
}

fn group(name: &str, labels: &str, selector: &str) -> ClusterGroup {
    read(&format!(
        "{{metadata: {{name: {name}, namespace: fleet, labels: {{{labels}}}}}, spec: {{selector: {selector}}}}}"
    ))
}

/// What a bundle with these customizations, whose GitRepo targets everything, gives a cluster in production.
fn customized(base: &str, customizations: &str) -> Option<Desired> {
    let all = "{name: all, clusterSelector: {}}";
    let bundle = bundle(&format!("{{targets: [{customizations}, {all}], targetRestrictions: [{all}], {base}}}"));
    let clusters = [cluster("one", "env: prod")];
    let candidates = candidates(&clusters, []);
    resolve(&bundle, "s-1", &candidates).unwrap().pop().map(|target| (*target.desired.unwrap()).clone())
}

#[rstest]
#[case::no_criteria("{name: nothing}", "")]
#[case::everything("{clusterSelector: {}}", "dev edge prod")]
#[case::by_name("{clusterName: dev}", "dev")]
#[case::by_display_name("{clusterName: Harbour}", "edge")]
#[case::by_group("{clusterGroup: live}", "prod")]
#[case::all_criteria_hold("{clusterGroup: west, clusterSelector: {matchLabels: {env: dev}}}", "dev")]
#[case::for_one_single_group("{clusterGroup: west, clusterGroupSelector: {matchLabels: {tier: a}}}", "")]
#[case::without_a_group("{clusterGroupSelector: {}}", "dev edge prod")]
fn targets_select_clusters(#[case] target: &str, #[case] selected: &str) {
    let clusters = [
        cluster("prod", "env: prod, side: west"),
        cluster("dev", "env: dev, side: west"),
        cluster("edge", "management.cattle.io/cluster-display-name: Harbour"),
    ];
    let groups = [
        group("live", "tier: a", "{matchLabels: {env: prod}}"),
        group("west", "", "{matchLabels: {side: west}}"),
        group("unset", "", "null"),
    ];
    let candidates = candidates(&clusters, &groups);
    let targets = resolve(&bundle(&format!("targets: [{target}]")), "s-1", &candidates).unwrap();
    let names: Vec<_> = targets.iter().map(|target| target.candidate.cluster.name_any()).collect();
    assert_eq!(names.join(" "), selected);
}

#[test]
fn a_customization_selects_no_cluster() {
    let spec = "{targets: [{clusterSelector: {}}, {clusterName: other}], targetRestrictions: [{clusterName: other}]}";
    assert!(resolve(&bundle(spec), "s-1", &candidates(&[cluster("one", "")], [])).unwrap().is_empty());
}

#[test]
fn a_group_with_an_invalid_selector_fails_only_the_bundles_that_ask_for_it() {
    let (clusters, groups) = ([cluster("one", "")], [group("live", "", "{matchLabels: {env: '*'}}")]);
    let candidates = candidates(&clusters, &groups);
    let desired = |spec| resolve(&bundle(spec), "s-1", &candidates).unwrap().remove(0).desired;

    let failure = desired("targets: [{clusterGroup: live}]").unwrap_err();
    assert_eq!(failure.reason, Reason::SpecInvalid);
    assert_eq!(failure.place.object.as_deref(), Some("ClusterGroup fleet/live"));
    assert!(desired("targets: [{clusterName: one}]").is_ok());
}

#[rstest]
#[case::first_match("", Some("first"))]
#[case::all_matches("targetCustomizationMode: AllMatches", Some("second"))]
fn the_mode_decides_how_many_customizations_apply(#[case] base: &str, #[case] namespace: Option<&str>) {
    let list = "{clusterName: two, namespace: other}, {clusterName: one, namespace: first}, {clusterSelector: {}, namespace: second}";
    assert_eq!(customized(base, list).map(|desired| desired.options.namespace).as_deref(), namespace);
}

#[rstest]
#[case::not_reached("", true)]
#[case::reached("targetCustomizationMode: AllMatches", false)]
fn do_not_deploy_counts_only_where_it_applies(#[case] base: &str, #[case] deploys: bool) {
    assert_eq!(customized(base, "{clusterName: one}, {clusterName: one, doNotDeploy: true}").is_some(), deploys);
}

#[rstest]
#[case::values(
    "helm: {values: {a: {b: 1, c: [1]}, d: 1}}",
    "helm: {values: {a: {c: [2]}, d: null}}",
    "helm: {values: {a: {b: 1, c: [2]}, d: null}}"
)]
#[case::flags_stay_on(
    "helm: {force: true, timeoutSeconds: 5}",
    "helm: {force: false, timeoutSeconds: -1}",
    "helm: {force: true, values: {}}"
)]
#[case::overlays_add_up("yaml: {overlays: [a]}", "yaml: {overlays: [b]}", "{yaml: {overlays: [a, b]}, helm: {}}")]
#[case::same_key_replaces(
    "downstreamResources: [{kind: Secret, name: a}, {kind: Secret, name: b}]",
    "downstreamResources: [{kind: secret, name: a}, {kind: SECRET, name: a}, {kind: Secret, name: c}]",
    "{downstreamResources: [{kind: secret, name: a}, {kind: Secret, name: b}, {kind: Secret, name: c}], helm: {}}"
)]
#[case::some_cannot_be_overridden("", "deleteCRDResources: true, helm: {maxHistory: 9}", "helm: {values: {}}")]
fn a_customization_overrides_options(#[case] base: &str, #[case] over: &str, #[case] merged: &str) {
    let desired = customized(base, &format!("{{clusterName: one, {over}}}")).unwrap();
    assert_eq!(json!(desired.options), json!(read::<DeploymentOptions>(merged)));
}

#[test]
fn the_id_hashes_the_options_as_go_writes_them() {
    let base = "serviceAccount: ops, helm: {values: {b: 2.0, a: '<'}, chart: web}, namespace: shop, correctDrift: {enabled: true}";
    let desired =
        customized(base, "{clusterName: one, namespaceLabels: {a: b}}, {clusterName: two, namespaceLabels: {c: d}}");
    let hashed = r#"{"namespace":"shop","helm":{"chart":"web","values":{"a":"\u003c","b":2}},"serviceAccount":"ops"}"#;

    let Desired { options, deployment_id } = desired.unwrap();
    assert_eq!(deployment_id, format!("s-1:{}", go_json::sha256_hex(format!("{hashed}\n"))));
    assert_eq!(json!(options.namespace_labels), json!({"a": "b"}));
    assert!(options.correct_drift.is_some());
}

#[test]
fn a_template_fails_only_for_the_cluster_that_lacks_its_key() {
    let clusters =
        [cluster("a", "zone: north"), cluster("b", "other: label"), cluster("c", "zone: south"), cluster("d", "")];
    let candidates = candidates(&clusters, []);
    let bundle = bundle("{targets: [{clusterSelector: {}}], helm: {values: {zone: '${ .ClusterLabels.zone }'}}}");
    let targets = resolve(&bundle, "s-1", &candidates).unwrap();
    let zone = |target: &Target| match &target.desired {
        Ok(desired) => json!(desired.options)["helm"]["values"]["zone"].clone(),
        Err(failure) => json!([failure.reason, failure.place.cluster]),
    };

    let zones: serde_json::Value = targets.iter().map(zone).collect();
    assert_eq!(zones, json!(["north", ["TemplateFailed", "fleet/b"], "south", "${ .ClusterLabels.zone }"]));
    assert!(warnings(&targets)[0].contains("fleet/d"));
}

fn written(
    content_id: &str,
    replicas: u32,
    current: Option<&BundleDeployment>,
    action: Action,
) -> Option<BundleDeployment> {
    let mut bundle =
        bundle(&format!("{{targets: [{{clusterName: one}}], helm: {{values: {{replicas: {replicas}}}}}}}"));
    bundle.metadata.labels =
        read("{team: a, fleet.cattle.io/commit: c, plimsoll.dev/kept-at: k, other.cattle.io/x: z}");
    bundle.metadata.annotations = read("{plimsoll.dev/path: apps/web, note: private}");
    let clusters = [cluster("one", "")];
    deployment(&bundle, &resolve(&bundle, content_id, &candidates(&clusters, [])).unwrap()[0], current, action)
}

#[test]
fn a_deployment_is_named_and_labelled_after_its_bundle_and_cluster() {
    let metadata = json!(written("s-1", 1, None, Action::Promote).unwrap().metadata);
    let expected = json!({
        "name": "web",
        "namespace": names::cluster_namespace("fleet", "one"),
        "annotations": {"plimsoll.dev/path": "apps/web"},
        "labels": {
            "team": "a", label::COMMIT: "c", label::KEPT_AT: "k", label::MANAGED: "true", label::CONTENT_NAME: "s-1",
            label::BUNDLE_NAME: "web", label::BUNDLE_NAMESPACE: "fleet", label::CLUSTER: "one", label::CLUSTER_NAMESPACE: "fleet",
        },
    });
    assert_eq!(metadata, expected);
    assert_eq!(written("s-1", 1, None, Action::Leave), None);
}

#[test]
fn a_held_deployment_keeps_its_content_and_values() {
    let old = written("s-1", 1, None, Action::Promote);
    let held = written("s-2", 2, old.as_ref(), Action::Stage).unwrap();
    assert_eq!(held.labels()[label::CONTENT_NAME], "s-1");
    assert_eq!(content_ids(&held.spec).collect::<Vec<_>>(), ["s-1", "s-2"]);

    let mut spec = held.spec.clone();
    let mut data = options_secret::extract(&mut spec).unwrap();
    assert!(!json!(spec).to_string().contains("replicas"));
    assert_eq!(spec.values_hash, go_json::sha256_hex(r#"{"replicas":1}{"replicas":2}"#));

    options_secret::restore(&mut spec, &data).unwrap();
    assert_eq!((&spec.options, &spec.staged_options), (&held.spec.options, &held.spec.staged_options));
    data.remove("stagedValues");
    assert_eq!(options_secret::restore(&mut spec, &data).unwrap_err().reason, Reason::SecretInvalid);
}

#[test]
fn empty_values_need_no_secret() {
    let mut spec = read("{options: {helm: {values: {}}}, valuesHash: stale}");
    assert_eq!(options_secret::extract(&mut spec), None);
    assert_eq!(json!(spec), json!({"options": {"helm": {}}}));
}
