//! `plimsoll rollback`.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use kube::Config;
use serde_json::json;

use super::preview::{self, in_time};
use super::subject::{Kind, Subject};
use super::survey::Survey;
use super::{Reference, Whereabouts, lineage, parse_commit, reference_to};
use crate::api::deletion::Annotation;
use crate::api::{self, EntryResult, GitRepo, GitRepoStatus, HistoryEntry, Reason};
use crate::bundle::overrides::Overrides;
use crate::cli::Exit;
use crate::cli::checkout::prunes::Prunes;
use crate::cli::checkout::stored;
use crate::cli::output::{self, BAD, DOUBTFUL, Format, plain, styled};
use crate::error_handling::{Failure, Result, presentable, short};
use crate::k8s::Meta;
use crate::status;

/// Deploy an earlier commit until the branch moves, and show what that prunes
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll rollback gitrepo/shop --dry-run
  plimsoll rollback gitrepo/shop --to 3f9c2ab
  plimsoll resume gitrepo/shop

It holds until the branch moves or `plimsoll resume`. Meanwhile Ready is False, with the reason RolledBack.")]
pub struct Rollback {
    #[arg(value_name = "gitrepo/NAME", value_parser = reference_to(&[Kind::GitRepo]))]
    about: Reference,
    /// The commit to deploy [default: the last Ready one before the head]
    #[arg(long, value_name = "COMMIT", value_parser = parse_commit)]
    to: Option<String>,
    /// Only show what it would prune
    #[arg(long)]
    dry_run: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

/// A rollback that has been checked, and not yet ordered.
#[derive(Clone)]
pub struct Plan {
    pub to: String,
    /// The subject of that commit.
    pub title: String,
    pub from: String,
    /// The head that the controller knew of when it was checked.
    head: String,
    pub prunes: Result<Prunes>,
}

impl Rollback {
    pub async fn run(self) -> Result<Exit> {
        let survey = self.whereabouts.survey(Some(&self.about)).await?;
        let (subject, config) = (survey.find(&self.about)?, self.whereabouts.connection.config().await?);
        let plan = Plan::new(&survey, &config, &subject, self.to.as_deref()).await?;
        match self.dry_run {
            true => plan.prunes.as_ref().map(drop).map_err(Failure::clone)?,
            false => plan.order(&survey, &subject).await?,
        }
        let (is_previewed, prunes) = (plan.prunes.is_ok(), plan.preview(&survey, &subject));
        let Plan { to, title, from, .. } = plan;
        if self.output == Format::Json {
            let mut report = json!(prunes);
            (report["from"], report["to"], report["dryRun"]) = (json!(from), json!(to), json!(self.dry_run));
            return output::print_json(&report).map(|()| Exit::Fine);
        }
        prunes.warnings.iter().for_each(|warning| output::print_warning(warning));
        let verb = if self.dry_run { "would roll back" } else { "rolls back" };
        let mut lines = vec![format!("{subject} {verb} from {} to {} {}", short(&from), short(&to), plain(&title))];
        lines.extend(listed(&styled(BAD, "prunes"), &prunes.prunes));
        lines.extend(listed(&styled(DOUBTFUL, "may prune"), &prunes.may_prune));
        lines.extend((is_previewed && lines.len() == 1).then(|| "  nothing is pruned".into()));
        let resume = format!("`plimsoll resume {subject} -n {}`", subject.key.namespace);
        lines.extend((!self.dry_run).then(|| match subject.is_paused {
            true => format!("It is paused, so nothing changes until {resume}. A second resume ends the rollback."),
            false => format!("It holds until the next commit, or {resume}."),
        }));
        output::print(&(lines.join("\n") + "\n")).map(|()| Exit::Fine)
    }
}

impl Plan {
    /// `to` may be cut short. Without it, the last Ready commit before the head.
    pub async fn new(survey: &Survey, config: &Config, subject: &Subject, to: Option<&str>) -> Result<Self> {
        check(survey, config, subject, &*Survey::object(&survey.git_repos, subject)?, to).await
    }

    /// What it prunes, with all that there is to warn of.
    pub fn preview(&self, survey: &Survey, subject: &Subject) -> Prunes {
        let mut prunes = self.prunes.clone().unwrap_or_else(|failure| Prunes::unknown(&failure));
        let paused = survey.bundles_of(subject).into_iter().filter(|bundle| Overrides::of(bundle).paused);
        prunes.warnings.extend(
            paused.map(|it| format!("bundle/{} is paused, and goes back only once it is resumed", it.name_str())),
        );
        if self.from != self.head {
            prunes.warnings.insert(format!("the branch has moved on to {}, which is held back too", short(&self.from)));
        }
        prunes
    }

    pub async fn order(&self, survey: &Survey, subject: &Subject) -> Result<()> {
        let now = Survey::object(&survey.git_repos, subject)?;
        let (head, Self { to, from, .. }) = (now.status.head(), self.clone());
        if ![&*from, &self.head].contains(&head) {
            let message = format!("{subject} has just moved on to {}; look at that, or run this again", short(head));
            return Err(Failure::new(Reason::Conflict, message));
        }
        let fetched = Some(head.to_owned()).filter(|head| *head != from);
        let order = api::Rollback { to, from, fetched, while_paused: now.spec.paused };
        survey.patch(subject, &json!({"metadata": {"annotations": {api::Rollback::KEY: order.text()}}})).await
    }
}

async fn check(survey: &Survey, config: &Config, subject: &Subject, repo: &GitRepo, to: Option<&str>) -> Result<Plan> {
    let (status, head) = (&repo.status, repo.status.head());
    let asked = target(status, to).map_err(|failure| failure.context(subject))?;
    let entry = status.chronicle.entry(&asked);
    let has_run = entry.is_some() || asked == status.chronicle.last_ready_commit;
    let invalid = |problem: String| Err(Failure::new(Reason::SpecInvalid, problem));
    if head.starts_with(&asked) {
        return invalid(format!("{} is the head of {subject}; `plimsoll resume` ends a rollback", short(head)));
    }
    let built = match in_time(stored::build(survey.client(), repo, &asked)).await {
        // The controller may still have a commit that it has deployed, and reach a server that we cannot.
        Err(failure) if has_run => {
            let title = entry.map(|entry| entry.subject.clone()).unwrap_or_default();
            return Ok(Plan { to: asked, title, from: head.into(), head: head.into(), prunes: Err(failure) });
        }
        built => built?,
    };
    if let Some(rejection) = built.rejection {
        return Err(crate::signature::of_a_rollback(rejection));
    }
    let (to, title) = (built.commit.clone(), presentable(&built.subject));
    // Or this would be a way around a promotion.
    if !has_run && !in_time(lineage::on_server(survey.client().clone(), repo, head.into(), &to)).await? {
        return invalid(format!(
            "{} is not among the commits shortly before {}; to deploy it, set spec.revision",
            short(&to),
            short(head)
        ));
    }
    // The order wakes a fetch, and would be spent at once by a push that the controller has yet to see.
    let from = built.head.clone().filter(|newest| *newest != to).unwrap_or_else(|| head.into());
    Ok(Plan {
        to,
        title,
        from,
        head: head.into(),
        prunes: preview::everywhere(survey, config, subject, repo, built).await,
    })
}

/// In full, if the history has it.
pub fn target(status: &GitRepoStatus, asked: Option<&str>) -> Result<String> {
    let (head, chronicle) = (status.head(), &status.chronicle);
    let invalid = |problem: &str| Failure::new(Reason::SpecInvalid, problem);
    if head.is_empty() {
        return Err(invalid("it has no commit yet, so there is nothing to roll back"));
    }
    if let Some(asked) = asked {
        let fitting: BTreeSet<&str> =
            chronicle.history.iter().map(|it| &*it.commit).filter(|it| it.starts_with(asked)).collect();
        return match Vec::from_iter(fitting)[..] {
            [] => Ok(asked.into()),
            [only] => Ok(only.into()),
            [..] => Err(invalid("more than one commit begins so; give more digits")),
        };
    }
    let is_good = |entry: &&HistoryEntry| {
        let is_withdrawn = chronicle
            .history
            .iter()
            .find(|it| it.commit == entry.commit && !it.rollback)
            .is_some_and(|it| it.withdrawn);
        entry.result == EntryResult::Ready
            && entry.ready_at.is_some()
            && entry.commit != head
            && (entry.rollback || !is_withdrawn)
    };
    let before_head =
        chronicle.history.iter().skip_while(|entry| entry.commit != head).find(is_good).map(|entry| &entry.commit);
    let is_older = |commit: &&String| {
        !commit.is_empty() && *commit != head && chronicle.entry(commit).is_none_or(|it| it.rollback)
    };
    let older = Some(&chronicle.last_ready_commit).filter(is_older);
    before_head
        .or(older)
        .cloned()
        .ok_or_else(|| invalid("no earlier commit is known to have been Ready; name one with --to"))
}

fn listed<'a>(verb: &'a str, objects: &'a BTreeMap<String, BTreeSet<String>>) -> impl Iterator<Item = String> + 'a {
    objects.iter().map(move |(object, clusters)| {
        let (cluster_count, clusters) = (clusters.len(), clusters.iter().map(String::as_str).collect());
        let place = status::Whereabouts { path: None, bundle: None, object: None, clusters, cluster_count };
        format!("  {verb} {} on {}", plain(object), plain(&place.to_string()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Newest first. A capital is Ready, a small letter Stalled, and `W` is withdrawn.
    #[rstest::rstest]
    #[case::past_the_failures("d c B A", "d", "", Some("B"))]
    #[case::from_a_healthy_head("C B A", "C", "C", Some("B"))]
    #[case::again_while_rolled_back("A c B A", "c", "A", Some("B"))]
    #[case::not_to_what_was_rolled_back("d A B A", "d", "A", Some("A"))]
    #[case::not_to_what_was_pushed_away("B W B A", "B", "B", Some("A"))]
    #[case::beyond_the_history("d c b", "d", "A", Some("A"))]
    #[case::the_first_commit("A", "A", "A", None)]
    fn the_default_is_the_last_ready_commit_before_the_head(
        #[case] history: &str,
        #[case] head: &str,
        #[case] last_ready: &str,
        #[case] expected: Option<&str>,
    ) {
        let entry = |commit: &str| match commit == commit.to_uppercase() {
            true => {
                json!({"commit": commit, "result": "Ready", "withdrawn": commit == "W", "readyAt": "2026-01-01T00:00:00Z"})
            }
            false => json!({"commit": commit, "result": "Stalled"}),
        };
        let history = Vec::from_iter(history.split(' ').map(entry));
        let status = json!({"commit": head, "lastReadyCommit": last_ready, "history": history});
        assert_eq!(target(&serde_json::from_value(status).unwrap(), None).ok().as_deref(), expected);
    }
}
