//! Revisions that a person makes with Helm.

use super::prelude::*;
use crate::deploy::model::record::Status;
use crate::deploy::model::record::notes::Notes;
use crate::deploy::model::release::Release;

/// As `helm rollback web 1` leaves the records.
fn rolled_back(world: World, status: Status) -> World {
    world.and(|world| {
        let (records, serial) = (world.cluster.records.clone(), world.cluster.serial());
        let (first, rendering) = records[0].clone();
        let revision = records.last().unwrap().0.revision + 1;
        let copy =
            Release { revision, status, resource_version: serial, is_by_hand: true, notes: Notes::default(), ..first };
        world.cluster.records.push((copy, rendering));
    })
}

fn second() -> [Value; 3] {
    [map("a").changed(), map("new"), map("h").hook("pre-upgrade")]
}

fn undone(status: Status) -> World {
    let world = deployed(&[map("a"), map("old")]).push(&second()).passed();
    rolled_back(world, status).deleted("new").existing(map("old").of("web")).existing(map("a"))
}

fn correcting(world: World) -> World {
    world.spec("correctDrift", json!({"enabled": true}))
}

const STANDS: &str = "a drifted, new is missing, old drifted";
const REDONE: &str = "delete h, create h, create new, delete old";

#[rstest]
#[case::stands(undone(Status::Deployed), "", STANDS)]
#[case::after_a_restart(undone(Status::Deployed).passed().restarted(), "", STANDS)]
#[case::on_top_of_another(rolled_back(undone(Status::Deployed), Status::Deployed), "", STANDS)]
#[case::to_the_same_objects(
    rolled_back(deployed(&[map("a")]), Status::Deployed), "", "sh.helm.release.v1.web.v2 drifted"
)]
#[case::in_a_pause(correcting(undone(Status::Deployed)).paused(), "", STANDS)]
#[case::while_helm_is_at_work(correcting(undone(Status::PendingRollback)), "", STANDS)]
fn a_rollback(#[case] mut world: World, #[case] writes: &str, #[case] outcome: &str) {
    let pass = world.pass();
    assert_eq!([pass.all_writes(), pass.brief()[1].clone()], [writes, outcome]);
}

#[rstest]
#[case::a_push(undone(Status::Deployed).passed().push(&second()))]
#[case::a_sync(undone(Status::Deployed).passed().synced())]
#[case::a_correction(correcting(undone(Status::Deployed)))]
#[case::one_after_helm_has_given_up(correcting(undone(Status::PendingRollback)).passed().after(600))]
fn it_ends_and_leaves_no_orphan_with(#[case] mut world: World) {
    let [changes, outcome] = world.pass().brief();
    assert_eq!(
        [changes.replace("create new, apply a", "create new").replace("apply a + ", ""), outcome],
        [REDONE, "ready"]
    );
    assert_eq!(world.live("a")["data"]["key"], "changed");
}
