"""Find the calls by which ctypes and cffi open a library, in the syntax tree of a Python file."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

#: The functions and classes whose first argument is a library's name.
_FUNCTIONS = ("CDLL", "PyDLL", "LoadLibrary", "dlopen", "find_library")
#: The classes among those.
_CLASSES = ("CDLL", "PyDLL")
#: These take a class as a type, or lead to calls that are found in any case.
_TAKING_TYPES = ("isinstance", "issubclass", "cast", "hasattr", "super", "TypeVar", "NewType", "LibraryLoader")
#: The objects that open a library when they are indexed by its name.
_LOADERS = ("cdll", "pydll")
#: The names through which a file loads a library, and does not only find it.
LOADING_NAMES = tuple(name for name in (*_FUNCTIONS, *_LOADERS) if name != "find_library")
#: A file without one of these names has no such call.
_ENCODED_NAMES = tuple(name.encode() for name in (*_FUNCTIONS, *_LOADERS))
#: Each of those names holds a match. One pattern for both would be ten times slower, as it has no literal start.
_KEYWORDS = (re.compile(rb"DLL"), re.compile(rb"d(?:ll|lopen|Library|_library)"))

#: A line, from 1, and an offset into that line's UTF-8, as the ast module counts them.
Position = tuple[int, int]
Node = TypeVar("Node", bound=ast.AST)


class LibraryCall(NamedTuple):
    """A call that seems to open or find a library by its name, or an index such as cdll[name]."""

    #: The function's own name, whatever the file calls it. None where the span is the library's name, as in an index.
    function: str | None
    #: The span of the expression that is called, or of the index.
    start: Position
    end: Position
    #: The library's name, where it is a literal.
    name: str | None
    #: Whether the span is the base of a class, whose constructor calls it.
    is_base: bool = False


class Nodes:
    """A module's nodes by their type, so that the tree is walked once."""

    def __init__(self, module: ast.Module) -> None:
        self._by_type: defaultdict[type, list[Any]] = defaultdict(list)
        for node in ast.walk(module):
            self._by_type[type(node)].append(node)
        #: Before Python 3.12, the positions inside an f-string are unreliable.
        self.formatted = {inner for node in self.of(ast.FormattedValue) for inner in ast.walk(node)}

    def of(self, kind: type[Node]) -> list[Node]:
        return self._by_type[kind]


def may_open_libraries(source: bytes) -> bool:
    """Tell, without parsing it, whether a file can have a `LibraryCall`."""
    return any(pattern.search(source) for pattern in _KEYWORDS) and any(name in source for name in _ENCODED_NAMES)


def find_calls(nodes: Nodes) -> tuple[tuple[LibraryCall, ...], bool]:
    """Return a file's calls, and whether it may have others that cannot be found."""
    functions = _function_names(nodes)
    calls = (*_calls(nodes, functions), *_calls_by_name(nodes, functions), *_bases(nodes, functions))
    return calls, _hands_on(nodes, functions)


def _calls(nodes: Nodes, functions: Mapping[str | None, str]) -> Iterator[LibraryCall]:
    """Find where one of the functions is called, or given to map or partial."""
    defined = {node.name for node in nodes.of(ast.FunctionDef)}

    def function_of(node: ast.expr) -> str | None:
        is_other = node in nodes.formatted or (isinstance(node, ast.Name) and node.id in defined)
        return None if is_other else functions.get(last_name(node))

    for node in nodes.of(ast.Call):
        if function := function_of(node.func):
            if name := _name_argument(node):
                yield from _call(function, node.func, name)
        elif _calls_its_argument(node) and (function := function_of(node.args[0])):
            yield from _call(function, node.args[0], _name_argument(node, 1) or node)


def _calls_its_argument(call: ast.Call) -> bool:
    """Recognise map and partial. A pool's map is left alone, since it must pickle the function."""
    name = last_name(call.func)
    return bool(call.args) and (name == "partial" or (name == "map" and isinstance(call.func, ast.Name)))


def _calls_by_name(nodes: Nodes, functions: Mapping[str | None, str]) -> Iterator[LibraryCall]:
    """Find the names that are looked up in a loader, or that a subclass passes straight to CDLL.__init__."""
    loaders = set(_LOADERS) - {node.id for node in nodes.of(ast.Name) if isinstance(node.ctx, ast.Store)}
    loaders |= {target for target, source in _copied_names(nodes) if source in _LOADERS}
    names: list[ast.expr | None] = [node.slice for node in nodes.of(ast.Subscript) if last_name(node.value) in loaders]
    for node in nodes.of(ast.Call):
        is_attribute = last_name(node.func) == "getattr" and node.args and last_name(node.args[0]) in loaders
        owner = node.func.value if isinstance(node.func, ast.Attribute) and node.func.attr == "__init__" else None
        if is_attribute or (owner and functions.get(last_name(owner)) in _CLASSES):
            names.append(_name_argument(node, 1))
    for name in filter(None, names):
        if name not in nodes.formatted and not isinstance(name, ast.Slice | ast.Tuple | ast.Starred):
            yield from _call(None, name, name)


def _bases(nodes: Nodes, functions: Mapping[str | None, str]) -> Iterator[LibraryCall]:
    for base in (base for node in nodes.of(ast.ClassDef) for base in node.bases):
        if (function := functions.get(last_name(base))) in _CLASSES:
            yield from (call._replace(is_base=True) for call in _call(function, base, base))


def _name_argument(call: ast.Call, position: int = 0) -> ast.expr | None:
    by_keyword = (keyword.value for keyword in call.keywords if keyword.arg == "name" or not (keyword.arg or position))
    return next(iter(call.args[position:] or by_keyword), None)


def _hands_on(nodes: Nodes, functions: Mapping[str | None, str]) -> bool:
    """Tell whether one of the functions is an argument, a default, a result, or an item of a list or a dictionary."""
    values: list[ast.expr | None] = [node.value for node in nodes.of(ast.Return)]
    for call in nodes.of(ast.Call):
        if last_name(call.func) not in _TAKING_TYPES:
            values += [*call.args[_calls_its_argument(call) :], *(keyword.value for keyword in call.keywords)]
    values += (value for node in nodes.of(ast.arguments) for value in (*node.defaults, *node.kw_defaults))
    values += (value for node in nodes.of(ast.Dict) for value in node.values)
    sequences = (*(node.value for node in nodes.of(ast.Assign)), *(node.iter for node in nodes.of(ast.For)))
    values += (item for sequence in sequences for item in getattr(sequence, "elts", ()))
    own = {node.name for node in nodes.of(ast.FunctionDef)} | {node.arg for node in nodes.of(ast.arg)}
    names = functions.keys() - own
    return any(last_name(value) in names for value in filter(None, values))


def _call(function: str | None, span: ast.expr, argument: ast.expr) -> Iterator[LibraryCall]:
    # CDLL(None) opens the program itself.
    if (name := literal(argument)) or not isinstance(argument, ast.Constant):
        end = span.end_lineno or 0, span.end_col_offset or 0
        yield LibraryCall(function, (span.lineno, span.col_offset), end, name)


def _function_names(nodes: Nodes) -> dict[str | None, str]:
    """Map each name that the file has for one of the functions, by an import or an assignment, to the function's."""
    names: dict[str | None, str] = {name: name for name in _FUNCTIONS}
    names |= {alias.asname: alias.name for alias in nodes.of(ast.alias) if alias.asname and alias.name in _FUNCTIONS}
    for target, source in _copied_names(nodes):
        if function := names.get(source):
            names[target] = function
    return names


def _copied_names(nodes: Nodes) -> Iterator[tuple[str, str]]:
    """Yield the two names of each assignment such as `a = b.c` or `a = b if c else d`, in the file's order."""
    assignments: list[tuple[list[ast.expr], ast.expr]] = [(node.targets, node.value) for node in nodes.of(ast.Assign)]
    assignments += [([node.target], node.value) for node in nodes.of(ast.AnnAssign) if node.value]
    for targets, given in sorted(assignments, key=lambda assignment: assignment[1].lineno):
        for value in (given.body, given.orelse) if isinstance(given, ast.IfExp) else (given,):
            if source := last_name(value):
                yield from ((target, source) for target in map(last_name, targets) if target)


def literal(node: ast.AST) -> str | None:
    """Return the text of a string or bytes literal."""
    value = node.value if isinstance(node, ast.Constant) else None
    return (
        value.decode("utf-8", "surrogateescape")
        if isinstance(value, bytes)
        else value
        if isinstance(value, str)
        else None
    )


def last_name(node: ast.AST) -> str | None:
    """Return a variable's name, or the last part of a dotted one, also where getattr spells it."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "getattr":
        return literal(node.args[1]) if len(node.args) > 1 else None
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None
