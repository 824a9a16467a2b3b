//! What a receiver meant by its answer.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::post::Request;
use crate::api::{NotifierType, Reason};
use crate::error_handling::{Failure, Result};
use crate::source::http::{MAX_RETRY_AFTER, retry_after, words};

/// GitHub's rule for a limit that names no time.
const UNNAMED_WAIT: Duration = Duration::from_secs(60);

pub struct Answer<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl Answer<'_> {
    /// `Ok` if the message was taken, with the pause that the receiver asks for before the next, if any.
    pub fn read(&self, request: &Request, now: Timestamp) -> Result<Option<Duration>> {
        let (said, json) = (
            words::of_body(self.body, &request.secrets),
            serde_json::from_slice::<Value>(self.body).unwrap_or_default(),
        );
        let (says, wait) = (|phrases| words::say(&said, phrases), self.wait(&json, now));
        let is_forge = request.kind == NotifierType::CommitStatus;
        let credentials =
            if is_forge { "check that the token may write commit statuses there" } else { "check the url" };
        let (reason, advice) = match self.status.as_u16() {
            // Azure DevOps answers a bad token with its sign-in page, and Slack's API any failure with 200.
            200..300 if is_forge && (self.status == 203 || words::is_web_page(self.body)) => {
                (Reason::ReceiverRefused, "check the token, and spec.apiURL")
            }
            200..300 if request.kind == NotifierType::Slack && json["ok"] == false => {
                (Reason::ReceiverRefused, "give an incoming webhook as the url")
            }
            200..300 => return Ok(wait),
            // GitLab has this very state already.
            400 if is_forge && says(&["cannot transition status"]) => return Ok(wait),
            300..400 => (
                Reason::ReceiverRefused,
                "no redirect is followed, so give the final address, or check the credentials",
            ),
            429 => (Reason::RateLimited, "it is limiting our requests"),
            403 if wait.is_some() || says(&["rate limit"]) => (Reason::RateLimited, "it is limiting our requests"),
            404 | 410 if !is_forge => (Reason::ReceiverRefused, "check that the url is still in use"),
            408 | 409 | 423 | 425 => (Reason::ReceiverUnreachable, "check the receiver"),
            401 | 403 => (Reason::ReceiverRefused, credentials),
            // GitHub also answers 404 when the token lacks a permission.
            404 => (
                Reason::RequestRefused,
                "check that the commit exists, and that the token may write commit statuses there",
            ),
            // Gitea has no such commit.
            500 if is_forge && said.contains("GetCommit[") && says(&["does not exist"]) => {
                (Reason::RequestRefused, "check that the commit exists")
            }
            400..500 => (Reason::RequestRefused, "check spec.type, and the receiver's rules"),
            _ => (Reason::ReceiverUnreachable, "check the receiver"),
        };
        let wait = wait.or((reason == Reason::RateLimited && says(&["secondary rate limit"])).then_some(UNNAMED_WAIT));
        let message = format!("{} answered {}{}; {advice}", request.name, self.status, words::quoted(&said));
        Err(Failure::new(reason, message).retry_after(wait))
    }

    fn wait(&self, json: &Value, now: Timestamp) -> Option<Duration> {
        let header = |name: &str| self.headers.get(name)?.to_str().ok();
        let seconds = |seconds: f64| Duration::try_from_secs_f64(seconds.min(MAX_RETRY_AFTER.as_secs_f64())).ok();
        let number = |name: &str| header(name)?.trim().parse::<f64>().ok();
        let asked =
            header("retry-after").and_then(|value| retry_after(value, now)).or(number("retry-after").and_then(seconds));
        let in_body = json["retry_after"].as_f64().and_then(seconds).filter(|_| !self.status.is_success());
        let until_reset = ["x-ratelimit", "ratelimit"].iter().find_map(|prefix| {
            number(&format!("{prefix}-remaining")).filter(|left| *left <= 0.0)?;
            let at = || Some(number(&format!("{prefix}-reset"))? - now.as_second() as f64);
            seconds(number(&format!("{prefix}-reset-after")).or_else(at)?.max(0.0))
        });
        asked.max(in_body).max(until_reset)
    }
}
