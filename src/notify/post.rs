//! Sends one request to a receiver.

use std::time::Duration;

use jiff::Timestamp;
use url::Url;

use super::answer::Answer;
use crate::api::{NotifierType, Reason};
use crate::error_handling::{Failure, Result};
use crate::source::http::{Proxies, Service, Tls, client_for, words};

/// GitLab may wait 10 s for a lock, and Standard Webhooks asks for 15 to 30.
const TIMEOUT: Duration = Duration::from_secs(20);

/// It has no `Debug`, since its URL and its headers are credentials.
pub struct Request {
    pub kind: NotifierType,
    /// What a failure calls the receiver.
    pub name: String,
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    pub secrets: Vec<String>,
}

/// Follows no redirect. Returns the pause that the receiver asks for before the next message, if any.
pub async fn send(request: &Request, tls: &Tls) -> Result<Option<Duration>> {
    let post = client_for(tls)?.post(request.url.clone()).timeout(TIMEOUT).body(request.body.clone());
    let post = request.headers.iter().fold(post, |post, (name, value)| post.header(*name, value));
    let mut response = post.send().await.map_err(|error| unreachable(request, &error.without_url()))?;
    let mut body = Vec::new();
    // The status has said whether it was taken, so a body that breaks off changes nothing.
    while body.len() < words::MAX_READ_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    Answer { status: response.status(), headers: response.headers(), body: &body }.read(request, Timestamp::now())
}

fn unreachable(request: &Request, error: &reqwest::Error) -> Failure {
    // The advice for a chart server fits: a receiver too has its certificate authorities in the Secret's `cacerts`.
    let proxy = Proxies::of_environment().for_url(&request.url);
    let failure = Service::Charts.connection_failure(&request.name, &request.name, proxy, error);
    match failure.is_retryable() {
        true => Failure::new(Reason::ReceiverUnreachable, format!("{failure}; check the receiver")),
        false => failure,
    }
}
