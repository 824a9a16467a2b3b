//! `plimsoll diff --base`, and the pipeline in docs/pull-requests.md. No controller takes part.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};
use testbed::manifests::config_map;
use testbed::{AgeKey, Command, ControlPlane, eventually, folder_with, program_folders, tool, unique};

const GUIDE: &str = include_str!("../../../docs/pull-requests.md");
const CHART: (&str, &str) = ("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
const MIGRATION: &str = "{{ if .Release.IsUpgrade }}
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}}
{{ end }}";

/// A git checkout whose `origin/main` is its first commit, and the GitRepo `shop`.
struct Branch {
    plane: ControlPlane,
    namespace: String,
    root: PathBuf,
    /// With a `helm` that counts its runs, and a `gh` that prints the comment.
    programs: PathBuf,
}

fn fleet_object(kind: &str, namespace: &str, name: &str, labels: Value, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
    json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

async fn git(folder: &Path, script: &str) -> Result<String> {
    let prelude =
        r#"git() { command git -c user.name=T -c user.email=t@example.com -c protocol.file.allow=always "$@"; }"#;
    tool("sh").args(["-eu", "-c", &format!("{prelude}\n{script}")]).in_dir(folder).stdout().await
}

impl Branch {
    async fn new(plane: ControlPlane, namespace: &str, clusters: usize, files: &[(&str, &str)]) -> Result<Self> {
        plane.api().create_namespace(namespace).await?;
        let spec = json!({"repo": "https://git.invalid/shop", "targets": [{"clusterSelector": {}}], "decryption": {"secretName": "age"}});
        let repo = fleet_object("GitRepo", namespace, "shop", json!({"fleet.cattle.io/shard-ref": "nobody"}), spec);
        let cluster = |n: usize| {
            let labels = json!({"env": (["dev", "staging", "prod"][n % 3]), "store": n.to_string()});
            fleet_object("Cluster", namespace, &format!("edge-{n:03}"), labels, json!({}))
        };
        for some in Vec::from_iter((0..clusters).map(cluster).chain([repo])).chunks(20) {
            try_join_all(some.iter().map(|object| plane.api().create(object))).await?;
        }
        let root = folder_with(files.iter().copied())?;
        git(&root, "git init -qb topic; git add -A; git commit -qm base; git update-ref refs/remotes/origin/main HEAD")
            .await?;

        let helm = tool("sh").args(["-c", "command -v helm"]).stdout().await?;
        let counting = format!("#!/bin/sh\necho >> \"${{0%/*}}/runs\"\nexec {} \"$@\"\n", helm.trim());
        let programs = folder_with([("helm", &*counting), ("gh", "#!/bin/sh\nfor last; do :; done; cat \"$last\"\n")])?;
        for name in ["helm", "gh"] {
            std::fs::set_permissions(programs.join(name), std::fs::Permissions::from_mode(0o755))?;
        }
        Ok(Self { plane, namespace: namespace.into(), root, programs })
    }

    async fn with(files: &[(&str, &str)]) -> Result<Self> {
        Self::new(ControlPlane::shared().await?, &unique("pull"), 1, files).await
    }

    fn write(&self, path: &str, text: &str) -> Result<()> {
        Ok(std::fs::write(self.root.join(path), text)?)
    }

    fn path(&self) -> Result<OsString> {
        let parts = [self.programs.clone().into(), program_folders()?, std::env::var_os("PATH").unwrap_or_default()];
        Ok(parts.join(":".as_ref() as &std::ffi::OsStr))
    }

    fn diff(&self, flags: &str) -> Result<Command> {
        let diff = self.plane.plimsoll(["diff", "shop", "-n", &self.namespace, "--detailed-exit-code"]);
        Ok(diff.args(flags.split(' ')).env("PATH", self.path()?).in_dir(&self.root))
    }

    /// Since this was last asked.
    fn renders(&self) -> Result<usize> {
        let runs = std::fs::read_to_string(self.programs.join("runs")).unwrap_or_default();
        std::fs::write(self.programs.join("runs"), "")?;
        Ok(runs.lines().count())
    }
}

/// The exit code, and each entry but the warnings as `effect object paths xCLUSTERS`.
async fn outline(diff: Command) -> Result<(Option<i32>, Vec<String>)> {
    let output = diff.arg("-o=json").output().await?;
    let report: Value = serde_json::from_str(&output.stdout).with_context(|| output.stderr.clone())?;
    let sections = ["deletions", "kept", "failures", "notCompared", "hooks", "changes"];
    let line = |entry: &Value| {
        let paths = entry["fields"].as_array().into_iter().flatten().map(|field| &field["path"]);
        let words = [&entry["effect"], &entry["object"]].into_iter().chain(paths).filter_map(Value::as_str);
        format!("{} x{}", Vec::from_iter(words.filter(|it| !it.is_empty())).join(" "), entry["clusterCount"])
    };
    Ok((output.code, sections.iter().filter_map(|it| report[it].as_array()).flatten().map(line).collect()))
}

fn found(code: i32, lines: &[&str]) -> (Option<i32>, Vec<String>) {
    (Some(code), lines.iter().map(ToString::to_string).collect())
}

#[tokio::test]
async fn the_guides_pipeline_tells_of_200_clusters_with_three_renders_a_side_and_no_right_to_write() -> Result<()> {
    let settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {env: {{ .Values.env }}, tag: one}}";
    let options = "helm: {values: {env: '${ .ClusterLabels.env }'}}";
    let legacy = format!("{{{{ if eq .Values.env \"prod\" }}}}\n{}\n{{{{ end }}}}", config_map("legacy", "old"));
    let files = [
        CHART,
        ("web/fleet.yaml", options),
        ("web/templates/settings.yaml", settings),
        ("web/templates/legacy.yaml", &legacy),
        ("web/templates/migrate.yaml", MIGRATION),
        ("other/fleet.yaml", ""),
        ("other/templates/it.yaml", &settings.replace("web", "other").replace(".Values.env", ".Chart.Version")),
    ];
    let branch = Branch::new(ControlPlane::management().await?, "fleet-default", 200, &files).await?;
    let (plane, all) = (&branch.plane, || branch.diff("--base origin/main --all-clusters"));
    assert_eq!((outline(all()?).await?, branch.renders()?), (found(0, &[]), 0));

    branch.write("web/templates/settings.yaml", &settings.replace("one", "two"))?;
    git(&branch.root, "git commit -qam two").await?;
    let changed = ["hook Job default/migrate x200", "change ConfigMap default/web data.tag x200"];
    assert_eq!((outline(all()?).await?, branch.renders()?), (found(1, &changed), 6));

    let blocks = Vec::from_iter(GUIDE.split("```yaml\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0)));
    let [workflow, rights] = blocks[..] else { anyhow::bail!("the guide has other blocks") };
    tool("actionlint").arg("-").stdin(workflow).stdout().await?;
    plane.kubectl(["create", "-f", "-"]).stdin(rights).stdout().await?;
    let reader = plane.api().with_token(&plane.api().token_for("fleet-default", "plimsoll-diff").await?);
    eventually("the Role to hold", async || Ok(reader.list("Cluster", "fleet-default", "store=0").await.ok())).await?;
    let kubeconfig = std::fs::read_to_string(plane.kubeconfig_path())?.replace(plane.api().token(), reader.token());
    let pipeline = async || {
        let script = workflow.split_once("run: |\n").context("no script")?.1;
        let shell = tool("bash").args(["-e", "-c", script]).in_dir(&branch.root).env("PATH", branch.path()?);
        let shell = shell.env("READER", &kubeconfig).env("RUNNER_TEMP", &branch.programs);
        shell.env("GITHUB_BASE_REF", "main").env("NUMBER", "1").output().await
    };
    git(&branch.root, "git rm -q web/templates/legacy.yaml").await?;
    let posted = pipeline().await?;
    let told =
        ["1 deletion, 1 hook, 1 change, on 200 of 200", "On 66 clusters", "default/legacy", "migrate", "+tag: two"];
    let places: Option<Vec<_>> = told.iter().map(|words| posted.stdout.find(words)).collect();
    assert!(posted.code == Some(0) && places.is_some_and(|places| places.is_sorted()), "{posted:?}");
    assert_eq!(branch.renders()?, 7, "the unchanged bundle may want what is deleted");

    plane.api().create_namespace("stores").await?;
    plane.apply(fleet_object("Cluster", "stores", "far", json!({"env": "prod"}), json!({}))).await?;
    let metadata = json!({"name": "all", "namespace": "fleet-default"});
    let mapping = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "BundleNamespaceMapping", "metadata": metadata,
        "bundleSelector": {}, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "stores"}}});
    plane.apply(mapping).await?;
    assert_eq!(outline(all()?).await?.1.first().context("no entry")?, "delete ConfigMap default/legacy x67");
    let posted = pipeline().await?;
    assert!(posted.code == Some(1) && posted.stdout.contains("unknown[Forbidden]"), "{posted:?}");
    Ok(())
}

#[tokio::test]
async fn random_values_are_no_change_and_secrets_stay_masked_with_or_without_a_key() -> Result<()> {
    let template = r#"{{ $password := randAlphaNum 20 }}
{apiVersion: v1, kind: Secret, metadata: {name: login}, data: {made: {{ b64enc $password }}, given: {{ b64enc .Values.pin }}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web, annotations: {checksum: {{ sha256sum $password }}, at: "{{ now | date "15:04:05" }}"}}
data:
  url: db://{{ .Values.pin }}@db
  file: |
    key={{ $password }}
    size=1
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: run-{{ randAlpha 8 | lower }}}}"#;
    let key = AgeKey::generate().await?;
    let files = [
        CHART,
        ("web/fleet.yaml", "helm: {chart: ., valuesFiles: [pin.yaml]}"),
        ("web/pin.yaml", &key.encrypt("pin.yaml", "pin: old-pl4nted").await?),
        ("web/templates/all.yaml", template),
    ];
    let branch = Branch::with(&files).await?;
    let diff = || branch.diff("--base HEAD --cluster-name edge-000");
    branch.write("web/templates/all.yaml", &template.replace("size=1", "size=2"))?;
    assert_eq!(
        (outline(diff()?).await?, branch.renders()?),
        (found(1, &["change ConfigMap default/web data.file x1"]), 4)
    );

    branch.write("web/templates/all.yaml", template)?;
    branch.write("web/pin.yaml", &key.encrypt("pin.yaml", "pin: new-pl4nted").await?)?;
    let changes = ["change Secret default/login data.given x1", "change ConfigMap default/web data.url x1"];
    assert_eq!(outline(diff()?).await?, found(1, &[&["unknown x1"], &changes[..]].concat()));
    let shown = diff()?.env("SOPS_AGE_KEY_FILE", &key.file).output().await?;
    assert!(
        shown.stdout.contains("+url: db://[redacted] (after)@db") && shown.stdout.contains("2 changes"),
        "{shown:?}"
    );
    assert!(
        ["pl4nted", "cGw0bnRl", "LXBsNG50", "Not compared"].iter().all(|it| !format!("{shown:?}").contains(it)),
        "{shown:?}"
    );
    Ok(())
}

#[tokio::test]
async fn the_base_is_read_from_git_as_the_working_tree_is() -> Result<()> {
    let module = folder_with([("fleet.yaml", String::new()), ("it.yaml", config_map("module", "one"))])?;
    git(&module, "git init -q; git add -A; git commit -qm one").await?;
    let files = [(".gitignore", "local.yaml"), ("web/fleet.yaml", ""), ("shared/it.txt", &config_map("linked", "one"))];
    let branch = Branch::with(&files).await?;
    let script = format!(
        "ln -s ../shared/it.txt web/it.yaml; git submodule -q add {} module; git add -A; git commit -qm more
         git checkout -qb main; echo '{}' > web/theirs.yaml; git add -A; git commit -qm theirs; git checkout -q topic
         git commit -qm one --allow-empty; git commit -qm two --allow-empty",
        module.display(),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs"}}),
    );
    git(&branch.root, &script).await?;
    let diff = || anyhow::Ok(branch.diff("--base main --all-clusters")?.in_dir(branch.root.join("web")));
    branch.write("web/local.yaml", &config_map("ignored", "one"))?;
    assert_eq!(outline(diff()?).await?, found(0, &[]));

    branch.write("web/new.yaml", &config_map("untracked", "one"))?;
    branch.write("shared/it.txt", &config_map("linked", "two"))?;
    branch.write("module/it.yaml", &config_map("module", "two"))?;
    let changes = [
        "create ConfigMap default/untracked x1",
        "change ConfigMap default/module data.value x1",
        "change ConfigMap default/linked data.value x1",
    ];
    assert_eq!(outline(diff()?).await?, found(1, &changes));

    let live = branch.diff("--cluster-name edge-000 -o markdown --target-kubeconfig")?;
    let live = live.arg(branch.plane.kubeconfig_path()).output().await?;
    assert!(live.code == Some(1) && live.stdout.contains("**create** `ConfigMap default/untracked`"), "{live:?}");

    let clone = branch.programs.join("clone");
    git(&branch.root, &format!("git clone -q --depth 1 --no-single-branch file://$PWD {}", clone.display())).await?;
    for base in ["origin/main", "HEAD~1"] {
        let refused = branch.diff(&format!("--base {base} --all-clusters"))?.in_dir(&clone).output().await?;
        assert!(refused.code == Some(3) && refused.stderr.contains("git fetch --unshallow"), "{refused:?}");
    }
    let lacking = branch.diff("--base HEAD --all-clusters")?.in_dir(&clone).output().await?;
    assert!(lacking.code == Some(0) && lacking.stdout.contains("git submodule update"), "{lacking:?}");
    Ok(())
}
