"""A large library gets its new names by appending, without patchelf. Each is built for real and run afterwards."""

import io
import os
import resource
import struct
import sys
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from wheelfix._elf.dynamic_tables import rewrite_tables
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import read_elf
from wheelfix._elf.image import ElfError

from support.lab import MODULE, contents, dynamic, need, runpath, sh

pytestmark = pytest.mark.usefixtures("appending")
#: Reaches past the blocks that an edit touches.
BULK = "const char bulk[256 << 10] = {1};"
#: Uses what a careless edit breaks: a constructor, thread-local and zeroed data, and a versioned import.
OUTER = """
int inner(void);
static __thread int local = 1;
int zeroed[50000], (*volatile pointer)(void) = inner;
__attribute__((constructor)) static void start(void) { zeroed[49999] = 1; }
int outer(void) { return pointer() + local * zeroed[49999] + zeroed[0]; }
"""
MAIN = '#include <stdio.h>\nint outer(void); int main(void) { printf("%d", outer()); }'


def large_outer(lab, *flags, cc="gcc", bulk=BULK):
    """libouter, whose outer() is 42."""
    (script := lab.folder / "versions").write_text("INNER_1 { global: inner; };")
    inner = lab.library("lib/libinner.so.2", "int inner(void) { return 41; }", f"-Wl,--version-script={script}", cc=cc)
    return lab.library("lib/libouter.so.1", OUTER + bulk, inner, runpath(inner.parent), *flags, cc=cc)


def wheel_of(lab, outer):
    return lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))


def tool_says(lab, outer, cc, arch):
    """Repair and run a program that prints outer(). Return the wheel and what was printed."""
    tool = lab.compile("tool", MAIN, outer, runpath(outer.parent), cc=cc)
    output = lab.repair(lab.wheel({"pkg/tool": tool}, tag=f"py3-none-linux_{arch}"))
    lab.deploy(output)
    emulator = [need("qemu-aarch64-static"), "-L", "/usr/aarch64-linux-gnu"] if arch == "aarch64" else []
    return output, sh(*emulator, lab.platlib / "pkg/tool")


def mapped_sections(data):
    return [section.name for section in ELFFile(io.BytesIO(data)).iter_sections() if section["sh_addr"]]


def shipped_outer(output):
    (data,) = (data for name, data in contents(output).items() if name.startswith("pkg.libs/libouter"))
    return data


def is_appended_to(original, result):
    """patchelf sorts the section headers by their new offsets, and appending only adds to their end."""
    before = mapped_sections(original)
    return mapped_sections(result)[: len(before)] == before


@pytest.mark.parametrize(
    "flags",
    [
        ["-fuse-ld=bfd"],
        ["-fuse-ld=bfd", "-Wl,-z,noseparate-code,-z,norelro,--hash-style=sysv,--build-id=none"],
        ["-fuse-ld=bfd", "-Wl,-z,now,-z,pack-relative-relocs,--hash-style=both,--disable-new-dtags"],
        ["-fuse-ld=gold"],
        ["-fuse-ld=lld"],
        ["-fuse-ld=lld", "-Wl,--no-rosegment,-z,rodynamic,--build-id=none"],
        ["-fuse-ld=mold"],
    ],
    ids=" ".join,
)
def test_a_large_library_runs_and_can_still_be_stripped_and_patched(lab, flags):
    need(flags[0].replace("-fuse-ld=", "ld."))
    outer = large_outer(lab, *flags)
    original, output = outer.read_bytes(), lab.repair(wheel_of(lab, outer))
    assert is_appended_to(original, shipped_outer(output))
    assert os.fsencode(lab.build) not in shipped_outer(output)
    assert lab.run("check", "--load", output).returncode == 0, lab.said
    assert lab.answer(output) == "42"
    (installed,) = lab.platlib.glob("pkg.libs/libouter*")
    assert (dynamic(installed, "SONAME"), dynamic(installed, "RPATH", "RUNPATH")) == ([installed.name], ["$ORIGIN"])
    sh(need("strip"), installed)
    assert lab.python() == "42"
    sh(need("patchelf"), "--set-rpath", "$ORIGIN:/another/and/much/longer/search/path", installed)
    assert lab.python() == "42"


@pytest.mark.parametrize("release", ["0.14.5.0", "0.17.2.4"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_an_old_patchelf_can_edit_it_afterwards(lab, cached, linker, release):
    need(f"ld.{linker}")
    install = [sys.executable, "-m", "pip", "install", "--quiet", f"patchelf=={release}", "--target"]
    patchelf = cached(f"patchelf-{release}", lambda folder: sh(*install, folder)) / "bin/patchelf"
    assert lab.answer(lab.repair(wheel_of(lab, large_outer(lab, f"-fuse-ld={linker}", bulk="")))) == "42"
    for installed in lab.platlib.glob("pkg*/*.so*"):
        symbols = sh("nm", "--dynamic", "--just-symbols", installed)
        for length in (100, 200, 300):
            sh(patchelf, "--set-rpath", "$ORIGIN/../pkg.libs:/" + "x" * length, installed)
        assert sh("nm", "--dynamic", "--just-symbols", installed) == symbols
    assert lab.python() == "42"


def test_it_runs_on_the_oldest_glibc(lab, old_root):
    outer = large_outer(lab)
    original, output = outer.read_bytes(), lab.repair(wheel_of(lab, outer))
    lab.deploy(output)
    assert is_appended_to(original, shipped_outer(output)) and lab.answer_in(old_root("2.17")) == "42"


@pytest.mark.parametrize(("cc", "arch"), [("musl-gcc", "x86_64"), ("aarch64-linux-gnu-gcc", "aarch64")])
def test_it_runs_on_other_platforms(lab, cc, arch):
    outer = large_outer(lab, cc=cc)
    original, (output, answer) = outer.read_bytes(), tool_says(lab, outer, cc, arch)
    assert is_appended_to(original, shipped_outer(output)) and answer == "42"


def test_a_patchelf_that_the_user_names_edits_every_file(lab):
    outer = large_outer(lab)
    original, output = outer.read_bytes(), lab.repair(wheel_of(lab, outer), "--patchelf", need("patchelf"))
    assert not is_appended_to(original, shipped_outer(output)) and lab.answer(output) == "42"


def test_a_library_aligned_to_2_mb_is_not_padded(lab):
    outer = large_outer(lab, "-Wl,-z,max-page-size=0x200000,-z,noseparate-code,-z,norelro", bulk="")
    size, output = outer.stat().st_size, lab.repair(wheel_of(lab, outer))
    assert len(shipped_outer(output)) < size + (128 << 10) and lab.answer(output) == "42"


def test_a_library_with_its_headers_outside_every_segment_runs(lab):
    outer = large_outer(lab, "-Wl,--build-id=none")
    data = bytearray(outer.read_bytes())
    parsed = ELFFile(io.BytesIO(data))
    # With the headers at the end, where an old patchelf left them, nothing can make room for another in front.
    headers = data[64 : 64 + 56 * parsed["e_phnum"]]
    struct.pack_into("<Q", data, 32, len(data))
    outer.write_bytes(data + headers)
    output = lab.repair(wheel_of(lab, outer))
    assert lab.answer(output) == "42"


@pytest.mark.parametrize("options", [[], ["--retarget"]], ids=["plain", "retarget"])
def test_a_section_header_with_a_wild_size_does_not_fill_the_disk(lab, options):
    newer = "#include <dlfcn.h>\nvoid *newer(void) { return dlopen(0, 0); }"
    outer = large_outer(lab, "-fuse-ld=bfd", "-Wl,--hash-style=gnu", bulk=newer)
    wheel, data = wheel_of(lab, outer), bytearray(outer.read_bytes())
    parsed = ELFFile(io.BytesIO(data))
    hashes, symbols = (parsed.get_section_by_name(name) for name in (".gnu.hash", ".dynsym"))
    # The hash table is in the way of the new headers, and now seems to hold the start of an endless symbol table.
    for section, size in (hashes, symbols["sh_offset"] - hashes["sh_offset"] + 8), (symbols, 1 << 48):
        struct.pack_into("<Q", data, parsed["e_shoff"] + 64 * parsed.get_section_index(section.name) + 32, size)
    outer.write_bytes(data)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20))

    assert lab.answer(lab.repair(wheel, *options, preexec_fn=limit_files)) == "42"


def test_every_other_edit_is_made_too(lab):
    python = lab.library("python/libpython3.so", "int Py_Marker;")
    real = lab.library("lib/libreal.so.1", "int outer(void) { return 42; }")
    flags = "-g", python, "-Wl,--filter=libreal.so.1,-z,execstack", runpath(real.parent, python.parent)
    outer = lab.library("lib/libouter.so.1", BULK + "int outer(void) { return 0; }", *flags)
    output = lab.repair(wheel_of(lab, outer), "--clear-execstack", "--strip")
    assert is_appended_to(outer.read_bytes(), shipped_outer(output))
    assert lab.answer(output) == "42"
    (installed,) = lab.platlib.glob("pkg.libs/libouter*")
    parsed = ELFFile(io.BytesIO(installed.read_bytes()))
    assert next(parsed.iter_segments("PT_GNU_STACK"))["p_flags"] == 6 and not parsed.has_section(".debug_info")
    assert "libpython3.so" not in dynamic(installed, "NEEDED")


@pytest.mark.parametrize("level", [[], ["-z", "0"]], ids=["deflated", "stored"])
def test_a_large_module_keeps_its_own_search_path(lab, level):
    outer = large_outer(lab)
    module = lab.extension("outer()", outer, runpath(outer.parent, "$ORIGIN/own"), prelude=f"int outer(void); {BULK}")
    original, output = module.read_bytes(), lab.repair(lab.wheel(module), *level)
    assert is_appended_to(original, contents(output)[MODULE]) and lab.answer(output) == "42"
    assert dynamic(lab.platlib / MODULE, "RPATH", "RUNPATH") == ["$ORIGIN/own:$ORIGIN/../pkg.libs"]
    with zipfile.ZipFile(output) as archive:
        assert archive.getinfo(MODULE).compress_type == (zipfile.ZIP_STORED if level else zipfile.ZIP_DEFLATED)


def test_a_segment_of_absurd_size_does_not_make_the_file_grow_to_match(lab):
    note = '__asm__(".pushsection .note.own, \\"a\\", @note; .long 4, 0, 1; .asciz \\"own\\"; .popsection");'
    library = lab.library("libodd.so", note, "-Wl,--build-id,-z,noseparate-code")
    data = bytearray(library.read_bytes())
    # p_memsz of the first program header, which is a PT_LOAD.
    data[64 + 40 : 64 + 48] = (1 << 40).to_bytes(8, "little")
    library.write_bytes(data)
    elf = read_elf(str(library))
    with pytest.raises(ElfError, match="far past"):
        rewrite_tables(str(library), elf, Edit(needed_names=("libnew.so",)))
    assert library.stat().st_size == len(data)
