//! The whole fleet, arranged for the screens. It is worked out after a change, so a request only has to pick from it.

pub mod deployment;
mod findings;
mod rollout;
mod tone;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

pub use self::findings::{Finding, Findings, Gravity, Occurrence};
pub use self::rollout::{Cell, Partition, Rollout};
pub use self::tone::{Mark, Tone};
use crate::api::{Chronicle, Cluster, GitRepo, HistoryEntry, Time, WaitingCommit, approved_commits};
use crate::cli::inspect::causes;
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::inspect::survey::Survey;
use crate::controllers::leader_of;
use crate::error_handling::presentable;
use crate::k8s::{Key, Meta};
use crate::status::{Agent, Reach, has_stock_agent, reach};
use crate::target;

pub struct Overview {
    /// Worst first, as are the two lists after it.
    pub findings: Vec<Finding>,
    pub sources: Vec<SourceRow>,
    pub clusters: Vec<ClusterRow>,
    /// Each source's own findings.
    pub by_source: HashMap<(Kind, Key), Vec<Finding>>,
    /// By Bundle.
    pub rollouts: HashMap<Key, Rollout>,
}

pub struct SourceRow {
    pub subject: Subject,
    pub mark: Mark,
    /// The history's entry for its version.
    pub entry: Option<HistoryEntry>,
    /// Its repository, or its chart.
    pub origin: String,
}

pub struct ClusterRow {
    pub subject: Subject,
    pub mark: Mark,
    pub mode: &'static str,
    /// `None` without an agent.
    pub agent: Option<Agent>,
    pub last_seen: Option<Time>,
    pub agent_version: String,
    /// Each as `key=value`.
    pub labels: Vec<String>,
}

impl Overview {
    pub fn of(survey: &Survey) -> Self {
        let (clusters, groups) = (survey.clusters.list(), survey.groups.list());
        let candidates = target::candidates(clusters.iter().map(|it| &**it), groups.iter().map(|it| &**it));
        let rollouts: HashMap<_, _> =
            survey.bundles.list().iter().map(|it| (Key::of(&**it), Rollout::of(survey, it, &candidates))).collect();

        let mut sources = Vec::from_iter(survey.roots().into_iter().map(|it| SourceRow::of(survey, it)));
        let is_in_scope = |it: &&Arc<Cluster>| survey.namespace().is_none_or(|own| own == it.namespace_str());
        let mut clusters = Vec::from_iter(clusters.iter().filter(is_in_scope).map(|it| ClusterRow::of(it)));
        sources.sort_by_key(|row| (row.mark.tone, row.subject.key.name.clone()));
        clusters.sort_by_key(|row| (row.mark.tone, row.subject.key.name.clone()));

        let (mut findings, mut by_source) = (Findings::default(), HashMap::new());
        for source in sources.iter().map(|row| &row.subject).chain(&survey.all(Kind::Notifier)) {
            let own = Findings::of_source(survey, source);
            findings.merge(own.clone());
            by_source.insert((source.kind, source.key.clone()), own.worst_first());
        }
        for cluster in clusters.iter().map(|row| &row.subject) {
            findings.add(cluster, causes::of_cluster_itself(survey, cluster));
        }
        Self { findings: findings.worst_first(), sources, clusters, by_source, rollouts }
    }

    /// How many findings there are of each gravity.
    pub fn counts(&self) -> BTreeMap<Gravity, usize> {
        let mut counts = BTreeMap::new();
        self.findings.iter().for_each(|finding| *counts.entry(finding.gravity).or_default() += 1);
        counts
    }
}

impl SourceRow {
    pub fn of(survey: &Survey, subject: Subject) -> Self {
        let origin = match subject.kind {
            Kind::GitRepo => survey.git_repos.get(&subject.key).map(|repo| repo.spec.repo.clone()),
            Kind::HelmOp => survey.helm_ops.get(&subject.key).and_then(|op| {
                op.spec.bundle.options.helm.as_ref().map(|helm| format!("{} {}", helm.repo, helm.chart))
            }),
            Kind::Bundle | Kind::Cluster | Kind::Notifier => None,
        };
        Self {
            mark: Mark::of_subject(&subject),
            entry: chronicle_of(survey, &subject).entry(&subject.version).cloned(),
            origin: presentable(&origin.unwrap_or_default()),
            subject,
        }
    }
}

impl ClusterRow {
    pub fn of(cluster: &Cluster) -> Self {
        let (subject, agent) = (Subject::of_cluster(cluster), &cluster.status.agent);
        let (mode, presence) = match reach(cluster, Timestamp::now()) {
            Reach::Local => ("Local", None),
            Reach::Direct => ("Direct", None),
            Reach::Agent(it) if has_stock_agent(cluster) => ("Fleet's agent", Some(it)),
            Reach::Agent(it) => ("Agent", Some(it)),
        };
        Self {
            mark: Mark::of_subject(&subject),
            subject,
            mode,
            agent: presence,
            last_seen: presence.and(agent.last_seen),
            agent_version: presence.map(|_| agent.version.clone()).unwrap_or_default(),
            labels: cluster.labels().iter().map(|(key, value)| format!("{key}={value}")).collect(),
        }
    }
}

/// Empty but for a GitRepo or HelmOp.
pub fn chronicle_of(survey: &Survey, subject: &Subject) -> Chronicle {
    let chronicle = match subject.kind {
        Kind::GitRepo => survey.git_repos.get(&subject.key).map(|it| it.status.chronicle.clone()),
        Kind::HelmOp => survey.helm_ops.get(&subject.key).map(|it| it.status.chronicle.clone()),
        Kind::Bundle | Kind::Cluster | Kind::Notifier => None,
    };
    chronicle.unwrap_or_default()
}

pub fn awaits_approval(repo: &GitRepo, waiting: &WaitingCommit) -> bool {
    repo.spec.follow.as_ref().is_some_and(|follow| follow.approval)
        && !approved_commits(repo).contains(&&*waiting.commit)
}

/// The first line of a commit that waits to be promoted, as far as the leader's history has it.
pub fn title_at_leader(survey: &Survey, repo: &GitRepo, commit: &str) -> String {
    let leader = leader_of(repo).and_then(|key| survey.git_repos.get(&key));
    leader.and_then(|leader| Some(leader.status.chronicle.entry(commit)?.subject.clone())).unwrap_or_default()
}
