#!/usr/bin/env python3
"""Measure how many of a Debian release's libraries --retarget can lower.

    scripts/retarget_reach.py [--suite trixie] [--cache DIR] [--load] [PACKAGE...]

The sample is every library of the packages and of all that they depend on, except glibc's and GPU drivers. They go into
one wheel, which is lowered to manylinux_2_28 with the system's libstdc++, and to manylinux_2_17 with a private one.
With --load, the real loader of that glibc then binds every symbol of the result. CC should be as new as the release's
compiler. Needs wheelfix installed, and what scripts/debian-root and `wheelfix check --oldest` need.
"""

import argparse
import base64
import hashlib
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from wheelfix._elf.facts import read_elf
from wheelfix._platforms.libraries import driver_reason, is_libc

SCRIPTS = Path(__file__).parent
#: FFmpeg, GDAL, OpenCV, gRPC, Fortran's runtime with OpenBLAS, PostgreSQL's client and curl, as Debian 13 names them.
OPENCV = "calib3d core dnn highgui imgcodecs imgproc ml objdetect photo stitching video videoio"
PACKAGES = ["libavdevice61", "libgdal36", *(f"libopencv-{part}410" for part in OPENCV.split()), "libgrpc++1.51t64"]
PACKAGES += ["libgfortran5", "libopenblas0-pthread", "libpq5", "libcurl4t64"]
#: For each glibc, the runtimes that stay with the system.
TARGETS = {"2.28": {"libstdc++.so.6", "libgcc_s.so.1"}, "2.17": {"libgcc_s.so.1"}}


def libraries_of(root: Path) -> dict[str, Path]:
    """Map each SONAME to its folder. A file in a subfolder is a plugin, unless a DT_NEEDED entry names it."""
    top = root / "usr/lib/x86_64-linux-gnu"
    folders: dict[str, Path] = {}
    links: dict[str, list[str]] = {}
    for path in sorted(top.rglob("lib*.so*"), key=lambda path: (len(path.parts), path)):
        elf = read_elf(str(path)) if path.is_file() and root in path.resolve().parents else None
        if (
            elf
            and elf.soname == path.name
            and not (path.name in folders or is_libc(path.name) or driver_reason(path.name))
        ):
            folders[path.name], links[path.name] = path.parent, [link.name for link in elf.needed]
    names = [name for name, folder in folders.items() if folder == top]
    for name in names:
        names += [link for link in links[name] if link in folders and link not in names]
    return {name: folders[name] for name in names}


def empty_wheel(folder: Path) -> Path:
    """Make a wheel with one binary that needs nothing."""
    source = b"int nothing;"
    subprocess.run(["cc", "-shared", "-nostdlib", "-xc", "-", "-o", folder / "stub.so"], input=source, check=True)
    files = {
        "sample/stub.so": (folder / "stub.so").read_bytes(),
        "sample-1.dist-info/METADATA": b"Metadata-Version: 2.1\nName: sample\nVersion: 1\n",
        "sample-1.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
    }
    digests = {
        name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=") for name, data in files.items()
    }
    record = "".join(f"{name},sha256={digests[name].decode()},{len(data)}\n" for name, data in files.items())
    with zipfile.ZipFile(path := folder / "sample-1-py3-none-linux_x86_64.whl", "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
        archive.writestr("sample-1.dist-info/RECORD", record + "sample-1.dist-info/RECORD,,\n")
    return path


def run_wheelfix(*arguments: object) -> list[dict[str, Any]]:
    """Return the errors of a command, and print which loader it ran, if any."""
    done = subprocess.run([sys.executable, "-m", "wheelfix", *map(str, arguments), "--json"], capture_output=True)
    if not done.stdout:
        raise SystemExit(done.stderr.decode())
    report = json.loads(done.stdout)
    findings = [finding for entry in (report, *report.get("wheels", [])) for finding in entry.get("findings", [])]
    for finding in (finding for finding in findings if finding["code"] == "loaded-by"):
        print(f"  {finding['message']}")
    return [finding for finding in findings if finding["severity"] == "error"]


def lower(root: Path, libraries: dict[str, Path], glibc: str, folder: Path) -> dict[str, list[str]]:
    """Write a wheel of all that can be lowered into folder/out. Return the symbols that stop each of the others."""
    arguments = ["repair", empty_wheel(folder), "-w", folder / "out", "-z0", "--sysroot", root, "--allow-execstack"]
    arguments += ["--retarget", "--plat", f"manylinux_{glibc.replace('.', '_')}_x86_64"]
    arguments += [f"--lib-dir={path}" for path in dict.fromkeys(libraries.values())]
    refused: dict[str, list[str]] = {}
    while True:
        kept = [name for name in libraries if name not in refused]
        choices = [f"--vendor={name}" for name in kept] + [f"--exclude={name}" for name in refused]
        # An included library keeps its name, which a private runtime must not.
        errors = run_wheelfix(*arguments, *choices, *(f"--include={name}" for name in kept if name != "libstdc++.so.6"))
        if not errors:
            return refused
        for error in errors:
            if error["code"] != "cannot-retarget" or error["file"] not in libraries:
                raise SystemExit(f"{error['code']}: {error['message']}")
            refused.setdefault(error["file"], []).extend(error["symbols"] or error["details"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("packages", nargs="*", default=PACKAGES, metavar="PACKAGE")
    parser.add_argument("--suite", default="trixie")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/wheelfix/retarget-reach")
    parser.add_argument("--load", action="store_true")
    given = parser.parse_args()
    cache, unloadable = given.cache.resolve(), False
    root = cache / f"{given.suite}-{hashlib.sha256(' '.join(given.packages).encode()).hexdigest()[:8]}"
    if not root.exists():
        subprocess.run([SCRIPTS / "debian-root", given.suite, root, *given.packages], check=True)
    every = libraries_of(root)
    for glibc, left_out in TARGETS.items():
        libraries = {name: path for name, path in every.items() if name not in left_out}
        with tempfile.TemporaryDirectory() as folder:
            refused = lower(root, libraries, glibc, Path(folder))
            lowered = len(libraries) - len(refused)
            print(f"glibc {glibc}: {lowered} of {len(libraries)} libraries, {lowered / len(libraries):.1%}")
            for name, symbols in sorted(refused.items()):
                print(f"  {name}: {' '.join(symbols)}")
            if given.load:
                errors = run_wheelfix("check", Path(folder, "out"), "--oldest", "--allow-execstack")
                print(f"  errors on loading: {len(errors)}", *(error["message"] for error in errors), sep="\n    ")
                unloadable |= bool(errors)
    return int(unloadable)


if __name__ == "__main__":
    sys.exit(main())
