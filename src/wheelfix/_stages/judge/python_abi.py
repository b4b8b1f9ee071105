"""Find the Pythons that a wheel's extension modules are really for, and check abi3 wheels against the stable ABI."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import abi3info  # type: ignore[import-untyped, unused-ignore]

from wheelfix._loader.definitions import is_python_symbol
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, has_errors, note, warning
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.pythons import ABI3T_MINOR, STABLE_ABIS, PythonBuild, Suffix, admitted_pythons, split_suffix
from wheelfix._provenance.history import redirected_earlier
from wheelfix._wheel.contents import Contents, is_extension, module_name
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import Place
from wheelfix._wheel.requirements import admitted_minors

#: The conditions of the stable ABI that every release build for Linux meets.
_ON_LINUX = ("HAVE_FORK", "PY_HAVE_THREAD_NATIVE_ID")


class PythonUse(NamedTuple):
    """What one binary takes from the interpreter."""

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
    for binary, stable, unstable in _uses(graph):
        label, chain = binary.label, chains(binary.key)
        # An older Python passes over a file whose suffix it does not know.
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
    """Return the first minor version of Python 3 whose stable ABI has all that the binaries take from it."""
    minors = ((minor, _suffix(use.binary).oldest_minor) for use in _uses(graph) for minor in use.stable.values())
    return max((minor for minor, by_suffix in minors if minor > by_suffix), default=2)


def _uses(graph: Graph) -> Iterator[PythonUse]:
    shipped = graph.shipped()
    # A program has no interpreter around it, and a module with one Python's suffix is loaded by no other.
    exempt = {binary.key for binary in shipped if binary.elf.is_program or _suffix(binary).python}
    theirs = set(graph.reach(exempt))
    for key in graph.reach(binary.key for binary in shipped if binary.key not in theirs):
        binary = graph.binaries[key]
        names = [s.name for s in binary.elf.symbols.imports if is_python_symbol(s.name) and not s.weak]
        table = _stable_symbols() if names else {}
        stable = {name: table[name] for name in names if name in table} | _export_hook(binary)
        # Other libraries use Python's prefixes too, such as PySide's.
        unstable = sorted(name for name in names if name not in table and not _is_supplied(graph, key, name))
        if stable or unstable:
            yield PythonUse(binary, stable, tuple(unstable))


def _suffix(binary: Binary) -> Suffix:
    parts = split_suffix(binary.place.path) if binary.place else None
    return parts[1] if parts else Suffix()


def _export_hook(binary: Binary) -> dict[str, int]:
    """Return the module's entry point if it has only that of PEP 793, which older Pythons do not look for."""
    if binary.place is None:
        return {}
    hook, classic = (f"{prefix}_{module_name(binary.place)}" for prefix in ("PyModExport", "PyInit"))
    return {hook: ABI3T_MINOR} if binary.elf.symbols.defines(hook) and not binary.elf.symbols.defines(classic) else {}


def _is_supplied(graph: Graph, key: str, symbol: str) -> bool:
    """Tell whether a library that a file loads defines a symbol, or presumably does."""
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
        if member.ifdef is None or member.ifdef.name in _ON_LINUX
    }


#: The files that one import statement could find, by their suffixes.
Builds = dict[Suffix, Place]


def interpreter_faults(wheel: Contents, name: WheelName, graph: Graph) -> list[Finding]:
    """Find what some Python could not import, although the tags of `name` admit that Python."""
    modules, foreign = _modules(wheel, graph)
    findings = [*_for_other_pythons(modules, name), *_for_other_platforms(foreign, graph)]
    return [*findings, *stable_abi_faults(graph, name)]


def faults_as_tagged(wheel: Contents, graph: Graph) -> list[Finding]:
    """Find the faults under the wheel's own name, and say so where a repair's correction of that name mends them."""
    faults = interpreter_faults(wheel, wheel.name, graph)
    if has_errors(faults):
        name, findings = corrected_name(wheel, graph)
        if not has_errors(findings):
            return [replace(fault, remedy=f"a repair corrects the tag to {_tag(name)}") for fault in faults]
    return faults


def corrected_name(wheel: Contents, graph: Graph) -> tuple[WheelName, list[Finding]]:
    """Narrow a generic tag such as py3-none to what the modules need. A specific, wrong one is an error."""
    name, findings = wheel.name, []
    if name.abis == ("none",) and all(tag.startswith("py") for tag in name.interpreters):
        modules = [builds for builds in _modules(wheel, graph)[0] if Suffix() not in builds]
        pythons, reason = _specific_pythons(modules), "the suffix of its extension modules"
        if modules and not pythons:
            pythons, reason = _stable_pythons(wheel, modules, graph)
        if pythons:
            interpreters, abis = (tuple(sorted(set(column))) for column in zip(*pythons, strict=True))
            old, name = name, name._replace(interpreters=interpreters, abis=abis)
            findings.append(note(Code.INTERPRETER_CORRECTED, f"{_tag(old)} becomes {_tag(name)}, from {reason}"))
    return name, [*findings, *interpreter_faults(wheel, name, graph)]


def _tag(name: WheelName) -> str:
    return f"{'.'.join(name.interpreters)}-{'.'.join(name.abis)}"


def _modules(wheel: Contents, graph: Graph) -> tuple[list[Builds], dict[Place, Suffix]]:
    """Return each module's builds for this platform, and the files of the modules that have none."""
    modules: defaultdict[str, Builds] = defaultdict(dict)
    foreign = []
    # A library's data may hold its bindings for another Python, which no import statement reaches there.
    data = {graph.binaries[key].place for key in redirected_earlier(graph)}
    for place, elf in sorted(wheel.binaries.items()):
        if place.in_site and place not in data and elf.arch == graph.arch and (parts := split_suffix(place.path)):
            module, suffix = parts
            if suffix.triplet in suffix.triplets(graph.arch, graph.libc):
                modules[module][suffix] = place
            elif is_extension(place, elf):
                foreign.append((module, place, suffix))
    return list(modules.values()), {place: suffix for module, place, suffix in foreign if module not in modules}


def _imports(python: PythonBuild, builds: Builds) -> bool:
    return any(suffix.is_imported_by(python) for suffix in builds)


def _all_import(pythons: Sequence[PythonBuild], modules: Sequence[Builds]) -> bool:
    return all(_imports(python, builds) for python in pythons for builds in modules)


def _for_other_platforms(foreign: dict[Place, Suffix], graph: Graph) -> Iterator[Finding]:
    """A cross build often gives a module the suffix of the Python that ran the build."""
    if foreign:
        files = list(map(str, foreign))
        triplet = next(iter(foreign.values())).triplets(graph.arch, graph.libc)[0]
        message = f"no Python for {graph.libc} on {graph.arch} imports {abbreviate(files)}, because of the suffix"
        remedy = f"build it with the target's EXT_SUFFIX, which ends in {triplet}.so"
        yield error(Code.WRONG_INTERPRETER, message, file=files[0], remedy=remedy)


def _for_other_pythons(modules: list[Builds], name: WheelName) -> Iterator[Finding]:
    pythons = admitted_pythons(name.interpreters, name.abis)
    unserved = [builds for builds in modules if not _all_import(pythons, [builds])]
    if not unserved:
        return
    files = [str(next(iter(builds.values()))) for builds in unserved]
    python, suffix = next(one for one in pythons if not _imports(one, unserved[0])), next(iter(unserved[0]))
    which = f"Python 3.{python.minor}{'t' * python.is_free_threaded}, which" if python.minor else "a Python that"
    message = f"the tag {_tag(name)} admits {which} cannot import {abbreviate(files)}"
    remedy = "build the wheel with the Python that it is for, from a clean build folder"
    if suffix.stable_abi and python.minor and python.minor < suffix.oldest_minor:
        remedy = (
            f"that suffix is new in 3.{suffix.oldest_minor}: build with an older Python, "
            f"name the module NAME.abi3.so, or tag the wheel cp3{suffix.oldest_minor}"
        )
    yield error(Code.WRONG_INTERPRETER, message, file=files[0], remedy=remedy)


def _specific_pythons(modules: list[Builds]) -> list[PythonBuild]:
    """List the Pythons that some suffix names, and that can import every module."""
    named = {suffix.python for builds in modules for suffix in builds if suffix.python}
    return sorted(python for python in named if _all_import([python], modules))


def _stable_pythons(wheel: Contents, modules: list[Builds], graph: Graph) -> tuple[list[PythonBuild], str]:
    """Return the oldest stable ABI tags that are true of every module, and what sets their version."""
    oldest = [min((s.oldest_minor for s in builds if s.stable_abi), default=0) for builds in modules]
    tagged = [re.fullmatch(r"py3(\d{0,3})", tag) for tag in wheel.name.interpreters]
    floors = {
        "Requires-Python": min(admitted_minors(wheel.metadata), default=2),
        "the symbols in use": oldest_by_symbols(graph),
        "its own Python tag": min((int(match[1] or 2) for match in tagged if match), default=2),
        "the first Python that imports it": max(oldest),
    }
    reason = max(floors, key=floors.__getitem__)
    if floors[reason] <= 2:
        reason = "the symbols in use, for want of a lower bound in Requires-Python"
    interpreter = f"cp3{max(floors.values())}"
    true = [abi for abi in STABLE_ABIS if _all_import(admitted_pythons([interpreter], [abi]), modules)]
    return [PythonBuild(interpreter, abi) for abi in true], f"the abi3 suffix and {reason}"
