//! Cryptography and trust for every TLS connection.

use std::sync::{Arc, LazyLock};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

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
/// It reads files, so it belongs off the runtime's thread.
pub fn client(
    extra: Option<Vec<CertificateDer<'static>>>,
) -> Result<rustls::ClientConfig, rustls::Error> {
    let mut store = RootCertStore::empty();
    if let Some(extra) = extra {
        store.add_parsable_certificates(system_roots().iter().cloned().chain(extra));
    }
    let builder = rustls::ClientConfig::builder_with_provider(crypto());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(store)
        .with_no_client_auth())
}
