"""A member's name may hold control characters, which installers accept and a terminal would obey."""

import pytest


@pytest.mark.parametrize("character", ["\t", "\x1b", "\x9b"], ids=["tab", "escape", "C1"])
def test_the_name_stays_and_is_escaped_in_the_warning(lab, character):
    name = f"pkg/a{character}[2Jb.txt"
    wheel = lab.wheel({"pkg/__init__.py": "", "pkg/native.so": lab.extension("42"), name: "kept"})
    repaired = lab.repair(wheel)
    lab.assert_said("[control-characters]", "[2Jb.txt")
    assert character not in lab.said
    assert lab.answer(repaired) == "42" and (lab.platlib / name).read_text() == "kept"
    lab.report("check", repaired)
    lab.assert_found("control-characters", severity="warning", naming=[name])
