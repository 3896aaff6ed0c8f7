//! A login by a client certificate in PKCS#12, as azurerm takes it. The SDK's own needs OpenSSL.

use std::time::{SystemTime, UNIX_EPOCH};

use azure_core::http::ClientMethodOptions;
use base64::prelude::*;
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::json;
use zeroize::Zeroizing;

use super::variables::Variables;
use crate::net::fault::{Fault, Kind};

const LIFE_SECONDS: u64 = 600;

#[derive(Debug)]
pub struct Assertion {
    key: RsaKeyPair,
    certificate: Vec<u8>,
    client: String,
    audience: String,
}

impl Assertion {
    pub fn read(set: &Variables, client: String, audience: String) -> Result<Self, String> {
        let bundle = match set.get("ARM_CLIENT_CERTIFICATE") {
            Some(text) => BASE64_STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .map_err(|_| "ARM_CLIENT_CERTIFICATE is not base64")?,
            None => std::fs::read(set.get("ARM_CLIENT_CERTIFICATE_PATH").unwrap_or_default())
                .map_err(|error| format!("ARM_CLIENT_CERTIFICATE_PATH: {error}"))?,
        };
        let password = set.get("ARM_CLIENT_CERTIFICATE_PASSWORD").unwrap_or_default();
        let store =
            KeyStore::from_pkcs12(&Zeroizing::new(bundle), &password, Pkcs12ImportPolicy::Strict)
                .map_err(|_| "the client certificate is not PKCS#12, or its password is wrong")?;
        let chain = store
            .private_key_chain()
            .and_then(|(_, chain)| Some((chain.key(), chain.certs().first()?)));
        let (key, certificate) = chain.ok_or("the client certificate comes without its key")?;
        let key = RsaKeyPair::from_pkcs8(key.as_der())
            .map_err(|_| "the client certificate's key is not RSA of 2048 to 4096 bits")?;
        Ok(Self { key, certificate: certificate.as_der().into(), client, audience })
    }
}

#[async_trait::async_trait]
impl azure_identity::ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let thumbprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, &self.certificate);
        let header = json!({
            "alg": "RS256", "typ": "JWT", "x5t": BASE64_URL_SAFE_NO_PAD.encode(thumbprint),
            "x5c": [BASE64_STANDARD.encode(&self.certificate)],
        });
        let claims = json!({
            "aud": self.audience, "iss": self.client, "sub": self.client,
            "jti": uuid::Builder::from_random_bytes(crate::envelope::random()).into_uuid(),
            "nbf": now, "exp": now + LIFE_SECONDS,
        });
        let signed =
            [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(
                &RSA_PKCS1_SHA256,
                &ring::rand::SystemRandom::new(),
                signed.as_bytes(),
                &mut signature,
            )
            .map_err(|_| Fault::new(Kind::Login, "the client certificate's key cannot sign"))?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
