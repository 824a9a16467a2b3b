//! One controller for each kind: observe, plan, act, report.

pub mod bundle;
pub mod content;
pub mod context;
pub mod metrics;
pub mod policy;
pub mod registration;
pub mod report;
pub mod secrets;
