//! The webhook's certificate, which may be renewed at any time.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;
use zeroize::Zeroizing;

use super::client::Error;

/// `tls.crt` and `tls.key` of a folder, read again for each connection.
pub struct Certificate {
    folder: PathBuf,
    chain: Vec<u8>,
    acceptor: TlsAcceptor,
    complaint: String,
}

impl Certificate {
    pub fn load(folder: PathBuf) -> Result<Self, Error> {
        let bad = |file: &str, why: &dyn std::fmt::Display| {
            Error::new(format_args!("{}: {why}", folder.join(file).display()))
        };
        let read = |file| std::fs::read(folder.join(file)).map_err(|error| bad(file, &error));
        let (chain, key) = (read("tls.crt")?, Zeroizing::new(read("tls.key")?));
        let certificates = CertificateDer::pem_slice_iter(&chain).collect::<Result<Vec<_>, _>>();
        let certificates = (certificates.ok().filter(|all| !all.is_empty()))
            .ok_or_else(|| bad("tls.crt", &"it is not a certificate in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| bad("tls.key", &"it is not a private key in PEM"))?;
        let config = rustls::ServerConfig::builder_with_provider(crate::net::tls::crypto())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(certificates, key))
            .map_err(|error| bad("tls.key", &error))?;
        Ok(Self { folder, chain, acceptor: Arc::new(config).into(), complaint: String::new() })
    }

    /// A pair that is half written, or broken, leaves the last good one in use.
    pub fn current(&mut self) -> TlsAcceptor {
        if std::fs::read(self.folder.join("tls.crt")).ok().as_ref() != Some(&self.chain) {
            match Self::load(self.folder.clone()) {
                Ok(renewed) => {
                    tracing::info!("serving a new certificate");
                    *self = renewed;
                }
                Err(error) if error.message != self.complaint => {
                    tracing::warn!("keeping the old certificate: {error}");
                    self.complaint = error.message;
                }
                Err(_) => {}
            }
        }
        self.acceptor.clone()
    }
}
