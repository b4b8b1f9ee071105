"""The verdict: everything that counts towards a tag, and nothing else."""

import struct

import pytest
from elftools.elf.elffile import ELFFile

import wheelfix

from support.lab import CP, MODULE, SUFFIX, chain_of, platforms, runpath, vendored


def shown(lab, files, tag=f"{CP}-{CP}-linux_x86_64", **options):
    return wheelfix.show(lab.wheel(files, tag=tag), **options)


def codes(result, severity="error"):
    return {finding.code for finding in result.findings if finding.severity == severity}


def stub_system_library(lab, name, version, symbol="future"):
    """A library to link against that stands in for another release of a system library."""
    script = lab.folder / "versions.map"
    script.write_text(f"{version} {{ {symbol}; }};")
    return lab.library(
        f"fake/{name}", f"int {symbol}(void) {{ return 1; }}", "-nostdlib", f"-Wl,--version-script={script}"
    )


def weaken(module, version):
    """Mark a needed version as weak, as lld does where all of its symbols are."""
    with open(module, "r+b") as file:
        section = ELFFile(file).get_section_by_name(".gnu.version_r")
        (digest,) = (v["vna_hash"] for _, versions in section.iter_versions() for v in versions if v.name == version)
        file.seek(module.read_bytes().index(struct.pack("<I", digest), section["sh_offset"]) + 4)
        file.write(b"\2")


def without_stack_header(path):
    data = bytearray(path.read_bytes())
    at = data.index(struct.pack("<II", 0x6474E551, 6))
    data[at : at + 4] = bytes(4)
    return bytes(data)


@pytest.mark.parametrize(
    ("symbol", "flags", "minor"),
    [
        ("puts", [], 5),
        ("accept4", [], 12),
        ("memcpy", [], 17),
        ("getrandom", [], 26),
        ("arc4random", [], 36),
        pytest.param("__rseq_size", [], 35, id="defined by the loader"),
        pytest.param("_ZSt28__throw_bad_array_new_lengthv", ["-lstdc++"], 34, id="GLIBCXX_3.4.29"),
        pytest.param("__divmodti4", ["-nostdlib", "-lgcc_s"], 27, id="GCC_7.0.0"),
        pytest.param("inflateValidate", ["-lz"], 27, id="ZLIB_1.2.9"),
        pytest.param("statx", ["-nostdlib"], 28, id="unversioned"),
        pytest.param("uncompress2", ["-lz"], 34, id="unreliable in zlib"),
        pytest.param("__cxa_thread_atexit_impl", [], 24, id="unreliable in glibc"),
        pytest.param("puts", ["-lmvec"], 24, id="a library that only later tags allow"),
    ],
)
def test_the_tag_is_the_oldest_that_has_the_symbol(lab, symbol, flags, minor):
    assert shown(lab, lab.referring_to(symbol, *flags)).tag == f"manylinux_2_{minor}_x86_64"


def test_an_unversioned_zlib_symbol_counts(lab):
    unversioned = lab.library("fake/libz.so.1", "int inflateValidate(void) { return 0; }")
    assert shown(lab, lab.referring_to("inflateValidate", unversioned)).tag == "manylinux_2_27_x86_64"


def test_a_zlib_internal_rules_out_every_tag_unless_zlib_is_vendored(lab):
    leaky = lab.library("lib/libz.so.1", "int _tr_init(void) { return 0; }")
    module = lab.referring_to("_tr_init", leaky, runpath(leaky.parent))
    assert "unreliable-symbol" in codes(shown(lab, module))
    assert shown(lab, module, vendor=["libz.so.1"]).tag == "manylinux_2_5_x86_64"


def test_a_weak_reference_counts_only_where_it_has_a_version(lab):
    prelude = 'extern char statx_ __asm__("statx") __attribute__((weak));'
    assert shown(lab, lab.extension("&statx_", "-nostdlib", prelude=prelude)).tag == "manylinux_2_5_x86_64"
    assert shown(lab, lab.extension("&statx_", prelude=prelude)).tag == "manylinux_2_28_x86_64"


def test_a_weak_reference_with_a_weak_version_counts_only_until_glibc_2_30(lab, old_root):
    prelude, libm = "extern char future __attribute__((weak));", stub_system_library(lab, "libm.so.6", "GLIBC_2.99")
    module = lab.extension("&future", libm, prelude=prelude)
    weaken(module, "GLIBC_2.99")
    repaired = lab.repair(lab.wheel(module))
    assert platforms(repaired) == ["manylinux_2_31_x86_64"] and lab.answer(repaired) == "0"
    with pytest.raises(AssertionError, match="with link time reference"):
        lab.answer_in(old_root("2.17"))


def test_an_unversioned_name_that_the_wheel_defines_itself_does_not_count(lab):
    own = lab.library("lib/libown.so", "int statx(void) { return 1; }")
    assert shown(lab, lab.referring_to("statx", own, runpath(own.parent))).tag == "manylinux_2_5_x86_64"


def test_a_version_belongs_to_the_library_that_defines_it(lab):
    own = stub_system_library(lab, "libown.so", "GLIBC_2.99")
    assert shown(lab, lab.referring_to("future", own, runpath(own.parent))).tag == "manylinux_2_5_x86_64"
    odd = stub_system_library(lab, "libm.so.6", "PRIVATE_1")
    assert codes(shown(lab, lab.referring_to("future", odd))) == {"unknown-version"}


def test_glibc_private_rules_out_every_tag(lab):
    result = shown(lab, lab.referring_to("__libc_alloca_cutoff"))
    assert (result.tag, codes(result)) == (None, {"private-version"})


@pytest.mark.parametrize(("symbol", "passes"), [("_dl_get_tls_static_info", True), ("__libc_alloca_cutoff", False)])
def test_a_weak_probe_of_glibc_private_passes_only_for_the_symbol_that_old_loaders_have(lab, old_root, symbol, passes):
    prelude = f"extern char {symbol} __attribute__((weak));"
    module = lab.extension(f"&{symbol}", "/lib64/ld-linux-x86-64.so.2", prelude=prelude)
    weaken(module, "GLIBC_PRIVATE")
    wheel = lab.wheel(module, tag=f"{CP}-{CP}-manylinux_2_17_x86_64")
    assert wheelfix.check(wheel, load=True, sysroot=old_root("2.17")).ok == passes


def test_a_glibc_newer_than_the_tables_gets_its_own_tag_and_a_note(lab):
    repaired = lab.repair(
        lab.wheel(lab.referring_to("future", stub_system_library(lab, "libm.so.6", "GLIBC_2.77"))), "--json"
    )
    lab.assert_found("newer-glibc", severity="note", naming=["2.77"])
    assert platforms(repaired) == ["manylinux_2_77_x86_64"] and wheelfix.check(repaired).ok


def test_a_libstdcxx_newer_than_the_tables_is_refused_with_a_way_out(lab):
    module = lab.referring_to("future", stub_system_library(lab, "libstdc++.so.6", "GLIBCXX_3.4.99"))
    hint = ["--vendor libstdc++.so.6"]
    lab.refuse_with("unknown-version", lab.wheel(module), version="GLIBCXX_3.4.99", symbols=["future"], hint=hint)


@pytest.mark.parametrize("flags", [[], ["-nostdlib"]], ids=["with the marker", "without it"])
def test_packed_relocations_need_glibc_2_36(lab, flags):
    module = lab.extension('puts("")', "-Wl,-z,pack-relative-relocs", *flags)
    assert (b"GLIBC_ABI_DT_RELR" in module.read_bytes()) == (not flags)
    result = shown(lab, module)
    assert result.tag == "manylinux_2_36_x86_64" and result.ladder[0].blockers[0].code == "packed-relocations"


def test_an_isa_level_is_refused_unless_waived_and_the_waiver_lasts(lab):
    wheel = lab.wheel(lab.extension("1", "-Wl,-z,x86-64-v3"))
    lab.refuse_with("isa-level", wheel, file=MODULE, naming=["x86-64-v3"], hint=["--disable-isa-ext-check"])
    assert wheelfix.check(lab.repair(wheel, "--disable-isa-ext-check")).ok


def test_an_executable_stack_in_a_vendored_library_is_refused_cleared_or_waived(lab):
    library = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }", "-Wl,-z,execstack")
    wheel = lab.wheel(lab.extension("outer()", library, runpath(library.parent)))
    hint = ["--clear-execstack", "--allow-execstack"]
    assert chain_of(lab.refuse_with("executable-stack", wheel, file=library.name, hint=hint)) == [MODULE, library.name]
    assert codes(wheelfix.check(lab.repair(wheel, "--allow-execstack")), "warning") == {"executable-stack-waived"}
    cleared = lab.repair(wheel, "--json", "--clear-execstack")
    lab.assert_found("executable-stack-cleared", severity="warning", file=library.name, naming=["nested functions"])
    assert wheelfix.check(cleared).findings == ()
    assert lab.answer(cleared) == "42"


def test_a_missing_stack_header_asks_for_an_executable_stack_on_x86_only(lab):
    assert codes(shown(lab, {MODULE: without_stack_header(lab.extension("1"))})) == {"executable-stack"}
    arm = lab.library("libarm.so", cc="aarch64-linux-gnu-gcc")
    assert shown(lab, {"pkg/libarm.so": without_stack_header(arm)}, "py3-none-linux_aarch64").ok


def test_a_program_with_an_executable_stack_gets_only_a_warning(lab):
    result = shown(lab, {"pkg/tool": lab.compile("tool", "int main() {}", "-Wl,-z,execstack")})
    assert result.ok and "executable-stack-program" in codes(result, "warning")


def test_the_best_tag_vendors_the_fewest_libraries_and_plat_fixes_the_set(lab):
    expat = lab.library("lib/libexpat.so.1", "int XML_ParserCreate(void) { return 42; }")
    wheel = lab.wheel(lab.referring_to("XML_ParserCreate", expat, runpath(expat.parent)))
    best = lab.repair(wheel)
    assert (platforms(best), vendored(best)) == (["manylinux2010_x86_64", "manylinux_2_12_x86_64"], [])
    oldest = lab.repair(wheel, "--plat", "manylinux1_x86_64")
    assert (platforms(oldest), vendored(oldest)) == (["manylinux1_x86_64", "manylinux_2_5_x86_64"], ["libexpat.so.1"])


def test_a_part_of_glibc_that_no_tag_allows_is_refused_not_vendored(lab):
    wheel = lab.wheel(lab.extension("1", "-lBrokenLocale"))
    lab.refuse_with(
        "library-not-allowed", wheel, file=MODULE, library="libBrokenLocale.so.1", hint=["cannot be vendored"]
    )


def test_true_tags_of_the_input_survive_false_ones_do_not_and_all_are_sorted(lab):
    claimed = f"{CP}-{CP}-manylinux_2_31_x86_64.manylinux1_x86_64.musllinux_1_2_x86_64.linux_x86_64"
    repaired = lab.repair(lab.wheel(lab.referring_to("memcpy"), tag=claimed))
    assert platforms(repaired) == ["manylinux2014_x86_64", "manylinux_2_17_x86_64", "manylinux_2_31_x86_64"]


def test_a_refusal_names_the_file_symbol_version_chain_and_best_tag(lab):
    inner = lab.library("lib/libinner.so.2", "int arc4random(); int inner(void) { return arc4random(); }")
    outer = lab.library("lib/libouter.so.1", "", inner, runpath(inner.parent))
    wheel = lab.wheel(lab.extension("1", outer, runpath(outer.parent)))
    lab.refuse_with("tag-out-of-reach", wheel, "--plat", "manylinux_2_28_x86_64", naming=["manylinux_2_36_x86_64"])
    cause = lab.assert_found("too-new-version", file=inner.name, version="GLIBC_2.36", symbols=["arc4random"])
    assert chain_of(cause) == [MODULE, outer.name, inner.name]
    # Errors go to standard error as text too, with the symbols and the chain.
    lab.assert_said(f"{cause['message']}: arc4random", f"{MODULE} -> libouter.so.1 -> libinner.so.2")


def test_a_generic_interpreter_tag_is_narrowed_to_the_suffix(lab):
    assert f"-{CP}-{CP}-" in lab.repair(lab.wheel(lab.extension("1"), tag="py3-none-linux_x86_64")).name


@pytest.mark.parametrize("tag", ["cp38-cp38", "cp38-abi3", f"{CP}-{CP}t"])
def test_a_module_for_another_python_is_refused(lab, tag):
    assert codes(shown(lab, lab.extension("1"), f"{tag}-linux_x86_64")) == {"wrong-interpreter"}


def test_a_cross_built_module_with_the_build_machines_suffix_is_refused(lab):
    module = lab.library("native.so", "void PyInit_native(void) {}", cc="aarch64-linux-gnu-gcc")
    assert codes(shown(lab, module, f"{CP}-{CP}-linux_aarch64")) == {"wrong-interpreter"}
    assert shown(lab, {f"pkg/native{SUFFIX.replace('x86_64', 'aarch64')}": module}, f"{CP}-{CP}-linux_aarch64").ok


@pytest.mark.parametrize(
    ("symbol", "abi", "errors"),
    [
        ("PyUnicodeUCS2_Decode", "cp27mu", {"unicode-width"}),
        ("PyUnicodeUCS2_Decode", "cp27m", set()),
        ("PyUnicodeUCS4_Decode", "cp27m", {"unicode-width"}),
        ("PyUnicodeUCS4_Decode", "none", {"unicode-width"}),
        ("PyFPE_jbuf", "cp27mu", {"python-fpe"}),
    ],
)
def test_symbols_of_one_build_of_python(lab, symbol, abi, errors):
    assert codes(shown(lab, {"pkg/old.so": lab.referring_to(symbol)}, f"cp27-{abi}-linux_x86_64")) == errors
