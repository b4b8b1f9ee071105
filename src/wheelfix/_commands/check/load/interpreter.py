"""Tell whether a real interpreter defines the Python symbols that an extension module imports."""

import re
from typing import NamedTuple

from wheelfix._commands.doctor.python import Python, ask_python, start_python
from wheelfix._commands.run import Run
from wheelfix._loader.graph import Binary
from wheelfix._loader.process import Loaded
from wheelfix._provenance.environment import interpreter
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.names import WheelName


class _PythonSymbols(NamedTuple):
    """An interpreter, and the symbols that it offers to modules."""

    python: Python
    program: Loaded
    #: All that the interpreter and its libraries define.
    exports: set[str]


class Interpreter:
    """The Python of --python, or the running one. Only modules that it would import are checked against it."""

    def __init__(self, wheel_name: WheelName, run: Run) -> None:
        self._wheel_name, self._run = wheel_name, run

    @property
    def name(self) -> str:
        return self._facts().python.name

    def lacks(self, symbol: str, module: Binary) -> bool:
        """Tell whether this Python would import the module but does not define the symbol."""
        python, program, exports = self._facts()
        return symbol not in exports and module.elf.arch == program.elf.arch and self._imports(python, module)

    def _facts(self) -> _PythonSymbols:
        environ = self._run.runtime.environ
        path = interpreter(self._run.options.python, environ)

        def compute() -> _PythonSymbols:
            python = ask_python(path, environ)
            process, program = start_python(python, self._run.machine)
            exports = {export.name for file in process.files for export in file.elf.symbols.exports()}
            return _PythonSymbols(python, program, exports)

        return self._run.cached((_PythonSymbols, path), compute)

    def _imports(self, python: Python, module: Binary) -> bool:
        own = re.match(r"\.cpython-(\w+)-", python.suffixes[0])
        if not (own and module.place and is_extension(module.place, module.elf)):
            return False
        if f".{module.place.name.partition('.')[2]}" not in python.suffixes:
            return False
        name = self._wheel_name
        minors = [int(tag[3:]) for tag in name.interpreters if re.fullmatch(r"cp3\d{1,3}", tag)]
        is_stable = "abi3" in name.abis and ".abi3.so" in python.suffixes
        return f"cp{own[1]}" in name.abis or (is_stable and any(minor <= python.minor for minor in minors))
