//! Mutual TLS, in which each side knows the other's one certificate.

use std::error::Error;
use std::sync::Arc;

use base64::prelude::*;
use p521::ecdsa::signature::Verifier;
use p521::pkcs8::DecodePublicKey;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};
use tokio_rustls::TlsAcceptor;

use crate::net::tls::crypto;

/// Takes Terraform's certificate in PEM. Also gives ours, as the handshake line has it.
pub fn acceptor(client: &str) -> Result<(TlsAcceptor, String), Box<dyn Error>> {
    let client = Pinned(CertificateDer::from_pem_slice(client.as_bytes())?);
    let own = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let mut config = rustls::ServerConfig::builder_with_provider(crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(client))
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into())?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok((Arc::new(config).into(), BASE64_STANDARD_NO_PAD.encode(own.cert.der())))
}

/// Terraform's key is on the curve P-521, which ring lacks.
#[derive(Debug)]
struct Pinned(CertificateDer<'static>);

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        (*shown == self.0)
            .then(ClientCertVerified::assertion)
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if signed.scheme != SignatureScheme::ECDSA_NISTP521_SHA512 {
            let others = crypto().signature_verification_algorithms;
            return rustls::crypto::verify_tls13_signature(message, shown, signed, &others);
        }
        let key = ParsedCertificate::try_from(shown)?.subject_public_key_info();
        let key = p521::ecdsa::VerifyingKey::from_public_key_der(&key).ok();
        let signature = p521::ecdsa::Signature::from_der(signed.signature()).ok();
        let is_valid = key
            .zip(signature)
            .is_some_and(|(key, signature)| key.verify(message, &signature).is_ok());
        is_valid
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let others = crypto().signature_verification_algorithms.supported_schemes();
        [vec![SignatureScheme::ECDSA_NISTP521_SHA512], others].concat()
    }
}
