//! Who may ask: the holder of the token, by a loopback name, and not on behalf of another site.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::header::{COOKIE, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::error_handling::Result;
use crate::random::random_text;

/// Long enough for a browser to start.
const TICKET_LIFE: Duration = Duration::from_secs(120);

pub(super) struct Access {
    token: String,
    /// A browser keeps one set of cookies for all ports of a host, so the name has the port.
    cookie_name: String,
    ticket: Mutex<Option<(String, Instant)>>,
}

/// What a request may cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    /// An order, or the preview of one, which fetches and makes dry runs.
    Act,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    ForeignHost,
    CrossSite,
    NoToken,
}

impl Refusal {
    pub fn status(self) -> StatusCode {
        match self {
            Self::ForeignHost | Self::CrossSite => StatusCode::FORBIDDEN,
            Self::NoToken => StatusCode::UNAUTHORIZED,
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::ForeignHost => "This page answers only as localhost or at a loopback address.",
            Self::CrossSite => "Another site made this request, so it was refused. Use the page's own buttons.",
            Self::NoToken => "Open the URL that `plimsoll ui` printed. Its token is new at each start.",
        }
    }
}

impl Access {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self { token: random_text()?, cookie_name: format!("plimsoll-{port}"), ticket: Mutex::default() })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Stands in for the token once. It is for a browser's command line, which other users can read.
    pub fn ticket(&self) -> Result<String> {
        Ok(self.ticket.lock().insert((random_text()?, Instant::now())).0.clone())
    }

    /// Gives the cookie to set, if the token came in the URL.
    pub fn admit(&self, headers: &HeaderMap, offered: &str, purpose: Purpose) -> Result<Option<String>, Refusal> {
        check_origin(headers, purpose)?;
        let takes_ticket =
            || self.ticket.lock().take_if(|(ticket, at)| is_same(ticket, offered) && at.elapsed() < TICKET_LIFE);
        if is_same(&self.token, offered) || takes_ticket().is_some() {
            return Ok(Some(format!("{}={}; Path=/; HttpOnly; SameSite=Lax", self.cookie_name, self.token)));
        }
        let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let own = format!("{}={}", self.cookie_name, self.token);
        let has_cookie = cookies.into_iter().any(|cookie| is_same(&own, cookie.trim_ascii()));
        if has_cookie { Ok(None) } else { Err(Refusal::NoToken) }
    }
}

fn is_same(secret: &str, offered: impl AsRef<[u8]>) -> bool {
    secret.as_bytes().ct_eq(offered.as_ref()).into()
}

/// Any port will do, since a tunnel has its own: it is the name that DNS rebinding cannot have.
pub(super) fn check_origin(headers: &HeaderMap, purpose: Purpose) -> Result<(), Refusal> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_loopback = |host: &&str| {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let host = header(HOST.as_str()).filter(is_loopback).ok_or(Refusal::ForeignHost)?;
    // Another port of this host is `same-site`, and gets our cookie sent.
    let is_foreign = header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || header(ORIGIN.as_str()).is_some_and(|origin| origin.strip_prefix("http://") != Some(host));
    let is_a_link = purpose == Purpose::Read && header("sec-fetch-dest") == Some("document");
    if is_foreign && !is_a_link { Err(Refusal::CrossSite) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Act, Read};
    use super::Refusal::{CrossSite, ForeignHost, NoToken};
    use super::*;

    fn headers(lines: &str) -> HeaderMap {
        let pairs = lines.split(", ").filter_map(|line| line.split_once(": "));
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[rstest::rstest]
    #[case::by_address("host: 127.0.0.1:80", Act, None)]
    #[case::through_a_tunnel("host: localhost:9", Act, None)]
    #[case::by_ipv6("host: [::1]:80", Read, None)]
    #[case::rebound("host: shop.test:80", Read, Some(ForeignHost))]
    #[case::named_like_loopback("host: 127.0.0.1.shop.test", Read, Some(ForeignHost))]
    #[case::nameless("", Read, Some(ForeignHost))]
    #[case::own_form("host: localhost:80, origin: http://localhost:80, sec-fetch-site: same-origin", Act, None)]
    #[case::another_port("host: localhost:80, sec-fetch-site: same-site", Act, Some(CrossSite))]
    #[case::an_old_browser("host: localhost:80, origin: http://localhost:81", Act, Some(CrossSite))]
    #[case::a_sandbox("host: localhost:80, origin: null", Act, Some(CrossSite))]
    #[case::a_link("host: localhost, sec-fetch-site: cross-site, sec-fetch-dest: document", Read, None)]
    #[case::a_foreign_form(
        "host: localhost, sec-fetch-site: cross-site, sec-fetch-dest: document",
        Act,
        Some(CrossSite)
    )]
    #[case::an_image("host: localhost, sec-fetch-site: same-site, sec-fetch-dest: image", Read, Some(CrossSite))]
    fn a_request_is_refused(#[case] lines: &str, #[case] purpose: Purpose, #[case] expected: Option<Refusal>) {
        assert_eq!(check_origin(&headers(lines), purpose).err(), expected);
    }

    #[test]
    fn the_token_gives_a_cookie_and_a_ticket_does_so_once() {
        let (access, bare) = (Access::new(80).unwrap(), headers("host: localhost"));
        let ticket = access.ticket().unwrap();
        assert_eq!(access.admit(&bare, "", Read), Err(NoToken));
        let cookie = access.admit(&bare, &ticket, Read).unwrap().unwrap();
        assert_eq!(access.admit(&bare, &ticket, Read), Err(NoToken));
        assert_eq!(access.admit(&bare, access.token(), Read), Ok(Some(cookie.clone())));

        let with = |cookie: &str| headers(&format!("host: localhost, cookie: a=b; {cookie}"));
        assert_eq!(access.admit(&with(cookie.split(';').next().unwrap()), "", Read), Ok(None));
        assert_eq!(access.admit(&with("plimsoll-80="), "", Read), Err(NoToken));
    }
}
