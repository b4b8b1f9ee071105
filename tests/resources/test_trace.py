"""--trace ships what the wheel's binaries open while its tests run."""

import shlex

import pytest

from support.data_libraries import LOADS, READS, shipped_data, wheel_of, with_data, with_plugin
from support.lab import ASK, MODULE, contents, runpath, vendored
from support.packages import write

ONLY_TRACED = ["--include-data", "none"]


def tracing(code=ASK):
    return ["--trace", "--test-command", shlex.join(["python", "-c", code])]


def traced(lab, wheel, code=ASK, *options):
    """Repair with --trace, and check that the printed settings give the same wheel."""
    repaired = lab.keep(lab.repair(wheel, *tracing(code), *options, "--json"))
    findings = lab.findings
    settings = "\n".join(["[tool.wheelfix]", *lab.assert_found("traced")["details"]])
    config = write(lab.folder, {"traced.toml": settings}) / "traced.toml"
    assert lab.repair(wheel, "--config", config, *options).read_bytes() == repaired.read_bytes()
    return repaired, findings


def test_the_whole_of_an_own_folder_ships_without_what_is_private_or_written(lab):
    # No string holds the path.
    folder = write(lab.build / "share/tables", {"v1/table": "42", "v2/table": "", "site.conf": "", "v1/server.key": ""})
    path = f'({{ static char p[] = "{str(folder / "v1/table").replace("/", "!")}"; UNESCAPE; p; }})'
    path = path.replace("UNESCAPE", "for (char *c = p; *c; c++) *c = *c == '!' ? '/' : *c")
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", READS % path))
    assert shipped_data(lab.repair(wheel, "--include-data", "auto")) == []
    repaired, _ = traced(lab, wheel, f"open({str(folder / 'output')!r}, 'w'); {ASK}")
    assert shipped_data(repaired) == ["table", "table"]
    assert lab.answer(repaired) == "42"


def test_with_none_only_what_the_run_opens_ships(lab):
    wheel, folder = with_data(lab)
    code = f"import pkg.native; open({str(folder / 'table')!r})"
    assert shipped_data(lab.repair(wheel, *tracing(code), *ONLY_TRACED)) == []


def test_private_files_and_the_tests_input_are_passed_over_even_when_a_shipped_binary_opens_them(lab):
    paths = [write(lab.build, {name: "secret"}) / name for name in ("input/a", "etc/a", "share/.hidden/a")]
    paths += [write(lab.folder, {"home/a": "secret"}) / "home/a", "/etc/passwd"]
    source = f'#include <stdio.h>\nint outer(char *path) {{ return !!fopen(path, "r") + !!fopen("{paths[3]}", "r"); }}'
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", source))
    opens = [str(path).encode() for path in paths]
    code = f"import ctypes, pkg.native as m; assert all(ctypes.CDLL(m.__file__).outer(p) == 2 for p in {opens})"
    repaired = lab.repair(wheel, *tracing(code), *ONLY_TRACED, "--json", env={"HOME": lab.folder / "home"})
    assert shipped_data(repaired) == []
    assert not any(b"secret" in content for content in contents(repaired).values())
    lab.assert_found("data-passed-over", naming=paths)


def test_a_path_that_is_compiled_into_the_wheels_own_module(lab):
    table = write(lab.build / "data", {"table": "42", "other": ""}) / "table"
    repaired, _ = traced(lab, lab.wheel(lab.extension("outer()", prelude=READS % f'"{table}"')))
    assert shipped_data(repaired) == ["table"]
    assert lab.answer(repaired) == "42"


def test_a_file_that_libstdcxx_opens_for_a_library(lab):
    folder = write(lab.build / "share/outer", {"table": "42"})
    source = f'#include <fstream>\nextern "C" int outer() {{ int n; std::ifstream("{folder}/table") >> n; return n; }}'
    assert lab.answer(traced(lab, wheel_of(lab, lab.library("lib/libouter.so.1", source, cc="g++")))[0]) == "42"


def test_plugins_and_the_data_that_they_open(lab):
    table = write(lab.build / "share/plug", {"table": "42"}) / "table"
    lab.library("lib/outer/plug.so", (READS % f'"{table}"').replace("outer(", "run("))
    lab.library("lib/outer/unused.so")
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", LOADS % 'beside("outer/plug.so")'))
    repaired, _ = traced(lab, wheel)
    assert shipped_data(repaired) == ["plug.so", "table", "unused.so"]
    assert lab.answer(repaired) == "42"


def test_all_siblings_ship_when_one_is_opened(lab):
    wheel, _ = with_plugin(lab, "lib/libouter_avx2.so", 'beside("") ? "libouter_avx2.so" : "libouter_sse.so"')
    lab.library("lib/libouter_sse.so")
    lab.library("lib/libouter_unnamed.so")
    repaired, _ = traced(lab, wheel)
    libraries = ["libouter.so.1", "libouter_avx2.so", "libouter_sse.so", "libtwo.so.1", "libwheelfix-redirect.so"]
    assert vendored(repaired) == libraries
    assert lab.answer(repaired) == "42"


def test_a_library_that_is_opened_by_name_is_found_through_lib_dir(lab):
    other = lab.library("elsewhere/libother.so.3", "int run(void) { return 42; }")
    lab.library("elsewhere/libprobed.so")
    opened_as = '(dlopen("libprobed.so", RTLD_NOW | RTLD_NOLOAD), "libother.so.3")'
    wheel = lab.wheel(lab.extension("outer()", runpath("/absent"), prelude=LOADS % opened_as))
    repaired, _ = traced(lab, wheel, f"{ASK}; assert native.value() == 42", "--lib-dir", other.parent)
    assert "libprobed.so" not in vendored(repaired)
    assert lab.answer(repaired) == "42"


def test_requirements_are_installed_and_the_settings_are_printed(lab):
    wheel, folder = with_data(lab)
    helper = lab.wheel({"helper.py": ""}, name="helper", tag="py3-none-any", pure=True)
    lab.repair(wheel, *tracing(f"import helper; {ASK}"), "--test-requires", helper, *ONLY_TRACED)
    lab.assert_said(f'include-data = ["none", "{folder}"]')


@pytest.mark.parametrize(
    "ending", ["raise SystemExit('no' + 'pe')", "import time; print('no' + 'pe', flush=True); time.sleep(60)"]
)
def test_a_command_that_fails_fails_the_repair(lab, ending):
    lab.refuse_with("trace-failed", with_data(lab)[0], *tracing(ending), "--test-timeout", 3, naming=["nope"])


def test_a_trace_that_cannot_run_says_why(lab):
    wheel, _ = with_data(lab)
    lab.misuse("repair", wheel, "--trace", naming=["--trace"], hint=["--test-command"])
    lab.misuse("repair", wheel, *tracing(), "--sysroot", lab.build, naming=["--sysroot"])
    lab.refuse_with("trace-failed", wheel, *tracing(), env={"CC": "no-such-cc"}, naming=["no-such-cc"])
    older = lab.wheel({"pkg/lib.so": lab.library("lib.so")}, tag="cp37-cp37m-linux_x86_64")
    lab.refuse_with("trace-failed", older, *tracing(), hint=["--python"])


def test_a_file_that_is_opened_for_writing_and_left_as_it_was_ships(lab):
    table = write(lab.build / "share/outer", {"table": "42"}) / "table"
    source = f'#include <fcntl.h>\nint outer(void) {{ return open("{table}", O_RDWR | O_CREAT, 0644); }}'
    assert shipped_data(lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source)), *tracing())) == ["table"]


def test_a_private_file_that_the_user_names_ships_beside_what_is_traced(lab):
    wheel, folder = with_data(lab, {"wanted.ini": "", "conf/also": "", "conf/site": "", "site.ini": ""})
    named = [f"--include-data={folder / name}" for name in ("wanted.ini", "conf/also")]
    assert shipped_data(lab.repair(wheel, *tracing(), *named)) == ["also", "table", "wanted.ini"]


def test_the_build_trees_copy_of_the_wheels_library_counts_as_that_library(lab):
    table = write(lab.build / "share/outer", {"table": "42"}) / "table"
    library = lab.library("lib/libouter.so.1", READS % f'"{table}"')
    module = lab.extension("outer()", library, runpath(library.parent))
    wheel = lab.wheel({"pkg/__init__.py": "", MODULE: module, "pkg/libouter.so.1": library})
    assert lab.answer(traced(lab, wheel)[0]) == "42"


def test_a_program_that_a_library_starts(lab):
    helper = lab.compile("libexec/outer/helper", "int main(void) { return 42; }")
    source = f"""#include <spawn.h>
        int outer(void) {{
            int child, status; char *words[] = {{"helper", 0}};
            return posix_spawn(&child, "{helper}", 0, 0, words, words + 1) ? -1 : (wait(&status), status >> 8); }}"""
    assert lab.answer(traced(lab, wheel_of(lab, lab.library("lib/libouter.so.1", source)))[0]) == "42"


def test_a_file_that_the_run_moves_into_place_does_not_ship(lab):
    wheel, folder = with_data(lab)
    draft, session = str(folder / "draft"), str(folder / "session")
    code = f"import os; open({draft!r}, 'w'); os.replace({draft!r}, {session!r}); {ASK}"
    assert shipped_data(lab.repair(wheel, *tracing(code))) == ["table"]


def test_a_library_in_a_home_folder_is_passed_over(lab):
    other = lab.library("home/lib/libother.so.3", "int run(void) { return 42; }")
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", LOADS % f'"{other.name}"'))
    env = {"HOME": lab.build / "home", "LD_LIBRARY_PATH": other.parent}
    assert vendored(lab.repair(wheel, *tracing(), "--json", env=env)) == ["libouter.so.1"]
    lab.assert_found("data-passed-over", naming=[other])
