//! `plimsoll migrate check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};

use super::findings::{Findings, Subject};
use super::survey::Survey;
use super::values::{self, Values};
use super::{Whereabouts, departures};
use crate::api::Reason;
use crate::cli::Exit;
use crate::cli::output::{self, BAD, BOLD, Format, GOOD, counted, plain, styled};
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;

/// Say what a move would change, and which chart values carry Fleet's settings over
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll migrate check
  plimsoll migrate check --write-values values.yaml

It changes nothing in the cluster. Exit 0: nothing blocks; 1: something does.")]
pub(super) struct Check {
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    /// Also write the values to a file for helm. Only there is a proxy's password not masked
    #[arg(long, value_name = "FILE")]
    write_values: Option<PathBuf>,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl Check {
    pub(super) async fn run(self) -> Result<Exit> {
        let (_, survey) = self.whereabouts.survey().await?;
        // Of a partial survey, neither "no departure" nor the values could be believed.
        let values = survey.unread.is_empty().then(|| Values::of(&survey));
        let repos = survey.resources.git_repos.iter().map(|it| Subject::GitRepo(Key::of(it)));
        let sources = repos.chain(survey.resources.helm_ops.iter().map(|it| Subject::HelmOp(Key::of(it))));
        let findings = Findings::new(sources.filter(|_| values.is_some()), departures::find(&survey));
        match self.output {
            Format::Text => output::print(&to_text(&survey, &findings, values.as_ref()))?,
            Format::Json => output::print_json(&to_json(&survey, &findings, values.as_ref()))?,
        }
        if let Some((path, values)) = self.write_values.zip(values) {
            write_privately(&path, &values.with_passwords()).map_err(|error| {
                Failure::new(
                    Reason::SpecInvalid,
                    format!("cannot write {}: {}; change --write-values", path.display(), error.kind()),
                )
            })?;
        }
        Ok(if findings.blocking() == 0 { Exit::Fine } else { Exit::Finding })
    }
}

fn to_text(survey: &Survey, findings: &Findings, values: Option<&Values>) -> String {
    let mut text = String::new();
    if values.is_some() {
        let rancher = if survey.is_under_rancher() { "under Rancher" } else { "without Rancher" };
        let state = if survey.is_fleet_running() { "runs" } else { "is stopped" };
        text += &(plain(&format!("Fleet {state} in {}, {rancher}.", survey.namespace)) + "\n");
        text += &plain(&match survey.local().filter(|local| local.agent.is_some()) {
            Some(local) => {
                format!("Its agent here is {}, with the scope {:?}.", local.agent_key(), local.scope().unwrap_or("?"))
            }
            None => "It has no agent on this cluster.".into(),
        });
        text += "\n\n";
    }
    text += &findings.to_text();
    if let Some(values) = values {
        let indented = |lines: Vec<&str>| lines.iter().map(|line| format!("  {}\n", plain(line))).collect::<String>();
        let yaml = crate::yaml::to_string(&values.masked());
        text += &format!("\n{}\n{}", styled(BOLD, "Values for Plimsoll's chart"), indented(yaml.lines().collect()));
        let left = values::left_behind(survey);
        if !left.is_empty() {
            text += &format!(
                "\n{}\n{}",
                styled(BOLD, "Not carried over"),
                indented(left.iter().map(String::as_str).collect())
            );
        }
    }
    let verdict = match findings.blocking() {
        0 => styled(GOOD, "Nothing blocks the move."),
        count => styled(BAD, format!("The move is blocked by {}.", counted(count, "finding"))),
    };
    format!("{text}\n{verdict}\n")
}

fn to_json(survey: &Survey, findings: &Findings, values: Option<&Values>) -> Value {
    let local = survey.local().filter(|local| local.agent.is_some());
    json!({
        "blocked": findings.blocking() > 0,
        "namespace": survey.namespace,
        "version": survey.version(),
        "rancher": survey.is_under_rancher(),
        "agent": local.map(|local| json!({"namespace": local.agent_namespace, "scope": local.scope()})),
        "subjects": findings.to_json(),
        "values": values.map(Values::masked),
        "notCarriedOver": values::left_behind(survey),
    })
}

/// A new file that only its owner can read takes the path's place. A device, such as a terminal, is refused.
fn write_privately(path: &Path, text: &str) -> std::io::Result<()> {
    if path.symlink_metadata().is_ok_and(|present| !present.is_file()) {
        return Err(std::io::ErrorKind::InvalidInput.into());
    }
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(&path).map(drop)?)
}
