//! A user name and password, and where they may go.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::error_handling::hide;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    username: String,
    password: String,
}

impl Login {
    /// Also keeps the secret part out of every later message.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        let login = Self { username: username.into(), password: password.into() };
        // A name with no password is a token.
        hide(if login.password.is_empty() { &login.username } else { &login.password });
        hide(login.encoded());
        login
    }

    /// Removes `user:password@` from a URL.
    pub fn take_from(url: &mut Url) -> Option<Self> {
        if url.username().is_empty() && url.password().is_none() {
            return None;
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = Self::new(decoded(url.username()), decoded(url.password().unwrap_or_default()));
        url.set_password(None).and_then(|()| url.set_username("")).ok()?;
        Some(login)
    }

    pub fn username(&self) -> &str {
        &self.username
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub(super) fn header(&self) -> String {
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
