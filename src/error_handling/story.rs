//! Plays passes of a GitRepo through `judge`, for the tests of all that reads its history.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{
    BundleFacts, Circumstances, Failure, Knowledge, Outcome, Progress, SourceFacts, Transition, judge_in_full,
};
use crate::api::{Chronicle, ConditionType, FailureEntry, Place, Reason, Report};
use crate::fingerprint::stable_hash;

#[derive(Clone, Default)]
pub struct Story {
    pub chronicle: Chronicle,
    pub report: Report,
    pub transitions: Vec<Transition>,
    pub now: Timestamp,
    commit: String,
    parent: Option<String>,
    is_rolled_back: bool,
}

impl Story {
    /// Its words are passes: `+a` fetches the commit `a`, `<a` rolls back to it, `ok` finds all healthy, `..` finds the
    /// bundle `web` on its way, `!web,db` finds those failing on two clusters, `git` is refused by the server, `none`
    /// matches no cluster, and `?` knows nothing. A number lets as many seconds go by. `a'` has the files of `a`,
    /// `+b^a` has the parent `a`, and `~web` fails as `!web` does, but is held at an older commit.
    pub fn of(words: &str) -> Self {
        let mut story = Self { now: Timestamp::constant(1_800_000_000, 0), ..Self::default() };
        story.play(words);
        story
    }

    pub fn play(&mut self, words: &str) {
        for word in words.split_whitespace() {
            match word.parse() {
                Ok(seconds) => self.now += SignedDuration::from_secs(seconds),
                Err(_) => self.pass(word),
            }
        }
    }

    fn pass(&mut self, word: &str) {
        let (mut outcome, mut knowledge) = (Outcome::of(ConditionType::Ready, Ok(Progress::Done)), Knowledge::All);
        let mut bundles = BundleFacts { clusters: 2, ..BundleFacts::default() };
        let refusal = word.starts_with("git").then(|| Failure::new(Reason::GitAuthFailed, "refused"));
        outcome.record(ConditionType::GitPolling, refusal);
        match word.split_at(1) {
            (how @ ("+" | "<"), commit) => {
                let (commit, parent) =
                    commit.split_once('^').map_or((commit, None), |(commit, parent)| (commit, Some(parent)));
                self.parent = parent.map(Into::into);
                (self.commit, self.is_rolled_back, outcome.input_changed) = (commit.into(), how == "<", true);
                (outcome.progress, knowledge) = (Progress::Working("reading".into()), Knowledge::Nothing);
            }
            (how @ ("!" | "~"), failing) => {
                let held_back = ["x", "y"].map(|cluster| (failing.into(), cluster.into(), Reason::ManifestInvalid));
                bundles.held_back.extend(held_back.into_iter().filter(|_| how == "~"));
                bundles.troubled.extend(failing.split(',').map(String::from));
                outcome
                    .inherited
                    .extend(failing.split(',').flat_map(|bundle| ["x", "y"].map(|cluster| failure(bundle, cluster))));
                outcome.progress = Progress::Working("failing".into());
            }
            _ if word.ends_with("..") => {
                (bundles.troubled, bundles.is_under_way) = (["web".into()].into(), true);
                outcome.progress = Progress::Working("applying".into());
            }
            _ if word == "?" => (outcome, knowledge) = (Outcome::default(), Knowledge::Nothing),
            _ if word == "none" => {
                outcome.record(ConditionType::Accepted, [Failure::new(Reason::NoClustersMatched, "none").tolerated()])
            }
            _ => outcome.record(ConditionType::Accepted, []),
        }
        bundles.digest = stable_hash(&[self.commit.trim_end_matches('\'')]);
        outcome.source = Some(Box::new(SourceFacts {
            chronicle: self.chronicle.clone(),
            version: self.commit.clone(),
            subject: format!("Change {}", self.commit),
            rollback: self.is_rolled_back.then(|| "rolled back".into()),
            parent: self.parent.clone(),
            knowledge,
            bundles,
            ..SourceFacts::default()
        }));
        let (previous, retry_budget) = (&self.report, Duration::from_secs(120));
        let given =
            Circumstances { previous, generation: 0, failing_since: None, retry_budget, now: self.now, jitter: 0.0 };
        let judgement = judge_in_full(&outcome, &given);
        (self.report, self.chronicle) = (judgement.verdict.report, judgement.chronicle.unwrap());
        self.transitions.extend(judgement.transitions);
    }
}

fn failure(bundle: &str, cluster: &str) -> FailureEntry {
    let path = format!("{bundle}/it.yaml");
    let message = format!("{path}:3: invalid YAML; correct it");
    let place = Place { path: Some(path), bundle: Some(bundle.into()), cluster: Some(cluster.into()), object: None };
    FailureEntry { reason: Reason::ManifestInvalid, message, place, ..FailureEntry::default() }
}
