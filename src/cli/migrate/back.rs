//! `plimsoll migrate back`.

use clap::Args;

use super::findings::Findings;
use super::record::Direction;
use super::run::{Run, may_go_on, next_record};
use super::{Manner, Whereabouts, obstacles, plan};
use crate::cli::Exit;
use crate::error_handling::Result;

/// Stop Plimsoll, and start Fleet again
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll migrate back --dry-run
  plimsoll migrate back

It also undoes half a start, or a move by hand. If it is interrupted, run it again.
Exit 0: moved; 1: something blocks, or a workload changed; 75: a wait ran out.")]
pub(super) struct Back {
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

impl Back {
    pub(super) async fn run(self) -> Result<Exit> {
        let (server, survey) = self.whereabouts.survey().await?;
        // To refuse once Plimsoll has been stopped would leave nobody in charge.
        let is_half_done = survey.plimsoll().all(|it| it.replicas == 0)
            && survey.record.as_ref().is_some_and(|it| it.is_under_way(Direction::ToFleet));
        if !may_go_on(&survey, &Findings::new([], obstacles::find(&survey)), self.manner.force || is_half_done)? {
            return Ok(Exit::Finding);
        }
        let record = next_record(&server, &survey, Direction::ToFleet).await?;
        let steps = plan::back(&survey, &record, self.manner.force);
        Run { server: &server, survey: &survey, manner: &self.manner, record, helm: None }.through(&steps).await
    }
}
