//! Counts the credentials of a config that cannot be split. A policy may let it through as it is,
//! unless it has a CA's key.

use serde_json::Value;

use super::resource::{decode, is_inline};
use crate::guest::credentials::Scanner;
use crate::guest::input::GZIP;

/// Far more than a config that fits in custom data has, and few enough to parse in little memory.
const MAX_COMMAS: usize = 200_000;

pub fn search(json: &[u8], scanner: &mut Scanner) {
    scanner.text(json);
    if json.iter().filter(|&&byte| byte == b',').count() <= MAX_COMMAS {
        walk(&serde_json::from_slice(json).unwrap_or_default(), "", scanner);
    }
}

fn walk(value: &Value, path: &str, scanner: &mut Scanner) {
    match value {
        Value::String(source) if is_inline(source) => {
            let bytes = decode(source).unwrap_or_default();
            let unpacked = bytes.starts_with(GZIP).then(|| scanner.work.gunzip(&bytes).ok());
            scanner.whole_file(path, &unpacked.flatten().unwrap_or(bytes));
        }
        Value::Array(items) => items.iter().for_each(|item| walk(item, path, scanner)),
        Value::Object(fields) => {
            let own = fields.iter().find(|(name, _)| name.eq_ignore_ascii_case("path"));
            let path = own
                .and_then(|(_, path)| path.as_str())
                .filter(|it| it.len() < 4096)
                .unwrap_or(path);
            fields.values().for_each(|field| walk(field, path, scanner));
        }
        _ => {}
    }
}
