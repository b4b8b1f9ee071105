"""--fail-on and --ignore, in each kind of command and front end."""

import shutil

import pytest

import wheelfix
from wheelfix._commands.batch import triaged
from wheelfix._commands.doctor.tree import Report
from wheelfix._model.findings import Triage, error, note, warning

IDLE = ["--exclude", "libnothing*"]


@pytest.mark.parametrize(
    ("triage", "expected"),
    [
        (Triage(), {"bad-zip": "error", "linux-tag": "warning", "copyleft": "note"}),
        (Triage(fail_on=["warning"]), {"bad-zip": "error", "linux-tag": "error", "copyleft": "note"}),
        (Triage(fail_on=["copyleft"]), {"bad-zip": "error", "linux-tag": "warning", "copyleft": "error"}),
        (Triage(["warning"], ["linux-tag"]), {"bad-zip": "error", "copyleft": "note"}),
        (Triage(ignore=["bad-zip", "linux-tag", "copyleft"]), {"bad-zip": "error"}),
    ],
)
def test_the_severity_that_each_finding_ends_with(triage, expected):
    findings = triage.apply([error("bad-zip", ""), warning("linux-tag", ""), note("copyleft", "")])
    assert {finding.code: finding.severity for finding in findings} == expected
    assert triage.apply(findings) == findings


def test_a_repair_that_fails_on_a_warning_writes_nothing(lab):
    wheel = lab.wheel(lab.chain())
    for chosen in ("unmatched-pattern", "warning"):
        lab.refuse_with("unmatched-pattern", wheel, *IDLE, "--fail-on", chosen, naming=[f"--fail-on {chosen}"])
    repaired = lab.repair(wheel, *IDLE, "--fail-on", "warning", "--ignore", "unmatched-pattern", "--json")
    assert not lab.found("unmatched-pattern")
    assert lab.answer(repaired) == "42"


def test_an_error_cannot_be_ignored(lab):
    wheel = lab.wheel(lab.chain())
    shutil.rmtree(lab.build)
    lab.refuse_with("missing-library", wheel, "--ignore", "missing-library", naming=["--ignore missing-library"])


def test_show_and_check_fail_on_a_warning(lab):
    wheel = lab.wheel(lab.extension("42"))
    assert lab.report("show", wheel, *IDLE)["status"] == "repairable"
    assert lab.report("show", wheel, *IDLE, "--fail-on", "warning")["status"] == "refused"
    assert lab.run("check", wheel).returncode == 0
    assert lab.run("check", wheel, "--fail-on", "linux-tag").returncode == 1
    assert lab.report("check", wheel, "--ignore", "linux-tag")["findings"] == []


def test_a_report_on_a_file_fails_on_a_warning():
    report = Report(input="a.so", status="passed", findings=(warning("page-alignment", ""),))
    assert triaged(report, Triage(["warning"])).status == "failed"
    assert triaged(report, Triage(["warning"], ["page-alignment"])) == Report(input="a.so", status="passed")


def test_the_warning_of_a_dry_run_about_two_wheels_can_fail_it(lab):
    wheels = [lab.wheel(lab.extension("42"), folder=folder) for folder in ("one", "other")]
    assert lab.run("repair", *wheels, "--dry-run", "--json", "--fail-on", "output-collision").returncode == 1
    assert len(lab.found("output-collision", severity="error")) == 2


def test_the_settings_and_the_api(lab):
    wheel = lab.wheel(lab.extension("42"))
    (lab.folder / "pyproject.toml").write_text('[tool.wheelfix]\nfail-on = "warning"\n')
    lab.refuse_with("unmatched-pattern", wheel, *IDLE)
    assert not wheelfix.check(wheel, fail_on="warning").ok
    assert wheelfix.check(wheel, fail_on="warning", ignore=["linux-tag"]).ok
    with pytest.raises(wheelfix.RefusedError):
        wheelfix.repair(wheel, lab.out, exclude="libnothing*", fail_on=["warning"])
    with pytest.raises(wheelfix.UsageError):
        wheelfix.Options(ignore=["warning"])


@pytest.mark.parametrize("command", ["repair", "show", "check", "doctor", "lddtree"])
def test_an_unknown_code_is_wrong_usage(lab, command):
    lab.misuse(command, "a.whl", "--ignore", "copy-left", naming=["copy-left"], hint=["copyleft"])


def test_a_code_cannot_both_fail_and_be_ignored(lab):
    lab.misuse("repair", "a.whl", "--ignore", "copyleft", "--fail-on", "copyleft", naming=["contradicts"])
