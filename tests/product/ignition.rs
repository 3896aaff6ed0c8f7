//! Ignition configs, through the library and the command line. `tests/system ignition` boots them.

use base64::prelude::*;
use bootseal::payload::{Credential, Format, inspect};
use bootseal::ticket::Requirement;
use bootseal::{Explain, Payload, Stub, Ticket};
use serde_json::{Value, json};

use crate::payloads::utf16;
use crate::programs::{self, Desk};

const EARLY: &str = "[Unit]\nDefaultDependencies=no\n[Service]\n";

fn file(path: &str, text: &str) -> Value {
    json!({"path": path, "contents": {"source": format!("data:;base64,{}", BASE64_STANDARD.encode(text))}})
}

fn with(files: &[Value], units: &[Value]) -> String {
    json!({"ignition": {"version": "3.4.0"}, "storage": {"files": files}, "systemd": {"units": units}})
        .to_string()
}

fn of(file: Value) -> String {
    with(&[file], &[])
}

fn token(text: &str) -> String {
    of(file("/etc/token", text))
}

fn old(files: &[Value]) -> String {
    json!({"ignition": {"version": "2.3.0"}, "storage": {"files": files}}).to_string()
}

fn old_file(source: &str, append: bool) -> Value {
    json!({"filesystem": "root", "path": "/a", "append": append, "contents": {"source": source}})
}

#[test]
fn each_refusal_names_its_cause_and_place_and_quotes_no_value() {
    let source = |source: &str| of(json!({"path": "/a", "contents": {"source": source}}));
    let mount = json!({"name": "srv.mount", "enabled": true, "contents": "[Mount]\nWhere=/srv\n"});
    let remote = |setting: &str| {
        let contents = format!("[Mount]\nWhere=/srv\n{setting}\n");
        let unit = json!({"name": "srv.mount", "enabled": true, "contents": contents});
        let mut config = programs::json(&with(&[file("/srv/a", "SECRET")], &[unit]));
        config["storage"]["filesystems"] = json!([{"device": "/dev/a", "path": "/srv"}]);
        config.to_string()
    };
    let many: Vec<_> = (0..2000).map(|n| file(&format!("/etc/file-{n}"), "SECRET")).collect();
    let hashed = json!({"source": "data:,SECRET", "verification": {"hash": "sha256-00"}});
    let cases = [
        (
            "{\"ignition\": {\"version\": \"3.4.0\"},\n\"SECRET\": }".into(),
            "line 2: the Ignition config: it is not valid JSON",
        ),
        (token("SECRET") + "{}", "not valid JSON"),
        (
            format!("// a comment\n{}", token("SECRET")),
            "line 1: the Ignition config: it is not valid",
        ),
        (token("SECRET").replace("3.4.0", "2.2.0"), "its version is not"),
        (token("SECRET").replace("3.4.0", "3.7.0-experimental"), "its version is not"),
        (r#"{"ignition": {}}"#.into(), "its version is not"),
        (
            token("SECRET").replace("ignition", "Ignition"),
            "`ignition` is written in another letter case",
        ),
        (
            token("SECRET").replace("source", "SOURCE"),
            "at storage.files.0.contents: `source` is written",
        ),
        (token("SECRET").replace("\"path\"", "\"path\":null,\"path\""), "`path` is given twice"),
        (token("SECRET").replace("contents", "content"), "unknown field `content`"),
        (token("SECRET").replace("contents", "SECRET-1"), "unknown field, which"),
        (of(json!({"path": "/a", "mode": "SECRET"})), "files.0.mode: it must be a whole number"),
        (of(json!({"path": "/a", "contents": hashed})), "do not have the hash"),
        (source("data:,SECRET#1"), "a valid data: URL"),
        (source("data:,SECRET%2"), "a valid data: URL"),
        (source("SECRET"), "it must be a URL"),
        (source("dat:,SECRET"), "a scheme that Ignition knows"),
        (source("https://example.org/a?key=SECRET"), "a login or a query"),
        (of(file("/etc/ssh/../a", "SECRET")), "an absolute path without"),
        (of(file("/tmp/a", "SECRET")), "a mount hides"),
        (with(&[file("/srv/a", "SECRET")], &[mount]), "a mount hides"),
        (remote("Options=noatime,_netdev"), "its mount waits for the network"),
        (of(file("/etc/bootseal/ignition/pending", "SECRET")), "bootseal's own"),
        (with(&[], &[json!({"name": "bootseal-fill.service", "mask": true})]), "bootseal's own"),
        (with(&[], &[json!({"name": "a\n[Service].mount"})]), "a unit's name"),
        (with(&[file("/a", "1"), file("/a", "SECRET")], &[]), "files.1: an earlier entry"),
        (old(&[old_file("data:,1", false), old_file("data:,SECRET", true)]), "an earlier entry"),
        (
            of(file("/etc/hosts", "# token=SECRET-1")),
            "/etc/hosts (the network needs it) must stay in the clear",
        ),
        (
            of(file("/etc/systemd/system.conf", "DefaultEnvironment=https_proxy=me:SECRET@proxy")),
            "a login",
        ),
        (of(file("/etc/udev/a.sh", "curl -s -u me:SECRET host")), "a password, token or key"),
        (of(file("/etc/flatcar/a.conf", "DB_PASS=SECRET-1")), "a password, token or key"),
        (
            of(file("/etc/systemd/network/key", &format!("{:A>43}=\n", "SECRET"))),
            "a password, token or key",
        ),
        (
            of(
                json!({"path": "/etc/ssh/bindpw", "mode": 0o400, "contents": {"source": "data:,SECRET"}}),
            ),
            "only its owner",
        ),
        (with(&many, &[]), "does not fit in Azure's"),
        (BASE64_STANDARD.encode(token("SECRET")), "it is base64"),
        ("variant: flatcar\nversion: 1.1.0\npasswd: SECRET\n".into(), "`butane --strict"),
        ("# a comment\nstorage:\n  files: SECRET\n".into(), "`ct --platform azure"),
    ];
    for (config, cause) in cases {
        let problem = Payload::new(&config).err().unwrap_or_else(|| panic!("accepted: {cause}"));
        let said = format!("{problem}; {}", problem.hint().unwrap());
        assert!(said.contains(cause) && !said.contains("SECRET"), "{cause}: {said}");
    }
    assert!(Payload::for_cloud_init(token("a")).is_err());
}

#[test]
fn only_what_the_early_boot_needs_stays_in_the_clear() {
    let files = [
        file("/etc/sudoers.d/a", "a ALL=(ALL) NOPASSWD: /opt/sudo.sh\n"),
        file("/opt/sudo.sh", "sealed"),
        file("/etc/nsswitch.conf", "passwd: files\n"),
        file("/opt/early.sh", ". /opt/early.env\n# /opt/comment\n"),
        file("/opt/early.env", "A=1"),
        file("/opt/comment", "sealed"),
        file("/opt/awaited", "sealed"),
        file("/etc/hosts.allow", "sealed"),
        file("/etc/fstab", "//a/b /c cifs credentials=/opt/awaited,_netdev\n"),
        file("/etc/tmpfiles.d/a.conf", "z /opt/awaited 0640\n"),
        file("/etc/audit/rules.d/a.rules", "-w /opt/awaited -p wa\n"),
        file("/etc/systemd/network/a.network", "Token=static:::1a:2b\n"),
        file("/etc/systemd/system/audit-shipper.service.d/a.conf", "sealed"),
        file("/etc/systemd/system/kubelet.service.d/a.conf", "sealed"),
        file("/etc/systemd/system/service.d/a.conf", "[Service]\n"),
    ];
    let early = format!("{EARLY}ConditionPathExists=/opt/awaited\nExecStart=-/opt/early.sh\n");
    let firewall = "[Unit]\nBefore=network-pre.target\nConditionFirstBoot=yes\n";
    let units = [
        json!({"name": "early.service", "contents": early}),
        json!({"name": "flatcar-mine.service", "contents": firewall}),
        json!({"name": "sshd@.service", "dropins": [{"name": "a.conf", "contents": "[Unit]\n"}]}),
    ];
    let found = inspect(with(&files, &units).as_bytes());
    assert_eq!((found.format, &found.problem), (Format::Ignition, &None));
    let paths = found.in_clear.iter().filter_map(|line| Some(line.split_once(" (")?.0));
    let expected = "/etc/audit/rules.d/a.rules /etc/fstab /etc/nsswitch.conf /etc/sudoers.d/a \
                    /etc/systemd/network/a.network /etc/systemd/system/early.service \
                    /etc/systemd/system/service.d/a.conf /etc/systemd/system/sshd@.service.d/a.conf \
                    /etc/tmpfiles.d/a.conf /opt/early.env /opt/early.sh";
    assert_eq!(Vec::from_iter(paths).join(" "), expected);
    let notes = Vec::from_iter(found.notes).join("\n");
    for words in ["can start before the fill", "ConditionFirstBoot", "the network starts before it"]
    {
        assert!(notes.contains(words), "{notes}");
    }
}

/// The clear part of what the sealer makes of `config`.
fn clear_part(config: String) -> Value {
    let payload = Payload::new(config).unwrap();
    programs::json(str::from_utf8(payload.expose()).unwrap().lines().nth(1).unwrap())
}

#[test]
fn a_service_that_ssh_or_the_network_requires_is_not_held() {
    let unit = |name, contents| json!({"name": format!("{name}.service"), "enabled": true, "contents": contents});
    let needs = json!([{"name": "a.conf", "contents": "[Unit]\nRequires=keys.service\n"}]);
    let units = [
        unit(
            "firewall",
            "[Unit]\nBindsTo=rules.service\n[Install]\nRequiredBy=NetworkManager.service",
        ),
        unit("rules", "[Service]\n"),
        json!({"name": "sshd.service", "dropins": needs}),
        unit("keys", "[Service]\n"),
        unit("app", "[Unit]\nRequires=sshd.service\n[Install]\nWantedBy=sshd.service"),
    ];
    let held = clear_part(with(&[], &units))["held"].to_string();
    let is_held = |name: &&str| held.contains(&format!("\"{name}.service"));
    assert_eq!(
        Vec::from_iter(["firewall", "rules", "keys", "app"].into_iter().filter(is_held)),
        ["app"]
    );
}

#[test]
fn a_unit_outside_etc_can_be_enabled_before_the_fill() {
    let body = "[Service]\nExecStart=/opt/a\n[Install]\nWantedBy=multi-user.target\n";
    let clear = clear_part(of(file("/usr/local/lib/systemd/system/app.service", body)));
    let source = clear["config"]["storage"]["files"][0]["contents"]["source"].as_str().unwrap();
    let left = BASE64_STANDARD.decode(source.split_once(',').unwrap().1).unwrap();
    assert!(left.ends_with(b"[Install]\nWantedBy=multi-user.target\n"), "{clear}");
}

/// systemd fails a timer whose service does not exist yet.
#[test]
fn a_timer_waits_for_the_fill_if_podman_makes_its_service() {
    let units =
        ["a", "b"].map(|name| json!({"name": format!("{name}.timer"), "contents": "[Timer]"}));
    let files = [file("/etc/containers/systemd/a.container", "[Container]\n")];
    assert_eq!(clear_part(with(&files, &units))["before"], json!(["a.timer"]));
}

#[test]
fn a_file_that_an_early_link_leads_to_stays_in_the_clear() {
    let mut config = programs::json(&with(&[file(r"/opt/a\b.raw", "1"), file("/opt/c", "2")], &[]));
    config["storage"]["links"] = json!([
        {"path": "/etc/extensions/a.raw", "target": "../../opt/./current"},
        {"path": "/opt/current", "target": r"a\b.raw"},
        {"path": "/etc/late", "target": "/opt/c"},
    ]);
    let listed = Vec::from_iter(inspect(config.to_string().as_bytes()).in_clear).join("\n");
    assert!(listed.contains(r"/opt/a\b.raw (") && !listed.contains("/opt/c"), "{listed}");
}

#[test]
fn a_config_as_people_save_it_gives_the_same_payload() {
    let compact = token("a");
    let pretty = format!("{:#}\n", programs::json(&compact));
    let windows = pretty.replace('\n', "\r\n");
    let forms = [
        pretty.into_bytes(),
        format!("\u{feff}{windows}").into_bytes(),
        utf16(&windows, u16::to_le_bytes),
    ];
    assert!(forms.iter().all(|form| Payload::new(form) == Payload::new(&compact)));
    assert!(Payload::new(&compact).is_ok());
}

/// Terraform's state has a digest of these bytes, and a pool's ticket one of their second line.
#[test]
fn a_frozen_config_gives_the_frozen_fill() {
    let payload = Payload::new(include_str!("../vectors/ignition-1.json")).unwrap();
    assert_eq!(str::from_utf8(payload.expose()), Ok(include_str!("../vectors/fill-1.txt")));
}

#[test]
fn of_a_repeated_file_in_the_old_specification_the_last_is_filled() {
    let config = old(&[old_file("data:,first", false), old_file("data:,second", false)]);
    let payload = Payload::new(config).unwrap();
    let text = str::from_utf8(payload.expose()).unwrap();
    assert!(text.ends_with("[[{\"file\":\"/a\"},6]]\nsecond") && !text.contains("first"), "{text}");
}

#[test]
fn a_ca_key_is_counted_in_a_config_in_a_refused_one_and_in_its_payload() {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let escaped: String = key.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let contents = json!({"source": format!("data:,{escaped}")});
    let config = of(json!({"path": "/etc/kubernetes/pki/ca.key", "contents": contents}));
    let payload = Payload::new(&config).unwrap();
    for bytes in [config.as_bytes(), config.replace("files", "Files").as_bytes(), payload.expose()]
    {
        assert_eq!(inspect(bytes).credentials, [(Credential::CaKey, 1)].into());
    }
}

#[tokio::test]
async fn a_shared_stub_takes_new_contents_and_no_other_change() {
    let (desk, apply) = (Desk::new(), "bootseal apply payload --stub stub --shared");
    desk.write("payload", token("SECRET 1"));
    let sealed = desk.run(apply).await;
    assert!(sealed.err.contains("stays in the clear: files' paths"), "{}", sealed.err);
    let stub = desk.read("stub").unwrap();
    let ticket = Ticket::find(BASE64_STANDARD.encode(&stub).as_bytes()).unwrap();
    assert!(Stub::recognise(&stub) && ticket.requires == [Requirement::Ignition].into());
    assert!(desk.ok("bootseal inspect stub").await.contains("ignition"));
    desk.run("bootseal seal stub").await.fails(65, "already sealed");
    assert!(desk.ok(apply).await.starts_with("unchanged"));

    desk.write("payload", token("a longer SECRET 2"));
    assert_eq!(desk.run("bootseal verify stub payload").await.code, 1);
    assert!(desk.ok(apply).await.starts_with("updated"));
    desk.ok("bootseal rekey stub --output second").await;
    assert!(desk.ok("bootseal verify second payload").await.contains("equal to"));
    assert_eq!(Ticket::find(&desk.read("second").unwrap()).unwrap().clear, ticket.clear);

    for other in [of(file("/etc/moved", "SECRET")), programs::PAYLOAD.into()] {
        desk.write("other", other);
        desk.run("bootseal update stub other").await.fails(65, "another clear part");
        desk.run("bootseal apply other --stub stub --shared").await.fails(65, "another clear part");
    }
    assert!(desk.ok("bootseal verify stub payload").await.contains("equal to"));
    assert_eq!(desk.read("stub").unwrap(), stub);

    desk.ok("bootseal seal other --shared --output third").await;
    desk.run("bootseal update third payload").await.fails(65, "another guest");
}

#[tokio::test]
async fn a_raw_config_is_sealed_as_it_is() {
    let desk = Desk::new();
    desk.write("payload", token("a"));
    desk.ok("bootseal seal payload --raw --output stub").await;
    assert_eq!(desk.ok("bootseal-agent fetch --ticket stub --output -").await, token("a"));
    assert!(Ticket::find(&desk.read("stub").unwrap()).unwrap().requires.is_empty());
}
