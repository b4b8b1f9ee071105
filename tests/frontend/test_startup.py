"""How the command line starts: what it imports, where it runs, and that ordinary Python tools work on it."""

import pstats
import signal
import subprocess
import sys

import pytest

from support.lab import environment, sh

RUN = "import runpy; runpy.run_module('wheelfix', run_name='__main__')"
CTRL_C_WHILE_IMPORTING = """
import os, signal, sys
# A test run in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0].startswith(("wheelfix._commands", "wheelfix._elf")):
        os.kill(os.getpid(), signal.SIGINT)
sys.addaudithook(interrupt)
"""


def python(lab, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(), cwd=lab.folder)


def test_cprofile_writes_the_profile_of_a_repair(lab):
    profile, wheel = lab.folder / "profile", lab.wheel(lab.chain())
    sh(sys.executable, "-m", "cProfile", "-o", profile, "-m", "wheelfix", "repair", wheel, "-w", lab.out)
    assert "repair_all" in pstats.Stats(str(profile)).get_stats_profile().func_profiles
    assert lab.answer(*lab.out.iterdir()) == "42"


def test_a_plain_repair_imports_no_other_command_and_no_optional_package(lab):
    done = python(lab, "-X", "importtime", "-m", "wheelfix", "repair", lab.wheel(lab.chain()), "-w", lab.out)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "wheelfix._commands.repair" in imported
    others = {f"wheelfix._commands.{name}" for name in ("show", "check", "test", "doctor")}
    assert not imported & {*others, "installer", "rattler", "rich"}


def test_ctrl_c_while_the_pipeline_is_imported_shows_no_traceback(lab):
    done = python(lab, "-c", CTRL_C_WHILE_IMPORTING + RUN, "repair", "a.whl")
    assert (done.returncode, done.stderr) == (-signal.SIGINT, "wheelfix: stopped by SIGINT\n")


def test_another_system_is_told_that_the_commands_need_linux(lab):
    prelude = "import sys; sys.platform = 'freebsd14'; sys.modules['wheelfix._elf'] = None; "
    done = python(lab, "-c", prelude + RUN, "repair", "a.whl")
    assert (done.returncode, done.stderr) == (2, "error: wheelfix's commands run only on Linux\n")


@pytest.mark.parametrize("words", ["test", "repair --test", "repair --trace --test-command true", "check --oldest"])
def test_a_command_that_needs_the_test_extra_names_it(lab, words, monkeypatch):
    wheel = lab.repair(lab.wheel(lab.chain()))
    monkeypatch.setenv("WHEELFIX_CACHE", str(lab.folder / "cache"))
    prelude = "import sys; sys.modules.update(installer=None, rattler=None); "
    done = python(lab, "-c", prelude + RUN, *words.split(), wheel)
    assert done.returncode == 1 and "wheelfix[test]" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
