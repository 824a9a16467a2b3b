//! Regular expressions, versions and URLs.

use gotmpl::Value;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};

use super::{Arguments, Function, Outcome, check_room, list, map};
use crate::source::chart::version::{Constraint, parse_version};

/// For a pattern and for what it searches. Finding all matches can take the square of the length.
const MAX_REGEX_INPUT: usize = 16 << 10;

const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'?');

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "regexMatch" | "mustRegexMatch" => |a| Ok(Value::Bool(regex(a)?.is_match(a.text(1)?))),
        "regexFind" => |a| Ok(regex(a)?.find(a.text(1)?).map_or("", |found| found.as_str()).into()),
        "regexFindAll" => |a| Ok(list(regex(a)?.find_iter(a.text(1)?).take(at_most(a)?).map(|found| found.as_str()))),
        "regexSplit" => |a| Ok(list(regex(a)?.splitn(a.text(1)?, at_most(a)?))),
        "regexReplaceAll" => |a| replace_all(a, true),
        "regexReplaceAllLiteral" => |a| replace_all(a, false),
        "regexQuoteMeta" => |a| Ok(quote_meta(a.text(0)?).into()),
        "semver" => version_parts,
        "semverCompare" => |a| {
            let constraint = Constraint::parse(a.text(0)?).map_err(|_| "argument 1 is not a version constraint")?;
            Ok(Value::Bool(constraint.allows(&parse_version(a.text(1)?).ok_or("argument 2 is not a version")?)))
        },
        "urlParse" => |a| Ok(parse_url(a.text(0)?)),
        "urlJoin" => join_url,
        _ => return None,
    })
}

fn regex(arguments: &Arguments) -> Outcome<Regex> {
    if arguments.text(0)?.len().max(arguments.text(1)?.len()) > MAX_REGEX_INPUT {
        return Err(format!("an argument is longer than {} KiB", MAX_REGEX_INPUT >> 10));
    }
    Regex::new(arguments.text(0)?).map_err(|_| "argument 1 is not a regular expression".into())
}

/// A negative count means all.
fn at_most(arguments: &Arguments) -> Outcome<usize> {
    Ok(arguments.int(2)?.try_into().unwrap_or(usize::MAX))
}

fn replace_all(arguments: &Arguments, expand_groups: bool) -> Outcome {
    let (regex, text, replacement) = (regex(arguments)?, arguments.text(1)?, arguments.text(2)?);
    check_room(regex.find_iter(text).count(), replacement.len())?;
    check_room(replacement.matches('$').count(), text.len())?;
    let replaced = regex.replace_all(text, |groups: &Captures| {
        let mut out = String::new();
        if expand_groups {
            groups.expand(replacement, &mut out)
        } else {
            out.push_str(replacement)
        };
        out
    });
    Ok(replaced.into_owned().into())
}

fn quote_meta(text: &str) -> String {
    text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn version_parts(arguments: &Arguments) -> Outcome {
    let version = parse_version(arguments.text(0)?).ok_or("the argument is not a version")?;
    let number = |part: u64| Value::Int(part.try_into().unwrap_or(i64::MAX));
    Ok(map([
        ("Major", number(version.major)),
        ("Minor", number(version.minor)),
        ("Patch", number(version.patch)),
        ("Prerelease", version.pre.as_str().into()),
        ("Metadata", version.build.as_str().into()),
        ("Original", arguments.text(0)?.into()),
        ("String", version.to_string().into()),
    ]))
}

/// By hand, because the `url` crate normalises what Go keeps as it was written.
fn parse_url(url: &str) -> Value {
    let (url, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (scheme, rest) = url.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", url));
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            ("", authority, path)
        }
        None if scheme.is_empty() || rest.starts_with('/') => ("", "", rest),
        None => (rest, "", ""),
    };
    let (userinfo, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let hostname = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name);
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned().into();
    map([
        ("scheme", scheme.to_lowercase().into()),
        ("opaque", opaque.into()),
        ("userinfo", userinfo.into()),
        ("host", host.into()),
        ("hostname", hostname.trim_matches(['[', ']']).into()),
        ("path", decoded(path)),
        ("query", query.into()),
        ("fragment", decoded(fragment)),
    ])
}

fn join_url(arguments: &Arguments) -> Outcome {
    let parts = arguments.map(0)?;
    let part = |name| parts.get(name).and_then(Value::as_str).unwrap_or_default();
    let around =
        |before, name, after| if part(name).is_empty() { String::new() } else { [before, part(name), after].concat() };
    let path = utf8_percent_encode(part("path"), ESCAPED_IN_PATH).to_string();
    let location = match (part("opaque"), around("", "userinfo", "@") + part("host")) {
        ("", authority) if authority.is_empty() && (part("scheme").is_empty() || path.is_empty()) => path,
        ("", authority) if path.is_empty() || path.starts_with('/') => format!("//{authority}{path}"),
        ("", authority) => format!("//{authority}/{path}"),
        (opaque, _) => opaque.to_owned(),
    };
    Ok([around("", "scheme", ":"), location, around("?", "query", ""), around("#", "fragment", "")].concat().into())
}
