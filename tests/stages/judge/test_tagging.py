"""The tags that the output gets, on hand-built records. Platform tags are written without their _x86_64."""

import pytest

from wheelfix._model.options import Options
from wheelfix._stages.judge.python_abi import corrected_name
from wheelfix._stages.judge.stage import choose_tags

from support.graphs import NATIVE, contents_of, graph_of, name_with, own, summary, system, target_of, verdict_of
from support.lab import assert_found

ONLY, KEEP = {"only_plat": True}, {"no_update_tags": True}


def tagging(version, claimed, plat, origin="--plat", **options):
    graph = graph_of(own(NATIVE, system("libc.so.6"), imports=[f"symbol@GLIBC_{version}"]))
    platforms = ".".join(tag if tag == "any" else f"{tag}_x86_64" for tag in claimed.split())
    target = target_of(graph, plat and f"{plat}_x86_64", origin)
    return choose_tags(verdict_of(graph), name_with(f"cp311-cp311-{platforms}"), target, Options(**options))


@pytest.mark.parametrize(
    ("version", "claimed", "plat", "options", "expected", "dropped"),
    [
        ("2.2.5", "linux", None, {}, "manylinux1 manylinux_2_5", False),
        ("2.14", "any", None, {}, "manylinux2014 manylinux_2_17", False),
        ("2.28", "linux", None, {}, "manylinux_2_28", False),
        ("2.28", "linux", "manylinux_2_28", {}, "manylinux_2_28", False),
        ("2.28", "linux", "manylinux_2_34", {}, "manylinux_2_28 manylinux_2_34", False),
        ("2.28", "manylinux_2_31", "manylinux_2_34", ONLY, "manylinux_2_34", False),
        ("2.14", "linux", "manylinux2014", ONLY, "manylinux2014 manylinux_2_17", False),
        pytest.param("2.25", "linux", "manylinux_2_25", {}, "manylinux_2_25", False, id="between the rows"),
        ("2.28", "manylinux_2_31", None, {}, "manylinux_2_28 manylinux_2_31", False),
        ("2.28", "manylinux1 manylinux_2_31", None, {}, "manylinux_2_28 manylinux_2_31", True),
        ("2.28", "musllinux_1_2", None, {}, "manylinux_2_28", True),
        ("2.28", "manylinux_2_31", None, KEEP, "manylinux_2_31", False),
        ("2.28", "linux", None, KEEP, "linux", False),
        ("2.28", "manylinux_2_31", "linux", {}, "linux", False),
    ],
)
def test_the_output_gets_only_true_tags(version, claimed, plat, options, expected, dropped):
    result = tagging(version, claimed, plat, **options)
    assert [platform.removesuffix("_x86_64") for platform in result.name.platforms] == expected.split()
    assert summary(result.findings, "severity") == [("false-tag-dropped", "note")] * dropped


@pytest.mark.parametrize(
    ("version", "claimed", "plat", "options", "codes"),
    [
        ("2.28", "linux", "manylinux_2_27", {}, ["tag-out-of-reach", "too-new-version"]),
        ("2.28", "manylinux1 manylinux_2_28", None, KEEP, ["tag-out-of-reach", "too-new-version"]),
        ("2.28", "manylinux1", "manylinux_2_28", KEEP, ["tag-out-of-reach", "too-new-version"]),
        ("2.28", "linux", "manylinux_2_27", KEEP, ["tag-out-of-reach", "too-new-version"]),
        ("2.28", "any", None, KEEP, ["false-tag"]),
        ("PRIVATE", "linux", None, {}, ["private-version"]),
        ("PRIVATE", "linux", "manylinux_2_39", {}, ["tag-out-of-reach", "private-version"]),
    ],
)
def test_a_false_tag_is_refused_before_its_evidence(version, claimed, plat, options, codes):
    result = tagging(version, claimed, plat, **options)
    assert summary(result.findings, "severity") == [(code, "error") for code in codes]


def test_a_refusal_names_both_tags_and_where_the_wish_came_from():
    findings = tagging("2.28", "linux", "manylinux2014", origin="AUDITWHEEL_PLAT").findings
    naming = ["manylinux_2_17_x86_64", "manylinux_2_28_x86_64", "AUDITWHEEL_PLAT"]
    assert_found(findings, "tag-out-of-reach", naming=naming)


@pytest.mark.parametrize(("plat", "options"), [("linux", {}), (None, KEEP)])
def test_under_a_linux_tag_what_rules_out_portable_tags_is_a_warning(plat, options):
    result = tagging("PRIVATE", "linux", plat, **options)
    assert result.name.platforms == ("linux_x86_64",)
    assert summary(result.findings, "severity") == [("private-version", "warning")]


CP311, CP312 = (f"cpython-{version}-x86_64-linux-gnu" for version in (311, 312))
CORRECTED, WRONG = ["interpreter-corrected"], ["wrong-interpreter"]


@pytest.mark.parametrize(
    ("tag", "modules", "expected", "codes"),
    [
        ("py3-none", ["a"], "py3-none", []),
        ("py3-none", [f"a.{CP311}"], "cp311-cp311", CORRECTED),
        ("py3-none", [f"a.{CP311}", f"a.{CP312}"], "cp311.cp312-cp311.cp312", CORRECTED),
        ("py3-none", ["a.abi3"], "cp39-abi3", CORRECTED),
        ("py3-none", ["a.abi3", f"b.{CP312}"], "cp312-cp312", CORRECTED),
        ("py3-none", [f"a.{CP311}", f"b.{CP312}"], "py3-none", WRONG),
        ("cp311-cp311", ["a.abi3", f"b.{CP311}"], "cp311-cp311", []),
        ("cp311-cp311", [f"a.{CP312}"], "cp311-cp311", WRONG),
        ("cp315-cp315t", ["a.abi3"], "cp315-cp315t", WRONG),
        ("cp311-cp311", ["a.cpython-311-aarch64-linux-gnu"], "cp311-cp311", WRONG),
    ],
)
def test_a_generic_interpreter_tag_is_narrowed_and_a_wrong_one_is_an_error(tag, modules, expected, codes):
    graph = graph_of(*(own(f"pkg/{module}.so", defines=[f"PyInit_{module[0]}"]) for module in modules))
    wheel = contents_of(graph, tag=f"{tag}-linux_x86_64", metadata="Requires-Python: >=3.9\n")
    name, findings = corrected_name(wheel, graph)
    assert (str(name), summary(findings)) == (f"pkg-1.0-{expected}-linux_x86_64.whl", codes)
