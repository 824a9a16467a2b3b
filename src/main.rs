use std::process::ExitCode;

use clap::Parser;
use plimsoll::cli::{self, Cli};

fn main() -> std::io::Result<ExitCode> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    make_allocator_thrifty();
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let exit = runtime.block_on(cli::run(cli));
    // A fetch that is still blocked on the network must not hold up the exit.
    runtime.shutdown_background();
    Ok(exit)
}

/// Left alone, glibc keeps a heap for each thread and holds on to large buffers, which adds a third to the whole.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code)]
fn make_allocator_thrifty() {
    // SAFETY: both calls only set a number, and no other thread has started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10);
    }
}
