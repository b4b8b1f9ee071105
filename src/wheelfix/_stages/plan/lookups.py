"""Edit the Python files that open a vendored library by its old name, so that they get the copy.

Each such file gains a few functions, and its own calls pass through them. Nothing else in the process changes.
Preloading a library under the old SONAME would be shorter, but the loader would then give it to every other package.
"""

import posixpath
from collections.abc import Iterator, Mapping

from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import is_hashed
from wheelfix._stages.inspect.lookups import Lookups, OpeningSource
from wheelfix._stages.plan.edits import LibraryPlaces
from wheelfix._wheel.places import Place
from wheelfix._wheel.python_source import SourceEdits

#: sys.path serves a script, a purelib that is apart from platlib, and a frozen application. A function that only has
#: the name of one of ctypes' or cffi's is left alone; the methods of cffi's C types have no module. PyInstaller
#: replaces CDLL with a subclass. The functions run on Python 2.7 too, where bytes is str.
_FUNCTIONS = """
# Added by wheelfix: the names below lead to the libraries that are vendored in this wheel.
def {prefix}library(name):
    import os, sys
    copies = {copies}
    key = name.__fspath__() if hasattr(name, "__fspath__") else name
    is_bytes = bytes is not str and isinstance(key, bytes)
    copy = copies.get(os.fsdecode(key) if is_bytes else key) if is_bytes or hasattr(key, "encode") else None
    here = os.path.join(globals().get("__file__") or "", {up})
    for folder in [here] + sys.path if copy else []:
        path = os.path.abspath(os.path.join(str(folder), copy))
        if os.path.exists(path):
            return os.fsencode(path) if is_bytes else path
    return name
def {prefix}wrap(function):
    modules = [getattr(one, "__module__", None) for one in getattr(function, "__mro__", [function])]
    def call(name, *args, **kwargs):
        path = {prefix}library(name)
        return path if modules == ["ctypes.util"] and path is not name else function(path, *args, **kwargs)
    return call if {{"ctypes", "ctypes.util", "_ctypes", "cffi.api", None}}.intersection(modules) else function

"""
#: For a file that derives a class from CDLL. The name is swapped last, after every constructor of the file's own.
_BASE = """def {prefix}base(base):
    if {prefix}wrap(base) is base:
        return base
    class Base(base):
        def __init__(self, name, *args, **kwargs):
            super(Base, self).__init__({prefix}library(name), *args, **kwargs)
    return Base

"""


def edit_lookups(graph: Graph, lookups: Lookups, homes: LibraryPlaces, edits: SourceEdits) -> list[Finding]:
    """Add the changes to each such file to `edits`, and report them."""
    labels = {}
    for place, opening in lookups.sources.items():
        # A library that only programs load has no copy in site-packages, so Python code gets theirs nowhere.
        keys = {name: key for name, key in opening.libraries.items() if (key, "site") in homes}
        if keys:
            _edit(place, opening, {name: homes[key, "site"].path for name, key in keys.items()}, edits)
            labels[str(place)] = sorted({graph.binaries[key].label for key in keys.values()})
    unedited = (*_report_unparsed(graph, lookups, homes), *_report_unfollowed(graph, lookups, homes))
    return [*_report_edited(labels), *unedited]


def _edit(place: Place, opening: OpeningSource, copies: Mapping[str, str], edits: SourceEdits) -> None:
    source, prefix = opening.source, opening.source.unused_prefix
    up = posixpath.join(*[".."] * (place.path.count("/") + 1))
    functions = _FUNCTIONS.format(prefix=prefix, copies=ascii(dict(sorted(copies.items()))), up=ascii(up))
    functions += _BASE.format(prefix=prefix) if any(call.is_base for call in opening.calls) else ""
    edits.prepend(place, source, functions)
    # In CDLL(...).dlopen(...), two spans start at one place, and the longer must open first.
    for call in sorted(opening.calls, key=lambda call: call.end, reverse=True):
        through = "base" if call.is_base else "wrap" if call.function else "library"
        edits.insert(place, source, call.start, f"{prefix}{through}(")
        edits.insert(place, source, call.end, ")")


def _report_edited(edited: Mapping[str, list[str]]) -> Iterator[Finding]:
    if edited:
        names = list(dict.fromkeys(name for names in edited.values() for name in names))
        yield note(
            Code.OPENED_BY_NAME,
            f"edited {abbreviate(list(edited))}, so that ctypes and cffi find {abbreviate(names)} by the old name",
            file=next(iter(edited)),
            library=names[0],
            details=tuple(f"{file}: {', '.join(names)}" for file, names in edited.items() if len(edited) > 1),
        )


def _report_unfollowed(graph: Graph, lookups: Lookups, homes: LibraryPlaces) -> Iterator[Finding]:
    """Warn of a call that was not edited. A library that keeps its name is found if the extension has loaded it."""
    linked = {edge.target for edges in graph.edges.values() for edge in edges}
    for place, key in lookups.unfollowed.items():
        home, name = homes.get((key, "site")), graph.binaries[key].label
        if home and (is_hashed(home.name) or key not in linked) and not place.is_test_data:
            message = f"{place} may open {name} by its old name, in a call that wheelfix cannot find to edit"
            remedy = "call ctypes.CDLL directly"
            remedy += f"; or pass --keep-name {name}, and import your extension first" if key in linked else ""
            yield warning(Code.OPENED_BY_NAME, message, file=str(place), library=name, remedy=remedy)


def _report_unparsed(graph: Graph, lookups: Lookups, homes: LibraryPlaces) -> Iterator[Finding]:
    """Refuse a file that only a newer Python can edit. Where it may never run, or may still find the copy, warn."""
    for place, key in lookups.unparsed.items():
        if home := homes.get((key, "site")):
            name = graph.binaries[key].label
            message = f"{place} may open {name} by its old name, but this Python cannot parse it to edit the call"
            remedy = "run wheelfix with the Python that the wheel is for"
            if lookups.needs_newer_python and is_hashed(home.name) and not place.is_test_data:
                remedy += f"; or pass --keep-name {name}, and import your extension before that call"
                yield error(Code.CANNOT_PATCH, message, file=str(place), library=name, remedy=remedy)
            else:
                yield warning(Code.OPENED_BY_NAME, message, file=str(place), library=name, remedy=remedy)
