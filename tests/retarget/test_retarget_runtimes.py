"""--vendor libstdc++.so.6 and libgcc_s.so.1: a private runtime in a process that also holds the system's."""

from pathlib import Path

import pytest

from support.lab import ASK, CP, MODULE, SUFFIX, Lab, dynamic, need, runpath, sh, vendored
from support.toolchains import emulated, newest, plat

PRIVATE = ["--vendor", "libstdc++.so.6"]
#: Streams, facets, exceptions, threads and both libraries' idea of an empty string.
WORK = """#include <locale>
    #include <sstream>
    #include <stdexcept>
    #include <thread>
    static long work() {
        std::ostringstream text; std::string empty; long result = 0;
        text << 4 << std::use_facet<std::numpunct<char>>(text.getloc()).decimal_point() << 2.0 << empty;
        empty = text.str(); empty.erase(1, 1);
        std::thread([&] {
            try { throw std::runtime_error(empty); } catch (const std::exception &e) { result = std::stol(e.what()); }
        }).join();
        return result;
    }"""
SYSTEMS_FIRST = (
    "import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.{})._ZNSt8ios_base4InitC1Ev(ctypes.create_string_buffer(8));"
)
ORDERS = [ASK, SYSTEMS_FIRST.format("RTLD_LOCAL") + ASK, SYSTEMS_FIRST.format("RTLD_GLOBAL") + ASK]


def module(lab, *flags, cc="g++"):
    return lab.extension("work()", *flags, prelude=WORK, cc=cc)


@pytest.mark.parametrize("abi", [0, 1])
def test_the_newest_compilers_module_runs_here_and_on_2_17(lab, cached, old_root, abi):
    wheel = lab.wheel(module(lab, "-std=c++23", f"-D_GLIBCXX_USE_CXX11_ABI={abi}", cc=newest(cached, "g++")))
    lab.install(lab.repair(wheel, *plat("2.17"), *PRIVATE, "--strip"))
    assert [(lab.python(code), lab.answer_in(old_root("2.17"), code)) for code in ORDERS] == [("42", "42")] * 3


def test_two_wheels_with_different_private_runtimes_share_a_process(lab, cached):
    newer = lab.wheel(module(lab, "-std=c++20", cc=newest(cached, "g++")), name="newer")
    wheels = [lab.keep(lab.repair(wheel, "--retarget", *PRIVATE)) for wheel in (newer, lab.wheel(module(lab)))]
    lab.install(*wheels)
    for order in ("pkg.native, newer.native", "newer.native, pkg.native"):
        code = f"import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); import {order};"
        assert lab.python(code + "print(pkg.native.value(), newer.native.value())") == "42 42"


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A module and two that share a singleton, with a private runtime and no retargeting, installed."""
    lab = Lab(tmp_path_factory.mktemp("private"))
    prelude = """#include <locale>
        inline int &counter() { static int count; return count; }
        template class std::numpunct<wchar_t>;"""
    expression = "(++counter(), (long)&std::numpunct<wchar_t>::id * 10 + counter())"
    twin = lab.extension(expression, prelude=prelude, name="twin.so", cc="g++")
    files = {MODULE: module(lab), f"pkg/one/native{SUFFIX}": twin, f"pkg/two/native{SUFFIX}": twin}
    lab.repaired = lab.keep(lab.repair(lab.wheel(files), *PRIVATE))
    lab.install(lab.repaired)
    return lab


def test_a_private_runtime_needs_no_retargeting(private):
    assert vendored(private.repaired) == ["libstdc++.so.6"]
    assert [private.python(code) for code in ORDERS] == ["42"] * 3
    assert private.run("check", private.repaired, "--load").returncode == 0, private.said
    assert private.repair(private.repaired, *PRIVATE).read_bytes() == private.repaired.read_bytes()


def test_the_wheels_own_singletons_stay_single_and_the_runtimes_stay_its_own(private):
    code = """import ctypes
system = ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL)
import pkg.one.native as one, pkg.two.native as two
(first, count), (second, again) = divmod(one.value(), 10), divmod(two.value(), 10)
theirs = ctypes.addressof(ctypes.c_char.in_dll(system, '_ZNSt7__cxx118numpunctIwE2idE'))
print(count, again, first == second, first == theirs)"""
    assert private.python(code) == "1 2 True False"


def test_a_module_on_the_systems_runtime_is_unharmed(private, lab):
    other = module(lab)
    for mode in ("RTLD_LOCAL", "RTLD_GLOBAL"):
        code = f"""import importlib.machinery as m, importlib.util as u, os, sys
sys.setdlopenflags(os.RTLD_NOW | os.{mode})
from pkg import native
ours = native.value()
theirs = u.module_from_spec(u.spec_from_loader('native', m.ExtensionFileLoader('native', {str(other)!r})))
print(ours, theirs.value(), native.value())"""
        assert private.python(code) == "42 42 42"


def test_a_library_that_exports_the_runtimes_templates_under_its_own_version_still_serves(lab):
    (lab.folder / "all.map").write_text("OUTER_1 { global: *; };")
    source = "#include <string>\ntemplate class std::basic_string<char>; std::string nothing() { return {}; }"
    old_abi, script = "-D_GLIBCXX_USE_CXX11_ABI=0", f"-Wl,--version-script={lab.folder}/all.map"
    library = lab.library("lib/libouter.so.1", source, old_abi, script, cc="g++")
    expression = "(nothing().data() == std::string().data()) + nothing().append(41, 'x').size()"
    prelude = "#include <string>\nstd::string nothing();"
    user = lab.extension(expression, old_abi, library, runpath(library.parent), prelude=prelude, cc="g++")
    assert "_ZNSs6appendEmc@OUTER_1" in sh("nm", "--dynamic", user)
    lab.deploy(lab.repair(lab.wheel(user), *PRIVATE))
    assert [lab.python(code) for code in ORDERS] == ["42"] * 3


def test_passing_cxx_objects_out_of_the_wheel_is_refused(lab):
    source = (
        '#include <string>\nlong size(const std::string &s) { return s.size(); } extern "C" int plain() { return 1; }'
    )
    outside = lab.library("lib/liboutside.so", source, cc="g++")
    prelude = '#include <string>\nlong size(const std::string &); extern "C" int plain();'
    linked = [outside, runpath(outside.parent)]

    def wheel(expression, *flags):
        return lab.wheel(lab.extension(expression, *flags, prelude=prelude, cc="g++"))

    crossing = wheel('size("four")', *linked)
    symbols = ["_Z4sizeRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"]
    lab.refuse_with("cannot-retarget", crossing, *PRIVATE, "--exclude", "liboutside.so", file=MODULE, symbols=symbols)
    assert lab.report("show", crossing, *PRIVATE)["status"] == "repairable"
    lab.refuse_with("cannot-retarget", wheel('size("four")'), *PRIVATE, file=MODULE, symbols=symbols)
    plain = wheel('plain() + std::string("x").size()', *linked)
    assert lab.report("show", plain, *PRIVATE, "--exclude", "liboutside.so")["status"] == "repairable"
    lab.refuse_with("cannot-retarget", plain, *PRIVATE, "--keep-name", "libstdc++*", hint=["--keep-name"])


def test_cxx_that_no_rule_lowers_gets_a_private_runtime_unasked(lab):
    wheel = lab.wheel(lab.referring_to("_ZNSt7codecvtIDiDu11__mbstate_tE2idE", "-lstdc++"))
    assert "libstdc++.so.6" in vendored(lab.repair(wheel, "--retarget"))
    lab.refuse_with("private-runtime", wheel, "--retarget", "--fail-on", "private-runtime", library="libstdc++.so.6")
    lab.run("show", wheel, "--json")
    lab.assert_found("retarget-hint", naming=["--plat manylinux_2_17_x86_64"])


def test_zlib_is_added_only_where_the_tag_needs_it(lab, old_root):
    plat = ["--retarget", "--plat", "manylinux2014_x86_64"]
    lab.wheel(lab.referring_to("crc32_z", "-l:libz.so.1"), name="pkg")
    lab.wheel(lab.referring_to("crc32", "-l:libz.so.1"), name="plain")
    assert lab.run("repair", "in", "-w", lab.out, *plat).returncode == 0, lab.said
    new, plain = sorted(lab.out.iterdir())
    assert "libz.so.1" in vendored(new) and "libz.so.1" not in vendored(plain)
    lab.deploy(new)
    assert lab.answer_in(old_root("2.17")) == "1"


def test_an_array_of_impossible_length_needs_no_private_runtime(lab, old_root):
    source = """#include <new>
        volatile long length = -1; int *volatile kept;
        int attempt() { try { kept = new int[length]; } catch (std::bad_array_new_length &) { return 42; } }"""
    wheel = lab.wheel(lab.extension("attempt()", prelude=source, cc="g++"))
    repaired = lab.repair(wheel, "--retarget", "--plat", "manylinux2014_x86_64")
    assert "libstdc++.so.6" not in vendored(repaired)
    lab.deploy(repaired)
    assert lab.answer_in(old_root("2.17")) == "42"


def test_threads_work_in_a_program_that_never_names_libpthread(lab, old_root):
    program = lab.compile("tool", WORK + "int main() { return work() - 42; }", cc="g++")
    lab.install(lab.repair(lab.wheel({"pkg/tool": program}), "--retarget"))
    assert lab.run_in(old_root("2.28"), "/mnt/pkg/tool") == ""


def test_a_statically_linked_unwinder_finds_its_frames(lab, old_root):
    lab.deploy(lab.repair(lab.wheel(module(lab, "-static-libstdc++", "-static-libgcc")), *plat("2.17")))
    assert lab.answer_in(old_root("2.17")) == "42"


def test_a_private_runtime_serves_an_aarch64_program(lab, cached):
    cc = need("aarch64-linux-gnu-g++")
    source = WORK + "\n#include <iostream>\nint main() { std::cout << work(); }"
    wheel = lab.wheel({"pkg/tool": lab.compile("tool", source, cc=cc)}, tag=f"{CP}-none-linux_aarch64")
    folder = Path(sh(cc, "-print-file-name=libstdc++.so.6")).resolve().parent
    lab.deploy(lab.repair(wheel, *plat("2.17", "aarch64"), *PRIVATE, "--lib-dir", folder))
    assert sh(*emulated(cached, "2.17"), lab.platlib / "pkg/tool") == "42"


def test_a_vendored_libgcc_leaves_unwinding_to_the_systems(lab, old_root):
    prelude = """#include <pthread.h>
        struct Guard { long *count; ~Guard() { *count += 2; } };
        static void *leave(void *count) { Guard guard{(long *)count}; pthread_exit(0); }
        extern "C" __int128 __divmodti4(__int128, __int128, __int128 *);
        static long work() {
            __int128 rest; long count = __divmodti4(403, 10, &rest); pthread_t thread;
            pthread_create(&thread, 0, leave, &count); pthread_join(thread, 0); return count; }"""
    arguments = [*plat("2.17"), "--vendor", "libgcc_s.so.1"]
    repaired = lab.keep(lab.repair(lab.wheel(lab.extension("work()", prelude=prelude, cc="g++")), *arguments))
    assert "libgcc_s.so.1" in vendored(repaired)
    assert lab.answer(repaired) == lab.answer_in(old_root("2.17")) == "42"
    assert next(name for name in dynamic(lab.platlib / MODULE, "NEEDED") if "gcc" in name) == "libgcc_s.so.1"
    assert lab.repair(repaired, *arguments).read_bytes() == repaired.read_bytes()
