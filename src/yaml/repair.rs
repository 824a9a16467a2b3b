//! What kubectl accepts against the YAML standard, rewritten so that a standard parser takes it.

use granit_parser::{ErrorKind, Parser, ScanError};

use super::MAX_DEPTH;

const MAX_TABBED_LINES: usize = 10_000;

/// The text with the place of `error` rewritten, if it is one of these. Lines keep their numbers.
pub(super) fn repair(text: &str, error: &ScanError) -> Option<String> {
    let (at, _) = text.char_indices().nth(error.marker().index())?;
    let (before, rest) = text.split_at_checked(at)?;
    match error.kind() {
        // "a"#comment
        ErrorKind::CommentNotSeparated
        | ErrorKind::InvalidTrailingDoubleQuotedScalar
        | ErrorKind::InvalidTrailingSingleQuotedScalar
            if rest.starts_with('#') =>
        {
            Some(format!("{before} {rest}"))
        }
        // [-f, -]
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => Some(format!("{before}'-'{}", rest.strip_prefix('-')?)),
        // "it\'s"
        ErrorKind::UnknownQuotedScalarEscape => {
            let (head, tail) = rest.split_at_checked(escaped_apostrophe(rest)?)?;
            Some(format!("{before}{head}{}", tail.strip_prefix('\\')?))
        }
        // JSON indented with tabs, pasted in as a value
        ErrorKind::TabInBlockIndentation => {
            let (before, rest) = text.split_at_checked(before.rfind('\n')? + 1)?;
            ends_within_brackets(before).then(|| format!("{before}{}", indent_tabbed_lines(rest)))
        }
        _ => None,
    }
}

fn ends_within_brackets(text: &str) -> bool {
    let error = Parser::new_from_str(text).find_map(Result::err);
    error.is_some_and(|error| matches!(error.kind(), ErrorKind::UnclosedFlowCollection { .. }))
}

/// Within brackets any indentation will do, so long as it is deep enough.
fn indent_tabbed_lines(text: &str) -> String {
    let is_tabbed = |line: &&str| line.trim_start_matches(' ').starts_with('\t');
    let tabbed: Vec<_> = text.split_inclusive('\n').take_while(is_tabbed).take(MAX_TABBED_LINES).collect();
    let rest = text.split_at(tabbed.iter().map(|line| line.len()).sum()).1;
    tabbed.iter().map(|line| format!("{:MAX_DEPTH$}{line}", "")).collect::<String>() + rest
}

/// The offset of the first `\'` in the double-quoted scalar that `text` starts.
fn escaped_apostrophe(text: &str) -> Option<usize> {
    let mut characters = text.char_indices().skip(usize::from(text.starts_with('"')));
    loop {
        match characters.next()? {
            (_, '"') => return None,
            (at, '\\') if characters.next()?.1 == '\'' => return Some(at),
            _ => {}
        }
    }
}
