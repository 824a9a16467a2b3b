//! Changes to plain manifests, from two trees to the report. No program runs for those.

use std::sync::Arc;

use rstest::rstest;
use serde_json::{Value, json};

use super::compare::{Inputs, compare};
use super::fleet::Fleet;
use super::report::{Base, Report};
use super::side::Scan;
use super::*;
use crate::api::GitRepo;
use crate::cli::checkout::Checkout;
use crate::controllers::settings_of;
use crate::source::chart::Charts;
use crate::source::git::GitCache;
use crate::source::memory::MemoryTree;

/// By path. A text is written as `Kind name`, with perhaps more metadata after it, and `;` between documents.
type Tree<'a> = &'a [(&'a str, &'a str)];

const A: (&str, &str) = ("a/fleet.yaml", "");
const B: (&str, &str) = ("b/fleet.yaml", "");
const B_MAP: (&str, &str) = ("b/it.yaml", "ConfigMap b");
const ONE: (&str, &str) = ("a/it.yaml", "ConfigMap one");
const TWO: (&str, &str) = ("a/it.yaml", "ConfigMap one; ConfigMap two");
const KEEPS: (&str, &str) = ("a/fleet.yaml", "keepResources: true");
const IN_SHOP: (&str, &str) = ("a/fleet.yaml", "{defaultNamespace: shop, deleteNamespace: true}");
const READS: (&str, &str) = ("a/fleet.yaml", "helm: {valuesFrom: [{configMapKeyRef: {name: values}}]}");
const WAITS: (&str, &str) = ("a/fleet.yaml", "dependsOn: [{name: r-b}]");
const HOOKED: (&str, &str) = (
    "a/hooks.yaml",
    "Job up annotations: {helm.sh/hook: pre-upgrade}; Job in annotations: {helm.sh/hook: post-install}; \
     Job out annotations: {helm.sh/hook: pre-delete}; Pod probe annotations: {helm.sh/hook: test}",
);

fn manifests(text: &str) -> String {
    let document = |short: &str| {
        let mut words = short.splitn(3, ' ');
        let (kind, name, more) = (words.next().unwrap(), words.next().unwrap(), words.next().unwrap_or_default());
        let version = match kind {
            "Job" => "batch/v1",
            "Widget" => "example.com/v1",
            "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
            _ => "v1",
        };
        format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}, {more}}}}}\n")
    };
    if text.starts_with(char::is_uppercase) { text.split("; ").map(document).collect() } else { text.into() }
}

/// On the clusters `dev` and `prod`. `spec` is the GitRepo's.
async fn report(spec: Value, base: Tree<'_>, head: Tree<'_>, prepare: impl FnOnce(&mut Fleet)) -> Report {
    let named = |name: &str| json!({"name": name, "namespace": "fleet", "labels": {"env": name}});
    let mut repo: GitRepo = serde_json::from_value(json!({"metadata": named("r"), "spec": spec})).unwrap();
    repo.spec.targets.push(everywhere());
    let mut fleet = Fleet::default();
    fleet.clusters =
        ["dev", "prod"].map(|name| serde_json::from_value(json!({"metadata": named(name)})).unwrap()).into();
    prepare(&mut fleet);
    let (root, listed, access) = Default::default();
    let checkout =
        Checkout { root, paths: repo.spec.paths.clone(), listed, settings: settings_of(&repo, &repo.spec), access };
    let cache = tempfile::tempdir().unwrap();
    let charts = Charts::new(cache.path(), GitCache::new(cache.path()));
    let scans = [base, head].map(|files| {
        let texts = Vec::from_iter(files.iter().map(|(path, text)| (*path, manifests(text))));
        let tree = MemoryTree::of(&Vec::from_iter(texts.iter().map(|(path, text)| (*path, text.as_str()))));
        Scan::of(&checkout, Arc::new(tree), &charts)
    });
    let inputs = Inputs {
        repo: Key::of(&repo),
        spec: &repo.spec,
        base: Base { name: "main".into(), commit: String::new() },
        fleet: &fleet,
        only: None,
        keys: &Keys::default(),
        capabilities: &Capabilities::default(),
        same_submodules: Default::default(),
    };
    compare(inputs, scans).await
}

/// Each entry but the warnings as its label and its object's name, with the cluster if it is not for both.
fn outline(report: &Report) -> String {
    let mut lines = Vec::new();
    for group in report::SECTIONS.iter().filter(|it| it.key != "warnings").flat_map(|it| report.groups(it)) {
        let only =
            if group.clusters.len() == 1 { format!("@{}", report.names(group.clusters)[0]) } else { String::new() };
        let line =
            |it: &&report::Entry| format!("{} {}{only}", it.label(), it.object.rsplit([' ', '/']).next().unwrap());
        lines.extend(group.entries.iter().map(line).map(|line| line.trim().to_owned()));
    }
    lines.join(", ")
}

#[rstest]
#[case::nothing(&[A, ONE, HOOKED], &[A, ONE, HOOKED], "")]
#[case::a_comment(&[ONE], &[ONE, ("a/notes.txt", "new")], "")]
#[case::an_object(&[A, TWO], &[A, ONE], "delete two")]
#[case::a_folder(&[A, ONE, HOOKED, B, B_MAP], &[B, B_MAP], "delete one, hook out")]
#[case::an_upgrade(&[A, ONE, HOOKED], &[A, TWO, HOOKED], "hook up, create two")]
#[case::an_install(&[B, B_MAP], &[A, ONE, HOOKED, B, B_MAP], "hook in, create one, create up, create in, create out")]
#[case::a_move(&[A, TWO, B, B_MAP], &[A, ONE, B, ("b/it.yaml", "ConfigMap b; ConfigMap two")], "move two")]
#[case::a_rename(&[A, ONE, HOOKED], &[B, ("b/it.yaml", "ConfigMap one")], "move one")]
#[case::a_rename_that_keeps_its_release(&[A, TWO, HOOKED], &[("b/fleet.yaml", "helm: {releaseName: r-a}"), ("b/it.yaml", "ConfigMap one")], "delete two, move one")]
#[case::another_namespace(&[A, ONE], &[("a/fleet.yaml", "defaultNamespace: x"), ONE], "delete one, create one")]
#[case::which_a_namespace_does_not_have(&[A, ("a/it.yaml", "Namespace n1")], &[("a/fleet.yaml", "defaultNamespace: x"), ("a/it.yaml", "Namespace n1")], "")]
#[case::nor_perhaps_a_custom_kind(&[A, ("a/it.yaml", "Widget w")], &[("a/fleet.yaml", "defaultNamespace: x"), ("a/it.yaml", "Widget w")], "may delete w, create w")]
#[case::a_cluster(&[A, ONE], &[("a/fleet.yaml", "targetCustomizations: [{clusterName: dev, doNotDeploy: true}]"), ONE], "delete one@dev")]
#[case::every_cluster(&[A, ONE], &[("a/fleet.yaml", "targetCustomizations: [{clusterSelector: {}, doNotDeploy: true}]"), ONE], "delete one")]
#[case::a_mistyped_target(&[A, ONE], &[("a/fleet.yaml", "overrideTargets: [{clusterName: prdo}]"), ONE], "hold one")]
#[case::a_move_to_nowhere(&[A, TWO], &[A, ONE, ("b/fleet.yaml", "overrideTargets: [{clusterName: prdo}]"), B_MAP], "hold two")]
#[case::options(&[A, ONE], &[KEEPS, ONE], "change bundle")]
#[case::keep_resources(&[KEEPS, ONE, HOOKED, B, B_MAP], &[B, B_MAP], "keep one")]
#[case::which_is_not_for_a_file(&[KEEPS, TWO], &[KEEPS, ONE], "delete two")]
#[case::promises(&[A, ONE, ("a/x.yaml", "Secret s annotations: {helm.sh/resource-policy: keep}; Secret l labels: {objectset.rio.cattle.io/prune: 'false'}; CustomResourceDefinition c; Namespace kube-x")], &[A, ONE], "keep s, keep l, keep c, keep kube-x")]
#[case::the_release_namespace(&[IN_SHOP, ONE, B, B_MAP], &[B, B_MAP], "delete one, delete shop")]
#[case::with_something_kept_in_it(&[IN_SHOP, ("a/it.yaml", "Secret s annotations: {helm.sh/resource-policy: keep}"), B, B_MAP], &[B, B_MAP], "keep s, keep shop")]
#[case::that_an_unchanged_bundle_uses(&[IN_SHOP, ONE, ("b/fleet.yaml", "defaultNamespace: shop"), B_MAP], &[("b/fleet.yaml", "defaultNamespace: shop"), B_MAP], "delete one, keep shop")]
#[case::no_objects_left(&[A, ONE], &[A, ("a/it.yaml", "# none")], "hold one, fail[EmptyRender]")]
#[case::which_is_allowed(&[A, ONE], &[("a/fleet.yaml", "allowEmpty: true"), ("a/it.yaml", "# none")], "delete one, change bundle")]
#[case::no_files_left(&[A, ONE, B, B_MAP], &[A, B, B_MAP], "fail[EmptyRender]")]
#[case::no_folder_left(&[A, ONE], &[("README", "")], "hold one, fail[PathNotFound]")]
#[case::a_broken_folder(&[A, TWO, B, B_MAP], &[A, ONE, ("b/fleet.yaml", "helm: ["), B_MAP], "hold two, fail[FleetYamlInvalid]")]
#[case::a_broken_file(&[A, TWO, B, B_MAP], &[A, ONE, B, ("b/it.yaml", "kind: [")], "hold two, fail[ManifestInvalid]")]
#[case::a_skipped_document(&[A, TWO], &[A, ONE, ("a/x.yaml", "{knid: ConfigMap, apiVersion: v1}")], "hold two")]
#[case::a_mended_file(&[A, ("a/it.yaml", "kind: [")], &[A, ONE], "unknown, create one")]
#[case::a_mended_folder(&[("a/fleet.yaml", "helm: ["), ONE], &[A, ONE], "unknown, create one")]
#[case::two_that_want_one(&[A, ONE, B, B_MAP], &[A, ONE, B, ("b/it.yaml", "ConfigMap one")], "hold b, fail[OwnershipConflict]")]
#[case::a_removed_hook(&[A, ONE, HOOKED], &[A, ONE], "change up, change in, change out")]
#[case::a_label(&[A, ONE], &[("a/fleet.yaml", "labels: {tier: db}"), ONE], "change bundle")]
#[case::a_circle(&[WAITS, ONE, B, B_MAP], &[WAITS, ONE, ("b/fleet.yaml", "dependsOn: [{name: r-a}]"), B_MAP], "fail[DependencyCycle], change bundle")]
#[case::no_circle(&[A, ONE, B, B_MAP], &[WAITS, ONE, B, B_MAP], "change bundle")]
#[case::a_broken_assertion(&[A, ONE], &[("a/fleet.yaml", "assertions: [{name: a, apiVersion: v1, kind: Pod, expression: (}]"), ONE], "fail[SpecInvalid], change bundle")]
#[case::what_values_from_may_hide(&[READS, ONE], &[READS, ONE, ("a/notes.txt", "new")], "unknown")]
#[case::or_save(&[READS, TWO], &[READS, ONE], "may delete two")]
#[case::but_not_in_an_unchanged_bundle(&[READS, ONE], &[READS, ONE, B, B_MAP], "create b")]
#[case::a_misspelt_field(&[A, TWO], &[A, ("a/it.yaml", "ConfigMap one lables: {a: b}")], "hold two, fail[ApplyRejected], change one")]
#[case::that_was_there(&[A, ("a/it.yaml", "ConfigMap one lables: {a: b}")], &[A, ("a/it.yaml", "ConfigMap one lables: {a: c}")], "change one")]
#[case::a_misspelt_kind(&[A, ONE], &[A, ("a/it.yaml", "ConfigMpa one")], "hold one, fail[ManifestInvalid], create one")]
#[case::a_paused_bundle(&[("a/fleet.yaml", "paused: true"), TWO], &[("a/fleet.yaml", "paused: true"), ONE], "hold two")]
#[tokio::test]
async fn a_change_is_told_as_the_controller_would_carry_it_out(
    #[case] base: Tree<'_>,
    #[case] head: Tree<'_>,
    #[case] expected: &str,
) {
    let report = report(json!({}), base, head, |_| ()).await;
    assert_eq!(outline(&report), expected, "{}", text::of(&report));
}

#[rstest]
#[case::confirmation(json!({"confirmDeletion": ["configmaps"]}), |_: &mut Fleet| (), "hold two")]
#[case::a_paused_source(json!({"paused": true}), |_: &mut Fleet| (), "hold two")]
#[case::a_paused_cluster(json!({}), |it: &mut Fleet| Arc::make_mut(&mut it.clusters[0]).spec.paused = true, "delete two@prod, hold two@dev")]
#[case::an_unreadable_cluster(json!({}), |it: &mut Fleet| drop(it.undecoded.insert(Key::new("fleet", "dev"), unreadable())), "delete two@prod, fail[SpecInvalid] @dev")]
#[case::an_unreadable_group(json!({}), |it: &mut Fleet| it.gaps.push(unreadable()), "may delete two, unknown[SpecInvalid]")]
#[tokio::test]
async fn a_deletion_goes_by_the_fleet(#[case] spec: Value, #[case] prepare: fn(&mut Fleet), #[case] expected: &str) {
    assert_eq!(outline(&report(spec, &[A, TWO], &[A, ONE], prepare).await), expected);
}

fn unreadable() -> Failure {
    Failure::new(Reason::SpecInvalid, "it cannot be read")
}

#[tokio::test]
async fn a_secret_shows_which_keys_change_and_no_more() {
    let secret = |data: &str| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, {data}}}");
    let (before, after) = (
        secret("data: {same: aHVudGVyMg==, pin: b2xk}"),
        secret("stringData: {same: hunter2, pin: new-pin, more: new-too}"),
    );
    let report = report(json!({}), &[("it.yaml", &before)], &[("it.yaml", &after)], |_| ()).await;
    let expected = json!([
        {"path": "data.more", "before": null, "after": "[redacted]"},
        {"path": "data.pin", "before": "[redacted] (before)", "after": "[redacted] (after)"},
    ]);
    assert_eq!(report.as_json()["changes"][0]["fields"], expected);
}

#[rstest]
#[case::misspelt("stringdata: {pin: hunter2}")]
#[case::not_indented("stringData: null, pin: hunter2")]
#[tokio::test]
async fn a_secrets_data_is_masked_in_the_wrong_place_too(#[case] data: &str) {
    let secret = format!("{{apiVersion: v1, kind: Secret, type: Opaque, metadata: {{name: s}}, {data}}}");
    let shown = text::of(&report(json!({}), &[A, ONE], &[A, ONE, ("a/s.yaml", &secret)], |_| ()).await);
    assert!(shown.contains("pin: ") && shown.contains("Opaque") && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_bundle_that_loses_its_dependency_is_named() {
    let shown = text::of(&report(json!({}), &[WAITS, ONE, B, B_MAP], &[WAITS, ONE], |_| ()).await);
    assert!(shown.contains("(bundle r-a): it depends on r-b, which leaves"), "{shown}");
}

#[tokio::test]
async fn a_checksum_of_a_secret_is_masked_and_another_is_not() {
    let annotated = |digit: &str| {
        let sums = format!("checksum/secret: a{}, checksum/config: b{0}", digit.repeat(63));
        format!("Pod web annotations: {{{sums}}}")
    };
    let (before, after) = (annotated("1"), annotated("2").replace("b2222", "b3333"));
    let report = report(json!({}), &[("it.yaml", &before)], &[("it.yaml", &after)], |_| ()).await.as_json();
    let [config, secret] = [0, 1].map(|at| report["changes"][0]["fields"][at]["after"].as_str().unwrap().to_owned());
    assert_eq!((&config[..5], &*secret), ("b3333", "[redacted] (after)"));
}

#[rstest]
#[case::nothing(None, false, Exit::Fine, Exit::Fine)]
#[case::a_difference(None, true, Exit::Finding, Exit::Finding)]
#[case::a_failure(Some(unreadable()), true, Exit::Finding, Exit::Failed)]
#[case::a_hold(Some(Failure::new(Reason::DeletionHeld, "").tolerated()), false, Exit::Finding, Exit::Finding)]
#[case::an_outage(Some(Failure::new(Reason::ApiUnavailable, "")), true, Exit::Retryable, Exit::Retryable)]
fn the_flag_tells_a_failure_from_a_difference(
    #[case] failure: Option<Failure>,
    #[case] has_difference: bool,
    #[case] plain: Exit,
    #[case] detailed: Exit,
) {
    let verdict = Verdict { failures: Vec::from_iter(failure), has_difference };
    assert_eq!((verdict.exit(false), verdict.exit(true)), (plain, detailed));
}
