"""Broken or ambiguous wheels are refused by every command, with the file and the cause."""

import json
import os
import random
import zipfile

import pytest

from support.lab import INFO, MODULE, Lab, contents, need, sh, write_zip
from support.zips import METADATA, WHEEL, member, raw_zip, rewrite, simple_wheel, symlink_member


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("module")).extension("42").read_bytes()


def bytewise(change):
    return lambda wheel: wheel.write_bytes(change(wheel.read_bytes()))


def plus(*members):
    return lambda wheel: rewrite(wheel, *members)


def minus(*names):
    return lambda wheel: rewrite(wheel, without=names)


def edited(name, change):
    return lambda wheel: write_zip(wheel, contents(wheel) | {name: change(contents(wheel)[name])})


def copy_of_module(name, size):
    return lambda wheel: rewrite(wheel, member(name, contents(wheel)[MODULE][:size]))


def encrypted(wheel):
    (wheel.parent / "secret.py").write_text("x = 1")
    sh(need("zip"), "-qm", "-P", "password", wheel.name, "secret.py", cwd=wheel.parent)


def flipped(method):
    def spoil(wheel):
        data = bytearray(
            write_zip(wheel, {"pkg/big": os.urandom(300).hex().encode()} | contents(wheel), method).read_bytes()
        )
        data[200] ^= 0xFF
        wheel.write_bytes(data)

    return spoil


#: How to break the wheel, the finding's code, and what the message must name.
BROKEN = {
    "empty": (bytewise(lambda data: b""), "bad-zip", "is empty"),
    "error-page": (bytewise(lambda data: b"<html>404</html>"), "bad-zip", "not a zip"),
    "cut-at-the-end": (bytewise(lambda data: data[:-1]), "bad-zip", "cut short"),
    "cut-in-half": (bytewise(lambda data: data[: len(data) // 2]), "bad-zip", "cut short"),
    "start-missing": (bytewise(lambda data: data[100:]), "bad-zip", "missing"),
    "newlines-converted": (bytewise(lambda data: data.replace(b"\n", b"\r\n")), "bad-zip", "damaged"),
    "no-members": (lambda wheel: raw_zip(wheel, []), "bad-metadata", "no .dist-info"),
    "bad-crc": (plus(member("pkg/a", b"abc", crc=1)), "bad-zip", "pkg/a: its CRC"),
    "bad-crc-of-nothing": (plus(member("pkg/a", crc=1)), "bad-zip", "pkg/a: its CRC"),
    "size-too-small": (plus(member("pkg/a", b"abc", size=2)), "bad-zip", "pkg/a: its size"),
    "size-too-large": (plus(member("pkg/a", b"abc", size=4)), "bad-zip", "pkg/a: its size"),
    "bad-deflate": (flipped(zipfile.ZIP_DEFLATED), "bad-zip", "pkg/big"),
    "bad-bzip2": (flipped(zipfile.ZIP_BZIP2), "bad-zip", "pkg/big"),
    "bad-lzma": (flipped(zipfile.ZIP_LZMA), "bad-zip", "pkg/big"),
    "unknown-method": (plus(member("pkg/a", b"abc", method=9)), "bad-zip", "pkg/a, packed by method 9"),
    "encrypted": (encrypted, "bad-zip", "encrypted member, secret.py"),
    "two-names": (plus(member("pkg/a", local={"name": b"pkg/b"})), "bad-zip", "pkg/a: its header contradicts"),
    "overlap": (plus(member("pkg/a", offset=0)), "bad-zip", "overlap"),
    "false-utf-8": (plus(member(b"pkg/\xff")), "bad-zip", "UTF-8"),
    "parent": (plus(member("../a.py")), "member-outside", "../a.py"),
    "parent-further-in": (plus(member("pkg/../../a.py")), "member-outside", "pkg/../../a.py"),
    "parent-by-backslash": (plus(member("..\\a.py")), "member-outside", "..\\a.py"),
    "parent-of-a-scheme": (plus(member("pkg-1.0.data/scripts/../../a")), "member-outside", "scripts/../../a"),
    "absolute": (plus(member("/etc/a")), "member-outside", "/etc/a"),
    "drive": (plus(member("C:\\a.py")), "member-outside", "C:\\a.py"),
    "nul-in-name": (plus(member("pkg/a\0.py")), "bad-member", "pkg/a\\x00.py"),
    "newline-in-name": (plus(member("pkg/a\n.py")), "bad-member", "pkg/a\\n.py"),
    "no-name": (plus(member("", b"x")), "bad-member", "no name"),
    "folder-with-content": (plus(member("pkg/a/", b"x")), "bad-member", "pkg/a/"),
    "unknown-scheme": (plus(member("pkg-1.0.data/lib/a")), "bad-member", "pkg-1.0.data/lib/a"),
    "into-dist-info": (plus(member(f"pkg-1.0.data/platlib/{WHEEL}")), "bad-member", "own .dist-info"),
    "duplicates": (plus(member("pkg/__init__.py", b"x")), "duplicate-member", "pkg/__init__.py"),
    "duplicates-by-spelling": (plus(member("./pkg/__init__.py", b"x")), "duplicate-member", "./pkg/__init__.py"),
    "duplicates-by-scheme": (plus(member("pkg-1.0.data/platlib/pkg/__init__.py", b"x")), "duplicate-member", "platlib"),
    "duplicates-in-a-venv": (
        plus(member("a.py"), member("pkg-1.0.data/purelib/a.py", b"x")),
        "duplicate-member",
        "a.py",
    ),
    "file-and-folder": (plus(member("pkg/__init__.py/a")), "duplicate-member", "both a file and a folder"),
    "link-out": (plus(symlink_member("pkg/a", "../../a")), "bad-symlink", "pkg/a -> ../../a"),
    "link-absolute": (plus(symlink_member("pkg/a", "/usr/lib/a")), "bad-symlink", "pkg/a -> /usr/lib/a"),
    "link-dangling": (plus(symlink_member("pkg/a", "b")), "bad-symlink", "leads to nothing"),
    "link-loop": (plus(symlink_member("pkg/a", "b"), symlink_member("pkg/b", "a")), "bad-symlink", "loop"),
    "link-to-its-parent": (plus(symlink_member("pkg/a", ".")), "bad-symlink", "loop"),
    "no-dist-info": (minus(WHEEL, METADATA, f"{INFO}/RECORD"), "bad-metadata", "no .dist-info"),
    "two-dist-infos": (plus(member("pkg-0.9.dist-info/METADATA")), "bad-metadata", "pkg-0.9.dist-info"),
    "foreign-data": (plus(member("other-1.0.data/scripts/a")), "bad-metadata", "other-1.0.data"),
    "no-wheel": (minus(WHEEL), "bad-metadata", WHEEL),
    "no-metadata": (minus(METADATA), "bad-metadata", METADATA),
    "version-2": (edited(WHEEL, lambda data: data.replace(b": 1.0", b": 2.0")), "bad-metadata", "Wheel-Version 2.0"),
    "version-10": (edited(WHEEL, lambda data: data.replace(b": 1.0", b": 10")), "bad-metadata", "Wheel-Version 10"),
    "no-version": (edited(WHEEL, lambda data: b""), "bad-metadata", "Wheel-Version"),
    "two-roots": (edited(WHEEL, lambda data: data + b"Root-Is-Purelib: true\n"), "bad-metadata", "Root-Is-Purelib"),
    "wheel-not-text": (edited(WHEEL, lambda data: b"\x80" + data), "bad-metadata", "UTF-8"),
    "module-empty": (edited(MODULE, lambda data: b""), "broken-elf", MODULE),
    "module-is-text": (edited(MODULE, lambda data: b"version https://git-lfs"), "broken-elf", MODULE),
    "module-cut-in-header": (edited(MODULE, lambda data: data[:30]), "broken-elf", f"{MODULE} is cut short"),
    "module-cut-in-code": (edited(MODULE, lambda data: data[:5000]), "broken-elf", f"{MODULE} is cut short"),
    "module-cut-by-a-byte": (edited(MODULE, lambda data: data[:-1]), "broken-elf", f"{MODULE} is cut short"),
    "module-zeroed": (edited(MODULE, lambda data: data[:4096].ljust(len(data), b"\0")), "broken-elf", MODULE),
    "library-cut": (copy_of_module("pkg/libx.so.1", 5000), "broken-elf", "pkg/libx.so.1"),
    "program-cut": (copy_of_module("pkg/bin/tool", 5000), "broken-elf", "pkg/bin/tool"),
    "script-cut": (copy_of_module("pkg-1.0.data/scripts/tool", 5000), "broken-elf", "tool"),
}


@pytest.mark.parametrize("command", ["repair", "show", "check"])
def test_every_broken_wheel_is_refused_with_its_cause(lab, module, command):
    wheels = {kind: simple_wheel(lab, module, folder=kind) for kind in BROKEN}
    for kind, wheel in wheels.items():
        BROKEN[kind][0](wheel)
    before = [wheel.read_bytes() for wheel in wheels.values()]
    done = lab.run(command, "--json", *wheels.values())
    assert done.returncode == 1
    said = dict(zip(wheels, done.stderr.split(f"\n{lab.folder}/"), strict=False))
    wrong = {
        kind: entry["findings"]
        for kind, entry in zip(wheels, json.loads(done.stdout)["wheels"], strict=True)
        if entry["status"] != "failed"
        or {finding["code"] for finding in entry["findings"] if finding["severity"] == "error"} != {BROKEN[kind][1]}
        or BROKEN[kind][2] not in said[kind]
        or wheels[kind].name not in said[kind]
    }
    assert wrong == {}
    assert not (lab.folder / "wheelhouse").exists()
    assert [wheel.read_bytes() for wheel in wheels.values()] == before


@pytest.mark.parametrize("command", ["repair", "show", "check"])
def test_a_path_that_is_no_wheel_is_refused(lab, module, command):
    name = simple_wheel(lab, module).name
    for folder in ("fifo", "dangling"):
        (lab.folder / folder).mkdir()
    os.mkfifo(lab.folder / "fifo" / name)
    (lab.folder / "dangling" / name).symlink_to("nowhere")
    for misnamed in ("pkg.whl", name.replace("pkg", "other")):
        (lab.folder / misnamed).write_bytes((lab.folder / "in" / name).read_bytes())
    assert lab.run(command, "--json", "fifo", "dangling", name, "pkg.whl", name.replace("pkg", "other")).returncode == 1
    lab.assert_found("bad-zip", file=f"fifo/{name}", naming=["not a regular file"])
    for absent in (f"dangling/{name}", name):
        lab.assert_found("unreadable", file=absent, naming=["No such file"])
    lab.assert_found("bad-name", file="pkg.whl")
    lab.assert_found("bad-metadata", file=INFO, naming=["other-1.0"])


def test_random_damage_is_refused_or_changes_nothing(lab, module):
    """Whatever byte is hit, no other content comes out."""
    wheel, noise = simple_wheel(lab, module), random.Random(0)
    clean, data = contents(lab.repair(wheel)), wheel.read_bytes()
    for number in range(150):
        at = noise.choice([noise.randrange(len(data)), len(data) - 1 - noise.randrange(400)])
        spoilt = data[:at] + bytes([data[at] ^ 1 << noise.randrange(8)]) + data[at + 1 :]
        (lab.folder / "in" / wheel.name.replace("-1.0-", f"-1.0-{number}-")).write_bytes(spoilt)
    entries = json.loads(lab.run("repair", "in", "--json").stdout)["wheels"]
    outputs = [contents(lab.folder / entry["output"]) for entry in entries if entry["status"] != "failed"]
    assert 10 < len(outputs) < 140
    for files in outputs:
        assert files.keys() == clean.keys() and (files[MODULE], files[METADATA]) == (module, clean[METADATA])


@pytest.mark.parametrize("command", ["repair", "show", "check"])
def test_random_damage_to_a_binary_never_crashes_a_command(lab, command):
    noise, module = random.Random(0), lab.chain().read_bytes()
    for number in range(120):
        data = bytearray(module)
        for _ in range(3):
            # The headers and tables, the dynamic section, the section headers.
            start, size = noise.choice([(4, 1500), (0x2D80, 600), (len(data) - 1800, 1800)])
            data[start + noise.randrange(size)] = noise.choice([0, 0xFF, noise.randrange(256)])
        simple_wheel(lab, bytes(data), name=f"p{number}")
    statuses = [entry["status"] for entry in json.loads(lab.run(command, "in", "--json").stdout)["wheels"]]
    assert len(statuses) == 120 and "failed" in statuses


@pytest.mark.parametrize("command", ["repair", "show", "check"])
@pytest.mark.parametrize("flag", ["-v", "--json"])
def test_control_characters_reach_the_terminal_escaped(lab, command, flag):
    module = lab.referring_to("PyFPE_AAAAAAAA", lab.library("libAAAAAAAA.so")).read_bytes()
    nasty = "\x1b[2J\a\x9b\r"
    files = {"pkg/\x1b]0;x\a\x9b.so": module.replace(b"AAAAAAAA", nasty.encode())}
    assert lab.run(command, flag, lab.wheel(files, folder="\x1b[31m")).returncode == 1
    lab.assert_said("pkg/\\x1b]0;x\\x07\\x9b.so", "lib\\x1b[2J\\x07\\x9b\\r.so")
    assert all(line.isprintable() for line in lab.said.split("\n"))
