"""System libraries without symbol versions count towards the tag, and a set such as GLib's is vendored whole."""

import re
import subprocess
from pathlib import Path

import pytest

from wheelfix._platforms.libc import MUSL

from support.lab import CP, MODULE, need, platforms, sh, vendored

GL = """void *eglGetProcAddress(const char *), *glXGetProcAddress(const char *);"""
BOTH = 'eglGetProcAddress("glFlush") && glXGetProcAddress("glFlush") ? 42 : 0'


def system(name):
    path = Path(sh(need("gcc"), f"-print-file-name={name}"))
    assert path.is_absolute(), f"{name} is not installed; scripts/test installs it"
    return path


def minor(wheel):
    return min(int(match[1]) for tag in platforms(wheel) if (match := re.match(r"manylinux_2_(\d+)", tag)))


@pytest.mark.parametrize(
    ("library", "symbol", "expected"),
    [
        ("libglib-2.0.so.0", "g_free", 5),
        ("libglib-2.0.so.0", "g_source_set_static_name", 35),
        ("libgobject-2.0.so.0", "g_memdup2", 34),
        ("libgobject-2.0.so.0", "g_object_new_with_properties", 26),
        ("libX11.so.6", "XSetIOErrorExitHandler", 34),
        ("libexpat.so.1", "XML_SetBillionLaughsAttackProtectionActivationThreshold", 34),
    ],
)
def test_a_symbol_counts_by_the_release_that_brought_it(lab, library, symbol, expected):
    output = lab.repair(lab.wheel(lab.referring_to(symbol, system(library))), "--json")
    assert (minor(output), vendored(output)) == (expected, [])
    lab.assert_found("system-libraries", severity="note", library=library)


def test_the_hint_ships_all_of_glib(lab):
    libraries = map(system, ["libgobject-2.0.so.0", "libglib-2.0.so.0"])
    wheel = lab.wheel(lab.referring_to("g_source_set_static_name", *libraries))
    refusal = lab.refuse_with(
        "unversioned-symbol", wheel, "--plat", "manylinux_2_34_x86_64", symbols=["g_source_set_static_name"]
    )
    hint = re.search(r"--vendor \S+", refusal["remedy"])[0].split()
    output = lab.repair(wheel, "--plat", "manylinux_2_34_x86_64", *hint)
    assert {"libglib-2", "libgobject-2"} <= {name.partition(".")[0] for name in vendored(output)}
    assert lab.answer(output) == "1"


def test_a_shipped_definition_is_no_need(lab):
    own = lab.library("libown.so", "void g_source_set_static_name(void) {}")
    module = lab.referring_to("g_source_set_static_name", own, system("libglib-2.0.so.0"))
    assert minor(lab.repair(lab.wheel({MODULE: module, "pkg/libown.so": own}))) == 5


def test_a_vendored_gmodule_needs_a_glib_as_new_as_itself(lab):
    wheel = lab.wheel(lab.referring_to("g_module_open", system("libgmodule-2.0.so.0")))
    lab.refuse_with("library-set", wheel, "--plat", "manylinux_2_34_x86_64", hint=["--vendor libglib-2.0.so.0"])
    output = lab.repair(wheel)
    assert minor(output) >= 35
    renamed = output.rename(output.with_name(f"pkg-1.0-{CP}-{CP}-manylinux_2_34_x86_64.whl"))
    assert "library-set" in lab.codes("check", renamed, severity="error")


def test_all_of_gl_stays_with_the_system(lab):
    wheel = lab.wheel(lab.extension(BOTH, system("libEGL.so.1"), system("libGL.so.1"), prelude=GL))
    output = lab.repair(wheel, "--json")
    lab.assert_found("system-libraries", naming=["libEGL.so.1", "libGL.so.1"])
    assert vendored(output) == []
    assert lab.run("check", "--load", output).returncode == 0, lab.said
    assert lab.codes("show", wheel, "--exclude", "libEGL.so.1", severity="warning") == set()


def test_vendoring_one_of_gl_ships_all_that_is_needed(lab):
    wheel = lab.wheel(lab.extension(BOTH, system("libEGL.so.1"), system("libGL.so.1"), prelude=GL))
    output = lab.repair(wheel, "--vendor", "libEGL.so.1")
    stems = {name.partition(".")[0] for name in vendored(output)}
    assert stems - {"libwheelfix-redirect"} == {"libEGL", "libGL", "libGLX", "libGLdispatch"}
    assert "split-library-set" not in lab.codes("check", output)
    assert lab.answer(output) == "42"


def test_a_private_part_of_gl_beside_the_systems(lab):
    copy = lab.library("libGLdispatch-0123abcd.so.0.0.0")
    wheel = lab.wheel({MODULE: lab.extension("42", copy, system("libGL.so.1")), f"pkg/{copy.name}": copy})
    assert "split-library-set" in lab.codes("check", wheel, severity="warning")


@pytest.mark.parametrize(
    ("symbol", "extra", "code"),
    [
        ("__cxa_thread_atexit_impl", "", "glibc-symbol"),
        ("__cxa_thread_atexit_impl", "weak", None),
        ("__cxa_thread_atexit_impl", "shipped", None),
        ("pthread_getname_np", "", "unversioned-symbol"),
        ("fopen", "", None),
    ],
)
def test_musls_symbols(lab, symbol, extra, code):
    weak = "__attribute__((weak))" * (extra == "weak")
    source = f'extern char wanted __asm__("{symbol}") {weak}; char *PyInit_native = &wanted;'
    files = {"pkg/native.so": lab.library("native.so", source, cc="musl-gcc")}
    if code == "glibc-symbol":
        loaded = subprocess.run([MUSL.loaders["x86_64"], "--list", files["pkg/native.so"]], capture_output=True)
        assert loaded.returncode and symbol.encode() in loaded.stderr
    if extra == "shipped":
        files["pkg/libown.so"] = lab.library("libown.so", f"void {symbol}(void) {{}}", cc="musl-gcc")
    lab.report("check", lab.wheel(files, tag=f"{CP}-{CP}-musllinux_1_1_x86_64"))
    assert [f["code"] for f in lab.found(severity="error", symbols=[symbol])] == [code] * bool(code)
