//! JSON, base 64 and 32, and checksums.

use base64::prelude::{BASE64_STANDARD, Engine};
use gotmpl::Value;
use serde_json::Value as Json;
use sha1::Sha1;
use sha2::{Digest, Sha512};

use super::{Function, Outcome, list, map};
use crate::go_json;

const BASE32: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "toJson" => |a| Ok(text(&go_json::to_vec(&to_json(a.any(0)?)))),
        "toRawJson" => |a| Ok(to_json(a.any(0)?).to_string().into()),
        "toPrettyJson" => |a| Ok(pretty_json(a.any(0)?).into()),
        "fromJson" => |a| Ok(parse_json(a.text(0)?).unwrap_or(Value::Nil)),
        "mustFromJson" => |a| parse_json(a.text(0)?),
        "b64enc" => |a| Ok(BASE64_STANDARD.encode(a.text(0)?).into()),
        "b64dec" => {
            |a| Ok(text(&BASE64_STANDARD.decode(a.text(0)?.replace(['\r', '\n'], "")).map_err(|_| "not base64")?))
        }
        "b32enc" => |a| Ok(to_base32(a.text(0)?.as_bytes()).into()),
        "b32dec" => |a| Ok(text(&from_base32(a.text(0)?).ok_or("not base32")?)),
        "sha1sum" => |a| Ok(hex::encode(Sha1::digest(a.text(0)?)).into()),
        "sha256sum" => |a| Ok(go_json::sha256_hex(a.text(0)?).into()),
        "sha512sum" => |a| Ok(hex::encode(Sha512::digest(a.text(0)?)).into()),
        "adler32sum" => |a| Ok(adler32(a.text(0)?).to_string().into()),
        _ => return None,
    })
}

fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Every number becomes a float, as it does when Go reads JSON.
pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => Value::Float(number.as_f64().unwrap_or_default()),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => list(items.iter().map(from_json)),
        Json::Object(fields) => map(fields.iter().map(|(key, value)| (key.as_str(), from_json(value)))),
    }
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        Value::Float(number) => {
            let mut json = Json::from(*number);
            go_json::round_to_float64(&mut json);
            json
        }
        Value::String(text) => (**text).into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => entries.iter().map(|(key, value)| (&**key, to_json(value))).collect(),
        _ => Json::Null,
    }
}

fn pretty_json(value: &Value) -> String {
    format!("{:#}", to_json(value)).replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026")
}

fn parse_json(text: &str) -> Outcome {
    serde_json::from_str(text).map(|json| from_json(&json)).map_err(|_| "the argument is not JSON".into())
}

fn to_base32(bytes: &[u8]) -> String {
    let group = |chunk: &[u8]| {
        let bits = chunk.iter().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte)) << (40 - 8 * chunk.len());
        let used = (8 * chunk.len()).div_ceil(5);
        (0..8).map(move |at| if at < used { char::from(BASE32[(bits >> (35 - 5 * at) & 31) as usize]) } else { '=' })
    };
    bytes.chunks(5).flat_map(group).collect()
}

fn from_base32(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut bits, mut held) = (Vec::new(), 0_usize, 0);
    for digit in text.trim_end_matches('=').bytes() {
        bits = (bits << 5 | BASE32.iter().position(|known| *known == digit)?) & 0xffff;
        held += 5;
        if held >= 8 {
            held -= 8;
            bytes.push((bits >> held) as u8);
        }
    }
    Some(bytes)
}

fn adler32(text: &str) -> u32 {
    const PRIME: u32 = 65_521;
    let (low, high) = text.bytes().fold((1, 0), |(low, high), byte| {
        let low = (low + u32::from(byte)) % PRIME;
        (low, (high + low) % PRIME)
    });
    high << 16 | low
}
