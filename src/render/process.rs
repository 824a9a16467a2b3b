//! Runs `helm` and `kustomize` on a tenant's input: in a private directory, with an empty environment and limits.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::lanes::{Lane, QUICK};
use super::layout::confined;
use super::leftovers;
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::disk::{children, size_of};
use crate::source::spool::{SCRATCH, no_storage};
use crate::work::{Job, MIB, Turn, aside};

pub(crate) const NOT_ON_PATH: &str = "is not on PATH";
const DEADLINE: Duration = Duration::from_secs(120);
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;
const MAX_MESSAGE_BYTES: u64 = 64 << 10;
/// What objects of the usual shape take once they are read, with the copies that a pass makes.
pub const MEMORY_PER_BYTE_OF_YAML: u64 = 16;
/// Go maps this much for its tables and never touches it. The kernel's limit counts it all the same.
const UNTOUCHED_BYTES: u64 = 40 * MIB;
/// Against other work, a slow run gets a tenth of a core.
const LOW_PRIORITY: i32 = 10;
/// The exit code of a Go program that did not end by itself.
const GO_CRASHED: i32 = 2;
const LONGEST_CLEAN_UP: Duration = Duration::from_secs(2);

/// Each sandbox holds a receiver.
static SANDBOXES: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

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
                Failure::new(Reason::RenderFailed, format!("{self} {NOT_ON_PATH}; install {version}"))
            })
    }
}

/// Fails with the name of a renderer that is not installed.
pub fn check_programs() -> Result<()> {
    [Program::Helm, Program::Kustomize].into_iter().try_for_each(|program| program.find().map(drop))
}

/// Waits until the renders that were dropped have killed their programs and removed their files. A process that exits
/// sooner leaves both behind.
pub async fn cleaned_up() {
    let _too_late = tokio::time::timeout(LONGEST_CLEAN_UP, SANDBOXES.closed()).await;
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

/// How one start of a program ended.
enum Ending {
    /// What it printed is in the file.
    Succeeded(File),
    Complained(String),
    /// It died, as a Go program does in many ways when it runs out of memory.
    Crashed(String),
    /// It was stopped, because it is slow and there is no room for another such run.
    Displaced,
}

/// A directory that only we can read, removed when dropped.
pub struct Sandbox {
    _directory: TempDir,
    _lock: File,
    /// With links resolved, as programs print it.
    path: PathBuf,
    room: Mutex<Option<Turn>>,
    _in_use: watch::Receiver<()>,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        leftovers::sweep();
        let private = std::fs::Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix(leftovers::PREFIX).permissions(private).tempdir().map_err(no_storage)?;
        Ok(Self {
            path: directory.path().canonicalize().map_err(no_storage)?,
            _lock: leftovers::lock(directory.path()).map_err(no_storage)?,
            _directory: directory,
            room: Mutex::default(),
            _in_use: SANDBOXES.subscribe(),
        })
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
        let (job, written) = (Job::current().unwrap_or_default(), self.size_of_top_files());
        let (lane, printed) = aside(self.run_until_it_fits(&job, executable, run, deadline)).await?;
        let length = printed.as_ref().map_or(Ok(0), |file| file.metadata().map(|it| it.len())).map_err(no_storage)?;
        let output = length + self.size_of_top_files().saturating_sub(written);
        self.count_on_disk(&job, length + size_of(&self.path))?;
        drop(lane);
        job.charge(MEMORY_PER_BYTE_OF_YAML * output).await?;
        match printed {
            Ok(file) => {
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, 0).map(|()| Exit::Printed(bytes)).map_err(no_storage)
            }
            Err(message) => {
                let sandbox = self.path.to_string_lossy();
                Ok(Exit::Complained(message.replace(&format!("{sandbox}/"), "").replace(&*sandbox, ".")))
            }
        }
    }

    /// A program leaves its output among these, and its caches in folders.
    fn size_of_top_files(&self) -> u64 {
        children(&self.path).filter(|path| path.is_file()).map(|file| size_of(&file)).sum()
    }

    /// Output may have to wait for memory, and too much of it must not pile up meanwhile.
    fn count_on_disk(&self, job: &Job, bytes: u64) -> Result<()> {
        let mut room = self.room.lock();
        *room = None;
        if bytes > MIB {
            let full = || Failure::new(Reason::StorageUnavailable, "no room for the output now; see --disk-budget");
            *room = Some(SCRATCH.try_take(&format!("{} (output)", job.source()), bytes).ok_or_else(full)?);
        }
        Ok(())
    }

    /// Gives what it printed, or its complaint.
    async fn run_until_it_fits(
        &self,
        job: &Job,
        executable: &Path,
        run: &Run<'_>,
        deadline: Duration,
    ) -> Result<(Lane, Result<File, String>)> {
        let mut lane = Lane::quick(job, run.live).await?;
        loop {
            let memory = match (self.run_once(&mut lane, executable, run, deadline).await?, lane.more_memory()) {
                (Ending::Displaced, _) => lane.memory,
                (Ending::Crashed(_), Some(more)) => more,
                (Ending::Crashed(message), None) if is_out_of_memory(&message) => {
                    let need = format!("{} needs more than {} MiB of memory", run.program, lane.memory / MIB);
                    let message = format!("{need}; split the bundle, or raise --memory-budget");
                    return Err(Failure::new(Reason::RenderFailed, message));
                }
                (Ending::Crashed(message) | Ending::Complained(message), _) => return Ok((lane, Err(message))),
                (Ending::Succeeded(printed), _) => return Ok((lane, Ok(printed))),
            };
            lane = lane.long(memory).await?;
        }
    }

    async fn run_once(&self, lane: &mut Lane, executable: &Path, run: &Run<'_>, deadline: Duration) -> Result<Ending> {
        let (program, seconds) = (run.program, deadline.as_secs());
        let failed = |problem: String| Failure::new(Reason::RenderFailed, format!("{program} {problem}"));
        let printed = tempfile::tempfile_in(&self.path).map_err(no_storage)?;
        let child = Command::new(executable)
            .args(&run.arguments)
            .current_dir(&self.path)
            .env_clear()
            .env("HOME", &self.path)
            .env("TMPDIR", &self.path)
            // Rendering uses one core. More threads only take memory.
            .env("GOMAXPROCS", "2")
            // A short run spends a fifth of its time collecting garbage, so it does so less while its heap is small.
            .env("GOGC", "400")
            .env("GOMEMLIMIT", (lane.memory / 3 * 2).to_string())
            .envs(run.environment.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
        let not_started = |error: io::Error| {
            Failure::new(Reason::StorageUnavailable, format!("{program} did not start: {}", error.kind()))
        };
        let mut group = Group::new(child.map_err(not_started)?, lane.memory);
        let pid = group.pid();
        // This fails only if the child has gone, or has a lower priority already.
        let give_way = || pid.map(|pid| rustix::process::setpriority_pgrp(Some(pid), LOW_PRIORITY));
        let is_displaced = async {
            lane.gives_way().then(give_way);
            tokio::time::sleep(QUICK).await;
            if lane.try_to_stay() {
                give_way();
                lane.gets_in_the_way().await;
            }
        };
        let ended = tokio::select! {
            biased;
            ended = tokio::time::timeout(deadline, group.finish(run.input, printed)) => ended,
            () = is_displaced => Ok(Ok(Ending::Displaced)),
        };
        group.stop().await;
        match ended {
            Ok(Ok(ending)) => Ok(ending),
            Ok(Err(error)) if error.kind() == io::ErrorKind::StorageFull => Err(no_storage(error)),
            Ok(Err(error)) if error.kind() == io::ErrorKind::FileTooLarge => Err(too_much_output(program)),
            Ok(Err(error)) => Err(failed(format!("could not be run: {}", error.kind()))),
            Err(_) if run.live => Err(Failure::new(
                Reason::ClusterUnreachable,
                format!(
                    "{program} did not finish reading the cluster in {seconds} s; check it, or look for a runaway loop"
                ),
            )),
            Err(_) => Err(failed(format!("did not finish in {seconds} s; look for a runaway loop"))),
        }
    }
}

pub fn too_much_output(program: Program) -> Failure {
    let message = format!("{program} gives more than {} MiB of objects; split the bundle", MAX_OUTPUT_BYTES >> 20);
    Failure::new(Reason::ContentTooLarge, message)
}

/// Go's last words, which go on to list addresses that differ from run to run. Its garbage collector does not check
/// that it got the memory that it asked for, and faults instead.
fn is_out_of_memory(message: &str) -> bool {
    let signs = ["out of memory", "cannot allocate", "stack overflow", "pthread_create failed"];
    signs.iter().any(|sign| message.contains(sign)) || (message.contains("SIGSEGV") && !message.contains("panic: "))
}

/// A child and whatever it starts, all killed on drop.
struct Group(Child);

impl Group {
    fn new(child: Child, memory: u64) -> Self {
        let group = Self(child);
        #[cfg(target_os = "linux")]
        if let Some(pid) = group.pid() {
            use rustix::process::{Resource, Rlimit, prlimit};
            // This fails only if the child has gone or is under a lower limit already.
            let bytes = Some(memory + UNTOUCHED_BYTES);
            prlimit(Some(pid), Resource::Data, Rlimit { current: bytes, maximum: bytes }).ok();
            // If we are killed, nobody else would end a runaway.
            let seconds = Some(4 * DEADLINE.as_secs());
            prlimit(Some(pid), Resource::Cpu, Rlimit { current: seconds, maximum: seconds }).ok();
        }
        group
    }

    /// None once the child has been waited for, so a reused number is never signalled.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()?.try_into().ok()?)
    }

    fn kill(&self) {
        if let Some(pid) = self.pid() {
            rustix::process::kill_process_group(pid, Signal::KILL).ok();
        }
    }

    /// Returns once its memory is free.
    async fn stop(mut self) {
        self.kill();
        self.0.wait().await.ok();
    }

    async fn finish(&mut self, input: &[u8], mut printed: File) -> io::Result<Ending> {
        let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) =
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
            let mut left = MAX_OUTPUT_BYTES;
            loop {
                let chunk = read_up_to(&mut stdout, 64 << 10).await?;
                if chunk.is_empty() {
                    return Ok(());
                }
                left = left.checked_sub(chunk.len()).ok_or(io::ErrorKind::FileTooLarge)?;
                printed.write_all(&chunk)?;
            }
        };
        let message = async {
            let message = read_up_to(&mut stderr, MAX_MESSAGE_BYTES).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| message)
        };
        let ((), (), message) = tokio::try_join!(feed, output, message)?;
        let status = self.0.wait().await?;
        let message = if message.is_empty() {
            format!("it ended with {status}")
        } else {
            String::from_utf8_lossy(&message).into()
        };
        Ok(match status.code() {
            Some(0) => Ending::Succeeded(printed),
            Some(GO_CRASHED) | None => Ending::Crashed(message),
            Some(_) => Ending::Complained(message),
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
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
