"""A secret is sealed, or its config is refused. Real Ignition judges what is accepted."""

import json
import random
import re
import subprocess

import pytest
from support import configs
from support.configs import file, inline, packed, unit
from support.ignition import describe, readable
from support.payloads import CANARY

PASSWORD = f"password={CANARY}"
SIGNED = {"source": f"https://blob.test/a?sv=1&sig={CANARY}"}
LOGIN = {"source": f"https://{CANARY}@files.test/a"}
HEADERS = {"source": "https://files.test/a", "httpHeaders": [{"name": "X", "value": CANARY}]}
LUKS = {"name": "data", "device": "/dev/sdc"}
EARLY = "[Unit]\nDefaultDependencies=no\n[Service]\n"


def ignition(**fields):
    return {"ignition": {"version": "3.3.0", **fields}}


def storage(kind, item):
    return {"storage": {kind: [item]}}


REFUSED = {
    **{
        f"{name} in {place}": sections
        for name, source in {"a signature": SIGNED, "a login": LOGIN, "a header": HEADERS}.items()
        for place, sections in {
            "contents": {"files": [{"path": "/a", "contents": source}]},
            "an append": {"files": [{"path": "/a", "append": [source]}]},
            "a LUKS key": storage("luks", {**LUKS, "keyFile": source}),
            "a trust root": ignition(security={"tls": {"certificateAuthorities": [source]}}),
        }.items()
    },
    "a LUKS key": storage("luks", {**LUKS, "keyFile": inline(CANARY)}),
    "a Tang server": storage("luks", {**LUKS, "clevis": {"tang": [{"url": LOGIN["source"]}]}}),
    "a Clevis pin": storage("luks", {**LUKS, "clevis": {"custom": {"config": PASSWORD}}}),
    "a mount option": storage("filesystems", {"device": "/dev/sdc", "mountOptions": [PASSWORD]}),
    "a merged config": ignition(config={"merge": [inline(CANARY)]}),
    "a replacing config": ignition(config={"replace": inline(CANARY)}),
    "a proxy": ignition(proxy={"httpsProxy": f"http://me:{CANARY}@proxy.test"}),
    "a proxy without a scheme": ignition(proxy={"httpProxy": f"me:{CANARY}@proxy.test"}),
    "a trust root": ignition(security={"tls": {"certificateAuthorities": [inline(PASSWORD)]}}),
    "a kernel argument": {
        "kernelArguments": {"shouldExist": [f"systemd.set_credential=a:{CANARY}"]}
    },
    "a user's comment": {"passwd": {"users": [{"name": "a", "gecos": PASSWORD}]}},
    "a password that is no hash": {"passwd": {"users": [{"name": "a", "passwordHash": CANARY}]}},
    "an unknown field": {"files": [{"path": "/a", "content": CANARY}]},
    "another letter case": {"files": [{"path": "/a", "Contents": inline(CANARY)}]},
    "a WireGuard key": {"files": [file("/etc/systemd/network/a.netdev", f"PrivateKey={CANARY}")]},
    "fstab": {"files": [{"path": "/etc/fstab", "append": [inline(f"//a/b /c cifs {PASSWORD}")]}]},
    "a packed file": {"files": [{"path": "/etc/flatcar/a", "contents": packed(PASSWORD.encode())}]},
    "a mount unit": {"units": [unit("a.mount", f"[Mount]\nOptions={PASSWORD}\n")]},
    "an early service": {"units": [unit("a.service", f"{EARLY}Environment=TOKEN={CANARY}\n")]},
    "a private file that an early service names": {
        "units": [unit("a.service", f"{EARLY}EnvironmentFile=-/etc/a\n")],
        "files": [file("/etc/a", CANARY, mode=0o600)],
    },
    "an Install section": {"units": [unit("a.service", f"[Install]\nAlias={PASSWORD}\n")]},
    "an Install section in a file": {
        "files": [file("/etc/systemd/system/a.service", f"[Install]\nAlias={PASSWORD}\n")]
    },
}


def try_to_seal(azure, config):
    """The report, or the error if it is refused."""
    command = ["bootseal", "seal", "-", "--json"]
    done = subprocess.run(command, input=config, env=azure.env, capture_output=True)
    assert done.returncode in (0, 65) and CANARY.encode() not in done.stderr, done.stderr
    return json.loads(done.stdout) if done.returncode == 0 else {"error": done.stderr.decode()}


def test_a_secret_that_cannot_be_sealed_is_refused(azure):
    reasons = "in the clear|another config|another letter case|a hash, as"
    for name, parts in REFUSED.items():
        assert re.search(reasons, try_to_seal(azure, configs.config(**parts)).get("error", "")), (
            name
        )
    assert azure.is_empty()


def generate(rng):
    """A config, and the paths at which it has the canary."""
    files, units, paths = [configs.KEY], [], {"/etc/app/key"}
    for n in range(rng.randint(1, 8)):
        text = rng.choice(["# {}\n", "; {}\r\n# é\n", "# [Install]\n# {}", "#{}" + "\n#" * 500])
        text = text.format(CANARY if rng.random() < 0.9 else PASSWORD)
        source = rng.choice([inline, lambda text: packed(text.encode())])(text)
        folder = rng.choice(["/etc/app", "/opt/a b", "/var/lib/a", "/etc/sysctl.d", "/etc/sshx"])
        path = f"{folder}/{n}.conf"
        match rng.randrange(5):
            case 0:
                files.append({"path": path, "contents": source, "mode": rng.choice([0o400, 0o755])})
            case 1:
                files.append({"path": path, "append": [source] * rng.randint(1, 3)})
            case 2:
                path = f"/etc/systemd/system/u{n}.service"
                units.append(unit(f"u{n}.service", configs.notes(f"u{n}") + text))
            case 3:
                name = rng.choice([f"u{n}.service", f"u{n}.socket", f"systemd-u{n}.service"])
                path = f"/etc/systemd/system/{name}.d/a.conf"
                units.append(unit(name, None, None, dropins=[{"name": "a.conf", "contents": text}]))
            case 4:
                files.append({"path": path, "contents": source})
                units.append(unit(f"u{n}.service", f"{EARLY}ExecStart=/bin/cat {path}\n", None))
        paths.add(path)
    return configs.config(files, units, version=f"3.{rng.randint(0, 3)}.0"), paths


def disguise(rng, config):
    """The same config to Ignition, or one with a stray field, in a way that a parser may miss."""
    key = rng.choice([b"contents", b"source", b"passwordHash", b"files", b"units"])
    hidden = json.dumps(CANARY).encode()
    new = rng.choice(
        [
            b'"%s":' % key.upper(),
            b'"%s":' % key.replace(b"s", "ſ".encode()),
            b'"%s": null, "%s":' % (key, key),
            b'"\\u00%x%s": null, "%s":' % (key[0], key[1:], key),
            b'"note": %s, "%s":' % (hidden, key),
        ]
    )
    return config.replace(b'"%s":' % key, new, 1)


@pytest.mark.parametrize("seed", range(3))
def test_generated_configs_show_only_what_seal_lists(new_machine, azure, seed):
    rng, accepted = random.Random(seed), []
    for _ in range(100):
        config, paths = generate(rng)
        assert "error" in try_to_seal(azure, disguise(rng, config))
        if "error" in (report := try_to_seal(azure, config)):
            assert "password" in readable(config).replace("passwordHash", ""), config
            continue
        stub = json.loads(report["stub"])
        listed = {
            path for path in paths if any(it.startswith(f"{path} (") for it in report["in_clear"])
        }
        assert not {path for path in listed if path.startswith("/opt/a b")}
        stub["storage"]["files"] = [
            it for it in stub["storage"]["files"] if it["path"] not in listed
        ]
        for entry in stub["systemd"]["units"]:
            if f"/etc/systemd/system/{entry['name']}.d/a.conf" in listed:
                del entry["dropins"]
        assert CANARY not in readable(json.dumps(stub).encode()), config
        assert PASSWORD not in readable(report["stub"].encode())
        accepted.append((len(config), config, report["stub"].encode()))
    assert 50 < len(accepted) < 100

    for _, config, stub in sorted(accepted)[-2:]:
        plain, machine = new_machine(config), new_machine(stub, azure)
        plain.boot()
        machine.boot()
        assert (describe(machine), machine.leaks()) == (describe(plain), [])
