//! A user name and password, and where they may go.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Audience;
use crate::error_handling::hide;

/// No name that a person chose has so many letters and digits in a row.
const TOKEN_RUN: usize = 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    username: String,
    password: String,
    audience: Audience,
}

impl Login {
    /// Also keeps the secret part out of every later message.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        let login = Self { username: username.into(), password: password.into(), audience: Audience::default() };
        login.secrets().iter().for_each(hide);
        login
    }

    /// A token in the place of the name, as some servers want it.
    pub(crate) fn of_token(token: &str) -> Self {
        hide(token);
        Self::new(token, "")
    }

    #[must_use]
    pub(crate) fn also_for(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }

    /// Whether this login, which is meant for `own`, may be sent to `other`.
    pub(crate) fn may_go(&self, own: &Url, other: &Url) -> bool {
        may_share_login(own, other) || self.audience.includes(other)
    }

    pub(crate) fn audience(&self) -> &Audience {
        &self.audience
    }

    /// What must be masked: the password, the encoded login, and the user name if it looks like a token.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let is_random = |run: &str| run.len() >= TOKEN_RUN && !run.chars().all(|c| c.is_ascii_lowercase());
        let is_token = self.username.starts_with("glpat-")
            || self.username.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random);
        let token = is_token.then(|| self.username.clone());
        [self.password.clone(), self.encoded()].into_iter().chain(token).filter(|it| !it.is_empty()).collect()
    }

    /// Removes `user:password@` from a URL. Anybody can bring a URL, in a hook or a redirect, so unlike `new` this
    /// adds nothing to what is masked everywhere. Redaction finds a URL's login by its shape, and a server's words are
    /// masked as they are read.
    pub fn take_from(url: &mut Url) -> Option<Self> {
        if url.username().is_empty() && url.password().is_none() {
            return None;
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (username, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
        url.set_password(None).and_then(|()| url.set_username("")).ok()?;
        Some(Self { username, password, audience: Audience::default() })
    }

    pub fn username(&self) -> &str {
        &self.username
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub(crate) fn header(&self) -> String {
        format!("Basic {}", self.encoded())
    }

    fn encoded(&self) -> String {
        STANDARD.encode(format!("{}:{}", self.username, self.password))
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Login(..)")
    }
}

/// Whether a login meant for `from` may be sent to `to`: the same server, or its HTTPS side.
pub fn may_share_login(from: &Url, to: &Url) -> bool {
    let upgrade = (from.scheme(), from.port(), to.scheme(), to.port()) == ("http", None, "https", None);
    let same_port = (from.scheme(), from.port()) == (to.scheme(), to.port());
    from.host() == to.host() && (same_port || upgrade)
}
