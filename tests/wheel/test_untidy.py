"""Irregular wheels, as made by bazel, CMake scripts, zip -r and browsers. Each must repair like the regular one."""

import struct
import subprocess
import zipfile
import zlib

import pytest

import wheelfix

from support.lab import CP, INFO, SUFFIX, Lab, contents, need, runpath, sh, write_zip
from support.zips import METADATA, RECORD, WHEEL, member, modes, raw_zip, rewrite, simple_wheel, symlink_member

SCRIPT = "pkg-1.0.data/scripts/hello"
TAG = f"{CP}-{CP}-manylinux1_x86_64.manylinux_2_5_x86_64"


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("module")).extension("42").read_bytes()


@pytest.fixture(scope="module")
def clean(tmp_path_factory, module):
    """A well-formed wheel that needs no repair, so that only the irregularity can cause one."""
    lab = Lab(tmp_path_factory.mktemp("clean"))
    built = simple_wheel(lab, module, {"pkg/é.txt": "text " * 50, "pkg-1.0.data/data/share/x": "x"})
    output = lab.keep(lab.repair(built))
    assert lab.report("repair", output, "-w", lab.out)["status"] == "unchanged"
    assert lab.answer(output) == "42"
    return output


def edited(name, change):
    return lambda path, files: write_zip(path, files | {name: change(files[name])})


def replaced(name, old, new):
    return edited(name, lambda data: data.replace(old, new))


def renamed(change):
    return lambda path, files: write_zip(path, {change(name): data for name, data in files.items()})


def each(**fields):
    return lambda path, files: raw_zip(path, [member(name, data, **fields) for name, data in files.items()])


def plus(*members):
    return lambda path, files: rewrite(write_zip(path, files), *members)


def wrapped(before, after):
    return lambda path, files: path.write_bytes(before + write_zip(path, files).read_bytes() + after)


def by_zip(*flags, piped=False):
    def make(path, files):
        tree = path.parent / "tree"
        for name, data in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(data)
        command = [need("zip"), "-qr", *flags, "-" if piped else path, "."]
        output = subprocess.run(command, cwd=tree, check=True, stdout=subprocess.PIPE, env={"LC_ALL": "C"}).stdout
        if piped:
            path.write_bytes(output)

    return make


def with_a_deleted_member(path, files):
    """A script has dropped it from the directory and left its bytes."""
    with zipfile.ZipFile(write_zip(path, files), "a") as archive:
        archive.writestr("pkg/deleted", "left behind")
        archive.filelist.pop()


def in_a_code_page(path, files):
    def one(name, data):
        raw, real = name.encode("cp1252"), name.encode()
        extra = struct.pack("<2sHBI", b"up", 5 + len(real), 1, zlib.crc32(raw)) + real
        return member(raw, data, flags=0, extra=extra)

    raw_zip(path, [one(name, data) for name, data in files.items()])


#: How to spoil the wheel, and the finding that must tell of it. None means that no user need know.
UNTIDY = {
    "crlf": (replaced(WHEEL, b"\n", b"\r\n"), None),
    "cr": (replaced(WHEEL, b"\n", b"\r"), None),
    "no-final-newline": (edited(WHEEL, bytes.strip), None),
    "bom": (edited(WHEEL, lambda data: b"\xef\xbb\xbf" + data), "wheel-bom"),
    "utf-16": (edited(WHEEL, lambda data: data.decode().encode("utf-16")), "wheel-bom"),
    "lower-case-keys": (edited(WHEEL, bytes.lower), None),
    "upper-case-value": (replaced(WHEEL, b"false", b"False"), "wheel-file-untidy"),
    "no-root-field": (replaced(WHEEL, b"Root-Is-Purelib: false\n", b""), "wheel-file-untidy"),
    "blank-first-line": (edited(WHEEL, lambda data: b"\n" + data), "wheel-file-untidy"),
    "tags-after-a-blank-line": (replaced(WHEEL, b"Tag", b"\nTag"), "wheel-file-untidy"),
    "stray-text": (edited(WHEEL, lambda data: b"# made by: CMake\n" + data), "wheel-file-untidy"),
    "no-tags": (edited(WHEEL, lambda data: data.partition(b"Tag")[0]), "tags-differ"),
    "stray-tag": (edited(WHEEL, lambda data: data + b"Tag: py3-none-any\n"), "tags-differ"),
    "record-crlf": (replaced(RECORD, b"\n", b"\r\n"), None),
    "record-stale": (replaced(RECORD, b"sha256=", b"sha256=A"), "wrong-record"),
    "record-partial": (edited(RECORD, lambda data: data.split(b"\n", 2)[2]), "wrong-record"),
    "record-empty": (edited(RECORD, lambda data: b""), "wrong-record"),
    "record-of-names": (edited(RECORD, lambda data: b"pkg/__init__.py\n"), "wrong-record"),
    "record-binary": (edited(RECORD, lambda data: b'\xff\0"' * 9), "wrong-record"),
    "record-md5": (replaced(RECORD, b"sha256=", b"md5="), "wrong-record"),
    "record-missing": (lambda path, files: rewrite(write_zip(path, files), without=[RECORD]), "wrong-record"),
    "dot-slash": (renamed(lambda name: f"./{name}"), "untidy-names"),
    "double-slash": (renamed(lambda name: name.replace("/", "/.//")), "untidy-names"),
    "backslashes": (renamed(lambda name: name.replace("/", "\\")), "backslash-names"),
    "folders": (plus(member("pkg/", mode=0o40755), member("./"), member("empty/"), member(f"{INFO}/")), "untidy-names"),
    "folder-without-slash": (plus(member("pkg", mode=0o40755)), "folder-entries"),
    "twice-the-same": (plus(member("pkg/__init__.py")), "repeated-member"),
    "twice-by-scheme": (plus(member("pkg-1.0.data/platlib/pkg/__init__.py")), "repeated-member"),
    "dist-info-case": (renamed(lambda name: name.replace(INFO, "Pkg-1.0.dist-info")), "folder-spelling"),
    "version-spelling": (renamed(lambda name: name.replace("pkg-1.0.", "pkg-1.0.0.")), "folder-spelling"),
    "data-case": (renamed(lambda name: name.replace("pkg-1.0.data", "PKG-1.0.data")), "folder-spelling"),
    "bzip2": (lambda path, files: write_zip(path, files, zipfile.ZIP_BZIP2), "zip-features"),
    "lzma": (lambda path, files: write_zip(path, files, zipfile.ZIP_LZMA), "zip-features"),
    "zip-r": (by_zip(), "name-encoding"),
    "zip64": (by_zip("-fz"), "name-encoding"),
    "data-descriptors": (by_zip(piped=True), "zip-features"),
    "unicode-path": (in_a_code_page, "unicode-path"),
    "no-modes": (each(mode=0), None),
    "date-zero": (each(date=0), "bad-dates"),
    "date-overflowed": (each(date=0xFFFF, time=0xFFFF), "bad-dates"),
    "bytes-before": (wrapped(b"#!/bin/sh\n", b""), "stray-bytes"),
    "bytes-after": (wrapped(b"", b"junk" * 9), "stray-bytes"),
    "bytes-between": (with_a_deleted_member, "stray-bytes"),
    "stale-header": (each(local={"crc": 1, "size": 1}), "stale-header"),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_an_untidy_wheel_gives_the_clean_result(lab, clean, kind):
    spoil, code = UNTIDY[kind]
    spoil(wheel := lab.folder / clean.name, contents(clean))
    result = wheelfix.repair(wheel, lab.out)
    assert code is None or code in {finding.code for finding in result.findings}
    (output,) = lab.out.iterdir()
    assert output.name == clean.name
    found, wanted = contents(output), contents(clean)
    for files in (found, wanted):
        files[RECORD] = sorted(files[RECORD].splitlines())
    assert found == wanted
    assert result.status == "repaired" or output.read_bytes() == wheel.read_bytes()
    lab.install(output)
    assert wheelfix.check(output).findings == ()


def test_show_and_check_read_every_untidy_wheel(lab, clean):
    for kind, (spoil, _) in UNTIDY.items():
        (lab.folder / kind).mkdir()
        spoil(lab.folder / kind / clean.name, contents(clean))
    assert lab.run("show", *UNTIDY).returncode == 0, lab.said
    assert lab.run("check", "--json", *UNTIDY).returncode == 1
    for code in ("wheel-bom", "backslash-names", "wrong-record"):
        lab.assert_found(code, severity="error")


@pytest.mark.parametrize("suffix", [" (1)", "(2)", " (1) (1)"])
def test_a_browsers_suffix_is_dropped(lab, clean, suffix):
    (wheel := lab.folder / f"{clean.stem}{suffix}.whl").write_bytes(clean.read_bytes())
    assert lab.repair(wheel, "--json").name == clean.name
    lab.assert_found("download-name", severity="warning", file=wheel.name)


@pytest.mark.parametrize(
    ("stem", "folder", "result"),
    [
        ("pkg-1.0-7x", "pkg-1.0", "pkg-1.0-7x"),
        ("pkg-1.0+cu12.x", "pkg-1.0+cu12.x", "pkg-1.0+cu12.x"),
        ("pkg-1.0%2Bcpu-1", "pkg-1.0+cpu", "pkg-1.0+cpu-1"),
        ("pkg-1.0+cpu", "pkg-1.0_cpu", "pkg-1.0+cpu"),
        ("my_pkg-1!2.0rc1", "My.Pkg-1!2.0.rc.1", "my_pkg-1!2.0rc1"),
        ("my_pkg-1.0", "my-pkg-1.0", "my_pkg-1.0"),
        ("my__pkg-1.0", "my__pkg-1.0", "my_pkg-1.0"),
        ("pkg-1.0-1+g12ab", "pkg-1.0", "pkg-1.0-1+g12ab"),
        ("pkg-V1.0", "pkg", "pkg-V1.0"),
        ("pkg-1.0", "pkg-0.0.0", "pkg-1.0"),
    ],
)
def test_build_tags_local_versions_and_spellings_survive(lab, stem, folder, result):
    files = {name.replace("pkg-1.0", folder): data for name, data in contents(lab.wheel(lab.chain())).items()}
    name, version, *build = result.split("-")
    files[f"{folder}.dist-info/METADATA"] = f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n".encode()
    output = lab.repair(write_zip(lab.folder / f"{stem}-{CP}-{CP}-linux_x86_64.whl", files))
    assert output.name == f"{result}-{TAG}.whl"
    lines = contents(output)[f"{name}-{version}.dist-info/WHEEL"].decode().splitlines()
    assert [line for line in lines if line.startswith("Build")] == [f"Build: {tag}" for tag in build]
    assert lab.answer(output) == "42"


def test_programs_and_scripts_get_their_mode_bits(lab):
    tool = lab.compile("tool", "int main(void) { return 0; }").read_bytes()
    files = contents(lab.repair(lab.wheel({"pkg/tool": tool, SCRIPT: "#!/bin/sh\n", "pkg/text": ""})))
    for mode in (0, 0o100644, 0o755):
        each(mode=mode)(wheel := lab.folder / f"pkg-1.0-{TAG}.whl", files)
        found = modes(lab.repair(wheel, "--json"))
        lab.assert_found("missing-mode", severity="warning", naming=["pkg/tool", "hello"])
        assert [found["pkg/tool"], found[SCRIPT], found["pkg/text"] & 0o100444] == [0o100755, 0o100755, 0o100444]


@pytest.mark.parametrize(("epoch", "year"), [(0, 1980), (-5, 1980), (10**12, 2107)])
def test_a_source_date_outside_the_zip_range_is_clamped(lab, module, epoch, year):
    output = lab.repair(simple_wheel(lab, module), env={"SOURCE_DATE_EPOCH": epoch})
    with zipfile.ZipFile(output) as archive:
        assert {info.date_time[0] for info in archive.infolist()} == {year}


def test_symlinks_to_files_links_and_folders_become_copies(lab):
    outer = lab.library("libouter.so.1", "int outer(void) { return 42; }")
    wheel = simple_wheel(
        lab, lab.extension("outer()", outer, runpath("$ORIGIN/lib64")), {"pkg/real/libouter.so.1.0": outer}
    )
    links = (
        symlink_member("pkg/lib/libouter.so.1", "../real/./libouter.so.1.0"),
        symlink_member("pkg/lib/libouter.so", "libouter.so.1"),
    )
    output = lab.repair(rewrite(wheel, *links, symlink_member("pkg/lib64", "lib/")), "--json")
    lab.assert_found("symlink-entries", severity="warning")
    assert lab.answer(output) == "42"
    assert contents(output)["pkg/lib64/libouter.so"] == contents(output)["pkg/real/libouter.so.1.0"]
    assert all(mode >> 12 == 0o10 for mode in modes(output).values())


def test_another_distributions_metadata_stays_under_data(lab, module):
    """At the top of the zip it would be a second .dist-info folder."""
    names = ["pkg-1.0.data/platlib/other-2.dist-info/METADATA", "pkg-1.0.data/platlib/words.data/a"]
    output = lab.repair(simple_wheel(lab, module, dict.fromkeys(names, "x")))
    assert set(names) <= set(contents(output)) and lab.answer(output) == "42"


def with_machine(data, machine):
    return data[:18] + struct.pack("<H", machine) + data[20:]


@pytest.mark.parametrize("strip", [[], ["--strip"]], ids=["plain", "strip"])
def test_elf_files_that_are_data_stay_as_they_are(lab, strip):
    module = lab.chain()
    whole = module.read_bytes()
    sh("objcopy", "--only-keep-debug", module, debug := lab.build / "debug")
    sh(need("eu-strip"), "-f", elfutils := lab.build / "eu-debug", "-o", lab.build / "stripped", module)
    no_code = lab.library("data.so", "int datum = 1;", "-nostdlib", "-g")
    sh(need("eu-strip"), "-f", data_debug := lab.build / "data-debug", no_code)
    data = {
        "pkg/native.debug": debug.read_bytes(),
        f"pkg/.debug/native{SUFFIX}": debug.read_bytes(),
        f"pkg/debug/native{SUFFIX}": elfutils.read_bytes(),
        "pkg/libdata.so.debug": data_debug.read_bytes(),
        "pkg/start.o": lab.compile("start.o", "int f(void) { return g(); }", "-c").read_bytes(),
        "pkg/kernel.cubin": with_machine(whole, 190),
        "pkg/libkernel.so": with_machine(whole, 224),
        "pkg/probe.bpf": with_machine(whole, 247)[:900],
        "pkg/tests/libcut.so": whole[:3000],
        "pkg/samples/magic": b"\x7fELF",
        "pkg/noise.bin": b"\x7fELF" + bytes(range(256)),
        "pkg/tests/wild.so": whole[:56] + b"\xff\xff" + whole[58:] + bytes(4 << 20),
        "pkg/libscript.so": b"INPUT(libouter.so.1)",
        f"__MACOSX/pkg/._native{SUFFIX}": b"\0\5\x16\7\0\2\0\0Mac OS X",
    }
    wheel = simple_wheel(lab, module, data)
    output = lab.repair(wheel, "--json", *strip)
    lab.assert_found("broken-elf-data", severity="warning", file="pkg/tests/libcut.so")
    assert {name: contents(output)[name] for name in data} == data
    assert lab.answer(output) == "42"
    assert lab.run("check", output).returncode == 0, lab.said


def test_a_macos_wheel_in_a_folder_is_copied_through(lab):
    wheel = lab.wheel({"pkg/native.abi3.so": b"\xcf\xfa\xed\xfe"}, tag="cp310-abi3-macosx_11_0_arm64")
    assert lab.repair(wheel.parent).read_bytes() == wheel.read_bytes()


def test_metadata_in_another_encoding_is_kept(lab, module):
    text = b"Metadata-Version: 2.1\r\nName: pkg\r\nVersion: 1.0\r\nAuthor: Andr\xe9\r\n\r\n" + b"line\n" * 200_000
    output = lab.repair(rewrite(simple_wheel(lab, module), member(METADATA, text), without=[METADATA]))
    assert contents(output)[METADATA] == text
