//! What happens in one run: made from a seed, and made smaller when it fails.

use fastrand::Rng;

use super::git::{Break, Commit, Folder, Thing};

const FOLDERS: u8 = 6;

/// One change to a commit. A folder is picked by its position, so an edit still means something in a shrunk story.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    /// Adds it or moves it. A folder that is not there is made, which is a split.
    Put(Thing, u8),
    Drop(Thing),
    Rename(u8, u8),
    Remove(u8),
    Change(u8),
    /// A change that the server refuses as immutable.
    Reshape(u8),
    Release(u8, Option<u8>),
    Namespace(u8),
    Retarget(u8),
    Gate(u8),
    Atomic(u8),
    Force(u8),
    KeepResources(u8),
    Hook(u8),
    Break(u8, Break),
    Mend(u8),
}

impl Edit {
    fn any(rng: &mut Rng) -> Self {
        let (folder, thing) = (rng.u8(..FOLDERS), Thing::ALL[rng.usize(..Thing::ALL.len())]);
        match rng.u8(..26) {
            0..5 => Self::Put(thing, folder),
            5..7 => Self::Drop(thing),
            7..11 => Self::Rename(folder, rng.u8(..FOLDERS)),
            11 => Self::Remove(folder),
            12 => Self::Change(folder),
            13 => Self::Reshape(folder),
            14..16 => Self::Release(folder, rng.u8(..3).checked_sub(1)),
            16 => Self::Namespace(folder),
            17 => Self::Retarget(folder),
            18..20 => Self::option(rng),
            20..25 => Self::Break(folder, Break::ALL[rng.usize(..Break::ALL.len())]),
            _ => Self::Mend(folder),
        }
    }

    fn option(rng: &mut Rng) -> Self {
        let folder = rng.u8(..FOLDERS);
        match rng.u8(..8) {
            0..2 => Self::Gate(folder),
            2..4 => Self::Atomic(folder),
            4 => Self::Force(folder),
            5 => Self::Release(folder, Some(rng.u8(..2))),
            6 => Self::Hook(folder),
            _ => Self::KeepResources(folder),
        }
    }

    fn apply(self, commit: &mut Commit) {
        let numbers: Vec<u8> = commit.0.keys().copied().collect();
        let number = |position: u8| numbers.get(usize::from(position) % numbers.len().max(1)).copied().unwrap_or(0);
        let mut edit = |position, change: &dyn Fn(&mut Folder)| commit.0.get_mut(&number(position)).map_or((), change);
        match self {
            Self::Change(at) => edit(at, &|it| it.value += 1),
            Self::Reshape(at) => edit(at, &|it| it.shape += 1),
            Self::Release(at, name) => edit(at, &|it| it.release = name),
            Self::Namespace(at) => edit(at, &|it| it.is_in_shop ^= true),
            Self::Retarget(at) => edit(at, &|it| it.is_for_canary_only ^= true),
            Self::Gate(at) => edit(at, &|it| it.is_gated ^= true),
            Self::Atomic(at) => edit(at, &|it| it.is_atomic ^= true),
            Self::Force(at) => edit(at, &|it| it.is_forced ^= true),
            Self::KeepResources(at) => edit(at, &|it| it.keeps_resources = true),
            Self::Hook(at) => edit(at, &|it| it.has_hook ^= true),
            Self::Break(at, stage) => edit(at, &|it| it.broken = Some(stage)),
            Self::Mend(at) => edit(at, &|it| it.broken = None),
            Self::Put(thing, to) => {
                let earlier = commit.0.get(&to).cloned();
                commit.take(thing);
                commit.0.entry(to).or_insert(earlier.unwrap_or_default()).things.insert(thing);
            }
            Self::Drop(thing) => commit.take(thing),
            Self::Remove(at) => drop(commit.0.remove(&number(at))),
            Self::Rename(at, to) if !numbers.contains(&to) => {
                let folder = commit.0.remove(&number(at));
                commit.0.extend(folder.map(|folder| (to, folder)));
            }
            Self::Rename(..) => {}
        }
    }
}

/// `None` if the edits give a commit that is not sound.
pub fn edited(commit: &Commit, edits: &[Edit], repos: usize) -> Option<Commit> {
    let mut next = commit.clone();
    edits.iter().for_each(|edit| edit.apply(&mut next));
    next.is_sound(repos).then_some(next)
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Freeze {
    Pause(usize),
    Window(usize),
    Sources,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Push(Vec<Edit>),
    /// Begins it, or ends it.
    Freeze(Freeze),
    /// Of one shard's controller, or of the agent.
    Restart(usize),
    /// The clusters fail this many requests. Some of the writes go through all the same.
    Outage(u8),
    /// Longer than every time-out.
    Wait,
}

/// An event, and how the world runs until the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub event: Event,
    /// How many things are done. With `None`, all that can be.
    pub ticks: Option<u16>,
    /// Decides their order, and who is slow.
    pub order: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Story {
    /// Each follows the same branch, on a shard of its own.
    pub repos: usize,
    /// The second is reached through an agent.
    pub clusters: usize,
    /// Makes the first commit.
    pub start: Vec<Edit>,
    pub steps: Vec<Step>,
}

impl Story {
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (repos, clusters) = (1 + usize::from(rng.u8(..4) == 0), 1 + usize::from(rng.u8(..3) == 0));
        let mut start = Vec::new();
        for thing in Thing::ALL {
            start.extend(rng.bool().then(|| Edit::Put(thing, rng.u8(..2))));
        }
        start.extend((0..rng.u8(..3)).map(|_| Edit::option(rng)));
        let step = |rng: &mut Rng| {
            let cluster = rng.usize(..clusters);
            let event = match rng.u8(..20) {
                0..12 => Event::Push((0..rng.u8(1..4)).map(|_| Edit::any(rng)).collect()),
                12 => Event::Freeze(Freeze::Pause(cluster)),
                13 => Event::Freeze(Freeze::Window(cluster)),
                14 => Event::Freeze(Freeze::Sources),
                15..18 => Event::Restart(rng.usize(..=repos)),
                18 => Event::Outage(rng.u8(1..4)),
                _ => Event::Wait,
            };
            Step { event, ticks: (rng.u8(..3) > 0).then(|| rng.u16(..80)), order: rng.u64(..1000) }
        };
        Self { repos, clusters, start, steps: (0..rng.u8(1..7)).map(|_| step(rng)).collect() }
    }

    /// Each GitRepo gets a folder, whatever `start` says.
    pub fn first_commit(&self) -> Commit {
        let anchors = [Edit::Put(Thing::Floating(0), 0), Edit::Put(Thing::Floating(1), 1)];
        let anchored = [&self.start[..], &anchors[..self.repos]].concat();
        let sound = [&self.start[..], &anchored, &anchors[..self.repos]].into_iter();
        sound.filter_map(|edits| edited(&Commit::default(), edits, self.repos)).next().unwrap_or_default().mended()
    }

    /// The smallest story that can be reached by leaving things out, and that still fails.
    pub fn shrunk(mut self, fails: impl Fn(&Self) -> bool) -> Self {
        while let Some(smaller) = self.smaller().into_iter().find(&fails) {
            self = smaller;
        }
        self
    }

    fn smaller(&self) -> Vec<Self> {
        let mut smaller = Vec::new();
        let mut add = |change: &dyn Fn(&mut Self)| {
            let mut story = self.clone();
            change(&mut story);
            smaller.extend((story != *self).then_some(story));
        };
        add(&|story| story.repos = 1);
        add(&|story| story.clusters = 1);
        for (at, step) in self.steps.iter().enumerate() {
            add(&|story| drop(story.steps.remove(at)));
            add(&|story| story.steps[at].ticks = None);
            let Event::Push(edits) = &step.event else { continue };
            for edit in (0..edits.len()).filter(|_| edits.len() > 1) {
                add(&|story| story.steps[at].event = Event::Push([&edits[..edit], &edits[edit + 1..]].concat()));
            }
        }
        (0..self.start.len()).for_each(|at| add(&|story| _ = story.start.remove(at)));
        smaller
    }
}
