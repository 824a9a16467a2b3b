//! Keeps what the page shows up to date, and knows when it is not.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use kube::{Client, Config};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::model::Overview;
use crate::api::{Reason, Time};
use crate::blocking;
use crate::cli::connection::{Connection, namespace_of};
use crate::cli::inspect::subject::Kind;
use crate::cli::inspect::survey::{Scope, Survey};
use crate::cli::output;
use crate::error_handling::{Failure, Result, backoff};
use crate::k8s::{WATCH_HEALTH, call, client_for};

/// How often the watches are looked at, and the least time between two snapshots.
const TICK: Duration = Duration::from_millis(250);
/// Some of a snapshot depends on the time, such as whether an agent is silent.
const SNAPSHOT_LIFE: Duration = Duration::from_secs(5);
/// A watch that breaks right after each list must not make the page flicker.
const CALM: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_DEADLINE: Duration = Duration::from_secs(4);
/// A longer gap between two probes means that this machine has slept, and its connections are dead.
const LONGEST_GAP: Duration = Duration::from_secs(15);
const RIGHTS_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(super) struct Snapshot {
    pub survey: Arc<Survey>,
    pub config: Config,
    pub overview: Overview,
}

/// With neither a snapshot nor trouble, the cluster is still being read.
#[derive(Clone, Default)]
pub(super) struct Picture {
    pub snapshot: Option<Arc<Snapshot>>,
    pub trouble: Option<Trouble>,
}

impl Picture {
    /// The snapshot, if it may be acted on.
    pub fn live(&self) -> Result<&Snapshot> {
        let unknown = || Failure::new(Reason::WatchFailing, "the present state is not known; try again once it is");
        self.snapshot.as_deref().filter(|_| self.trouble.is_none()).ok_or_else(unknown)
    }
}

/// Why there is no snapshot, or why it is stale.
#[derive(Clone)]
pub(super) struct Trouble {
    pub failure: Failure,
    pub since: Time,
}

pub(super) struct Feed {
    /// The API server's host and port.
    pub server: String,
    pictures: watch::Sender<Picture>,
}

impl Feed {
    pub fn new(config: &Config) -> Self {
        let (host, port) = (config.cluster_url.host().unwrap_or_default(), config.cluster_url.port());
        let server = port.map_or(host.into(), |port| format!("{host}:{port}"));
        Self { server, pictures: watch::Sender::default() }
    }

    pub fn subscribe(&self) -> watch::Receiver<Picture> {
        self.pictures.subscribe()
    }

    pub fn picture(&self) -> Picture {
        self.pictures.borrow().clone()
    }

    /// Whenever contact is lost, everything is read anew on new connections: the old ones may be dead without a sign.
    pub async fn keep_fresh(&self, connection: &Connection, mut config: Config, namespace: Option<&str>) {
        let (mut told, mut failing_since) = (None, Instant::now());
        loop {
            let began = Instant::now();
            let Err(failure) = self.follow(&config, namespace).await else { continue };
            if began.elapsed() > RIGHTS_INTERVAL {
                failing_since = Instant::now();
            }
            if told.replace(failure.to_string()) != told {
                output::print_warning(&failure.to_string());
            }
            self.report(failure);
            sleep(backoff(failing_since.elapsed()).min(LONGEST_PAUSE)).await;
            // A new login counts, but a switch of the current context must not move the page to another cluster.
            if let Some(newer) = connection.config().await.ok().filter(|it| it.cluster_url == config.cluster_url) {
                config = newer;
            }
        }
    }

    fn report(&self, failure: Failure) {
        self.pictures.send_modify(|picture| {
            picture.snapshot.take_if(|_| failure.reason == Reason::Forbidden);
            let since = picture.trouble.as_ref().map_or_else(Time::now, |trouble| trouble.since);
            picture.trouble = Some(Trouble { failure, since });
        });
    }

    async fn follow(&self, config: &Config, namespace: Option<&str>) -> Result<()> {
        let client = client_for(config.clone())?;
        let watched = async {
            let (survey, _watches) = widest_survey(&client, config, namespace).await?;
            let survey = Arc::new(survey);
            tokio::select! {
                () = self.take_snapshots(&survey, config) => Ok(()),
                failure = change_of_rights(&survey) => Err(failure),
            }
        };
        tokio::select! {
            failure = loss_of_contact(&client) => Err(failure),
            ended = watched => ended,
        }
    }

    async fn take_snapshots(&self, survey: &Arc<Survey>, config: &Config) {
        let (mut taken_at, mut broken_at, mut is_due) = (Instant::now(), None::<Instant>, true);
        loop {
            let broken =
                || Failure::new(Reason::WatchFailing, "a watch of the cluster has broken, and is being renewed");
            if let Some(failure) = WATCH_HEALTH.failure().or_else(|| WATCH_HEALTH.is_any_broken().then(broken)) {
                broken_at = Some(Instant::now());
                self.report(failure);
            }
            is_due |= broken_at.take_if(|at| at.elapsed() > CALM).is_some() || taken_at.elapsed() > SNAPSHOT_LIFE;
            if is_due {
                let (survey, config) = (survey.clone(), config.clone());
                let snapshot =
                    blocking::run(move || Snapshot { overview: Overview::of(&survey), survey, config }).await;
                self.pictures.send_modify(|picture| {
                    picture.snapshot = Some(Arc::new(snapshot));
                    picture.trouble.take_if(|_| broken_at.is_none());
                });
                taken_at = Instant::now();
            }
            is_due = tokio::join!(timeout(TICK, survey.changed_at_once()), sleep(TICK)).0.is_ok();
        }
    }
}

/// All namespaces if that is allowed, or else the context's.
async fn widest_survey(client: &Client, config: &Config, asked: Option<&str>) -> Result<(Survey, JoinSet<()>)> {
    let own = namespace_of(asked, config);
    for namespace in [asked, Some(&own)] {
        for kind in [Kind::GitRepo, Kind::HelmOp] {
            match Survey::start_whole(client, Scope { namespace: namespace.map(Into::into), kind: Some(kind) }).await {
                Err(failure) if failure.reason == Reason::Forbidden => {}
                started => return started,
            }
        }
    }
    let advice = "ask for that right, or name a namespace in which you have it with `plimsoll ui -n NAMESPACE`";
    Err(Failure::new(Reason::Forbidden, format!("you may list neither GitRepos nor HelmOps in {own}; {advice}")))
}

async fn change_of_rights(survey: &Survey) -> Failure {
    loop {
        sleep(RIGHTS_INTERVAL).await;
        match survey.have_rights_changed().await {
            Ok(false) => {}
            Ok(true) => return Failure::new(Reason::Forbidden, "your rights have changed; the cluster is read again"),
            Err(failure) => return failure,
        }
    }
}

/// A watch alone would take up to 45 seconds to notice a server that has gone silent.
async fn loss_of_contact(client: &Client) -> Failure {
    loop {
        let began = SystemTime::now();
        sleep(PROBE_INTERVAL).await;
        let problem = match timeout(PROBE_DEADLINE, call("reach the API server", client.apiserver_version())).await {
            // A refusal is an answer.
            Ok(Err(error)) if error.reason() != Reason::Forbidden => return error.into(),
            Err(_) => format!("the API server has not answered for {} s", PROBE_DEADLINE.as_secs()),
            Ok(_) if began.elapsed().is_ok_and(|gap| gap > LONGEST_GAP) => "this machine has been asleep".into(),
            Ok(_) => continue,
        };
        return Failure::new(Reason::WatchFailing, problem);
    }
}
