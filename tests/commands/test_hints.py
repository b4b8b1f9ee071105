"""The hints about tags. Each is followed, and must then succeed."""

import shlex

import pytest

import wheelfix

from support.lab import platforms

OLD = "manylinux_2_17_x86_64"


def follow(lab, wheel, *arguments, env=None):
    """Run the command that a refusal gives, and return the tags of its output."""
    lab.refuse(wheel, *arguments, naming=[], env=env)
    (hint,) = (line for line in lab.said.splitlines() if line.startswith("hint: ") and "wheelfix repair" in line)
    assert lab.run(*shlex.split(hint.partition("wheelfix ")[2]), env=env).returncode == 0, lab.said
    return platforms(*lab.out.iterdir())


def test_a_refused_tag_gives_the_whole_command(lab):
    wheel = lab.wheel(lab.referring_to("pthread_create"), folder="a folder")
    assert OLD in follow(lab, wheel, "--plat", OLD, "--strip")
    assert OLD in follow(lab, wheel, env={"AUDITWHEEL_PLAT": OLD})
    with pytest.raises(wheelfix.RefusedError, match=r"succeeds: add --retarget\n"):
        wheelfix.repair(wheel, lab.out, plat=OLD)


@pytest.mark.parametrize("options", [[], ["--retarget"]])
def test_where_the_tag_is_out_of_reach_the_command_is_for_the_oldest_that_is_not(lab, options):
    module = lab.extension("1", prelude="void twalk_r(), *p[] = {twalk_r, pthread_key_create};")
    lab.refuse(lab.wheel(module), f"--plat={OLD}", *options, naming=["twalk_r"])
    assert follow(lab, lab.wheel(module), f"--plat={OLD}", *options) == ["manylinux_2_31_x86_64"]


def test_the_command_vendors_another_system_library_that_is_too_old(lab):
    library = lab.library("lib/libX11.so.6", "char XSetIOErrorExitHandler;")
    wheel = lab.wheel(lab.referring_to("XSetIOErrorExitHandler", library))
    assert OLD in follow(lab, wheel, "--plat", OLD, "--lib-dir", library.parent)


def test_no_command_is_given_where_none_succeeds(lab):
    lab.refuse(lab.wheel(lab.referring_to("__rseq_size")), "--plat", OLD, naming=["even with --retarget"])
    assert "wheelfix repair" not in lab.said
    wheel = lab.wheel(lab.referring_to("statx"))
    lab.refuse(wheel, "--plat", OLD, env={"CC": "absent-cc"}, naming=["even with --retarget", "absent-cc"])
    assert "wheelfix repair" not in lab.said


@pytest.mark.parametrize(("symbol", "told"), [("pthread_create", True), ("statx", False), ("__rseq_size", False)])
def test_a_repair_that_ends_above_2_28_says_that_it_can_be_lowered(lab, symbol, told):
    lab.repair(lab.wheel(lab.referring_to(symbol)))
    assert lab.said.count("--retarget") == told
