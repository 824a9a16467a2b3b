//! `plimsoll why`.

use clap::Args;
use serde_json::{Value, json};

use super::causes::{self, Cause, age};
use super::deployed::{self, ObjectName};
use super::subject::Subject;
use super::{Reference, Whereabouts, brief};
use crate::api::Class;
use crate::cli::Exit;
use crate::cli::output::{self, BAD, BOLD, BUSY, DOUBTFUL, Format, GOOD, counted, plain, styled};
use crate::error_handling::Result;
use crate::status;

/// So that the answer fits on one screen. JSON has them all.
const MAX_SHOWN_CAUSES: usize = 5;

/// Explain why something is not ready, down to the root cause and its fix
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll why gitrepo/shop
  plimsoll why deployment/web -n shop
  plimsoll why cluster/edge-1 -n fleet-default -o json

Exit 0: it is ready; 1: a terminal failure; 75: it is still waiting or retrying.")]
pub struct Why {
    /// gitrepo/NAME, helmop/NAME, bundle/NAME, cluster/NAME, notifier/NAME, or any object that is deployed
    #[arg(value_name = "KIND/NAME", value_parser = parse_about)]
    about: About,
    /// Show every cause, not only the first five
    #[arg(long)]
    all: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

#[derive(Clone, Debug)]
enum About {
    Ours(Reference),
    Deployed(ObjectName),
}

fn parse_about(text: &str) -> Result<About, &'static str> {
    text.parse().map(About::Ours).or_else(|_| text.parse().map(About::Deployed))
}

impl Why {
    pub async fn run(self) -> Result<Exit> {
        let about = match &self.about {
            About::Ours(about) => about,
            About::Deployed(name) => return deployed::explain(name, &self.whereabouts, self.output, self.all).await,
        };
        let survey = self.whereabouts.survey(Some(about)).await?;
        let subject = survey.find(about)?;
        let causes = causes::of(&survey, &subject);
        print(&subject, &causes, self.output, self.all)?;
        Ok(if subject.is_ready() { Exit::Fine } else { exit_after(&causes) })
    }
}

pub fn exit_after(causes: &[Cause]) -> Exit {
    let blocking = causes.iter().filter(|cause| !cause.tolerated);
    Exit::after_classes(blocking.map(|cause| cause.class.unwrap_or(Class::Retryable)))
}

pub fn paragraphs(causes: &[Cause], all: bool) -> Vec<String> {
    let shown = if all { causes.len() } else { causes.len().min(MAX_SHOWN_CAUSES) };
    let more = (shown < causes.len())
        .then(|| format!("{}; `plimsoll why --all` shows them\n", counted(causes.len() - shown, "more cause")));
    causes.iter().take(shown).map(paragraph).chain(more).collect()
}

pub fn print(subject: &Subject, causes: &[Cause], format: Format, all: bool) -> Result<()> {
    if format == Format::Json {
        return output::print_json(&as_json(subject, causes));
    }
    let mut paragraphs = [vec![headline(subject) + "\n"], paragraphs(causes, all)].concat();
    let waits =
        Some(&subject.promotion).filter(|text| !text.is_empty() && causes.iter().all(|it| it.message != **text));
    paragraphs.extend(waits.map(|text| format!("{}: {}\n", styled(BUSY, "promotion"), plain(text))));
    let warnings = subject.report.warnings.iter().map(|it| format!("{}: {}\n", styled(DOUBTFUL, "warning"), plain(it)));
    paragraphs.extend(Some(warnings.collect::<String>()).filter(|text| !text.is_empty()));
    output::print(&paragraphs.join("\n"))
}

fn as_json(subject: &Subject, causes: &[Cause]) -> Value {
    json!({
        "kind": subject.kind.to_string(),
        "namespace": &*subject.key.namespace,
        "name": &*subject.key.name,
        "state": subject.state(),
        "ready": subject.is_ready(),
        "version": subject.version,
        "causes": causes,
        "promotion": subject.promotion,
        "warnings": subject.report.warnings,
    })
}

pub fn styled_state(subject: &Subject) -> String {
    let style = match (subject.is_stalled(), subject.is_ready()) {
        (true, _) => BAD,
        (false, true) if subject.report.failures.is_empty() => GOOD,
        (false, true) => DOUBTFUL,
        (false, false) => BUSY,
    };
    styled(style, subject.state())
}

pub fn headline(subject: &Subject) -> String {
    let mut line = format!("{} in {} is {}", styled(BOLD, subject), subject.key.namespace, styled_state(subject));
    if !subject.version.is_empty() {
        line += &format!(" at {}", plain(&subject.short_version()));
    }
    if !subject.progress.is_empty() {
        line += &format!(", {} deployments ready", plain(&subject.progress));
    }
    line
}

fn paragraph(cause: &Cause) -> String {
    let (style, class) = match cause.class {
        Some(_) if cause.tolerated => (DOUBTFUL, "tolerated".to_owned()),
        Some(class) => (BAD, class.to_string()),
        None => (BUSY, "waiting".to_owned()),
    };
    let lasted = cause.since.map(|since| format!(", for {}", brief(age(since).max(std::time::Duration::from_secs(1)))));
    let chain = cause.bundle.iter().chain(&cause.waits_for).map(String::as_str).collect::<Vec<_>>().join(" -> ");
    let fields = [
        ("What", Some(cause.message.clone())),
        ("Where", place(cause)),
        ("Waits", (!cause.waits_for.is_empty()).then_some(chain)),
        ("Retries", cause.retries.clone()),
        ("Fix", cause.fix.map(Into::into)),
    ];
    let lines = fields.into_iter().filter_map(|(name, text)| Some(format!("  {name:<8} {}\n", plain(&text?))));
    let title = format!("{} ({class}{})\n", styled(style.bold(), &cause.reason), lasted.unwrap_or_default());
    std::iter::once(title).chain(lines).collect()
}

fn place(cause: &Cause) -> Option<String> {
    let (path, bundle, object) = (cause.path.as_deref(), cause.bundle.as_deref(), cause.object.as_deref());
    let clusters = cause.clusters.iter().map(String::as_str).collect();
    let place = status::Whereabouts { path, bundle, object, clusters, cluster_count: cause.clusters.len() };
    Some(place.to_string()).filter(|text| !text.is_empty())
}
