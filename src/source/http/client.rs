//! The connections that all requests share, and how a blocking caller waits for them.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use indexmap::IndexMap;
use parking_lot::Mutex;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Client, RequestBuilder};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::{CONNECT_TIMEOUT, Proxies, Tls};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::work::Job;

/// Each client holds its idle connections; the least recently used is closed.
const MAX_CLIENTS: usize = 64;
const UPLOAD_STEP_BYTES: usize = 64 << 10;
/// So much of an upload may lie in the buffers of both ends, where we cannot see it move.
const BUFFERED_BYTES: usize = 8 << 20;
const SLOWEST_UPLOAD_BYTES_PER_SECOND: usize = 25 << 10;

/// Blocks on `work`, with the runtime that all connections share. Ends early if the job is cancelled.
pub(crate) fn wait_for<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    static RUNTIME: LazyLock<io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("http").enable_all().build());
    let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(unusable(error)))?;
    runtime.block_on(Job::current().unwrap_or_default().unless_cancelled(work)).map_err(io::Error::other)?
}

/// Gives up once nothing has been sent, and no answer has begun, for `patience`.
pub(super) async fn send(
    request: RequestBuilder,
    body: Option<Bytes>,
    patience: Duration,
) -> io::Result<reqwest::Response> {
    let unseen = body.as_ref().map_or(0, Bytes::len).min(BUFFERED_BYTES) / SLOWEST_UPLOAD_BYTES_PER_SECOND;
    let patience = patience + Duration::from_secs(unseen as u64);
    let (moves, mut has_moved) = tokio::sync::watch::channel(());
    let request = match body {
        None => request,
        Some(body) if body.len() <= UPLOAD_STEP_BYTES => request.header(CONTENT_LENGTH, body.len()).body(body),
        Some(mut body) => {
            let (request, moves) = (request.header(CONTENT_LENGTH, body.len()), moves.clone());
            let steps = std::iter::from_fn(move || {
                moves.send_replace(());
                (!body.is_empty()).then(|| io::Result::Ok(body.split_to(body.len().min(UPLOAD_STEP_BYTES))))
            });
            request.body(Body::wrap_stream(futures::stream::iter(steps)))
        }
    };
    tokio::select! {
        answer = request.send() => answer.map_err(io::Error::other),
        () = async { while let Ok(Ok(())) = timeout(patience, has_moved.changed()).await {} } => {
            Err(io::ErrorKind::TimedOut.into())
        }
    }
}

pub(crate) fn client_for(tls: &Tls) -> Result<Client> {
    static CLIENTS: LazyLock<Mutex<IndexMap<Tls, Client>>> = LazyLock::new(Mutex::default);
    let mut clients = CLIENTS.lock();
    let client = match clients.shift_remove(tls) {
        Some(client) => client,
        None => Client::builder()
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls.client_config()?)
            .proxy(reqwest::Proxy::custom(|url| Some(Proxies::of_environment().for_url(url)?.url().clone())))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .map_err(unusable)?,
    };
    if clients.len() >= MAX_CLIENTS {
        clients.shift_remove_index(0);
    }
    clients.insert(tls.clone(), client.clone());
    Ok(client)
}

pub(crate) fn unusable(error: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::StorageUnavailable, format!("cannot set up HTTP: {error}"))
}
