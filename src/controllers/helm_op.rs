//! The HelmOp controller: resolves a chart's version, and keeps one Bundle that names it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::core::ObjectMeta;
use parking_lot::Mutex;

use super::bundle_writer::Attachments;
use super::context::{Context, helm_op_of};
use super::driver::{self, Reconciler, StatusOf};
use super::metrics::METRICS;
use super::policy::{self, Rules};
use super::prunings::Prunings;
use super::report::Next;
use super::{secrets, source};
use crate::api::deletion::SourceKind;
use crate::api::keys::{finalizer, label};
use crate::api::{Bundle, Bytes, ConditionType, HelmOp, HelmOpOptions, HelmOpSpec, HelmOpStatus, Reason, Time};
use crate::blocking;
use crate::bundle::default_target;
use crate::error_handling::{Failure, Knowledge, Outcome, Progress, Result, SourceFacts, presentable};
use crate::fingerprint::{fingerprint, stable_hash};
use crate::k8s::{Cache, Key, Meta, Queue};
use crate::source::chart::{Access, Location, version};
use crate::work::{self, Job};

const WORKERS: usize = 32;

struct Controller {
    context: Arc<Context>,
    queue: Queue,
    polls: Mutex<HashMap<Key, Poll>>,
    prunings: Prunings,
}

/// The last answer of a chart's repository.
#[derive(Clone)]
struct Poll {
    /// A hash of the question.
    inputs: u64,
    version: Result<String>,
    time: Time,
    /// When to ask again.
    due: Option<Instant>,
}

struct Accepted {
    spec: HelmOpSpec,
    options: HelmOpOptions,
    location: Location,
    access: Access,
    interval: Option<Duration>,
    inputs: u64,
}

pub async fn run(context: Arc<Context>) {
    let queue = METRICS.queue("HelmOp");
    let controller =
        Arc::new(Controller { context, prunings: Prunings::new(queue.clone()), queue, polls: Mutex::default() });
    let context = &controller.context;
    let [bundles, secrets, rules] = std::array::from_fn(|_| controller.clone());
    let _subscriptions = (
        context.helm_ops.wake_on_input(&controller.queue),
        controller.prunings.subscribe(context, SourceKind::HelmOp),
        context.bundles.on_change(move |old, new| {
            let namesake = new.or(old).map(Key::of).filter(|key| bundles.context.helm_ops.get(key).is_some());
            namesake.into_iter().for_each(|key| bundles.queue.add(key));
        }),
        context
            .secrets
            .on_change(move |key| secrets.context.helm_ops.wake_in(&key.namespace, &secrets.queue, |_| true)),
        policy::on_change(context, move |namespace| rules.context.helm_ops.wake_in(namespace, &rules.queue, |_| true)),
    );
    driver::run(context, controller.clone(), &controller.queue, WORKERS).await;
}

impl Reconciler for Controller {
    type Object = HelmOp;
    /// The version, if it was resolved, and how well things stand at best.
    type Found = (Option<String>, Progress);
    const CONDITION: ConditionType = ConditionType::Accepted;
    const FINALIZER: Option<&str> = Some(finalizer::HELM_OP);

    fn cache(&self) -> &Cache<HelmOp> {
        &self.context.helm_ops
    }

    async fn admit(&self, op: &mut Arc<HelmOp>) -> Result<()> {
        driver::admit_safeguarded(self.cache(), op).await
    }

    async fn converge(&self, op: &HelmOp, outcome: &mut Outcome) -> Result<Self::Found> {
        let context = &*self.context;
        let Accepted { spec, options, location, access, interval, inputs } = accept(context, op).await?;
        outcome.poll_every = interval;
        let downloads = context.charts.downloads();
        let (key, server) = (Key::of(op), location.server());
        let job = Job::new(format!("{} {key}", SourceKind::HelmOp));
        let ask = job.run(blocking::slow(&server, move || downloads.resolve_version(&location, &access)));
        let is_outdated = || async {
            let Some(newest) = context.helm_ops.get(&key).filter(|it| !it.is_deleting()) else { return true };
            accept(context, &newest).await.is_ok_and(|accepted| accepted.inputs != inputs)
        };
        let polled = work::unless_outdated(is_outdated, self.poll(op, inputs, interval.is_some(), ask)).await;
        let polled = outcome.check(ConditionType::Polled, polled);
        let Some(version) = polled else { return Ok((None, Progress::Unknown)) };

        let mut bundle = bundle_of(op, spec, options, &version);
        let written = async {
            let attachments = Attachments::detach(&mut bundle, None)?;
            context.writer.write(bundle, attachments).await
        };
        Ok(match outcome.check(ConditionType::Ready, written.await) {
            Some(_) => (Some(version), Progress::Done),
            None => (Some(version), Progress::Working("its Bundle is being written".into())),
        })
    }

    async fn finalize(&self, op: &HelmOp, outcome: &mut Outcome) -> Result<Option<Self::Found>> {
        let owned = self.owned(op);
        let deleted = source::delete_all(&self.context, &owned, op.spec.bundle.options.keep_resources).await;
        outcome.check(ConditionType::Ready, deleted);
        Ok((!owned.is_empty()).then(|| (None, Progress::Working("uninstalling".into()))))
    }

    async fn forget(&self, key: &Key) -> Result<()> {
        self.polls.lock().remove(key);
        self.prunings.forget(key);
        Ok(())
    }

    fn sum_up<'a>(&'a self, op: &'a HelmOp, found: Option<Self::Found>, outcome: &mut Outcome) -> StatusOf<'a, HelmOp> {
        let (version, at_best) = found.unwrap_or_default();
        // Until a spec has a version, the history is about the one before.
        let last = op.status.chronicle.history.first().map(|entry| (entry.version.clone(), entry.options_hash.clone()));
        let named = version.clone().map(|version| if version.is_empty() { archive_of(op) } else { version });
        let (entry, options_hash) = named.map(|name| (name, options_hash(op))).or(last).unwrap_or_default();
        let version = version.unwrap_or_else(|| op.status.version.clone());
        outcome.input_changed = version != op.status.version;
        let roll_up = source::roll_up(&self.context, &self.owned(op), |_| false);
        // The Bundle's are added to these, so none may be left from the last pass.
        outcome.warnings = Some(Vec::new());
        roll_up.pass_up(outcome);
        let knowledge = match at_best {
            Progress::Done => Knowledge::All,
            Progress::Unknown => Knowledge::Part,
            Progress::Working(_) | Progress::Waiting(_) | Progress::Paused(_) => Knowledge::Nothing,
        };
        source::limit_progress(outcome, at_best);
        outcome.source = Some(Box::new(SourceFacts {
            chronicle: op.status.chronicle.clone(),
            version: entry,
            options_hash,
            is_chart: true,
            bundles: roll_up.facts(),
            pruning: self.prunings.take(&Key::of(op), &outcome.progress),
            knowledge,
            ..SourceFacts::default()
        }));
        let polled = self.polls.lock().get(&Key::of(op)).map(|poll| poll.time);
        Box::new(move |report| {
            let status = HelmOpStatus { version, source: roll_up.status(report), ..op.status.clone() };
            if status == op.status { status } else { HelmOpStatus { last_polling_triggered: polled, ..status } }
        })
    }

    /// A pass that the Bundle's news woke must not put off the poll.
    fn schedule(&self, key: &Key, next: Next) -> Option<Duration> {
        let due = self.polls.lock().get_mut(key).and_then(|poll| {
            poll.due = poll.due.or(next.pass.and_then(|wait| Instant::now().checked_add(wait)));
            poll.due?.checked_duration_since(Instant::now())
        });
        due.into_iter().chain(next.soonest()).min()
    }
}

impl Controller {
    fn owned(&self, op: &HelmOp) -> Vec<Arc<Bundle>> {
        let key = Key::of(op);
        Vec::from_iter(self.context.bundles.get(&key).filter(|bundle| helm_op_of(bundle).as_ref() == Some(&key)))
    }

    async fn poll(
        &self,
        op: &HelmOp,
        inputs: u64,
        is_polled: bool,
        ask: impl Future<Output = Result<String>>,
    ) -> Result<String> {
        let key = Key::of(op);
        let last = self.polls.lock().get(&key).cloned();
        let wants_asking =
            |poll: &Poll| (is_polled || poll.version.is_err()) && poll.due.is_some_and(|due| due <= Instant::now());
        // Without polling, a restart is no reason to upgrade.
        let report = &op.status.source.report;
        let is_settled = report.observed_generation == op.generation() && report.is(ConditionType::Polled);
        let version = match last {
            Some(poll) if poll.inputs == inputs && !wants_asking(&poll) => return poll.version,
            None if is_settled && !is_polled => Ok(op.status.version.clone()),
            Some(_) | None => ask.await.map(in_full),
        };
        self.polls.lock().insert(key, Poll { inputs, version: version.clone(), time: Time::now(), due: None });
        version
    }
}

/// A chart that is given by its URL has no version, so its history goes by the name of the file.
fn archive_of(op: &HelmOp) -> String {
    let url = op.spec.bundle.options.helm.as_ref().and_then(|helm| url::Url::parse(&helm.chart).ok());
    url.and_then(|url| url.path_segments()?.next_back().map(presentable)).unwrap_or_default()
}

/// A pause, a sync and a new constraint deploy nothing new by themselves.
fn options_hash(op: &HelmOp) -> String {
    let mut spec = op.spec.bundle.clone();
    (spec.paused, spec.options.force_sync_generation) = Default::default();
    spec.options.helm.iter_mut().for_each(|helm| helm.version.clear());
    format!("{:x}", stable_hash(&[&serde_json::json!(spec).to_string()]))
}

/// An index may list `1.2`, which would read as a constraint again.
fn in_full(listed: String) -> String {
    version::parse_version(&listed)
        .filter(|_| !version::is_exact(&listed))
        .map_or(listed, |version| version.to_string())
}

async fn accept(context: &Context, op: &HelmOp) -> Result<Accepted> {
    let key = Key::of(op);
    let mut spec = op.spec.clone();
    Rules::of(context, &key.namespace)?.admit_helm_op(&mut spec)?;
    let helm = spec.bundle.options.helm.clone().unwrap_or_default();
    let invalid = |problem| Failure::new(Reason::SpecInvalid, problem);
    if helm.repo.starts_with("oci://") && !helm.chart.is_empty() {
        return Err(invalid("an oci:// spec.helm.repo names the chart itself; remove spec.helm.chart"));
    }
    let location = Location::parse(&helm.repo, &helm.chart, &helm.version)?.ok_or_else(|| {
        invalid("spec.helm names no chart; set repo and chart, an oci:// repo, or an archive's URL as chart")
    })?;
    let interval = source::polling_interval(spec.polling_interval.as_ref())?;

    let named = key.sibling(&spec.helm_secret_name);
    let secret = secrets::named_or_default(&context.secrets, &named, "spec.helmSecretName", None).await?;
    let options = HelmOpOptions {
        secret_name: spec.helm_secret_name.clone(),
        insecure_skip_tls_verify: spec.insecure_skip_tls_verify,
        ca_bundle: Bytes(source::rancher_authorities(context).await?),
    };
    let question =
        (&op.metadata.uid, &helm.repo, &helm.chart, &helm.version, spec.bundle.options.force_sync_generation);
    Ok(Accepted {
        access: Access::for_helm_op(secret.as_deref(), &options)?,
        interval: interval.filter(|_| location.has_versions() && !version::is_exact(&helm.version)),
        inputs: fingerprint((question, interval, serde_json::json!(options), secret.as_deref().map(Meta::revision))),
        spec,
        options,
        location,
    })
}

fn bundle_of(op: &HelmOp, spec: HelmOpSpec, options: HelmOpOptions, version: &str) -> Bundle {
    let HelmOpSpec { mut labels, bundle: mut spec, .. } = spec;
    labels.extend([(label::HELM_OP_NAME.to_owned(), op.name_str().to_owned())]);
    labels.retain(|key, _| key != label::REPO_NAME && key != label::SHARD);
    labels.extend(op.label(label::SHARD).map(|shard| (label::SHARD.to_owned(), shard.to_owned())));
    if let Some(helm) = spec.options.helm.as_mut().filter(|_| !version.is_empty()) {
        helm.version = version.into();
    }
    if spec.targets.is_empty() {
        spec.targets.push(default_target().into());
    }
    spec.resources.clear();
    spec.contents_id.clear();
    spec.helm_op_options = Some(options);
    let (name, namespace) = (op.metadata.name.clone(), op.metadata.namespace.clone());
    Bundle {
        metadata: ObjectMeta { name, namespace, labels: Some(labels), ..ObjectMeta::default() },
        spec,
        ..Bundle::default()
    }
}
