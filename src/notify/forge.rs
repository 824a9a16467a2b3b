//! Where a forge's API is, and which repositories are its own.
//!
//! Anybody who can create a GitRepo chooses its URL. So a token goes to one API, which is found once.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::api::{Forge, FoundForge, NotifierSpec, Reason};
use crate::error_handling::{Failure, Result};
use crate::source::git::Address;

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub forge: Forge,
    pub api: Url,
    /// The host of its repositories. `None` if the user has named the API, whose host may be another.
    host: Option<String>,
}

impl Site {
    /// `None` while there is no repository to tell by.
    pub fn of(spec: &NotifierSpec, found: Option<&FoundForge>, repositories: &[Address]) -> Result<Option<Self>> {
        let invalid = |problem: String| Failure::new(Reason::SpecInvalid, problem);
        if !spec.api_url.trim().is_empty() {
            return Self::named(spec).map(Some).map_err(|problem| invalid(problem.into()));
        }
        if let Some(FoundForge { forge, api_url, host, .. }) = found {
            let api =
                api_url.parse().map_err(|_| invalid("status.foundForge cannot be read; set spec.apiURL".into()))?;
            return Ok(Some(Self { forge: *forge, api, host: Some(host.clone()) }));
        }
        let mut sites: Vec<(bool, Self)> = repositories
            .iter()
            .filter_map(|it| Some((matches!(it, Address::Http { .. }), Self::guess(it, spec.forge)?)))
            .collect();
        // An SSH URL tells neither the port nor the path of the API.
        let by_http: Vec<_> = sites.iter().filter(|(is_http, _)| *is_http).map(|(_, site)| site.host.clone()).collect();
        sites.retain(|(is_http, site)| *is_http || !by_http.contains(&site.host));
        match (sites.first(), sites.iter().find(|(_, site)| sites.first().is_some_and(|(_, first)| first != site))) {
            (Some((_, one)), Some((_, other))) => Err(invalid(format!(
                "the token may be for {} or for {}; set spec.apiURL, or pick the GitRepos of one with spec.selector",
                one.api, other.api
            ))),
            (Some((_, only)), None) => Ok(Some(only.clone())),
            (None, _) => repositories.first().map_or(Ok(None), |first| {
                Err(invalid(format!("the API of {} is not known; set spec.forge and spec.apiURL", first.host())))
            }),
        }
    }

    fn named(spec: &NotifierSpec) -> Result<Self, &'static str> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.query().is_none() && !url.authority().contains('@')
        };
        let api = Url::parse(spec.api_url.trim()).ok().filter(is_plain);
        let api = api.ok_or("spec.apiURL must be an HTTP(S) URL with no login or query; correct it")?;
        let known = || public(api.host_str()?.trim_start_matches("api.")).map(|(forge, _)| forge);
        let forge = spec.forge.or_else(known).ok_or("the kind of forge at spec.apiURL is not known; set spec.forge")?;
        // Only these two have their API at the top of a host.
        let is_whole = api.path() != "/" || matches!(forge, Forge::GitHub | Forge::AzureDevOps);
        Ok(Self { api: if is_whole { api } else { below(&api, api_path(forge)) }, forge, host: None })
    }

    fn guess(repository: &Address, asked: Option<Forge>) -> Option<Self> {
        if let Some((forge, root)) = public(repository.host()) {
            let api: Url = root.parse().ok()?;
            return asked.is_none_or(|asked| asked == forge).then(|| Self {
                host: api.host_str().map(Into::into),
                forge,
                api,
            });
        }
        let (forge, parts) = (asked.filter(|forge| *forge != Forge::BitbucketCloud)?, parts_of(repository));
        let (origin, before) = match (repository, forge) {
            (Address::Http { url, .. }, Forge::Gitea) => (url.join("/").ok()?, parts.len().saturating_sub(2)),
            (Address::Http { url, .. }, Forge::BitbucketServer) => {
                (url.join("/").ok()?, parts.iter().rposition(|part| part == "scm").unwrap_or_default())
            }
            (Address::Http { url, .. }, _) => (url.join("/").ok()?, 0),
            (Address::Ssh { .. } | Address::Daemon { .. }, _) => {
                (format!("https://{}", repository.host()).parse().ok()?, 0)
            }
        };
        let api = below(&below(&origin, parts.iter().take(before)), api_path(forge));
        Some(Self { forge, api, host: Some(repository.host().into()) })
    }

    /// What is to be remembered, if it had to be found.
    pub fn found(&self, generation: i64) -> Option<FoundForge> {
        Some(FoundForge { forge: self.forge, api_url: self.api.to_string(), host: self.host.clone()?, generation })
    }

    pub fn serves(&self, repository: &Address) -> bool {
        let public = public(repository.host()).and_then(|(forge, root)| Some((forge, Url::parse(&root).ok()?)));
        match (&self.host, public) {
            (Some(host), Some((_, api))) => api.host_str() == Some(host),
            (Some(host), None) => repository.host() == host,
            (None, public) => public.is_none_or(|(forge, _)| forge == self.forge),
        }
    }

    /// Where the statuses of a commit are posted. `None` if the URL names no repository of such a forge.
    pub fn statuses(&self, repository: &Address, commit: &str) -> Option<Url> {
        let parts = parts_of(repository);
        let mut parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        let (owner, name) = (*parts.get(parts.len().checked_sub(2)?)?, *parts.last()?);
        let root: Vec<String> = self.api.path_segments()?.filter(|it| !it.is_empty()).map(decoded).collect();
        let path = match self.forge {
            Forge::GitHub | Forge::Gitea => vec!["repos", owner, name, "statuses", commit],
            Forge::BitbucketCloud => vec!["repositories", owner, name, "commit", commit, "statuses", "build"],
            Forge::BitbucketServer => vec!["projects", owner, "repos", name, "commits", commit, "builds"],
            Forge::GitLab => {
                // A GitLab that is served under a subpath has that in its HTTP clone URLs too.
                let home = root.get(..root.len().saturating_sub(api_path(self.forge).len()))?;
                let skipped = if matches!(repository, Address::Http { .. }) { shared_start(home, &parts) } else { 0 };
                return Some(below(&self.api, ["projects", &parts.get(skipped..)?.join("/"), "statuses", commit]));
            }
            Forge::AzureDevOps => {
                parts.pop();
                let is_azures = public(repository.host()).is_some();
                parts.retain(|part| *part != "_git" && !(is_azures && part.eq_ignore_ascii_case("DefaultCollection")));
                if is_azures && !matches!(repository, Address::Http { .. }) {
                    parts = parts.get(1..)?.to_vec();
                } else if let Some(account) = repository.host().strip_suffix(".visualstudio.com") {
                    parts.insert(0, account);
                }
                // A repository that is named as its project may leave the project out.
                parts.extend((is_azures && parts.len() == 1).then_some(name));
                let names_account = self.api.host_str().is_some_and(|host| host.ends_with(".visualstudio.com"));
                let project = parts.get(if names_account { 1 } else { shared_start(&root, &parts) }..)?.iter().copied();
                let mut url = below(
                    &self.api,
                    project.chain(["_apis", "git", "repositories", name, "commits", commit, "statuses"]),
                );
                url.set_query(Some("api-version=7.1"));
                return Some(url);
            }
        };
        Some(below(&self.api, path))
    }

    /// The commit's page. Bitbucket takes no status without a link.
    pub fn page(&self, repository: &Address, commit: &str) -> Option<Url> {
        let parts = parts_of(repository);
        let [.., owner, name] = parts.as_slice() else { return None };
        if self.forge == Forge::BitbucketCloud {
            return Some(below(&"https://bitbucket.org".parse().ok()?, [owner, name, "commits", commit]));
        }
        let home = self.api.as_str().rsplit_once("/rest/").map_or(self.api.as_str(), |(home, _)| home);
        Some(below(&home.parse().ok()?, ["projects", owner, "repos", name, "commits", commit]))
    }
}

/// The forge of a public host, with the root of its API.
fn public(host: &str) -> Option<(Forge, String)> {
    let host = host.trim_start_matches("www.").trim_start_matches("altssh.").trim_start_matches("ssh.");
    Some(match host {
        "github.com" => (Forge::GitHub, "https://api.github.com".into()),
        _ if host.ends_with(".ghe.com") => (Forge::GitHub, format!("https://api.{host}")),
        "gitlab.com" => (Forge::GitLab, "https://gitlab.com/api/v4".into()),
        "gitea.com" | "codeberg.org" => (Forge::Gitea, format!("https://{host}/api/v1")),
        "bitbucket.org" => (Forge::BitbucketCloud, "https://api.bitbucket.org/2.0".into()),
        _ if host == "dev.azure.com" || host.ends_with(".visualstudio.com") => {
            (Forge::AzureDevOps, "https://dev.azure.com".into())
        }
        _ => return None,
    })
}

/// The path of the API on a self-hosted server.
fn api_path(forge: Forge) -> &'static [&'static str] {
    match forge {
        Forge::GitHub => &["api", "v3"],
        Forge::GitLab => &["api", "v4"],
        Forge::Gitea => &["api", "v1"],
        Forge::BitbucketCloud => &["2.0"],
        Forge::BitbucketServer => &["rest", "api", "latest"],
        Forge::AzureDevOps => &[],
    }
}

fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

fn parts_of(repository: &Address) -> Vec<String> {
    let path = repository.path().trim_end_matches('/');
    path.strip_suffix(".git").unwrap_or(path).split('/').filter(|part| !part.is_empty()).map(decoded).collect()
}

fn shared_start(root: &[String], parts: &[&str]) -> usize {
    root.iter().zip(parts).take_while(|(one, other)| one.eq_ignore_ascii_case(other)).count()
}

/// Each part stays one segment, whatever it holds.
fn below(root: &Url, parts: impl IntoIterator<Item = impl AsRef<str>>) -> Url {
    let mut url = root.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url
}
