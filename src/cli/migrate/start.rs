//! `plimsoll migrate start`.

use clap::Args;

use super::findings::Findings;
use super::helm::{ChartFlags, Helm};
use super::record::Direction;
use super::rehearsal::rehearse;
use super::run::{Run, may_go_on, next_record};
use super::values::Values;
use super::{Manner, Whereabouts, departures, plan};
use crate::cli::Exit;
use crate::error_handling::Result;

/// Stop Fleet, and install Plimsoll in its place with Fleet's settings
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll migrate start --image registry.example.com/plimsoll:0.1.0 --dry-run
  plimsoll migrate start --image registry.example.com/plimsoll:0.1.0 --set replicas=2

It needs Helm 4 on PATH. If it is interrupted, run it again, or run `plimsoll migrate back`.
Exit 0: moved; 1: something blocks, or a workload changed; 75: a wait ran out.")]
pub(super) struct Start {
    #[command(flatten)]
    chart: ChartFlags,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl Start {
    pub(super) async fn run(self) -> Result<Exit> {
        let (server, survey) = self.whereabouts.survey().await?;
        // To refuse once Fleet has been stopped would leave nobody in charge.
        let is_half_done = !survey.is_fleet_running()
            && survey.record.as_ref().is_some_and(|it| it.is_under_way(Direction::ToPlimsoll));
        if !may_go_on(&survey, &Findings::new([], departures::find(&survey)), self.manner.force || is_half_done)? {
            return Ok(Exit::Finding);
        }
        let helm = Helm { flags: &self.chart, connection: &self.whereabouts.connection, values: Values::of(&survey) };
        rehearse(&server, &survey, &helm).await?;
        let record = next_record(&server, &survey, Direction::ToPlimsoll).await?;
        let run = Run { server: &server, survey: &survey, manner: &self.manner, record, helm: Some(helm) };
        run.through(&plan::start(&survey, self.manner.force)).await
    }
}
