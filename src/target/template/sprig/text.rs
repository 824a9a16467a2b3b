//! Strings and slash-separated paths.

use gotmpl::Value;

use super::printing::strings;
use super::{Arguments, Function, Outcome, check_room, list, map};
use crate::target::template::engine::VALUE_BYTES;

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "hello" => |_| Ok("Hello!".into()),
        "fail" => |a| Err(a.text(0)?.into()),

        "upper" => |a| Ok(a.text(0)?.to_uppercase().into()),
        "lower" => |a| Ok(a.text(0)?.to_lowercase().into()),
        "nospace" => |a| Ok(a.text(0)?.replace(char::is_whitespace, "").into()),
        "trim" => |a| Ok(a.text(0)?.trim().into()),
        "trimAll" | "trimall" => |a| Ok(a.text(1)?.trim_matches(&*Vec::from_iter(a.text(0)?.chars())).into()),
        "trimPrefix" => |a| Ok(a.text(1)?.strip_prefix(a.text(0)?).unwrap_or(a.text(1)?).into()),
        "trimSuffix" => |a| Ok(a.text(1)?.strip_suffix(a.text(0)?).unwrap_or(a.text(1)?).into()),
        "contains" => |a| Ok(Value::Bool(a.text(1)?.contains(a.text(0)?))),
        "hasPrefix" => |a| Ok(Value::Bool(a.text(1)?.starts_with(a.text(0)?))),
        "hasSuffix" => |a| Ok(Value::Bool(a.text(1)?.ends_with(a.text(0)?))),
        "plural" => |a| Ok(if a.int(2)? == 1 { a.text(0)? } else { a.text(1)? }.into()),
        "trunc" => |a| truncate(a.int(0)?, a.text(1)?),
        "substr" => {
            |a| substring(a.text(2)?, a.int(0)?.try_into().unwrap_or(0), a.int(1)?.try_into().unwrap_or(usize::MAX))
        }
        "repeat" => {
            |a| check_room(a.count(0)?, a.text(1)?.len()).and_then(|()| Ok(a.text(1)?.repeat(a.count(0)?).into()))
        }
        "replace" => |a| Ok(replace(a.text(2)?, a.text(0)?, a.text(1)?)?.into()),
        "indent" => |a| Ok(indent(a)?.into()),
        "nindent" => |a| Ok(format!("\n{}", indent(a)?).into()),
        "join" => |a| Ok(join(&strings(a.any(1)?), a.text(0)?)?.into()),
        "splitList" => |a| Ok(list(split(a.text(1)?, a.text(0)?, -1)?)),
        "split" => |a| Ok(numbered(split(a.text(1)?, a.text(0)?, -1)?)),
        "splitn" => |a| Ok(numbered(split(a.text(2)?, a.text(0)?, a.int(1)?)?)),

        "base" | "osBase" => |a| Ok(base(a.text(0)?).into()),
        "dir" | "osDir" => |a| Ok(clean(a.text(0)?.trim_end_matches(|c| c != '/')).into()),
        "clean" | "osClean" => |a| Ok(clean(a.text(0)?).into()),
        "ext" | "osExt" => |a| Ok(extension(a.text(0)?).into()),
        "isAbs" | "osIsAbs" => |a| Ok(Value::Bool(a.text(0)?.starts_with('/'))),
        _ => return None,
    })
}

pub fn join(parts: &[String], separator: &str) -> Outcome<String> {
    check_room(parts.len(), separator.len()).map(|()| parts.join(separator))
}

fn replace(text: &str, old: &str, new: &str) -> Outcome<String> {
    check_room(text.matches(old).count(), new.len()).map(|()| text.replace(old, new))
}

fn indent(arguments: &Arguments) -> Outcome<String> {
    check_room(arguments.count(0)?, 1)?;
    let padding = " ".repeat(arguments.count(0)?);
    Ok(format!("{padding}{}", replace(arguments.text(1)?, "\n", &format!("\n{padding}"))?))
}

/// A negative length keeps the end.
fn truncate(length: i64, text: &str) -> Outcome {
    let size = usize::try_from(length.unsigned_abs()).unwrap_or(usize::MAX);
    if length < 0 { substring(text, text.len().saturating_sub(size), text.len()) } else { substring(text, 0, size) }
}

/// By bytes, as in Go.
pub fn substring(text: &str, start: usize, end: usize) -> Outcome {
    let bytes = text.as_bytes().get(start..end.min(text.len())).ok_or("the start is past the end")?;
    Ok(String::from_utf8_lossy(bytes).into_owned().into())
}

/// Into at most `limit` parts, unless that is negative. An empty separator splits between characters.
fn split<'a>(text: &'a str, separator: &str, limit: i64) -> Outcome<Vec<&'a str>> {
    check_room(text.matches(separator).count(), VALUE_BYTES)?;
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    if separator.is_empty() {
        return Ok(text.splitn(limit.saturating_add(1), "").filter(|part| !part.is_empty()).take(limit).collect());
    }
    Ok(text.splitn(limit, separator).collect())
}

fn numbered(parts: Vec<&str>) -> Value {
    let keys: Vec<_> = (0..parts.len()).map(|index| format!("_{index}")).collect();
    map(keys.iter().map(String::as_str).zip(parts.into_iter().map(Value::from)))
}

fn base(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" })
}

fn extension(path: &str) -> &str {
    path.rfind(['.', '/']).and_then(|at| path.get(at..)).filter(|rest| rest.starts_with('.')).unwrap_or_default()
}

fn clean(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if !root.is_empty() || parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    if root.is_empty() && parts.is_empty() { ".".into() } else { format!("{root}{}", parts.join("/")) }
}
