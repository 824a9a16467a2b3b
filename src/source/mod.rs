//! Gets bytes: git, OCI registries, chart repositories, and the credentials for them.

pub mod git;
pub mod http;
pub mod oci;
pub mod secret;
pub mod tree;
