//! Blocking HTTP for every remote: shared connections, safe redirects, and failures with a reason.

mod audience;
mod client;
mod connection;
mod failure;
mod login;
mod meaning;
mod pace;
mod proxy;
mod response;
mod service;
mod tls;
pub(crate) mod tunnel;
pub(crate) mod words;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method};
use url::Url;

pub(crate) use self::audience::Audience;
pub(crate) use self::client::{client_for, unusable, wait_for};
pub(crate) use self::failure::{MAX_RETRY_AFTER, retry_after};
pub use self::login::{Login, may_share_login};
pub(crate) use self::pace::Pace;
pub(crate) use self::proxy::{Proxies, Proxy};
pub use self::response::Response;
use self::response::{Asked, Sent};
pub(crate) use self::service::NO_CREDENTIALS;
pub use self::service::{Service, shown};
pub use self::tls::Tls;
pub(crate) use self::tls::Verifier;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::work::job;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may stay silent.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a transfer may go on that only trickles.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
enum Authorization {
    Login(Login),
    Bearer(String),
}

#[derive(Clone)]
pub struct Request<'a> {
    service: Service,
    method: Method,
    url: Url,
    tls: &'a Tls,
    authorization: Option<Authorization>,
    headers: Vec<(&'static str, String)>,
    body: Option<Bytes>,
    patience: Duration,
    accepts_gzip: bool,
}

impl<'a> Request<'a> {
    /// A user name and password in `url` become the login, unless another is set.
    pub fn new(service: Service, method: Method, url: &Url, tls: &'a Tls) -> Self {
        let mut url = url.clone();
        let authorization = Login::take_from(&mut url).map(Authorization::Login);
        let (headers, patience) = (Vec::new(), SILENCE_TIMEOUT);
        Self { service, method, url, tls, authorization, headers, body: None, patience, accepts_gzip: false }
    }

    pub fn get(service: Service, url: &Url, tls: &'a Tls) -> Self {
        Self::new(service, Method::GET, url, tls)
    }

    #[must_use]
    pub fn login(mut self, login: Option<&Login>) -> Self {
        self.authorization = login.cloned().map(Authorization::Login).or(self.authorization);
        self
    }

    #[must_use]
    pub fn bearer(mut self, token: &str) -> Self {
        self.authorization = Some(Authorization::Bearer(token.into()));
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

    /// Not for an archive: some servers call the gzip of a `.tgz` its encoding.
    #[must_use]
    pub(crate) fn accept_gzip(self) -> Self {
        Self { accepts_gzip: true, ..self }
    }

    /// How long the server may stay silent.
    #[must_use]
    pub(crate) fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Any answer but a success is a failure.
    pub fn send(self) -> Result<Response> {
        self.exchange()?.success()
    }

    /// The answer after redirects, whatever its status.
    pub fn exchange(mut self) -> Result<Response> {
        let client = client::client_for(self.tls)?;
        let (first, had_credentials) = (self.url.clone(), self.authorization.is_some());
        for _ in 0..=MAX_REDIRECTS {
            let answer = self.send_once(&client)?;
            let (credentials, secrets) = match &self.authorization {
                Some(Authorization::Login(login)) => (Sent::Yes, login.secrets()),
                Some(Authorization::Bearer(token)) => (Sent::Yes, vec![token.clone()]),
                None => (if had_credentials { Sent::Withheld } else { Sent::No }, Vec::new()),
            };
            let (service, url) = (self.service, self.url.clone());
            let asked = Asked { service, first: first.clone(), url, credentials, secrets };
            let response = Response::new(asked, answer, self.patience, self.accepts_gzip);
            let Some(next) = response.redirect() else { return Ok(response) };
            self.authorization.take_if(|authorization| match authorization {
                Authorization::Login(login) => !login.may_go(&self.url, &next),
                Authorization::Bearer(_) => !may_share_login(&self.url, &next),
            });
            self.url = next;
        }
        Err(self.service.unreachable(&first, format_args!("more than {MAX_REDIRECTS} redirects")))
    }

    fn send_once(&self, client: &Client) -> Result<reqwest::Response> {
        if !matches!(self.url.scheme(), "http" | "https") {
            return Err(Failure::new(Reason::SpecInvalid, format!("{} is not an HTTP(S) URL", shown(&self.url))));
        }
        job::about_to_wait()?;
        let request = client.request(self.method.clone(), self.url.clone()).headers(self.header_map()?);
        wait_for(client::send(request, self.body.clone(), self.patience))
            .map_err(|error| self.service.transport_failure(&self.url, &self.proxy_refusal(&error).unwrap_or(error)))
    }

    /// reqwest drops a proxy's refusal, so the proxy is asked once more.
    fn proxy_refusal(&self, error: &io::Error) -> Option<io::Error> {
        let proxy = Proxies::of_environment().for_url(&self.url).filter(|_| connection::is_refused_tunnel(error))?;
        wait_for(tunnel::open(proxy, &format!("{}:{}", self.url.host_str()?, self.url.port_or_known_default()?))).err()
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let value = |text: &str| {
            HeaderValue::from_str(text).map_err(|_| self.service.unreachable(&self.url, "a header is malformed"))
        };
        let mut headers = HeaderMap::new();
        for (name, text) in &self.headers {
            headers.append(HeaderName::from_static(name), value(text)?);
        }
        if self.accepts_gzip {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        if let Some(authorization) = &self.authorization {
            let mut secret = value(&match authorization {
                Authorization::Login(login) => login.header(),
                Authorization::Bearer(token) => format!("Bearer {token}"),
            })?;
            secret.set_sensitive(true);
            headers.insert(AUTHORIZATION, secret);
        }
        Ok(headers)
    }
}

#[cfg(test)]
pub(crate) mod mock;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_of_trust;
