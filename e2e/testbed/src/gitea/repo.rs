//! A git repository on the server, and pushes to it.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;

use super::Gitea;
use crate::command::{Command, tool};
use crate::host::{scratch_dir, unique};
use crate::keys::Signer;
use crate::kube::text;
use crate::server::Server;
use crate::wait::eventually;

const AUTHOR: &str = "Tester <tester@example.com>";
const WITHOUT_HOOKS: &str = "--receive-pack=git -c core.hooksPath=/dev/null receive-pack";

/// Its default branch is `main`. Methods that commit return the new commit's SHA.
pub struct Repo {
    gitea: Gitea,
    pub name: String,
    /// A bare repository in which commits are made before they are pushed.
    staging: PathBuf,
    tips: Mutex<HashMap<String, String>>,
    has_webhook: AtomicBool,
}

/// One edit in a commit.
#[derive(Clone, Debug)]
pub enum Change {
    Write {
        path: String,
        content: Vec<u8>,
    },
    /// A file or a whole folder.
    Remove {
        path: String,
    },
    Rename {
        from: String,
        to: String,
    },
    Symlink {
        path: String,
        target: String,
    },
    /// Only the link to the commit: the caller writes `.gitmodules`.
    Submodule {
        path: String,
        commit: String,
    },
}

impl Change {
    pub fn write(path: impl Into<String>, content: impl AsRef<[u8]>) -> Self {
        Self::Write { path: path.into(), content: content.as_ref().to_vec() }
    }

    pub fn remove(path: impl Into<String>) -> Self {
        Self::Remove { path: path.into() }
    }

    pub fn rename(from: impl Into<String>, to: impl Into<String>) -> Self {
        Self::Rename { from: from.into(), to: to.into() }
    }

    pub fn symlink(path: impl Into<String>, target: impl Into<String>) -> Self {
        Self::Symlink { path: path.into(), target: target.into() }
    }

    pub fn submodule(path: impl Into<String>, commit: impl Into<String>) -> Self {
        Self::Submodule { path: path.into(), commit: commit.into() }
    }

    /// In the language of `git fast-import`.
    fn write_to(&self, script: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Write { path, content } => {
                writeln!(script, "M 100644 inline {path}\ndata {}", content.len())?;
                script.write_all(content)?;
                writeln!(script)
            }
            Self::Remove { path } => writeln!(script, "D {path}"),
            Self::Rename { from, to } => writeln!(script, "R \"{from}\" {to}"),
            Self::Symlink { path, target } => {
                writeln!(script, "M 120000 inline {path}\ndata {}\n{target}", target.len())
            }
            Self::Submodule { path, commit } => writeln!(script, "M 160000 {commit} {path}"),
        }
    }
}

impl Repo {
    pub(super) async fn create(gitea: Gitea, name: &str, private: bool) -> Result<Self> {
        gitea.post("/user/repos", json!({"name": name, "private": private})).await?;
        let staging = scratch_dir("repo")?;
        let repo = Self { gitea, name: name.to_owned(), staging, tips: Mutex::default(), has_webhook: false.into() };
        repo.git(["init", "--quiet", "--bare", "--template="]).stdout().await?;
        Ok(repo)
    }

    pub fn url(&self) -> String {
        format!("{}{}", self.gitea.url(), self.path())
    }

    /// Its URL through a proxy from [`Gitea::proxy`] or [`Gitea::tls_proxy`].
    pub fn url_through(&self, proxy: &Server) -> String {
        format!("{}{}", proxy.url(), self.path())
    }

    pub fn url_with_password(&self) -> String {
        format!("http://{}:{}@{}{}", Gitea::USER, Gitea::PASSWORD, self.gitea.address(), self.path())
    }

    pub fn ssh_url(&self) -> String {
        format!("ssh://git@{}{}", self.gitea.0.ssh_address, self.path())
    }

    fn path(&self) -> String {
        format!("/{}/{}.git", Gitea::USER, self.name)
    }

    /// The last commit pushed to `main`; empty before the first.
    pub fn head(&self) -> String {
        self.tips.lock().get("main").cloned().unwrap_or_default()
    }

    /// Commits these files on top of `main`, leaving the others as they are.
    pub async fn push(&self, files: impl IntoIterator<Item = (impl Into<String>, impl AsRef<[u8]>)>) -> Result<String> {
        self.commit(files.into_iter().map(|(path, content)| Change::write(path, content))).await
    }

    /// As [`push`](Self::push), with a commit message.
    pub async fn push_saying(&self, message: &str, path: &str, content: impl AsRef<[u8]>) -> Result<String> {
        self.commit_saying(message, &self.head(), "main", [Change::write(path, content)]).await
    }

    /// Waits until the commit's newest status is `state`, and gives all of them as `state: description`, oldest first.
    pub async fn gets_status(&self, commit: &str, state: &str) -> Result<Vec<String>> {
        let path = format!("/repos/{}/{}/statuses/{commit}", Gitea::USER, self.name);
        let newest_is_it = || async {
            let mut all = self.gitea.list(&path).await?;
            all.sort_by_key(|status| status["id"].as_i64());
            let lines =
                all.iter().map(|status| format!("{}: {}", text(&status["status"]), text(&status["description"])));
            Ok(all.last().is_some_and(|status| status["status"] == state).then(|| lines.collect()))
        };
        eventually(&format!("the status {state} on {commit}"), newest_is_it).await
    }

    /// Commits the removal of a file or folder.
    pub async fn remove(&self, path: &str) -> Result<String> {
        self.commit([Change::remove(path)]).await
    }

    pub async fn commit(&self, changes: impl IntoIterator<Item = Change>) -> Result<String> {
        self.commit_on("main", changes).await
    }

    /// A branch that does not exist yet starts from `main`.
    pub async fn commit_on(&self, branch: &str, changes: impl IntoIterator<Item = Change>) -> Result<String> {
        let tip = self.tips.lock().get(branch).cloned();
        self.commit_after(&tip.unwrap_or_else(|| self.head()), branch, changes).await
    }

    /// Rewrites history: `main` becomes a new commit on top of `parent`, or of nothing if that is empty.
    pub async fn force_push(&self, parent: &str, changes: impl IntoIterator<Item = Change>) -> Result<String> {
        self.commit_after(parent, "main", changes).await
    }

    pub async fn tag(&self, name: &str, commit: &str) -> Result<()> {
        self.publish(&format!("+{commit}:refs/tags/{name}")).await
    }

    pub async fn annotated_tag(&self, name: &str, commit: &str) -> Result<()> {
        let script = format!("tag {name}\nfrom {commit}\ntagger {}\ndata 3\ntag\n", signature()?);
        self.import(script.into_bytes()).await?;
        self.publish(&format!("+refs/tags/{name}")).await
    }

    /// As [`push`](Self::push), but git signs the commit.
    pub async fn push_signed(&self, signer: &Signer, files: Vec<(String, String)>) -> Result<String> {
        let (tree, message) = (format!("{}^{{tree}}", self.draft(files).await?), unique("Signed change "));
        let signed = self.signing(signer).args(["commit-tree", "-S", "-p", &self.head(), "-m", &message, &tree]);
        self.move_main(signed.stdout().await?.trim()).await
    }

    /// Replaces the head by a commit with these files added, and with the head's signature.
    pub async fn forge(&self, files: Vec<(String, String)>) -> Result<String> {
        let tree = self.git(["rev-parse", &format!("{}^{{tree}}", self.draft(files).await?)]).stdout().await?;
        let head = self.git(["cat-file", "commit", &self.head()]).stdout().await?;
        let forged = format!("tree {tree}{}", head.split_once('\n').unwrap_or_default().1);
        self.move_main(self.git(["hash-object", "-w", "-t", "commit", "--stdin"]).stdin(forged).stdout().await?.trim())
            .await
    }

    /// Gives the ID of the tag itself.
    pub async fn signed_tag(&self, signer: &Signer, name: &str, commit: &str) -> Result<String> {
        self.signing(signer).args(["tag", "--force", "--sign", "-m", "A release", name, commit]).stdout().await?;
        self.publish(&format!("+refs/tags/{name}")).await?;
        Ok(self.git(["rev-parse", name]).stdout().await?.trim().to_owned())
    }

    /// A commit on top of `main` that is not pushed.
    async fn draft(&self, files: Vec<(String, String)>) -> Result<String> {
        let changes = files.into_iter().map(|(path, content)| Change::write(path, content));
        self.commit_here("Draft", &self.head(), "draft", changes).await
    }

    async fn move_main(&self, commit: &str) -> Result<String> {
        self.publish(&format!("+{commit}:refs/heads/main")).await?;
        self.tips.lock().insert("main".into(), commit.into());
        Ok(commit.into())
    }

    fn signing(&self, signer: &Signer) -> Command {
        signer.configure(self.git(["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]))
    }

    /// Has Gitea call `url` on every push, signed with `secret` unless that is empty.
    pub async fn add_webhook(&self, url: &str, secret: &str) -> Result<()> {
        self.add_webhook_of_type("json", url, secret).await
    }

    /// `content_type` is `json` or `form`.
    pub async fn add_webhook_of_type(&self, content_type: &str, url: &str, secret: &str) -> Result<()> {
        let config = json!({"url": url, "content_type": content_type, "secret": secret});
        let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": config});
        self.has_webhook.store(true, Ordering::Relaxed);
        self.gitea.post(&format!("/repos/{}/{}/hooks", Gitea::USER, self.name), hook).await
    }

    async fn commit_after(
        &self,
        parent: &str,
        branch: &str,
        changes: impl IntoIterator<Item = Change>,
    ) -> Result<String> {
        self.commit_saying(&unique("Change "), parent, branch, changes).await
    }

    async fn commit_saying(
        &self,
        message: &str,
        parent: &str,
        branch: &str,
        changes: impl IntoIterator<Item = Change>,
    ) -> Result<String> {
        let commit = self.commit_here(message, parent, branch, changes).await?;
        self.publish(&format!("+refs/heads/{branch}")).await?;
        self.tips.lock().insert(branch.to_owned(), commit.clone());
        Ok(commit)
    }

    async fn commit_here(
        &self,
        message: &str,
        parent: &str,
        branch: &str,
        changes: impl IntoIterator<Item = Change>,
    ) -> Result<String> {
        let mut script = Vec::new();
        writeln!(script, "commit refs/heads/{branch}\nmark :1\ncommitter {}", signature()?)?;
        writeln!(script, "data {}\n{message}", message.len())?;
        if !parent.is_empty() {
            writeln!(script, "from {parent}")?;
        }
        changes.into_iter().try_for_each(|change| change.write_to(&mut script))?;
        writeln!(script, "\nget-mark :1")?;
        self.import(script).await
    }

    async fn import(&self, script: Vec<u8>) -> Result<String> {
        Ok(self.git(["fast-import", "--quiet", "--force"]).stdin(script).stdout().await?.trim().to_owned())
    }

    /// A push over HTTP starts Gitea three times, for its hooks. Only a webhook needs that, so other pushes go
    /// straight to the folder that Gitea serves.
    async fn publish(&self, refspec: &str) -> Result<()> {
        let push = self.git(["push", "--quiet"]);
        let push = if self.has_webhook.load(Ordering::Relaxed) {
            push.arg(self.url_with_password())
        } else {
            push.arg(WITHOUT_HOOKS).arg(format!(
                "{}/repositories{}",
                self.gitea.0.dir.display(),
                self.path().to_lowercase()
            ))
        };
        push.arg(refspec).stdout().await.map(drop)
    }

    fn git<const N: usize>(&self, args: [&str; N]) -> Command {
        tool("git").in_dir(&self.staging).args(args)
    }
}

fn signature() -> Result<String> {
    Ok(format!("{AUTHOR} {} +0000", SystemTime::UNIX_EPOCH.elapsed()?.as_secs()))
}
