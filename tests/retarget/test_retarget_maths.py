"""Vector functions, which older glibcs lack in part or whole, and the functions for _Float128."""

import re

import pytest

from wheelfix._elf.facts import read_elf
from wheelfix._retarget.rules import rules_for

from support.lab import MODULE, dynamic, need, sh, vendored
from support.toolchains import emulated, plat, sysroot

#: Each lane must be close to the scalar function's result. libmvec allows itself four units in the last place.
LANES = """#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <string.h>
#define START(function) !strncmp(function, "acosh", 5)
#define ONE(x, y) x
#define TWO(x, y) x, y
#define TRY(name, lanes, arguments, scalar) {                                            \\
    typedef __typeof__(scalar(arguments(0, 0))) lane;                                    \\
    typedef lane vector __attribute__((vector_size(lanes * sizeof(lane))));              \\
    vector x, y, call##name(arguments(vector, vector)) __asm__(#name) CONVENTION;        \\
    for (int i = 0; i < lanes; i++) x[i] = START(#scalar) + (i + 1) / 20.0, y[i] = i + 2;   \\
    vector z = call##name(arguments(x, y));                                              \\
    for (int i = 0; i < lanes; i++) if (!(fabs(z[i] / scalar(arguments(x[i], y[i])) - 1) < 1e-6)) puts(#name); }
int main(void) { %s return 0; }"""


def vector_calls(library, arch, letters):
    """Source that calls each of a real libmvec's functions for these instruction sets, if it has a rule."""
    symbols = [s for s in read_elf(str(library)).symbols.exports() if re.match(f"_ZGV[{letters}]", s.name)]
    names = sorted({symbol.name for symbol in symbols if rules_for(arch, symbol.name, symbol.version)})
    assert all("sincos" in symbol.name for symbol in symbols if symbol.name not in names)
    parts = (re.fullmatch(r"_ZGV.N(\d+)(v+)_(\w+)", name) for name in names)
    return LANES % "".join(f"TRY({m[0]}, {m[1]}, {'ONE' if m[2] == 'v' else 'TWO'}, {m[3]})" for m in parts)


@pytest.mark.parametrize(
    "glibc, letters, feature", [("2.17", "bcd", "avx2"), ("2.28", "b", "sse2"), ("2.17", "e", "avx512f")]
)
def test_vector_functions_give_what_the_scalar_ones_do(lab, old_root, glibc, letters, feature):
    with open("/proc/cpuinfo") as file:
        if feature not in file.read().split():
            pytest.skip(f"this processor lacks {feature}")
    source = vector_calls(sh(need("gcc"), "-print-file-name=libmvec.so.1"), "x86_64", letters)
    program = lab.compile("lanes", source, "-DCONVENTION=", f"-m{feature}", "-lm")
    lab.deploy(lab.repair(lab.wheel({"pkg/lanes": program}), *plat(glibc)))
    assert lab.run_in(old_root(glibc), "/mnt/pkg/lanes") == sh(lab.platlib / "pkg/lanes") == ""
    assert ("libmvec.so.1" in dynamic(lab.platlib / "pkg/lanes", "NEEDED")) == (glibc == "2.28")


def test_vector_functions_reach_aarch64_too(lab, cached):
    root, convention = sysroot(cached, "aarch64", "2.39"), "-DCONVENTION=__attribute__((aarch64_vector_pcs))"
    against = [f"--sysroot={root}", f"-isystem{root}/usr/include", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64"]
    source = vector_calls(root / "lib64/libmvec.so.1", "aarch64", "n")
    program = lab.compile("lanes", source, convention, *against, "-lmvec", "-lm", cc="aarch64-linux-gnu-gcc")
    lab.deploy(lab.repair(lab.wheel({"pkg/lanes": program}, tag="py3-none-linux_aarch64"), *plat("2.28", "aarch64")))
    assert "BIND_NOW" in sh("readelf", "--dynamic", lab.platlib / "pkg/lanes")
    assert [sh(*emulated(cached, glibc), lab.platlib / "pkg/lanes") for glibc in ("2.28", "2.39")] == ["", ""]


def test_an_unused_link_to_libmvec_goes_and_a_function_without_a_rule_is_named(lab, old_root):
    lab.deploy(lab.repair(lab.wheel(lab.extension("42", "-lmvec")), *plat("2.17")))
    assert lab.answer_in(old_root("2.17")) == "42"
    wheel = lab.wheel(lab.referring_to("_ZGVbN2vvv_sincos", "-lmvec"))
    lab.refuse_with("cannot-retarget", wheel, *plat("2.17"), symbols=["_ZGVbN2vvv_sincos"])


QUADS = """#include <complex.h>
    #include <math.h>
    static long answer(void) {
        volatile _Float128 x = strtof128("42", 0);
        return lroundf128(expf128(logf128(x)) * 1e15) / 1000000000000000 + cimagf128(csqrtf128(x * x)); }"""


def test_float128_functions_come_from_libquadmath(lab, old_root):
    wheel = lab.wheel(lab.extension("answer()", "-lm", prelude=QUADS))
    assert vendored(lab.repair(wheel, "--retarget")) == []
    for option in ("--deny", "--exclude"):
        refusal = lab.refuse_with("cannot-retarget", wheel, *plat("2.17"), option, "libquadmath*", file=MODULE)
        assert "logf128" in refusal["symbols"]
    repaired = lab.repair(wheel, *plat("2.17"))
    assert vendored(repaired) == ["libquadmath.so.0", "libwheelfix-shim.so"]
    assert lab.answer(repaired) == lab.answer_in(old_root("2.17")) == "42"


def test_a_libquadmath_that_ships_anyway_serves(lab, old_root):
    module = lab.extension("answer()", "-lm", "-lquadmath", prelude=QUADS)
    repaired = lab.repair(lab.wheel(module), *plat("2.17"))
    assert vendored(repaired) == ["libquadmath.so.0", "libwheelfix-shim.so"]
    assert lab.answer(repaired) == lab.answer_in(old_root("2.17")) == "42"
