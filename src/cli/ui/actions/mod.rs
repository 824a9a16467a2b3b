//! The verbs. Each is first a proposal, which says what it would do, and is carried out only as it was shown.

mod confirmations;
mod losses;
mod upcoming;

use std::sync::Arc;

pub use self::confirmations::Confirmations;
pub use self::losses::Losses;
use self::upcoming::Head;
use super::feed::Snapshot;
use super::model::{awaits_approval, title_at_leader};
use crate::api::deletion::Annotation;
use crate::api::{BundleDeployment, GitRepo, Reason, Rollback};
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::inspect::survey::Survey;
use crate::cli::inspect::{approve, orders, parse_commit, rollback};
use crate::error_handling::{Failure, Result, short};
use crate::fingerprint::fingerprint;
use crate::k8s::{Key, Meta};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Verb {
    Sync,
    Pause,
    Resume,
    Approve,
    ApproveDeletions,
    Rollback,
}

impl Verb {
    pub fn label(self) -> &'static str {
        match self {
            Self::Sync => "Sync",
            Self::Pause => "Pause",
            Self::Resume => "Resume",
            Self::Approve => "Approve",
            Self::ApproveDeletions => "Approve deletions",
            Self::Rollback => "Roll back",
        }
    }
}

#[derive(Clone)]
pub struct Proposal {
    pub verb: Verb,
    pub subject: Subject,
    /// What it does, in a few sentences.
    pub effect: String,
    pub losses: Losses,
    deed: Deed,
    /// A hash of the facts that all this rests on.
    basis: u64,
}

#[derive(Clone)]
enum Deed {
    Order(orders::Verb),
    Promotion(String),
    Deletions,
    Rollback(Box<rollback::Plan>),
}

fn invalid(problem: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::SpecInvalid, problem)
}

fn find(survey: &Survey, kind: Kind, key: &Key) -> Result<Subject> {
    let subject = survey.get(kind, key).filter(|_| kind != Kind::Notifier);
    subject.ok_or_else(|| invalid(format!("there is no {kind} {key}")))
}

fn git_repo(survey: &Survey, subject: &Subject) -> Result<Arc<GitRepo>> {
    match subject.kind {
        Kind::GitRepo => Survey::object(&survey.git_repos, subject),
        _ => Err(invalid("only a GitRepo has commits to choose from")),
    }
}

impl Proposal {
    pub async fn new(snapshot: &Snapshot, verb: Verb, (kind, key): (Kind, &Key), commit: Option<&str>) -> Result<Self> {
        let (survey, commit) = (&*snapshot.survey, commit.map(parse_commit).transpose().map_err(invalid)?);
        let subject = find(survey, kind, key)?;
        // Taken before a preview that may be slow, so that a change during it counts.
        let (basis, head) = basis(verb, survey, &subject).await;
        let (deed, effect, losses) = match verb {
            Verb::Sync => {
                let effect = "Everything is applied again, which undoes drift, and hooks and finished Jobs run anew. \
                              A pause, a window and a rollout still hold.";
                let mut losses = losses::of_sync(survey, &subject);
                losses.merge(upcoming::after_sync(snapshot, &subject, head.as_ref()).await);
                (Deed::Order(orders::sync), effect.into(), losses)
            }
            Verb::Pause => {
                let effect = "Changes and deletions are kept from it until it is resumed. What runs stays as it is.";
                (Deed::Order(orders::pause), effect.into(), Losses::default())
            }
            Verb::Resume => {
                let (_, words) = orders::resume(survey, &subject)?;
                let effect = format!("Afterwards it {words}. Whatever has been held back is deployed.");
                (Deed::Order(orders::resume), effect, upcoming::after_resume(snapshot, &subject, head.as_ref()).await)
            }
            Verb::Approve => promotion(snapshot, &subject, commit.as_deref()).await?,
            Verb::ApproveDeletions => deletions(survey, &subject)?,
            Verb::Rollback => {
                git_repo(survey, &subject)?;
                let plan = rollback::Plan::new(survey, &snapshot.config, &subject, commit.as_deref()).await?;
                let until = match subject.is_paused {
                    true => "It is paused, so nothing changes until it is resumed.",
                    false => "That holds until the next commit, or until it is resumed.",
                };
                let effect =
                    format!("It goes from {} back to {}. {until}", short(&plan.from), titled(&plan.to, &plan.title));
                let losses = plan.preview(survey, &subject).into();
                (Deed::Rollback(Box::new(plan)), effect, losses)
            }
        };
        Ok(Self { verb, subject, effect, losses, deed, basis })
    }

    /// Says what was done.
    async fn carry_out(&self, survey: &Survey) -> Result<String> {
        let subject = find(survey, self.subject.kind, &self.subject.key)?;
        if basis(self.verb, survey, &subject).await.0 != self.basis {
            return Err(Failure::new(
                Reason::Conflict,
                format!("{subject} has changed since you were asked; look again"),
            ));
        }
        match &self.deed {
            Deed::Order(verb) => orders::carry_out(survey, &subject, *verb).await,
            Deed::Promotion(commit) => {
                approve::approve_commit(survey, &subject, &*git_repo(survey, &subject)?, Some(commit)).await
            }
            Deed::Deletions => {
                survey.approve_deletions(&subject).await.map(|()| format!("{subject}: deletions approved"))
            }
            Deed::Rollback(plan) => {
                plan.order(survey, &subject).await.map(|()| format!("{subject} rolls back to {}", short(&plan.to)))
            }
        }
    }
}

fn titled(commit: &str, title: &str) -> String {
    if title.is_empty() { short(commit).into() } else { format!("{} “{title}”", short(commit)) }
}

async fn promotion(snapshot: &Snapshot, subject: &Subject, asked: Option<&str>) -> Result<(Deed, String, Losses)> {
    let repo = git_repo(&snapshot.survey, subject)?;
    let mut waiting = repo.status.promotion.iter().flat_map(|it| &it.waiting);
    let chosen = waiting.find(|it| Some(&*it.commit) == asked && awaits_approval(&repo, it));
    let chosen = chosen.ok_or_else(|| invalid(format!("that commit does not wait for an approval on {subject}")))?;
    let name = titled(&chosen.commit, &title_at_leader(&snapshot.survey, &repo, &chosen.commit));
    let when = if chosen.soaked { String::new() } else { format!(" once it has soaked, at {}", chosen.until) };
    let effect = format!("{name} is promoted{when}. The approval is for that commit, and for no later one.");
    let losses = upcoming::of_commit(snapshot, subject, &repo, &chosen.commit).await;
    Ok((Deed::Promotion(chosen.commit.clone()), effect, losses))
}

fn deletions(survey: &Survey, subject: &Subject) -> Result<(Deed, String, Losses)> {
    let losses = losses::held(survey, subject);
    if subject.kind == Kind::Cluster || losses.reasons.is_empty() {
        return Err(invalid(format!("{subject} holds no deletion that can be approved")));
    }
    let effect = "What is held now is deleted, and nothing that a later commit drops. If an object was moving to a \
                  bundle that is broken, mend that bundle instead. A cluster that is paused, outside its window or \
                  behind a gate loses nothing until that ends.";
    Ok((Deed::Deletions, effect.into(), losses))
}

/// A pause needs none, so that nothing can keep a person from stopping a stream of pushes.
async fn basis(verb: Verb, survey: &Survey, subject: &Subject) -> (u64, Option<Head>) {
    let head = if matches!(verb, Verb::Sync | Verb::Resume) { Head::of(survey, subject).await } else { None };
    let order = || survey.git_repo(subject).and_then(|it| Some(it.annotation(Rollback::KEY)?.to_owned()));
    let staged = |it: &Arc<BundleDeployment>| (Key::of(&**it), it.spec.staged_deployment_id.clone());
    let facts = match verb {
        Verb::Pause => 0,
        Verb::Sync => fingerprint(losses::of_sync(survey, subject)),
        Verb::ApproveDeletions => fingerprint((&subject.approval, losses::held(survey, subject))),
        Verb::Approve | Verb::Rollback => fingerprint(&subject.approval),
        Verb::Resume => {
            let waiting = Vec::from_iter(upcoming::held_back(survey, subject).iter().map(staged));
            fingerprint((&subject.approval, order(), waiting))
        }
    };
    (fingerprint((&subject.uid, facts, &head)), head)
}
