//! What is refused before a seal, and what must not be.

mod mime;
mod residue;

use std::io::Write;

use base64::prelude::*;
use bootseal::payload::{Format, MAX_PAYLOAD, inspect};
use bootseal::{Explain, Payload};

const CLEAN: &str = "#cloud-config\nruncmd:\n  - echo Zürich\n";

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

pub fn mime(parts: &[(&str, &str)]) -> String {
    let parts =
        parts.iter().map(|(kind, body)| format!("--b\r\nContent-Type: {kind}\r\n\r\n{body}\r\n"));
    format!(
        "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\r\n\r\n{}--b--\r\n",
        parts.collect::<String>()
    )
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    let Err(problem) = Payload::for_cloud_init(&bytes) else {
        panic!(
            "accepted {:?}",
            String::from_utf8_lossy(&bytes.as_ref()[..bytes.as_ref().len().min(200)])
        );
    };
    format!("{problem} [{}]", problem.hint().unwrap())
}

fn assert_refused(payload: impl AsRef<[u8]>, cause: &str) {
    let said = refusal(payload);
    assert!(said.contains(cause) && !said.contains("SECRET"), "expected {cause:?}, got {said:?}");
}

fn notes(payload: impl AsRef<[u8]>) -> String {
    inspect(payload.as_ref()).notes.into_iter().collect()
}

fn on_disk(payload: impl AsRef<[u8]>) -> String {
    Vec::from_iter(inspect(payload.as_ref()).stays_on_disk).join(", ")
}

/// A multipart message whose boundary is `B`. `rest` starts right after its headers.
fn multipart(rest: &str) -> String {
    format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n{rest}")
}

fn base64_part(kind: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let headers = format!("{kind}\r\nContent-Transfer-Encoding: base64");
    mime(&[(&headers, &BASE64_STANDARD.encode(body))]).into()
}

#[test]
fn a_file_as_an_editor_saves_it_is_the_clean_file() {
    let crlf = CLEAN.replace('\n', "\r\n");
    for saved in [
        crlf.clone().into_bytes(),
        format!("\u{feff}{CLEAN}").into_bytes(),
        utf16(&crlf, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        gzip(format!("\u{feff}{crlf}")),
    ] {
        assert_eq!(Payload::for_cloud_init(saved).unwrap().expose(), CLEAN.as_bytes());
    }
}

#[test]
fn what_cloud_init_accepts_is_sealed_byte_for_byte() {
    let jinja = |body: &str| format!("## template: jinja\n#cloud-config\n{body}\n").into_bytes();
    let config = |body: &str| format!("#cloud-config\n{body}").into_bytes();
    for payload in [
        config(""),
        config("# only a comment\n"),
        config("a: 1\na: 2\n"),
config("#\tééé\na: 'é\t' # b\tc\nmake: |\n  all:\n  \techo\n  \t\nb: \"\t\"\n"),
config("a: [hi!, 'there!,', !<tag:yaml.org,2002:str> b]\n"),
        config("runcmd: [\n'under-indented',\n]\nb: \"over\nlines\"\n"),
        config("---\nruncmd:\n- [sleep, 1, {a: b}]\n-\n- 'a: b'\n- \"true\"\n- echo a:b\n- 1.2.3\n...\n"),
        config("base: &b {runcmd: [x]}\n<<: *b\nfile: !!binary aGk=\ntext: |\n  no line end"),
        config("password: 'x{{y'\nurl: http://a/#b\n"),
        b"\n  #Cloud-Config\nhostname: a".to_vec(),
        b"#!/bin/sh\r\nexit\n\x01\xc3\xa9\r\n\0".to_vec(),
        b"#include-once\nhttps://example.com/a\n".to_vec(),
        b"#cloud-config-jsonp\n[]".to_vec(),
        b"#cloud-config-archive\n- {type: text/x-shellscript, content: '#!/bin/sh'}\n- 'a: b'\n".to_vec(),
        b"## template: jinja\n#!/bin/bash\n{% raw %}${#a[@]} {{ .Go }}{% endraw %} {{ {'a': {'b': '}}'}} }}".to_vec(),
        jinja("hostname: {{ ds.meta_data[\"local_hostname\"] }}\nruncmd:\n- {{ v1.region }}"),
        jinja("{% for n in range(2) -%}\n{% if n %}a{% else %}b{% endif %}: [\n{%- endfor %}]]"),
        jinja("{# note #}{% set x = 1 %}a: 1\n{{ more }}\nruncmd: {{ commands | tojson }}"),
        jinja("runcmd: {{ ds.meta_data.commands }}"),
        gzip(CLEAN),
        mime(&[("text/cloud-config", "a: 1 # — dash\n"), ("text/plain", ""), ("text/x-mine", "?")]).into_bytes(),
    ] {
        let sealed = Payload::for_cloud_init(&payload);
        let sealed = sealed.unwrap_or_else(|problem| panic!("{problem}: {}", String::from_utf8_lossy(&payload)));
        assert_eq!(sealed.expose(), payload);
    }
}

#[test]
fn what_cloud_init_would_skip_or_leak_is_refused_by_cause_and_line_but_never_quoted() {
    let config = |body: &str| format!("#cloud-config\n{body}").into_bytes();
    let jinja = |body: &str| format!("## template: jinja\n{body}").into_bytes();
    let packed = "application/x-gzip\r\nContent-Transfer-Encoding: base64";
    let cases: Vec<(Vec<u8>, &str)> = vec![
        (b" \n".into(), "the payload is empty"),
        (b"runcmd: [SECRET]\n".into(), "line 1: it does not start with `#cloud-config`"),
        (b"\x01\xff\n#!SECRET".into(), "pass --raw"),
        (b"# cloud-config\nruncmd: [SECRET]\n".into(), "line 1: it does not start with"),
        (b"---\n#cloud-config\na: SECRET\n".into(), "line 2: the header is not the first line"),
        (BASE64_STANDARD.encode(config("a: SECRET")).into(), "it is base64 of a payload"),
        (BASE64_STANDARD.encode(gzip(CLEAN)).into(), "it is base64 of a payload"),
        (config("a: 1\nb: 'SECRET\nc: 2\n"), "line 3: invalid YAML"),
        (config("a: 1\n\tb: SECRET\n"), "line 3: invalid YAML"),
        (config("a: SECRET: c\n"), "line 2: invalid YAML"),
        (config("a: *SECRET\n"), "line 2: invalid YAML: found an undefined alias"),
        (config("a: 1\npassword: !SECRET\n"), "line 3: invalid YAML: found an unknown tag"),
        (config("a: [!SECRET, b]"), "line 2: invalid YAML: found an unknown tag"),
        (config("a: \"SECRET\\"), "line 2: invalid YAML"),
        (config("a: 'é'\nb:\tSECRET\n"), "line 3: invalid YAML: found a tab outside quotes"),
        (config("a: SECRET\t\nb: 'c'\n"), "line 2: invalid YAML: found a tab outside quotes"),
        (config("<<: SECRET\n"), "line 2: invalid YAML: `<<` merges only mappings"),
        (config("a: {{ SECRET }}\n"), "line 2: invalid YAML: a key is a list or mapping"),
        (config("a: 1\n---\nb: SECRET\n"), "line 3: invalid YAML: cloud-init reads only one"),
        (config("a: SECRET\x1b\n"), "line 2: invalid YAML: found a control character"),
        (config("- SECRET\n"), "line 2: a cloud-config must be a mapping"),
        (
            config("runcmd:\n  - ls\n  - echo SECRET: b\n"),
            "line 4: a runcmd item parses as a mapping",
        ),
        (config("bootcmd:\n  - SECRET\n  - true\n"), "line 4: a bootcmd item parses as a boolean"),
        (config("runcmd: SECRET\n"), "line 2: runcmd must be a list"),
        (b"#cloud-config\n\na: SECRET \xe9\n".into(), "line 3: it is not UTF-8"),
        (utf16(CLEAN, u16::to_le_bytes)[2..].into(), "UTF-16 without a byte order mark"),
        (jinja("#cloud-config\nruncmd:\n- echo {{ a }} SECRET: b\n"), "line 4: a runcmd item"),
        (
            jinja("#!/bin/bash\n\necho ${#SECRET[@]}\n"),
            "line 4: invalid jinja: `{#` starts a comment",
        ),
        (jinja("#!/bin/sh\ndocker ps -f '{{.SECRET}}'\n"), "line 3: invalid jinja"),
        (
            jinja("#cloud-config\n{% if SECRET %}\n"),
            "line 3: invalid jinja: this block is never ended",
        ),
        (jinja("a: SECRET\n"), "line 2: it does not start with"),
        (
            mime(&[("text/plain", "#!/bin/sh"), ("text/cloud-config", "\n]SECRET")]).into(),
            "part 2, line 2: invalid YAML",
        ),
        (
            mime(&[("text/x-shellscript", "#!/bin/sh\necho SECRET é")]).into(),
            "part 1, line 2: cloud-init garbles",
        ),
        (
            mime(&[("text/x-shellscript", "\u{feff}#!/bin/sh")]).into(),
            "part 1, line 1: it starts with a byte order",
        ),
        (mime(&[("text/plain", "SECRET")]).into(), "part 1, line 1: it does not start with"),
        (
            b"#cloud-config-archive\n- 'a: 1'\n- 'runcmd: [SECRET: b]'\n".into(),
            "part 2, line 1: a runcmd item",
        ),
        (b"#cloud-config-archive\n- \"#include\\nSECRET\"\n".into(), "an archive's entry must be"),
        (
            b"#cloud-config-archive\n- {type: text/plain, content: '#!SECRET'}".into(),
            "an archive's entry",
        ),
        (config("write_files:\n"), "write_files must be a list"),
        (gzip(config("a: [SECRET\n")), "invalid YAML"),
        (gzip(CLEAN)[..20].into(), "does not decompress"),
        (
            mime(&[(packed, &BASE64_STANDARD.encode(gzip(CLEAN)))]).into(),
            "part 1, line 3: cloud-init garbles",
        ),
        (br#"{"ignition": {"version": "3.4.0"}, "a": "SECRET"}"#.into(), "an Ignition config"),
        (b"version: v1alpha1\nmachine:\n  token: SECRET\n".into(), "a Talos machine config"),
        (include_bytes!("../vectors/stub-1.txt").into(), "already sealed"),
    ];
    for (payload, cause) in cases {
        assert_refused(payload, cause);
    }
}

#[test]
fn bombs_are_refused_by_their_limit() {
    assert!(refusal(vec![b'#'; MAX_PAYLOAD + 1]).contains("16 MiB"));
    assert!(refusal(gzip(vec![b'#'; MAX_PAYLOAD + 1])).contains("16 MiB"));
    assert!(
        refusal(format!("#cloud-config\na: {}", "[".repeat(100_000)))
            .contains("nested more than 256")
    );

    assert!(refusal(mime(&[("text/plain", ""); 100_001])).contains("MIME boundary"));

    let aliases = |each: &dyn Fn(usize) -> String, levels| {
        let lines = (1..levels).map(|n| format!("a{n}: &a{n} [{}]\n", each(n - 1)));
        format!("#cloud-config\na0: &a0 x\n{}", lines.collect::<String>())
    };
    assert!(refusal(aliases(&|n| format!("*a{n},").repeat(9), 30)).contains("aliases expanded"));
    assert!(refusal(aliases(&|n| format!("*a{n}"), 300)).contains("nested more than 256"));
}

#[test]
fn what_will_differ_from_a_plain_boot_is_named() {
    assert_eq!(notes(CLEAN), "");
    for (payload, note) in [
        ("#cloud-config\nchef: {}", "`chef` applies to the first boot only"),
        ("#include\nhttps://example.com", "first boot only"),
    ] {
        assert!(notes(payload).contains(note), "{payload}");
    }
    assert_eq!(inspect(&gzip(CLEAN)).format, Format::CloudConfig);
}

#[test]
fn text_that_is_not_utf8_is_refused_by_line() {
    let script = b"#!/bin/sh\n# SECRET\n# caf\xe9\n";
    let archive = |kind: &str| {
        let content = BASE64_STANDARD.encode(script);
        format!("#cloud-config-archive\n- {{{kind}content: !!binary {content}}}\n").into_bytes()
    };
    let cases: Vec<(Vec<u8>, &str)> = vec![
        (script.into(), "line 3"),
        (gzip(script), "line 3"),
        ([b"\xef\xbb\xbf", &script[..]].concat(), "line 3"),
        (b"#!/bin/sh\r\n# \x93SECRET\x94\r\n".into(), "line 2"),
        ([b"#!/bin/sh\ntail -n+4 $0 | zcat\nexit\n", &gzip("SECRET")[..]].concat(), "line 4"),
        (b"#cloud-boothook\n#!/bin/sh\necho \x93\xfa\x96\x7b\n".into(), "line 3"),
        (b"#include\nhttps://example.com/SECRET\xe9\n".into(), "line 2"),
        (b"#part-handler\n# coding: latin-1\n# \xfc\n".into(), "line 3"),
        (b"#cloud-config-jsonp\n[\"\xfc\"]".into(), "line 2"),
        ([multipart("\n--B\n\n#!/bin/sh\n--B--\n").as_bytes(), b"\xa9"].concat(), "line 8"),
        (base64_part("text/x-shellscript; charset=iso-8859-1", script), "part 1, line 3"),
        (base64_part("text/x-shellscript-per-boot", script), "part 1, line 3"),
        (
            base64_part("text/cloud-boothook", utf16("#!/bin/sh", u16::to_le_bytes)),
            "part 1, line 1",
        ),
        (base64_part("application/x-gzip", gzip(script)), "part 1, line 3"),
        (
            multipart("--B\nContent-Transfer-Encoding: quoted-printable\n\n#!\n=E9").into(),
            "part 1, line 2",
        ),
        (archive("type: text/x-shellscript, "), "part 1, line 3"),
        (archive(""), "part 1, line 3"),
    ];
    for (payload, place) in cases {
        let said = refusal(payload);
        assert!(said.starts_with(&format!("{place}: it is not UTF-8")), "{place}: {said}");
        assert!(!said.contains("SECRET"));
    }
    // A part handler may take any bytes.
    for kind in ["application/octet-stream", "text/x-mine"] {
        assert_eq!(inspect(&base64_part(kind, gzip(script))).problem, None);
    }
}

#[test]
fn what_is_not_for_this_cloud_init_is_named_for_what_it_is() {
    assert_refused(BASE64_STANDARD.encode(BASE64_STANDARD.encode(CLEAN)), "base64 twice");
    for script in [
        "#ps1_sysnative\nls",
        "<powershell>\nls",
        "rem cmd\ndir",
        "@ECHO OFF\ndir",
        "# IIS\nInstall-WindowsFeature Web-Server",
        "param($a)",
    ] {
        assert_refused(script, "a Windows script");
        assert_refused(utf16(&script.replace('\n', "\r\n"), u16::to_le_bytes), "a Windows script");
    }
    assert_refused("install-packages: true\n", "does not start with");
    assert_refused(
        "#cloud-config\nwrite_files:\n- {path: /a}\n- {content: SECRET}",
        "line 4: a `write_files` entry has no `path`",
    );
}

#[test]
fn gzip_may_end_in_zeros_and_have_several_members() {
    let padded = [gzip("#!/bin/sh\n"), vec![0; 3], gzip("date\n"), vec![0; 512]].concat();
    assert_eq!(Payload::for_cloud_init(&padded).unwrap().expose(), padded);
    assert_refused([gzip(CLEAN), b"\0junk".into()].concat(), "does not decompress");
}

#[test]
fn work_that_fails_or_is_repeated_counts_against_the_limit() {
    let oversized = BASE64_STANDARD.encode(gzip(vec![0; MAX_PAYLOAD + 1]));
    let aliases = "- *a\n".repeat(1000);
    let file = format!("{{path: /ca.key, encoding: gz+b64, content: {oversized}}}");
    let blank = BASE64_STANDARD.encode(gzip(vec![b' '; MAX_PAYLOAD]));
    let part = ("application/x-gzip\r\nContent-Transfer-Encoding: base64", &*blank);
    for payload in [
        format!("#cloud-config\nwrite_files:\n- &a {file}\n{aliases}"),
        format!(
            "#cloud-config-archive\n- &a {{type: a/b, content: !!binary {oversized}}}\n{aliases}"
        ),
        mime(&[part; 100]),
    ] {
        assert_refused(payload, "the limit of");
    }
}
