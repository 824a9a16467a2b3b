//! The custom resources of `fleet.cattle.io/v1alpha1`, and the Notifier. Doc comments on fields become the CRDs'
//! descriptions.

#[macro_use]
mod wire;

mod bundle;
mod bundle_deployment;
mod chronicle;
mod cluster;
mod crds;
pub(crate) mod deletion;
mod git_repo;
mod helm_op;
mod image_scan;
pub mod keys;
mod notifier;
mod options;
mod policy;
mod promotion;
mod push;
mod reason;
mod registration;
mod report;
mod scalars;
mod schedule;
mod selector;
mod summary;
mod trust;

pub use bundle::*;
pub use bundle_deployment::*;
pub(crate) use chronicle::*;
pub use cluster::*;
pub use crds::definitions;
pub use git_repo::*;
pub use helm_op::*;
pub use image_scan::*;
pub(crate) use notifier::*;
pub use options::*;
pub use policy::*;
pub(crate) use promotion::*;
pub(crate) use push::*;
pub use reason::*;
pub use registration::*;
pub use report::*;
pub use scalars::*;
pub use schedule::*;
pub use selector::*;
pub use summary::*;
pub(crate) use trust::*;
pub use wire::{GROUP, HasStatus, VERSION};
