"""Parse a Python file of a wheel for the calls by which ctypes and cffi open a library, and insert text into it."""

import ast
import io
import re
import threading
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from wheelfix._wheel.places import Place

#: The functions and classes whose first argument is a library's name.
_FUNCTIONS = ("CDLL", "PyDLL", "LoadLibrary", "dlopen", "find_library")
#: The objects that open a library when they are indexed by its name.
_LOADERS = ("cdll", "pydll")
#: The names through which a file loads a library, and does not only find it.
LOADING_NAMES = tuple(name for name in (*_FUNCTIONS, *_LOADERS) if name != "find_library")
#: A file without one of these names has no such call.
_ENCODED_NAMES = tuple(name.encode() for name in (*_FUNCTIONS, *_LOADERS))
#: Each of those names holds a match. One pattern for both would be ten times slower, as it has no literal start.
_KEYWORDS = (re.compile(rb"DLL"), re.compile(rb"d(?:ll|lopen|Library|_library)"))
#: The warning filters belong to the whole process, and wheels are repaired on several threads.
_PARSING = threading.Lock()

#: A line, from 1, and an offset into that line's UTF-8, as the ast module counts them.
Position = tuple[int, int]


Node = TypeVar("Node", bound=ast.AST)


class LibraryCall(NamedTuple):
    """A call that seems to open or find a library by its name, or an index such as cdll[name]."""

    #: The function's own name, whatever the file calls it. None for an index.
    function: str | None
    #: The span of the expression that is called, or of the index.
    start: Position
    end: Position
    #: The library's name, where it is a literal.
    name: str | None


class PythonSource(NamedTuple):
    """A parsed Python file."""

    text: str
    encoding: str
    calls: tuple[LibraryCall, ...]
    #: Its string and bytes literals, apart from docstrings.
    strings: frozenset[str]
    #: Each literal that it passes to a function or assigns to a variable, after the name of that.
    labelled: frozenset[tuple[str, str]]
    #: The names by which another file's literals can reach it: its functions and classes, and what it imports.
    inlets: frozenset[str]
    #: The first statement after the docstring and the __future__ imports, or else the end of the file.
    body_start: Position

    @property
    def unused_prefix(self) -> str:
        """A start for names that the file does not have. An earlier repair may have added its own."""
        prefix = "_wheelfix_"
        while prefix in self.text:
            prefix += "_"
        return prefix

    def with_insertions(self, insertions: Iterable[tuple[Position, str]]) -> bytes:
        """Return the file with this ASCII text inserted. Texts at one position keep their order."""
        lines = [*self.text.encode().splitlines(keepends=True), b""]
        for (line, column), text in sorted(insertions, key=lambda insertion: insertion[0])[::-1]:
            lines[line - 1] = lines[line - 1][:column] + text.encode() + lines[line - 1][column:]
        return b"".join(lines).decode().encode(self.encoding)


class SourceEdits:
    """Collects the text to insert into a wheel's Python files, by their places in the input."""

    def __init__(self) -> None:
        self._files: dict[Place, tuple[PythonSource, list[tuple[Position, str]]]] = {}

    def insert(self, place: Place, source: PythonSource, position: Position, text: str) -> None:
        self._files.setdefault(place, (source, []))[1].append((position, text))

    def prepend(self, place: Place, source: PythonSource, lines: str) -> None:
        """Insert statements, which start with a line break, so that they run before the file's own."""
        self.insert(place, source, source.body_start, lines)

    def applied(self) -> dict[Place, bytes]:
        """Return the new content of each file."""
        return {place: source.with_insertions(insertions) for place, (source, insertions) in self._files.items()}


def may_open_libraries(source: bytes) -> bool:
    """Tell, without parsing it, whether a file can have a `LibraryCall`."""
    return any(pattern.search(source) for pattern in _KEYWORDS) and any(name in source for name in _ENCODED_NAMES)


def parse_source(source: bytes) -> PythonSource | None:
    """Parse a file without running it. Return None if it is not valid for the Python that runs wheelfix."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        text = source.decode(encoding)
        with _PARSING, warnings.catch_warnings():
            # Such as invalid escape sequences, which are not this program's concern.
            warnings.simplefilter("ignore")
            module = ast.parse(text)
    except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
        return None
    nodes = _Nodes(module)
    docstrings = {node.value for node in nodes.of(ast.Expr)}
    strings = frozenset(filter(None, (_literal(node) for node in nodes.of(ast.Constant) if node not in docstrings)))
    return PythonSource(
        text,
        encoding,
        tuple(_calls(nodes)),
        strings,
        frozenset(_labelled(nodes)),
        frozenset(_inlets(nodes)),
        _body_start(module) or (len(text.encode().splitlines()) + 1, 0),
    )


class _Nodes:
    """A module's nodes by their type, so that the tree is walked once."""

    def __init__(self, module: ast.Module) -> None:
        self._by_type: defaultdict[type, list[Any]] = defaultdict(list)
        for node in ast.walk(module):
            self._by_type[type(node)].append(node)

    def of(self, kind: type[Node]) -> list[Node]:
        return self._by_type[kind]


def _calls(nodes: _Nodes) -> Iterator[LibraryCall]:
    functions = _function_names(nodes)
    defined = {node.name for node in nodes.of(ast.FunctionDef)}
    assigned = {node.id for node in nodes.of(ast.Name) if isinstance(node.ctx, ast.Store)}
    # Before Python 3.12, the positions inside an f-string are unreliable.
    formatted = {inner for node in nodes.of(ast.JoinedStr) for inner in ast.walk(node)}
    for index in nodes.of(ast.Subscript):
        is_loader = (loader := _last_name(index.value)) in _LOADERS and loader not in assigned
        if is_loader and index not in formatted and not isinstance(index.slice, ast.Slice | ast.Tuple):
            yield from _call(None, index.slice, index.slice)
    for node in nodes.of(ast.Call):
        if (function := functions.get(_last_name(node.func))) and node not in formatted:
            arguments = node.args or [keyword.value for keyword in node.keywords if keyword.arg in ("name", None)]
            if arguments and not (isinstance(node.func, ast.Name) and node.func.id in defined):
                yield from _call(function, node.func, arguments[0])


def _call(function: str | None, span: ast.expr, argument: ast.expr) -> Iterator[LibraryCall]:
    # CDLL(None) opens the program itself.
    if (name := _literal(argument)) or not isinstance(argument, ast.Constant):
        end = span.end_lineno or 0, span.end_col_offset or 0
        yield LibraryCall(function, (span.lineno, span.col_offset), end, name)


def _function_names(nodes: _Nodes) -> dict[str | None, str]:
    """Map each name that the file has for one of the functions, by an import or an assignment, to the function's."""
    names: dict[str | None, str] = {name: name for name in _FUNCTIONS}
    names |= {alias.asname: alias.name for alias in nodes.of(ast.alias) if alias.asname and alias.name in _FUNCTIONS}
    for node in nodes.of(ast.Assign):
        for value in (node.value.body, node.value.orelse) if isinstance(node.value, ast.IfExp) else (node.value,):
            if function := names.get(_last_name(value)):
                names |= dict.fromkeys(filter(None, map(_last_name, node.targets)), function)
    return names


def _labelled(nodes: _Nodes) -> Iterator[tuple[str, str]]:
    pairs = [(node.func, value) for node in nodes.of(ast.Call) for value in node.args]
    pairs += [(node.func, keyword.value) for node in nodes.of(ast.Call) for keyword in node.keywords]
    pairs += [(node.targets[0], node.value) for node in nodes.of(ast.Assign)]
    pairs += [(node.target, node.value) for node in nodes.of(ast.AnnAssign) if node.value]
    for target, value in pairs:
        for item in getattr(value, "elts", [value]):
            if (text := _literal(item)) and (label := _last_name(target)):
                yield label, text


def _inlets(nodes: _Nodes) -> Iterator[str]:
    imported = {(node.asname or node.name) for node in nodes.of(ast.alias)}
    yield from (node.name for node in nodes.of(ast.FunctionDef))
    yield from (node.name for node in nodes.of(ast.ClassDef))
    yield from (node.name for node in nodes.of(ast.alias))
    yield from (node.attr for node in nodes.of(ast.Attribute) if _last_name(node.value) in imported)


def _body_start(module: ast.Module) -> Position | None:
    for index, statement in enumerate(module.body):
        is_docstring = index == 0 and isinstance(statement, ast.Expr) and _literal(statement.value) is not None
        if not (is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")):
            decorators = getattr(statement, "decorator_list", None)
            return (decorators[0].lineno, 0) if decorators else (statement.lineno, statement.col_offset)
    return None


def _literal(node: ast.AST) -> str | None:
    value = node.value if isinstance(node, ast.Constant) else None
    return (
        value.decode("utf-8", "surrogateescape")
        if isinstance(value, bytes)
        else value
        if isinstance(value, str)
        else None
    )


def _last_name(node: ast.AST) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None
