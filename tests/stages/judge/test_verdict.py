"""The best tag, what rules out each older one, and the faults of single files, on hand-built records."""

import pytest

from wheelfix._model.options import Options
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.tags import parse_tag
from wheelfix._stages.judge.faults import Waivers
from wheelfix._stages.judge.verdict import with_best_reachable_tag

from support.graphs import (
    NATIVE,
    graph_of,
    host,
    imported,
    name_with,
    own,
    program,
    summary,
    system,
    target_of,
    verdict_of,
)
from support.lab import assert_found

LIBC = system("libc.so.6")


def needing(*versions, arch="x86_64"):
    imports = [f"since_{version}@GLIBC_{version}" for version in versions]
    return graph_of(own(NATIVE, LIBC, imports=imports, arch=arch), arch=arch)


@pytest.mark.parametrize(
    ("arch", "versions", "best", "codes"),
    [
        ("x86_64", [], "manylinux_2_5_x86_64", []),
        ("x86_64", ["2.6"], "manylinux_2_12_x86_64", []),
        ("x86_64", ["2.17"], "manylinux_2_17_x86_64", []),
        ("x86_64", ["2.14", "2.28", "2.25"], "manylinux_2_28_x86_64", []),
        ("x86_64", ["2.29"], "manylinux_2_31_x86_64", []),
        ("x86_64", ["2.77"], "manylinux_2_77_x86_64", ["newer-glibc"]),
        ("x86_64", ["2.14", "PRIVATE"], None, ["private-version"]),
        ("aarch64", [], "manylinux_2_17_aarch64", []),
        ("riscv64", [], "manylinux_2_31_riscv64", []),
    ],
)
def test_the_best_tag_is_the_first_row_that_meets_every_need(arch, versions, best, codes):
    verdict = verdict_of(needing(*versions, arch=arch))
    assert (verdict.best and str(verdict.best), summary(verdict.findings)) == (best, codes)


@pytest.mark.parametrize(("imports", "floor", "minor"), [([], 1, 1), ([], 2, 2), (["gettid"], 1, 2)])
def test_a_musl_tag_is_no_older_than_the_musl_that_it_was_built_for(imports, floor, minor):
    verdict = verdict_of(graph_of(own(NATIVE, imports=imports), libc=MUSL), floor=floor)
    assert str(verdict.best) == f"musllinux_1_{minor}_x86_64"


@pytest.mark.parametrize(
    ("graph", "tag", "holds"),
    [
        (needing("2.25"), "manylinux_2_24_x86_64", False),
        pytest.param(needing("2.25"), "manylinux_2_25_x86_64", True, id="between the rows"),
        (needing("2.25"), "manylinux_2_39_x86_64", True),
        (needing("2.25"), "musllinux_1_2_x86_64", False),
        pytest.param(needing("2.17", arch="aarch64"), "manylinux1_aarch64", False, id="below the first row"),
        (needing("PRIVATE"), "manylinux_2_39_x86_64", False),
        (needing("PRIVATE"), "linux_x86_64", True),
        pytest.param(graph_of(program("pkg/tool", interpreter=None)), "musllinux_1_1_x86_64", True, id="static"),
        pytest.param(graph_of(program("pkg/tool")), "musllinux_1_1_x86_64", False, id="dynamic"),
        (graph_of(own("pkg/a.cpython-311-x86_64-linux-musl.so"), libc=MUSL), "manylinux_2_28_x86_64", False),
    ],
)
def test_whether_a_tag_holds(graph, tag, holds):
    assert verdict_of(graph).holds(parse_tag(tag)) == holds


def test_each_need_stands_on_the_newest_rung_that_it_blocks():
    ladder = verdict_of(needing("2.14", "2.15", "2.28", "2.2.5", "PRIVATE")).ladder()
    assert [(tag.minor, summary(blockers, "severity", "version")) for tag, blockers in ladder] == [
        (27, [("too-new-version", "note", "GLIBC_2.28")]),
        (12, [("too-new-version", "note", "GLIBC_2.15"), ("too-new-version", "note", "GLIBC_2.14")]),
    ]


def test_the_evidence_against_a_tag_is_newest_first_with_the_shortest_chain():
    inner = host("libinner.so", LIBC, imports=["arc4random@GLIBC_2.36"])
    outer = host("libouter.so", inner)
    imports = ["memcpy@GLIBC_2.14", "statx@GLIBC_2.28"]
    verdict = verdict_of(graph_of(own(NATIVE, LIBC, host("libdetour.so", outer), outer, imports=imports)))
    assert summary(verdict.against(parse_tag("manylinux2014_x86_64")), "severity", "file", "symbols", "chain") == [
        ("too-new-version", "error", "libinner.so", ("arc4random",), (NATIVE, "libouter.so", "libinner.so")),
        ("too-new-version", "error", NATIVE, ("statx",), (NATIVE,)),
    ]


def test_a_need_that_no_tag_meets_offers_vendoring_unless_it_is_of_libc():
    imports = [imported("future@GLIBCXX_3.4.99", "libstdc++.so.6"), "inner@GLIBC_PRIVATE"]
    findings = verdict_of(graph_of(own(NATIVE, LIBC, system("libstdc++.so.6"), imports=imports))).findings
    assert_found(findings, "unknown-version", severity="error", hint=["--vendor libstdc++.so.6"])
    assert "--vendor" not in assert_found(findings, "private-version", severity="error", hint=["--exclude"])["remedy"]


BOTH = {"allow_execstack": True, "disable_isa_ext_check": True}


@pytest.mark.parametrize(
    ("libc", "facts", "waivers", "expected", "used"),
    [
        (GLIBC, {}, BOTH, [], Waivers()),
        (GLIBC, {"executable_stack": True}, {}, [("executable-stack", "error")], Waivers()),
        (
            GLIBC,
            {"executable_stack": True},
            BOTH,
            [("executable-stack-waived", "warning")],
            Waivers(allow_execstack=True),
        ),
        (
            GLIBC,
            {"executable_stack": True, "is_program": True},
            BOTH,
            [("executable-stack-program", "warning")],
            Waivers(),
        ),
        (MUSL, {"executable_stack": True}, BOTH, [], Waivers()),
        (GLIBC, {"isa_level": 2}, {"allow_execstack": True}, [("isa-level", "error")], Waivers()),
        (MUSL, {"isa_level": 3}, BOTH, [("isa-level-waived", "warning")], Waivers(disable_isa_ext_check=True)),
        (GLIBC, {"imports": ["PyFPE_jbuf"]}, BOTH, [("python-fpe", "error")], Waivers()),
    ],
)
def test_a_fault_of_one_file_rules_out_every_tag_unless_it_is_waived(libc, facts, waivers, expected, used):
    verdict = verdict_of(graph_of(own(NATIVE, host("libouter.so", **facts)), libc=libc), **waivers)
    assert (summary(verdict.findings, "severity"), verdict.waived) == (expected, used)
    assert (verdict.best is None) == any(severity == "error" for _, severity in expected)
    assert all(
        (finding.file, finding.chain) == ("libouter.so", (NATIVE, "libouter.so")) for finding in verdict.findings
    )


@pytest.mark.parametrize(
    ("width", "abi", "is_wrong"),
    [(2, "cp27m", False), (2, "cp27mu", True), (4, "cp27mu", False), (4, "cp27m.cp27mu", True), (2, "none", True)],
)
def test_every_abi_tag_must_ensure_the_unicode_width(width, abi, is_wrong):
    symbol = f"PyUnicodeUCS{width}_Decode"
    verdict = verdict_of(graph_of(own(NATIVE, imports=[symbol])), f"cp27-{abi}-linux_x86_64")
    assert summary(verdict.findings, "symbols") == [("unicode-width", (symbol,))] * is_wrong


@pytest.mark.parametrize(
    ("arch", "alignment", "warns"), [("x86_64", 4096, False), ("aarch64", 16384, True), ("aarch64", 65536, False)]
)
def test_small_pages_get_one_warning_for_all_files(arch, alignment, warns):
    facts = {"arch": arch, "alignment": alignment}
    verdict = verdict_of(graph_of(own(NATIVE, host("libouter.so", **facts), **facts), arch=arch))
    assert (
        verdict.best
        and summary(verdict.findings, "severity", "file") == [("page-alignment", "warning", NATIVE)] * warns
    )


@pytest.mark.parametrize(
    ("library", "vendor", "minor"),
    [("libexpat.so.1", [], 12), ("libexpat.so.1", ["libexpat*"], 36), ("libown.so", [], 36)],
)
def test_the_best_tag_in_reach_leaves_to_the_system_what_only_an_older_tag_forced_in(library, vendor, minor):
    graph = graph_of(own(NATIVE, host(library, LIBC, imports=["arc4random@GLIBC_2.36"])))
    assert (
        with_best_reachable_tag(verdict_of(graph), name_with(), target_of(graph), Options(vendor=vendor)).best.minor
        == minor
    )
