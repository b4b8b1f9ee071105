"""Lower a graph to a tag: replace each symbol that is too new, or refuse it by file and symbol."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from wheelfix._elf.edit import Edit, LibraryVersion
from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Edge, Graph, Kind, Rewrite
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.findings import Finding, error
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.tags import Tag
from wheelfix._stages.judge.needs import Need, needs_of
from wheelfix._stages.rewrite.pending import PendingFile
from wheelfix._stages.rewrite.retarget.decide import Obstacle, obstacles
from wheelfix._stages.rewrite.retarget.rules import FIRST_VERSION, SHIM_PREFIX, Rule

SHIM = "libwheelfix-shim.so"
_LIBPTHREAD_MERGED, _PACKED_RELOCATIONS = 34, 36
_REBUILD = "rebuild it on the older system, or ask for a later tag with --plat"

#: A file's key, and what blocks the tag there.
Blocked = dict[str, list[Obstacle]]


def blocked(graph: Graph, minor: int) -> Blocked:
    """Find the obstacles to this glibc minor version, by file."""
    needs: defaultdict[str, list[Need]] = defaultdict(list)
    for need in needs_of(graph):
        if need.blocks(minor):
            needs[need.key].append(need)
    return {key: list(obstacles(graph.binaries[key], found)) for key, found in needs.items()}


def choices(found: Blocked, minor: int) -> Iterator[tuple[str, Import, Rule]]:
    """Yield the file, the symbol and the rule of each replacement."""
    for key, in_file in found.items():
        for obstacle in in_file:
            if obstacle.symbol and (rule := obstacle.rule(minor)):
                yield key, obstacle.symbol, rule


def refusals(graph: Graph, found: Blocked, tag: Tag) -> Iterator[Finding]:
    """Yield an error for each file and library with obstacles that no rule removes."""
    chains = graph.chains()
    for key, in_file in found.items():
        label = graph.binaries[key].label
        stuck: defaultdict[str | None, list[Obstacle]] = defaultdict(list)
        for obstacle in in_file:
            if obstacle.rule(tag.minor) is None:
                stuck[obstacle.need.library].append(obstacle)
        for library, group in stuck.items():
            floors = [obstacle.floor for obstacle in group]
            reach = "" if None in floors else f"; these need {tag._replace(minor=max(filter(None, floors)))}"
            yield error(
                "cannot-retarget",
                f"{label} cannot be lowered to {tag}{reach}",
                file=label,
                library=library,
                symbols=tuple(sorted({obstacle.symbol.name for obstacle in group if obstacle.symbol})),
                details=tuple(sorted(set(map(_why, group)))),
                chain=chains(key),
                remedy=f"ship a private copy with --vendor {library}" if library and not is_libc(library) else _REBUILD,
            )


def _why(obstacle: Obstacle) -> str:
    need, symbol = obstacle.need, obstacle.symbol
    if symbol is None:
        static = ", which a static program applies itself" if need.code == "packed-relocations" else ""
        return f"it needs {need.what}{static}"
    reason = next((f": {rule.remark}" for rule in obstacle.rules if rule.treatment == "refuse"), "")
    return f"{symbol.name} ({symbol.version or need.version or need.what}){reason}"


def differences(graph: Graph, found: Blocked, minor: int) -> dict[str, list[str]]:
    """Map each difference at run time to the files that have it."""
    groups: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for key, symbol, rule in choices(found, minor):
        if rule.remark:
            groups[rule.remark].append((symbol.name, graph.binaries[key].label))
    messages = {f"{', '.join(sorted({name for name, _ in uses}))}: {remark}": uses for remark, uses in groups.items()}
    return {message: sorted({label for _, label in uses}) for message, uses in sorted(messages.items())}


def lower(file: PendingFile, found: Iterable[Obstacle], minor: int, shim_key: str | None) -> None:
    """Add the lowering of one file to its pending edit. Every obstacle has a rule."""
    elf, arch = file.binary.elf, file.binary.elf.arch
    rebind: dict[Import, Import] = {}
    gone: dict[LibraryVersion, LibraryVersion | None] = {}
    for obstacle in found:
        symbol, rule = obstacle.symbol, obstacle.rule(minor)
        assert rule is not None
        if symbol is None:
            gone |= {n[:2]: None for n in elf.version_needs if _is_record_of(n[:2], obstacle, file)}
        elif rule.treatment == "weak":
            rebind[symbol] = Import(symbol.name, None, None, True)
        elif rule.treatment == "shim":
            file.link(Edge(SHIM, Kind.HOST, shim_key, Step(SearchRule.RETARGET)))
            rebind[symbol] = Import(SHIM_PREFIX + rule.name, None, None, symbol.weak)
        elif elf.version_needs:
            rebind[symbol] = Import(rule.name, file.link(Edge(rule.home, Kind.SYSTEM)), rule.version, symbol.weak)
        else:
            # Such a file has no version table. It only ever lacks new names, whose stand-ins have one version.
            file.link(Edge(rule.home, Kind.SYSTEM))
            rebind[symbol] = symbol._replace(name=rule.name)
    # The loader checks a version's record even where no symbol has that version any more.
    left = {(symbol.library, symbol.version) for symbol in (rebind.get(old, old) for old in elf.symbols.imports)}
    vacated = {(symbol.library, symbol.version) for symbol in rebind} - left
    gone |= {need[:2]: None for need in elf.version_needs if need[:2] in vacated}
    if gone and len(gone) == len({need[:2] for need in elf.version_needs}):
        # glibc cannot load a file that has versions on its symbols and no version table.
        gone[next(iter(gone))] = file.link(Edge("libc.so.6", Kind.SYSTEM)), FIRST_VERSION[arch]
    uses_cxx = any(edge.library == "libstdc++.so.6" for edge in file.edges)
    if minor < _LIBPTHREAD_MERGED and (elf.is_program or uses_cxx):
        # The file was built where threads are always there. An old libstdc++ has none unless libpthread is loaded.
        file.link(Edge("libpthread.so.0", Kind.SYSTEM))
    edit = Edit(rebind=tuple(rebind.items()), versions=tuple(gone.items()))
    file.add(Rewrite.RETARGET, edit._replace(plain_relocations=minor < _PACKED_RELOCATIONS))


def _is_record_of(record: LibraryVersion, obstacle: Obstacle, file: PendingFile) -> bool:
    library = next((edge.library for edge in file.edges if edge.name == record[0]), record[0])
    return (library, record[1]) == (obstacle.need.library, obstacle.need.version)
