//! What the commands say of an object, whatever its kind.

use std::time::Duration;

use crate::api::deletion::approval_of;
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleSummary, Cluster, ConditionType, GitRepo, HelmOp, Notifier, Reason, Report};
use crate::controllers::polling_interval;
use crate::deploy::model::marks::SET_HASH_LABEL;
use crate::k8s::{Key, Meta};
use crate::status::{has_no_target, ready_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    GitRepo,
    HelmOp,
    Bundle,
    Cluster,
    Notifier,
}

/// An object of any of these kinds.
#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: Kind,
    pub key: Key,
    pub uid: String,
    pub report: Report,
    /// The status is about the present spec.
    pub is_current: bool,
    /// A commit, or a chart's version.
    pub version: String,
    /// `ready/desired`.
    pub progress: String,
    /// The same two numbers.
    pub counts: (usize, usize),
    /// By its own spec.
    pub is_paused: bool,
    pub poll_every: Option<Duration>,
    /// Its targets match no cluster.
    pub is_aimless: bool,
    /// A Bundle that stays at an older commit than its source.
    pub is_kept_back: bool,
    /// All of its version is deployed and healthy, but for drift.
    pub has_only_drifted: bool,
    /// A bundle deploys this very object.
    pub has_a_bundle: bool,
    /// The commit that a rollback keeps from the clusters.
    pub rolled_back_from: String,
    /// What a promotion waits for.
    pub promotion: String,
    /// What an approval of it as it now is says.
    pub approval: String,
}

impl Subject {
    fn new(kind: Kind, object: &impl Meta, report: &Report, version: &str, summary: &BundleSummary) -> Self {
        Self {
            kind,
            key: Key::of(object),
            is_current: report.observed_generation == object.generation(),
            report: report.clone(),
            version: version.into(),
            progress: if report.observed_generation > 0 {
                ready_of(summary.ready, summary.desired_ready)
            } else {
                String::new()
            },
            uid: object.meta().uid.clone().unwrap_or_default(),
            counts: (summary.ready, summary.desired_ready),
            is_paused: false,
            is_kept_back: false,
            poll_every: None,
            has_a_bundle: object.label(SET_HASH_LABEL).is_some(),
            rolled_back_from: String::new(),
            promotion: String::new(),
            is_aimless: report.failures.iter().any(|failure| failure.reason == Reason::NoClustersMatched),
            has_only_drifted: summary.modified > 0 && summary.modified + summary.ready == summary.desired_ready,
            approval: approval_of(version, object),
        }
    }

    pub fn of_git_repo(repo: &GitRepo) -> Self {
        let (source, commit) = (&repo.status.source, &repo.status.commit);
        let subject = Self::new(Kind::GitRepo, repo, &source.report, commit, &source.summary);
        let has_only_drifted = subject.has_only_drifted && repo.status.git_job_status == "Current";
        let promotion = repo.status.promotion.as_ref().map(|it| it.message.clone()).unwrap_or_default();
        Self {
            poll_every: polling_interval(&repo.spec),
            has_only_drifted,
            is_paused: repo.spec.paused,
            promotion,
            rolled_back_from: repo.status.rolled_back_from.clone(),
            ..subject
        }
    }

    pub fn of_helm_op(helm_op: &HelmOp) -> Self {
        let (source, version) = (&helm_op.status.source, &helm_op.status.version);
        Self {
            is_paused: helm_op.spec.bundle.paused,
            ..Self::new(Kind::HelmOp, helm_op, &source.report, version, &source.summary)
        }
    }

    pub fn of_bundle(bundle: &Bundle, commit: &str) -> Self {
        let status = &bundle.status;
        Self {
            approval: approval_of(bundle.label(label::COMMIT).unwrap_or_default(), bundle),
            is_aimless: has_no_target(bundle),
            is_paused: bundle.spec.paused,
            is_kept_back: is_kept_back(bundle),
            ..Self::new(Kind::Bundle, bundle, &status.report, commit, &status.summary)
        }
    }

    pub fn of_cluster(cluster: &Cluster) -> Self {
        Self {
            is_paused: cluster.spec.paused,
            ..Self::new(Kind::Cluster, cluster, &cluster.status.report, "", &cluster.status.summary)
        }
    }

    pub fn of_notifier(notifier: &Notifier) -> Self {
        let subject = Self::new(Kind::Notifier, notifier, &notifier.status.report, "", &BundleSummary::default());
        Self { progress: String::new(), ..subject }
    }

    pub fn is_ready(&self) -> bool {
        self.is_current && self.report.is_ready()
    }

    pub fn is_stalled(&self) -> bool {
        self.is_current && self.report.is(ConditionType::Stalled)
    }

    pub fn state(&self) -> &'static str {
        match self.report.wait_reason() {
            _ if self.is_ready() && self.report.is(ConditionType::Degraded) => "Degraded",
            _ if self.is_ready() => "Ready",
            _ if self.is_stalled() => "Stalled",
            Some(wait) if self.is_current => wait.into(),
            Some(_) | None => "Progressing",
        }
    }

    /// A commit is cut short.
    pub fn short_version(&self) -> String {
        if self.kind == Kind::HelmOp { self.version.clone() } else { format!("{:.7}", self.version) }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.kind, self.key.name)
    }
}

pub fn is_kept_back(bundle: &Bundle) -> bool {
    bundle.label(label::KEPT_AT).is_some() && bundle.annotation(annotation::REMOVED).is_none()
}
