//! What a bundle's templates may depend on besides their files and values, as far as their text tells. No I/O.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexSet};

use super::helm::{Chart, in_own_chart};
use super::layout::Layout;
use super::{Files, raw};
use crate::api::DeploymentOptions;
use crate::error_handling::Result;
use crate::go_json;

static ACTION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?s-u)\{\{-?\s*(?:/\*.*?\*/|(.*?)\}\})").ok());
/// In the order of the fields.
static SIGNS: LazyLock<Option<RegexSet>> = LazyLock::new(|| {
    let call = |names: &str| format!(r"(?-u)(?:^|[\s(|=])(?:{names})\b");
    RegexSet::new([
        call(r"rand[A-Z]\w*|uuidv4|shuffle|bcrypt|htpasswd|encryptAES|gen(?:CA|PrivateKey|SelfSigned|Signed)\w*"),
        call(r"randInt|rand[A-Z]\w*\s+[12]"),
        call("now|ago"),
        call("lookup"),
        r"\.Capabilities\b".into(),
        r"\.Release\.(?:IsUpgrade|IsInstall|Revision)\b".into(),
        r"\.Release\.Revision\b".into(),
    ])
    .ok()
});

static VARYING_FUNCTION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let random = "rand(?:Alpha|Ascii|Numeric|Bytes|Int)|uuidv4|shuffle|bcrypt|htpasswd|encryptAES";
    Regex::new(&format!("{random}|gen(?:CA|PrivateKey|SelfSigned|Signed)|getHostByName")).ok()
});
static FILES: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("Files").ok());
static LOOKUP: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("lookup").ok());

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Habits {
    pub draws_at_random: bool,
    /// From so few values that two renders may well agree.
    pub draws_from_few: bool,
    pub reads_the_clock: bool,
    pub looks_up: bool,
    pub reads_capabilities: bool,
    /// An upgrade may render otherwise than an install.
    pub reads_the_revision: bool,
    /// And each upgrade otherwise than the last.
    pub counts_revisions: bool,
}

impl Habits {
    /// Packed subcharts count, and so do values, which a chart may run through `tpl`.
    pub fn of(files: &Files, options: &DeploymentOptions) -> Result<Self> {
        let gives_objects = |name: &str| is_code(name) && !name.ends_with("NOTES.txt");
        with_texts(files, options, gives_objects, |texts| Self::in_texts(texts.iter().copied()))
    }

    fn in_texts<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Self {
        let (Some(action), Some(signs)) = (&*ACTION, &*SIGNS) else { return Self::default() };
        let actions = texts.flat_map(|text| action.captures_iter(text)).filter_map(|found| found.get(1));
        let found = signs.matches(&Vec::from_iter(actions.map(|code| code.as_bytes())).join(&b'\n'));
        Self {
            draws_at_random: found.matched(0),
            draws_from_few: found.matched(1),
            reads_the_clock: found.matched(2),
            looks_up: found.matched(3),
            reads_capabilities: found.matched(4),
            reads_the_revision: found.matched(5),
            counts_revisions: found.matched(6),
        }
    }

    /// Whether two renders of the same inputs may differ.
    pub fn varies(self) -> bool {
        self.draws_at_random || self.reads_the_clock
    }
}

/// Whether every cluster with the same capabilities may get one render's objects. A password must never be shared by
/// mistake, so a function's name counts wherever it stands: a chart may put it into a template for `tpl`.
pub(crate) fn gives_the_same_everywhere(files: &Files, options: &DeploymentOptions, is_live: bool) -> Result<bool> {
    let reads_files = with_texts(files, options, is_code, |texts| is_in_any(&FILES, texts))?;
    with_texts(
        files,
        options,
        |name| reads_files || is_code(name),
        |texts| {
            let varies = is_in_any(&VARYING_FUNCTION, texts) || Habits::in_texts(texts.iter().copied()).varies();
            // Without a cluster, `lookup` finds nothing anywhere.
            !(varies || (is_live && is_in_any(&LOOKUP, texts)))
        },
    )
}

fn is_in_any(pattern: &Option<Regex>, texts: &[&[u8]]) -> bool {
    pattern.as_ref().is_none_or(|pattern| texts.iter().any(|text| pattern.is_match(text)))
}

fn is_code(name: &str) -> bool {
    let name = in_own_chart(name);
    name.starts_with("templates/") || !(name.ends_with(".md") || name.starts_with("crds/"))
}

/// Gives `read` the files that Helm gets and the values, or nothing if Helm does not run.
fn with_texts<T>(
    files: &Files,
    options: &DeploymentOptions,
    counts: impl Fn(&str) -> bool,
    read: impl FnOnce(&[&[u8]]) -> T,
) -> Result<T> {
    let (layout, values) = (Layout::of(files, options), options.helm.as_ref().map(|helm| &helm.values));
    let values = go_json::to_vec(&values);
    Ok(match layout.chart {
        Some(directory) => {
            let chart = Chart::at(files, directory, "")?;
            let texts = chart.files().filter(|(name, _)| counts(name)).map(|(_, text)| text);
            read(&Vec::from_iter(texts.chain([&values[..]])))
        }
        None if layout.is_raw() && raw::may_have_templates(files) => {
            read(&Vec::from_iter(files.values().chain([&values]).map(Vec::as_slice)))
        }
        None => read(&[]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::chart::archive::pack_at;

    #[rstest::rstest]
    #[case::a_call("a: {{ randAlphaNum 8 | quote }}", true)]
    #[case::without_spaces("a: {{now}}", true)]
    #[case::assigned("{{- $ca := genCA \"x\" 1 }}", true)]
    #[case::on_two_lines("{{ default\n (uuidv4) .Values.id }}", true)]
    #[case::prose("a: {{ .Values.a }} is now {{ .Values.b }}", false)]
    #[case::a_field("a: {{ .Values.now }} {{ $now }} {{ .Values.shuffle }}", false)]
    #[case::a_comment("{{- /* for now, no {{ uuidv4 }} */ -}}", false)]
    fn only_a_call_makes_a_chart_vary(#[case] template: &str, #[case] varies: bool) {
        assert_eq!(Habits::in_texts([template.as_bytes()].into_iter()).varies(), varies);
    }

    #[rstest::rstest]
    #[case::plain("a: {{ .Values.a }}", false, true)]
    #[case::capabilities(r#"{{ .Capabilities.APIVersions.Has "a/v1" }}"#, true, true)]
    #[case::a_lookup(r#"{{ (lookup "v1" "Secret" "a" "b").data }}"#, true, false)]
    #[case::a_lookup_made_for_tpl(r#"{{ tpl (printf "{{ %s $a }}" "lookup") . }}"#, true, false)]
    #[case::prose_without_a_cluster("# for the DNS lookup", false, true)]
    #[case::random("a: {{ randAlphaNum 8 }}", false, false)]
    #[case::random_for_tpl(r#"{{ tpl (printf "{{ %s 8 }}" "randAlphaNum") . }}"#, false, false)]
    #[case::random_in_a_file_that_is_read(r#"{{ tpl (.Files.Get "motd.md") . }}"#, false, false)]
    #[case::the_clock("a: {{ now }}", false, false)]
    fn a_render_is_shared(#[case] template: &str, #[case] is_live: bool, #[case] expected: bool) {
        let files = Files::from([
            ("Chart.yaml".into(), Vec::new()),
            ("templates/a.yaml".into(), template.into()),
            ("motd.md".into(), "{{ uuidv4 }}".into()),
        ]);
        assert_eq!(gives_the_same_everywhere(&files, &DeploymentOptions::default(), is_live).unwrap(), expected);
    }

    #[test]
    fn a_packed_subchart_counts_and_notes_do_not() {
        let inner = [("sub/templates/a.yaml".to_owned(), &b"{{ randInt 1 9 }} {{ (lookup $a) }}"[..])];
        let files = Files::from([
            ("Chart.yaml".into(), Vec::new()),
            ("templates/NOTES.txt".into(), b"{{ now }}".into()),
            ("charts/sub.tgz".into(), pack_at(flate2::Compression::fast(), inner).unwrap()),
        ]);
        let expected = Habits { draws_at_random: true, draws_from_few: true, looks_up: true, ..Habits::default() };
        assert_eq!(Habits::of(&files, &DeploymentOptions::default()).unwrap(), expected);
    }
}
