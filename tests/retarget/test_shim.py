"""Each function of the shim, on a real old glibc, against the native one. fixtures/retarget holds the programs."""

import difflib
import subprocess
import tempfile

import pytest

from wheelfix._elf.facts import read_elf
from wheelfix._retarget.rules import shim_rows

from support.lab import CP, PROJECT, Lab, need, sh
from support.toolchains import debian_testing, emulated, natively, newest, plat, sysroot

SOURCES = PROJECT / "fixtures/retarget"
#: The start files of that glibc 2.39 mark every program as x86-64-v3.
ANY_ISA = "--disable-isa-ext-check"
PROBE = ["-O0", "-w", "-fno-builtin", "-U_FORTIFY_SOURCE", "-fPIE", "-pie", *sorted(SOURCES.glob("*.c")), "-lm"]


def shimmed(arch, wanted):
    """The symbols that the tables list by name in the shim rules that `wanted` accepts."""
    return {name for row in shim_rows(arch) if wanted(row.rule) for name in row.names}


def is_probed(rule):
    return not rule.home.startswith(("cxx", "libgcc", "once")) and rule.since <= 39


def imports(*programs):
    return {symbol.name for program in programs for symbol in read_elf(str(program)).symbols.imports}


def assert_same(found, expected):
    lines = difflib.unified_diff(expected.splitlines(), found.splitlines(), "native", "retargeted", n=0, lineterm="")
    if found != expected:
        pytest.fail("\n".join([line[:600] for line in lines][:40]))


def in_new_folder(*command, then=()):
    with tempfile.TemporaryDirectory() as folder:
        return sh(*command, folder, *then)


@pytest.fixture(scope="module")
def probe(tmp_path_factory, cached):
    path = tmp_path_factory.mktemp("probe") / "probe"
    sh(newest(cached, "gcc"), *PROBE, "-o", path)
    return path


def test_the_probe_calls_every_c_function_of_the_shim(probe):
    assert shimmed("x86_64", is_probed) - imports(probe) == set()


@pytest.mark.parametrize("glibc, compiler", [("2.17", "gcc"), ("2.28", "newest"), ("2.17", "oldest")])
def test_the_shim_behaves_as_glibc_does_on_a_new_kernel_and_an_old(lab, probe, cached, old_root, glibc, compiler):
    cc = need("gcc") if compiler == "gcc" else newest(cached, "gcc")
    if compiler == "oldest":
        cc += f" --sysroot={sysroot(cached, 'x86_64', '2.17')}"
    lab.install(lab.repair(lab.wheel({"pkg/probe": probe}), *plat(glibc), ANY_ISA, env={"CC": cc}))
    # The same sandbox for both, since it decides some errors.
    sandbox = [need("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/mnt"]
    transcripts = []
    for kernel in ([], ["old-kernel"]):
        native = sh(*sandbox, *natively(cached, probe), "/mnt", *kernel)
        assert_same(lab.run_in(old_root(glibc), "/mnt/pkg/probe", "/tmp", *kernel), native)
        assert_same(sh(*sandbox, lab.platlib / "pkg/probe", "/mnt", *kernel), native)
        transcripts.append(native)
    assert "getrandom(one, 256, 0) = 256" in transcripts[0]
    assert "getrandom(one, 256, 0) = -1, errno 38" in transcripts[1]


def test_the_shim_behaves_as_glibc_does_on_aarch64(lab, cached):
    root, program = sysroot(cached, "aarch64", "2.39"), lab.folder / "probe"
    against = [f"--sysroot={root}", f"-isystem{root}/usr/include", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64"]
    sh(need("aarch64-linux-gnu-gcc"), *against, *PROBE, "-o", program)
    assert all("f128" in name or "spawn" in name for name in shimmed("aarch64", is_probed) - imports(program))
    native = in_new_folder(*emulated(cached, "2.39"), program)
    wheel = lab.wheel({"pkg/probe": program}, tag=f"{CP}-none-linux_aarch64")
    for target, systems in (("2.17", ["2.17", "2.39"]), ("2.28", ["2.28"])):
        lab.install(lab.repair(wheel, *plat(target, "aarch64")))
        for glibc in systems:
            assert_same(in_new_folder(*emulated(cached, glibc), lab.platlib / "pkg/probe"), native)


def test_what_came_after_2_39_behaves_as_on_a_real_build_of_2_43(lab, cached, old_root):
    root = debian_testing(cached)
    libraries, headers = root / "usr/lib/x86_64-linux-gnu", root / "usr/include"
    against = f"--sysroot={root} -isystem{headers} -isystem{headers}/x86_64-linux-gnu -B{libraries} -L{libraries}"
    program = lab.folder / "later"
    sh(need("gcc"), *against.split(), "-O0", "-fno-builtin", SOURCES / "later/later.c", "-lm", "-o", program)
    assert shimmed("x86_64", lambda rule: rule.since > 39) <= imports(program)
    newest_glibc = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    native = sh(*newest_glibc, program)
    for cc in ("gcc", f"gcc {against}"):
        lab.install(lab.repair(lab.wheel({"pkg/later": program}), *plat("2.17"), env={"CC": cc}))
        assert_same(lab.run_in(old_root("2.17"), "/mnt/pkg/later"), native)
        assert_same(sh(*newest_glibc, lab.platlib / "pkg/later"), native)


@pytest.fixture(scope="module")
def cxx(tmp_path_factory, cached):
    """The C++ probe for each string ABI, retargeted together and installed. The shim has to do all the work."""
    lab = Lab(tmp_path_factory.mktemp("cxx"))
    source, compiler = (SOURCES / "cxx.cc").read_text(), newest(cached, "g++")
    # A later standard would need more than the shim, but only C++23 has _Float128 by itself.
    flags = ["-std=c++17", "-D__STDCPP_FLOAT128_T__"]
    programs = {
        f"pkg/abi{abi}": lab.compile(f"abi{abi}", source, *flags, f"-D_GLIBCXX_USE_CXX11_ABI={abi}", cc=compiler)
        for abi in (0, 1)
    }
    (lab.folder / "libstdc++.a").touch()
    lab.install(lab.repair(lab.wheel(programs), *plat("2.28"), ANY_ISA, env={"CC": f"gcc -B{lab.folder}/"}))
    return lab


def test_the_cxx_probe_calls_every_cxx_function_of_the_shim(cxx, cached):
    # everyday.cc opens the files.
    rows = [row for row in shim_rows("x86_64") if row.rule.home.startswith("cxx") and row.rule.home != "cxx_files.c"]
    library = read_elf(sh(newest(cached, "g++"), "-print-file-name=libstdc++.so.6"))
    covered = {symbol.name for symbol in library.symbols.exports() if any(row.rule_for(symbol.name) for row in rows)}
    assert covered - imports(*cxx.build.iterdir()) == set()


@pytest.mark.parametrize("program", ["abi0", "abi1"])
def test_the_cxx_rules_behave_as_a_new_libstdcxx_does(cxx, cached, old_root, program):
    native = sh(*natively(cached, cxx.build / program))
    assert_same(cxx.run_in(old_root("2.28"), f"/mnt/pkg/{program}"), native)
    assert_same(sh(cxx.platlib / "pkg" / program), native)


@pytest.mark.parametrize("way, said", [("noexcept", "std::out_of_range"), ("assertion", "Assertion 'claim' failed")])
def test_the_cxx_rules_abort_with_the_reason(cxx, cached, old_root, way, said):
    old = [need("bwrap"), "--ro-bind", old_root("2.28"), "/", "--ro-bind", cxx.platlib, "/mnt", "--proc", "/proc"]
    native, lowered = (
        subprocess.run([*command, way], capture_output=True, text=True, cwd=cxx.folder)
        for command in (natively(cached, cxx.build / "abi1"), [*old, "/mnt/pkg/abi1"])
    )
    assert (native.returncode, lowered.returncode) == (-6, 128 + 6)
    assert said in native.stderr and lowered.stderr == native.stderr


HELPERS = """#include <stdio.h>
    __int128 __divmodti4(__int128, __int128, __int128 *);
    int main(void) {
        volatile _Float16 half = 1.5, other = -2.25;
        volatile __bf16 brain = (float)half;
        volatile __int128 wide = 77;
        volatile _Complex _Float16 z = half;
        __int128 rest, whole = __divmodti4(wide, 10, &rest);
        printf("%d %d %g %g %g", (int)whole, (int)rest, (double)(half * other), (double)brain, (double)(_Float16)wide);
        printf(" %Lg %d %g", (long double)half, (int)(__int128)other, (double)__real__(z * z / z));
    }"""


def test_libgccs_arithmetic_reaches_aarch64_too(lab, cached):
    source = """__int128 __divmodti4(__int128, __int128, __int128 *);
        int main(void) { __int128 rest; return __divmodti4(77, 10, &rest) != 7 || rest != 7; }"""
    program = lab.compile("helpers", source, "-lgcc_s", cc="aarch64-linux-gnu-gcc")
    lab.install(lab.repair(lab.wheel({"pkg/helpers": program}, tag="py3-none-linux_aarch64"), *plat("2.17", "aarch64")))
    assert "wheelfix___divmodti4" in imports(lab.platlib / "pkg/helpers")
    sh(*emulated(cached, "2.17"), lab.platlib / "pkg/helpers")


def test_libgccs_newer_arithmetic_comes_from_the_compilers_static_library(lab, cached, old_root):
    program = lab.compile("helpers", HELPERS, "-lgcc_s", cc=newest(cached, "gcc"))
    assert {"__divmodti4", "__extendhfsf2", "__extendbfsf2"} <= imports(program)
    wheel = lab.wheel({"pkg/helpers": program})
    lab.install(lab.repair(wheel, *plat("2.17"), ANY_ISA, env={"CC": newest(cached, "gcc")}))
    assert (
        lab.run_in(old_root("2.17"), "/mnt/pkg/helpers")
        == sh(*natively(cached, program))
        == ("7 7 -3.375 1.5 77 1.5 -2 1.5")
    )
