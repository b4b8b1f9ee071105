"""Find the needs that are too new for a tag, and the rules that can remove each. No binary is read here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.needs import STREAMS_MARKER, Need, needs_of
from wheelfix._model.codes import Code
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import is_libc
from wheelfix._retarget.rules import SHIM_PREFIX, Rule, fixes, rules_for

LIBMVEC = "libmvec.so.1"
#: Code tests a weak symbol before it calls it, so it is enough to drop the version.
_WEAK = Rule("weak", remark="weak references are null where glibc lacks the function")
#: For needs that name no symbol. Every rewrite unpacks relocations, and drops unused version needs and
#: DT_NEEDED entries.
_STRUCTURAL = Rule("structural")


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


#: The obstacles in each file, by its key.
ObstaclesByFile = dict[str, list[Obstacle]]


def blocked(graph: Graph, minor: int) -> ObstaclesByFile:
    """Find the obstacles in each shipped file."""
    needs: defaultdict[str, list[Need]] = defaultdict(list)
    for need in needs_of(graph):
        if need.blocks(minor):
            needs[need.key].append(need)
    return {key: list(obstacles(graph.binaries[key], found)) for key, found in needs.items()}


def chosen_rules(found: ObstaclesByFile, minor: int) -> Iterator[tuple[str, Import, Rule]]:
    """Yield the file, the symbol and the rule of each replacement."""
    for key, in_file in found.items():
        for obstacle in in_file:
            if obstacle.symbol and (rule := obstacle.rule(minor)):
                yield key, obstacle.symbol, rule


def map_rules(found: ObstaclesByFile, revise: Callable[[Rule], Rule]) -> ObstaclesByFile:
    """Apply a function to every rule."""
    return {key: [o._replace(rules=list(map(revise, o.rules))) for o in in_file] for key, in_file in found.items()}


def obstacles(binary: Binary, needs: list[Need]) -> Iterator[Obstacle]:
    """Split one file's needs by symbol, and look up the rules."""
    imports = binary.elf.symbols.imports
    by_name: dict[str, list[Import]] = {name: [] for need in needs for name in need.symbols}
    for symbol in [symbol for symbol in imports if symbol.name in by_name]:
        by_name[symbol.name].append(symbol)
    for need in needs:
        symbols = [
            s for name in need.symbols for s in by_name[name] if need.version in (None, s.version or need.version)
        ]
        if need.symbols == (STREAMS_MARKER,) and not symbols:
            # The file has lost its marker, and is lowered as if it had one.
            symbols = [Import(STREAMS_MARKER, need.library, need.version, False)]
        elif (need.code, need.library) == (Code.LIBRARY_NOT_ALLOWED, LIBMVEC):
            symbols = [symbol for symbol in imports if symbol.library == LIBMVEC]
        if not need.symbols:
            yield Obstacle(need, None, [_STRUCTURAL] if _is_structural(binary, need) else [])
        yield from (Obstacle(need, symbol, _rules(binary, need, symbol)) for symbol in symbols)


def with_fixes(binary: Binary, edges: Sequence[Edge], found: Sequence[Obstacle], minor: int) -> list[Obstacle]:
    """Add an obstacle for each imported function that exists on the tag's oldest system, but behaves differently."""
    symbols = binary.elf.symbols
    system = {edge.name: edge.library for edge in edges if edge.kind is LibrarySource.SYSTEM}
    # A symbol that no rule can lower must stay a refusal.
    unreplaceable = {obstacle.symbol for obstacle in found if not obstacle.rule(minor)}
    fixed: dict[Import, Obstacle] = {}
    for fix in fixes(binary.elf.arch):
        if minor >= fix.minor or (fix.only_with and all(symbol.name != fix.only_with for symbol in symbols.imports)):
            continue
        for symbol in symbols.imports:
            library = system.get(symbol.library or "")
            rule = fix.row.rule_for(symbol.name) if library in fix.libraries else None
            # An earlier repair's shim calls the function that it fixes, and must not come to call itself.
            if rule and symbol not in unreplaceable and not symbols.defines(SHIM_PREFIX + rule.name):
                need = Need(binary.key, Code.UNVERSIONED_SYMBOL, fix.minor, f"a newer {library}", library)
                fixed.setdefault(symbol, Obstacle(need, symbol, [])).rules.append(rule)
    return [*(obstacle for obstacle in found if obstacle.symbol not in fixed), *fixed.values()]


def _is_structural(binary: Binary, need: Need) -> bool:
    """Tell whether a need without symbols disappears when the file's dynamic tables are rewritten."""
    if need.code == Code.PACKED_RELOCATIONS:
        # A static program relocates itself, from tables whose address is in its code.
        return bool(binary.elf.interpreter or not binary.elf.is_program)
    if need.code == Code.LIBRARY_NOT_ALLOWED:
        return need.library == LIBMVEC
    # GNU ld marks -z mark-plt with one or the other. Any other marker asks for something that is not known here.
    return need.version == "GLIBC_ABI_DT_X86_64_PLT" or (need.code == Code.TOO_NEW_VERSION and _is_numbered(need))


def _is_numbered(need: Need) -> bool:
    return (need.version or "").partition("_")[2][:1].isdigit()


def _rules(binary: Binary, need: Need, symbol: Import) -> list[Rule]:
    arch = binary.elf.arch
    first = tables.first_versions(arch).get(symbol.name)
    version = symbol.version or first or ""
    rules = rules_for(arch, symbol.name, version)
    if not symbol.weak or not (binary.generated or is_libc(need.library or "")):
        return rules
    # Without a version, a reference binds to the oldest one, which must therefore be the same function.
    same = {version, *(f"GLIBC_2.{rule.since}" for rule in rules if rule.treatment == "shim")}
    if first in same or (binary.generated and any(rule.treatment == "shim" for rule in rules)):
        return [*(rule for rule in rules if rule.treatment in ("alias", "compatible")), _WEAK]
    return rules
