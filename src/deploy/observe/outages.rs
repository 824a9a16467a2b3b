//! Tells a server that is down from one that fails on a single object.

use super::observer::Observer;
use crate::api::Reason;
use crate::deploy::model::kind::NAMESPACES;
use crate::deploy::model::object::ObjectId;
use crate::error_handling::Result;

/// One answer cannot tell. But if the status has had time to list it, and another object can be read, it is no outage.
pub async fn pinned_on<T>(observer: &Observer<'_>, id: &ObjectId, mut answer: Result<T>) -> Result<T> {
    let is_silence = |reason| matches!(reason, Reason::ApiUnavailable | Reason::ClusterUnreachable);
    let Some(failure) = answer.as_mut().err().filter(|failure| is_silence(failure.reason)) else { return answer };
    let mut listed = observer.deployment.status.report.failures.iter();
    let has_lasted = listed.any(|it| {
        (is_silence(it.reason) || it.reason == Reason::ServerError) && it.place.object == Some(id.to_string())
    });
    let other = NAMESPACES.id("", &observer.owner.release.namespace);
    if has_lasted && Box::pin(observer.own_api().get(&NAMESPACES, &other)).await.is_ok() {
        failure.reason = Reason::ServerError;
    }
    answer
}
