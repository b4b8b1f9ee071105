"""Every command's --json output obeys docs/reference/report.schema.json."""

import json

import pytest
from jsonschema import Draft202012Validator

from support.lab import PROJECT

SCHEMA = json.loads((PROJECT / "docs/reference/report.schema.json").read_text())


def valid(lab, *arguments, status):
    done = lab.run(*arguments, "--json")
    assert done.returncode == status, lab.said
    document = json.loads(done.stdout)
    Draft202012Validator(SCHEMA).validate(document)
    return document


def statuses(document):
    return [entry["status"] for entry in document.get("wheels") or document["files"]]


@pytest.fixture
def wheels(lab):
    """One to repair, one to refuse, one without binaries, and one that is no zip."""
    lab.wheel(lab.chain(), name="a")
    lab.wheel(lab.extension("1", "-Wl,-z,execstack", name="stack.so"), name="b")
    lab.wheel({"c.py": ""}, name="c", tag="py3-none-any", pure=True)
    (lab.folder / "in/d-1.0-py3-none-any.whl").write_text("no zip")
    return lab.folder / "in"


def test_repair(lab, wheels):
    expected = ["repaired", "failed", "unchanged", "failed"]
    assert statuses(valid(lab, "repair", wheels, "--dry-run", status=1)) == expected
    document = valid(lab, "repair", wheels, "-w", lab.out, status=1)
    assert statuses(document) == expected and len(document["wheels"][0]["vendored"]) == 2


def test_show(lab, wheels):
    lab.wheel(lab.referring_to("statx"), name="e")
    document = valid(lab, "show", wheels, status=1)
    assert statuses(document) == ["repairable", "refused", "unchanged", "failed", "repairable"]
    assert document["wheels"][4]["ladder"][0]["blockers"][0]["symbols"] == ["statx"]


def test_check(lab, wheels):
    document = valid(lab, "check", "--load", wheels, status=1)
    assert statuses(document) == ["failed", "failed", "passed", "failed"]
    assert [entry.get("loaded") for entry in document["wheels"]] == [True, True, False, None]


@pytest.mark.parametrize("command", ["doctor", "lddtree"])
def test_doctor_and_lddtree(lab, command):
    module = lab.chain()
    assert statuses(valid(lab, command, module, status=0)) == ["passed"]
    (lab.build / "lib/libinner.so.2").unlink()
    assert statuses(valid(lab, command, module, status=1)) == ["failed"]
    assert statuses(valid(lab, command, "absent.so", status=1)) == ["failed"]


@pytest.mark.parametrize("words", [["repair"], ["show", "--nonsense", "x"], ["doctor", "a", "b"], ["mend"]])
def test_wrong_usage(lab, words):
    assert [finding["code"] for finding in valid(lab, *words, status=2)["findings"]] == ["usage"]


def test_the_schema_rejects_a_field_that_it_does_not_describe(lab):
    Draft202012Validator.check_schema(SCHEMA)
    document = valid(lab, "show", lab.wheel(lab.extension("1")), status=0)
    document["wheels"][0]["new"] = 1
    assert not Draft202012Validator(SCHEMA).is_valid(document)
