//! `plimsoll approve`.

use clap::Args;
use serde_json::json;

use super::causes::{self, Cause};
use super::subject::{Kind, Subject};
use super::survey::Survey;
use super::{Reference, Whereabouts, parse_commit, reference_to};
use crate::api::keys::annotation;
use crate::api::{GitRepo, Reason, WaitingCommit, approved_commits};
use crate::cli::Exit;
use crate::cli::output::{self, plain};
use crate::error_handling::{Failure, Result, short};

/// Let a promotion, or held deletions, go ahead
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll approve gitrepo/production --commit 3f9c2ab
  plimsoll why gitrepo/shop
  plimsoll approve gitrepo/shop --deletions

An approval is for one commit, and for nothing later. One that is still soaking follows when that is over.
--deletions lifts what is held now because a bundle is broken, a path or target matches nothing, or
spec.confirmDeletion lists the kind. A cluster that is paused, outside its window or behind a gate still loses nothing.")]
pub struct Approve {
    /// gitrepo/NAME; with --deletions also helmop/NAME or bundle/NAME
    #[arg(value_name = "KIND/NAME", value_parser = reference_to(&[Kind::GitRepo, Kind::HelmOp, Kind::Bundle]))]
    about: Reference,
    /// The commit to promote [default: the newest that has soaked, or else the newest that is soaking]
    #[arg(long, value_name = "SHA", value_parser = parse_commit, conflicts_with = "deletions")]
    commit: Option<String>,
    /// Approve the deletions that `plimsoll why` lists
    #[arg(long)]
    deletions: bool,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl Approve {
    pub async fn run(self) -> Result<Exit> {
        if !self.deletions && self.about.kind != Kind::GitRepo {
            return Ok(self.has_no_promotion());
        }
        let survey = self.whereabouts.survey(Some(&self.about)).await?;
        let subject = survey.find(&self.about)?;
        if self.deletions {
            return approve_deletions(&survey, &subject).await.map(|()| Exit::Fine);
        }
        let repo = Survey::object(&survey.git_repos, &subject)?;
        if !repo.spec.follow.as_ref().is_some_and(|follow| follow.approval) {
            return Ok(self.has_no_promotion());
        }
        let words = approve_commit(&survey, &subject, &repo, self.commit.as_deref()).await?;
        output::print(&format!("{words}\n")).map(|()| Exit::Fine)
    }

    fn has_no_promotion(&self) -> Exit {
        let Reference { kind, name } = &self.about;
        output::print_note(&format!(
            "error: {kind}/{name} has no spec.follow.approval; for held deletions, add --deletions"
        ));
        Exit::BadUsage
    }
}

/// Says what was done.
pub async fn approve_commit(survey: &Survey, subject: &Subject, repo: &GitRepo, asked: Option<&str>) -> Result<String> {
    let promotion = repo.status.promotion.clone().unwrap_or_default();
    let fits = |commit: &str| asked.is_none_or(|asked| commit.starts_with(asked));
    let fitting: Vec<&WaitingCommit> = promotion.waiting.iter().filter(|it| fits(&it.commit)).collect();
    let invalid = |problem: &str| Err(Failure::new(Reason::SpecInvalid, format!("{subject}: {problem}")));
    let chosen = match fitting.iter().find(|it| it.soaked).or(fitting.first()) {
        Some(_) if asked.is_some() && fitting.len() > 1 => {
            return invalid("more than one commit begins so; give more digits");
        }
        Some(chosen) => chosen,
        None if asked.is_some() && fits(&promotion.commit) => {
            return Ok(format!("{subject}: {} has been promoted already", plain(short(&promotion.commit))));
        }
        None => {
            let which = if asked.is_some() { "that commit is not" } else { "no commit is" };
            return invalid(&format!(
                "{which} waiting, so nothing was approved; see status.promotion, and `plimsoll history` of {}",
                promotion.from
            ));
        }
    };
    // An earlier approval may still be waiting for its soak to end.
    let approved = approved_commits(repo);
    let stays = |it: &&WaitingCommit| it.commit == chosen.commit || approved.contains(&&*it.commit);
    let commits = Vec::from_iter(promotion.waiting.iter().filter(stays).map(|it| &*it.commit)).join(",");
    survey.patch(subject, &json!({"metadata": {"annotations": {annotation::APPROVED_COMMITS: commits}}})).await?;
    let when = if chosen.soaked { String::new() } else { format!("; it soaks until {}", chosen.until) };
    Ok(format!("{subject}: approved {}{when}", plain(&chosen.commit)))
}

pub fn held_deletions(survey: &Survey, subject: &Subject) -> Vec<Cause> {
    causes::of(survey, subject).into_iter().filter(Cause::is_held_deletion).collect()
}

async fn approve_deletions(survey: &Survey, subject: &Subject) -> Result<()> {
    let held = held_deletions(survey, subject);
    // Approving what has not been seen could delete an object that is only moving.
    if held.is_empty() && subject.report.failure_count <= subject.report.failures.len() {
        return output::print(&format!("{subject} holds no deletion, so nothing was approved\n"));
    }
    survey.approve_deletions(subject).await?;
    let version = Some(subject.short_version()).filter(|it| !it.is_empty()).map(|it| format!(" at {}", plain(&it)));
    let listed: String = held.iter().map(|cause| format!("  {}\n", plain(&cause.message))).collect();
    output::print(&format!("{subject}: deletions approved{}\n{listed}", version.unwrap_or_default()))
}
