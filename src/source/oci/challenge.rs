//! How a registry that answered 401 wants to be logged in to.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use url::Url;

use crate::error_handling::Result;
use crate::source::http::{Login, Request, Service, Tls};

const MAX_TOKEN_ANSWER_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub enum Authorization {
    #[default]
    None,
    Basic,
    Bearer(String),
}

/// Where to get a token for `scope`, if the WWW-Authenticate header asks for one.
pub fn token_url(header: &str, registry: &Url, scope: &str) -> Option<Url> {
    static PARAMETER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"(\w+)=(?:"([^"]*)"|([^,\s]*))"#).ok());
    let parameter = |name: &str| {
        let found = PARAMETER.as_ref()?.captures_iter(header).find(|found| found[1].eq_ignore_ascii_case(name))?;
        Some(found.get(2).or(found.get(3))?.as_str())
    };
    header.split(' ').next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut url = registry.join(parameter("realm")?).ok()?;
    // A login for an HTTPS registry never travels in the clear.
    if url.scheme() != "https" && registry.scheme() == "https" {
        return None;
    }
    url.query_pairs_mut().extend_pairs(parameter("service").map(|name| ("service", name))).append_pair("scope", scope);
    Some(url)
}

pub fn fetch_token(service: Service, url: &Url, tls: &Tls, login: Option<&Login>) -> Result<String> {
    #[derive(Deserialize)]
    struct Answer {
        token: Option<String>,
        access_token: Option<String>,
    }
    let body = Request::get(service, url, tls).login(login).send()?.bytes(MAX_TOKEN_ANSWER_BYTES)?;
    let token = serde_json::from_slice(&body).ok().and_then(|answer: Answer| answer.token.or(answer.access_token));
    token.ok_or_else(|| service.unreachable(url, "the answer holds no token"))
}
