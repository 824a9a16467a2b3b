//! Holds the order of the deployer's modules, by reading their sources.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::{Captures, Regex};
use rstest::rstest;

/// Each may import those before it. The other files of `deploy` come after them all.
const LAYERS: [&str; 6] = ["expression", "model", "plan", "client", "observe", "act"];
const PURE_LAYERS: [&str; 2] = ["model", "plan"];
const IMPURE_WORDS: &str = r"\b(tokio|kube::Client|async|Instant::now)\b";

/// The code of each module, by its path from `deploy`.
type Sources = BTreeMap<String, String>;
type Imports = BTreeMap<String, BTreeSet<String>>;

fn sources() -> Sources {
    fn walk(folder: &Path, module: &str, sources: &mut Sources) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let module = if name == "mod" { module.to_owned() } else { format!("{module}::{name}") };
            if name == "tests" || name.ends_with("_tests") {
                continue;
            } else if path.is_dir() {
                walk(&path, &module, sources);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                sources.insert(module, code(&fs::read_to_string(&path).unwrap()));
            }
        }
    }
    let mut sources = Sources::new();
    walk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/deploy"), "deploy", &mut sources);
    sources
}

/// Without comments, visibilities and test modules, and with `a::{b, c}` spelt out as `a::b, a::c`.
fn code(text: &str) -> String {
    let left_out = Regex::new(r"(?m)^\s*//.*|pub\(in [\w:]+\)|^#\[cfg\(test\)\]\nmod \w+ \{(?s:.*?)^\}").unwrap();
    let group = Regex::new(r"((?:\w+::)+)\{([^{}]*)\}").unwrap();
    let spell_out = |found: &Captures| {
        Vec::from_iter(found[2].split_terminator(',').map(|it| format!("{}{}", &found[1], it.trim()))).join(", ")
    };
    let mut code = left_out.replace_all(text, "").into_owned();
    while group.is_match(&code) {
        code = group.replace_all(&code, spell_out).into_owned();
    }
    code
}

/// Every path counts, in a `use` or not.
fn imports(sources: &Sources) -> Imports {
    let path = Regex::new(r"\w+(::[\w*]+)+").unwrap();
    let of = |(module, code): (&String, &String)| {
        let named = path.find_iter(code).filter_map(|path| resolve(module, path.as_str(), sources));
        (module.clone(), named.filter(|it| it != module).collect())
    };
    sources.iter().map(of).collect()
}

/// The file in which `path` ends, if that is under `deploy`.
fn resolve(from: &str, path: &str, sources: &Sources) -> Option<String> {
    let mut module: Vec<&str> = from.split("::").collect();
    for segment in path.split("::") {
        match segment {
            "crate" => module.clear(),
            "self" => {}
            "super" => drop(module.pop()),
            child if sources.contains_key(&[&module[..], &[child]].concat().join("::")) => module.push(child),
            _ => break,
        }
    }
    (!module.is_empty()).then(|| module.join("::"))
}

fn layer(module: &str) -> &str {
    module.split("::").nth(1).unwrap_or_default()
}

fn against_the_order(imports: &Imports) -> Vec<String> {
    let rank = |module| LAYERS.iter().position(|it| *it == layer(module)).unwrap_or(LAYERS.len());
    let each = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    each.filter(|&(from, to)| rank(to) > rank(from)).map(|(from, to)| format!("{from} -> {to}")).collect()
}

fn circle(imports: &Imports) -> Option<String> {
    fn follow<'a>(trail: &[&'a str], imports: &'a Imports, done: &mut BTreeSet<&'a str>) -> Option<String> {
        let (&last, before) = trail.split_last()?;
        if let Some(start) = before.iter().position(|it| *it == last) {
            return Some(trail[start..].join(" -> "));
        }
        let mut next = done.insert(last).then(|| &imports[last]).into_iter().flatten();
        next.find_map(|it| follow(&[trail, &[it.as_str()]].concat(), imports, done))
    }
    let mut done = BTreeSet::new();
    imports.keys().find_map(|module| follow(&[module], imports, &mut done))
}

#[test]
fn imports_follow_the_order_of_the_layers() {
    let imports = imports(&sources());
    assert!(LAYERS.iter().all(|name| imports.contains_key(&format!("deploy::{name}"))), "a layer has moved");
    assert_eq!(against_the_order(&imports), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(circle(&imports(&sources())), None);
}

#[test]
fn the_model_and_the_plan_do_no_io_and_read_no_clock() {
    let (impure, mut found) = (Regex::new(IMPURE_WORDS).unwrap(), Vec::new());
    for (module, code) in sources().into_iter().filter(|(module, _)| PURE_LAYERS.contains(&layer(module))) {
        found.extend(impure.find_iter(&code).map(|word| format!("{module} names {}", word.as_str())));
    }
    assert_eq!(found, [""; 0]);
}

/// `plan::b` imports `plan::a`, and `act` imports `plan::b`. The rows are the text of `plan::a`.
#[rstest]
#[case::downwards("use crate::deploy::model::Item;", false, false)]
#[case::a_sibling("use super::b::Thing;", true, false)]
#[case::in_nested_groups("use super::{\n    super::{model, plan::b::{self, Thing}},\n};", true, false)]
#[case::upwards("use crate::deploy::act::write;", true, true)]
#[case::without_a_use("fn f() { super::super::act::write() }", true, true)]
#[case::through_the_top("use crate::deploy::Api;", false, true)]
#[case::outside_the_deployer("use crate::api::act::Thing;", false, false)]
#[case::in_a_comment("/// See super::b::Thing.", false, false)]
#[case::in_a_visibility("pub(in crate::deploy) fn f() {}", false, false)]
#[case::in_a_test("#[cfg(test)]\nmod tests {\n    use crate::deploy::act::write;\n}", false, false)]
fn a_wrong_import_is_noticed(#[case] text: &str, #[case] is_a_circle: bool, #[case] is_upwards: bool) {
    let files = [
        ("deploy", ""),
        ("deploy::model", ""),
        ("deploy::plan", ""),
        ("deploy::plan::a", text),
        ("deploy::plan::b", "use super::a::*;"),
        ("deploy::act", "use super::plan::b::Thing;"),
    ];
    let imports = imports(&files.into_iter().map(|(module, text)| (module.into(), code(text))).collect());
    assert_eq!((circle(&imports).is_some(), !against_the_order(&imports).is_empty()), (is_a_circle, is_upwards));
}
