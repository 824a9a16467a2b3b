//! `plimsoll wait`.

use std::time::Duration;

use clap::Args;

use super::lineage::Lineage;
use super::subject::{Kind, Subject};
use super::survey::Survey;
use super::{Reference, Whereabouts, brief, causes, parse_commit, why};
use crate::api::keys::annotation;
use crate::api::{ConditionType, GitRepo, Reason};
use crate::cli::output::{self, Format};
use crate::cli::{Exit, parse_duration};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;

/// Wait until something is ready or stalled, and explain it if it is stalled
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll wait gitrepo/shop --commit 3f9c2ab
  plimsoll wait helmop/redis --timeout 30m

Exit 0: Ready; 1: Stalled, drifted, rolled back, on no cluster, or a newer commit took this one's place;
75: the time ran out.")]
pub struct Wait {
    /// gitrepo/NAME, helmop/NAME, bundle/NAME or cluster/NAME
    #[arg(value_name = "KIND/NAME")]
    about: Reference,
    /// Take no verdict but the one on this commit of a GitRepo or Bundle, or on a later one that contains it
    #[arg(long, value_name = "SHA", value_parser = parse_commit)]
    commit: Option<String>,
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl Wait {
    pub async fn run(self) -> Result<Exit> {
        if self.commit.is_some() && matches!(self.about.kind, Kind::HelmOp | Kind::Cluster | Kind::Notifier) {
            output::print_note(&format!("error: a {} has no commit; leave out --commit", self.about.kind));
            return Ok(Exit::BadUsage);
        }
        let survey = self.whereabouts.survey(Some(&self.about)).await?;
        if self.commit.is_some() && self.about.kind == Kind::Bundle {
            check_commit_is_known(&survey, &survey.find(&self.about)?)?;
        }
        let (subject, exit) = match tokio::time::timeout(self.timeout, self.follow(&survey)).await {
            Ok(verdict) => verdict?,
            Err(_) => {
                output::print_note(&format!("gave up after {}", brief(self.timeout)));
                (survey.find(&self.about)?, Exit::Retryable)
            }
        };
        why::print(&subject, &causes::of(&survey, &subject), self.output, false)?;
        Ok(exit)
    }

    async fn follow(&self, survey: &Survey) -> Result<(Subject, Exit)> {
        let (mut last_line, mut has_arrived) = (String::new(), false);
        let mut lineage = Lineage::default();
        loop {
            let subject = survey.find(&self.about)?;
            let is_at_commit = self.commit.as_ref().is_none_or(|commit| subject.version.starts_with(commit));
            let verdict = verdict(survey, &subject, self.commit.is_some());
            let counts = match (&self.commit, &verdict) {
                (Some(commit), Some(_)) if !is_at_commit && !has_arrived => lineage.contains(survey, &subject, commit),
                _ => is_at_commit,
            };
            if let Some((exit, remark)) = verdict.filter(|_| counts || (subject.is_stalled() && cannot_fetch(&subject)))
            {
                remark.into_iter().for_each(|remark| output::print_note(&format!("{subject}: {remark}")));
                return Ok((subject, exit));
            } else if self.commit.as_ref().is_some_and(|commit| subject.rolled_back_from.starts_with(commit)) {
                output::print_note(&format!("{subject}: it is rolled back from this commit"));
                return Ok((subject, Exit::Finding));
            } else if has_arrived && !is_at_commit {
                let newer = subject.short_version();
                let message = format!("{subject} moved on to {newer} before this commit was ready; wait for that one");
                return Err(Failure::new(Reason::RevisionNotFound, message));
            }
            has_arrived = is_at_commit;
            let line = match is_at_commit {
                true => format!("{subject}: {} ready: {}", subject.progress, subject.report.ready_message()),
                false => format!("{subject}: the commit has not been fetched yet"),
            };
            if line != last_line {
                output::print_note(&line);
                last_line = line;
            }
            tokio::select! {
                () = survey.changed() => {}
                () = lineage.learns() => {}
            }
        }
    }
}

/// Under `--commit-labels=changed`, only its GitRepo knows of the commits that leave a Bundle alone.
fn check_commit_is_known(survey: &Survey, subject: &Subject) -> Result<()> {
    let has_own_label = survey.bundles.get(&subject.key).is_some_and(|it| it.annotation(annotation::PUSH).is_some());
    if has_own_label && !survey.lists::<GitRepo>() {
        let message = format!("only its GitRepo tells the commit of {subject}; ask for the right to list GitRepos");
        return Err(Failure::new(Reason::Forbidden, message));
    }
    Ok(())
}

/// `None` while waiting may help. What the explanation would not make plain comes with a remark.
fn verdict(survey: &Survey, subject: &Subject, names_a_commit: bool) -> Option<(Exit, Option<&'static str>)> {
    match subject.is_ready() {
        true if subject.is_aimless => Some((Exit::Finding, Some("its targets match no cluster"))),
        true => Some((Exit::Fine, None)),
        false if subject.is_current && subject.report.is_deployed() => {
            Some((if names_a_commit { Exit::Fine } else { Exit::Finding }, Some("it is rolled back")))
        }
        false if subject.is_stalled() => Some((Exit::Finding, None)),
        false if subject.is_current && subject.has_only_drifted && !survey.corrects_drift(subject) => {
            Some((Exit::Finding, Some("it is deployed, but has drifted, and nothing will undo that")))
        }
        false => None,
    }
}

/// Then no newer commit will arrive.
fn cannot_fetch(subject: &Subject) -> bool {
    let mut stages = subject.report.failures.iter().filter(|it| !it.tolerated).filter_map(|it| it.condition);
    subject.kind == Kind::GitRepo
        && stages.any(|stage| matches!(stage, ConditionType::Accepted | ConditionType::GitPolling))
}
