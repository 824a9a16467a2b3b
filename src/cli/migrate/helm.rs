//! Installs the built-in chart with the user's own `helm`, which needs their environment to log in.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use clap::Args;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::values::Values;
use crate::api::Reason;
use crate::cli::connection::Connection;
use crate::error_handling::{Failure, Result, mask};
use crate::k8s::Key;
use crate::source::spool::no_storage;
use crate::{charts, yaml};

/// Helm only writes a few objects: the steps do the waiting.
pub(super) const DEADLINE: Duration = Duration::from_secs(90);

#[derive(Debug, Args)]
pub(super) struct ChartFlags {
    /// Plimsoll's image [default tag: this version]
    #[arg(long, value_name = "REPOSITORY[:TAG]")]
    image: Image,
    /// A file with more values for the chart, which win over those from Fleet; may be repeated
    #[arg(short = 'f', long, value_name = "FILE", value_parser = existing_file)]
    values: Vec<PathBuf>,
    /// One more value, as for helm; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Image {
    pub repository: String,
    pub tag: String,
}

impl std::str::FromStr for Image {
    type Err = &'static str;

    /// The chart joins the two with a colon, so a digest comes out whole too.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (repository, tag) = text.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((text, ""));
        if repository.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c)) {
            return Err("write it as registry.example.com/plimsoll:0.1.0");
        }
        Ok(Self { repository: repository.into(), tag: tag.into() })
    }
}

fn existing_file(text: &str) -> Result<PathBuf, &'static str> {
    std::path::absolute(text).ok().filter(|path| path.is_file()).ok_or("there is no such file")
}

pub(super) struct Helm<'a> {
    pub flags: &'a ChartFlags,
    pub connection: &'a Connection,
    pub values: Values,
}

impl Helm<'_> {
    /// What `install` would apply. It may hold a proxy's password.
    pub(super) async fn render(&self, release: &Key) -> Result<Vec<Value>> {
        // An upgrade's own dry run would refuse the release that an interrupted move has left pending.
        let installed = self.run(self.command(&["get", "values", "--output=json"], release), "").await;
        let mut values = installed.ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or(Value::Null);
        self.values.lay_over(&mut values);
        let printed = self.on_chart(&["template", "--dry-run=server"], release, &values.to_string()).await?;
        let documents = yaml::documents(&printed).map_err(|error| error.in_file(Reason::RenderFailed, "the chart"))?;
        Ok(documents.into_iter().map(|document| document.value).collect())
    }

    pub(super) async fn install(&self, release: &Key) -> Result<()> {
        let verb = ["upgrade", "--install", "--reset-then-reuse-values"];
        self.on_chart(&verb, release, &self.values.with_passwords()).await.map(drop)
    }

    /// Words about the chart's objects, fit for a terminal.
    pub(super) fn masked(&self, words: &str) -> String {
        mask(words.trim(), self.values.logins().iter().map(String::as_str))
    }

    async fn on_chart(&self, verb: &[&str], release: &Key, values: &str) -> Result<Vec<u8>> {
        let ChartFlags { image: Image { repository, tag }, values: files, set } = self.flags;
        let (chart, mut command) = (unpack().map_err(no_storage)?, self.command(verb, release));
        // `migrate back` scales the Deployments, which Helm would later take for a conflict.
        command.arg(chart.path()).args(["--server-side=true", "--force-conflicts", "--values=-"]);
        command.arg("--set-string").arg(format!("image.repository={repository},image.tag={tag}"));
        command.args(files.iter().flat_map(|file| ["--values".as_ref(), file.as_os_str()]));
        command.args(set.iter().flat_map(|value| ["--set", value]));
        self.run(command, values).await
    }

    fn command(&self, verb: &[&str], release: &Key) -> Command {
        let mut command = Command::new("helm");
        command.args(verb).args([&*release.name, "--namespace", &*release.namespace]);
        command.args(
            self.connection.kubeconfig().into_iter().flat_map(|file| ["--kubeconfig".as_ref(), file.as_os_str()]),
        );
        command.args(self.connection.context().into_iter().flat_map(|name| ["--kube-context", name]));
        // These would aim Helm at another cluster, or other records, than ours.
        let is_misleading =
            |name: &OsString| ["HELM_KUBE", "HELM_DRIVER"].iter().any(|it| name.to_string_lossy().starts_with(it));
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_misleading(name)) {
            command.env_remove(name);
        }
        command
    }

    async fn run(&self, command: Command, input: &str) -> Result<Vec<u8>> {
        let message = match tokio::time::timeout(DEADLINE, output_of(command, input.as_bytes())).await {
            Ok(Ok(output)) if output.status.success() => return Ok(output.stdout),
            Ok(Ok(output)) => {
                let complaint = self.masked(&String::from_utf8_lossy(&output.stderr));
                format!("helm fails on Plimsoll's chart: {complaint}; mend that, and run this again")
            }
            Ok(Err(error)) => format!("cannot run helm: {}; put Helm 4 on PATH", error.kind()),
            Err(_) => {
                let message = format!("helm did not finish in {} s; run this again", DEADLINE.as_secs());
                return Err(Failure::new(Reason::ApiUnavailable, message));
            }
        };
        Err(Failure::new(Reason::RenderFailed, message))
    }
}

fn unpack() -> io::Result<tempfile::TempDir> {
    let folder = tempfile::Builder::new().prefix("plimsoll-chart-").tempdir()?;
    std::fs::create_dir(folder.path().join("templates"))?;
    charts::CONTROLLER.iter().try_for_each(|(path, text)| std::fs::write(folder.path().join(path), text))?;
    Ok(folder)
}

async fn output_of(mut command: Command, input: &[u8]) -> io::Result<Output> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    // A failed write is ignored: if Helm stops reading, its own output says why.
    let feed = async move { stdin.write_all(input).await.ok() };
    tokio::join!(feed, child.wait_with_output()).1
}
