//! All the parts together, and the order in which they act.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::cluster::Cluster;
use super::controller::{Controller, Planned};
use super::deployer::{Clock, Deployer};
use super::git::{CLUSTERS, Commit, Folder};
use super::judge::{Judge, Rule, Violation, Waits, check_holds_nothing, ensure};
use super::repo::{NAMES, Repo, WORKSPACE};
use super::story::{Event, Freeze, Step, Story, edited};
use super::upstream::{Place, Upstream, View};
use crate::api::deletion::SourceRef;
use crate::api::keys::annotation;
use crate::api::{self, BundleDeployment};
use crate::k8s::Meta;

/// Several times what the longest story takes.
const MAX_TICKS: usize = 20_000;
/// Retries within this time count as at once.
const MOMENT: Duration = Duration::from_secs(3);
const LONG_WAIT: Duration = Duration::from_secs(700);
/// How long a mended world has to recover. Some failures are looked at again only once a minute.
const RECOVERY: Duration = Duration::from_secs(300);

/// Something that may be done next. The number is that of a GitRepo, a process or a cluster.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Task {
    Sync(usize),
    FanOut(usize, String),
    Clear(usize),
    Watch(usize),
    Pass(usize, Place),
    EndJob(usize),
}

impl Task {
    /// `World::run` picks one lane to be slow, whose tasks wait for the others.
    fn lane(&self) -> usize {
        match self {
            Self::Sync(repo) => *repo,
            Self::Clear(_) => 2,
            Self::EndJob(_) => 3,
            Self::Watch(process) => 4 + process,
            Self::FanOut(_, name) => 7 + usize::from(name.ends_with(['0', '3', '4'])),
            Self::Pass(_, (_, name)) => 9 + usize::from(name.ends_with(['0', '3', '4'])),
        }
    }
}

/// A shard's controller, which also deploys to the first cluster; or the agent of the second, which serves all shards.
#[derive(Default)]
pub struct Process {
    pub view: View,
    pub deployers: BTreeMap<Place, Deployer>,
    orders: Vec<Planned>,
}

pub struct World {
    commits: Vec<Commit>,
    repos: Vec<Repo>,
    freezes: BTreeSet<Freeze>,
    registered: Vec<api::Cluster>,
    due: BTreeSet<Task>,
    waits: Waits,
    pub upstream: Upstream,
    pub contents: HashMap<String, Folder>,
    /// One for each GitRepo, and then the agent.
    pub processes: Vec<Process>,
    pub clusters: Vec<Cluster>,
    pub judges: Vec<Judge>,
    pub failing_requests: u8,
    pub clock: Clock,
    pub rng: Rng,
    pub ticks: usize,
    /// What has been written to the clusters and in the statuses, if that is asked for.
    pub trace: Option<Vec<String>>,
}

impl World {
    pub fn new(story: &Story) -> Self {
        let registered = |name: &&str| {
            let (name, namespace) = (Some((*name).to_owned()), Some(WORKSPACE.to_owned()));
            let mut cluster = api::Cluster {
                metadata: ObjectMeta { name, namespace, ..ObjectMeta::default() },
                ..Default::default()
            };
            cluster.status.namespace = cluster.name_any();
            cluster
        };
        Self {
            commits: Vec::new(),
            repos: (0..story.repos).map(Repo::new).collect(),
            freezes: BTreeSet::new(),
            registered: CLUSTERS.iter().take(story.clusters).map(registered).collect(),
            due: BTreeSet::new(),
            waits: Waits::default(),
            upstream: Upstream::default(),
            contents: HashMap::new(),
            processes: (1..story.repos + story.clusters).map(|_| Process::default()).collect(),
            clusters: (0..story.clusters).map(|_| Cluster::default()).collect(),
            judges: (0..story.clusters).map(|_| Judge::default()).collect(),
            failing_requests: 0,
            clock: Clock { origin: Instant::now(), elapsed: Duration::ZERO },
            rng: Rng::with_seed(0),
            ticks: 0,
            trace: None,
        }
    }

    /// Plays the story, mends everything, and sees that the world recovers.
    pub fn play(&mut self, story: &Story) -> Result<(), Violation> {
        self.push(story.first_commit());
        self.settle(MOMENT)?;
        story.steps.iter().try_for_each(|step| self.take(step))?;

        self.note(|| "all is mended".into());
        self.clock.elapsed += Duration::from_secs(1);
        self.freezes.clone().into_iter().for_each(|freeze| self.toggle(freeze));
        self.push(self.head().mended());
        self.settle(RECOVERY)?;
        if self.clusters.iter().any(|cluster| cluster.latecomers_lost > 0) {
            // They are reported as missing, and come back with the next change.
            let mut changed = self.head().clone();
            changed.0.values_mut().for_each(|folder| folder.value += 1);
            self.push(changed);
            self.settle(RECOVERY)?;
        }
        self.check_is_at_git()
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(line());
        }
    }

    fn head(&self) -> &Commit {
        self.commits.last().expect("a first commit")
    }

    fn take(&mut self, step: &Step) -> Result<(), Violation> {
        self.note(|| format!("{step:?}"));
        (self.rng, self.clock.elapsed) = (Rng::with_seed(step.order), self.clock.elapsed + Duration::from_secs(1));
        match &step.event {
            Event::Push(edits) => {
                if let Some(next) = edited(self.head(), edits, self.repos.len()) {
                    self.push(next);
                }
            }
            Event::Freeze(freeze) => self.toggle(*freeze),
            Event::Restart(process) => self.restart(process % self.processes.len()),
            Event::Outage(requests) => self.failing_requests += requests,
            Event::Wait => self.clock.elapsed += LONG_WAIT,
        }
        match step.ticks {
            Some(ticks) => self.run(ticks.into()),
            None => self.settle(MOMENT),
        }
    }

    fn push(&mut self, commit: Commit) {
        commit.0.iter().for_each(|(number, folder)| self.note(|| format!("folder-{number}: {folder}")));
        self.judges.iter_mut().enumerate().for_each(|(cluster, judge)| judge.note_commit(&commit, cluster));
        self.commits.push(commit);
        self.due.extend((0..self.repos.len()).map(Task::Sync));
    }

    fn toggle(&mut self, freeze: Freeze) {
        if !self.freezes.remove(&freeze) {
            self.freezes.insert(freeze);
        }
        let is_paused = self.freezes.contains(&Freeze::Sources);
        for (number, (cluster, judge)) in self.registered.iter_mut().zip(&mut self.judges).enumerate() {
            cluster.spec.paused = self.freezes.contains(&Freeze::Pause(number));
            cluster.status.scheduled = self.freezes.contains(&Freeze::Window(number));
            judge.note_freeze(is_paused || cluster.spec.paused || cluster.status.scheduled);
        }
        for repo in self.repos.iter_mut().filter(|repo| repo.is_paused != is_paused) {
            repo.is_paused = is_paused;
            repo.start_over();
        }
        (0..self.repos.len()).for_each(|repo| self.wake_controller(repo));
    }

    fn wake_controller(&mut self, repo: usize) {
        let bundles = self.repos[repo].bundles.keys().map(|name| Task::FanOut(repo, name.clone()));
        self.due.extend(bundles.chain([Task::Sync(repo), Task::Clear(repo)]));
    }

    fn restart(&mut self, process: usize) {
        self.processes[process] = Process { view: View::listed(&self.upstream), ..Process::default() };
        if let Some(repo) = self.repos.get_mut(process) {
            repo.start_over();
            self.wake_controller(process);
        } else {
            // Only an agent can have missed that a deployment went.
            let names = self.clusters[1].newest_of_each().filter_map(|release| release.bundle.clone());
            Vec::from_iter(names).into_iter().for_each(|name| self.wake(process, &(1, name)));
        }
        self.spread_news();
    }

    /// Until nothing is left to do within `horizon`.
    fn settle(&mut self, horizon: Duration) -> Result<(), Violation> {
        let end = self.clock.elapsed + horizon;
        loop {
            self.run(usize::MAX)?;
            self.waits.check(self.upstream.stored.iter().map(|(place, it)| (place, &**it)), self.clock.elapsed)?;
            let is_at_git = self.check_is_at_git().is_ok();
            self.judges.iter_mut().for_each(|judge| judge.note_rest(is_at_git));
            let timers = self.processes.iter().flat_map(|it| it.deployers.values()).filter_map(|it| it.wake_at);
            match timers.min().filter(|next| *next <= end && !is_at_git) {
                Some(next) => self.clock.elapsed = self.clock.elapsed.max(next),
                None => return Ok(()),
            }
        }
    }

    fn check_is_at_git(&self) -> Result<(), Violation> {
        self.upstream.stored.values().try_for_each(|deployment| check_holds_nothing(deployment))?;
        let mut all = self.clusters.iter().zip(&self.judges).enumerate();
        all.try_for_each(|(number, (cluster, judge))| judge.check_equals_git(cluster, number, self.head()))
    }

    /// Does what is due in a random order, in which one lane mostly waits for all the others.
    fn run(&mut self, ticks: usize) -> Result<(), Violation> {
        for (process, Process { deployers, .. }) in self.processes.iter_mut().enumerate() {
            for (place, it) in
                deployers.iter_mut().filter(|(_, it)| it.wake_at.is_some_and(|at| at <= self.clock.elapsed))
            {
                it.is_woken = true;
                self.due.insert(Task::Pass(process, place.clone()));
            }
        }
        let slow = self.rng.usize(..14);
        for _ in 0..ticks {
            let quick = self.due.iter().filter(|task| task.lane() != slow);
            let task = match quick.clone().count() {
                0 => self.due.first(),
                count => quick.clone().nth(self.rng.usize(..count)),
            };
            let Some(task) = task.cloned() else { break };
            self.ticks += 1;
            ensure(self.ticks < MAX_TICKS, Rule::ComesToRest, || format!("{task:?} is still due"))?;
            self.due.remove(&task);
            if self.carry_out(&task)? {
                self.due.insert(task);
            }
            self.spread_news();
        }
        Ok(())
    }

    /// Whether there is more of it to do.
    fn carry_out(&mut self, task: &Task) -> Result<bool, Violation> {
        let (upstream, clusters, now) = (&mut self.upstream, &*self.registered, self.clock.timestamp());
        let shards = self.repos.len();
        Ok(match task {
            Task::Sync(number) => {
                let (repo, head) = (&mut self.repos[*number], self.commits.len() - 1);
                if repo.has_work(head) {
                    let written = repo.sync(&self.commits, (shards, clusters.len()), now.into());
                    self.due.extend(written.map(|name| Task::FanOut(*number, name)));
                }
                self.due.extend((0..shards).map(Task::Clear));
                repo.has_work(head)
            }
            Task::FanOut(repo, name) => {
                self.due.extend((0..shards).map(Task::Clear));
                let mut controller = Controller { upstream, view: &mut self.processes[*repo].view, clusters, now };
                controller.fan_out(&mut self.repos[*repo], name, &mut self.contents)
            }
            Task::Clear(repo) => {
                let Process { view, orders, .. } = &mut self.processes[*repo];
                let mut controller = Controller { upstream, view, clusters, now };
                let next = orders.pop();
                let is_under_way = next.is_some();
                match next {
                    Some(order) => controller.carry_out(order),
                    None => *orders = controller.orders(&self.repos[*repo], &self.repos),
                }
                // An order that is refused is planned again once the watch has shown why.
                !orders.is_empty() || (is_under_way && !controller.view.is_behind(controller.upstream))
            }
            Task::Watch(process) => {
                self.processes[*process].view.advance(upstream);
                self.due.extend((*process < shards).then_some(Task::Clear(*process)));
                false
            }
            Task::Pass(process, place) => self.pass(*process, place)?,
            Task::EndJob(cluster) => {
                self.clusters[*cluster].end_a_job();
                false
            }
        })
    }

    fn wake(&mut self, process: usize, place: &Place) {
        self.due.insert(Task::Pass(process, place.clone()));
        self.processes[process].deployers.entry(place.clone()).or_default().is_woken = true;
    }

    /// Wakes whoever listens to what has just changed.
    fn spread_news(&mut self) {
        for cluster in 0..self.clusters.len() {
            let changed = std::mem::take(&mut self.clusters[cluster].changed);
            if !changed.is_empty() {
                self.due.extend(self.clusters[cluster].running_job().map(|_| Task::EndJob(cluster)));
                let listens = |it: &Deployer| changed.iter().any(|id| it.interests.contains(id));
                (0..self.processes.len()).for_each(|process| self.wake_all(process, cluster, listens));
            }
        }
        for process in 0..self.processes.len() {
            for (place, old, new) in std::mem::take(&mut self.processes[process].view.news) {
                self.hear(process, &place, old.as_ref(), new.as_ref());
            }
            if self.processes[process].view.is_behind(&self.upstream) {
                self.due.insert(Task::Watch(process));
            }
        }
    }

    fn wake_all(&mut self, process: usize, cluster: usize, listens: impl Fn(&Deployer) -> bool) {
        for (place, deployer) in self.processes[process].deployers.iter_mut().filter(|(place, _)| place.0 == cluster) {
            if listens(deployer) {
                deployer.is_woken = true;
                self.due.insert(Task::Pass(process, place.clone()));
            }
        }
    }

    fn hear(
        &mut self,
        process: usize,
        place: &Place,
        old: Option<&Arc<BundleDeployment>>,
        new: Option<&Arc<BundleDeployment>>,
    ) {
        let Some(deployment) = new.or(old) else { return };
        let is_agent = process == self.repos.len();
        let is_own_shard = !is_agent && SourceRef::of(deployment).is_some_and(|source| source.name == NAMES[process]);
        self.due.extend((!is_agent).then_some(Task::Clear(process)));
        self.due.extend(is_own_shard.then(|| Task::FanOut(process, place.1.clone())));
        self.wake_all(process, place.0, |it| it.follows.contains(&place.1));
        let deploys_it = if is_agent { place.0 == 1 } else { is_own_shard && place.0 == 0 };
        if deploys_it {
            let work = |it: &Arc<BundleDeployment>| {
                let orders =
                    [annotation::LEAVING, annotation::CLEARANCE].map(|key| it.annotation(key).map(str::to_owned));
                (it.uid(), it.generation(), orders)
            };
            if old.map(work) != new.map(work) {
                self.wake(process, place);
            }
            self.processes[process].deployers.entry(place.clone()).or_default().last_seen = Some(deployment.clone());
        }
    }
}
