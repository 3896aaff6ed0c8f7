//! Says what data is that has no header of cloud-init's.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::header::{announced, is_mime};
use crate::guest::credentials::pattern;
use crate::guest::format::{Format, foreign};
use crate::guest::input::{GZIP, unbase64, utf8};
use crate::guest::problem::{Flaw, Problem};

/// The headers of cloudbase-init, and how batch and PowerShell files start.
static WINDOWS: LazyLock<Regex> = LazyLock::new(|| {
    let starts = [
        r"#ps1|rem\s|<powershell>|<script>|@echo\s",
        r"<#|#requires\s+-|param\s*\(|\[cmdletbinding|\$(?:erroraction|progress)preference",
        r"(?:set|get|new|install|invoke|write|start|enable|import|add)-[a-z]+(?:[ \t]+[^\s:]|\s*$)",
    ];
    pattern(&format!(r"(?i)^\s*(?:#[ \t][^\n]*\n\s*)*(?:{})", starts.join("|")))
});

pub fn why_unknown(data: &[u8]) -> Problem {
    let is_payload = |inner: &[u8]| {
        let text = crate::text::decode(inner);
        let is_cloud_inits = announced(text.as_bytes()).is_some() || is_mime(text.as_bytes());
        inner.starts_with(GZIP) || is_cloud_inits || foreign(text.as_bytes()) == Format::Ignition
    };
    let is_header = |line: &[u8]| line.starts_with(b"#") && announced(line).is_some();
    let decoded = unbase64(data);
    if data.trim_ascii().is_empty() {
        Flaw::Empty.into()
    } else if matches!(data, [b'#', 0, ..] | [0, b'#', ..]) {
        Flaw::UnmarkedUtf16.into()
    } else if encoding_rs::Encoding::for_bom(data).is_some() {
        utf8(data).err().unwrap_or(Flaw::ByteOrderMark.at(1))
    } else if WINDOWS.is_match(data) {
        Flaw::Windows.at(1)
    } else if decoded.as_ref().is_some_and(|inner| is_payload(inner)) {
        Flaw::Base64.into()
    } else if decoded.and_then(|inner| unbase64(&inner)).is_some_and(|inner| is_payload(&inner)) {
        Flaw::DoubleBase64.into()
    } else if let Some(index) =
        data.split(|&b| b == b'\n').position(is_header).filter(|_| str::from_utf8(data).is_ok())
    {
        Flaw::LateHeader.at(index + 1)
    } else {
        Flaw::NoHeader.at(1)
    }
}
