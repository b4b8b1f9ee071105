"""Each finding code has a test."""

import ast

import wheelfix
from wheelfix._model.codes import Code

from support.lab import PROJECT


def test_every_code_that_is_reported_is_named_by_a_test():
    # Only a whole string counts, so neither a comment nor the list of released codes does.
    nodes = (node for path in (PROJECT / "tests").rglob("test_*.py") for node in ast.walk(ast.parse(path.read_text())))
    named = {node.value for node in nodes if isinstance(node, ast.Constant)}
    assert [code.value for code in Code if code.severities and code.value not in named] == []


def test_settings_may_name_a_code_that_is_never_reported(lab):
    retired = [code.value for code in Code if not code.severities]
    wheel = lab.wheel(lab.extension("42"))
    assert retired and wheelfix.show(wheel, fail_on=retired) == wheelfix.show(wheel, ignore=retired)
    assert wheelfix.show(wheel, fail_on=retired).status == "repairable"
