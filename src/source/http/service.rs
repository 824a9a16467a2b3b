//! The kinds of server, and how a failure speaks of each.

use std::fmt::Display;

use url::{Position, Url};

use super::Audience;
use super::response::Sent;
use crate::api::Reason;
use crate::error_handling::Failure;

/// Part of every failure that credentials might have prevented. `chart::Access` looks for it in the message.
pub(crate) const NO_CREDENTIALS: &str = "no credentials were sent";

/// The kind of server, which decides the reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Git,
    Charts,
    Registry,
}

pub(super) struct Reasons {
    pub refused: Reason,
    pub missing: Reason,
    pub unreachable: Reason,
}

impl Service {
    pub(super) fn reasons(self) -> Reasons {
        let (refused, missing, unreachable) = match self {
            Self::Git => (Reason::GitAuthFailed, Reason::GitRepoNotFound, Reason::GitUnreachable),
            Self::Charts => (Reason::ChartAuthFailed, Reason::ChartNotFound, Reason::ChartRepoUnreachable),
            Self::Registry => (Reason::RegistryAuthFailed, Reason::ArtifactNotFound, Reason::RegistryUnreachable),
        };
        Reasons { refused, missing, unreachable }
    }

    /// The reason for something that the server does not have.
    pub fn missing(self) -> Reason {
        self.reasons().missing
    }

    pub fn unreachable(self, url: &Url, cause: impl Display) -> Failure {
        Failure::new(self.reasons().unreachable, format!("cannot reach {}: {cause}", self.name_of(url)))
    }

    /// Users know a git repository by its URL, not by the protocol's endpoints below it.
    pub(super) fn name_of(self, url: &Url) -> String {
        let name = shown(url);
        match self {
            Self::Git => name.trim_end_matches("/info/refs").trim_end_matches("/git-upload-pack").into(),
            Self::Charts | Self::Registry => name,
        }
    }

    pub(super) fn advice_on_login(self, credentials: Sent, url: &Url) -> String {
        let without = |advice: &str| format!("{NO_CREDENTIALS}; {advice}");
        match (self, credentials) {
            (_, Sent::Yes) => "credentials were sent; check that they are valid and have access".into(),
            (Self::Git | Self::Charts, Sent::Withheld) => Audience::way_to_include(url),
            (Self::Registry, Sent::Withheld) => "the registry sent us there; check its storage".into(),
            (Self::Git, Sent::No) => without("check the URL, or name a Secret in spec.clientSecretName"),
            (Self::Charts, Sent::No) => without("check helmSecretName and helmRepoURLRegex"),
            (Self::Registry, Sent::No) => without("put a username and password in the registry's Secret"),
        }
    }
}

/// A URL without the parts that may hold a key: user, password and query.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}
