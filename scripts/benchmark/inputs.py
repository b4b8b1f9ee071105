"""Build the benchmark's inputs from PyPI's releases: real wheels as their builds leave them."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Package(NamedTuple):
    """A benchmark input, and how to build it."""

    title: str
    requirement: str
    #: Debian packages to compile against. With none, the published wheel is taken and its repair undone.
    headers: tuple[str, ...] = ()
    #: What auditwheel must be told to leave alone, since it does not find these inside the wheel.
    auditwheel_excludes: tuple[str, ...] = ()
    #: A member of the published wheel that is made to need libyaml, so that a repair must patch it.
    linked_member: str | None = None


PACKAGES = {
    "pyyaml": Package("PyYAML", "pyyaml==6.0.5", ("libyaml-dev",)),
    "cffi": Package("cffi", "cffi==2.1.1", ("libffi-dev",)),
    "psycopg2": Package("psycopg2", "psycopg2==2.9.13", ("libpq-dev",)),
    "lxml": Package("lxml", "lxml==6.2.1", ("libxml2-dev", "libxslt1-dev")),
    "pillow": Package(
        "Pillow",
        "pillow==13.0.0",
        ("libjpeg-dev", "libtiff-dev", "libwebp-dev", "libfreetype-dev", "liblcms2-dev", "libopenjp2-7-dev"),
    ),
    "h5py": Package("h5py", "h5py==3.16.0", ("libhdf5-dev",)),
    "av": Package("PyAV", "av==12.3.0", ("libavcodec-dev", "libavformat-dev", "libavdevice-dev", "libavfilter-dev")),
    "scipy": Package("SciPy", "scipy==1.17.1"),
    "torch": Package(
        "torch", "torch==2.13.0", (), ("lib*torch*", "libc10*", "libshm*", "libgomp*", "libbackend*", "libjit*")
    ),
    "tensorflow-cpu": Package("TensorFlow", "tensorflow-cpu==2.22.0", linked_member="tensorflow/libtensorflow_cc.so.2"),
}
#: These have a row of their own, outside the means, and only `repair` is timed.
GIANTS = ("tensorflow-cpu",)


def tool(*words: object, **env: str) -> None:
    """Run `python -m` with these arguments and extra variables."""
    subprocess.run([sys.executable, "-m", *map(str, words)], check=True, env=os.environ | env, stdout=sys.stderr)


def wheel_of(name: str, store: Path) -> Path:
    """Return STORE/NAME/*.whl, building it if needed. Libraries that Debian lacks lie in libs/ beside it."""
    folder, package = store / name, PACKAGES[name]
    if not folder.exists():
        store.mkdir(parents=True, exist_ok=True)
        print(f"building {package.requirement}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=store) as scratch:
            result = Path(scratch, "result")
            result.mkdir()
            if package.headers:
                # Optimising would only make the build slower: the repair's work is in the libraries.
                arguments = ["--no-deps", "--no-binary", name, "--wheel-dir", result, package.requirement]
                tool("pip", "wheel", "--quiet", *arguments, CFLAGS="-O0 -g0")
            else:
                _unrepair(name, package, Path(scratch), result)
            result.rename(folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def _unrepair(name: str, package: Package, scratch: Path, result: Path) -> None:
    tool("pip", "download", "--quiet", "--no-deps", "--only-binary", name, "--dest", scratch, package.requirement)
    tool("wheel", "tags", "--remove", "--platform-tag", "linux_x86_64", *scratch.glob("*.whl"))
    tool("wheel", "unpack", "--dest", scratch / "unpacked", *scratch.glob("*.whl"))
    (tree,) = (scratch / "unpacked").iterdir()
    if (tree / f"{name}.libs").exists():
        shutil.move(tree / f"{name}.libs", result / "libs")
    if package.linked_member:
        subprocess.run(["patchelf", "--add-needed", "libyaml-0.so.2", tree / package.linked_member], check=True)
    tool("wheel", "pack", "--dest-dir", result, tree)


def siblings(wheel: Path, number: int, folder: Path) -> list[Path]:
    """Copy a wheel under different build tags, to stand for one release's wheels with the same libraries."""
    for build in range(1, number + 1):
        tool("wheel", "tags", "--remove", "--build", build, shutil.copy(wheel, folder))
    return sorted(folder.glob("*.whl"))
