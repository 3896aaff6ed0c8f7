//! Cryptography and trust for every TLS connection.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The cipher suites and random source of every TLS connection.
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    // Deprecated for its lack of post-quantum key exchange. The alternative adds 0.7 MB to
    // the agent and 30 ms to each start, and what crosses this TLS is already ciphertext.
    #[allow(deprecated)]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The roots that the system trusted when this process first asked.
///
/// Loading takes 5 ms or more, so the login, the vault and Resource Manager share it.
pub fn system_roots() -> &'static [CertificateDer<'static>] {
    static ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
        LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
    &ROOTS
}

/// A client that trusts the system's roots and `extra`; or, without `extra`, nothing at all.
///
/// The roots load in the background, while the first connection is on its way.
pub fn client(extra: Option<Vec<CertificateDer<'static>>>) -> Result<rustls::ClientConfig, Error> {
    let builder = rustls::ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?;
    let Some(extra) = extra else {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    };
    let verifier = Arc::new(Deferred { extra, standard: OnceLock::new() });
    let loading = Arc::clone(&verifier);
    tokio::task::spawn_blocking(move || drop(loading.standard()));
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// rustls's own verifier, which is built only by the time that a certificate needs it.
#[derive(Debug)]
struct Deferred {
    extra: Vec<CertificateDer<'static>>,
    /// `None` if there is no root at all.
    standard: OnceLock<Option<Arc<WebPkiServerVerifier>>>,
}

impl Deferred {
    fn standard(&self) -> Result<&WebPkiServerVerifier, Error> {
        let built = self.standard.get_or_init(|| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(system_roots().iter().chain(&self.extra).cloned());
            WebPkiServerVerifier::builder_with_provider(store.into(), crypto()).build().ok()
        });
        built.as_deref().ok_or(CertificateError::UnknownIssuer.into())
    }
}

impl ServerCertVerifier for Deferred {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.standard()?.verify_server_cert(own, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard()?.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto().signature_verification_algorithms.supported_schemes()
    }
}
