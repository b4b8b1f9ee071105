"""Take replacements from one of the compiler's shared libraries, such as libquadmath, which is then vendored."""

from collections.abc import Sequence

from wheelfix._elf.facts import read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._model.errors import doing
from wheelfix._model.options import matches
from wheelfix._retarget.obstacles import ObstaclesByFile, chosen_rules, map_rules
from wheelfix._retarget.rules import Rule
from wheelfix._runtime.paths import real_path
from wheelfix._stages.rewrite.compiler import CompileError, Compiler
from wheelfix._stages.rewrite.pending import PendingFile


def supply_borrowed(
    found: ObstaclesByFile, graph: Graph, minor: int, compiler: Compiler, forbidden: Sequence[str]
) -> tuple[ObstaclesByFile, list[PendingFile]]:
    """Find the libraries that the "borrow" rules name. If one is unavailable, its rules become refusals."""
    libraries: dict[str, PendingFile] = {}
    unavailable: dict[str, str] = {}
    for name in sorted({rule.home for _, _, rule in chosen_rules(found, minor) if rule.treatment == "borrow"}):
        try:
            if matches(name, forbidden):
                raise CompileError(f"its stand-in is in {name}, which --deny or --exclude keeps out")
            libraries[name] = _find_library(name, graph, compiler)
        except CompileError as cause:
            unavailable[name] = str(cause)

    def revise(rule: Rule) -> Rule:
        library = libraries.get(rule.home)
        if rule.treatment != "borrow" or (library and library.binary.elf.symbols.defines(rule.name)):
            return rule
        remark = unavailable.get(rule.home, f"{rule.home} lacks {rule.name}")
        return Rule("refuse", remark=remark, floor=None, remedy=f"install GCC's {rule.home} and let it ship")

    return map_rules(found, revise) if libraries or unavailable else found, list(libraries.values())


def _find_library(name: str, graph: Graph, compiler: Compiler) -> PendingFile:
    """Use the copy that is already vendored, or else the compiler's."""
    for binary in graph.shipped():
        if binary.path and binary.elf.soname == name:
            return PendingFile(binary, graph.edges[binary.key])
    path = real_path(compiler.locate(graph.arch, name))
    try:
        with doing("read", path):
            elf = read_elf(path)
    except ElfError:
        elf = None
    if elf is None or (elf.arch, elf.soname) != (graph.arch, name):
        raise CompileError(f"{path} is not {name} for {graph.arch}")
    return PendingFile(
        Binary(path, name, elf, path=path), [Edge(needed.name, LibrarySource.SYSTEM) for needed in elf.needed]
    )
