//! Gets bytes: git, OCI registries, chart repositories, and the credentials for them.

pub mod tree;
