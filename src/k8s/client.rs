//! Connects to an API server, and gives each request a deadline.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::transport;
use crate::api::Reason;
use crate::error_handling::{ApiError, Failure, Result, with_causes};

pub const FIELD_MANAGER: &str = "plimsoll";
/// For what we apply in a chart's stead, or Helm's next upgrade of it would meet a conflict.
pub(crate) const HELM_MANAGER: &str = "helm";
/// Longer than the 30 s that an admission webhook may take, so that the server's own error arrives.
const REQUEST_DEADLINE: Duration = Duration::from_secs(40);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A last resort: requests and watches have shorter deadlines of their own.
const SILENCE_LIMIT: Duration = Duration::from_secs(310);

static CONFLICTS: AtomicU64 = AtomicU64::new(0);

/// How many of this process's writes have rested on a version that the server did not have.
pub(super) fn conflicts() -> u64 {
    CONFLICTS.load(Ordering::Relaxed)
}

/// Finds the cluster as kubectl does: the given file, else `KUBECONFIG` or `~/.kube/config`, else the pod's account.
pub async fn load_config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let unusable = |error: &(dyn std::error::Error + 'static)| {
        // A parser's message goes on to quote the file, credentials and all.
        let cause = with_causes(error);
        let cause = cause.lines().next().unwrap_or_default();
        Failure::new(Reason::SpecInvalid, format!("no usable kubeconfig: {cause}; pass --kubeconfig or set KUBECONFIG"))
    };
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let load = async |file: Result<Kubeconfig, KubeconfigError>| transport::config_from(file?, &options).await;
    let loaded = load(kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from)).await;
    match (loaded, kubeconfig, context) {
        (Err(error), None, None) => Config::incluster().map_err(|_| unusable(&error)),
        (loaded, _, _) => loaded.map_err(|error| unusable(&error)),
    }
}

/// A client that never retries by itself: `error_handling` decides that.
pub fn client_for(mut config: Config) -> Result<Client> {
    config.connect_timeout = Some(CONNECT_DEADLINE);
    config.read_timeout = Some(SILENCE_LIMIT);
    // The server names the field manager of a plain write after the user agent.
    if !config.headers.iter().any(|(name, _)| name == http::header::USER_AGENT) {
        let agent = http::HeaderValue::from_static(concat!("plimsoll/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
    }
    transport::client(&config)
        .map_err(|error| Failure::new(Reason::SpecInvalid, format!("no usable kubeconfig: {}", with_causes(&*error))))
}

/// Makes one request. `action` follows "cannot" in the message: `read Secret a/b`.
pub async fn call<T>(action: impl Display, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(REQUEST_DEADLINE, request).await {
        Ok(answer) => answer.map_err(|error| {
            let is_conflict =
                matches!(&error, kube::Error::Api(status) if status.code == 409 && !status.is_already_exists());
            CONFLICTS.fetch_add(is_conflict.into(), Ordering::Relaxed);
            ApiError::new(action, error)
        }),
        Err(_) => Err(ApiError::no_answer(action, REQUEST_DEADLINE)),
    }
}

/// Turns the API server's "not found" into `None`.
pub fn found<T>(answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// For a create that somebody else may have made first.
pub fn unless_exists<T>(answer: Result<T, ApiError>) -> Result<()> {
    match answer {
        Err(error) if !error.is_already_exists() => Err(error.into()),
        Ok(_) | Err(_) => Ok(()),
    }
}

/// A tenant's text as one step of a path. The server decodes before it routes, so escaping a slash is not enough:
/// what would leave its step becomes a name that nothing has.
pub fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    let stays_put = !matches!(text, "" | "." | "..") && !text.contains('/');
    if stays_put { utf8_percent_encode(text, ESCAPED).to_string() } else { "_".into() }
}
