"""Choose the vendored libraries whose symbols stay public."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from wheelfix._elf.facts import Elf
from wheelfix._elf.image import DT_NEEDED
from wheelfix._elf.strings import strings_with
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._model.options import Options, matches
from wheelfix._platforms.libraries import is_meant_to_be_shared
from wheelfix._private_symbols.survey import Survey, on_disk
from wheelfix._stages.plan.deferral import choose_deferrals
from wheelfix._stages.plan.naming import kept_names
from wheelfix._wheel.wheel import Wheel


def public_by_rule(graph: Graph, copies: list[Binary], options: Options) -> set[str]:
    """Return the keys of the libraries that are meant to be shared or replaced."""
    public = set(choose_deferrals(graph, options)[0].keys)
    linked: set[str] = set()
    for binary in graph.shipped():
        filtees = {entry.name for entry in binary.elf.needed if entry.tag != DT_NEEDED}
        targets = {edge.name: edge.target for edge in graph.edges[binary.key] if edge.target}
        linked.update(targets.values())
        # A library outside the wheel shared this one with the wheel on the build machine, and may rely on that.
        public.update(e.target for e in graph.edges[binary.key] if e.target and e.step and e.step.also_loaded_by)
        if filtees:
            public |= {binary.key, *(target for name, target in targets.items() if name in filtees)}
    # Under its old name, a library can take the place of another in the process, or the other its place.
    # Neither matters for a sibling or a plugin that nothing links, unless it has versions that others may need.
    kept = kept_names(graph, options.keep_name)
    for binary in copies:
        key, symbols, name = binary.key, binary.elf.symbols, binary.elf.soname or binary.label
        if key not in linked and (key in graph.siblings or key in graph.plugins):
            keeps_name = bool(symbols.defined_versions) or matches(name, options.keep_name)
        else:
            keeps_name = key in kept
        if keeps_name or is_meant_to_be_shared(name) or symbols.defines("malloc"):
            public.add(key)
    return public


def looked_up_by_version(graph: Graph, copies: list[Binary], wheel: Wheel) -> Iterator[tuple[str, str]]:
    """Yield the key of each library whose version some file may pass to dlvsym, with the reason."""
    versions = {binary.key: set(binary.elf.symbols.defined_versions.values()) for binary in copies}
    wanted = set().union(*versions.values())
    for binary in graph.shipped() if wanted else ():
        if any(symbol.name == "dlvsym" for symbol in binary.elf.symbols.imports):
            with on_disk(binary, wheel) as path:
                found = strings_with(path, wanted)
            reason = f"{binary.label} may look its symbols up by their version"
            yield from ((key, reason) for key, own in versions.items() if any(s.endswith(tuple(own)) for s in found))


def partly_captured(survey: Survey, public_names: Collection[str], options: Options) -> Iterator[tuple[str, str]]:
    """Yield the key of each library that answers both unversioned and versioned calls from outside, with the reason.

    Private versions would turn only the versioned calls away, and the caller would use parts of two libraries.
    """
    for caller, files, loaders in _outside_callers(survey, options):
        unversioned: set[str] = set()
        versioned: set[str] = set()
        for name, version in survey.looked_up_by(files):
            for one in () if name in public_names else survey.definitions[name]:
                if version is None or one.version in (None, version):
                    (versioned if version else unversioned).add(one.key)
        for key in sorted(unversioned & versioned):
            if any(not loaders.isdisjoint(scope) for scope in survey.scopes_with[key]):
                yield key, f"{caller} would take some of its functions, and the others from a namesake"


def _outside_callers(survey: Survey, options: Options) -> Iterator[tuple[str, Sequence[Elf], set[str]]]:
    """Yield each outside library's name, its file and its dependencies', and the keys of the files that load it."""
    graph = survey.graph
    edges: defaultdict[str, list[tuple[Binary, Edge]]] = defaultdict(list)
    for dependent, edge in survey.outside_edges():
        if edge.kind not in (LibrarySource.SYSTEM, LibrarySource.PYTHON, LibrarySource.MISSING):
            edges[edge.library].append((dependent, edge))
    for library, pairs in edges.items():
        yield library, survey.external_files(*pairs[0]) or (), {dependent.key for dependent, _ in pairs}
    # A copy that defers is the best guess at what the user's library needs.
    for key in sorted(choose_deferrals(graph, options)[0].keys):
        files = [graph.binaries[other].elf for other in graph.reach([key])]
        yield f"the user's {graph.binaries[key].label}", files, {key}


def used_by_programs_plugins(survey: Survey, libraries: list[Binary]) -> Iterator[tuple[str, str]]:
    """Yield the key of each versioned library that only programs with plugins load, with the reason.

    A program's libraries are global, so a user's plugin calls them although it links their namesakes.
    """
    graph = survey.graph
    opened = {*graph.plugins, *graph.siblings}
    for library in (one for one in libraries if one.elf.symbols.defined_versions):
        scopes = [scope for scope in survey.scopes_with[library.key] if scope[0] not in opened]
        if all(graph.binaries[scope[0]].elf.is_program for scope in scopes):
            hosts = (scope[0] for scope in scopes if any(_calls_dlopen(graph.binaries[key]) for key in scope))
            if host := next(hosts, None):
                yield library.key, f"a plugin of the program {graph.binaries[host].label} may need its old versions"


def _calls_dlopen(binary: Binary) -> bool:
    # In a redirected file, the function's name has a prefix.
    return not binary.generated and any(symbol.name.endswith("dlopen") for symbol in binary.elf.symbols.imports)
