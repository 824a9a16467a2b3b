//! A table for each of the six rules. Each starts from an object that would be deleted, and changes one thing.

use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::api::deletion::Departure::{Deleted, Removed};
use crate::deploy::model::record::notes::Notes;
use crate::deploy::plan::tests::fixtures::*;
use crate::render::Skipped;

/// What the gate is asked. The controller has heard the deployments as they are.
struct Question {
    live: Value,
    cause: Cause,
    deployment: BundleDeployment,
    wanted: ObjectSet<'static>,
    peers: Vec<BundleDeployment>,
    clearance: Option<Clearance>,
    occupants: Option<Vec<Value>>,
    lineage: Lineage,
    keeps_all: bool,
    kept: Vec<ObjectId>,
    deletes_crds: bool,
}

fn found(live: Value) -> Question {
    Question {
        live,
        cause: Cause::Unwanted,
        deployment: wanting("web", &[]),
        wanted: ObjectSet::default(),
        peers: Vec::new(),
        clearance: Some(Clearance::default()),
        occupants: Some(Vec::new()),
        lineage: Lineage::default(),
        keeps_all: false,
        kept: Vec::new(),
        deletes_crds: true,
    }
}

fn ours(manifest: Value) -> Question {
    found(manifest.of("web"))
}

fn a_map() -> Question {
    ours(map("a"))
}

impl Question {
    fn to(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    fn own(self, change: impl FnOnce(BundleDeployment) -> BundleDeployment) -> Self {
        Self { deployment: change(self.deployment), ..self }
    }

    fn paused(self) -> Self {
        self.own(|it| it.spec("paused", true))
    }

    fn still_wanting(self, manifest: Value) -> Self {
        Self { wanted: object_set(&[manifest], &Notes::default()), ..self }
    }

    fn beside(mut self, peer: BundleDeployment) -> Self {
        self.peers.push(peer);
        self
    }

    fn cleared(self, clearance: impl Into<Option<Clearance>>) -> Self {
        Self { clearance: clearance.into(), ..self }
    }

    fn approved(self) -> Self {
        Self { clearance: self.clearance.map(approved), ..self }
    }

    fn around(self, occupant: Value) -> Self {
        Self { occupants: Some(vec![occupant]), ..self }
    }

    fn disposal(self) -> Disposal {
        let (deployment, peers, item) = (&self.deployment, peers(&self.peers), item(&self.live));
        let clearance = self.clearance.map(|it| Clearance { heard: heard(deployment, &self.peers, &it), ..it });
        let rules = DeletionRules {
            deployment,
            owner: &owner("web"),
            lineage: self.lineage,
            wanted: self.wanted,
            peers: &peers,
            clearance: clearance.as_ref(),
            hold: general_hold(deployment, &peers, clearance.as_ref()),
            keeps_all: self.keeps_all,
            kept: &self.kept,
            deletes_crds: self.deletes_crds,
            agent_namespace: "agent",
        };
        let occupants = self.occupants.map(|objects| Occupants {
            kind: item.id.is_crd().then(|| "Widget".into()),
            objects: objects.iter().map(|it| (it["kind"].as_str().unwrap().into(), LiveObject::of(it))).collect(),
        });
        dispose(&item, &LiveObject::of(&self.live), self.cause, occupants.as_ref(), &rules)
    }

    fn answer(self) -> String {
        match self.disposal() {
            Disposal::Delete(_) => "delete".into(),
            Disposal::HandTo(heir) => format!("hand to {heir}"),
            Disposal::Keep(reason) => format!("keep: {reason:?}"),
            Disposal::Hold(HoldReason::Rule(hold)) => format!("hold: {}", variant(&hold)),
            Disposal::Hold(reason) => format!("hold: {}", variant(&reason)),
        }
    }
}

fn heard(own: &BundleDeployment, peers: &[BundleDeployment], clearance: &Clearance) -> Option<u64> {
    let source = SourceRef::of(own).filter(|_| !is_deleted_by_hand(own))?;
    Some(hash_of_heard(peers.iter().chain([own]).filter(|it| has_a_say(source, &clearance.same_branch, it))))
}

fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").split('(').next().unwrap().into()
}

fn of_helm(release: &str) -> Value {
    map("a").annotated("meta.helm.sh/release-name", release).annotated("meta.helm.sh/release-namespace", "shop")
}

fn taken_back(old: BundleDeployment) -> Question {
    Question { lineage: succeeding("old"), ..found(map("a").of("old")) }.beside(old)
}

fn succeeding(bundle: &str) -> Lineage {
    Lineage { sets: vec![owner(bundle).set_id], releases: vec![owner(bundle).release] }
}

#[rstest]
#[case::ours(a_map(), "delete")]
#[case::of_our_release(found(of_helm("web")), "delete")]
#[case::of_the_bundle_before(Question { lineage: succeeding("old"), ..found(map("a").of("old")) }, "delete")]
#[case::back_with_the_bundle_before(taken_back(wanting("old", &[map("a")])), "keep: Wanted")]
#[case::which_has_not_applied_its_version(taken_back(wanting("old", &[map("a")]).spec("deploymentID", "v2")), "hand to old")]
#[case::of_another_bundle(found(map("a").of("db")), "keep: NotOurs")]
#[case::of_another_release(found(of_helm("db")), "keep: NotOurs")]
#[case::nobodys(found(map("a")), "keep: NotOurs")]
#[case::whatever_is_approved(found(map("a")).approved(), "keep: NotOurs")]
#[case::nobodys_to_recreate(found(map("a")).to(Cause::Recreation), "keep: NotOurs")]
#[case::a_hooks_namesake(found(job("a")).to(Cause::Rerun), "keep: NotOurs")]
#[case::a_hook_that_helm_ran(found(job("a").hook("pre-install")).to(Cause::Rerun), "delete")]
#[case::the_release_namespace(found(space("shop")).to(Cause::ReleaseNamespace).own(|it| it.leaving(Removed)), "delete")]
fn only_what_is_ours_is_deleted(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

fn listing_the_map() -> BundleDeployment {
    let resource = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": "a"});
    silent("db").with(json!({"status": {"appliedDeploymentID": "v1", "resources": [resource]}}))
}

#[rstest]
#[case::by_us(a_map().still_wanting(map("a")), "keep: Wanted")]
#[case::by_a_sibling(a_map().beside(wanting("db", &[map("a")])), "hand to db")]
#[case::by_a_stranger(a_map().beside(wanting("db", &[map("a")]).of_repo("other")), "hand to db")]
#[case::by_a_stranger_that_broke(
    a_map().beside(wanting("db", &[map("a")]).of_repo("other").unrenderable()), "hand to db"
)]
#[case::by_one_that_only_lists_it(a_map().beside(listing_the_map()), "hand to db")]
#[case::whatever_is_approved(a_map().beside(wanting("db", &[map("a")])).approved(), "hand to db")]
#[case::as_a_hook(a_map().beside(wanting("db", &[map("a").hook("pre-install")])), "keep: Wanted")]
#[case::as_it_is(a_map().to(Cause::Recreation).beside(wanting("db", &[map("a")])), "keep: Wanted")]
#[case::when_we_are_deleted(a_map().own(|it| it.leaving(Deleted)).beside(wanting("db", &[map("a")])), "keep: Wanted")]
#[case::by_one_that_leaves(a_map().beside(wanting("db", &[map("a")]).leaving(Removed)), "delete")]
#[case::only_its_namesake(a_map().beside(wanting("db", &[service("a"), map("b")])), "delete")]
fn what_is_wanted_stays(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

fn sibling() -> BundleDeployment {
    wanting("db", &[])
}

fn skipping(name: &str) -> ObjectSet<'static> {
    let skipped = Some(vec![Skipped { file: "a.yaml".into(), name: Some(name.into()) }]);
    object_set(&[], &Notes { skipped, ..Notes::default() })
}

fn sibling_skipping(name: &str) -> BundleDeployment {
    sibling().with(json!({"status": {"intent": {"objects": skipping(name).0}}}))
}

#[rstest]
#[case::no_clearance(a_map().cleared(None), "hold: Pending")]
#[case::the_controller_does_not_know(a_map().cleared(holding(Hold::Unknown)), "hold: Unknown")]
#[case::a_sibling_has_spoken(a_map().beside(sibling()), "delete")]
#[case::a_sibling_is_new(a_map().beside(silent("db")), "hold: Pending")]
#[case::a_sibling_spoke_of_an_older_version(a_map().beside(sibling().updated()), "hold: Pending")]
#[case::a_sibling_cannot_render(a_map().beside(sibling().unrenderable()), "hold: Unknown")]
#[case::a_siblings_change_is_paused(a_map().beside(sibling().updated().spec("paused", true)), "hold: Unknown")]
#[case::a_sibling_is_paused_with_no_change(a_map().beside(sibling().spec("paused", true)), "delete")]
#[case::a_sibling_is_outside_its_window(a_map().beside(sibling().updated().spec("offSchedule", true)), "hold: Frozen")]
#[case::a_sibling_is_gated(a_map().beside(sibling().gated()), "hold: Frozen")]
#[case::a_sibling_failed_after_rendering(
    a_map().beside(sibling().with(json!({"status": {"appliedDeploymentID": "v0"}}))), "delete"
)]
#[case::the_worst_silence_is_named(a_map().beside(silent("new")).beside(sibling().unrenderable()), "hold: Unknown")]
#[case::we_cannot_render(a_map().own(Deployment::unrenderable), "hold: Unknown")]
#[case::a_stranger_is_silent(a_map().beside(silent("db").of_repo("other")), "delete")]
#[case::a_stranger_cannot_render(a_map().beside(sibling().unrenderable().of_repo("other")), "delete")]
#[case::we_skip_its_namesake(Question { wanted: skipping("a"), ..a_map() }, "hold: Unknown")]
#[case::a_sibling_skips_its_namesake(a_map().beside(sibling_skipping("a")), "hold: Unknown")]
#[case::a_stranger_skips_its_namesake(a_map().beside(sibling_skipping("a").of_repo("other")), "delete")]
#[case::a_silence_is_approved(a_map().beside(sibling().unrenderable()).approved(), "delete")]
#[case::a_skipped_namesake_is_approved(a_map().beside(sibling_skipping("a")).approved(), "delete")]
#[case::no_silence_holds_a_hook(ours(job("a")).to(Cause::Rerun).beside(silent("db")).cleared(None), "delete")]
#[case::or_what_a_person_deletes(a_map().own(|it| it.leaving(Deleted)).beside(silent("db")), "delete")]
fn not_knowing_means_hold(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

#[rstest]
#[case::paused(a_map().paused(), "hold: Frozen")]
#[case::outside_its_window(a_map().own(|it| it.spec("offSchedule", true)), "hold: Frozen")]
#[case::not_reached_by_the_rollout(a_map().own(Deployment::gated), "hold: Frozen")]
#[case::reached_by_the_rollout(a_map().own(|it| it.spec("stagedDeploymentID", "v1")), "delete")]
#[case::by_the_controllers_word(a_map().own(|it| it.leaving(Removed)).cleared(holding(Hold::Frozen)), "hold: Frozen")]
#[case::paused_and_approved(a_map().paused().approved(), "hold: Frozen")]
#[case::by_the_controllers_word_and_approved(a_map().cleared(holding(Hold::Frozen)).approved(), "hold: Frozen")]
#[case::for_a_recreation(a_map().paused().to(Cause::Recreation), "hold: Frozen")]
#[case::for_a_rerun(ours(job("a")).paused().to(Cause::Rerun), "hold: Frozen")]
#[case::not_for_a_person(a_map().paused().own(|it| it.leaving(Deleted)), "delete")]
fn a_frozen_cluster_loses_nothing(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

#[rstest]
#[case::held(a_map().cleared(holding(Hold::Typo)), "hold: Typo")]
#[case::approved(a_map().cleared(holding(Hold::Typo)).approved(), "delete")]
fn a_typo_deletes_nothing(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

#[rstest]
#[case::keep_resources(Question { keeps_all: true, ..a_map() }, "keep: Promised")]
#[case::keep_resources_of_a_former_release(Question { kept: vec![item(&map("a")).id], ..a_map() }, "keep: Promised")]
#[case::resource_policy(ours(map("a").kept()), "keep: Promised")]
#[case::the_prune_label(ours(map("a").labelled("objectset.rio.cattle.io/prune", "false")), "keep: Promised")]
#[case::whatever_is_approved(ours(map("a").kept()).approved(), "keep: Promised")]
#[case::with_no_need_for_clearance(ours(map("a").kept()).cleared(None), "keep: Promised")]
#[case::the_default_namespace(ours(space("default")), "keep: Promised")]
#[case::a_namespace_of_kubernetes(found(space("kube-system")).to(Cause::ReleaseNamespace), "keep: Promised")]
#[case::a_namespace_of_fleet(ours(space("cattle-fleet-system")), "keep: Promised")]
#[case::the_agents_namespace(ours(space("agent")), "keep: Promised")]
#[case::only_named_like_one(ours(map("default")), "delete")]
#[case::a_crd(Question { deletes_crds: false, ..ours(crd()) }, "keep: Promised")]
#[case::a_crd_under_delete_crd_resources(ours(crd()), "delete")]
#[case::recreating_what_is_kept(ours(map("a").kept()).to(Cause::Recreation), "keep: Promised")]
#[case::recreating_a_claim(ours(claim("a")).to(Cause::Recreation), "keep: Irreplaceable")]
#[case::recreating_a_custom_resource(ours(widget("a")).to(Cause::Recreation), "keep: Irreplaceable")]
#[case::recreating_a_service(ours(service("a")).to(Cause::Recreation), "delete")]
#[case::a_kept_hook(ours(map("a").hook("pre-install").kept()).to(Cause::Rerun), "keep: Promised")]
fn what_is_promised_stays(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

fn a_namespace() -> Question {
    ours(space("n"))
}

fn within() -> Value {
    map("a").with(json!({"metadata": {"namespace": "n"}}))
}

#[rstest]
#[case::empty(a_namespace(), "delete")]
#[case::not_looked_into(Question { occupants: None, ..a_namespace() }, "hold: Uninspected")]
#[case::around_what_nobody_claims(a_namespace().around(within()), "delete")]
#[case::around_what_is_kept(a_namespace().around(within().kept()), "keep: Occupied")]
#[case::around_what_a_bundle_left(a_namespace().around(within().of("db")), "keep: Occupied")]
#[case::around_what_we_want(a_namespace().still_wanting(within()), "keep: Occupied")]
#[case::around_what_a_stranger_wants(
    a_namespace().beside(wanting("db", &[within()]).of_repo("other")), "keep: Occupied"
)]
#[case::around_our_record(ours(space("shop")), "keep: Occupied")]
#[case::around_what_is_leaving(
    a_namespace().around(within().of("db")).beside(sibling().leaving(Removed)), "hold: Vacating"
)]
#[case::around_what_a_sibling_wants(a_namespace().beside(wanting("db", &[within()])), "keep: Occupied")]
#[case::not_on_a_siblings_old_word(
    a_namespace().beside(wanting("db", &[within()]).spec("deploymentID", "next")), "hold: Pending"
)]
#[case::whatever_is_approved(a_namespace().around(within().kept()).approved(), "keep: Occupied")]
#[case::a_crd_of_what_is_kept(ours(crd()).around(widget("w").kept()), "keep: Occupied")]
#[case::a_crd_of_what_we_want(ours(crd()).still_wanting(widget("w")), "keep: Occupied")]
#[case::a_crd_of_what_another_wants(ours(crd()).beside(wanting("db", &[widget("w")])), "keep: Occupied")]
fn a_namespace_or_crd_stays_for_what_it_holds(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

fn guarding_claims(manifest: Value) -> Question {
    ours(manifest).cleared(confirming("PersistentVolumeClaim"))
}

fn set_with_claims() -> Value {
    object("StatefulSet", "a").spec("persistentVolumeClaimRetentionPolicy", json!({"whenDeleted": "Delete"}))
}

#[rstest]
#[case::listed(guarding_claims(claim("a")), "hold: Unconfirmed")]
#[case::confirmed(guarding_claims(claim("a")).approved(), "delete")]
#[case::not_listed(guarding_claims(map("a")), "delete")]
#[case::deleted_by_a_person(guarding_claims(claim("a")).own(|it| it.leaving(Deleted)), "hold: Unconfirmed")]
#[case::within_a_namespace(guarding_claims(space("n")).around(claim("a")), "hold: Unconfirmed")]
#[case::with_a_stateful_set(guarding_claims(set_with_claims()), "hold: Unconfirmed")]
#[case::left_by_its_recreation(guarding_claims(set_with_claims()).to(Cause::Recreation), "delete")]
#[case::as_a_hook(guarding_claims(claim("a").hook("pre-install")).to(Cause::Rerun), "hold: Unconfirmed")]
#[case::recreated(a_map().cleared(confirming("ConfigMap")).to(Cause::Recreation), "hold: Unconfirmed")]
#[case::the_list_is_not_known(a_map().cleared(None).to(Cause::Recreation), "hold: Pending")]
fn a_listed_kind_needs_confirming(#[case] question: Question, #[case] answer: &str) {
    assert_eq!(question.answer(), answer);
}

#[rstest]
#[case::pruned(object("StatefulSet", "a"), Cause::Unwanted, false)]
#[case::recreated(object("StatefulSet", "a"), Cause::Recreation, true)]
#[case::another_kind_recreated(app("a"), Cause::Recreation, false)]
fn a_permit_is_for_the_object_as_it_was_seen(#[case] live: Value, #[case] cause: Cause, #[case] leaves_pods: bool) {
    let live = live.with(json!({"metadata": {"uid": "u", "resourceVersion": "7"}}));
    let Disposal::Delete(permit) = ours(live).to(cause).disposal() else { panic!("it is not deleted") };
    assert_eq!((permit.uid(), permit.resource_version(), permit.leaves_dependents()), ("u", 7, leaves_pods));
}

/// With no sibling's silence to go by, which could hide a missing check.
#[rstest]
#[case::free(silent("web"), Some(Clearance::default()), None)]
#[case::paused(silent("web").spec("paused", true), Some(Clearance::default()), Some("Frozen"))]
#[case::outside_its_window(silent("web").spec("offSchedule", true), Some(Clearance::default()), Some("Frozen"))]
#[case::gated(silent("web").gated(), Some(Clearance::default()), Some("Frozen"))]
#[case::leaving_with_a_stale_spec(
    silent("web").gated().spec("paused", true).leaving(Removed), Some(Clearance::default()), None
)]
#[case::not_cleared(silent("web"), None, Some("Pending"))]
#[case::held(silent("web"), Some(holding(Hold::Unknown)), Some("Unknown"))]
#[case::approved(silent("web"), Some(approved(holding(Hold::Unknown))), None)]
fn a_deployment_is_held_by_its_spec_or_its_clearance(
    #[case] deployment: BundleDeployment,
    #[case] clearance: Option<Clearance>,
    #[case] expected: Option<&str>,
) {
    let hold = general_hold(&deployment, &Peers::default(), clearance.as_ref());
    assert_eq!(hold.as_ref().map(variant).as_deref(), expected);
}

fn neighbour() -> BundleDeployment {
    wanting("next", &[]).of_repo("same-branch")
}

#[rstest]
#[case::the_same(&[sibling(), neighbour()], false)]
#[case::with_a_stranger(&[sibling(), neighbour(), silent("x").of_repo("other")], false)]
#[case::a_sibling_is_not_seen_yet(&[neighbour()], true)]
#[case::a_sibling_has_come(&[sibling(), neighbour(), wanting("new", &[])], true)]
#[case::a_neighbour_has_changed(&[sibling(), neighbour().updated()], true)]
fn a_clearance_is_good_only_for_the_deployments_it_heard(#[case] seen: &[BundleDeployment], #[case] holds: bool) {
    let (own, clearance) =
        (wanting("web", &[]), Clearance { same_branch: vec!["same-branch".into()], ..Default::default() });
    let clearance = Clearance { heard: heard(&own, &[sibling(), neighbour()], &clearance), ..clearance };
    let hold = general_hold(&own, &peers(seen), Some(&clearance));
    assert_eq!(hold.as_ref().map(variant).as_deref(), holds.then_some("Pending"));
}

#[rstest]
#[case("PersistentVolumeClaim", "PersistentVolumeClaim", true)]
#[case(" persistentvolumeclaims", "PersistentVolumeClaim", true)]
#[case("pvc", "PersistentVolumeClaim", true)]
#[case("statefulsets.apps", "StatefulSet", true)]
#[case("ingresses", "Ingress", true)]
#[case("networkpolicies", "NetworkPolicy", true)]
#[case("PersistentVolume", "PersistentVolumeClaim", false)]
#[case("PersistentVolumeClaim", "PersistentVolume", false)]
#[case("pv", "PersistentVolumeClaim", false)]
#[case("", "Secret", false)]
fn a_kind_is_listed_as_kubectl_names_it(#[case] listed: &str, #[case] kind: &str, #[case] holds: bool) {
    let hold = |clearance| confirmation(["ConfigMap", kind].into_iter(), &clearance);
    assert_eq!(
        hold(confirming(listed)),
        holds.then(|| Hold::Unconfirmed(format!("spec.confirmDeletion lists {kind}")))
    );
    assert_eq!(hold(approved(confirming(listed))), None);
}

const APPROVE: &str = "`plimsoll approve gitrepo/repo -n fleet-local --deletions`";

#[rstest]
#[case::pending(Hold::Pending, true)]
#[case::unknown(Hold::Unknown, true)]
#[case::typo(Hold::Typo, true)]
#[case::unconfirmed(Hold::Unconfirmed, true)]
#[case::frozen(Hold::Frozen, false)]
fn a_hold_names_the_objects_the_cause_and_the_way_out(#[case] hold: fn(String) -> Hold, #[case] can_be_approved: bool) {
    let subjects = ["a", "b", "c", "d", "e"].map(String::from);
    let failure = held(&silent("web"), None, &subjects, &hold("db is late".into()));
    assert_eq!((failure.reason, failure.tolerated), (Reason::DeletionHeld, true));
    assert_eq!(failure.place.object.as_deref(), Some("a"));
    assert!(failure.message().starts_with("not deleting a, b, c (and 2 more), because db is late; "), "{failure}");
    assert_eq!(failure.message().contains(APPROVE), can_be_approved, "{failure}");
}

#[test]
fn long_words_do_not_cut_off_the_way_out() {
    let long = "long words ".repeat(1000);
    let failure = held(&silent("web"), None, std::slice::from_ref(&long), &Hold::Unknown(long.clone()));
    assert!(failure.message().ends_with(APPROVE), "{failure}");
}

#[test]
fn without_a_source_it_is_the_bundle_that_is_approved() {
    let clearance = Clearance { approves_bundle: true, ..Clearance::default() };
    let failure = held(&silent("web"), Some(&clearance), &["a".into()], &Hold::Typo("of a slip".into()));
    assert!(failure.message().contains("plimsoll approve bundle/web -n fleet-local"), "{failure}");
}
