"""Find the files that use std::cout and leave its construction to libstdc++, without saying so.

Up to GCC 12, <iostream> gives each file a std::ios_base::Init that constructs the standard streams. Since GCC 13,
libstdc++ constructs them, and the header only names a marker so that an older libstdc++ fails to load. No code refers
to the marker, so --gc-sections drops it. The file then loads on the older one, and crashes at its first output.
"""

from collections import defaultdict
from collections.abc import Iterator

from wheelfix._loader.graph import Binary, Graph, Kind
from wheelfix._platforms import tables
from wheelfix._stages.judge.need import Need
from wheelfix._wheel.modules import is_extension

STREAMS_MARKER = "_ZSt21ios_base_library_initv"
_LIBRARY, _VERSION = "libstdc++.so.6", "GLIBCXX_3.4.32"
_STREAMS = {f"_ZSt{len(name)}{name}" for name in ("cin", "cout", "cerr", "clog", "wcin", "wcout", "wcerr", "wclog")}
_INITIALISERS = {"_ZNSt8ios_base4InitC1Ev", "_ZNSt8ios_base4InitC2Ev"}


def stream_needs(graph: Graph) -> Iterator[Need]:
    """Yield a need for each file that uses the system's streams, and can be loaded with nothing to construct them."""
    shipped = graph.shipped()
    suspects = [binary.key for binary in shipped if _uses_streams_unmarked(binary, graph)]
    exposed = _loaded_without_initialiser(shipped, graph) if suspects else set()
    for key in (key for key in suspects if key in exposed):
        minor = tables.first_allowing_version(graph.arch, _VERSION)
        what = f"{_VERSION} (without saying so) to construct std::cout"
        yield Need(key, "unversioned-symbol", minor, what, _LIBRARY, _VERSION, (STREAMS_MARKER,))


def _uses_streams_unmarked(binary: Binary, graph: Graph) -> bool:
    links = {edge.name for edge in graph.edges[binary.key] if edge.kind is Kind.SYSTEM and edge.library == _LIBRARY}
    names = {s.name for s in binary.elf.symbols.imports if s.library in links and not s.weak} if links else set()
    return not names.isdisjoint(_STREAMS) and names.isdisjoint({STREAMS_MARKER, *_INITIALISERS})


def _loaded_without_initialiser(shipped: list[Binary], graph: Graph) -> set[str]:
    """Return the files that some way into the wheel loads, while it loads none with the older header's initialiser."""
    users = defaultdict(list)
    for binary in shipped:
        for edge in graph.edges[binary.key]:
            users[edge.target].append(binary.key)
    safe = {binary.key for binary in shipped if _has_initialiser(binary, graph)}
    for key in (queue := list(safe)):
        queue += [user for user in users[key] if user not in safe]
        safe.update(users[key])
    entries = (b for b in shipped if not users[b.key] or b.elf.is_program or (b.place and is_extension(b.place, b.elf)))
    return set(graph.reach(binary.key for binary in entries if binary.key not in safe))


def _has_initialiser(binary: Binary, graph: Graph) -> bool:
    """Tell whether the file has one, or calls a C++ library that can be expected to.

    Red Hat's GCC toolsets keep the initialiser in the library that defines the marker, which is how a torch extension
    comes to have none. A C++ library outside the wheel that lacked one would not work on the older system itself.
    """
    imports = binary.elf.symbols.imports
    if any(s.name in _INITIALISERS or (s.name == STREAMS_MARKER and not s.version) for s in imports):
        return True
    links_outside = any(edge.kind in (Kind.EXCLUDED, Kind.SHARED, Kind.MISSING) for edge in graph.edges[binary.key])
    return links_outside and any(s.name.startswith("_Z") and not (s.version or s.weak) for s in imports)
