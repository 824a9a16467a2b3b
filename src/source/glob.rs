//! Go's file name patterns: `*`, `?`, `[a-z]`, `[^a-z]` and `\`. No `**`, and no wildcard crosses a `/`.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

#[derive(Clone, Debug)]
pub struct Glob(Vec<Token>);

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Star,
    Any,
    Literal(char),
    Class { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a valid pattern; close its [ ], or escape it with \\")]
pub struct InvalidGlob(String);

impl Glob {
    pub fn new(pattern: &str) -> Result<Self, InvalidGlob> {
        let mut rest = pattern.chars().peekable();
        let mut tokens = Vec::new();
        while let Some(character) = rest.next() {
            let token = match character {
                '*' => Some(Token::Star),
                '?' => Some(Token::Any),
                '[' => class(&mut rest),
                '\\' => rest.next().map(Token::Literal),
                other => Some(Token::Literal(other)),
            };
            tokens.push(token.ok_or_else(|| InvalidGlob(pattern.into()))?);
        }
        Ok(Self(tokens))
    }

    pub fn has_wildcards(pattern: &str) -> bool {
        pattern.contains(['*', '?', '[', '\\'])
    }

    /// Only the latest star is ever retried, so the time is at most the product of the two lengths.
    pub fn matches(&self, name: &str) -> bool {
        let (mut tokens, mut rest) = (self.0.as_slice(), name.chars());
        let mut retry = None;
        loop {
            match tokens.split_first() {
                Some((Token::Star, after)) => {
                    retry = Some((after, rest.clone()));
                    tokens = after;
                    continue;
                }
                Some((token, after)) if rest.next().is_some_and(|next| token.accepts(next)) => {
                    tokens = after;
                    continue;
                }
                None if rest.as_str().is_empty() => return true,
                Some(_) | None => {}
            }
            let Some((after_star, swallowed)) = &mut retry else { return false };
            if swallowed.next().is_none_or(|next| next == '/') {
                return false;
            }
            (tokens, rest) = (after_star, swallowed.clone());
        }
    }
}

impl Token {
    fn accepts(&self, character: char) -> bool {
        match self {
            Self::Star | Self::Any => character != '/',
            Self::Literal(literal) => character == *literal,
            Self::Class { negated, ranges } => ranges.iter().any(|range| range.contains(&character)) != *negated,
        }
    }
}

fn class(rest: &mut Peekable<Chars>) -> Option<Token> {
    let bound = |rest: &mut Peekable<Chars>| match rest.next()? {
        '-' | ']' => None,
        '\\' => rest.next(),
        other => Some(other),
    };
    let negated = rest.next_if_eq(&'^').is_some();
    let mut ranges = Vec::new();
    while ranges.is_empty() || rest.next_if_eq(&']').is_none() {
        let low = bound(rest)?;
        ranges.push(low..=if rest.next_if_eq(&'-').is_some() { bound(rest)? } else { low });
    }
    Some(Token::Class { negated, ranges })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[rstest::rstest]
    #[case("*.md", "README.md", Some(true))]
    #[case("*.md", "README.mdx", Some(false))]
    #[case("*", "a/b", Some(false))]
    #[case("apps/*/prod", "apps/web/prod", Some(true))]
    #[case("a*b*c", "aXbXbXc", Some(true))]
    #[case("?é", "éé", Some(true))]
    #[case("zone-[a-c]", "zone-b", Some(true))]
    #[case("zone-[^a-c]", "zone-b", Some(false))]
    #[case("zone-[!a]", "zone-a", Some(true))]
    #[case(r"\*", "*", Some(true))]
    #[case(r"\*", "a", Some(false))]
    #[case("", "", Some(true))]
    #[case("[", "a", None)]
    #[case("[]a]", "a", None)]
    #[case("[a-]", "a", None)]
    #[case("a\\", "a", None)]
    fn patterns_match_as_in_go(#[case] pattern: &str, #[case] name: &str, #[case] expected: Option<bool>) {
        assert_eq!(Glob::new(pattern).ok().map(|glob| glob.matches(name)), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn agrees_with_a_regular_expression(pattern in "[ab*?/]{0,8}", name in "[ab/]{0,8}") {
            let expression = format!("^{}$", pattern.replace('*', "[^/]*").replace('?', "[^/]"));
            let expected = regex::Regex::new(&expression).unwrap().is_match(&name);
            prop_assert_eq!(Glob::new(&pattern).unwrap().matches(&name), expected);
        }

        #[test]
        fn escaped_text_matches_itself_and_any_text_is_survived(text in r"[a\[\]\\^*?é-]{0,12}") {
            let escaped: String = text.chars().flat_map(|character| ['\\', character]).collect();
            prop_assert!(Glob::new(&escaped).unwrap().matches(&text));
            let _ = Glob::new(&text).map(|glob| glob.matches(&text));
        }
    }
}
