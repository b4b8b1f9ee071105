"""After any editor, a file still finds its headers, notes and _DYNAMIC, and survives a later strip or patchelf."""

import io
import os
import struct
import sys
from contextlib import closing
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from wheelfix._elf import image as elf
from wheelfix._elf import patch
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import parse, read_elf
from wheelfix._elf.image import Image
from wheelfix._elf.layout import Layout, LayoutError
from wheelfix._elf.references import may_refer_to
from wheelfix._elf.strings import read_strings
from wheelfix._model.errors import MachineError
from wheelfix._runtime.runtime import Runtime

from support.lab import contents, need, runpath, sh

LINKERS = ["bfd", "gold", "lld", "mold"]
each_linker = pytest.mark.parametrize("linker", LINKERS)
each_route = pytest.mark.parametrize("route", ["patchelf", "appender", "tables, then patchelf"])
PLAIN = "int zeroed[50000]; static __thread int local = 42; int outer(void) { return local + zeroed[49999]; }\n"
#: A note in the style of Crashpad's: it holds the distance to a variable, and is read from where it was linked.
OWN_NOTE = r"""
__attribute__((visibility("hidden"))) int answer = 42, zeroed[50000];
__asm__(".pushsection .note.own, \"a\", %note; .balign 4; .long 4, 4, 1; .asciz \"own\";"
        "distance: .long answer - distance; .popsection");
extern const int distance __attribute__((visibility("hidden")));
int outer(void) { return *(int *)((char *)&distance + distance) + zeroed[49999]++; }
"""
READS_HEADERS = """#include <link.h>
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
int count_dynamic(void) {
    const ElfW(Phdr) *headers = (void *)((char *)&__ehdr_start + __ehdr_start.e_phoff);
    int found = 0;
    for (int row = 0; row < __ehdr_start.e_phnum; row++) found += headers[row].p_type == PT_DYNAMIC;
    return found;
}"""
READS_DYNAMIC = """#include <link.h>
#include <string.h>
int outer(void) {
    char *strings = 0;
    long soname = 0;
    for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++) {
        if (entry->d_tag == DT_STRTAB) strings = (char *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_SONAME) soname = entry->d_un.d_val;
    }
    return strncmp(strings + soname, "libouter-", 9) ? 0 : 42;
}"""
READS_ITS_END = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
int outer(void) { Dl_info me; dladdr(outer, &me); FILE *self = fopen(me.dli_fname, "rb");
                  fseek(self, -1, SEEK_END); return fgetc(self); }"""
MAIN = '#include <stdio.h>\nint outer(void); int main(void) { printf("%d", outer()); }'


def library(lab, source, linker="bfd", *flags, cc="gcc"):
    need(f"ld.{linker}")
    return lab.library("lib/libouter.so.1", source, f"-fuse-ld={linker}", *flags, cc=cc)


@pytest.fixture
def edit(monkeypatch):
    """edit(path, route) gives a library a new SONAME and RPATH, in place."""

    def apply(path, route):
        monkeypatch.setattr(patch, "LARGEST_FOR_PATCHELF", 0 if route == "appender" else 1 << 30)
        with closing(Runtime(os.environ)) as runtime:
            patcher, source, facts = patch.Patcher(runtime), str(path), read_elf(str(path))
            if route.startswith("tables"):
                tables = Edit(needed_names=tuple(entry.name for entry in facts.needed), plain_relocations=True)
                source = patcher.rewrite(source, path.name, facts, tables, runtime.scratch)[0].path
            soname = None if facts.is_program else "libouter-0123abcd.so.1"
            names = Edit(soname=soname, search_path=("$ORIGIN", "$ORIGIN/../a/longer/path"))
            with patcher.patched(source, path.name, read_elf(source), names, runtime.scratch) as (file, _):
                data = file.read_at(0, file.size)
        path.write_bytes(data)
        return path

    return apply


def call(path, function="outer"):
    code = f"import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).{function}())"
    return int(sh(sys.executable, "-S", "-c", code, path))


def after_each_strip(path, tools=("strip", "eu-strip", "llvm-strip")):
    for tool in tools:
        sh(need(tool), "-o", result := path.with_name(f"{tool}.so"), path)
        yield result


def wheel_of(lab, outer):
    return lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))


@pytest.mark.parametrize(("size", "runs"), [(0, True), (patch.LARGEST_FOR_PATCHELF, False)], ids=["small", "large"])
def test_patchelf_names_every_library_but_a_very_large_one(lab, size, runs):
    outer = library(lab, f"const char bulk[{size + 1}] = {{1}};" + PLAIN)
    log = lab.folder / "programs"
    command = [sys.executable, "-m", "wheelfix", "repair", wheel_of(lab, outer), "-w", lab.out]
    sh(need("strace"), "-f", "--seccomp-bpf", "-o", log, "-e", "execve", *command)
    assert log.read_text().count("--set-soname") == runs
    assert lab.answer(*lab.out.iterdir()) == "42"


@each_route
@each_linker
@pytest.mark.parametrize("source", [PLAIN, OWN_NOTE], ids=["plain", "own note"])
def test_a_library_survives_each_strip_and_finds_its_program_headers(lab, edit, source, linker, route):
    outer = edit(library(lab, source + "\n" + READS_HEADERS, linker, "-Wl,--build-id"), route)
    for path in (outer, *after_each_strip(outer)):
        assert (call(path), call(path, "count_dynamic")) == (42, 1), path.name
    sh(need("patchelf"), "--set-rpath", "/x" * 100, outer)
    assert source is OWN_NOTE or call(outer) == 42


@each_route
def test_a_library_from_an_old_patchelf_still_survives_strip(lab, edit, cached, route):
    """Its strings have a segment of their own, which they leave. llvm-strip ruins it even before the edit."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "patchelf==0.17.2.4", "--target"]
    old = cached("patchelf-0.17.2.4", lambda folder: sh(*install, folder)) / "bin/patchelf"
    outer = library(lab, PLAIN)
    for path in ("$ORIGIN", "$ORIGIN:$ORIGIN/../lib"):
        sh(old, "--set-rpath", path, outer)
    assert [call(path) for path in after_each_strip(edit(outer, route), ["strip", "eu-strip"])] == [42, 42]


@each_route
def test_data_right_behind_the_program_headers_does_not_move_them(lab, edit, route):
    (script := lab.folder / "script").write_text("SECTIONS { .first : { *(.first) } } INSERT AFTER .note.gnu.build-id;")
    first = '__attribute__((section(".first"), used)) const char first[99] = "data";\n'
    outer = edit(library(lab, PLAIN + first + READS_HEADERS, "bfd", f"-Wl,-T,{script}"), route)
    for path in (outer, *after_each_strip(outer)):
        assert (call(path), call(path, "count_dynamic")) == (42, 1), path.name


@pytest.mark.parametrize(("cc", "arch"), [("musl-gcc", "x86_64"), ("aarch64-linux-gnu-gcc", "aarch64")])
def test_a_library_reads_its_own_note_on_other_platforms(lab, cc, arch):
    outer = lab.library("lib/libouter.so.1", OWN_NOTE, cc=cc)
    tool = lab.compile("tool", MAIN, outer, runpath(outer.parent), cc=cc)
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": tool}, tag=f"py3-none-linux_{arch}")))
    emulator = [need("qemu-aarch64-static"), "-L", "/usr/aarch64-linux-gnu"] if arch == "aarch64" else []
    assert sh(*emulator, lab.platlib / "pkg/tool") == "42"


def test_a_library_reads_its_own_note_on_the_oldest_glibc(lab, old_root):
    lab.deploy(lab.repair(wheel_of(lab, library(lab, OWN_NOTE))))
    assert lab.answer_in(old_root("2.17")) == "42"


@pytest.mark.parametrize("options", [[], ["--strip"], ["--retarget"]], ids=["plain", "strip", "retarget"])
def test_a_note_of_the_librarys_own_stays_where_it_was_linked(lab, options):
    outer = library(lab, OWN_NOTE + "#include <dlfcn.h>\nvoid *newer(void) { return dlopen(0, 0); }")

    def notes(data):
        return [(note["p_vaddr"], note.data()) for note in ELFFile(io.BytesIO(data)).iter_segments("PT_NOTE")]

    original, output = outer.read_bytes(), lab.repair(wheel_of(lab, outer), *options)
    (shipped,) = (data for name, data in contents(output).items() if name.startswith("pkg.libs/libouter"))
    assert lab.answer(output) == "42" and notes(shipped) == notes(original)


@pytest.mark.parametrize("flags", [["-pie"], ["-fno-pic", "-no-pie"]], ids=["pie", "fixed"])
def test_a_program_reads_its_own_note_and_survives_each_strip(lab, flags):
    inner = lab.library("lib/libinner.so.2", "int inner;")
    tool = lab.compile("tool", OWN_NOTE + MAIN, inner, runpath(inner.parent), *flags)
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": tool})))
    installed = lab.platlib / "pkg/tool"
    assert [sh(path) for path in (installed, *after_each_strip(installed))] == ["42"] * 4


@each_route
@each_linker
def test_a_library_finds_its_tables_through_its_dynamic_symbol(lab, edit, linker, route):
    outer = edit(library(lab, READS_DYNAMIC, linker), route)
    assert [call(path) for path in (outer, *after_each_strip(outer))] == [42] * 4


@pytest.mark.usefixtures("each_editor")
def test_a_full_dynamic_section_moves_only_if_the_library_does_not_read_it(lab):
    """lld leaves no room, and without DT_RELACOUNT there is no hint that can make way for an RPATH."""
    need("ld.lld")

    def wheel(source):
        inner = lab.library("lib/libinner.so.2", "int inner;")
        flags = "-shared", "-fuse-ld=lld", "-Wl,-z,nocombreloc", f"-L{inner.parent}", inner
        outer = lab.compile("lib/libouter.so.1", source, *flags)
        module = lab.extension("outer()", f"-L{outer.parent}", "-l:libouter.so.1", runpath(outer.parent))
        return lab.wheel(module)

    env = {"LD_LIBRARY_PATH": lab.build / "lib"}
    lab.refuse_with("cannot-patch", wheel(READS_DYNAMIC), env=env, file="libouter.so.1", naming=["_DYNAMIC"])
    assert lab.answer(lab.repair(wheel(PLAIN), env=env)) == "42"


def test_a_library_with_room_for_one_more_entry_gets_an_rpath_and_no_soname(lab):
    (linkers := lab.folder / "linkers").mkdir()
    (linkers / "ld").symlink_to(need("ld.lld"))
    cc = "i686-linux-gnu-gcc"
    inner = lab.library("lib/libinner.so.2", "int inner(void) { return 42; }", cc=cc)
    source = "int inner(void); int outer(void) { return inner(); }"
    outer = lab.compile("lib/libouter.so", source, "-shared", "-B", linkers, inner, cc=cc)
    tool = lab.compile("tool", MAIN, f"-L{outer.parent}", "-louter", f"-Wl,-rpath-link={outer.parent}", cc=cc)
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": tool}, tag="py3-none-linux_i686"), "--lib-dir", outer.parent))
    assert sh(need("qemu-i386-static"), "-L", "/usr/i686-linux-gnu", lab.platlib / "pkg/tool") == "42"


def test_a_program_that_reads_its_full_dynamic_section_is_not_retargeted(lab):
    need("ld.lld")
    newer = "\n#include <dlfcn.h>\nvoid *newer(void) { return dlopen(0, 0); }\n"
    tool = lab.compile("tool", READS_DYNAMIC + newer + MAIN, "-pie", "-fuse-ld=lld", "-Wl,-z,nocombreloc")
    wheel = lab.wheel({"pkg/tool": tool})
    lab.refuse_with("cannot-retarget", wheel, "--retarget", file="pkg/tool", naming=["_DYNAMIC"])


@pytest.mark.parametrize(
    ("cc", "arch", "source"),
    [
        ("gcc", "x86_64", OWN_NOTE + "char large[300 << 20];"),
        ("i686-linux-gnu-gcc", "i686", OWN_NOTE),
        ("aarch64-linux-gnu-gcc", "aarch64", OWN_NOTE.replace(r"\"a\"", r"\"aw\"")),
    ],
    ids=["large bss", "no appender", "writable note"],
)
def test_a_library_whose_own_note_would_move_is_refused(lab, cc, arch, source):
    outer = lab.library("lib/libouter.so.1", source, cc=cc)
    tool = lab.compile("tool", MAIN, outer, runpath(outer.parent), cc=cc)
    wheel = lab.wheel({"pkg/tool": tool}, tag=f"py3-none-linux_{arch}")
    lab.refuse_with("cannot-patch", wheel, file="libouter.so.1", naming=["note"])


@pytest.mark.parametrize("linker", ["gold", "lld", "mold"])
def test_a_note_of_its_own_does_not_add_a_large_bss_to_the_file(lab, edit, linker):
    outer = edit(library(lab, OWN_NOTE + "char large[300 << 20];\n" + READS_HEADERS, linker), "patchelf")
    assert outer.stat().st_size < 1 << 20
    for path in (outer, *after_each_strip(outer)):
        assert (call(path), call(path, "count_dynamic")) == (42, 1), path.name


@each_linker
def test_patchelf_does_not_pad_a_library_that_is_aligned_to_2_mb(lab, edit, linker):
    outer = library(lab, PLAIN, linker, "-Wl,-z,max-page-size=0x200000")
    size, loads = outer.stat().st_size, Image.of_bytes(outer.read_bytes()).loads
    assert edit(outer, "patchelf").stat().st_size < size + (256 << 10)
    assert Image.of_bytes(outer.read_bytes()).loads[1 : len(loads)] == loads[1:]
    assert [call(path) for path in (outer, *after_each_strip(outer))] == [42] * 4


@each_route
def test_a_library_linked_with_omagic_survives_each_strip(lab, edit, route):
    outer = edit(library(lab, "int outer(void) { return 42; }", "bfd", "-nostdlib", "-Wl,-N"), route)
    assert [call(path) for path in (outer, *after_each_strip(outer))] == [42] * 4


@pytest.mark.parametrize("cc", ["gcc", "aarch64-linux-gnu-gcc"])
@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        (READS_DYNAMIC, ["-O0"], True),
        (READS_DYNAMIC, ["-O2"], True),
        ('extern char _DYNAMIC[] __attribute__((visibility("hidden"))); char *f(void) { return _DYNAMIC; }', [], True),
        ("extern char _DYNAMIC[]; char *pointer = _DYNAMIC;", [], True),
        ("extern char _DYNAMIC[]; char *pointer = _DYNAMIC;", ["-Wl,-z,pack-relative-relocs"], True),
        (PLAIN + MAIN, [], False),
        (PLAIN + MAIN, ["-Wl,-z,pack-relative-relocs"], False),
    ],
    ids=["unoptimised", "optimised", "hidden", "pointer", "packed pointer", "none", "none, packed"],
)
def test_a_reference_to_the_dynamic_section_is_found(lab, cc, source, flags, expected):
    image = Image.of_bytes(lab.library("libouter.so", source, *flags, cc=cc).read_bytes())
    dynamic = image.segment(elf.PT_DYNAMIC)
    assert may_refer_to(image, dynamic.address, dynamic.file_size) == expected


@each_route
def test_appended_bytes_still_end_a_library(lab, edit, route):
    outer = library(lab, READS_ITS_END)
    outer.write_bytes(outer.read_bytes() + (payload := b"payload" * 100 + bytes([42])))
    assert call(edit(outer, route)) == 42 and outer.read_bytes().endswith(payload)


@pytest.mark.parametrize("fault", ["appended", "program headers", "cannot map"])
def test_the_read_back_notices_what_has_moved(lab, fault):
    data = library(lab, PLAIN).read_bytes() + b"payload"
    old, damaged = Image.of_bytes(data), bytearray(data)
    layout = Layout.of(old, parse(old))
    layout.verify(old)
    if fault == "appended":
        damaged += bytes(1)
    elif fault == "program headers":
        damaged += data[old.phoff : old.phoff + 56 * old.phnum] + b"payload"
        struct.pack_into("<Q", damaged, 32, len(data))
    else:
        struct.pack_into("<Q", damaged, old.phoff + 56 * old.segments.index(old.loads[1]) + 8, old.loads[1].offset + 8)
    with pytest.raises(LayoutError, match=fault):
        layout.verify(Image.of_bytes(damaged))


def test_a_file_whose_strings_cannot_be_read_is_an_error(lab):
    with pytest.raises(MachineError, match="cannot read"):
        read_strings(str(lab.folder), ["usr"], libraries=True)


def test_the_later_tools_script_tries_a_folders_libraries(lab):
    for tool in ("eu-strip", "llvm-strip"):
        need(tool)
    table = sh(sys.executable, Path(__file__).parents[2] / "scripts/later_tools.py", library(lab, PLAIN).parent)
    assert "| redirected | GNU strip | 0 of 1 |" in table


@pytest.mark.parametrize("route", ["patchelf", "appender"])
@pytest.mark.parametrize("flag", ["-rpath=/opt/outer", "-soname=libouter", "-soname=libouter.so.1,--default-symver"])
def test_a_name_that_shares_its_string_with_a_replaced_one_is_kept(lab, edit, flag, route):
    """GNU ld stores a name that ends another only once."""
    assert call(edit(library(lab, PLAIN, "bfd", f"-Wl,{flag}"), route)) == 42


@each_route
@each_linker
@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_a_program_survives_each_strip(lab, edit, kind, linker, route):
    need(f"ld.{linker}")
    tool = edit(lab.compile("tool", PLAIN + MAIN, kind, f"-fuse-ld={linker}"), route)
    assert [sh(path) for path in (tool, *after_each_strip(tool))] == ["42"] * 4


@pytest.mark.parametrize(("cc", "flag"), [("gcc", "-m64"), ("gcc", "-m32"), ("aarch64-linux-gnu-gcc", "-mbig-endian")])
def test_patchelf_leaves_no_segment_without_a_section(lab, edit, cc, flag):
    """It moves the strings once for the SONAME and again for the RPATH."""
    outer = lab.library("libouter.so.1", "int outer = 42;", flag, "-nostdlib", "-Wl,--build-id=none", cc=cc)
    parsed = ELFFile(io.BytesIO(edit(outer, "patchelf").read_bytes()))
    for load in list(parsed.iter_segments("PT_LOAD"))[1:]:
        holds_headers = 0 <= parsed["e_phoff"] - load["p_offset"] < load["p_filesz"]
        assert holds_headers or any(map(load.section_in_segment, parsed.iter_sections()))


def test_headers_that_outgrow_a_tiny_first_segment_stay_mapped(lab):
    library = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }", "-nostdlib")
    sh(need("patchelf"), "--add-needed", "libm.so.6", "--set-rpath", "/nowhere", library)
    assert lab.answer(lab.repair(lab.wheel(lab.extension("outer()", library, runpath(library.parent))))) == "42"
