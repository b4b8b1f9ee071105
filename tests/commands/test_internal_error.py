"""A bug in wheelfix is reported as one, and costs only the wheel that met it."""

import json
import sys

import pytest

import wheelfix
from wheelfix._commands import repair
from wheelfix._frontend.cli.console import Console
from wheelfix._frontend.cli.main import main

from support.lab import assert_found, environment


@pytest.fixture
def bug(monkeypatch):
    """Have the repair of the distribution `unlucky` fail when its draft is already written."""
    original = repair._with_contents

    def failing(result, *arguments):
        if result.input.name.startswith("unlucky"):
            raise ZeroDivisionError("a planted bug")
        return original(result, *arguments)

    monkeypatch.setattr(repair, "_with_contents", failing)


def test_the_other_wheels_are_still_repaired(lab, bug, capsys):
    module = lab.extension("42")
    wheels = [str(lab.wheel(module, name=name)) for name in ("unlucky", "pkg")]
    console = Console(sys.stdout, sys.stderr, {})
    assert main(["repair", "--json", "-w", str(lab.out), *wheels], console, environment()) == 1
    failed, repaired = json.loads(capsys.readouterr().out)["wheels"]
    assert_found(failed["findings"], "internal-error", severity="error", naming=[wheels[0], "a planted bug", __file__])
    (output,) = lab.out.iterdir()
    assert repaired["status"] == "repaired" and lab.answer(output) == "42"


def test_the_api_raises_its_own_error_with_the_cause(lab, bug):
    with pytest.raises(wheelfix.WheelfixError) as caught:
        wheelfix.repair(lab.wheel(lab.extension("42"), name="unlucky"), lab.out, ignore=["internal-error"])
    assert_found(caught.value.findings, "internal-error", severity="error")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert not list(lab.out.glob("*"))
