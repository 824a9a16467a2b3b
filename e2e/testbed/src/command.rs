//! Programs that run to an end: `plimsoll`, `kubectl`, `helm`, `git`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use crate::host::{process_group, scratch_dir};
use crate::wait::PATIENCE;

/// A program with a private home folder and none of the user's environment but `PATH`.
pub struct Command {
    inner: std::process::Command,
    input: Vec<u8>,
}

/// What a finished program left.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// One of the pinned tools, or else a program on `PATH`.
pub fn tool(name: impl AsRef<OsStr>) -> Command {
    static HOME: LazyLock<PathBuf> = LazyLock::new(|| scratch_dir("home").expect("the testbed needs a temp folder"));
    let mut inner = std::process::Command::new(name);
    inner.env_clear().env("PATH", search_path()).env("HOME", &*HOME).process_group(process_group());
    inner.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_TERMINAL_PROMPT", "0");
    Command { inner, input: Vec::new() }
}

/// The binary under test.
pub fn plimsoll(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    tool(plimsoll_binary()).args(args)
}

/// The same, with a cap on the memory of each of its processes.
pub fn plimsoll_within(bytes: usize, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let script = format!(r#"ulimit -d {} && exec "$0" "$@""#, bytes / 1024);
    tool("sh").args(["-c", &script]).arg(plimsoll_binary()).args(args)
}

/// Helm with no cluster; [`ControlPlane::helm`](crate::ControlPlane::helm) has one.
pub fn helm(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    tool("helm").args(args)
}

/// A new scratch folder that holds `files`.
pub fn folder_with(files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>) -> Result<PathBuf> {
    let root = scratch_dir("files")?;
    for (name, content) in files {
        let path = root.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&root))?;
        std::fs::write(path, content)?;
    }
    Ok(root)
}

/// The root of Plimsoll's checkout.
pub(crate) fn project_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().take(3).last().map(PathBuf::from).unwrap_or_default()
}

fn tools_folder() -> PathBuf {
    std::env::var_os("PLIMSOLL_TOOLS").map_or_else(|| project_root().join(".tools/bin"), PathBuf::from)
}

fn search_path() -> OsString {
    let mut path = OsString::from(tools_folder());
    path.push(":");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    path
}

/// The folders of `plimsoll` and the tools, to put on `PATH`.
pub fn program_folders() -> Result<OsString> {
    Ok(std::env::join_paths([plimsoll_binary().with_file_name(""), tools_folder()])?)
}

/// Cargo puts tests and examples one folder below the binaries.
fn plimsoll_binary() -> PathBuf {
    let beside_us = || Some(std::env::current_exe().ok()?.parent()?.with_file_name("plimsoll"));
    std::env::var_os("PLIMSOLL_BINARY").map(PathBuf::from).or_else(beside_us).unwrap_or_else(|| "plimsoll".into())
}

impl Command {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.inner.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn in_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.inner.current_dir(dir);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Runs the program, whatever its exit code.
    pub async fn output(self) -> Result<Output> {
        let (title, missing) = (self.title(), self.cannot_start());
        let mut command = tokio::process::Command::from(self.inner);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context(missing)?;
        let mut stdin = child.stdin.take().context("no pipe to standard input")?;
        // A program may end without reading its input; its exit code tells whether that matters.
        let feed = async move { stdin.write_all(&self.input).await.ok() };
        let finished = tokio::time::timeout(PATIENCE, async { tokio::join!(feed, child.wait_with_output()).1 });
        let output = finished.await.with_context(|| format!("`{title}` did not end"))??;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }

    /// Runs the program, which must succeed, and returns what it printed.
    pub async fn stdout(self) -> Result<String> {
        let title = self.title();
        let Output { code, stdout, stderr } = self.output().await?;
        ensure!(code == Some(0), "`{title}` ended with {code:?}:\n{stdout}{stderr}");
        Ok(stdout)
    }

    pub(crate) fn cannot_start(&self) -> String {
        let program = self.inner.get_program().display();
        format!("cannot start {program}; run `make test`, or set PLIMSOLL_TOOLS to a folder that holds it")
    }

    pub(crate) fn into_std(self) -> std::process::Command {
        self.inner
    }

    fn title(&self) -> String {
        let words = std::iter::once(self.inner.get_program()).chain(self.inner.get_args());
        words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
    }
}
