//! The real `sops` is the oracle.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::source::secret::example;

struct Pair {
    private: String,
    public: String,
}

static OURS: LazyLock<Pair> = LazyLock::new(|| pair(&[]));
const SECRET: &str =
    "apiVersion: v1\nkind: Secret\nmetadata:\n    name: db\nstringData:\n    user: shop\n    password: hunter2\n";
const ONLY_DATA: &str = "--encrypted-regex=^stringData$";

fn pair(flags: &[&str]) -> Pair {
    let written = String::from_utf8(Command::new("age-keygen").args(flags).output().unwrap().stdout).unwrap();
    let line = |start: &str| written.split_whitespace().find(|word| word.starts_with(start)).unwrap().to_owned();
    Pair { private: line("AGE-SECRET-KEY-"), public: line("age1") }
}

fn keys() -> Keys {
    Keys::in_file(OURS.private.as_bytes(), "the file")
}

fn sops(name: &str, arguments: &[&str], input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sops");
    command.args(arguments).args(["--filename-override", name, "/dev/stdin"]).current_dir(&folder);
    command.env("SOPS_AGE_KEY", &OURS.private).env("HOME", folder.path());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("sops is on PATH");
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "sops {arguments:?} failed on {}", String::from_utf8_lossy(input));
    output.stdout
}

fn encrypt(name: &str, flags: &[&str], plain: impl AsRef<[u8]>) -> String {
    String::from_utf8(sops(name, &[&["--encrypt", "--age", &OURS.public], flags].concat(), plain.as_ref())).unwrap()
}

fn decrypt(name: &str, text: impl AsRef<[u8]>) -> Result<Vec<u8>> {
    EncryptedFile::read(name, text.as_ref()).expect("it is encrypted").decrypt(&keys()).map(|plain| plain.bytes)
}

fn documents(text: &[u8]) -> Vec<Value> {
    yaml::documents(text).unwrap().into_iter().map(|document| document.value).collect()
}

fn random_text(random: &mut Rng) -> String {
    const PIECES: [&str; 29] = [
        "a",
        "word",
        " ",
        "\n",
        "\t",
        "\r\n",
        ": ",
        " #",
        "'",
        "\"",
        "\\",
        "\\n",
        "${x}",
        "{{ y }}",
        "- ",
        "[",
        ",",
        "é",
        "日本",
        "😀",
        "\u{1}",
        "\u{85}",
        "yes",
        "null",
        "0123",
        "1e3",
        "2024-01-02",
        "~",
        "<&>",
    ];
    (0..random.usize(..4)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
}

fn random_map(random: &mut Rng, depth: usize) -> Value {
    const KEYS: [&str; 9] = ["data", "secret", "a:b", "x_unencrypted", "pin_secret", "ключ", "on", "1", "a b"];
    (0..random.usize(1..5)).map(|_| (KEYS[random.usize(..KEYS.len())], random_value(random, depth))).collect()
}

fn random_value(random: &mut Rng, depth: usize) -> Value {
    match random.u8(..if depth == 0 { 7 } else { 11 }) {
        0 => [Value::Null, true.into(), false.into(), json!({})][random.usize(..4)].clone(),
        1 => (random.i64(..) >> random.u8(..64)).into(),
        2 => ((random.f64() - 0.5) * 10f64.powi(random.i32(-9..24))).into(),
        3..=6 => random_text(random).into(),
        7 | 8 => (0..random.usize(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => random_map(random, depth - 1),
    }
}

#[test]
fn random_documents_decrypt_to_what_sops_gives() {
    let rules: [&[&str]; 6] = [
        &[],
        &["--encrypted-regex=^(data|secret)$"],
        &["--unencrypted-regex=^a"],
        &["--encrypted-suffix=secret"],
        &["--mac-only-encrypted"],
        &["--mac-only-encrypted", "--encrypted-regex=data"],
    ];
    for seed in 0..48 {
        let mut random = Rng::with_seed(seed);
        let (name, plain) = match seed % 4 {
            0 => ("a.json", random_map(&mut random, 3).to_string()),
            count => (
                "a.yaml",
                Vec::from_iter((0..count).map(|_| yaml::to_string(&random_map(&mut random, 3)))).join("---\n"),
            ),
        };
        let encrypted = encrypt(name, rules[random.usize(..rules.len())], &plain);
        let theirs = documents(&sops(name, &["--decrypt"], encrypted.as_bytes()));
        for text in [encrypted.replace('\n', "\r\n"), encrypted] {
            let ours = decrypt(name, &text).unwrap_or_else(|failure| panic!("seed {seed}: {failure}\n{text}"));
            assert_eq!(documents(&ours), theirs, "seed {seed}:\n{}", String::from_utf8_lossy(&ours));
            assert!(name.ends_with(".yaml") || serde_json::from_slice::<Value>(&ours).is_ok(), "seed {seed}");
            assert_eq!(EncryptedFile::read(name, text.as_bytes()).unwrap().plain_values(), [], "seed {seed}");
        }
    }
}

#[rstest]
#[case::manifest("a.yaml", SECRET.as_bytes())]
#[case::comments("a.yaml", b"#cloud-config\nusers:\n    # who\n    name: x\nwhen: 2024-01-02T10:00:00Z\n")]
#[case::json("a.json", b"{\n\t\"data\": \"x\",\n\t\"list\": [\n\t\t1,\n\t\ttrue\n\t]\n}\n")]
#[case::dotenv("a.env", b"# the database\nA=b=c\nB=\"x y\"\nEMPTY=\nLINES=one\\ntwo\nC_unencrypted=d\n")]
#[case::binary("a.p12", b"\x00\xff\r\n\x80")]
#[case::a_manifest_as_binary("a.txt", SECRET.as_bytes())]
#[case::json_as_binary("a.json", br#"{"kind": "Secret"}"#)]
#[case::json_of_one_value("b.json", b"{\n\t\"data\": \"x\"\n}\n")]
#[case::empty_binary("a.bin", b"")]
fn a_file_comes_back_byte_for_byte_however_it_was_saved(#[case] name: &str, #[case] plain: &[u8]) {
    let as_binary: &[&str] = if plain.starts_with(b"{\"") { &["--input-type=binary"] } else { &[] };
    let encrypted = encrypt(name, as_binary, plain);
    let utf16 = [0xfeff].into_iter().chain(encrypted.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in
        [encrypted.replace('\n', "\r\n").into(), format!("\u{feff}{encrypted}").into(), utf16, encrypted.into()]
    {
        let saved: Vec<u8> = saved;
        assert_eq!(decrypt(name, saved).unwrap().escape_ascii().to_string(), plain.escape_ascii().to_string());
    }
}

#[rstest]
#[case::comments_in_lists(&[], "a:\n# first\n- x # inline\n- - 1 # nested\n- b: 1\n# last\n")]
#[case::comments_turned_to_json(&["--output-type=json"], "a:\n# one\n# two\n- x\n# three\n- z\n")]
#[case::a_line_separator(&[], "a: \"x\\u2028z\"\n")]
#[case::anchors(&[], "base: &base {a: 1}\nother: {<<: *base, b: [*base]}\n")]
#[case::binary_value(&[], "a: !!binary /w==\nb_unencrypted: !!binary /w==\n")]
#[case::odd_numbers(&[ONLY_DATA], "a: [1e21, 235955225953943.125, 0.000001, -0.0, 0x10, 2024-01-02]\nstringData: {a: 1e21}\n")]
#[case::empty_documents(&[], "a: x\n---\n---\nb: z\n---\n")]
#[case::kept_line_ends(&[ONLY_DATA], "a: |+\n  x\n\n---\nb: z\n")]
#[case::keys_beyond_ascii(&[r"--encrypted-regex=^\w+$"], "a: x\nключ: z\n")]
#[case::by_comment(&["--encrypted-comment-regex=sops:enc"], "a: x\n# sops:enc\nb: z\nc: x # sops:enc\nd: x\n")]
#[case::not_by_comment(&["--unencrypted-comment-regex=sops:dec"], "a: x\n# sops:dec\nb: {c: z}\nd: x\n")]
fn what_sops_rearranges_means_the_same(#[case] flags: &[&str], #[case] plain: &str) {
    let encrypted = encrypt("a.yaml", flags, plain);
    let read = |text: &[u8]| Vec::from_iter(yaml::documents_1_2(text).unwrap().into_iter().map(|it| it.value));
    assert_eq!(read(&decrypt("a.yaml", &encrypted).unwrap()), read(plain.as_bytes()), "{encrypted}");
    assert_eq!(EncryptedFile::read("a.yaml", encrypted.as_bytes()).unwrap().plain_values(), []);
}

#[test]
fn a_dotenv_file_from_windows_decrypts() {
    let encrypted = encrypt("a.env", &[], "\u{feff}A=b\nC=d\n").replacen('\n', " \r\n", 1);
    assert_eq!(decrypt("a.env", encrypted).unwrap(), b"A=b\nC=d\n");
}

#[test]
fn each_document_keeps_its_line() {
    let encrypted = encrypt("a.yaml", &[ONLY_DATA], format!("{SECRET}    key: |\n        a\n        b\n---\n{SECRET}"));
    let lines = |text: &[u8]| Vec::from_iter(yaml::documents(text).unwrap().into_iter().map(|it| it.line));
    assert_eq!(lines(&decrypt("a.yaml", &encrypted).unwrap()), lines(encrypted.as_bytes()));
}

#[rstest]
#[case("a.yaml", "pin: 4711\nlist: [hunter2, true]\nx_unencrypted: word\n")]
#[case("a.json", r#"{"pin": 4711, "x_unencrypted": "word"}"#)]
#[case("a.env", "A=hunter2\nx_unencrypted=word\n")]
#[case("a.bin", "hunter2")]
fn any_changed_byte_of_a_value_is_refused(#[case] name: &str, #[case] plain: &str) {
    let (encrypted, keys) = (encrypt(name, &[], plain), keys());
    let values = regex::Regex::new(r"ENC\[[^\]]*\]|\bword\b").unwrap();
    for at in values.find_iter(&encrypted).flat_map(|value| value.range()) {
        let mut changed = encrypted.clone().into_bytes();
        // The next letter differs only in the bits that lenient base64 passes over.
        changed[at] =
            if changed[at].is_ascii_alphabetic() && !b"zZ".contains(&changed[at]) { changed[at] + 1 } else { b'A' };
        let decrypted = EncryptedFile::read(name, &changed).map(|file| file.decrypt(&keys).map(drop));
        let failure = decrypted.unwrap_or_else(|| panic!("byte {at} of {encrypted}")).unwrap_err();
        assert!(failure.reason == Reason::DecryptionFailed && failure.message().contains("altered"), "{at}: {failure}");
    }
}

fn line_with<'a>(text: &'a str, start: &str) -> &'a str {
    text.split_inclusive('\n').find(|line| line.trim_start().starts_with(start)).unwrap()
}

#[rstest]
#[case::renamed(|it: &str| it.replace("name: db", "name: other"), "a.yaml: the file was altered: its MAC")]
#[case::a_value_removed(|it: &str| it.replace(line_with(it, "user"), ""), "its MAC")]
#[case::a_value_moved(|it: &str| it.replace("user:", "host:"), "a.yaml:6: the file was altered: stringData.host cannot")]
#[case::another_type(|it: &str| it.replacen("type:str", "type:int", 1), "stringData.user cannot")]
#[case::no_mac(|it: &str| it.replace(line_with(it, "mac"), ""), "its MAC")]
#[case::the_rule_changed(|it: &str| it.replace("^stringData$", "^none$"), "its MAC")]
#[case::a_document_added(|it: &str| format!("{it}---\nkind: Pod\n"), "not encrypted together")]
#[case::the_data_key(|it: &str| it.replace("YWdl", "YWdm"), "its data key")]
#[case::a_value_pasted_in(
    |it: &str| it.replace("stringData:\n", "stringData:\n    token: pasted-in\n"),
    "a.yaml:6: the file was altered: stringData.token is not encrypted"
)]
#[case::for_pgp(|it: &str| it.replace("age:", "pgp:"), "its key type (PGP) is not supported")]
#[case::for_kms(|it: &str| it.replace("age:", "kms:"), "its key type (AWS KMS) is not supported")]
fn a_failure_says_which_it_is_and_quotes_no_value(#[case] change: fn(&str) -> String, #[case] words: &str) {
    static ENCRYPTED: LazyLock<String> = LazyLock::new(|| encrypt("a.yaml", &[ONLY_DATA], SECRET));
    let failure = decrypt("a.yaml", change(&ENCRYPTED)).unwrap_err();
    assert!(failure.reason == Reason::DecryptionFailed && failure.message().contains(words), "{failure}");
    assert!(!failure.message().contains("pasted-in") && !failure.message().contains("hunter2"), "{failure}");
}

#[rstest]
#[case::by_key(ONLY_DATA, "stringData:\n    a: x\n", "stringData:\n", "stringData:\n    b: 1\n", "stringData.b")]
#[case::by_default("--indent=4", "a: x\n", "a:", "b: [x]\nc_unencrypted: x\nd: ''\na:", "b")]
#[case::by_comment("--encrypted-comment-regex=sops:enc", "a: x\n", "a:", "# sops:enc\nb: x\na:", "b")]
#[case::not_by_comment("--unencrypted-comment-regex=sops:dec", "a: x\n", "a:", "b: x\n# sops:dec\nc: x\na:", "b")]
fn a_value_left_plain_is_found_without_a_key(
    #[case] flag: &str,
    #[case] plain: &str,
    #[case] old: &str,
    #[case] new: &str,
    #[case] path: &str,
) {
    let changed = encrypt("a.yaml", &[flag], plain).replacen(old, new, 1);
    let found = EncryptedFile::read("a.yaml", changed.as_bytes()).unwrap().plain_values();
    assert!(
        matches!(&found[..], [only] if only.message().contains(&format!(": {path} is not encrypted"))),
        "{found:?}"
    );
}

#[test]
fn any_key_of_a_secret_opens_and_otherwise_both_sides_are_named() {
    let (other, quantum) = (pair(&[]), pair(&["-pq"]));
    let in_secret = |data: &[(&str, &str)]| Keys::in_secret(&example("Opaque", data), "Secret team/login");
    let file = EncryptedFile::read("a.yaml", encrypt("a.yaml", &[], SECRET).as_bytes()).unwrap();
    let both = format!("# created: today\r\n{}\r\n\r\n{}\r\n", other.private, OURS.private);
    assert!(file.decrypt(&in_secret(&[("a.agekey", &both), ("notes", "anything")])).is_ok());

    let failure = file.decrypt(&in_secret(&[("a.agekey", &other.private)])).err().unwrap();
    let words = format!("no key fits: it is encrypted for {}, and Secret team/login has {}", OURS.public, other.public);
    assert!(failure.message().contains(&words), "{failure}");

    let encrypted = sops("a.yaml", &["--encrypt", "--age", &quantum.public], SECRET.as_bytes());
    let keys = in_secret(&[("a.agekey", &quantum.private)]);
    assert_eq!(EncryptedFile::read("a.yaml", &encrypted).unwrap().decrypt(&keys).unwrap().bytes, SECRET.as_bytes());

    for (data, words) in
        [(("keys.txt", &*OURS.private), "ends in .agekey"), (("a.agekey", &OURS.public), "a.agekey: line 1")]
    {
        let failure = in_secret(&[data]).failure().cloned().unwrap();
        assert!(failure.reason == Reason::SecretInvalid && failure.message().contains(words), "{failure}");
    }
}

#[test]
fn ciphertext_is_found_in_base64_too_but_talk_of_it_is_not() {
    let encrypted = encrypt("a.env", &[], "A=b\n");
    let encoded = BASE64_STANDARD.encode(&encrypted);
    let wrapped = Vec::from_iter(encoded.as_bytes().chunks(70).map(String::from_utf8_lossy)).join("\n");
    let twice = BASE64_STANDARD.encode(json!({"auth": encoded}).to_string());
    for text in [encrypted, encoded, wrapped, twice] {
        assert_eq!(find_ciphertext(&json!({"a": [{"b": text}]})).map(|(path, _)| path), Some(vec!["a", "b"]));
    }
    assert_eq!(find_ciphertext(&json!({"help": "values look like ENC[AES256_GCM,data:...]"})), None);
    assert!(EncryptedFile::read("a.yaml", b"sops: {enabled: true}\nhelp: ENC[AES256_GCM,data:...]").is_none());
}
