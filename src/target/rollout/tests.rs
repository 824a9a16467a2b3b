use proptest::prelude::*;
use rstest::rstest;

use super::*;
use crate::api::{Bundle, Cluster, Reason};
use crate::target::tests::{bundle, cluster, read};
use crate::target::{candidates, deployment, resolve};

/// Clusters `c00`, `c01`… in rings of two, with a deployer that does as it is told.
struct Fleet {
    bundle: Bundle,
    clusters: Vec<Cluster>,
    deployments: Vec<Option<BundleDeployment>>,
}

impl Fleet {
    fn new(size: usize, strategy: &str) -> Self {
        Self {
            bundle: bundle(&format!("{{targets: [{{clusterSelector: {{}}}}], rolloutStrategy: {{{strategy}}}}}")),
            clusters: (0..size).map(|at| cluster(&format!("c{at:02}"), &format!("ring: r{}", at / 2))).collect(),
            deployments: vec![None; size],
        }
    }

    /// With every cluster ready on the content `old`.
    fn running(size: usize, strategy: &str) -> Self {
        let mut first = Self::new(size, "maxNew: 100");
        first.pass("old").unwrap();
        (0..size).for_each(|index| first.report(index, true));
        Self { deployments: first.deployments, ..Self::new(size, strategy) }
    }

    fn pass(&mut self, content_id: &str) -> Result<Plan> {
        let candidates = candidates(&self.clusters, []);
        let targets = resolve(&self.bundle, content_id, &candidates)?;
        let current: Vec<_> = self.deployments.iter().map(Option::as_ref).collect();
        let plan = plan(&self.bundle.spec, &targets, &current)?;
        for ((stored, target), action) in self.deployments.iter_mut().zip(&targets).zip(&plan.actions) {
            let status = stored.as_ref().map(|stored| stored.status.clone()).unwrap_or_default();
            *stored = deployment(&self.bundle, target, stored.as_ref(), *action)
                .map(|new| BundleDeployment { status, ..new });
        }
        Ok(plan)
    }

    fn report(&mut self, index: usize, ready: bool) {
        if let Some(BundleDeployment { spec, status, .. }) = &mut self.deployments[index] {
            (status.applied_deployment_id, status.ready) = (spec.deployment_id.clone(), ready);
        }
    }

    fn those(&self, test: impl Fn(&BundleDeployment) -> bool) -> Vec<usize> {
        (0..self.clusters.len()).filter(|index| self.deployments[*index].as_ref().is_some_and(&test)).collect()
    }

    fn on(&self, content_id: &str) -> Vec<usize> {
        self.those(|deployment| deployment.spec.deployment_id.starts_with(content_id))
    }

    fn down(&self) -> Vec<usize> {
        self.those(|BundleDeployment { spec, status, .. }| {
            !status.ready || status.applied_deployment_id != spec.deployment_id
        })
    }
}

const CANARY: &str = "partitions: [{name: canary, clusterName: c00, gate: true}, {name: rest, clusterSelector: {}}]";

#[rstest]
#[case::all_at_once("", 10)]
#[case::count("maxUnavailable: 3", 3)]
#[case::count_as_text("maxUnavailable: '3'", 3)]
#[case::percentage_rounds_down("maxUnavailable: 29%", 2)]
#[case::tiny_percentage_still_advances("maxUnavailable: 0%", 1)]
#[case::frozen("maxUnavailable: 0", 0)]
#[case::automatic_partitions("autoPartitionThreshold: 10, autoPartitionSize: 4, maxUnavailable: 50%", 2)]
#[case::one_partition_may_lag(
    "autoPartitionThreshold: 10, autoPartitionSize: 4, maxUnavailable: 50%, maxUnavailablePartitions: 1",
    4
)]
#[case::a_lone_canary_holds_nothing("partitions: [{clusterName: c00, maxUnavailable: 1}, {clusterSelector: {}}]", 10)]
#[case::a_gate_does(CANARY, 1)]
fn the_strategy_limits_the_first_pass(#[case] strategy: &str, #[case] updated: usize) {
    let mut fleet = Fleet::running(10, strategy);
    let plan = fleet.pass("new").unwrap();
    assert_eq!(fleet.on("new").len(), updated);
    assert_eq!(plan.hold.is_some(), updated < 10);
}

#[test]
fn automatic_partitions_are_named_by_their_range() {
    let plan = Fleet::running(5, "autoPartitionThreshold: 5, autoPartitionSize: 40%").pass("old").unwrap();
    let names: Vec<_> = plan.partitions.iter().map(|partition| partition.status.name.as_str()).collect();
    assert_eq!(names, ["Partition 0 - 2", "Partition 2 - 4", "Partition 4 - 5"]);
}

#[test]
fn a_bad_version_stops_at_the_gate_and_its_fix_rolls_through() {
    let mut fleet = Fleet::running(3, CANARY);
    fleet.pass("bad").unwrap();
    fleet.report(0, false);
    let hold = fleet.pass("bad").unwrap().hold.unwrap();
    assert_eq!(hold, Hold { cause: Cause::Gate, partition: "canary".into(), clusters: vec!["fleet/c00".into()] });
    assert_eq!(fleet.on("old"), [1, 2]);

    fleet.pass("fix").unwrap();
    assert_eq!(fleet.on("fix"), [0]);
    fleet.report(0, true);
    assert_eq!(fleet.pass("fix").unwrap().hold, None);
    assert_eq!(fleet.on("fix"), [0, 1, 2]);
}

#[rstest]
#[case::failed_assertion("Stalled", 1)]
#[case::tolerated_one("Degraded", 3)]
fn only_a_failure_that_is_not_tolerated_holds_a_gate(#[case] condition: &str, #[case] updated: usize) {
    let mut fleet = Fleet::running(3, CANARY);
    fleet.pass("new").unwrap();
    fleet.report(0, true);
    fleet.deployments[0].as_mut().unwrap().status.report =
        read(&format!("conditions: [{{type: {condition}, status: 'True'}}]"));
    fleet.pass("new").unwrap();
    assert_eq!(fleet.on("new").len(), updated);
}

#[rstest]
#[case(
    "maxUnavailable: 6",
    "rollout held at partition \"All\" by maxUnavailable 6: waiting for fleet/c00, fleet/c01, fleet/c02, fleet/c03, fleet/c04 and 1 more to be ready"
)]
#[case("maxUnavailable: 0", "rollout held at partition \"All\": maxUnavailable is 0; raise it")]
#[case(
    "partitions: [{clusterSelector: {matchExpressions: [{key: ring, operator: NotIn, values: [r3]}]}}]",
    "rollout does not reach fleet/c06, fleet/c07; add a partition that matches"
)]
fn a_hold_says_what_it_waits_for(#[case] strategy: &str, #[case] message: &str) {
    assert_eq!(Fleet::running(8, strategy).pass("new").unwrap().hold.unwrap().to_string(), message);
}

#[test]
fn a_paused_cluster_is_staged_once_and_never_promoted() {
    let mut fleet = Fleet::running(2, "");
    fleet.clusters[0].spec.paused = true;
    assert_eq!(fleet.pass("new").unwrap().actions, [Action::Stage, Action::Promote]);
    let plan = fleet.pass("new").unwrap();
    assert_eq!((plan.actions, plan.hold), (vec![Action::Leave, Action::Promote], None));
}

#[test]
fn max_new_spreads_creation_over_passes() {
    let mut fleet = Fleet::new(3, "maxNew: 2");
    let passes = [(); 2].map(|()| fleet.pass("new").map(|plan| (plan.newly_created, plan.more_to_create, plan.hold)));
    assert_eq!(passes, [Ok((2, true, None)), Ok((1, false, None))]);
}

#[rstest]
#[case("maxUnavailable: half")]
#[case("maxUnavailablePartitions: 'NaN%'")]
#[case("autoPartitionThreshold: 1, autoPartitionSize: '0'")]
#[case("partitions: [{clusterSelector: {}, maxUnavailable: '1 %'}]")]
#[case("partitions: [{clusterSelector: {matchExpressions: [{key: ring, operator: Is}]}}]")]
fn an_invalid_strategy_is_refused(#[case] strategy: &str) {
    let failure = Fleet::new(2, strategy).pass("new").unwrap_err();
    assert_eq!(failure.reason, Reason::SpecInvalid);
    assert!(failure.message().starts_with("rolloutStrategy: "), "{failure}");
}

fn amount() -> impl Strategy<Value = String> {
    prop_oneof![(1..5_u8).prop_map(|count| count.to_string()), (0..120).prop_map(|percent| format!("{percent}%"))]
}

fn strategy() -> impl Strategy<Value = String> {
    let rings = prop::collection::vec((amount(), any::<bool>()), 6).prop_map(|rings| {
        let partition = |(ring, (limit, gate)): (usize, (String, bool))| {
            format!("{{clusterSelector: {{matchLabels: {{ring: r{ring}}}}}, maxUnavailable: {limit}, gate: {gate}}}")
        };
        format!("partitions: [{}]", rings.into_iter().enumerate().map(partition).collect::<Vec<_>>().join(", "))
    });
    let automatic =
        (0..14, amount()).prop_map(|(from, size)| format!("autoPartitionThreshold: {from}, autoPartitionSize: {size}"));
    (amount(), 0..3, 1..5, prop_oneof![rings, automatic]).prop_map(|(limit, partitions, new, rest)| {
        format!("maxUnavailable: {limit}, maxUnavailablePartitions: {partitions}, maxNew: {new}, {rest}")
    })
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn the_limits_hold_and_a_healthy_fleet_finishes(
        size in 1..=12_usize,
        strategy in strategy(),
        is_upgrade: bool,
        turns in prop::collection::vec(any::<prop::sample::Index>(), 30),
    ) {
        let mut fleet = if is_upgrade { Fleet::running(size, &strategy) } else { Fleet::new(size, &strategy) };
        for turn in turns {
            let (existed, was_new, was_down) = (fleet.those(|_| true).len(), fleet.on("new"), fleet.down());
            let plan = fleet.pass("new").unwrap();
            let (is_new, down) = (fleet.on("new"), fleet.down());

            let max_new = fleet.bundle.spec.rollout_strategy.as_ref().and_then(|strategy| strategy.max_new);
            prop_assert!(Some((fleet.those(|_| true).len() - existed) as i64) <= max_new);
            prop_assert!(!is_upgrade || down.len() <= plan.max_unavailable);
            let mut behind_a_closed_gate = false;
            for partition in &plan.partitions {
                let among = |set: &[usize]| partition.members.iter().filter(|index| set.contains(index)).count();
                prop_assert!(!is_upgrade || among(&down) <= partition.status.max_unavailable);
                prop_assert!(!behind_a_closed_gate || among(&is_new) == 0);
                behind_a_closed_gate |= partition.is_gate && (among(&was_new) < partition.members.len() || among(&was_down) > 0);
            }
            prop_assert_eq!(plan.hold.is_some() || plan.more_to_create, is_new.len() < size);
            if !down.is_empty() {
                fleet.report(*turn.get(&down), true);
            }
        }
        prop_assert_eq!((fleet.on("new").len(), fleet.down()), (size, Vec::new()));
    }
}
