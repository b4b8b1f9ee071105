"""Newer compilers and other glibc builds from conda-forge, for the tests of retargeting. `cached` is the fixture."""

import os
import sys

import pytest

from wheelfix._elf.arch import ARCHES

from support.lab import PROJECT, need, sh

_CONDA_ARCH = {"x86_64": "64", "aarch64": "aarch64"}


def _conda(cached, name, *arguments):
    command = [sys.executable, PROJECT / "scripts/conda_prefix.py"]
    return cached(f"conda-{name}", lambda folder: sh(*command, folder, *arguments))


def sysroot(cached, arch, glibc):
    """A real build of that glibc, with its headers."""
    prefix = _conda(cached, f"sysroot-{arch}-{glibc}", f"sysroot_linux-{_CONDA_ARCH[arch]}={glibc}")
    return prefix / f"{arch}-conda-linux-gnu/sysroot"


def newest(cached, tool):
    """The gcc or g++ of GCC 16, which builds against glibc 2.39 and its own libstdc++."""
    prefix = _conda(cached, "gcc-16-glibc-2.39", "gxx_linux-64=16", "sysroot_linux-64=2.39")
    return str(prefix / "bin" / f"x86_64-conda-linux-gnu-{tool}")


def natively(cached, program):
    """The command that runs a program built by `newest` on the glibc and libstdc++ that it was built against."""
    prefix = newest(cached, "gcc").rpartition("/bin/")[0]
    libraries = f"{prefix}/x86_64-conda-linux-gnu/sysroot/lib64"
    return [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{prefix}/lib", program]


def emulated(cached, glibc):
    """The start of a command that runs an aarch64 program on that glibc."""
    root = sysroot(cached, "aarch64", glibc)
    # Unlike Debian's, this libgcc_s loads on any glibc.
    unwinder = _conda(cached, "libgcc-aarch64", "--arch", "aarch64", "--no-deps", "libgcc") / "lib"
    return [need("qemu-aarch64-static"), "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib64:{unwinder}"]


def under_qemu(arch):
    """The start of a command that runs a program on the glibc of Debian's cross compiler."""
    return [need(f"{ARCHES[arch].qemu}-static"), "-L", f"/usr/{arch}-linux-gnu"]


def plat(glibc, arch="x86_64"):
    """The arguments that retarget to this glibc."""
    return ["--retarget", "--plat", f"manylinux_{glibc.replace('.', '_')}_{arch}"]


def debian_testing(cached):
    """A sysroot with the glibc of Debian testing, 2.43 or later, and its headers."""
    need("apt-get")
    if not (os.environ.get("CI") or os.path.exists("/usr/share/keyrings/debian-archive-keyring.gpg")):
        pytest.skip("debian-archive-keyring is not installed")
    return cached("debian-testing", lambda folder: sh(PROJECT / "scripts/debian-root", "testing", folder, "libc6-dev"))
