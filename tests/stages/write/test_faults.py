"""After a system failure, the input and any earlier output are intact, and no temporary file is left."""

import json
import os
import random
import resource
import shlex
import signal
import subprocess
import sys
import time

import pytest

from support.lab import MODULE, WHEELFIX, Lab, assert_found, contents, environment, findings_in, need, sh, write_zip
from support.zips import simple_wheel

EARLIER = b"an earlier output"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """A wheel that needs two libraries, and its repair."""
    lab = Lab(tmp_path_factory.mktemp("good"))
    wheel = simple_wheel(lab, lab.chain(), {"pkg/noise": random.Random(0).randbytes(3 << 20)})
    return wheel, lab.repair(wheel)


@pytest.fixture
def repair_arguments(lab, good):
    """The arguments of a repair over an earlier output. On teardown, checks that no file has changed."""
    wheel, output = good
    before = wheel.read_bytes()
    (lab.folder / "tmp").mkdir()
    lab.out.mkdir()
    (lab.out / output.name).write_bytes(EARLIER)
    yield ["repair", wheel, "-w", lab.out]
    assert wheel.read_bytes() == before
    assert {path.name: path.read_bytes() for path in lab.out.iterdir()} == {output.name: EARLIER}
    assert list((lab.folder / "tmp").iterdir()) == []


def fail(lab, code, *arguments, preexec_fn=None, **expected):
    done = lab.run(*arguments, "--json", env={"TMPDIR": lab.folder / "tmp"}, preexec_fn=preexec_fn)
    assert done.returncode == 1, lab.said
    return lab.assert_found(code, severity="error", **expected)


def start(lab, *arguments, **popen):
    def default_signals():
        # A test run in the background inherits an ignored SIGINT, and wheelfix respects that.
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    popen = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True} | popen
    env = environment({"TMPDIR": lab.folder / "tmp"})
    return subprocess.Popen([*WHEELFIX, *map(str, arguments)], env=env, preexec_fn=default_signals, **popen)


def mounted(lab, script, *arguments):
    """Run a script, in which "$@" is wheelfix, where it may mount small file systems of its own."""
    unshare = [need("unshare"), "-rm"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", lab.folder], capture_output=True).returncode:
        pytest.skip("this machine does not allow a private mount")
    command = [*unshare, "sh", "-ec", f"exec 2>&1; {script}", "sh", *WHEELFIX, *arguments]
    lab.said = sh(*command, env={"TMPDIR": lab.folder / "tmp"}, cwd=lab.folder)
    assert "Traceback" not in lab.said and "wheelfix failed on" not in lab.said, lab.said
    return lab.said.splitlines()


@pytest.mark.parametrize("limit", ["size=64k", "size=2m", "nr_inodes=2"])
def test_a_full_output_disk(lab, good, repair_arguments, limit):
    name = good[1].name
    script = f"""mount -t tmpfs -o {limit} none out; printf earlier > out/{name}
                 "$@" || echo "status $?"; ls -A out; cat out/{name}"""
    assert mounted(lab, script, *repair_arguments)[-3:] == ["status 1", name, "earlier"]
    lab.assert_said(lab.out / name, "No space left on device")


@pytest.mark.usefixtures("each_editor")
@pytest.mark.parametrize("strip", [[], ["--strip"]], ids=["plain", "strip"])
def test_a_temporary_disk_that_fills_at_any_point(lab, good, strip):
    """With ever more room, each step in turn is the one that fails, until the repair comes out whole."""
    (lab.folder / "tmp").mkdir()
    script = """for size in 4 12 20 28 36 44 52 68 9000; do mount -t tmpfs -o size=${size}k none tmp
                  "$@" > log 2>&1 && break
                  echo "status $? left [$(ls -A tmp out 2>/dev/null | xargs)] $(tr -d '\\n' < log)"
                done"""
    failures = mounted(lab, script, "repair", good[0], "-w", lab.out, "-j", "1", *strip)
    assert len(failures) >= 2
    for line in failures:
        assert line.startswith("status 1 left [tmp:]"), line
        assert f"{lab.folder}/tmp/" in line and "No space left on device" in line, line
    assert lab.answer(*lab.out.iterdir()) == "42"


@pytest.mark.parametrize("command", ["show", "check"])
def test_a_full_temporary_disk_while_a_large_binary_is_read(lab, command):
    (lab.folder / "tmp").mkdir()
    wheel = lab.wheel(lab.extension("big[0]", prelude="char big[9 << 20] = {42};"))
    script = 'mount -t tmpfs -o size=1m none tmp; "$@" || echo "status $?"; ls -A tmp'
    assert mounted(lab, script, command, wheel)[-1] == "status 1"
    lab.assert_said(lab.folder / "tmp", "No space left on device", "TMPDIR")


@pytest.mark.parametrize("folder", ["out", "tmp"])
def test_a_read_only_folder(lab, repair_arguments, folder):
    script = f'mount --bind {folder} {folder}; mount -o remount,bind,ro {folder}; "$@" || echo "status $?"'
    assert mounted(lab, script, *repair_arguments)[-1] == "status 1"
    lab.assert_said(lab.folder / folder, "Read-only file system")


def test_an_output_folder_that_is_a_file(lab, good, repair_arguments):
    folder = lab.out / good[1].name / "below"
    fail(lab, "system-error", *repair_arguments[:-1], folder, file=folder, naming=[folder, "Not a directory"])


def test_a_current_folder_that_is_gone(lab, repair_arguments):
    script = 'mkdir gone; cd gone; rmdir ../gone; TMPDIR=tmp "$@" 2>&1 || echo "status $?"'
    lab.said = sh("sh", "-c", script, "sh", *WHEELFIX, *repair_arguments, "--json", cwd=lab.folder)
    report, _ = json.JSONDecoder().raw_decode(lab.said)
    assert_found(findings_in(report), "system-error", file="tmp", naming=["No such file or directory"])
    assert lab.said.endswith("status 1") and "Traceback" not in lab.said


def test_an_output_name_that_is_a_folder(lab, good):
    (lab.folder / "tmp").mkdir()
    (output := lab.out / good[1].name).mkdir(parents=True)
    fail(lab, "system-error", "repair", good[0], "-w", lab.out, file=output, naming=[output, "Is a directory"])
    assert len(list(lab.out.iterdir())) == 1


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [
        (resource.RLIMIT_FSIZE, 1 << 20, "File too large"),
        (resource.RLIMIT_FSIZE, 16_000, "File"),
        (resource.RLIMIT_NOFILE, 8, "Too many open files"),
    ],
)
def test_a_resource_limit(lab, repair_arguments, limit, value, reason):
    # Whether wheelfix or patchelf meets the limit first decides the code.
    arguments = [*repair_arguments, "--patchelf", need("patchelf")]
    fail(lab, None, *arguments, naming=[reason], preexec_fn=lambda: resource.setrlimit(limit, (value, value)))


def fake_patchelf(lab, code, version="0.19.3"):
    """A patchelf that runs this Python code in place of an edit. real() runs the real patchelf."""
    path = lab.folder / "patchelf"
    (lab.folder / "patchelf.py").write_text(f"""
import os, signal, subprocess, sys, time
output, source = sys.argv[-2:]
def real(*more): subprocess.run([{need("patchelf")!r}, *more, *sys.argv[1:]], check=True)
def write(data): open(output, "wb").write(data)
def flip(section, at=0):
    real()
    words = subprocess.check_output(["readelf", "-SW", output], text=True).split()
    data = bytearray(open(output, "rb").read())
    data[int(words[words.index(section) + 3], 16) + at] ^= 1
    write(data)
{code}
""")
    python = shlex.join([sys.executable, "-S", f"{path}.py"])
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo patchelf {version}\nexec {python} "$@"\n')
    path.chmod(0o755)
    return "--patchelf", path


BAD_PATCHELFS = {
    "fails": ("sys.exit('cannot cope')", "cannot cope"),
    "crashes": ("write(b'half'); os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
    "writes-nothing": ("", "wrote nothing"),
    "writes-an-empty-file": ("write(b'')", "cut short"),
    "writes-noise": ("write(bytes(range(256)))", "no valid ELF header"),
    "changes-nothing": ("write(open(source, 'rb').read())", "not as planned"),
    "cuts-the-file": ("real(); os.truncate(output, os.path.getsize(output) - 9)", "cut short"),
    "adds-a-library": ("real('--add-needed', 'libx.so')", "NEEDED"),
    "damages-code": ("flip('.text')", "code or data changed"),
    "damages-constructors": ("flip('.init_array')", "code or data changed"),
    "damages-relocations": ("flip('.rela.dyn')", "relocations"),
    "damages-the-hash-table": ("flip('.gnu.hash', 16)", "hash tables"),
    "damages-a-symbol": ("flip('.dynsym', 24 + 8)", "addresses"),
    "drops-a-flag": ("real('--no-default-lib')", "instructions to the loader"),
}


def test_the_stand_in_for_patchelf_works_when_it_is_honest(lab, good):
    expected = lab.repair(good[0], "--patchelf", need("patchelf")).read_bytes()
    assert lab.repair(good[0], *fake_patchelf(lab, "real()")).read_bytes() == expected


@pytest.mark.parametrize("kind", BAD_PATCHELFS)
def test_a_patchelf_that_goes_wrong(lab, repair_arguments, kind):
    script, reason = BAD_PATCHELFS[kind]
    code = "tool-failed" if kind in ("fails", "crashes", "writes-nothing") else "patch-failed"
    found = fail(
        lab, code, *repair_arguments, *fake_patchelf(lab, script), naming=[lab.folder / "patchelf", reason, ".so"]
    )
    assert found["file"] in (MODULE, "libouter.so.1", "libinner.so.2")


def test_a_patchelf_that_is_missing_old_or_no_program(lab, repair_arguments):
    fail(
        lab,
        "tool-missing",
        *repair_arguments,
        "--patchelf",
        "/nowhere/patchelf",
        naming=["/nowhere/patchelf"],
        hint=["pip install"],
    )
    fail(lab, "tool-too-old", *repair_arguments, *fake_patchelf(lab, "real()", "0.14.3"), naming=["0.14.3"])
    (path := lab.folder / "patchelf").write_bytes(b"\0")
    fail(lab, "system-error", *repair_arguments, "--patchelf", path, file=path, naming=[path, "Exec format error"])


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_ends_the_run_and_a_patchelf_that_hangs(lab, repair_arguments, number):
    hang = f"write(b'half'); os.mkdir(f'{lab.folder}/pid-{{os.getpid()}}'); time.sleep(900)"
    with start(lab, *repair_arguments, "-j", "3", *fake_patchelf(lab, hang)) as process:
        wait_for(lambda: len(list(lab.folder.glob("pid-*"))) == 3, process)
        process.send_signal(number)
        assert process.communicate(timeout=300)[1] == f"wheelfix: stopped by {number.name}\n"
    assert process.returncode == -number
    assert not any(os.path.exists(f"/proc/{path.name[4:]}") for path in lab.folder.glob("pid-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_while_the_output_is_written(lab, good, number):
    (lab.folder / "tmp").mkdir()
    wheel = write_zip(lab.folder / good[0].name, contents(good[0]) | {"pkg/large": bytes(64 << 20)}, 0)
    lab.out.mkdir()
    earlier = lab.out / good[1].name
    # The run may finish before it can be caught with a draft.
    for _ in range(20):
        earlier.write_bytes(EARLIER)
        with start(lab, "repair", wheel, "-w", lab.out, "-z", "0") as process:
            while process.poll() is None and len(os.listdir(lab.out)) == 1:
                pass
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[1]
        if earlier.read_bytes() == EARLIER:
            break
    assert (process.returncode, earlier.read_bytes()) == (-number, EARLIER)
    assert list(lab.out.glob("*.whl")) == [earlier]
    if number != signal.SIGKILL:
        assert list(lab.out.iterdir()) == [earlier] and list((lab.folder / "tmp").iterdir()) == []
    assert lab.run("repair", good[0], "-w", lab.out).returncode == 0
    assert earlier.read_bytes() == good[1].read_bytes()


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize("command", ["repair", "show", "check"])
def test_a_closed_pipe_stops_only_the_report(lab, good, command, flags):
    (lab.folder / "tmp").mkdir()
    reader, writer = os.pipe()
    os.close(reader)
    with start(lab, command, good[command == "check"], *flags, stdout=writer, cwd=lab.folder) as process:
        os.close(writer)
        assert (process.communicate()[1], process.returncode) == ("", 128 + signal.SIGPIPE)
    written = [path.read_bytes() for path in lab.folder.glob("wheelhouse/*")]
    assert written == [good[1].read_bytes()] * (command == "repair") and list((lab.folder / "tmp").iterdir()) == []


@pytest.mark.parametrize(("redirection", "status"), [("<&- >&- 2>&-", "0"), (">/dev/full 2>&1", "1")])
def test_closed_or_full_standard_streams_do_not_spoil_the_wheel(lab, good, redirection, status):
    assert sh("sh", "-c", f'"$@" {redirection}; echo $?', "sh", *WHEELFIX, "repair", good[0], "-w", lab.out) == status
    assert [path.read_bytes() for path in lab.out.iterdir()] == [good[1].read_bytes()]


def test_runs_into_one_folder_leave_one_whole_wheel(lab, good):
    (lab.folder / "tmp").mkdir()
    stripped = lab.repair(good[0], "--strip").read_bytes()
    target = lab.folder / "new/folder"
    runs = [start(lab, "repair", good[0], "-w", target, *flags) for flags in [[], ["--strip"]] * 3]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0)] * 6
    (output,) = target.iterdir()
    assert output.read_bytes() in (stripped, good[1].read_bytes()) and list((lab.folder / "tmp").iterdir()) == []


def test_an_input_that_changes_during_the_repair_gives_no_output(lab, good):
    (wheel := lab.folder / good[0].name).write_bytes(good[0].read_bytes())
    change = f"real(); file = open({str(wheel)!r}, 'r+b'); file.seek(1 << 20); file.write(b'changed'); file.close()"
    (lab.folder / "tmp").mkdir()
    arguments = ["repair", wheel, "-w", lab.out, *fake_patchelf(lab, change)]
    fail(lab, "verify-failed", *arguments, naming=["pkg/noise"], hint=["changes the input"])
    assert list(lab.out.iterdir()) == []
