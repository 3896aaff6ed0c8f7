//! What is refused before a seal, and what must not be.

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
        b"#!/bin/sh\r\nexit\n\xff\xfe\r\n\0".to_vec(),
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
        (config("content: |\n  MIME-Version: 1.0 SECRET\n"), "makes cloud-init read it as MIME"),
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
        let said = refusal(payload);
        assert!(
            said.contains(cause) && !said.contains("SECRET"),
            "expected {cause:?}, got {said:?}"
        );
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
    let notes = |payload: &str| inspect(payload.as_bytes()).notes.into_iter().collect::<String>();
    assert_eq!(notes(CLEAN), "");
    for (payload, note) in [
        ("#cloud-config\nbootcmd: [a]", "bootcmd runs on every boot"),
        ("#cloud-config\nchef: {}", "`chef` applies to the first boot only"),
        ("#cloud-config\ncloud_final_modules: [[scripts-user, always]]", "set to `always`"),
        ("#cloud-boothook\n#!/bin/sh", "boothooks run on every boot"),
        ("#include\nhttps://example.com", "first boot only"),
    ] {
        assert!(notes(payload).contains(note), "{payload}");
    }
    assert_eq!(inspect(&gzip(CLEAN)).format, Format::CloudConfig);
}
