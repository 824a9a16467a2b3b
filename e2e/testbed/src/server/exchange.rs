//! What happens to one request.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{HeaderMap, Response, header};
use http_body_util::BodyExt;
use reqwest::Body;
use serde_json::json;

use super::State;
use crate::tls::http;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Wait, then go on as usual.
    Delay(Duration),
    /// Say nothing until the server is healed, then go on as usual.
    Hang,
    /// Send a body that never ends, ten bytes a second. To git, they are empty packets.
    Trickle,
    /// Send a body that never ends, as fast as it is taken.
    Flood,
    /// Close the connection without passing the request on.
    Drop,
    /// Pass the request on, then close the connection, so that the client cannot know that it took effect.
    DropAnswer,
    /// Answer in place of the server.
    Answer(Answer),
}

#[derive(Clone, Debug)]
pub struct Answer {
    status: u16,
    headers: Vec<(String, String)>,
    body: Bytes,
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Bytes::new() }
    }

    /// A refusal in the Kubernetes API's own format; `reason` is such as `Conflict` or `InternalError`.
    pub fn api_status(code: u16, reason: &str) -> Self {
        let message = format!("{reason}, injected by the test proxy");
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message,
        });
        Self::status(code).header("content-type", "application/json").body(status.to_string())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    fn into_response(self) -> Result<Response<Body>> {
        let start = Response::builder().status(self.status);
        let response = self.headers.into_iter().fold(start, |response, (name, value)| response.header(name, value));
        Ok(response.body(self.body.into())?)
    }
}

impl From<Answer> for Fault {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer)
    }
}

/// An error closes the connection.
pub(super) async fn respond(
    state: Arc<State>,
    incoming: http::Request<hyper::body::Incoming>,
) -> Result<Response<Body>> {
    let (head, body) = incoming.into_parts();
    let request = Request {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        body: body.collect().await?.to_bytes(),
    };
    state.requests.lock().push(request.clone());
    let (fault, mut healed) = {
        let mut rules = state.rules.lock();
        let fault = rules.iter_mut().find_map(|rule| rule(&request));
        let is_lasting = matches!(fault, Some(Fault::Hang | Fault::Trickle));
        (fault, is_lasting.then(|| state.healed.subscribe()))
    };
    match fault {
        None => answer(&state, request).await,
        Some(Fault::Hang) => {
            if let Some(mut healed) = healed.take() {
                healed.changed().await?;
            }
            answer(&state, request).await
        }
        Some(Fault::Trickle) => Ok(endless(b"0", Duration::from_millis(100), healed)),
        Some(Fault::Flood) => Ok(endless(&[b' '; 64 << 10], Duration::ZERO, ())),
        Some(Fault::Answer(answer)) => answer.into_response(),
        Some(Fault::Delay(delay)) => {
            tokio::time::sleep(delay).await;
            answer(&state, request).await
        }
        Some(Fault::Drop) => bail!("dropped the request"),
        Some(Fault::DropAnswer) => {
            answer(&state, request).await?;
            bail!("dropped the answer")
        }
    }
}

/// `kept` is dropped when the client hangs up.
fn endless(chunk: &'static [u8], pause: Duration, kept: impl Send + 'static) -> Response<Body> {
    let chunks = futures::stream::unfold(kept, move |kept| async move {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        Some((std::io::Result::Ok(chunk), kept))
    });
    Response::new(Body::wrap_stream(chunks))
}

async fn answer(state: &State, request: Request) -> Result<Response<Body>> {
    let file = state.files.lock().get(&request.path).cloned();
    match (file, &state.upstream) {
        (Some(content), _) => Answer::status(200).body(content).into_response(),
        (None, Some(upstream)) => forward(upstream, state.scheme, request).await,
        (None, None) => Answer::status(404).into_response(),
    }
}

/// The Host header is kept, so that the links which Gitea hands out lead back through the proxy.
async fn forward(upstream: &str, scheme: &str, mut request: Request) -> Result<Response<Body>> {
    request.headers.remove(header::TRANSFER_ENCODING);
    let separator = if request.query.is_empty() { "" } else { "?" };
    let url = format!("{upstream}{}{separator}{}", request.path, request.query);
    let outgoing = http().request(request.method.parse()?, url).headers(request.headers);
    let mut response = Response::from(outgoing.header("x-forwarded-proto", scheme).body(request.body).send().await?);
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    Ok(response)
}
