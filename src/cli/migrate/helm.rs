//! Installs the built-in chart with the user's own `helm`, which needs their environment to log in.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use clap::Args;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::values::Values;
use crate::api::Reason;
use crate::charts;
use crate::cli::connection::Connection;
use crate::error_handling::{Failure, Result, mask};
use crate::k8s::Key;
use crate::source::spool::no_storage;

/// Helm only writes a few objects: the steps do the waiting.
pub(super) const DEADLINE: Duration = Duration::from_secs(90);
const MAX_MESSAGE_BYTES: u64 = 64 << 10;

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
    /// Finds what is wrong with the values, or with Helm, while Fleet still runs.
    pub(super) async fn rehearse(&self, release: &Key) -> Result<()> {
        self.run(&["template", "--dry-run=server"], release).await
    }

    /// The way back scales the Deployments, which Helm would take for a conflict.
    pub(super) async fn install(&self, release: &Key) -> Result<()> {
        self.run(&["upgrade", "--install", "--reset-then-reuse-values"], release).await
    }

    async fn run(&self, verb: &[&str], release: &Key) -> Result<()> {
        let chart = unpack().map_err(no_storage)?;
        let mut command = Command::new("helm");
        command.args(verb).arg(&*release.name).arg(chart.path()).args(self.arguments(release));
        // These would aim Helm at another cluster, or other records, than ours.
        let is_misleading =
            |name: &OsString| ["HELM_KUBE", "HELM_DRIVER"].iter().any(|it| name.to_string_lossy().starts_with(it));
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_misleading(name)) {
            command.env_remove(name);
        }
        let input = self.values.with_passwords();
        match tokio::time::timeout(DEADLINE, complaint_of(command, input.as_bytes())).await {
            Ok(Ok(None)) => Ok(()),
            Ok(Ok(Some(complaint))) => {
                let complaint = mask(complaint.trim(), self.values.logins().iter().map(String::as_str));
                Err(Failure::new(
                    Reason::RenderFailed,
                    format!("helm fails on Plimsoll's chart: {complaint}; mend that, and run this again"),
                ))
            }
            Ok(Err(error)) => Err(Failure::new(
                Reason::RenderFailed,
                format!("cannot run helm: {}; put Helm 4 on PATH", error.kind()),
            )),
            Err(_) => {
                let message = format!("helm did not finish in {} s; run this again", DEADLINE.as_secs());
                Err(Failure::new(Reason::ApiUnavailable, message))
            }
        }
    }

    fn arguments(&self, release: &Key) -> Vec<OsString> {
        let ChartFlags { image: Image { repository, tag }, values, set } = self.flags;
        let mut arguments = ["--server-side=true", "--force-conflicts", "--values=-"].map(OsString::from).to_vec();
        let mut add = |flag: &str, value: OsString| arguments.extend([flag.into(), value]);
        add("--namespace", (&*release.namespace).into());
        add("--set-string", format!("image.repository={repository},image.tag={tag}").into());
        values.iter().for_each(|file| add("--values", file.into()));
        set.iter().for_each(|value| add("--set", value.into()));
        self.connection.kubeconfig().into_iter().for_each(|file| add("--kubeconfig", file.into()));
        self.connection.context().into_iter().for_each(|name| add("--kube-context", name.into()));
        arguments
    }
}

fn unpack() -> io::Result<tempfile::TempDir> {
    let folder = tempfile::Builder::new().prefix("plimsoll-chart-").tempdir()?;
    std::fs::create_dir(folder.path().join("templates"))?;
    charts::CONTROLLER.iter().try_for_each(|(path, text)| std::fs::write(folder.path().join(path), text))?;
    Ok(folder)
}

/// `None` if it succeeds. What it prints is dropped, since manifests hold the values.
async fn complaint_of(mut command: Command, input: &[u8]) -> io::Result<Option<String>> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let (Some(mut stdin), Some(stderr)) = (child.stdin.take(), child.stderr.take()) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    // A program that stops reading says why.
    let feed = async move { stdin.write_all(input).await.ok() };
    let (mut message, mut stderr) = (Vec::new(), stderr.take(MAX_MESSAGE_BYTES));
    tokio::join!(feed, stderr.read_to_end(&mut message)).1?;
    tokio::io::copy(&mut stderr.into_inner(), &mut tokio::io::sink()).await?;
    Ok((!child.wait().await?.success()).then(|| String::from_utf8_lossy(&message).into()))
}
