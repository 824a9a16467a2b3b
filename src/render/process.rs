//! Runs `helm` and `kustomize` on a tenant's input: in a private directory, with an empty environment and limits.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use super::layout::confined;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

const DEADLINE: Duration = Duration::from_secs(120);
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;
const MAX_MESSAGE_BYTES: u64 = 64 << 10;
const MAX_MEMORY_BYTES: u64 = 1 << 30;
/// A short run spends a fifth of its time collecting garbage, so it collects less often while its heap is small.
const GO_TUNING: [(&str, &str); 2] = [("GOGC", "400"), ("GOMEMLIMIT", "256MiB")];
/// Live renders mostly wait, and have slots of their own so that a slow cluster holds up no offline render.
const MAX_LIVE_RUNS: usize = 8;

static LIVE_SLOTS: Semaphore = Semaphore::const_new(MAX_LIVE_RUNS);
static OFFLINE_SLOTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8))));

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Program {
    Helm,
    Kustomize,
}

impl Program {
    fn find(self) -> Result<PathBuf> {
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .filter_map(|directory| std::path::absolute(directory.join(self.to_string())).ok())
            .find(is_program)
            .ok_or_else(|| {
                let version = match self {
                    Self::Helm => "Helm 4",
                    Self::Kustomize => "kustomize 5",
                };
                Failure::new(Reason::RenderFailed, format!("{self} is not on PATH; install {version}"))
            })
    }
}

/// Fails with the name of a renderer that is not installed.
pub fn check_programs() -> Result<()> {
    [Program::Helm, Program::Kustomize].into_iter().try_for_each(|program| program.find().map(drop))
}

pub struct Run<'a> {
    pub program: Program,
    pub arguments: Vec<String>,
    pub environment: &'a [(&'a str, &'a str)],
    pub input: &'a [u8],
    /// Whether it talks to a cluster.
    pub live: bool,
}

pub enum Exit {
    Printed(Vec<u8>),
    /// Its error message, without the sandbox's path.
    Complained(String),
}

/// A directory that only we can read, removed when dropped.
pub struct Sandbox {
    _directory: TempDir,
    /// With links resolved, as programs print it.
    path: PathBuf,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let private = std::fs::Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix("plimsoll-").permissions(private).tempdir().map_err(no_storage)?;
        Ok(Self { path: directory.path().canonicalize().map_err(no_storage)?, _directory: directory })
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(confined(name)?);
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, bytes));
        written.map_err(|error| match error.kind() {
            io::ErrorKind::NotADirectory
            | io::ErrorKind::IsADirectory
            | io::ErrorKind::AlreadyExists
            | io::ErrorKind::InvalidInput
            | io::ErrorKind::InvalidFilename => {
                Failure::new(Reason::ManifestInvalid, format!("{name:?} cannot be a file: {}; rename it", error.kind()))
            }
            _ => no_storage(error),
        })
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        std::fs::read(self.path.join(name)).map_err(no_storage)
    }

    pub async fn run(&self, run: Run<'_>) -> Result<Exit> {
        self.run_within(&run.program.find()?, &run, DEADLINE).await
    }

    async fn run_within(&self, executable: &Path, run: &Run<'_>, deadline: Duration) -> Result<Exit> {
        let program = run.program;
        let failed = |problem: String| Failure::new(Reason::RenderFailed, format!("{program} {problem}"));
        let _slot = if run.live { LIVE_SLOTS.acquire().await } else { OFFLINE_SLOTS.acquire().await };
        let child = Command::new(executable)
            .args(&run.arguments)
            .current_dir(&self.path)
            .env_clear()
            .env("HOME", &self.path)
            .env("TMPDIR", &self.path)
            .envs(GO_TUNING)
            .envs(run.environment.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
        let mut group = Group::new(child.map_err(|error| failed(format!("did not start: {}", error.kind())))?);

        match tokio::time::timeout(deadline, group.finish(run.input)).await {
            Ok(Ok(Exit::Complained(message))) if is_out_of_memory(&message) => {
                Err(failed(format!("needs more than {} MiB of memory; split the bundle", MAX_MEMORY_BYTES >> 20)))
            }
            Ok(Ok(Exit::Complained(message))) => {
                let sandbox = self.path.to_string_lossy();
                Ok(Exit::Complained(message.replace(&format!("{sandbox}/"), "").replace(&*sandbox, ".")))
            }
            Ok(Ok(printed)) => Ok(printed),
            Ok(Err(error)) if error.kind() == io::ErrorKind::FileTooLarge => Err(too_much_output(program)),
            Ok(Err(error)) => Err(failed(format!("could not be run: {}", error.kind()))),
            Err(_) if run.live => Err(Failure::new(
                Reason::ClusterUnreachable,
                format!("{program} did not finish reading the cluster in {} s", deadline.as_secs()),
            )),
            Err(_) => Err(failed(format!("did not finish in {} s; look for a runaway loop", deadline.as_secs()))),
        }
    }
}

pub fn too_much_output(program: Program) -> Failure {
    let message = format!("{program} gives more than {} MiB of objects; split the bundle", MAX_OUTPUT_BYTES >> 20);
    Failure::new(Reason::ContentTooLarge, message)
}

fn no_storage(error: io::Error) -> Failure {
    let message = format!("cannot use a temporary directory: {}; check the space and rights in TMPDIR", error.kind());
    Failure::new(Reason::StorageUnavailable, message)
}

/// Go's last words, which go on to list addresses that differ from run to run.
fn is_out_of_memory(message: &str) -> bool {
    message.contains("\ngoroutine ")
        && ["out of memory", "cannot allocate", "stack overflow"].iter().any(|sign| message.contains(sign))
}

/// A child and whatever it starts, all killed on drop.
struct Group(Child);

impl Group {
    fn new(child: Child) -> Self {
        let group = Self(child);
        #[cfg(target_os = "linux")]
        if let Some(pid) = group.pid() {
            use rustix::process::{Resource, Rlimit, prlimit};
            // This fails only if the child has gone or is under a lower limit already.
            let limit = Rlimit { current: Some(MAX_MEMORY_BYTES), maximum: Some(MAX_MEMORY_BYTES) };
            prlimit(Some(pid), Resource::Data, limit).ok();
        }
        group
    }

    /// None once the child has been waited for, so a reused number is never signalled.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()?.try_into().ok()?)
    }

    async fn finish(&mut self, input: &[u8]) -> io::Result<Exit> {
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (self.0.stdin.take(), self.0.stdout.take(), self.0.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let feed = async move {
            // A program that stops reading says why on stderr.
            stdin.write_all(input).await.ok();
            Ok(())
        };
        let output = async {
            let output = read_up_to(stdout, MAX_OUTPUT_BYTES as u64 + 1).await?;
            if output.len() > MAX_OUTPUT_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(output) }
        };
        let message = async {
            let message = read_up_to(&mut stderr, MAX_MESSAGE_BYTES).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| message)
        };
        let ((), output, message) = tokio::try_join!(feed, output, message)?;
        Ok(match self.0.wait().await? {
            status if status.success() => Exit::Printed(output),
            status if message.is_empty() => Exit::Complained(format!("it ended with {status}")),
            _ => Exit::Complained(String::from_utf8_lossy(&message).into_owned()),
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(pid) = self.pid() {
            rustix::process::kill_process_group(pid, Signal::KILL).ok();
        }
    }
}

async fn read_up_to(pipe: impl AsyncRead + Unpin, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(limit).read_to_end(&mut bytes).await.map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, deadline: Duration) -> Result<String> {
        let arguments = vec!["-c".into(), script.into()];
        let run = Run { program: Program::Helm, arguments, environment: &[], input: b"fed", live: false };
        Ok(match Sandbox::new()?.run_within(Path::new("/bin/sh"), &run, deadline).await? {
            Exit::Printed(output) => String::from_utf8(output).unwrap(),
            Exit::Complained(message) => format!("complained: {message}"),
        })
    }

    #[tokio::test]
    async fn a_program_gets_its_input_and_none_of_our_environment() {
        let printed = shell("cat; env", DEADLINE).await.unwrap();
        assert!(printed.starts_with("fed"), "{printed}");
        assert!(!printed.contains("PATH="), "{printed}");
    }

    #[tokio::test]
    async fn a_complaint_does_not_name_the_sandbox() {
        assert_eq!(shell("echo \"no $PWD/a.yaml\" >&2; exit 1", DEADLINE).await.unwrap(), "complained: no a.yaml\n");
    }

    #[tokio::test]
    async fn endless_output_is_cut_off() {
        assert_eq!(shell("cat /dev/zero", DEADLINE).await.unwrap_err().reason, Reason::ContentTooLarge);
    }

    #[tokio::test]
    async fn a_program_that_hangs_is_stopped() {
        let failure = shell("sleep 1000", Duration::ZERO).await.unwrap_err();
        assert!(failure.message().starts_with("helm did not finish"), "{failure}");
    }
}
