//! ClusterRegistrationToken: an account that may ask to register, and a Secret with the agent chart's values.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::json;

use super::protocol::{Invitation, VALUES_KEY};
use super::{Registrar, outcome_of, reaches_age, rights, time_until};
use crate::api::{ClusterRegistrationToken, ClusterRegistrationTokenStatus, ConditionType, Reason};
use crate::controllers::config::CONFIG;
use crate::controllers::driver::guarded;
use crate::error_handling::{Failure, Progress, Result};
use crate::k8s::{Key, Meta, Queue, authorities_pem};
use crate::source::secret::SecretFields;
use crate::yaml;

const WORKERS: usize = 4;
const VALUES_TYPE: &str = "fleet.cattle.io/cluster-registration-values";

pub(super) async fn run(registrar: &Arc<Registrar>) {
    let (queue, context) = (Queue::default(), &registrar.context);
    let _own = registrar.tokens.wake_on_input(&queue);
    let (tokens, woken) = (registrar.tokens.clone(), queue.clone());
    let _secrets = context.secrets.on_change(move |secret| {
        for token in tokens.in_namespace(&secret.namespace) {
            if [Key::of(&*token), rights::token_secret_of(&account_of(&token))].contains(secret) {
                woken.add(Key::of(&*token));
            }
        }
    });
    let (tokens, woken, shared) = (registrar.tokens.clone(), queue.clone(), context.clone());
    let _config = context.config_maps.on_change(move |changed| {
        if CONFIG.has(&shared, changed) {
            tokens.list().iter().for_each(|token| woken.add(Key::of(&**token)));
        }
    });
    queue.run(WORKERS, |key| guarded_pass(registrar.clone(), key)).await;
}

pub(super) fn account_of(token: &ClusterRegistrationToken) -> Key {
    Key::of(token).sibling(&rights::account_name(token))
}

async fn guarded_pass(registrar: Arc<Registrar>, key: Key) -> Option<Duration> {
    let pass = reconcile(registrar.clone(), key.clone());
    guarded(&registrar.context.reporter, &registrar.tokens, &key, ConditionType::Ready, pass).await
}

async fn reconcile(registrar: Arc<Registrar>, key: Key) -> Option<Duration> {
    let reporter = &registrar.context.reporter;
    let Some(token) = registrar.tokens.get(&key).filter(|token| !token.is_deleting()) else {
        return reporter.retry::<ClusterRegistrationToken>(&key, Ok(()));
    };
    let expires = expiry(&token).ok().flatten();
    if expires.is_some_and(|moment| time_until(moment).is_none()) {
        let deleted = registrar.tokens.delete(&token).await;
        return reporter.retry::<ClusterRegistrationToken>(&key, deleted.map_err(Failure::from));
    }
    let mut outcome = outcome_of(issue(&registrar, &token).await);
    outcome.expires_in = expires.map(|moment| time_until(moment).unwrap_or_default());
    let secret_name = if outcome.progress == Progress::Done { token.name_str() } else { &token.status.secret_name };
    let status = |report| ClusterRegistrationTokenStatus {
        expires: expires.map(Into::into),
        secret_name: secret_name.into(),
        report,
    };
    reporter.report(&registrar.tokens, &token, outcome, status).await.soonest()
}

fn expiry(token: &ClusterRegistrationToken) -> Result<Option<Timestamp>> {
    let Some(ttl) = &token.spec.ttl else { return Ok(None) };
    let invalid =
        || Failure::new(Reason::SpecInvalid, format!("spec.ttl is {:?}; write a duration such as 12h", ttl.0));
    Ok(Some(ttl.parse().ok_or_else(invalid)?).filter(|ttl| !ttl.is_zero()).and_then(|ttl| reaches_age(token, ttl)))
}

async fn issue(registrar: &Registrar, token: &ClusterRegistrationToken) -> Result<Progress> {
    let (key, account) = (Key::of(token), account_of(token));
    registrar.tokens.check_decoded(&key)?;
    expiry(token)?;
    let Some(bearer) = registrar.token_of(&account).await? else {
        // The Secret comes last, so that a token in it shows that all the rest is there.
        registrar
            .apply_all(rights::of_token(token, &account).into_iter().chain([rights::token_secret(&account)]))
            .await?;
        return Ok(Progress::Working("waiting for Kubernetes to issue the account's token".into()));
    };

    let values = yaml::to_string(&json!(invitation(registrar, token, bearer).await?));
    if let Some(secret) = registrar.context.secrets.get(&key).await? {
        let fields = SecretFields::of(&secret);
        if fields.kind() != VALUES_TYPE {
            return Err(fields.invalid("it exists for another purpose; give the token another name"));
        }
        if fields.bytes(VALUES_KEY) == Some(values.as_bytes()) {
            return Ok(Progress::Done);
        }
    }
    let fields = json!({"type": VALUES_TYPE, "data": {VALUES_KEY: STANDARD.encode(values)}});
    registrar.apply(&rights::object("Secret", &key, rights::owned_by(token), fields)).await?;
    Ok(Progress::Done)
}

/// Unless the ConfigMap says otherwise, agents are sent to the address that the controller itself uses.
async fn invitation(registrar: &Registrar, token: &ClusterRegistrationToken, bearer: String) -> Result<Invitation> {
    let (config, own) = (registrar.config().await?, &registrar.context.config);
    let (api_server_url, api_server_ca) = match config.api_server_url.filter(|url| !url.is_empty()) {
        Some(url) => (url, String::from_utf8_lossy(&config.api_server_ca.unwrap_or_default().0).into_owned()),
        None => (own.cluster_url.to_string().trim_end_matches('/').into(), authorities_pem(own)),
    };
    Ok(Invitation {
        api_server_url,
        api_server_ca,
        cluster_namespace: token.namespace_str().into(),
        system_registration_namespace: registrar.answers_namespace.clone(),
        token: bearer,
        token_name: token.name_str().into(),
    })
}
