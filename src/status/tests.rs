use std::sync::Arc;

use jiff::Timestamp;
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::api::BundleState::{self, *};
use crate::api::{Bundle, BundleDeployment, Cluster, Reason, Report};
use crate::error_handling::{Outcome, Progress};

fn patched<K: serde::de::DeserializeOwned>(mut base: Value, change: Value) -> K {
    json_patch::merge(&mut base, &change);
    serde_json::from_value(base).unwrap()
}

/// Healthy at ID `new`, unless changed.
fn deployment(change: Value) -> BundleDeployment {
    let labels = json!({ "fleet.cattle.io/cluster-namespace": "ns", "fleet.cattle.io/cluster": "a" });
    let healthy = json!({
        "metadata": { "name": "web", "generation": 2, "labels": labels },
        "spec": { "deploymentID": "new", "stagedDeploymentID": "new" },
        "status": {
            "appliedDeploymentID": "new", "ready": true, "nonModified": true, "observedGeneration": 2,
            "conditions": [{ "type": "Ready", "status": "True", "observedGeneration": 2 }],
            "resources": [{ "apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web" }],
            "resourceCounts": { "ready": 1, "desiredReady": 1 },
        },
    });
    patched(healthy, change)
}

fn failed(observed_generation: i64) -> Value {
    json!({ "status": {
        "appliedDeploymentID": "old", "ready": false, "observedGeneration": observed_generation,
        "conditions": [
            { "type": "Ready", "status": "False", "reason": "RenderFailed", "message": "no", "observedGeneration": 2 },
            { "type": "Deployed", "status": "False" },
        ],
        "failures": [{ "reason": "RenderFailed", "message": "no" }], "failureCount": 1,
    } })
}

fn stock(applied: &str, kind: &str, message: &str) -> Value {
    let condition = json!({ "type": kind, "status": "False", "reason": "Error", "message": message });
    json!({ "status": { "appliedDeploymentID": applied, "observedGeneration": -1, "conditions": [condition] } })
}

#[rstest]
#[case::healthy(json!({}), Ready, None)]
#[case::status_of_an_older_generation(json!({ "metadata": { "generation": 3 } }), WaitApplied, None)]
#[case::held_back(json!({ "spec": { "deploymentID": "old" }, "status": { "appliedDeploymentID": "old" } }), WaitApplied, None)]
#[case::paused(json!({ "spec": { "deploymentID": "old", "paused": true } }), OutOfSync, None)]
#[case::paused_with_nothing_held(json!({ "spec": { "paused": true } }), Ready, None)]
#[case::drifted(json!({ "status": { "nonModified": false } }), Modified, None)]
#[case::failed(failed(2), ErrApplied, Some(Reason::RenderFailed))]
#[case::failed_before_the_last_edit(failed(1), WaitApplied, None)]
#[case::stock_agent_healthy(json!({ "status": { "observedGeneration": -1, "conditions": [] } }), Ready, None)]
#[case::stock_agent_error(stock("old", "Deployed", "boom"), ErrApplied, Some(Reason::AgentReported))]
#[case::stock_agent_not_installed(stock("new", "Installed", "boom"), NotReady, Some(Reason::AgentReported))]
#[case::stock_agent_old_error(stock("old", "Installed", "boom"), WaitApplied, None)]
#[case::stock_agent_waiting(stock("old", "Deployed", "dependent bundle(s) are not ready: [db]"), WaitApplied, None)]
fn a_deployment_counts_as(#[case] change: Value, #[case] state: BundleState, #[case] reason: Option<Reason>) {
    let standing = deployment_standing(&deployment(change), "new", None);
    assert_eq!((standing.state, standing.failures.first().map(|failure| failure.reason)), (state, reason));
}

#[test]
fn a_stock_agent_that_comes_back_is_believed_in_spite_of_our_old_conditions() {
    let cluster: Cluster = patched(json!({}), json!({ "status": { "agent": { "lastSeen": jiff::Timestamp::now() } } }));
    let standing = deployment_standing(&deployment(json!({ "metadata": { "generation": 3 } })), "new", Some(&cluster));
    assert_eq!(standing.state, Ready);
}

#[test]
fn a_silent_cluster_hides_what_its_agent_last_said() {
    let cluster: Cluster = patched(json!({}), json!({ "status": { "failures": [{ "reason": "AgentSilent" }] } }));
    for (change, state) in [(json!({}), NotReady), (failed(2), WaitApplied)] {
        let standing = deployment_standing(&deployment(change), "new", Some(&cluster));
        assert_eq!(
            (standing.state, standing.failures.len(), standing.failures[0].reason),
            (state, 1, Reason::AgentSilent)
        );
    }
}

#[test]
fn many_failures_give_exact_counts_and_a_short_list() {
    let mut roll_up = RollUp::new(ChildKind::Cluster);
    roll_up.add("ns/slow", Standing::new(Pending, ""));
    for n in 0..100 {
        roll_up.add(&format!("ns/c{n:02}"), deployment_standing(&deployment(failed(2)), "new", None));
    }
    let (summary, mut outcome) = (roll_up.summary(), Outcome::default());
    roll_up.pass_up(&mut outcome);
    assert_eq!((summary.err_applied, summary.desired_ready, summary.non_ready_resources.len()), (100, 101, 10));
    let message = "ErrApplied(100) [Cluster ns/c00: no]; Pending(1) [Cluster ns/slow]";
    assert_eq!(outcome.progress, Progress::Working(message.into()));
    assert_eq!(outcome.inherited[7].place.cluster.as_deref(), Some("ns/c07"));
}

#[rstest]
#[case::current(1, "1/1", 1, json!({ "ready": ["ns/a"] }))]
#[case::edited_since(2, "0/1", 0, json!({ "waitApplied": ["ns/a"] }))]
fn a_source_trusts_only_a_current_bundle(
    #[case] generation: i64,
    #[case] deployments: &str,
    #[case] ready: usize,
    #[case] per_cluster: Value,
) {
    let status = json!({
        "observedGeneration": 1, "summary": { "ready": 1, "desiredReady": 1 },
        "conditions": [{ "type": "Ready", "status": "True" }],
    });
    let bundle: Bundle = patched(json!({ "metadata": { "generation": generation } }), json!({ "status": status }));
    let mut roll_up = SourceRollUp::default();
    roll_up.add(&bundle, false, vec![Arc::new(deployment(json!({})))], |_| None);
    let status = roll_up.status(Report::default());
    assert_eq!(status.display.ready_bundle_deployments, deployments);
    assert_eq!((status.ready_clusters, status.resource_counts.ready), (ready, ready));
    assert_eq!(
        (status.resources[0].type_name.as_str(), status.resources[0].id.as_str()),
        ("apps.deployment", "shop/web")
    );
    assert_eq!(json!(status.resources[0].per_cluster_state), per_cluster);
}

fn heir(repository: &str, objects: &str) -> BundleDeployment {
    let labels = json!({ "fleet.cattle.io/bundle-namespace": "ns", "fleet.cattle.io/repo-name": repository });
    deployment(json!({ "metadata": { "labels": labels }, "status": { "intent": { "objects": objects } } }))
}

#[rstest]
#[case::the_heir_still_wants_it(Some(heir("shop", "it")), json!({}), false)]
#[case::the_heir_has_dropped_it(Some(heir("shop", "")), json!({}), true)]
#[case::another_sources_heir_delays_nothing(Some(heir("other", "")), json!({}), false)]
#[case::the_heir_is_gone(None, json!({}), true)]
#[case::asking_to_delete(Some(heir("shop", "it")), json!({ "intent": { "needsClearance": true }, "conditions": [] }), true)]
#[case::a_hold_is_tolerated(Some(heir("shop", "it")), json!({ "intent": { "needsClearance": true } }), false)]
fn a_ready_bundle_may_have_something_left_to_prune(
    #[case] heir_now: Option<BundleDeployment>,
    #[case] status: Value,
    #[case] expected: bool,
) {
    let heirs = json!({ "db": crate::deploy::model::intent::hash_of_wanted(&heir("shop", "it")) });
    let giver: Value = patched(json!(heir("shop", "")), json!({ "status": { "intent": { "heirs": heirs } } }));
    let giver = patched(giver, json!({ "status": status }));
    assert_eq!(has_yet_to_prune(&giver, |_| heir_now.clone().map(Arc::new)), expected);
}

#[rstest]
#[case::local("fleet-local", None, None, "Local")]
#[case::direct("edge", None, None, "Direct")]
#[case::once_had_an_agent("edge", Some(3600), None, "Agent(Silent")]
#[case::handed_over("edge", Some(3600), Some("direct"), "Direct")]
#[case::a_silent_agent_may_still_be_deploying("edge", Some(3600), Some("agent"), "Agent(Silent")]
#[case::refused_while_the_agent_lives("fleet-local", Some(2700), Some("direct"), "Agent(Alive")]
fn a_cluster_is_reached(
    #[case] namespace: &str,
    #[case] seen_seconds_ago: Option<i64>,
    #[case] label: Option<&str>,
    #[case] expected: &str,
) {
    let at = |seconds_ago: i64| Timestamp::from_second(1_800_000_000 - seconds_ago).unwrap();
    let cluster: Cluster = patched(
        json!({ "spec": { "kubeConfigSecret": "access" } }),
        json!({
            "metadata": { "namespace": namespace, "name": "local", "labels": { "plimsoll.dev/deploy": label } },
            "status": { "agent": { "lastSeen": seen_seconds_ago.map(at) } },
        }),
    );
    let reach = format!("{:?}", reach(&cluster, at(0)));
    assert!(reach.starts_with(expected), "{reach}");
}

#[rstest]
#[case::a_slow_agent_lives(120, false, Some(5 * 3600), "Agent(Alive")]
#[case::until_it_has_missed_three(120, false, Some(7 * 3600), "Local")]
#[case::left_alone(15, true, None, "Agent(NeverSeen")]
#[case::left_alone_whatever_its_label(15, true, Some(3600), "Agent(Silent")]
fn the_settings_decide_who_deploys(
    #[case] minutes: u64,
    #[case] leaves_local_cluster: bool,
    #[case] seen_seconds_ago: Option<i64>,
    #[case] expected: &str,
) {
    let at = |seconds_ago: i64| Timestamp::from_second(1_800_000_000 - seconds_ago).unwrap();
    let metadata =
        json!({ "namespace": "fleet-local", "name": "local", "labels": { "plimsoll.dev/deploy": "direct" } });
    let status = json!({ "agent": { "lastSeen": seen_seconds_ago.map(at) } });
    let cluster: Cluster = patched(json!({ "metadata": metadata }), json!({ "status": status }));
    let ground = Ground { stock_heartbeat: std::time::Duration::from_secs(minutes * 60), leaves_local_cluster };
    let reach = format!("{:?}", super::cluster::reach_on(ground, &cluster, at(0)));
    assert!(reach.starts_with(expected), "{reach}");
}
