use proptest::prelude::*;
use rstest::rstest;
use serde_json::json;

use super::*;

fn values(text: impl AsRef<[u8]>) -> Vec<Value> {
    documents(text.as_ref()).unwrap().into_iter().map(|document| document.value).collect()
}

/// Each row is what kubectl 1.34 gives.
#[rstest]
#[case::booleans("[yes, No, on, OFF, y, n, TRUE]", json!([true, false, true, false, true, false, true]))]
#[case::near_booleans("[yEs, 'yes', tRuE]", json!(["yEs", "yes", "tRuE"]))]
#[case::bases("[0644, 0o17, 0x1F, -0b101, 1_000, +5]", json!([420, 15, 31, -5, 1000, 5]))]
#[case::whole_floats("[1.0, 1e3, 08, -0.0, 5.]", json!([1, 1000, 8, 0, 5]))]
#[case::fractions("[.5, -1.50, 1e-7]", json!([0.5, -1.5, 1e-7]))]
#[case::not_numbers("[12e45678, 1:30, 1.2.3, 0x, +inf, -nan, 0x+1]", json!(["12e45678", "1:30", "1.2.3", "0x", "+inf", "-nan", "0x+1"]))]
#[case::date("2024-01-02", json!("2024-01-02"))]
#[case::largest_integer("9223372036854775807", json!(i64::MAX))]
#[case::beyond_it("[18446744073709551615, 100000000000000000000000]", json!([1.8446744073709552e19, 1e23]))]
#[case::nulls("[~, null, NULL, '']", json!([null, null, null, ""]))]
#[case::typed_keys("{on: a, 0644: b, 1.10: c}", json!({"true": "a", "420": "b", "1.1": "c"}))]
#[case::last_duplicate_wins("{a: {x: 1}, a: {z: 2}}", json!({"a": {"z": 2}}))]
#[case::merge_beats_earlier_keys("{a: 1, <<: {a: 2, b: 2}, b: 3}", json!({"a": 2, "b": 3}))]
#[case::first_merged_map_wins("{<<: [{a: 1}, {a: 2, b: 2}]}", json!({"a": 1, "b": 2}))]
#[case::redefined_anchor("[&a 1, *a, &a 2, *a]", json!([1, 1, 2, 2]))]
#[case::tags("[!!str 7, !!int '7', !custom 7, !!binary aGk=]", json!(["7", 7, "7", "hi"]))]
#[case::comment_against_a_quote("\"a\"#c", json!("a"))]
#[case::comment_against_a_bracket("[a]#c", json!(["a"]))]
#[case::lone_dash("[-f, -]", json!(["-f", "-"]))]
#[case::escaped_apostrophe(r#""it\'s \\'""#, json!(r"it's \'"))]
#[case::tab_after_colon("\n  a:\tb\t# c", json!({"a": "b"}))]
#[case::quoted_text_at_the_margin("\n  a: \"b\nc\"", json!({"a": "b c"}))]
#[case::brackets_at_the_margin("\n  a: [\nb,\n\tc\n]", json!({"a": ["b", "c"]}))]
#[case::unended_last_line("|\n  text", json!("text\n"))]
#[case::templates_stay("['{{ x }}', '${X}']", json!(["{{ x }}", "${X}"]))]
fn a_value_is_read_as_kubectl_reads_it(#[case] text: &str, #[case] expected: Value) {
    assert_eq!(values(format!("v: {text}")), [json!({"v": expected})]);
}

#[rstest]
#[case::word("yes", json!("yes"))]
#[case::octal("0644", json!(420))]
#[case::date("2024-1-2", json!("2024-01-02T00:00:00Z"))]
#[case::time("2024-01-02t03:04:05.50+01:00", json!("2024-01-02T03:04:05.5+01:00"))]
#[case::no_such_day("2024-02-31", json!("2024-02-31"))]
#[case::keys_beat_a_merge("{a: 1, <<: {a: 2}}", json!({"a": 1}))]
fn yaml_1_2_differs(#[case] text: &str, #[case] expected: Value) {
    assert_eq!(documents_1_2(format!("v: {text}").as_bytes()).unwrap()[0].value["v"], expected);
}

#[rstest]
#[case::yaml("---\n# nothing\n---\na: 1\n--- # two\n\nb: 2\n---\n", [4, 7])]
#[case::json("\n{\"a\": 1.0}\n\n{\n\t\"b\": 2}", [2, 4])]
#[case::joined_files_with_marks("\u{feff}a: 1\r\n---\r\n\u{feff}b: 2\r\n", [1, 3])]
#[case::flow_style("{a: 1}\n---\n{b: 2}", [1, 3])]
fn documents_know_their_lines(#[case] text: &str, #[case] lines: [usize; 2]) {
    let expected = [(json!({"a": 1}), lines[0]), (json!({"b": 2}), lines[1])];
    assert_eq!(documents(text.as_bytes()).unwrap(), expected.map(|(value, line)| Document { value, line }));
}

#[rstest]
fn utf16_with_a_mark_is_read(#[values(u16::to_le_bytes, u16::to_be_bytes)] order: fn(u16) -> [u8; 2]) {
    let bytes: Vec<u8> = "\u{feff}a: |\r\n  é🚢\r\n".encode_utf16().flat_map(order).collect();
    assert_eq!(values(bytes), [json!({"a": "é🚢\n"})]);
}

#[rstest]
#[case::unclosed(b"a: 1\nb: [hunter2\n", 2, "invalid YAML")]
#[case::tab(b"a:\n\tb: hunter2\n", 2, "tab")]
#[case::no_break_space("x: 1\na:\u{a0}hunter2\nb: 1\n".as_bytes(), 2, "no-break space")]
#[case::no_break_space_alone("a:\u{a0}hunter2\n".as_bytes(), 1, "no-break space")]
#[case::unknown_alias(b"a: *hunter2", 1, "anchor")]
#[case::loop_of_aliases(b"a: &x [*x]", 1, "its own anchor")]
#[case::unquoted_template(b"a:\n  b: {{ hunter2 }}", 2, "quote")]
#[case::wrong_tag(b"a: !!int hunter2", 1, "tag")]
#[case::infinity(b"a: .inf", 1, "quote")]
#[case::latin_1(b"a: 1\nb: caf\xe9", 2, "UTF-8")]
#[case::utf16_without_a_mark(b"a\0:\0 \x001\0", 1, "UTF-16")]
#[case::control_character(b"\n\na: \x1b[0m", 3, "control")]
fn an_error_gives_its_line_and_none_of_the_text(#[case] text: &[u8], #[case] line: usize, #[case] words: &str) {
    let error = documents(text).unwrap_err();
    assert!(error.line == line && error.message.contains(words) && !error.message.contains("hunter2"), "{error}");
}

#[rstest]
#[case::brackets("[".repeat(5000), "deep")]
#[case::json("{\"a\":".repeat(200) + "1" + &"}".repeat(200), "deep")]
#[case::depth_through_aliases((1..200).fold("- &a0 x\n".to_owned(), |text, n| text + &format!("- &a{n} [*a{}]\n", n - 1)), "deep")]
#[case::alias_bomb((1..40).fold("- &a0 x\n".to_owned(), |text, n| text + &format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)), "aliases")]
fn input_past_a_limit_is_refused(#[case] text: String, #[case] words: &str) {
    let error = documents(text.as_bytes()).unwrap_err();
    assert!(error.message.contains(words), "{error}");
}

#[test]
fn only_the_first_document_of_a_settings_file_is_read() {
    assert_eq!(first_document(b"a: |\n  text").unwrap(), json!({"a": "text"}));
    assert_eq!(first_document(b"a: 1\n---\nb: [").unwrap(), json!({"a": 1}));
    assert_eq!(first_document(b"# nothing").unwrap(), Value::Null);
}

#[test]
fn keys_and_items_know_their_lines() {
    let (_, lines) = first_document_with_lines(b"a: &x {k: 1}\nb:\n  - c: 1\n    d: 2\n  - *x\n").unwrap();
    let line = |path: &str| lines.of(&path.split('.').map(String::from).collect::<Vec<_>>());
    assert_eq!([line("b"), line("b.0.d"), line("b.1.k"), line("z")], [Some(2), Some(4), Some(5), None]);
}

#[test]
fn a_pruned_reading_may_use_anchors_from_what_it_passes_over() {
    let text = b"entries:\n  one: [{urls: &u [a]}]\n  two: [{urls: *u}]\nlast: {}";
    let expected = json!({"entries": {"one": null, "two": [{"urls": ["a"]}]}, "last": null});
    assert_eq!(first_document_pruned(text, &["entries", "two"]).unwrap(), expected);
}

#[test]
fn output_looks_like_kubectls() {
    let value = json!({"a": [{"b": "yes", "c": []}, "1e3"], "d": {"e": "one\ntwo\n"}});
    assert_eq!(to_string(&value), "a:\n- b: \"yes\"\n  c: []\n- \"1e3\"\nd:\n  e: |\n    one\n    two\n");
}

const AWKWARD: &str =
    r#"([-a-cyn0-9 :#'"\\\[\]{},&*!|>%@<=.~_?\t\r\n\x00\x1b\u{85}\u{2028}\u{feff}é]|---|<<|: |\n ){0,12}"#;

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_filter_map("finite", number),
        AWKWARD.prop_map(Value::from),
        "[a-c][a-c #\t\n-]{0,12}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((prop_oneof![9 => AWKWARD, 1 => Just("k".repeat(1100))], inner), 0..4)
                .prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn what_is_written_is_read_back_the_same(value in any_value()) {
        let text = to_string(&json!([value]));
        prop_assert_eq!(&values(&text)[0][0], &value, "{}", text);
        prop_assert_eq!(&documents_1_2(text.as_bytes()).unwrap()[0].value[0], &value, "{}", text);
    }

    #[test]
    fn any_text_gives_values_or_an_error_within_it(text in prop::collection::vec(AWKWARD, 1..4)) {
        let text = text.join("\n");
        match documents(text.as_bytes()) {
            Ok(read) => for document in read {
                prop_assert_eq!(values(to_string(&document.value)), [document.value]);
            },
            Err(error) => prop_assert!((1..=text.matches(['\n', '\r']).count() + 2).contains(&error.line), "{}", error),
        }
    }
}
