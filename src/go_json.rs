//! JSON byte for byte as Go's `encoding/json` writes it, because Fleet's IDs are hashes of that text.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Number, Value};
use sha2::{Digest, Sha256};

/// Up to here a float64 holds every integer exactly.
const LARGEST_EXACT: u64 = 1 << 53;

/// As `json.Marshal`: compact, with fields in declared order. Use sorted maps, since Go sorts keys.
pub fn to_vec(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to memory fails only for a map whose keys are not text, and none of our types has one.
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, GoFormatter));
    debug_assert!(written.is_ok(), "{written:?}");
    bytes
}

/// As `json.Encoder.Encode`, which ends with a newline.
pub fn to_line(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = to_vec(value);
    bytes.push(b'\n');
    bytes
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Gives every number the precision of a float64, which is all that Go keeps of untyped JSON such as Helm values.
/// Whole numbers that fit become integers, so that equal numbers compare equal.
pub fn round_to_float64(value: &mut Value) {
    match value {
        Value::Number(number) => {
            let float = number.as_f64().unwrap_or_default();
            if float.fract() == 0.0 && float.abs() <= LARGEST_EXACT as f64 {
                *number = Number::from(float as i64);
            } else if let Some(rounded) = Number::from_f64(float) {
                *number = rounded;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(round_to_float64),
        Value::Object(fields) => fields.values_mut().for_each(round_to_float64),
        Value::Null | Value::Bool(_) | Value::String(_) => {}
    }
}

struct GoFormatter;

impl Formatter for GoFormatter {
    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        match value.abs() {
            size if size >= 1e21 => writer.write_all(format!("{value:e}").replace('e', "e+").as_bytes()),
            size if size != 0.0 && size < 1e-6 => write!(writer, "{value:e}"),
            _ => write!(writer, "{value}"),
        }
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        let escaped = |c: char| matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
        for piece in fragment.split_inclusive(escaped) {
            let mut characters = piece.chars();
            match characters.next_back().filter(|last| escaped(*last)) {
                Some(last) => write!(writer, "{}\\u{:04x}", characters.as_str(), u32::from(last))?,
                None => writer.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::markup(json!("a<b>&c"), r#""a\u003cb\u003e\u0026c""#)]
    #[case::separators(json!("é\u{2028}\u{2029}"), r#""é\u2028\u2029""#)]
    #[case::controls(json!("\t\u{8}\u{1b}\""), r#""\t\b\u001b\"""#)]
    #[case::keys_in_byte_order(json!({"b": 1, "B": 2, "<": 3}), r#"{"\u003c":3,"B":2,"b":1}"#)]
    #[case::whole_float(json!(3.0), "3")]
    #[case::small(json!([0.000002, 0.00000025]), "[0.000002,2.5e-7]")]
    #[case::large(json!([2e20, -2e21]), "[200000000000000000000,-2e+21]")]
    fn text_is_what_go_writes(#[case] value: Value, #[case] text: &str) {
        assert_eq!(String::from_utf8(to_vec(&value)).unwrap(), text);
    }

    #[test]
    fn untyped_numbers_keep_only_the_precision_of_a_float() {
        let mut value = json!({"list": [4.0, 9_007_199_254_740_995_u64, u64::MAX]});
        round_to_float64(&mut value);
        assert_eq!(to_line(&value), b"{\"list\":[4,9007199254740996,18446744073709552000]}\n");
    }
}
