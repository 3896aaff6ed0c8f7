//! What pipelines put round a stub.

use base64::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;
use zeroize::Zeroizing;

use super::Error;
use crate::text;

#[derive(Deserialize)]
struct Report {
    stub: Option<Zeroizing<String>>,
    vault: Option<IgnoredAny>,
}

/// Takes off JSON and then base64, where `text` has them.
pub fn unwrap(text: &str) -> Result<Zeroizing<String>, Error> {
    let inner = match serde_json::from_str(text) {
        Ok(Report { stub: Some(stub), .. }) => stub,
        Ok(Report { vault: Some(_), .. }) => return Err(Error::ReportOnly),
        _ => Zeroizing::new(text.to_owned()),
    };
    let digits = inner.bytes().filter(|byte| !byte.is_ascii_whitespace());
    let decoded = BASE64_STANDARD.decode(&*Zeroizing::new(digits.collect::<Vec<_>>()));
    Ok(decoded
        .map(Zeroizing::new)
        .map_or(inner, |bytes| Zeroizing::new(text::decode(&bytes).into())))
}
