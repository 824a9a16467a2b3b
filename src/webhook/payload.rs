//! Reads from each provider's JSON the little that matters: which repository, and which refs moved.

use serde::Deserialize;

use super::provider::Provider;

/// More than this in one hook is ignored.
const MAX_CHANGES: usize = 1000;
const MAX_URLS: usize = 8;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Push {
    pub urls: Vec<String>,
    pub changes: Vec<Change>,
}

/// With the names that Bitbucket Server and Azure DevOps give its fields.
#[derive(Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// In full: `refs/heads/main`.
    #[serde(rename = "name", alias = "refId")]
    pub reference: String,
    #[serde(rename = "newObjectId", alias = "toHash")]
    pub commit: String,
}

impl Push {
    pub fn parse(provider: Provider, json: &[u8]) -> serde_json::Result<Self> {
        let mut push: Self = match provider {
            Provider::Gogs | Provider::GitHub | Provider::GitLab => serde_json::from_slice::<OneRef>(json)?.into(),
            Provider::BitbucketCloud => serde_json::from_slice::<BitbucketCloud>(json)?.into(),
            Provider::BitbucketServer => serde_json::from_slice::<BitbucketServer>(json)?.into(),
            Provider::AzureDevOps => serde_json::from_slice::<Azure>(json)?.into(),
        };
        // The commit goes into a status, so it has to look like one.
        let is_id = |commit: &str| (1..=64).contains(&commit.len()) && commit.chars().all(|c| c.is_ascii_hexdigit());
        push.changes.truncate(MAX_CHANGES);
        push.changes.iter_mut().filter(|change| !is_id(&change.commit)).for_each(|change| change.commit.clear());
        push.urls.truncate(MAX_URLS);
        Ok(push)
    }
}

/// GitHub, Gogs and GitLab.
#[derive(Deserialize)]
struct OneRef {
    #[serde(rename = "ref")]
    reference: Option<String>,
    after: Option<String>,
    /// GitLab's commit, where `after` may be a tag object.
    checkout_sha: Option<String>,
    repository: Option<Urls>,
    project: Option<Urls>,
}

#[derive(Deserialize)]
struct Urls {
    html_url: Option<String>,
    clone_url: Option<String>,
    ssh_url: Option<String>,
    web_url: Option<String>,
    git_http_url: Option<String>,
    git_ssh_url: Option<String>,
}

impl From<OneRef> for Push {
    fn from(hook: OneRef) -> Self {
        let urls = hook.repository.into_iter().chain(hook.project).flat_map(|urls| {
            [urls.html_url, urls.clone_url, urls.ssh_url, urls.web_url, urls.git_http_url, urls.git_ssh_url]
        });
        let commit = hook.checkout_sha.or(hook.after).unwrap_or_default();
        let change = hook.reference.map(|reference| Change { reference, commit });
        Self { urls: urls.flatten().collect(), changes: change.into_iter().collect() }
    }
}

#[derive(Deserialize)]
struct Linked<Links> {
    links: Links,
}

#[derive(Deserialize)]
struct Link {
    href: String,
}

#[derive(Deserialize)]
struct BitbucketCloud {
    repository: Linked<WebLink>,
    push: CloudPush,
}

#[derive(Deserialize)]
struct WebLink {
    html: Link,
}

#[derive(Deserialize)]
struct CloudPush {
    changes: Vec<CloudChange>,
}

#[derive(Deserialize)]
struct CloudChange {
    /// Null when a ref is deleted. Boxed, so that a long list of those stays small.
    new: Option<Box<CloudRef>>,
}

#[derive(Deserialize)]
struct CloudRef {
    #[serde(rename = "type")]
    kind: String,
    name: String,
    target: CloudCommit,
}

#[derive(Deserialize)]
struct CloudCommit {
    hash: String,
}

impl From<BitbucketCloud> for Push {
    fn from(hook: BitbucketCloud) -> Self {
        let changes = hook.push.changes.into_iter().filter_map(|change| change.new).map(|new| {
            let space = if new.kind.ends_with("tag") { "tags" } else { "heads" };
            Change { reference: format!("refs/{space}/{}", new.name), commit: new.target.hash }
        });
        Self { urls: vec![hook.repository.links.html.href], changes: changes.collect() }
    }
}

#[derive(Deserialize)]
struct BitbucketServer {
    repository: Linked<CloneLinks>,
    changes: Vec<Change>,
}

#[derive(Deserialize)]
struct CloneLinks {
    clone: Vec<Link>,
}

impl From<BitbucketServer> for Push {
    fn from(hook: BitbucketServer) -> Self {
        Self { urls: hook.repository.links.clone.into_iter().map(|link| link.href).collect(), changes: hook.changes }
    }
}

#[derive(Deserialize)]
struct Azure {
    resource: AzurePush,
}

/// Events other than a push have no ref updates.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AzurePush {
    #[serde(default)]
    ref_updates: Vec<Change>,
    repository: Option<AzureRepository>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AzureRepository {
    remote_url: Option<String>,
}

impl From<Azure> for Push {
    fn from(Azure { resource }: Azure) -> Self {
        let url = resource.repository.and_then(|repository| repository.remote_url);
        Self { urls: url.into_iter().collect(), changes: resource.ref_updates }
    }
}
