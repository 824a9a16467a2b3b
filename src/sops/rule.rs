//! Which of a file's values are to be encrypted.

use regex::{Regex, RegexBuilder};

use super::layout::Leaf;
use super::metadata::Metadata;

const DEFAULT_SUFFIX: &str = "_unencrypted";
const MAX_COMPILED_BYTES: usize = 1 << 20;

pub struct Rule {
    /// `None` if it cannot be read.
    test: Option<Test>,
    /// What passes the test is encrypted, and nothing else; or the other way round.
    marks_encrypted: bool,
}

enum Test {
    Suffix(String),
    Key(Regex),
    Comment(Regex),
}

impl Rule {
    pub fn of(metadata: &Metadata) -> Self {
        let regex = |text| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build().ok();
        let written = [("encrypted", true), ("unencrypted", false)].into_iter().find_map(|(start, marks_encrypted)| {
            let field = |end| metadata.get(&format!("{start}_{end}"));
            let test = (field("comment_regex").map(|text| regex(text).map(Test::Comment)))
                .or_else(|| field("regex").map(|text| regex(text).map(Test::Key)))
                .or_else(|| field("suffix").map(|text| Some(Test::Suffix(text.into()))))?;
            Some(Self { test, marks_encrypted })
        });
        written.unwrap_or(Self { test: Some(Test::Suffix(DEFAULT_SUFFIX.into())), marks_encrypted: false })
    }

    /// `None` if the keys do not tell. A value is then taken for what it looks like, and the MAC has the last word.
    pub fn encrypts(&self, leaf: &Leaf) -> Option<bool> {
        let is_marked = match self.test.as_ref()? {
            Test::Suffix(suffix) => leaf.path.iter().any(|key| key.ends_with(suffix)),
            // To Go, `\w` and its like are ASCII only.
            Test::Key(regex) if regex.as_str().contains('\\') && !leaf.path.iter().all(|key| key.is_ascii()) => {
                return None;
            }
            Test::Key(regex) => leaf.path.iter().any(|key| regex.is_match(key)),
            Test::Comment(_) => return None,
        };
        Some(is_marked == self.marks_encrypted)
    }

    /// Whether a rule that goes by comments surely encrypts a value, however far each comment reaches.
    pub fn as_far_as_comments_tell(&self, text: &str) -> impl Fn(&Leaf) -> bool {
        let regex = if let Some(Test::Comment(regex)) = &self.test { Some(regex) } else { None };
        let marking = |(number, line): (usize, &str)| {
            let (before, comment) = line.split_once('#')?;
            // One on a line of its own is about the next.
            regex?.is_match(comment).then(|| number + usize::from(before.trim().is_empty()))
        };
        let marked: Vec<usize> = (1..).zip(text.lines()).filter_map(marking).collect();
        move |leaf| match self.marks_encrypted {
            true => marked.binary_search(&leaf.line).is_ok(),
            false => regex.is_some() && marked.first().is_none_or(|first| leaf.line < *first),
        }
    }
}
