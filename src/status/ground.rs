//! The settings that decide who deploys to a cluster. They are the process's, since nearly every roll-up asks that.

use std::time::Duration;

use parking_lot::RwLock;

static ADOPTED: RwLock<Ground> = RwLock::new(Ground::USUAL);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ground {
    /// How often Fleet's agents check in, which they do not say themselves.
    pub stock_heartbeat: Duration,
    /// Only an agent deploys to the local cluster.
    pub leaves_local_cluster: bool,
}

impl Ground {
    pub const USUAL: Self = Self { stock_heartbeat: Duration::from_secs(15 * 60), leaves_local_cluster: false };

    pub fn adopt(self) {
        *ADOPTED.write() = self;
    }

    pub(super) fn adopted() -> Self {
        *ADOPTED.read()
    }
}
