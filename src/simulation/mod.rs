//! Plays seeded stories through the real plan functions, against a model of git and clusters with no server.
//!
//! `STORIES=0..1000000` picks the seeds. The controllers' and the deployer's I/O is modelled; what they decide is not.

mod cluster;
mod controller;
mod deployer;
mod git;
mod judge;
mod pass;
mod repo;
mod requests;
mod story;
mod upstream;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use self::git::{Break, Thing};
use self::judge::Violation;
use self::story::{Edit, Event, Story};
use self::world::World;

const DEFAULT_SEEDS: Range<u64> = 0..2000;

fn play(story: &Story) -> Result<(), Violation> {
    World::new(story).play(story)
}

fn trace(story: &Story) -> Vec<String> {
    let mut world = World::new(story);
    world.trace = Some(Vec::new());
    let end = format!("{:?}", world.play(story));
    world.trace.into_iter().flatten().chain([end]).collect()
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("STORIES") else { return DEFAULT_SEEDS };
    let parsed = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    parsed.filter(|seeds| !seeds.is_empty()).expect("STORIES is a range of seeds, such as 0..1000")
}

fn explain(seed: u64, violation: &Violation) -> String {
    let story = Story::of(seed).shrunk(|story| play(story).is_err_and(|it| it.rule == violation.rule));
    let mut lines = trace(&story);
    lines.drain(..lines.len().saturating_sub(200));
    format!("STORIES={seed}..{} breaks {:?}. Shrunk:\n{story:?}\n{}", seed + 1, violation.rule, lines.join("\n"))
}

#[test]
fn no_story_breaks_a_rule() {
    let seeds = seeds();
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|it| seeds.contains(it));
        let failed = mine.filter_map(|seed| Some((seed, play(&Story::of(seed)).err()?))).next();
        failed.inspect(|_| next.store(seeds.end, Ordering::Relaxed))
    };
    let first = std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().filter_map(|worker| worker.join().expect("no story panics")).min_by_key(|(seed, _)| *seed)
    });
    let explained = first.map(|(seed, violation)| explain(seed, &violation));
    assert!(explained.is_none(), "{}", explained.unwrap_or_default());
}

#[test]
fn a_seed_repeats_its_story_exactly() {
    let traces: Vec<_> = (0..20).map(|seed| trace(&Story::of(seed))).collect();
    assert_eq!(traces, Vec::from_iter((0..20).map(|seed| trace(&Story::of(seed)))));
    assert!(traces.iter().flatten().any(|line| line.contains(" deletes ")), "no story deletes anything");
}

#[test]
fn a_story_shrinks_to_what_makes_it_fail() {
    let is_culprit = |edit: &Edit| matches!(edit, Edit::Break(_, Break::PreHook) | Edit::Drop(Thing::Claim));
    let fails = |story: &Story| {
        story.steps.iter().any(|step| matches!(&step.event, Event::Push(edits) if edits.iter().any(is_culprit)))
    };
    let story = (0..).map(Story::of).find(|story| story.steps.len() > 3 && fails(story)).expect("a long story");
    let Story { repos, clusters, start, steps } = story.shrunk(fails);
    assert_eq!((repos, clusters, start.len(), steps.len()), (1, 1, 0, 1));
    assert!(matches!(&steps[0].event, Event::Push(edits) if edits.len() == 1));
}
