//! The webhook's listener. Its connections outlive a context, whose caches must not serve them after that.

use std::sync::{Arc, Weak};

use axum::Router;
use axum::extract::Request;
use axum::response::IntoResponse;
use http::StatusCode;
use parking_lot::Mutex;
use tower::ServiceExt;

use crate::controllers::Prompts;
use crate::controllers::context::Context;
use crate::webhook;

#[derive(Clone, Default)]
pub(super) struct Hooks(Arc<Mutex<Weak<Router>>>);

impl Hooks {
    pub fn routes(&self) -> Router {
        let hooks = self.clone();
        Router::new().fallback(move |request: Request| {
            let open = hooks.0.lock().upgrade().map(|router| Router::clone(&router));
            async move {
                match open {
                    Some(router) => router.oneshot(request).await.into_response(),
                    None => (StatusCode::SERVICE_UNAVAILABLE, "the controller is stopped; see its log").into_response(),
                }
            }
        })
    }

    /// Takes hooks until the answer is dropped.
    #[must_use]
    pub fn open(&self, context: &Context, prompts: Prompts) -> Arc<Router> {
        let router = Arc::new_cyclic(|open: &Weak<Router>| {
            let open = open.clone();
            // One that still waits then must not be written to a status. The next context fetches everything anyway.
            let prompt: webhook::Prompt =
                Arc::new(move |key, notice| open.strong_count() == 0 || prompts.prompt(key, notice));
            webhook::router(context.git_repos.clone(), context.secrets.clone(), &context.settings.namespace, prompt)
        });
        *self.0.lock() = Arc::downgrade(&router);
        router
    }
}
