//! The health of each kind, and the causes that pods and events add.

use rstest::rstest;
use serde_json::{Value, json};

use super::*;

fn yaml(text: &str) -> Value {
    crate::yaml::first_document(text.as_bytes()).unwrap()
}

fn id(kind: &str) -> ObjectId {
    let api_version = match kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" => "apps/v1",
        "Job" => "batch/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Widget" => "example.com/v1",
        _ => "v1",
    };
    ObjectId::new(api_version, kind, "shop", "web")
}

fn words(health: Health) -> String {
    match health {
        Health::Healthy => "healthy".into(),
        Health::Progressing(text) => format!("waits: {text}"),
        Health::Failed(text) => format!("fails: {text}"),
    }
}

#[rstest]
#[case::no_status("ConfigMap", "{data: {a: b}}", "healthy")]
#[case::deleting("ConfigMap", "{metadata: {deletionTimestamp: now}}", "waits: is being deleted")]
#[case::failed_false("Widget", "{status: {conditions: [{type: Failed, status: 'False'}]}}", "healthy")]
#[case::unfamiliar("Widget", "{status: {conditions: [{type: Synced, status: 'False'}]}}", "healthy")]
#[case::odd_status("Widget", "{status: {conditions: 3, observedGeneration: abc}}", "healthy")]
#[case::not_ready("Widget", "{status: {conditions: [{type: Ready, status: 'False'}]}}", "waits: reports Ready=False")]
#[case::rolled_back(
    "GitRepo",
    "{status: {conditions: [{type: Ready, status: 'False', reason: RolledBack}]}}",
    "healthy"
)]
#[case::stalled(
    "Widget",
    "{status: {conditions: [{type: Stalled, status: 'True', reason: Bad, message: oops}]}}",
    "fails: reports Stalled=True (Bad: oops)"
)]
#[case::stalled_at_an_old_generation(
    "Widget",
    "{metadata: {generation: 2}, status: {observedGeneration: 1, conditions: [{type: Stalled, status: 'True'}]}}",
    "waits: has a change"
)]
#[case::ready_at_an_old_generation(
    "Widget",
    "{metadata: {generation: 2}, status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}}",
    "waits: has a change that its condition Ready"
)]
#[case::a_stage_that_has_long_been_passed(
    "Widget",
    "{metadata: {generation: 2}, status: {conditions: [{type: Ready, status: 'True', observedGeneration: 2},
      {type: Installed, status: 'True', observedGeneration: 1}]}}",
    "healthy"
)]
#[case::failed_stage(
    "Widget",
    "{status: {conditions: [{type: Ready, status: 'True'}, {type: Downloaded, status: 'False', message: gone}]}}",
    "fails: reports Downloaded=False (gone)"
)]
#[case::stage_under_way("Widget", "{status: {conditions: [{type: Installed, status: Unknown}]}}", "waits: reports")]
#[case::any_error(
    "Widget",
    "{status: {conditions: [{type: Synced, status: 'True', reason: Error}]}}",
    "fails: reports"
)]
#[case::display("Widget", "{status: {display: {error: true, message: oops}}}", "fails: reports an error (oops)")]
#[case::summary("Widget", "{status: {summary: {transitioning: true, state: new}}}", "waits: is in transition (new)")]
#[case::new_deployment("Deployment", "{spec: {replicas: 0}, status: {}}", "waits: has not been seen")]
#[case::scaled_to_zero("Deployment", "{spec: {replicas: 0}, status: {observedGeneration: 1}}", "healthy")]
#[case::rolling(
    "Deployment",
    "{spec: {replicas: 2}, status: {observedGeneration: 1, updatedReplicas: 2, readyReplicas: 1}}",
    "waits: has 1 of 2 pods ready"
)]
#[case::old_pods(
    "Deployment",
    "{status: {observedGeneration: 1, replicas: 2, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}}",
    "waits: has old pods"
)]
#[case::deadline(
    "Deployment",
    "{status: {conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}}",
    "fails: has stopped progressing (ProgressDeadlineExceeded)"
)]
#[case::partition_done(
    "StatefulSet",
    "{spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}},
      status: {observedGeneration: 1, readyReplicas: 3, updatedReplicas: 1}}",
    "healthy"
)]
#[case::set_updating(
    "StatefulSet",
    "{spec: {replicas: 3}, status: {observedGeneration: 1, readyReplicas: 3, updatedReplicas: 1}}",
    "waits: has 1 of 3 pods updated"
)]
#[case::no_nodes("DaemonSet", "{status: {observedGeneration: 1, desiredNumberScheduled: 0}}", "healthy")]
#[case::daemons("DaemonSet", "{status: {observedGeneration: 1, desiredNumberScheduled: 2}}", "waits: has 0 of 2")]
#[case::running_job("Job", "{status: {active: 1}}", "waits: is running")]
#[case::suspended_job("Job", "{spec: {suspend: true}}", "healthy")]
#[case::expiring_job(
    "Job",
    "{metadata: {deletionTimestamp: now}, status: {conditions: [{type: Complete, status: 'True'}]}}",
    "healthy"
)]
#[case::failed_job(
    "Job",
    "{status: {conditions: [{type: Failed, status: 'True', reason: Late}]}}",
    "fails: failed (Late)"
)]
#[case::finished_pod("Pod", "{status: {phase: Succeeded}}", "healthy")]
#[case::failed_pod("Pod", "{status: {phase: Failed, reason: Evicted}}", "fails: failed (Evicted)")]
#[case::claim("PersistentVolumeClaim", "{status: {phase: Pending}}", "waits: is not bound")]
#[case::balancer("Service", "{spec: {type: LoadBalancer}}", "waits: has no load balancer")]
#[case::new_definition("CustomResourceDefinition", "{}", "waits: is not established")]
fn each_kind_has_its_rule(#[case] kind: &str, #[case] object: &str, #[case] expected: &str) {
    let object = yaml(object);
    let found = health(&id(kind), &object, &[]);
    assert_eq!(health(&id(kind), &vitals(&object), &[]), found, "the cache keeps too little");
    assert!(words(found.clone()).starts_with(expected), "{found:?}");
}

#[test]
fn a_condition_is_ignored_only_if_a_whole_entry_matches() {
    let object = yaml("{status: {conditions: [{type: Ready, status: 'False', reason: Idle}]}}");
    let ignoring =
        |reason: &str| [StringMap::from([("type".into(), "Ready".into()), ("reason".into(), reason.into())])];
    assert_eq!(health(&id("Widget"), &object, &ignoring("Idle")), Health::Healthy);
    assert_ne!(health(&id("Widget"), &object, &ignoring("Busy")), Health::Healthy);
}

fn pod_of(kind: &str, owner: &str, status: &str) -> Vec<PodTrouble> {
    let pod = json!({
        "metadata": {
            "name": "p", "namespace": "shop",
            "labels": if kind == "Job" { json!({}) } else { json!({"pod-template-hash": owner.rsplit('-').next()}) },
            "ownerReferences": [{"controller": true, "kind": kind, "name": owner, "uid": "u1"}],
        },
        "status": yaml(status),
    });
    PodTrouble::of(&pod).into_iter().collect()
}

const CRASHING: &str = "{containerStatuses: [{name: app, ready: true},
    {name: proxy, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 3}}}]}";
const CRASH: &str = "fails: is failing: in pod p, container proxy keeps crashing with exit code 3 (CrashLoopBackOff); \
    see `kubectl logs -n shop p -c proxy --previous`";

#[rstest]
#[case::side_container("web-new", CRASHING, CRASH)]
#[case::between_crashes(
    "web-new",
    "{containerStatuses: [{name: proxy, restartCount: 4, state: {running: {}}, lastState: {terminated: {exitCode: 3}}}]}",
    CRASH
)]
#[case::init_container(
    "web-new",
    "{initContainerStatuses: [{name: seed, state: {terminated: {exitCode: 1}}}]}",
    "fails: is failing: in pod p, init container seed ended with exit code 1"
)]
#[case::init_container_that_came_good(
    "web-new",
    "{initContainerStatuses: [{name: seed, restartCount: 3, state: {terminated: {exitCode: 0}},
      lastState: {terminated: {exitCode: 1}}}]}",
    "waits: short"
)]
#[case::image(
    "web-new",
    "{containerStatuses: [{name: app, image: ngnix, state: {waiting: {reason: ErrImagePull}}}]}",
    "fails: is failing: in pod p, container app cannot pull image ngnix"
)]
#[case::unschedulable(
    "web-new",
    "{conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}",
    "waits: short: in pod p, no node takes it (Unschedulable)"
)]
#[case::pod_of_the_template_being_replaced("web-old", CRASHING, "waits: short")]
#[case::pod_of_another_deployment("web-admin-new", CRASHING, "waits: short")]
fn a_stuck_pod_explains_its_deployment(#[case] replica_set: &str, #[case] status: &str, #[case] expected: &str) {
    let deployment =
        yaml(r#"{status: {conditions: [{type: Progressing, message: 'Found new replica set "web-new"'}]}}"#);
    let troubles = pod_of("ReplicaSet", replica_set, status);
    let found = words(explain(Health::Progressing("short".into()), &id("Deployment"), "u0", &deployment, &troubles));
    assert!(found.starts_with(expected), "{found}");
}

#[test]
fn a_failed_pod_explains_a_job_but_only_the_job_decides() {
    let troubles =
        pod_of("Job", "web", "{phase: Failed, containerStatuses: [{name: run, state: {terminated: {exitCode: 7}}}]}");
    let explained = |health| words(explain(health, &id("Job"), "u1", &Value::Null, &troubles));
    let cause = "in pod p, container run ended with exit code 7; see `kubectl logs -n shop p -c run`";
    assert_eq!(explained(Health::Progressing("is running".into())), format!("waits: is running: {cause}"));
    assert_eq!(explained(Health::Failed("failed".into())), format!("fails: failed: {cause}"));
    assert_eq!(explained(Health::Healthy), "healthy");
}

#[test]
fn every_kind_can_be_taken_to_have_turned_out_well() {
    let workloads = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "Pod"];
    for kind in workloads.into_iter().chain(["PersistentVolumeClaim", "Service", "CustomResourceDefinition", "Widget"])
    {
        assert_eq!(words(health(&id(kind), &vitals_when_healthy(&id(kind)), &[])), "healthy", "{kind}");
    }
}

#[rstest]
#[case::mounting("FailedMount", "{}", "waits: short: in pod p, no container has started (FailedMount: no secret)")]
#[case::scheduled_since("FailedScheduling", "{}", "waits: short")]
#[case::explained_by_its_status("BackOff", CRASHING, "waits: short")]
fn an_event_explains_a_pod_that_does_not_start(#[case] reason: &str, #[case] status: &str, #[case] expected: &str) {
    let event = json!({"type": "Warning", "reason": reason, "message": "no secret", "involvedObject": {"uid": "p1"}});
    let owner = json!({"controller": true, "kind": "Job", "name": "web", "uid": "u1"});
    let mut warnings = Warnings::of(vec![event]);
    warnings.note_pending(
        &json!({"metadata": {"name": "p", "uid": "p1", "ownerReferences": [owner]}, "status": yaml(status)}),
    );
    assert_eq!(words(warnings.explain("short".into(), &id("Job"), "u1", &Value::Null)), expected);
}
