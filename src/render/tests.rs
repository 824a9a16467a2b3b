//! These run the real `helm` and `kustomize`.

use rstest::rstest;

use super::*;
use crate::source::chart::archive::pack;
use crate::{go_json, yaml};

const CHART: (&str, &str) = ("Chart.yaml", "{apiVersion: v2, name: app, version: 1.2.3}");
const CRD: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: crd}}";

/// A bundle at `apps/web`. In a file's text, `@name` stands for a ConfigMap of that name.
struct Case {
    files: Files,
    options: DeploymentOptions,
    revision: u32,
}

impl Case {
    fn new(options: &str, files: &[(&str, &str)]) -> Self {
        let text = |text: &str| match text.strip_prefix('@') {
            Some(name) => format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"),
            None => text.to_owned(),
        };
        let options = yaml::first_document(format!("{{{options}}}").as_bytes()).unwrap();
        Self {
            files: files.iter().map(|(name, content)| ((*name).to_owned(), text(content).into_bytes())).collect(),
            options: serde_json::from_value(options).unwrap(),
            revision: 1,
        }
    }

    fn with_subchart(mut self, files: &[(&str, &str)]) -> Self {
        let files = Self::new("", files).files;
        let metadata = ("sub/Chart.yaml".to_owned(), &b"{apiVersion: v2, name: sub, version: 1.0.0}"[..]);
        let entries = files.iter().map(|(name, bytes)| (format!("sub/{name}"), bytes.as_slice()));
        self.files.insert("charts/sub-1.0.0.tgz".into(), pack(entries.chain([metadata])).unwrap());
        self
    }

    fn request(&self) -> Request<'_> {
        Request {
            name: "shop-web",
            path: "apps/web",
            files: &self.files,
            options: &self.options,
            chart_version: "v0.0.0+test",
            revision: self.revision,
            is_upgrade: self.revision > 1,
            kube_version: "v1.33.2",
            kubeconfig: None,
        }
    }

    async fn render(&self) -> Result<Rendered> {
        render(&self.request()).await
    }
}

fn names(objects: &[Object]) -> String {
    let mut names: Vec<_> = objects.iter().map(|object| object.text("/metadata/name")).collect();
    names.sort_unstable();
    names.join(" ")
}

#[rstest]
#[case::by_extension("", &[("a.yaml", "@a"), ("d/b.yml", "@b"), ("c.txt", "@c"), ("fleet.yml", "@d")], "a b")]
#[case::not_nested_bundles("", &[("a.yaml", "@a"), ("x/fleet.yaml", ""), ("x/b.yaml", "@b"), ("xy/c.yaml", "@c")], "a c")]
#[case::lists("", &[("a.json", r#"{"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "a"}}]}"#)], "a")]
#[case::only_the_untyped_is_skipped("", &[("a.yaml", "@a\n---\nreplicas: 3\n---\nkind: Pod")], "a")]
#[case::only_templates_are_templated("", &[("a.yaml", "@'{{ a }}'"), ("templates/b.yaml", "@{{ .Chart.Name }}")], "shop-web {{ a }}")]
#[case::overlays_in_order(
    "yaml: {overlays: [one, two]}",
    &[("a.yaml", "@a"), ("overlays/one/a.yaml", "@b"), ("overlays/one/c.yaml", "@c"), ("overlays/two/a.yaml", "@d"), ("overlays/off/e.yaml", "@e")],
    "c d"
)]
#[case::a_patch_keeps_other_documents(
    "yaml: {overlays: [one]}", &[("a.yaml", "@a\n---\n{apiVersion: v1, kind: Pod, metadata: {name: b}}"), ("overlays/one/a_patch.yaml", "metadata: {name: yes}")], "b yes"
)]
#[case::kustomize("kustomize: {dir: ./env/}", &[("env/kustomization.yaml", "{resources: [../base], namePrefix: k-}"), ("base/kustomization.yml", "resources: [d/a.yaml]"), ("base/d/a.yaml", "@a"), ("other/kustomization.yaml", "resources: [/etc]")], "k-a")]
#[case::chart_in_a_folder("helm: {chart: ./c, releaseName: r}", &[("c/Chart.yaml", CHART.1), ("c/templates/a.yaml", "@{{ .Release.Name }}"), ("b.yaml", "@b")], "r")]
#[case::chart_then_kustomize("", &[CHART, ("templates/a.yaml", "@a"), ("kustomization.yaml", "nameSuffix: -k")], "a-k")]
#[tokio::test]
async fn files_become_objects(#[case] options: &str, #[case] files: &[(&str, &str)], #[case] expected: &str) {
    assert_eq!(names(&Case::new(options, files).render().await.unwrap().objects), expected);
}

#[tokio::test]
async fn a_downloaded_chart_is_found_by_its_source() {
    let folder = format!(".chart/{}/app", go_json::sha256_hex("app:https://charts.example.com:1.x"));
    let (metadata, template) = (format!("{folder}/Chart.yaml"), format!("{folder}/templates/a.yaml"));
    let options = "helm: {chart: app, repo: 'https://charts.example.com', version: 1.x}";
    let rendered = Case::new(options, &[(&metadata, CHART.1), (&template, "@a")]).render().await.unwrap();
    assert_eq!(format!("{:?}", rendered.objects), "[ConfigMap a from app/templates/a.yaml]");
    assert_eq!(rendered.chart["version"], "1.2.3");
}

#[tokio::test]
async fn a_chart_sees_its_release_and_the_cluster_down_to_its_subcharts() {
    let seen = r#"@a
data:
  seen: {{ .Release.Namespace }} {{ .Release.Revision }} {{ .Release.IsUpgrade }} {{ .Capabilities.KubeVersion.GitVersion }} {{ .Values.word }}"#;
    let case = Case::new("defaultNamespace: shop, helm: {values: {sub: {word: 'yes'}}}", &[CHART]);
    let case = Case { revision: 7, ..case.with_subchart(&[("templates/deep/er/a.yaml", seen)]) };
    assert_eq!(case.render().await.unwrap().objects[0].text("/data/seen"), "shop 7 true v1.33.2 yes");
}

#[tokio::test]
async fn a_block_scalar_before_a_separator_loses_its_newline_as_under_fleet() {
    let template = "@a\ndata:\n  text: |\n    line\n---\n{apiVersion: v1, kind: Pod}";
    let rendered = Case::new("", &[CHART, ("templates/a.yaml", template)]).render().await.unwrap();
    assert_eq!(rendered.objects[0].text("/data/text"), "line");
}

#[tokio::test]
async fn hooks_and_crds_are_set_apart() {
    let hook = |name| format!("@{name}\n  annotations: {{helm.sh/hook: {name}}}");
    let (hook, test, unknown) = (hook("post-install"), hook("test"), hook("crd-install"));
    let files = [
        (
            "Chart.yaml",
            "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: sub, version: 1.0.0, condition: sub.wanted}]}",
        ),
        ("crds/a.yaml", CRD),
        ("templates/crd.yaml", CRD),
        ("templates/hook.yaml", &hook),
        ("templates/test.yaml", &test),
        ("templates/unknown.yaml", &unknown),
    ];
    let case = Case::new("namespace: forced, helm: {values: {sub: {wanted: false}}}", &files)
        .with_subchart(&[("crds/b.yaml", CRD)]);
    let rendered = case.render().await.unwrap();

    assert_eq!(
        [&rendered.objects, &rendered.hooks, &rendered.crds].map(|list| names(list)),
        ["crd", "post-install", "crd"]
    );
    let kept = json!({"name": "crd", "namespace": "forced", "annotations": {"helm.sh/resource-policy": "keep"}});
    assert_eq!(rendered.objects[0].value["metadata"], kept);
    assert_eq!(rendered.crds[0].value["metadata"], json!({"name": "crd"}));
    assert_eq!(crds(&case.request()).await.unwrap(), rendered.crds);
    assert!(rendered.warnings[0].contains("no hook \"crd-install\""), "{:?}", rendered.warnings);
}

#[rstest]
#[case::kustomize_dir("kustomize: {dir: none}", &[("a.yaml", "@a")], "rendered without kustomize")]
#[case::overlay("yaml: {overlays: [none]}", &[("a.yaml", "@a")], "apps/web/overlays/none has no files")]
#[case::untyped("", &[("a.yaml", "@a\n---\nreplicas: 3")], "apps/web/a.yaml:6: skipped, because it has no kind")]
#[case::numeric_label("", &[("a.yaml", "@a\n  labels: {port: 80}")], "the value of \"port\" is not a string")]
#[case::remote_schema("", &[CHART, ("templates/a.yaml", "@a"), ("values.schema.json", r#"{"$ref": "http://127.0.0.1:1/s"}"#)], "values are not validated")]
#[tokio::test]
async fn what_has_no_effect_gives_a_warning(
    #[case] options: &str,
    #[case] files: &[(&str, &str)],
    #[case] words: &str,
) {
    let rendered = Case::new(options, files).render().await.unwrap();
    assert_eq!(rendered.objects[0].value["metadata"], json!({"name": "a"}));
    assert!(rendered.warnings.concat().contains(words), "{:?}", rendered.warnings);
}

#[rstest]
#[case::syntax(&[("d/a.yaml", "@a\ndata: [hunter22\n")], Reason::ManifestInvalid, "apps/web/d/a.yaml:")]
#[case::not_an_object(&[("a.yaml", "@a\n---\n- hunter22")], Reason::ManifestInvalid, "apps/web/a.yaml:6: this document is not")]
#[case::patch_without_base(&[("overlays/o/a_patch.yaml", "a: b")], Reason::ManifestInvalid, "apps/web/overlays/o/a_patch.yaml: there is no apps/web/a.yaml")]
#[case::template(&[CHART, ("templates/a.yaml", "\n{{ .Values.a.b }}")], Reason::RenderFailed, "apps/web/templates/a.yaml:2: at <.Values.a.b>: nil pointer")]
#[case::fail(&[CHART, ("templates/a.yaml", "{{ fail (print `no ` .Values.key) }}")], Reason::RenderFailed, "apps/web/templates/a.yaml:1: no [value]")]
#[case::output(&[CHART, ("templates/a.yaml", "{{ upper .Values.key }}")], Reason::RenderFailed, "apps/web/templates/a.yaml: wrong node kind")]
#[case::schema(
    &[CHART, ("values.schema.json", r#"{"properties": {"key": {"pattern": "^a"}, "other": {"type": "string"}}}"#)],
    Reason::RenderFailed,
    "apps/web/Chart.yaml: values don't meet"
)]
#[case::missing_resource(&[("kustomization.yaml", "resources: [a.yaml]")], Reason::RenderFailed, "apps/web/kustomization.yaml: accumulating")]
#[case::inline_patch(&[("kustomization.yaml", "patches: [{patch: 'stringData: {a: hunter22}'}]")], Reason::RenderFailed, "apps/web/kustomization.yaml: ")]
#[case::literal(&[("kustomization.yaml", "secretGenerator: [{name: a, literals: [hunter22]}]")], Reason::RenderFailed, "apps/web/kustomization.yaml: ")]
#[case::file_name(&[("kustomization.yaml", "resources: []"), ("../a.yaml", "@a")], Reason::ManifestInvalid, "the file name \"../a.yaml\" leads out")]
#[tokio::test]
async fn a_failure_is_placed_repeatable_and_discreet(
    #[case] files: &[(&str, &str)],
    #[case] reason: Reason,
    #[case] start: &str,
) {
    let case = Case::new("yaml: {overlays: [o]}, helm: {values: {key: hunter22, other: 1}}", files);
    let failure = case.render().await.unwrap_err();
    assert!(failure.reason == reason && failure.message().starts_with(start), "{failure:?}");
    assert!(
        !["hunter22", "plimsoll-", "\n"].iter().any(|word| failure.message().to_lowercase().contains(word)),
        "{failure}"
    );
    assert_eq!(case.render().await, Err(failure));
}

#[tokio::test]
async fn a_chart_that_is_not_there_is_no_empty_release() {
    let failure = Case::new("helm: {chart: ../elsewhere}", &[("values.yaml", "a: 1")]).render().await.unwrap_err();
    assert_eq!(failure.reason, Reason::ChartNotFound);
}

#[rstest]
#[case("resources: [../base]")]
#[case("resources: [inner]")]
#[case("Components: [inner/../../base]")]
#[case("reſources: [../base]")]
#[case("transformers: [/base]")]
#[case("bases: ['file:///base']")]
#[case("resources: ['http://../../base']")]
#[case("patches: [{path: ../a.yaml}]")]
#[case("secretGenerator: [{name: a, files: [key=/a]}]")]
#[tokio::test]
async fn a_kustomization_cannot_refer_to_our_files(#[case] kustomization: &str) {
    let case = Case::new("", &[("kustomization.yaml", kustomization), ("inner/Kustomization", "bases: [../../base]")]);
    let failure = case.render().await.unwrap_err();
    assert!(failure.message().contains(":1: ") && failure.message().contains("is outside the bundle"), "{failure}");
}

#[rstest]
#[case(r#"{"$ref": "file:///a.json"}"#)]
#[case(r##"{"properties": {"a": {"allOf": [{"\u0024ref": "../a.json#/b"}]}}}"##)]
#[case(r#"{"$schema": "/a.json"}"#)]
#[tokio::test]
async fn a_schema_cannot_refer_to_our_files_even_from_a_packed_subchart(#[case] schema: &str) {
    let failure = Case::new("", &[CHART]).with_subchart(&[("values.schema.json", schema)]).render().await.unwrap_err();
    assert!(
        failure.message().starts_with("apps/web/charts/sub-1.0.0.tgz/values.schema.json: it refers to the file"),
        "{failure}"
    );
}

#[rstest]
#[case::raw(Case::new("", &[("a.yaml", "{{ lookup `v1` }}")]), false, false)]
#[case::prose(Case::new("", &[CHART, ("values.yaml", "# DNS lookup (optional)")]), true, false)]
#[case::subchart(Case::new("", &[CHART]).with_subchart(&[("templates/_a.tpl", "{{- $a := lookup \"v1\" }}")]), true, true)]
#[case::values(Case::new("helm: {values: {a: '{{ (lookup \"v1\").data }}'}}", &[CHART]), true, true)]
#[case::apis(Case::new("", &[("templates/a.yaml", "{{ .Capabilities.APIVersions.Has `a` }}")]), true, true)]
fn a_chart_that_reads_the_cluster_is_known_beforehand(
    #[case] case: Case,
    #[case] kube_version: bool,
    #[case] live: bool,
) {
    assert_eq!(inspect(&case.files, &case.options), Ok(Needs { kube_version, live }));
}
