"""The output's files, with their sources, modes and dates, on hand-built records."""

import pytest

from wheelfix._stages.plan.edits import PlacedBinary
from wheelfix._wheel.zipwrite import ZipTimestamp

from support.graphs import NATIVE, STAMP, contents_of, graph_of, host, own, place_of, plan_of, program, spelt, summary

OUTER = host("libouter.so")
SBOM = "metadata:sboms/wheelfix.cdx.json"


def planned(*nodes, files=(), epoch=None, **wheel):
    """The plan, and its files by place. Vendored libraries keep their names."""
    graph = graph_of(*nodes)
    plan = plan_of(graph, contents_of(graph, files, **wheel), epoch=epoch, keep_name=["*"])
    return plan, {spelt(place): entry for place, entry in plan.manifest.entries.items()}


def test_members_come_first_then_copies_then_metadata_without_the_old_record():
    files = {
        "pkg/z.py": b"",
        "pkg/a.py": b"",
        "metadata:RECORD.jws": b"",
        "metadata:RECORD.p7s": b"",
        "pkg/RECORD": b"",
    }
    _, entries = planned(own(NATIVE, OUTER, host("liba.so")), files=files)
    assert list(entries) == [
        *(NATIVE, "pkg/z.py", "pkg/a.py", "pkg/RECORD"),
        *("pkg.libs/liba.so", "pkg.libs/libouter.so"),
        *("metadata:METADATA", "metadata:WHEEL", SBOM),
    ]


def test_only_binaries_that_change_are_patched():
    _, entries = planned(own(NATIVE, OUTER), own("pkg/idle.so"), own("pkg/lowered.so", staged="/scratch/lowered"))
    patched = {place for place, entry in entries.items() if isinstance(entry.source, PlacedBinary)}
    assert patched == {NATIVE, "pkg/lowered.so", "pkg.libs/libouter.so"}


def test_the_edit_of_a_copy_in_another_tree_does_not_reach_the_original():
    _, entries = planned(own(NATIVE, own("data:lib/libown.so")))
    assert entries["pkg.libs/libown.so"].source.edit.soname == "libown.so"
    assert not isinstance(entries["data:lib/libown.so"].source, PlacedBinary)


def test_the_wheel_file_follows_the_new_name_and_root():
    graph = graph_of(own(f"purelib:{NATIVE}"))
    tag = "cp311-cp311-manylinux1_x86_64.manylinux_2_5_x86_64"
    manifest = plan_of(graph, contents_of(graph, root="purelib"), tag=tag).manifest
    assert (str(manifest.name), manifest.root) == (f"pkg-1.0-{tag}.whl", "platlib")
    assert manifest.entries[place_of("metadata:WHEEL")].source.decode().splitlines() == [
        "Wheel-Version: 1.0",
        "Root-Is-Purelib: false",
        "Tag: cp311-cp311-manylinux1_x86_64",
        "Tag: cp311-cp311-manylinux_2_5_x86_64",
    ]


@pytest.mark.parametrize(
    ("place", "before", "after"),
    [
        ("pkg/a.py", 0o100600, 0o600),
        ("pkg/a.py", 0o104755, 0o755),
        ("pkg/a.py", 0, 0o644),
        ("pkg/a.py", 0o200, 0o644),
        (NATIVE, 0o644, 0o644),
        (NATIVE, 0, 0o755),
        ("pkg/tool", 0o644, 0o755),
        ("pkg/tool", 0o700, 0o700),
        ("scripts:run.sh", 0o644, 0o755),
        ("scripts:run.sh", 0, 0o755),
    ],
)
def test_a_mode_stays_unless_the_file_could_not_be_read_or_run(place, before, after):
    files = {"pkg/a.py": b"", "scripts:run.sh": b""}
    _, entries = planned(own(NATIVE), program("pkg/tool"), files=files, modes={place: before})
    assert entries[place].mode == after


OLD, NEW = ZipTimestamp.at(1_000_000_000), ZipTimestamp.at(1_700_000_000)


@pytest.mark.parametrize(
    ("epoch", "module", "undated", "added"), [(None, OLD, ZipTimestamp(), STAMP), (1_700_000_000, NEW, NEW, NEW)]
)
def test_members_keep_their_dates_and_additions_take_the_wheel_files_unless_an_epoch_is_given(
    epoch, module, undated, added
):
    stamps = {NATIVE: OLD, "pkg/undated": ZipTimestamp(0, 0)}
    plan, entries = planned(own(NATIVE, OUTER), files={"pkg/undated": b""}, stamps=stamps, epoch=epoch)
    dates = [entries[place].stamp for place in (NATIVE, "pkg/undated", "pkg.libs/libouter.so", SBOM)]
    assert [*dates, plan.manifest.stamp] == [module, undated, added, added, added]


@pytest.mark.parametrize(
    ("node", "files", "collision"),
    [
        pytest.param(own(NATIVE), {"pkg/a.py": b"1", "purelib:pkg/a.py": b"2"}, "pkg/a.py", id="a move"),
        pytest.param(own(NATIVE), {"pkg/a.py": b"1", "purelib:pkg/a.py": b"1"}, None, id="a move onto an equal file"),
        pytest.param(own(NATIVE), {"pkg/a": b"", "purelib:pkg/a/b.py": b""}, "pkg/a", id="a move below a file"),
        pytest.param(own(NATIVE, OUTER), {"pkg.libs/libouter.so": b""}, "pkg.libs/libouter.so", id="a copy"),
        pytest.param(own(NATIVE, OUTER), {"pkg.libs": b""}, "pkg.libs", id="the folder of the copies"),
        pytest.param(own(NATIVE, OUTER), {SBOM: b"{}"}, None, id="the SBOM replaces its old self"),
    ],
)
def test_nothing_overwrites_a_member(node, files, collision):
    plan, _ = planned(node, files=files)
    errors = [finding for finding in plan.findings if finding.severity == "error"]
    assert summary(errors, "file") == ([("file-collision", collision)] if collision else [])


@pytest.mark.parametrize(
    ("node", "tidy", "same"),
    [
        pytest.param(own(NATIVE), True, True, id="nothing to do"),
        pytest.param(own(NATIVE), False, False, id="untidy"),
        pytest.param(own(NATIVE, rpath=("/build",)), True, False, id="an edit"),
        pytest.param(own(f"purelib:{NATIVE}"), True, False, id="a move"),
        pytest.param(own(NATIVE, OUTER, rpath=("$ORIGIN/../pkg.libs",)), True, False, id="a copy"),
    ],
)
def test_whether_the_input_already_has_the_outputs_files(node, tidy, same):
    assert planned(node, tidy=tidy)[0].manifest.same_files == same
