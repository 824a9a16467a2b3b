//! Gives a reason to an answer that is not the one that was asked for.

use std::time::Duration;

use jiff::Timestamp;
use url::Position;

use super::connection::{advice_on_proxy, route};
use super::meaning::{self, Meaning};
use super::response::{Asked, Sent};
use super::{NO_CREDENTIALS, Proxies, Proxy, Response, words};
use crate::api::Reason;
use crate::error_handling::Failure;

/// A longer Retry-After is cut to this, so that one odd answer cannot park an object for days.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(super) fn of_refusal(response: &Response, body: &[u8]) -> Failure {
    let (status, mut words) = (response.status(), words::of_body(body, &response.asked.secrets));
    let wait = response.header("retry-after").and_then(|value| retry_after(value, Timestamp::now()));
    // GitHub reports its rate limits as 403.
    let has_limit_header = wait.is_some() || response.header("x-ratelimit-remaining") == Some("0");
    let blames_itself = response.header("x-squid-error").is_some()
        || response.header("proxy-status").is_some_and(|status| status.contains("error="));
    let is_proxys_own = status == 407 || (status == 403 && blames_itself && proxy_of(response).is_some());
    let (reason, advice) = match is_proxys_own {
        true => (Reason::RequestRefused, advice_on_proxy(status.as_u16()).into()),
        false => explain(
            meaning::of_refusal(status.as_u16(), &words, has_limit_header),
            response,
            response.asked.credentials,
        ),
    };
    if status.to_string().to_lowercase().contains(&words.to_lowercase()) {
        words.clear();
    }
    Failure::new(reason, format!("{} answered {status}{}; {advice}", who(response), words::quoted(&words)))
        .retry_after(wait)
}

/// A success may hold what its reader must not see, so only a web page's title is repeated.
pub(super) fn of_page(response: &Response, wanted: &str, body: &[u8]) -> Failure {
    let asked = &response.asked;
    let is_page = words::is_web_page(body);
    let title = if is_page { words::of_body(body, &asked.secrets) } else { String::new() };
    let led_to = if asked.url != asked.first && is_page { asked.url.path() } else { "" };
    let (reason, advice) = match meaning::of_page(response.status().as_u16(), &title, led_to) {
        Meaning::Busy => (asked.service.reasons().unreachable, "check the server and the URL".into()),
        // The server that had the credentials sent us to the page.
        meant if asked.credentials == Sent::Withheld => explain(meant, response, Sent::Yes),
        meant => explain(meant, response, asked.credentials),
    };
    let page = if is_page { format!(", but a web page{}", words::quoted(&title)) } else { String::new() };
    Failure::new(reason, format!("{}: the answer is not {wanted}{page}; {advice}", who(response)))
}

/// Of the place that a redirect led to, only the server is named: its path may hold a session's ID.
fn who(response: &Response) -> String {
    let Asked { service, first, url, .. } = &response.asked;
    let server = &url[Position::BeforeHost..Position::AfterPort];
    let moved = if url.origin() == first.origin() { String::new() } else { format!(" (redirected to {server})") };
    format!("{}{moved}{}", service.name_of(first), route(proxy_of(response)))
}

/// The proxy that may have answered in place of the server. HTTPS goes through a tunnel, so there it is `None`.
fn proxy_of(response: &Response) -> Option<&'static Proxy> {
    Proxies::of_environment().for_url(response.url()).filter(|_| response.url().scheme() == "http")
}

fn explain(meant: Meaning, response: &Response, credentials: Sent) -> (Reason, String) {
    let service = response.asked.service;
    let reasons = service.reasons();
    let (reason, advice) = match meant {
        Meaning::Login => return (reasons.refused, service.advice_on_login(credentials, response.url())),
        Meaning::Limited => (Reason::RateLimited, "it is limiting our requests"),
        Meaning::Busy => (reasons.unreachable, "check the server"),
        Meaning::Missing if credentials == Sent::Yes => (reasons.missing, "check the name (credentials were sent)"),
        Meaning::Missing => return (reasons.missing, format!("check the name ({NO_CREDENTIALS})")),
        Meaning::TooLarge => (Reason::ContentTooLarge, "raise the server's size limit"),
        Meaning::Forbidden => (Reason::RequestRefused, "check the server's rules, and the URL"),
    };
    (reason, advice.into())
}

/// Retry-After is a number of seconds or a date.
pub(crate) fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let wait = match value.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => jiff::fmt::rfc2822::parse(value).ok()?.timestamp().duration_since(now).try_into().ok()?,
    };
    Some(wait.min(MAX_RETRY_AFTER))
}
