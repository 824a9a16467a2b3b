//! The proposals that have been shown. Each can be confirmed once, so a second click or a reload repeats nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Proposal;
use crate::api::Reason;
use crate::cli::inspect::survey::Survey;
use crate::cli::ui::address::Screen;
use crate::error_handling::{Failure, Result};
use crate::random::random_text;

const MAX_KEPT: usize = 64;
const LIFE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Confirmations(Mutex<VecDeque<Arc<Offer>>>);

struct Offer {
    id: String,
    made_at: Instant,
    proposal: Proposal,
    result: tokio::sync::OnceCell<Result<String>>,
}

impl Confirmations {
    /// Gives the ID that confirms it.
    pub fn offer(&self, proposal: Proposal) -> Result<String> {
        let (id, mut offers) = (random_text()?, self.0.lock());
        offers
            .push_front(Offer { id: id.clone(), made_at: Instant::now(), proposal, result: Default::default() }.into());
        offers.truncate(MAX_KEPT);
        Ok(id)
    }

    pub async fn carry_out(&self, id: &str, screen: &Screen, survey: &Survey) -> Result<()> {
        let offer = self.find(id).filter(|it| *screen == Screen::confirm(it.proposal.verb, &it.proposal.subject));
        let offer = offer.ok_or_else(|| Failure::new(Reason::Conflict, "the question has expired; look again"))?;
        offer.result.get_or_init(|| offer.proposal.carry_out(survey)).await.clone().map(drop)
    }

    /// What was done, or why not.
    pub fn result(&self, id: &str) -> Option<Result<String>> {
        self.find(id)?.result.get().cloned()
    }

    fn find(&self, id: &str) -> Option<Arc<Offer>> {
        self.0.lock().iter().find(|offer| offer.id == id && offer.made_at.elapsed() < LIFE).cloned()
    }
}
