//! Splits a MIME message as Python's `email` package does for cloud-init.
//!
//! mailparse reads header values and transfer encodings. It cannot do the splitting: it ends the
//! headers only at a blank line, and takes any line that starts with a boundary for that boundary.

use mailparse::body::Body;
use mailparse::{ParsedContentType, parse_content_disposition, parse_content_type, parse_header};
use zeroize::Zeroizing;

use crate::guest::input::unbase64;
use crate::guest::problem::{Flaw, MAX_NESTING};

/// Counted before splitting, since each part costs far more memory than its few bytes.
const MAX_PARTS: usize = 100_000;

/// A message, or a part of one.
pub struct Part<'a> {
    headers: &'a [u8],
    pub content_type: ParsedContentType,
    /// Still in its transfer encoding.
    pub body: &'a [u8],
}

/// The parts that hold no others, in order. Each byte is read once for each level of nesting.
pub fn split(message: &[u8]) -> Result<Vec<Part<'_>>, Flaw> {
    if lines(message).filter(|(_, line)| line.starts_with(b"--")).count() > MAX_PARTS {
        return Err(Flaw::TooManyParts);
    }
    let mut leaves = Vec::new();
    descend(Part::new(message, "text/plain"), 0, &mut leaves)?;
    if leaves.is_empty() { Err(Flaw::NoBoundary) } else { Ok(leaves) }
}

fn descend<'a>(part: Part<'a>, nesting: usize, leaves: &mut Vec<Part<'a>>) -> Result<(), Flaw> {
    if nesting > MAX_NESTING {
        return Err(Flaw::TooNested);
    }
    let kind = part.content_type.mimetype.as_str();
    if kind.starts_with("multipart/") {
        let boundary = part.content_type.params.get("boundary").ok_or(Flaw::NoBoundary)?;
        let default = if kind == "multipart/digest" { "message/rfc822" } else { "text/plain" };
        for section in sections(part.body, boundary.trim_end())? {
            descend(Part::new(section, default), nesting + 1, leaves)?;
        }
    } else if kind.starts_with("message/") && kind != "message/delivery-status" {
        descend(Part::new(part.body, "text/plain"), nesting + 1, leaves)?;
    } else {
        leaves.push(part);
    }
    Ok(())
}

/// The text after each opening boundary. The closing one may be missing.
fn sections<'a>(body: &'a [u8], boundary: &str) -> Result<Vec<&'a [u8]>, Flaw> {
    let (mut sections, mut start, mut end) = (Vec::new(), None, body.len());
    for (at, line) in lines(body) {
        let rest = line.strip_prefix(b"--").and_then(|l| l.strip_prefix(boundary.as_bytes()));
        let closes = match rest.map(<[u8]>::trim_ascii_end) {
            Some(b"") => false,
            Some(b"--") => true,
            _ => continue,
        };
        // Python skips a boundary that directly follows an opening one, even if it closes.
        if start != Some(at) {
            if closes {
                end = at;
                break;
            }
            sections.extend(start.map(|start| without_line_end(&body[start..at])));
        }
        start = Some(at + line.len());
    }
    match start {
        Some(start) => sections.push(without_line_end(&body[start..end])),
        None if body[..end].trim_ascii().is_empty() => {}
        None => return Err(Flaw::NoBoundary),
    }
    Ok(sections)
}

impl<'a> Part<'a> {
    /// The headers end at the first line that is not one, which is dropped only if it is blank.
    fn new(text: &'a [u8], default_type: &str) -> Self {
        let (headers, body) = match lines(text).find(|(_, line)| !is_header(line)) {
            Some((at, blank @ [b'\r' | b'\n', ..])) => (&text[..at], &text[at + blank.len()..]),
            Some((at, _)) => text.split_at(at),
            None => text.split_at(text.len()),
        };
        // Python gives a last line that starts as a mailbox entry does back to the body.
        let (headers, body) = match lines(headers).last() {
            Some((at @ 1.., line)) if line.starts_with(b"From ") => text.split_at(at),
            _ => (headers, body),
        };
        let declared = header(headers, "Content-Type");
        let mut content_type = parse_content_type(declared.as_deref().unwrap_or(default_type));
        if content_type.mimetype.matches('/').count() != 1 {
            content_type.mimetype = "text/plain".into();
        }
        Self { headers, content_type, body }
    }

    pub fn filename(&self) -> Option<String> {
        let disposition = header(self.headers, "Content-Disposition")?;
        parse_content_disposition(&disposition).params.remove("filename")
    }

    /// Whether a header is named as cloud-config keys are, and as no mail header is.
    pub fn has_key_as_header(&self) -> bool {
        let is_key = |name: &[u8]| name.iter().all(|&b| b.is_ascii_lowercase() || b == b'_');
        lines(self.headers).filter_map(|(_, line)| name_of(line)).any(is_key)
    }

    /// The body without its transfer encoding.
    pub fn decode(&self) -> Result<Zeroizing<Vec<u8>>, Flaw> {
        let encoding = header(self.headers, "Content-Transfer-Encoding").map(|e| e.to_lowercase());
        match Body::new(self.body, &self.content_type, &encoding) {
            Body::Base64(body) | Body::QuotedPrintable(body) => {
                // Python does not need base64's padding.
                let decoded = body.get_decoded().ok().map(Zeroizing::new);
                decoded.or_else(|| unbase64(self.body)).ok_or(Flaw::BadBase64)
            }
            // Only recent versions of Python trim the value; the others leave the part encoded.
            _ if encoding.is_some_and(|e| matches!(e.trim(), "base64" | "quoted-printable")) => {
                Err(Flaw::Shape("`Content-Transfer-Encoding`", "free of trailing spaces"))
            }
            _ => Ok(self.body.to_vec().into()),
        }
    }
}

/// The value of the first header of that name.
fn header(headers: &[u8], name: &str) -> Option<String> {
    let is_named = |line| name_of(line).is_some_and(|n| n.eq_ignore_ascii_case(name.as_bytes()));
    let mut rest = lines(headers).map(|(_, line)| line).skip_while(|line| !is_named(line));
    let mut unfolded = without_line_end(rest.next()?).to_vec();
    unfolded.extend(rest.take_while(|line| is_continuation(line)).flat_map(without_line_end));
    let (header, _) = parse_header(&unfolded).ok()?;
    Some(String::from_utf8_lossy(header.get_value_raw().trim_ascii_start()).into())
}

fn is_header(line: &[u8]) -> bool {
    name_of(line).is_some() || is_continuation(line) || line.starts_with(b"From ")
}

fn is_continuation(line: &[u8]) -> bool {
    matches!(line, [b' ' | b'\t', ..])
}

fn name_of(line: &[u8]) -> Option<&[u8]> {
    let end = line.iter().position(|&b| b == b':' || !b.is_ascii_graphic())?;
    (line[end] == b':').then(|| &line[..end])
}

/// Each line's offset, and the line with its end: LF, CRLF or a lone CR.
fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (at, rest) = (next, &text[next..]);
        next += match rest.iter().position(|b| matches!(b, b'\r' | b'\n')) {
            Some(end) if rest[end..].starts_with(b"\r\n") => end + 2,
            Some(end) => end + 1,
            None => rest.len(),
        };
        (next > at).then(|| (at, &text[at..next]))
    })
}

fn without_line_end(text: &[u8]) -> &[u8] {
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    text.strip_suffix(b"\r").unwrap_or(text)
}
