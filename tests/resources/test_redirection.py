"""What a repair redirects, what it refuses, and what the redirector survives. test_redirector.py has each wrapper."""

import os
import sys
from pathlib import Path

import pytest

from wheelfix._resources.redirect.build import Wrapper, redirector_source
from wheelfix._resources.redirect.signatures import C_FUNCTIONS

from support.data_libraries import READS, wheel_of, with_data, with_plugin
from support.lab import PROJECT, contents, need, platforms, runpath, sh
from support.packages import write
from support.toolchains import under_qemu

NO_COMPILER = {"PATH": str(Path(sys.executable).parent), "CC": ""}
#: Prints the sorted names in a folder, and the first letter of each file.
LISTS = r"""#include <dirent.h>
    #include <stdio.h>
    int main(int count, char **words) {
        struct dirent **list; char path[4096];
        for (int n = 0, total = scandir(words[1], &list, 0, alphasort); n < total; n++) {
            sprintf(path, "%s/%s", words[1], list[n]->d_name);
            if (list[n]->d_name[0] != '.') printf("%s=%c ", list[n]->d_name, fgetc(fopen(path, "r"))); } }"""


def test_show_needs_no_compiler_and_agrees_with_the_repair(lab):
    wheel, _ = with_data(lab)
    shown, repaired = lab.report("show", wheel, env=NO_COMPILER), lab.report("repair", wheel)
    assert (shown["status"], shown["tag"], shown["data"]) == ("repairable", repaired["tag"], repaired["data"])
    assert len(shown["added"]) == len(repaired["added"])


def test_the_report_does_not_count_the_redirector_as_a_dependency(lab):
    lab.repair(with_data(lab)[0])
    lab.assert_said("vendored  libouter.so.1 (", "compiled  libwheelfix-redirect")


def test_a_compiled_file_never_looks_older_than_its_source(lab):
    folder = write(lab.build / "share/outer", {"a.compiled": "", "a.source": ""})
    source = f"""#include <sys/stat.h>
        int outer(void) {{
            struct stat compiled, source;
            if (stat("{folder}/a.compiled", &compiled) || stat("{folder}/a.source", &source)) return -1;
            return compiled.st_mtime >= source.st_mtime; }}"""
    library = lab.library("lib/libouter.so.1", source)
    lab.deploy(lab.repair(lab.wheel(lab.extension("outer()", library, runpath(library.parent)))))
    os.utime(next(lab.platlib.rglob("a.compiled")), (0, 0))
    assert lab.python() == "1"


def test_without_a_compiler_the_refusal_names_the_path_and_both_ways_on(lab):
    wheel, folder = with_data(lab)
    hint = ["C compiler", "--include-data none"]
    lab.refuse_with("cannot-redirect", wheel, env=NO_COMPILER, naming=[str(folder)], hint=hint)
    lab.repair(wheel, "--include-data", "none", env=NO_COMPILER)


def test_without_a_compiler_a_sibling_can_be_included(lab):
    wheel, _ = with_plugin(lab, "lib/libouter_fast.so", '"libouter_fast.so"')
    lab.refuse_with("cannot-redirect", wheel, env=NO_COMPILER, naming=["libouter_fast.so"], hint=["--include with"])
    assert lab.answer(lab.repair(wheel, "--include", "libouter_fast.so", env=NO_COMPILER)) == "42"


@pytest.mark.parametrize("arch", ["x86_64", "i686"])
def test_the_redirector_raises_no_tag(lab, arch):
    # These are as old as any, and between them they lead to most of the redirector.
    names = ["fopen", "opendir", "readdir", "closedir", "scandir", "ftw", "fts_open", "fts_read", "execl", "system"]
    source = "".join(f"extern char {name}[]; void *uses_{name} = {name};" for name in names)
    library = lab.library("libold.so", source, "-fno-builtin", cc=f"{arch}-linux-gnu-gcc")
    wheel = lab.wheel({"pkg/libold.so": library}, tag=f"py3-none-linux_{arch}")
    repaired = lab.repair(wheel, "--include-data", write(lab.build / "data", {"table": ""}))
    assert any("libwheelfix-redirect" in name for name in contents(repaired))
    assert f"manylinux_2_5_{arch}" in platforms(repaired)


@pytest.mark.parametrize("arch", ["i686", "s390x"])
def test_dlopen_searches_by_its_callers_path_on_other_processors(lab, arch):
    cc = f"{arch}-linux-gnu-gcc"
    source = """#include <dlfcn.h>
        int run(char *name) { void *library = dlopen(name, RTLD_NOW);
            return library ? ((int (*)(void))dlsym(library, "answer"))() : -1; }"""
    opener = lab.library("libopener.so", source, runpath("$ORIGIN/helpers"), cc=cc)
    plugin = lab.library("plugins/plugin.so", "int answer(void) { return 7; }", cc=cc)
    main = f'int run(char *); int main(void) {{ printf("%d %d", run("libhelper.so"), run("{plugin}")); }}'
    files = {
        "pkg/libopener.so": opener,
        "pkg/helpers/libhelper.so": lab.library("libhelper.so", "int answer(void) { return 42; }", cc=cc),
        "pkg/tool": lab.compile("tool", "#include <stdio.h>\n" + main, opener, runpath("$ORIGIN"), cc=cc),
    }
    lab.deploy(lab.repair(lab.wheel(files, tag=f"py3-none-linux_{arch}"), "--include-data", plugin.parent))
    assert sh(*under_qemu(arch), lab.platlib / "pkg/tool") == "42 7"


def test_a_folder_of_the_users_lists_each_place_that_they_have_and_not_the_builds(lab):
    built_in = write(lab.folder / "built-in", {"planted": "!"})
    places = [
        lab.folder / "absent",
        write(lab.folder / "first", {"a": "1", "b": "1"}),
        write(lab.folder / "second", {"b": "2", "c": "2"}),
    ]
    table = "".join(f"file\\t{built_in}\\t{place}\\n" for place in places)
    wrappers = {name: Wrapper(f"__wrap_{name}", C_FUNCTIONS[name]) for name in ("scandir", "fopen")}
    source = redirector_source(wrappers, 4096, table)
    redirector = lab.library("redirect.so", source, f"-I{PROJECT}/src/wheelfix/_resources/redirect/c")
    program = lab.compile("lists", LISTS, redirector, runpath(lab.build), "-Wl,--wrap=scandir,--wrap=fopen")
    assert sh(program, built_in) == "a=1 b=1 c=2"


def test_it_works_where_only_the_libraries_were_collected(lab):
    """As PyInstaller does: it takes the libraries that are needed, and links each into its top folder."""
    jit = lab.library("lib/libjit.so.1", "int jit(void) { return 42; }")
    source = """#include <dlfcn.h>
        int outer(void) { void *jit = dlopen("libjit.so.1", RTLD_NOW); return jit && dlsym(jit, "jit") ? 42 : -1; }"""
    lab.deploy(lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source, jit, runpath(jit.parent)))))
    assert all(path.read_bytes().startswith(b"\x7fELF") for path in (lab.platlib / "pkg.libs").iterdir())
    assert lab.python() == "42"


def test_the_data_is_found_where_the_redirector_is_loaded_by_a_link_in_the_top_folder(lab):
    lab.deploy(lab.repair(with_data(lab)[0]))
    (redirector,) = lab.platlib.glob("pkg.libs/libwheelfix-redirect*")
    link = lab.platlib / redirector.name
    link.symlink_to(redirector.relative_to(lab.platlib))
    assert lab.python(f"import ctypes; ctypes.CDLL('{link}'); import pkg.native as m; print(m.value())") == "42"


def test_a_program_outside_site_packages_finds_the_data(lab):
    folder = write(lab.build / "share/outer", {"table": "42"})
    program = lab.compile("tool", READS % f'"{folder}/table"' + 'int main() { printf("%d", outer()); }')
    wheel = lab.wheel({"pkg/__init__.py": "", "pkg-1.0.data/data/libexec/pkg/tool": program})
    lab.deploy(lab.repair(wheel, "--include-data", folder, "--fail-on", "not-redirected"))
    assert sh(lab.prefix / "libexec/pkg/tool") == "42"


FILESYSTEM = """#include <filesystem>
    namespace fs = std::filesystem;
    extern "C" int outer() {
        const fs::path folder = "%s";
        std::error_code error;
        int total = fs::exists(folder / "missing") + !fs::is_directory(folder, error) + fs::is_empty(folder);
        total += fs::canonical("/dev/.") != "/dev" || fs::canonical(folder / "sub").filename() != "sub";
        total += !fs::equivalent(folder / "table", folder / "sub/../table");
        total += fs::hard_link_count(folder / "table") < 1;
        const fs::path mine = folder.parent_path().parent_path().string() + "-copies";
        fs::copy(folder, mine, fs::copy_options::recursive);
        total += !fs::copy_file(folder / "table", mine / "again", error) + !fs::exists(mine / "sub/deep");
        total += fs::remove_all(mine) != 5;
        total += fs::last_write_time(folder) > fs::file_time_type::clock::now();
        for (auto &entry : fs::directory_iterator(folder))
            total += 10 * (entry.path().parent_path().filename() == "outer");
        for (auto &entry : fs::recursive_directory_iterator(folder))
            total += entry.is_regular_file() * 10;
        return total + fs::file_size(folder / "table");
    }"""


@pytest.mark.parametrize("flags", [[], ["-static-libstdc++"]])
def test_std_filesystem_needs_no_copy_of_libstdcxx(lab, flags):
    folder = write(lab.build / "share/outer", {"table": "42", "sub/deep": ""})
    library = lab.library("lib/libouter.so.1", FILESYSTEM % folder, "-std=c++17", *flags, cc="g++")
    repaired = lab.repair(wheel_of(lab, library))
    assert not any("libstdc++" in name for name in contents(repaired))
    assert lab.answer(repaired) == "42"


def test_an_empty_folder_in_shipped_data_is_a_folder_of_its_own(lab):
    folder = write(lab.build / "share/outer", {"table": "42"})
    (folder / "extras/cache").mkdir(parents=True)
    source = f"""#include <dirent.h>
        #include <fcntl.h>
        #include <stdio.h>
        static int entries(const char *name) {{
            char path[4096]; int count = 0; struct dirent *entry;
            sprintf(path, "%s/%s", "{folder}", name);
            DIR *listing = fdopendir(open(path, O_RDONLY));
            while (listing && (entry = readdir(listing))) count += entry->d_name[0] != '.';
            return listing ? count : 9;
        }}
        int outer(void) {{ return 100 * entries("extras") + 10 * entries("extras/cache") + entries("absent"); }}"""
    assert lab.answer(lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source)))) == "109"


def glib_reader(lab, body):
    glib = sh(need("gcc"), "-print-file-name=libglib-2.0.so.0")
    if not Path(glib).is_absolute():
        pytest.skip("GLib is not installed")
    folder = write(lab.build / "share/outer", {"table": "42"})
    source = f"""char *g_dir_open(), *g_dir_read_name(), *g_io_channel_new_file(), *folder = "{folder}";
        int outer(void) {{ char *text = 0; int count = 0; {body} }}"""
    return wheel_of(lab, lab.library("lib/libouter.so.1", source, "-std=gnu89", glib)), folder


def test_a_library_that_is_left_to_the_system_opens_shipped_files_for_its_caller(lab):
    body = """char *listing = g_dir_open(folder, 0, 0L), path[4096];
        while (g_dir_read_name(listing)) count++;
        g_dir_close(listing); sprintf(path, "%s/table", folder);
        return g_file_get_contents(path, &text, 0L, 0L) ? 100 * count + atoi(text) : -1;"""
    wheel, folder = glib_reader(lab, body)
    lab.deploy(lab.repair(wheel, "--exclude", "libglib*"))
    write(folder, {"users": ""})
    assert lab.python() == "242"


def test_a_call_that_cannot_be_followed_is_refused(lab):
    wheel, folder = glib_reader(lab, 'return !g_io_channel_new_file(folder, "r", 0L);')
    hint = ["--vendor libglib-2.0.so.0", f"--exclude-data {folder}"]
    lab.refuse_with("cannot-redirect", wheel, "--exclude", "libglib*", library="libouter.so.1", hint=hint)


def test_a_library_that_makes_its_own_system_calls_is_refused(lab):
    table = write(lab.build / "share/outer", {"table": "42"}) / "table"
    source = f'long syscall(long, ...); int outer(void) {{ return syscall(257, -100, "{table}", 0); }}'
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", source))
    lab.refuse_with("cannot-redirect", wheel, naming=["system calls"], hint=["--exclude-data"])
    lab.repair(wheel, "--exclude-data", table)


def naming_a_path(lab):
    """A library that hands out a path, and opens nothing."""
    table = write(lab.build / "share/outer", {"table": "42"}) / "table"
    source = f'char *strdup(const char *); char *where(void) {{ return strdup("{table}"); }}'
    return lab.library("lib/libouter.so.1", source)


def test_a_path_that_a_library_hands_to_its_caller_is_redirected_there(lab):
    library, prelude = naming_a_path(lab), "char *where(void);\n" + READS % "where()"
    module = lab.extension("outer()", library, runpath(library.parent), prelude=prelude)
    assert lab.answer(lab.repair(lab.wheel(module), "--fail-on", "not-redirected")) == "42"


def test_a_path_that_no_binary_opens_is_warned_of(lab):
    library = naming_a_path(lab)
    module = lab.extension("!where()", library, runpath(library.parent), prelude="char *where(void);")
    assert "not-redirected" in lab.codes("repair", lab.wheel(module), severity="warning")


def test_a_helper_script_runs_from_a_folder_with_a_space(lab):
    helper = write(lab.build / "libexec/outer", {"helper": "#!/bin/sh\nexit $1\n"}) / "helper"
    helper.chmod(0o755)
    source = "int system(const char *); int outer(void) { return system(command) >> 8; }"
    source = f'char *helper = "{helper}", *command = "{helper} 42 >/dev/null"; {source}'
    repaired = lab.repair(wheel_of(lab, lab.library("lib/libouter.so.1", source)))
    lab.platlib = lab.prefix / "site packages"
    assert lab.answer(repaired) == "42"
