"""Find where the wheel's Python code may open a vendored library by the name that it had on the build machine."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._platforms.pythons import compatible_pythons
from wheelfix._stages.inspect.originals import OriginalNames
from wheelfix._wheel.library_calls import LibraryCall, may_open_libraries
from wheelfix._wheel.loading_code import read_sources
from wheelfix._wheel.places import Place
from wheelfix._wheel.python_source import PythonSource, parse_source
from wheelfix._wheel.wheel import Wheel

#: A library's file name, or the start of one that is completed at run time, as in f"libfoo.so.{version}".
_START_OF_FILE_NAME = re.compile(r"lib([\w+-]+(?:\.\d[\w+-]*)*)(?:\.so\b.*|\.?(?:%s|\{\w*\})?\.?)")
_PYTHON_SCRIPT = re.compile(rb"#!.*(?:python|pypy)")


class OpeningSource(NamedTuple):
    """A Python file, with those of its calls that may get an old name."""

    source: PythonSource
    calls: tuple[LibraryCall, ...]
    #: The key of the vendored library for each name or path that they may get.
    libraries: Mapping[str, str]


class Lookups(NamedTuple):
    """The Python files that open vendored libraries."""

    sources: Mapping[Place, OpeningSource] = {}
    #: Those that seem to, but that cannot be parsed, each with the library's key.
    unparsed: Mapping[Place, str] = {}
    #: Whether every Python that installs the wheel is newer than the one that failed to parse them.
    needs_newer_python: bool = False
    #: Those that have a library's file name and open libraries in a way that cannot be followed, each with its key.
    unfollowed: Mapping[Place, str] = {}


def find_lookups(wheel: Wheel, graph: Graph) -> Lookups:
    """Search the wheel's Python files. None is read unless a library is vendored, and few are parsed."""
    names = OriginalNames(graph)
    return _LookupSearch(wheel, graph, names).run() if names.by_name else Lookups()


class _LookupSearch:
    """Parsing is slow, so a text search picks the files that are worth it."""

    def __init__(self, wheel: Wheel, graph: Graph, names: OriginalNames) -> None:
        self._wheel, self._names = wheel, names
        self._keys = {**names.by_link_name, **names.by_name}
        #: Only Python code can open what --include adds to a pure wheel, so any name that it computes may mean that.
        self._included = {
            edge.library.rpartition("/")[2]: edge.target
            for edge in (() if graph.own else graph.included)
            if edge.target and edge.target not in graph.siblings
        }
        self._stems = {_encode(name.partition(".so")[0] + ".so") for name in names.by_name}
        self._parse = cache(parse_source)

    def run(self) -> Lookups:
        sources, unparsed, unfollowed = {}, {}, {}
        minors = [python.minor for python in compatible_pythons(self._wheel.name.interpreters, self._wheel.name.abis)]
        for place, text in self._notable_files:
            if not may_open_libraries(text):
                continue
            quoted = self._quoted_name.search(text)
            if not (quoted or b"find_library" in text or self._included or self._file_names_anywhere):
                continue
            if source := self._parse(text):
                if opening := self._opening(source):
                    sources[place] = opening
                if source.hides_calls and (names := sorted(source.strings & self._names.by_name.keys())):
                    unfollowed[place] = self._keys[names[0]]
            # What this Python cannot parse, it cannot run either.
            elif quoted and minors != [sys.version_info.minor]:
                unparsed[place] = self._keys[quoted[1].decode("utf-8", "surrogateescape")]
        needs_newer_python = all(minor and minor > sys.version_info.minor for minor in minors)
        return Lookups(sources, unparsed, needs_newer_python, unfollowed)

    def _opening(self, source: PythonSource) -> OpeningSource | None:
        libraries = {call.name: key for call in source.calls if call.name and (key := self._library(call.name))}
        calls = [call for call in source.calls if call.name in libraries]
        if computed := [call for call in source.calls if call.name is None]:
            named = self._candidates(source, {call.function for call in computed})
            if keys := set(named.values()):
                libraries |= named | {name: key for name, key in self._keys.items() if key in keys}
                calls += computed
        return OpeningSource(source, tuple(calls), libraries) if calls else None

    def _candidates(self, source: PythonSource, functions: set[str | None]) -> dict[str, str]:
        """Find the literals from which these functions' arguments may be computed, each with its library's key."""
        # Code that has the library's path needs no help.
        by_path = {text.rpartition("/")[2] for text in source.strings if "/" in text}
        named = {name: key for name, key in self._included.items() if name not in by_path}
        named |= {**self._file_names_anywhere, **dict(self._file_names(source.strings))}
        # A bare word such as "png" is weak evidence. It counts only where something can make a file name of it.
        if functions & {"find_library", "dlopen"} or any(".so" in text for text in source.strings):
            named |= {name: self._keys[name] for name in source.strings if name in self._keys}
        if "find_library" in functions:
            named |= {name: self._keys[name] for label, name in self._link_names if label in source.inlets}
        return named

    def _library(self, name: str) -> str | None:
        return self._keys.get(name) or self._names.at(name)

    def _file_names(self, strings: Iterable[str]) -> Iterator[tuple[str, str]]:
        for text in strings:
            if ".so" in text and (key := self._library(text)):
                yield text, key
            elif (match := _START_OF_FILE_NAME.fullmatch(text)) and (key := self._names.by_link_name.get(match[1])):
                yield match[1], key

    @cached_property
    def _quoted_name(self) -> re.Pattern[bytes]:
        alternatives = b"|".join(re.escape(_encode(name)) for name in self._keys)
        return re.compile(rb"""["'](?:lib)?(%s)["'.%%{]""" % alternatives)

    @cached_property
    def _notable_files(self) -> list[tuple[Place, bytes]]:
        """The few files that may open a library or name a vendored one, so that the others are inflated only once."""
        return [
            (place, text) for place, text in self._python_files() if may_open_libraries(text) or self._has_stem(text)
        ]

    def _has_stem(self, text: bytes) -> bool:
        return b".so" in text and any(stem in text for stem in self._stems)

    @cached_property
    def _file_names_anywhere(self) -> dict[str, str]:
        """The vendored libraries whose file name or path is a literal in some file, by that literal."""
        texts = (text for _, text in self._notable_files if self._has_stem(text))
        strings = (text for source in filter(None, map(self._parse, texts)) for text in source.strings if ".so" in text)
        return dict(self._file_names(strings))

    @cached_property
    def _link_names(self) -> list[tuple[str, str]]:
        """The entries of any file's `PythonSource.labelled` that give a vendored library's name for find_library."""
        names = self._names.by_link_name
        quoted = re.compile(rb"""["'](?:%s)["']""" % b"|".join(re.escape(_encode(name)) for name in names))
        sources = filter(None, (self._parse(text) for _, text in self._python_files() if quoted.search(text)))
        return sorted((label, text) for source in sources for label, text in source.labelled if text in names)

    def _python_files(self) -> Iterator[tuple[Place, bytes]]:
        sources = read_sources(self._wheel)
        return ((place, text) for place, text in sources if place.path.endswith(".py") or _PYTHON_SCRIPT.match(text))


def _encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
