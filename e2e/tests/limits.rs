//! Input past a limit is refused in words, by a process that may use no more than 512 MiB.

use std::io::Write;

use anyhow::Result;
use rstest::rstest;
use serde_json::json;
use testbed::{folder_with, greeting, plimsoll_within};

use crate::story::CHART;

const MIB: usize = 1 << 20;

/// Each level repeats the one before nine times.
fn alias_bomb() -> Vec<u8> {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(", "));
    format!("l0: &l0 x\n{}", (1..12).map(level).collect::<String>()).into()
}

/// A small archive of one file with more than 100 MiB of zeros.
fn archive_bomb() -> Vec<u8> {
    let size = 101 * MIB;
    let mut header = tar::Header::new_gnu();
    header.set_path("sub/zeros").unwrap();
    header.set_size(size as u64);
    header.set_cksum();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(header.as_bytes()).unwrap();
    gzip.write_all(&vec![0; size + 1024]).unwrap();
    gzip.finish().unwrap()
}

/// Each copy doubles the document.
fn patch_bomb() -> Vec<u8> {
    let copy = |n: usize| json!({"op": "copy", "from": "/data", "path": format!("/data/c{n}")});
    json!((0..40).map(copy).collect::<Vec<_>>()).to_string().into()
}

fn incompressible(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn repeated(text: &str, times: usize) -> Vec<u8> {
    text.repeat(times).into()
}

fn with_value(value: &str) -> Vec<u8> {
    json!({"helm": {"values": {"a": value}}}).to_string().into()
}

fn with_assertion(expression: &str) -> Vec<u8> {
    let assertion = json!({"name": "a", "apiVersion": "v1", "kind": "ConfigMap", "expression": expression});
    json!({"assertions": [assertion]}).to_string().into()
}

#[rstest]
#[case::aliases_in_a_manifest(vec![("a.yaml", alias_bomb())], "aliases expand to more than 32 MiB")]
#[case::aliases_in_fleet_yaml(vec![("fleet.yaml", alias_bomb())], "aliases expand to more than 32 MiB")]
#[case::nesting(vec![("a.yaml", repeated("[", 100_000))], "nested more than 100 deep")]
#[case::many_small_values(vec![("a.yaml", repeated("- {}\n", 400_000))], "more than 192 MiB")]
#[case::fleet_yaml(vec![("fleet.yaml", repeated("#", 4 * MIB + 1))], "limit of 4194304 bytes")]
#[case::fleetignore(vec![(".fleetignore", repeated("a\n", 40_000))], "limit of 65536 bytes")]
#[case::one_file(vec![("big", repeated("a", 64 * MIB + 1))], "limit of 67108864 bytes")]
#[case::all_files(vec![("one", repeated("a", 33 * MIB)), ("two", repeated("b", 33 * MIB))], "more than 64 MiB")]
#[case::stored_bundle(vec![("noise", incompressible(2 * MIB))], "over the limit of 1.47 MiB")]
#[case::values(vec![("fleet.yaml", with_value(&"a".repeat(MIB)))], "a Secret holds 1048576")]
#[case::template_steps(
    vec![("fleet.yaml", with_value("${range until 9999}${range until 9999}${end}${end}"))],
    "more than 100000 steps"
)]
#[case::template_output(vec![("fleet.yaml", with_value("${repeat 999999999 `abc`}"))], "larger than 1 MiB")]
#[case::expression(vec![("fleet.yaml", with_assertion(&"!".repeat(3000)))], "longer than 2048 bytes")]
#[case::patch(
    vec![("fleet.yaml", "yaml: {overlays: [o]}".into()), ("overlays/o/it_patch.yaml", patch_bomb())],
    "the result is too large"
)]
#[case::subchart(vec![("Chart.yaml", CHART.into()), ("charts/sub.tgz", archive_bomb())], "more than 100 MiB")]
#[case::helm_memory(
    vec![("Chart.yaml", CHART.into()), ("templates/a.yaml", "{{ repeat 2000000000 `ab` }}".into())],
    "MiB of memory"
)]
#[tokio::test]
async fn input_past_a_limit_is_refused(#[case] mut files: Vec<(&str, Vec<u8>)>, #[case] words: &str) -> Result<()> {
    files.push(("it.yaml", greeting("hello").into()));
    let lint = plimsoll_within(512 * MIB, ["lint", "--cluster-label=env=test"]).in_dir(folder_with(files)?);
    let output = lint.output().await?;
    assert!(output.code == Some(1) && output.stderr.contains(words), "exit {:?}: {}", output.code, output.stderr);
    Ok(())
}
