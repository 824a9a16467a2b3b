//! Takes out of a render what differs between renders of the same inputs. No I/O.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use crate::deploy::model::manifest::from_base64;
use crate::deploy::model::object::{ObjectId, put};
use crate::render::Object;

pub(super) const RANDOM: &str = "[random]";
/// A shorter random word may pass for base64 of a text by chance.
const SHORTEST_DECODED: usize = 16;
const MOST_BY_CHANCE: usize = 4;
/// A text is compared line by line, a line setting by setting, and a URL part by part.
const SEPARATORS: [&[&str]; 3] = [&["\n"], &[" ", ",", ";", "&", "\""], &[".", ":", "@"]];

/// What is random as a whole if any of it is: a PEM block, a run of base64, a time, a word.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?s)-----BEGIN [A-Z ]+-----.*?-----END [A-Z ]+-----|[0-9A-Za-z+/]{40,}={0,2}",
        r"|(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d(?::\d\d(?:\.\d+)?)?|[0-9A-Za-z]+|."
    ))
    .ok()
});
/// A random value may have separators in it by chance.
static NEIGHBOURS: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"\[random\](?:[ ,;&".:@/]*\[random\])+"#).ok());

/// Puts `RANDOM` wherever the objects differ from `others`, which are the same list in further renders.
pub(super) fn steady(objects: &mut [Object], others: &[&[Object]]) {
    let twins = Vec::from_iter(others.iter().map(|other| twins_in(objects, other)));
    let mut seen = HashSet::new();
    for (position, object) in objects.iter_mut().enumerate() {
        let twins = twins.iter().filter_map(|twins| *twins.get(position)?);
        object.value = common(&Vec::from_iter([&object.value].into_iter().chain(twins)));
        // Two random names are still two objects.
        let mut id = ObjectId::of(&object.value, "");
        while id.name.contains(RANDOM) && !seen.insert(id.clone()) {
            id.name.push('\'');
            put(&mut object.value, &["metadata", "name"], id.name.clone());
        }
    }
}

/// For each object, the one of its name, or else the next of its kind and file whose name is not known.
fn twins_in<'a>(objects: &[Object], other: &'a [Object]) -> Vec<Option<&'a Value>> {
    let id = |object: &Object| ObjectId::of(&object.value, "");
    let known: HashSet<_> = objects.iter().map(id).collect();
    let mut left = Vec::from_iter(other.iter().map(|object| (id(object), object)));
    let twin = |object: &Object| {
        let own = id(object);
        let is_renamed =
            |(id, it): &(ObjectId, &Object)| id.kind == own.kind && it.source == object.source && !known.contains(id);
        let position = left.iter().position(|(id, _)| *id == own).or_else(|| left.iter().position(is_renamed))?;
        Some(&left.remove(position).1.value)
    };
    objects.iter().map(twin).collect()
}

fn common(samples: &[&Value]) -> Value {
    if are_equal(samples) {
        return samples.first().copied().cloned().unwrap_or_default();
    }
    if let Some(texts) = each(samples, Value::as_str) {
        return common_text(&texts).into();
    }
    if let Some(columns) = each(samples, Value::as_array).and_then(|lists| columns(&lists)) {
        return columns.iter().map(|column| common(column)).collect();
    }
    let Some(maps) = each(samples, Value::as_object) else { return RANDOM.into() };
    let entry = |key: &String| match each(&maps, |map| map.get(key)) {
        Some(values) => (key.clone(), common(&values)),
        None => (RANDOM.into(), RANDOM.into()),
    };
    maps.iter().take(1).flat_map(|map| map.keys()).map(entry).collect::<Map<_, _>>().into()
}

/// Base64 is looked into, since a Secret's file may have one random line.
fn common_text(samples: &[&str]) -> String {
    let decode = |text: &str| {
        String::from_utf8(from_base64(text).filter(|bytes| text.len() >= SHORTEST_DECODED && bytes.is_ascii())?).ok()
    };
    if let Some(decoded) = each(samples, decode) {
        return common_text(&Vec::from_iter(decoded.iter().map(String::as_str)));
    }
    let (Some(token), Some(neighbours)) = (&*TOKEN, &*NEIGHBOURS) else { return RANDOM.into() };
    let tokens = Vec::from_iter(samples.iter().map(|text| Vec::from_iter(token.find_iter(text).map(|it| it.as_str()))));
    let text = common_tokens(&Vec::from_iter(tokens.iter().map(Vec::as_slice)), &SEPARATORS);
    let text = neighbours.replace_all(&text, RANDOM);
    if is_chance(&text.replace(RANDOM, "")) { RANDOM.into() } else { text.into_owned() }
}

/// Whether this is no more than values of `randAscii` or `randBytes` may well have in common: a few signs, and no word.
fn is_chance(shared: &str) -> bool {
    let has_a_word = shared.as_bytes().windows(2).any(|pair| pair.iter().all(u8::is_ascii_alphanumeric));
    shared.len() <= MOST_BY_CHANCE && shared.bytes().all(|it| it.is_ascii_graphic() || it == b' ') && !has_a_word
}

fn common_tokens(samples: &[&[&str]], separators: &[&[&str]]) -> String {
    let Some(first) = samples.first() else { return String::new() };
    if are_equal(samples) {
        return first.concat();
    }
    if let Some((own, finer)) = separators.split_first() {
        let parts = Vec::from_iter(samples.iter().map(|it| Vec::from_iter(it.split_inclusive(|it| own.contains(it)))));
        if let Some(columns) = columns(&Vec::from_iter(&parts)) {
            let part = |column: Vec<&&[&str]>| common_tokens(&Vec::from_iter(column.into_iter().copied()), finer);
            return columns.into_iter().map(part).collect();
        }
    }
    let shortest = samples.iter().map(|it| it.len()).min().unwrap_or_default();
    let start = (0..shortest).take_while(|at| samples.iter().all(|it| it.get(*at) == first.get(*at))).count();
    let ends_alike = |at: &usize| samples.iter().all(|it| it.iter().nth_back(*at) == first.iter().nth_back(*at));
    let end = (0..shortest - start).take_while(ends_alike).count();
    first.iter().take(start).chain([&RANDOM]).chain(first.iter().skip(first.len() - end)).copied().collect()
}

fn are_equal<T: PartialEq>(samples: &[T]) -> bool {
    samples.iter().all(|sample| Some(sample) == samples.first())
}

fn each<'a, T: ?Sized, U>(samples: &[&'a T], read: impl Fn(&'a T) -> Option<U>) -> Option<Vec<U>> {
    samples.iter().map(|sample| read(sample)).collect()
}

/// The first items of all lists, then the second. `None` unless the lists are equally long.
fn columns<'a, T>(lists: &[&'a Vec<T>]) -> Option<Vec<Vec<&'a T>>> {
    let length = lists.iter().map(|list| list.len()).max()?;
    (0..length).map(|at| each(lists, |list| list.get(at))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[rstest::rstest]
    #[case::a_word("abc1", "abd1", "[random]")]
    #[case::in_a_url("db://u:aX1@host:5432", "db://u:aY1@host:5432", "db://u:[random]@host:5432")]
    #[case::around_a_host("db://aX:bX@host:1/cX", "db://aY:bY@host:1/cY", "db://[random]@host:1/[random]")]
    #[case::with_a_dot_by_chance("u:$2a$ab./c", "u:$2a$d./ef", "u:$2a$[random]")]
    #[case::with_a_sign_by_chance("|ab3", "|cd4", "[random]")]
    #[case::with_an_end_by_chance("ab3/Q==", "cd4/Q==", "[random]")]
    #[case::after_a_short_word("v1-ab3", "v1-cd4", "v1-[random]")]
    #[case::a_line("a=1\nkey=x1\nb=2\n", "a=1\nkey=y2\nb=2\n", "a=1\nkey=[random]\nb=2\n")]
    #[case::around_a_setting("a=x;size=1;b=y", "a=z;size=1;b=w", "a=[random];size=1;b=[random]")]
    #[case::with_a_space_by_chance("k: a b\nz", "k: c d\nz", "k: [random]\nz")]
    #[case::with_a_space_in_one("k: a b\nz", "k: cd\nz", "k: [random]\nz")]
    #[case::a_time("at 2027-01-01T06:00:01Z", "at 2027-01-01T06:00:02Z", "at [random]Z")]
    #[case::a_certificate(
        "-----BEGIN A-----\nx\ny\n-----END A-----\n",
        "-----BEGIN A-----\nx\n-----END A-----\n",
        "[random]\n"
    )]
    #[case::in_base64("c2l6ZT0xCmtleT1hYWFh", "c2l6ZT0xCmtleT1iYmJi", "size=1\nkey=[random]")]
    fn only_the_random_part_of_a_text_goes(#[case] one: &str, #[case] other: &str, #[case] expected: &str) {
        assert_eq!(common_text(&[one, other]), expected);
    }

    #[test]
    fn numbers_keys_and_lists_may_be_random() {
        let one = json!({"port": 1, "same": 1, "list": [1, 2], "short": [1], "map": {"a": 1, "b": 1}});
        let other = json!({"port": 2, "same": 1, "list": [1, 3], "short": [], "map": {"a": 1, "c": 1}});
        let left =
            json!({"port": RANDOM, "same": 1, "list": [1, RANDOM], "short": RANDOM, "map": {"a": 1, RANDOM: RANDOM}});
        assert_eq!(common(&[&one, &other]), left);
    }

    #[test]
    fn objects_with_random_names_are_matched_and_stay_apart() {
        let job = |name| Object { value: json!({"kind": "Job", "metadata": {"name": name}}), source: "a.yaml".into() };
        let mut objects = ["run-a", "fixed", "run-b"].map(job);
        steady(&mut objects, &[&["fixed", "run-c", "run-d"].map(job)]);
        assert_eq!(objects, ["run-[random]", "fixed", "run-[random]'"].map(job));
    }
}
