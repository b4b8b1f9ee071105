"""Check the C API symbols that an abi3 or abi3t wheel imports against the stable ABI."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import abi3info  # type: ignore[import-untyped, unused-ignore]

from wheelfix._loader.definitions import is_python_symbol
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.pythons import ABI3T_MINOR, STABLE_ABIS, PythonBuild, Suffix, split_suffix
from wheelfix._wheel.contents import module_name
from wheelfix._wheel.names import WheelName

#: Some of the stable ABI exists only under a feature macro. Every release build for Linux defines these.
_LINUX_FEATURE_MACROS = ("HAVE_FORK", "PY_HAVE_THREAD_NATIVE_ID")


class _CApiImports(NamedTuple):
    """The C API symbols that one binary imports."""

    binary: Binary
    #: The minor version of Python 3 in which each symbol became stable.
    stable: Mapping[str, int]
    unstable: tuple[str, ...]


def stable_abi_faults(graph: Graph, name: WheelName) -> Iterator[Finding]:
    """Find the symbols that an abi3 or abi3t tag does not ensure. Other tags have no such faults."""
    abis = [abi for abi in name.abis if abi in STABLE_ABIS]
    minors = [minor for tag in name.interpreters if (minor := PythonBuild(tag, "none").minor)]
    if not (abis and minors):
        return
    tagged, chains = min(minors), graph.chains()
    for binary, stable, unstable in _c_api_imports(graph):
        label, chain = binary.label, chains(binary.key)
        # An older Python does not import a file whose suffix it does not know.
        oldest = max(tagged, _suffix(binary).oldest_minor)
        if newer := sorted((symbol for symbol in stable if stable[symbol] > oldest), key=lambda s: (-stable[s], s)):
            needed = stable[newer[0]]
            listed = abbreviate([f"{symbol} (3.{stable[symbol]})" for symbol in newer])
            yield error(
                Code.ABI3_TOO_NEW,
                f"the tag says cp3{tagged}-{abis[0]}, but {label} needs the stable ABI of Python 3.{needed}: {listed}",
                file=label,
                version=f"3.{needed}",
                symbols=tuple(newer),
                chain=chain,
                remedy=f"tag the wheel cp3{needed}, or compile with -DPy_LIMITED_API=0x03{tagged:02x}0000",
            )
        if unstable:
            yield warning(
                Code.ABI3_UNSTABLE,
                f"{label} uses {count(len(unstable), 'symbol')} outside the stable ABI, which any Python may drop",
                file=label,
                symbols=unstable,
                chain=chain,
                remedy="compile with Py_LIMITED_API, or build a wheel for each Python",
            )


def oldest_by_symbols(graph: Graph) -> int:
    """Return the first minor version of Python 3 whose stable ABI has every symbol that the binaries import."""
    minors = (
        (minor, _suffix(use.binary).oldest_minor) for use in _c_api_imports(graph) for minor in use.stable.values()
    )
    return max((minor for minor, by_suffix in minors if minor > by_suffix), default=2)


def _c_api_imports(graph: Graph) -> Iterator[_CApiImports]:
    shipped = graph.shipped()
    # A program is not loaded into Python, and a module with one Python's suffix is loaded by no other.
    exempt = {binary.key for binary in shipped if binary.elf.is_program or _suffix(binary).python}
    under_exempt = set(graph.reach(exempt))
    for key in graph.reach(binary.key for binary in shipped if binary.key not in under_exempt):
        binary = graph.binaries[key]
        names = [s.name for s in binary.elf.symbols.imports if is_python_symbol(s.name) and not s.weak]
        table = _stable_symbols() if names else {}
        stable = {name: table[name] for name in names if name in table} | _export_hook(binary)
        # Other libraries use Python's prefixes too, such as PySide's.
        unstable = sorted(
            name for name in names if name not in table and not _is_defined_by_dependency(graph, key, name)
        )
        if stable or unstable:
            yield _CApiImports(binary, stable, tuple(unstable))


def _suffix(binary: Binary) -> Suffix:
    parts = split_suffix(binary.place.path) if binary.place else None
    return parts[1] if parts else Suffix()


def _export_hook(binary: Binary) -> dict[str, int]:
    """Return the module's entry point if it has only that of PEP 793, which older Pythons do not look for."""
    if binary.place is None:
        return {}
    hook, classic = (f"{prefix}_{module_name(binary.place.path)}" for prefix in ("PyModExport", "PyInit"))
    return {hook: ABI3T_MINOR} if binary.elf.symbols.defines(hook) and not binary.elf.symbols.defines(classic) else {}


def _is_defined_by_dependency(graph: Graph, key: str, symbol: str) -> bool:
    """Tell whether one of a file's dependencies defines a symbol, or presumably does."""
    outside = [edge for edge in graph.edges[key] if edge.target is None]
    # An absent library that is itself built for abi3, such as libshiboken6.abi3.so, fills gaps in the stable ABI.
    if any(".abi3" in edge.name and not (edge.provider and edge.provider.elf) for edge in outside):
        return True
    providers = [edge.provider.elf for edge in outside if edge.provider and edge.provider.elf]
    libraries = [graph.binaries[other].elf for other in graph.reach([key])[1:]]
    return any(elf.symbols.defines(symbol) for elf in (*providers, *libraries))


@cache
def _stable_symbols() -> dict[str, int]:
    members = [*abi3info.FUNCTIONS.values(), *abi3info.DATAS.values()]
    return {
        member.symbol.name: member.added.minor
        for member in members
        if member.ifdef is None or member.ifdef.name in _LINUX_FEATURE_MACROS
    }
