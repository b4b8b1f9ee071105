"""The names of vendored libraries, on hand-built records. Libraries that behave differently never share one."""

import re

import pytest

from wheelfix._loader.graph import Rewrite

from support.graphs import NATIVE, graph_of, host, left_out, own, plan_of, summary, system


def names(graph, **options):
    """The file name of each vendored library, by its label."""
    return {item.binary.label: item.place.name for item in plan_of(graph, **options).placed if item.vendored}


def differing(one, other):
    assert one.keys() == other.keys()
    return {label for label in one if one[label] != other[label]}


@pytest.mark.parametrize(
    ("soname", "expected"),
    [
        ("libouter.so.1.2", "libouter-HASH.so.1.2"),
        ("libstdc++.so.6", "libstdc++-HASH.so.6"),
        ("libSDL2-2.0.so.0", "libSDL2-2.0-HASH.so.0"),
        (None, "libfile-HASH.so"),
        ("/build/lib/libouter.so", "libouter-HASH.so"),
        ("plugin", "plugin-HASH"),
        (".so", "lib-HASH.so"),
        ("a b:$é\\\udcff.so", "a_b_____-HASH.so"),
        pytest.param("x" * 300, "x" * 200 + "-HASH", id="long"),
    ],
)
def test_the_hash_goes_before_the_suffix_of_a_tame_name(soname, expected):
    (name,) = names(graph_of(own(NATIVE, host("libfile.so", soname=soname)))).values()
    assert re.sub("[0-9a-f]{12}", "HASH", name) == expected


def family(*inner_links, folder="/build/lib", **inner):
    """native -> outer -> inner, and native -> aside."""
    outer = host("outer", host("inner", *inner_links, folder=folder, **inner), folder=folder)
    return graph_of(own(NATIVE, outer, host("aside", folder=folder)))


@pytest.mark.parametrize(
    ("graph", "options", "renamed"),
    [
        pytest.param(family(folder="/elsewhere"), {}, set(), id="another build folder"),
        pytest.param(family(), {"lib_sdir": ".deps"}, set(), id="another folder in the wheel"),
        pytest.param(family(), {"changed": [NATIVE]}, set(), id="the module's bytes"),
        pytest.param(family(), {"changed": ["outer"]}, {"outer"}, id="its own bytes"),
        pytest.param(family(), {"changed": ["inner"]}, {"outer", "inner"}, id="the bytes of what it loads"),
        pytest.param(family(rewrites=(Rewrite.CLEAR_EXECSTACK,)), {}, {"outer", "inner"}, id="a rewrite"),
        pytest.param(family(), {"keep_name": ["inner"]}, {"outer", "inner"}, id="a kept name"),
        pytest.param(family(), {"strip": True}, {"outer", "inner", "aside"}, id="strip"),
        pytest.param(family(), {"keep_rpath": ["/opt/*"]}, {"outer", "inner", "aside"}, id="a kept search path"),
    ],
)
def test_which_names_change_with(graph, options, renamed):
    assert differing(names(family()), names(graph, **options)) == renamed


def test_a_name_changes_with_where_a_link_leads():
    assert differing(names(family(system("libz.so.1"))), names(family(left_out("libz.so.1")))) == {"outer", "inner"}


@pytest.mark.parametrize(
    ("changed", "renamed"),
    [
        ("top", {"top"}),
        ("a", {"top", "a", "b", "c"}),
        ("c", {"top", "a", "b", "c"}),
        ("leaf", {"top", "a", "b", "c", "leaf"}),
    ],
)
def test_a_change_renames_its_whole_cycle_and_nothing_below(changed, renamed):
    cycle = host("a", host("b", host("c", host("a").edge()), host("leaf")))
    graph = graph_of(own(NATIVE, host("top", cycle)))
    assert differing(names(graph), names(graph, changed=[changed])) == renamed


def test_the_names_in_a_cycle_do_not_depend_on_where_it_is_entered():
    a, b = host("a", host("b").edge()), host("b", host("a").edge())
    assert names(graph_of(own(NATIVE, a), b)) == names(graph_of(own(NATIVE, b), a))


def test_a_chain_deeper_than_pythons_stack_is_named():
    nodes = [host(f"lib{depth}.so", host(f"lib{depth + 1}.so").edge()) for depth in range(1500)]
    assert len(names(graph_of(own(NATIVE, nodes[0]), *nodes, host("lib1500.so")))) == 1501


def test_a_library_that_calls_dlopen_is_named_after_the_included_ones_too():
    plugin, module = host("libplug.so"), own(NATIVE, host("opener", imports=["dlopen"]), host("aside"))
    graph = graph_of(module, plugin, included=[plugin.edge()])
    assert names(graph)["libplug.so"] == "libplug.so"
    assert differing(names(graph), names(graph, changed=["libplug.so"])) == {"opener"}


def test_a_kept_name_is_the_one_that_is_linked():
    library = host("libouter.so.1.2", soname="libouter.so.1")
    graph = graph_of(own(NATIVE, library.edge("/build/lib/libouter.so")), library)
    assert names(graph, keep_name=["libouter*"]) == {"libouter.so.1.2": "libouter.so"}


def test_a_library_included_under_two_names_ships_under_both_and_is_linked_by_its_soname():
    plugin = host("libplug.so.1")
    plan = plan_of(graph_of(own(NATIVE, plugin), included=[plugin.edge("libplug.so"), plugin.edge()]))
    assert sorted(item.place.name for item in plan.placed if item.vendored) == ["libplug.so", "libplug.so.1"]
    assert [item.edit.renames for item in plan.placed] == [(), (), ()]
    assert ("included-twice", "warning", "libplug.so.1") in summary(plan.findings, "severity", "library")


def test_keep_name_does_not_take_away_the_name_by_which_a_library_is_opened():
    plugin = host("libplug.so.1")
    graph = graph_of(own(NATIVE, plugin), included=[plugin.edge("libplug.so")])
    assert names(graph, keep_name=["*"]) == {"libplug.so.1": "libplug.so"}


def test_equal_files_from_two_folders_ship_once():
    modules = [own(f"pkg/{folder}.so", host("libouter.so", folder=f"/{folder}")) for folder in "ab"]
    plan = plan_of(graph_of(*modules))
    (copy,) = (item for item in plan.placed if item.vendored)
    assert {item.edit.renames for item in plan.placed if not item.vendored} == {(("libouter.so", copy.place.name),)}
