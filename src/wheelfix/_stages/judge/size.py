"""Tell what fills a wheel, what each option would save, and whether the wheel is within its limit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._elf.strippable import StripLevel, Strippable
from wheelfix._model.assessments import Part, Saving
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.limits import PYPI_BYTES
from wheelfix._model.text import count, size_text

#: What a byte of each kind takes in the zip, where one of code or data takes 1. Measured on C, C++ and Rust libraries.
_DEBUG_WEIGHT, _COMPRESSED_DEBUG_WEIGHT, _SYMBOL_WEIGHT = 0.7, 2.6, 0.55
#: A smaller share of the wheel is not worth a mention.
_NOTABLE = 0.01
_PARTS, _PARTS_IN_A_FINDING = 10, 5


class ZippedFile(NamedTuple):
    """One member of a wheel, with its real or expected size in the zip."""

    name: str
    size: int
    #: For a binary: its facts, and how far it is stripped after those were read.
    elf: Elf | None = None
    stripped: StripLevel | None = None
    #: For a vendored library, the files that bring it in.
    chain: tuple[str, ...] = ()
    #: Whether --dedupe would replace it.
    is_copy: bool = False


class Breakdown(NamedTuple):
    """A wheel's size, and its members."""

    size: int
    files: Sequence[ZippedFile]
    is_estimate: bool = False

    def largest(self) -> tuple[Part, ...]:
        """List the largest parts. Small files count with their folder, so that thousands of headers show."""
        groups: defaultdict[str, list[ZippedFile]] = defaultdict(list)
        for file in self.files:
            folder = "/".join(file.name.split("/")[:-1][:2])
            groups[f"{folder}/" if folder and file.size < _NOTABLE * self.size else file.name].append(file)
        parts = [
            Part(name=files[0].name, size=files[0].size, files=1, chain=files[0].chain)
            if len(files) == 1
            else Part(name=name, size=sum(file.size for file in files), files=len(files))
            for name, files in groups.items()
        ]
        notable = (part for part in parts if part.size >= _NOTABLE * self.size)
        return tuple(sorted(notable, key=lambda part: (-part.size, part.name))[:_PARTS])

    def savings(self) -> tuple[Saving, ...]:
        """Estimate what each option would save on its own."""
        saved = {f"--{level.value}": sum(_strip_saving(file, level) for file in self.files) for level in StripLevel}
        saved["--dedupe"] = sum(file.size for file in self.files if file.is_copy)
        return tuple(Saving(option=flag, size=size) for flag, size in saved.items() if size >= _NOTABLE * self.size)


def share_left(elf: Elf, level: StripLevel | None) -> float:
    """Estimate the share of a binary's compressed size that is left once it is stripped."""
    whole = max(elf.size - sum(elf.strippable), 1) + _weight(elf.strippable)
    return 1 - _weight(elf.strippable.at(level)) / whole


def _weight(part: Strippable) -> float:
    return _DEBUG_WEIGHT * part.debug + _COMPRESSED_DEBUG_WEIGHT * part.compressed_debug + _SYMBOL_WEIGHT * part.symbols


def _strip_saving(file: ZippedFile, level: StripLevel) -> int:
    if file.elf is None or file.elf.payload:
        return 0
    now, then = share_left(file.elf, file.stripped), share_left(file.elf, level)
    return int(file.size * (1 - then / now)) if then < now else 0


def describe_part(part: Part) -> str:
    """Say how large a part is, and how it comes to be there."""
    # A vendored library is known by its name without the hash.
    text = f"{size_text(part.size):>8}  {part.chain[-1] if part.chain else part.name}"
    if part.files > 1:
        return f"{text} ({count(part.files, 'smaller file')})"
    return f"{text}, through {' -> '.join(part.chain[:-1])}" if part.chain[:-1] else text


def describe_savings(savings: Sequence[Saving]) -> str:
    """Say what each option would save."""
    return ", ".join(f"{saving.option} saves about {size_text(saving.size)}" for saving in savings)


def judge_size(wheel: Breakdown, max_size: int | None) -> Iterator[Finding]:
    """Hold a wheel to --max-size or else to PyPI's limit. An estimate is no ground for a refusal."""
    limit = PYPI_BYTES if max_size is None else max_size
    if wheel.size <= limit:
        return
    subject = f"the wheel {'would be about' if wheel.is_estimate else 'is'} {size_text(wheel.size)}"
    details = tuple(map(describe_part, wheel.largest()[:_PARTS_IN_A_FINDING]))
    advice = describe_savings(wheel.savings()) or "leave out files, or share large libraries through --provided-by"
    if max_size is None:
        message = f"{subject}, and PyPI rejects files over 100 MiB ({size_text(limit)}) by default"
        remedy = f"{advice}; if PyPI grants a higher limit, give it as --max-size"
        yield warning("over-pypi-limit", message, details=details, remedy=remedy)
    else:
        message = f"{subject}, which is {size_text(wheel.size - limit)} over --max-size {size_text(limit)}"
        yield (warning if wheel.is_estimate else error)("over-max-size", message, details=details, remedy=advice)
