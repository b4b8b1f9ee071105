"""--help."""

import re
import shlex

import pytest

from wheelfix._frontend.cli.arguments import GROUPS, parse_arguments
from wheelfix._frontend.settings import ALL_SPECS
from wheelfix._model.options import COMMANDS


def test_every_flag_stands_under_one_heading():
    assert sorted(" ".join(GROUPS.values()).split()) == sorted(name for name, s in ALL_SPECS.items() if s.commands)


def test_the_common_options_come_first(lab):
    text = lab.run("repair", "--help").stdout
    assert re.findall(r"^  (-[-\w]+)", text, re.MULTILINE)[:3] == ["-w", "--plat", "--retarget"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_ends_with_two_examples_that_parse(lab, command):
    *_, heading, first, second = lab.run(command, "--help").stdout.splitlines()
    assert heading == "examples:"
    assert [parse_arguments(shlex.split(line)[1:])[0] for line in (first, second)] == [command, command]
