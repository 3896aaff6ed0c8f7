//! Certificates and requests, built in two steps so that a vault can sign in between.

use std::error::Error;
use std::time::{Duration, SystemTime};

use p256::ecdsa::signature::KeypairRef;
use p256::ecdsa::{Signature, SigningKey, VerifyingKey};
use p256::pkcs8::EncodePrivateKey;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sha2::{Digest, Sha256};
use x509_cert::Certificate;
use x509_cert::builder::profile::BuilderProfile;
use x509_cert::builder::{Builder, CertificateBuilder};
use x509_cert::certificate::TbsCertificate;
use x509_cert::der::asn1::{BitString, Ia5String, OctetString};
use x509_cert::der::oid::db::{rfc5280, rfc5912};
use x509_cert::der::pem::{self, LineEnding};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{self, BasicConstraints, KeyUsage, KeyUsages, SubjectKeyIdentifier};
use x509_cert::name::Name;
use x509_cert::request::RequestBuilder;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{
    self, AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned as Spki, SubjectPublicKeyInfoRef,
};
use x509_cert::time::Validity;
use zeroize::Zeroizing;

use crate::controller::names::AltName;
use crate::controller::note::{Note, Reason};
use crate::envelope::random;
use crate::format::leaves::Usage;

/// For a machine whose clock is behind.
const BACKDATED: Duration = Duration::from_secs(300);
const AUTHORITY: BasicConstraints = BasicConstraints { ca: true, path_len_constraint: Some(0) };

/// Any of the libraries' errors. None of them quotes a key.
pub type Built<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub fn bad(why: impl std::fmt::Display) -> Note {
    Note::new(Reason::BadCertificate, why)
}

/// What a certificate says.
#[derive(Clone)]
pub struct Profile {
    /// In the form of RFC 4514.
    pub subject: String,
    pub names: Vec<AltName>,
    /// `None` for a CA that may sign for any use.
    pub usage: Option<Usage>,
    pub is_ca: bool,
    pub life: Duration,
}

/// The public half of a key on P-256 that signs, wherever its private half is.
#[derive(Clone)]
pub struct Public(pub VerifyingKey);

impl AsRef<VerifyingKey> for Public {
    fn as_ref(&self) -> &VerifyingKey {
        &self.0
    }
}

impl KeypairRef for Public {
    type VerifyingKey = VerifyingKey;
}

impl spki::DynSignatureAlgorithmIdentifier for Public {
    fn signature_algorithm_identifier(&self) -> spki::Result<AlgorithmIdentifierOwned> {
        Ok(AlgorithmIdentifierOwned { oid: rfc5912::ECDSA_WITH_SHA_256, parameters: None })
    }
}

impl Public {
    pub fn of(certificate: &Certificate) -> Built<Self> {
        let info = certificate.tbs_certificate().subject_public_key_info();
        Ok(Self(VerifyingKey::from_sec1_bytes(info.subject_public_key.raw_bytes())?))
    }

    pub fn info(&self) -> Built<Spki> {
        Ok(Spki::from_key(&self.0)?)
    }
}

/// A new key, and the same as PKCS#8 in PEM.
pub fn new_key() -> Built<(SigningKey, Zeroizing<String>)> {
    let key = SigningKey::from_slice(&*Zeroizing::new(random::<32>()))?;
    let text = to_pem("PRIVATE KEY", key.to_pkcs8_der()?.as_bytes())?;
    Ok((key, text.into()))
}

pub fn to_pem(label: &str, der: &[u8]) -> Built<String> {
    Ok(pem::encode_string(label, LineEnding::LF, der).map_err(|error| error.to_string())?)
}

/// The certificates in a file as people save it, each with its own bytes.
pub fn read_pem(text: &str) -> Built<Vec<(Certificate, CertificateDer<'static>)>> {
    // `cat` joins a file that lacks its last line end to the next.
    let text = text.replace("-----BEGIN", "\n-----BEGIN");
    let lines = text.lines().map(|line| line.trim_matches(['\u{feff}', ' ', '\t', '\r']));
    let text = Vec::from_iter(lines).join("\n");
    let read = |der: Result<CertificateDer<'static>, _>| {
        let parsed = der.ok().and_then(|der| Some((Certificate::from_der(&der).ok()?, der)));
        Ok(parsed.ok_or("a certificate in it is damaged or cut short")?)
    };
    CertificateDer::pem_slice_iter(text.as_bytes()).map(read).collect()
}

/// The issuer's name is copied as it is, so repeated attributes such as `DC=` stay.
pub struct Names {
    subject: Name,
    issuer: Name,
}

impl BuilderProfile for Names {
    fn get_issuer(&self, _: &Name) -> Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> Name {
        self.subject.clone()
    }

    fn build_extensions(
        &self,
        _: SubjectPublicKeyInfoRef,
        _: SubjectPublicKeyInfoRef,
        _: &TbsCertificate,
    ) -> x509_cert::builder::Result<Vec<Extension>> {
        Ok(Vec::new())
    }
}

fn ca_usage() -> KeyUsage {
    KeyUsage(KeyUsages::DigitalSignature | KeyUsages::KeyCertSign)
}

/// A certificate or a request that lacks only its signature.
pub struct Unsigned<B> {
    builder: B,
    signer: Public,
    pub digest: [u8; 32],
}

impl<B: Builder> Unsigned<B> {
    fn new(mut builder: B, signer: &Public) -> Built<Self> {
        let digest = Sha256::digest(builder.finalize(signer)?).into();
        Ok(Self { builder, signer: signer.clone(), digest })
    }

    /// Takes the two numbers side by side, as Key Vault gives them, and checks them.
    pub fn signed(self, raw: &[u8]) -> Built<Vec<u8>>
    where
        B::Output: Encode,
    {
        use p256::ecdsa::signature::hazmat::PrehashVerifier;
        let signature = Signature::from_slice(raw)?;
        let is_valid = self.signer.0.verify_prehash(&self.digest, &signature).is_ok();
        is_valid.then_some(()).ok_or("the vault's key is not the one in the CA's certificate")?;
        let bits = BitString::from_bytes(signature.to_der().as_bytes())?;
        Ok(self.builder.assemble(bits, &self.signer)?.to_der()?)
    }
}

/// Without an `issuer` it is self-signed. It ends at `latest`, if its life would not be over by then.
pub fn certificate(
    profile: &Profile,
    key: Spki,
    signer: &Public,
    issuer: Option<&Certificate>,
    latest: Option<SystemTime>,
) -> Built<Unsigned<CertificateBuilder<Names>>> {
    let (issuer, now) = (issuer.map(Certificate::tbs_certificate), SystemTime::now());
    let end = latest.into_iter().fold(now + profile.life, SystemTime::min);
    let validity = Validity::new((now - BACKDATED).try_into()?, end.try_into()?);
    let subject: Name = profile.subject.parse()?;
    let names = Names { issuer: issuer.map_or(&subject, |it| it.subject()).clone(), subject };
    let own_id = OctetString::new(&Sha256::digest(key.subject_public_key.raw_bytes())[..20])?;
    let mut builder =
        CertificateBuilder::new(names, SerialNumber::new(&random::<16>())?, validity, key)?;

    if profile.is_ca {
        builder.add_extension((true, &AUTHORITY))?;
        builder.add_extension((true, &ca_usage()))?;
        builder.add_extension((false, &SubjectKeyIdentifier(own_id)))?;
    } else {
        builder
            .add_extension((true, &BasicConstraints { ca: false, path_len_constraint: None }))?;
        builder.add_extension((true, &KeyUsage(KeyUsages::DigitalSignature.into())))?;
    }
    if let Some((_, SubjectKeyIdentifier(id))) =
        issuer.map(|it| it.get_extension()).transpose()?.flatten()
    {
        builder.add_extension((
            false,
            &pkix::AuthorityKeyIdentifier { key_identifier: Some(id), ..Default::default() },
        ))?;
    }
    if let Some(usage) = profile.usage {
        let (server, client) = (rfc5280::ID_KP_SERVER_AUTH, rfc5280::ID_KP_CLIENT_AUTH);
        let purposes = match usage {
            Usage::Server => vec![server],
            Usage::Client => vec![client],
            Usage::Both => vec![server, client],
        };
        builder.add_extension((false, &pkix::ExtendedKeyUsage(purposes)))?;
    }
    if !profile.names.is_empty() {
        let names = profile.names.iter().map(|name| match name {
            AltName::Dns(name) => Ia5String::new(name).map(GeneralName::DnsName),
            AltName::Address(address) => Ok((*address).into()),
        });
        builder.add_extension((false, &pkix::SubjectAltName(names.collect::<Result<_, _>>()?)))?;
    }
    Unsigned::new(builder, signer)
}

/// The request for an intermediate CA.
pub fn request(subject: &str, signer: &Public) -> Built<Unsigned<RequestBuilder>> {
    let mut builder = RequestBuilder::new(subject.parse()?)?;
    builder.add_extension((true, &AUTHORITY))?;
    builder.add_extension((true, &ca_usage()))?;
    Unsigned::new(builder, signer)
}

/// Puts what a user supplies in order, from the CA with `key` upwards, and leaves out the rest.
pub fn order_chain(text: &str, key: &Public) -> Built<String> {
    if text.contains("PRIVATE KEY") {
        return Err("it has a private key, which is now exposed; give certificates alone".into());
    }
    let mut rest = read_pem(text)?;
    if rest.is_empty() {
        return Err("it has no `-----BEGIN CERTIFICATE-----` block; give it as PEM in ASCII".into());
    }
    let own = rest.iter().position(|(it, _)| Public::of(it).is_ok_and(|it| it.0 == key.0));
    let mut chain = vec![rest.remove(
        own.ok_or("no certificate in it is for this CA's key; sign this CA's own request")?,
    )];

    let ca = chain[0].0.tbs_certificate();
    let is_ca = ca.get_extension::<BasicConstraints>()?.is_some_and(|(_, it)| it.ca);
    if !is_ca || ca.get_extension::<KeyUsage>()?.is_some_and(|(_, it)| !it.key_cert_sign()) {
        return Err("it is not a CA's: it needs CA:TRUE and keyCertSign".into());
    }
    loop {
        let last = chain[chain.len() - 1].0.tbs_certificate();
        let above = rest.iter().position(|(it, _)| it.tbs_certificate().subject() == last.issuer());
        match above.filter(|_| last.subject() != last.issuer()) {
            Some(index) => chain.push(rest.remove(index)),
            None => return chain.iter().map(|(_, der)| to_pem("CERTIFICATE", der)).collect(),
        }
    }
}
