//! Blocking HTTP for every remote: shared connections, safe redirects, and failures with a reason.

mod failure;
mod login;
mod tls;

use std::io::{self, Read};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bytes::Bytes;
use indexmap::IndexMap;
use parking_lot::Mutex;
use reqwest::blocking::Client;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode};
use url::Url;

pub use self::failure::{Service, shown};
pub use self::login::{Login, may_share_login};
pub use self::tls::Tls;
use super::spool::{Problem, Spool};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::work::job;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may stay silent. A git server that is busy packing sends a sign of life every five seconds.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one download may take, however steadily it trickles in.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REDIRECTS: usize = 10;
/// Each client holds a thread and its idle connections; the least recently used is closed.
const MAX_CLIENTS: usize = 64;

#[derive(Clone)]
pub struct Request<'a> {
    service: Service,
    method: Method,
    url: Url,
    tls: &'a Tls,
    authorization: Option<String>,
    headers: Vec<(&'static str, String)>,
    body: Option<Bytes>,
}

impl<'a> Request<'a> {
    /// A user name and password in `url` become the login, unless another is set.
    pub fn new(service: Service, method: Method, url: &Url, tls: &'a Tls) -> Self {
        let mut url = url.clone();
        let authorization = Login::take_from(&mut url).map(|login| login.header());
        Self { service, method, url, tls, authorization, headers: Vec::new(), body: None }
    }

    pub fn get(service: Service, url: &Url, tls: &'a Tls) -> Self {
        Self::new(service, Method::GET, url, tls)
    }

    #[must_use]
    pub fn login(mut self, login: Option<&Login>) -> Self {
        self.authorization = login.map(Login::header).or(self.authorization);
        self
    }

    #[must_use]
    pub fn bearer(mut self, token: &str) -> Self {
        self.authorization = Some(format!("Bearer {token}"));
        self
    }

    /// `name` is in lower case.
    #[must_use]
    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    #[must_use]
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = Some(body.into());
        self
    }

    /// Any answer but a success is a failure.
    pub fn send(self) -> Result<Response> {
        self.exchange()?.success()
    }

    /// The answer after redirects, whatever its status.
    pub fn exchange(mut self) -> Result<Response> {
        let client = client_for(self.tls)?;
        let asked = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(&client)?;
            let Some(next) = response.redirect() else { return Ok(response) };
            if !may_share_login(&self.url, &next) {
                self.authorization = None;
            }
            self.url = next;
        }
        Err(self.service.unreachable(&asked, format_args!("more than {MAX_REDIRECTS} redirects")))
    }

    fn send_once(&self, client: &Client) -> Result<Response> {
        if !matches!(self.url.scheme(), "http" | "https") {
            return Err(Failure::new(Reason::SpecInvalid, format!("{} is not an HTTP(S) URL", shown(&self.url))));
        }
        job::about_to_wait()?;
        let mut request = client.request(self.method.clone(), self.url.clone()).headers(self.header_map()?);
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        Ok(Response {
            inner: request.send().map_err(|error| self.service.transport_failure(&self.url, &error))?,
            service: self.service,
            sent_credentials: self.authorization.is_some(),
            deadline: Instant::now() + TRANSFER_TIMEOUT,
        })
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let value = |text: &str| {
            HeaderValue::from_str(text).map_err(|_| self.service.unreachable(&self.url, "a header is malformed"))
        };
        let mut headers = HeaderMap::new();
        for (name, text) in &self.headers {
            headers.append(HeaderName::from_static(name), value(text)?);
        }
        if let Some(text) = &self.authorization {
            let mut secret = value(text)?;
            secret.set_sensitive(true);
            headers.insert(AUTHORIZATION, secret);
        }
        Ok(headers)
    }
}

pub struct Response {
    inner: reqwest::blocking::Response,
    service: Service,
    sent_credentials: bool,
    deadline: Instant,
}

impl Response {
    /// Where the answer came from, after redirects.
    pub fn url(&self) -> &Url {
        self.inner.url()
    }

    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// For an exchange made with a token: whether that token stands for a login.
    #[must_use]
    pub fn with_credentials(self, sent_credentials: bool) -> Self {
        Self { sent_credentials, ..self }
    }

    pub fn success(self) -> Result<Self> {
        if self.status().is_success() { Ok(self) } else { Err(failure::of_status(&self)) }
    }

    /// The whole body. More than `limit` bytes is `ContentTooLarge`.
    pub fn bytes(self, limit: u64) -> Result<Vec<u8>> {
        self.spool(limit)?.load(1)
    }

    pub(crate) fn spool(mut self, limit: u64) -> Result<Spool> {
        let announced = self.inner.content_length();
        Spool::fill(&mut self, announced, limit).map_err(|problem| match problem {
            Problem::Transport(error) => self.service.transport_failure(self.url(), &error),
            Problem::TooLarge { limit } => {
                let message = format!("{} is larger than the limit of {limit} bytes", shown(self.url()));
                Failure::new(Reason::ContentTooLarge, message)
            }
            Problem::Ours(failure) => failure,
        })
    }

    fn redirect(&self) -> Option<Url> {
        let location = self.header(LOCATION.as_str()).filter(|_| self.status().is_redirection())?;
        self.url().join(location).ok()
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        job::check().map_err(io::Error::other)?;
        self.inner.read(buffer)
    }
}

/// Proxies come from `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.
fn client_for(tls: &Tls) -> Result<Client> {
    static CLIENTS: LazyLock<Mutex<IndexMap<Tls, Client>>> = LazyLock::new(Mutex::default);
    let mut clients = CLIENTS.lock();
    let client = match clients.shift_remove(tls) {
        Some(client) => client,
        None => Client::builder()
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls.client_config()?)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(SILENCE_TIMEOUT)
            .build()
            .map_err(|error| Failure::new(Reason::StorageUnavailable, format!("cannot set up HTTP: {error}")))?,
    };
    if clients.len() >= MAX_CLIENTS {
        clients.shift_remove_index(0);
    }
    clients.insert(tls.clone(), client.clone());
    Ok(client)
}

#[cfg(test)]
pub(crate) mod mock;
#[cfg(test)]
mod tests;
