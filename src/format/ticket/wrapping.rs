//! What pipelines put round a stub.

use base64::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;
use zeroize::Zeroizing;

use super::Error;
use crate::format::fill::TICKET;
use crate::text;

#[derive(Deserialize)]
struct Report {
    stub: Option<Zeroizing<String>>,
    vault: Option<IgnoredAny>,
}

/// Takes off JSON, base64 and an Ignition config, in that order, where `text` has them.
pub fn unwrap(text: &str) -> Result<Zeroizing<String>, Error> {
    let inner = match serde_json::from_str(text) {
        Ok(Report { stub: Some(stub), .. }) => stub,
        Ok(Report { vault: Some(_), .. }) => return Err(Error::ReportOnly),
        _ => Zeroizing::new(text.to_owned()),
    };
    let digits = inner.bytes().filter(|byte| !byte.is_ascii_whitespace());
    let decoded = BASE64_STANDARD.decode(&*Zeroizing::new(digits.collect::<Vec<_>>()));
    let stub = decoded
        .map(Zeroizing::new)
        .map_or(inner, |bytes| Zeroizing::new(text::decode(&bytes).into()));
    Ok(in_ignition_config(&stub).unwrap_or(stub))
}

fn in_ignition_config(text: &str) -> Option<Zeroizing<String>> {
    // A stub's other fields, and any other JSON, are passed over.
    #[derive(Deserialize)]
    struct Config {
        storage: Storage,
    }
    #[derive(Deserialize)]
    struct Storage {
        files: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        path: String,
        contents: Option<Contents>,
    }
    #[derive(Deserialize)]
    struct Contents {
        source: Option<Zeroizing<String>>,
    }
    let files = serde_json::from_str::<Config>(text).ok()?.storage.files;
    let source = files.into_iter().find(|file| file.path == TICKET)?.contents?.source?;
    Some(Zeroizing::new(source.strip_prefix("data:,")?.into()))
}
