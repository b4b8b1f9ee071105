"""Libraries that a wheel leaves out on purpose: the root's stand-ins, and --lend."""

import os
import signal
import subprocess

import pytest

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.standin import STT_FUNC, Definition, stand_in_library

from support.lab import CP, MODULE, need, runpath

OLD = f"{CP}-{CP}-manylinux_2_17_x86_64"
VALUE = ["--test-command", "python -c 'import pkg.native as m; print(m.value())'"]
OUTER = "int outer(void) { return 42; }"


@pytest.fixture(autouse=True)
def bubblewrap():
    need("bwrap")


def linking(lab, library, **options):
    return lab.wheel(lab.extension("outer()", library), tag=OLD, **options)


def test_imports_pass_and_a_call_fails_even_if_the_test_ignores_it(lab):
    wheel = linking(lab, lab.library("libcuda.so.1", OUTER))
    assert lab.run("test", wheel).returncode == 0
    lab.assert_said("libcuda.so.1", "not tested", "--lend")
    assert lab.codes("test", wheel, *VALUE) == {"test-failed", "stand-in-called", "stand-in"}
    report = lab.report("test", wheel, "--test-command", f"{VALUE[1]} || true")
    assert (report["status"], report["exit_status"]) == ("failed", 0)
    lab.assert_found("stand-in-called", library="libcuda.so.1", symbols=["outer"], hint=["--lend libcuda.so.1"])


def test_code_that_looks_for_a_driver_finds_a_lent_one_and_no_stand_in(lab):
    driver = lab.library("lib/libcuda.so.1", OUTER)
    look = ["--test-command", "python -c 'import ctypes.util as u; print(u.find_library(\"cuda\"))'"]
    assert lab.report("test", linking(lab, driver), *look)["log"] == "None\n"
    assert lab.report("test", linking(lab, driver), *look, "--lend", driver)["log"] == "libcuda.so.1\n"


def test_versions_and_variables_are_defined_for_modules_libraries_and_programs(lab):
    (lab.folder / "versions").write_text("MPI_1 { world; }; MPI_2 { rank; init; } MPI_1;")
    source = "int world[128] = {1}, plain = 1; __thread int rank = 1; int init(void) { return 1; }"
    mpi = lab.library("lib/libmpi.so.12", source, f"-Wl,--version-script={lab.folder}/versions")
    declared = "extern int world[128], plain; extern __thread int rank; int init(void); void *keep = init;"
    source = f"{declared} int outer(void) {{ world[127] = 40; rank += 2; return world[127] + rank + plain; }}"
    outer = lab.library("lib/libouter.so.1", source, mpi, runpath(mpi.parent))
    source = f"{declared} void _start(void) {{ exit(world[0] + plain); }}"
    tool = lab.compile("tool", source, mpi, "-nostartfiles", "-fno-pic", "-no-pie")
    files = {"pkg/__init__.py": "", MODULE: lab.extension("outer()", outer, runpath(outer.parent))}
    wheel = lab.repair(lab.wheel(files | {"pkg-1.0.data/scripts/tool": tool}), "--exclude", "libmpi*")
    assert lab.report("test", wheel, "--test-command", f"tool; {VALUE[1]}")["log"] == "42\n", lab.said


def test_a_stand_in_defines_nothing_that_is_anothers(lab):
    cuda, other = lab.library("libcuda.so.1"), lab.library("libother.so.1", OUTER)
    files = {"pkg/__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libother.so.1')"}
    files |= {"pkg/lib/libother.so.1": other, MODULE: lab.extension("outer()", cuda, other)}
    assert lab.report("test", lab.wheel(files, tag=OLD), *VALUE)["log"] == "42\n"
    lab.report("test", lab.wheel(lab.referring_to("PyAbsent", cuda), tag=OLD))
    lab.assert_found("undefined-symbol", symbols=["PyAbsent"])


def test_a_requirements_record_counts_too(lab):
    dep = lab.wheel(lab.extension("outer()", lab.library("libmpi.so.12", OUTER)), "dep")
    wheel = lab.wheel({"pkg.py": "import dep.native"}, tag=OLD)
    assert lab.codes("test", wheel, "--test-requires", lab.repair(dep, "--exclude", "libmpi*")) == {"stand-in"}


def test_a_library_that_is_merely_missing_gets_no_stand_in(lab):
    codes = lab.codes("test", linking(lab, lab.library("libmpi.so.12", OUTER)))
    assert codes == {"import-failed", "missing-library"}


def test_a_call_is_named_on_another_processor(lab):
    need("qemu-aarch64-static")
    cuda = lab.library("libcuda.so.1", OUTER, cc="aarch64-linux-gnu-gcc")
    library = lab.library("libuse.so", "int use(void) { return outer(); }", cuda, cc="aarch64-linux-gnu-gcc")
    files = {
        "pkg/__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/libuse.so').use()",
        "pkg/libuse.so": library,
    }
    lab.report("test", lab.wheel(files, tag="cp311-cp311-manylinux_2_17_aarch64"))
    lab.assert_found("stand-in-called", symbols=["outer"])


def test_musl_loads_a_stand_in(lab):
    cuda = lab.library("libcuda.so.1", OUTER, cc="musl-gcc")
    program = lab.compile("tool", "int main(void) { return outer(); }", cuda, runpath(lab.build), cc="musl-gcc")
    symbols = {Definition("outer", None, STT_FUNC): str(lab.folder / "called")}
    cuda.write_bytes(stand_in_library(ARCHES["x86_64"], cuda.name, [], symbols))
    assert subprocess.run([program], cwd=lab.folder).returncode == -signal.SIGABRT and (lab.folder / "called").is_dir()


def chroot_or_bubblewrap(isolation):
    if isolation == "chroot" and os.geteuid():
        pytest.skip("only root can change its root")
    return {"PATH": "/absent"} if isolation == "chroot" else {}


@pytest.mark.parametrize("isolation", ["bubblewrap", "chroot"])
def test_a_lent_library_runs_with_its_dependencies_and_folders(lab, isolation):
    inner = lab.library("private/libinner.so.2", "int inner(void) { return 40; }")
    plugin = lab.library("plugins/plugin.so", "int two(void) { return 2; }", inner, runpath(inner.parent))
    source = f"""#include <dlfcn.h>
        int outer(void) {{ return inner() + ((int (*)(void))dlsym(dlopen("{plugin}", RTLD_NOW), "two"))(); }}"""
    cuda = lab.library("lib/libcuda.so.1", source, inner, runpath(inner.parent), "-nostdlib")
    lent = ["--lend", "libcuda.so.?", "--lend", plugin.parent, "--lend", "/usr/include/elf.h"]
    command = f"{VALUE[1]}; ls /usr/include; test -d /usr/lib64/gconv; test ! -e {inner}"
    env = {"LD_LIBRARY_PATH": cuda.parent} | chroot_or_bubblewrap(isolation)
    report = lab.report("test", linking(lab, cuda), *lent, "--test-command", command, env=env)
    assert (report["status"], report.get("log")) == ("passed", "42\nelf.h\n"), report
    assert [finding["code"] for finding in lab.findings] == ["lent"]
    lab.assert_found("lent", naming=["libcuda.so.1", "libinner.so.2", plugin.parent])


@pytest.mark.parametrize("isolation", ["bubblewrap", "chroot"])
def test_a_device_is_there_only_if_it_is_lent(lab, isolation):
    device = next(filter(os.path.exists, ["/dev/fuse", "/dev/kmsg"]), None) or pytest.skip("there is no spare device")
    command = ["--test-command", f"test -c {device}; stat -c %t:%T {device}"]
    wheel, env, number = lab.wheel({"pkg.py": ""}, tag=OLD), chroot_or_bubblewrap(isolation), os.stat(device).st_rdev
    assert lab.run("test", wheel, *command, "--lend", f"{device[:-1]}?", env=env).returncode == 0, lab.said
    lab.assert_said(f"this machine's {device}", f"{os.major(number):x}:{os.minor(number):x}")
    assert isolation == "chroot" or lab.run("test", wheel, *command).returncode == 1


def test_what_cannot_be_lent_is_not_blamed_on_the_wheel(lab):
    cuda = lab.library("libcuda.so.1", "int outer(void) { return arc4random(); }")
    wheel = linking(lab, cuda)
    for lent, reason in [(cuda, "GLIBC_2.36"), ("libabsent*", "no such"), ("libc.so.6", "own"), ("/usr", "own")]:
        assert lab.codes("test", wheel, "--lend", lent) == {"test-impossible"}
        lab.assert_found("test-impossible", naming=[lent, reason])
