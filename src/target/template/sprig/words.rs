//! Changing the case of words, and shortening or wrapping prose.

use super::text::{join, substring};
use super::{Function, Outcome};

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "title" => |a| Ok(at_word_starts(a.text(0)?, |c| !c.is_alphanumeric() && c != '_', str::to_uppercase).into()),
        "untitle" => |a| Ok(at_word_starts(a.text(0)?, char::is_whitespace, str::to_lowercase).into()),
        "initials" => |a| Ok(String::from_iter(a.text(0)?.split_whitespace().flat_map(|w| w.chars().next())).into()),
        "swapcase" => |a| Ok(a.text(0)?.chars().map(swap_case).collect::<String>().into()),
        "snakecase" => |a| Ok(separate_words(a.text(0)?, '_').into()),
        "kebabcase" => |a| Ok(separate_words(a.text(0)?, '-').into()),
        "camelcase" => |a| Ok(pascal_case(a.text(0)?).into()),
        "abbrev" => |a| abbreviate(a.text(1)?, 0, a.count(0)?),
        "abbrevboth" => |a| abbreviate(a.text(2)?, a.count(0)?, a.count(1)?),
        "wrap" => |a| Ok(wrap(a.text(1)?, a.count(0)?, false).join("\n").into()),
        "wrapWith" => |a| Ok(join(&wrap(a.text(2)?, a.count(0)?, true), a.text(1)?)?.into()),
        _ => return None,
    })
}

fn at_word_starts(text: &str, is_separator: fn(char) -> bool, change: fn(&str) -> String) -> String {
    let changed = |word: &str| {
        let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
        change(first) + rest
    };
    text.split_inclusive(is_separator).map(changed).collect()
}

fn swap_case(c: char) -> String {
    if c.is_uppercase() { c.to_lowercase().collect() } else { c.to_uppercase().collect() }
}

fn is_connector(c: char) -> bool {
    c == '-' || c == '_' || c.is_whitespace()
}

/// `HTTPServer2Go` has the words `http`, `server2` and `go`.
fn separate_words(text: &str, connector: char) -> String {
    let characters: Vec<_> = text.chars().collect();
    let mut out = String::new();
    let (mut previous, mut word_start) = (connector, connector);
    for (index, c) in characters.iter().copied().enumerate() {
        let ahead = || characters.iter().skip(index + 1);
        let starts_word = if c.is_uppercase() {
            previous.is_lowercase()
                || previous.is_numeric()
                || previous.is_uppercase() && ahead().next().is_some_and(|next| next.is_lowercase())
        } else {
            // A number belongs to the lower-case letters after it, if there are any.
            c.is_numeric()
                && previous.is_alphabetic()
                && !word_start.is_numeric()
                && ahead().find(|next| !next.is_numeric()).is_some_and(|next| next.is_lowercase())
        };
        if starts_word || is_connector(previous) {
            word_start = c;
        }
        out.extend(starts_word.then_some(connector));
        out.extend(if is_connector(c) { connector } else { c }.to_lowercase());
        previous = c;
    }
    out
}

/// Drops one connector before each later word.
fn pascal_case(text: &str) -> String {
    let mut out = String::new();
    let (mut seen_word, mut previous) = (false, '_');
    for c in text.chars() {
        if is_connector(previous) && !is_connector(c) {
            out.truncate(out.len() - if seen_word { previous.len_utf8() } else { 0 });
            out.extend(c.to_uppercase());
            seen_word = true;
        } else if previous.is_uppercase() {
            out.extend(c.to_lowercase());
        } else {
            out.push(c);
        }
        previous = c;
    }
    out
}

/// To `width` bytes, ellipses included, keeping what is at `offset`.
fn abbreviate(text: &str, offset: usize, width: usize) -> Outcome {
    if width < 4 || offset > 0 && width < 7 || text.len() <= width {
        return Ok(text.into());
    }
    let last_start = text.len() - (width - 3);
    let abbreviated = match offset.min(last_start) {
        ..=4 => format!("{}...", substring(text, 0, width - 3)?),
        start if start < last_start => format!("...{}...", substring(text, start, start + width - 6)?),
        start => format!("...{}", substring(text, start, text.len())?),
    };
    Ok(abbreviated.into())
}

fn wrap(mut text: &str, width: usize, break_words: bool) -> Vec<String> {
    let width = width.max(1);
    let mut lines = Vec::new();
    while text.len() > width {
        if let Some(rest) = text.strip_prefix(' ') {
            text = rest;
            continue;
        }
        let last_space = text.bytes().take(width + 1).rposition(|byte| byte == b' ');
        let end =
            last_space.or_else(|| if break_words { Some(text.ceil_char_boundary(width)) } else { text.find(' ') });
        let Some((line, rest)) = end.and_then(|end| text.split_at_checked(end)) else { break };
        lines.push(line.to_owned());
        text = rest.strip_prefix(' ').unwrap_or(rest);
    }
    lines.push(text.to_owned());
    lines
}
