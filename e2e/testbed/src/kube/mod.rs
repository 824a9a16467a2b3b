//! A real Kubernetes control plane, and ways to look at what is in it.

mod api;
mod audit;
mod control_plane;
mod kubelet;
mod object;
mod status;

pub use api::{Api, Refusal};
pub use audit::Write;
pub use control_plane::ControlPlane;
pub(crate) use kubelet::RELEASE_ANNOTATION;
pub use object::{History, Object};
pub use status::{Condition, Failure, condition, failures, is_ready};

use serde_json::Value;

/// A JSON string, or nothing.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON list, or nothing.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}
