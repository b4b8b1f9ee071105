"""Each wrapper of the redirector against the real function. fixtures/redirect holds the programs."""

import difflib
import errno
import shutil

import pytest

from wheelfix._elf.facts import read_elf
from wheelfix._resources.redirect.build import Wrapper, redirector_source
from wheelfix._resources.redirect.signatures import C_FUNCTIONS

from support.lab import CP, PROJECT, need, sh
from support.toolchains import emulated, natively, newest, plat, sysroot, under_qemu

PROBE = ["-O0", "-w", "-fno-builtin", "-U_FORTIFY_SOURCE", PROJECT / "fixtures/redirect/probe.c", "-ldl", "-lpthread"]
WITH_ZLIB = ["-DWITH_ZLIB", "-Wl,--no-as-needed", "-lz"]
TIME64 = ["-D_FILE_OFFSET_BITS=64", "-D_TIME_BITS=64"]
SOURCES = PROJECT / "src/wheelfix/_resources/redirect/c"


def data_folder(lab, cc="gcc"):
    """The folder that the probe expects."""
    folder = lab.build / "share/probe"
    (folder / "sub").mkdir(parents=True)
    (folder / "table").write_text("42")
    (folder / "sub/deep").write_text("deep")
    (folder / "sub/other").write_text("other")
    (folder / "more").mkdir()
    (folder / "more/file").write_text("file")
    lab.library("share/probe/plugin.so", "int run(void) { return 7; }", cc=cc)
    lab.compile("share/probe/tool", "int main(void) { return 5; }", cc=cc)
    return folder


def imports(path):
    return {symbol.name for symbol in read_elf(str(path)).symbols.imports}


def shipped_probe(lab, program, folder, *options, arch="x86_64"):
    """Repair a program with the folder, and install it on a machine that lacks the folder."""
    wheel = lab.wheel({"pkg/probe": program}, tag=f"{CP}-none-linux_{arch}")
    lab.install(lab.repair(wheel, "--include-data", folder, "--disable-isa-ext-check", *options))
    shutil.rmtree(folder.parent)
    return lab.platlib / "pkg/probe"


def leave_some_to_the_user(copy, folder):
    """Move a file and a subfolder out of the wheel, and give the user a file of their own that the wheel's hides."""
    (folder / "sub").mkdir(parents=True)
    (folder / "table").write_text("hidden")
    for name in ("sub/other", "more"):
        shutil.move(copy / name, folder / name)


def assert_same_lines(expected, found):
    if expected != found:
        pytest.fail("\n".join(difflib.unified_diff(expected.splitlines(), found.splitlines(), n=1)))


def assert_reads_the_same(lab, run, program, folder, *options, arch="x86_64"):
    """The probe prints the same with the folder in place, shipped, and shipped in part."""
    native = sh(*run, program, "read", folder)
    assert "/table: first_byte(open(path, O_RDONLY)) = 52, errno 0" in native
    probe = shipped_probe(lab, program, folder, *options, arch=arch)
    assert_same_lines(native, sh(*run, probe, "read", folder))
    leave_some_to_the_user(next(lab.platlib.rglob("table")).parent, folder)
    assert_same_lines(native, sh(*run, probe, "read", folder))
    return probe


def build_probe(lab, name, *compiler):
    sh(*compiler, *PROBE, "-o", lab.folder / name)
    return lab.folder / name


def against(root):
    return [f"--sysroot={root}", f"-isystem{root}/usr/include", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64"]


def test_the_probe_calls_every_wrapped_function(lab, cached):
    old = build_probe(lab, "old", newest(cached, "gcc"), f"--sysroot={sysroot(cached, 'x86_64', '2.17')}")
    new = build_probe(lab, "new", need("gcc"), *WITH_ZLIB)
    time64 = build_probe(lab, "time64", need("i686-linux-gnu-gcc"), *TIME64)
    only_in_32_bit_musl = {"__stat_time64", "__lstat_time64", "__fstatat_time64"}
    assert C_FUNCTIONS.keys() - imports(old) - imports(new) - imports(time64) == only_in_32_bit_musl


def test_each_wrapper_behaves_as_the_real_function_on_this_glibc_and_the_newest(lab, cached):
    folder = data_folder(lab)
    program = build_probe(lab, "probe", need("gcc"), *WITH_ZLIB)
    on_the_newest = sh(*natively(cached, program), "read", folder)
    # The shell must take the copy's path as text.
    lab.platlib = lab.prefix / 'it\'s "a" $(folder) \\ *'
    probe = assert_reads_the_same(lab, [], program, folder)
    assert sh(*natively(cached, probe), "read", folder).splitlines() == on_the_newest.splitlines()
    assert sh(probe, "stress", folder) == "0 failures"


def test_each_wrapper_behaves_as_the_real_function_on_musl(lab):
    folder = data_folder(lab, "musl-gcc")
    probe = assert_reads_the_same(lab, [], build_probe(lab, "probe", need("musl-gcc")), folder)
    assert sh(probe, "stress", folder) == "0 failures"


@pytest.mark.parametrize(("arch", "flags"), [("i686", []), ("i686", TIME64), ("s390x", [])])
def test_each_wrapper_behaves_as_the_real_function_on_other_processors(lab, arch, flags):
    cc = f"{arch}-linux-gnu-gcc"
    folder = data_folder(lab, cc)
    (folder / "tool").write_text("#!/bin/sh\nexit 5\n")
    assert_reads_the_same(lab, under_qemu(arch), build_probe(lab, "probe", need(cc), *flags), folder, arch=arch)


@pytest.mark.parametrize("built_on", ["2.17", "this glibc"])
def test_each_wrapper_behaves_as_the_real_function_on_glibc_2_17(lab, cached, old_root, built_on):
    root, old = old_root("2.17"), [newest(cached, "gcc"), f"--sysroot={sysroot(cached, 'x86_64', '2.17')}"]
    folder = data_folder(lab)
    sh(*old, "-x", "c", "-", "-o", folder / "tool", stdin="int main(void) { return 5; }")
    program = build_probe(lab, "probe", *(old if built_on == "2.17" else [need("gcc")]))
    # The redirector is compiled on this machine, and must not raise the tag of a wheel that was not.
    options = ["--plat", "manylinux_2_17_x86_64", *["--retarget"] * (built_on != "2.17")]
    lab.install(lab.repair(lab.wheel({"pkg/probe": program}), "--disable-isa-ext-check", *options))
    native = lab.run_in(root, "--ro-bind", folder, folder, "/mnt/pkg/probe", "read", folder)
    shipped_probe(lab, program, folder, *options)
    assert lab.run_in(root, "/mnt/pkg/probe", "read", folder).splitlines() == native.splitlines()
    assert lab.run_in(root, "/mnt/pkg/probe", "stress", folder) == "0 failures"


def test_each_wrapper_behaves_as_the_real_function_on_aarch64(lab, cached):
    cc = "aarch64-linux-gnu-gcc"
    folder = data_folder(lab, cc)
    # An emulated program can start only this machine's programs.
    (folder / "tool").write_text("#!/bin/sh\nexit 5\n")
    program = build_probe(lab, "probe", need(cc), *against(sysroot(cached, "aarch64", "2.39")))
    native = sh(*emulated(cached, "2.39"), program, "read", folder)
    probe = shipped_probe(lab, program, folder, *plat("2.17", "aarch64"), arch="aarch64")
    assert sh(*emulated(cached, "2.39"), probe, "read", folder).splitlines() == native.splitlines()
    assert "/table: first_byte(open(path, O_RDONLY)) = 52" in sh(*emulated(cached, "2.17"), probe, "read", folder)


def test_shipped_files_are_read_only_and_new_ones_go_where_they_were_meant_to(lab):
    folder = data_folder(lab)
    probe = shipped_probe(lab, build_probe(lab, "probe", need("gcc")), folder)
    folder.mkdir(parents=True)
    *refused, written, mode = sh(probe, "write", folder).splitlines()
    assert {line.rpartition(" = ")[2] for line in refused} == {f"-1, errno {errno.EACCES}"}
    assert (written.rpartition(" = ")[2], mode.rpartition(" = ")[2]) == ("1, errno 0", f"{0o640}, errno 0")
    assert [path.name for path in folder.iterdir()] == ["new"]
    assert [path.read_text() for path in lab.platlib.rglob("table")] == ["42"]


@pytest.mark.parametrize("flags", [["-O0"], ["-O0", "-D_GLIBCXX_USE_CXX11_ABI=0"], ["-O2"]])
def test_cxx_streams(lab, flags):
    folder = data_folder(lab)
    program = lab.compile("streams", (PROJECT / "fixtures/redirect/streams.cc").read_text(), *flags, cc="g++")
    assert sh(shipped_probe(lab, program, folder), folder / "table").splitlines() == ["42 " * 7 + "00"] * 2


def test_a_weak_statx_works_where_glibc_has_none(lab, old_root):
    folder = data_folder(lab)
    source = f"""extern int statx() __attribute__((weak));
        int main(void) {{
            long status[32];
            printf("%ld", statx && !statx(0, "{folder}/table", 0, 512, status) ? status[5] : -1);
        }}"""
    shipped_probe(lab, lab.compile("weak", "#include <stdio.h>\n" + source), folder, *plat("2.17"))
    assert lab.run_in(old_root("2.17"), "/mnt/pkg/probe") == "2"


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_wrappers_are_clean_under_the_sanitizers(lab, sanitizers):
    # The linker binds the probe to the wrappers here, so that the sanitizer's runtime stays the system's.
    folder, libs = data_folder(lab), lab.folder / "libs"
    gcc = [need("gcc"), f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-fno-sanitize=nonnull-attribute"]
    libs.mkdir()
    sh(*gcc, *PROBE, "-o", libs / "native")
    names = sorted(imports(libs / "native") & C_FUNCTIONS.keys())
    table = f"file\\t{folder}\\tshare/probe\\nnot a row\\nfile\\t./beside\\tshare\\nparent\\t{folder.parent}\\tshare\\n"
    source = redirector_source({name: Wrapper(f"__wrap_{name}", C_FUNCTIONS[name]) for name in names}, 4096, table)
    library = ["-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-I{SOURCES}"]
    sh(*gcc, *library, "-x", "c", "-", "-o", libs / "redirect.so", stdin=source)
    sh(*gcc, *PROBE, libs / "redirect.so", *(f"-Wl,--wrap={name}" for name in names), "-o", libs / "wrapped")

    # The sanitizers' address space layouts do not survive a kernel with wide randomisation.
    run = [need("setarch"), "--addr-no-randomize"]
    native = sh(*run, libs / "native", "read", folder) if "address" in sanitizers else None
    shutil.move(folder.parent, libs / "share")
    leave_some_to_the_user(libs / "share/probe", folder)
    assert sh(*run, libs / "wrapped", "stress", folder) == "0 failures"
    if native:
        assert sh(*run, libs / "wrapped", "read", folder).splitlines() == native.splitlines()
