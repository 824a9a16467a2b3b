//! OCI registries, which hold charts and the contents of large Bundles.
//!
//! oci-client supplies the reference and manifest formats. The requests go through `http`, like all others, because
//! its own client hides statuses and Retry-After, and cannot delete.

mod challenge;
mod registry;
mod storage;

pub use registry::{Access, Registry};
pub use storage::{DEFAULT_SECRET, Storage, is_enabled, read_only_data};

#[cfg(test)]
mod tests;
