"""Binaries from other compilers and linkers, and in unusual shapes. Each is built for real and run after its repair."""

import io
import os
import re
import struct
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support.lab import CP, MODULE, contents, dynamic, need, rpath, runpath, sh, vendored

pytestmark = pytest.mark.usefixtures("each_editor")
with_and_without_strip = pytest.mark.parametrize("strip", [[], ["--strip"]], ids=["plain", "strip"])
MAIN = '#include <stdio.h>\nint outer(void), zeros[50000]; int main(void) { printf("%d", outer() + zeros[9]); }'
ALONE = '#include <stdio.h>\nint main(void) { puts("42"); }'
#: Uses what a careless rewrite breaks: a constructor, thread-local and zeroed data, and a relocated pointer.
OUTER = """
int inner(void);
static __thread int local = 1;
int zeroed[50000], (*volatile pointer)(void) = inner;
__attribute__((constructor)) static void start(void) { zeroed[4999] = 1; }
int outer(void) { return pointer() + local++ * zeroed[4999] + zeroed[0]; }
"""
TOOL = "pkg/bin/tool"


def libraries(lab, *flags, cc="gcc"):
    """The flags that link with libouter, whose outer() is 42."""
    inner = lab.library("lib/libinner.so.2", "int inner(void) { return 41; }", *flags, cc=cc)
    outer = lab.library("lib/libouter.so.1", OUTER, inner, runpath(inner.parent), *flags, cc=cc)
    return outer, runpath(outer.parent), *flags


def repaired(lab, files):
    output = lab.repair(lab.wheel({"pkg/__init__.py": "", **files}))
    lab.deploy(output)
    return output


def plain_and_stripped(lab, files, **wheel):
    """Repair without --strip and with it, check both, and yield each output while it is installed."""
    wheel = lab.wheel({"pkg/__init__.py": "", **files}, **wheel)
    outputs = [lab.keep(lab.repair(wheel)), lab.repair(wheel, "--strip")]
    assert lab.run("check", *outputs).returncode == 0, lab.said
    binaries = {name: data for name, data in contents(outputs[1]).items() if data.startswith(b"\x7fELF")}
    assert [name for name, data in binaries.items() if ELFFile(io.BytesIO(data)).has_section(".symtab")] == []
    for output in outputs:
        lab.deploy(output)
        yield output


def without_sections(path):
    """What sstrip makes of a file."""
    data = bytearray(path.read_bytes())
    end = max(segment["p_offset"] + segment["p_filesz"] for segment in ELFFile(io.BytesIO(data)).iter_segments())
    data[0x28:0x30], data[0x3A:0x40] = bytes(8), bytes(6)
    path.write_bytes(data[:end])
    return path


def with_both_paths(path):
    """Old linkers wrote RPATH and RUNPATH, with one string. Take a spare DT_NULL for the second."""
    data = bytearray(path.read_bytes())
    section = ELFFile(io.BytesIO(data)).get_section_by_name(".dynamic")
    tags = list(section.iter_tags())
    (value,) = (tag["d_val"] for tag in tags if tag["d_tag"] == "DT_RUNPATH")
    struct.pack_into("<QQ", data, section["sh_offset"] + 16 * (len(tags) - 1), 15, value)
    path.write_bytes(data)
    assert len(dynamic(path, "RPATH", "RUNPATH")) == 2


def alignments(path):
    with open(path, "rb") as file:
        loads = list(ELFFile(file).iter_segments("PT_LOAD"))
    assert all((load["p_vaddr"] - load["p_offset"]) % load["p_align"] == 0 for load in loads)
    return {load["p_align"] for load in loads}


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_each_linkers_modules_libraries_and_programs_run(lab, linker):
    need(f"ld.{linker}")
    flags = libraries(lab, f"-fuse-ld={linker}", "-g")
    files = {MODULE: lab.extension("outer()", *flags), TOOL: lab.compile("pie", MAIN, "-pie", *flags)}
    files["pkg/bin/fixed"] = lab.compile("fixed", MAIN, "-fno-pic", "-no-pie", *flags)
    for output in plain_and_stripped(lab, files):
        assert vendored(output) == ["libinner.so.2", "libouter.so.1"]
        assert [lab.python(), sh(lab.platlib / TOOL), sh(lab.platlib / "pkg/bin/fixed")] == ["42"] * 3


@pytest.mark.parametrize(
    "flags",
    [
        ["-Wl,-z,noseparate-code,-z,norelro,--hash-style=sysv,--build-id=none"],
        ["-Wl,-z,now,-z,pack-relative-relocs,--hash-style=both"],
        ["-fuse-ld=lld", "-Wl,--no-rosegment,-z,rodynamic"],
        ["-fuse-ld=lld", "-Wl,-z,separate-loadable-segments,--build-id=none"],
        ["-fuse-ld=gold", "-Wl,--rosegment,--hash-style=sysv,--build-id=none"],
        ["-fuse-ld=mold", "-Wl,-z,separate-code,--hash-style=sysv"],
    ],
    ids=" ".join,
)
def test_unusual_layouts_run(lab, flags):
    need(flags[0].replace("-fuse-ld=", "ld.") if len(flags) > 1 else "ld")
    flags = libraries(lab, *flags)
    files = {MODULE: lab.extension("outer()", *flags), TOOL: lab.compile("tool", MAIN, "-no-pie", *flags)}
    for _ in plain_and_stripped(lab, files):
        assert [lab.python(), sh(lab.platlib / TOOL)] == ["42", "42"]


@pytest.mark.parametrize(("page", "linker"), [(16384, "bfd"), (65536, "bfd"), (16384, "lld"), (65536, "mold")])
def test_large_page_alignment_is_kept(lab, page, linker):
    need(f"ld.{linker}")
    flags = libraries(lab, f"-Wl,-z,max-page-size={page}", f"-fuse-ld={linker}")
    files = {MODULE: lab.extension("outer()", *flags), TOOL: lab.compile("tool", MAIN, "-no-pie", *flags)}
    for _ in plain_and_stripped(lab, files):
        assert [lab.python(), sh(lab.platlib / TOOL)] == ["42", "42"]
        for path in (lab.platlib / MODULE, lab.platlib / TOOL, *(lab.platlib / "pkg.libs").iterdir()):
            assert min(alignments(path)) >= page, path


def test_files_with_the_2_mb_alignment_of_old_linkers_run(lab):
    flags = libraries(lab, "-Wl,-z,max-page-size=0x200000,-z,noseparate-code,-z,norelro")
    repaired(lab, {MODULE: lab.extension("outer()", *flags), TOOL: lab.compile("tool", MAIN, "-no-pie", *flags)})
    assert [lab.python(), sh(lab.platlib / TOOL)] == ["42", "42"]


def test_an_aarch64_program_keeps_64_kb_alignment_and_runs(lab):
    cc = "aarch64-linux-gnu-gcc"
    tool = lab.compile("tool", MAIN, *libraries(lab, cc=cc), cc=cc)
    for _ in plain_and_stripped(lab, {TOOL: tool}, tag="py3-none-linux_aarch64"):
        assert sh(need("qemu-aarch64-static"), "-L", "/usr/aarch64-linux-gnu", lab.platlib / TOOL) == "42"
        for path in (lab.platlib / TOOL, *(lab.platlib / "pkg.libs").iterdir()):
            assert alignments(path) == {65536}


@pytest.mark.parametrize("kind", ["-static", "-static-pie"])
def test_a_static_program_runs(lab, kind):
    data = lab.compile("tool", ALONE, kind).read_bytes()
    for output in plain_and_stripped(lab, {TOOL: data, "pkg-1.0.data/scripts/tool": data}, tag="py3-none-linux_x86_64"):
        assert [sh(lab.platlib / TOOL), sh(lab.prefix / "bin/tool")] == ["42", "42"]
        assert "manylinux_2_5_x86_64" in output.name


GO_PROGRAM = """package main
// int outer(void);
import "C"
func main() { done := make(chan C.int); go func() { done <- C.outer() }(); if <-done != 42 { panic("wrong") } }
"""
GO_LIBRARY = """package main
// int outer(void);
import "C"
//export from_go
func from_go() C.int { return C.outer() }
func main() {}
"""


@pytest.fixture
def go(lab, cached):
    def build(name, source, *flags, libraries=()):
        (main := lab.build / "main.go").write_text(source)
        settings = {"GOCACHE": cached("go", Path.mkdir), "GOPATH": lab.build / "go", "CGO_ENABLED": 1, "GOFLAGS": ""}
        # Other C flags would make Go compile its runtime again, so only the final link hears of the libraries.
        settings["CGO_LDFLAGS"] = "-Wl,--unresolved-symbols=ignore-all"
        link = [f"-ldflags=-extldflags '{' '.join(map(str, libraries))}'"] if libraries else []
        sh(need("go"), "build", "-o", lab.build / name, *flags, *link, main, env=settings, cwd=lab.build)
        return lab.build / name

    lab.build.mkdir()
    return build


def test_go_programs_and_libraries_with_cgo_run(lab, go):
    flags = libraries(lab)
    files = {TOOL: go("tool", GO_PROGRAM, libraries=flags)}
    shared = go("libgo.so", GO_LIBRARY, "-buildmode=c-shared", libraries=flags)
    files[MODULE] = lab.extension("from_go()", shared, prelude="int from_go(void);")
    for output in plain_and_stripped(lab, files):
        assert vendored(output) == ["libgo.so", "libinner.so.2", "libouter.so.1"]
        assert [lab.python(), sh(lab.platlib / TOOL)] == ["42", ""]


@pytest.mark.parametrize("mode", ["exe", "pie"])
def test_programs_from_gos_own_linker_run(lab, go, mode):
    """os/user needs libc, and Go links that itself, in a layout that no other linker has."""
    source = 'package main\nimport ("fmt"; "os/user")\nfunc main() { u, _ := user.LookupId("0"); fmt.Print(u.Uid) }'
    # The real loader's name is longer, so the file has to grow.
    linked = go("linked", source, f"-buildmode={mode}", "-ldflags=-linkmode=internal -I /ld -r /build/lib:$ORIGIN")
    static = go("static", 'package main\nimport "fmt"\nfunc main() { fmt.Print(42) }')
    for _ in plain_and_stripped(lab, {TOOL: linked, "pkg/bin/static": static}):
        assert dynamic(lab.platlib / TOOL, "RPATH", "RUNPATH") == ["$ORIGIN"]
        assert [sh(lab.platlib / TOOL), sh(lab.platlib / "pkg/bin/static")] == ["0", "42"]


RUST = """
extern "C" { fn outer() -> i32; }
#[no_mangle] pub extern "C" fn from_rust() -> i32 {
    assert!(std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err());
    std::thread::spawn(|| unsafe { outer() }).join().unwrap()
}
#[allow(dead_code)] fn main() { println!("{}", from_rust()); }
"""


def test_rust_programs_and_libraries_run_and_still_unwind(lab):
    link = [f"-Clink-arg={flag}" for flag in libraries(lab)]
    for kind, name in (("bin", "tool"), ("cdylib", "librust.so")):
        sh(need("rustc"), "-", f"--crate-type={kind}", "-o", lab.build / name, *link, stdin=RUST, cwd=lab.build)
    module = lab.extension("from_rust()", lab.build / "librust.so", prelude="int from_rust(void);")
    for _ in plain_and_stripped(lab, {MODULE: module, TOOL: lab.build / "tool"}):
        assert [lab.python(), sh(lab.platlib / TOOL)] == ["42", "42"]


def test_both_rpath_and_runpath_become_one_entry(lab):
    module = lab.chain()
    with_both_paths(module)
    with_both_paths(lab.build / "lib/libouter.so.1")
    for output in plain_and_stripped(lab, {MODULE: module}):
        assert lab.python() == "42"
        assert dynamic(lab.platlib / MODULE, "RPATH", "RUNPATH") == ["$ORIGIN/../pkg.libs"]
        assert not any(os.fsencode(lab.build) in data for name, data in contents(output).items() if ".so" in name)


@with_and_without_strip
@pytest.mark.parametrize("victim", ["native.so", "lib/libinner.so.2"])
def test_a_file_without_section_headers_is_refused_by_name_if_it_must_grow(lab, victim, strip):
    module = lab.chain()
    without_sections(lab.build / victim)
    wheel = lab.wheel(module)
    file = MODULE if victim == "native.so" else "libinner.so.2"
    lab.refuse_with("cannot-patch", wheel, *strip, file=file, naming=["section headers"])
    assert lab.codes("show", wheel, *strip, severity="error") == {"cannot-patch"}


def test_a_file_without_section_headers_is_judged_and_loses_its_build_path(lab):
    module = lab.extension("42 + 0 * (long)reallocarray(0, 1, 1)", rpath(lab.build), "-O0", prelude="")
    for output in plain_and_stripped(lab, {MODULE: without_sections(module)}):
        assert "manylinux_2_26" in output.name
        assert lab.python() == "42" and dynamic(lab.platlib / MODULE, "RPATH", "RUNPATH") == []


READS_ITS_END = """
#include <stdio.h>
int main(void) { char end[3] = ""; FILE *self = fopen("/proc/self/exe", "rb"); fseek(self, -2, SEEK_END);
                 fread(end, 1, 2, self); puts(end); }
"""


def with_payload(path):
    path.write_bytes(path.read_bytes() + b"an archive, say, that ends in 42")
    return path


@with_and_without_strip
def test_a_program_with_a_payload_is_refused_by_name_if_it_must_grow(lab, strip):
    tool = with_payload(lab.compile("tool", READS_ITS_END, *libraries(lab)))
    lab.refuse_with("cannot-patch", lab.wheel({TOOL: tool}), *strip, file=TOOL, naming=["32 bytes"])


@with_and_without_strip
def test_a_payload_survives_where_the_program_need_not_grow(lab, strip):
    tool = with_payload(lab.compile("tool", READS_ITS_END, runpath(lab.build)))
    lab.deploy(lab.repair(lab.wheel({TOOL: tool}), *strip))
    assert sh(lab.platlib / TOOL) == "42" and dynamic(lab.platlib / TOOL, "RPATH", "RUNPATH") == []


@with_and_without_strip
def test_a_library_keeps_its_payload(lab, strip):
    module = lab.chain()
    with zipfile.ZipFile(lab.build / "lib/libinner.so.2", "a") as archive:
        archive.writestr("resource", "kept")
    lab.deploy(lab.repair(lab.wheel(module), *strip))
    assert lab.python() == "42"
    assert contents(next(lab.platlib.glob("pkg.libs/libinner*"))) == {"resource": b"kept"}


def test_libraries_that_need_each_other_or_themselves_load(lab):
    path = runpath(lab.build / "lib")
    source = "int inner(void); int forty(void) { return 40; } int outer(void) { return inner() + 1; }"
    first = lab.library("first/libouter.so.1", source)
    inner = lab.library("lib/libinner.so.2", "int forty(void); int inner(void) { return forty() + 1; }", first, path)
    outer = lab.library("lib/libouter.so.1", source, inner, first, path)
    for output in plain_and_stripped(lab, {MODULE: lab.extension("outer()", outer, path)}):
        assert vendored(output) == ["libinner.so.2", "libouter.so.1"] and lab.python() == "42"


IMPOSTORS = {
    "linker script": lambda lab, path: path.write_text("/* GNU ld script */\nGROUP ( libouter.so.1.0 )\n"),
    "not an ELF file": lambda lab, path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "cut short": lambda lab, path: path.write_bytes((lab.build / "lib/libouter.so.1").read_bytes()[:2000]),
    "not a regular file": lambda lab, path: os.mkfifo(path),
    "not a shared library": lambda lab, path: lab.compile(path, "int outer;", "-c"),
    "is a program": lambda lab, path: lab.compile(path, ALONE),
}


@pytest.mark.parametrize("reason", IMPOSTORS)
def test_an_impostor_first_on_the_search_path_is_refused_by_name(lab, reason):
    """The loader stops at it too."""
    wheel = lab.wheel(lab.chain())
    (folder := lab.build / "first").mkdir()
    IMPOSTORS[reason](lab, folder / "libouter.so.1")
    naming, env = [folder / "libouter.so.1", reason], {"LD_LIBRARY_PATH": folder}
    lab.refuse_with("unusable-library", wheel, env=env, library="libouter.so.1", naming=naming)


def test_a_library_for_another_processor_on_the_search_path_is_passed_over(lab):
    wheel = lab.wheel(lab.chain())
    other = lab.library("arm/libouter.so.1", "int outer(void) { return 0; }", cc="aarch64-linux-gnu-gcc")
    assert lab.answer(lab.repair(wheel, env={"LD_LIBRARY_PATH": other.parent})) == "42"


@pytest.mark.parametrize("text", ["INPUT(libouter.so.1.0)", "libouter.so.1.0"], ids=["script", "flattened-symlink"])
def test_a_text_file_in_the_wheel_does_not_hide_the_library_beside_it(lab, text):
    outer = lab.library("libouter.so.1", "int outer(void) { return 42; }")
    module = lab.extension("outer()", outer, runpath("$ORIGIN"))
    repaired(lab, {MODULE: module, "pkg/libouter.so.1": text, "pkg/libouter.so.1.0": outer})
    assert lab.python() == "42"


def test_a_module_for_a_second_processor_is_refused_by_name(lab):
    other = lab.library("other.so", "void PyInit_other(void) {}", cc="aarch64-linux-gnu-gcc")
    wheel = lab.wheel({MODULE: lab.chain(), "pkg/other.so": other})
    lab.refuse_with("wrong-architecture", wheel, naming=["pkg/other.so", "aarch64"])
    for command in ("show", "check"):
        assert lab.codes(command, wheel, severity="error") == {"wrong-architecture"}


@with_and_without_strip
def test_a_helper_for_a_second_processor_is_left_alone_with_a_warning(lab, strip):
    other = lab.compile("other", ALONE, runpath("/build"), cc="aarch64-linux-gnu-gcc").read_bytes()
    output = lab.repair(lab.wheel({MODULE: lab.chain(), "pkg/arm/tool": other}), "--json", *strip)
    lab.assert_found("foreign-binary", severity="warning", file="pkg/arm/tool", naming=["aarch64"])
    assert contents(output)["pkg/arm/tool"] == other and lab.answer(output) == "42"


def test_a_wheel_tagged_for_two_processors_is_refused(lab):
    wheel = lab.wheel(lab.chain(), tag=f"{CP}-{CP}-linux_aarch64.linux_x86_64")
    lab.refuse_with("wrong-architecture", wheel, naming=["aarch64", "x86_64"])


@pytest.mark.parametrize(
    ("linker", "others"),
    [("bfd", []), ("gold", []), ("mold", []), ("bfd", ["-nostdlib"]), ("lld", ["-nostdlib"])],
    ids=["bfd", "gold", "mold", "bfd-no-other-version", "lld-no-other-version"],
)
def test_a_libpython_with_symbol_versions_is_unlinked(lab, linker, others):
    need(f"ld.{linker}")
    lab.build.mkdir()
    (script := lab.build / "versions").write_text("PYTHON_3 { global: *; };")
    stubs = "void PyLong_FromLong(void) {} void PyModule_Create2(void) {}"
    python = lab.library("lib/libpython3.11.so.1.0", stubs, f"-Wl,--version-script={script}")
    module = lab.extension("outer()", python, *libraries(lab), f"-fuse-ld={linker}", *others)
    assert "PYTHON_3" in sh("readelf", "-V", module)
    for output in plain_and_stripped(lab, {MODULE: module}):
        assert vendored(output) == ["libinner.so.2", "libouter.so.1"]
        assert lab.python() == "42"
        listing = sh("readelf", "-V", "-d", "--dyn-syms", lab.platlib / MODULE)
        assert not re.search("PYTHON_3|libpython3|corrupt", listing)


@pytest.mark.parametrize("kind", ["filter", "auxiliary"])
def test_a_filter_library_still_defers_to_its_target(lab, kind):
    real = lab.library("lib/libreal.so.1", "int outer(void) { return 42; }")
    flags = f"-Wl,--{kind}=libreal.so.1", runpath(real.parent)
    front = lab.library("lib/libfront.so.1", "int outer(void) { return 0; }", *flags)
    for output in plain_and_stripped(lab, {MODULE: lab.extension("outer()", front, runpath(front.parent))}):
        assert vendored(output) == ["libfront.so.1", "libreal.so.1"] and lab.python() == "42"
        (target,) = dynamic(next(lab.platlib.glob("pkg.libs/libfront*")), kind.upper())
        assert (lab.platlib / "pkg.libs" / target).is_file()


def test_a_filters_target_is_required_and_an_auxiliarys_is_not(lab):
    def wheel(kind):
        front = lab.library("lib/libfront.so.1", "int outer(void) { return 42; }", f"-Wl,--{kind}=libabsent.so")
        return lab.wheel(lab.extension("outer()", front, runpath(front.parent)))

    lab.refuse_with("missing-library", wheel("filter"), file="libfront.so.1", library="libabsent.so")
    assert lab.answer(lab.repair(wheel("auxiliary"))) == "42"
