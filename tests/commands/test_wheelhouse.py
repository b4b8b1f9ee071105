"""Many wheels in one run, and what the user sees of it."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios

import pytest

from support.lab import CP, WHEELFIX, environment, need


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def statuses(done):
    return [wheel["status"] for wheel in json.loads(done.stdout)["wheels"]]


@pytest.fixture
def mixed(lab):
    module = lab.chain()
    lab.wheel(module, name="a")
    lab.wheel(lab.extension("42", lab.library("libgone.so"), name="b.so"), name="b")
    lab.wheel({"c.py": ""}, name="c", tag="py3-none-any", pure=True)
    lab.wheel({"d.pyd": "MZ"}, name="d", tag=f"{CP}-{CP}-win_amd64")
    repaired = lab.repair(lab.wheel(module, name="e", folder="other"))
    repaired.rename(lab.folder / "in" / repaired.name)
    (lab.folder / "in/f-1.0-py3-none-any.whl").write_text("<html>")
    (lab.folder / "in/notes.txt").write_text("")
    return lab.folder / "in"


def test_one_failure_never_stops_the_rest(lab, mixed):
    done = lab.run("repair", mixed, "-w", lab.out, "--json")
    assert done.returncode == 1
    assert statuses(done) == ["repaired", "failed", "unchanged", "unchanged", "unchanged", "failed"]
    assert "libgone.so" in done.stderr
    before, after = snapshot(mixed), snapshot(lab.out)
    assert sorted(name[0] for name in after) == ["a", "c", "d", "e"]
    assert sorted(name[0] for name in after if before.get(name) == after[name]) == ["c", "d", "e"]


def test_the_report_has_a_line_for_each_wheel_that_changed_or_failed(lab, mixed):
    done = lab.run("repair", mixed, "-w", lab.out, "-j", "1")
    repaired, counts = done.stdout.splitlines()
    assert re.match(rf"repaired +a-1\.0-{CP}-{CP}-manylinux.*: vendored libouter.so.1 and 1 library", repaired)
    assert counts.startswith("6 wheels: 2 failed, 1 repaired, 3 unchanged")
    missing, broken, *hints = done.stderr.splitlines()
    assert re.match(r"failed .*/b-1.0.*libgone.so is missing", missing) and re.match(r"failed .*/f-1.0", broken)
    assert re.match("hint: for b, .*--lib-dir", hints[0]) and len(hints) <= 2


def test_the_line_of_a_lowered_wheel_says_so_and_names_no_shim(lab):
    for name in "ab":
        lab.wheel(lab.referring_to("statx"), name=name)
    lines = lab.run("repair", "in", "--retarget", "--plat", "manylinux2014_x86_64").stdout.splitlines()
    assert [line.rpartition(".whl")[2] for line in lines[:2]] == [": lowered"] * 2


def test_a_warning_is_given_once_with_the_wheels_that_it_concerns(lab):
    module = lab.extension("42", "-Wl,-z,execstack")
    for number in range(6):
        lab.wheel(module, name=f"p{number}")
    warning, wheels = lab.run("repair", "in", "--allow-execstack").stderr.splitlines()[:2]
    assert "[executable-stack-waived]" in warning and wheels == "  in p0, p1, p2, p3, p4, p5"
    assert lab.said.count("warning:") == 1


def test_a_hint_for_a_wheel_that_moved_says_which_folder_to_repair(lab):
    library = lab.library("libouter.so.1", "int outer;")
    lab.wheel({"a/libouter.so": library, "a/libouter.so.1": library}, name="a", folder="wheelhouse")
    lab.wheel(lab.extension("42"), name="b", folder="wheelhouse")
    lab.run("repair", "wheelhouse")
    lab.assert_said("--dedupe", "wheelhouse/.originals; to follow a warning's hint, repair that folder")
    assert lab.run("repair", "wheelhouse/.originals", "--dedupe", "--fail-on", "warning").returncode == 0, lab.said


def test_a_verbose_run_ends_with_a_table(lab, mixed):
    table = lab.run("repair", mixed, "-w", lab.out, "-v").stdout.rpartition("\n\n")[2].splitlines()
    assert re.fullmatch(rf"repaired +manylinux_2_5_x86_64 +[\d.]+ kB +a-1\.0-{CP}-{CP}-linux_x86_64\.whl", table[1])
    assert [row.split()[0] for row in table[1:-1]] == ["repaired", "failed", *["unchanged"] * 3, "failed"]
    assert table[-1] == "6 wheels: 2 failed, 1 repaired, 3 unchanged"


def test_show_and_check_take_folders(lab, mixed):
    assert statuses(lab.run("show", mixed, "--json")) == ["repairable", "refused", *["unchanged"] * 3, "failed"]
    assert statuses(lab.run("check", mixed, "--json")) == ["failed", "failed", *["passed"] * 3, "failed"]


def test_an_empty_folder_and_a_wrong_path_are_failures(lab):
    (lab.folder / "empty").mkdir()
    assert statuses(lab.run("repair", "empty", "none.whl", "--json")) == ["failed", "failed"]
    lab.assert_found("unreadable", file="empty", naming=[".whl"])
    lab.assert_found("unreadable", file="none.whl", naming=["No such file or directory"])


def test_in_a_folder_a_true_tag_is_good_enough_but_a_false_or_distant_one_is_not(lab):
    true = lab.wheel(lab.extension("42"), name="a", tag=f"{CP}-{CP}-manylinux_2_28_x86_64")
    lab.wheel(lab.referring_to("statx"), name="b", tag=f"{CP}-{CP}-manylinux_2_27_x86_64")
    assert statuses(lab.run("repair", "in", "--json")) == ["unchanged", "repaired"]
    assert lab.report("repair", true)["tag"] == "manylinux_2_5_x86_64"
    assert statuses(lab.run("repair", "in", "--json", "--plat", "manylinux_2_17_x86_64")) == ["repaired", "failed"]


def test_in_a_folder_a_target_for_another_platform_is_passed_over(lab):
    program = lab.compile("tool", "int main(void) {}", cc="musl-gcc")
    wheel = lab.wheel({"pkg/tool": program}, tag="py3-none-musllinux_1_2_x86_64")
    env = {"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"}
    assert statuses(lab.run("repair", "in", "--json", env=env)) == ["unchanged"]
    lab.refuse_with("wrong-platform", wheel, env=env, naming=["musl", "AUDITWHEEL_PLAT"])


def test_an_input_is_never_replaced_with_other_bytes(lab):
    wheel = lab.wheel(lab.chain())
    (lab.folder / "link").symlink_to("in")
    before = snapshot(wheel.parent)
    assert lab.run("repair", wheel, "-w", "link", "--no-update-tags", "--json").returncode == 1
    lab.assert_found("would-replace-input", severity="error", file=wheel)
    assert snapshot(wheel.parent) == before


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--max-size", "1"], 1)])
def test_an_unchanged_wheel_in_its_own_folder_is_neither_copied_nor_removed(lab, options, status):
    folder = lab.wheel({"c.py": ""}, tag="py3-none-any", pure=True).parent
    before = snapshot(folder)
    # A temporary file would give the folder a new time.
    os.utime(folder, (0, 0))
    assert lab.run("repair", folder, "-w", folder, *options).returncode == status
    assert (snapshot(folder), folder.stat().st_mtime) == (before, 0)


@pytest.mark.parametrize("second_tag", [f"{CP}-{CP}-linux_x86_64", "py3-none-any"])
def test_two_results_under_one_name_fail_and_name_both(lab, second_tag):
    wheels = [lab.wheel(lab.extension("1"), folder="mkl"), lab.wheel(lab.extension("2"), tag=second_tag, folder="blas")]
    assert statuses(lab.run("repair", *wheels, "-w", lab.out, "--json")) == ["failed", "failed"]
    assert len(lab.found("output-collision", severity="error", naming=wheels)) == 2
    assert snapshot(lab.out) == {}


def test_identical_results_may_share_a_name(lab):
    module = lab.chain()
    wheels = [lab.wheel(module, folder=folder) for folder in ("one", "two")]
    assert statuses(lab.run("repair", *wheels, "-w", lab.out, "--json")) == ["repaired", "repaired"]
    assert len(snapshot(lab.out)) == 1


def test_a_shared_library_is_patched_once_and_the_bytes_match_separate_runs(lab):
    module = lab.chain()
    wheels = [lab.wheel(module, name=f"p{number}") for number in range(4)]
    alone = {(out := lab.repair(wheel, "--patchelf", need("patchelf"))).name: out.read_bytes() for wheel in wheels}
    counter = lab.folder / "patchelf"
    counter.write_text(f'#!/bin/sh\necho "$1" >>{lab.folder}/calls\nexec {need("patchelf")} "$@"\n')
    counter.chmod(0o755)
    assert lab.run("repair", *wheels, "-w", "batch", "-j", "4", "--patchelf", counter).returncode == 0
    assert snapshot(lab.folder / "batch") == alone
    assert (lab.folder / "calls").read_text().count("--set-soname") == 2


def test_a_dry_run_prints_the_plan_and_writes_nothing(lab):
    assert lab.run("repair", lab.wheel(lab.chain(), pure=True), "-w", lab.out, "--dry-run").returncode == 0
    lab.assert_said("pkg/ from purelib", f"libinner.so.2 from {lab.build / 'lib'} (RUNPATH)", "nothing was written")
    assert not lab.out.exists()


def test_quiet_prints_only_errors_and_verbose_lists_every_library(lab):
    wheel = lab.wheel(lab.chain())
    lab.repair(wheel, "-q", "--exclude", "nothing")
    assert lab.said == ""
    lab.repair(wheel, "-v")
    lab.assert_said("libinner.so.2 from", "needed by libouter.so.1")
    lab.refuse(wheel, "-q", "--deny", "libinner*", naming=["libinner.so.2"])


def test_a_log_gets_whole_plain_reports(lab):
    module = lab.chain()
    for number in range(12):
        lab.wheel(module, name=f"p{number}")
    text = lab.run("repair", "in", "-w", lab.out, "-j", "6", "-v").stdout
    reports = re.findall(r"^in/(p\d+)-.*\n(?:  (?!wrote).*\n)+  wrote .*/(p\d+)-", text, re.MULTILINE)
    assert len(reports) == 12 and all(title == written for title, written in reports)
    assert "\x1b" not in text


def on_terminal(lab, *arguments, env=None):
    """What a terminal of 80 columns receives."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    env = environment({"TERM": "xterm", **(env or {})})
    with subprocess.Popen([*WHEELFIX, *arguments], stdout=theirs, stderr=theirs, cwd=lab.folder, env=env):
        os.close(theirs)
        received = b""
        try:
            while chunk := os.read(ours, 4096):
                received += chunk
        except OSError:
            os.close(ours)
    return received.decode()


def test_a_terminal_gets_colour_unless_no_color_is_set(lab):
    for name in ("a_rather_long_name", "b"):
        lab.wheel(lab.chain(), name=name)
    assert "\x1b[32m" in on_terminal(lab, "repair", "in")
    plain = on_terminal(lab, "repair", "in", "-v", env={"NO_COLOR": 1})
    assert not re.search(r"\x1b\[[\d;]*m", plain)
    assert max(map(len, plain.rpartition("\r\n\r\n")[2].splitlines())) <= 80


def test_long_work_on_a_terminal_gets_a_progress_bar(lab):
    slow = lab.folder / "patchelf"
    slow.write_text(f'#!/bin/sh\n[ "$1" = --version ] && sleep 3\nexec {need("patchelf")} "$@"\n')
    slow.chmod(0o755)
    received = on_terminal(lab, "repair", str(lab.wheel(lab.chain())), "--patchelf", str(slow))
    assert re.search(r"patching.*\d+%", received) and "wrote" in received
    assert received.rfind("\x1b[?25h") > received.rfind("\x1b[?25l"), "the cursor stays hidden"
