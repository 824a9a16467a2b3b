//! `.fleetignore`, exactly as weak as Fleet's: a pattern that began to match would delete running objects.

use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::glob::Glob;
use crate::source::path::base_name;
use crate::yaml;

pub const IGNORE_FILE: &str = ".fleetignore";
pub const MAX_IGNORE_BYTES: u64 = 64 << 10;

enum Rule {
    Name(Glob),
    Folder(String),
}

/// Rules, each with the folder of the file that holds it.
#[derive(Default)]
pub struct Ignores(Vec<(String, Rule)>);

impl Ignores {
    /// Adds the file of `folder`, which messages call `file`. Returns warnings.
    pub fn add(&mut self, folder: &str, file: &str, bytes: &[u8]) -> Result<Vec<String>> {
        let text = String::from_utf8_lossy(bytes);
        if text.contains('\0') && yaml::decode_text(bytes).is_ok() {
            return Ok(vec![format!("{file} is ignored, because it is in UTF-16; save it as UTF-8")]);
        }
        let mut warnings = Vec::new();
        for (line, pattern) in (1..).zip(text.lines().map(without_trailing_space)) {
            if pattern.trim().is_empty() || pattern.starts_with('#') {
                continue;
            }
            let invalid = |invalid| Failure::new(Reason::FleetYamlInvalid, invalid).in_file(file, Some(line));
            let rule = match pattern.strip_suffix("/*") {
                Some(name) => Rule::Folder(name.into()),
                None if pattern.contains("/*") => Rule::Folder(pattern.into()),
                None => Rule::Name(Glob::new(pattern).map_err(invalid)?),
            };
            warnings
                .extend(defect(pattern).map(|defect| format!("{file}:{line}: {pattern:?} matches nothing: {defect}")));
            self.0.push((folder.into(), rule));
        }
        Ok(warnings)
    }

    /// A file's rules reach every path that begins as its folder's does, so `web` covers `web-api` too.
    pub fn covers(&self, path: &str, is_folder: bool) -> bool {
        let name = base_name(path);
        self.0.iter().filter(|(folder, _)| path.starts_with(folder)).any(|(_, rule)| match rule {
            Rule::Name(glob) => glob.matches(name),
            Rule::Folder(folder) => is_folder && folder == name,
        })
    }
}

/// A space after a backslash stays.
fn without_trailing_space(line: &str) -> &str {
    let trimmed = line.trim_end_matches([' ', '\t', '\r', '\x0c']);
    if trimmed.ends_with('\\') { line.get(..=trimmed.len()).unwrap_or(line) } else { trimmed }
}

fn defect(pattern: &str) -> Option<String> {
    if pattern.trim_start_matches('\u{feff}').starts_with('#') {
        None
    } else if pattern.starts_with('\u{feff}') {
        Some("it begins with a byte order mark; save the file without one".into())
    } else if pattern.starts_with('!') {
        Some("there is no negation".into())
    } else if pattern.strip_suffix("/*").unwrap_or(pattern).contains('/') {
        let name = base_name(pattern.trim_end_matches(['*', '/']));
        Some(format!("patterns are compared with names, not paths; try {name:?}"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[rstest::rstest]
    #[case("*.md", "web/docs/a.md", false, true, false)]
    #[case("*.md  \r\n", "web/a.md", false, true, false)]
    #[case("*.md", "web-api/a.md", false, true, false)]
    #[case("*.md", "api/a.md", false, false, false)]
    #[case("a\\  ", "web/a ", false, true, false)]
    #[case("# a", "web/# a", false, false, false)]
    #[case("tests/*", "web/deep/tests", true, true, false)]
    #[case("tests/*", "web/tests", false, false, false)]
    #[case("tests/", "web/tests", true, false, true)]
    #[case("deep/tests/*", "web/deep/tests", true, false, true)]
    #[case("**/*.md", "web/deep/a.md", false, false, true)]
    #[case("!keep.md", "web/other.md", false, false, true)]
    #[case("\u{feff}a.md", "web/a.md", false, false, true)]
    #[case("\u{feff}# notes\na.md", "web/a.md", false, true, false)]
    fn patterns_match_names_and_dead_ones_warn(
        #[case] text: &str,
        #[case] path: &str,
        #[case] is_folder: bool,
        #[case] covered: bool,
        #[case] warns: bool,
    ) {
        let mut ignores = Ignores::default();
        let warnings = ignores.add("web", "web/.fleetignore", text.as_bytes()).unwrap();
        assert_eq!((ignores.covers(path, is_folder), !warnings.is_empty()), (covered, warns));
    }

    #[test]
    fn a_malformed_pattern_names_its_line() {
        let failure = Ignores::default().add("", ".fleetignore", b"a\n[b\n").unwrap_err();
        assert!(failure.message().starts_with(".fleetignore:2: \"[b\" is not a valid pattern"), "{failure}");
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn no_file_reaches_outside_its_folder(text in r"[a*/\\\[\]!# \n\ré\x00]{0,20}", name in "[aé]{1,3}") {
            let mut ignores = Ignores::default();
            let _ = ignores.add("web", "file", text.as_bytes());
            let _ = ignores.covers(&format!("web/{name}"), true);
            let outside = format!("api/{name}");
            prop_assert!(!ignores.covers(&outside, true));
        }
    }
}
