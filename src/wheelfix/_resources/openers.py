"""Tell which binaries open the chosen paths. Only those are redirected, since each must be rewritten for it."""

import posixpath
from collections.abc import Callable, Iterable, Iterator

from wheelfix._elf.strings import Strings
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.host import Host
from wheelfix._model.options import Options, matches
from wheelfix._resources.finder import rules_for
from wheelfix._resources.redirect.signatures import library_that_opens


def opened_by_name(
    graph: Graph, strings: Callable[[Binary], Strings], host: Host, options: Options
) -> Iterator[tuple[Binary, str, str]]:
    """Yield each binary that may dlopen a renamed library by its old name, with that name and the library's key."""
    shipped = graph.shipped()
    needed = (edge for binary in shipped for edge in graph.edges[binary.key] if edge.kind is LibrarySource.HOST)
    renamed = {edge.target for edge in needed if not matches(posixpath.basename(edge.name), options.keep_name)}
    renamed -= {edge.target for edge in graph.included}
    libraries = [binary for binary in shipped if binary.key in renamed]
    keys = {name: library.key for library in libraries for name in (library.elf.soname, library.label)}
    # The start of a name, as in "libfoo.so.%d". The redirector then maps the whole name, as it does every old one.
    keys |= {library.label.partition(".so")[0] + ".so.": library.key for library in libraries}
    folders = dict.fromkeys(posixpath.dirname(library.key[len(host.root) :]) for library in libraries)
    for binary in shipped if libraries else ():
        for name in strings(binary).libraries:
            # libfoo.so may be a link to the library.
            targets = [keys[name]] if name in keys else (host.real(f"{folder}/{name}") for folder in folders)
            if key := next((key for key in targets if key and key in renamed), None):
                yield binary, name, key


def with_delegates(graph: Graph, openers: Iterable[str]) -> set[str]:
    """Add the dependencies that open a path for their callers, as a TLS library does with libcurl's CA bundle."""
    keys = set(openers)
    reached = (graph.binaries[key] for key in graph.reach(keys))
    return keys | {binary.key for binary in reached if rules_for(binary).opens_for_callers}


def system_delegates(graph: Graph, binary: Binary) -> list[str]:
    """Name the system libraries, such as GLib, that open files for this binary. Only a vendored one is redirected."""
    stems = tuple({stem for symbol in binary.elf.symbols.imports if (stem := library_that_opens(symbol.name))})
    edges = graph.edges[binary.key]
    return [edge.library for edge in edges if edge.kind is LibrarySource.SYSTEM and edge.library.startswith(stems)]
