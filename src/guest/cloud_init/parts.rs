//! Walks a payload's parts in the way that cloud-init does.

use super::header::{announced, is_mime};
use super::residue::Piece;
use super::stub::BOOTHOOK;
use super::unknown::why_unknown;
use super::yaml::{self, Node, Value};
use super::{cloud_config, jinja, mime};
use crate::guest::findings::Findings;
use crate::guest::format::{Format, foreign};
use crate::guest::input::{GZIP, line_at, unbase64, utf8};
use crate::guest::problem::{Flaw, MAX_NESTING, Problem};

/// The content types that cloud-init decompresses.
const GZIP_TYPES: [&str; 8] = [
    "application/gzip",
    "application/gzip-compressed",
    "application/gzipped",
    "application/x-compress",
    "application/x-compressed",
    "application/x-gunzip",
    "application/x-gzip",
    "application/x-gzip-compressed",
];

const SAVED_SCRIPT: &str = "text/x-shellscript-per-";
/// What a part, and a line of a template, count as besides their bytes.
const PART: usize = 512;
const LINE: usize = 32;
/// The same for a line that may hold a top-level key.
const KEY: usize = 1024;
/// How many times more a byte of JSON costs, since it is held as a tree.
const JSON_COST: usize = 2;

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
    let format = match announced(data) {
        None if is_mime(data) => message(data, findings),
        format => {
            if is_mime(data)
                && let Err(problem) = mistaken_for_mime(data, findings)
            {
                findings.refuse(problem);
            }
            let format = format.unwrap_or(Format::Unknown);
            part(data, format, Place::default(), findings);
            format
        }
    };
    if let Some(problem) = findings.residue.credential(&mut findings.scanner.work) {
        findings.refuse(problem);
    }
    format
}

/// A payload that only mentions `MIME-Version:` is a message without headers, and still runs.
fn mistaken_for_mime(data: &[u8], findings: &mut Findings) -> Result<(), Problem> {
    let text = utf8(data)?;
    let is_whole = |only: &mime::Part| only.body.trim_ascii() == data.trim_ascii();
    if !matches!(&mime::split(data)?[..], [only] if is_whole(only)) {
        return Err(Flaw::FalseMime("take this line for a header").at(1));
    }
    unencoded(text, Flaw::FalseMime("garble this line's letters outside ASCII"), findings)
}

fn message(data: &[u8], findings: &mut Findings) -> Format {
    if let Err(problem) = utf8(data) {
        findings.refuse(problem);
    }
    let leaves = mime::split(data).unwrap_or_else(|flaw| {
        findings.scanner.text(data);
        findings.refuse(flaw.into());
        Vec::new()
    });
    if let [only] = &leaves[..]
        && let Some(line) = late_multipart_header(data, only)
    {
        findings.refuse(Flaw::LateMimeHeader.at(line));
    }
    for (number, leaf) in (1..).zip(leaves) {
        if leaf.filename().is_some_and(|name| name == BOOTHOOK) {
            findings.problems = vec![Flaw::Sealed.into()];
            return Format::Stub;
        }
        let place = Place::default().within(number);
        if let Err(problem) = mime_part(&leaf, place, findings) {
            findings.refuse(problem.in_part(place.part));
        }
        if findings.is_over_limit() {
            break;
        }
    }
    Format::Mime
}

/// The line of the header that would have split a message, had it not been read as its body.
fn late_multipart_header(data: &[u8], only: &mime::Part) -> Option<usize> {
    const HEADER: &[u8] = b"content-type: multipart/";
    let is_unknown = only.content_type.mimetype == "text/plain" && announced(only.body).is_none();
    if !is_unknown || !data.ends_with(only.body) {
        return None;
    }
    let offset = only.body.windows(HEADER.len()).position(|t| t.eq_ignore_ascii_case(HEADER))?;
    Some(line_at(data, data.len() - only.body.len() + offset))
}

fn mime_part(leaf: &mime::Part, place: Place, findings: &mut Findings) -> Result<(), Problem> {
    let (mut body, mut kind) = (leaf.decode()?, leaf.content_type.mimetype.as_str());
    if kind == "text/cloud-config" && leaf.has_key_as_header() {
        findings.refuse(Problem::from(Flaw::KeyAsHeader).in_part(place.part));
    }
    let mut exposed = leaf.body;
    if GZIP_TYPES.contains(&kind) {
        if !body.starts_with(GZIP) {
            return Err(Flaw::NotGzip.into());
        }
        (body, kind) = (findings.scanner.work.gunzip(&body)?, "text/plain");
        // cloud-init puts what it has decompressed in a new part, unless it expands it at once.
        if !matches!(announced(&body), Some(Format::Archive | Format::Include)) {
            exposed = &body;
        }
    }
    let outcome = utf8(exposed).and_then(|text| unencoded(text, Flaw::RawUnicode, findings));
    if let Err(problem) = outcome {
        findings.refuse(problem.in_part(place.part));
    }
    typed_part(&body, kind, place, findings);
    Ok(())
}

/// Checks the text that a part holds as it is. Python turns its Latin-1 letters into invalid
/// bytes, which lose the part, and writes all other letters as \uXXXX.
fn unencoded(text: &str, flaw: Flaw, findings: &mut Findings) -> Result<(), Problem> {
    if let Some(offset) = text.find(|c| ('\u{80}'..='\u{ff}').contains(&c)) {
        return Err(flaw.at(line_at(text.as_bytes(), offset)));
    }
    if !text.is_ascii() {
        findings.note(
            r"cloud-init reads this as MIME, and writes letters outside ASCII as \uXXXX unless a part is base64",
        );
    }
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
        "text/x-include-url" => Format::Include,
        "text/x-include-once-url" => {
            findings.keep(Piece::IncludeOnce, place.part, b"");
            Format::Include
        }
        _ if kind.starts_with(SAVED_SCRIPT) => Format::Script,
        _ => {
            findings.note("a part's type is not cloud-init's own: it needs a part handler");
            let unpacked = data.starts_with(GZIP).then(|| findings.scanner.work.gunzip(data));
            let text = match &unpacked {
                Some(Ok(plain)) => plain,
                Some(Err(Flaw::TooLarge)) => {
                    return findings.refuse(Problem::from(Flaw::TooLarge).in_part(place.part));
                }
                _ => data,
            };
            if findings.read.spend(text.len() + PART).is_ok() {
                findings.scanner.text(text);
            }
            // Its text is not kept for a search: most handlers run once, and leave nothing.
            return findings.keep(Piece::ForHandler, place.part, b"");
        }
    };
    // YAML skips a mark; a shell or a header does not.
    let marked = data.starts_with("\u{feff}".as_bytes()) || data.starts_with(br"\ufeff");
    if marked && format != Format::CloudConfig {
        findings.refuse(Flaw::ByteOrderMark.at(1).in_part(place.part));
    }
    part(data, format, place, findings);
    if kind.starts_with(SAVED_SCRIPT) {
        findings.keep(Piece::SavedScript, place.part, data);
    }
}

fn part(data: &[u8], format: Format, place: Place, findings: &mut Findings) {
    let outcome = if let Err(flaw) = findings.read.spend(data.len() + PART) {
        Err(flaw.into())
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
    if format != Format::Unknown {
        utf8(data)?;
    }
    match format {
        Format::CloudConfig => {
            let Some(root) = parse(data, findings)? else { return Ok(()) };
            findings.residue_of(place.part).cloud_config(&root);
            cloud_config::describe(&root, findings);
            cloud_config::check(&root)?;
        }
        Format::Archive => archive(data, place, findings)?,
        Format::Jinja => template(data, place, findings)?,
        Format::Boothook => findings.keep(Piece::Boothook, place.part, data),
        Format::PartHandler => findings.keep(Piece::PartHandler, place.part, data),
        Format::Script => findings.keep(Piece::Script, place.part, data),
        Format::Include => {
            findings
                .note("included URLs are read on the first boot only, and are not checked here");
            if utf8(data)?.to_ascii_lowercase().contains("#include-once") {
                findings.keep(Piece::IncludeOnce, place.part, b"");
            }
        }
        Format::JsonPatch => {
            findings.read.spend(data.len() * JSON_COST)?;
            findings.residue_of(place.part).json_patch(utf8(data)?);
        }
        Format::Mime => {}
        Format::Ignition
        | Format::Butane
        | Format::ContainerLinux
        | Format::Talos
        | Format::Stub
        | Format::Unknown => {
            return Err(format.refusal().map_or_else(|| why_unknown(data), Problem::from));
        }
    }
    Ok(())
}

fn parse(data: &[u8], findings: &mut Findings) -> Result<Option<std::rc::Rc<Node>>, Problem> {
    yaml::parse(data, &mut findings.read, &mut |scalar| findings.scanner.scalar(scalar))
}

fn archive(data: &[u8], place: Place, findings: &mut Findings) -> Result<(), Problem> {
    let root = parse(data, findings)?.ok_or(Flaw::Empty)?;
    if !matches!(root.value, Value::List(_)) {
        return Err(Flaw::Shape("an archive", "a list of parts").at(root.line));
    }
    for (number, entry) in (1..).zip(root.items()) {
        let binary = entry.get("content").and_then(|content| match &content.value {
            Value::Binary(digits) => unbase64(digits.as_bytes()),
            _ => None,
        });
        let text = entry.text().or(entry.get_text("content")).map(str::as_bytes);
        let Some(content) = text.or(binary.as_deref().map(Vec::as_slice)) else { continue };
        let place = place.within(number);
        let kind = entry.get_text("type");
        if is_skipped_in_an_archive(kind, content) {
            let shape =
                "a cloud-config, script, boothook or template, and of that type if it has one";
            findings.refuse(
                Flaw::Shape("an archive's entry", shape).at(entry.line).in_part(place.part),
            );
        }
        match kind {
            Some(kind) => typed_part(content, kind, place, findings),
            None if binary.is_some() && announced(content).is_none() => {
                typed_part(content, "application/octet-stream", place, findings)
            }
            None => {
                part(content, announced(content).unwrap_or(Format::CloudConfig), place, findings)
            }
        }
        if findings.is_over_limit() {
            return Err(Flaw::TooMuchInside.into());
        }
    }
    Ok(())
}

/// cloud-init takes an entry by its type as it stands: it expands none, and guesses at no other.
fn is_skipped_in_an_archive(kind: Option<&str>, content: &[u8]) -> bool {
    match kind {
        None => matches!(announced(content), Some(Format::Include | Format::Archive)),
        Some("text/plain" | "text/x-not-multipart") => !content.trim_ascii().is_empty(),
        Some(kind) => kind == "text/cloud-config-archive" || kind.starts_with("text/x-include"),
    }
}

fn template(data: &[u8], place: Place, findings: &mut Findings) -> Result<(), Problem> {
    let text = utf8(data)?;
    let (header, body) = text.split_once('\n').unwrap_or((text, ""));
    if !header.trim_end().to_ascii_lowercase().ends_with("jinja") {
        return Err(Flaw::Shape("the first line of a template", "`## template: jinja`").at(1));
    }
    findings.read.spend(body.matches('{').count() * LINE)?;
    let outline = jinja::outline(body).map_err(|problem| problem.lines_down(1))?;
    let rendered = outline.text.as_bytes();
    let outcome = match announced(rendered) {
        Some(
            format @ (Format::CloudConfig | Format::Script | Format::Boothook | Format::JsonPatch),
        ) => {
            if outline.has_expressions && matches!(format, Format::CloudConfig | Format::JsonPatch)
            {
                findings.note("jinja in a cloud-config is rendered on the first boot only");
            }
            check(rendered, format, place, findings)
        }
        Some(_) => Err(Flaw::Shape("a template", "a cloud-config, a script or a boothook").at(1)),
        None => Err(why_unknown(rendered)),
    };
    match outcome {
        Err(problem) if outline.certain => return Err(problem.lines_down(1)),
        Err(_) => {
            findings.note("the template's YAML cannot be checked before it is rendered");
            let cost = |line: &str| if line.starts_with(char::is_alphabetic) { KEY } else { LINE };
            findings.read.spend(outline.text.lines().map(cost).sum())?;
            findings.residue_of(place.part).template(&outline.text);
        }
        Ok(()) => {}
    }
    Ok(())
}
