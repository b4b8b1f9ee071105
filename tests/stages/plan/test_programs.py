"""Programs in .data/scripts stay there, and find their libraries however the wheel is installed."""

import shutil
import sys
from pathlib import Path

import pytest

from wheelfix._loader.installed import python_folders

from support.graphs import contents_of, graph_of
from support.lab import CP, MODULE, contents, dynamic, need, runpath, sh, vendored

SCRIPTS, DATA = "pkg-1.0.data/scripts/", "pkg-1.0.data/data/"
ONE_PYTHON, ANY_PYTHON = f"{CP}-{CP}-linux_x86_64", "py3-none-linux_x86_64"
TOOL = '#include <stdio.h>\nint outer(void); int main(void) { printf("%d", outer()); }'
#: Prints what outer() gives, and then a file that it finds from its own path.
LOOKS_AROUND = """#include <stdio.h>
#include <string.h>
#include <unistd.h>
int outer(void);
int main(void) {
    char path[4096] = "";
    readlink("/proc/self/exe", path, 4000);
    strcpy(strrchr(path, '/'), "/../share/pkg/mark");
    printf("%d%c", outer(), fgetc(fopen(path, "r")));
}"""
READS_BESIDE_ITSELF = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
int outer(void) {
    Dl_info self;
    char path[4096];
    dladdr(outer, &self);
    strcpy(strrchr(strcpy(path, self.dli_fname), '/'), "/mark");
    FILE *file = fopen(path, "r");
    return file ? fgetc(file) : -1;
}"""


def tool(lab, source=TOOL):
    """Build a program that needs libouter.so.1, which needs libinner.so.2."""
    lab.chain()
    outer = lab.build / "lib/libouter.so.1"
    return lab.compile("tool", source, outer, runpath(outer.parent))


def install(prefix, installer, mode, *wheels):
    python, env, options = Path(sys.executable).resolve(), {}, [mode, prefix]
    if mode == "venv":
        sh(sys.executable, "-m", "venv", "--without-pip", prefix)
        python, options = prefix / "bin/python", []
    elif mode == "--user":
        env, options = {"PYTHONUSERBASE": prefix, "PIP_BREAK_SYSTEM_PACKAGES": 1}, [mode]
    command = [sys.executable, "-m", "pip", "--python", python, "install"]
    if installer == "uv":
        command = [need("uv"), "pip", "install", "--no-cache", "--python", python]
    sh(*command, "--no-index", *options, *wheels, env=env)


@pytest.mark.parametrize("tag", [ONE_PYTHON, ANY_PYTHON])
def test_a_program_finds_its_libraries_and_data_however_it_is_installed(lab, tag):
    files = {f"{SCRIPTS}tool": tool(lab, LOOKS_AROUND), f"{DATA}share/pkg/mark": "!"}
    outer = lab.build / "lib/libouter.so.1"
    files["pkg/libtop.so"] = lab.library("libtop.so", "", outer, runpath(outer.parent))
    repaired = lab.keep(lab.repair(lab.wheel(files, tag=tag)))
    assert vendored(repaired).count("libouter.so.1") == (1 if tag == ONE_PYTHON else 2)
    lab.deploy(repaired)
    assert sh(lab.prefix / "bin/tool") == "42!"
    lab.platlib.parent.parent.rename(lab.prefix / "lib")
    lab.purelib.rename(lab.purelib.with_name("dist-packages"))
    assert sh(lab.prefix / "bin/tool") == "42!"
    ways = [(installer, mode) for installer in ("pip", "uv") for mode in ("venv", "--prefix", "--target")]
    for installer, mode in [*ways, ("pip", "--user")]:
        prefix = lab.folder / f"{installer}-{mode}"
        install(prefix, installer, mode, repaired)
        assert sh(prefix / "bin/tool") == "42!", (installer, mode)
    assert lab.codes("check", repaired, "--load") == {"loaded-by"}
    assert lab.repair(repaired).read_bytes() == repaired.read_bytes()


def test_a_target_that_has_another_wheels_data_still_gets_the_libraries(lab):
    repaired = lab.repair(lab.wheel({f"{SCRIPTS}tool": tool(lab), f"{DATA}lib/liba.so": lab.library("liba.so")}))
    other = lab.wheel({"other-1.0.data/data/share/man/other.1": ""}, name="other")
    shutil.rmtree(lab.build)
    for wheel in (other, repaired):
        install(lab.prefix, "pip", "--target", wheel)
    assert sh(lab.prefix / "bin/tool") == "42"


def test_two_wheels_that_vendor_one_library_share_no_file(lab):
    program = tool(lab)
    wheels = [lab.keep(lab.repair(lab.wheel({f"{n}-1.0.data/scripts/{n}": program}, name=n))) for n in ("a", "b")]
    # The installer refuses to overwrite a file.
    lab.deploy(*wheels)
    assert sh(lab.prefix / "bin/a") == sh(lab.prefix / "bin/b") == "42"


def test_a_program_gets_the_environment_that_it_was_given(lab):
    source = "#include <stdio.h>\nint main(int n, char **v, char **e) { while (*e) puts(*e++); }"
    lab.deploy(lab.repair(lab.wheel({f"{SCRIPTS}tool": tool(lab, source), MODULE: lab.chain()})))
    assert sh("env", "-i", "LANG=C", lab.prefix / "bin/tool") == "LANG=C"


def test_a_program_that_needs_only_the_system_keeps_its_bytes(lab):
    program = lab.compile("tool", "int main(void) {}")
    assert contents(lab.repair(lab.wheel({f"{SCRIPTS}tool": program})))[f"{SCRIPTS}tool"] == program.read_bytes()


@pytest.mark.parametrize(("tag", "copies"), [(ONE_PYTHON, []), (ANY_PYTHON, ["libouter.so.1"])])
def test_a_program_uses_the_packages_own_library(lab, tag, copies):
    outer = lab.library("libouter.so.1", "int outer(void) { return 42; }")
    files = {f"{SCRIPTS}tool": lab.compile("tool", TOOL, outer), "pkg/libouter.so.1": outer}
    repaired = lab.repair(lab.wheel(files, tag=tag))
    lab.deploy(repaired)
    assert vendored(repaired) == copies and sh(lab.prefix / "bin/tool") == "42"


@pytest.mark.parametrize("tag", [ANY_PYTHON, "cp38-abi3-linux_x86_64"])
def test_a_programs_library_still_finds_the_data_beside_it(lab, tag):
    inner = lab.library("lib/libinner.so.2")
    outer = lab.library("libouter.so.1", READS_BESIDE_ITSELF, inner, runpath(inner.parent))
    files = {f"{SCRIPTS}tool": lab.compile("tool", TOOL, outer), "pkg/libouter.so.1": outer, "pkg/mark": "*"}
    repaired = lab.keep(lab.repair(lab.wheel(files, tag=tag)))
    assert vendored(repaired) == ["libinner.so.2"]
    assert lab.repair(repaired).read_bytes() == repaired.read_bytes()
    assert "loaded-by" in lab.codes("check", repaired, "--load")
    shutil.rmtree(lab.build)
    for installer, mode in [("pip", "--target"), ("uv", "--target"), ("pip", "--user"), ("uv", "--prefix")]:
        prefix = lab.folder / f"{installer}-{mode}"
        install(prefix, installer, mode, repaired)
        assert sh(prefix / "bin/tool") == "42", (installer, mode)
    (folder,) = (prefix / "lib").iterdir()
    folder.rename(folder.with_name("python3.20"))
    assert sh(prefix / "bin/tool") == "42"


@pytest.mark.parametrize(
    ("tag", "requires", "folders"),
    [
        ("cp313-cp313t", "", "python3.13t"),
        ("cp310.cp311-cp310.cp311", "", "python3.11 python3.10"),
        ("cp312-abi3", "<3.15", "python3.14 python3.13 python3.12 python3"),
        ("cp315-abi3.abi3t", "<3.16", "python3.15 python3.15t python3"),
        ("pp311-pypy311_pp73", "", "pypy3.11 python3"),
        ("py2.py3-none", ">=3.12,<3.14", "python3.13 python3.13t pypy3.13 python3.12 pypy3.12 python3"),
        ("py37-none", "<3.9", "python3.8 pypy3.8 python3.7 python3"),
    ],
)
def test_a_program_searches_each_python_that_the_wheel_admits(tag, requires, folders):
    wheel = contents_of(graph_of(), tag=f"{tag}-linux_x86_64", metadata=f"Requires-Python: {requires}\n")
    assert python_folders(wheel) == folders.split()


@pytest.mark.parametrize("tag", [ONE_PYTHON, ANY_PYTHON])
def test_a_program_uses_another_distributions_library(lab, tag):
    outer = lab.library("libouter.so.1", "int outer(void) { return 42; }")
    files, flag = {f"{SCRIPTS}tool": lab.compile("tool", TOOL, outer)}, "--provided-by=host:host/lib"
    repaired = lab.repair(lab.wheel(files, tag=tag), flag)
    lab.deploy(repaired, lab.wheel({"host/lib/libouter.so.1": outer}, name="host"))
    assert sh(lab.prefix / "bin/tool") == "42"


def test_a_library_in_the_prefixs_lib_works_under_each_target_that_installs_it(lab):
    outer = lab.library("libouter.so.1", "int outer(void) { return 42; }")
    program = lab.compile("tool", TOOL, outer, runpath("$ORIGIN/../lib"))
    wheel = lab.keep(lab.wheel({f"{SCRIPTS}tool": program, f"{DATA}lib/{outer.name}": outer}))
    install(lab.folder / "uv", "uv", "--target", lab.repair(wheel))
    assert sh(lab.folder / "uv/bin/tool") == "42"
    # pip discards the library, so the input does not work there either.
    install(lab.folder / "pip", "pip", "--target", wheel)
    assert (lab.folder / "pip/bin/tool").exists() and not list((lab.folder / "pip").rglob(outer.name))


def test_a_program_uses_the_wheels_library_in_the_prefix(lab):
    lab.chain()
    outer = lab.build / "lib/libouter.so.1"
    files = {f"{SCRIPTS}tool": lab.compile("tool", TOOL, outer), f"{DATA}lib/{outer.name}": outer}
    lab.deploy(lab.repair(lab.wheel(files)))
    assert dynamic(lab.prefix / "bin/tool", "RPATH") == ["$ORIGIN/../lib"]
    assert sh(lab.prefix / "bin/tool") == "42"


def test_a_program_opens_plugins_through_origin(lab):
    source = '#include <dlfcn.h>\nint main(void) { return !dlopen("libplug.so", RTLD_NOW); }'
    outer = lab.library("lib/libouter.so.1")
    program = lab.compile("tool", source, outer, runpath("$ORIGIN/../lib", outer.parent))
    lab.deploy(lab.repair(lab.wheel({f"{SCRIPTS}tool": program, f"{DATA}lib/libplug.so": lab.library("libplug.so")})))
    assert sh(lab.prefix / "bin/tool") == ""


@pytest.mark.parametrize(("tag", "in_site_packages"), [(ANY_PYTHON, False), (ANY_PYTHON, True), (ONE_PYTHON, True)])
def test_a_programs_library_finds_its_shipped_data(lab, tag, in_site_packages):
    data = lab.build / "share/outer"
    data.mkdir(parents=True)
    (data / "answer").write_text("*")
    source = f'#include <stdio.h>\nint outer(void) {{ return fgetc(fopen("{data}/answer", "r")); }}'
    outer = lab.library("lib/libouter.so.1", source)
    files = {f"{SCRIPTS}tool": lab.compile("tool", TOOL, outer, runpath(outer.parent))}
    if in_site_packages:
        files["pkg/libtop.so"] = lab.library("libtop.so", "", outer, runpath(outer.parent))
    lab.deploy(lab.repair(lab.wheel(files, tag=tag), "--include-data", data))
    assert sh(lab.prefix / "bin/tool") == "42"


def test_a_wheel_whose_program_is_behind_a_launcher_keeps_that_layout(lab):
    files = {"pkg.scripts/tool": tool(lab), f"{SCRIPTS}tool": "#!python\nPROGRAM = 'pkg.scripts/tool'\n"}
    repaired = lab.keep(lab.repair(lab.wheel(files)))
    assert lab.codes("check", repaired) == set()
    assert lab.repair(repaired).read_bytes() == repaired.read_bytes()
