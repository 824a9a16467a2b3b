//! The stages of a rollout, and the arithmetic of its limits.

use crate::api::{self, IntOrString, PartitionStatus, Reason, RolloutStrategy};
use crate::error_handling::{Failure, Result};
use crate::target::{Candidate, Criteria};

const DEFAULT_THRESHOLD: i64 = 200;
const DEFAULT_SIZE: &str = "25%";

#[derive(Clone, Debug)]
pub struct Partition {
    /// Without its summary.
    pub status: PartitionStatus,
    /// Indexes into the targets.
    pub members: Vec<usize>,
    pub is_gate: bool,
}

impl Partition {
    fn new(name: String, members: Vec<usize>, max_unavailable: Option<&IntOrString>) -> Result<Self> {
        let max_unavailable = limit(members.len(), max_unavailable, "maxUnavailable")?;
        let status = PartitionStatus { name, count: members.len(), max_unavailable, ..PartitionStatus::default() };
        Ok(Self { status, members, is_gate: false })
    }

    pub(super) fn warning(&self) -> Option<String> {
        (self.is_gate && self.members.is_empty())
            .then(|| format!("partition {:?} is a gate, but matches no cluster, so it holds nothing", self.status.name))
    }
}

pub fn of(strategy: &RolloutStrategy, targets: &[&Candidate]) -> Result<Vec<Partition>> {
    if strategy.partitions.is_empty() {
        return automatic(strategy, targets.len());
    }
    let manual = |partition: &api::Partition| {
        let criteria = Criteria::new(&partition.criteria).map_err(|failure| failure.context("rolloutStrategy"))?;
        let members = (0..).zip(targets).filter(|(_, target)| criteria.matches(target));
        let max_unavailable = partition.max_unavailable.as_ref().or(strategy.max_unavailable.as_ref());
        let name = partition.criteria.name.clone();
        let plain = Partition::new(name, members.map(|(index, _)| index).collect(), max_unavailable)?;
        Ok(Partition { is_gate: partition.gate, ..plain })
    };
    strategy.partitions.iter().map(manual).collect()
}

fn automatic(strategy: &RolloutStrategy, count: usize) -> Result<Vec<Partition>> {
    let max_unavailable = strategy.max_unavailable.as_ref();
    let threshold = usize::try_from(strategy.auto_partition_threshold.unwrap_or(DEFAULT_THRESHOLD)).unwrap_or(0);
    let size = strategy.auto_partition_size.clone().unwrap_or_else(|| IntOrString::String(DEFAULT_SIZE.into()));
    if threshold == 0 || count < threshold || matches!(size, IntOrString::Int(..=0)) {
        return Ok(vec![Partition::new("All".into(), (0..count).collect(), max_unavailable)?]);
    }
    let size = limit(count, Some(&size), "autoPartitionSize")?;
    let chunk = |start: usize| {
        let end = count.min(start.saturating_add(size));
        Partition::new(format!("Partition {start} - {end}"), (start..end).collect(), max_unavailable)
    };
    (0..count).step_by(size.max(1)).map(chunk).collect()
}

/// So many out of `count`; all if unset. A percentage rounds down, but never to nothing.
pub fn limit(count: usize, setting: Option<&IntOrString>, field: &str) -> Result<usize> {
    let limit = match setting {
        None => count,
        Some(IntOrString::Int(number)) => usize::try_from(*number).unwrap_or(0).min(count),
        Some(IntOrString::String(text)) => {
            let number = text.parse().ok().filter(|number| *number > 0);
            let percent =
                text.strip_suffix('%').and_then(|number| number.parse::<f64>().ok()).filter(|n| n.is_finite());
            let share = percent.map(|percent| ((count as f64 * percent) as usize / 100).min(count).max(1));
            number.or(share).ok_or_else(|| {
                let message = format!("rolloutStrategy: {field} is {text:?}; use a number or a percentage such as 25%");
                Failure::new(Reason::SpecInvalid, message)
            })?
        }
    };
    Ok(if count == 0 { 1 } else { limit })
}
