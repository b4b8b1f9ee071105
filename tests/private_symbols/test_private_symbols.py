"""A vendored library keeps its symbols to itself, and what worked before it did keeps working."""

import shutil

import pytest

import wheelfix

from support.data_libraries import wheel_of
from support.lab import ASK, MODULE, SUFFIX, contents, dynamic, need, runpath, sh, vendored
from support.toolchains import plat, under_qemu

#: A function, a variable, a thread's variable and an indirect function, which the library reaches through the loader.
OUTER = """int puts(char *); void *uses_libc = puts;
    int data = N; __thread int local = N;
    int inner(void) { return N; }
    static int chosen(void) { return N; } static void *choose(void) { return chosen; }
    int indirect(void) __attribute__((ifunc("choose")));
    int outer(void) { return inner() + data + local + indirect() - 3 * N; }"""
OPENER = """#include <dlfcn.h>
    #include <stdio.h>
    int main(int count, char **paths) {
        if (!dlopen(paths[1], RTLD_NOW | RTLD_GLOBAL)) return 1;
        printf("%d", ((int (*)(void))dlsym(dlopen(paths[2], RTLD_NOW), "run"))()); }"""


def library(lab, name, number, *flags, source=OUTER, cc="gcc"):
    return lab.library(name, source, f"-DN={number}", *flags, cc=cc)


def namesake(lab, *flags, source=OUTER, cc="gcc"):
    """Another package's build, whose answer is 7. It outlives the build folder."""
    return shutil.copy(library(lab, "theirs/libtheirs.so", 7, *flags, source=source, cc=cc), lab.folder)


def beside(path, code=ASK):
    return f"import ctypes; ctypes.CDLL({str(path)!r}, ctypes.RTLD_GLOBAL); {code}"


def versions(lab, script):
    path = lab.folder / f"{len(script)}.map"
    path.write_text(script)
    return f"-Wl,--version-script={path}"


def installed(lab, stem="libouter"):
    (path,) = lab.platlib.glob(f"pkg.libs/{stem}*")
    return path


@pytest.mark.parametrize("script", [None, "V1 { global: *; };", "V1 { global: outer; };"])
def test_a_global_namesake_takes_over_nothing(lab, each_editor, script):
    flags = [versions(lab, script)] if script else []
    theirs, wheel = namesake(lab, *flags), wheel_of(lab, library(lab, "lib/libouter.so.1", 42, *flags))
    lab.install(wheel)
    assert lab.python(beside(theirs)) == "7"
    assert lab.answer(lab.repair(wheel), code=beside(theirs)) == "42"


@pytest.mark.parametrize("linker", ["gold", "lld", "mold"])
def test_other_linkers_files_become_private(lab, linker):
    need(f"ld.{linker}")
    theirs, ours = namesake(lab), library(lab, "lib/libouter.so.1", 42, f"-fuse-ld={linker}")
    wheel = lab.wheel(lab.extension("outer()", ours, runpath(ours.parent), f"-fuse-ld={linker}"))
    assert lab.answer(lab.repair(wheel, "--strip"), code=beside(theirs)) == "42"


def test_a_library_without_any_version_table(lab):
    source = "int inner(void) { return N; } int outer(void) { return inner(); }"
    theirs, ours = namesake(lab), library(lab, "lib/libouter.so.1", 42, "-nostdlib", source=source)
    assert lab.answer(lab.repair(wheel_of(lab, ours)), code=beside(theirs)) == "42"


def test_on_the_oldest_glibc_after_retargeting(lab, old_root):
    theirs = namesake(lab)
    lab.deploy(lab.repair(wheel_of(lab, library(lab, "lib/libouter.so.1", 42)), *plat("2.17")))
    shutil.copy(theirs, lab.platlib)
    assert lab.answer_in(old_root("2.17"), beside("/mnt/libtheirs.so")) == "42"


def test_on_aarch64(lab):
    cc = "aarch64-linux-gnu-gcc"
    theirs, opener = namesake(lab, cc=cc), shutil.copy(lab.compile("opener", OPENER, cc=cc), lab.folder)
    ours = library(lab, "lib/libouter.so.1", 42, cc=cc)
    own = lab.library(
        "librun.so", "int outer(void); int run(void) { return outer(); }", ours, runpath(ours.parent), cc=cc
    )
    assert sh(*under_qemu("aarch64"), opener, theirs, own) == "7"
    lab.deploy(lab.repair(lab.wheel({"pkg/librun.so": own}, tag="py3-none-linux_aarch64")))
    assert sh(*under_qemu("aarch64"), opener, theirs, lab.platlib / "pkg/librun.so") == "42"


def test_each_reference_keeps_its_version_of_a_function(lab):
    source = """int old(void) { return N; } int new(void) { return N + 100; } int puts(char *); void *p = puts;
        __asm__(".symver old, outer@V1; .symver new, outer@@V2");"""
    script = versions(lab, "V1 { global: outer; }; V2 { global: outer; } V1;")
    theirs = namesake(lab, script, source=source)
    unversioned = lab.library("old/libouter.so.1", "int outer(void) { return 0; }")
    ours = library(lab, "lib/libouter.so.1", 42, script, source=source)
    files = {
        f"pkg/{name}/native{SUFFIX}": lab.extension("outer()", linked, runpath(ours.parent), name=f"{name}.so")
        for name, linked in (("old", unversioned), ("new", ours))
    }
    code = "import pkg.old.native as a, pkg.new.native as b; print(a.value(), b.value())"
    lab.install(wheel := lab.wheel(files))
    assert lab.python(code) == lab.answer(lab.repair(wheel), code=beside(theirs, code)) == "42 142"


def test_a_modules_override_stays_and_is_private_too(lab):
    theirs, ours = namesake(lab), library(lab, "lib/libouter.so.1", 1)
    prelude = "int outer(void); int inner(void) { return 42; }"
    wheel = lab.wheel(lab.extension("outer()", ours, runpath(ours.parent), prelude=prelude))
    assert lab.answer(lab.repair(wheel), code=beside(theirs)) == "42"


def test_the_wheels_own_library_keeps_its_interface(lab):
    """Other wheels link it by a name that the next release has too, so it must not give them a private version."""
    ours = library(lab, "lib/libouter.so.1", 1)
    own = lab.library("libown.so", "int inner(void) { return 42; }", ours, runpath(ours.parent))
    module = lab.extension("outer()", own, ours, runpath("$ORIGIN", ours.parent))
    assert lab.answer(lab.repair(lab.wheel({MODULE: module, "pkg/libown.so": own}))) == "42"
    assert "inner@" not in sh("nm", "--dynamic", "--with-symbol-versions", lab.platlib / "pkg/libown.so")


def underlinked(lab, inner_calls_back):
    source = "int outer(void); int inner(void) { return 42; }" + "void *back = outer;" * inner_calls_back
    inner = lab.library("lib/libinner.so.1", source)
    flags = [inner, runpath(inner.parent)] * inner_calls_back
    outer = lab.library("lib/libouter.so.1", "int inner(void); int outer(void) { return inner(); }", *flags)
    return lab.wheel(lab.extension("outer()", outer, inner, runpath(inner.parent)))


def test_a_library_that_is_used_without_being_linked(lab):
    theirs = namesake(lab)
    assert lab.answer(lab.repair(underlinked(lab, inner_calls_back=False)), code=beside(theirs)) == "42"


def test_a_library_that_its_own_dependency_uses_stays_public(lab):
    assert lab.answer(lab.repair(underlinked(lab, inner_calls_back=True), "--json")) == "42"
    lab.assert_found("public-symbols", library="libouter.so.1", naming=["libinner.so.1 uses it"])


def test_a_weak_reference_is_still_null_where_nothing_defines_it(lab):
    ours = library(lab, "lib/libouter.so.1", 42)
    prelude = "int outer(void) __attribute__((weak));"
    files = {
        f"pkg/{name}/native{SUFFIX}": lab.extension("outer ? outer() : -1", *flags, prelude=prelude, name=f"{name}.so")
        for name, flags in (("linked", [ours, runpath(ours.parent)]), ("alone", []))
    }
    code = "import pkg.linked.native as a, pkg.alone.native as b; print(a.value(), b.value())"
    assert lab.answer(lab.repair(lab.wheel(files)), code=code) == "42 -1"


HEADER = """#include <stdexcept>
    struct Failure : std::runtime_error { Failure() : std::runtime_error("") {} };
    inline int start() { static volatile int first = N; return first; }
    inline int &count() { static int number = start(); return number; }
    inline thread_local int depth;
    void fail();"""


def cxx_wheel(lab, name, number):
    """Two modules and a library that share a counter. Each call of value() adds two to it."""
    source = HEADER + "void fail() { ++count(); ++depth; throw Failure(); }"
    ours = library(lab, f"{name}/libouter.so.1", number, source=source, cc="g++")
    prelude = HEADER + "static long run() { depth = 0; try { fail(); } catch (Failure &) { return count() += depth; } }"
    module = lab.extension("run()", ours, runpath(ours.parent), f"-DN={number}", prelude=prelude, cc="g++")
    return lab.keep(lab.repair(lab.wheel({f"{name}/{part}/native{SUFFIX}": module for part in "ab"}, name=name)))


def test_singletons_and_exceptions_join_one_wheels_files_and_no_others(lab):
    lab.deploy(cxx_wheel(lab, "one", 100), cxx_wheel(lab, "two", 200))
    code = "import one.a.native as a, one.b.native as b, two.a.native as c; print(a.value(), b.value(), c.value())"
    for flag in ("RTLD_LOCAL", "RTLD_GLOBAL"):
        assert lab.python(f"import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.{flag}); {code}") == "102 104 202"


@pytest.mark.parametrize(("metadata", "answer"), [("Requires-Dist: one==1.0\n", "102 104"), ("", "102 102")])
def test_a_wheel_that_links_anothers_private_library_shares_its_singletons(lab, metadata, answer):
    """Without the requirement, it gets a copy of that copy."""
    lab.install(one := cxx_wheel(lab, "one", 100))
    (theirs,) = lab.platlib.glob("one.libs/libouter*")
    prelude = HEADER + "static long run() { depth = 0; try { fail(); } catch (Failure &) { return count() += depth; } }"
    flags = [theirs, library(lab, "lib/libmore.so.1", 1), runpath(theirs.parent, lab.build / "lib"), "-DN=100"]
    module = lab.extension("run() + data - 1", *flags, prelude=prelude + "extern int data;", cc="g++")
    two = lab.keep(lab.repair(lab.wheel(module, name="two", metadata=metadata)))
    code = "import one.a.native as a, two.native as b; print(a.value(), b.value())"
    assert lab.answer(one, two, code=code) == answer
    assert lab.repair(two).read_bytes() == two.read_bytes()


def test_a_singleton_of_two_libraries_that_no_module_loads_together(lab):
    source = "inline int &count() { static int n; return n; } int outer() { return ++count(); }"
    files = {}
    for name in "ab":
        ours = lab.library(f"lib/lib{name}.so.1", source, cc="g++")
        module = lab.extension("outer()", ours, runpath(ours.parent), name=f"{name}.so", cc="g++")
        files[f"pkg/{name}/native{SUFFIX}"] = module
    code = "import pkg.a.native as a, pkg.b.native as b; print(a.value(), b.value())"
    assert lab.answer(lab.repair(lab.wheel(files)), code=code) == "1 2"


@pytest.mark.parametrize("opened_first", [False, True])
def test_a_singleton_of_two_libraries_where_the_second_finds_its_own_first(lab, opened_first):
    source = 'inline int &count() { static int n; return n; } extern "C" int %s() { return ++count(); }'
    first = lab.library("lib/liba.so.1", source % "a", cc="g++")
    second = lab.library("lib/libb.so.1", source % "b", *["-Wl,-Bsymbolic"] * (not opened_first), cc="g++")
    module = lab.extension("(b(), a())", first, second, runpath(first.parent), prelude="int a(), b();")
    code = "import ctypes; b = ctypes.CDLL('libb.so.1', 2)" * opened_first
    assert lab.answer(lab.repair(lab.wheel({MODULE: module, "pkg/__init__.py": code}))) == "2"


PROGRAM = """#include <stdio.h>
    extern int data; int inner(void), outer(void); void *address(void);
    int main(void) { data = 41; printf("%d", outer() + (address() == inner)); }"""
FOR_PROGRAM = """int data = 1, two(void); int inner(void) { return 0; } void *address(void) { return inner; }
    int outer(void) { return data + two() - 2; }"""


def for_program(lab, *flags):
    two = lab.library("lib/libtwo.so.1", "int two(void) { return 2; }")
    return lab.library("lib/libouter.so.1", FOR_PROGRAM, two, runpath(two.parent), *flags)


@pytest.mark.parametrize("versioned", [False, True])
def test_a_program_shares_variables_and_function_addresses_with_its_library(lab, versioned):
    ours = for_program(lab, *[versions(lab, "V1 { global: *; };")] * versioned)
    tool = lab.compile("tool", PROGRAM, "-fno-pic", "-no-pie", ours, runpath(ours.parent))
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": tool})))
    assert sh("sh", "-c", '"$0" 2>&1', lab.platlib / "pkg/tool") == "42"


def test_each_linker_ctypes_and_gdb_still_reach_a_vendored_library(lab):
    lab.deploy(lab.repair(wheel_of(lab, for_program(lab, "-g"))))
    ours = installed(lab)
    assert lab.python(f"import ctypes; print(ctypes.CDLL('{ours}').outer())") == "1"
    for linker in ("bfd", "gold", "lld", "mold"):
        need(f"ld.{linker}")
        tool = lab.compile("tool", PROGRAM, "-fno-pic", "-no-pie", f"-fuse-ld={linker}", ours, runpath(ours.parent))
        assert sh("sh", "-c", '"$0" 2>&1', tool) == "42"
    assert "outer" in sh(need("gdb"), "-nx", "-batch", "-ex", "info address outer", ours)
    assert "corrupt" not in sh("readelf", "--wide", "--dyn-syms", ours) + sh("objdump", "-T", ours)


def test_a_vendored_copy_captures_no_versioned_call_of_an_excluded_library(lab):
    script = versions(lab, "V1 { global: *; };")
    theirs = library(lab, "../users/libouter.so.2", 7, script)
    core = lab.library(
        "../users/libcore.so", "int outer(void); int core(void) { return outer(); }", theirs, runpath("$ORIGIN")
    )
    ours = library(lab, "lib/libouter.so.1", 42, script)
    flags = [ours, core, runpath(ours.parent, core.parent)]
    wheel = lab.wheel(lab.extension("100 * outer() + core()", *flags, prelude="int outer(void), core(void);"))
    lab.deploy(lab.repair(wheel, "--exclude", "libcore.so"))
    assert lab.python(env={"LD_LIBRARY_PATH": core.parent.resolve()}) == "4207"


@pytest.mark.parametrize(("name", "arguments"), [("libcore.so", ["--exclude", "libcore.so"]), ("libpcsclite.so.1", [])])
def test_a_library_outside_never_uses_parts_of_two_copies(lab, name, arguments):
    """As in zlib, only some functions have a version. The second library's copy defers to the user's."""
    source = "static int n; void put(int value) { n = value; } int get(void) { return n; }"
    script = versions(lab, "V1 { global: get; };")
    theirs = lab.library("../users/libstate-0123abcd.so.1", source, script)
    caller = "void put(int); int get(void); int outer(void) { put(42); return get(); }"
    core = lab.library(f"../users/{name}", caller, theirs, runpath("$ORIGIN"))
    ours = lab.library("lib/libstate.so.1", source, script)
    linked = core if arguments else lab.library(f"lib/{name}", caller, ours, runpath("$ORIGIN"))
    wheel = lab.wheel(lab.extension("outer()", ours, linked, runpath(ours.parent, core.parent)))
    lab.deploy(lab.repair(wheel, "--json", *arguments))
    lab.assert_found("public-symbols", library="libstate.so.1", naming=[name])
    assert lab.python(env={"LD_LIBRARY_PATH": core.parent.resolve()}) == "42"


def test_a_users_plugin_still_calls_the_library_of_the_program_that_opens_it(lab):
    source = """#include <dlfcn.h>
        static int n; void enrol(int value) { n = value; } int load(char *path) { dlopen(path, RTLD_NOW); return n; }"""
    host = lab.library("../users/libhost.so.1", source, versions(lab, "V1 { global: *; };"))
    source = "void enrol(int); __attribute__((constructor)) static void start(void) { enrol(42); }"
    plugin = lab.library("../users/plugin.so", source, host, runpath("$ORIGIN")).resolve()
    source = '#include <stdio.h>\nint load(char *); int main(int count, char **paths) { printf("%d", load(paths[1])); }'
    tool = lab.compile("tool", source, host, runpath(host.parent))
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": tool}), "--json"))
    lab.assert_found("public-symbols", library="libhost.so.1", naming=["pkg/tool"])
    assert sh(lab.platlib / "pkg/tool", plugin) == "42"


def test_a_library_outside_that_came_first_still_does(lab):
    core = lab.library("../users/libcore.so", "int puts(char *); void *p = puts; int inner(void) { return 42; }")
    ours = library(lab, "lib/libouter.so.1", 1)
    wheel = lab.wheel(lab.extension("outer()", core, ours, runpath(ours.parent, core.parent)))
    lab.deploy(lab.repair(wheel, "--exclude", "libcore.so"))
    assert lab.python(env={"LD_LIBRARY_PATH": core.parent.resolve()}) == "42"


def test_a_name_that_the_c_library_defines_stays_the_c_librarys(lab):
    source = 'int atoi(const char *text) { return 0; } int outer(void) { return atoi("42"); }'
    assert lab.answer(lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source, "-fno-builtin")))) == "42"


@pytest.mark.parametrize(
    ("name", "more", "arguments"),
    [
        ("libgomp.so.1", "", []),
        ("libjemalloc.so.2", "", []),
        ("libouter.so.1", "void *malloc(unsigned long size) { return 0; }", []),
        ("libouter.so.1", "", ["--keep-name", "libouter*"]),
        ("libpcsclite.so.1", "", []),
    ],
)
def test_a_library_that_is_meant_to_be_replaced_still_is(lab, name, more, arguments):
    theirs, ours = namesake(lab), library(lab, f"lib/{name}", 42, source=OUTER + more)
    assert lab.answer(lab.repair(wheel_of(lab, ours), *arguments), code=beside(theirs)) == "7"


def test_a_library_that_is_searched_by_version_stays_public(lab):
    ours = library(lab, "lib/libouter.so.1", 42, versions(lab, "OUTER_1 { global: *; };"))
    expression = '((int (*)(void))dlvsym(RTLD_DEFAULT, "outer", "OUTER_1"))()'
    wheel = lab.wheel(lab.extension(expression, ours, runpath(ours.parent), prelude="#include <dlfcn.h>"))
    assert lab.answer(lab.repair(wheel, "--json")) == "42"
    lab.assert_found("public-symbols", library="libouter.so.1")


READS_DYNAMIC = "extern long _DYNAMIC[]; int outer(void) { return _DYNAMIC[0] ? 42 : 0; }"


def test_a_library_with_no_room_for_the_edit_stays_public(lab):
    """lld leaves no spare dynamic entry, and this library would notice if the section moved."""
    need("ld.lld")
    ours = lab.library("lib/libouter.so.1", READS_DYNAMIC, "-fuse-ld=lld")
    assert lab.answer(lab.repair(wheel_of(lab, ours), "--json")) == "42"
    lab.assert_found("public-symbols", library="libouter.so.1", naming=["_DYNAMIC"])


def test_a_library_is_private_once_it_has_enough_spare_dynamic_entries(lab):
    """Whatever the room, the repair succeeds: a shortage is seen before anything is written."""
    is_public = []
    for spare in range(1, 10):
        ours = lab.library(f"lib{spare}/libouter.so.1", READS_DYNAMIC, f"-Wl,--spare-dynamic-tags={spare}")
        result = wheelfix.repair(wheel_of(lab, ours), lab.out)
        is_public.append(any(finding.code == "public-symbols" for finding in result.findings))
    assert is_public[0] and not is_public[-1] and is_public == sorted(is_public, reverse=True)


def test_two_wheels_each_open_their_own_sibling(lab):
    opener = """#include <dlfcn.h>
        int build = N;
        int outer(void) { return ((int (*)(void))dlsym(dlopen("libouter_avx.so.1", RTLD_NOW), "run"))(); }"""
    wheels = []
    for number, name in enumerate(("one", "two"), 1):
        library(lab, f"{name}/lib/libouter_avx.so.1", number, source="int run(void) { return N; }")
        core = library(lab, f"{name}/lib/libouter.so.1", number, runpath("$ORIGIN"), source=opener)
        wheels.append(lab.keep(lab.repair(wheel_of(lab, core, name=name))))
    assert lab.answer(*wheels, code="import one.native as a, two.native as b; print(a.value(), b.value())") == "1 2"


def test_the_output_is_reproducible_and_a_second_repair_changes_nothing(lab):
    wheel = lab.wheel(lab.chain())
    first = lab.keep(lab.repair(wheel, env={"PYTHONHASHSEED": 1}))
    assert lab.repair(wheel, env={"PYTHONHASHSEED": 2}).read_bytes() == first.read_bytes()
    assert {file["name"] for file in lab.report("show", wheel)["added"]} == contents(first).keys() - contents(
        wheel
    ).keys()
    assert lab.repair(first).read_bytes() == first.read_bytes()
    assert lab.codes("check", first, "--load") == {"loaded-by"}


def test_a_later_retargeting_keeps_a_library_private(lab):
    source = OUTER + "void *pthread_once(); void *too_new = pthread_once;"
    theirs, ours = namesake(lab), library(lab, "lib/libouter.so.1", 42, source=source)
    lowered = lab.repair(lab.keep(lab.repair(wheel_of(lab, ours))), *plat("2.17"))
    assert lab.answer(lowered, code=beside(theirs)) == "42"
    assert "libpthread.so.0" in dynamic(installed(lab), "NEEDED") and vendored(lowered) == ["libouter.so.1"]


def test_a_copy_that_cannot_defer_is_still_shared_with_a_library_outside(lab):
    """A vendored system library never defers. An excluded library that links it too must see the same state."""
    counter = "int puts(char *); void *p = puts; int count(void) { static int n; return ++n; }"
    shared = lab.library("../users/libexpat.so.1", counter, versions(lab, "V1 { global: *; };"))
    source = "int count(void); int core(void) { return count(); }"
    core = lab.library("../users/libcore.so", source, shared, runpath("$ORIGIN"))
    module = lab.extension("(core(), count())", core, shared, runpath(core.parent), prelude="int core(), count();")
    lab.deploy(lab.repair(lab.wheel(module), "--exclude", "libcore.so", "--vendor", "libexpat.so.1"))
    assert "WHEELFIX" not in sh("readelf", "--version-info", installed(lab, "libexpat"))
    assert lab.python(env={"LD_LIBRARY_PATH": core.parent.resolve()}) == "2"


def test_a_version_whose_name_ends_the_old_search_path(lab):
    """TensorFlow's version is named as its folder is, and the linker stores the two strings as one."""
    ours = library(lab, "tensorflow/libouter.so.1", 42, versions(lab, "tensorflow { global: *; };"))
    output = lab.repair(wheel_of(lab, ours))
    assert bytes(lab.build) not in contents(output)[MODULE] and lab.answer(output) == "42"
