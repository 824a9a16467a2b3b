//! `plimsoll approve`.

use clap::Args;

use super::survey::Kind;
use super::{Reference, Whereabouts, causes};
use crate::api::Reason;
use crate::cli::Exit;
use crate::cli::output::{self, plain};
use crate::error_handling::Result;

/// Let held deletions go ahead
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll why gitrepo/shop
  plimsoll approve gitrepo/shop --deletions

It lifts what is held now because a bundle is broken, a path or target matches nothing, or spec.confirmDeletion lists
the kind. It approves nothing later, and a cluster that is paused, outside its window or behind a gate still loses nothing.")]
pub struct Approve {
    /// gitrepo/NAME, helmop/NAME or bundle/NAME
    #[arg(value_name = "KIND/NAME", value_parser = approvable)]
    about: Reference,
    /// Approve the deletions that `plimsoll why` lists
    #[arg(long, required = true)]
    deletions: bool,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

fn approvable(text: &str) -> Result<Reference, &'static str> {
    let reference: Reference = text.parse()?;
    if reference.kind == Kind::Cluster { Err("the kind is gitrepo, helmop or bundle") } else { Ok(reference) }
}

impl Approve {
    pub async fn run(self) -> Result<Exit> {
        let survey = self.whereabouts.survey(Some(&self.about)).await?;
        let subject = survey.find(&self.about)?;
        let holds = [Reason::DeletionHeld, Reason::EmptyRender].map(|reason| reason.to_string());
        let mut held = causes::of(&survey, &subject);
        held.retain(|cause| holds.contains(&cause.reason));
        // Approving what has not been seen could delete an object that is only moving.
        if held.is_empty() && subject.report.failure_count <= subject.report.failures.len() {
            output::print(&format!("{subject} holds no deletion, so nothing was approved\n"))?;
            return Ok(Exit::Fine);
        }
        survey.approve_deletions(&subject).await?;
        let version = Some(subject.short_version()).filter(|it| !it.is_empty()).map(|it| format!(" at {}", plain(&it)));
        let listed: String = held.iter().map(|cause| format!("  {}\n", plain(&cause.message))).collect();
        output::print(&format!("{subject}: deletions approved{}\n{listed}", version.unwrap_or_default()))?;
        Ok(Exit::Fine)
    }
}
