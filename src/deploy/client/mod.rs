//! The connection to one target cluster, which `observe` and `act` share.

pub mod api;
pub mod identities;
pub mod put;
pub mod refusal;
