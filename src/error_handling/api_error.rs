//! Classifies what the Kubernetes API answers: by code and reason, and by the text where nothing else tells.

use std::fmt::Display;
use std::time::Duration;

use kube::core::Status;
use kube::core::response::StatusDetails;

use super::failure::Origin;
use super::{Failure, with_causes};
use crate::api::Reason;

/// What the layers of the client put before the cause.
const CLIENT_JARGON: [&str; 3] = ["ServiceError: ", "client error (Connect): ", "client error (SendRequest): "];

/// A request to the Kubernetes API that failed. Convert it with `?` unless the answer was expected.
#[derive(Debug)]
pub struct ApiError {
    /// What was being done, to follow "cannot": `create Content s-1a2b`.
    action: String,
    cause: Cause,
}

#[derive(Debug)]
enum Cause {
    Answered(Box<Status>),
    Unreachable(String),
    Unreadable(String),
    NoAnswer(Duration),
}

impl ApiError {
    pub fn new(action: impl Display, error: kube::Error) -> Self {
        let cause = match error {
            kube::Error::Api(status) => Cause::Answered(status),
            // The text would quote the value that does not fit, which may be a secret.
            kube::Error::SerdeError(error) => Cause::Unreadable(format!("{:?} error in the JSON", error.classify())),
            other => {
                Cause::Unreachable(CLIENT_JARGON.iter().fold(with_causes(&other), |text, it| text.replace(it, "")))
            }
        };
        Self { action: action.to_string(), cause }
    }

    pub fn no_answer(action: impl Display, waited: Duration) -> Self {
        Self { action: action.to_string(), cause: Cause::NoAnswer(waited) }
    }

    /// The server's answer, if there was one.
    pub fn status(&self) -> Option<&Status> {
        match &self.cause {
            Cause::Answered(status) => Some(status),
            Cause::Unreachable(_) | Cause::Unreadable(_) | Cause::NoAnswer(_) => None,
        }
    }

    /// Only the API server's own word counts: a bare 404 from a proxy says nothing about the object.
    pub fn is_not_found(&self) -> bool {
        self.status().is_some_and(|status| status.code == 404 && status.reason == "NotFound")
    }

    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "AlreadyExists")
    }

    /// Those that a strict create or update was refused for, as in `spec.ports[0].nam`.
    pub(crate) fn unknown_fields(&self) -> Vec<String> {
        let refusal = self.status().and_then(|status| status.message.split_once("strict decoding error: "));
        let named = refusal.into_iter().flat_map(|(_, errors)| errors.split("unknown field \"").skip(1));
        named.filter_map(|rest| Some(rest.split_once('"')?.0.to_owned())).collect()
    }

    pub fn reason(&self) -> Reason {
        self.status().map_or(Reason::ApiUnavailable, |status| classify(&self.action, status))
    }

    /// For a request to another cluster, where no answer at all is that cluster's fault.
    pub fn on_remote_cluster(self) -> Failure {
        if self.status().is_some_and(|status| status.code >= 500 && status.message.contains(RANCHER_HAS_NO_TUNNEL)) {
            let advice = "Rancher cannot reach the cluster; check that it is up, and its cattle-cluster-agent";
            return Failure::new(Reason::ClusterUnreachable, format_args!("{self}; {advice}"));
        }
        let reason = self.status().map_or(Reason::ClusterUnreachable, |status| classify(&self.action, status));
        self.into_failure(reason)
    }

    fn into_failure(self, reason: Reason) -> Failure {
        let wait = self.status().and_then(|status| status.details.as_ref()).map(|details| details.retry_after_seconds);
        let advice = match reason {
            Reason::ClusterUnreachable => "; check that the cluster is up, and the server in its kubeconfig",
            Reason::ObjectNotFound => "; create that, or correct the reference",
            _ => "",
        };
        let mut failure = Failure::new(reason, format_args!("{self}{advice}"));
        if self.status().is_some() {
            failure.origin = Origin::Refusal;
        }
        failure.retry_after(wait.filter(|&wait| wait > 0).map(|wait| Duration::from_secs(wait.into())))
    }
}

impl Display for ApiError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "cannot {}: ", self.action)?;
        match &self.cause {
            Cause::Answered(status) if status.message.trim().is_empty() => write!(out, "HTTP {}", status.code),
            Cause::Answered(status) => out.write_str(&status.message),
            Cause::Unreachable(text) | Cause::Unreadable(text) => out.write_str(text),
            Cause::NoAnswer(waited) => write!(out, "no answer within {} s", waited.as_secs()),
        }
    }
}

impl std::error::Error for ApiError {}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let reason = error.reason();
        error.into_failure(reason)
    }
}

fn classify(action: &str, status: &Status) -> Reason {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| status.message.contains(phrase));
    let details = status.details.as_ref();
    let has_cause = |reason| details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == reason));
    let missing = details.filter(|details| !details.name.is_empty());
    // A proxy's error page is no Status, and the client gives it a reason of its own.
    let is_from_api_server = matches!(status.reason.as_str(), "" | "InternalError") && !status.message.is_empty();
    match status.code {
        401 => Reason::Forbidden,
        403 if has_cause("NamespaceTerminating") => Reason::NamespaceTerminating,
        403 if says(&["exceeded quota", "status unknown for quota"]) => Reason::QuotaExceeded,
        403 if says(&["is forbidden: User ", "attempting to grant RBAC permissions"]) => Reason::Forbidden,
        403 if says(&["not yet ready to handle request"]) => Reason::ApiUnavailable,
        403 | 405 if says(&["custom resource definition is terminating"]) => Reason::KindNotFound,
        404 if details.is_some_and(|details| details.kind == "namespaces") => Reason::NamespaceNotFound,
        // The object went while we were writing it.
        404 if missing.is_some_and(|missing| is_about(action, missing)) => Reason::Conflict,
        404 if missing.is_some() => Reason::ObjectNotFound,
        404 => Reason::KindNotFound,
        409 => Reason::Conflict,
        413 => Reason::ContentTooLarge,
        422 if says(IMMUTABLE) => Reason::ImmutableField,
        429 => Reason::RateLimited,
        408 | 410 => Reason::ApiUnavailable,
        400..=499 => Reason::ApplyRejected,
        500 if says(&["request is too large", "larger than max"]) => Reason::ContentTooLarge,
        500 if says(&["failed to create typed patch object"]) => Reason::ApplyRejected,
        500..=599 if says(ABOUT_ONE_OBJECT) => Reason::ServerError,
        500 if is_from_api_server && !says(CONTROL_PLANE_TROUBLE) => Reason::ServerError,
        _ => Reason::ApiUnavailable,
    }
}

/// Whether `action` was aimed at the object that is missing. The kind counts: a RoleBinding often has its Role's name.
fn is_about(action: &str, missing: &StatusDetails) -> bool {
    let resource = missing.kind.to_lowercase();
    let is_the_kind = |word: &str| {
        let ending = resource.strip_prefix(word.to_lowercase().trim_end_matches('y'));
        matches!(ending, Some("" | "y" | "s" | "es" | "ys" | "ies"))
    };
    let mut words = action.split([' ', '/']);
    words.clone().any(is_the_kind) && words.any(|word| word == missing.name)
}

/// Rancher's proxy says so as plain text with a 500, or within a Status.
const RANCHER_HAS_NO_TUNNEL: &str = "cluster agent disconnected";

/// These come before `CONTROL_PLANE_TROUBLE`, as a webhook too may refuse a connection or miss a deadline.
const ABOUT_ONE_OBJECT: &[&str] = &["webhook", "managedFields", "managed fields"];

/// The ways in which the API server says that it cannot reach its own storage, or tell who may do what.
const CONTROL_PLANE_TROUBLE: &[&str] = &[
    "etcd",
    "rpc error",
    "context deadline exceeded",
    "context canceled",
    "connection refused",
    "storage is (re)initializing",
    "shutting down",
];

/// The ways in which the API server's validation says that a field cannot change.
const IMMUTABLE: &[&str] = &[
    "is immutable",
    "may not change once set",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "pod updates may not change fields other than",
    "updates to parameters are forbidden",
    "updates to provisioner are forbidden",
    "may not be changed in an update",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case(403, r#"configmaps "a" is forbidden: User "x" cannot patch resource"#, Reason::Forbidden)]
    #[case(403, r#"configmaps "a" is forbidden: exceeded quota: small"#, Reason::QuotaExceeded)]
    #[case(403, r#"admission webhook "policy" denied the request"#, Reason::ApplyRejected)]
    #[case(404, "the server could not find the requested resource", Reason::KindNotFound)]
    #[case(409, "the object has been modified", Reason::Conflict)]
    #[case(422, "spec.template: Invalid value: {}: field is immutable", Reason::ImmutableField)]
    #[case(422, "spec.replicas: Invalid value: -1", Reason::ApplyRejected)]
    #[case(429, "slow down", Reason::RateLimited)]
    #[case(500, "etcdserver: request is too large", Reason::ContentTooLarge)]
    #[case(500, "failed calling webhook: connection refused", Reason::ServerError)]
    #[case(500, "request to convert CR to an invalid group/version: example.com/v1", Reason::ServerError)]
    #[case(500, "etcdserver: leader changed", Reason::ApiUnavailable)]
    #[case(503, "", Reason::ApiUnavailable)]
    fn answers_are_classified(#[case] code: u16, #[case] message: &str, #[case] reason: Reason) {
        let error = ApiError::new("write", kube::Error::Api(Status::failure(message, "").with_code(code).boxed()));
        assert_eq!(Failure::from(error).reason, reason);
    }

    #[rstest::rstest]
    #[case("update NetworkPolicy shop/web", "networkpolicies", "web", Reason::Conflict)]
    #[case("update the status of Bundle fleet/web", "bundles", "web", Reason::Conflict)]
    #[case("apply RoleBinding shop/web", "roles", "raeder", Reason::ObjectNotFound)]
    #[case("apply RoleBinding shop/web", "roles", "web", Reason::ObjectNotFound)]
    #[case("apply ConfigMap shop/web", "namespaces", "shop", Reason::NamespaceNotFound)]
    fn what_is_not_found_decides(#[case] action: &str, #[case] kind: &str, #[case] name: &str, #[case] reason: Reason) {
        let status = serde_json::json!({"code": 404, "reason": "NotFound", "details": {"kind": kind, "name": name}});
        assert_eq!(ApiError::new(action, kube::Error::Api(serde_json::from_value(status).unwrap())).reason(), reason);
    }

    #[rstest::rstest]
    #[case(500, "cluster agent disconnected", Reason::ClusterUnreachable)]
    #[case(503, "error trying to reach service: cluster agent disconnected", Reason::ClusterUnreachable)]
    #[case(422, "data.note: Invalid value: cluster agent disconnected", Reason::ApplyRejected)]
    #[case(503, "", Reason::ApiUnavailable)]
    fn ranchers_proxy_answers_for_a_cluster(#[case] code: u16, #[case] message: &str, #[case] reason: Reason) {
        let error = ApiError::new("read", kube::Error::Api(Status::failure(message, "").with_code(code).boxed()));
        assert_eq!(error.on_remote_cluster().reason, reason);
    }

    #[test]
    fn silence_is_the_fault_of_whoever_was_asked() {
        let silence = || ApiError::no_answer("list Pods", Duration::from_secs(30));
        assert_eq!(Failure::from(silence()).reason, Reason::ApiUnavailable);
        assert_eq!(silence().on_remote_cluster().reason, Reason::ClusterUnreachable);
    }
}
