"""Two wheels whose libraries have the same name must each run their own code, even in one process."""

import pytest

from support.lab import MODULE, rpath, runpath, vendored

NEEDS_DEP = "Requires-Dist: dep\n"
OPENS = """#include <dlfcn.h>
int outer(void) { void *h = dlopen("%s", RTLD_NOW); return h ? ((int (*)(void))dlsym(h, "plug"))() : -1; }"""


def installed(lab, files):
    """The wheel of the distribution dep, and an environment that has it."""
    dep = lab.wheel(files, name="dep")
    lab.install(dep)
    return dep, {"PYTHONPATH": lab.platlib.rename(lab.build / "site")}


def test_a_providers_folder_never_hides_the_wheels_own_library(lab):
    shared, ours = lab.library("libdep.so"), lab.library("ours/libcommon.so", "int outer(void) { return 42; }")
    theirs = lab.library("theirs/libcommon.so", "int outer(void) { return 666; }")
    dep, env = installed(lab, {"dep/lib/libdep.so": shared, "dep/lib/libcommon.so": theirs})
    files = {MODULE: lab.extension("outer()", shared, ours), "pkg/lib/libcommon.so": ours}
    assert lab.answer(dep, lab.repair(lab.wheel(files, metadata=NEEDS_DEP), env=env)) == "42"


@pytest.mark.parametrize("load", ["ctypes.CDLL(path)", "ctypes.PyDLL(path)", "ctypes.cdll[path]"])
def test_the_copy_that_python_loads_first_beats_the_build_machines(lab, load):
    theirs = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }")
    files = {
        "pkg/__init__.py": f"import ctypes\npath = __path__[0] + '/lib/libouter.so.1'\n{load}\n",
        MODULE: lab.extension("outer()", theirs, runpath(theirs.parent)),
        "pkg/lib/libouter.so.1": lab.library("own/libouter.so.1", "int outer(void) { return 7; }"),
    }
    assert lab.answer(lab.repair(lab.wheel(files))) == "7"


def test_a_requirements_unrelated_library_of_the_same_name_is_not_shared(lab):
    ours = lab.library("ours/libutils.so", "int outer(void) { return 42; }")
    dep, env = installed(lab, {"dep/libutils.so": lab.library("theirs/libutils.so", "int other;")})
    repaired = lab.repair(lab.wheel(lab.extension("outer()", ours, runpath(ours.parent)), metadata=NEEDS_DEP), env=env)
    assert vendored(repaired) == ["libutils.so"] and lab.answer(dep, repaired) == "42"


def test_a_shared_library_still_finds_what_it_found_by_inheritance(lab):
    inner = lab.library("libinner.so", "int inner(void) { return 42; }")
    outer = lab.library("libouter.so", "int inner(void); int outer(void) { return inner(); }", inner)
    dep, env = installed(lab, {"dep/a/libouter.so": outer, "dep/b/libinner.so": inner})
    module = lab.extension("outer()", outer, rpath(lab.build / "site/dep/a", lab.build / "site/dep/b"))
    assert lab.answer(dep, lab.repair(lab.wheel(module, metadata=NEEDS_DEP), env=env)) == "42"


def test_a_library_that_opens_plugins_is_named_after_them_too(lab):
    source = OPENS.replace("outer(void)", "outer(const char *name)").replace('"%s"', "name")
    host = lab.library("lib/libhost.so", source, runpath("$ORIGIN/plugins"))
    wheels = []
    for value in (1, 2):
        plugin = lab.library(f"lib/plugins/libplug{value}.so", f"int plug(void) {{ return {value}; }}")
        module = lab.extension(
            f'outer("{plugin.name}")', host, runpath(host.parent), prelude="int outer(const char *);"
        )
        wheels.append(lab.keep(lab.repair(lab.wheel(module, name=f"p{value}"), "--include", plugin.name)))
    code = "import p1.native, p2.native; print(p1.native.value(), p2.native.value())"
    assert lab.answer(*wheels, code=code) == "1 2"


def test_including_a_name_that_no_file_would_have_is_refused(lab):
    files = {MODULE: lab.extension("outer()", prelude=OPENS % "libplug.so.1")}
    wheel = lab.wheel({**files, "pkg/libplug.so.1.2": lab.library("libplug.so.1")})
    lab.refuse_with(
        "unusable-library", wheel, "--include", "libplug.so.1", library="libplug.so.1", naming=["pkg/libplug.so.1.2"]
    )


def test_one_library_included_under_two_names_gets_a_warning(lab):
    plugin = lab.library("lib/libplug.so.1", "int plug(void) { return 7; }")
    plugin.with_name("libplug.so").symlink_to(plugin.name)
    wheel = lab.wheel(lab.extension("outer()", prelude=OPENS % "libplug.so"))
    assert lab.answer(lab.repair(wheel, "--lib-dir", plugin.parent, "--include", "libplug.so*", "--json")) == "7"
    lab.assert_found("included-twice", severity="warning", library=plugin.name)
