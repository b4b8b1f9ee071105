"""Code compiled for a newer processor than the baseline, built by the real compiler."""

import json
import struct
import sys

import pytest

from wheelfix._elf.code import sample_avx_code
from wheelfix._elf.image import PT_GNU_EH_FRAME, Image

from support.lab import CP, INFO, MODULE, SUFFIX, need, runpath, sh

TAG = f"{CP}-{CP}-manylinux_2_17_x86_64"
SUM = "static double a[64]; long outer(void) { for (int i = 0; i < 64; i++) a[i] += a[i] * a[i] + i; return a[42]; }"
HASWELL = ("-O3", "-march=haswell")


def vectorised_library(lab, *flags, name="native.so"):
    return lab.extension("outer()", "-O3", *flags, prelude=SUM, name=name)


def warned(lab, wheel, *arguments, command="check"):
    """Whether the command warns, given that it succeeds."""
    assert lab.run(command, "--json", wheel, *arguments).returncode == 0, lab.said
    return bool(lab.found("isa-instructions", severity="warning"))


@pytest.mark.parametrize(("march", "named"), [("sandybridge", "AVX"), ("haswell", "FMA"), ("x86-64-v4", "AVX-512")])
def test_a_module_for_a_newer_processor_is_named_with_its_instruction_set(lab, march, named):
    wheel = lab.wheel(vectorised_library(lab, f"-march={march}", "-mprefer-vector-width=512"), tag=TAG)
    for command in ("check", "show", "repair"):
        assert warned(lab, wheel, command=command)
        lab.assert_found("isa-instructions", file=MODULE, naming=[named], hint=["wheelfix test --cpu"])


@pytest.mark.parametrize(("flags", "dies"), [(["-march=haswell"], True), ([], False)])
def test_the_warning_agrees_with_an_emulated_baseline_processor(lab, flags, dies):
    tool = lab.compile("tool", SUM + " int main(void) { return outer() != 42; }", "-O3", *flags)
    status = sh("sh", "-c", 'ulimit -c 0; "$0" -cpu qemu64 "$1"; echo $?', need("qemu-x86_64-static"), tool)
    assert status == ("132" if dies else "0")
    assert warned(lab, lab.wheel({"pkg/tool": tool}, tag=f"{CP}-{CP}-linux_x86_64")) == dies


@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_a_module_with_a_static_baseline_runtime_is_told_by_its_entry_point(lab, cpu):
    source = """#[no_mangle] pub extern "C" fn PyInit_native(n: usize) -> *mut Vec<String> {
        Box::into_raw(Box::new((0..n).map(|i| format!("{}", i as f64 * 0.5)).collect()))
    }"""
    module = lab.folder / "native.so"
    sh(
        need("rustc"),
        "-O",
        f"-Ctarget-cpu={cpu}",
        "-Cstrip=symbols",
        "--crate-type=cdylib",
        "-o",
        module,
        "-",
        stdin=source,
    )
    assert warned(lab, lab.wheel(module)) == (cpu == "haswell")


CHOOSERS = {
    "clones": SUM.replace("long outer", '__attribute__((target_clones("avx2", "default"))) long outer'),
    "a scalar fallback": SUM.replace("long outer", '__attribute__((target("avx2"), noinline)) long fast')
    + ' long outer(void) { return __builtin_cpu_supports("avx2") ? fast() : 42; }',
    "its own cpuid": "#include <cpuid.h>\n"
    + SUM.replace("long outer", '__attribute__((target("avx2"), noinline)) long fast')
    + " long outer(void) { unsigned a, b, c, d; __cpuid_count(7, 0, a, b, c, d); return b & bit_AVX2 ? fast() : 42; }",
}


@pytest.mark.parametrize("how", CHOOSERS)
def test_code_that_chooses_at_run_time_draws_no_warning(lab, how):
    assert not warned(lab, lab.wheel(lab.extension("outer()", "-O3", prelude=CHOOSERS[how]), tag=TAG))


@pytest.mark.parametrize(
    ("fast", "plain", "expected"),
    [
        ("libsum_avx2.so", "libsum.so", False),
        ("libsum-haswell.so", "libother.so", False),
        ("libsum_fast.so", "libsum_portable.so", False),
        ("fast/libsum.so", "portable/libsum.so", False),
        ("libsum.so", "libother.so", True),
    ],
)
def test_one_of_several_variants_draws_no_warning(lab, fast, plain, expected):
    files = {f"pkg/{fast}": lab.library(fast, SUM, *HASWELL), f"pkg/{plain}": lab.library(plain, SUM, "-O3")}
    assert warned(lab, lab.wheel(files, tag=TAG)) == expected


def test_a_namesake_that_does_other_work_is_no_variant(lab):
    files = {"pkg/libx_sum.so": lab.library("a.so", SUM, *HASWELL), "pkg/libx_io.so": lab.library("b.so", "int io;")}
    assert warned(lab, lab.wheel(files, tag=TAG))


def test_two_modules_with_one_prefix_are_no_variants(lab):
    files = {f"pkg/core_sum{SUFFIX}": lab.library("a.so", "#define outer PyInit_core_sum\n" + SUM, *HASWELL)}
    files[f"pkg/core_io{SUFFIX}"] = lab.library("b.so", "void PyInit_core_io(void) {}")
    assert warned(lab, lab.wheel(files, tag=TAG))


def test_a_vendored_library_is_judged_unless_a_distribution_built_it(lab):
    library = lab.library("env/lib/libouter.so.1", SUM, *HASWELL)
    wheel = lab.wheel(lab.extension("outer()", library, runpath(library.parent)))
    assert warned(lab, wheel, command="show")
    lab.assert_found("isa-instructions", file="libouter.so.1")
    assert warned(lab, lab.repair(wheel))

    record = {"name": "outer", "version": "1", "build": "0", "files": ["lib/libouter.so.1"]}
    (lab.build / "env/conda-meta").mkdir()
    (lab.build / "env/conda-meta/outer-1-0.json").write_text(json.dumps(record))
    assert not warned(lab, wheel, command="show")
    assert not warned(lab, lab.repair(wheel))


def test_the_waiver_silences_the_warning_and_outlasts_the_repair(lab):
    wheel = lab.wheel(vectorised_library(lab, *HASWELL), tag=TAG)
    assert not warned(lab, wheel, "--disable-isa-ext-check")
    repaired = lab.repair(wheel, "--json", "--disable-isa-ext-check")
    assert not lab.found("isa-instructions")
    assert not warned(lab, repaired)


@pytest.mark.parametrize(("level", "expected"), [("v2", True), ("v3", False)])
def test_a_variant_wheel_may_use_the_level_that_it_declares(lab, level, expected):
    declared = json.dumps({"variants": {"mine": {"x86_64": {"level": [level]}}}})
    wheel = lab.wheel(
        {MODULE: vectorised_library(lab, *HASWELL, "-Wl,-z,x86-64-v2"), f"{INFO}/variant.json": declared}, tag=TAG
    )
    assert warned(lab, wheel.rename(wheel.with_name(f"{wheel.stem}-mine.whl"))) == expected


@pytest.mark.parametrize(("flags", "codes"), [(HASWELL, ["check-skipped"]), ((), [])])
def test_without_the_disassembler_a_suspect_does_not_pass_in_silence(lab, flags, codes):
    code = "import sys; sys.modules['capstone'] = None; from wheelfix.__main__ import run; run()"
    report = json.loads(
        sh(sys.executable, "-c", code, "check", "--json", lab.wheel(vectorised_library(lab, *flags), tag=TAG))
    )
    assert [finding["code"] for finding in report["wheels"][0]["findings"]] == codes


@pytest.mark.parametrize("offset", [8, 12, 16, 20])
@pytest.mark.parametrize("value", [0, -1, 0x7FFFFFFF, -0x80000000])
def test_a_damaged_table_of_functions_yields_a_bounded_sample_or_none(lab, offset, value):
    data = bytearray(lab.library("libsum.so", SUM, *HASWELL).read_bytes())
    struct.pack_into("<i", data, Image.of_bytes(data).segment(PT_GNU_EH_FRAME).offset + offset, value)
    sample = sample_avx_code(Image.of_bytes(data))
    assert sample is None or sample.size < len(data)
