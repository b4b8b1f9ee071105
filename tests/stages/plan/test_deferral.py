"""A copy of a library that reaches the machine yields to the user's own, and serves where they have none."""

import pytest

from support.lab import MODULE, contents, dynamic, need, platforms, runpath, sh, vendored

ALSA = "libasound.so.2"


def returning(value, name="outer"):
    return f"int {name}(void) {{ return {value}; }}"


def users(lab, name, source, *flags, **options):
    """A library of the user's machine, which outlives the build."""
    return lab.library(f"../user/{name}", source, *flags, runpath("$ORIGIN"), **options)


def on_users_machine(lab, **options):
    return lab.python(env={"LD_LIBRARY_PATH": lab.folder / "user"}, **options)


def wheel_of(lab, *libraries, expression="outer()", files=None, **options):
    module = lab.extension(expression, *libraries, runpath(libraries[0].parent), **options)
    return lab.wheel({"pkg/__init__.py": "", MODULE: module, **(files or {})})


def deferring(lab):
    """The names that the installed copies defer to."""
    return sorted(name for path in lab.platlib.glob("pkg.libs/*.so*") for name in dynamic(path, "AUXILIARY"))


def test_the_users_library_serves_where_there_is_one_and_the_copy_elsewhere(lab, each_editor):
    repaired = lab.repair(wheel_of(lab, lab.library("lib/libdrm_test.so.1", returning(1))), "--json")
    lab.assert_found("defers-to-system", severity="note", library="libdrm_test.so.1")
    assert lab.answer(repaired) == "1"
    path = users(lab, "libdrm_test.so.1", returning(2))
    assert on_users_machine(lab) == "2"
    assert lab.python(f"import ctypes; ctypes.CDLL('{path}'); from pkg import native; print(native.value())") == "2"
    for strip in ("strip", "llvm-strip", "eu-strip"):
        lab.install(repaired)
        sh(need(strip), *lab.platlib.glob("pkg.libs/*"))
        assert (lab.python(), on_users_machine(lab)) == ("1", "2")


@pytest.mark.parametrize("versions", ["OLD { outer; };", "{ outer; };"], ids=["older", "unversioned"])
def test_what_the_users_library_lacks_comes_from_the_copy(lab, versions):
    (ours := lab.folder / "ours").write_text("OLD { outer; }; NEW { later; };")
    (theirs := lab.folder / "theirs").write_text(versions)
    library = lab.library(f"lib/{ALSA}", returning(1) + returning(40, "later"), f"-Wl,--version-script={ours}")
    lab.deploy(lab.repair(wheel_of(lab, library, expression="outer() + later()", prelude="int outer(), later();")))
    users(lab, ALSA, returning(2), f"-Wl,--version-script={theirs}")
    assert on_users_machine(lab) == "42"


@pytest.mark.parametrize("release", ["16.1", "17.0"])
def test_the_users_library_keeps_its_own_private_dependency(lab, release):
    source = "int common(void); int outer(void) { return common(); }"
    common = lab.library("lib/libpulsecommon-16.1.so", returning(1, "common"))
    lab.deploy(lab.repair(wheel_of(lab, lab.library("lib/libpulse.so.77", source, common, runpath(common.parent)))))
    assert lab.python() == "1"
    users(lab, "libpulse.so.77", source, users(lab, f"libpulsecommon-{release}.so", returning(2, "common")))
    assert on_users_machine(lab) == "2"


def test_a_dependency_defers_only_if_the_rest_of_the_wheel_does_not_use_it(lab):
    deep = lab.library("lib/libdeep.so.1")
    codec, own = lab.library("lib/libcodec.so.1", "", deep), lab.library("lib/libown.so.1")
    alsa = lab.library(f"lib/{ALSA}", returning(1), codec, own, runpath(own.parent))
    lab.deploy(lab.repair(wheel_of(lab, alsa, codec), "--lib-dir", deep.parent))
    assert deferring(lab) == [ALSA, "libown.so.1"]


@pytest.mark.parametrize("how", ["excluded", "shared"])
def test_a_library_that_an_outside_one_also_loads_is_one_copy_in_the_process(lab, how):
    count = "int count(void) { static int calls; return ++calls; }"
    calls = "int count(void); int outer(void) { return count(); }"
    state = lab.library("lib/libstate.so.1", count)
    host = lab.library("host/lib/libhost.so.1", calls, state, runpath(state.parent))
    module = lab.extension("outer() + count()", host, state, runpath(host.parent, state.parent), prelude="int outer();")
    options = ["--exclude", "libhost.so.1"] if how == "excluded" else ["--provided-by", "host:host/lib"]
    lab.deploy(lab.repair(lab.wheel(module), *options))
    first = users(lab, "libhost.so.1", calls, users(lab, "libstate.so.1", count))
    code = f"import ctypes; ctypes.CDLL('{first}'); from pkg import native; print(native.value())"
    assert lab.python(code) == "3"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--vendor", "libdrm_one.so.1"], []),
        (["--keep-name", "libdrm_one.so.1"], ["libdrm_two.so.1"]),
        (["--include", "libdrm_one.so.1"], ["libdrm_two.so.1"]),
    ],
)
def test_options_make_the_copy_serve(lab, options, expected):
    one, two = lab.library("lib/libdrm_one.so.1", returning(1)), lab.library("lib/libdrm_two.so.1")
    assert lab.answer(lab.repair(wheel_of(lab, one, two), *options)) == "1"
    assert deferring(lab) == expected


def test_fontconfig_never_mixes_with_the_users_older_one(lab):
    """A recent function of its copy would write past the end of the older library's objects."""
    name, create = "libfontconfig.so.1", "int *FcConfigCreate(void) { static int size = %d; return &size; }"
    library = lab.library(f"lib/{name}", create % 42 + "int FcRecent(int *config) { return *config; }")
    prelude = "int *FcConfigCreate(void), FcRecent(int *);"
    lab.deploy(lab.repair(wheel_of(lab, library, expression="FcRecent(FcConfigCreate())", prelude=prelude)))
    users(lab, name, create % 1)
    assert on_users_machine(lab) == "42"


def test_a_copy_that_defers_has_another_name_than_one_that_does_not(lab):
    wheel = wheel_of(lab, lab.library(f"lib/{ALSA}", returning(1)))
    names = [set(contents(lab.repair(wheel, *options))) for options in ([], ["--vendor", ALSA])]
    assert len(names[0] - names[1]) == 1


def test_the_users_library_counts_for_nothing_in_a_check_or_a_second_repair(lab):
    common = lab.library("lib/libprivate.so")
    library = lab.library(f"lib/{ALSA}", returning(1), common, runpath(common.parent))
    first = lab.keep(lab.repair(wheel_of(lab, library)))
    assert lab.codes("check", first, "--load", "--fail-on", "warning") == {"loaded-by"}
    second = lab.repair(first, "--lib-dir", library.parent)
    assert (vendored(second), platforms(second)) == (vendored(first), platforms(first))
    lab.deploy(second)
    assert deferring(lab) == [ALSA, "libprivate.so"]


def test_musl_keeps_the_copy_and_says_so(lab):
    library = lab.library(f"lib/{ALSA}", returning(1), cc="musl-gcc")
    user = lab.library("libuser.so", "", library, runpath(library.parent), cc="musl-gcc")
    lab.install(lab.repair(lab.wheel({"pkg/libuser.so": user}, tag="py3-none-linux_x86_64"), "--json"))
    lab.assert_found("defers-to-system", naming=["musl"], hint=[f"--exclude {ALSA}"])
    assert deferring(lab) == []


@pytest.mark.parametrize("glibc", ["2.17", "2.28"])
def test_an_old_glibc_opens_a_retargeted_copy_by_its_old_name(lab, old_root, glibc):
    """The module that opens it does not link it, so that it is not yet loaded."""
    library = lab.library(f"lib/{ALSA}", "int arc4random(); int outer(void) { return arc4random(), 1; }")
    source = f"""#include <dlfcn.h>
        int opened(void) {{ return ((int (*)(void))dlsym(dlopen("{ALSA}", RTLD_NOW), "outer"))(); }}"""
    opener = lab.extension("opened()", runpath(library.parent), prelude=source, name="opener.so")
    wheel = wheel_of(lab, library, files={MODULE.replace("pkg/", "pkg/opener/"): opener})
    lab.deploy(lab.repair(wheel, "--retarget", "--plat", "manylinux2014_x86_64"))
    code = "import pkg.opener.native as a; print(a.value(), end=' '); import pkg.native as b; print(b.value())"
    root = old_root(glibc)
    assert lab.answer_in(root, code) == "1 1"
    theirs = users(lab, ALSA, "__attribute__((constructor)) void start() { getpid(); }" + returning(2))
    theirs.rename(lab.platlib / ALSA)
    assert lab.run_in(root, "--setenv", "LD_LIBRARY_PATH", "/mnt", "/python/bin/python", "-Bc", code) == "2 2"
