//! Which GitRepos a push is news for.

use percent_encoding::percent_decode_str;

use super::payload::Change;
use crate::api::GitRepoSpec;
use crate::k8s::Key;
use crate::source::git::Address;

const AZURE: &str = "dev.azure.com";

/// Host and path, the same for all of a repository's URLs: web, HTTPS and SSH.
pub fn repository_of(url: &str) -> Option<Key> {
    let address = Address::parse(url).ok()?;
    let path = percent_decode_str(address.path()).decode_utf8_lossy().to_lowercase();
    let path = path.trim_matches('/');
    let mut parts: Vec<&str> = path.strip_suffix(".git").unwrap_or(path).split('/').collect();
    parts.retain(|part| *part != "_git");

    let host = address.host().trim_start_matches("ssh.");
    let azure_account = host.strip_suffix(".visualstudio.com");
    if host != AZURE && azure_account.is_none() {
        return Some(Key::new(host, &parts.join("/")));
    }
    // Azure DevOps has an old and a new name, and puts a version before its SSH paths.
    if matches!(parts.first(), Some(&("v3" | "defaultcollection"))) {
        parts.remove(0);
    }
    let account = azure_account.filter(|account| *account != "vs-ssh");
    let mut parts: Vec<&str> = account.into_iter().chain(parts).collect();
    // A repository named after its project may leave the project out.
    if let [_, name] = parts[..] {
        parts.push(name);
    }
    Some(Key::new(AZURE, &parts.join("/")))
}

/// With neither branch nor revision, only a fetch can tell which branch is meant, so any change counts.
pub fn concerns(change: &Change, spec: &GitRepoSpec) -> bool {
    let names = |prefix: &str, name: &str| change.reference.strip_prefix(prefix) == Some(name);
    match (spec.revision.trim(), spec.branch.trim()) {
        ("", "") => true,
        ("", branch) => names("refs/heads/", branch) || names("", branch),
        (revision, _) => ["refs/tags/", "refs/heads/", ""].iter().any(|prefix| names(prefix, revision)),
    }
}
