//! A report that fits in a forge's comment. All text from a repository or a cluster is inside code, where no markup,
//! mention or command counts.

use super::fields;
use super::report::{Entry, Group, Report, SECTIONS, Section, visible};
use crate::cli::output::counted;
use crate::error_handling::capped;

/// GitHub takes 65,536 characters, which leaves a pipeline room for some of its own.
const MAX_BYTES: usize = 60_000;
/// For the headings, the summary, and the words on what was cut.
const FRAME_BYTES: usize = 2_500;
const MAX_NAME_BYTES: usize = 320;
/// So many entries of each section come before the rest of any, so that a long list of deletions hides no failure.
const FIRST_ENTRIES: usize = 10;
const FIRST_NAMES: usize = 10;
const FIRST_DIFF_BYTES: usize = 2_000;

/// Ways to tell one thing, from the shortest to the whole. Each has its text, and how much that leaves out.
struct Piece {
    forms: Vec<(String, usize)>,
    /// `None` while it is left out.
    chosen: Option<usize>,
}

/// A group: the names of its clusters, and its entries.
struct Block {
    heading: Piece,
    entries: Vec<Piece>,
}

pub(super) fn of(report: &Report) -> String {
    let blocks = |section| Vec::from_iter(report.groups(section).iter().map(|group| Block::of(report, group)));
    let mut sections = Vec::from_iter(SECTIONS.iter().map(|section| (section, blocks(section))));
    fit(&mut sections);

    let base = match &report.base {
        Some(base) => format!("{} ({})", name(&base.name), code(&format!("{:.12}", base.commit))),
        None => "the live cluster".into(),
    };
    let mut text = format!(
        "## Plimsoll diff of {}\n\n**{}**, against {base}.\n",
        name(&report.repo.to_string()),
        report.summary()
    );
    let cuts = cuts(&sections);
    if !cuts.is_empty() {
        text += &format!("\n> **Cut to fit in a comment:** {}. `-o json` has everything.\n", cuts.join("; "));
    }
    for (section, blocks) in sections.iter().filter(|(_, blocks)| !blocks.is_empty()) {
        text += &format!("\n### {}\n", section.title);
        let pieces = blocks.iter().flat_map(|block| [&block.heading].into_iter().chain(&block.entries));
        text.extend(pieces.filter_map(Piece::shown).map(|(text, _)| text.as_str()));
        let left_out = entries(blocks).filter(|entry| entry.chosen.is_none()).count();
        text.extend((left_out > 0).then(|| format!("\n_{} cut._\n", counted(left_out, section.noun))));
    }
    text
}

/// Spends the room on what matters most: the entries, then their clusters' names, then the start of each diff.
fn fit(sections: &mut [(&Section, Vec<Block>)]) {
    let mut room = MAX_BYTES - FRAME_BYTES;
    for most in [FIRST_ENTRIES, usize::MAX] {
        sections.iter_mut().for_each(|(_, blocks)| list(blocks, most, &mut room));
    }
    let mut blocks = Vec::from_iter(sections.iter_mut().flat_map(|(_, blocks)| blocks));
    // At first the names get only half, or many long lists would leave no diff.
    let mut for_names = room / 2;
    room -= for_names;
    blocks.iter_mut().for_each(|block| block.heading.grow(usize::MAX, &mut for_names));
    room += for_names;
    for form in [1, usize::MAX] {
        blocks.iter_mut().flat_map(|block| &mut block.entries).for_each(|entry| entry.grow(form, &mut room));
        blocks.iter_mut().for_each(|block| block.heading.grow(usize::MAX, &mut room));
    }
}

/// Takes a section's first entries in their shortest form, up to the first that does not fit.
fn list(blocks: &mut [Block], mut most: usize, room: &mut usize) {
    for Block { heading, entries } in blocks {
        for entry in entries {
            let pieces = [&mut *heading, entry];
            let needed = pieces.iter().filter(|it| it.chosen.is_none()).filter_map(|it| it.forms.first());
            let Some(left) = room.checked_sub(needed.map(|(text, _)| text.len()).sum()).filter(|_| most > 0) else {
                return;
            };
            (*room, most) = (left, most - 1);
            pieces.into_iter().for_each(|piece| piece.chosen = Some(0));
        }
    }
}

fn entries(blocks: &[Block]) -> impl Iterator<Item = &Piece> {
    blocks.iter().flat_map(|block| &block.entries)
}

fn cuts(sections: &[(&Section, Vec<Block>)]) -> Vec<String> {
    let mut cuts = Vec::new();
    for (section, blocks) in sections {
        let (all, left_out) = (entries(blocks).count(), entries(blocks).filter(|it| it.chosen.is_none()).count());
        cuts.extend((left_out > 0).then(|| format!("{left_out} of {}", counted(all, section.noun))));
    }
    let blocks = || sections.iter().flat_map(|(_, blocks)| blocks);
    let shortened = |pieces: Vec<&Piece>, part: &str, whole: &str| {
        let left_out = Vec::from_iter(pieces.iter().filter_map(|it| it.shown()).map(|it| it.1).filter(|it| *it > 0));
        let (parts, wholes) = (counted(left_out.iter().sum(), part), counted(left_out.len(), whole));
        (!left_out.is_empty()).then(|| format!("{parts} of {wholes}"))
    };
    cuts.extend(shortened(blocks().flat_map(|block| &block.entries).collect(), "line", "diff"));
    cuts.extend(shortened(blocks().map(|block| &block.heading).collect(), "cluster name", "list"));
    cuts
}

impl Piece {
    /// A short form that is no shorter than the whole is of no use.
    fn new(mut forms: Vec<(String, usize)>, whole: String) -> Self {
        forms.retain(|(text, left_out)| *left_out > 0 && text.len() < whole.len());
        forms.push((whole, 0));
        Self { forms, chosen: None }
    }

    fn shown(&self) -> Option<&(String, usize)> {
        self.forms.get(self.chosen?)
    }

    /// Takes that form, or the last if there are fewer, if it is shown at all and there is room.
    fn grow(&mut self, form: usize, room: &mut usize) {
        let form = form.min(self.forms.len() - 1);
        let left = self
            .shown()
            .zip(self.forms.get(form))
            .and_then(|(old, new)| (*room + old.0.len()).checked_sub(new.0.len()));
        if let Some(left) = left {
            (*room, self.chosen) = (left, Some(form));
        }
    }
}

impl Block {
    fn of(report: &Report, group: &Group) -> Self {
        let (names, count) = (report.names(group.clusters), counted(group.clusters.len(), "cluster"));
        let listed = |most| Vec::from_iter(names.iter().take(most).map(|it| code(it))).join(", ");
        let more = names.len().saturating_sub(FIRST_NAMES);
        let whole = match (names.len(), more) {
            (0, _) => "\n".into(),
            (_, 0) => format!("\n**On {count}:** {}\n\n", listed(FIRST_NAMES)),
            _ => format!("\n<details><summary><b>On {count}</b></summary>\n\n{}\n\n</details>\n\n", listed(usize::MAX)),
        };
        let short = format!("\n**On {count}:** {} _and {more} more, cut_\n\n", listed(FIRST_NAMES));
        Self {
            heading: Piece::new(vec![(short, more)], whole),
            entries: group.entries.iter().map(|it| piece_for(it)).collect(),
        }
    }
}

fn piece_for(entry: &Entry) -> Piece {
    let parts = [(" ", &entry.object), (" in bundle ", &entry.bundle), (": ", &entry.message)];
    let parts =
        parts.iter().filter(|(_, text)| !text.is_empty()).map(|(before, text)| format!("{before}{}", code(text)));
    let title = format!("- **{}**{}", entry.label(), String::from_iter(parts));
    // Within the list's item, and so never at the start of a line.
    let lines = Vec::from_iter(fields::unified(&entry.fields).iter().map(|line| format!("  {}\n", visible(line))));
    let form = |count: usize| {
        let (body, left_out) = (String::from_iter(lines.iter().take(count).map(String::as_str)), lines.len() - count);
        let note =
            if left_out > 0 { format!(" _({} of its diff cut)_", counted(left_out, "line")) } else { String::new() };
        let fence = backticks_for(&body, 3);
        let block = if body.is_empty() { body } else { format!("  {fence}diff\n{body}  {fence}\n") };
        (format!("{title}{note}\n{block}"), left_out)
    };
    let sizes = lines.iter().scan(0, |size, line| {
        *size += line.len();
        Some(*size)
    });
    let first = sizes.take_while(|size| *size <= FIRST_DIFF_BYTES).count();
    Piece::new(vec![form(0), form(first)], form(lines.len()).0)
}

fn name(text: &str) -> String {
    code(&capped(visible(text).replace('`', "'"), MAX_NAME_BYTES))
}

fn code(text: &str) -> String {
    let (text, marks) = (visible(text), backticks_for(text, 1));
    let padding = if text.contains('`') { " " } else { "" };
    format!("{marks}{padding}{text}{padding}{marks}")
}

/// More backticks than the text has in a row, and at least `least`.
fn backticks_for(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(least))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::{Clusters, Outcome};
    use super::*;
    use crate::k8s::Key;

    /// Each kind of entry is given with how many there are, and how many lines each one's diff has.
    fn report(entries: &[(Outcome, usize, usize)]) -> String {
        let clusters: Clusters = (0..200).map(|n| Key::new("fleet", &format!("édge-{n:03}"))).collect();
        let mut report = Report::new(Key::new("fleet", "shop"), None, clusters.clone());
        for &(outcome, count, lines) in entries {
            let object = json!(Vec::from_iter((0..lines).map(|line| format!("line {line} of some length"))));
            let fields = if lines == 0 { Vec::new() } else { fields::between(&json!(null), &object) };
            for n in 0..count {
                let entry = Entry::new(outcome, "web").about(format!("ConfigMap {outcome}-{n}"));
                report.add(Entry { fields: fields.clone(), ..entry }, &clusters);
            }
        }
        of(&report)
    }

    #[test]
    fn what_fits_is_whole() {
        let text = report(&[(Outcome::Delete, 3, 0), (Outcome::Create, 5, 300)]);
        assert_eq!(
            (text.contains("cut"), text.matches("line 299 ").count(), text.matches("édge-199").count()),
            (false, 5, 2)
        );
    }

    #[rstest::rstest]
    #[case::one_huge_diff(1, 1, 9000)]
    #[case::many_diffs(1, 300, 50)]
    #[case::many_changes(50, 3000, 3)]
    #[case::many_deletions(5000, 20, 3)]
    fn what_is_cut_is_counted_exactly(#[case] deletions: usize, #[case] changes: usize, #[case] lines: usize) {
        let text = report(&[(Outcome::Create, changes, lines), (Outcome::Fail, 1, 0), (Outcome::Delete, deletions, 0)]);
        assert!(text.len() <= MAX_BYTES && text.contains("fail-0"), "{}", text.len());
        let said = text.lines().find(|line| line.starts_with("> **Cut")).unwrap();
        let number_before = |words: &str| {
            let before = said.split_once(words).map(|(before, _)| before.rsplit(' ').next().unwrap());
            before.map_or(0, |number| number.parse::<usize>().unwrap())
        };
        let (shown_deletions, shown_changes) = (text.matches("**delete**").count(), text.matches("**create**").count());
        assert_eq!(shown_deletions + number_before(&format!(" of {deletions} deletions")), deletions);
        assert_eq!(shown_changes + number_before(&format!(" of {changes} changes")), changes);
        assert_eq!(text.matches("of some length").count() + number_before(" lines of "), shown_changes * lines);
        assert!(shown_deletions == deletions || shown_changes == FIRST_ENTRIES, "{said}");
    }

    #[test]
    fn a_users_text_cannot_leave_its_code() {
        let fields = fields::between(&json!({"a": "\n"}), &json!({"a": "```\n/merge\r@all \u{1b}[2J\n"}));
        let entry = Entry { fields, ..Entry::new(Outcome::Change, "web").about("`<b>\n@all|") };
        let expected = "- **change** `` `<b>\\n@all| `` in bundle `web`\n  ````diff\n  @@ a @@\n";
        let (text, _) = piece_for(&entry).forms.pop().unwrap();
        assert!(text.starts_with(expected) && text.ends_with("\n  ````\n"), "{text}");
        assert!(text.contains("\n  +```\n  +/merge\\r@all \\u{1b}[2J\n"), "{text}");
    }
}
