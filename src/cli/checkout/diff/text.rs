//! A report for a terminal. It leaves nothing out.

use anstyle::Style;

use super::fields;
use super::report::{Entry, Outcome, Report, SECTIONS, visible};
use crate::cli::output::{BAD, BOLD, BUSY, DOUBTFUL, GOOD, counted, styled};

pub(super) fn of(report: &Report) -> String {
    let mut lines = Vec::new();
    for section in &SECTIONS {
        let groups = report.groups(section);
        lines.extend((!groups.is_empty()).then(|| styled(BOLD.underline(), section.title)));
        for group in groups {
            let (count, names) = (counted(group.clusters.len(), "cluster"), report.names(group.clusters).join(", "));
            lines.extend((!names.is_empty()).then(|| format!("On {count}: {}", visible(&names))));
            for entry in group.entries {
                lines.push(title(entry));
                lines.extend(fields::unified(&entry.fields).iter().map(|line| format!("    {}", coloured(line))));
            }
            lines.push(String::new());
        }
    }
    let base = report.base.iter().map(|base| format!(", against {} ({:.12})", visible(&base.name), base.commit));
    lines.push(report.summary() + &String::from_iter(base));
    lines.join("\n") + "\n"
}

fn title(entry: &Entry) -> String {
    let style = match entry.outcome {
        Outcome::Delete | Outcome::MayDelete | Outcome::Fail => BAD,
        Outcome::Hold | Outcome::Keep | Outcome::Unknown | Outcome::Warning => DOUBTFUL,
        Outcome::Hook | Outcome::Change | Outcome::Move => BUSY,
        Outcome::Create => GOOD,
    };
    let part = |before: &str, text: &str, after: &str| match text {
        "" => String::new(),
        text => format!("{before}{}{after}", visible(text)),
    };
    let parts = [part(" ", &entry.object, ""), part(" (bundle ", &entry.bundle, ")"), part(": ", &entry.message, "")];
    format!("  {}{}", styled(style.bold(), entry.label()), parts.concat())
}

fn coloured(line: &str) -> String {
    let style = match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        Some('@') => BUSY,
        _ => Style::new(),
    };
    styled(style, visible(line))
}
