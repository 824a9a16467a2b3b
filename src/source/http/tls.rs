//! Which servers to believe.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::api::Reason;
use crate::error_handling::{Failure, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// PEM certificates trusted besides the system's.
    pub ca_bundle: Vec<u8>,
    pub insecure: bool,
}

/// The system's authorities, and those of `PROXY_CA_BUNDLE`, which holds PEM text.
static COMMON_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(proxy_certificates());
    roots
});

fn proxy_certificates() -> Vec<CertificateDer<'static>> {
    certificates(std::env::var("PROXY_CA_BUNDLE").unwrap_or_default().as_bytes())
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    // A bundle pasted into YAML is often indented, and one saved on Windows may start with a byte order mark.
    let text = String::from_utf8_lossy(pem);
    let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
    CertificateDer::pem_slice_iter(lines.join("\n").as_bytes()).flatten().collect()
}

impl Tls {
    pub(super) fn client_config(&self) -> Result<ClientConfig> {
        let rejected = |problem: &str| Failure::new(Reason::CertificateRejected, problem);
        let mut given = certificates(&self.ca_bundle);
        let mut roots = COMMON_ROOTS.clone();
        let (usable, _) = roots.add_parsable_certificates(given.iter().cloned());
        if usable == 0 && !self.ca_bundle.trim_ascii().is_empty() && !self.insecure {
            return Err(rejected("the CA bundle holds no certificate; give it in PEM form, base64-encoded once"));
        }
        given.extend(proxy_certificates());

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots, given, algorithms, insecure: self.insecure };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| rejected(&error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}

/// The usual checks, but a server may present the very certificate that the user gave, even if that is marked as
/// an authority. `openssl req -x509` makes such certificates, and git and Go accept them.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    insecure: bool,
}

/// webpki checks the dates before it raises this.
fn is_authority_used_as_server(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.insecure {
            let parsed = ParsedCertificate::try_from(presented)?;
            let algorithms = self.algorithms.all;
            match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms) {
                Err(error) if is_authority_used_as_server(&error) && self.given.contains(presented) => {}
                verdict => verdict?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
