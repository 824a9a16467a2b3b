//! A chart's .helmignore, which is less like a .gitignore than it looks. No I/O.

use super::content::CHART_FILE;
use crate::source::glob::Glob;
use crate::source::path::base_name;

pub(super) const FILE: &str = ".helmignore";
/// Helm adds this pattern to every chart's rules.
const HIDDEN_TEMPLATES: &str = "templates/.?*";

pub(super) struct HelmIgnore(Vec<Rule>);

struct Rule {
    glob: Glob,
    is_for_folders: bool,
    is_for_whole_paths: bool,
    /// It ignores all that it does not match.
    is_negated: bool,
}

impl HelmIgnore {
    /// Helm refuses a chart with `**`, a malformed pattern, or one that hides Chart.yaml, as `!README.md` does. Here `**`
    /// is `*`, and the others are passed over.
    pub fn parse(text: &str) -> Self {
        let rule = |line: &str| {
            let pattern = line.strip_prefix('!').unwrap_or(line);
            let path = pattern.strip_suffix('/').unwrap_or(pattern);
            Some(Rule {
                glob: Glob::new(path.strip_prefix('/').unwrap_or(path)).ok()?,
                is_for_folders: pattern.ends_with('/'),
                is_for_whole_paths: path.contains('/'),
                is_negated: line.starts_with('!'),
            })
        };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).chain([HIDDEN_TEMPLATES]);
        let rules = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(rule);
        Self(rules.filter(|rule| !rule.covers(CHART_FILE, false)).collect())
    }

    /// `path` is from the top of the chart.
    pub fn covers(&self, path: &str, is_folder: bool) -> bool {
        self.0.iter().any(|rule| rule.covers(path, is_folder))
    }
}

impl Rule {
    fn covers(&self, path: &str, is_folder: bool) -> bool {
        let name = if self.is_for_whole_paths { path } else { base_name(path) };
        ((is_folder || !self.is_for_folders) && self.glob.matches(name)) != self.is_negated
    }
}
