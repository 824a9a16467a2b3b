//! What the deployment `web` is told. It has something to delete, and its sibling `db` has rendered the same commit.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rstest::rstest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::plan::{Neighbour, Order, Site, Source, incomplete, plan};
use crate::api::deletion::Departure::{self, Deleted, Mistargeted, Removed, Untargeted};
use crate::api::deletion::{Annotation, Changed, Clearance, FannedOut, Fetch, Hold, SourceKind, SourceRef};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, BundleDeployment, Cluster, Time};
use crate::k8s::Meta;
use crate::status::{Agent, Reach};
use crate::target::candidates;

const REPO: SourceRef = SourceRef { kind: SourceKind::GitRepo, namespace: "fleet", name: "repo" };

/// A merge patch has to change something: a mistyped field would make a row test nothing.
fn patched<T: Serialize + DeserializeOwned + PartialEq>(object: &T, patch: Value) -> T {
    let mut value = json!(object);
    json_patch::merge(&mut value, &patch);
    let patched = serde_json::from_value(value).unwrap();
    assert!(*object != patched, "{patch} changes nothing");
    patched
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_800_000_000 + seconds)
}

fn fetch(number: i64) -> Fetch {
    Fetch { commit: format!("commit-{number}"), time: Time::from(time(number)) }
}

/// It targets the cluster, and was last changed by that commit.
fn bundle(name: &str, commit: i64) -> Arc<Bundle> {
    let changed = Changed { after: fetch(commit - 1), at: fetch(commit) }.text();
    let metadata = json!({"name": name, "namespace": "fleet", "generation": 1, "annotations": {Changed::KEY: changed}});
    Arc::new(patched(&Bundle::default(), json!({"metadata": metadata, "spec": {"targets": [{"clusterName": "prod"}]}})))
}

/// It is of its Bundle's newest version, and has applied that.
fn deployment(name: &str, repo: &str) -> Arc<BundleDeployment> {
    let labels = json!({label::REPO_NAME: repo, label::BUNDLE_NAMESPACE: "fleet", label::BUNDLE_NAME: name});
    let stamp = FannedOut { generation: 1, targets: Vec::new() }.text();
    let fields = json!({
        "metadata": {"name": name, "labels": labels, "annotations": {FannedOut::KEY: stamp}},
        "spec": {"deploymentID": "v1"},
        "status": {
            "appliedDeploymentID": "v1",
            "resources": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": name}],
            "intent": {"deploymentID": "v1", "objects": "0123456789ab", "count": 1, "needsClearance": name == "web"},
        },
    });
    Arc::new(patched(&BundleDeployment::default(), fields))
}

struct Scene {
    source: Source,
    cluster: Cluster,
    deployments: Vec<Arc<BundleDeployment>>,
    reach: Reach,
    site_hold: Option<Hold>,
    is_in_scope: bool,
    now: Timestamp,
}

fn pruning() -> Scene {
    Scene {
        source: Source { version: "5".into(), bundles: vec![bundle("web", 5), bundle("db", 5)], ..Source::default() },
        cluster: patched(&Cluster::default(), json!({"metadata": {"name": "prod", "namespace": "fleet"}})),
        deployments: vec![deployment("web", "repo"), deployment("db", "repo")],
        reach: Reach::Direct,
        site_hold: None,
        is_in_scope: true,
        now: time(100),
    }
}

fn leaving(departure: Departure) -> Scene {
    let scene = pruning().leaving("web", departure);
    match departure {
        Removed => scene.bundle("web", annotated(annotation::REMOVED, "")),
        Untargeted | Mistargeted => {
            scene.bundle("web", json!({"spec": {"targets": [{"clusterName": "other"}]}})).matching("web", 0)
        }
        Deleted => scene,
    }
}

impl Scene {
    fn and(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn deployment(mut self, name: &str, patch: Value) -> Self {
        let deployment = self.deployments.iter_mut().find(|it| it.name_str() == name).unwrap();
        *deployment = patched(deployment, patch);
        self
    }

    fn bundle(mut self, name: &str, patch: Value) -> Self {
        let bundle = self.source.bundles.iter_mut().find(|it| it.name_str() == name).unwrap();
        *bundle = patched(bundle, patch);
        self
    }

    /// The Bundle controller has found that many clusters for it.
    fn matching(self, name: &str, count: usize) -> Self {
        self.bundle(name, json!({"status": {"observedGeneration": 1, "partitions": [{"count": count}]}}))
    }

    fn cluster(self, patch: Value) -> Self {
        Self { cluster: patched(&self.cluster, patch), ..self }
    }

    fn paused(self) -> Self {
        self.cluster(json!({"spec": {"paused": true}}))
    }

    fn leaving(self, name: &str, departure: Departure) -> Self {
        self.deployment(name, annotated(annotation::LEAVING, &format!("{departure}/1")))
    }

    fn saying(self, name: &str, intent: Value) -> Self {
        self.deployment(name, json!({"status": {"intent": intent}}))
    }

    fn with_broken_sibling(self) -> Self {
        self.saying("db", json!({"unknown": "cannot be rendered"}))
    }

    fn confirming(self, kind: &str) -> Self {
        self.and(|it| it.source.confirm = vec![kind.into()])
    }

    fn approved(self) -> Self {
        self.and(|it| it.source.approval = Some(it.source.version.clone()))
    }

    /// Under an agent that says nothing of what it wants, and asks for no clearance.
    fn stock(self) -> Self {
        let scene = self.saying("web", Value::Null).saying("db", Value::Null);
        Self { reach: Reach::Agent(Agent::Alive { silent_in: Default::default() }), ..scene }
    }

    /// After the controller has written the clearance and used up the approval.
    fn told(self) -> Self {
        let text = self.clearance().text();
        self.deployment("web", annotated(Clearance::KEY, &text)).and(|it| it.source.approval = None)
    }

    fn order(&self) -> Option<Order> {
        let (candidates, is_in_scope) =
            (candidates([&self.cluster], []), |it: &Bundle| self.is_in_scope || it.name_str() != "new");
        let site = Site {
            candidate: &candidates[0],
            reach: self.reach,
            deployments: &self.deployments,
            is_in_scope: &is_in_scope,
            hold: self.site_hold.clone(),
        };
        let mut orders = plan(REPO, &self.source, &site, self.now).into_iter();
        orders.find(|(it, _)| it.name_str() == "web").map(|(_, order)| order)
    }

    fn clearance(&self) -> Clearance {
        let Some(Order::Clear(Some(clearance))) = self.order() else { panic!("no clearance: {:?}", self.order()) };
        *clearance
    }

    fn answer(&self) -> String {
        match self.order() {
            None => "nothing".into(),
            Some(Order::Clear(None)) => "withdraw".into(),
            Some(Order::Remove { keep_resources: false }) => "remove".into(),
            Some(Order::Remove { keep_resources: true }) => "remove, keeping".into(),
            Some(Order::Clear(Some(clearance))) if clearance.held.is_some() => "hold the removal".into(),
            Some(Order::Clear(Some(clearance))) => clearance.standing_hold().map_or("go".into(), variant),
        }
    }
}

fn variant(hold: &Hold) -> String {
    format!("{hold:?}").split('(').next().unwrap().into()
}

#[rstest]
#[case::not_asking(pruning().saying("web", json!({"needsClearance": false})), "nothing")]
#[case::no_longer_asking(pruning().told().saying("web", json!({"needsClearance": false})), "withdraw")]
#[case::of_another_source(
    pruning().deployment("web", json!({"metadata": {"labels": {label::REPO_NAME: "x"}}})), "nothing"
)]
#[case::pruning(pruning(), "go")]
#[case::uninstalling(leaving(Removed).saying("web", json!({"leaving": "Removed/1", "uninstall": "Emptied"})), "go")]
#[case::uninstalled(leaving(Removed).saying("web", json!({"leaving": "Removed/1", "uninstall": "Done"})), "remove")]
#[case::uninstalled_once_before(
    leaving(Removed).saying("web", json!({"leaving": "Removed/0", "uninstall": "Done"})), "go"
)]
fn a_deployment_is_answered_while_it_asks(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

#[rstest]
#[case::paused(pruning().paused(), "Frozen")]
#[case::paused_and_removed(leaving(Removed).paused(), "Frozen")]
#[case::the_source_is_paused(leaving(Removed).and(|it| it.source.is_paused = true), "Frozen")]
#[case::the_bundle_is_paused(leaving(Untargeted).bundle("web", json!({"spec": {"paused": true}})), "Frozen")]
#[case::outside_its_window(leaving(Removed).cluster(json!({"status": {"scheduled": true}})), "Frozen")]
#[case::within_its_window(
    leaving(Removed).cluster(json!({"status": {"scheduled": true, "activeSchedule": true}})), "go"
)]
#[case::a_sibling_is_gated(leaving(Removed).deployment("db", json!({"spec": {"stagedDeploymentID": "v2"}})), "Frozen")]
#[case::renamed_behind_a_gate(behind_a_gate(leaving(Removed)), "Frozen")]
#[case::behind_a_rollout_that_has_timed_out(
    behind_a_gate(leaving(Removed))
        .bundle("new", json!({"status": {"failures": [{"condition": "Reconciling", "reason": "TimedOut"}]}})),
    "Frozen"
)]
fn a_frozen_cluster_loses_nothing(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

fn with_new_bundle(scene: Scene) -> Scene {
    scene.and(|it| it.source.bundles.push(bundle("new", 5)))
}

fn behind_a_gate(scene: Scene) -> Scene {
    let status = json!({"observedGeneration": 1, "conditions": [{"type": "Accepted", "status": "True"}]});
    with_new_bundle(scene).bundle("new", json!({"spec": {"rolloutStrategy": {"maxUnavailable": 1}}, "status": status}))
}

fn failing_on(cluster: Option<&str>, generation: i64) -> Scene {
    let failure = json!({"condition": "Ready", "reason": "ManifestInvalid", "cluster": cluster});
    let status = json!({"observedGeneration": generation, "failures": [failure], "partitions": [{"count": 1}]});
    with_new_bundle(pruning()).bundle("new", json!({"status": status}))
}

/// The new Bundle has reached some other cluster.
fn targeting(target: Value) -> Scene {
    with_new_bundle(pruning()).bundle("new", json!({"spec": {"targets": [target]}})).matching("new", 1)
}

#[rstest]
#[case::the_source_failed(pruning().and(|it| it.source.hold = Some(Hold::Unknown("a folder".into()))), "Unknown")]
#[case::the_source_is_being_read(
    pruning().and(|it| it.source.hold = Some(Hold::Pending("a commit".into()))), "Pending"
)]
#[case::a_group_is_unreadable(pruning().and(|it| it.site_hold = Some(Hold::Unknown("a group".into()))), "Unknown")]
#[case::a_new_bundle_is_not_fanned_out(with_new_bundle(pruning()), "Pending")]
#[case::a_change_is_not_fanned_out(pruning().bundle("db", json!({"metadata": {"generation": 2}})), "Pending")]
#[case::a_bundle_cannot_be_fanned_out(failing_on(None, 1), "Unknown")]
#[case::to_this_cluster(failing_on(Some("fleet/prod"), 1), "Unknown")]
#[case::to_another_cluster(failing_on(Some("fleet/test"), 1), "Pending")]
#[case::in_an_older_version(failing_on(None, 0), "Pending")]
#[case::a_bundle_is_for_another_cluster(targeting(json!({"clusterName": "test"})), "go")]
#[case::a_bundle_is_out_of_scope(with_new_bundle(pruning()).matching("new", 1).and(|it| it.is_in_scope = false), "go")]
#[case::a_bundle_may_be_for_this_one(
    targeting(json!({"clusterSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}})), "Unknown"
)]
#[case::a_sibling_has_not_rendered(pruning().deployment("db", json!({"spec": {"deploymentID": "v2"}})), "Pending")]
#[case::a_sibling_cannot_render(pruning().with_broken_sibling(), "Unknown")]
#[case::a_siblings_change_is_paused(
    pruning().deployment("db", json!({"spec": {"deploymentID": "v2", "paused": true}})), "Unknown"
)]
#[case::a_sibling_failed_after_rendering(
    pruning().deployment("db", json!({"status": {"appliedDeploymentID": "v0"}})), "go"
)]
#[case::a_sibling_is_about_to_leave(pruning().bundle("db", annotated(annotation::REMOVED, "")), "Pending")]
#[case::a_sibling_is_leaving(pruning().bundle("db", annotated(annotation::REMOVED, "")).leaving("db", Removed), "go")]
#[case::a_stranger_is_silent(
    pruning().and(|it| it.deployments.push(deployment("x", "other"))).saying("x", json!({"unknown": "broke"})), "go"
)]
fn not_knowing_means_hold(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

fn beside(neighbour: Neighbour) -> Scene {
    pruning().and(|it| it.source.same_branch.push(Neighbour { name: "other".into(), ..neighbour }))
}

fn changed_at(commit: i64) -> Scene {
    beside(Neighbour { bundles: vec![bundle("next", commit)], ..Neighbour::default() })
}

fn unbuilt_since(commit: i64) -> Scene {
    beside(Neighbour { unbuilt: Some((Hold::Unknown("a folder".into()), fetch(commit))), ..Neighbour::default() })
}

#[rstest]
#[case::has_not_fetched(
    beside(Neighbour { hold: Some(Hold::Pending("a commit".into())), ..Default::default() }), "Pending"
)]
#[case::is_silent_on_this_commit(changed_at(5), "Pending")]
#[case::has_rendered_this_commit(changed_at(5).and(|it| it.deployments.push(deployment("next", "other"))), "go")]
#[case::was_silent_before(changed_at(4), "go")]
#[case::broke_with_this_commit(unbuilt_since(5), "Unknown")]
#[case::was_broken_before(unbuilt_since(4), "go")]
fn a_neighbour_counts_for_what_the_same_commit_changed(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

fn with_nothing_left() -> Scene {
    leaving(Removed).saying("db", json!({"count": 0}))
}

#[rstest]
#[case::a_folder_is_removed(leaving(Removed), "go")]
#[case::a_clusters_label_is_removed(leaving(Untargeted), "go")]
#[case::a_target_matches_nothing(leaving(Mistargeted), "Typo")]
#[case::a_path_matches_nothing(leaving(Removed).bundle("web", annotated(annotation::REMOVED, "a path")), "Typo")]
#[case::a_new_bundle_matches_nothing(targeting(json!({"clusterName": "prdo"})).matching("new", 0), "Typo")]
#[case::a_new_bundle_failed_before_it_was_matched(
    targeting(json!({"clusterName": "test"})).bundle("new", json!({"status": {"partitions": null}})), "Pending"
)]
#[case::a_siblings_target_matches_nothing(
    pruning().bundle("db", json!({"spec": {"targets": [{"clusterName": "prdo"}]}})).leaving("db", Mistargeted), "Typo"
)]
#[case::no_object_is_left(with_nothing_left(), "Typo")]
#[case::as_is_allowed(with_nothing_left().deployment("db", json!({"spec": {"options": {"allowEmpty": true}}})), "go")]
fn a_typo_holds(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

fn approved_by_name(name: &str) -> Scene {
    leaving(Mistargeted).and(|it| it.source.approved_bundles = vec![name.into()])
}

#[rstest]
#[case::a_silence(pruning().with_broken_sibling().approved(), "go")]
#[case::a_typo(leaving(Mistargeted).approved(), "go")]
#[case::no_freeze(leaving(Mistargeted).paused().approved(), "Frozen")]
#[case::of_this_bundle(approved_by_name("web"), "go")]
#[case::not_of_another(approved_by_name("db"), "Typo")]
#[case::once_it_is_used_up(leaving(Mistargeted).approved().told(), "go")]
#[case::not_at_a_later_commit(leaving(Mistargeted).approved().and(|it| it.source.version = "6".into()), "Typo")]
#[case::nor_once_passed_on(leaving(Mistargeted).approved().told().and(|it| it.source.version = "6".into()), "Typo")]
#[case::nor_a_hold_that_comes_later(pruning().approved().told().with_broken_sibling(), "Unknown")]
#[case::nor_for_a_later_order(pruning().approved().told().leaving("web", Mistargeted), "Typo")]
fn an_approval_lifts(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

fn source_deleted() -> Scene {
    leaving(Deleted).and(|it| it.source.is_deleting = true)
}

#[rstest]
#[case::on_a_paused_cluster(leaving(Deleted).paused(), "go")]
#[case::beside_a_broken_sibling(leaving(Deleted).with_broken_sibling(), "go")]
#[case::with_kubectl(pruning().paused().deployment("web", json!({"metadata": {"deletionTimestamp": time(0)}})), "go")]
#[case::not_before_its_siblings(source_deleted(), "Pending")]
#[case::but_with_them(source_deleted().leaving("db", Deleted), "go")]
fn what_a_person_deletes_goes(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

fn away(scene: Scene) -> Scene {
    Scene { reach: Reach::Agent(Agent::Silent { last_seen: time(0).into(), since: time(1).into() }), ..scene }
}

fn stock() -> Scene {
    leaving(Removed).stock()
}

const HELD: &str = "hold the removal";

#[rstest]
#[case::free(stock(), "remove")]
#[case::keeping(stock().and(|it| it.source.keep_resources = true), "remove, keeping")]
#[case::paused(stock().paused(), HELD)]
#[case::a_typo(leaving(Mistargeted).stock(), HELD)]
#[case::a_typo_approved(leaving(Mistargeted).stock().approved(), "remove")]
#[case::a_sibling_has_not_applied(stock().deployment("db", json!({"spec": {"deploymentID": "v2"}})), HELD)]
#[case::unconfirmed(stock().confirming("ConfigMap"), HELD)]
#[case::confirmed(stock().confirming("ConfigMap").approved(), "remove")]
#[case::with_no_listed_kind(stock().confirming("Secret"), "remove")]
#[case::with_its_list_cut_short(
    stock().confirming("Secret").deployment("web", json!({"status": {"incompleteState": true}})), HELD
)]
#[case::with_nothing_to_confirm(
    stock().confirming("ConfigMap").and(|it| it.source.keep_resources = true), "remove, keeping"
)]
#[case::our_agent_has_yet_to_speak_of_it(Scene { reach: stock().reach, ..leaving(Removed).saying("web", Value::Null) }, "go")]
#[case::our_agent_asks(Scene { reach: stock().reach, ..leaving(Removed) }, "go")]
#[case::and_is_waited_for(away(leaving(Removed)), "go")]
#[case::except_by_a_person(away(leaving(Deleted)), "remove")]
#[case::who_still_has_to_confirm(away(leaving(Deleted)).confirming("ConfigMap"), HELD)]
#[case::no_agent_ever_came(Scene { reach: Reach::Agent(Agent::NeverSeen), ..stock() }, "remove")]
fn where_no_clearance_is_asked_for_the_removal_is_held(#[case] scene: Scene, #[case] answer: &str) {
    assert_eq!(scene.answer(), answer);
}

#[rstest]
#[case::at_once_if_it_will_last(stock().paused(), 0, true)]
#[case::not_while_it_is_a_wait(with_new_bundle(stock()), 9, false)]
#[case::once_the_wait_has_lasted(with_new_bundle(stock()), 10, true)]
fn a_held_removal_is_reported(#[case] scene: Scene, #[case] seconds: i64, #[case] is_reported: bool) {
    let held = scene.told().and(|it| it.now += SignedDuration::from_secs(seconds)).clearance().held.unwrap();
    assert_eq!(held.is_reported, is_reported);
    assert!(held.message.contains("ConfigMap shop/web"), "{held:?}");
}

#[test]
fn a_clearance_passes_on_what_only_the_source_knows() {
    let clearance = leaving(Removed).confirming("pvc").and(|it| it.source.keep_resources = true).clearance();
    assert_eq!((clearance.deployment_id.as_str(), clearance.leaving.as_str()), ("v1", "Removed/1"));
    assert_eq!((clearance.confirm, clearance.keep_resources, clearance.approved), (vec!["pvc".into()], true, None));
}

#[test]
fn a_clearance_says_which_versions_it_heard() {
    let newer = json!({"spec": {"deploymentID": "v2"}, "status": {"intent": {"deploymentID": "v2"}}});
    let (before, after) = (pruning().clearance().heard, pruning().deployment("db", newer).clearance().heard);
    assert_ne!(before.unwrap(), after.unwrap());
}

fn both_leaving() -> Scene {
    leaving(Deleted).leaving("db", Deleted)
}

fn depending(scene: Scene, dependent: &str, on: &str) -> Scene {
    scene.deployment(dependent, json!({"spec": {"dependsOn": [{"name": on}]}}))
}

fn deploying(scene: Scene, name: &str, api_version: &str, kind: &str) -> Scene {
    scene.deployment(name, json!({"status": {"resources": [{"apiVersion": api_version, "kind": kind, "name": name}]}}))
}

#[rstest]
#[case::unrelated(both_leaving(), None)]
#[case::a_dependent(depending(both_leaving(), "db", "web"), Some("db"))]
#[case::a_dependency(depending(both_leaving(), "web", "db"), None)]
#[case::a_circle(depending(depending(both_leaving(), "db", "web"), "web", "db"), None)]
#[case::a_dependent_that_stays(depending(leaving(Deleted), "db", "web"), None)]
#[case::an_emptied_dependent(
    depending(both_leaving(), "db", "web").saying("db", json!({"leaving": "Deleted/1", "uninstall": "Emptied"})), None
)]
#[case::an_operators_objects(
    deploying(deploying(both_leaving(), "web", "apps/v1", "Deployment"), "db", "example.com/v1", "Widget"),
    Some("db")
)]
fn bundles_leave_in_reverse_order(#[case] scene: Scene, #[case] first: Option<&str>) {
    assert_eq!(scene.clearance().after.as_deref(), first);
}

#[rstest]
#[case::finished(None, None)]
#[case::under_way(Some(""), Some("Pending"))]
#[case::failed(Some("a folder is broken"), Some("Unknown"))]
fn an_unfinished_apply_holds(#[case] note: Option<&str>, #[case] expected: Option<&str>) {
    let noted = note.map(|note| patched(&bundle("db", 5), annotated(annotation::INCOMPLETE, note)));
    let bundles = Vec::from_iter(noted.into_iter().chain([bundle("web", 5)]));
    assert_eq!(incomplete(&bundles).as_ref().map(variant).as_deref(), expected);
}
