//! What stays on a machine's disk.

use super::*;

#[test]
fn every_key_that_stays_on_the_disk_is_named_without_its_value() {
    for key in include_str!("../../../cloud-init/handoff/residue-keys.txt").split_whitespace() {
        let said = on_disk(format!("#cloud-config\n{key}: [SECRET]\nruncmd: [a]\n"));
        assert!(said.contains(key), "{key}: {said}");
        assert!(!said.contains("SECRET") && !said.contains("runcmd"), "{said}");
    }
    let both = "swap: {filename: SECRET}\nfqdn: SECRET\n";
    for payload in [
        gzip(format!("#cloud-config\n{both}")),
        base64_part("text/cloud-config", both),
        mime(&[("text/cloud-config", "swap: SECRET"), ("text/cloud-config", "fqdn: SECRET")])
            .into(),
        format!("#cloud-config-archive\n- {both:?}\n").into(),
        b"#cloud-config\na: &a {swap: SECRET}\n<<: [*a, {'fqdn': SECRET}]\n".into(),
        format!("## template: jinja\n#cloud-config\n{{% if a %}}\n{both}{{% endif %}}\n").into(),
        format!("## template: jinja\n#cloud-config\n{{{{ more }}}}\n{both}").into(),
        br#"#cloud-config-jsonp
        [{"op": "add", "path": "/swap/filename", "value": "SECRET"},
         {"op": "add", "path": "", "value": {"fqdn": "SECRET"}},
         {"op": "remove", "path": "/mounts"}]"#
            .into(),
    ] {
        assert!(on_disk(&payload).contains("`fqdn`, `swap`"), "{}", on_disk(&payload));
    }
    let always = "cloud_final_modules: [[scripts-user, always], {name: cc_ntp, frequency: always}]";
    let said = on_disk(mime(&[
        ("text/cloud-config", "runcmd: [a]\nntp: {}\npackages: [a]"),
        ("text/cloud-config", always),
    ]));
    assert!(said.contains("`cloud_final_modules`, `ntp`, `runcmd`"), "{said}");
    assert_eq!(on_disk("#cloud-config\nusers: [{hostname: a}]\nx: {mounts: []}\n"), "");
}

#[test]
fn every_part_that_stays_on_the_disk_is_named() {
    let always = "cloud_final_modules: [[scripts-user, always]]";
    for (parts, named) in [
        (&[("text/cloud-boothook", "#!/bin/sh")][..], "a boothook"),
        (&[("text/jinja2", "## template: jinja\n#cloud-boothook\n")], "a boothook"),
        (&[("text/part-handler", "#part-handler")], "a part handler"),
        (&[("text/x-mine", "a")], "a part for a part handler"),
        (&[("text/x-shellscript-per-once", "#!/bin/sh")], "per-once script"),
        (&[("text/x-shellscript", "#!/bin/sh"), ("text/cloud-config", always)], "a script, since"),
        (&[("text/x-include-once-url", "https://example.com")], "`#include-once`"),
        (&[("text/cloud-config", "write_files: [{path: /a}]")], "`write_files` writes"),
    ] {
        assert!(on_disk(mime(parts)).contains(named), "{parts:?}: {}", on_disk(mime(parts)));
    }
    assert_eq!(on_disk("#!/bin/sh\n"), "");
}

#[test]
fn a_credential_in_what_stays_on_the_disk_is_refused_unless_it_is_accepted() {
    let join = "kubeadm join --token abcdef.0123456789abcdef";
    let always = "cloud_final_modules: [[scripts-user, always]]";
    let cifs = r#"mounts: [[//a/b, /mnt, cifs, "nofail,username=u,password=SECRET1"]]"#;
    for (payload, cause) in [
        (
            format!("#cloud-config\nbootcmd: [{join}]"),
            "`bootcmd` stays on the machine's disk, and holds a join-token",
        ),
        (
            "#cloud-config\nbootcmd: [[az, login, --service-principal, -p, SECRET1x]]".into(),
            "a client-secret",
        ),
        (format!("#cloud-config\nx: &a {join}\nbootcmd: [*a]"), "`bootcmd`"),
        (
            format!("#cloud-config\n{cifs}"),
            "`mounts` stays on the machine's disk, and holds a mount-password",
        ),
        (
            format!("#cloud-boothook\necho {} | base64 -d | sh", BASE64_STANDARD.encode(join)),
            "a boothook",
        ),
        (
            format!(
                "## template: jinja\n#cloud-config\n{{{{ more }}}}\nbootcmd:\n- {join}\nruncmd: []"
            ),
            "`bootcmd`",
        ),
        (
            mime(&[
                ("text/x-shellscript", &format!("#!/bin/sh\n{join}")),
                ("text/cloud-config", always),
            ]),
            "part 1: a script",
        ),
        (mime(&[("text/x-shellscript-per-boot", &format!("#!/bin/sh\n{join}"))]), "per-boot"),
    ] {
        assert_refused(&payload, cause);
        assert_refused(&payload, "move it to `write_files` or `runcmd`");
        let mut found = inspect(payload.as_bytes());
        found.allow_credentials_on_disk();
        assert!(found.notes.iter().any(|note| note.contains("stays")) && found.problem.is_none());
    }
    let elsewhere = format!("bootcmd: [date]\nruncmd: [{join}]\n");
    Payload::for_cloud_init(format!("#cloud-config\n{elsewhere}")).unwrap();
    Payload::for_cloud_init(format!("## template: jinja\n#cloud-config\n{{{{ a }}}}\n{elsewhere}"))
        .unwrap();

    let mut both = inspect(format!("#cloud-config\nbootcmd: [{join}]\nruncmd: [a: b]").as_bytes());
    both.allow_credentials_on_disk();
    assert!(both.problem.unwrap().to_string().contains("parses as a mapping"));
}
