"""Keep a project's source from standing in for the wheel under test, while its tests still import their helpers.

wheelfix never imports this module. It copies it into the test's environment, where a .pth file calls `install`, so it
has to run on the oldest Python that is tested. There are two rules:

- The wheel's modules are found as they are for a user, whatever the test puts on sys.path or loads by its path.
- A module that the wheel's own code names is never the project's. A name that a test hands to it may be, as a plugin's.
"""

import builtins
import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FrameType, ModuleType

# Importing typing would slow every process of the test. Annotations are quoted for the oldest Pythons.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

#: Tests may lie inside a package, and a wheel may ship them by mistake. They are never the code under test.
TEST_NAMES = ("test", "tests", "conftest")
#: These import a name for their caller, as `importlib.resources.files("data")` does. The first is this module.
IMPORT_MACHINERY = (__name__, "importlib", "importlib_resources", "pkgutil", "pkg_resources", "runpy", "functools")


def install(names: "list[str]", files: "list[str]", project: str) -> None:
    """`names` are the wheel's top-level modules, `files` its installed code, and `project` the tests' folder."""
    imports = Imports(set(names), set(files), project)
    # pytest calls PathFinder itself, so another entry in sys.meta_path would not do.
    PathFinder.find_spec = staticmethod(imports.find_spec)  # type: ignore[method-assign]
    importlib.util.module_from_spec = imports.module_from_spec
    if files:
        # No finder is asked for a module that a test has imported already.
        builtins.__import__ = imports.guarded(builtins.__import__)
        importlib.import_module = imports.guarded(importlib.import_module)
        importlib.util.find_spec = imports.guarded(importlib.util.find_spec)


def is_test(parts: "list[str]") -> bool:
    return any(part in TEST_NAMES or part.startswith("test_") or part.endswith("_test") for part in parts)


def is_under(path: str, folder: str) -> bool:
    return (os.path.abspath(path) + "/").startswith(folder.rstrip("/") + "/")


def locations(spec: "ModuleSpec | None") -> "list[str]":
    if spec is None:
        return []
    return [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or ())


def take_modules(top: str) -> "dict[str, ModuleType]":
    """Remove a top-level module and its submodules from sys.modules, and return them."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == top}


@functools.lru_cache(maxsize=4096)
def has_string(path: str, name: str) -> bool:
    """Tell whether a Python file or a binary has a string that is this module's name, or starts with its package."""
    with open(path, "rb") as file:
        data = file.read()
    whole, package = name.encode(), name.partition(".")[0].encode() + b"."
    quotes = [b"\0"] if path.endswith(".so") else [b"'", b'"']
    return any(quote + whole + quote in data or quote + package in data for quote in quotes)


class Imports:
    def __init__(self, names: "set[str]", files: "set[str]", project: str) -> None:
        self.names, self.files, self.project = names, files, project
        added = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":")}
        #: The standard library and the virtual environment. The script's folder is not on sys.path yet.
        self.installation = [sys.prefix] + [entry for entry in sys.path if entry not in added]
        self.search, self.create = PathFinder.find_spec, importlib.util.module_from_spec
        #: The top-level names that the wheel's code is importing now, and what it got in place of the project's.
        self.hidden: set[str] = set()
        self.namesakes: dict[str, dict[str, ModuleType]] = {}
        self.project_names: set[str] | None = None

    def is_installed(self, path: object) -> bool:
        return isinstance(path, str) and any(is_under(path, folder) for folder in self.installation)

    def is_the_projects(self, path: object, name: str) -> bool:
        """Tell whether the module `name` at `path` is the project's, there or in a copy that the command has made."""
        if not isinstance(path, str) or self.is_installed(path):
            return False
        if is_under(path, self.project):
            return True
        if self.project_names is None:
            entries = (entry for _, folders, files in os.walk(self.project) for entry in folders + files)
            self.project_names = {entry.partition(".")[0] for entry in entries}
        return name.rpartition(".")[2] in self.project_names

    def installed_spec(self, name: str) -> "ModuleSpec | None":
        """Find a module in the installation alone, without importing its parents."""
        spec, path, parts = None, [entry for entry in sys.path if self.is_installed(entry)], name.split(".")
        for length, part in enumerate(parts, 1):
            spec = self.search(name if length == len(parts) else part, path)
            if spec is None:
                return None
            if not spec.has_location:
                # A namespace package would search sys.path again.
                folders = (os.path.join(entry, part) for entry in path)
                spec.submodule_search_locations = list(filter(os.path.isdir, folders))
            path = spec.submodule_search_locations or []
        return spec

    def is_the_wheels(self, top: str) -> bool:
        if top in TEST_NAMES:
            return False
        # A .pth file that runs code can put a package where no list of names foresees it.
        return top in self.names or not self.files.isdisjoint(locations(self.installed_spec(top)))

    def is_collecting(self, top: str) -> bool:
        """Tell whether a test runner is importing, or a test in this package's source, and not a user of the wheel."""
        frame = sys._getframe()
        while frame.f_back and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        path, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        return path not in self.files and (self.is_installed(path) or module.startswith(top + "."))

    def find_spec(
        self, fullname: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        top, *rest = fullname.split(".")
        if not rest:
            is_users = path is None and (fullname in self.hidden or self.is_the_wheels(fullname))
            return self.installed_spec(fullname) if is_users else self.search(fullname, path, target)
        spec = self.search(fullname, path, target)
        if path is None or top not in self.names:
            return spec
        if is_test(rest) and self.is_collecting(top):
            # Tests that lie in the package's source, and that the wheel leaves out.
            folders = [os.path.join(entry, top, *rest[:-1]) for entry in sys.path if isinstance(entry, str)]
            return spec or self.search(fullname, folders, target)
        # pkgutil.extend_path adds the source to a package's __path__.
        if top not in TEST_NAMES and any(self.is_the_projects(place, fullname) for place in locations(spec)):
            return self.search(fullname, [entry for entry in path if not self.is_the_projects(entry, fullname)], target)
        return spec

    def module_from_spec(self, spec: ModuleSpec) -> ModuleType:
        """Redirect a load by path, which is how pytest's importlib mode imports the packages around a test."""
        top, *rest = spec.name.split(".")
        is_source = any(self.is_the_projects(place, spec.name) for place in locations(spec))
        if is_source and not is_test(rest) and self.is_the_wheels(top):
            installed = self.installed_spec(spec.name)
            if installed:
                # The caller goes on to use its own spec's loader.
                spec.__dict__.update(installed.__dict__)
            elif isinstance(spec.loader, SourceFileLoader):
                raise ModuleNotFoundError("No module named " + repr(spec.name), name=spec.name)
        return self.create(spec)

    def guarded(self, function: "Callable[..., Any]") -> "Any":
        """Wrap a function that takes a module's name, so that it finds none of the project's for the wheel's code."""

        @functools.wraps(function)
        def wrapper(name: str, *arguments: "Any", **keywords: "Any") -> "Any":
            # The arguments of __import__. Only C code passes an empty list.
            fromlist, level = arguments[2:4] if len(arguments) == 4 else (None, keywords.get("level"))
            if level or not self.must_hide(name, sys._getframe().f_back, from_c=fromlist == []):
                return function(name, *arguments, **keywords)
            top = name.partition(".")[0]
            projects = take_modules(top)
            sys.modules.update(self.namesakes.get(top, {}))
            self.hidden.add(top)
            try:
                return function(name, *arguments, **keywords)
            finally:
                self.hidden.discard(top)
                if projects:
                    self.namesakes[top] = take_modules(top)
                    sys.modules.update(projects)

        return wrapper

    def must_hide(self, name: object, caller: "FrameType | None", from_c: bool) -> bool:
        """Tell whether the wheel's code asks for this module by name, and would get the project's."""
        while caller and not from_c and str(caller.f_globals.get("__name__")).partition(".")[0] in IMPORT_MACHINERY:
            caller = caller.f_back
        if not (caller and isinstance(name, str) and (from_c or caller.f_code.co_filename in self.files)):
            return False
        top, code = name.partition(".")[0], caller.f_code
        if top in ("", "__main__") or top in self.hidden:
            return False
        spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else self.find_spec(top)
        if not any(self.is_the_projects(place, top) for place in locations(spec)):
            return False
        if from_c:
            return any(has_string(path, name) for path in self.files if path.endswith(".so"))
        if is_test(os.path.splitext(os.path.relpath(code.co_filename, sys.prefix))[0].split("/")):
            return False
        return name in code.co_names or name in code.co_consts or has_string(code.co_filename, name)
