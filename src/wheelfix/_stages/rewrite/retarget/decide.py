"""Find the rules that can remove each need that blocks a tag. No file is read here, so a hint costs little."""

from collections.abc import Iterator
from typing import NamedTuple

from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Binary
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import is_libc
from wheelfix._stages.judge.needs import Need
from wheelfix._stages.rewrite.retarget.rules import OLDEST, Rule, table

#: Code tests a weak symbol before it calls it, so it is enough to drop the version.
WEAK = Rule("weak", "", "", "", "weak references are null where glibc lacks the function", OLDEST)
#: For needs that name no symbol. Every rewrite unpacks relocations and drops the version records that it is told to.
_STRUCTURAL = Rule("structural", "", "", "", "", OLDEST)


class Obstacle(NamedTuple):
    """One symbol, or one need without symbols, and the rules that can replace it, the preferred one first."""

    need: Need
    symbol: Import | None
    rules: list[Rule]

    def rule(self, minor: int) -> Rule | None:
        """Return the first rule that works on this glibc minor version."""
        return next((rule for rule in self.rules if rule.floor and rule.floor <= minor), None)

    @property
    def floor(self) -> int | None:
        """The oldest glibc minor version that this obstacle allows, with or without a rule."""
        return min(filter(None, [self.need.minor, *(rule.floor for rule in self.rules)]), default=None)


def obstacles(binary: Binary, needs: list[Need]) -> Iterator[Obstacle]:
    """Split one file's needs into obstacles, each with its rules."""
    by_name: dict[str, list[Import]] = {name: [] for need in needs for name in need.symbols}
    for symbol in [symbol for symbol in binary.elf.symbols.imports if symbol.name in by_name]:
        by_name[symbol.name].append(symbol)
    for need in needs:
        if not need.symbols:
            yield Obstacle(need, None, [_STRUCTURAL] if _is_structural(binary, need) else [])
        for name in need.symbols:
            for symbol in by_name[name]:
                if need.version is None or symbol.version in (need.version, None):
                    yield Obstacle(need, symbol, _rules(binary, need, symbol))


def _is_structural(binary: Binary, need: Need) -> bool:
    if need.code == "packed-relocations":
        # A static program relocates itself, from tables whose address is in its code.
        return bool(binary.elf.interpreter or not binary.elf.is_program)
    # GNU ld marks -z mark-plt with one or the other. Any other marker asks for something that is not known here.
    return need.version == "GLIBC_ABI_DT_X86_64_PLT" or (need.code == "too-new-version" and _is_numbered(need))


def _is_numbered(need: Need) -> bool:
    return (need.version or "").partition("_")[2][:1].isdigit()


def _rules(binary: Binary, need: Need, symbol: Import) -> list[Rule]:
    arch = binary.elf.arch
    first = tables.first_versions(arch).get(symbol.name)
    version = symbol.version or first or ""
    rules = table(arch).get((symbol.name, version), [])
    if not symbol.weak or not (binary.generated or is_libc(need.library or "")):
        return rules
    # Without a version, a reference binds to the oldest one, which must therefore be the same function.
    if version == first or any(rule.treatment == "shim" for rule in rules):
        return [*(rule for rule in rules if rule.treatment in ("alias", "compatible")), WEAK]
    return rules
