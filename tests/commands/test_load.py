"""`check --load`: a real loader binds every symbol, runs none of the wheel's code, and sees nothing by accident."""

import json
import os
import shutil
import subprocess

import pytest

import wheelfix

from support.lab import CP, MODULE, WHEELFIX, assert_found, findings_in, need, rpath, runpath

TAG = f"{CP}-{CP}-manylinux_2_36_x86_64"
NOWHERE = "int nowhere(void); int call(void) { return nowhere(); }"
LOADER = "lib64/ld-linux-x86-64.so.2"
#: Every way into a library that a loader has. Each creates the file MARK, without help from libc.
EAGER = r"""
static int mark(void) { long r; __asm__ volatile("syscall" : "=a"(r) : "a"(85), "D"(MARK), "S"(0600) : "rcx", "r11"); }
static void *resolver(void) { mark(); return mark; }
int exported(void) __attribute__((ifunc("resolver")));
static int local(void) __attribute__((ifunc("resolver")));
__attribute__((constructor)) static void constructor(void) { mark(); }
unsigned la_version(unsigned version) { mark(); return version; }
int outer(void) { return exported() + local(); }
"""


def loaded(wheel, **options):
    return wheelfix.check(wheel, load=True, **options)


def errors(result):
    return {(finding.code, *finding.symbols) for finding in result.findings if finding.severity == "error"}


def single(lab, binary, platform="manylinux_2_36_x86_64"):
    return lab.wheel({f"pkg/{binary.name}": binary}, tag=f"py3-none-{platform}")


@pytest.fixture(params=["host", "2.17", "2.28"])
def root(request, old_root):
    return None if request.param == "host" else old_root(request.param)


@pytest.fixture
def writable_sysroot(lab, old_root):
    """A sysroot with glibc 2.28 that a test may change."""
    shutil.copytree(old_root("2.28") / "lib64", lab.folder / "root/lib64", symlinks=True)
    return lab.folder / "root"


def test_a_repaired_wheel_loads_and_leaves_no_scratch_files(lab, root):
    repaired = lab.repair(lab.wheel(lab.chain()))
    scratch = lab.folder / "odd: $name, too"
    scratch.mkdir()
    # glibc 2.17 splits a search path after it has expanded $ORIGIN.
    env = {"TMPDIR": scratch} if root is None else {}
    entry = lab.report("check", repaired, "--load", *(["--sysroot", root] if root else []), env=env)
    assert (entry["status"], entry["loaded"]) == ("passed", True), lab.said
    assert list(scratch.iterdir()) == []
    assert not wheelfix.check(repaired).loaded


def test_an_undefined_symbol_in_a_vendored_library_is_named_with_its_chain(lab, root):
    library = lab.library("libouter.so.1", NOWHERE)
    wheel = lab.wheel({MODULE: lab.extension("1", library, rpath("$ORIGIN")), "pkg/libouter.so.1": library}, tag=TAG)
    result = loaded(wheel, sysroot=root)
    assert errors(result) == {("undefined-symbol", "nowhere")}
    assert result.findings[0].chain == (MODULE, "pkg/libouter.so.1") and wheelfix.check(wheel).ok


def test_none_of_the_wheels_code_runs(lab, root):
    mark = lab.folder / "mark"
    eager = lab.library("libeager.so", EAGER, f'-DMARK="{mark}"')
    source = "int exported(); void *p = exported; void _start() {}"
    audited = [f"-Wl,--audit={eager}", f"-Wl,--depaudit={eager}", eager, rpath("$ORIGIN")]
    program = lab.compile("tool", source, "-nostartfiles", *audited)
    hijacked = lab.compile("other", source, "-nostartfiles", f"-Wl,--dynamic-linker={eager}", *audited)
    files = {MODULE: lab.extension("outer()", *audited), "pkg/libeager.so": eager, "pkg/tool": program}
    result = loaded(lab.wheel({**files, "pkg/other": hijacked}, tag=TAG), sysroot=root)
    assert result.loaded and errors(result) == {("foreign-loader",)}
    assert not mark.exists()

    # The same loader, tracing the files as they are, does run them.
    command = [f"{root or ''}/{LOADER}", "--library-path", f"{root or ''}/lib64", program]
    tracing = dict.fromkeys(["LD_TRACE_LOADED_OBJECTS", "LD_WARN", "LD_BIND_NOW"], "1")
    subprocess.run(command, env=tracing, capture_output=True, check=False)
    assert mark.exists()


def test_an_old_root_fails_what_its_glibc_and_libstdcxx_lack(lab, old_root):
    wheel = lab.wheel(lab.referring_to("statx"), tag=TAG)
    assert loaded(wheel, sysroot=old_root("2.28")).ok
    assert errors(loaded(wheel, sysroot=old_root("2.17"))) == {("missing-version", "statx")}
    symbol = "_ZSt28__throw_bad_array_new_lengthv"
    wheel = lab.wheel(lab.referring_to(symbol, "-lstdc++"), tag=TAG)
    assert loaded(wheel).ok and errors(loaded(wheel, sysroot=old_root("2.28"))) == {("missing-version", symbol)}


def test_packed_relocations_fail_under_a_loader_that_would_silently_skip_them(lab, old_root):
    wheel = lab.wheel(lab.extension("1", "-nostdlib", "-Wl,-z,pack-relative-relocs"), tag=TAG)
    assert loaded(wheel).ok and errors(loaded(wheel, sysroot=old_root("2.28"))) == {("load-failed",)}


def test_a_module_gets_the_interpreters_symbols_and_libraries_and_a_program_does_not(lab, root):
    assert loaded(lab.wheel(lab.referring_to("cos", "-nostdlib"), tag=TAG), sysroot=root).ok
    flags = ["-nostartfiles", "-Wl,--unresolved-symbols=ignore-all,--export-dynamic"]
    program = lab.compile("tool", "void _start() { Py_Initialize(); }", *flags)
    assert errors(loaded(single(lab, program), sysroot=root)) == {("undefined-symbol", "Py_Initialize")}


def test_a_python_symbol_must_exist_where_the_interpreter_is_the_wheels_own(lab):
    module = lab.referring_to("PyString_FromString")
    assert errors(loaded(lab.wheel(module, tag=TAG))) == {("undefined-symbol", "PyString_FromString")}
    assert loaded(lab.wheel({"pkg/native.so": module}, tag="cp27-cp27mu-manylinux_2_36_x86_64")).ok


@pytest.mark.parametrize("how", ["excluded", "by path", "driver", "shared", "recorded"])
def test_a_library_left_out_on_purpose_is_taken_on_trust(lab, root, how):
    name = {"driver": "libcuda.so.1", "shared": "libtorch_cpu.so"}.get(how, "libouter.so.1")
    soname = [f"-Wl,-soname={lab.build / name}"] if how == "by path" else []
    (lab.folder / "map").write_text("OUTER_1 { outer; };")
    library = lab.library(name, "int outer, plain;", f"-Wl,--version-script={lab.folder}/map", *soname)
    module = lab.extension("outer + plain", library, prelude="extern int outer, plain;")
    wheel = lab.wheel(module, tag=TAG, metadata="Requires-Dist: torch\n" * (how == "shared"))
    if how == "recorded":
        wheel = lab.repair(wheel, "--exclude", name)
    result = loaded(wheel, sysroot=root, exclude=[name] * (how in ("excluded", "by path")))
    assert result.ok and result.loaded, result
    assert [f.symbols for f in result.findings if f.code == "symbols-on-trust"] == [("outer@OUTER_1", "plain")]


def test_a_left_out_library_excuses_neither_another_librarys_symbol_nor_another_module(lab):
    (lab.folder / "map").write_text("GLIBC_2.2.5 { unheard_of; };")
    libm = lab.library("libm.so.6", "int unheard_of;", "-nostdlib", f"-Wl,--version-script={lab.folder}/map")
    files = {MODULE: lab.referring_to("unheard_of", libm, lab.library("libcuda.so.1"))}
    result = loaded(lab.wheel({**files, "pkg/b.so": lab.library("b.so", NOWHERE)}, tag=TAG))
    assert errors(result) == {("undefined-symbol", "unheard_of@GLIBC_2.2.5"), ("undefined-symbol", "nowhere")}


@pytest.mark.parametrize("way_in", ["LD_LIBRARY_PATH", "LD_PRELOAD", "RPATH", "RPATH from $ORIGIN"])
def test_no_library_leaks_in_from_this_machine(lab, root, way_in):
    impostor = lab.library("stray/libresolv.so.2", "int nowhere(void) { return 1; }")
    climb = "$ORIGIN" + "/.." * 40
    flags = {"RPATH": [rpath(impostor.parent)], "RPATH from $ORIGIN": [rpath(f"{climb}{impostor.parent}")]}
    wheel = lab.wheel(lab.referring_to("nowhere", impostor, *flags.get(way_in, [])), tag=TAG)
    env = {"LD_LIBRARY_PATH": {way_in: impostor.parent}, "LD_PRELOAD": {way_in: impostor}}.get(way_in)
    arguments = ["--load", *(["--sysroot", root] if root else [])]
    assert lab.codes("check", wheel, *arguments, severity="error", env=env) == {"undefined-symbol"}, lab.said


def test_a_library_that_this_machine_forces_on_every_process_fails_the_check(lab):
    wheel = lab.wheel(lab.referring_to("nowhere"), tag=TAG)
    (lab.folder / "preload").write_text(str(lab.library("libforced.so", "int nowhere;")))
    mounts = ["--dev-bind", "/", "/", "--tmpfs", "/etc", "--ro-bind", lab.folder / "preload", "/etc/ld.so.preload"]
    command = [need("bwrap"), *mounts, *WHEELFIX, "check", "--json", "--load", wheel]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1, done
    assert_found(findings_in(json.loads(done.stdout)), "stray-library", severity="error", library="libforced.so")


def test_an_auxiliary_library_is_neither_taken_from_this_machine_nor_an_excuse(lab):
    library = lab.library("liba.so", NOWHERE, "-Wl,--auxiliary=libbz2.so.1.0")
    assert errors(loaded(single(lab, library))) == {("undefined-symbol", "nowhere")}


def test_a_library_that_the_root_lacks_is_not_taken_from_this_machine(lab, writable_sysroot):
    wheel = lab.wheel(lab.referring_to("crc32", "-lz"), tag=TAG)
    assert loaded(wheel, sysroot=writable_sysroot).ok
    (writable_sysroot / "lib64/libz.so.1").unlink()
    assert errors(loaded(wheel, sysroot=writable_sysroot)) == {("load-impossible",)}
    assert loaded(wheel, sysroot=writable_sysroot, exclude=["libz.so.1"]).ok


def test_a_roots_absolute_symlinks_stay_inside_it(lab, writable_sysroot):
    (writable_sysroot / "lib64").rename(writable_sysroot / "store")
    (writable_sysroot / "lib64").mkdir()
    for path in (writable_sysroot / "store").iterdir():
        (writable_sysroot / "lib64" / path.name).symlink_to(f"/store/{path.name}")
    assert loaded(lab.wheel(lab.referring_to("statx"), tag=TAG), sysroot=writable_sysroot).ok
    assert not loaded(lab.wheel(lab.referring_to("arc4random"), tag=TAG), sysroot=writable_sysroot).ok


def test_the_wheels_own_copy_of_a_system_library_is_the_one_that_binds(lab, root):
    zlib = lab.library("libz.so.1", "int outer(void) { return 1; }")
    files = {MODULE: lab.extension("outer()", zlib, runpath("$ORIGIN")), "pkg/libz.so.1": zlib}
    assert loaded(lab.wheel(files, tag=TAG), sysroot=root).ok


def test_a_symbol_from_an_unlinked_file_is_a_warning_for_a_plugin_or_under_rtld_global(lab):
    host = {"pkg/libhost.so": lab.library("libhost.so", "int nowhere;")}
    plugin = loaded(lab.wheel({**host, "pkg/plugin.so": lab.library("plugin.so", NOWHERE)}, tag=TAG))
    assert plugin.ok and "unlinked-symbol" in {finding.code for finding in plugin.findings}
    files = {**host, MODULE: lab.referring_to("nowhere")}
    assert errors(loaded(lab.wheel(files, tag=TAG))) == {("undefined-symbol", "nowhere")}
    files["pkg/__init__.py"] = "import ctypes; ctypes.CDLL(__path__[0] + '/libhost.so', ctypes.RTLD_GLOBAL)"
    wheel = lab.wheel(files, tag=TAG)
    assert loaded(wheel).ok and lab.answer(wheel) == "1"


@pytest.mark.parametrize("fault", ["no loader", "no libc", "text", "not executable", "silent", "crashing"])
def test_a_check_that_could_not_run_fails_and_says_why(lab, writable_sysroot, fault):
    loader = (writable_sysroot / LOADER).resolve()
    if fault == "no libc":
        (writable_sysroot / "lib64/libc.so.6").unlink()
    elif fault == "not executable":
        loader.chmod(0o644)
    else:
        loader.unlink()
    if fault == "text":
        loader.write_text("not a loader")
    elif fault in ("silent", "crashing"):
        body = '__asm__("syscall" : : "a"(60), "D"(0));' if fault == "silent" else "__builtin_trap();"
        shutil.copy(lab.library("ld.so", f"void start() {{ {body} }}", "-nostdlib", "-Wl,-e,start"), loader)
    entry = lab.report("check", lab.wheel(lab.extension("1"), tag=TAG), "--load", "--sysroot", writable_sysroot)
    assert (entry["status"], entry["loaded"]) == ("failed", False)
    reasons = {"no loader": "has no loader", "no libc": "has no libc.so.6", "text": "is not an ELF file"}
    reasons |= {"not executable": "may not be run", "silent": "did not list", "crashing": "signal 4"}
    code = "load-failed" if fault in ("silent", "crashing") else "load-impossible"
    lab.assert_found(code, severity="error", naming=[reasons[fault]])


def test_a_sysroot_that_is_no_folder_is_wrong_usage(lab):
    wheel = lab.wheel({"pkg.py": ""}, tag="py3-none-any", pure=True)
    lab.misuse("check", "--load", "--sysroot", "absent", wheel, naming=["--sysroot", "absent"])


def test_a_static_program_has_nothing_to_bind_and_is_not_run(lab):
    program = lab.compile("tool", f'int main() {{ creat("{lab.folder}/mark", 0600); }}', "-static")
    result = loaded(single(lab, program))
    assert result.ok and not result.loaded and not (lab.folder / "mark").exists()


def test_musl(lab):
    def errors_of(source, *flags):
        constructor = f'__attribute__((constructor)) void start() {{ creat("{lab.folder}/mark", 0600); }}'
        library = lab.library("liba.so", source + constructor, *flags, cc="musl-gcc")
        program = lab.compile("tool", "int main() {}", cc="musl-gcc")
        result = loaded(lab.wheel({"pkg/liba.so": library, "pkg/tool": program}, tag="py3-none-musllinux_1_2_x86_64"))
        assert result.loaded and not (lab.folder / "mark").exists()
        return errors(result)

    assert errors_of("int call() { return PyLong_FromLong(1); }") == set()
    assert errors_of(NOWHERE) == {("undefined-symbol", "nowhere")}
    assert errors_of(NOWHERE, lab.library("libcuda.so.1", "", "-nostdlib")) == set()
    assert ("load-failed",) in errors_of(EAGER, f'-DMARK="{lab.folder}/mark"')


@pytest.mark.parametrize("arch", ["aarch64", "i686", "s390x"])
def test_another_processor(lab, arch):
    need("qemu-i386-static" if arch == "i686" else f"qemu-{arch}-static")
    source = """
        static void *resolver(void) { __builtin_trap(); }
        int exported(void) __attribute__((ifunc("resolver")));
        static int local(void) __attribute__((ifunc("resolver")));
        int both(void) { return exported() + local() + puts("a"); }
    """

    def result(more, **options):
        library = lab.library("liba.so", source + more, cc=f"{arch}-linux-gnu-gcc")
        return loaded(single(lab, library, f"manylinux_2_36_{arch}"), **options)

    good = result("")
    assert good.ok and good.loaded, good
    assert errors(result(NOWHERE, sysroot=f"/usr/{arch}-linux-gnu")) == {("undefined-symbol", "nowhere")}


def test_another_processor_without_an_emulator_fails(lab):
    if os.path.exists("/proc/sys/fs/binfmt_misc/qemu-s390x"):
        pytest.skip("this kernel runs s390x programs by itself")
    wheel = single(lab, lab.library("liba.so", cc="s390x-linux-gnu-gcc"), "manylinux_2_36_s390x")
    assert lab.run("check", "--json", "--load", wheel, env={"PATH": lab.folder}).returncode == 1
    lab.assert_found("load-impossible", severity="error", naming=["qemu-s390x", "PATH"])


@pytest.mark.parametrize(("minor", "helps"), [(5, True), (28, True), (35, False)])
def test_oldest_is_suggested_only_where_it_comes_nearer_to_the_tag(lab, minor, helps):
    """Between 2.34 and 2.39, conda-forge has no glibc."""
    if not 35 < int(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]) <= 39:
        pytest.skip("this machine's glibc is not between those two")
    result = loaded(single(lab, lab.library("liba.so"), f"manylinux_2_{minor}_x86_64"))
    (note,) = (finding for finding in result.findings if finding.code == "loaded-by")
    assert ("--oldest" in note.remedy) == helps
