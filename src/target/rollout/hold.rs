//! Why a rollout is standing still, in words for the Bundle's Ready condition.

use std::fmt;

const NAMED_CLUSTERS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The partition has `gate: true`, and not all of its clusters are ready on the new version.
    Gate,
    /// More partitions are over their limit than `maxUnavailablePartitions` allows.
    UnavailablePartition,
    /// The partition's `maxUnavailable`, of this many clusters, is used up.
    PartitionLimit(usize),
    /// So is the strategy's.
    BundleLimit(usize),
    /// `maxNew` is 0.
    NoNewDeployments,
    /// No partition matches the clusters.
    NoPartition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub cause: Cause,
    pub partition: String,
    /// The clusters that it waits for, as `namespace/name`.
    pub clusters: Vec<String>,
}

impl Hold {
    /// No cluster's progress can end it.
    pub(crate) fn is_for_good(&self) -> bool {
        use Cause::*;
        matches!(self.cause, PartitionLimit(0) | BundleLimit(0) | NoNewDeployments | NoPartition)
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut clusters = self.clusters.iter().take(NAMED_CLUSTERS).cloned().collect::<Vec<_>>().join(", ");
        if self.clusters.len() > NAMED_CLUSTERS {
            clusters = format!("{clusters} and {} more", self.clusters.len() - NAMED_CLUSTERS);
        }
        let held = format!("rollout held at partition {:?}", self.partition);
        match self.cause {
            Cause::Gate => write!(out, "{held}, a gate: waiting for {clusters} to be ready on the new version"),
            Cause::UnavailablePartition => write!(out, "{held}: waiting for {clusters} to be ready on the new version"),
            Cause::PartitionLimit(0) | Cause::BundleLimit(0) => write!(out, "{held}: maxUnavailable is 0; raise it"),
            Cause::PartitionLimit(limit) | Cause::BundleLimit(limit) => {
                write!(out, "{held} by maxUnavailable {limit}: waiting for {clusters} to be ready")
            }
            Cause::NoNewDeployments => write!(out, "{held}: maxNew is 0; raise it"),
            Cause::NoPartition => write!(out, "rollout does not reach {clusters}; add a partition that matches"),
        }
    }
}
