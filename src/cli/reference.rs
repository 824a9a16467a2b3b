//! `plimsoll crds`, `schema`, `errors` and `completions`.

use clap::{Args, CommandFactory, ValueEnum};
use serde_json::json;
use strum::IntoEnumIterator;

use super::{Exit, output};
use crate::api::{self, Reason};
use crate::bundle::FleetYaml;
use crate::error_handling::{Recovery, Result, describe};

/// Print the CustomResourceDefinitions as YAML
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  plimsoll crds | kubectl apply --server-side --force-conflicts -f -")]
pub struct Crds {}

impl Crds {
    pub fn run(self) -> Result<Exit> {
        output::print_documents(&api::definitions())?;
        Ok(Exit::Fine)
    }
}

/// Print a JSON Schema of fleet.yaml, for editors
#[derive(Debug, Args)]
#[command(after_help = "Example:
  plimsoll schema > fleet.schema.json

Then begin a fleet.yaml with: # yaml-language-server: $schema=../fleet.schema.json")]
pub struct Schema {}

impl Schema {
    pub fn run(self) -> Result<Exit> {
        output::print_json(&FleetYaml::schema())?;
        Ok(Exit::Fine)
    }
}

/// Print a script that completes commands and flags in your shell
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  plimsoll completions bash > ~/.local/share/bash-completion/completions/plimsoll")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Cli::command(), "plimsoll", &mut script);
        output::print_data(&String::from_utf8_lossy(&script))?;
        Ok(Exit::Fine)
    }
}

/// Explain the reasons that a status can give
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  plimsoll errors\n  plimsoll errors SecretNotFound")]
pub struct Errors {
    /// One reason, in any case. All of them if left out
    #[arg(value_parser = parse_reason)]
    reason: Option<Reason>,
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

impl Errors {
    pub fn run(self) -> Result<Exit> {
        let reasons: Vec<Reason> = self.reason.map_or_else(|| Reason::iter().collect(), |reason| vec![reason]);
        output::print(&match self.output {
            Format::Text => reasons.into_iter().map(paragraph).collect::<Vec<_>>().join("\n"),
            Format::Json => format!("{:#}\n", reasons.into_iter().map(object).collect::<serde_json::Value>()),
            Format::Markdown => table(&reasons),
        })?;
        Ok(Exit::Fine)
    }
}

fn parse_reason(text: &str) -> Result<Reason, String> {
    let distance = |reason: &Reason| strsim::levenshtein(&reason.to_string().to_lowercase(), &text.to_lowercase());
    match Reason::iter().min_by_key(distance).unwrap_or_default() {
        nearest if distance(&nearest) == 0 => Ok(nearest),
        nearest => Err(format!("no such reason; the nearest is {nearest}")),
    }
}

fn class(reason: Reason) -> String {
    let description = describe(reason);
    let rechecked = if description.recovery == Recovery::Recheck { ", rechecked" } else { "" };
    format!("{}{rechecked}", description.class)
}

fn paragraph(reason: Reason) -> String {
    let (description, bold) = (describe(reason), anstyle::Style::new().bold());
    format!("{bold}{reason}{bold:#} ({})\n  {}\n  Fix: {}\n", class(reason), description.meaning, description.fix)
}

fn object(reason: Reason) -> serde_json::Value {
    let description = describe(reason);
    json!({
        "reason": reason,
        "class": description.class,
        "rechecked": description.recovery == Recovery::Recheck,
        "meaning": description.meaning,
        "fix": description.fix,
    })
}

fn table(reasons: &[Reason]) -> String {
    let row = |&reason: &Reason| {
        let description = describe(reason);
        format!("| {reason} | {} | {} | {} |\n", class(reason), description.meaning, description.fix)
    };
    format!("| Reason | Class | Meaning | Fix |\n|---|---|---|---|\n{}", reasons.iter().map(row).collect::<String>())
}
