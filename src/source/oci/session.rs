//! Runs oci-client for a blocking caller, with the relay on a loopback port that only this client can use.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::StatusCode;
use http::header::PROXY_AUTHORIZATION;
use oci_client::Client;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};

use super::relay::{Answer, Relay};
use crate::api::Reason;
use crate::error_handling::{Failure, Result, with_causes};
use crate::source::http::{Login, unusable};
use crate::work::job;

type RelayRequest = (http::Request<Bytes>, oneshot::Sender<Answer>);

/// oci-client panics on a system without certificate authorities, even where it needs none.
fn has_authorities() -> bool {
    static HAD_THEM: AtomicBool = AtomicBool::new(false);
    let has_them = HAD_THEM.load(Ordering::Relaxed) || reqwest::Client::builder().build().is_ok();
    HAD_THEM.store(has_them, Ordering::Relaxed);
    has_them
}

pub struct Session {
    pub client: Client,
    pub relay: Relay,
    requests: mpsc::Receiver<RelayRequest>,
    /// It runs only on the caller's thread, and the port closes with it.
    runtime: Runtime,
}

impl Session {
    pub fn open(relay: Relay) -> Result<Self> {
        if !has_authorities() {
            let message = "registries need the system's certificate authorities; install them, or set SSL_CERT_FILE";
            return Err(Failure::new(Reason::CertificateRejected, message));
        }
        let runtime = Builder::new_current_thread().enable_all().build().map_err(unusable)?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).map_err(unusable)?;
        let mut key = [0; 16];
        aws_lc_rs::rand::fill(&mut key).map_err(unusable)?;
        let proxy = format!("http://relay:{}@{}", hex::encode(key), listener.local_addr().map_err(unusable)?);
        let expected = proxy.parse().ok().and_then(|mut url| Login::take_from(&mut url)).map(|login| login.header());
        let (ask, requests) = mpsc::channel(1);
        let receive = move |request| receive(request, expected.clone(), ask.clone());
        runtime.spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        let config = ClientConfig {
            protocol: ClientProtocol::Http,
            use_monolithic_push: true,
            http_proxy: Some(proxy.clone()),
            https_proxy: Some(proxy),
            ..ClientConfig::default()
        };
        Ok(Self { client: Client::try_from(config).map_err(unusable)?, relay, requests, runtime })
    }

    /// Relays the requests of `work`, and ends at the first that fails. So an error of oci-client's own is always about
    /// the body or headers of a successful answer.
    pub fn run<T>(&mut self, work: impl Future<Output = Result<T, OciDistributionError>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            let next = self.runtime.block_on(async {
                tokio::select! {
                    outcome = &mut work => Ok(outcome),
                    Some(request) = self.requests.recv() => Err(request),
                }
            });
            match next {
                Ok(outcome) => return outcome.map_err(|error| self.explain(&error)),
                Err((request, reply)) => {
                    job::charge(request.body().len() as u64)?;
                    reply.send(self.relay.forward(&request)?).ok();
                }
            }
        }
    }

    fn explain(&self, error: &OciDistributionError) -> Failure {
        let unreachable = |cause: &str| self.relay.service.unreachable(&self.relay.base, cause);
        match error {
            OciDistributionError::DigestError(_) => {
                let problem = "the registry sent bytes that do not match their digest; push the artifact again";
                Failure::new(Reason::ContentCorrupt, problem)
            }
            OciDistributionError::RegistryNoLocationError => unreachable("the answer names no place to upload to"),
            OciDistributionError::JsonError(_) | OciDistributionError::ManifestEncodingError(_) => {
                unreachable("the answer is not a list of tags")
            }
            other => unreachable(&with_causes(other)),
        }
    }
}

async fn receive(
    request: http::Request<Body>,
    key: Option<String>,
    ask: mpsc::Sender<RelayRequest>,
) -> http::Response<Body> {
    let (head, body) = request.into_parts();
    let answer = async {
        let sent = head.headers.get(PROXY_AUTHORIZATION)?;
        if !bool::from(sent.as_bytes().ct_eq(key?.as_bytes())) {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        let body = axum::body::to_bytes(body, usize::MAX).await.ok()?;
        ask.send((http::Request::from_parts(head, body), reply)).await.ok()?;
        answer.await.ok()
    };
    answer.await.unwrap_or_else(|| StatusCode::FORBIDDEN.into_response())
}
