"""wheelfix.repair, show and check, as a program uses them."""

import dataclasses
import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import wheelfix
from wheelfix import BadWheelError, MachineError, Options, RefusedError, UsageError, WheelfixError

from support.lab import environment, need, platforms, sh, vendored


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)


def wheel_with_missing_library(lab):
    return lab.wheel(lab.extension("1", lab.library("gone/libgone.so"), name="bad.so"), name="bad")


def test_the_results_tell_what_was_done(lab):
    wheel = lab.wheel(lab.chain())
    shown, before, result = wheelfix.show(wheel), wheelfix.check(wheel), wheelfix.repair(wheel, lab.out)
    assert (result.input, result.status, [result.output]) == (wheel, "repaired", list(lab.out.iterdir()))
    assert result.size == result.output.stat().st_size and result.tag in platforms(result.output)
    assert sorted(library.name for library in result.vendored) == vendored(result.output)
    assert (shown.ok, shown.status, shown.tag, shown.vendored) == (True, "repairable", result.tag, result.vendored)
    assert not before.ok and wheelfix.check(result.output).ok
    assert lab.answer(result.output) == "42"


def test_options_and_results_are_frozen_throughout_and_pickle(lab):
    wheel = lab.wheel(lab.chain())
    options = Options(exclude=["libinner*"], lib_dir=[lab.build], wheel_dir=lab.out)
    ladder = wheelfix.show(lab.wheel(lab.referring_to("getrandom"), name="new"))
    result = wheelfix.repair(wheel, options=options)
    assert ladder.ladder and result.findings and result.vendored
    for record in (options, result, ladder, wheelfix.check(wheel), ladder.ladder[0], *result.findings):
        copy = pickle.loads(pickle.dumps(record))
        # Only a record with nothing mutable inside has a hash.
        assert copy == record and hash(copy) == hash(record)
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(record, dataclasses.fields(record)[0].name, None)


def test_each_failure_has_its_error_and_pickles(lab):
    good, cut = lab.wheel(lab.chain()), lab.wheel({}, name="cut")
    cut.write_bytes(b"PK")
    calls = [
        (
            RefusedError,
            "missing-library",
            "libgone.so",
            lambda: wheelfix.repair(wheel_with_missing_library(lab), lab.out),
        ),
        (
            RefusedError,
            "pure-wheel",
            "--allow-pure-python-wheel",
            lambda: wheelfix.repair(lab.wheel({}, name="pure"), lab.out),
        ),
        (BadWheelError, "bad-zip", cut.name, lambda: wheelfix.check(cut)),
        (BadWheelError, "unreadable", "absent", lambda: wheelfix.show(lab.folder / "absent-1-py3-none-any.whl")),
        (UsageError, "usage", "is a folder", lambda: wheelfix.repair(good.parent, lab.out)),
        (MachineError, "system-error", "Not a directory", lambda: wheelfix.repair(good, good / "out")),
        (UsageError, "usage", "the nearest is exclude", lambda: wheelfix.repair(good, lab.out, exclued=["x"])),
        (UsageError, "usage", "true or false", lambda: wheelfix.show(good, strip="yes")),
        (UsageError, "usage", "not a platform tag", lambda: wheelfix.show(cut, plat="manylinux")),
        (UsageError, "usage", "wheelfix.Options", lambda: wheelfix.show(good, {"strip": True})),
        (UsageError, "usage", "must be a path", lambda: wheelfix.repair([good], lab.out)),
        (UsageError, "usage", "NUL", lambda: wheelfix.check("a\0.whl")),
    ]
    for kind, code, phrase, call in calls:
        with pytest.raises(WheelfixError) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert type(copy) is kind and phrase in str(copy), copy
        assert copy.findings == caught.value.findings
        assert (copy.findings[0].code, copy.findings[0].severity) == (code, "error")
    assert not list(lab.out.glob("*"))


def test_a_verdict_of_show_or_check_is_a_result(lab):
    wheel = wheel_with_missing_library(lab)
    for result in (wheelfix.show(wheel), wheelfix.check(wheel)):
        assert not result.ok and "libgone.so" in {finding.library for finding in result.findings}


@pytest.mark.parametrize(
    ("call", "keyword"), [(wheelfix.repair, {"pypi": True}), (wheelfix.check, {"test_command": "false"})]
)
def test_a_request_for_another_commands_proof_is_not_passed_over(lab, call, keyword):
    with pytest.raises(wheelfix.UsageError, match=next(iter(keyword))):
        call(lab.wheel(lab.extension("1")), **keyword)


def test_keywords_beat_options_and_no_setting_is_read(lab, monkeypatch):
    wheel = lab.wheel(lab.chain())
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("AUDITWHEEL_PLAT", "manylinux_2_28_x86_64")
    Path("pyproject.toml").write_text("[tool.wheelfix]\nwrong = 1")
    result = wheelfix.repair(wheel, options=Options(exclude="libouter*", only_plat=True), exclude="libinner*")
    assert result.output.parent == Path("wheelhouse") and vendored(result.output) == ["libouter.so.1"]
    assert "manylinux_2_28_x86_64" not in platforms(result.output)


WATCHED = """
import os, signal, sys, threading

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), handlers, threading.active_count(), os.listdir("/proc/self/fd"), os.listdir("tmp")

os.dup2(1, 2)
sys.addaudithook(lambda event, _: event in ("os.chdir", "os.putenv") and print(event))
before = state()
import wheelfix
failures = 0
for wheel in sys.argv[1:]:
    for call in (wheelfix.repair, wheelfix.show, wheelfix.check):
        try:
            call(wheel, jobs=4, exclude="unmatched")
        except wheelfix.WheelfixError:
            failures += 1
print(failures, state() == before)
"""


def test_calls_print_nothing_and_leave_the_process_as_it_was(lab):
    (lab.folder / "tmp").mkdir()
    wheels = [lab.wheel(lab.chain()), wheel_with_missing_library(lab), "absent.whl"]
    env = {"TMPDIR": lab.folder / "tmp"}
    assert sh(sys.executable, "-W", "always", "-c", WATCHED, *wheels, cwd=lab.folder, env=env) == "4 True"


IN_THREADS = """
import sys, threading, wheelfix
from concurrent.futures import ThreadPoolExecutor

start = threading.Barrier(6)

def first(call):
    start.wait()
    return call(sys.argv[1]).status

with ThreadPoolExecutor(6) as pool:
    print(*pool.map(first, [wheelfix.repair, wheelfix.show, wheelfix.check] * 2))
"""


def test_threads_may_make_the_first_calls_together_on_one_wheel(lab):
    said = sh(sys.executable, "-c", IN_THREADS, lab.wheel(lab.chain()), cwd=lab.folder)
    assert said.split() == ["repaired", "repairable", "failed"] * 2
    assert lab.answer(*(lab.folder / "wheelhouse").iterdir()) == "42"


SPAWNED = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, SPAWNED], ids=["threads", "processes"])
def test_an_executor_gives_the_bytes_and_errors_of_plain_calls(lab, executor):
    extension = lab.chain()
    choices = [Options(), Options(exclude="libinner*"), Options(lib_sdir=".vendor"), Options(zip_compression_level=1)]
    jobs = [(lab.wheel(extension, name=f"p{number}"), options) for number, options in enumerate(choices * 2)]
    with executor(3) as pool:
        refused = pool.submit(wheelfix.repair, wheel_with_missing_library(lab), lab.out)
        futures = [pool.submit(wheelfix.repair, wheel, lab.out, options) for wheel, options in jobs]
    assert isinstance(refused.exception(), RefusedError) and refused.exception().findings[0].library == "libgone.so"
    for (wheel, options), future in zip(jobs, futures, strict=True):
        result, plain = future.result(), wheelfix.repair(wheel, lab.folder / "plain", options)
        assert result.output.read_bytes() == plain.output.read_bytes()
        assert result == dataclasses.replace(plain, output=result.output)


def test_another_system_gets_an_error_of_the_family(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UsageError, match="only on Linux"):
        wheelfix.show("a-1-py3-none-any.whl")


PROGRAM = """\
from pathlib import Path
import wheelfix

try:
    result: wheelfix.RepairResult = wheelfix.repair(Path("a.whl"), "out", wheelfix.Options(exclude=["x"]), strip=True)
    output: Path = result.output
    names: list[str] = [library.name for library in wheelfix.show("a.whl").vendored]
    passed: bool = wheelfix.check(output).ok
except wheelfix.WheelfixError as error:
    codes: set[str] = {finding.code for finding in error.findings}
# --strict reports an ignore that is not needed, so each of these must be an error.
result.output = Path()  # type: ignore[misc]
size: int = result.size  # type: ignore[assignment]
wheelfix.Options(strip="yes")  # type: ignore[arg-type]
result.status == "failed"  # type: ignore[comparison-overlap]
"""


def test_mypy_accepts_a_users_program_and_catches_its_mistakes(lab):
    (lab.folder / "program.py").write_text(PROGRAM)
    said = sh(need("mypy"), "--strict", "--python-executable", sys.executable, "program.py", cwd=lab.folder)
    assert said.startswith("Success")
