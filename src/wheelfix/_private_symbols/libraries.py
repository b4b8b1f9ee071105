"""Choose the vendored libraries whose symbols stay public."""

from collections.abc import Iterator

from wheelfix._elf.image import DT_NEEDED
from wheelfix._elf.strings import strings_with
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.options import Options, matches
from wheelfix._platforms.libraries import is_meant_to_be_shared
from wheelfix._private_symbols.survey import on_disk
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
