//! `plimsoll status`.

use std::io::IsTerminal;

use clap::Args;
use serde_json::{Value, json};

use super::rows::{Row, Verdict};
use super::subject::{Kind, Subject};
use super::survey::Survey;
use super::why::styled_state;
use super::{Reference, Whereabouts};
use crate::api::{Bundle, Reason, WaitReason};
use crate::cli::Exit;
use crate::cli::output::{self, BAD, BOLD, BUSY, DOUBTFUL, Format, GOOD, plain, styled};
use crate::deploy::expression::{self, ExpressionError};
use crate::error_handling::{Failure, Result};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show the tree of states, from each GitRepo and HelmOp down to the clusters
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll status -A --watch
  plimsoll status gitrepo/shop --only error,assertion-failed
  plimsoll status --where 'self.clusterLabels.env == \"prod\" && self.state != \"Ready\"' -o json

In --where, self is one of the results that -o json prints.")]
pub struct Status {
    /// Only this gitrepo, helmop, bundle or cluster
    #[arg(value_name = "KIND/NAME")]
    about: Option<Reference>,
    /// Only these results
    #[arg(long, value_name = "RESULT", value_enum, value_delimiter = ',')]
    only: Vec<Verdict>,
    /// Only the results for which this CEL expression is true
    #[arg(long = "where", value_name = "CEL", value_parser = parse_expression)]
    condition: Option<String>,
    /// Show it again after each change
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

struct Node {
    text: String,
    children: Vec<Node>,
}

impl Status {
    pub async fn run(self) -> Result<Exit> {
        let survey = self.whereabouts.survey(self.about.as_ref()).await?;
        let is_screen = self.watch && self.output == Format::Text && std::io::stdout().is_terminal();
        let mut shown = None;
        loop {
            let text = self.report(&survey)?;
            if shown.as_ref() != Some(&text) {
                output::print_data(if is_screen { CLEAR_SCREEN } else { shown.as_ref().map_or("", |_| "\n") })?;
                output::print(shown.insert(text))?;
            }
            if !self.watch {
                return Ok(Exit::Fine);
            }
            survey.changed().await;
        }
    }

    fn report(&self, survey: &Survey) -> Result<String> {
        let sources = match &self.about {
            Some(about) => vec![survey.find(about)?],
            None => survey.roots(),
        };
        let (mut rows, mut text, mut summaries) = (Vec::new(), String::new(), Vec::new());
        for source in &sources {
            if let Some(node) = self.node(survey, source, source, &mut rows)? {
                node.draw("", "", &mut text);
                summaries.push(summary(source));
            }
        }
        Ok(match self.output {
            Format::Json => format!("{:#}\n", json!({"sources": summaries, "results": rows})),
            Format::Text if sources.is_empty() => "No GitRepo, HelmOp or Bundle is here; try -A.\n".into(),
            Format::Text if text.is_empty() => "No result matches.\n".into(),
            Format::Text => text,
        })
    }

    /// `None` if a filter leaves nothing of it. What is shown is added to `rows`.
    fn node(&self, survey: &Survey, source: &Subject, own: &Subject, rows: &mut Vec<Row>) -> Result<Option<Node>> {
        let deployments = survey.deployments_of(own);
        let deployed = deployments.iter().map(|deployment| Row::of_deployment(survey, source, deployment));
        let mut children = Vec::new();
        for row in Row::above_deployments(source, own, &deployments).into_iter().chain(deployed) {
            if self.picks(&row)? {
                children.push(Node { text: row_line(&row, own.kind), children: Vec::new() });
                rows.push(row);
            }
        }
        let (bundles, mut text) = (survey.bundles_of(own), self.subject_line(source, own));
        match (own.kind, bundles.first()) {
            (Kind::Bundle, Some(bundle)) => text += &rollout(bundle),
            _ => {
                for bundle in &bundles {
                    children.extend(self.node(survey, source, &survey.subject_of(bundle), rows)?);
                }
            }
        }
        let is_filtered = !self.only.is_empty() || self.condition.is_some();
        if !is_filtered && own.kind == source.kind {
            let waits = Some(&own.promotion).filter(|text| !text.is_empty());
            children.extend(waits.map(|it| Node {
                text: format!("{}: {}", styled(BUSY, "promotion"), plain(it)),
                children: Vec::new(),
            }));
            let line = |warning: &String| format!("{}: {}", styled(DOUBTFUL, "warning"), plain(warning));
            children.extend(own.report.warnings.iter().map(|it| Node { text: line(it), children: Vec::new() }));
        }
        Ok((!is_filtered || !children.is_empty()).then_some(Node { text, children }))
    }

    /// A result that lacks a field which the expression reads does not match.
    fn picks(&self, row: &Row) -> Result<bool> {
        if !self.only.is_empty() && !row.result_sets().iter().any(|set| self.only.contains(set)) {
            return Ok(false);
        }
        match self.condition.as_ref().map_or(Ok(true), |source| expression::holds(source, "self", &json!(row))) {
            Ok(holds) => Ok(holds),
            Err(ExpressionError::NoValue(_)) => Ok(false),
            Err(ExpressionError::Invalid(problem)) => {
                Err(Failure::new(Reason::SpecInvalid, problem).context("--where"))
            }
        }
    }

    fn subject_line(&self, source: &Subject, own: &Subject) -> String {
        let is_top = own.kind == source.kind;
        let name = if is_top { styled(BOLD, own) } else { plain(&own.to_string()) };
        let namespace = (is_top && self.whereabouts.all_namespaces).then(|| format!("-n {}", own.key.namespace));
        let version = is_top.then(|| plain(&own.short_version()));
        let parts = [Some(name), namespace, Some(styled_state(own)), Some(plain(&own.progress)), version];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ")
    }
}

impl Node {
    fn draw(&self, branch: &str, indent: &str, text: &mut String) {
        *text += &format!("{branch}{}\n", self.text);
        for (index, child) in self.children.iter().enumerate() {
            let (branch, below) =
                if index + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            child.draw(&format!("{indent}{branch}"), &format!("{indent}{below}"), text);
        }
    }
}

fn summary(source: &Subject) -> Value {
    json!({
        "namespace": &*source.key.namespace,
        "source": source.to_string(),
        "state": source.state(),
        "version": source.version,
        "deploymentsReady": source.progress,
        "message": source.report.ready_message(),
        "promotion": source.promotion,
        "warnings": source.report.warnings,
    })
}

/// Each partition's progress, while there is any to be made.
fn rollout(Bundle { status, .. }: &Bundle) -> String {
    let mut text = String::new();
    if status.partitions.len() > 1 && !status.report.is_ready() {
        let each = status.partitions.iter().map(|it| format!("{} {}/{}", it.name, it.summary.ready, it.count));
        text += &format!("  rollout: {}", each.collect::<Vec<_>>().join(", "));
    }
    if status.report.wait_reason() == Some(WaitReason::Paused) {
        text += &format!("  {}", status.report.ready_message());
    }
    plain(&text)
}

fn row_line(row: &Row, under: Kind) -> String {
    let style = match row.result {
        Verdict::Ok => GOOD,
        Verdict::Tolerated => DOUBTFUL,
        Verdict::Pending => BUSY,
        Verdict::AssertionFailed | Verdict::Error => BAD,
    };
    let name = if under == Kind::Cluster { &row.bundle } else { &row.cluster };
    let tolerated = if row.result == Verdict::Tolerated { " (tolerated)" } else { "" };
    let state = if row.reason.is_empty() { row.state.clone() } else { format!("{}{tolerated}", row.reason) };
    let message = if row.result == Verdict::Ok { "" } else { &row.message };
    let is_behind = !row.commit.is_empty() && row.commit != row.wanted_commit;
    let runs = if is_behind { format!("runs {:.7}", row.commit) } else { String::new() };
    let parts = [plain(name), styled(style, state), plain(&runs), plain(message)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ")
}

fn parse_expression(source: &str) -> Result<String, ExpressionError> {
    expression::check(source).map(|()| source.into())
}
