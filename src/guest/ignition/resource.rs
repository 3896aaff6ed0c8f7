//! A config's *resources*: contents that are inline, in a `data:` URL, or that Ignition downloads.

use base64::prelude::*;
use regex::bytes::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};
use std::sync::LazyLock;
use url::Url;
use zeroize::Zeroizing;

use super::refusal::Refusal;
use crate::guest::credentials::pattern;
use crate::guest::problem::Problem;
use crate::guest::work::Work;

pub type Bytes = Zeroizing<Vec<u8>>;

/// What a download's query may have. Any other parameter may be a signature.
const HARMLESS: [&str; 9] =
    ["api-version", "arch", "dl", "download", "format", "raw", "ref", "version", "versionId"];

pub enum Resource {
    Inline(Bytes),
    Download,
}

impl Resource {
    /// The one at `pointer`, unless it has no source.
    pub fn read(config: &Value, pointer: &str, work: &mut Work) -> Result<Option<Self>, Problem> {
        let resource = config.pointer(pointer).unwrap_or_default();
        let refuse = |refusal: Refusal| refusal.at(pointer);
        if resource["httpHeaders"].as_array().is_some_and(|headers| !headers.is_empty()) {
            return Err(refuse(Refusal::Headers));
        }
        let Some(source) = resource["source"].as_str() else { return Ok(None) };
        if !source.is_empty() && !is_inline(source) {
            return check_url(source).map(|()| Some(Self::Download)).map_err(refuse);
        }
        let bytes = decode(source).ok_or(refuse(Refusal::Shape("a valid data: URL")))?;
        let bytes = match resource["compression"].as_str().unwrap_or_default() {
            "" => bytes,
            "gzip" => work.gunzip(&bytes).map_err(|flaw| match work.is_over() {
                true => flaw.into(),
                false => refuse(Refusal::Shape("gzip of at most 16 MiB")),
            })?,
            _ => return Err(refuse(Refusal::Shape("compressed with gzip, or not at all"))),
        };
        // The stub must drop the hash, so Ignition will not check it.
        if resource["verification"]["hash"].as_str().is_some_and(|hash| !has_hash(&bytes, hash)) {
            return Err(refuse(Refusal::Hash));
        }
        Ok(Some(Self::Inline(bytes)))
    }
}

pub fn is_inline(source: &str) -> bool {
    source.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
}

fn check_url(source: &str) -> Result<(), Refusal> {
    let url = Url::parse(source).map_err(|_| Refusal::Shape("a URL"))?;
    if !["http", "https", "tftp", "s3", "arn", "gs"].contains(&url.scheme()) {
        return Err(Refusal::Shape("a URL of a scheme that Ignition knows"));
    }
    let has_login = !url.username().is_empty() || url.password().is_some();
    let is_harmless = url.query_pairs().all(|(name, _)| HARMLESS.contains(&&*name));
    if has_login || !is_harmless { Err(Refusal::Url) } else { Ok(()) }
}

/// As strictly as Ignition does. Browsers would drop what follows a `#`, and keep a stray `%`.
pub fn decode(source: &str) -> Option<Bytes> {
    static INVALID: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r##"[^!-~]|[<>#"{}|\\^\[\]`]|%[[:xdigit:]]?(?:[^[:xdigit:]]|$)"##)
    });
    if source.is_empty() {
        return Some(Bytes::default());
    }
    let (kind, data) = source.split_once(',')?;
    if kind.ends_with(";base64") {
        return BASE64_STANDARD
            .decode(&*Zeroizing::new(data.replace('\n', "")))
            .ok()
            .map(Into::into);
    }
    let is_valid = !INVALID.is_match(data.as_bytes());
    is_valid.then(|| Zeroizing::new(percent_encoding::percent_decode_str(data).collect()))
}

fn has_hash(bytes: &[u8], hash: &str) -> bool {
    match hash.split_once('-') {
        Some(("sha512", sum)) => hex::encode(Sha512::digest(bytes)).eq_ignore_ascii_case(sum),
        Some(("sha256", sum)) => hex::encode(Sha256::digest(bytes)).eq_ignore_ascii_case(sum),
        _ => false,
    }
}
