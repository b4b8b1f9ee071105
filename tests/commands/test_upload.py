"""check --pypi, what installers refuse, and the format problems that a repair corrects."""

import json
import os
import struct
import subprocess
import sys
import zipfile

import pytest

import wheelfix

from support.lab import CP, INFO, MODULE, assert_found, contents, environment, need, select, sh, write_zip

TAG = f"{CP}-{CP}-manylinux_2_5_x86_64.manylinux1_x86_64"
HEAD = "Metadata-Version: 2.4\nName: pkg\nVersion: 1.0\n"
RECORD = f"{INFO}/RECORD"


def findings(wheel, **options):
    return wheelfix.check(wheel, wheelfix.Options(**options)).findings


def errors(wheel, **options):
    return {finding["code"] for finding in select(findings(wheel, **options), severity="error")}


def pure(lab, files=(), tag="py3-none-any", **options):
    return lab.wheel({"pkg/__init__.py": "", **dict(files)}, tag=tag, pure=True, **options)


def compiled(lab, files=(), **options):
    return lab.wheel({"pkg/__init__.py": "", MODULE: lab.extension("42"), **dict(files)}, tag=TAG, **options)


def with_files(wheel, changes):
    """Replace members without updating RECORD."""
    return write_zip(wheel, contents(wheel) | changes)


def with_metadata(lab, data):
    """A pure wheel with exactly this METADATA and a correct RECORD."""
    wheel = pure(lab)
    write_zip(wheel, contents(wheel) | {f"{INFO}/METADATA": data if isinstance(data, bytes) else data.encode()})
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(lab.folder / "tree")
    sh(sys.executable, "-m", "wheel", "pack", lab.folder / "tree", "-d", wheel.parent)
    return wheel


@pytest.mark.parametrize(
    ("platform", "accepted"),
    [
        ("manylinux_2_28_riscv64", True),
        ("manylinux2014_ppc64", True),
        ("musllinux_1_2_armv7l", True),
        ("linux_armv7l", True),
        ("macosx_11_0_arm64", True),
        ("android_24_arm64_v8a", True),
        ("win_arm64", True),
        ("linux_x86_64", False),
        ("manylinux_2_17_x86_64.linux_x86_64", False),
        ("manylinux_2_36_loongarch64", False),
        ("manylinux2010_aarch64", False),
        ("musllinux_1_2_ppc64", False),
        ("macosx_11_1_arm64", False),
        ("freebsd_14_amd64", False),
    ],
)
def test_platform_tags(lab, platform, accepted):
    assert errors(pure(lab, tag=f"py3-none-{platform}"), pypi=True) == (set() if accepted else {"pypi-name"})


def test_a_local_version_is_rejected(lab):
    wheel = pure(lab)
    files = {name.replace("-1.0.", "-1.0+cpu."): data for name, data in contents(wheel).items()}
    local = write_zip(wheel.with_name("pkg-1.0+cpu-py3-none-any.whl"), files)
    assert_found(findings(local, pypi=True), "pypi-name", naming=["1.0+cpu"])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ("License-File: LICENSE\n", "licenses/LICENSE"),
        ("License: MIT\nLicense-Expression: MIT\n", "License-Expression"),
        ("License-Expression: Mine\n", "Mine"),
        (f"Summary: {'x' * 513}\n", "512"),
        ("Classifier: Private :: Do Not Upload\n", "Private"),
        ("Classifier: Natural Language :: Ukranian\n", "deprecated"),
        ("Requires-Dist: a @ https://example.org/a.whl\n", "example.org"),
        ("Provides-Dist: a b\n", "a b"),
        ("Author-email: Some One <nobody>\n", "nobody"),
        ("Maintainer-email: root@build.local\n", "build.local"),
        ("Home-page: example.org\n", "example.org"),
        ("Project-URL: Source, git@example.org:a\n", "git@"),
        (f"Project-URL: {'x' * 33}, https://example.org\n", "32"),
        ("Description-Content-Type: text/html\n", "text/html"),
        ("Colour: red\n", "colour"),
        ("\nTitle\n=====\n`open\n", "reStructuredText"),
    ],
)
def test_metadata_that_installers_take_and_pypi_rejects(lab, fields, named):
    wheel = pure(lab, metadata=fields)
    assert errors(wheel) == set()
    assert_found(findings(wheel, pypi=True), "pypi-metadata", severity="error", naming=[named])


@pytest.mark.parametrize(
    ("version", "fields", "expected"),
    [
        ("2.5", "Import-Name: pkg\n", []),
        ("2.5", "Classifier: Private :: Do Not Upload\n", ["pypi-metadata"]),
        ("2.6", "", ["pypi-metadata"]),
    ],
)
def test_the_newest_metadata_version_that_pypi_takes_is_checked_like_any_other(lab, version, fields, expected):
    wheel = with_metadata(lab, HEAD.replace("2.4", version) + fields)
    assert [finding.code for finding in findings(wheel, pypi=True)] == expected


def test_rich_metadata_passes_in_silence_as_it_passes_twine(lab):
    fields = (
        "License-Expression: MIT\nLicense-File: docs/LICENSE\nClassifier: Typing :: Typed\nRequires-Dist: a>=1\n"
        "Author-email: Zoë <z.o+e@mail.example.org>, b@example.org\nProject-URL: Source, https://example.org:8443/a\n"
        "Description-Content-Type: text/x-rst\n\nTitle\n=====\n\nText.\n"
    )
    scripts = "[console_scripts]\nmy-tool.2 = pkg:main [extra]\n[other]\nany name = 100%\n"
    wheel = pure(lab, {f"{INFO}/licenses/docs/LICENSE": "", f"{INFO}/entry_points.txt": scripts}, metadata=fields)
    assert findings(wheel, pypi=True) == ()
    assert "PASSED" in sh(need("twine"), "--no-color", "check", "--strict", wheel)


def test_the_placeholders_of_old_setuptools_pass(lab):
    fields = "Home-page: UNKNOWN\nAuthor-email: UNKNOWN\nDescription-Content-Type: UNKNOWN\n\nUNKNOWN\n"
    assert findings(pure(lab, metadata=fields), pypi=True) == ()


def test_a_licence_file_counts_only_from_metadata_2_4(lab):
    assert errors(with_metadata(lab, HEAD.replace("2.4", "2.1") + "License-File: LICENSE\n"), pypi=True) == set()


def test_without_the_renderer_a_description_does_not_pass_in_silence(lab):
    code = "import sys; sys.modules['readme_renderer'] = None; from wheelfix.__main__ import run; run()"
    report = json.loads(sh(sys.executable, "-c", code, "check", "--pypi", "--json", pure(lab, metadata="\nText.\n")))
    assert_found(report["wheels"][0]["findings"], "check-skipped", severity="warning")


def test_a_script_name_with_a_space_is_rejected_only_by_pypi(lab):
    wheel = pure(lab, {f"{INFO}/entry_points.txt": "[gui_scripts]\nmy tool = pkg:main\n"})
    assert (errors(wheel), errors(wheel, pypi=True)) == (set(), {"pypi-metadata"})


def installs(lab, wheel):
    """Whether uv and pip both install the wheel, when they find it as they would on an index."""
    common = ["install", "--no-index", "--find-links", wheel.parent, "--target", lab.prefix, "pkg"]
    commands = [[need("uv"), "--no-cache", "pip", *common, "-p", sys.executable], [need("pip"), *common]]
    env = environment({"PIP_CONFIG_FILE": os.devnull})
    return all(subprocess.run(command, capture_output=True, env=env).returncode == 0 for command in commands)


@pytest.mark.parametrize(
    ("metadata", "installable"),
    [
        (HEAD.replace("pkg", "PKG").replace("1.0", "1.0.0") + "Requires-Python: >=3.6,\n", True),
        (HEAD + "Requires-Python: >=3.6.*\n", False),
        (HEAD.replace("pkg", "other"), False),
        (HEAD.replace("1.0", "2.0"), False),
        (HEAD.replace("1.0", "1.0+cpu"), False),
        (HEAD + "Requires-Dist: a >=1.*; python_version < '3'\n", False),
        (HEAD + "Requires-Python: three\n", False),
        ("\ufeff" + HEAD, False),
        (HEAD.encode() + b"Author: Zo\xeb\n", False),
    ],
)
def test_metadata_fails_a_plain_check_where_a_real_installer_refuses_it(lab, metadata, installable):
    wheel = with_metadata(lab, metadata)
    assert installs(lab, wheel) == installable
    assert errors(wheel) == (set() if installable else {"uninstallable"})


@pytest.mark.parametrize("lines", ["a = pkg", "nonsense", "a = pkg:f\na = pkg:g", "../a = pkg:f"])
def test_entry_points_fail_a_plain_check_where_a_real_installer_refuses_them(lab, lines):
    wheel = pure(lab, {f"{INFO}/entry_points.txt": f"[console_scripts]\n{lines}\n"})
    assert not installs(lab, wheel)
    assert errors(wheel) == {"uninstallable"}


def in_record(change):
    return lambda wheel: with_files(wheel, {RECORD: change(contents(wheel)[RECORD])})


def on_first_member(**attributes):
    def spoil(wheel):
        (name, data), *others = contents(wheel).items()
        info = zipfile.ZipInfo(name)
        for key, value in attributes.items():
            setattr(info, key, value)
        return write_zip(wheel, {info: data, **dict(others)})

    return spoil


def with_a_folder_twice(wheel):
    with pytest.warns(UserWarning, match="Duplicate"):
        return write_zip(wheel, {zipfile.ZipInfo("pkg/"): b"", zipfile.ZipInfo("pkg/"): b"", **contents(wheel)})


def streamed(wheel):
    """zipfile writes data descriptors where it cannot seek."""
    code = (
        "import sys, zipfile; a = zipfile.ZipFile(sys.argv[1])\n"
        "with zipfile.ZipFile(sys.stdout.buffer, 'w') as b: [b.writestr(i, a.read(i)) for i in a.infolist()]"
    )
    wheel.write_bytes(subprocess.run([sys.executable, "-c", code, wheel], capture_output=True, check=True).stdout)


def with_a_wrong_count(wheel):
    data = wheel.read_bytes()
    wheel.write_bytes(data[:-14] + b"\0\0" + data[-12:])


def with_a_header_as_comment(wheel):
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.comment = b"PK\3\4"


FORMS = {
    "a wrong count": with_a_wrong_count,
    "a header as the comment": with_a_header_as_comment,
    "a blank line in RECORD": in_record(lambda data: data + b"\n"),
    "a BOM in RECORD": in_record(lambda data: b"\xef\xbb\xbf" + data),
    "a folder in RECORD": in_record(lambda data: data + b"pkg/,,\n"),
    "RECORD without itself": in_record(lambda data: data.replace(f"{RECORD},,\n".encode(), b"")),
    "a comment": on_first_member(comment=b"hello"),
    "a repeated extra field": on_first_member(extra=struct.pack("<HHBI", 0x7075, 5, 1, 0) * 2),
    "a folder twice": with_a_folder_twice,
    "data descriptors": streamed,
    "bzip2": lambda wheel: write_zip(wheel, contents(wheel), zipfile.ZIP_BZIP2),
    "trailing bytes": lambda wheel: wheel.write_bytes(wheel.read_bytes() + b"x"),
    "leading bytes": lambda wheel: wheel.write_bytes(b"x" + wheel.read_bytes()),
    "another spelling": lambda wheel: write_zip(
        wheel, {k.replace(INFO, f"P{INFO[1:]}"): v for k, v in contents(wheel).items()}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_repair_mends_the_forms_that_pypi_rejects(lab, form):
    wheel = compiled(lab)
    FORMS[form](wheel)
    assert "pypi-archive" in errors(wheel, pypi=True)
    assert findings(lab.repair(wheel), pypi=True) == ()


def test_forms_that_pypi_takes_pass_and_are_left_alone(lab):
    wheel = compiled(lab, {"pkg/naïve.txt": ""})
    files = contents(wheel)
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"hello"
        archive.writestr("pkg/", b"")
        for name, data in files.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(data)
    assert findings(wheel, pypi=True) == ()
    assert lab.report("repair", wheel, "-w", lab.out)["status"] == "unchanged"


def test_a_repair_normalises_the_name_and_its_folders(lab):
    files = {"pkg/__init__.py": "", MODULE: lab.chain(), "My.Pkg-1.0.data/data/share/note": "kept"}
    wheel = lab.wheel(files, name="My.Pkg")
    assert_found(findings(wheel, pypi=True), "pypi-name", naming=["my_pkg"])
    repaired = lab.repair(wheel)
    assert repaired.name.startswith("my_pkg-1.0-")
    assert findings(repaired, pypi=True) == ()
    assert lab.answer(repaired) == "42"
    assert (lab.prefix / "share/note").read_text() == "kept"


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_repair_stays_within_the_compression_ratio(lab, method):
    zeros = bytes(65 << 20)
    wheel = compiled(lab, {"pkg/zeros": zeros})
    wheel = write_zip(wheel.with_name(f"pkg-1.0-{CP}-{CP}-manylinux_2_28_x86_64.whl"), contents(wheel), method)
    assert errors(wheel, pypi=True) == (set() if method == zipfile.ZIP_STORED else {"pypi-archive"})
    repaired = lab.repair(wheel)
    assert errors(repaired, pypi=True) == set()
    assert repaired.stat().st_size < 3 << 20
    assert contents(repaired)["pkg/zeros"] == zeros


def test_a_wheel_over_the_default_limit_fails_only_the_upload_check(lab):
    wheel = pure(lab)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("pkg/large", bytes(100 << 20))
    assert errors(wheel, pypi=True) - errors(wheel) >= {"over-pypi-limit"}


def test_a_variant_label_is_kept_through_a_repair_and_is_not_for_pypi(lab):
    wheel = lab.wheel({"pkg/__init__.py": "", MODULE: lab.chain(), f"{INFO}/variant.json": "{}"})
    repaired = lab.repair(wheel.rename(wheel.with_name(f"pkg-1.0-7-{CP}-{CP}-linux_x86_64-cu13.1.whl")))
    assert repaired.name.startswith(f"pkg-1.0-7-{CP}-{CP}-manylinux") and repaired.name.endswith("_x86_64-cu13.1.whl")
    assert contents(repaired)[f"{INFO}/variant.json"] == b"{}"
    assert (errors(repaired), errors(repaired, pypi=True)) == (set(), {"pypi-name"})


def test_a_label_without_variant_json_is_a_wrong_file_name(lab):
    wheel = compiled(lab)
    lab.refuse_with("bad-name", wheel.rename(wheel.with_name(f"{wheel.stem}-copy.whl")))


def test_a_source_distribution_is_passed_over_with_a_note(lab):
    wheel = lab.wheel({"pkg.py": ""}, tag="py3-none-any", pure=True)
    (sdist := wheel.with_name("pkg-1.0.tar.gz")).write_bytes(b"")
    assert lab.run("check", "--pypi", wheel, sdist).returncode == 0
    lab.assert_said("source distribution", "2 files: 1 passed, 1 skipped")
    assert lab.codes("check", sdist, "--pypi") == {"sdist-skipped"}
    assert lab.run("check", sdist).returncode == lab.run("check", "--pypi", "absent.tar.gz").returncode == 1
