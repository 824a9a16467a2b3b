use std::process::ExitCode;

use clap::Parser;
use plimsoll::cli::{self, Cli};

fn main() -> std::io::Result<ExitCode> {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let exit = runtime.block_on(cli::run(cli));
    // A fetch that is still blocked on the network must not hold up the exit.
    runtime.shutdown_background();
    Ok(exit)
}
