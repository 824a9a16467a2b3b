//! The routes: pages, the stream that keeps one up to date, and confirmations.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, RawQuery, Request, State};
use axum::middleware::{self, Next};
use axum::response::sse::{Event, Sse};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use http::header::{CONTENT_TYPE, SET_COOKIE};
use http::{HeaderValue, Method, StatusCode, Uri};
use serde_json::json;
use tokio::time::timeout;

use super::access::{Access, Purpose, check_origin};
use super::actions::{Confirmations, Proposal};
use super::address::{Address, Screen};
use super::feed::{Feed, Picture};
use super::lookups::Lookups;
use super::view::{self, Page, Scene};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

/// The page's script takes five missed beats for a cut connection.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A small fleet is read sooner than this, and then never shows that it is loading.
const FIRST_READ: Duration = Duration::from_secs(3);
const MAX_FORM_BYTES: usize = 1024;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // Under `no-referrer`, a form's origin would be sent as `null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

struct App {
    access: Access,
    feed: Arc<Feed>,
    lookups: Lookups,
    confirmations: Confirmations,
}

type Shared = State<Arc<App>>;

pub(super) fn routes(access: Access, feed: Arc<Feed>) -> Router {
    let app = Arc::new(App { access, feed, lookups: Lookups::default(), confirmations: Confirmations::default() });
    let asset = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/assets/page.css", asset("text/css; charset=utf-8", include_str!("assets/page.css")))
        .route("/assets/page.js", asset("text/javascript; charset=utf-8", include_str!("assets/page.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/stream", get(stream))
        .route("/confirm/{*order}", get(page).post(confirm))
        .fallback_service(get(page).with_state(app.clone()))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), guard))
        .with_state(app)
}

async fn guard(State(app): Shared, request: Request, next: Next) -> Response {
    let (uri, headers) = (request.uri(), request.headers());
    let is_preview = Address::parse(uri.path()).is_some_and(|it| matches!(it.screen, Screen::Confirm(..)));
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD) && !is_preview;
    let purpose = if is_read { Purpose::Read } else { Purpose::Act };
    // The page that asks for the token needs these.
    let admission = match uri.path().starts_with("/assets/") && Address::parse(uri.path()).is_none() {
        true => check_origin(headers, purpose).map(|()| None),
        false => app.access.admit(headers, &field(uri.query().unwrap_or_default(), "token"), purpose),
    };
    let mut response = match admission {
        Ok(_) => next.run(request).await,
        Err(refusal) => (refusal.status(), Html(view::bare("No entry", refusal.advice()))).into_response(),
    };
    let cookie = admission.ok().flatten().and_then(|cookie| HeaderValue::try_from(cookie).ok());
    response.headers_mut().extend(cookie.map(|cookie| (SET_COOKIE, cookie)));
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn field(form: &str, name: &str) -> String {
    let mut fields = url::form_urlencoded::parse(form.as_bytes());
    fields.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
}

fn not_found() -> Response {
    (StatusCode::NOT_FOUND, Html(view::bare("No such page", "Check the address."))).into_response()
}

async fn page(State(app): Shared, uri: Uri) -> Response {
    let Some(address) = uri.path_and_query().and_then(|it| Address::parse(it.as_str())) else { return not_found() };
    let mut pictures = app.feed.subscribe();
    drop(timeout(FIRST_READ, pictures.wait_for(|it| it.snapshot.is_some() || it.trouble.is_some())).await);
    app.answer(&address, app.confirmations.result(&address.query.done)).await
}

/// Sends the page again whenever it would look different, and else a beat.
async fn stream(State(app): Shared, RawQuery(query): RawQuery) -> Response {
    let Some(address) = Address::parse(&field(&query.unwrap_or_default(), "of")) else { return not_found() };
    let events = futures::stream::unfold((app.feed.subscribe(), String::new()), move |(mut pictures, sent)| {
        let (app, address) = (app.clone(), address.clone());
        async move {
            if !sent.is_empty() {
                drop(timeout(HEARTBEAT, pictures.changed()).await);
            }
            let picture = pictures.borrow_and_update().clone();
            let page = app.render(&address, &picture, None).await;
            // What a person is asked to confirm must not change under their eyes.
            let main = (!matches!(address.screen, Screen::Confirm(..))).then_some(page.main.0);
            let data = json!({"title": page.title, "frame": page.frame.0, "main": main}).to_string();
            let event = Event::default().data(if data == sent { "{}" } else { &data });
            Some((Ok::<_, Infallible>(event), (pictures, data)))
        }
    });
    Sse::new(events).into_response()
}

async fn confirm(State(app): Shared, uri: Uri, form: String) -> Response {
    let Some(address) = uri.path_and_query().and_then(|it| Address::parse(it.as_str())) else { return not_found() };
    let Screen::Confirm(_, kind, key) = &address.screen else { return not_found() };
    let id = field(&form, "confirmation");
    // A second click ends the first request, and must then find the order done, not cut off halfway.
    let done = tokio::spawn({
        let (app, id, screen) = (app.clone(), id.clone(), address.screen.clone());
        async move { app.confirmations.carry_out(&id, &screen, &app.feed.picture().live()?.survey).await }
    });
    match done.await.unwrap_or_else(|error| Err(Failure::new(Reason::InternalError, error))) {
        Ok(()) => {
            Redirect::to(&format!("{}?done={id}", Screen::of(*kind, key).unwrap_or(Screen::Failures))).into_response()
        }
        Err(failure) => {
            let status = if failure.reason == Reason::Forbidden { StatusCode::FORBIDDEN } else { StatusCode::CONFLICT };
            (status, app.answer(&address, Some(Err(failure))).await).into_response()
        }
    }
}

impl App {
    async fn answer(&self, address: &Address, result: Option<Result<String>>) -> Response {
        let proposal = match &address.screen {
            Screen::Confirm(verb, kind, key) => {
                let picture = self.feed.picture();
                let asked = async {
                    let commit = address.query.commit.as_deref();
                    let proposal = Box::pin(Proposal::new(picture.live()?, *verb, (*kind, key), commit)).await?;
                    Ok::<_, Failure>((self.confirmations.offer(proposal.clone())?, proposal))
                };
                Some(asked.await)
            }
            _ => None,
        };
        let page = self.render(address, &self.feed.picture(), proposal.as_ref()).await;
        (page.status, Html(view::document(&page, result.as_ref()))).into_response()
    }

    /// A first rendering shows what has to be looked up.
    async fn render(
        &self,
        address: &Address,
        picture: &Picture,
        proposal: Option<&Result<(String, Proposal)>>,
    ) -> Page {
        let scene = || Scene::new(&self.feed.server, picture, address, &self.lookups);
        let (page, wanted) = scene().render(proposal);
        match picture.live() {
            Ok(snapshot) if !wanted.is_empty() => self.lookups.make(snapshot.survey.client(), wanted).await,
            Ok(_) | Err(_) => return page,
        }
        scene().render(proposal).0
    }
}
