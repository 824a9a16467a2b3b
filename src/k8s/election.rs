//! Leader election on a Lease. Each replica trusts only its own clock, so clocks need not agree.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Key, call, found};
use crate::api::Reason;
use crate::error_handling::{ApiError, redact};

const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Api<Lease>,
    key: Key,
    identity: String,
    duration: Duration,
    obstacle: Obstacle,
}

/// Why no replica can lead, while the Lease has no namespace to be in.
pub(crate) type Obstacle = Arc<Mutex<Option<String>>>;

/// Another's Lease as it was first seen. It has run out once it has stayed the same for its whole duration.
struct Sighting {
    spec: LeaseSpec,
    since: Instant,
}

impl Election {
    /// `duration` is how long the others wait for a leader that has gone silent.
    pub fn new(client: Client, lease: Key, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "plimsoll".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let leases = Api::namespaced(client, &lease.namespace);
        Self { leases, key: lease, identity, duration, obstacle: Obstacle::default() }
    }

    pub(crate) fn obstacle(&self) -> Obstacle {
        self.obstacle.clone()
    }

    /// Waits to become the leader, then runs `work`. If the Lease is lost, drops `work` and returns `None`.
    pub async fn lead<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (lease, asked) = self.acquire().await;
        tracing::info!(lease = %self.key, identity = self.identity, "leading");
        tokio::select! {
            // After a pause, the Lease is checked before the work gets to write.
            biased;
            () = self.keep(lease, asked) => {
                tracing::warn!(lease = %self.key, "lost the Lease; standing by");
                None
            }
            done = work => Some(done),
        }
    }

    /// Lets another replica take over at once. Call it only after the work has been dropped.
    pub async fn release(&self) {
        let release = async {
            let Some(mut lease) = self.read().await?.filter(|lease| self.is_ours(lease)) else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = None;
            self.write(&lease).await.map(drop)
        };
        if !matches!(timeout(RELEASE_DEADLINE, release).await, Ok(Ok(()))) {
            tracing::warn!(lease = %self.key, "cannot release the Lease; it will run out");
        }
    }

    /// The same, and then waits until every other replica has had a chance.
    pub(crate) async fn step_aside(&self) {
        self.release().await;
        sleep(self.retry_period()).await;
    }

    /// A leader gives up a third of the duration before anybody else may start.
    fn renew_deadline(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn retry_period(&self) -> Duration {
        self.duration / 8
    }

    async fn acquire(&self) -> (Lease, Instant) {
        let mut sighting = None;
        loop {
            let asked = Instant::now();
            match timeout(self.renew_deadline(), self.try_acquire(&mut sighting)).await {
                Ok(Ok(Some(lease))) => return (lease, asked),
                Ok(Ok(None)) => {}
                Ok(Err(error)) => tracing::warn!(lease = %self.key, "{error}"),
                Err(_) => tracing::warn!(lease = %self.key, "the API server does not answer"),
            }
            sleep(self.retry_period().mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn try_acquire(&self, sighting: &mut Option<Sighting>) -> Result<Option<Lease>, ApiError> {
        let Some(lease) = self.read().await? else { return self.create().await };
        self.obstacle.lock().take();
        let spec = lease.spec.clone().unwrap_or_default();
        if self.is_ours(&lease) || is_free(spec, sighting, Instant::now()) {
            return self.write(&self.claimed(lease)).await.map(Some);
        }
        Ok(None)
    }

    /// On a new cluster, without the chart, nothing else has made the Lease's namespace.
    async fn create(&self) -> Result<Option<Lease>, ApiError> {
        let named = |name: &str| ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let (lease, params) =
            (self.claimed(Lease { metadata: named(&self.key.name), spec: None }), PostParams::default());
        let create = || call(format!("create Lease {}", self.key), self.leases.create(&params, &lease));
        match create().await {
            Err(error) if error.reason() == Reason::NamespaceNotFound => {}
            Err(error) if error.reason() == Reason::NamespaceTerminating => return Ok(self.lack_namespace(&error)),
            answer => return answer.map(|lease| self.created(lease)),
        }
        let namespace = Namespace { metadata: named(&self.key.namespace), ..Namespace::default() };
        let namespaces = Api::all(self.leases.clone().into_client());
        match call(format!("create Namespace {}", self.key.namespace), namespaces.create(&params, &namespace)).await {
            Err(error) if !error.is_already_exists() => return Ok(self.lack_namespace(&error)),
            Ok(_) => tracing::info!(lease = %self.key, "created the namespace of the Lease, which did not exist"),
            Err(_) => {}
        }
        create().await.map(|lease| self.created(lease))
    }

    fn created(&self, lease: Lease) -> Option<Lease> {
        self.obstacle.lock().take();
        Some(lease)
    }

    fn lack_namespace(&self, cause: &ApiError) -> Option<Lease> {
        let message = redact(&format!(
            "there is no namespace {} for the Lease, so nothing is deployed; create it, or change --namespace ({cause})",
            self.key.namespace
        ));
        if self.obstacle.lock().replace(message.clone()).is_none() {
            tracing::error!(lease = %self.key, reason = %Reason::NamespaceNotFound, "{message}");
        }
        None
    }

    /// Returns when the Lease can no longer be counted on.
    async fn keep(&self, mut lease: Lease, mut renewed: Instant) {
        loop {
            let renewal = async {
                sleep(self.retry_period()).await;
                (Instant::now(), self.renew(&lease).await)
            };
            match timeout_at(renewed + self.renew_deadline(), renewal).await {
                Ok((asked, Ok(Some(stored)))) => (lease, renewed) = (stored, asked),
                Ok((_, Err(error))) => tracing::warn!(lease = %self.key, "{error}"),
                Ok((_, Ok(None))) | Err(_) => return,
            }
        }
    }

    /// `None` if it is another's now.
    async fn renew(&self, lease: &Lease) -> Result<Option<Lease>, ApiError> {
        match self.write(&self.claimed(lease.clone())).await {
            // An earlier renewal may have been stored though its answer was lost.
            Err(error) if error.status().is_some_and(|status| matches!(status.code, 404 | 409)) => {
                let Some(stored) = self.read().await?.filter(|stored| self.is_ours(stored)) else { return Ok(None) };
                self.write(&self.claimed(stored)).await.map(Some)
            }
            outcome => outcome.map(Some),
        }
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.identity)
    }

    fn claimed(&self, mut lease: Lease) -> Lease {
        let (now, is_renewal) = (MicroTime(Timestamp::now()), self.is_ours(&lease));
        let spec = lease.spec.get_or_insert_default();
        if !is_renewal {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        spec.renew_time = Some(now);
        lease
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        found(call(format!("read Lease {}", self.key), self.leases.get(&self.key.name)).await)
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, ApiError> {
        let params = PostParams::default();
        call(format!("update Lease {}", self.key), self.leases.replace(&self.key.name, &params, lease)).await
    }
}

fn is_free(spec: LeaseSpec, sighting: &mut Option<Sighting>, now: Instant) -> bool {
    let is_held = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
    let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
    let since = sighting.take().filter(|seen| seen.spec == spec).map_or(now, |seen| seen.since);
    *sighting = Some(Sighting { spec, since });
    !is_held || now.duration_since(since) >= duration
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_runs_out_by_our_clock_and_only_while_it_is_not_renewed() {
        let held = |renewed: i64| LeaseSpec {
            holder_identity: Some("other".into()),
            lease_duration_seconds: Some(15),
            renew_time: Some(MicroTime(Timestamp::from_second(renewed).unwrap())),
            ..LeaseSpec::default()
        };
        let (mut sighting, start) = (None, Instant::now());
        let mut free_at = |spec, seconds| is_free(spec, &mut sighting, start + Duration::from_secs(seconds));
        let verdicts = [free_at(held(1), 0), free_at(held(2), 14), free_at(held(2), 28), free_at(held(2), 29)];
        assert_eq!(verdicts, [false, false, false, true]);
        assert!(free_at(LeaseSpec { holder_identity: None, ..held(3) }, 29));
    }
}
