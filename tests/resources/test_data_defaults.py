"""With no flag: paths built from parts, optional plugins, what is the user's, and what is refused."""

import sys
import sysconfig
from pathlib import Path

import pytest

from support.data_libraries import LOADS, READS, shipped_data, wheel_of, with_data
from support.lab import ASK, contents, runpath, sh, vendored
from support.packages import install_deb, write

SYSTEM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")
PATH = "import sys; sys.path.append('%s')"
JOIN = """#include <stdarg.h>
    #include <stdio.h>
    static char *join(const char *format, ...) {
        static char path[4096]; va_list parts; va_start(parts, format); vsprintf(path, format, parts); return path; }
"""


def paths(lab, wheel, *arguments):
    return {entry["path"]: entry["kind"] for entry in lab.report("show", wheel, *arguments)["data"]}


@pytest.mark.parametrize(
    ("file", "parts"),
    [
        ("share/grids/table", '"%s/share/grids/%s", PREFIX, "table"'),
        ("lib/tables-1.2/table", '"%s/tables-%d.%d/table", PREFIX "/lib", 1, 2'),
        ("share/outer/table", '"%s/%s/%c%s/table", PREFIX, "share", 111, "uter"'),
    ],
)
def test_a_path_that_is_built_from_parts(lab, file, parts):
    write(lab.build, {file: "42", "share/unrelated/other": ""})
    source = f'#define PREFIX "{lab.build}"\n{JOIN}' + READS % f"join({parts})"
    repaired = lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source)))
    assert shipped_data(repaired) == ["table"]
    assert lab.answer(repaired) == "42"


def test_a_folder_of_plugins_under_the_librarys_name_needs_no_string(lab):
    lab.library("lib/outer-2/plug.so", "int run(void) { return 42; }")
    source = JOIN + LOADS % 'beside(join("%cuter-2/plug.so", 111))'
    assert lab.answer(lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source, "-D_GNU_SOURCE")))) == "42"


def test_a_plugin_may_have_any_suffix(lab):
    lab.library("lib/outer/model.cm", "int run(void) { return 42; }")
    source = JOIN + LOADS % 'beside(join("%cuter/model.cm", 111))'
    assert lab.answer(lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source, "-D_GNU_SOURCE")))) == "42"


def test_a_string_that_names_one_file_ships_the_librarys_whole_folder(lab):
    folder = write(lab.build / "share/outer", {"index": "", "tables/first": ""})
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", READS % f'"{folder}/index"'))
    assert shipped_data(lab.repair(wheel)) == ["first", "index"]


def test_a_folder_of_scripts_under_the_librarys_name_is_no_data(lab):
    (write(lab.build / "share/libouter1", {"clean-up": "#!/bin/sh"}) / "clean-up").chmod(0o755)
    assert paths(lab, wheel_of(lab, lab.library("lib/libouter.so.1", READS % '"file"'))) == {}


@pytest.mark.parametrize(
    ("line", "is_needed"),
    [
        ("words ${datadir}/outer/words", True),
        ("words = /usr/share/outer", True),
        ("# /usr/share/outer", False),
        ("catalog /usr/share/outer/theirs", False),
    ],
)
def test_settings_that_are_the_only_way_to_a_librarys_data_are_a_refusal(lab, line, is_needed):
    root, library = lab.folder / "root", lab.library("libouter.so.1", READS % '"/etc/outerrc"')
    install_deb(lab, root, "libouter1", {"usr/lib/libouter.so.1": library, "etc/outerrc": line}, "1\nSource: outer")
    install_deb(lab, root, "outer-words", {"usr/share/outer/words": ""})
    if "theirs" in line:
        install_deb(lab, root, "stranger", {"usr/share/outer/theirs": ""})
    wheel = lab.wheel(lab.extension("outer()", library))
    if is_needed:
        lab.refuse_with("private-data", wheel, "--sysroot", root, hint=["--include-data /etc/outerrc"])
        assert shipped_data(lab.repair(wheel, "--sysroot", root, "--include-data=/etc/outerrc")) == ["outerrc", "words"]
    else:
        assert shipped_data(lab.repair(wheel, "--sysroot", root)) == []


@pytest.mark.parametrize(("file", "named"), [("words.db", "words"), ("words", "words.gz")])
def test_a_suffix_that_the_library_adds_or_drops(lab, file, named):
    folder = write(lab.build / "share/lists", {file: "", "other": ""})
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", READS % f'"{folder / named}"'))
    assert paths(lab, wheel) == {str(folder / file): "data"}


def test_a_librarys_path_that_its_header_compiles_into_the_module(lab):
    table = write(lab.build / "share/grids", {"table": "42"}) / "table"
    library = lab.library("lib/libouter.so.1", (READS % "path").replace("(void)", "(char *path)"))
    module = lab.extension(f'outer("{table}")', library, runpath(library.parent), prelude="int outer(char *);")
    assert lab.answer(lab.repair(lab.wheel(module))) == "42"


def test_a_helper_program_in_bin(lab):
    helper = lab.compile("bin/helper", "int main(void) { return 42; }")
    source = f"""#include <spawn.h>
        #include <sys/wait.h>
        int outer(void) {{
            int child, status; char *words[] = {{"helper", 0}};
            return posix_spawn(&child, "{helper}", 0, 0, words, words + 1) ? -1 : (wait(&status), status >> 8); }}"""
    assert lab.answer(lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source)))) == "42"


def test_glib_is_vendored_where_it_opens_a_shipped_file(lab):
    table = write(lab.build / "share/outer", {"table": "42"}) / "table"
    source = f"""int g_file_get_contents(const char *, char **, void *, void *), atoi(const char *);
        int outer(void) {{ char *text; return g_file_get_contents("{table}", &text, 0, 0) ? atoi(text) : -1; }}"""
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", source, SYSTEM / "libglib-2.0.so.0"))
    assert "libglib-2.0.so.0" not in vendored(lab.repair(wheel, "--exclude-data", table))
    assert lab.answer(lab.repair(wheel)) == "42"


def test_a_deep_librarys_plugin_ships_only_if_it_needs_nothing_new(lab):
    root, heavy = lab.folder / "root", lab.library("libheavy.so.1")
    inner = lab.library("libinner.so.1", LOADS.replace("outer", "inner") % '"/usr/lib/inner"')
    outer = lab.library("libouter.so.1", "int outer(void) { return 1; }", inner)
    newer = "#include <sys/pidfd.h>\nint run(void) { return pidfd_open(1, 0); }"
    plugins = {
        "usr/lib/inner/light.so": lab.library("light.so"),
        "usr/lib/inner/costly.so": lab.library("costly.so", "", heavy),
        "usr/lib/inner/newer.so": lab.library("newer.so", newer),
    }
    install_deb(lab, root, "libinner1", {"usr/lib/libinner.so.1": inner, **plugins})
    install_deb(lab, root, "libouter1", {"usr/lib/libouter.so.1": outer, "usr/lib/libheavy.so.1": heavy})
    deep = lab.wheel(lab.extension("outer()", outer))
    assert shipped_data(lab.repair(deep, "--sysroot", root, "--json")) == ["light.so"]
    lab.assert_found("data-passed-over", naming=["libheavy.so.1", "GLIBC_2.36"])
    assert len(shipped_data(lab.repair(deep, "--sysroot", root, "--include-data", "auto"))) == 3
    linked = lab.wheel(lab.extension("outer()", outer, inner))
    assert len(shipped_data(lab.repair(linked, "--sysroot", root))) == 3


def test_an_administrators_plugins_are_the_users_and_a_fips_module_ships_only_by_name(lab):
    folder = lab.library("lib/ossl-modules/legacy.so").parent
    fips = lab.library("lib/ossl-modules/fips.so")
    wheel = wheel_of(lab, lab.library("lib/libcrypto.so.3", READS % f'"{folder}"'))
    assert paths(lab, wheel) == {str(folder): "system"}
    for options in (["auto"], [folder]):
        assert shipped_data(lab.repair(wheel, "--include-data", *options)) == ["legacy.so"]
    assert shipped_data(lab.repair(wheel, "--include-data", fips)) == ["fips.so"]


@pytest.mark.parametrize(
    ("library", "folder", "file", "users"),
    [
        ("libsasl2.so.2", "lib/sasl2", "plain", "/usr/lib64/sasl2/plain"),
        ("libouter.so.1", "etc/outer", "outer.conf", "/etc/outer/outer.conf"),
        ("libterm.so.6", "share/terminfo", "78/xterm", "/etc/terminfo/x/xterm"),
    ],
)
def test_a_conda_librarys_settings_and_extras_are_the_users(lab, library, folder, file, users):
    record = f'{{"name": "outer", "version": "1", "files": ["lib/{library}", "{folder}/{file}"]}}'
    write(lab.build, {f"{folder}/{file}": "7", "conda-meta/outer.json": record})
    source = JOIN + READS % f'join("%s/%s", "{lab.build / folder}", "{file}")'
    repaired = lab.repair(wheel_of(lab, lab.library(f"lib/{library}", source)))
    assert shipped_data(repaired) == []
    lab.deploy(repaired)
    theirs = write(lab.folder, {"theirs": "42"}) / "theirs"
    top = "/etc" if users.startswith("/etc") else "/usr/lib64"
    kept = [word for path in Path("/usr/lib64").glob("ld-*") for word in ("--ro-bind", path.resolve(), path)]
    mounts = ["--tmpfs", top, *(kept if top != "/etc" else ()), "--ro-bind", theirs, users]
    assert sh("bwrap", "--dev-bind", "/", "/", *mounts, sys.executable, "-SBc", f"{PATH % lab.platlib}; {ASK}") == "42"


@pytest.mark.parametrize("opened_as", ['FOLDER "/tables.ini"', 'join("%s/tables.ini", FOLDER)'])
@pytest.mark.parametrize("others", [{}, {"other": ""}])
def test_a_private_file_that_the_library_names_is_a_refusal(lab, opened_as, others):
    folder = write(lab.build / "share/outer", {"tables.ini": "42", **others})
    source = f'#define FOLDER "{folder}"\n{JOIN}' + READS % opened_as
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", source))
    lab.refuse_with("private-data", wheel, naming=[folder / "tables.ini"], hint=["--include-data", "--exclude-data"])
    assert lab.answer(lab.repair(wheel, "--include-data", folder / "tables.ini")) == "42"


def test_files_outside_a_hand_built_librarys_prefix_are_a_refusal_with_one_hint_for_all(lab):
    folder = write(lab.folder / "elsewhere", {"words.a1": "42", "words.b2": ""})
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", READS % f'"{folder}/words"'))
    lab.refuse_with("private-data", wheel, hint=[f"--include-data {folder}/words.a1 --include-data {folder}/words.b2"])


def test_a_packages_own_file_may_be_named_like_configuration(lab):
    root, library = lab.folder / "root", lab.library("libouter.so.1", READS % '"/usr/share/outer"')
    install_deb(lab, root, "libouter1", {"usr/lib/libouter.so.1": library, "usr/share/outer/tables.ini": ""})
    write(root, {"usr/share/outer/site.ini": ""})
    wheel = lab.wheel(lab.extension("outer()", library))
    assert shipped_data(lab.repair(wheel, "--sysroot", root)) == ["tables.ini"]


def test_only_the_binaries_that_open_the_users_paths_are_redirected(lab):
    bystander = lab.library("lib/libother.so.1", (READS % '"file"').replace("outer", "other"))
    source = READS % '"/etc/ssl/certs/ca-certificates.crt"'
    repaired = lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source, bystander, runpath("$ORIGIN"))))
    libraries = {name.partition("/")[2].partition("-")[0]: data for name, data in contents(repaired).items()}
    assert b"libwheelfix-redirect" in libraries["libouter"]
    assert b"libwheelfix-redirect" not in libraries["libother"]


def test_a_wheel_that_vendors_nothing_keeps_its_bytes_and_show_needs_no_compiler(lab):
    no_compiler = {"CC": "no-such-cc"}
    module = lab.extension("outer()", prelude=READS % '"/etc/ssl/certs/ca-certificates.crt"')
    assert module.read_bytes() in contents(lab.repair(lab.wheel(module), env=no_compiler)).values()
    assert lab.report("show", with_data(lab)[0], env=no_compiler)["status"] == "repairable"
