"""A library is chosen by its symbols, and what binds on the build machine must bind in the output."""

import pytest

from support.lab import ASK, MODULE, SUFFIX, dynamic, need, rpath, runpath, sh, vendored

OUTER = "int outer(void) { return %d; }"
COUNTER = "static int n = 40; int outer(void) { return ++n; }"
SECOND = f"pkg/sub/native{SUFFIX}"
BOTH = "import pkg.sub.native as second; second.value(); " + ASK
MUSL_MODULE = MODULE.replace("gnu", "musl")
MUSL_OPENER = """#include <dlfcn.h>
#include <stdio.h>
int main(int n, char **v) { void *m = dlopen(v[1], RTLD_NOW); printf("%d", m ? ((int (*)(void))dlsym(m, "f"))() : -1); }
"""


def module_using(lab, library, *flags, name="native.so"):
    return lab.extension("outer()", library, *(flags or [runpath(library.parent)]), name=name)


def warning_and_error_codes(lab):
    return [finding["code"] for finding in lab.findings if finding["severity"] != "note"]


class TestAnotherBuildInTheWheel:
    def test_a_module_is_not_the_library_that_it_wraps(self, lab):
        wheel = lab.wheel({"pkg/native.so": module_using(lab, lab.library("lib/native.so", OUTER % 42))})
        assert lab.answer(lab.repair(wheel, "--json")) == "42" and warning_and_error_codes(lab) == []

    def test_a_module_whose_library_is_absent_does_not_stand_in_for_it(self, lab):
        wheel = lab.wheel({"pkg/native.so": module_using(lab, lab.library("lib/native.so", OUTER % 42), "-g0")})
        lab.refuse_with("missing-library", wheel, library="native.so")

    @pytest.mark.parametrize("folder", ["pkg/tests/data", "pkg/lib"])
    def test_another_build_does_not_replace_the_one_that_the_loader_takes(self, lab, folder):
        real, stub = lab.library("lib/libfoo.so.1", OUTER % 42), lab.library("stub/libfoo.so.1", OUTER % -1)
        wheel = lab.wheel({MODULE: module_using(lab, real), f"{folder}/libfoo.so.1": stub})
        assert lab.answer(lab.repair(wheel, "--json")) == "42"
        lab.assert_found("namesake", severity="warning", file=MODULE, library=real.name, naming=[folder, real])

    def test_an_unrelated_one_draws_no_warning(self, lab):
        files = {MODULE: lab.chain(), "pkg/libinner.so.2": lab.library("other/libinner.so.2", "int other;")}
        assert lab.answer(lab.repair(lab.wheel(files), "--json")) == "42" and warning_and_error_codes(lab) == []

    def test_an_unrelated_one_does_not_hide_that_the_library_is_missing(self, lab):
        module = module_using(lab, lab.library("lib/libfoo.so.1", OUTER % 42), "-g0")
        files = {MODULE: module, "pkg/libfoo.so.1": lab.library("other/libfoo.so.1", "int other;")}
        lab.refuse_with("missing-library", lab.wheel(files), library="libfoo.so.1", symbols=["outer"])

    def test_of_several_the_one_with_the_symbols_is_taken(self, lab):
        real, other = lab.library("lib/libfoo.so.1", OUTER % 42), lab.library("other/libfoo.so.1", "int other;")
        files = {MODULE: module_using(lab, real, "-g0"), "pkg/a/libfoo.so.1": other, "pkg/b/libfoo.so.1": real}
        assert lab.answer(lab.repair(lab.wheel(files))) == "42"

    def test_it_is_taken_where_the_machines_copy_lacks_the_symbols(self, lab):
        own, old = lab.library("lib/libfoo.so.1", OUTER % 42), lab.library("old/libfoo.so.1", "int other;")
        repaired = lab.repair(
            lab.wheel({MODULE: module_using(lab, own, runpath(old.parent)), "pkg/lib/libfoo.so.1": own})
        )
        assert vendored(repaired) == [] and lab.answer(repaired) == "42"

    def test_it_is_taken_where_the_wheels_code_opens_it_first(self, lab):
        own, other = lab.library("lib/libfoo.so.1", OUTER % 42), lab.library("host/libfoo.so.1", OUTER % 7)
        opens = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libfoo.so.1')"
        module = module_using(lab, own, runpath(other.parent))
        wheel = lab.wheel({"pkg/__init__.py": opens, MODULE: module, "pkg/lib/libfoo.so.1": own})
        lab.install(wheel)
        assert lab.python() == "42" == lab.answer(lab.repair(wheel))

    def test_an_earlier_rpath_entry_beats_one_in_reach(self, lab):
        own, first = lab.library("lib/libfoo.so.1", OUTER % 7), lab.library("host/libfoo.so.1", OUTER % 42)
        wheel = lab.wheel({MODULE: module_using(lab, own, rpath(first.parent, "$ORIGIN")), "pkg/libfoo.so.1": own})
        lab.install(wheel)
        assert lab.python() == "42" == lab.answer(lab.repair(wheel))

    def test_ld_library_path_does_not_beat_one_in_reach(self, lab):
        own, other = lab.library("lib/libfoo.so.1", OUTER % 42), lab.library("host/libfoo.so.1", OUTER % 7)
        wheel = lab.wheel({MODULE: module_using(lab, own, runpath("$ORIGIN")), "pkg/libfoo.so.1": own})
        assert lab.answer(lab.repair(wheel, "--json", env={"LD_LIBRARY_PATH": other.parent})) == "42"
        lab.assert_found("namesake", library=own.name, naming=[other])

    def test_ld_library_path_does_not_hide_an_earlier_runpath_entry(self, lab):
        own, first = lab.library("lib/libfoo.so.1", OUTER % 7), lab.library("host/libfoo.so.1", OUTER % 42)
        wheel = lab.wheel({MODULE: module_using(lab, own, runpath(first.parent, "$ORIGIN")), "pkg/libfoo.so.1": own})
        env = {"LD_LIBRARY_PATH": first.parent}
        lab.install(wheel)
        assert lab.python() == lab.python(env=env) == "42" == lab.answer(lab.repair(wheel, env=env))

    def test_a_stub_does_not_replace_a_system_library(self, lab):
        stub = lab.library("stub/libz.so.1", "long crc32(void) { return -1; }")
        module = lab.extension("crc32(0, 0, 0)", "-lz", prelude="long crc32(long, void *, int);")
        assert lab.answer(lab.repair(lab.wheel({MODULE: module, "pkg/tests/libz.so.1": stub}))) == "0"

    def test_a_runpath_that_becomes_an_rpath_may_not_hand_a_stub_down(self, lab):
        stub = lab.library("stub/libz.so.1", "long crc32(void) { return -1; }")
        source = "long crc32(long, void *, int); int outer(void) { return 42 + crc32(0, 0, 0); }"
        outer = lab.library("lib/libouter.so", source, "-lz")
        wheel = lab.wheel({MODULE: module_using(lab, outer, runpath(outer.parent, "$ORIGIN")), "pkg/libz.so.1": stub})
        lab.install(wheel)
        assert lab.python() == "42"
        lab.refuse_with("bad-search-path", wheel, file=outer.name, library=stub.name)


class TestOneNameInTwoFolders:
    def wheel(self, lab, first, second):
        return lab.wheel({MODULE: module_using(lab, first), SECOND: module_using(lab, second, name="second.so")})

    def test_one_build_stays_one_instance(self, lab):
        built = lab.library("tree/libfoo.so.1", COUNTER, runpath("/tree"))
        installed = lab.build / "installed" / built.name
        installed.parent.mkdir()
        sh(need("patchelf"), "--set-rpath", "/a/much/longer/prefix", "--output", installed, built)
        repaired = lab.repair(self.wheel(lab, built, installed), "--json")
        assert warning_and_error_codes(lab) == [] and vendored(repaired) == ["libfoo.so.1"]
        assert lab.answer(repaired, code=BOTH) == "42"

    def test_two_builds_stay_apart_with_a_warning_that_lib_dir_settles(self, lab):
        one, two = lab.library("a/libfoo.so.1", COUNTER), lab.library("b/libfoo.so.1", OUTER % 7)
        wheel = self.wheel(lab, one, two)
        lab.repair(wheel, "--json")
        lab.assert_found("split-library", severity="warning", library=one.name, naming=[one, two])
        assert lab.answer(lab.repair(wheel, "--json", "--lib-dir", one.parent), code=BOTH) == "42"
        assert warning_and_error_codes(lab) == []

    def test_a_module_that_needs_the_other_modules_copy_is_refused(self, lab):
        one, stale = lab.library("a/libfoo.so.1", COUNTER), lab.library("b/libfoo.so.1", "int other;")
        lab.refuse_with("undefined-symbol", self.wheel(lab, one, stale), file=SECOND, symbols=["outer"], naming=[one])


class TestASymbolThatWouldNotBind:
    def test_a_private_build_of_a_system_library_must_be_vendored(self, lab):
        wheel = lab.wheel(module_using(lab, lab.library("lib/libz.so.1", OUTER % 42)))
        lab.refuse_with("undefined-symbol", wheel, library="libz.so.1", symbols=["outer"], hint=["--vendor libz.so.1"])
        assert lab.answer(lab.repair(wheel, "--vendor", "libz.so.1")) == "42"

    def test_a_stale_copy_is_refused_with_the_folder_of_the_right_one(self, lab):
        real, stale = lab.library("lib/libfoo.so.1", OUTER % 42), lab.library("old/libfoo.so.1", "int other;")
        wheel, env = lab.wheel(module_using(lab, real)), {"LD_LIBRARY_PATH": stale.parent}
        lab.refuse_with("undefined-symbol", wheel, env=env, symbols=["outer"], hint=[f"--lib-dir {real.parent}"])
        assert lab.answer(lab.repair(wheel, "--lib-dir", real.parent, env=env)) == "42"

    def test_a_definition_under_another_version_does_not_count(self, lab):
        for name, text in [("new", "V1 { other; }; V2 { outer; };"), ("old", "V1 { outer; }; V2 { other; };")]:
            (lab.folder / name).write_text(text)
            lab.library(f"{name}/libfoo.so.1", OUTER % 42 + "int other;", f"-Wl,--version-script={lab.folder / name}")
        wheel = lab.wheel(module_using(lab, lab.build / "new/libfoo.so.1"))
        lab.refuse_with("undefined-symbol", wheel, env={"LD_LIBRARY_PATH": lab.build / "old"}, symbols=["outer"])

    @pytest.mark.parametrize("command", ["repair", "show", "check"])
    def test_those_that_never_bound_get_one_warning(self, lab, command):
        second = lab.referring_to("from_the_host").read_bytes()
        lab.report(command, lab.wheel({MODULE: lab.extension("outer()"), SECOND: second}))
        (finding,) = lab.found("unbound-symbol", severity="warning")
        assert finding["symbols"] == ["from_the_host", "outer"]

    def test_a_library_may_use_what_its_module_and_its_siblings_define(self, lab):
        inner = lab.library("lib/libinner.so", "int inner(void) { return 40; }")
        outer = lab.library(
            "lib/libouter.so", "int inner(void), two(void); int outer(void) { return inner() + two(); }"
        )
        prelude = "int outer(void); int two(void) { return 2; }"
        module = lab.extension("outer()", outer, inner, runpath(outer.parent), prelude=prelude)
        assert lab.answer(lab.repair(lab.wheel(module), "--json")) == "42" and warning_and_error_codes(lab) == []

    def test_it_must_bind_for_each_module_by_itself(self, lab):
        inner = lab.library("lib/libinner.so", "int inner(void) { return 42; }")
        outer = lab.library("lib/libouter.so", "int inner(void); int outer(void) { return inner(); }")
        files = {
            MODULE: module_using(lab, outer, inner, runpath(outer.parent)),
            SECOND: module_using(lab, outer, name="second.so"),
        }
        lab.report("show", lab.wheel(files))
        lab.assert_found("unbound-symbol", file=outer.name, symbols=["inner"])
        assert lab.found("unbound-symbol")[0]["chain"][0] == SECOND

    def test_an_underlinked_use_of_the_c_library_is_no_fault(self, lab):
        lab.report("check", lab.wheel(lab.referring_to("cbrt")))
        assert not lab.found("unbound-symbol")

    def test_an_excluded_library_is_read_where_it_is_at_hand_and_else_trusted(self, lab):
        library = lab.library("lib/libfoo.so.1", "int other;")
        wheel = lab.wheel(module_using(lab, library))
        assert "unbound-symbol" in lab.codes("show", wheel, "--exclude", library.name)
        library.unlink()
        assert "unbound-symbol" not in lab.codes("show", wheel, "--exclude", library.name)


class TestMusl:
    def module(self, lab, *flags):
        source = "int outer(void); int f(void) { return outer(); } void PyInit_native(void) {}"
        return lab.compile("native.so", source, "-shared", *flags, cc="musl-gcc")

    def answer(self, lab, wheel):
        opener = lab.compile("../opener", MUSL_OPENER, cc="musl-gcc")
        lab.install(wheel)
        return sh(opener, lab.platlib / MUSL_MODULE)

    def assert_fails_until_repaired(self, lab, files):
        wheel = lab.wheel(files)
        assert self.answer(lab, wheel) == "-1"
        assert "unreachable-library" in lab.codes("check", wheel, severity="error")
        repaired = lab.repair(wheel)
        assert self.answer(lab, repaired) == "42" and lab.report("check", repaired)["status"] == "passed"

    def test_a_search_path_with_another_token_is_dropped_whole(self, lab):
        library = lab.library("libfoo.so.1", OUTER % 42, cc="musl-gcc")
        module = self.module(lab, library, runpath("$ORIGIN", "$ORIGIN/../$LIB"))
        self.assert_fails_until_repaired(lab, {MUSL_MODULE: module, "pkg/libfoo.so.1": library})
        assert dynamic(lab.platlib / MUSL_MODULE, "RPATH", "RUNPATH") == ["$ORIGIN"]

    def test_origin_is_not_expanded_in_needed(self, lab):
        library = lab.compile("libfoo.so", OUTER % 42, "-shared", "-Wl,-soname=$ORIGIN/libfoo.so", cc="musl-gcc")
        self.assert_fails_until_repaired(lab, {MUSL_MODULE: self.module(lab, library), "pkg/libfoo.so": library})

    def test_a_loaded_library_does_not_answer_to_its_soname(self, lab):
        library = lab.library("libfoo.so.1", OUTER % 42, cc="musl-gcc")
        alias = lab.library("libalias.so", cc="musl-gcc")
        module = self.module(lab, alias, library, runpath("$ORIGIN"))
        self.assert_fails_until_repaired(lab, {MUSL_MODULE: module, "pkg/libalias.so": library})
