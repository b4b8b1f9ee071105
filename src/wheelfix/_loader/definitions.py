"""Whether a file's definition satisfies an import, by the loader's rules for symbol versions."""

from collections.abc import Iterable

from wheelfix._elf.facts import Elf
from wheelfix._elf.symbols import Export, Import, SymbolNames, Symbols
from wheelfix._platforms.libc import Libc

#: The index of a file's first version definition. Index 1 is the base entry, which holds its SONAME.
_OLDEST_VERSION = 2


def is_python_symbol(name: str) -> bool:
    """Tell whether a symbol is the interpreter's, by its prefix."""
    return name.startswith(("Py", "_Py", "GraalPy"))


class Definitions:
    """Looks imports up in files. Each file's table is decoded once, and holds only the `names` if any are given."""

    def __init__(self, libc: Libc, names: Iterable[str] | None = None) -> None:
        self._has_versions = libc.has_symbol_versions
        self._names = None if names is None else SymbolNames(names)
        self._tables: dict[Symbols, dict[str, list[Export]]] = {}

    def of(self, elf: Elf) -> dict[str, list[Export]]:
        """Return a file's definitions by name."""
        if elf.symbols not in self._tables:
            table = self._tables[elf.symbols] = {}
            for export in elf.symbols.exports(self._names):
                table.setdefault(export.name, []).append(export)
        return self._tables[elf.symbols]

    def defines(self, elf: Elf, symbol: Import) -> bool:
        """Tell whether the loader would bind the import to this file."""
        for export in self.of(elf).get(symbol.name, ()):
            if symbol.version and self._has_versions:
                if export.version in (symbol.version, None):
                    return True
            elif export.default or (
                self._has_versions and export.version == elf.symbols.defined_versions.get(_OLDEST_VERSION)
            ):
                return True
        return False
