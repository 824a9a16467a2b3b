//! The URL of each view.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::actions::Verb;
use crate::cli::inspect::subject::{Kind, Subject};
use crate::k8s::{Key, segment};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Screen {
    Failures,
    Cause(u64),
    Sources,
    /// A GitRepo, HelmOp or Bundle.
    Source(Kind, Key),
    Clusters,
    Cluster(Key),
    Deployment {
        cluster: Key,
        bundle: String,
    },
    Confirm(Verb, Kind, Key),
}

/// All that may follow the question mark. Pages count from 1.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Query {
    #[serde(rename = "q", skip_serializing_if = "String::is_empty")]
    pub search: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub show: Option<Show>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<usize>,
    /// The page of a matrix's bundles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundles: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// To approve, or to roll back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The confirmation whose result is to be told.
    #[serde(skip_serializing)]
    pub done: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Show {
    Failing,
    #[strum(to_string = "Not ready")]
    NotReady,
    Paused,
    Ready,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    pub screen: Screen,
    pub query: Query,
}

impl Screen {
    /// `None` for a kind that has no page.
    pub fn of(kind: Kind, key: &Key) -> Option<Self> {
        match kind {
            Kind::GitRepo | Kind::HelmOp | Kind::Bundle => Some(Self::Source(kind, key.clone())),
            Kind::Cluster => Some(Self::Cluster(key.clone())),
            Kind::Notifier => None,
        }
    }

    pub fn confirm(verb: Verb, subject: &Subject) -> Self {
        Self::Confirm(verb, subject.kind, subject.key.clone())
    }

    pub fn with(self, query: Query) -> Address {
        Address { screen: self, query }
    }

    fn parse(path: &str) -> Option<Self> {
        let steps = path.split('/').filter(|step| !step.is_empty());
        Some(match Vec::from_iter(steps)[..] {
            [] | ["failures"] => Self::Failures,
            ["failures", id] => Self::Cause(u64::from_str_radix(id, 16).ok()?),
            ["sources"] => Self::Sources,
            ["sources", kind, namespace, name] => Self::of(kind.parse().ok()?, &Key::new(namespace, name))?,
            ["clusters"] => Self::Clusters,
            ["clusters", namespace, name] => Self::Cluster(Key::new(namespace, name)),
            ["clusters", namespace, name, bundle] => {
                Self::Deployment { cluster: Key::new(namespace, name), bundle: bundle.into() }
            }
            ["confirm", verb, kind, namespace, name] => {
                Self::Confirm(verb.parse().ok()?, kind.parse().ok()?, Key::new(namespace, name))
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Screen {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = |key: &Key| format!("{}/{}", segment(&key.namespace), segment(&key.name));
        match self {
            Self::Failures => write!(out, "/"),
            Self::Cause(id) => write!(out, "/failures/{id:016x}"),
            Self::Sources => write!(out, "/sources"),
            Self::Source(kind, key) => write!(out, "/sources/{kind}/{}", steps(key)),
            Self::Clusters => write!(out, "/clusters"),
            Self::Cluster(key) => write!(out, "/clusters/{}", steps(key)),
            Self::Deployment { cluster, bundle } => write!(out, "/clusters/{}/{}", steps(cluster), segment(bundle)),
            Self::Confirm(verb, kind, key) => write!(out, "/confirm/{verb}/{kind}/{}", steps(key)),
        }
    }
}

impl Address {
    pub fn parse(path_and_query: &str) -> Option<Self> {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        Some(Self { screen: Screen::parse(path)?, query: serde_urlencoded::from_str(query).ok()? })
    }

    /// The same screen, asked for in another way.
    pub fn but(&self, change: impl FnOnce(&mut Query)) -> Self {
        let mut other = self.clone();
        change(&mut other.query);
        other
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = serde_urlencoded::to_string(&self.query).unwrap_or_default();
        write!(out, "{}{}{query}", self.screen, if query.is_empty() { "" } else { "?" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case("/")]
    #[case("/failures/00000000000000ff?page=2")]
    #[case("/sources?q=a%26b+%3Cc%3E&show=not-ready")]
    #[case("/sources/helmop/fleet-local/redis?bundles=2&partition=Partition+0+-+50")]
    #[case("/clusters/fleet-default/edge.1/shop-web")]
    #[case("/confirm/rollback/gitrepo/fleet-local/shop?commit=3f9c2ab")]
    fn an_address_is_written_as_it_was_read(#[case] text: &str) {
        assert_eq!(Address::parse(text).unwrap().to_string(), text);
    }

    #[rstest::rstest]
    #[case("/sources/secret/a/b")]
    #[case("/sources/notifier/a/b")]
    #[case("/confirm/delete/gitrepo/a/b")]
    #[case("/sources?page=-1")]
    fn nonsense_is_no_address(#[case] text: &str) {
        assert_eq!(Address::parse(text), None);
    }
}
