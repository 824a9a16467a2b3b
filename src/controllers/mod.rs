//! One controller for each kind: observe, plan, act, report.

pub mod context;
pub mod metrics;
pub mod registration;
pub mod report;
