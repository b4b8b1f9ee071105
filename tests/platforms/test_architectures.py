"""Repairs for other architectures and for musl, and with --sysroot."""

import pytest

import wheelfix

from support.lab import CP, need, platforms, runpath, sh, vendored

#: The emulator, and the oldest tag.
CROSS = {"aarch64": ("aarch64", 17), "i686": ("i386", 5), "s390x": ("s390x", 17)}
ARM = "aarch64-linux-gnu-gcc"


def codes(result):
    return {finding.code for finding in result.findings}


def single(lab, binary, arch="x86_64", platform="linux"):
    return lab.wheel({f"pkg/{binary.name}": binary}, tag=f"py3-none-{platform}_{arch}")


@pytest.mark.parametrize("arch", CROSS)
def test_versions_and_unversioned_symbols_count_in_any_class_and_byte_order(lab, arch):
    def tag(source, *flags):
        return wheelfix.show(single(lab, lab.library("liba.so", source, *flags, cc=f"{arch}-linux-gnu-gcc"), arch)).tag

    assert tag("int a;", "-nostdlib") == f"manylinux_2_{CROSS[arch][1]}_{arch}"
    assert tag("int statx(); int a() { return statx(); }") == f"manylinux_2_28_{arch}"
    assert tag("int arc4random(); int a() { return arc4random(); }", "-nostdlib") == f"manylinux_2_36_{arch}"


@pytest.mark.parametrize("arch", CROSS)
def test_a_repair_from_a_sysroot_runs_on_that_processor(lab, arch):
    cc = f"{arch}-linux-gnu-gcc"
    library = lab.library("root/usr/lib/libanswer.so.1", "int answer(void) { return 42; }", cc=cc)
    program = lab.compile("tool", 'int answer(); int main() { printf("%d", answer()); }', library, cc=cc)
    repaired = lab.repair(single(lab, program, arch), "--sysroot", lab.build / "root")
    assert (platforms(repaired), vendored(repaired)) == ([f"manylinux_2_34_{arch}"], ["libanswer.so.1"])
    lab.deploy(repaired)
    qemu = need(f"qemu-{CROSS[arch][0]}-static")
    assert (
        sh(
            qemu,
            "-L",
            f"/usr/{arch}-linux-gnu",
            "-E",
            f"LD_LIBRARY_PATH=/usr/{arch}-linux-gnu/lib",
            lab.platlib / "pkg/tool",
        )
        == "42"
    )


def test_a_tag_below_the_first_of_its_architecture_is_still_judged(lab):
    library = lab.library("liba.so", 'int a() { return puts("a"); }', cc=ARM)
    result = wheelfix.check(single(lab, library, "aarch64", "manylinux1"))
    assert not result.ok and "GLIBC_2.17" in {finding.version for finding in result.findings}


def test_small_pages_are_a_warning_where_kernels_may_have_large_ones(lab):
    small = lab.library("liba.so", "", "-Wl,-z,max-page-size=4096", cc=ARM)
    result = wheelfix.show(single(lab, small, "aarch64"))
    assert result.ok and codes(result) == {"page-alignment"}
    assert codes(wheelfix.show(single(lab, lab.library("liba.so", cc=ARM), "aarch64"))) == set()


def test_a_wheel_tagged_for_another_processor_is_refused(lab):
    wheel = single(lab, lab.library("liba.so", cc=ARM))
    lab.refuse_with("wrong-architecture", wheel, naming=["x86_64"], details=["aarch64: pkg/liba.so"])


@pytest.mark.parametrize("clue", ["interpreter", "needed", "suffix", "tag"])
def test_musl_is_told_from_any_clue(lab, clue):
    bare = lab.library("bare.so", "int a;", "-nostdlib")
    files = {
        "interpreter": {"pkg/tool": lab.compile("tool", "int main() {}", cc="musl-gcc")},
        "needed": {
            "pkg/a.so": lab.library("a.so", "", "-nostdlib", lab.library("libc.musl-x86_64.so.1", "", "-nostdlib"))
        },
        "suffix": {f"pkg/a.cpython-{CP[2:]}-x86_64-linux-musl.so": bare},
        "tag": {"pkg/a.so": bare},
    }[clue]
    platform = "musllinux_1_2" if clue == "tag" else "linux"
    assert wheelfix.show(lab.wheel(files, tag=f"{CP}-{CP}-{platform}_x86_64")).tag == "musllinux_1_2_x86_64"


def test_musllinux_1_1_is_given_on_request_unless_the_file_needs_1_2(lab):
    def built(source, *flags):
        return single(lab, lab.library("liba.so", source, *flags, cc="musl-gcc"))

    plat = ("--plat", "musllinux_1_1_x86_64")
    assert platforms(lab.repair(built("int a;"), *plat)) == ["musllinux_1_1_x86_64"]
    wheel = built("int gettid(); int a() { return gettid(); }")
    lab.refuse_with("tag-out-of-reach", wheel, *plat, naming=["musllinux_1_2"])
    lab.assert_found("unversioned-symbol", file="pkg/liba.so", symbols=["gettid"])
    packed = built("static int a; int *b = &a;", "-Wl,-z,pack-relative-relocs")
    lab.refuse_with("packed-relocations", packed, *plat, file="pkg/liba.so")
    assert platforms(lab.repair(packed)) == ["musllinux_1_2_x86_64"]


def test_on_musl_only_libc_and_zlib_are_the_systems_and_zlibs_internals_are_not(lab):
    def wheel(symbol):
        names = ("lib/libz.so.1", "lib/libgcc_s.so.1")
        libraries = [lab.library(name, "int crc32, _tr_init;" * ("libz" in name), cc="musl-gcc") for name in names]
        source = f"extern int {symbol}; int *a = &{symbol};"
        return single(lab, lab.library("liba.so", source, *libraries, runpath(lab.build / "lib"), cc="musl-gcc"))

    assert vendored(lab.repair(wheel("crc32"))) == ["libgcc_s.so.1"]
    lab.refuse_with("unreliable-symbol", wheel("_tr_init"), library="libz.so.1", symbols=["_tr_init"])


def test_a_wheel_for_both_c_libraries_is_refused(lab):
    files = {"pkg/a.so": lab.library("a.so"), "pkg/b.so": lab.library("b.so", cc="musl-gcc")}
    lab.refuse_with("mixed-libc", lab.wheel(files), details=["glibc: pkg/a.so", "musl: pkg/b.so"])


def test_a_static_program_is_true_to_both_c_libraries_and_a_dynamic_one_is_not(lab):
    def ok(*flags):
        program = lab.compile("tool", "int main() {}", *flags, cc="musl-gcc")
        return wheelfix.check(single(lab, program, platform="manylinux_2_17_x86_64.musllinux_1_1")).ok

    assert ok("-static") and not ok()


@pytest.fixture
def needy(lab):
    """A wheel that needs libouter.so.1, which is in build/host/ and which its RUNPATH reaches there."""
    library = lab.library("host/libouter.so.1", "int outer(void) { return 1; }")
    (lab.build / "root/usr/lib").mkdir(parents=True)
    return lab.wheel(lab.extension("outer()", library, runpath(library.parent)))


def test_a_sysroots_absolute_symlinks_and_ld_so_conf_lead_to_its_own_files(lab, needy):
    root = lab.build / "root"
    lab.library("root/store/libouter.so.1", "int outer(void) { return 42; }")
    (root / "etc/ld.so.conf.d").mkdir(parents=True)
    (root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    (root / "etc/ld.so.conf.d/vendor.conf").write_text("# A comment.\n/vendor\n")
    (root / "vendor").symlink_to("/usr/lib/vendor")
    (root / "usr/lib/vendor").mkdir()
    (root / "usr/lib/vendor/libouter.so.1").symlink_to("/store/libouter.so.1")
    assert lab.answer(lab.repair(needy, "--sysroot", root)) == "42"


@pytest.mark.parametrize("way_out", ["none", "absolute symlink", "relative symlink", "ld.so.conf"])
def test_nothing_leads_out_of_a_sysroot(lab, needy, way_out):
    root, host = lab.build / "root", lab.build / "host"
    if way_out == "ld.so.conf":
        (root / "etc").mkdir()
        (root / "etc/ld.so.conf").write_text(f"{host}\n/../host\n")
    elif way_out != "none":
        folder = host if way_out == "absolute symlink" else "../../../host"
        (root / "usr/lib/libouter.so.1").symlink_to(f"{folder}/libouter.so.1")
        assert (root / "usr/lib/libouter.so.1").exists()
    lab.refuse_with("missing-library", needy, "--sysroot", root, library="libouter.so.1", env={"LD_LIBRARY_PATH": host})


def test_a_sysroots_musl_decides_the_tag(lab):
    lab.library("root/lib/ld-musl-x86_64.so.1", 'const char version[] = "\\0" "1.1.24";', "-nostdlib")
    wheel = single(lab, lab.library("liba.so", cc="musl-gcc"))
    assert wheelfix.show(wheel, sysroot=lab.build / "root").tag == "musllinux_1_1_x86_64"
