//! The command line.

mod checkout;
mod connection;
mod inspect;
mod logging;
mod migrate;
mod output;
mod reference;
mod serve;
mod ui;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::api::{Class, GoDuration};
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
    Status(inspect::Status),
    Why(inspect::Why),
    Ui(ui::Ui),
    Wait(inspect::Wait),
    History(inspect::History),
    Sync(inspect::Sync),
    Pause(inspect::Pause),
    Resume(inspect::Resume),
    Rollback(inspect::Rollback),
    Approve(inspect::Approve),
    Lint(checkout::Lint),
    Render(checkout::Render),
    Diff(checkout::Diff),
    Apply(checkout::Apply),
    Migrate(migrate::Migrate),
    Controller(serve::Controller),
    Agent(serve::Agent),
    Errors(reference::Errors),
    Crds(reference::Crds),
    Schema(reference::Schema),
    Completions(reference::Completions),
}

/// How a command ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    Finding = 1,
    BadUsage = 2,
    /// Only where a flag asks to tell a terminal failure from a finding.
    Failed = 3,
    Retryable = 75,
}

impl Exit {
    /// Retryable only if trying again could clear all of them.
    pub fn after<'a>(failures: impl IntoIterator<Item = &'a Failure>) -> Self {
        Self::after_classes(failures.into_iter().map(Failure::class))
    }

    fn after_classes(classes: impl IntoIterator<Item = Class>) -> Self {
        classes.into_iter().fold(Self::Fine, |exit, class| {
            if class == Class::Retryable && exit != Self::Finding { Self::Retryable } else { Self::Finding }
        })
    }
}

pub async fn run(cli: Cli) -> ExitCode {
    let result = match cli.command {
        Command::Status(command) => command.run().await,
        Command::Why(command) => command.run().await,
        Command::Ui(command) => command.run().await,
        Command::Wait(command) => command.run().await,
        Command::History(command) => command.run().await,
        Command::Sync(command) => command.run().await,
        Command::Pause(command) => command.run().await,
        Command::Resume(command) => command.run().await,
        Command::Rollback(command) => command.run().await,
        Command::Approve(command) => command.run().await,
        Command::Lint(command) => command.run().await,
        Command::Render(command) => command.run().await,
        Command::Diff(command) => command.run().await,
        Command::Apply(command) => command.run().await,
        Command::Migrate(command) => command.run().await,
        Command::Controller(command) => command.run().await,
        Command::Agent(command) => command.run().await,
        Command::Errors(command) => command.run(),
        Command::Crds(command) => command.run(),
        Command::Schema(command) => command.run(),
        Command::Completions(command) => command.run(),
    };
    let exit = result.unwrap_or_else(|failure| {
        output::print_failure(&failure);
        Exit::after([&failure])
    });
    ExitCode::from(exit as u8)
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    GoDuration(text.into()).parse().filter(|duration| !duration.is_zero()).ok_or("write it as 90s, 5m or 1h30m")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_help_with_examples_that_parse() {
        Cli::command().debug_assert();
        let cli = Cli::command();
        for command in cli.get_subcommands().flat_map(|it| std::iter::once(it).chain(it.get_subcommands())) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  plimsoll ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let own = example.split(" | ").next().and_then(|own| own.split(" > ").next()).unwrap();
                let quoted = own.split('\'').enumerate();
                let words = quoted
                    .flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
                assert!(Cli::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }
}
