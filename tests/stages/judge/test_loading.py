"""What a loader refuses is part of the verdict. Each case first asks a real loader."""

import subprocess
import sys

import pytest

from support.lab import CP, MODULE, need, platforms, runpath, sh

ANSWER = "int outer(void) { return 42; }"
TAG = f"{CP}-{CP}-manylinux_2_36_x86_64"
OPENER = "#include <dlfcn.h>\nint main(int argc, char **argv) { return !dlopen(argv[1], RTLD_NOW); }"


def tls(size, name="x", model="initial-exec", align=1):
    attributes = f'__attribute__((tls_model("{model}"), aligned({align})))'
    return f"__thread char {name}[{size}] {attributes}; int use_{name}(void) {{ return {name}[0]; }}"


def opens(path):
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    return subprocess.run([sys.executable, "-S", "-c", code, path], capture_output=True).returncode == 0


def overwrite(path, offset, data):
    content = bytearray(path.read_bytes())
    content[offset : offset + len(data)] = data
    path.write_bytes(content)


def wheel_and_module(lab, *libraries, flags=()):
    """A wheel with a module and its libraries side by side, and the module's path."""
    module = lab.extension("42", *libraries, runpath("$ORIGIN"), *flags)
    return lab.wheel({MODULE: module} | {f"pkg/{one.name}": one for one in libraries}, tag=TAG), module


LIBRARIES = {
    "nodlopen": ("", ["-Wl,-z,nodlopen"], "no-dlopen"),
    "too much static TLS": (tls(1728), [], "static-tls"),
    "static TLS that fits": (tls(1600), [], None),
    "hidden static TLS": ("static " + tls(4000), [], "static-tls"),
    "dynamic TLS": (tls(9000, model="global-dynamic"), [], None),
    "one initial-exec variable": (tls(4000, model="global-dynamic") + tls(1, "y"), [], "static-tls"),
    "over-aligned static TLS": (tls(8, align=128), [], "static-tls"),
    "nodefaultlib with a system library": ("", ["-Wl,-z,nodefaultlib", "-lstdc++"], "no-default-libraries"),
    "nodefaultlib with only libc": ("", ["-Wl,-z,nodefaultlib", "-lm"], None),
    "small pages": ("", ["-Wl,-z,max-page-size=16"], "unloadable-file"),
    "unmarked packed relocations": (
        "int getpid(void); int f(void) { return getpid(); }",
        ["-fuse-ld=lld", "-Wl,--pack-dyn-relocs=relr"],
        "packed-relocations",
    ),
}


@pytest.mark.parametrize("case", LIBRARIES)
def test_check_and_doctor_agree_with_dlopen(lab, case):
    source, flags, code = LIBRARIES[case]
    wheel, module = wheel_and_module(lab, lab.library("libouter.so.1", source, *flags))
    assert opens(module) == (code is None)
    assert lab.run("check", "--json", wheel).returncode == bool(code)
    if code:
        lab.assert_found(code, severity="error", file="pkg/libouter.so.1")
    assert lab.run("doctor", "--json", module).returncode == bool(code)
    if code:
        lab.assert_found("missing-library" if code == "no-default-libraries" else code, severity="error")


@pytest.mark.parametrize(("offset", "value"), [(6, 2), (7, 9), (8, 1), (12, 1), (20, 2)])
def test_a_header_that_is_not_linuxs(lab, offset, value):
    library = lab.library("libouter.so.1", ANSWER)
    module = lab.extension("outer()", library, runpath(library.parent))
    overwrite(library, offset, bytes([value]))
    assert not opens(module)
    lab.refuse_with("unloadable-file", lab.wheel(module), file="libouter.so.1")


def test_static_tls_adds_up_over_one_import(lab):
    one, other = lab.library("libone.so", tls(1000)), lab.library("libother.so", tls(1100, "y"))
    wheel, module = wheel_and_module(lab, one, other)
    assert opens(one) and opens(other) and not opens(module)
    lab.refuse_with("static-tls", wheel, file="pkg/libother.so")


def test_static_tls_that_another_file_asks_for(lab):
    owner = lab.library("libowner.so", "__thread char x[4000];")
    user = lab.library("libuser.so", "extern " + tls(4000), owner, runpath("$ORIGIN"))
    wheel, module = wheel_and_module(lab, user, owner)
    assert opens(owner) and not opens(module)
    lab.refuse_with("static-tls", wheel, file="pkg/libowner.so")


def test_nodefaultlib_is_harmless_once_the_library_is_loaded(lab):
    wheel, module = wheel_and_module(
        lab, lab.library("libouter.so.1", "", "-Wl,-z,nodefaultlib", "-lstdc++"), flags=["-lstdc++"]
    )
    assert opens(module) and lab.run("check", wheel).returncode == 0


def test_a_module_that_is_linked_as_a_program(lab):
    module = lab.compile("native.so", "int PyInit_native; int main() {}", "-pie", "-rdynamic")
    assert not opens(module)
    lab.refuse_with("no-dlopen", lab.wheel(module), file=MODULE)


def test_versions_of_a_library_that_was_unlinked(lab):
    library = lab.library("libouter.so.1", ANSWER, "-Wl,--default-symver")
    module = lab.extension("outer()", library)
    sh(need("patchelf"), "--remove-needed", library.name, module)
    assert not opens(module)
    lab.refuse_with("unloadable-file", lab.wheel(module), file=MODULE, naming=[library.name])


def test_what_is_never_opened_may_have_static_tls(lab):
    library = lab.library("libouter.so.1", tls(9000), "-Wl,-z,nodlopen")
    program = lab.compile("tool", "int use_x(void); int main() { return use_x(); }", library, runpath("$ORIGIN"))
    allocator = lab.library("libjemalloc.so", tls(9000) + "void *malloc(unsigned long n) { return 0; }")
    sh(program)
    files = {MODULE: lab.extension("42")} | {f"pkg/{one.name}": one for one in (library, program, allocator)}
    assert lab.codes("check", lab.wheel(files, tag=TAG)) == set()


def test_a_library_that_nothing_links_gets_a_warning(lab):
    wheel = lab.wheel({"pkg/libouter.so.1": lab.library("libouter.so.1", tls(9000))}, tag=TAG)
    assert lab.run("check", "--json", wheel).returncode == 0
    lab.assert_found("static-tls", severity="warning", file="pkg/libouter.so.1")


def test_a_library_that_ctypes_opens_gets_an_error(lab):
    files = {"pkg/libouter.so.1": lab.library("libouter.so.1", tls(9000))}
    files["pkg/__init__.py"] = "import ctypes\nctypes.CDLL(__path__[0] + '/libouter.so.1')"
    wheel = lab.wheel(files, tag=TAG)
    lab.refuse_with("static-tls", wheel, file="pkg/libouter.so.1")
    assert "static-tls" in lab.codes("check", wheel, severity="error")


@pytest.mark.parametrize("flags", [["-fuse-ld=lld", "-Wl,-z,rodynamic"], ["-Wl,-N", "-nostdlib", "-Wl,-Bdynamic"]])
def test_a_layout_that_only_newer_loaders_accept(lab, old_root, flags):
    library = lab.library("libouter.so.1", ANSWER, *flags)
    wheel = lab.wheel({"pkg/libouter.so.1": library})
    assert opens(library)
    lab.install(wheel)
    with pytest.raises(AssertionError, match="exited"):
        lab.answer_in(old_root("2.28"), "import ctypes; ctypes.CDLL('/mnt/pkg/libouter.so.1')")
    assert platforms(lab.repair(wheel))[0] in ("manylinux_2_34_x86_64", "manylinux_2_35_x86_64")
    lab.refuse_with("too-new-layout", wheel, "--plat", "manylinux_2_28_x86_64", file="pkg/libouter.so.1")


def test_retargeting_cures_unmarked_packed_relocations(lab):
    module = lab.extension("getpid() ? 42 : 0", "-fuse-ld=lld", "-Wl,--pack-dyn-relocs=relr")
    wheel = lab.wheel(module)
    lab.refuse_with("packed-relocations", wheel, hint=["--retarget"])
    assert lab.answer(lab.repair(wheel, "--retarget")) == "42"
    assert lab.answer(lab.repair(wheel, "--retarget", "--plat", "manylinux_2_36_x86_64")) == "42"


MUSL = {
    "initial-exec TLS": (tls(4), [], "static-tls"),
    "dynamic TLS": (tls(4, model="global-dynamic"), [], None),
    "nodlopen": ("", ["-Wl,-z,nodlopen"], None),
    "ifunc": (
        'static void *pick(void) { return pick; } static int f(void) __attribute__((ifunc("pick")));'
        "int g(void) { return f(); }",
        [],
        "unloadable-file",
    ),
}


@pytest.mark.parametrize("case", MUSL)
def test_check_agrees_with_musls_dlopen(lab, case):
    source, flags, code = MUSL[case]
    module = lab.library("native.so", f"int PyInit_native; {source}", *flags, cc="musl-gcc")
    opener = lab.compile("opener", OPENER, cc="musl-gcc")
    assert subprocess.run([opener, module]).returncode == bool(code)
    wheel = lab.wheel({"pkg/native.so": module}, tag=f"{CP}-{CP}-musllinux_1_2_x86_64")
    assert lab.codes("check", wheel, severity="error") - {"false-tag"} == {code} - {None}


@pytest.mark.parametrize("arch", ["aarch64", "i686", "s390x"])
def test_static_tls_on_other_processors(lab, arch):
    for model, codes in (("initial-exec", {"static-tls", "false-tag"}), ("global-dynamic", set())):
        module = lab.library("native.so", f"int PyInit_native; {tls(9000, model=model)}", cc=f"{arch}-linux-gnu-gcc")
        wheel = lab.wheel({"pkg/native.so": module}, tag=f"{CP}-{CP}-manylinux_2_36_{arch}")
        assert lab.codes("check", wheel, severity="error") == codes
