//! `plimsoll migrate`: from a live Fleet to Plimsoll, and back.
//!
//! A `Survey` is read once. Findings, values and the steps follow from it without I/O, and `Run` carries the steps out.

mod awaited;
mod back;
mod check;
mod departures;
mod findings;
mod helm;
mod installation;
mod obstacles;
mod plan;
mod rancher;
mod record;
mod rehearsal;
mod run;
mod server;
mod start;
mod survey;
#[cfg(test)]
mod tests;
mod values;
mod workloads;

use std::time::Duration;

use clap::{Args, Subcommand};

use self::server::Server;
use self::survey::Survey;
use super::connection::Connection;
use super::{Exit, parse_duration};
use crate::error_handling::Result;
use crate::k8s::client_for;

/// Take over from a live Fleet, or hand back to it
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll migrate check
  plimsoll migrate start --image registry.example.com/plimsoll:0.1.0 --dry-run
  plimsoll migrate back")]
pub(crate) struct Migrate {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Check(check::Check),
    Start(start::Start),
    Back(back::Back),
}

impl Migrate {
    pub(crate) async fn run(self) -> Result<Exit> {
        match self.command {
            Command::Check(command) => command.run().await,
            Command::Start(command) => command.run().await,
            Command::Back(command) => command.run().await,
        }
    }
}

#[derive(Debug, Args)]
struct Whereabouts {
    /// The namespace of Fleet's controllers, which is also Plimsoll's
    #[arg(short, long, default_value = "cattle-fleet-system")]
    namespace: String,
    #[command(flatten)]
    connection: Connection,
}

impl Whereabouts {
    async fn survey(&self) -> Result<(Server, Survey)> {
        let server = Server::new(client_for(self.connection.config().await?)?);
        let survey = Survey::read(&server, &self.namespace).await?;
        Ok((server, survey))
    }
}

/// The flags of a move in either direction.
#[derive(Debug, Args)]
struct Manner {
    /// List the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on although a finding blocks, and do not wait for deployments that are under way
    #[arg(long)]
    force: bool,
    /// How long each step may wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}
