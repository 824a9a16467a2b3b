use std::process::Command;

use serde_json::json;

use crate::target::template::engine::Engine;
use crate::yaml;

/// One pipeline a line.
const PIPELINES: &str = include_str!("pipelines.txt");
const PREAMBLE: &str = "$map := dict `a` 1";

fn context() -> serde_json::Value {
    json!({"Values": {"big": 12_000_000, "half": 2.5, "list": ["b", 1, null], "map": {"a": {"b": true}, "blank": ""}}})
}

/// What the real Helm, which has the real Sprig, makes of each pipeline.
fn from_helm() -> Vec<String> {
    let chart = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(chart.path().join(name), text).unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    write("Chart.yaml", "{apiVersion: v2, name: sprig, version: 1.0.0}".into());
    write("values.yaml", context()["Values"].to_string());
    let items: String = PIPELINES.lines().map(|line| format!("- {{{{ {line} | toString | toJson }}}}\n")).collect();
    write("templates/results.yaml", format!("{{{{ {PREAMBLE} }}}}results:\n{items}"));

    let output = Command::new("helm").arg("template").arg(chart.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_value(yaml::first_document(&output.stdout).unwrap()["results"].take()).unwrap()
}

#[test]
fn functions_give_what_helm_gives() {
    let (engine, expected) = (Engine::new(&context()), from_helm());
    assert_eq!(expected.len(), PIPELINES.lines().count());
    let mut differences = Vec::new();
    for (line, helm) in PIPELINES.lines().zip(expected) {
        let ours = engine
            .expand(&format!("${{ {PREAMBLE} }}${{ {line} | toString }}"))
            .map_err(|error| error.failure.to_string());
        if ours.as_ref() != Ok(&helm) {
            differences.push(format!("{line}\n  helm: {helm:?}\n  ours: {ours:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
