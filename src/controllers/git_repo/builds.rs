//! The builds of one GitRepo's folders. They run beside the sync, and outlive it, so that one which waits for a server
//! holds up neither its siblings nor the next commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::build::{Commit, Draft, Outline};
use crate::blocking;
use crate::bundle::Folder;
use crate::error_handling::Result;
use crate::work::{Job, caught};

/// Those that wait are not counted.
const CONCURRENT_BUILDS: usize = 8;

/// Dropping it cancels them.
pub struct Builds {
    /// The GitRepo, as the party whose share they use.
    source: String,
    /// A hash of all that they are made from, but for the files.
    settings: u64,
    cores: Arc<Semaphore>,
    running: HashMap<Folder, Running>,
    /// How many of them have not begun to wait.
    busy: usize,
    finished: BTreeMap<Folder, (Outline, Result<Draft>)>,
    started: u64,
    sender: mpsc::UnboundedSender<Event>,
    events: mpsc::UnboundedReceiver<Event>,
}

struct Running {
    outline: Outline,
    commit: String,
    /// Tells its events from those of a build that it replaced.
    number: u64,
    is_waiting: bool,
    _task: JoinSet<()>,
}

struct Event {
    folder: Folder,
    number: u64,
    /// `None` if it has begun to wait.
    result: Option<Box<Result<Draft>>>,
}

impl Builds {
    /// Takes over `earlier`, if those are made with the same settings.
    pub fn new(source: String, settings: u64, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.settings == settings).unwrap_or_else(|| {
            let (sender, events) = mpsc::unbounded_channel();
            let (cores, running, finished) =
                (Semaphore::new(CONCURRENT_BUILDS).into(), HashMap::new(), BTreeMap::new());
            Self { source, settings, cores, running, busy: 0, finished, started: 0, sender, events }
        })
    }

    /// A build goes on if its folder is wanted and has not changed. The rest are cancelled.
    pub fn start(&mut self, commit: &Arc<Commit>, wanted: Vec<Outline>) {
        let mut earlier = std::mem::take(&mut self.running);
        self.finished.clear();
        self.busy = 0;
        for outline in wanted {
            match earlier.remove(&outline.folder).filter(|running| running.outline == outline) {
                Some(running) => self.note(running),
                None => self.spawn(commit, outline, None),
            }
        }
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Outline> {
        self.running.values().map(|running| &running.outline)
    }

    /// Waits until each build has ended or waits for something, and hands over those that have ended.
    pub async fn settle(&mut self, commit: &Arc<Commit>) -> Vec<(Outline, Result<Draft>)> {
        while self.busy > 0 || !self.events.is_empty() {
            self.hear(commit).await;
        }
        std::mem::take(&mut self.finished).into_values().collect()
    }

    /// Waits for news of one build. Nothing is lost if this is dropped.
    pub async fn hear(&mut self, commit: &Arc<Commit>) {
        let Some(Event { folder, number, result }) = self.events.recv().await else { return };
        if self.running.get(&folder).is_none_or(|running| running.number != number) {
            return;
        }
        let Some(running) = self.running.remove(&folder) else { return };
        self.busy -= usize::from(!running.is_waiting);
        match result {
            None => self.note(Running { is_waiting: true, ..running }),
            Some(result) if running.commit == commit.snapshot.commit => {
                self.finished.insert(folder, (running.outline, *result));
            }
            earlier => self.spawn(commit, running.outline, earlier),
        }
    }

    fn note(&mut self, running: Running) {
        self.busy += usize::from(!running.is_waiting);
        self.running.insert(running.outline.folder.clone(), running);
    }

    /// `earlier` is what the same folder gave at an earlier commit.
    fn spawn(&mut self, commit: &Arc<Commit>, outline: Outline, earlier: Option<Box<Result<Draft>>>) {
        self.started += 1;
        let (number, folder, sender) = (self.started, outline.folder.clone(), self.sender.clone());
        let tell = move |result| drop(sender.send(Event { folder: folder.clone(), number, result }));
        let (files, folder) = (commit.clone(), outline.folder.clone());
        let build = move || match earlier.and_then(|earlier| files.take_over(*earlier, &folder)) {
            Some(result) => result,
            None => files.build(&folder),
        };
        let (job, cores, mut task) = (Job::new(&self.source), self.cores.clone(), JoinSet::new());
        // Folders that wait for a server must not use up the threads of those that need none.
        let party = if outline.may_download { self.source.clone() } else { format!("{} (local)", self.source) };
        task.spawn(async move {
            let core = cores.acquire().await;
            let give_way = async {
                job.begins_to_wait().await;
                drop(core);
                tell(None);
                std::future::pending().await
            };
            let result = tokio::select! {
                result = Box::pin(job.run(caught(blocking::slow(&party, build)))) => result.flatten(),
                never = give_way => never,
            };
            tell(Some(Box::new(result)));
        });
        self.note(Running { outline, commit: commit.snapshot.commit.clone(), number, is_waiting: false, _task: task });
    }
}
