"""Each wrapper of the redirector against the real function. fixtures/redirect holds the programs."""

import errno
import shutil

import pytest

from wheelfix._elf.facts import read_elf
from wheelfix._resources.redirect.build import C_FUNCTIONS, wrapper_source

from support.lab import CP, PROJECT, need, sh
from support.toolchains import emulated, natively, newest, plat, sysroot

PROBE = ["-O0", "-w", "-fno-builtin", "-U_FORTIFY_SOURCE", PROJECT / "fixtures/redirect/probe.c", "-ldl", "-lpthread"]
WITH_ZLIB = ["-DWITH_ZLIB", "-Wl,--no-as-needed", "-lz"]
SOURCES = PROJECT / "src/wheelfix/_resources/redirect/c"


def data_folder(lab, cc="gcc"):
    """The folder that the probe expects."""
    folder = lab.build / "share/probe"
    (folder / "sub").mkdir(parents=True)
    (folder / "table").write_text("42")
    (folder / "sub/deep").write_text("deep")
    lab.library("share/probe/plugin.so", "int run(void) { return 7; }", cc=cc)
    lab.compile("share/probe/tool", "int main(void) { return 5; }", cc=cc)
    return folder


def imports(path):
    return {symbol.name for symbol in read_elf(str(path)).symbols.imports}


def shipped_probe(lab, program, folder, *options, arch="x86_64"):
    """Repair a program with the folder, and install it on a machine that lacks the folder."""
    wheel = lab.wheel({"pkg/probe": program}, tag=f"{CP}-none-linux_{arch}")
    lab.install(lab.repair(wheel, "--include-data", folder, "--disable-isa-ext-check", *options))
    shutil.rmtree(folder)
    return lab.platlib / "pkg/probe"


def build_probe(lab, name, *compiler):
    sh(*compiler, *PROBE, "-o", lab.folder / name)
    return lab.folder / name


def against(root):
    return [f"--sysroot={root}", f"-isystem{root}/usr/include", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64"]


def test_the_probe_calls_every_wrapped_function(lab, cached):
    old = build_probe(lab, "old", newest(cached, "gcc"), f"--sysroot={sysroot(cached, 'x86_64', '2.17')}")
    assert C_FUNCTIONS.keys() - imports(old) - imports(build_probe(lab, "new", need("gcc"), *WITH_ZLIB)) == set()


def test_each_wrapper_behaves_as_the_real_function_on_this_glibc_and_the_newest(lab, cached):
    folder = data_folder(lab)
    program = build_probe(lab, "probe", need("gcc"), *WITH_ZLIB)
    native = [sh(*command, "read", folder) for command in ([program], natively(cached, program))]
    assert "/table: first_byte(open(path, O_RDONLY)) = 52" in native[0] and "gzopen" in native[0]
    probe = shipped_probe(lab, program, folder)
    assert sh(probe, "read", folder).splitlines() == native[0].splitlines()
    assert sh(*natively(cached, probe), "read", folder).splitlines() == native[1].splitlines()
    assert sh(probe, "stress", folder) == "0 failures"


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
    folder.mkdir()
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
    source = '#include "redirect.h"\n' + "".join(wrapper_source(f"__wrap_{n}", n, C_FUNCTIONS[n]) for n in names)
    library = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-I{SOURCES}", *SOURCES.glob("*.c")]
    sh(*gcc, *library, "-x", "c", "-", "-o", libs / "redirect.so", stdin=source)
    sh(*gcc, *PROBE, libs / "redirect.so", *(f"-Wl,--wrap={name}" for name in names), "-o", libs / "wrapped")
    (libs / "redirect.paths").write_text(f"file\t{folder}\tprobe\nnot a row\nfile\t./beside\tprobe\n")

    # The sanitizers' address space layouts do not survive a kernel with wide randomisation.
    run = [need("setarch"), "--addr-no-randomize"]
    native = sh(*run, libs / "native", "read", folder) if "address" in sanitizers else None
    shutil.move(folder, libs / "probe")
    assert sh(*run, libs / "wrapped", "stress", folder) == "0 failures"
    if native:
        assert sh(*run, libs / "wrapped", "read", folder).splitlines() == native.splitlines()
