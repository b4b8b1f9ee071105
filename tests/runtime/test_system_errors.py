"""A failing disk or a lack of descriptors gives a clear error, and never a different wheel."""

import json
import os
import resource
import shutil
import subprocess

import pytest

from wheelfix import MachineError
from wheelfix._runtime import paths

from support.lab import WHEELFIX, environment, findings_in, need, select, sh
from support.packages import write

CHOSEN = "usr/local/lib/libouter.so.1"
STAT, OPEN, LIST = "%%stat", "openat", "getdents64"


@pytest.fixture
def root(lab):
    """A sysroot whose cache leads to a library that returns 42, and whose default folder has one that returns 7."""
    lab.library(f"root/{CHOSEN}", "int outer(void) { return 42; }")
    lab.library("root/usr/lib/libouter.so.1", "int outer(void) { return 7; }")
    root = write(lab.build / "root", {"etc/ld.so.conf": "include /etc/ld.so.conf.d/*\n"})
    write(root, {"etc/ld.so.conf.d/local.conf": "/usr/local/lib\n"})
    sh(shutil.which("ldconfig") or "/sbin/ldconfig", "-r", root)
    return root


def repair_with_fault(lab, root, path, call, errno):
    """Repair while one system call fails for one path."""
    wheel = lab.wheel(lab.extension("outer()", root / CHOSEN))
    fault = [need("strace"), "-f", "-o", os.devnull, "-P", root / path, "-e", f"inject={call}:error={errno}"]
    command = [*fault, *WHEELFIX, "repair", wheel, "--json", "-w", lab.out, "--sysroot", root]
    return subprocess.run(command, capture_output=True, text=True, env=environment(), cwd=lab.folder)


def assert_stopped(lab, done, path):
    assert done.returncode == 1, done.stderr
    assert select(findings_in(json.loads(done.stdout)), "system-error", naming=[path]), done.stderr
    assert not list(lab.out.glob("*"))


@pytest.mark.parametrize(
    ("path", "call", "errno"),
    [
        ("etc/ld.so.cache", OPEN, "EIO"),
        ("etc/ld.so.cache", OPEN, "EACCES"),
        ("etc/ld.so.cache", "read", "EIO"),
        ("etc/ld.so.cache", STAT, "ESTALE"),
        ("usr/local", STAT, "EIO"),
        (CHOSEN, STAT, "EIO"),
        (CHOSEN, OPEN, "EMFILE"),
        ("usr/local/lib/.libouter.so.1.hmac", STAT, "EIO"),
    ],
)
def test_a_failed_read_stops_the_repair(lab, root, path, call, errno):
    assert_stopped(lab, repair_with_fault(lab, root, path, call, errno), root / path)


@pytest.mark.parametrize(
    ("errno", "code"), [("EIO", "system-error"), ("EMFILE", "system-error"), ("EACCES", "unreadable")]
)
def test_a_failure_to_open_the_wheel_blames_the_path_only_if_that_is_at_fault(lab, errno, code):
    wheel = lab.wheel({"pkg/__init__.py": ""})
    fault = [need("strace"), "-f", "-o", os.devnull, "-P", wheel, "-e", f"inject={OPEN}:error={errno}"]
    done = subprocess.run([*fault, *WHEELFIX, "show", wheel, "--json"], capture_output=True, env=environment())
    (finding,) = findings_in(json.loads(done.stdout))
    assert (finding["code"], finding["file"]) == (code, str(wheel))


def test_a_failed_listing_stops_the_repair(lab, root):
    for path in ("etc/ld.so.cache", "usr/lib/libouter.so.1"):
        (root / path).unlink()
    assert_stopped(lab, repair_with_fault(lab, root, "etc/ld.so.conf.d", LIST, "EIO"), root / "etc/ld.so.conf.d")


@pytest.mark.parametrize("call", [STAT, OPEN])
def test_a_forbidden_library_is_skipped_as_by_the_loader(lab, root, call):
    done = repair_with_fault(lab, root, CHOSEN, call, "EACCES")
    assert done.returncode == 0, done.stderr
    assert lab.answer(*lab.out.iterdir()) == "7"


@pytest.mark.parametrize("name", ["absent", "file/below", "loop", "x" * 300, "a\0b"], ids=lambda name: ascii(name[:10]))
def test_a_path_that_leads_to_no_file_is_no_error(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    assert not paths.exists(tmp_path / name)
    assert paths.read_if_present(tmp_path / name) == b""


def test_a_file_that_opens_but_cannot_be_read_is_an_error():
    with pytest.raises(MachineError, match="cannot read /proc/self/mem: Input/output error"):
        paths.read_if_present("/proc/self/mem")


@pytest.mark.parametrize("jobs", [1, 4])
def test_each_wheel_is_repaired_or_told_of_a_lack_of_descriptors(lab, jobs):
    files = lab.chain_and_program()
    names = [lab.wheel(files, name=name).name for name in ("one", "two", "three")]
    temporary = lab.folder / "tmp"
    temporary.mkdir()

    def repair(limit):
        shutil.rmtree(lab.out, ignore_errors=True)
        done = lab.run(
            *("repair", lab.folder / "in", "--json", "-w", lab.out, "-j", jobs),
            env={"TMPDIR": temporary},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
        )
        return json.loads(done.stdout)["wheels"], {path.name: path.read_bytes() for path in lab.out.glob("*")}

    _, expected = repair(256)
    assert len(expected) == len(names)
    failures = 0
    for limit in (5, 6, 8, 11, 16):
        entries, written = repair(limit)
        failed = [entry for entry in entries if entry["status"] == "failed"]
        assert len(failed) + len(written) == len(names)
        assert written.items() <= expected.items()
        assert all(select(entry["findings"], severity="error") for entry in failed)
        failures += len(failed)
    assert failures
