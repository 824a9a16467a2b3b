//! A receiver as its Secret describes it, and the request that brings it a message.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use url::Url;

use super::chat::Note;
use super::forge::Site;
use super::plan::{CommitStatus, News};
use super::post::Request;
use super::{Source, cloud_event, commit_status};
use crate::api::{Forge, NotifierType, Reason};
use crate::error_handling::{Failure, Result, hide};
use crate::fingerprint::fingerprint;
use crate::k8s::Meta;
use crate::source::git::Address;
use crate::source::http::{Login, Tls};
use crate::source::secret::SecretFields;

/// A shorter part of a URL is a word such as `api`, and no secret.
const MIN_SECRET_PART_BYTES: usize = 8;

/// It has no `Debug`, since all of it is secret.
pub struct Receiver {
    pub kind: NotifierType,
    /// `None` for a forge.
    url: Option<Url>,
    token: Option<String>,
    username: Option<String>,
    signing_keys: Vec<Vec<u8>>,
    pub tls: Tls,
    secret_name: String,
}

impl Receiver {
    pub fn of(kind: NotifierType, secret: &Secret) -> Result<Self> {
        let fields = SecretFields::of(secret);
        let hidden = |text: &str| {
            hide(text);
            text.trim().to_owned()
        };
        let (url, token) = match kind {
            NotifierType::CommitStatus => (None, Some(fields.required("token")?)),
            NotifierType::Webhook => (Some(fields.required("url")?), fields.text("token")?),
            NotifierType::Slack | NotifierType::Teams | NotifierType::Discord => (Some(fields.required("url")?), None),
        };
        let url = url.map(|url| {
            let url = Url::parse(&hidden(url)).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| fields.invalid("url is no HTTP(S) URL; correct it"))
        });
        let token = token.map(hidden);
        if token.as_ref().is_some_and(|token| token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(fields.invalid("token must be one word of ASCII, without `Bearer`; correct it"));
        }
        let keys = fields.text("signingKey")?.filter(|_| kind == NotifierType::Webhook).unwrap_or_default();
        let keys: Option<_> = keys.split_whitespace().map(|key| cloud_event::signing_key(&hidden(key))).collect();
        Ok(Self {
            signing_keys: keys.ok_or_else(|| fields.invalid("signingKey must be `whsec_` and base64; correct it"))?,
            url: url.transpose()?,
            username: fields.text("username")?.map(|name| name.trim().into()),
            tls: Tls {
                ca_bundle: fields.bytes("cacerts").unwrap_or_default().into(),
                insecure: fields.flag("insecureSkipVerify")?,
            },
            secret_name: secret.name_str().into(),
            token,
            kind,
        })
    }

    pub fn warning(&self) -> Option<String> {
        let is_unsigned = self.kind == NotifierType::Webhook && self.signing_keys.is_empty();
        is_unsigned.then(|| format!("Secret {} has no signingKey, so events are not signed", self.secret_name))
    }

    /// The same for all Notifiers that count against one rate limit.
    pub fn identity(&self) -> u64 {
        fingerprint((&self.url, &self.token))
    }

    /// The shortest time from one request to the next that its service allows.
    pub fn pace(&self, site: Option<&Site>) -> Duration {
        Duration::from_millis(match self.kind {
            NotifierType::Discord => 2000,
            NotifierType::Slack => 1050,
            NotifierType::CommitStatus if site.is_some_and(|site| site.forge == Forge::GitHub) => 750,
            NotifierType::Teams => 300,
            NotifierType::CommitStatus | NotifierType::Webhook => 50,
        })
    }

    /// `id` is the same at every try.
    pub fn news(&self, source: &Source, news: &News, id: &str, time: Timestamp, now: Timestamp) -> Option<Request> {
        let (mut url, mut headers) = (self.url.clone()?, vec![("content-type", "application/json".to_owned())]);
        let body = match self.kind {
            NotifierType::CommitStatus => return None,
            NotifierType::Slack => Note::of(source, news).for_slack().to_string(),
            NotifierType::Teams => Note::of(source, news).for_teams().to_string(),
            NotifierType::Discord => {
                url = for_discord(&url);
                Note::of(source, news).for_discord().to_string()
            }
            NotifierType::Webhook => {
                let body = cloud_event::event(source, news, id, time)?.to_string();
                let signature = cloud_event::signature(&self.signing_keys, id, now.as_second(), &body);
                headers = vec![
                    ("content-type", "application/cloudevents+json".into()),
                    ("webhook-id", id.into()),
                    ("webhook-timestamp", now.as_second().to_string()),
                ];
                headers.extend((!signature.is_empty()).then_some(("webhook-signature", signature)));
                headers.extend(self.token.as_ref().map(|token| ("authorization", format!("Bearer {token}"))));
                body
            }
        };
        // Even its host may be the secret.
        let name = format!("the url in Secret {}", self.secret_name);
        Some(Request { kind: self.kind, secrets: self.secrets(), name, url, headers, body })
    }

    /// `name` is the GitRepo's, as `namespace/name`.
    pub fn status(&self, site: &Site, status: &CommitStatus, name: &str, branch: &str) -> Result<Request> {
        let (repository, token) = (Address::parse(&status.repo)?, self.token.as_deref().unwrap_or_default());
        let url = site.statuses(&repository, &status.commit).ok_or_else(|| {
            Failure::new(
                Reason::SpecInvalid,
                format!("{repository} is no repository of {}; correct spec.forge", site.forge),
            )
        })?;
        let authorization = match (site.forge, &self.username) {
            (Forge::AzureDevOps, _) => Login::new("", token).header(),
            (Forge::BitbucketCloud | Forge::BitbucketServer, Some(user)) => Login::new(user, token).header(),
            (Forge::Gitea, _) => format!("token {token}"),
            (Forge::GitHub | Forge::GitLab | Forge::BitbucketCloud | Forge::BitbucketServer, _) => {
                format!("Bearer {token}")
            }
        };
        let mut headers = vec![("content-type", "application/json".to_owned()), ("authorization", authorization)];
        headers.extend((site.forge == Forge::BitbucketServer).then(|| ("x-atlassian-token", "no-check".into())));
        let body =
            commit_status::body(site.forge, status, name, branch, site.page(&repository, &status.commit)).to_string();
        let name =
            format!("{} at {} (with the token in Secret {})", site.forge, site.api.authority(), self.secret_name);
        Ok(Request { kind: self.kind, secrets: self.secrets(), name, url, headers, body })
    }

    /// What a server might repeat in its answer.
    fn secrets(&self) -> Vec<String> {
        let parts = self.url.iter().flat_map(|url| {
            let written = url.as_str().split(['/', '?', '&', '=', ':', '@']).map(String::from);
            let values = url.query_pairs().map(|(_, value)| value.into_owned());
            written.chain(values).chain([url[url::Position::BeforePath..].to_owned()])
        });
        parts.filter(|part| part.len() >= MIN_SECRET_PART_BYTES).chain(self.token.clone()).collect()
    }
}

/// Adds `wait=true`, without which Discord reports no lost message, and an API version, without which it gives its
/// retry delays in milliseconds.
fn for_discord(given: &Url) -> Url {
    let mut url = given.clone();
    url.query_pairs_mut()
        .clear()
        .extend_pairs(given.query_pairs().filter(|(key, _)| key != "wait"))
        .append_pair("wait", "true");
    let is_discords =
        given.domain().is_some_and(|host| host.ends_with("discord.com") || host.ends_with("discordapp.com"));
    if let Some(rest) = given.path().strip_prefix("/api/webhooks/").filter(|_| is_discords) {
        url.set_path(&format!("/api/v10/webhooks/{rest}"));
    }
    url
}
