//! A real Kubernetes control plane, and ways to look at what is in it.

mod api;
mod audit;
mod control_plane;
mod kubelet;
mod object;
mod status;
mod watch;

pub use api::{Api, Refusal};
pub use audit::Write;
pub use control_plane::ControlPlane;
pub(crate) use control_plane::kubeconfig;
pub(crate) use kubelet::RELEASE_ANNOTATION;
pub use object::Object;
pub use status::{Condition, Failure, condition, failures, is_ready};
pub use watch::{History, Version};

use serde_json::Value;

/// A JSON string, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON list, or nothing.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}
