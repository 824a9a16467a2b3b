//! What an unquoted scalar means, by the rules of the Go libraries that Kubernetes uses.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Number, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Version {
    #[default]
    V1_1,
    V1_2,
}

type Meaning = Result<Value, &'static str>;

pub(super) fn resolve(text: &str, version: Version) -> Meaning {
    let old = version == Version::V1_1;
    let typed = match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" if old => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" if old => Some(false.into()),
        _ if is_infinite_or_nan(text) => return Err("Kubernetes has no infinity or NaN; quote the value"),
        _ if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => None,
        _ if old => numeric(text),
        _ => timestamp(text).map(Value::String).or_else(|| numeric(text)),
    };
    Ok(typed.unwrap_or_else(|| text.into()))
}

/// `tag` is the part after `!!`.
pub(super) fn resolve_tagged(text: &str, tag: &str, version: Version) -> Meaning {
    let fits: fn(&Value) -> bool = match tag {
        "null" => Value::is_null,
        "bool" => Value::is_boolean,
        "int" => Value::is_i64,
        "float" => Value::is_number,
        "binary" => return binary(text),
        _ => return Ok(text.into()),
    };
    Some(resolve(text, version)?).filter(fits).ok_or("the value does not fit its !! tag; correct one of them")
}

fn binary(text: &str) -> Meaning {
    let bytes = BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")).map_err(|_| "a !!binary value is not base64")?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn is_infinite_or_nan(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(unsigned(text), ".inf" | ".Inf" | ".INF")
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// What overflows a float64, such as the short commit `12e45678`, is no number.
fn numeric(text: &str) -> Option<Value> {
    let text = if text.starts_with('.') { text.to_owned() } else { text.replace('_', "") };
    if let Some(whole) = integer(&text) {
        return i64::try_from(whole).map(Value::from).ok().or_else(|| number(whole as f64));
    }
    // Rust also reads `inf` and `nan`, which `number` turns away.
    number(text.parse().ok()?)
}

fn integer(text: &str) -> Option<i128> {
    let magnitude = unsigned(text);
    let (radix, digits) = match magnitude.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if magnitude.starts_with('0') => (8, magnitude),
        _ => (10, magnitude),
    };
    let value = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if text.starts_with('-') { -value } else { value })
}

/// A float as Kubernetes reads it once it has been through JSON: a whole one is an integer.
pub(super) fn number(float: f64) -> Option<Value> {
    // Going by the shortest digits, as JSON does, matters above 2^53.
    match float.to_string().parse::<i64>() {
        Ok(whole) => Some(whole.into()),
        Err(_) => Number::from_f64(float).map(Value::Number),
    }
}

/// The string that a scalar becomes as a key, or where Fleet coerces it. Floats go through float32.
pub fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Number(whole) if whole.is_i64() => Some(whole.to_string()),
        Value::Number(float) => float32_text(float.as_f64()? as f32),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn float32_text(float: f32) -> Option<String> {
    let scientific = format!("{float:e}");
    let (digits, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    Some(if (-4..6).contains(&exponent) { float.to_string() } else { format!("{digits}e{exponent:+03}") })
}

/// A YAML timestamp in RFC 3339.
fn timestamp(text: &str) -> Option<String> {
    static FORM: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let date = r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})";
        let time = r"([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})(\.[0-9]{1,9})?";
        Regex::new(&format!(r"^{date}(?:([Tt ]){time}(Z|[+-][0-9]{{2}}:[0-9]{{2}})?)?$")).ok()
    });
    let parts = FORM.as_ref()?.captures(text)?;
    let part = |index| parts.get(index).map_or("", |found| found.as_str());
    let small = |index| part(index).parse::<i8>().unwrap_or(0);
    let (separator, fraction, zone) = (part(4), part(8), part(9));
    if separator.eq_ignore_ascii_case("t") == zone.is_empty() {
        return None;
    }
    let time =
        jiff::civil::DateTime::new(part(1).parse().ok()?, small(2), small(3), small(5), small(6), small(7), 0).ok()?;
    let zone = if matches!(zone, "" | "+00:00" | "-00:00") { "Z" } else { zone };
    Some(format!("{time}{}{zone}", fraction.trim_end_matches('0').trim_end_matches('.')))
}
