"""Turn the rules that were chosen for one file into its edit."""

from collections.abc import Mapping, Sequence

from wheelfix._elf.edit import Edit, LibraryVersion
from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Edge, LibrarySource, Rewrite
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._platforms.libraries import FIRST_VERSION
from wheelfix._retarget.obstacles import LIBMVEC, Obstacle
from wheelfix._retarget.rules import SHIM_PREFIX, Rule
from wheelfix._stages.rewrite.pending import PendingFile

SHIM = "libwheelfix-shim.so"
_LIBPTHREAD_MERGED, _PACKED_RELOCATIONS = 34, 36


def lower(file: PendingFile, found: Sequence[Obstacle], minor: int, added: Mapping[str, str]) -> None:
    """Add the lowering of one file to its pending edit. Every obstacle has a rule.

    `added` maps the SONAME of each library that retargeting adds to its key.
    """
    elf, arch = file.binary.elf, file.binary.elf.arch
    rebind: dict[Import, Import] = {}
    versions: dict[LibraryVersion, LibraryVersion | None] = {}
    for obstacle in found:
        rule = obstacle.rule(minor)
        assert rule is not None
        if obstacle.symbol:
            rebind[obstacle.symbol] = _replacement_import(file, obstacle.symbol, rule, added)
        else:
            versions |= {n[:2]: None for n in elf.version_needs if _is_version_need_of(n[:2], obstacle, file)}
    # The loader checks every version need, even one that no symbol refers to any more.
    still_used = {(symbol.library, symbol.version) for symbol in (rebind.get(old, old) for old in elf.symbols.imports)}
    unused = {(symbol.library, symbol.version) for symbol in rebind} - still_used
    versions |= {need[:2]: None for need in elf.version_needs if need[:2] in unused}
    if any(o.need.library == LIBMVEC for o in found) and all(library != LIBMVEC for library, _ in still_used):
        # x86_64 has had that library since glibc 2.22, and aarch64 since 2.38.
        file.edges = [edge for edge in file.edges if edge.name != LIBMVEC]
        versions |= {need[:2]: None for need in elf.version_needs if need.library == LIBMVEC}
    if versions and len(versions) == len({need[:2] for need in elf.version_needs}):
        # glibc cannot load a file that has versions on its symbols and no version table.
        versions[next(iter(versions))] = file.link(Edge("libc.so.6", LibrarySource.SYSTEM)), FIRST_VERSION[arch]
    uses_cxx = any(edge.library == "libstdc++.so.6" for edge in file.edges)
    if minor < _LIBPTHREAD_MERGED and (elf.is_program or uses_cxx):
        # Since glibc 2.34 libc has the thread functions. Before, libstdc++ has threads only if libpthread is loaded.
        file.link(Edge("libpthread.so.0", LibrarySource.SYSTEM))
    edit = Edit(rebind=tuple(rebind.items()), versions=tuple(versions.items()))
    # glibc refuses DT_RELR without the version need GLIBC_ABI_DT_RELR, so the two go together.
    unpack = minor < _PACKED_RELOCATIONS or any(obstacle.need.code == Code.PACKED_RELOCATIONS for obstacle in found)
    file.add(Rewrite.RETARGET, edit._replace(plain_relocations=unpack))


def _replacement_import(file: PendingFile, symbol: Import, rule: Rule, added: Mapping[str, str]) -> Import:
    """Add a DT_NEEDED entry for the library that defines the replacement, and return the new import."""
    if rule.treatment == "keep":
        return symbol
    if rule.treatment == "weak":
        return Import(symbol.name, None, None, True)
    home = SHIM if rule.treatment == "shim" else rule.home
    edge = (
        Edge(home, LibrarySource.HOST, added[home], Step(SearchRule.RETARGET))
        if home in added
        else Edge(home, LibrarySource.SYSTEM)
    )
    library = file.link(edge)
    if rule.treatment == "shim":
        return Import(SHIM_PREFIX + rule.name, None, None, symbol.weak)
    if not file.binary.elf.version_needs:
        # Such a file has no version table. It only ever lacks new names, whose replacements have one version.
        return symbol._replace(name=rule.name)
    return Import(rule.name, library, rule.version, symbol.weak)


def _is_version_need_of(version_need: LibraryVersion, obstacle: Obstacle, file: PendingFile) -> bool:
    library = next((edge.library for edge in file.edges if edge.name == version_need[0]), version_need[0])
    return (library, version_need[1]) == (obstacle.need.library, obstacle.need.version)
