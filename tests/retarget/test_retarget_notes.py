"""The notes that tell what was lowered, and which runtime became private."""

from support.lab import ASK, platforms, vendored
from support.toolchains import plat

#: glibc 2.34 gave this function a new version when it moved from libpthread.
ONCE = """#include <pthread.h>
    static int answer; static void set(void) { answer = 42; }
    static int outer(void) { static pthread_once_t once; pthread_once(&once, set); return answer; }"""


def test_a_lowered_file_is_reported(lab):
    repaired = lab.repair(lab.wheel(lab.extension("outer()", prelude=ONCE)), *plat("2.17"), "--json")
    lab.assert_found("retargeted", severity="note", naming=["1 file", "manylinux_2_17_x86_64", "1 symbol"])
    assert "manylinux_2_17_x86_64" in platforms(repaired) and lab.answer(repaired) == "42"


def test_a_wheel_that_is_old_enough_is_not_called_lowered(lab):
    lab.repair(lab.wheel(lab.extension("42")), *plat("2.17"), "--json")
    assert not lab.found("retargeted")


def test_a_vendored_libstdcxx_is_reported_and_keeps_its_own_locale(lab):
    prelude = "#include <locale>\n#include <string>"
    module = lab.extension('std::locale().name() == "C"', prelude=prelude, cc="g++")
    setter = '#include <locale>\nextern "C" void set() { std::locale::global(std::locale("C.UTF-8")); }'
    outside = lab.library("liboutside.so", setter, cc="g++").rename(lab.folder / "liboutside.so")
    code = f"import ctypes; ctypes.CDLL({str(outside)!r}, ctypes.RTLD_GLOBAL).set(); {ASK}"
    wheel = lab.wheel(module)
    assert lab.answer(lab.repair(wheel, "--json"), code=code) == "0" and not lab.found("private-runtime")
    repaired = lab.repair(wheel, "--vendor", "libstdc++.so.6", "--json")
    lab.assert_found("private-runtime", severity="note", library="libstdc++.so.6")
    assert vendored(repaired) == ["libstdc++.so.6"] and lab.answer(repaired, code=code) == "1"
