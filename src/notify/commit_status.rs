//! A commit status in the form of each forge.

use serde_json::{Value, json};
use url::Url;

use super::plan::{CommitStatus, State};
use super::text::{cut, fitted};
use crate::api::Forge;
use crate::fingerprint::stable_hash;

const CONTEXT: &str = "plimsoll";
const GITHUB_DESCRIPTION: usize = 140;
/// GitLab's and Bitbucket's limit for each text. The others have none that matters.
const FIELD: usize = 255;

/// `name` is the GitRepo's, as `namespace/name`.
pub fn body(forge: Forge, status: &CommitStatus, name: &str, branch: &str, page: Option<Url>) -> Value {
    let [pending, success, failure, closed] = match forge {
        // Gitea counts `warning` and `skipped` as passed.
        Forge::GitHub | Forge::Gitea => ["pending", "success", "failure", "error"],
        Forge::GitLab => ["pending", "success", "failed", "canceled"],
        Forge::BitbucketCloud => ["INPROGRESS", "SUCCESSFUL", "FAILED", "STOPPED"],
        Forge::BitbucketServer => ["INPROGRESS", "SUCCESSFUL", "FAILED", "CANCELLED"],
        Forge::AzureDevOps => ["pending", "succeeded", "failed", "notApplicable"],
    };
    let state = match status.state {
        State::Pending => pending,
        State::Success => success,
        State::Failure => failure,
        State::Closed => closed,
    };
    // GitHub refuses a character beyond U+FFFF.
    let narrow = |c: char| String::from(if c.len_utf16() > 1 { '?' } else { c });
    let description =
        fitted(&status.description, if forge == Forge::GitHub { GITHUB_DESCRIPTION } else { FIELD }, narrow);
    let context = cut(&format!("{CONTEXT}/{name}"), FIELD);
    match forge {
        Forge::GitHub | Forge::Gitea => json!({"state": state, "context": context, "description": description}),
        Forge::GitLab => {
            let mut body = json!({"state": state, "name": context, "description": description});
            if (1..=FIELD).contains(&branch.len()) {
                body["ref"] = json!(branch);
            }
            body
        }
        Forge::BitbucketCloud | Forge::BitbucketServer => {
            // The Server's page shows only the name.
            let title = if forge == Forge::BitbucketServer {
                cut(&format!("{context}: {description}"), FIELD)
            } else {
                context
            };
            let key = format!("{CONTEXT}-{:016x}", stable_hash(&[name]));
            json!({"key": key, "state": state, "name": title, "description": description, "url": page.as_ref().map(Url::as_str)})
        }
        Forge::AzureDevOps => {
            json!({"state": state, "description": description, "context": {"genre": CONTEXT, "name": name}})
        }
    }
}
