//! Our own HTTP to a registry: it deletes, and it carries oci-client's requests.
//!
//! oci-client cannot delete, and cannot be given a transport. Its own reads manifests, tags, tokens and errors without
//! a limit, though any tenant can name a registry. It sends the login to whichever server a challenge names, even in
//! the clear. It refuses certificates and reads `NO_PROXY` otherwise than Go, and drops Retry-After, the link to the
//! next page of tags and the words of a 401. So it is told of one made-up registry, and each request that it makes
//! is sent from here, by the same rules as those for git and charts.

use std::sync::LazyLock;

use axum::body::Body;
use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION, WWW_AUTHENTICATE};
use http::{Method, StatusCode};
use oci_client::token_cache::RegistryToken;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

use super::Access;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::http::{Request, Response, Service, may_share_login, words};
use crate::source::spool::Spool;
use crate::work::job;

/// The registry that oci-client is told of.
pub const STAND_IN: &str = "registry.invalid";
/// A token server or an upload URL is given to oci-client as this path on the stand-in, plus its index in `named`.
const NAMED: &str = "/named/";
const NOT_A_REGISTRY: &str = "from a registry";
const MAX_TOKEN_ANSWER_BYTES: u64 = 1 << 20;

static PARAMETER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"(\w+)=(?:"([^"]*)"|([^,\s]*))"#).ok());

pub type Answer = http::Response<Body>;

pub struct Relay {
    pub service: Service,
    pub access: Access,
    /// The repository. It ends in a slash.
    pub base: Url,
    /// The most bytes that one answer of the operation under way may have.
    pub limit: u64,
    /// Whether that operation was asked to log in.
    pub is_challenged: bool,
    pub next_page: Option<Url>,
    /// Set if the last answer was text: the failure to report if an archive was expected.
    pub if_not_text: Option<Failure>,
    challenge: Option<String>,
    /// What the challenge says a token must allow. oci-client can ask only to pull and push.
    scopes: Vec<String>,
    named: Vec<Named>,
}

enum Named {
    TokenServer(Url),
    Upload(Url),
}

impl Relay {
    pub fn new(service: Service, access: Access, base: Url) -> Self {
        let (scopes, named) = Default::default();
        Self {
            service,
            access,
            base,
            limit: 0,
            is_challenged: false,
            next_page: None,
            challenge: None,
            if_not_text: None,
            scopes,
            named,
        }
    }

    pub fn forward(&mut self, request: &http::Request<Bytes>) -> Result<Answer> {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        if path == "/v2/" {
            // oci-client asks here how to log in, but a registry that lets strangers in says so only where it refuses.
            return Ok(answer(StatusCode::OK, WWW_AUTHENTICATE, self.challenge.as_deref()));
        }
        let named = path.strip_prefix(NAMED).and_then(|number| self.named.get(number.parse::<usize>().ok()?));
        let (mut url, is_for_token) = match (named, &self.next_page) {
            (Some(Named::TokenServer(url)), _) => (url.clone(), true),
            (Some(Named::Upload(url)), _) | (None, Some(url)) => (url.clone(), false),
            (None, None) => (self.base.join(path).map_err(|error| self.service.unreachable(&self.base, error))?, false),
        };
        let mut pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let lacking = self.scopes.iter().filter(|scope| is_for_token && !pairs.iter().any(|(_, it)| it == *scope));
        pairs.extend(lacking.map(|scope| ("scope".into(), scope.into())).collect::<Vec<_>>());
        if !pairs.is_empty() {
            url.query_pairs_mut().extend_pairs(pairs);
        }
        let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
        let mut outgoing = Request::new(self.service, request.method().clone(), &url, &self.access.tls);
        for (name, value) in ["accept", "content-type"].into_iter().filter_map(|name| Some((name, header(name)?))) {
            outgoing = outgoing.header(name, value);
        }
        if request.method() != Method::GET {
            outgoing = outgoing.body(request.body().clone());
        }
        let authorization =
            header(AUTHORIZATION.as_str()).filter(|_| is_for_token || may_share_login(&self.base, &url));
        let response = self.authorized(outgoing, authorization)?;
        if is_for_token {
            return self.token_in(response).map(|body| Answer::new(body.into()));
        }
        let response = self.success_or_challenge(response).map_err(|failure| match request.method() {
            // The place of an upload is random, and the same cause must give the same message.
            &Method::PUT if path.starts_with(NAMED) => {
                let message = failure.message().replace(url.path(), &format!("{}blobs/uploads/", self.base.path()));
                failure.reworded(message)
            }
            _ => failure,
        })?;
        self.pass_back(request.method(), path.ends_with("/tags/list"), response)
    }

    /// `token` is from oci-client's login; with none, the login itself goes if the registry has asked for it.
    pub fn delete(&mut self, digest: &str, token: Option<&str>) -> Result<()> {
        let url = self.base.join(&format!("manifests/{digest}")).unwrap_or_else(|_| self.base.clone());
        let login = self.access.login.as_ref().filter(|_| self.challenge.is_some()).map(|login| login.header());
        let authorization = token.map(|token| format!("Bearer {token}")).or(login);
        let request = Request::new(self.service, Method::DELETE, &url, &self.access.tls);
        let response = self.authorized(request, authorization.as_deref())?;
        if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            return Err(Failure::new(Reason::Unsupported, format!("{} does not allow deleting", self.base)));
        }
        self.success_or_challenge(response).map(drop)
    }

    fn authorized(&self, request: Request, authorization: Option<&str>) -> Result<Response> {
        let login = self.access.login.as_ref();
        match authorization.map(|value| value.strip_prefix("Bearer ")) {
            Some(Some(token)) => Ok(request.bearer(token).exchange()?.standing_for(login)),
            Some(None) => request.login(login).exchange(),
            None => request.exchange(),
        }
    }

    /// Only the registry itself may ask for the login, not a server that it points to.
    fn success_or_challenge(&mut self, response: Response) -> Result<Response> {
        if response.status() == StatusCode::UNAUTHORIZED && may_share_login(&self.base, response.url()) {
            let given = response.headers(WWW_AUTHENTICATE.as_str()).collect::<Vec<_>>().join(", ");
            self.challenge = Some(self.bearer_challenge(&given).unwrap_or_else(|| "Basic".into()));
            self.is_challenged = true;
        }
        response.success()
    }

    /// Rewrites the registry's Bearer challenge so that oci-client asks the stand-in for the token.
    fn bearer_challenge(&mut self, given: &str) -> Option<String> {
        let given = given.get(given.to_ascii_lowercase().find("bearer ")?..)?;
        let parameter = |name: &str| {
            let is_named = |found: &Captures| found[1].eq_ignore_ascii_case(name);
            let found = PARAMETER.as_ref()?.captures_iter(given).find(is_named)?;
            Some(found.get(2).or(found.get(3))?.as_str())
        };
        // A login for an HTTPS registry never travels in the clear.
        let server = self.base.join(parameter("realm")?).ok();
        let server = server.filter(|url| url.scheme() == "https" || self.base.scheme() == "http")?;
        let scopes = parameter("scope").unwrap_or_default().split(' ').filter(|it| it.starts_with("repository:"));
        self.scopes = scopes.map(String::from).collect();
        let service = parameter("service").map(|name| format!(",service=\"{name}\"")).unwrap_or_default();
        Some(format!("Bearer realm=\"{}\"{service}", self.name(Named::TokenServer(server))))
    }

    /// oci-client insists on the very statuses, headers and fields of the specification, and not every registry does.
    fn pass_back(&mut self, method: &Method, lists_tags: bool, mut response: Response) -> Result<Answer> {
        match *method {
            Method::GET if lists_tags => {
                #[derive(Deserialize)]
                struct Page<'a> {
                    #[serde(borrow)]
                    tags: Option<&'a RawValue>,
                }
                self.next_page = next_page(&response);
                let body = read(response, self.limit)?;
                let tags = serde_json::from_slice(&body).map(|page: Page| page.tags.map_or("[]", RawValue::get));
                Ok(Answer::new(tags.map_or(Body::empty(), |tags| format!(r#"{{"name":"","tags":{tags}}}"#).into())))
            }
            Method::GET => {
                let (body, beginning) = receive(&mut response, self.limit)?;
                self.if_not_text = words::is_text(&beginning).then(|| response.is_not(NOT_A_REGISTRY, &beginning));
                // For oci-client's copy, which is the only one in memory.
                job::charge(body.len())?;
                Ok(Answer::new(Body::from_stream(futures::stream::iter(body.into_parts()))))
            }
            Method::POST => {
                let place = response.header("location").and_then(|location| response.url().join(location).ok());
                let place = place.map(|url| self.name(Named::Upload(url)));
                Ok(answer(StatusCode::ACCEPTED, LOCATION, place.as_deref()))
            }
            _ => read(response, MAX_TOKEN_ANSWER_BYTES).map(|_| answer(StatusCode::CREATED, LOCATION, Some("/"))),
        }
    }

    /// oci-client panics on a token that no header can hold.
    fn token_in(&self, response: Response) -> Result<Bytes> {
        let body = read(response.success()?, MAX_TOKEN_ANSWER_BYTES)?;
        let is_usable = |token: RegistryToken| http::HeaderValue::from_str(token.token()).is_ok();
        let usable = serde_json::from_slice(&body).is_ok_and(is_usable).then_some(body);
        usable.ok_or_else(|| self.service.unreachable(&self.base, "the answer holds no token"))
    }

    fn name(&mut self, url: Named) -> String {
        self.named.push(url);
        format!("http://{STAND_IN}{NAMED}{}", self.named.len() - 1)
    }
}

fn receive(response: &mut Response, limit: u64) -> Result<(Spool, Vec<u8>)> {
    let body = response.spool(limit)?;
    let beginning = body.beginning(words::MAX_READ_BYTES)?;
    if words::is_web_page(&beginning) {
        Err(response.is_not(NOT_A_REGISTRY, &beginning))
    } else {
        Ok((body, beginning))
    }
}

fn read(mut response: Response, limit: u64) -> Result<Bytes> {
    // Once here, and once in oci-client.
    receive(&mut response, limit)?.0.load(2).map(Bytes::from)
}

fn answer(status: StatusCode, name: http::HeaderName, value: Option<&str>) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer.headers_mut().extend(value.and_then(|value| Some((name, value.parse().ok()?))));
    answer
}

/// From `Link: </v2/app/tags/list?last=b>; rel="next"`.
fn next_page(response: &Response) -> Option<Url> {
    let link = response.header("link")?.split(',').find(|link| link.contains("next"))?;
    response.url().join(link.split_once('<')?.1.split_once('>')?.0).ok()
}
