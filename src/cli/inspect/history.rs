//! `plimsoll history`.

use clap::Args;
use serde_json::json;

use super::subject::Kind;
use super::survey::Survey;
use super::{Reference, Whereabouts, brief, reference_to};
use crate::api::{EntryResult, HistoryEntry, Reason};
use crate::cli::Exit;
use crate::cli::output::{self, BAD, BUSY, DOUBTFUL, Format, GOOD, plain, styled};
use crate::error_handling::{Result, short};

/// Show the last ten commits or chart versions, and how each fared
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll history gitrepo/shop
  plimsoll history helmop/redis -o json")]
pub struct History {
    /// gitrepo/NAME or helmop/NAME
    #[arg(value_name = "KIND/NAME", value_parser = reference_to(&[Kind::GitRepo, Kind::HelmOp]))]
    about: Reference,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl History {
    pub async fn run(self) -> Result<Exit> {
        let survey = self.whereabouts.survey(Some(&self.about)).await?;
        let subject = survey.find(&self.about)?;
        let (title, chronicle) = match subject.kind {
            Kind::HelmOp => ("VERSION", Survey::object(&survey.helm_ops, &subject)?.status.chronicle.clone()),
            _ => ("COMMIT", Survey::object(&survey.git_repos, &subject)?.status.chronicle.clone()),
        };
        match self.output {
            Format::Json => output::print_json(&json!({
                "kind": subject.kind.to_string(),
                "namespace": &*subject.key.namespace,
                "name": &*subject.key.name,
                "lastReadyCommit": chronicle.last_ready_commit,
                "history": chronicle.history,
            })),
            Format::Text if chronicle.history.is_empty() => output::print(&format!("{subject} has no history yet\n")),
            Format::Text => output::print(&table(title, &chronicle.history)),
        }
        .map(|()| Exit::Fine)
    }
}

fn table(title: &str, history: &[HistoryEntry]) -> String {
    let width = history.iter().map(|entry| short(entry.name()).chars().count()).fold(title.len(), usize::max);
    let row = |entry: &HistoryEntry| {
        let style = match entry.result {
            EntryResult::Ready => GOOD,
            EntryResult::Stalled => BAD,
            EntryResult::Progressing => BUSY,
            EntryResult::Overtaken => DOUBTFUL,
        };
        let took = entry.ready_at.map_or("-".into(), |ready| {
            match ready.timestamp().duration_since(entry.seen_at.timestamp()).unsigned_abs() {
                took if took.is_zero() => "<1s".into(),
                took => brief(took),
            }
        });
        let notes = Vec::from_iter(
            entry.rollback.then(|| "rollback".into()).into_iter().chain(entry.reasons.iter().map(Reason::to_string)),
        );
        let notes = if notes.is_empty() { String::new() } else { format!("({})", notes.join(", ")) };
        let (name, result) = (plain(short(entry.name())), styled(style, format_args!("{:11}", entry.result)));
        let words = format!("{} {notes}", plain(&entry.subject));
        format!("{name:width$}  {result}  {}  {took:6}  {}", entry.seen_at, words.trim()).trim_end().to_owned() + "\n"
    };
    let header = format!("{title:width$}  {:11}  {:20}  {:6}  SUBJECT\n", "RESULT", "SEEN", "TOOK");
    std::iter::once(header).chain(history.iter().map(row)).collect()
}
