//! Gives a reason to everything that can go wrong in an HTTP exchange.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use rustls::CertificateError;
use url::{Position, Url};

use super::Response;
use crate::api::Reason;
use crate::error_handling::Failure;

/// A longer Retry-After is cut to this, so that one odd answer cannot park an object for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The kind of server, which decides the reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Git,
    Charts,
    Registry,
}

struct Reasons {
    refused: Reason,
    missing: Reason,
    unreachable: Reason,
}

impl Service {
    fn reasons(self) -> Reasons {
        let (refused, missing, unreachable) = match self {
            Self::Git => (Reason::GitAuthFailed, Reason::GitRepoNotFound, Reason::GitUnreachable),
            Self::Charts => (Reason::ChartAuthFailed, Reason::ChartNotFound, Reason::ChartRepoUnreachable),
            Self::Registry => (Reason::RegistryAuthFailed, Reason::ArtifactNotFound, Reason::RegistryUnreachable),
        };
        Reasons { refused, missing, unreachable }
    }

    /// The reason for something that the server does not have.
    pub fn missing(self) -> Reason {
        self.reasons().missing
    }

    pub fn unreachable(self, url: &Url, cause: impl Display) -> Failure {
        Failure::new(self.reasons().unreachable, format!("cannot reach {}: {cause}", self.name_of(url)))
    }

    /// For an error in connecting, or in reading an answer.
    pub fn transport_failure(self, url: &Url, error: &(dyn Error + 'static)) -> Failure {
        if let Some(rustls::Error::InvalidCertificate(problem)) = causes(error).find_map(|cause| cause.downcast_ref()) {
            let host = &url[Position::BeforeHost..Position::AfterPort];
            let message = format!("the certificate of {host} {}", self.certificate_problem(problem));
            return Failure::new(Reason::CertificateRejected, message);
        }
        if causes(error).any(is_timeout) {
            return self.unreachable(url, "timed out");
        }
        self.unreachable(url, causes(error).last().unwrap_or(error))
    }

    /// In our own words, because rustls puts the present time in some of its messages.
    fn certificate_problem(self, problem: &CertificateError) -> String {
        use CertificateError as Problem;
        let setting = match self {
            Self::Git => "spec.caBundle",
            Self::Charts | Self::Registry => "the Secret's cacerts",
        };
        match problem {
            Problem::Expired | Problem::ExpiredContext { .. } => "has expired; renew it".into(),
            Problem::NotValidYet | Problem::NotValidYetContext { .. } => "is not valid yet; check the clocks".into(),
            Problem::NotValidForName | Problem::NotValidForNameContext { .. } => {
                "is for another name; use a host name that it lists".into()
            }
            _ => format!("is not signed by a trusted authority; put the authority's certificate in {setting}"),
        }
    }

    /// Users know a git repository by its URL, not by the protocol's endpoints below it.
    fn name_of(self, url: &Url) -> String {
        let name = shown(url);
        match self {
            Self::Git => name.trim_end_matches("/info/refs").trim_end_matches("/git-upload-pack").into(),
            Self::Charts | Self::Registry => name,
        }
    }

    fn advice_on_refusal(self, sent_credentials: bool) -> &'static str {
        match (self, sent_credentials) {
            (_, true) => "credentials were sent; check that they are valid and have access",
            (Self::Git, false) => "no credentials were sent; check the URL, or name a Secret in spec.clientSecretName",
            (Self::Charts, false) => "no credentials were sent; check helmSecretName and helmRepoURLRegex",
            (Self::Registry, false) => "no credentials were sent; put a username and password in the registry's Secret",
        }
    }
}

/// A URL without the parts that may hold a key: user, password and query.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

pub(super) fn of_status(response: &Response) -> Failure {
    let (service, status) = (response.service, response.status());
    let reasons = service.reasons();
    let wait = response.header("retry-after").and_then(|value| retry_after(value, Timestamp::now()));
    // GitHub reports its rate limits as 403.
    let exhausted = wait.is_some() || response.header("x-ratelimit-remaining") == Some("0");
    let (reason, advice) = match status.as_u16() {
        403 if exhausted => (Reason::RateLimited, "it is limiting our requests"),
        429 => (Reason::RateLimited, "it is limiting our requests"),
        401 | 403 => (reasons.refused, service.advice_on_refusal(response.sent_credentials)),
        404 | 410 if response.sent_credentials => (reasons.missing, "check the name (credentials were sent)"),
        404 | 410 => (reasons.missing, "check the name (no credentials were sent)"),
        407 => (reasons.unreachable, "check the login in the proxy's URL"),
        413 => (Reason::ContentTooLarge, "raise the server's size limit"),
        _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
            (reasons.unreachable, "check the server")
        }
        _ => (reasons.unreachable, "check the URL"),
    };
    Failure::new(reason, format!("{} answered {status}; {advice}", service.name_of(response.url()))).retry_after(wait)
}

/// Retry-After is a number of seconds or a date.
pub(super) fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let wait = match value.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => jiff::fmt::rfc2822::parse(value).ok()?.timestamp().duration_since(now).try_into().ok()?,
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

/// `io::Error::source` skips the error that it wraps, and that is where TLS errors are.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}

fn is_timeout(error: &(dyn Error + 'static)) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock))
        || error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_timeout)
}
