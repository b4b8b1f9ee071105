"""A repair refuses what pip and uv both refuse, and warns of what one of them does."""

import subprocess
import sys

import pytest

import wheelfix
from wheelfix._wheel.metadata import parse_fields
from wheelfix._wheel.names import parse_name

from support.lab import INFO, assert_found, contents, environment, need, select, write_zip

HEAD = "Metadata-Version: 2.4\nName: pkg\nVersion: 1.0\n"
METADATA, ENTRY_POINTS = f"{INFO}/METADATA", f"{INFO}/entry_points.txt"


def count_accepting_installers(lab, wheel):
    """Count the installers, of pip and uv, that install the wheel."""
    commands = [[need("pip"), "install"], [need("uv"), "pip", "install", "--no-cache", "-p", sys.executable]]
    runs = ([*command, "--no-index", "--prefix", lab.prefix / str(n), wheel] for n, command in enumerate(commands))
    return sum(subprocess.run(run, capture_output=True, env=environment()).returncode == 0 for run in runs)


@pytest.mark.parametrize(
    ("member", "text", "severity"),
    [
        (METADATA, HEAD + "Requires-Dist: a; os_name in 'nt,java'\nRequires-Python: >=3.6,\n", None),
        (METADATA, HEAD + "stray text\nRequires-Dist: ((\n", None),
        (METADATA, HEAD.replace("1.0", "2.0"), "warning"),
        (METADATA, HEAD + "Requires-Dist: a>=1.*,!=3.0*; extra == 'x'\n", "error"),
        (METADATA, HEAD + "Requires-Dist: a>=1<2; extra == 'x'\n", "error"),
        (METADATA, HEAD + "Requires-Python: >=3.6 <4\n", "warning"),
        (METADATA, HEAD + "Requires-Dist: a (>=1.0.*.x; extra == 'x'\n", "error"),
        (METADATA, HEAD.replace("pkg", "other"), "error"),
        (METADATA, HEAD.replace("Version: 1.0\n", ""), "error"),
        (METADATA, "stray text\n" + HEAD, "error"),
        (ENTRY_POINTS, "[console_scripts]\na = pkg:f\na = pkg:g\n", "warning"),
        (ENTRY_POINTS, "[console_scripts]\na = p-g:f\n", "warning"),
        (ENTRY_POINTS, "[console_scripts]\na = pkg\n", "error"),
        (ENTRY_POINTS, "[console_scripts]\na = pkg:\n", "error"),
        (ENTRY_POINTS, "[console_scripts]\na = pkg: [x]\n", "error"),
        (ENTRY_POINTS, "[console_scripts]\n../a = pkg:f\n", "error"),
        (ENTRY_POINTS, "[plugins]\nnonsense\n", "error"),
        ("pkg-1.0.data/scripts/folder/a", "", "warning"),
    ],
)
def test_the_verdict_follows_the_real_installers(lab, member, text, severity):
    wheel = lab.wheel({"pkg/__init__.py": "", member: text}, tag="py3-none-any", pure=True)
    write_zip(wheel, contents(wheel) | {member: text.encode()})
    assert count_accepting_installers(lab, wheel) == {None: 2, "warning": 1, "error": 0}[severity]
    entry = lab.report("repair", wheel, "-w", lab.out, "--allow-pure-python-wheel")
    assert {finding["severity"] for finding in select(entry["findings"], "uninstallable")} == {severity} - {None}
    assert bool(list(lab.out.glob("*"))) == (severity != "error")


def test_a_wheel_with_binaries_is_refused_too(lab):
    wheel = lab.wheel(lab.chain(), metadata="Requires-Dist: numpy (>=1\n")
    lab.refuse_with("uninstallable", wheel, file=METADATA, naming=["numpy (>=1"])
    assert lab.report("show", wheel)["status"] == "refused"
    assert len(select(lab.report("check", wheel)["findings"], "uninstallable")) == 1


@pytest.mark.parametrize(
    "name",
    [
        "pkg-1.0_1-py3-none-any.whl",
        "pkg-1.0foo-py3-none-any.whl",
        "_pkg-1.0-py3-none-any.whl",
        "pké-1.0-py3-none-any.whl",
        "pkg-1.0-1\r-py3-none-any.whl",
        "pkg-1.0-py3-none-any copy.whl",
        "pkg-1.0-py3-none-any-.whl",
        "pkg-1.0-py3-none-any.zip",
        "pkg-1.0-none-any.whl",
        "",
    ],
)
def test_a_name_that_is_not_a_wheel_name_is_refused(name):
    with pytest.raises(wheelfix.WheelfixError) as refusal:
        parse_name(name)
    assert_found(refusal.value.findings, "bad-name")


def test_folded_fields_are_joined_and_the_description_is_no_field():
    assert parse_fields("A: one\r\n\ttwo \r\nB:\r\n\r\nC: text") == (("A", "one two"), ("B", ""))
