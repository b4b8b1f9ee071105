"""Parse a Python file of a wheel for what tells which libraries it opens, and insert text into it."""

import ast
import io
import threading
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wheelfix._wheel.library_calls import LibraryCall, Nodes, Position, find_calls, last_name, literal
from wheelfix._wheel.places import Place

#: The warning filters belong to the whole process, and wheels are repaired on several threads.
_PARSING = threading.Lock()


class PythonSource(NamedTuple):
    """A parsed Python file."""

    text: str
    encoding: str
    calls: tuple[LibraryCall, ...]
    #: Whether it hands one of the functions on as a value, so that the calls of it cannot be found.
    hides_calls: bool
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
    nodes = Nodes(module)
    docstrings = {node.value for node in nodes.of(ast.Expr)}
    strings = frozenset(filter(None, (literal(node) for node in nodes.of(ast.Constant) if node not in docstrings)))
    return PythonSource(
        text,
        encoding,
        *find_calls(nodes),
        strings,
        frozenset(_labelled(nodes)),
        frozenset(_inlets(nodes)),
        _body_start(module) or (len(text.encode().splitlines()) + 1, 0),
    )


def _labelled(nodes: Nodes) -> Iterator[tuple[str, str]]:
    pairs = [(node.func, value) for node in nodes.of(ast.Call) for value in node.args]
    pairs += [(node.func, keyword.value) for node in nodes.of(ast.Call) for keyword in node.keywords]
    pairs += [(node.targets[0], node.value) for node in nodes.of(ast.Assign)]
    pairs += [(node.target, node.value) for node in nodes.of(ast.AnnAssign) if node.value]
    for target, value in pairs:
        for item in getattr(value, "elts", [value]):
            if (text := literal(item)) and (label := last_name(target)):
                yield label, text


def _inlets(nodes: Nodes) -> Iterator[str]:
    imported = {(node.asname or node.name) for node in nodes.of(ast.alias)}
    yield from (node.name for node in nodes.of(ast.FunctionDef))
    yield from (node.name for node in nodes.of(ast.ClassDef))
    yield from (node.name for node in nodes.of(ast.alias))
    yield from (node.attr for node in nodes.of(ast.Attribute) if last_name(node.value) in imported)


def _body_start(module: ast.Module) -> Position | None:
    for index, statement in enumerate(module.body):
        is_docstring = index == 0 and isinstance(statement, ast.Expr) and literal(statement.value) is not None
        if not (is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")):
            decorators = getattr(statement, "decorator_list", None)
            return (decorators[0].lineno, 0) if decorators else (statement.lineno, statement.col_offset)
    return None
