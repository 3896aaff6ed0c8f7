//! MIME, as cloud-init's parser reads it.

use super::*;

#[test]
fn a_payload_that_mentions_mime_is_still_what_its_header_says() {
    for (payload, format) in [
        ("#!/bin/sh\nsendmail root <<E\nMIME-Version: 1.0\n\nup\nE\n", Format::Script),
        ("\n#!/bin/sh\ncurl -H 'mime-version: 1.0' localhost\n", Format::Script),
        (
            "#!/bin/sh\nContent-Type: multipart/mixed; boundary=B\nMIME-Version: 1\n--B\n",
            Format::Script,
        ),
        (
            "#cloud-config\nwrite_files:\n- path: /a\n  content: |\n    MIME-Version: 1.0\n",
            Format::CloudConfig,
        ),
        ("#cloud-boothook\n#!/bin/sh\n# MIME-Version: 1.0\n", Format::Boothook),
        ("## template: jinja\n#!/bin/sh\necho MIME-Version: {{ a }}\n", Format::Jinja),
        ("#include https://example.com/a\n# MIME-Version: 1.0\n", Format::Include),
    ] {
        for saved in [payload.into(), gzip(payload)] {
            let inspection = inspect(&saved);
            assert_eq!((inspection.format, inspection.problem), (format, None), "{payload}");
        }
    }
    let mail = "#!/bin/sh\necho MIME-Version: 1.0\n";
    assert!(notes(format!("{mail}echo 東京\n")).contains(r"\uXXXX"));
    assert_refused(format!("{mail}echo SECRET é\n"), "line 3: `MIME-Version:` in its first 4 KB");
    assert_refused(format!(" {mail}"), "line 1: `MIME-Version:` in its first 4 KB");
    assert_refused("\n#cloud-config\n# MIME-Version:\nruncmd: SECRET\n", "line 4: runcmd must be");
    let late = format!("#!/bin/sh\n#{}\necho MIME-Version: é\n", "-".repeat(4096));
    assert_eq!(inspect(late.as_bytes()).problem, None);
}

/// Each message is sealed with a boothook at `@`, and refused with a broken cloud-config there,
/// which shows that the part is found and where it starts.
#[test]
fn mime_is_split_as_python_splits_it() {
    let first = [
        multipart("--B\nContent-Type: text/plain\n@\n--B--\n"),
        multipart("--B\n@\n--B--"),
        multipart("preamble\n--B \t\n\n@\n--B-- \nepilogue\n--B\nignored\n"),
        multipart("\n--B\n--B\n\n@\n"),
        multipart("\n--B\n--B--\n@\n"),
        multipart("\n--B\n stray\nContent-Type: nonsense\n\n@\n--B--\n"),
        multipart("\n--B\nContent-Type: message/rfc822\n\nSubject: a\n@\n--B--\n"),
        multipart("--B\nContent-Type: multipart/mixed; boundary=B2\n--B2\n@\n--B--\n"),
        "From a\nMIME-Version: 1.0\ncontent-type:\n\tMultipart/Mixed;\n boundary=\"a b \"\n--a b\n@".into(),
        "MIME-Version: 1.0\rContent-Type: multipart/mixed; boundary=B\r\r--B\r\r@\r--B--\r".into(),
        "MIME-Version: 1.0\n@".into(),
    ];
    let second = [
        multipart("--B\n#!/bin/sh\n--Bx\n --B\n--B--x\n--B\n@\n--B--\n"),
        multipart("--B\nContent-Type: text/x-shellscript\n#!/bin/sh\n\nls\n--B\n@\n--B--\n"),
    ];
    for (part, messages) in [(1, &first[..]), (2, &second[..])] {
        for message in messages {
            let good = inspect(message.replace('@', "#cloud-boothook\nls").as_bytes());
            assert_eq!((good.format, good.problem), (Format::Mime, None), "{message}");
            assert!(good.stays_on_disk.contains("a boothook"), "{message}");
            let bad = message.replace('@', "#cloud-config\nruncmd: SECRET");
            assert_refused(bad, &format!("part {part}, line 2: runcmd must be"));
        }
    }
}

#[test]
fn mime_that_cloud_init_would_lose_a_part_of_is_refused() {
    let script = "--B\n\n#!/bin/sh SECRET\n";
    let encoded = |encoding: &str, body: &str| {
        multipart(&format!("--B\nContent-Transfer-Encoding: {encoding}\n\n{body}\n--B--\n"))
    };
    for (payload, cause) in [
        (multipart("\n--C\n\n#!/bin/sh SECRET\n"), "no part starts with the boundary"),
        (
            multipart(&format!("{script}--B\nContent-Type: multipart/mixed\n\n#!SECRET\n")),
            "no part starts with the boundary",
        ),
        (format!("# mine\n{}", multipart(script)), "line 3: the MIME headers have ended"),
        (format!("\n{}", multipart(script)), "line 3: the MIME headers have ended"),
        (
            multipart("--B\nContent-Type: text/cloud-config\nruncmd:\n  - SECRET\n--B--\n"),
            "part 1: cloud-init would take its first keys for MIME headers",
        ),
        (encoded("quoted-printable", "#!/bin/sh\nSECRET é"), "part 1, line 2: cloud-init garbles"),
        (multipart("--B\nX-A: b\nFrom SECRET\n#!/bin/sh"), "part 1, line 2: the header is not"),
        (encoded("base64", "#!SECRET"), "part 1: its base64 does not decode"),
        (encoded("base64 ", "IyEvYmluL3No"), "part 1: `Content-Transfer-Encoding` must be"),
        (mime(&[("application/gzip", "#!SECRET")]), "part 1: it is marked as gzip"),
    ] {
        assert_refused(payload, cause);
    }
    for payload in [
        encoded("quoted-printable", "#!/bin/sh\necho =C3=A9").into(),
        encoded("BASE64", "IyEvYmluL3NoCg").into(),
        base64_part("application/gzip", gzip("#cloud-config-archive\n- '#!/bin/sh é'\n")),
    ] {
        assert_eq!(inspect(&payload).problem, None);
    }
}

#[test]
fn mime_nesting_is_bounded() {
    let nested = |levels| {
        let each =
            (0..levels).map(|n| format!("Content-Type: multipart/mixed; boundary={n}\n--{n}\n"));
        format!("MIME-Version: 1.0\n{}#!/bin/sh\n", each.collect::<String>())
    };
    assert_eq!(inspect(nested(8).as_bytes()).problem, None);
    assert_refused(nested(9), "nested more than 8");
    let forwarded = "Content-Type: message/rfc822\n\n".repeat(50_000);
    assert_refused(format!("MIME-Version: 1.0\n{forwarded}"), "nested more than 8");
}
