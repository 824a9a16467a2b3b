//! Receives git servers' webhooks. A hook only prompts a fetch: it never chooses the commit.

mod matching;
mod payload;
mod provider;
mod throttle;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::routing::{get, post};
use futures::StreamExt;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

pub(crate) use self::matching::repository_of;
use self::payload::Push;
use self::provider::{Provider, header};
use self::throttle::Throttle;
use crate::api::{GitRepo, Time};
use crate::k8s::{Cache, Index, Key, Lookup, found};
use crate::source::secret::SecretFields;

/// GitHub sends nothing larger.
const MAX_BODY_BYTES: usize = 25 << 20;
/// For all the bodies in memory at one time.
const MAX_BUFFERED_BYTES: usize = 64 << 20;
const RECEIVE_DEADLINE: Duration = Duration::from_secs(30);
/// In the controller's namespace; for the GitRepos that name no Secret of their own.
const GLOBAL_SECRET: &str = "gitjob-webhook";

/// What a GitRepo's status records of a hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub commit: String,
    pub time: Time,
}

/// Starts a fetch and returns true if this replica is the one that serves the GitRepo.
pub type Prompt = Arc<dyn Fn(&Key, Notice) -> bool + Send + Sync>;

type Answer = (StatusCode, Cow<'static, str>);

struct Receiver {
    git_repos: Cache<GitRepo>,
    by_repository: Index<GitRepo>,
    secrets: Lookup<Secret>,
    global_secret: Key,
    prompt: Prompt,
    throttle: Throttle,
    buffered: Semaphore,
}

/// Takes hooks on any path. `git_repos` holds those of every shard.
pub fn router(git_repos: Cache<GitRepo>, secrets: Lookup<Secret>, namespace: &str, prompt: Prompt) -> Router {
    let receiver = Receiver {
        by_repository: git_repos.index(|repo| repository_of(&repo.spec.repo).into_iter().collect()),
        git_repos,
        secrets,
        global_secret: Key::new(namespace, GLOBAL_SECRET),
        prompt,
        throttle: Throttle::default(),
        buffered: Semaphore::new(MAX_BUFFERED_BYTES),
    };
    let hooks = post(receive).with_state(Arc::new(receiver));
    // A cloud's load balancer checks the root.
    Router::new().route("/", get("ok").merge(hooks.clone())).fallback_service(hooks)
}

async fn receive(State(receiver): State<Arc<Receiver>>, headers: HeaderMap, body: Body) -> Answer {
    match timeout(RECEIVE_DEADLINE, receiver.receive(&headers, body)).await {
        Ok(Ok(text)) => (StatusCode::OK, text.into()),
        Ok(Err(refusal)) => refusal,
        Err(_) => busy(),
    }
}

fn busy() -> Answer {
    (StatusCode::SERVICE_UNAVAILABLE, "the hook cannot be taken now; send it again".into())
}

impl Receiver {
    async fn receive(self: &Arc<Self>, headers: &HeaderMap, body: Body) -> Result<&'static str, Answer> {
        let (body, _room) = self.read(body).await?;
        let Some(provider) = Provider::claimed_by(headers).next() else { return Ok("") };
        if !provider.announces_a_push(headers) {
            return Ok("Webhook received successfully");
        }
        let push = Push::parse(provider, &json_of(headers, &body)).map_err(|error| {
            let problem = format!(
                "this is not a push event of {provider:?}; see line {}, column {}",
                error.line(),
                error.column()
            );
            (StatusCode::BAD_REQUEST, problem.into())
        })?;
        // Until both lists are in, a GitRepo or the Secret that guards it might be overlooked.
        self.git_repos.synced().await;
        self.secrets.names().synced().await;

        let (mut accepted, mut refusal) = (false, None);
        let mut verdicts = BTreeMap::new();
        for (key, (repo, commit)) in self.concerned(&push) {
            let own_secret =
                Some(&repo.spec.webhook_secret).filter(|name| !name.is_empty()).map(|name| key.sibling(name));
            let verdict = match verdicts.remove(&own_secret) {
                Some(known) => known,
                None => self.authenticate(own_secret.as_ref(), headers, &body).await,
            };
            match verdicts.entry(own_secret).or_insert(verdict) {
                Ok(interval) => {
                    accepted = true;
                    self.pass_on(key, commit, *interval);
                }
                Err(answer) => {
                    tracing::warn!(kind = "GitRepo", object = %key, ?provider, "refused a webhook: {}", answer.1);
                    refusal = Some(answer.clone());
                }
            }
        }
        // Two teams may watch one repository, each with its own hook and secret.
        match refusal {
            Some(refusal) if !accepted => Err(refusal),
            _ => Ok("succeeded"),
        }
    }

    async fn read(&self, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>), Answer> {
        let take_room = |bytes: usize| self.buffered.try_acquire_many(bytes as u32).map_err(|_| busy());
        let (mut chunks, mut bytes, mut room) = (body.into_data_stream(), Vec::new(), take_room(0)?);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body is incomplete".into()))?;
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                let problem = format!("the body is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20);
                return Err((StatusCode::PAYLOAD_TOO_LARGE, problem.into()));
            }
            room.merge(take_room(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, room))
    }

    /// The GitRepos that follow a pushed ref, each with the commit that the hook claims for it.
    fn concerned(&self, push: &Push) -> BTreeMap<Key, (Arc<GitRepo>, String)> {
        let repositories = push.urls.iter().filter_map(|url| repository_of(url));
        let watching = repositories.flat_map(|repository| self.by_repository.get(&repository));
        watching
            .filter_map(|repo| {
                let change = push.changes.iter().find(|change| matching::concerns(change, &repo.spec))?;
                Some((Key::of(&*repo), (repo, change.commit.clone())))
            })
            .collect()
    }

    /// Checks the hook against the GitRepo's own Secret, or else the global one. Returns the throttle's interval.
    async fn authenticate(
        &self,
        own_secret: Option<&Key>,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Duration, Answer> {
        let secret = self.secrets.get_if_present(own_secret.unwrap_or(&self.global_secret)).await.map_err(|error| {
            tracing::warn!("{error}");
            busy()
        })?;
        let Some(secret) = secret else {
            // With no Secret named and no global one, anybody may prompt a fetch.
            if own_secret.is_none() {
                return Ok(throttle::INTERVAL);
            }
            let problem = "the Secret that spec.webhookSecret names does not exist";
            return Err((StatusCode::INTERNAL_SERVER_ERROR, problem.into()));
        };
        // If the body is a form, GitHub signs all of it, and Gitea only the `payload` field.
        let (secret, field) = (SecretFields::of(&secret), json_of(headers, body));
        let is_authentic = |provider: Provider| {
            provider.is_authentic(headers, body, &secret)
                || (matches!(field, Cow::Owned(_)) && provider.is_authentic(headers, &field, &secret))
        };
        if Provider::claimed_by(headers).any(is_authentic) {
            return Ok(throttle::SIGNED_INTERVAL);
        }
        Err((StatusCode::UNAUTHORIZED, "the signature or token does not match the webhook Secret".into()))
    }

    fn pass_on(self: &Arc<Self>, key: Key, commit: String, interval: Duration) {
        let receiver = self.clone();
        self.throttle.submit(key, commit, interval, move |key, commit| receiver.clone().deliver(key, commit));
    }

    /// A replica that does not serve the GitRepo tells the one that does through the status, which it watches.
    async fn deliver(self: Arc<Self>, key: Key, commit: String) -> bool {
        let notice = Notice { commit, time: Time::now() };
        let status = json!({"webhookCommit": notice.commit, "lastWebhookTime": notice.time});
        if (self.prompt)(&key, notice) {
            return true;
        }
        found(self.git_repos.merge_patch_status(&key, &status).await)
            .inspect_err(|error| tracing::warn!(kind = "GitRepo", object = %key, "{error}"))
            .is_ok()
    }
}

/// GitHub and Gitea can be set to send a form, with the JSON in one field.
fn json_of<'a>(headers: &HeaderMap, body: &'a [u8]) -> Cow<'a, [u8]> {
    let is_form = header(headers, "content-type").is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
    let field = is_form.then(|| url::form_urlencoded::parse(body).find(|(name, _)| name == "payload")).flatten();
    field.map_or(body.into(), |(_, json)| json.into_owned().into_bytes().into())
}

#[cfg(test)]
mod tests;
