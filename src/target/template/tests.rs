use proptest::prelude::*;
use rstest::rstest;

use super::*;
use crate::target::tests::{cluster, read};

fn templated(helm: Value) -> Result<Value> {
    let mut cluster = cluster("edge", "size: '3', fleet.cattle.io/a: seen, other.cattle.io/b: unseen");
    cluster.spec = read("templateValues: {big: 20000000, zones: [a, b]}");
    let mut options: DeploymentOptions = serde_json::from_value(json!({"helm": helm})).unwrap();
    apply(&mut options, &cluster).map(|()| json!(options)["helm"]["values"].take())
}

fn value(template: &str) -> Result<Value> {
    templated(json!({"values": {"app": [{"key": template}]}})).map(|values| values["app"][0]["key"].clone())
}

#[rstest]
#[case::context("${ .ClusterNamespace }/${ .ClusterName }", json!("fleet/edge"))]
#[case::unquoted_is_retyped("${ .ClusterLabels.size }", json!(3))]
#[case::quoted_by_the_dump("size: ${ .ClusterLabels.size }", json!("size: 3"))]
#[case::block("${ .ClusterLabels.size }\n", json!("3\n"))]
#[case::json("${ toJson .ClusterValues.zones }", json!(["a", "b"]))]
#[case::numbers_are_floats("x${ .ClusterValues.big }", json!("x2e+07"))]
#[case::rancher_labels_are_hidden("${ values .ClusterLabels | join \"-\" }", json!("seen-3"))]
#[case::indentation_is_predictable("${ printf `a%c 1` 58 | nindent 4 }", json!({"a": 1}))]
#[case::escape("${`${HOME}`}", json!("${HOME}"))]
#[case::label_reference("global.fleet.clusterLabels.size", json!("3"))]
#[case::missing_label_reference("global.fleet.clusterLabels.zone", json!(""))]
fn values_are_templated(#[case] template: &str, #[case] result: Value) {
    assert_eq!(value(template), Ok(result));
}

#[test]
fn template_values_replace_top_level_keys_unless_preprocessing_is_off() {
    let mut helm = json!({
        "values": {"zones": {"old": 1}, "size": "global.fleet.clusterLabels.size", "${ .ClusterName }": 1},
        "templateValues": {"zones": "${- range .ClusterValues.zones }\n- ${ . }\n${- end }"},
    });
    assert_eq!(templated(helm.clone()), Ok(json!({"zones": ["a", "b"], "size": "3", "edge": 1})));
    helm["disablePreProcess"] = true.into();
    assert_eq!(templated(helm), Ok(json!({"zones": {"old": 1}, "size": "3", "${ .ClusterName }": 1})));
}

#[rstest]
#[case::missing_key("${ .ClusterLabels.zone }", "the cluster has no \"zone\"")]
#[case::shell_variable("${HOME}", "function \"HOME\" is not defined")]
#[case::unreached_function("${ if false }${ env \"HOME\" }${ end }", "function \"env\" is not defined")]
#[case::wrong_type("${ upper 1 }", "upper: argument 1 must be a string")]
#[case::surplus_argument("${ upper \"a\" \"b\" }", "upper: takes 1 arguments, not 2")]
#[case::loop_("${ range 99999999999 }${ end }", "more than 100000 steps")]
#[case::recursion("${ define \"a\" }${ template \"a\" }${ end }${ template \"a\" }", "recursion limit")]
#[case::fan_out(
    "${ define \"a\" }${ if lt . 60 }${ template \"a\" add1 . }${ template \"a\" add1 . }${ end }${ end }${ template \"a\" 0 }",
    "more than 100000 steps"
)]
#[case::long_text("${ repeat 99999999999 \"a\" }", "larger than 1 MiB")]
#[case::long_list("${ until 99999999999 }", "larger than 1 MiB")]
#[case::doubled_text("${ $a := \"a\" }${ range 60 }${ $a = print $a $a }${ end }", "larger than 1 MiB")]
#[case::doubled_list("${ $a := 1 }${ range 60 }${ $a = list $a $a }${ end }", "larger than 1 MiB")]
#[case::deep_list("${ $a := 1 }${ range 9999 }${ $a = list $a }${ end }", "nested too deeply")]
#[case::wide_format("${ printf (repeat 9999 \"%65000[1]d\") 1 }", "larger than 1 MiB")]
#[case::long_output("${ $a := repeat 99999 \"a\" }${ range 9999 }${ $a }${ end }", "larger than 1 MiB")]
fn a_failure_names_the_key_and_the_cause(#[case] template: &str, #[case] cause: &str) {
    let failure = value(template).unwrap_err();
    assert_eq!(failure.reason, Reason::TemplateFailed);
    assert!(
        failure.message().starts_with("helm.values.app[0].key: ") && failure.message().contains(cause),
        "{failure}"
    );
}

#[rstest]
#[case::parentheses(format!("${{ {}1{} }}", "(".repeat(9999), ")".repeat(9999)))]
#[case::conditions("${ if 1 }".repeat(9999))]
#[case::alternatives(format!("${{ if 0 }}{}${{ end }}", "${ else if 0 }".repeat(9999)))]
#[case::alternatives_within_the_limit(format!("${{ if 0 }}{}${{ end }}", "${ else if 0 }".repeat(1999)))]
#[case::changes(format!("${{ $a := dict }}${{ 1 {} }}", "| set $a `k` ".repeat(9999)))]
#[case::nested_recursion(format!(
    "${{ define `a` }}${{ {}1{} }}${{ template `a` }}${{ end }}${{ template `a` }}", "not (".repeat(45), ")".repeat(45)
))]
fn deep_nesting_is_refused(#[case] template: String) {
    assert_eq!(templated(json!({"templateValues": {"a": template}})).unwrap_err().reason, Reason::TemplateFailed);
}

#[rstest]
#[case("${ randAlphaNum 8 }")]
#[case("${ $_ := set .ClusterValues \"a\" 1 }")]
fn what_we_leave_out_is_refused_as_unsupported(#[case] template: &str) {
    assert_eq!(value(template).unwrap_err().reason, Reason::Unsupported);
}

#[test]
fn the_dump_is_laid_out_as_go_yaml_does() {
    let long = format!("{} tail end", "x".repeat(80));
    let values = json!({"a10": [[1], {"b": {}, "c": "1.5"}], "a9": {"text": " a\nb\n\n", "long": long}, "on": "a: b", "tab": "\t"});
    let expected = format!(
        "a9:\n  long: {}\n    tail end\n  text: |2+\n     a\n    b\n\na10:\n- - 1\n- b: {{}}\n  c: \"1.5\"\n\"on\": 'a: b'\ntab: \"\\t\"\n",
        "x".repeat(80)
    );
    assert_eq!(dump::dump(values.as_object().unwrap()).text, expected);
}

fn tree() -> impl Strategy<Value = Value> {
    let text = || r#"([a-c]{0,30}|[ \n\t:#'"\\?|>{1.é🚢-]|yes|null|<<){0,9}"#;
    let leaf = prop_oneof![text().prop_map(Value::from), any::<i32>().prop_map(Value::from), Just(Value::Null)];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn values_beside_a_template_come_through_unchanged(before in tree(), after in tree()) {
        let values = |name: &str| json!({"a": before, "name": name, "z": after});
        prop_assert_eq!(templated(json!({"values": values("${ .ClusterName }")})), Ok(values("edge")));
    }
}
