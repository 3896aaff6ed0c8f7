//! How cloud-init tells what its user data is.

use crate::guest::Format;

/// The format that a part's first line announces. As in cloud-init, the longest header wins,
/// and case and leading white space do not matter.
pub fn announced(data: &[u8]) -> Option<Format> {
    let start = data.trim_ascii_start();
    [
        ("#cloud-config-archive", Format::Archive),
        ("#cloud-config-jsonp", Format::JsonPatch),
        ("## template: jinja", Format::Jinja),
        ("#cloud-boothook", Format::Boothook),
        ("#cloud-config", Format::CloudConfig),
        ("#part-handler", Format::PartHandler),
        ("#include", Format::Include),
        ("#!", Format::Script),
    ]
    .into_iter()
    .find(|(header, _)| {
        start.get(..header.len()).is_some_and(|s| s.eq_ignore_ascii_case(header.as_bytes()))
    })
    .map(|(_, format)| format)
}

/// Whether cloud-init hands the data to its MIME parser, whatever the first line announces.
pub fn is_mime(data: &[u8]) -> bool {
    const MARK: &[u8] = b"mime-version:";
    data[..data.len().min(4096)].windows(MARK.len()).any(|text| text.eq_ignore_ascii_case(MARK))
}
