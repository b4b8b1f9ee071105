"""Which of the wheel's files move, and where copies go, on hand-built records."""

import pytest

from wheelfix._stages.plan.placement import place_binaries, relocate
from wheelfix._wheel.names import parse_name

from support.graphs import NATIVE, contents_of, graph_of, host, left_out, own, program, shared, spelt, summary, system

OUTER, PLUGIN = host("libouter.so"), host("libplug.so")
OPENER = {"imports": ["dlopen"]}
ORIGIN = {"runpath": ("$ORIGIN/../lib",)}


@pytest.mark.parametrize(
    ("root", "binary", "files", "new_root", "moving", "packages"),
    [
        ("platlib", own(NATIVE), ["pkg/a.py", "purelib:other/b.py"], "platlib", [], ()),
        ("platlib", own(NATIVE), ["purelib:pkg/a.py", "purelib:pkg.py"], "platlib", ["pkg/a.py"], ("pkg/",)),
        ("platlib", own("purelib:m.so"), ["purelib:m/a.py"], "platlib", ["m.so"], ("m.so",)),
        ("purelib", own(NATIVE), ["purelib:pkg/sub/a.py"], "platlib", ["pkg/sub/a.py"], ("pkg/",)),
        pytest.param(
            "purelib",
            own(f"purelib:{NATIVE}"),
            ["purelib:other.py", "data:share/a"],
            "platlib",
            [NATIVE, "other.py"],
            ("other.py", "pkg/"),
            id="the whole top level follows the root",
        ),
        ("purelib", own("data:lib/liba.so"), ["purelib:a.py"], "purelib", [], ()),
        ("purelib", program("scripts:tool", system("libc.so.6")), ["purelib:a.py"], "purelib", [], ()),
        ("purelib", own("data:lib/liba.so", OUTER), ["purelib:a.py"], "platlib", ["a.py"], ("a.py",)),
    ],
)
def test_a_package_with_a_binary_moves_whole_to_platlib(root, binary, files, new_root, moving, packages):
    graph = graph_of(binary)
    moved = relocate(contents_of(graph, dict.fromkeys(files, b""), root=root), graph)
    assert (moved.root, moved.packages) == (new_root, packages)
    assert {spelt(old): spelt(new) for old, new in moved.moves.items()} == {f"purelib:{path}": path for path in moving}


def placement_of(*nodes, tag="py3-none", **fields):
    graph, (name, _) = graph_of(*nodes, **fields), parse_name(f"pkg-1.0-{tag}-linux_x86_64.whl")
    placement, findings = place_binaries(graph, relocate(contents_of(graph), graph), name, ".libs")
    return sorted(f"{spelt(copy.folder)}/{graph.binaries[copy.key].label}" for copy in placement.copies), findings


@pytest.mark.parametrize(
    ("nodes", "copies"),
    [
        ([own(NATIVE, own("pkg/libown.so"), system("libz.so.1"), left_out("libsite.so"), shared("libx.so", "x"))], []),
        ([own(NATIVE, host("liba.so", OUTER))], ["pkg.libs/liba.so", "pkg.libs/libouter.so"]),
        ([own(NATIVE, OUTER), own("purelib:b/b.so", OUTER)], ["pkg.libs/libouter.so"]),
        ([own("data:lib/liba.so", OUTER)], ["data:lib/pkg.libs/libouter.so"]),
        ([program("data:bin/tool", OUTER), own("data:share/x/a.so")], ["data:pkg.scripts.libs/libouter.so"]),
        ([program("scripts:tool", OUTER), own("data:lib/a.so")], ["data:pkg.scripts.libs/libouter.so"]),
        ([own(NATIVE, OUTER), own("data:lib/a.so", OUTER)], ["data:lib/pkg.libs/libouter.so", "pkg.libs/libouter.so"]),
    ],
)
def test_each_tree_gets_one_copy_of_what_it_lacks(nodes, copies):
    assert placement_of(*nodes) == (copies, [])


@pytest.mark.parametrize(
    ("tag", "module", "copies"),
    [
        ("cp311-cp311", own(NATIVE, OUTER), ["pkg.libs/libouter.so"]),
        ("cp311-cp311", own(NATIVE), ["data:pkg.scripts.libs/libouter.so"]),
        ("cp311-abi3", own(NATIVE, OUTER), ["data:pkg.scripts.libs/libouter.so", "pkg.libs/libouter.so"]),
    ],
)
def test_a_program_uses_the_modules_copy_where_the_python_version_is_known(tag, module, copies):
    assert placement_of(module, program("scripts:tool", OUTER), tag=tag) == (copies, [])


LOOKS_BESIDE_ITSELF = [(OPENER, False), (ORIGIN, False), (OPENER | ORIGIN, True), ({"imports": ["dladdr"]}, True)]


@pytest.mark.parametrize("dependent", ["scripts:tool", "data:lib/liba.so"])
@pytest.mark.parametrize(("facts", "looks"), LOOKS_BESIDE_ITSELF)
def test_a_library_that_looks_beside_itself_is_not_copied_out_of_site_packages(dependent, facts, looks):
    copies, findings = placement_of(own(dependent, own("pkg/libown.so", **facts)))
    assert (len(copies), summary(findings)) == ((0, []) if looks else (1, ["copied-across-schemes"]))


@pytest.mark.parametrize(("facts", "warns"), LOOKS_BESIDE_ITSELF)
def test_a_second_copy_of_a_library_that_looks_beside_itself_gets_a_warning(facts, warns):
    _, findings = placement_of(own(NATIVE, own("data:lib/libown.so", **facts)))
    assert (("rpath-dropped", "data:lib/libown.so") in summary(findings, "file")) == warns


def test_the_wheels_own_library_is_copied_into_another_tree_with_a_note():
    copies, findings = placement_of(own(NATIVE, own("data:lib/libown.so")))
    assert copies == ["pkg.libs/data:lib/libown.so"]
    assert summary(findings, "severity", "file") == [("copied-across-schemes", "note", "data:lib/libown.so")]


@pytest.mark.parametrize(("facts", "in_prefix"), [({}, []), (OPENER, ["data:lib/pkg.libs/libplug.so"])])
def test_an_included_library_goes_to_site_packages_and_to_each_tree_that_may_open_it(facts, in_prefix):
    copies, _ = placement_of(own("data:lib/liba.so", **facts), PLUGIN, included=[PLUGIN.edge()])
    assert copies == [*in_prefix, "pkg.libs/libplug.so"]
