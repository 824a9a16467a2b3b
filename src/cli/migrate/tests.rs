//! What follows from a survey without I/O: findings, values, steps and the record.

use rstest::rstest;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::findings::Finding;
use super::helm::Image;
use super::installation::{Program, Role};
use super::plan::{Scope, Step};
use super::record::{Direction, Record};
use super::survey::Survey;
use super::values::Values;
use super::workloads::{Seen, Workloads};
use super::{awaited, departures, obstacles, plan, rancher, values};
use crate::api::Reason;
use crate::error_handling::Failure;
use crate::k8s::Key;

const SYSTEM: &str = "cattle-fleet-system";
const LOCAL_SYSTEM: &str = "cattle-fleet-local-system";
const SEEN: &str = "2026-01-01T00:00:00Z";

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn object<K: DeserializeOwned>(name: &str, fields: Value) -> K {
    serde_json::from_value(merged(json!({"metadata": {"namespace": "fleet-local", "name": name}}), fields)).unwrap()
}

fn program(namespace: &str, name: &str, replicas: u64, container: Value) -> Program {
    let pod = json!({"containers": [merged(json!({"image": "localhost:5000/fleet:v0.16.1"}), container)]});
    let spec = json!({"replicas": replicas, "template": {"spec": pod}});
    Program::of(&json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec}))
}

fn env(name: &str, value: &str) -> Value {
    json!({"env": [{"name": name, "value": value}]})
}

fn fleet() -> Survey {
    let mut survey = Survey { namespace: SYSTEM.into(), ..Survey::default() };
    survey.programs = ["fleet-controller", "gitjob", "helmops"].map(|name| program(SYSTEM, name, 1, json!({}))).into();
    survey.programs.push(program(LOCAL_SYSTEM, "fleet-agent", 1, env("AGENT_SCOPE", LOCAL_SYSTEM)));
    let status = json!({"namespace": "here", "agent": {"lastSeen": SEEN, "namespace": LOCAL_SYSTEM}});
    survey.resources.clusters =
        vec![object("local", json!({"spec": {"agentNamespace": LOCAL_SYSTEM}, "status": status}))];
    survey
}

fn with(kind: &str, fields: Value) -> Survey {
    let mut survey = fleet();
    let resources = &mut survey.resources;
    match kind {
        "GitRepo" => resources.git_repos.push(object("shop", fields)),
        "HelmOp" => resources.helm_ops.push(object("shop", fields)),
        "Bundle" => resources.bundles.push(object("shop", fields)),
        "Cluster" => resources.clusters.push(object("edge", fields)),
        "ImageScan" => resources.image_scans.push(object("web", fields)),
        namespace => {
            resources.deployments.push(object("shop", merged(json!({"metadata": {"namespace": namespace}}), fields)))
        }
    }
    survey
}

fn failing(stage: &str, message: &str) -> Value {
    json!({"status": {"conditions": [{"type": stage, "status": "False", "reason": "Error", "message": message}]}})
}

/// Whether the only finding blocks, and some of its words.
fn assert_only(found: &[Finding], expected: Option<(bool, &str)>) {
    assert_eq!(found.len(), usize::from(expected.is_some()), "{found:?}");
    for (finding, (blocks, words)) in found.iter().zip(expected) {
        assert!(finding.blocks == blocks && finding.message.contains(words), "{finding:?}");
    }
}

#[rstest]
#[case::plain("GitRepo", json!({"spec": {"branch": "main"}}), None)]
#[case::both("GitRepo", json!({"spec": {"branch": "main", "revision": "v1"}}), Some((true, "revision v1")))]
#[case::on_disk("GitRepo", json!({"spec": {"repo": "file:///srv/git"}}), Some((true, "own disk")))]
#[case::login("GitRepo", json!({"spec": {"helmSecretName": "a"}}), Some((false, "helmRepoURLRegex")))]
#[case::aimed_login("GitRepo", json!({"spec": {"helmSecretName": "a", "helmRepoURLRegex": "b"}}), None)]
#[case::failing("GitRepo", failing("GitPolling", "no master\u{1b}[2J"), Some((true, "no master")))]
#[case::failing_paused("GitRepo", merged(failing("GitPolling", "x"), json!({"spec": {"paused": true}})), Some((false, "(x)")))]
#[case::our_verdict("GitRepo", json!({"status": {"conditions": [{"type": "Stalled", "status": "True", "observedGeneration": 1}]}}), None)]
#[case::aimless("GitRepo", json!({"status": {"commit": "abc"}}), Some((false, "no cluster")))]
#[case::idle_scan("ImageScan", json!({"spec": {"gitrepoName": "shop"}}), Some((false, "image scans")))]
#[case::odd_tag("HelmOp", json!({"spec": {"helm": {"repo": "oci://a/b", "version": "*"}}, "status": {"version": "4711"}}), Some((true, "4711")))]
#[case::refused_chart("HelmOp", failing("Accepted", "bad"), Some((true, "bad")))]
#[case::untargetable("Bundle", failing("Ready", "template"), Some((true, "template")))]
#[case::atomic("Bundle", json!({"spec": {"targets": [{"helm": {"atomic": true}}]}}), Some((false, "atomic")))]
#[case::refused_here("here", failing("Installed", "unknown field"), Some((true, "unknown field")))]
#[case::refused_elsewhere("there", failing("Deployed", "x"), Some((false, "once its agent")))]
#[case::only_waiting("here", failing("Deployed", "dependent bundle(s) are not ready"), None)]
#[case::drifted("here", json!({"status": {"modifiedStatus": [{"kind": "Service", "name": "web"}]}}), Some((false, "Service web")))]
#[case::never_imported("Cluster", json!({"spec": {"kubeConfigSecret": "a"}}), Some((true, "start to deploy")))]
#[case::imported("Cluster", json!({"spec": {"kubeConfigSecret": "a"}, "status": {"agent": {"lastSeen": SEEN}}}), None)]
fn an_object_shows_its_departure(#[case] kind: &str, #[case] fields: Value, #[case] expected: Option<(bool, &str)>) {
    let found = departures::find(&with(kind, fields));
    assert_only(&found, expected);
    assert!(found.iter().all(|it| !it.message.contains('\u{1b}')));
}

#[rstest]
#[case::scans_are_on(|it: &mut Survey| {
    it.programs[0] = program(SYSTEM, "fleet-controller", 1, env("IMAGESCAN_ENABLED", "true"));
    it.resources.image_scans.push(object("web", json!({})));
}, "image scans")]
#[case::no_gitjob(|it: &mut Survey| {
    it.programs.remove(1);
    it.resources.git_repos.push(object("shop", json!({})));
}, "without gitjob")]
#[case::agent_elsewhere(|it: &mut Survey| drop(it.programs.pop()), "cannot be stopped")]
#[case::hidden_scope(|it: &mut Survey| {
    it.programs[3] = program(LOCAL_SYSTEM, "fleet-agent", 1, json!({"env": [{"name": "AGENT_SCOPE", "valueFrom": {}}]}));
}, "AGENT_SCOPE")]
#[case::host_certificates(|it: &mut Survey| it.known_hosts = "@cert-authority * ssh-rsa AAAA".into(), "@cert-authority")]
#[case::unread(|it: &mut Survey| it.unread.push(Failure::new(Reason::Forbidden, "cannot list")), "cannot list")]
#[case::one_object_twice(|it: &mut Survey| {
    let resources = json!([{"kind": "Namespace", "name": "shop"}, {"kind": "Service", "name": "web"}]);
    let fields = json!({"metadata": {"namespace": "here"}, "status": {"resources": resources}});
    it.resources.deployments = vec![object("a", fields.clone()), object("b", fields)];
}, "b and a both deploy Service web")]
fn an_installation_blocks(#[case] change: fn(&mut Survey), #[case] words: &str) {
    let mut survey = fleet();
    change(&mut survey);
    assert_only(&departures::find(&survey), Some((true, words)));
}

#[rstest]
#[case::held("GitRepo", json!({"status": {"failures": [{"reason": "DeletionHeld", "message": "a claim"}]}}), Some((true, "a claim")))]
#[case::held_beyond_the_parents_list("there", json!({"status": {"failures": [{"reason": "DeletionHeld", "message": "a claim"}]}}), Some((true, "a claim")))]
#[case::confirmed("HelmOp", json!({"spec": {"confirmDeletion": ["Secret"]}}), Some((false, "Secret")))]
#[case::removed("Bundle", json!({"metadata": {"annotations": {"plimsoll.dev/removed": "a"}}}), Some((true, "uninstalled")))]
#[case::asserting("Bundle", json!({"spec": {"assertions": [{"name": "a"}]}}), Some((true, "assertions")))]
#[case::gated("Bundle", json!({"spec": {"rolloutStrategy": {"partitions": [{"gate": true}]}}}), Some((true, "gate")))]
#[case::our_agent("Cluster", json!({"status": {"agent": {"lastSeen": SEEN, "heartbeatSeconds": 9, "namespace": "a"}}}), Some((true, "-n a scale")))]
#[case::fleets_agent("Cluster", json!({"spec": {"kubeConfigSecret": "a"}, "status": {"agent": {"lastSeen": SEEN}}}), None)]
#[case::direct("Cluster", json!({"spec": {"kubeConfigSecret": "a"}}), Some((false, "will install")))]
#[case::made_direct("Cluster", json!({"metadata": {"labels": {"plimsoll.dev/deploy": "direct"}}, "spec": {"kubeConfigSecret": "a"}}), Some((false, "edge plimsoll.dev/deploy-")))]
fn an_object_is_in_the_way_back(#[case] kind: &str, #[case] fields: Value, #[case] expected: Option<(bool, &str)>) {
    assert_only(&obstacles::find(&with(kind, fields)), expected);
}

#[test]
fn plimsoll_in_another_namespace_blocks_both_ways() {
    let mut survey = fleet();
    survey.programs.push(Program { release: Some("plimsoll".into()), ..program("other", "plimsoll", 1, json!({})) });
    assert_only(&departures::find(&survey), Some((true, "other/plimsoll")));
    assert_only(&obstacles::find(&survey), Some((true, "other/plimsoll")));
}

#[test]
fn an_agent_that_a_move_by_hand_stopped_comes_back() {
    let mut survey = fleet();
    survey.programs[3].replicas = 0;
    survey.resources.clusters[0].metadata.labels = Some([("plimsoll.dev/deploy".into(), "direct".into())].into());
    let record = Record::next(&survey, Direction::ToPlimsoll, Workloads::default());
    let resumed = Step::Resume(vec![(Key::new(LOCAL_SYSTEM, "fleet-agent"), 1)]);
    assert!(plan::back(&survey, &record, false).contains(&resumed));
}

#[rstest]
#[case::decryption(json!({"decryption": {"secretName": "a"}}), json!({}), "spec.decryption")]
#[case::verify(json!({"verify": {"secretName": "a"}}), json!({}), "remove spec.verify")]
#[case::a_policy(json!({}), json!({"defaultVerifySecretName": "a"}), "Policy signed")]
fn trust_that_fleet_would_ignore_is_in_the_way_back(#[case] spec: Value, #[case] rules: Value, #[case] words: &str) {
    let mut survey = with("GitRepo", json!({"spec": spec}));
    survey.resources.policies.push(object("signed", json!({"gitRepo": rules})));
    assert_only(&obstacles::find(&survey), Some((true, words)));
}

#[test]
fn a_rollout_of_our_agents_is_in_the_way_back() {
    let survey = with("there", json!({"metadata": {"name": "plimsoll-agent"}}));
    assert_only(&obstacles::find(&survey), Some((true, "agent.image.repository=")));
}

#[rstest]
#[case::defaults(|it: &mut Survey| it.config = json!({"agentCheckinInterval": "15m0s", "apiServerCA": ""}), json!({}))]
#[case::registration(
    |it: &mut Survey| it.config = json!({"apiServerURL": "https://a", "apiServerCA": "UEVN", "ignoreClusterRegistrationLabels": true}),
    json!({"apiServerURL": "https://a", "apiServerCA": "PEM", "ignoreClusterRegistrationLabels": true}),
)]
#[case::no_local_agent(|it: &mut Survey| it.config = json!({"bootstrap": {"localAgentDisabled": true}}), json!({"localCluster": {"enabled": false}}))]
#[case::other_workspace(|it: &mut Survey| {
    it.config = json!({"bootstrap": {"namespace": "home"}});
    it.resources.clusters[0].metadata.namespace = Some("home".into());
}, json!({"localCluster": {"enabled": false}}))]
#[case::hosts(
    |it: &mut Survey| it.known_hosts = "github.com ssh-rsa A\n# note\ngit.example ssh-rsa B\ngithub.com ssh-rsa C\n".into(),
    json!({"knownHosts": {"extra": ["git.example ssh-rsa B", "github.com ssh-rsa C"]}}),
)]
#[case::any_host(
    |it: &mut Survey| it.programs[1] = program(SYSTEM, "gitjob", 1, json!({"args": ["--insecure-skip-host-key-checks"]})),
    json!({"extraArgs": ["--insecure-skip-host-key-checks"]}),
)]
#[case::placement(|it: &mut Survey| {
    it.programs[0].pod["nodeSelector"] = json!({"kubernetes.io/os": "linux", "role": "system"});
    it.programs[0].pod["tolerations"] = json!([{"key": "cattle.io/os"}, {"key": "system"}]);
    it.programs.push(program(SYSTEM, "fleet-controller-shard-eu", 1, json!({})));
    it.programs[4].pod["nodeSelector"] = json!({"kubernetes.io/os": "linux", "role": "system", "region": "eu"});
}, json!({"nodeSelector": {"role": "system"}, "tolerations": [{"key": "system"}], "shards": [{"id": "eu", "nodeSelector": {"region": "eu"}}]}))]
fn a_setting_becomes_a_value(#[case] change: fn(&mut Survey), #[case] expected: Value) {
    let mut survey = fleet();
    change(&mut survey);
    assert_eq!(Values::of(&survey).masked(), expected);
}

#[rstest]
#[case("http://me:s3@cret@proxy:3128")]
#[case("me:s3@cret@proxy:3128")]
fn a_proxys_password_is_masked(#[case] address: &str) {
    let mut survey = fleet();
    survey.programs[1] = program(SYSTEM, "gitjob", 1, env("https_proxy", address));
    survey.programs[2] = program(SYSTEM, "helmops", 1, env("TOKEN", "s3"));
    let (values, left) = (Values::of(&survey), values::left_behind(&survey));
    let shown = format!("{} {left:?}", values.masked());
    assert!(
        shown.contains("@proxy:3128") && shown.contains("TOKEN") && !shown.contains("s3") && !shown.contains("cret"),
        "{shown}"
    );
    assert!(values.with_passwords().contains(address));
}

#[rstest]
#[case::empty("", json!({"controller": {"replicas": 2}, "gitjob": {"replicas": 1}, "helmops": {"replicas": 1}}))]
#[case::with_more(
    "debug: true\ncontroller: {replicas: 2, other: 1}\ngitjob:",
    json!({"debug": true, "controller": {"replicas": 2, "other": 1}, "gitjob": {"replicas": 1}, "helmops": {"replicas": 1}}),
)]
fn ranchers_values_keep_all_else(#[case] entry: &str, #[case] expected: Value) {
    let counts = [(Role::Controller, 2), (Role::GitJob, 1), (Role::HelmOps, 1)];
    let stopped = rancher::stopped(rancher::parse(entry).unwrap());
    assert!(counts.iter().all(|(role, _)| rancher::replicas(&stopped, *role) == Some(0)));
    assert_eq!(rancher::restarted(stopped, &counts), expected);
    assert_eq!(rancher::restarted(expected.clone(), &[(Role::Controller, 7)]), expected);
}

#[rstest]
#[case::as_fleet_manages_it(LOCAL_SYSTEM, Scope::AsInSpec)]
#[case::none("", Scope::Annotate(String::new()))]
#[case::another("blue", Scope::Annotate("blue".into()))]
fn the_scope_is_in_place_between_the_two_deployers(#[case] scope: &str, #[case] expected: Scope) {
    let mut survey = fleet();
    survey.programs[3] = program(LOCAL_SYSTEM, "fleet-agent", 1, env("AGENT_SCOPE", scope));
    // It serves another manager.
    survey.programs.push(program(SYSTEM, "fleet-agent", 1, json!({})));
    let mut steps = plan::start(&survey, false);
    steps.retain(|step| matches!(step, Step::Stop(_) | Step::HandOver { .. } | Step::Install(_)));
    let stop = |namespace, names: &[&str]| Step::Stop(names.iter().map(|name| Key::new(namespace, name)).collect());
    let expected = [
        stop(SYSTEM, &["gitjob", "helmops"]),
        stop(SYSTEM, &["fleet-controller"]),
        stop(LOCAL_SYSTEM, &["fleet-agent"]),
        Step::HandOver { cluster: Key::new("fleet-local", "local"), scope: expected },
        Step::Install(Key::new(SYSTEM, "plimsoll")),
    ];
    assert_eq!(steps, expected);
}

/// Each move is recorded beside these replicas, and has or has not finished.
#[rstest]
#[case::by_hand(&[], [1, 1, 1, 1])]
#[case::whole(&[(Direction::ToPlimsoll, [2, 3, 0, 1], true)], [2, 3, 0, 1])]
#[case::resumed(&[(Direction::ToPlimsoll, [2, 3, 1, 1], false), (Direction::ToPlimsoll, [2, 0, 0, 1], true)], [2, 3, 1, 1])]
#[case::begun_by_hand(&[(Direction::ToPlimsoll, [0, 0, 0, 2], true)], [1, 1, 1, 2])]
#[case::turned_twice(
    &[(Direction::ToPlimsoll, [2, 3, 1, 1], true), (Direction::ToFleet, [0; 4], false), (Direction::ToPlimsoll, [2, 0, 0, 0], true)],
    [2, 3, 1, 1],
)]
#[case::scaled_while_back(
    &[(Direction::ToPlimsoll, [2, 3, 1, 1], true), (Direction::ToFleet, [0; 4], true), (Direction::ToPlimsoll, [4, 1, 1, 1], true)],
    [4, 1, 1, 1],
)]
fn fleet_gets_its_replicas_back(#[case] moves: &[(Direction, [u64; 4], bool)], #[case] expected: [u64; 4]) {
    let mut survey = fleet();
    for (direction, replicas, is_finished) in moves.iter().chain(&[(Direction::ToFleet, [0; 4], false)]) {
        survey.programs.iter_mut().zip(replicas).for_each(|(program, count)| program.replicas = *count);
        survey.record =
            Some(Record { is_finished: *is_finished, ..Record::next(&survey, *direction, Workloads::default()) });
    }
    let steps = plan::back(&survey, survey.record.as_ref().unwrap(), false);
    let after_ours = steps.into_iter().skip_while(|step| *step != Step::StopPlimsoll);
    let counts = after_ours.flat_map(|step| if let Step::Resume(counts) = step { counts } else { Vec::new() });
    assert_eq!(counts.map(|(_, count)| count).collect::<Vec<_>>(), expected);
}

#[rstest]
#[case::same("Deployment", Some(json!({})), false, None)]
#[case::annotated("Deployment", Some(json!({"metadata": {"generation": 2}})), false, None)]
#[case::autoscaled("Deployment", Some(json!({"spec": {"replicas": 5}})), true, None)]
#[case::scaled("Deployment", Some(json!({"metadata": {"generation": 2}, "spec": {"replicas": 5}})), false, Some("has another spec (generation 1, now 2)"))]
#[case::rerun("Job", Some(json!({"metadata": {"uid": "b"}})), false, Some("was made anew"))]
#[case::expired("Job", None, false, None)]
#[case::deleted("Deployment", None, false, Some("has gone"))]
fn a_change_is_named(
    #[case] kind: &str,
    #[case] patch: Option<Value>,
    #[case] is_autoscaled: bool,
    #[case] expected: Option<&str>,
) {
    let (name, before) =
        (format!("{kind} shop/web"), json!({"metadata": {"uid": "a", "generation": 1}, "spec": {"replicas": 1}}));
    let seen = |object: Option<Value>| Workloads::new(object.map(|it| (name.clone(), Seen::of(&it, is_autoscaled))));
    let changes = seen(Some(before.clone())).changes(&seen(patch.map(|patch| merged(before, patch))));
    assert_eq!(changes, Vec::from_iter(expected.map(|words| format!("{name} {words}"))));
}

#[test]
fn a_record_fits_a_config_map() {
    let seen = Seen::of(&json!({"metadata": {"uid": "u".repeat(36), "generation": 99_999}}), false);
    let all = Workloads::new((0..20_000).map(|number| (format!("Deployment shop/web-{number}"), seen.clone())));
    let kept = all.clone().capped();
    assert!(kept.left_out > 0 && json!(kept).to_string().len() < 1_000_000);
    assert_eq!(kept.changes(&all), [""; 0]);
}

#[rstest]
#[case::its_own("gitjob-abc", "Running", true)]
#[case::evicted("gitjob-abc", "Failed", false)]
#[case::a_shards("gitjob-shard-eu-abc", "Running", false)]
#[case::ours_with_its_label("plimsoll-abc", "Running", false)]
fn a_pod_is_known_by_its_owner(#[case] owner: &str, #[case] phase: &str, #[case] expected: bool) {
    let metadata =
        json!({"labels": {"app": "gitjob", "pod-template-hash": "abc"}, "ownerReferences": [{"name": owner}]});
    let pod = json!({"metadata": metadata, "status": {"phase": phase}});
    assert_eq!(awaited::is_live_pod_of(&pod, &Key::new(SYSTEM, "gitjob")), expected);
}

#[rstest]
#[case("host:5000/plimsoll", Some(("host:5000/plimsoll", "")))]
#[case("host:5000/plimsoll:1.0", Some(("host:5000/plimsoll", "1.0")))]
#[case("plimsoll@sha256:ab", Some(("plimsoll@sha256", "ab")))]
#[case("a,replicas=0", None)]
#[case("", None)]
fn an_image_is_split(#[case] text: &str, #[case] expected: Option<(&str, &str)>) {
    let image = text.parse::<Image>().ok();
    assert_eq!(image.as_ref().map(|it| (&*it.repository, &*it.tag)), expected);
}
