//! One form for payloads that differ only in gzip, and in line ends that cloud-init undoes.
//!
//! A template that was checked out with CRLF gives mixed line ends once a value is put in, or
//! once it is a MIME part. Terraform's state has digests of this form, so it must never change.

use regex::bytes::Regex;
use zeroize::Zeroizing;

use super::Format;
use super::cloud_init::header::announced;
use super::credentials::pattern;
use super::input::GZIP;
use super::work::Work;
use crate::format::fill::Fill;
use crate::format::payload::Payload;

pub fn canonical(payload: &Payload) -> Zeroizing<Vec<u8>> {
    let bytes = payload.expose();
    if Fill::read(bytes).is_some() {
        return bytes.to_vec().into();
    }
    let unpacked = bytes.starts_with(GZIP).then(|| Work::default().gunzip(bytes).ok()).flatten();
    let text = unpacked.as_ref().map_or(bytes, |inner| inner);
    let mut form = Zeroizing::new(Vec::with_capacity(text.len() + 1024));
    let Some(separator) = separator(text) else {
        add_body(text, false, &mut form);
        return form;
    };
    let [blank_line, yaml] =
        [r"\r?\n\r?\n", r"(?im)^content-type: *text/cloud-config"].map(pattern);
    for part in separator.split(text) {
        let mut halves = blank_line.splitn(part, 2);
        let headers = halves.next().unwrap_or_default();
        add_without_crlf(headers, &mut form);
        form.extend(b"\n\n");
        add_body(halves.next().unwrap_or_default(), yaml.is_match(headers), &mut form);
        form.extend(b"\n--\0");
    }
    form
}

/// What lies between the parts, if it is MIME.
fn separator(text: &[u8]) -> Option<Regex> {
    let start = Some(&text[..text.len().min(4096)]).filter(|start| announced(start).is_none())?;
    let boundary = pattern(r#"(?i)boundary="?([\w'()+,./:=?-]{1,70})"#).captures(start)?;
    Some(pattern(&format!(r"\r?\n--{}", regex::escape(str::from_utf8(&boundary[1]).ok()?))))
}

/// YAML reads both line ends alike. In a script, cloud-init lets the first line's decide for all.
fn add_body(body: &[u8], is_marked_as_yaml: bool, to: &mut Vec<u8>) {
    let first = body.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_undone = match announced(body) {
        None => is_marked_as_yaml,
        Some(format) => format == Format::CloudConfig || first.ends_with(b"\r\n"),
    };
    if is_undone { add_without_crlf(body, to) } else { to.extend(body) }
}

fn add_without_crlf(text: &[u8], to: &mut Vec<u8>) {
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(bare) => to.extend(bare.iter().chain(b"\n")),
            None => to.extend(line),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> String {
        String::from_utf8(canonical(&Payload::raw(text).unwrap()).to_vec()).unwrap()
    }

    #[test]
    fn only_a_line_end_that_reaches_the_machine_makes_a_difference() {
        let mime = |body| {
            format!(
                "Content-Type: multipart/mixed; boundary=\"B\"\nMIME-Version: 1.0\r\n\r\n--B\r\nX: y\r\n\r\n{body}\r\n--B--\r\n"
            )
        };
        let [unix, windows, data] =
            ["#!/bin/sh\na\nb\n", "#!/bin/sh\r\na\nb\r\n", "#!/bin/sh\na\r\nb\n"];
        assert_eq!([of(unix), of(windows), of(data)], [unix, unix, data]);
        assert_eq!(of(&mime(unix)), of(&mime(windows)));
        assert_ne!(of(&mime(unix)), of(&mime(data)));
        let frozen = "MIME-Version: 1.0\n\n\n\n--\0\nX: y\n\n#!/bin/sh\na\nb\n\n--\0--\n\n\n\n--\0";
        assert_eq!(of(&mime(unix)).split_once('\n').unwrap().1, frozen);
    }
}
