"""Which Python builds accept a wheel's tags, and which extension suffixes each of them imports.

The rules are those of CPython's Python/dynload_shlib.c and PEP 803.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._platforms.libc import MUSL, Libc

STABLE_ABIS = ("abi3", "abi3t")
#: Python 3.15 brought abi3t, and stable suffixes that name a platform.
ABI3T_MINOR = 15
_FIRST_FREE_THREADED = 13
#: An open-ended tag is tried against every minor version below this.
_MINOR_LIMIT = 30
_SUFFIX = re.compile(
    r"""(?P<module>.+?) (?: \.
        (?: cpython-(?P<cpython>\d{2,3})(?P<flags>[a-z]*)
          | pypy(?P<pypy>\d{2,3})-(?P<pypy_abi>pp\d+)
          | graalpy(?P<graalpy_abi>\d+)-(?P<graalpy>\d{2,3})-native
          | (?P<stable>abi3t?)
        ) (?: -(?P<triplet>[\w-]+) )?
    )? \.so""",
    re.VERBOSE,
)
#: PyPy has its own names for some architectures.
_PYPY_PROCESSORS = {"i686": "x86", "ppc64": "ppc_64", "ppc64le": "ppc_64"}


class PythonBuild(NamedTuple):
    """One build of Python, as an interpreter tag and an ABI tag."""

    interpreter: str
    abi: str

    @property
    def minor(self) -> int | None:
        """The minor version, if this is CPython 3."""
        match = re.fullmatch(r"cp3(\d{1,3})", self.interpreter)
        return int(match[1]) if match else None

    @property
    def is_free_threaded(self) -> bool:
        return bool(re.fullmatch(r"cp\d+td?", self.abi))


class Suffix(NamedTuple):
    """An extension module's suffix, such as .cpython-311-x86_64-linux-gnu.so. All fields are empty for `.so`."""

    #: The one build of Python that it is for.
    python: PythonBuild | None = None
    #: abi3 or abi3t.
    stable_abi: str = ""
    triplet: str = ""

    @property
    def oldest_minor(self) -> int:
        """For a stable suffix, the first Python 3 that imports it."""
        return ABI3T_MINOR if self.stable_abi == "abi3t" or self.triplet else 2

    def is_imported_by(self, python: PythonBuild) -> bool:
        """Tell whether this Python imports such a file, if it runs on the platform of the triplet."""
        minor = python.minor
        if self.python:
            # Since 3.8, a debug build also imports the modules of a release build.
            debug = [f"{self.python.abi}d"] if minor and minor >= 8 else []
            return python.interpreter == self.python.interpreter and python.abi in (self.python.abi, "none", *debug)
        if not self.stable_abi:
            return True
        if minor is None or minor < self.oldest_minor:
            return False
        return self.stable_abi == "abi3t" or not python.is_free_threaded or minor < ABI3T_MINOR

    def triplets(self, arch: str, libc: Libc) -> list[str]:
        """List the triplets with which a Python on this platform imports such a file, the usual one first."""
        gnu = ARCHES[arch].triplet
        own = gnu.replace("gnu", "musl") if libc is MUSL else gnu
        if self.python is None:
            return [own, ""]
        if self.python.interpreter.startswith("graalpy"):
            return [f"{arch}-linux"]
        minor = self.python.minor
        if minor is None:
            processors = [_PYPY_PROCESSORS.get(arch, arch), arch, gnu.partition("-")[0]]
            systems = [own.partition("-")[2], gnu.partition("-")[2], "linux-gnu"]
            return [f"{processor}-{system}" for processor in processors for system in systems]
        # CPython has named the platform since 3.5, musl since 3.11, and the newest architectures later still.
        bare = [""] if minor < 5 or (minor < 12 and arch in ("riscv64", "loongarch64")) else []
        return [own, *([gnu] if minor < 11 else []), *bare]


def split_suffix(path: str) -> tuple[str, Suffix] | None:
    """Split an extension's path into the module's path and the suffix. Return None if it does not end in `.so`."""
    match = _SUFFIX.fullmatch(path)
    if match is None:
        return None
    python = None
    if version := match["cpython"]:
        python = PythonBuild(f"cp{version}", f"cp{version}{match['flags']}")
    elif version := match["pypy"]:
        python = PythonBuild(f"pp{version}", f"pypy{version}_{match['pypy_abi']}")
    elif version := match["graalpy"]:
        python = PythonBuild(f"graalpy{version}", f"graalpy{match['graalpy_abi']}_{version}_native")
    return match["module"], Suffix(python, match["stable"] or "", match["triplet"] or "")


def compatible_pythons(interpreters: Sequence[str], abis: Sequence[str]) -> list[PythonBuild]:
    """List the Pythons that install a wheel with these tags. A generic tag such as py3 stands for itself."""
    pairs = [PythonBuild(interpreter, abi) for interpreter in interpreters for abi in abis]
    pythons = []
    for pair in [pair for pair in pairs if _exists(pair)] or pairs:
        if pair.minor is None or pair.abi not in STABLE_ABIS:
            pythons.append(pair)
        else:
            first, flag = (max(pair.minor, _FIRST_FREE_THREADED), "t") if pair.abi == "abi3t" else (pair.minor, "")
            pythons += [PythonBuild(f"cp3{n}", f"cp3{n}{flag}") for n in range(first, max(_MINOR_LIMIT, first + 2))]
    return pythons


def _exists(pair: PythonBuild) -> bool:
    """In a tag set such as cp310.cp311-cp310.cp311, no interpreter matches the mixed pairs."""
    if pair.abi.startswith("cp"):
        return pair.abi.startswith(pair.interpreter)
    if pair.abi.startswith("pypy"):
        return pair.abi.startswith(pair.interpreter.replace("pp", "pypy", 1))
    return pair.abi == "none" or pair.interpreter.startswith("cp" if pair.abi in STABLE_ABIS else "graalpy")
