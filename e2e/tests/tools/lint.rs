//! What `lint` finds without a cluster, and what it lets be.

use anyhow::Result;
use rstest::rstest;
use serde_json::{Value, json};
use testbed::manifests::{config_map, deployment, merged};
use testbed::{Output, Server, folder_with, greeting, helm, items, package_chart, plimsoll};

use crate::command_line::assert_says;
use crate::story::CHART;

async fn lint(
    files: impl IntoIterator<Item = (impl AsRef<std::path::Path>, impl AsRef<[u8]>)>,
    flags: &[&str],
) -> Result<Output> {
    plimsoll(["lint"]).args(flags).in_dir(folder_with(files)?).output().await
}

/// `None` for a clean result.
fn assert_finds(output: &Output, expected: Option<&str>) {
    match expected {
        Some(words) => assert_says(output, 1, &[words, " 1 error,"]),
        None => assert_says(output, 0, &["0 errors, 0 warnings"]),
    }
}

const PROD: &str = "overrideTargets: [clusterSelector: {matchLabels: {env: prod}}]";
const DEV: &str = "overrideTargets: [clusterSelector: {matchLabels: {env: dev}}]";
const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: it}}";
const ROLE: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: it}}";

#[rstest]
#[case::everywhere(MAP, "", "", Some("a and b both want ConfigMap default/it (a/it.yaml:1, b/it.yaml:1);"))]
#[case::in_two_namespaces(MAP, "defaultNamespace: one", "", None)]
#[case::cluster_scoped(ROLE, "defaultNamespace: one", "", Some("both want ClusterRole it"))]
#[case::namespace("{apiVersion: v1, kind: Namespace, metadata: {name: it}}", "", "", None)]
#[case::definition(
    "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: it}}",
    "",
    "",
    None
)]
#[case::hook(
    "{apiVersion: v1, kind: Secret, metadata: {name: it, annotations: {helm.sh/hook: pre-install}}}",
    "",
    "",
    None
)]
#[case::taken_over(MAP, "", "helm: {takeOwnership: true}", None)]
#[case::one_release(
    "{apiVersion: v1, kind: Namespace, metadata: {name: it}}",
    "helm: {releaseName: it}",
    "helm: {releaseName: it}",
    Some("the release default/it")
)]
#[case::targets_apart(MAP, PROD, DEV, None)]
#[case::groups_apart(MAP, "overrideTargets: [clusterGroup: one]", "overrideTargets: [clusterGroup: two]", None)]
#[case::one_within_the_other(MAP, PROD, "", Some("on a cluster with env=prod"))]
#[case::targets_overlap(
    MAP,
    "overrideTargets: [clusterSelector: {matchExpressions: [{key: env, operator: In, values: [dev, qa]}]}]",
    "overrideTargets: [clusterSelector: {matchExpressions: [{key: env, operator: In, values: [prod, qa]}]}]",
    Some("env=qa")
)]
#[case::left_out_there(
    MAP,
    PROD,
    "targetCustomizations: [{clusterSelector: {matchLabels: {env: prod}}, doNotDeploy: true}]",
    None
)]
#[case::moved_aside_there(
    MAP,
    PROD,
    "targetCustomizations: [{clusterSelector: {matchLabels: {env: prod}}, namespace: b}]",
    None
)]
#[case::moved_together_there(
    MAP,
    "namespace: a",
    "targetCustomizations: [{clusterName: edge, namespace: a}]",
    Some("the name edge")
)]
#[tokio::test]
async fn one_object_in_two_bundles_is_found_where_they_meet(
    #[case] object: &str,
    #[case] first: &str,
    #[case] second: &str,
    #[case] expected: Option<&str>,
) -> Result<()> {
    let files = [("a/it.yaml", object), ("a/fleet.yaml", first), ("b/it.yaml", object), ("b/fleet.yaml", second)];
    assert_finds(&lint(files, &[]).await?, expected);
    Ok(())
}

#[rstest]
#[case::by_name("{name: one, dependsOn: [name: two]}", "{name: two, dependsOn: [name: one]}", &[], Some("one -> two -> one"))]
#[case::by_label(
    "{labels: {tier: a}, dependsOn: [selector: {matchLabels: {tier: b}}]}",
    "{labels: {tier: b}, dependsOn: [selector: {matchLabels: {tier: a}}]}",
    &[],
    Some("a: dependsOn goes in a circle")
)]
#[case::under_the_repos_name("dependsOn: [name: my-shop-b]", "dependsOn: [name: my-shop-a]", &[], Some("is named my-shop"))]
#[case::in_another_repo("dependsOn: [name: shop-b]", "dependsOn: [name: shop-a]", &["--name=bank"], None)]
#[case::on_itself("dependsOn: [name: shop-a]", "", &["--name=shop"], Some("shop-a -> shop-a"))]
#[case::on_a_namesake("dependsOn: [name: platform-a]", "", &[], None)]
#[case::on_its_own_label("{labels: {tier: a}, dependsOn: [selector: {matchLabels: {tier: a}}]}", "", &[], None)]
#[case::in_a_line("dependsOn: [name: shop-b]", "dependsOn: [name: platform-db]", &[], None)]
#[case::never_together(
    &format!("name: one\ndependsOn: [name: two]\n{PROD}"),
    &format!("name: two\ndependsOn: [name: one]\n{DEV}"),
    &[],
    None
)]
#[tokio::test]
async fn bundles_that_wait_for_each_other_are_found(
    #[case] first: &str,
    #[case] second: &str,
    #[case] flags: &[&str],
    #[case] expected: Option<&str>,
) -> Result<()> {
    let (one, other) = (config_map("a", ""), config_map("b", ""));
    let files = [("a/it.yaml", &*one), ("a/fleet.yaml", first), ("b/it.yaml", &other), ("b/fleet.yaml", second)];
    assert_finds(&lint(files, flags).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_misspelt_field_is_named_with_the_nearest_and_a_stock_chart_is_clean() -> Result<()> {
    let misspelt = merged(deployment("web", "ok"), json!({"spec": {"replica": 3, "fromTheFuture": true}}));
    let found = lint([("web/it.yaml", misspelt.to_string())], &[]).await?;
    assert_finds(&found, Some("web/it.yaml:1: Deployment web has no field spec.replica; did you mean replicas?"));
    assert_finds(
        &lint([("it.yaml", MAP.replace("ConfigMap", "Configmap"))], &[]).await?,
        Some("did you mean ConfigMap?"),
    );

    let checkout = folder_with([(
        "fleet.yaml",
        "helm: {chart: web, values: {ingress: {enabled: true}, autoscaling: {enabled: true}}}",
    )])?;
    helm(["create", "web"]).in_dir(&checkout).stdout().await?;
    assert_finds(&plimsoll(["lint"]).in_dir(checkout).output().await?, None);
    Ok(())
}

#[tokio::test]
async fn a_chart_outside_its_bundle_is_an_error_even_beside_a_sound_bundle() -> Result<()> {
    let files = files! {
        "apps/web/fleet.yaml" => "helm:\n  chart: ../../charts/web", "charts/web/Chart.yaml" => CHART,
        "apps/db/fleet.yaml" => "", "apps/db/it.yaml" => MAP,
    };
    assert_finds(&lint(files, &["apps"]).await?, Some("apps/web/fleet.yaml:2: chart \"../../charts/web\" leads out"));
    Ok(())
}

#[tokio::test]
async fn a_remote_chart_sees_the_given_apis_and_its_errors_name_the_folder() -> Result<()> {
    let needy =
        r#"{{ if not (.Capabilities.APIVersions.Has "example.com/v1/Widget") }}{{ fail "no widgets" }}{{ end }}"#;
    let server = Server::mock().await?;
    let chart = files! {
        "Chart.yaml" => "{apiVersion: v2, name: web, version: 1.0.0}",
        "templates/it.yaml" => format!("{needy}\n{}", greeting("hi")),
    };
    server.put("/web.tgz", std::fs::read(package_chart(chart).await?)?);
    let options = |namespace| format!("{{namespace: {namespace}, helm: {{chart: '{}/web.tgz'}}}}", server.url());
    let files = [("apps/one/fleet.yaml", options("one")), ("apps/two/fleet.yaml", options("two"))];

    let report: Value = serde_json::from_str(&lint(files.clone(), &["-o=json"]).await?.stdout)?;
    assert_eq!(Vec::from_iter(items(&report["failures"]).iter().map(|it| &it["path"])), ["apps/one", "apps/two"]);
    assert_says(&lint(files.clone(), &[]).await?, 1, &["apps/one: web/templates/it.yaml:1", "no widgets"]);
    assert_finds(&lint(files, &["--api-versions=example.com/v1,example.com/v1/Widget"]).await?, None);
    Ok(())
}

/// Helm is the validator, with the file as a chart's values.
#[rstest]
#[case::usual(
    "{helm: {chart: ., values: {any: [1]}}, labels: null, rolloutStrategy: {maxUnavailable: 10%, maxNew: 2}}",
    true
)]
#[case::customized("targetCustomizations: [{clusterSelector: {matchLabels: {gpu: true}}, helm: {atomic: true}}]", true)]
#[case::dependency("dependsOn: [{name: db, acceptedStates: [Ready, Modified]}]", true)]
#[case::unknown_key("helm: {relaseName: web}", false)]
#[case::wrong_type("paused: 'yes'", false)]
#[case::unknown_state("dependsOn: [{name: db, acceptedStates: [Fine]}]", false)]
#[case::unknown_mode("targetCustomizationMode: Some", false)]
#[case::reserved("contentsId: abc", false)]
#[tokio::test]
async fn the_schema_and_a_strict_lint_agree(#[case] text: &str, #[case] is_valid: bool) -> Result<()> {
    let schema = plimsoll(["schema"]).stdout().await?;
    let chart = folder_with([("Chart.yaml", CHART), ("values.schema.json", &schema), ("values.yaml", text)])?;
    let by_schema = helm(["template", "."]).in_dir(chart).output().await?;
    let by_lint =
        lint([("fleet.yaml", text), ("Chart.yaml", CHART), ("templates/it.yaml", MAP)], &["--strict"]).await?;
    assert_eq!([by_schema.code == Some(0), by_lint.code == Some(0)], [is_valid; 2], "{by_schema:?} {by_lint:?}");
    Ok(())
}

#[rstest]
#[case::values_from_a_cluster(
    "helm: {valuesFrom: [configMapKeyRef: {name: it}]}",
    "",
    MAP,
    "as rendered without a cluster"
)]
#[case::made_if_absent("", "", &format!("{{{{ if not (lookup `v1` `ConfigMap` `default` `it`) }}}}{MAP}{{{{ end }}}}"), "as rendered without a cluster")]
#[case::kept_apart(
    "targetCustomizations: [{clusterSelector: {matchLabels: {env: prod}}, doNotDeploy: true}]",
    "targetCustomizations: [{clusterSelector: {matchLabels: {env: dev}}, doNotDeploy: true}]",
    MAP,
    "on a cluster that matches no customization"
)]
#[tokio::test]
async fn a_clash_that_may_never_happen_is_a_warning(
    #[case] first: &str,
    #[case] second: &str,
    #[case] template: &str,
    #[case] words: &str,
) -> Result<()> {
    let chart = [("a/Chart.yaml", CHART), ("a/templates/it.yaml", template), ("a/fleet.yaml", first)];
    let files = chart.into_iter().chain([("b/it.yaml", MAP), ("b/fleet.yaml", second)]);
    assert_says(&lint(files, &[]).await?, 0, &["both want ConfigMap default/it", words]);
    Ok(())
}
