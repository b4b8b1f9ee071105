"""Libraries that harm the rest of the process draw a warning, which goes once they are rebuilt."""

import pytest

from support.lab import CP, runpath

ANSWER = "int outer(void) { return 42; }"
ON_REQUEST = "#include <xmmintrin.h>\nvoid flush(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }"
STREAMS = "#include <sstream>\nstatic long outer() { std::stringstream s; s << 42; long n; s >> n; return n; }"


@pytest.mark.parametrize(
    ("source", "flags", "flushes"),
    [
        ("", ["-Ofast"], True),
        ("", ["-ffast-math", "-fuse-ld=lld", "-s"], True),
        ("", ["-ffast-math", "-fuse-ld=mold"], True),
        ("", ["-ffast-math", "-Wl,-z,pack-relative-relocs"], True),
        (ON_REQUEST, ["-O2"], False),
    ],
)
def test_the_start_up_code_of_fast_math(lab, source, flags, flushes):
    library = lab.library("lib/libouter.so.1", f"{source}\n{ANSWER}", *flags)
    output = lab.repair(lab.wheel(lab.extension("outer()", library, runpath(library.parent))), "--json")
    assert bool(lab.found("fast-math", severity="warning", file=library.name)) == flushes
    assert lab.answer(output, code="import sys, pkg.native; print(not sys.float_info.min / 2)") == str(flushes)


def test_fast_math_on_aarch64(lab):
    for flags, codes in ((["-Ofast"], {"fast-math"}), (["-O2"], set())):
        library = lab.library("libouter.so.1", ANSWER, *flags, cc="aarch64-linux-gnu-gcc")
        assert lab.codes("check", lab.wheel({"pkg/a.so": library}, tag=f"{CP}-{CP}-manylinux_2_17_aarch64")) == codes


def test_a_program_may_use_fast_math(lab):
    library = lab.library("libouter.so.1", ANSWER, "-Ofast")
    program = lab.compile("tool", "int main() {}", "-Ofast", library, runpath(library.parent))
    assert "fast-math" not in lab.codes("show", lab.wheel({"pkg/tool": program}))


@pytest.mark.parametrize(
    ("flags", "warned"),
    [(["-static-libstdc++"], True), (["-static-libstdc++", "-Wl,--exclude-libs,ALL"], False), ([], False)],
)
def test_a_static_libstdcxx_that_is_exported(lab, flags, warned):
    wheel = lab.wheel(lab.extension("outer()", *flags, prelude=STREAMS, cc="g++"))
    lab.report("show", wheel, "--vendor", "libstdc++.so.6")
    assert bool(lab.found("static-libstdcxx", severity="warning", hint=["--exclude-libs"])) == warned
