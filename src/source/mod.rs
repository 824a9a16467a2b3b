//! Gets bytes: git, OCI registries, chart repositories, and the credentials for them.

pub mod chart;
pub mod directory;
pub(crate) mod disk;
pub mod git;
pub mod glob;
pub mod http;
pub mod memory;
pub mod oci;
pub mod path;
pub mod secret;
pub(crate) mod spool;
pub mod tree;
