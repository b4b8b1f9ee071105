"""Entering a sysroot with bubblewrap or chroot, on each kind of machine, and cleaning up afterwards."""

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from support.lab import CP, WHEELFIX, assert_found, environment, findings_in, need

#: bubblewrap stands in for each kind of machine: it sets who wheelfix runs as, and what that user may do.
MACHINES = {
    "user": ["--uid", "1000"],
    "container as root": ["--uid", "0", "--disable-userns", "--cap-drop", "ALL", "--cap-add", "CAP_SYS_CHROOT"],
    "container as user": ["--uid", "1000", "--disable-userns"],
    "container without chroot": ["--uid", "0", "--disable-userns", "--cap-drop", "ALL"],
}


@pytest.fixture
def wheel(lab):
    """A small wheel whose sysroot is in the cache."""
    wheel = lab.wheel(lab.extension("42"), tag=f"{CP}-{CP}-manylinux_2_17_x86_64")
    need("bwrap")
    assert lab.run("test", wheel).returncode == 0, lab.said
    for name in ("project", "project/tmp"):
        (lab.folder / name).mkdir()
    (lab.folder / "project/kept").write_text("kept")
    return wheel


def start(lab, machine, *arguments, **env):
    """Start `wheelfix test` in the project, which also holds TMPDIR."""
    if machine == "root without bubblewrap":
        if os.geteuid():
            pytest.skip("only root can change its root and then its user")
        prefix, env = [], {"PATH": "/absent"}
    elif machine == "this":
        prefix = []
    else:
        prefix = [need("bwrap"), "--unshare-user", *MACHINES[machine], "--dev-bind", "/", "/"]
    return subprocess.Popen(
        [*prefix, *WHEELFIX, "test", "--json", *map(str, arguments)],
        cwd=lab.folder / "project",
        env=environment({"TMPDIR": lab.folder / "project/tmp", **env}),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A shell's background jobs ignore SIGINT, and wheelfix would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    return json.loads(process.communicate(timeout=300)[0])


def running(word):
    """Whether a process was started under this name."""
    names = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            names.append(path.read_bytes().split(b"\0")[0])
    return word.encode() in names


def leaving_a_daemon(word):
    """A command that leaves a process of this name in a session of its own, and a folder that resists removal."""
    daemon = f"subprocess.Popen(['{word}', '600'], executable='sleep', start_new_session=True)"
    return f'mkdir -p /tmp/a/b; chmod 0 /tmp/a; python -c "import subprocess; {daemon}"; echo started'


@pytest.mark.parametrize("machine", ["user", "container as root", "root without bubblewrap"])
def test_the_wheel_runs_in_a_project_that_it_cannot_change(lab, wheel, machine):
    word = uuid.uuid4().hex
    command = f"""
        {leaving_a_daemon(word)}
        (echo changed > kept; touch new /lib64/new) 2> /dev/null || true
        grep -q processor /proc/cpuinfo && test -r /sys/devices/system/cpu/possible &&
        test ! -e {lab.folder} && id -un > /dev/null && pwd &&
        python -c 'import os, pkg.native; print(pkg.native.value(), os.confstr("CS_GNU_LIBC_VERSION"))'
    """
    (report,) = finish(start(lab, machine, wheel, "--test-command", command))["wheels"]
    assert (report["status"], report.get("log")) == ("passed", "started\n/project\n42 glibc 2.17\n"), report
    assert sorted(path.name for path in (lab.folder / "project").rglob("*")) == ["kept", "tmp"]
    assert (lab.folder / "project/kept").read_text() == "kept" and not running(word)


@pytest.mark.parametrize(
    ("machine", "env", "hint"),
    [
        ("user", {"PATH": "/absent"}, "install bubblewrap"),
        ("container as user", {}, "run "),
        ("container without chroot", {}, "--cap-add SYS_CHROOT"),
    ],
)
def test_where_no_way_works_one_command_mends_it(lab, wheel, machine, env, hint):
    assert_found(findings_in(finish(start(lab, machine, wheel, **env))), "test-impossible", hint=[hint])


@pytest.mark.parametrize("machine", ["user", "container as root"])
def test_a_time_limit_leaves_nothing(lab, wheel, machine):
    word = uuid.uuid4().hex
    command = f"{leaving_a_daemon(word)}; trap '' TERM; sleep 600"
    findings = findings_in(finish(start(lab, machine, wheel, "--test-command", command, "--test-timeout", 3)))
    assert [finding["code"] for finding in findings] == ["test-failed", "test-timeout"]
    assert not running(word) and list((lab.folder / "project/tmp").iterdir()) == []


@pytest.mark.parametrize(("machine", "number"), [("this", signal.SIGINT), ("root without bubblewrap", signal.SIGTERM)])
def test_an_interrupt_leaves_nothing(lab, wheel, machine, number):
    word = uuid.uuid4().hex
    with start(lab, machine, wheel, "--test-command", f"{leaving_a_daemon(word)}; sleep 600") as process:
        while not running(word):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(number)
        assert process.wait(60) in (-number, 128 + number)
    assert not running(word) and list((lab.folder / "project/tmp").iterdir()) == []
