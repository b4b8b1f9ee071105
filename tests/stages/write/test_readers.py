"""What wheelfix writes is read alike by zipfile, unzip, wheel, installer, pip and uv."""

import random
import sys
import zipfile

import pytest

from support.lab import ASK, MODULE, Lab, contents, need, sh, write_zip
from support.zips import RECORD

NAMES = ["a,b.txt", 'say "hi".txt', "it's.txt", " space ", "é/日本語.txt", "😀", "-rf", "100%", "[x]*?"]


@pytest.fixture(scope="module", params=[[], ["-z", "0"], ["-z", "9"]], ids=["default", "stored", "level-9"])
def output(request, tmp_path_factory):
    """From an LZMA input: members that are empty, incompressible, large or oddly named, and vendored libraries."""
    lab = Lab(tmp_path_factory.mktemp("readers"))
    files = {f"pkg/{name}": name for name in NAMES} | {"pkg/__init__.py": "", MODULE: lab.chain()}
    files |= {"pkg/noise": random.Random(0).randbytes(50_000), "pkg/large": b"0123456789" * 900_000}
    wheel = lab.wheel(files)
    output = lab.repair(write_zip(wheel, contents(wheel), zipfile.ZIP_LZMA), *request.param)
    lab.deploy()
    assert all(contents(output)[f"pkg/{name}"] == name.encode() for name in NAMES)
    return output


def by_zipfile(lab, wheel):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(lab.platlib)


def by_unzip(lab, wheel):
    sh(need("unzip"), "-q", wheel, "-d", lab.platlib, env={"LC_ALL": "C.UTF-8"})


def by_wheel(lab, wheel):
    sh(sys.executable, "-m", "wheel", "unpack", wheel, "-d", lab.folder)
    (lab.folder / "pkg-1.0").rename(lab.platlib)


def by_installer(lab, wheel):
    lab.install(wheel)


def by_pip(lab, wheel):
    flags = ["--isolated", "--no-index", "--no-compile", "--disable-pip-version-check"]
    sh(sys.executable, "-m", "pip", "install", *flags, "--target", lab.platlib, wheel)


def by_uv(lab, wheel):
    flags = ["--no-config", "--offline", "--no-cache", "--python", sys.executable]
    sh(need("uv"), "pip", "install", *flags, "--target", lab.platlib, wheel)


@pytest.mark.parametrize("unpack", [by_zipfile, by_unzip, by_wheel, by_installer, by_pip, by_uv])
def test_every_reader_gets_the_same_working_files(lab, output, unpack):
    lab.platlib.parent.mkdir(parents=True)
    unpack(lab, output)
    files = contents(output)
    assert [name for name in files if name != RECORD and (lab.platlib / name).read_bytes() != files[name]] == []
    assert lab.python(ASK) == "42"


def test_the_zip_has_only_what_pypi_takes(output):
    with zipfile.ZipFile(output) as archive:
        infos = archive.infolist()
    assert {info.compress_type for info in infos} <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
    assert not any(info.flag_bits & 8 or info.is_dir() or info.extra or info.comment for info in infos)
    assert len({info.filename for info in infos}) == len(infos) and infos[-1].filename == RECORD
