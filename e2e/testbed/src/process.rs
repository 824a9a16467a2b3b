//! Programs that keep running.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal};

use crate::command::Command;
use crate::host::in_background;
use crate::wait::eventually;

const LOG_LINES_SHOWN: usize = 40;

/// A server process. It is killed when dropped, and by the janitor if it never is.
pub(crate) struct Daemon {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Daemon {
    /// Starts `command`, appending its output to `log`.
    pub fn spawn(command: Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        let missing = command.cannot_start();
        let child = command.into_std().stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { child: Mutex::new(child.context(missing)?), log })
    }

    /// Waits until `probe` answers with success, and gives up at once if the process ends.
    pub async fn becomes_healthy(&self, probe: impl Fn() -> reqwest::RequestBuilder) -> Result<()> {
        let healthy = eventually("a server to come up", || async {
            if let Some(status) = self.exit_status()? {
                bail!("it ended with {status}");
            }
            let request = probe();
            in_background(async { Ok(request.send().await.ok().filter(|answer| answer.status().is_success())) }).await
        });
        healthy.await.map(drop).with_context(|| format!("{}:\n{}", self.log.display(), log_tail(&self.log, "")))
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.child.lock().try_wait()?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child.lock();
        // Once it has been waited for, its ID may belong to someone else.
        if child.try_wait()?.is_none() {
            rustix::process::kill_process(Pid::from_child(&child), signal)?;
        }
        Ok(())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _already_gone = child.kill().and_then(|()| child.wait());
    }
}

pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned()
}

/// The last lines of a log that mention `topic` or a panic.
pub(crate) fn log_tail(log: &Path, topic: &str) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().filter(|line| line.contains(topic) || line.contains("panicked")).collect();
    lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
}
