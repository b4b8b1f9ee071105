"""Android's wheels and binaries are refused by name. Its C library is called libc.so, as musl's is."""

import pytest

from support.lab import CP, MODULE, runpath

CALLER = "int outer(void); int PyInit_native(void) { return outer(); }"


def bionic(lab, cc="gcc"):
    """A libc.so with bionic's symbol version."""
    script = lab.folder / "map"
    script.write_text("LIBC { outer; };")
    flags = ["-nostdlib", f"-Wl,--version-script={script}"]
    return lab.library("ndk/libc.so", "int outer(void) { return 42; }", *flags, cc=cc)


@pytest.mark.parametrize("platform", ["linux_x86_64", "musllinux_1_2_x86_64", "any"])
def test_a_module_linked_against_bionic_is_not_certified_as_musl(lab, platform):
    wheel = lab.wheel(
        {"pkg/native.so": lab.library("m.so", CALLER, "-nostdlib", bionic(lab))}, tag=f"py3-none-{platform}"
    )
    lab.refuse_with("android-binary", wheel, file="pkg/native.so", naming=["Android"])
    assert lab.codes("check", wheel) == {"android-binary"}


def test_binaries_without_symbol_versions_are_known_by_their_links_or_loader(lab):
    old = [lab.library(f"ndk/{name}", "", "-nostdlib") for name in ("libc.so", "libdl.so")]
    library = lab.library("libold.so", "", "-nostdlib", *old)
    tool = lab.compile("tool", "void _start(void) {}", "-nostdlib", old[0], "-Wl,-I/system/bin/linker64")
    for binary in (library, tool):
        lab.refuse_with("android-binary", lab.wheel({f"pkg/{binary.name}": binary}))


def test_a_bionic_library_is_not_vendored_into_a_musl_wheel(lab):
    library = lab.library("lib/libdroid.so", CALLER, "-nostdlib", bionic(lab))
    module = lab.library("m.so", "", library, runpath(library.parent), cc="musl-gcc")
    lab.refuse_with("android-binary", lab.wheel({"pkg/native.so": module}), file="libdroid.so")


@pytest.mark.parametrize("cc", ["gcc", "aarch64-linux-gnu-gcc"])
def test_a_helper_for_a_phone_that_nothing_loads_is_only_foreign(lab, cc):
    helper = lab.library("helper.so", CALLER, "-nostdlib", bionic(lab, cc), cc=cc)
    lab.repair(lab.wheel({MODULE: lab.extension("42"), "pkg/helper.so": helper}), "--json")
    lab.assert_found("foreign-binary", file="pkg/helper.so")


def test_a_bionic_module_is_refused_beside_linux_binaries_too(lab):
    files = {"pkg/native.so": lab.library("m.so", CALLER, "-nostdlib", bionic(lab)), "pkg/a.so": lab.library("a.so")}
    lab.refuse_with("android-binary", lab.wheel(files), file="pkg/native.so")


def test_an_android_wheel_is_sent_to_the_tool_that_repairs_it(lab):
    wheel = lab.wheel({"pkg/a.py": ""}, tag=f"{CP}-{CP}-android_24_x86_64")
    lab.refuse_with("other-system", wheel, naming=["Android"], hint=["auditwheel"])


def test_doctor_names_android(lab):
    assert lab.run("doctor", "--json", lab.library("libdroid.so", CALLER, "-nostdlib", bionic(lab))).returncode == 1
    lab.assert_found("wrong-platform", naming=["Android"])
