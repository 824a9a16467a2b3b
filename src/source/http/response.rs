//! An answer, whose body is read as it arrives.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use flate2::read::MultiGzDecoder;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_ENCODING, HeaderMap, LOCATION};
use url::Url;

use super::client::wait_for;
use super::{Login, Pace, Service, failure, shown, words};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::spool::{Problem, Spool};

/// How many encoded bytes may be read beyond twice the decoded ones.
const GZIP_SLACK_BYTES: u64 = 256 << 10;

pub struct Response {
    pub(super) asked: Asked,
    status: StatusCode,
    headers: HeaderMap,
    length: Option<u64>,
    body: Box<dyn Read + Send + Sync>,
}

/// What a failure has to know of the request.
pub(super) struct Asked {
    pub service: Service,
    pub first: Url,
    /// After redirects.
    pub url: Url,
    pub credentials: Sent,
    /// The credentials that were sent, to be masked if the server repeats them.
    pub secrets: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    Yes,
    No,
    /// A redirect led to a server that they are not for.
    Withheld,
}

impl Response {
    pub(super) fn new(asked: Asked, mut answer: reqwest::Response, patience: Duration, accepts_gzip: bool) -> Self {
        let (status, length, headers) =
            (answer.status(), answer.content_length(), std::mem::take(answer.headers_mut()));
        let patience = if status.is_success() { patience } else { words::READING_TIME };
        let (chunk, pace) = (Bytes::new(), Pace::starting(Instant::now()));
        let deadline = (!status.is_success()).then(|| Instant::now() + words::READING_TIME);
        let body = Body { answer, chunk, patience, pace, deadline };
        let encoding = headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
        if accepts_gzip && matches!(encoding.as_deref(), Some(b"gzip" | b"x-gzip")) {
            return Self {
                asked,
                status,
                headers,
                length: None,
                body: Box::new(Gunzip(MultiGzDecoder::new(body.take(GZIP_SLACK_BYTES)))),
            };
        }
        Self { asked, status, headers, length, body: Box::new(body) }
    }

    /// Where the answer came from, after redirects.
    pub fn url(&self) -> &Url {
        &self.asked.url
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub(crate) fn headers<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
    }

    /// For an exchange made with a token: whether that token stands for a login.
    #[must_use]
    pub fn with_credentials(mut self, sent_credentials: bool) -> Self {
        self.asked.credentials = if sent_credentials { Sent::Yes } else { Sent::No };
        self
    }

    /// For an exchange made with a token that was issued for `login`. An anonymous token counts as no credentials.
    #[must_use]
    pub(crate) fn standing_for(mut self, login: Option<&Login>) -> Self {
        if login.is_none() && self.asked.credentials == Sent::Yes {
            self.asked.credentials = Sent::No;
        }
        self
    }

    pub fn success(mut self) -> Result<Self> {
        if self.status.is_success() {
            return Ok(self);
        }
        let beginning = self.beginning();
        Err(failure::of_refusal(&self, &beginning))
    }

    /// For a success that is not what was asked for. `wanted` follows "not": `a chart`.
    pub(crate) fn is_not(&self, wanted: &str, body: &[u8]) -> Failure {
        failure::of_page(self, wanted, body)
    }

    /// As much of the body as may hold the server's words.
    pub(crate) fn beginning(&mut self) -> Vec<u8> {
        let (started, mut bytes, mut step) = (Instant::now(), Vec::new(), [0; 4096]);
        while bytes.len() < words::MAX_READ_BYTES && started.elapsed() < words::READING_TIME {
            let Ok(length @ 1..) = self.read(&mut step) else { break };
            bytes.extend(step.iter().take(length));
        }
        bytes
    }

    /// The whole body. More than `limit` bytes is `ContentTooLarge`.
    pub fn bytes(mut self, limit: u64) -> Result<Vec<u8>> {
        self.spool(limit)?.load(1)
    }

    pub(crate) fn spool(&mut self, limit: u64) -> Result<Spool> {
        Spool::fill(&mut self.body, self.length, limit).map_err(|problem| match problem {
            Problem::Transport(error) => self.asked.service.transport_failure(self.url(), &error),
            Problem::TooLarge { limit } => {
                let message = format!("{} is larger than the limit of {limit} bytes", shown(self.url()));
                Failure::new(Reason::ContentTooLarge, message)
            }
            Problem::Ours(failure) => failure,
        })
    }

    pub(super) fn redirect(&self) -> Option<Url> {
        let location = self.header(LOCATION.as_str()).filter(|_| self.status.is_redirection())?;
        self.url().join(location).ok()
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

/// The limits count decoded bytes, so a stream must not go on without bringing any.
struct Gunzip(MultiGzDecoder<io::Take<Body>>);

impl Read for Gunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let encoded = self.0.get_mut();
        if encoded.limit() == 0 && length == 0 {
            return Err(io::Error::other("its gzip goes on without content"));
        }
        encoded.set_limit(encoded.limit() + 2 * length as u64);
        Ok(length)
    }
}

struct Body {
    answer: reqwest::Response,
    chunk: Bytes,
    patience: Duration,
    pace: Pace,
    deadline: Option<Instant>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let next =
                async { tokio::time::timeout(self.patience, self.answer.chunk()).await?.map_err(io::Error::other) };
            let Some(chunk) = wait_for(next)? else { break };
            self.pace.count(chunk.len(), Instant::now())?;
            self.chunk = chunk;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
