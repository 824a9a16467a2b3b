//! Tells from its headers who sent a hook, and checks that it was really them.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::source::secret::SecretFields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// Gitea and Forgejo too.
    Gogs,
    GitHub,
    GitLab,
    BitbucketCloud,
    BitbucketServer,
    AzureDevOps,
}

/// In order, because some send others' headers as well: Gitea sends GitHub's, and Bitbucket Cloud sends the Server's.
const MARKS: [(&str, Provider); 8] = [
    ("x-gogs-event", Provider::Gogs),
    ("x-gitea-event", Provider::Gogs),
    ("x-github-event", Provider::GitHub),
    ("x-gitlab-event", Provider::GitLab),
    ("x-hook-uuid", Provider::BitbucketCloud),
    ("x-event-key", Provider::BitbucketServer),
    ("x-vss-activityid", Provider::AzureDevOps),
    ("x-vss-subscriptionid", Provider::AzureDevOps),
];

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Provider {
    /// Everyone whose headers are there, the sender first.
    pub fn claimed_by(headers: &HeaderMap) -> impl Iterator<Item = Self> {
        MARKS.into_iter().filter(|(mark, _)| headers.contains_key(*mark)).map(|(_, provider)| provider)
    }

    pub fn announces_a_push(self, headers: &HeaderMap) -> bool {
        let is = |name: &str, events: &[&str]| header(headers, name).is_some_and(|event| events.contains(&event));
        match self {
            Self::Gogs => is("x-gogs-event", &["push"]) || is("x-gitea-event", &["push"]),
            Self::GitHub => is("x-github-event", &["push"]),
            Self::GitLab => is("x-gitlab-event", &["Push Hook", "Tag Push Hook", "System Hook"]),
            Self::BitbucketCloud => is("x-event-key", &["repo:push"]),
            Self::BitbucketServer => is("x-event-key", &["repo:refs_changed"]),
            // Its events are told apart in the body.
            Self::AzureDevOps => true,
        }
    }

    /// A Secret without this provider's key vouches for nothing.
    pub fn is_authentic(self, headers: &HeaderMap, body: &[u8], secret: &SecretFields) -> bool {
        let key = |name| secret.text(name).ok().flatten();
        let sent = |name| header(headers, name);
        let verdict = || match self {
            Self::Gogs => is_signed(key("gogs")?, body, sent("x-gogs-signature").or(sent("x-gitea-signature"))?),
            Self::GitHub => is_signed(key("github")?, body, sent("x-hub-signature-256")?.strip_prefix("sha256=")?),
            Self::GitLab => Some(is_same(key("gitlab")?.as_bytes(), sent("x-gitlab-token")?.as_bytes())),
            Self::BitbucketCloud => {
                // Bitbucket shows the UUID in braces and sends it without.
                let bare = |uuid: &str| uuid.trim_matches(['{', '}']).to_owned();
                Some(is_same(bare(key("bitbucket")?).as_bytes(), bare(sent("x-hook-uuid")?).as_bytes()))
            }
            Self::BitbucketServer => {
                is_signed(key("bitbucket-server")?, body, sent("x-hub-signature")?.strip_prefix("sha256=")?)
            }
            Self::AzureDevOps => {
                let expected = format!("{}:{}", key("azure-username").unwrap_or_default(), key("azure-password")?);
                let login = STANDARD.decode(sent("authorization")?.strip_prefix("Basic ")?).ok()?;
                Some(is_same(expected.as_bytes(), &login))
            }
        };
        verdict().unwrap_or(false)
    }
}

/// `verify_slice` takes constant time.
fn is_signed(key: &str, body: &[u8], signature: &str) -> Option<bool> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).ok()?;
    Some(mac.chain_update(body).verify_slice(&hex::decode(signature).ok()?).is_ok())
}

/// Compares hashes, so that the time taken does not even tell the length.
fn is_same(expected: &[u8], sent: &[u8]) -> bool {
    Sha256::digest(expected).as_slice().ct_eq(Sha256::digest(sent).as_slice()).into()
}
