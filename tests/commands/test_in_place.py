"""A folder that is repaired into itself, and the publishers' wheels in a folder."""

import json
import shutil
import sys

import pytest

from support.lab import CP, MODULE, sh, vendored

PORTABLE = f"{CP}-{CP}-manylinux_2_28_x86_64"
LOWER = ("--retarget", "--plat", "manylinux2014_x86_64")


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def repair(lab, *arguments):
    """Repair the wheelhouse into itself, and return what it then holds."""
    assert lab.run("repair", "wheelhouse", "--json", *arguments).returncode == 0, lab.said
    return tree(lab.folder / "wheelhouse")


def test_pip_takes_the_output_and_the_input_is_kept(lab):
    wheel = lab.wheel(lab.chain(), folder="wheelhouse")
    pure = lab.wheel({"c.py": ""}, name="c", tag="py3-none-any", pure=True, folder="wheelhouse")
    before = tree(wheel.parent)
    assert repair(lab, "--dry-run") == before
    once = repair(lab)
    lab.assert_found("input-moved", file=f"wheelhouse/.originals/{wheel.name}")
    assert len(once) == 3 and once[f".originals/{wheel.name}"] == before[wheel.name]
    assert once[pure.name] == before[pure.name]
    assert repair(lab) == once
    shutil.rmtree(lab.build)
    sh(sys.executable, "-m", "pip", "install", "--no-index", "-f", wheel.parent, "--target", lab.platlib, "pkg")
    assert lab.python() == "42"


def test_a_run_that_stopped_before_the_move_is_finished_by_the_next(lab):
    wheel = lab.wheel(lab.chain(), folder="wheelhouse")
    whole = repair(lab)
    (wheel.parent / ".originals" / wheel.name).rename(wheel)
    assert repair(lab) == whole


def test_an_input_that_is_built_again_replaces_the_earlier_output_and_nothing_is_lost(lab):
    seen = set()
    for value in ("1", "2", "2", "3"):
        wheel = lab.wheel(lab.extension(value), folder="wheelhouse")
        seen.add(wheel.read_bytes())
        held = set(repair(lab).values())
        assert seen <= held
        seen = held
    assert lab.answer(*wheel.parent.glob("*.whl")) == "3"


def test_an_output_may_take_its_inputs_name(lab):
    wheel = lab.wheel(lab.chain(), folder="wheelhouse")
    before = wheel.read_bytes()
    once = repair(lab, "--no-update-tags")
    assert once.keys() == {wheel.name, f".originals/{wheel.name}"} and once[f".originals/{wheel.name}"] == before
    assert repair(lab, "--no-update-tags") == once
    assert lab.answer(wheel) == "42"


def test_a_link_moves_and_its_target_stays(lab):
    wheel = lab.wheel(lab.extension("1"))
    (lab.folder / "wheelhouse").mkdir()
    (lab.folder / "wheelhouse" / wheel.name).symlink_to(f"../in/{wheel.name}")
    after = repair(lab)
    assert wheel.name not in after and after[f".originals/{wheel.name}"] == wheel.read_bytes()


def test_an_input_that_cannot_be_moved_is_a_failure(lab):
    wheel = lab.wheel(lab.extension("1"), folder="wheelhouse")
    (wheel.parent / ".originals").write_text("")
    assert lab.run("repair", "wheelhouse", "--json").returncode == 1 and wheel.exists()
    lab.assert_found("system-error", naming=[".originals"])


@pytest.mark.parametrize(("tag", "outranks"), [(f"{CP}-{CP}-linux_x86_64", True), ("py3-none-any", False)])
def test_a_named_wheel_stays_with_a_warning_where_it_outranks_its_output(lab, tag, outranks):
    wheel = lab.wheel(lab.extension("1"), tag=tag, folder="wheelhouse")
    assert wheel.name in repair(lab, wheel)
    assert bool(lab.found("outranked-output", severity="warning")) == outranks
    assert "outranked-output" not in lab.codes("repair", wheel, "-w", lab.out)


def test_a_publishers_wheel_is_copied_whatever_it_leaves_out_unless_it_is_named(lab):
    found = lab.wheel(lab.chain(), tag=PORTABLE)
    absent = lab.wheel(lab.extension("1", lab.library("libgone.so"), name="b.so"), name="b", tag=PORTABLE)
    assert lab.run("repair", "in", "-w", lab.out, "--strip", "--retarget").returncode == 0
    assert tree(lab.out) == tree(found.parent)
    lab.assert_said("b: left to users by its publisher: libgone.so", "b, pkg: ", "without --strip")
    assert [entry["status"] for entry in json.loads(lab.run("show", "in", "--json").stdout)["wheels"]] == [
        "unchanged"
    ] * 2
    assert lab.run("repair", "in", "--deny", "libgone*", "--json").returncode == 1
    lab.assert_found("denied-library", library="libgone.so")
    absent.unlink()
    assert vendored(lab.repair(found.parent, found)) == ["libinner.so.2", "libouter.so.1"]


def test_a_publishers_wheel_that_is_lowered_still_leaves_its_libraries_out(lab):
    folder = lab.wheel(lab.chain(), tag=PORTABLE).parent
    lowered = lab.repair(folder, "--plat", "manylinux2014_x86_64", "--json")
    assert "manylinux_2_17" in lowered.name and vendored(lowered) == []
    lab.assert_found("published-wheel", library="libouter.so.1")


def test_under_a_false_tag_the_libraries_that_are_here_are_vendored_and_the_rest_left_out(lab):
    files = {MODULE: lab.chain(), "pkg/new.so": lab.library("new.so", "int statx(); void *p = statx;")}
    files["pkg/optional.so"] = lab.library("optional.so", "", lab.library("libgone.so"))
    files["pkg/plain.so"] = lab.library("plain.so", "", found := lab.library("elsewhere/libfound.so"))
    folder = lab.wheel(files, tag=f"{CP}-{CP}-manylinux_2_17_x86_64").parent
    repaired = lab.repair(folder, env={"LD_LIBRARY_PATH": found.parent})
    lab.assert_said("too new for manylinux_2_17_x86_64", "left to users by its publisher: libgone.so")
    assert vendored(repaired) == ["libfound.so", "libinner.so.2", "libouter.so.1"]
    assert repaired.name.endswith("-manylinux_2_28_x86_64.whl")
    assert lab.answer(repaired) == "42"


def test_static_helpers_do_not_cost_a_wheel_its_tag_for_any_platform(lab):
    helper = lab.compile("helper", "void _start(void) {}", "-static", "-nostdlib")
    wheel = lab.wheel({"pkg/linux/helper": helper}, tag="py3-none-any", pure=True)
    assert lab.repair(wheel.parent).read_bytes() == wheel.read_bytes()


def test_a_repair_of_the_originals_starts_from_the_latest_build(lab):
    for value in ("1", "2"):
        wheel = lab.wheel(lab.extension(value), folder="wheelhouse")
        repair(lab)
    assert [path.name for path in wheel.parent.glob(".originals/*.whl")] == [wheel.name]
    assert lab.run("repair", "wheelhouse/.originals", "--strip").returncode == 0, lab.said
    assert lab.answer(*wheel.parent.glob("*.whl")) == "2"


def test_an_output_that_is_lowered_later_is_not_kept_among_the_originals(lab):
    wheel = lab.wheel(lab.referring_to("pthread_create"), folder="wheelhouse")
    first = set(repair(lab).values())
    assert first <= set(repair(lab, *LOWER).values())
    assert [path.name for path in wheel.parent.glob(".originals/*.whl")] == [wheel.name]
    repair(lab, "--strip")
    lab.assert_found("published-wheel", naming=["without --strip", "wheelhouse/.originals"])


def test_an_output_beside_an_input_that_never_moved_gives_way_unless_it_is_anothers_work(lab):
    wheel = lab.wheel(lab.chain(), folder="wheelhouse")
    assert lab.run("repair", wheel, "--strip").returncode == 0
    before = set(tree(wheel.parent).values())
    assert before < set(repair(lab).values())
    (output,) = wheel.parent.glob("*.whl")

    shutil.rmtree(wheel.parent)
    lab.wheel(lab.extension("1"), tag=output.stem.split("-", 2)[2], folder="wheelhouse")
    lab.wheel(lab.chain(), folder="wheelhouse")
    held = tree(wheel.parent)
    assert lab.run("repair", "wheelhouse", "--json").returncode == 1 and tree(wheel.parent) == held
    lab.assert_found("output-collision", hint=["out of the folder"])


def test_an_earlier_output_that_outranks_the_new_one_gets_a_warning(lab):
    wheel = lab.wheel(lab.referring_to("pthread_create"), folder="wheelhouse")
    repair(lab)
    (stale,) = wheel.parent.glob("*.whl")
    lab.wheel(lab.extension("1"), folder="wheelhouse")
    repair(lab)
    lab.assert_found("outranked-output", file=f"wheelhouse/{stale.name}")


def test_an_unrepaired_wheel_in_the_output_folder_gets_a_warning_and_a_portable_one_none(lab):
    lab.wheel(lab.extension("1"), tag=PORTABLE, folder="wheelhouse")
    wheel = lab.wheel(lab.extension("1"))
    assert "outranked-output" not in lab.codes("repair", wheel)
    shutil.copy(wheel, lab.folder / "wheelhouse")
    lab.report("repair", wheel)
    lab.assert_found("outranked-output", file=f"wheelhouse/{wheel.name}")
