//! Gives a reason to a connection that could not be made, or broke.

use std::error::Error;
use std::fmt::Display;
use std::io;

use rustls::{AlertDescription, CertificateError};
use url::{Position, Url};

use super::tunnel::Refusal;
use super::{Proxies, Proxy, Service};
use crate::api::Reason;
use crate::error_handling::Failure;

impl Service {
    /// For an error in connecting, or in reading an answer.
    pub fn transport_failure(self, url: &Url, error: &(dyn Error + 'static)) -> Failure {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        self.connection_failure(&self.name_of(url), host, Proxies::of_environment().for_url(url), error)
    }

    /// `name` is what was asked for, on the server `host`.
    pub(crate) fn connection_failure(
        self,
        name: &str,
        host: &str,
        proxy: Option<&Proxy>,
        error: &(dyn Error + 'static),
    ) -> Failure {
        if let Some(ours) = causes(error).find_map(|cause| cause.downcast_ref::<Failure>()) {
            return ours.clone();
        }
        let route = route(proxy);
        match causes(error).find_map(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(problem)) => {
                let or_proxy =
                    proxy.map(|proxy| format!(" (it came through {proxy}, whose authority goes in PROXY_CA_BUNDLE)"));
                let (problem, or_proxy) = (self.certificate_problem(problem), or_proxy.unwrap_or_default());
                return Failure::new(
                    Reason::CertificateRejected,
                    format!("the certificate of {host}{or_proxy} {problem}"),
                );
            }
            Some(other) if let Some(problem) = mismatch(other) => {
                return Failure::new(Reason::Unsupported, format!("{host}{route} {problem}"));
            }
            Some(_) | None => {}
        }
        let cannot = |reason, cause: &dyn Display| Failure::new(reason, format!("cannot reach {name}{route}: {cause}"));
        match causes(error).find_map(|cause| cause.downcast_ref::<Refusal>()) {
            Some(refusal) if matches!(refusal.status.as_u16(), 400..=407 | 451) => {
                cannot(Reason::RequestRefused, &format_args!("{refusal}; {}", advice_on_proxy(refusal.status.as_u16())))
            }
            _ if causes(error).any(is_timeout) => cannot(self.reasons().unreachable, &"timed out"),
            _ => cannot(self.reasons().unreachable, causes(error).last().unwrap_or(error)),
        }
    }

    /// In our own words, because rustls puts the present time in some of its messages.
    fn certificate_problem(self, problem: &CertificateError) -> String {
        use CertificateError as Problem;
        let setting = match self {
            Self::Git => "spec.caBundle",
            Self::Charts | Self::Registry => "the Secret's cacerts",
        };
        match problem {
            Problem::Expired | Problem::ExpiredContext { .. } => "has expired; renew it".into(),
            Problem::NotValidYet | Problem::NotValidYetContext { .. } => "is not valid yet; check the clocks".into(),
            Problem::NotValidForName | Problem::NotValidForNameContext { .. } => {
                "is for another name; use a host name that it lists".into()
            }
            Problem::BadSignature | Problem::UnsupportedSignatureAlgorithmContext { .. } => {
                format!(
                    "uses SHA-1 or an RSA key under 2048 bits, or another authority than that in {setting}; renew it"
                )
            }
            _ => format!("is not signed by a trusted authority; put the authority's certificate in {setting}"),
        }
    }
}

pub(super) fn route(proxy: Option<&Proxy>) -> String {
    proxy.map(|proxy| format!(" through {proxy}")).unwrap_or_default()
}

pub(super) fn advice_on_proxy(status: u16) -> &'static str {
    match status {
        407 => "check the login in the proxy's URL",
        _ => "allow the server in the proxy, or add it to NO_PROXY",
    }
}

/// A TLS incompatibility that no retry can mend, worded to follow the server's name.
fn mismatch(error: &rustls::Error) -> Option<&'static str> {
    use AlertDescription::{CertificateRequired, HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    match error {
        rustls::Error::AlertReceived(CertificateRequired) => {
            Some("wants a TLS client certificate, which is not supported; let it take a login")
        }
        rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
        | rustls::Error::PeerIncompatible(_) => Some(
            "has no TLS version or cipher in common with us, or wants a client certificate; CBC ciphers and RSA key \
             exchange are not supported, so let it offer TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20",
        ),
        _ => None,
    }
}

/// Whether a proxy refused to open a tunnel. reqwest keeps that error's type private, so only its text tells.
pub(super) fn is_refused_tunnel(error: &io::Error) -> bool {
    let refusals = ["tunnel error: unsuccessful", "tunnel error: proxy authorization required"];
    causes(error).any(|cause| refusals.contains(&cause.to_string().as_str()))
}

/// `io::Error::source` skips the error that it wraps, and that is where TLS errors are.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}

fn is_timeout(error: &(dyn Error + 'static)) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock))
        || error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_timeout)
}
