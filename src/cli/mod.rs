//! The command line.

pub mod logging;
pub mod output;
mod reference;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error_handling::Failure;

/// A GitOps reconciler that speaks Rancher Fleet's API and whose status can be believed.
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 fine, 1 a finding or a terminal failure, 2 bad usage, 75 a retryable failure."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Crds(reference::Crds),
    Errors(reference::Errors),
}

/// How a command ends. Bad usage, 2, is clap's to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    Finding = 1,
    Retryable = 75,
}

impl Exit {
    /// Retryable only if trying again could clear all of them.
    pub fn after<'a>(failures: impl IntoIterator<Item = &'a Failure>) -> Self {
        failures.into_iter().fold(Self::Fine, |exit, failure| {
            if failure.is_retryable() && exit != Self::Finding { Self::Retryable } else { Self::Finding }
        })
    }
}

pub async fn run(cli: Cli) -> ExitCode {
    let result = match cli.command {
        Command::Crds(command) => command.run(),
        Command::Errors(command) => command.run(),
    };
    let exit = result.unwrap_or_else(|failure| {
        output::print_failure(&failure);
        Exit::after([&failure])
    });
    ExitCode::from(exit as u8)
}
