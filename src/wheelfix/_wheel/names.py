"""Parse a wheel's file name. `packaging` validates it, but loses the original spelling and the order of the tags."""

import re
from typing import NamedTuple

from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import Finding, error, warning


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
        return self._replace(distribution=canonicalize_name(self.distribution).replace("-", "_"))

    @property
    def tags(self) -> list[str]:
        return [f"{i}-{abi}-{p}" for i in self.interpreters for abi in self.abis for p in self.platforms]

    @property
    def for_other_system(self) -> bool:
        """Whether no platform tag admits Linux."""
        return not any(p == "any" or p.startswith(("linux", "manylinux", "musllinux")) for p in self.platforms)

    @property
    def python_folder(self) -> str:
        """The folder under lib/ that it installs into: python3.11, say, or python3 if the tags leave that open."""
        match = re.fullmatch(r"cp(\d)(\d+)(t?)\w*", self.abis[0])
        return f"python{match[1]}.{match[2]}{match[3]}" if match else "python3"

    @property
    def is_for_one_python(self) -> bool:
        """Whether the tags admit only one version of CPython, so that `python_folder` is certain."""
        return len(self.abis) == 1 and self.python_folder != "python3"


def parse_name(filename: str) -> tuple[WheelName, list[Finding]]:
    """Parse a wheel's file name, undoing a browser's changes, such as " (1)", with a warning."""
    clean = re.sub(r"(?: ?\(\d+\))+(?=\.whl$)", "", filename).replace("%2B", "+").replace("%2b", "+")
    try:
        name = _split_name(clean)
    except ValueError as cause:
        message = f"{filename} is not a wheel's name"
        remedy = "give it back the name that its build gave it: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        raise BadWheelError(
            error(Code.BAD_NAME, message, file=filename, details=(str(cause),), remedy=remedy)
        ) from None
    if clean == filename:
        return name, []
    message = f"installers reject the name {filename}; it is read as {clean}"
    return name, [warning(Code.DOWNLOAD_NAME, message, file=filename)]


def _split_name(filename: str) -> WheelName:
    """Raises ValueError where neither pip nor uv accepts the name."""
    stem, dot, suffix = filename.rpartition(".")
    distribution, *parts = stem.split("-")
    # A build tag starts with a digit, and a Python tag never does.
    has_build = len(parts) > 1 and parts[1][:1].isdigit()
    variant = parts.pop() if len(parts) == 5 + has_build else None
    # pip refuses two underscores in a row, but uv accepts them, and a repair normalises the name.
    normalised = canonicalize_name(distribution, validate=True).replace("-", "_")
    parse_wheel_filename("-".join([normalised, *parts]) + dot + suffix)
    interpreters, abis, platforms = tags = [tuple(part.lower().split(".")) for part in parts[-3:]]
    if not all(any(re.fullmatch(r"\w+", tag, re.ASCII) for tag in part) for part in tags):
        raise ValueError("a tag may hold only letters, digits and underscores")
    if variant is not None and not re.fullmatch("[0-9a-z_.]+", variant):
        raise ValueError(f"{variant!r} is no variant label")
    # The build tag is written into WHEEL.
    if not filename.isprintable():
        raise ValueError("it holds a character that cannot be printed")
    return WheelName(distribution, parts[0], parts[1] if has_build else None, interpreters, abis, platforms, variant)
