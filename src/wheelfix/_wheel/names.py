"""Parse a wheel's file name without `packaging`, which takes longer to import than a small wheel takes to repair."""

import re
from typing import NamedTuple

from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import Finding, error, warning

_TAGS = r"\w+(?:\.\w+)*"
_NAME = re.compile(
    rf"([\w.]+)-(v?\d[\w.!+]*)(?:-(\d[\w.]*))?-({_TAGS})-({_TAGS})-({_TAGS})(?:-([0-9a-z_.]+))?\.whl", re.ASCII
)


class WheelName(NamedTuple):
    """The parts of a wheel's file name."""

    distribution: str
    version: str
    build: str | None
    interpreters: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]
    #: The label of a variant wheel (PEP 825), such as cu13.
    variant: str | None = None

    def __str__(self) -> str:
        tags = (".".join(part) for part in (self.interpreters, self.abis, self.platforms))
        return "-".join(filter(None, [self.stem, self.build, *tags, self.variant])) + ".whl"

    @property
    def stem(self) -> str:
        return f"{self.distribution}-{self.version}"

    @property
    def normalised(self) -> "WheelName":
        """The name with its distribution spelt as the wheel format and PyPI demand."""
        return self._replace(distribution=canonical(self.distribution).replace("-", "_"))

    @property
    def tags(self) -> list[str]:
        return [f"{i}-{abi}-{p}" for i in self.interpreters for abi in self.abis for p in self.platforms]

    @property
    def for_other_system(self) -> bool:
        return not any(p == "any" or p.startswith(("linux", "manylinux", "musllinux")) for p in self.platforms)

    @property
    def python_folder(self) -> str:
        """The folder under lib/ that the wheel is installed in, as far as its tags tell."""
        match = re.fullmatch(r"cp(\d)(\d+)(t?)\w*", self.abis[0])
        return f"python{match[1]}.{match[2]}{match[3]}" if match else "python3"

    @property
    def is_for_one_python(self) -> bool:
        """Whether the tags admit only one version of CPython, so that `python_folder` is certain."""
        return len(self.abis) == 1 and self.python_folder != "python3"


def canonical(name: str) -> str:
    """Normalise a distribution name as PEP 503 does."""
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_name(filename: str) -> tuple[WheelName, list[Finding]]:
    """Parse a wheel's file name, undoing a browser's changes to it with a warning."""
    clean = re.sub(r"(?: ?\(\d+\))+(?=\.whl$)", "", filename).replace("%2B", "+").replace("%2b", "+")
    match = _NAME.fullmatch(clean)
    if match is None:
        remedy = "give it back the name that its build gave it: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        raise BadWheelError(error("bad-name", f"{filename} is not a wheel's name", file=filename, remedy=remedy))
    interpreters, abis, platforms = (tuple(match[n].split(".")) for n in (4, 5, 6))
    name = WheelName(match[1], match[2], match[3], interpreters, abis, platforms, match[7])
    if clean == filename:
        return name, []
    message = f"installers reject the name {filename}; it is read as {clean}"
    return name, [warning("download-name", message, file=filename)]


def same_release(stem: str, name: WheelName) -> bool:
    """Tell whether a folder's NAME-VERSION names the wheel's own release."""
    if canonical(stem.replace("+", "-")) == canonical(name.stem.replace("+", "-")):
        return True
    distribution, _, version = stem.rpartition("-")
    if canonical(distribution) != canonical(name.distribution):
        return False
    from packaging.version import InvalidVersion, Version

    try:
        return Version(version) == Version(name.version)
    except InvalidVersion:
        return False
