"""Compare our ELF reader, which follows the dynamic section, with pyelftools, which follows the section headers."""

import io
import struct
import tempfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_ST_INFO_BIND
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfix._elf.facts import parse
from wheelfix._elf.image import ElfError, Image

from support.lab import Lab, need, sh

#: Each toolchain, and the processor that its output is for.
TOOLCHAINS = [
    (("gcc", "-fuse-ld=bfd"), "x86_64"),
    (("gcc", "-fuse-ld=gold"), "x86_64"),
    (("gcc", "-fuse-ld=lld"), "x86_64"),
    (("gcc", "-fuse-ld=mold"), "x86_64"),
    (("gcc", "-m32"), "i686"),
    (("aarch64-linux-gnu-gcc",), "aarch64"),
    (("aarch64-linux-gnu-gcc", "-mbig-endian"), "64-bit big-endian aarch64"),
]


def by_pyelftools(data):
    file = ELFFile(io.BytesIO(data))
    needs, defined, imports, exports = {}, {}, [], []
    for section in file.iter_sections("SHT_GNU_verneed"):
        needs = {aux["vna_other"]: (need.name, aux.name) for need, each in section.iter_versions() for aux in each}
    for section in file.iter_sections("SHT_GNU_verdef"):
        defined = {row["vd_ndx"]: next(names).name for row, names in section.iter_versions() if row["vd_ndx"] > 1}
    versions = file.get_section_by_name(".gnu.version")
    for row, symbol in enumerate(file.get_section_by_name(".dynsym").iter_symbols()):
        number = versions.get_symbol(row)["ndx"] if versions else 0
        number = number if isinstance(number, int) else 0
        binding, is_defined = ENUM_ST_INFO_BIND[symbol["st_info"]["bind"]], symbol["st_shndx"] != "SHN_UNDEF"
        # A program's copy of a library's variable is both.
        if binding and (not is_defined or number in needs):
            imports.append((symbol.name, *needs.get(number, (None, None)), binding == 2))
        if binding and is_defined:
            exports.append((symbol.name, defined.get(number & 0x7FFF), number < 0x8000, binding))
    tags = list(file.get_section_by_name(".dynamic").iter_tags())
    text = {
        key: [getattr(tag, key) for tag in tags if hasattr(tag, key)]
        for key in ("needed", "soname", "rpath", "runpath")
    }
    return text, sorted(needs.values()), imports, exports


def by_wheelfix(data):
    elf = parse(Image.of_bytes(data))
    text = {"needed": [link.name for link in elf.needed], "soname": [elf.soname] if elf.soname else []}
    text |= {key: [":".join(path)] if path else [] for key, path in (("rpath", elf.rpath), ("runpath", elf.runpath))}
    return text, sorted(need[:2] for need in elf.version_needs), list(elf.symbols.imports), list(elf.symbols.exports())


def build(lab, name, toolchain, functions, versions, *flags):
    """A library that exports `functions`, a map of names to bodies, spread over this many versions."""
    if versions:
        names = [" ".join(f"{name};" for name in list(functions)[n::versions]) for n in range(versions)]
        script = lab.folder / f"{name}.map"
        script.write_text("".join(f"V_{n} {{ {names[n]} }};" for n in range(versions)))
        flags = (*flags, f"-Wl,--version-script={script}")
    return lab.library(name, "".join(functions.values()), "-nostdlib", *toolchain[1:], *flags, cc=toolchain[0])


# Few letters, so that names share their tails in the string table.
symbols = st.lists(st.text("ab_", min_size=1, max_size=4).map("f{}".format), unique=True, max_size=12)


@pytest.mark.parametrize(("toolchain", "arch"), TOOLCHAINS, ids=lambda value: "".join(value))
@settings(max_examples=8)
@given(
    imported=symbols,
    exported=symbols,
    weak=st.integers(1, 3),
    versions=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    hash_style=st.sampled_from(["gnu", "sysv", "both"]),
    path=st.sampled_from(["-O1", "--disable-new-dtags,-rpath=/a:$ORIGIN", "--enable-new-dtags,-rpath=/é"]),
)
def test_random_libraries_read_as_pyelftools_reads_them(
    toolchain, arch, imported, exported, weak, versions, hash_style, path
):
    need(toolchain[-1].replace("-fuse-ld=", "ld.") if "-fuse-ld" in toolchain[-1] else toolchain[0])
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        below = build(lab, "libbelow.so", toolchain, {f: f"void {f}(void) {{}}" for f in imported}, versions[0])
        uses = "".join(f"{'__attribute__((weak))' * (n % weak == 1)} void {f}(void);" for n, f in enumerate(imported))
        uses += f"__attribute__((used)) static void use(void) {{ {''.join(f'{f}();' for f in imported)} }}"
        (lab.folder / "uses.h").write_text(uses)
        functions = {f"g{f}": f"void g{f}(void) {{}}" for f in exported}
        flags = below, "-include", lab.folder / "uses.h", f"-Wl,--hash-style={hash_style},{path}"
        data = build(lab, "libabove.so", toolchain, functions, versions[1], *flags).read_bytes()
    assert by_wheelfix(data) == by_pyelftools(data)
    elf = parse(Image.of_bytes(data))
    assert elf.arch == arch and {symbol.name for symbol in elf.symbols.imports} >= set(imported)
    assert all(map(elf.symbols.defines, functions)) and not any(map(elf.symbols.defines, imported))


@pytest.mark.parametrize("name", ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "program"])
def test_the_systems_files_read_as_pyelftools_reads_them(lab, name):
    source = '#include <stdio.h>\nint main(void) { return fputs("", stdout); }'
    path = (
        lab.compile(name, source, "-fno-pic", "-no-pie") if name == "program" else sh("gcc", f"-print-file-name={name}")
    )
    data = Path(path).read_bytes()
    assert by_wheelfix(data) == by_pyelftools(data)
    assert parse(Image.of_bytes(data)).is_program == (name == "program")


def test_a_dynamic_section_just_past_its_segment_is_read_as_the_loader_reads_it(lab):
    """Published programs look like this after old patchelf and strip. Pages are mapped whole, so they run."""
    path = lab.compile("tool", "int main(void) { return 0; }")
    sh(need("patchelf"), "--set-rpath", "$ORIGIN", path)
    data = bytearray(path.read_bytes())
    image = Image.of_bytes(data)
    row, load = max((item for item in enumerate(image.segments) if item[1].type == 1), key=lambda item: item[1].address)
    size = image.segment(2).address - load.address
    assert 0 < size < load.file_size < 4096 - load.address % 4096
    struct.pack_into("<QQ", data, image.phoff + 56 * row + 32, size, size)
    path.write_bytes(data)
    assert sh(path) == "" and parse(Image.of_bytes(data)).runpath == ("$ORIGIN",)


def test_a_file_cut_anywhere_is_an_error(lab):
    data = lab.chain().read_bytes()
    for size in [*range(100), *range(100, len(data), 97), len(data) - 1]:
        with pytest.raises(ElfError):
            parse(Image.of_bytes(data[:size]))
