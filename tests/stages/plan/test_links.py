"""The edit that each binary gets, on hand-built records."""

import pytest

from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._elf.strippable import StripLevel, Strippable
from wheelfix._loader.graph import LibrarySource, Rewrite
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._platforms.libc import GLIBC, MUSL

from support.graphs import NATIVE, graph_of, host, left_out, own, plan_of, program, shared, summary, system

OUTER, OWN = host("libouter.so"), own("pkg/lib/libown.so")
LIBS = "$ORIGIN/../pkg.libs"


def edits(*nodes, libc=GLIBC, **options):
    """Each file's edit, by its label. The plan must hold no error."""
    plan = plan_of(graph_of(*nodes, libc=libc), **options)
    assert [finding for finding in plan.findings if finding.severity == "error"] == []
    return {item.binary.label: item.edit for item in plan.placed}


def problems(*nodes, **options):
    findings = plan_of(graph_of(*nodes), **options).findings
    return summary([finding for finding in findings if finding.severity != "note"], "severity", "file", "library")


def test_each_copy_takes_its_new_name_and_its_dependents_follow():
    planned = edits(own(NATIVE, host("liba.so", OUTER, runpath=("$ORIGIN/../lib", "/build/lib")), system("libc.so.6")))
    first, second = planned["liba.so"].soname, planned["libouter.so"].soname
    assert first.startswith("liba-") and second.startswith("libouter-")
    assert planned == {
        NATIVE: Edit(search_path=(LIBS,), renames=(("liba.so", first),)),
        "liba.so": Edit(soname=first, search_path=("$ORIGIN",), renames=(("libouter.so", second),)),
        "libouter.so": Edit(soname=second),
    }


@pytest.mark.parametrize(
    ("links", "facts", "keep_rpath", "expected"),
    [
        pytest.param([], {}, [], None, id="nothing to do"),
        pytest.param([], {"runpath": ("/build", "relative", "")}, [], (), id="build paths go"),
        pytest.param([], {"rpath": ("/build", "$ORIGIN/../friend")}, [], ("$ORIGIN/../friend",), id="$ORIGIN stays"),
        pytest.param([], {"rpath": ("/opt/a", "/build", "$ORIGIN")}, ["/opt/*"], ("/opt/a", "$ORIGIN"), id="kept"),
        pytest.param([OWN], {}, [], ("$ORIGIN/lib",), id="a path to the wheel's library is added"),
        pytest.param([OWN], {"runpath": ("${ORIGIN}/lib",)}, [], None, id="a sound RUNPATH is left alone"),
        pytest.param(
            [OWN], {"runpath": ("$ORIGIN/lib",), "rpath": ("/x",)}, [], ("$ORIGIN/lib",), id="both become one"
        ),
        pytest.param([OWN], {"rpath": ("$ORIGIN/no/../lib",)}, [], ("$ORIGIN/no/../lib", "$ORIGIN/lib"), id="dead end"),
        pytest.param([OUTER], {"runpath": ("/opt/a", "$ORIGIN")}, ["/opt/a"], ("$ORIGIN", LIBS, "/opt/a"), id="order"),
        pytest.param([OUTER, host("liba.so")], {}, [], (LIBS,), id="one entry for a folder"),
        pytest.param([shared("libx.so", "x/lib"), OUTER], {}, [], (LIBS, "$ORIGIN/../x/lib"), id="a provider is last"),
    ],
)
def test_the_search_path(links, facts, keep_rpath, expected):
    assert edits(own(NATIVE, *links, **facts), keep_rpath=keep_rpath)[NATIVE].search_path == expected


@pytest.mark.parametrize(
    ("node", "lib_sdir", "entry"),
    [
        (own("top.so", OUTER), ".libs", "$ORIGIN/pkg.libs"),
        (own("purelib:pkg/a/b/deep.so", OUTER), ".libs", "$ORIGIN/../../../pkg.libs"),
        (own(NATIVE, OUTER), "/.libs", "$ORIGIN/.libs"),
        (program("scripts:tool", OUTER), ".libs", "$ORIGIN/../pkg.scripts.libs"),
        (program("scripts:tool", own("data:lib/libown.so"), system("libc.so.6")), ".libs", "$ORIGIN/../lib"),
    ],
)
def test_an_entry_leads_from_where_the_file_is_installed(node, lib_sdir, entry):
    assert edits(node, lib_sdir=lib_sdir)[node.binary.label].search_path == (entry,)


def by_path(path, **fields):
    return left_out(path, rename=path.rpartition("/")[2], **fields)


@pytest.mark.parametrize(
    ("link", "keep_rpath", "expected"),
    [
        (system("libz.so.1"), [], NO_EDIT),
        (system("libz.so", rename="libz.so.1"), [], Edit(renames=(("libz.so", "libz.so.1"),))),
        (left_out("libpython3.so", LibrarySource.PYTHON), [], Edit(unlink=("libpython3.so",))),
        (left_out("libcuda.so.1", LibrarySource.DRIVER), [], NO_EDIT),
        (by_path("/opt/liba.so"), [], Edit(renames=(("/opt/liba.so", "liba.so"),))),
        (by_path("/opt/liba.so"), ["/opt"], NO_EDIT),
        (by_path("$ORIGIN/../friend/liba.so"), [], NO_EDIT),
        (OWN.edge("$ORIGIN/lib/libown.so"), [], NO_EDIT),
        (OWN.edge("libown.so.1"), [], Edit(renames=(("libown.so.1", "libown.so"),), search_path=("$ORIGIN/lib",))),
    ],
)
def test_what_becomes_of_a_needed_entry(link, keep_rpath, expected):
    assert edits(own(NATIVE, link), OWN, keep_rpath=keep_rpath)[NATIVE] == expected


def test_a_copy_loses_a_needed_path_through_origin_since_it_leaves_its_folder():
    planned = edits(own(NATIVE, host("libouter.so", by_path("$ORIGIN/liba.so"))))
    assert planned["libouter.so"].renames == (("$ORIGIN/liba.so", "liba.so"),)


def test_a_libpython_on_the_new_search_path_is_harmless_once_unlinked():
    module = own(NATIVE, OWN, left_out("libpython3.so", LibrarySource.PYTHON))
    assert edits(module, own("pkg/lib/libpython3.so"))[NATIVE].unlink == ("libpython3.so",)


@pytest.mark.parametrize(
    ("facts", "options", "expected"),
    [
        ({"is_program": True, "interpreter": "/lib64/ld-linux-x86-64.so.2"}, {}, NO_EDIT),
        ({"is_program": True, "interpreter": "/nix/ld.so"}, {}, Edit(interpreter="/lib64/ld-linux-x86-64.so.2")),
        ({"is_program": True, "interpreter": "/x"}, {"libc": MUSL}, Edit(interpreter="/lib/ld-musl-x86_64.so.1")),
        ({"is_program": True}, {}, NO_EDIT),
        ({"interpreter": "/nix/ld.so"}, {}, NO_EDIT),
        ({"rewrites": (Rewrite.CLEAR_EXECSTACK,)}, {}, Edit(clear_execstack=True)),
        ({"strippable": Strippable(symbols=99)}, {}, NO_EDIT),
        ({"strippable": Strippable(symbols=99)}, {"strip": True}, Edit(strip=StripLevel.ALL)),
        ({"strippable": Strippable(symbols=99), "payload": 9}, {"strip": True}, NO_EDIT),
    ],
)
def test_the_loader_the_stack_and_the_symbols(facts, options, expected):
    assert edits(own(NATIVE, **facts), **options)[NATIVE] == expected


@pytest.mark.parametrize(
    ("nodes", "code", "library"),
    [
        pytest.param([own(NATIVE, own("pkg/a:b/liba.so"))], "bad-search-path", None, id="a colon"),
        pytest.param([own(NATIVE, own("pkg/$LIB/liba.so"))], "bad-search-path", None, id="a token"),
        pytest.param(
            [own(NATIVE, OWN, rpath=("$ORIGIN",)), own("pkg/libown.so")],
            "bad-search-path",
            "libown.so",
            id="a namesake",
        ),
        pytest.param(
            [own(NATIVE, OWN, system("libz.so.1")), own("pkg/lib/libz.so.1")],
            "bad-search-path",
            "libz.so.1",
            id="a stray system library",
        ),
        pytest.param([own("data:lib/a.so", shared("libx.so", "x"))], "no-fixed-path", "libx.so", id="across schemes"),
    ],
)
def test_a_link_that_no_search_path_can_serve_is_an_error(nodes, code, library):
    assert problems(*nodes) == [(code, "error", nodes[0].binary.label, library)]


@pytest.mark.parametrize(
    ("link", "keep_rpath", "warns"),
    [
        (left_out("liba.so", step=Step(SearchRule.RUNPATH, "/opt")), [], True),
        (left_out("liba.so", step=Step(SearchRule.INHERITED_RPATH, "/opt", subject="x")), [], True),
        (by_path("/opt/liba.so"), [], True),
        (left_out("liba.so", step=Step(SearchRule.RUNPATH, "/opt")), ["/opt"], False),
        (left_out("liba.so", step=Step(SearchRule.LD_LIBRARY_PATH, "/opt")), [], False),
        (left_out("liba.so"), [], False),
    ],
)
def test_dropping_the_entry_that_found_an_excluded_library_is_a_warning(link, keep_rpath, warns):
    found = problems(own(NATIVE, link, runpath=("/opt",)), keep_rpath=keep_rpath)
    assert found == [("rpath-dropped", "warning", NATIVE, "liba.so")] * warns


def test_a_keep_rpath_that_matches_no_entry_is_a_warning():
    found = problems(own(NATIVE, rpath=("/opt/a",)), keep_rpath=["/opt/a", "/opt/b"])
    assert found == [("unmatched-pattern", "warning", None, None)]


@pytest.mark.parametrize(
    ("links", "facts", "patcher", "expected"),
    [
        ([OWN], {}, "none", ("cannot-patch", "error")),
        ([], {"staged": "/scratch/lowered"}, "none", ("cannot-patch", "error")),
        ([], {}, "none", None),
        ([OWN], {"has_sections": False}, "patchelf", ("cannot-patch", "error")),
        ([OWN], {"payload": 32, "is_program": True}, "patchelf", ("cannot-patch", "error")),
        ([OWN], {"payload": 32}, "patchelf", ("payload-displaced", "warning")),
        ([], {"has_sections": False, "payload": 32, "is_program": True, "rpath": ("/build",)}, "patchelf", None),
    ],
)
def test_a_file_that_must_change_and_cannot_safely(links, facts, patcher, expected):
    assert problems(own(NATIVE, *links, **facts), patcher=patcher) == ([(*expected, NATIVE, None)] if expected else [])
