//! Carries a move out: the record, the steps, and the comparison at the end.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, Service};
use serde_json::{Value, json};

use super::awaited::{self, Operation, UNFINISHED};
use super::findings::Findings;
use super::helm::{self, Helm};
use super::installation::Program;
use super::plan::{Scope, Step};
use super::record::{Direction, Record};
use super::server::{Server, items, key_of};
use super::survey::Survey;
use super::workloads::Workloads;
use super::{Manner, obstacles, rancher};
use crate::api::keys::{annotation, label};
use crate::api::{Cluster, Reason};
use crate::cli::Exit;
use crate::cli::output::{self, BAD, GOOD, counted, plain, styled};
use crate::controllers::config::{CONFIG, KNOWN_HOSTS};
use crate::controllers::definitions;
use crate::deploy::model::marks::RESULT_FINALIZER;
use crate::error_handling::{Failure, Result, and_more};
use crate::k8s::Key;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A status may be left from before the move, so a wait on statuses ends only once they have been good this long.
const QUIET: Duration = Duration::from_secs(3);
/// A Helm operation that has been pending this long is taken to have lost its process.
const ABANDONED_AFTER: Duration = Duration::from_secs(15 * 60);
const MAX_NAMED_CHANGES: usize = 50;

pub(super) struct Run<'a> {
    pub server: &'a Server,
    pub survey: &'a Survey,
    pub manner: &'a Manner,
    pub record: Record,
    /// Only the way to Plimsoll installs anything.
    pub helm: Option<Helm<'a>>,
}

/// Shows the findings, and says whether the move may go on. No flag makes up for what could not be read.
pub(super) fn may_go_on(survey: &Survey, findings: &Findings, is_forced: bool) -> Result<bool> {
    output::print(&findings.to_text())?;
    if !survey.unread.is_empty() {
        output::print_note("Nothing was changed, since not everything could be read.");
    } else if findings.blocking() > 0 && !is_forced {
        output::print_note("Nothing was changed. Mend what blocks, or accept it with --force.");
    } else {
        return Ok(true);
    }
    Ok(false)
}

pub(super) async fn next_record(server: &Server, survey: &Survey, direction: Direction) -> Result<Record> {
    Ok(Record::next(survey, direction, Workloads::read(server, &survey.resources.deployments).await?.capped()))
}

impl Run<'_> {
    pub(super) async fn through(mut self, steps: &[Step]) -> Result<Exit> {
        let (namespace, workloads) = (&self.survey.namespace, counted(self.record.workloads.len(), "workload"));
        let first = format!("Note Fleet's replicas and {workloads} in ConfigMap {}", Record::key(namespace));
        let titles =
            [vec![first], steps.iter().map(Step::to_string).collect(), vec!["Compare the workloads".into()]].concat();
        let mut lines = titles.iter().zip(1..).map(|(title, number)| format!("[{number}/{}] {title}", titles.len()));
        if self.manner.dry_run {
            output::print(&lines.map(|line| plain(&line) + "\n").collect::<String>())?;
            output::print_note("This was a dry run: nothing was changed.");
            return Ok(Exit::Fine);
        }
        let mut announce = || lines.next().into_iter().for_each(|line| output::print_note(&line));
        announce();
        self.record.store(self.server, namespace).await?;
        for step in steps {
            announce();
            self.check_not_overtaken().await?;
            if let Err(failure) = self.take(step).await {
                output::print_note(
                    "The move is unfinished. `plimsoll migrate start` or `plimsoll migrate back` ends it.",
                );
                return Err(failure);
            }
        }
        announce();
        let exit = self.compare().await?;
        self.check_not_overtaken().await?;
        self.record.is_finished = true;
        self.record.store(self.server, namespace).await?;
        Ok(exit)
    }

    async fn check_not_overtaken(&self) -> Result<()> {
        let stored = Record::read(self.server, &self.survey.namespace).await?;
        if stored.is_some_and(|stored| stored.direction != self.record.direction) {
            return Err(Failure::new(Reason::SpecInvalid, "someone has begun a move the other way; let that one end"));
        }
        Ok(())
    }

    async fn take(&self, step: &Step) -> Result<()> {
        let server = self.server;
        match step {
            Step::StopInRancher => rancher::edit(server, rancher::stopped).await,
            Step::RestartInRancher(counts) => rancher::edit(server, |values| rancher::restarted(values, counts)).await,
            Step::AwaitReleases(_, releases) => {
                self.await_helm(|release| releases.contains(release), ABANDONED_AFTER).await
            }
            Step::SettleOwnRelease(release) => self.settle(release).await,
            Step::AwaitCloneJobs => self.wait(async || server.list::<Job, _>("", "", awaited::clone_job).await).await,
            Step::AwaitOwnJobs => self.wait(async || server.list::<Job, _>("", "", awaited::own_job).await).await,
            Step::ReleaseOwnJobs => self.wait(async || self.release_jobs().await.map(|()| Vec::new())).await,
            Step::Stop(keys) => self.stop(keys).await,
            Step::CheckAgain => match obstacles::find(&self.survey_again().await?).into_iter().find(|it| it.blocks) {
                Some(finding) => Err(Failure::new(Reason::SpecInvalid, finding.message)),
                None => Ok(()),
            },
            Step::KeepShared => self.keep_shared().await,
            Step::StopPlimsoll => {
                // Read anew, since an interrupted Helm may have made them after the survey.
                let ours = |it: &Value| Some(Program::of(it)).filter(|it| it.release.is_some()).map(|it| it.key);
                self.stop(&server.list::<Deployment, _>(&self.survey.namespace, "", ours).await?).await
            }
            Step::Resume(counts) => self.resume(counts).await,
            Step::ExtendDefinitions => definitions::restore(server.client()).await.map(drop),
            Step::HandOver { cluster, scope } => self.hand_over(cluster, scope).await,
            Step::HandBack(cluster) => {
                server.patch::<Cluster>(cluster, &json!({"metadata": {"labels": {label::DEPLOY: null}}})).await
            }
            Step::Install(release) => match &self.helm {
                Some(helm) => helm.install(release).await,
                None => Err(Failure::new(Reason::InternalError, "the way back has no chart to install")),
            },
            Step::AwaitPlimsoll => self.await_quiet(awaited::plimsoll).await,
            Step::AwaitFleet => self.await_quiet(awaited::fleet).await,
        }
    }

    async fn program(&self, key: &Key) -> Result<Option<Program>> {
        Ok(self.server.get::<Deployment>(key).await?.as_ref().map(Program::of))
    }

    async fn scale(&self, key: &Key, replicas: u64) -> Result<()> {
        self.server.patch::<Deployment>(key, &json!({"spec": {"replicas": replicas}})).await
    }

    async fn stop(&self, keys: &[Key]) -> Result<()> {
        self.wait(async || {
            let mut left = Vec::new();
            for key in keys {
                let program = self.program(key).await?;
                if program.as_ref().is_some_and(|it| it.replicas > 0) {
                    self.check_not_overtaken().await?;
                    self.scale(key, 0).await?;
                }
                let name =
                    |pod: &Value| awaited::is_live_pod_of(pod, key).then(|| format!("Pod {} to go", key_of(pod)));
                left.extend(self.server.list::<Pod, _>(&key.namespace, "", name).await?);
                left.extend(program.filter(|it| it.replicas > 0 || !it.is_current).map(|_| format!("{key} to stop")));
            }
            Ok(left)
        })
        .await
    }

    /// A Deployment that already runs keeps its replicas.
    async fn resume(&self, counts: &[(Key, u64)]) -> Result<()> {
        self.wait(async || {
            let mut left = Vec::new();
            for (key, count) in counts.iter().filter(|(_, count)| *count > 0) {
                let Some(program) = self.program(key).await? else { continue };
                if program.replicas == 0 {
                    self.check_not_overtaken().await?;
                    self.scale(key, *count).await?;
                }
                left.extend(awaited::unavailable(&program));
            }
            Ok(left)
        })
        .await
    }

    async fn hand_over(&self, cluster: &Key, scope: &Scope) -> Result<()> {
        let annotations = match scope {
            Scope::Annotate(scope) => json!({annotation::AGENT_SCOPE: scope}),
            Scope::AsInSpec => json!({annotation::AGENT_SCOPE: null}),
            Scope::Unknown => json!({}),
        };
        let marks = json!({"metadata": {"labels": {label::DEPLOY: "direct"}, "annotations": annotations}});
        self.server.patch::<Cluster>(cluster, &marks).await?;
        // The agent's namespace stays: without it, a Fleet that comes back would delete its agent and register anew.
        self.server.patch::<Cluster>(cluster, &json!({"status": {"agent": {"lastSeen": null}}})).await
    }

    async fn keep_shared(&self) -> Result<()> {
        let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
        let key = |name| Key::new(&self.survey.namespace, name);
        self.server.patch::<Service>(&key("gitjob"), &keep).await?;
        self.server.patch::<ConfigMap>(&key(CONFIG.fleets), &keep).await?;
        self.server.patch::<ConfigMap>(&key(KNOWN_HOSTS.fleets), &keep).await
    }

    async fn release_jobs(&self) -> Result<()> {
        let without_ours = |job: &Value| {
            let metadata = &job["metadata"];
            let others: Vec<_> = items(&metadata["finalizers"]).iter().filter(|it| *it != RESULT_FINALIZER).collect();
            let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}});
            awaited::has_our_finalizer(job).then(|| (key_of(job), patch))
        };
        for (key, patch) in self.server.list::<Job, _>("", "", without_ours).await? {
            self.server.patch::<Job>(&key, &patch).await?;
        }
        Ok(())
    }

    async fn operations(&self) -> Result<Vec<Operation>> {
        self.server.list::<Secret, _>("", UNFINISHED, |secret| Some(Operation::of(secret, Timestamp::now()))).await
    }

    async fn await_helm(&self, is_awaited: impl Fn(&Key) -> bool, max_age: Duration) -> Result<()> {
        self.wait(async || {
            let live = self.operations().await?.into_iter().filter(|it| is_awaited(&it.release) && it.age < max_age);
            Ok(live.map(|it| format!("Helm to finish with the release {}", it.release)).collect())
        })
        .await
    }

    /// Helm refuses a release whose last record is pending. Without that record, it adopts what had been written.
    async fn settle(&self, release: &Key) -> Result<()> {
        let was_interrupted = self.survey.record.as_ref().is_some_and(|it| !it.is_finished);
        self.await_helm(|it| it == release, if was_interrupted { helm::DEADLINE } else { ABANDONED_AFTER }).await?;
        for abandoned in self.operations().await?.iter().filter(|it| it.release == *release) {
            self.server.delete::<Secret>(&abandoned.record).await?;
        }
        Ok(())
    }

    async fn survey_again(&self) -> Result<Survey> {
        let mut survey = Survey::read(self.server, &self.survey.namespace).await?;
        if let Some(failure) = survey.unread.pop() {
            return Err(failure);
        }
        Ok(survey)
    }

    async fn await_quiet(&self, awaited: fn(&Survey) -> Vec<String>) -> Result<()> {
        self.wait_for(QUIET, async || Ok(awaited(&self.survey_again().await?))).await
    }

    async fn wait(&self, awaited: impl AsyncFn() -> Result<Vec<String>>) -> Result<()> {
        self.wait_for(Duration::ZERO, awaited).await
    }

    /// Asks until nothing has been awaited for `quiet`, and sits out failures that may pass.
    async fn wait_for(&self, quiet: Duration, awaited: impl AsyncFn() -> Result<Vec<String>>) -> Result<()> {
        let (began, mut done_since, mut last_words) = (Instant::now(), None, String::new());
        loop {
            let asked = Instant::now();
            let left = match awaited().await {
                Err(failure) if failure.is_retryable() => vec![format!("the API server ({failure})")],
                answer => answer?,
            };
            if let Some(first) = left.first() {
                let words = and_more(first, left.len() - 1);
                if began.elapsed() >= self.manner.timeout {
                    let message = format!("gave up waiting for {words}; see to that, or raise --timeout");
                    return Err(Failure::waiting(Reason::TimedOut, message));
                } else if words != last_words && began.elapsed() >= Duration::from_secs(1) {
                    output::print_note(&format!("  waiting for {words}"));
                    last_words = words;
                }
                done_since = None;
            } else if done_since.get_or_insert(asked).elapsed() >= quiet {
                return Ok(());
            }
            // A large fleet takes long to list, and is asked less often.
            tokio::time::sleep(SHORTEST_PAUSE.max(asked.elapsed() * 2)).await;
        }
    }

    async fn compare(&self) -> Result<Exit> {
        let (before, survey) = (&self.record.workloads, self.survey_again().await?);
        let changes = before.changes(&Workloads::read(self.server, &survey.resources.deployments).await?);
        let in_charge = match self.record.direction {
            Direction::ToPlimsoll => "Plimsoll is in charge",
            Direction::ToFleet => "Fleet is in charge",
        };
        if before.left_out > 0 {
            output::print_warning(&format!(
                "{} did not fit the record, and were not compared",
                counted(before.left_out, "workload")
            ));
        }
        if changes.is_empty() {
            output::print(&format!("{in_charge}, and {}.\n", styled(GOOD, "no workload changed")))?;
            return Ok(Exit::Fine);
        }
        let mut text = format!(
            "{in_charge}, but {}:\n",
            styled(BAD, format!("{} came with the move", counted(changes.len(), "change")))
        );
        text.extend(changes.iter().take(MAX_NAMED_CHANGES).map(|change| format!("  {}\n", plain(change))));
        if changes.len() > MAX_NAMED_CHANGES {
            text += &format!("  and {} more\n", changes.len() - MAX_NAMED_CHANGES);
        }
        output::print(&(text + "A push or an edit since the move began counts too.\n"))?;
        Ok(Exit::Finding)
    }
}
