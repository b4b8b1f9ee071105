"""C++ from a new GCC on the system's older libstdc++."""

import json

import pytest

from wheelfix._elf.facts import read_elf
from wheelfix._retarget.rules import rules_for

from support.lab import INFO, MODULE, PROJECT, contents, need, platforms, runpath, sh, vendored
from support.toolchains import natively, newest, plat

EVERYDAY = (PROJECT / "fixtures/retarget/everyday.cc").read_text()
NONSHARED, SHIM = "libwheelfix-nonshared.so", "libwheelfix-shim.so"
#: The start files of that glibc 2.39 mark every program as x86-64-v3.
ANY_ISA = "--disable-isa-ext-check"
PATHS = """#include <filesystem>
    #include <memory_resource>
    static long answer() {
        std::pmr::monotonic_buffer_resource arena;
        return std::stol(std::filesystem::path("/a/42.txt").stem()) + !arena.allocate(1); }"""


@pytest.mark.parametrize("compiler, abi", [("newest", 1), ("system", 1), ("system", 0)])
def test_everyday_cxx_behaves_as_it_does_unrepaired(lab, cached, old_root, compiler, abi):
    cc, cxx = (newest(cached, tool) if compiler == "newest" else need(tool) for tool in ("gcc", "g++"))
    program = lab.compile("everyday", EVERYDAY, "-std=c++23", f"-D_GLIBCXX_USE_CXX11_ABI={abi}", cc=cxx)
    (lab.folder / "empty").mkdir()
    native = sh(*(natively(cached, program) if compiler == "newest" else [program]), lab.folder / "empty")
    repaired = lab.repair(lab.wheel({"pkg/everyday": program}), "--retarget", ANY_ISA, env={"CC": cc})
    assert vendored(repaired) == [NONSHARED, SHIM]
    lab.deploy(repaired)
    assert lab.run_in(old_root("2.28"), "/mnt/pkg/everyday", "/tmp") == native
    assert sh(lab.platlib / "pkg/everyday", lab.folder / "empty") == native

    # A second facet id or empty string in the process would break the system's library.
    (library,) = lab.platlib.rglob("libwheelfix-nonshared*")
    taken = {symbol.name for symbol in read_elf(str(library)).symbols.imports}
    assert "_ZNSt5ctypeIcE2idE" in taken or "_ZSt9use_facetISt5ctypeIcEERKT_RKSt6locale" in taken
    assert abi or "_ZNSs4_Rep20_S_empty_rep_storageE" in taken


@pytest.mark.parametrize("compiler", ["newest", "system"])
def test_every_symbol_that_has_a_rule_loads_on_2_28(lab, cached, old_root, compiler):
    cc = newest(cached, "gcc") if compiler == "newest" else need("gcc")
    exports = read_elf(sh(cc, "-print-file-name=libstdc++.so.6")).symbols.exports()
    names = [s.name for s in exports if s.default and s.version and rules_for("x86_64", s.name, s.version)]
    prelude = f"extern char {', '.join(names)}; char *all[] = {{{', '.join(f'&{name}' for name in names)}}};"
    wheel = lab.wheel(lab.extension("sizeof all / sizeof *all", "-lstdc++", prelude=prelude, cc=cc))
    lab.deploy(lab.repair(wheel, "--retarget", env={"CC": cc}))
    assert int(lab.answer_in(old_root("2.28"))) == len(names) > 400


def test_objects_pass_between_the_wheel_and_a_library_on_the_systems_libstdcxx(lab):
    source = """#include <filesystem>
        std::filesystem::path below(std::filesystem::path folder) { return folder / "b" / "40"; }
        void fail(const std::filesystem::path &path) { file_size(path); }"""
    outside = lab.library("lib/liboutside.so", source, cc="g++")
    prelude = """#include <filesystem>
        std::filesystem::path below(std::filesystem::path); void fail(const std::filesystem::path &);
        static long answer() {
            try { fail(below("/absent") /= "2"); } catch (const std::filesystem::filesystem_error &error) {
                return std::stol(error.path1().parent_path().filename()) + std::stol(error.path1().filename()); }
            return 0; }"""
    module = lab.extension("answer()", outside, prelude=prelude, cc="g++")
    lab.install(lab.repair(lab.wheel(module), "--retarget", "--exclude", "liboutside.so"))
    assert lab.python(env={"LD_LIBRARY_PATH": outside.parent}) == "42"


def test_the_nonshared_library_is_reproducible_and_has_its_licence(lab, old_root):
    wheel = lab.wheel(lab.extension("answer()", prelude=PATHS, cc="g++"))
    first = lab.keep(lab.repair(wheel, "--retarget"))
    for again in (wheel, first):
        assert lab.repair(again, "--retarget").read_bytes() == first.read_bytes()
    components = json.loads(contents(first)[f"{INFO}/sboms/wheelfix.cdx.json"])["components"]
    licences = {component["name"]: json.dumps(component["licenses"]) for component in components}
    assert "GCC-exception" in licences[NONSHARED]
    lab.deploy(first)
    assert lab.answer_in(old_root("2.28")) == "42"


@pytest.mark.parametrize("archive", [b"", b"!<arch>\n/               0", b"!<thin>\n"])
def test_without_a_static_libstdcxx_a_private_one_ships_or_the_symbols_and_the_compiler_are_named(lab, archive):
    (lab.folder / "libstdc++.a").write_bytes(archive)
    wheel, env = lab.wheel(lab.extension("answer()", prelude=PATHS, cc="g++")), {"CC": f"gcc -B{lab.folder}/"}
    options = ["--retarget", "--exclude", "libstdc++*"]
    refusal = lab.refuse_with("cannot-retarget", wheel, *options, env=env, file=MODULE, hint=["CC"])
    assert "_ZNSt3pmr20get_default_resourceEv" in refusal["symbols"]
    if not archive:
        assert "private-runtime" in lab.codes("show", wheel, "--retarget", env=env)


def test_a_compiler_that_is_older_than_the_builds_is_named_as_the_cause(lab):
    symbol = "_ZNSt8__format26__with_encoding_conversionERKSt6locale"
    (lab.folder / "versions").write_text("GLIBCXX_3.4.34 { global: *; };")
    library = lab.library("new/libstdc++.so.6", f"char {symbol};", f"-Wl,--version-script={lab.folder}/versions")
    wheel = lab.wheel(lab.referring_to(symbol, library))
    lab.refuse_with("cannot-retarget", wheel, "--retarget", symbols=[symbol], hint=["CC"])


#: What <iostream> comes to since GCC 13, once --gc-sections has dropped its marker.
UNMARKED = """#include <ostream>
    namespace std { extern ostream cerr; }
    extern "C" int outer() { std::cerr << ""; return 42; }"""


def test_streams_that_nothing_constructs_need_a_new_libstdcxx_or_the_shim(lab, cached, old_root):
    prelude = '#include <iostream>\nstatic int outer() { std::cerr << ""; return 42; }'
    wheel = lab.wheel(lab.extension("outer()", "-O2", "-Wl,--gc-sections", prelude=prelude, cc=newest(cached, "g++")))
    assert platforms(lab.repair(wheel)) == ["manylinux_2_39_x86_64"]
    claiming = lab.wheel(
        {"pkg/lib.so": lab.library("lib.so", UNMARKED, cc="g++")}, tag="py3-none-manylinux_2_28_x86_64"
    )
    assert lab.run("check", claiming, "--json").returncode == 1
    lab.assert_found("unversioned-symbol", file="pkg/lib.so", library="libstdc++.so.6", version="GLIBCXX_3.4.32")
    for glibc in ("2.17", "2.28"):
        lab.install(repaired := lab.repair(wheel, *plat(glibc)))
        assert lab.answer_in(old_root(glibc)) == lab.python() == "42"
        assert lab.run("check", repaired).returncode == 0, lab.said


@pytest.mark.parametrize("constructed_by", ["itself", "its dependency", "its user", "a static libstdc++"])
def test_streams_that_something_constructs_are_no_cause_for_alarm(lab, constructed_by):
    def include(who):
        return "#include <iostream>\n" * (who == constructed_by)

    inner = lab.library("lib/libinner.so", include("its dependency"), cc="g++")
    flags = ["-static-libstdc++"] * (constructed_by == "a static libstdc++")
    outer = lab.library("lib/libouter.so", include("itself") + UNMARKED, inner, runpath(inner.parent), *flags, cc="g++")
    prelude = include("its user") + 'extern "C" int outer();'
    module = lab.extension("outer()", outer, runpath(outer.parent), prelude=prelude, cc="g++")
    assert int(lab.report("show", lab.wheel(module))["tag"].split("_")[2]) <= 36


@pytest.mark.parametrize("linkage, tag", [("C++", "manylinux_2_5"), ("C", "manylinux_2_39")])
def test_a_cxx_library_outside_the_wheel_is_trusted_to_construct_the_streams(lab, linkage, tag):
    declaration = f'extern "{linkage}" int outside()'
    outside = lab.library("lib/liboutside.so", declaration + "{ return 0; }", cc="g++")
    module = lab.extension("outer() + outside()", outside, prelude=f"{UNMARKED}{declaration};", cc="g++")
    assert lab.report("show", lab.wheel(module), "--exclude", "liboutside.so")["tag"] == f"{tag}_x86_64"


def test_one_module_that_constructs_the_streams_does_not_excuse_another(lab):
    outer = lab.library("lib/libouter.so", UNMARKED, cc="g++")
    careful = lab.library("careful.so", "#include <iostream>", outer, runpath(outer.parent), cc="g++")
    wheel = lab.wheel({MODULE: lab.extension("outer()", outer, runpath(outer.parent)), "pkg/careful.so": careful})
    assert lab.report("show", wheel)["tag"] == "manylinux_2_39_x86_64"


ONCE = """#include <mutex>
    #include <thread>
    #include <unistd.h>
    int main() {
        static std::once_flag flag; int runs = 0; std::thread waiter;
        alarm(20);
        auto succeed = [&] { std::call_once(flag, [&] { runs++; }); };
        try { std::call_once(flag, [&] { waiter = std::thread(succeed); usleep(50000); throw 1; }); } catch (int) {}
        waiter.join(); succeed();
        return runs != 1; }"""


@pytest.mark.parametrize("glibc", ["2.17", "2.28"])
def test_call_once_is_retried_after_an_exception(lab, old_root, glibc):
    program = lab.compile("once", ONCE, cc="g++")
    private = ["--vendor", "libstdc++.so.6"] * (glibc == "2.17")
    lab.deploy(lab.repair(lab.wheel({"pkg/once": program}), *plat(glibc), *private))
    assert lab.run_in(old_root(glibc), "/mnt/pkg/once") == sh(lab.platlib / "pkg/once") == ""


def test_a_new_libstdcxx_ships_privately_to_2_17(lab, cached, old_root):
    prelude = """#include <charconv>
        #include <format>
        static long answer() {
            _Float128 number; const char text[] = "42.5";
            std::from_chars(text, text + 4, number); return std::stol(std::format("{:.3f}", number)); }"""
    compiler = newest(cached, "g++")
    module = lab.extension("answer()", "-std=c++23", prelude=prelude, cc=compiler)
    folder = compiler.rpartition("/bin/")[0] + "/lib"
    lab.deploy(
        lab.repair(
            lab.wheel(module),
            *plat("2.17"),
            "--vendor",
            "libstdc++.so.6",
            "--lib-dir",
            folder,
            env={"CC": newest(cached, "gcc")},
        )
    )
    assert lab.answer_in(old_root("2.17")) == "42"
