//! Reading and writing release records, damaged ones included.

use proptest::prelude::*;

use super::contents::stub;
use super::*;
use crate::deploy::model::object::ObjectId;
use crate::deploy::model::release::Release;

fn key() -> Key {
    Key::new("shop", "web")
}

fn record(contents: &Contents) -> Record {
    Record::new(key(), 3, json!({"name": "web", "version": "1.0.0"}), json!({}), contents, &Notes::default())
}

fn config_map(name: &str, data: Value, source: &str) -> Object {
    let value = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    Object { value, source: source.into() }
}

fn stored(bytes: &[u8]) -> Record {
    Record::from_secret(key(), 3, &json!({"data": {"release": STANDARD.encode(STANDARD.encode(bytes))}}))
}

/// Reads all that a pass reads of a record.
fn read_through(record: &mut Record) {
    Release::of(record, record.contents().as_ref());
    record.set_leftovers(&[]);
    record.set_status(Status::Deployed, "done");
    record.set_notes(&Notes::default());
    assert_eq!(Record::from_secret(key(), 3, &record.to_secret().unwrap()).status(), Status::Deployed);
}

#[test]
fn a_record_that_helm_wrote_is_read() {
    let manifest = "---\n# Source: app/templates/a.yaml\n# only a comment\n---\n# Source: app/templates/b.yaml\n\
        apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Service, metadata: {name: web}}\n";
    let record = stored(json!({"info": {"status": "pending-upgrade"}, "manifest": manifest}).to_string().as_bytes());
    let objects = record.contents().unwrap().objects;
    assert_eq!(format!("{objects:?}"), "[Service web from app/templates/b.yaml]");
    assert_eq!((record.status(), record.notes()), (Status::PendingUpgrade, None));
}

#[test]
fn notes_that_were_copied_into_another_revision_are_not_ours() {
    let secret = record(&Contents::default()).to_secret().unwrap();
    assert!(Record::from_secret(key(), 3, &secret).notes().is_some());
    assert!(Record::from_secret(key(), 4, &secret).notes().is_none());
}

#[test]
fn a_release_that_does_not_fit_a_secret_says_by_how_much() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(1_200_000).collect();
    let contents = Contents { objects: vec![config_map("big", json!({"a": noise}), "a.yaml")], ..Contents::default() };
    let failure = record(&contents).to_secret().unwrap_err();
    assert_eq!(failure.reason, Reason::ReleaseTooLarge);
    assert!(failure.message().contains("a Secret holds 1024 KiB"), "{failure}");
}

#[test]
fn a_record_that_expands_without_end_is_unreadable() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(b"{\"manifest\": \"").unwrap();
    std::io::copy(&mut std::io::repeat(b'a').take(MAX_DECODED_BYTES), &mut encoder).unwrap();
    encoder.write_all(b"\"}").unwrap();
    assert!(!stored(&encoder.finish().unwrap()).is_readable());
}

/// Text that could pass for the record's own structure.
fn awkward_text() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        Just("\n".to_owned()),
        Just("---".to_owned()),
        Just("# Source: x".to_owned()),
        Just("# No longer wanted, and not yet pruned:".to_owned()),
        "(yes|null|0644|1e3|: | #|\t|\r|\u{2028})",
        "\\PC{0,6}",
    ];
    prop::collection::vec(piece, 0..5).prop_map(|pieces| pieces.concat())
}

fn any_json() -> impl Strategy<Value = Value> {
    let field = "(info|status|chart|metadata|annotations|manifest|hooks|path|items|kind|plimsoll.dev/notes)";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        awkward_text().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(field, inner, 0..4).prop_map(|map| Value::Object(map.into_iter().collect())),
        ]
    })
}

fn any_objects() -> impl Strategy<Value = Vec<Object>> {
    let object =
        ("[a-z]{1,8}", any_json(), "[a-z/]{1,8}").prop_map(|(name, data, source)| config_map(&name, data, &source));
    prop::collection::vec(object, 0..4)
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn what_is_written_is_read_back(objects in any_objects(), hooks in any_objects(), gone in "[a-z]{1,8}") {
        let leftovers = vec![stub("v1", &ObjectId::new("v1", "Secret", "shop", &gone))];
        let contents = Contents { objects, hooks, leftovers };
        let mut read = Record::from_secret(key(), 3, &record(&contents).to_secret().unwrap());
        prop_assert_eq!(read.contents(), Some(contents.clone()));
        read.set_leftovers(&[]);
        prop_assert_eq!(read.contents(), Some(Contents { leftovers: Vec::new(), ..contents }));
    }

    #[test]
    fn a_file_name_cannot_change_the_inventory(source in awkward_text()) {
        let contents = Contents { objects: vec![config_map("a", json!({}), &source)], ..Contents::default() };
        let read = record(&contents).contents().unwrap();
        prop_assert_eq!((read.objects.len(), read.leftovers.len()), (1, 0));
    }

    #[test]
    fn any_json_can_be_read_and_rewritten(body in any_json()) {
        read_through(&mut stored(body.to_string().as_bytes()));
    }

    #[test]
    fn a_damaged_record_lists_what_it_did_or_nothing(objects in any_objects(), at: prop::sample::Index, flip in 1..=255u8) {
        let contents = Contents { objects, ..Contents::default() };
        let mut bytes = STANDARD.decode(encode(&record(&contents).body)).unwrap();
        *at.get_mut(&mut bytes) ^= flip;
        let mut damaged = stored(&bytes);
        prop_assert!(damaged.contents().is_none_or(|read| read == contents));
        read_through(&mut damaged);
    }
}
