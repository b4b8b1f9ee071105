"""Check the Python and ABI tags against the suffixes of the extension modules, and narrow a generic tag."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, has_errors, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms.pythons import STABLE_ABIS, PythonBuild, Suffix, compatible_pythons, split_suffix
from wheelfix._provenance.history import redirected_earlier
from wheelfix._stages.judge.stable_abi import oldest_by_symbols, stable_abi_faults
from wheelfix._wheel.contents import Contents, built_as, is_extension, module_name
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import Place
from wheelfix._wheel.requirements import admitted_minors

#: The files that one import statement could find, by their suffixes.
_Builds = dict[Suffix, Place]


def faults_as_tagged(wheel: Contents, graph: Graph) -> list[Finding]:
    """Find the faults under the wheel's current tags. Where a repair would correct the tags, the remedy says so."""
    faults = _interpreter_faults(wheel, wheel.name, graph)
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
    return name, [*findings, *_interpreter_faults(wheel, name, graph)]


def _interpreter_faults(wheel: Contents, name: WheelName, graph: Graph) -> list[Finding]:
    """Find what some Python could not import, although the tags of `name` admit that Python."""
    modules, foreign = _modules(wheel, graph)
    findings = [*_for_other_pythons(modules, name), *_for_other_platforms(foreign, graph)]
    return [*findings, *_misnamed(wheel, modules, graph), *stable_abi_faults(graph, name)]


def _misnamed(wheel: Contents, modules: list[_Builds], graph: Graph) -> Iterator[Finding]:
    """Warn of each file that has a module's suffix and another module's init function.

    It is no error, since code may load such a file under its true name. One that another file links is a library.
    """
    linked = {graph.binaries[edge.target].place for edges in graph.edges.values() for edge in edges if edge.target}
    for suffix, place in (item for builds in modules for item in builds.items()):
        stem = module_name(place.path)
        is_module = suffix != Suffix() and stem.isidentifier() and place not in linked and not place.is_test_data
        if is_module and (other := built_as(place.path, wheel.binaries[place])):
            message = f"{place} cannot be imported as {stem}: it was built as the module {other}"
            remedy = f"give the module one name in its source and in the build; it needs PyInit_{stem}"
            yield warning(Code.MISSING_ENTRY_POINT, message, file=str(place), remedy=remedy)


def _tag(name: WheelName) -> str:
    return f"{'.'.join(name.interpreters)}-{'.'.join(name.abis)}"


def _modules(wheel: Contents, graph: Graph) -> tuple[list[_Builds], dict[Place, Suffix]]:
    """Return each module's builds for this platform, and the files of modules that are built only for others."""
    modules: defaultdict[str, _Builds] = defaultdict(dict)
    foreign = []
    # --include-data may have shipped a library's bindings for another Python. No import statement reaches those.
    data = {graph.binaries[key].place for key in redirected_earlier(graph)}
    for place, elf in sorted(wheel.binaries.items()):
        if (
            place.in_site_packages
            and place not in data
            and elf.arch == graph.arch
            and (parts := split_suffix(place.path))
        ):
            module, suffix = parts
            if suffix.triplet in suffix.triplets(graph.arch, graph.libc):
                modules[module][suffix] = place
            elif is_extension(place, elf):
                foreign.append((module, place, suffix))
    return list(modules.values()), {place: suffix for module, place, suffix in foreign if module not in modules}


def _imports(python: PythonBuild, builds: _Builds) -> bool:
    return any(suffix.is_imported_by(python) for suffix in builds)


def _all_import(pythons: Sequence[PythonBuild], modules: Sequence[_Builds]) -> bool:
    return all(_imports(python, builds) for python in pythons for builds in modules)


def _for_other_platforms(foreign: dict[Place, Suffix], graph: Graph) -> Iterator[Finding]:
    """Refuse another platform's suffix. A cross build often takes it from the Python that ran the build."""
    if foreign:
        files = list(map(str, foreign))
        triplet = next(iter(foreign.values())).triplets(graph.arch, graph.libc)[0]
        message = f"no Python for {graph.libc} on {graph.arch} imports {abbreviate(files)}, because of the suffix"
        remedy = f"build it with the target's EXT_SUFFIX, which ends in {triplet}.so"
        yield error(Code.WRONG_INTERPRETER, message, file=files[0], remedy=remedy)


def _for_other_pythons(modules: list[_Builds], name: WheelName) -> Iterator[Finding]:
    pythons = compatible_pythons(name.interpreters, name.abis)
    unimportable = [builds for builds in modules if not _all_import(pythons, [builds])]
    if not unimportable:
        return
    files = [str(next(iter(builds.values()))) for builds in unimportable]
    python, suffix = next(one for one in pythons if not _imports(one, unimportable[0])), next(iter(unimportable[0]))
    which = f"Python 3.{python.minor}{'t' * python.is_free_threaded}, which" if python.minor else "a Python that"
    message = f"the tag {_tag(name)} admits {which} cannot import {abbreviate(files)}"
    remedy = "build the wheel with the Python that it is for, from a clean build folder"
    if suffix.stable_abi and python.minor and python.minor < suffix.oldest_minor:
        remedy = (
            f"that suffix is new in 3.{suffix.oldest_minor}: build with an older Python, "
            f"name the module NAME.abi3.so, or tag the wheel cp3{suffix.oldest_minor}"
        )
    yield error(Code.WRONG_INTERPRETER, message, file=files[0], remedy=remedy)


def _specific_pythons(modules: list[_Builds]) -> list[PythonBuild]:
    """List the Pythons that some suffix names, and that can import every module."""
    named = {suffix.python for builds in modules for suffix in builds if suffix.python}
    return sorted(python for python in named if _all_import([python], modules))


def _stable_pythons(wheel: Contents, modules: list[_Builds], graph: Graph) -> tuple[list[PythonBuild], str]:
    """Return the oldest stable ABI tags that suit every module, and the reason for that version."""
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
    abis = [abi for abi in STABLE_ABIS if _all_import(compatible_pythons([interpreter], [abi]), modules)]
    return [PythonBuild(interpreter, abi) for abi in abis], f"the abi3 suffix and {reason}"
