//! Walks a payload's parts in the way that cloud-init does.

use mailparse::{MailHeaderMap, ParsedMail};

use super::header::{announced, is_mime};
use super::stub::BOOTHOOK;
use super::yaml::{self, Node, Value};
use super::{cloud_config, jinja};
use crate::guest::credentials::MAX_UNPACKED;
use crate::guest::findings::Findings;
use crate::guest::format::{Format, foreign};
use crate::guest::input::{GZIP, gunzip, line_at, unbase64};
use crate::guest::problem::{Flaw, Problem};

const MAX_NESTING: usize = 8;
/// Counted before parsing, since each part costs far more memory than its few bytes.
const MAX_PARTS: usize = 100_000;

/// Which part is being read.
#[derive(Clone, Copy, Default)]
struct Place {
    part: Option<usize>,
    nesting: usize,
}

impl Place {
    fn within(self, number: usize) -> Self {
        Self { part: self.part.or(Some(number)), nesting: self.nesting + 1 }
    }
}

pub fn read(data: &[u8], findings: &mut Findings) -> Format {
    let format = announced(data);
    if is_mime(data) {
        if format.is_some() {
            findings.refuse(Flaw::FalseMime.into());
        } else {
            return mime(data, findings);
        }
    }
    let format = format.unwrap_or(Format::Unknown);
    part(data, format, Place::default(), findings);
    format
}

fn mime(data: &[u8], findings: &mut Findings) -> Format {
    if data.windows(3).filter(|start| start == b"\n--").count() > MAX_PARTS {
        findings.refuse(Flaw::TooManyParts.into());
        return Format::Mime;
    }
    let message = mailparse::parse_mail(data).ok();
    let leaves = message.iter().flat_map(ParsedMail::parts);
    let leaves: Vec<_> = leaves.filter(|p| !p.ctype.mimetype.starts_with("multipart/")).collect();
    if leaves.is_empty() {
        findings.scanner.text(data);
        findings.refuse(Flaw::Mime.into());
    }
    for (number, leaf) in (1..).zip(leaves) {
        if leaf.get_content_disposition().params.get("filename").is_some_and(|f| f == BOOTHOOK) {
            findings.problem = Some(Flaw::Sealed.into());
            return Format::Stub;
        }
        let place = Place::default().within(number);
        if let Err(problem) = mime_part(leaf, place, findings) {
            findings.refuse(problem.in_part(place.part));
        }
    }
    Format::Mime
}

fn mime_part(leaf: &ParsedMail, place: Place, findings: &mut Findings) -> Result<(), Problem> {
    let body = zeroize::Zeroizing::new(leaf.get_body_raw().map_err(|_| Flaw::Mime)?);
    let is_gzip = leaf.ctype.mimetype.starts_with("application/") && body.starts_with(GZIP);
    let (body, kind) =
        if is_gzip { (gunzip(&body)?, "text/plain") } else { (body, &*leaf.ctype.mimetype) };
    let encoding = leaf.headers.get_first_value("Content-Transfer-Encoding").unwrap_or_default();
    // cloud-init treats what it has decompressed as a part without any encoding.
    if is_gzip
        || !["base64", "quoted-printable"].contains(&encoding.trim().to_ascii_lowercase().as_str())
    {
        let text = str::from_utf8(&body)
            .map_err(|error| Flaw::NotUtf8.at(line_at(&body, error.valid_up_to())))?;
        // Python turns Latin-1 letters into invalid bytes, which lose the part, and writes all
        // other letters as \uXXXX.
        if let Some(offset) = text.find(|c| ('\u{80}'..='\u{ff}').contains(&c)) {
            findings.refuse(Flaw::RawUnicode.at(line_at(&body, offset)).in_part(place.part));
        } else if !text.is_ascii() {
            findings
                .note(r"cloud-init writes letters outside ASCII as \uXXXX unless a part is base64");
        }
    }
    typed_part(&body, kind, place, findings);
    Ok(())
}

/// Reads a part that has a content type, from MIME or from an archive.
fn typed_part(data: &[u8], kind: &str, place: Place, findings: &mut Findings) {
    let format = match kind {
        "text/plain" | "text/x-not-multipart" if data.trim_ascii().is_empty() => return,
        "text/plain" | "text/x-not-multipart" => announced(data).unwrap_or_else(|| foreign(data)),
        "text/x-shellscript" => announced(data).unwrap_or(Format::Script),
        "text/cloud-config" => Format::CloudConfig,
        "text/cloud-config-archive" => Format::Archive,
        "text/cloud-config-jsonp" => Format::JsonPatch,
        "text/cloud-boothook" => Format::Boothook,
        "text/part-handler" => Format::PartHandler,
        "text/jinja2" => Format::Jinja,
        "text/x-include-url" | "text/x-include-once-url" => Format::Include,
        _ if kind.starts_with("text/x-shellscript-per-") => {
            findings.note("per-boot, per-instance and per-once scripts stay on the machine's disk");
            Format::Script
        }
        _ => {
            findings.note("a part's type is not cloud-init's own: it needs a part handler");
            return findings.scanner.text(data);
        }
    };
    // YAML skips a mark; a shell or a header does not.
    let marked = data.starts_with("\u{feff}".as_bytes()) || data.starts_with(br"\ufeff");
    if marked && format != Format::CloudConfig {
        findings.refuse(Flaw::ByteOrderMark.at(1).in_part(place.part));
    }
    part(data, format, place, findings);
}

fn part(data: &[u8], format: Format, place: Place, findings: &mut Findings) {
    findings.visited += data.len();
    let outcome = if findings.visited > MAX_UNPACKED {
        Err(Flaw::TooMuchInside.into())
    } else if place.nesting > MAX_NESTING {
        Err(Flaw::TooNested.into())
    } else {
        findings.scanner.text(data);
        check(data, format, place, findings)
    };
    if let Err(problem) = outcome {
        findings.refuse(problem.in_part(place.part));
    }
}

fn check(
    data: &[u8],
    format: Format,
    place: Place,
    findings: &mut Findings,
) -> Result<(), Problem> {
    match format {
        Format::CloudConfig => {
            let Some(root) = parse(data, findings)? else { return Ok(()) };
            cloud_config::describe(&root, findings);
            cloud_config::check(&root)?;
        }
        Format::Archive => archive(data, place, findings)?,
        Format::Jinja => template(data, place, findings)?,
        Format::Boothook => {
            findings.note("boothooks run on every boot, so they stay on the machine's disk");
        }
        Format::PartHandler => findings.note(
            "part handlers stay on the machine's disk, and so do the parts of those that always run",
        ),
        Format::Include => {
            findings.note("included URLs are read on the first boot only, and are not checked here");
        }
        Format::Script | Format::JsonPatch | Format::Mime => {}
        Format::Ignition | Format::Talos | Format::Stub | Format::Unknown => {
            return Err(format.refusal().map_or_else(|| why_unknown(data), Problem::from));
        }
    }
    Ok(())
}

fn parse(data: &[u8], findings: &mut Findings) -> Result<Option<std::rc::Rc<Node>>, Problem> {
    yaml::parse(data, &mut |scalar| findings.scanner.scalar(scalar))
}

fn archive(data: &[u8], place: Place, findings: &mut Findings) -> Result<(), Problem> {
    let root = parse(data, findings)?.ok_or(Flaw::Empty)?;
    if !matches!(root.value, Value::List(_)) {
        return Err(Flaw::Shape("an archive", "a list of parts").at(root.line));
    }
    for (number, entry) in (1..).zip(root.items()) {
        let Some(content) = entry.text().or(entry.get_text("content")) else { continue };
        let (content, place) = (content.as_bytes(), place.within(number));
        match entry.get_text("type") {
            Some(kind) => typed_part(content, kind, place, findings),
            None => {
                part(content, announced(content).unwrap_or(Format::CloudConfig), place, findings)
            }
        }
    }
    Ok(())
}

fn template(data: &[u8], place: Place, findings: &mut Findings) -> Result<(), Problem> {
    let text =
        str::from_utf8(data).map_err(|e| Flaw::NotUtf8.at(line_at(data, e.valid_up_to())))?;
    let (header, body) = text.split_once('\n').unwrap_or((text, ""));
    if !header.trim_end().to_ascii_lowercase().ends_with("jinja") {
        return Err(Flaw::Shape("the first line of a template", "`## template: jinja`").at(1));
    }
    let outline = jinja::outline(body).map_err(|problem| problem.lines_down(1))?;
    let rendered = outline.text.as_bytes();
    let outcome = match announced(rendered) {
        Some(
            format @ (Format::CloudConfig | Format::Script | Format::Boothook | Format::JsonPatch),
        ) => {
            if outline.has_expressions && format != Format::Script {
                findings.note("jinja in a cloud-config is rendered on the first boot only");
            }
            check(rendered, format, place, findings)
        }
        Some(_) => Err(Flaw::Shape("a template", "a cloud-config, a script or a boothook").at(1)),
        None => Err(why_unknown(rendered)),
    };
    match outcome {
        Err(problem) if outline.certain => return Err(problem.lines_down(1)),
        Err(_) => findings.note("the template's YAML cannot be checked before it is rendered"),
        Ok(()) => {}
    }
    Ok(())
}

fn why_unknown(data: &[u8]) -> Problem {
    let is_payload = |inner: &[u8]| {
        let text = crate::text::decode(inner);
        inner.starts_with(GZIP) || announced(text.as_bytes()).is_some() || is_mime(inner)
    };
    let is_header = |line: &[u8]| line.starts_with(b"#") && announced(line).is_some();
    if data.trim_ascii().is_empty() {
        Flaw::Empty.into()
    } else if matches!(data, [b'#', 0, ..] | [0, b'#', ..]) {
        Flaw::UnmarkedUtf16.into()
    } else if encoding_rs::Encoding::for_bom(data).is_some() {
        Flaw::NotUtf8.into()
    } else if unbase64(data).is_some_and(|inner| is_payload(&inner)) {
        Flaw::Base64.into()
    } else if let Some(index) =
        data.split(|&b| b == b'\n').position(is_header).filter(|_| str::from_utf8(data).is_ok())
    {
        Flaw::LateHeader.at(index + 1)
    } else {
        Flaw::NoHeader.at(1)
    }
}
