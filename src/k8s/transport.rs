//! The way to an API server. kube's own reads `NO_PROXY`, and judges certificates, otherwise than kubectl does.

use std::io;
use std::sync::Arc;

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use crate::error_handling::with_causes;
use crate::source::http::tunnel::{self, Stream};
use crate::source::http::{Proxies, Proxy, Verifier};

/// The proxy is the kubeconfig's own, else the one that the environment has for that server.
pub(super) async fn config_from(mut file: Kubeconfig, options: &KubeConfigOptions) -> Result<Config, KubeconfigError> {
    // It keeps kube from looking at the environment.
    const UNSET: &str = "http://unset.invalid/";
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.proxy_url.take_if(|url| url.is_empty());
        cluster.proxy_url.get_or_insert(UNSET.into());
    }
    let mut config = Config::from_custom_kubeconfig(file, options).await?;
    if config.proxy_url.as_ref().is_some_and(|url| url == UNSET) {
        let server = config.cluster_url.to_string().parse().ok();
        let proxy = server.and_then(|server| Proxies::of_environment().for_url(&server));
        // Helm gets this URL too, and a kubeconfig knows SOCKS by the one name.
        let url = proxy.map(|proxy| proxy.url().as_str().replacen("socks5h:", "socks5:", 1));
        config.proxy_url = url.map(|url| url.parse()).transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    }
    Ok(config)
}

pub(super) fn client(config: &Config) -> Result<Client, BoxError> {
    let mut tls = config.rustls_client_config()?;
    if !config.accept_invalid_certs {
        let given = config.root_cert.iter().flatten().map(|der| der.clone().into()).collect();
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier::only(given, config.root_cert_file.clone())));
    }
    let mut secured = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        secured = secured.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let proxy = config.proxy_url.as_ref().map(|url| Proxy::parse(&url.to_string()).ok_or("proxy-url is no URL"));
    let proxy = proxy.transpose()?;
    let plain = service_fn(move |server| Box::pin(connect(server, proxy.clone())));
    let mut connector = TimeoutConnector::new(secured.enable_http1().wrap_connector(plain));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);

    let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool.pool_timer(TokioTimer::new()).build(connector));
    Ok(Client::new(service, config.default_namespace.clone()))
}

async fn connect(server: Uri, proxy: Option<Proxy>) -> Result<TokioIo<Box<dyn Stream>>, BoxError> {
    let Some(proxy) = proxy else {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        // Or the end of a large request waits for the server to acknowledge the rest.
        direct.set_nodelay(true);
        return Ok(TokioIo::new(Box::new(direct.oneshot(server).await?.into_inner())));
    };
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let opened = tunnel::open(&proxy, &format!("{}:{port}", server.host().unwrap_or_default())).await;
    Ok(TokioIo::new(opened.map_err(|error| io::Error::other(format!("{proxy}: {}", with_causes(&error))))?))
}
