//! Puts a BundleDeployment's objects on one cluster, watches them, and takes them off again.
//!
//! A pass never waits for the cluster to act. It does what can be done now, says what it waits for, and is woken
//! by the watch event that ends the wait. After a crash it goes on from the release record and the status.
//!
//! Imports go one way: `model`, `plan`, `client`, `observe`, `act`, and then the files beside this one.

mod act;
mod client;
mod deployer;
pub mod expression;
pub(crate) mod model;
mod observe;
#[cfg(test)]
mod order_tests;
mod pass;
pub(crate) mod plan;
mod preview;
mod released;

pub use self::client::api::Api;
pub(crate) use self::client::api::{Mode, Scope};
pub(crate) use self::client::identities::Destination;
pub use self::client::identities::Identities;
pub use self::deployer::Deployer;
pub use self::model::change::{Change, Effect};
pub use self::model::manifest::check as check_manifest;
pub(crate) use self::model::marks::AgentScope;
pub use self::model::steps::StepName;
pub use self::observe::assertions::check as check_assertion;
pub use self::observe::peers::{Siblings, Upstream};
pub use self::preview::Preview;
#[allow(deprecated)]
pub use self::released::{Account, Extent, Finding, Observed, Target, Trail};
